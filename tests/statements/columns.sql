CREATE TABLE t (id UInt32, a String, twice MATERIALIZED id * 2, next ALIAS twice + 1) ENGINE = MergeTree ORDER BY id
INSERT INTO t VALUES (1, '10'), (2, '20')
ALTER TABLE t ADD COLUMN b UInt8 DEFAULT id + 1 AFTER id, ADD COLUMN c Nullable(String) FIRST
ALTER TABLE t ADD COLUMN IF NOT EXISTS b String, DROP COLUMN IF EXISTS missing
SELECT *, twice, next FROM t ORDER BY id
ALTER TABLE t MODIFY COLUMN a Int64
ALTER TABLE t COMMENT COLUMN a 'amount', MODIFY COLUMN c CODEC(ZSTD(1))
DESCRIBE TABLE t
ALTER TABLE t RENAME COLUMN a TO amount
INSERT INTO t (id, amount) VALUES (3, 30)
SELECT id, amount + 1, b FROM t ORDER BY id
-- A default is computed on each read until the column is stored.
ALTER TABLE t MATERIALIZE COLUMN b
ALTER TABLE t MODIFY COLUMN b DEFAULT 9
ALTER TABLE t CLEAR COLUMN amount
INSERT INTO t (id) VALUES (4)
ALTER TABLE t MODIFY COLUMN b REMOVE DEFAULT
INSERT INTO t (id) VALUES (5)
SELECT id, amount, b FROM t ORDER BY id
-- A column that is dropped and added again starts empty.
ALTER TABLE t DROP COLUMN b
ALTER TABLE t ADD COLUMN b UInt8
SELECT sum(b) FROM t
ALTER TABLE t ADD COLUMN n Nested(x UInt8, y String)
SELECT name, type, position, default_kind FROM system.columns WHERE database = currentDatabase() ORDER BY position
ALTER TABLE t DROP COLUMN n
! ALTER TABLE t DROP COLUMN id
! ALTER TABLE t DROP COLUMN twice
! ALTER TABLE t DROP COLUMN missing
! ALTER TABLE t ADD COLUMN b String
! ALTER TABLE t ADD COLUMN d UInt8 DEFAULT missing
! ALTER TABLE t MODIFY COLUMN id String
! ALTER TABLE t RENAME COLUMN b TO amount
! ALTER TABLE t UPDATE id = 0 WHERE 1
! ALTER TABLE t UPDATE twice = 0 WHERE 1
! CREATE TABLE u (a UInt8 DEFAULT b, b UInt8 DEFAULT a) ENGINE = Memory
! CREATE TABLE u (a UInt8, a UInt8) ENGINE = Memory
SELECT * FROM t ORDER BY id
CREATE TABLE pairs (one Tuple(a UInt8), bare Tuple(UInt8, String), deep Tuple(`a b` UInt8, c Map(String, Array(Tuple(x UInt8, y UInt8))))) ENGINE = Memory
DESCRIBE pairs
DESCRIBE pairs SETTINGS print_pretty_type_names = 0
SHOW CREATE TABLE pairs
