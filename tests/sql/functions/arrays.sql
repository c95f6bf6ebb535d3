-- Arrays, lambdas, tuples and maps.
CREATE TABLE lists (n Int8, a Array(UInt8), s Array(String), z Array(Nullable(Int32)), m Map(String, UInt8)) ENGINE = Memory;
INSERT INTO lists VALUES (0, [], [], [], {}), (2, [3, 1, 3, 3], ['c', 'a', '', 'c'], [5, NULL, -1, NULL], {'b': 1, 'a': 2}), (-1, [7], ['x'], [NULL], {'x': 0});
SELECT [n, 300], [n, NULL], range(abs(n)), range(1, 10, 4), range(3, n, -2), a[n], s[-1], z[2], a[toNullable(1)], length(a), empty(s), arrayWithConstant(2, n), emptyArrayString() FROM lists;
SELECT has(a, 3), has(z, NULL), has([2, 5], n), has(s, ''), hasAll(a, [1, 3]), hasAny(z, [5]), hasAll(a, []), indexOf(a, 1), indexOf(z, NULL), countEqual(a, 3), has(a, -1) FROM lists;
SELECT arrayConcat(a, z), arraySlice(a, 2), arraySlice(s, n, 2), arraySlice(a, -3, -1), arrayResize(a, 2), arrayResize(s, -5, 'y'), arrayPushBack(a, n), arrayPushFront(s, NULL), arrayPopBack(a), arrayPopFront(z), arrayPushBack(NULL, 1) FROM lists;
SELECT arrayReverse(s), arrayDistinct(a), arrayDistinct(z), arrayUniq(a), arrayUniq(z), arrayUniq(a, s), arrayEnumerate(s), arrayEnumerateUniq(a), arraySort(arrayIntersect(a, [3, 7, 1000])), arrayCompact(a) FROM lists;
SELECT arrayFlatten([[a], [a, []]]), arrayZip(a, s), arrayDifference(a), arrayCumSum(a), arrayReduce('max', s), arrayReduce('quantiles(0.5, 1)', a), arrayReduce('argMin', s, a), arrayReduce('sum', z) FROM lists;
SELECT arraySort(z), arrayReverseSort(z), arraySort([1.5, nan, NULL, -inf]), arraySum(a), arrayAvg(a), arrayMin(a), arrayMax(s), arraySum([toDecimal32(1.5, 1)]) FROM lists;
SELECT arrayMap(x -> x + n, a), arrayMap((x, y) -> y || toString(x), a, s), arrayFilter((y, x) -> x = 3, s, a), arrayExists(x -> x > 5, a), arrayAll(x -> x > 0, z), arrayCount(x -> x = 3, a), arrayMap(toString, a) AS texts FROM lists;
SELECT arrayFirst(x -> x < 3, a), arrayLast(x -> x != '', s), arrayFirstOrNull(x -> x > 5, a), arrayFirstIndex(x -> x = 1, a), arraySort(x -> -x, a), arrayReverseSort((x, y) -> y, a, s), arraySum(x -> x * n, a), arrayCumSum(x -> 1, s), arrayCompact(x -> x % 2, a) FROM lists;
SELECT arrayMap(x -> arrayMap(y -> x * y, a), a), arrayMap((x, y) -> x, arrayZip(a, s)), arrayMap(x -> if(x = 3, 0, intDiv(6, x - 3)), a) FROM lists;
WITH x -> x * 2 AS twice SELECT twice(n), arrayMap(twice, a), arrayMap(x -> twice(twice(x)), a) FROM lists;
!SELECT arrayMap((x, y) -> x, a, [1]) FROM lists;
SELECT n, arrayJoin(a), arrayJoin(m) FROM lists;
SELECT (n, a) AS t, t.1, tupleElement(t, 2), CAST(t AS Tuple(x Int8, y Array(UInt8))).y, arrayZip(a, s).2, tupleElement(t, 3, 'none'), tuple() FROM lists;
SELECT untuple((n, 'a')), untuple(CAST((n, 1) AS Tuple(x Int8, y Int8))) AS p FROM lists;
SELECT m['a'], m[s[1]], mapKeys(m), mapValues(m), m.keys, mapContainsKey(m, 'x'), length(m), map(n, a, 5, []), mapFromArrays(s, a), mapConcat(m, map('z', 300)) FROM lists;
SELECT mapFilter((k, v) -> v > 1, m), mapExists((k, v) -> k = 'x', m), mapSort(m), mapSort((k, v) -> -v, m) FROM lists;
