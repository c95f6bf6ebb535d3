CREATE TABLE readings (id UInt32, sensor String, value Nullable(Float64), at DateTime) ENGINE = MergeTree ORDER BY (sensor, at);
INSERT INTO readings SELECT number, concat('sensor in the hall ', toString(number % 4)),
    multiIf(number % 50 = 7, NULL, number % 50 = 9, nan, number * 37 % 101 - 50), toDateTime('2024-05-01 00:00:00') + number * 7 FROM numbers(3000);

SELECT id, value FROM readings ORDER BY value, id LIMIT 5;
SELECT id, value FROM readings ORDER BY value DESC, id DESC LIMIT 5;
SELECT id, value FROM readings ORDER BY value NULLS FIRST, id LIMIT 4 OFFSET 58;
SELECT id, value FROM readings ORDER BY value DESC NULLS FIRST, id LIMIT 118, 4;
SELECT id FROM readings ORDER BY value, id OFFSET 2995;
SELECT * FROM readings ORDER BY sensor DESC, at DESC LIMIT 2;
SELECT id FROM readings ORDER BY id LIMIT 0;
SELECT sensor, id FROM readings ORDER BY sensor, id DESC LIMIT 2 BY sensor;
SELECT sensor, id FROM readings ORDER BY id LIMIT 1, 2 BY sensor LIMIT 5;
SELECT DISTINCT ON (sensor) sensor, id FROM readings WHERE id < 4 ORDER BY id;
SELECT DISTINCT sensor FROM readings ORDER BY sensor DESC LIMIT 2;
SELECT count() FROM (SELECT id FROM readings LIMIT 17);
SELECT count() FROM (SELECT DISTINCT sensor FROM readings LIMIT 3);
SELECT id * 2 AS twice, twice + 1 AS odd FROM readings WHERE odd < 8 ORDER BY -twice;
WITH 10 AS step, few AS (SELECT id FROM readings WHERE id % step = 0 AND id < 40) SELECT * FROM few ORDER BY id;
SELECT * EXCEPT (at) REPLACE (id + 1 AS id) FROM readings WHERE at = '2024-05-01 00:00:07';
SELECT intDiv(100, id) FROM readings WHERE id > 0 AND intDiv(100, id) > 30 ORDER BY id;

SELECT id, row_number() OVER w, rank() OVER w, lagInFrame(id) OVER w FROM readings WHERE id < 12 WINDOW w AS (PARTITION BY sensor ORDER BY at) ORDER BY id;
SELECT id, sum(id) OVER (ORDER BY id ROWS BETWEEN 2 PRECEDING AND 1 FOLLOWING), count() OVER () FROM readings WHERE id < 7 ORDER BY id;
SELECT id, max(id) OVER (ORDER BY id DESC RANGE BETWEEN 3 PRECEDING AND CURRENT ROW) FROM readings WHERE id % 2 = 0 AND id < 12 ORDER BY id;
SELECT id, groupArray(id) OVER (PARTITION BY sensor ORDER BY id), ntile(2) OVER (ORDER BY id ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING) FROM readings WHERE id < 9 ORDER BY id;
SELECT sensor, count() AS c, sum(c) OVER (ORDER BY sensor) FROM readings GROUP BY sensor ORDER BY sensor;
SELECT id FROM readings QUALIFY row_number() OVER (PARTITION BY sensor ORDER BY at DESC) = 1 ORDER BY id;
! SELECT id FROM readings ORDER BY missing;
SELECT number AS n, toString(n), [n], (n, 3 - n), if(n = 1, NULL, n), NULL, if(n = 0, nan, n / 2) FROM numbers(3) ORDER BY n SETTINGS extremes = 1;
SELECT number % 2 AS k, count() FROM numbers(5) GROUP BY k WITH TOTALS ORDER BY k SETTINGS extremes = 1;
SELECT number FROM numbers(10) ORDER BY number LIMIT 5 SETTINGS limit = 2, offset = 4;
SELECT number FROM numbers(100000) ORDER BY number SETTINGS limit = 3, offset = 65535;
SELECT formatQuerySingleLine('select a+1 as b, count() from t where x and y order by a');
!SELECT number FROM numbers(500) LIMIT toDecimal64(2, 2);
!SELECT count() FROM numbers(toDecimal64(2, 2));
