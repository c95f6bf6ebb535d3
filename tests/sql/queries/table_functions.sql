-- one node
CREATE TABLE year_1 (id UInt8, name String) ENGINE = ReplacingMergeTree ORDER BY id;
CREATE TABLE year_2 (id Int16, extra Array(UInt8)) ENGINE = ReplacingMergeTree ORDER BY id;
INSERT INTO year_1 VALUES (1, 'old'), (2, 'other');
INSERT INTO year_1 VALUES (1, 'new');
INSERT INTO year_2 VALUES (-1, [3]);
SELECT id, name, extra, _table FROM merge('^year_') FINAL;
SELECT _table, _database, max(id) FROM merge(currentDatabase(), 'year') GROUP BY ALL;
CREATE TABLE years (id Int64, name String) ENGINE = Merge(test, '^year');
SELECT * FROM years FINAL WHERE _table = 'year_1';
CREATE TABLE year_3 (id UInt8) ENGINE = Memory;
INSERT INTO year_3 VALUES (7);
SELECT DISTINCT id FROM years;
!INSERT INTO years VALUES (1, 'x');
!SELECT * FROM merge('^nothing$');
SELECT count(), max(length(s)), max(length(a)), uniqExact(e), countIf(z IS NULL) BETWEEN 1 AND 999, max(abs(d)) < 100, uniqExact(u)
FROM (SELECT * FROM generateRandom('s String, a Array(Date), e Enum(\'x\', \'y\'), z Nullable(Int8), d Decimal(4, 2), u UUID', 1, 3, 2) LIMIT 1000);
!SELECT * FROM generateRandom('UInt8') LIMIT 1;
SELECT number FROM system.numbers WHERE number < 3 ORDER BY number DESC;
SELECT number FROM system.numbers WHERE number BETWEEN 1000000000000 AND 1000000000002 OR number IN (999999999999) ORDER BY number;
SELECT number FROM system.numbers WHERE number > 5000000000000 LIMIT 2;
SELECT groupArray(number) FROM numbers(5, 40, 7) WHERE number > 12 AND number <= 33;
SELECT count() FROM numbers(5, 40, 7) WHERE number > 100 OR number < -1;
SELECT groupArray(number) FROM numbers(10) WHERE number >= 2.5 AND NOT (number > 4);
