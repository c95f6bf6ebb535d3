-- RESPECT NULLS, and which results stay LowCardinality.
CREATE TABLE marks (id UInt8, n Nullable(Int32), s Nullable(String), l LowCardinality(String), ln LowCardinality(Nullable(String)), ls Array(LowCardinality(String))) ENGINE = MergeTree ORDER BY id;
INSERT INTO marks VALUES (1, NULL, NULL, 'a', NULL, ['x']), (2, 5, 'b', 'b', 'b', []), (3, 6, 'c', 'c', 'c', ['y', 'z']), (4, NULL, NULL, 'a', NULL, ['x']);

SELECT id, first_value(n) RESPECT NULLS OVER w, last_value(s) RESPECT NULLS OVER w, first_value(n) IGNORE NULLS OVER w, last_value(s) OVER w FROM marks WINDOW w AS (ORDER BY id) ORDER BY id;
SELECT id, any(n) RESPECT NULLS OVER w, anyLast(n) RESPECT NULLS OVER w FROM marks WINDOW w AS (ORDER BY id ROWS BETWEEN 1 PRECEDING AND 1 FOLLOWING) ORDER BY id;
SELECT any(n) RESPECT NULLS, anyLast(n) RESPECT NULLS, any(n), anyLast(s), any(id) RESPECT NULLS, any_respect_nulls(ln) FROM (SELECT * FROM marks ORDER BY id);
SELECT l, any(n) RESPECT NULLS, anyLastRespectNulls(s) FROM marks GROUP BY l;
SELECT any(n) RESPECT NULLS, any(id) RESPECT NULLS, any(NULL) RESPECT NULLS FROM marks WHERE id > 9;
SELECT anyIf(n, id > 1) RESPECT NULLS AS first, anyLastIf(n, id > 1) RESPECT NULLS AS last FROM (SELECT * FROM marks ORDER BY id);
! SELECT sum(n) RESPECT NULLS FROM marks;

SELECT ifNull(ln, 'x'), coalesce(ln, 'x'), coalesce(ln, l), assumeNotNull(ln), assumeNotNull(l), toNullable(l), nullIf(l, 'a'), ifNull(l, 'x') FROM marks;
SELECT isNull(ln), isNotNull(ln), ln IS NOT DISTINCT FROM 'b', if(id = 1, l, 'x'), if(1, l, 'x'), multiIf(id = 1, l, 'x') FROM marks;
SELECT greatest(l, 'b'), least(ln, 'b'), transform(l, ['a'], ['b'], 'c'), CASE l WHEN 'a' THEN 1 ELSE 2 END FROM marks;
SELECT ls[1], ['p', 'q'][length(l)], map('a', 1)[l], has(['a'], l), indexOf(['a'], l), l IN ('a'), ln IN ('b'), l NOT IN ('a') FROM marks;
SELECT [l], (l, 1), (l, 1).1, map(l, l), arrayMap(x -> x, ls), arrayConcat(ls, ls), arraySort(ls), arrayJoin(ls) FROM marks;
SELECT concat(l, 'x'), concat(l, l), toString(ln), length(l), l = 'a', l = 'a' AND 1, NOT (l = 'a'), materialize(l), identity(l), cityHash64(l), toTypeName(l) FROM marks;
