-- Reading from JSON text, and writing it.
CREATE TABLE docs (j String) ENGINE = Memory;
INSERT INTO docs VALUES ('{"a": "x\\u00e9\\n", "n": -12, "f": 2.50, "t": true, "z": null, "l": [1, "2", 3.5, [4]], "o": {"p": 1, "q": 2}}'), ('[10, {"a": 5}]'), ('7'), ('{"a": '), ('');
SELECT isValidJSON(j), JSONHas(j, 'z'), JSONHas(j, 'l', 4, 1), JSONHas(j, -1), JSONLength(j), JSONLength(j, 'l'), JSONExtractKeys(j), JSONExtractKeys(j, 'o') FROM docs;
SELECT JSONExtractString(j, 'a'), JSONExtractString(j, 'n'), JSONExtractInt(j, 'n'), JSONExtractInt(j, 'l', 2), JSONExtractInt(j, 'f'), JSONExtractUInt(j, 'n'), JSONExtractFloat(j, 'f'), JSONExtractBool(j, 't'), JSONExtractInt(j) FROM docs;
SELECT JSONExtractRaw(j, 'l'), JSONExtractRaw(j, 2), JSONExtractRaw(j), JSONExtractArrayRaw(j, 'l'), JSONExtractKeysAndValues(j, 'o', 'UInt8') FROM docs;
SELECT JSONExtract(j, 'l', 'Array(Nullable(Int8))'), JSONExtract(j, 'o', 'Tuple(q UInt8, r String)'), JSONExtract(j, 'o', 'Map(String, UInt8)'), JSONExtract(j, 'z', 'Nullable(String)'), JSONExtract(j, 'f', 'Decimal(5, 1)') FROM docs;
SELECT JSON_VALUE(j, '$.a'), JSON_VALUE(j, '$.l[2]'), JSON_VALUE(j, '$.o'), JSON_QUERY(j, '$.o'), JSON_QUERY(j, '$.l[0 to 2]'), JSON_QUERY(j, '$[*]') FROM docs;
SELECT toJSONString(map('a/b', [1.5, nan])), toJSONString((1, 'x', toDate(0), NULL)), toJSONString(CAST((1,) AS Tuple(a Int64))), toJSONString('"');
