CREATE TABLE t (id UInt8, raw String EPHEMERAL, tail String EPHEMERAL '!', text String DEFAULT concat(upper(raw), tail), n Nullable(UInt8) DEFAULT 1, CONSTRAINT small CHECK id < 9, CONSTRAINT known CHECK n > 0, CONSTRAINT hoped ASSUME id < 5, PROJECTION by_text (SELECT id, text ORDER BY (text, id)), PROJECTION sums (SELECT sum(id) GROUP BY text)) ENGINE = MergeTree ORDER BY id
INSERT INTO t (id, raw) VALUES (1, 'a'), (7, 'b')
INSERT INTO t (id, raw, tail) SELECT 2, 'c', '?'
INSERT INTO t VALUES (3, 'given', 1)
! INSERT INTO t (id) VALUES (4), (9)
! INSERT INTO t (id, n) VALUES (4, NULL)
SELECT * FROM t ORDER BY id
SELECT text, sum(id) FROM t GROUP BY text ORDER BY text
! SELECT raw FROM t
DESCRIBE TABLE t
SELECT name, type, sorting_key, query FROM system.projections WHERE database = currentDatabase() ORDER BY name
SELECT splitByString(' ENGINE', splitByString('.t ', create_table_query)[2])[1] FROM system.tables WHERE database = currentDatabase()
-- A constraint follows its column, and holds only for new rows.
ALTER TABLE t RENAME COLUMN n TO m
! INSERT INTO t (id, m) VALUES (4, 0)
ALTER TABLE t DROP CONSTRAINT small, ADD CONSTRAINT even CHECK id % 2 = 0
! INSERT INTO t (id) VALUES (11)
INSERT INTO t (id) VALUES (10)
! ALTER TABLE t ADD CONSTRAINT even CHECK id > 0
! ALTER TABLE t DROP CONSTRAINT small
ALTER TABLE t ADD CONSTRAINT IF NOT EXISTS even CHECK id > 99, DROP CONSTRAINT IF EXISTS small
-- A projection keeps its columns in the table.
! ALTER TABLE t DROP COLUMN text
! ALTER TABLE t ADD PROJECTION sums (SELECT id ORDER BY id)
! ALTER TABLE t ADD PROJECTION other (SELECT missing ORDER BY id)
! ALTER TABLE t DROP PROJECTION other
ALTER TABLE t ADD PROJECTION other (SELECT id + 1 AS next ORDER BY next)
ALTER TABLE t MATERIALIZE PROJECTION other
ALTER TABLE t DROP PROJECTION by_text, DROP PROJECTION sums
ALTER TABLE t DROP COLUMN text
SELECT * FROM t ORDER BY id
-- A view's target checks its rows too, and a copy of a table has its constraints.
CREATE TABLE target (id UInt8, CONSTRAINT below CHECK id < 50) ENGINE = Memory
CREATE MATERIALIZED VIEW feed TO target AS SELECT id FROM t
! INSERT INTO t (id) VALUES (60)
CREATE TABLE copy AS target
! INSERT INTO copy VALUES (60)
! CREATE TABLE bad (id UInt8, CONSTRAINT c CHECK missing > 0) ENGINE = Memory
-- A view with a target shows the types that it gives, and not those that the target stores.
CREATE TABLE wide (at DateTime64(3)) ENGINE = Memory
CREATE MATERIALIZED VIEW narrow TO wide AS SELECT toDateTime(id, 'UTC') AS at FROM copy
INSERT INTO copy VALUES (5)
SELECT at FROM narrow
