-- The functions that take a column's strings as one text, where a match must not reach from one row into the next.
CREATE TABLE texts (id UInt32, long String, any String, maybe Nullable(String)) ENGINE = MergeTree ORDER BY id;
INSERT INTO texts SELECT number, concat(arrayStringConcat(arrayMap(i -> ['a', 'b', 'ab', ' ', 'é', ',', '"', '/', '\t', '\\'][cityHash64(number, i) % (number % 3 ? 4 : 10) + 1], range(13 + cityHash64(number) % 60))), toString(number % 7 ? '' : 'a')) AS long, substringUTF8(long, 1, cityHash64(number, 'n') % 21), if(number % 4, substringUTF8(long, 3, 9), NULL) FROM numbers(3000);

SELECT id, position(long, 'ba b'), position(any, 'aa'), position(maybe, 'b'), countSubstrings(long, 'aa'), countSubstrings(any, 'b'), lengthUTF8(long), lengthUTF8(any), hasToken(long, 'ab'), hasToken(any, 'a') FROM texts ORDER BY id;
SELECT id, multiSearchAny(long, ['bbb', 'é,']), multiSearchAny(any, ['aab', '']), long LIKE '%aa%bb%', any LIKE '%ab%', any NOT LIKE 'a%b %', long LIKE '%bb%a', any ILIKE '%AB%', maybe NOT ILIKE '%A%B%' FROM texts ORDER BY id;
SELECT id, replaceAll(long, 'ab', 'x'), replaceAll(any, 'aa', ''), replaceOne(long, 'b', repeat('y', 70)), replaceAll(maybe, 'a', 'aa'), replaceAll(any, '', 'z'), splitByChar(' ', long), splitByChar('a', any), splitByChar(' ', long, 2) FROM texts ORDER BY id;
SELECT id, hex(reverse(long)), hex(reverse(any)), base64Encode(long), base64Encode(any), base64Encode(maybe), trimBoth(any), trim(LEADING 'ab' FROM long), trim(TRAILING 'a ' FROM any), hex(substring(any, 2, 5)) FROM texts ORDER BY id;
SELECT id, extract(long, 'ab( +)a'), extract(any, 'b(a+)'), extract(long, 'é(.)'), extractAll(long, 'a(b+) '), extract(long, 'ab$'), extract(long, 'b([a ]+)'), extract(any, ' ([ab]*)'), extractAll(long, 'a[b ]+'), extract(long, 'a([ab]+?)'), extract(long, 'a([^a]+)'), extract(long, 'b\\b'), sipHash64(any), sipHash64(maybe), sipHash64(long), hex(MD5(any)), hex(MD5(long)) FROM texts ORDER BY id;
SELECT id, position(long, 'ab'), splitByChar('b', long), replaceAll(long, ' ', '__') FROM texts WHERE id % 5 > 1 ORDER BY long, id;
SELECT id % 9 AS k, min(long), max(long), min(concat('the same first words: ', any)), max(concat(repeat('.', 31), any)), argMin(id, concat(long, toString(id))) FROM texts GROUP BY k ORDER BY k;
SELECT long, any, maybe, [any], (long, 1) FROM texts ORDER BY id;
SELECT sum(position(s, 'b')), sum(length(replaceAll(s, 'b', 'cc'))), sum(length(splitByChar('b', s))) FROM (SELECT [repeat('ab', 9000), repeat('a', 30000)][number % 2 + 1] AS s FROM numbers(1000));

-- The Kelvin sign and the long s are cases of k and s only where the pattern is more than one text.
SELECT s, s ILIKE '%kin%', s ILIKE 'kin', s ILIKE '%k%n%', s ILIKE 'k_n', s ILIKE '%sun', s ILIKE 's%n', s ILIKE '%S%N%' FROM (SELECT arrayJoin(['\xE2\x84\xAAin', 'KIN', 'ſun', 'Sun']) AS s);
SELECT id, match(long, 'ab +a.*é'), match(any, '(b|a)ab$'), match(maybe, '^ab'), match(long, 'aa|bb,'), match(long, '(?i)AB,'), position(long, 'ab ab'), countSubstrings(long, 'b a'), countSubstrings(long, ',') FROM texts ORDER BY id;
SELECT id, hex(toInt8(id)), hex(toInt16(id * 23)), hex(toUInt32(id * id * id)), bin(toInt64(id) - 300), hex(toDate(id)), hex(toIPv4(id * 7001)) FROM texts ORDER BY id;
SELECT id, hex(leftPad(any, 12, '0')), hex(rightPad(any, 7, 'xy')), hex(leftPad(maybe, 11, 'abc')), leftPad(any, 0), hex(leftPad(any, 13)), hex(leftPad('a', 5)), upper(any), lower(upper(long)) FROM texts ORDER BY id;
SELECT id, id / 4, toFloat32(id * id * 97), -id / 7, toFloat32(id / 8), id * 333333.0 FROM texts ORDER BY id;
