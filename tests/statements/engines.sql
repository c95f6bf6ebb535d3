CREATE TABLE r (k UInt8, version UInt8, gone UInt8, text String) ENGINE = ReplacingMergeTree(version, gone) ORDER BY k
INSERT INTO r VALUES (1, 2, 0, 'kept'), (2, 1, 0, 'deleted'), (3, 1, 1, 'back')
INSERT INTO r VALUES (1, 1, 0, 'older'), (2, 2, 1, ''), (3, 2, 0, 'again')
SELECT * FROM r FINAL ORDER BY k
SELECT count() FROM r FINAL WHERE text = 'older'
OPTIMIZE TABLE r FINAL
SELECT * FROM r ORDER BY k
! INSERT INTO r VALUES (4, 1, 2, 'neither')
CREATE TABLE s (day Date, k UInt8, n Int32, other UInt8) ENGINE = SummingMergeTree(n) PARTITION BY day ORDER BY k
INSERT INTO s VALUES ('2020-01-01', 1, 1, 7), ('2020-01-01', 2, 5, 7), ('2020-01-02', 1, 16, 7)
INSERT INTO s VALUES ('2020-01-01', 1, 2, 7), ('2020-01-01', 2, -5, 7), ('2020-01-01', 1, 4, 7)
SELECT k, n FROM s FINAL WHERE n != 0 ORDER BY k
OPTIMIZE TABLE s FINAL
SELECT _partition_id, * FROM s ORDER BY day, k
SELECT count() FROM s WHERE _part IN (SELECT name FROM system.parts WHERE database = currentDatabase() AND active)
CREATE TABLE a (k UInt8, mean AggregateFunction(avg, UInt64), seen AggregateFunction(uniq, UInt8), top SimpleAggregateFunction(max, UInt64)) ENGINE = AggregatingMergeTree ORDER BY k
INSERT INTO a SELECT number % 2, avgState(number), uniqState(number % 7), max(number) FROM numbers(10) GROUP BY 1
INSERT INTO a SELECT number % 3, avgState(number), uniqState(number % 7), max(number) FROM numbers(30) GROUP BY 1
SELECT k, finalizeAggregation(mean), finalizeAggregation(seen), top FROM a FINAL ORDER BY k
OPTIMIZE TABLE a FINAL
SELECT k, avgMerge(mean), uniqMerge(seen), max(top), count() FROM a GROUP BY k ORDER BY k
CREATE TABLE c (k UInt8, n UInt8, sign Int8) ENGINE = CollapsingMergeTree(sign) ORDER BY k
INSERT INTO c VALUES (1, 1, 1), (2, 2, 1)
INSERT INTO c VALUES (1, 1, -1), (1, 3, 1), (2, 2, -1), (3, 3, -1)
SELECT * FROM c FINAL ORDER BY k
OPTIMIZE TABLE c FINAL
SELECT * FROM c ORDER BY k
! INSERT INTO c VALUES (4, 4, 0)
CREATE TABLE v (k UInt8, n UInt8, sign Int8, version UInt8) ENGINE = VersionedCollapsingMergeTree(sign, version) ORDER BY k
INSERT INTO v VALUES (1, 1, -1, 1), (1, 2, 1, 2), (2, 5, 1, 1)
INSERT INTO v VALUES (1, 1, 1, 1)
SELECT * FROM v FINAL ORDER BY k
ALTER TABLE v UPDATE n = n * 2 WHERE k = 2
OPTIMIZE TABLE v FINAL
SELECT * FROM v ORDER BY k
CREATE TABLE whole (day Date) ENGINE = MergeTree PARTITION BY toDayOfMonth(day) ORDER BY day TTL day + INTERVAL 1 DAY SETTINGS ttl_only_drop_parts = 1
INSERT INTO whole VALUES ('2000-01-01'), ('2100-01-02')
OPTIMIZE TABLE whole FINAL
SELECT * FROM whole
