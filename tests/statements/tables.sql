CREATE TABLE a ENGINE = MergeTree ORDER BY n AS SELECT number AS n FROM numbers(3)
CREATE TABLE IF NOT EXISTS a (other String) ENGINE = Log
! CREATE TABLE a (other String) ENGINE = Log
CREATE TABLE b AS a ENGINE = TinyLog
CREATE TABLE c ENGINE = Null EMPTY AS SELECT * FROM a
INSERT INTO b VALUES (7)
INSERT INTO c VALUES (7)
EXCHANGE TABLES a AND b
RENAME TABLE a TO spare, b TO a, spare TO renamed
! RENAME TABLE a TO c
! RENAME TABLE missing TO d
SELECT name, engine FROM system.tables WHERE database = currentDatabase() ORDER BY name
SELECT (SELECT sum(n) FROM a), (SELECT sum(n) FROM renamed), (SELECT count() FROM c)
CREATE OR REPLACE TABLE a ENGINE = MergeTree ORDER BY n AS SELECT n + 1 AS n FROM a
DETACH TABLE a
! SELECT * FROM a
! CREATE TABLE a (n UInt8) ENGINE = Log
EXISTS TABLE a
ATTACH TABLE a
SELECT sum(n) FROM a
DROP TABLE IF EXISTS missing, c
! DROP TABLE c
SHOW TABLES LIKE 're%'
! CREATE TABLE d (n UInt8) ENGINE = NoSuchEngine
CREATE DATABASE first ENGINE = Atomic
! CREATE DATABASE first
RENAME TABLE a TO first.a
RENAME DATABASE first TO second
SELECT sum(n) FROM second.a
DROP DATABASE second
EXISTS DATABASE second
! CREATE TABLE second.a (n UInt8) ENGINE = Log
CREATE TABLE m (id UInt8, text String) ENGINE = Memory
INSERT INTO m VALUES (1, '10'), (2, '20'), (3, '30')
ALTER TABLE m DELETE WHERE id = 1
ALTER TABLE m UPDATE text = concat(text, '0') WHERE id = 3
ALTER TABLE m ADD COLUMN next UInt16
ALTER TABLE m MODIFY COLUMN next DEFAULT id + 1
INSERT INTO m (id) VALUES (4)
ALTER TABLE m ADD COLUMN late UInt8 DEFAULT id + 5
INSERT INTO m (id) VALUES (5)
SELECT * FROM m ORDER BY id
TRUNCATE TABLE m
SELECT count() FROM m
-- What schema tools rely on.
CREATE TABLE plain_tree (n UInt8) ENGINE = MergeTree ORDER BY n
SELECT startsWith(engine_full, 'MergeTree ORDER BY n SETTINGS index_granularity = 8192') FROM system.tables WHERE name = 'plain_tree' AND database = currentDatabase()
! EXPLAIN SYNTAX run_query_tree_passes = 1 SELECT missing FROM plain_tree
INSERT INTO FUNCTION null('n UInt8') VALUES (1)
WITH nothing AS MATERIALIZED (SELECT * FROM null('n UInt8')) SELECT count() FROM nothing
