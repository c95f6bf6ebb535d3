CREATE TABLE t (e Enum8('a' = 1), id UInt32, text String, day Date) ENGINE = MergeTree ORDER BY (e, id)
INSERT INTO t VALUES ('a', 1, 'one two', '2000-01-01'), ('a', 2, 'three', '2100-01-01')
ALTER TABLE t MODIFY COLUMN e Enum8('a' = 1, 'b' = 2)
ALTER TABLE t ADD COLUMN z UInt8, MODIFY ORDER BY (e, id, z)
! ALTER TABLE t MODIFY ORDER BY (e, id, z, text)
! ALTER TABLE t MODIFY ORDER BY id
INSERT INTO t VALUES ('b', 3, 'four', '2100-01-01', 1)
SELECT sorting_key, primary_key, total_rows FROM system.tables WHERE database = currentDatabase()
ALTER TABLE t ADD INDEX words text TYPE tokenbf_v1(256, 2, 0) GRANULARITY 1, ADD INDEX size length(text) TYPE minmax
ALTER TABLE t MATERIALIZE INDEX words
SELECT name, type, expr, granularity FROM system.data_skipping_indices WHERE database = currentDatabase() ORDER BY name
SELECT id FROM t WHERE text LIKE '% two'
! ALTER TABLE t ADD INDEX words id TYPE minmax
! ALTER TABLE t DROP COLUMN text
ALTER TABLE t DROP INDEX words, DROP INDEX size
! ALTER TABLE t DROP INDEX words
ALTER TABLE t MODIFY TTL day + INTERVAL 1 DAY SETTINGS materialize_ttl_after_modify = 0
ALTER TABLE t MATERIALIZE TTL
SELECT * FROM t ORDER BY id
ALTER TABLE t REMOVE TTL
INSERT INTO t VALUES ('a', 4, 'old', '2000-01-01', 0)
ALTER TABLE t MODIFY COLUMN text String TTL day + INTERVAL 1 DAY
SELECT id, text FROM t ORDER BY id
ALTER TABLE t MODIFY SETTING ttl_only_drop_parts = 1
ALTER TABLE t RESET SETTING ttl_only_drop_parts
ALTER TABLE t MODIFY COMMENT 'described'
SELECT comment FROM system.tables WHERE database = currentDatabase()
! ALTER TABLE t MODIFY TTL text
! CREATE TABLE u (a UInt8, b UInt8) ENGINE = MergeTree PRIMARY KEY b ORDER BY (a, b)
! CREATE TABLE u (a UInt8) ENGINE = MergeTree ORDER BY rand()
! CREATE TABLE u (a UInt8) ENGINE = CollapsingMergeTree(a) ORDER BY ()
! CREATE TABLE u (a UInt8) ENGINE = Memory ORDER BY a
