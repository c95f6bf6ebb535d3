-- Zeros of both signs, and NaN, within arrays and tuples.
CREATE TABLE samples (id UInt8, x Float64, xs Array(Float64), ns Array(Nullable(Float32)), pair Tuple(Float64, String)) ENGINE = MergeTree ORDER BY id;
INSERT INTO samples VALUES (1, 0., [0.], [0.], (0., 'a')), (2, -0., [-0.], [-0.], (-0., 'a')), (3, nan, [nan], [NULL], (nan, 'a')), (4, 1, [1, nan], [nan], (1, 'a')), (5, 1, [1, 2], [1, NULL], (1, 'b')), (6, -inf, [], [1, nan], (-inf, '')), (7, inf, [1], [1, 2], (inf, '')), (8, nan, [nan, 0], [], (nan, 'b'));

SELECT id FROM samples ORDER BY xs, id;
SELECT id FROM samples ORDER BY xs DESC, id;
SELECT id FROM samples ORDER BY xs NULLS FIRST, id;
SELECT id FROM samples ORDER BY xs DESC NULLS FIRST, id;
SELECT id FROM samples ORDER BY ns, id;
SELECT id FROM samples ORDER BY ns DESC, id;
SELECT id FROM samples ORDER BY ns DESC NULLS FIRST, id;
SELECT id FROM samples ORDER BY pair DESC, id;
SELECT id FROM samples ORDER BY [xs] DESC, id;
SELECT id FROM samples ORDER BY [pair] DESC, id;
SELECT id FROM samples ORDER BY map(1, x) DESC, id;
SELECT id FROM samples ORDER BY xs DESC, id LIMIT 3;
SELECT id, rank() OVER (ORDER BY xs DESC) FROM samples ORDER BY id;
SELECT id, rank() OVER (ORDER BY x), count() OVER (PARTITION BY xs), count() OVER (PARTITION BY x) FROM samples ORDER BY id;
SELECT count() FROM (SELECT id FROM samples ORDER BY xs LIMIT 2 WITH TIES);
SELECT arrayMap(p -> p.2, arraySort(groupArray((xs, id)))), arrayMap(p -> p.2, arrayReverseSort(groupArray((xs, id)))) FROM samples;

SELECT min(id), count() FROM samples GROUP BY xs;
SELECT min(id), count() FROM samples GROUP BY ns;
SELECT min(id), count() FROM samples GROUP BY pair;
SELECT min(id), count() FROM samples GROUP BY x, pair.2;
SELECT count() FROM (SELECT DISTINCT xs FROM samples);
SELECT uniqExact(x), uniqExact(xs), uniqExact(pair) FROM samples;
SELECT id FROM samples ORDER BY id LIMIT 1 BY xs;
SELECT id, xs = [0.], xs < [0.], xs >= [-0.], pair = (0., 'a'), [pair] = [(-0., 'a')] FROM samples WHERE id NOT IN (3, 4, 8) ORDER BY id;
SELECT id, has(xs, 0.), has([0., 1.], x), indexOf([1., -0.], x), hasAll(xs, [0.]), hasAny(xs, [-0.]), has([[0.]], xs), startsWith(xs, [0.]) FROM samples WHERE id < 3 ORDER BY id;
SELECT id FROM samples WHERE xs IN (SELECT [0.]) ORDER BY id;
SELECT a.id, b.id FROM samples AS a JOIN samples AS b ON a.xs = b.xs WHERE a.id < 3 ORDER BY ALL;
SELECT argMax(id, xs), argMin(id, xs) FROM samples WHERE id > 3;
SELECT max(xs), min(xs), max(ns), min(ns), max(pair), min(pair), argMax(id, ns), argMax(id, pair), argMax(id, x) FROM samples;
