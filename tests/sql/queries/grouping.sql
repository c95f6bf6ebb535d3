CREATE TABLE sales (id UInt32, shop LowCardinality(String), day Date, amount Decimal(12, 2), units Nullable(UInt8), tags Array(String))
ENGINE = MergeTree PARTITION BY toYYYYMM(day) ORDER BY (shop, id);
INSERT INTO sales SELECT number, ['north', 'south', 'east'][number % 3 + 1], toDate('2024-01-25') + number % 20, number % 97 / 4,
    if(number % 7 = 0, NULL, number % 5), arrayMap(i -> toString(i), range(number % 3)) FROM numbers(5000);

SELECT count(), sum(amount), avg(units), min(day), max(shop), count(units) FROM sales;
SELECT count(), sum(amount), avg(units), min(day), max(shop), count(units) FROM sales WHERE id > 9999;
SELECT shop, count() FROM sales WHERE id > 9999 GROUP BY shop;
SELECT shop, units, count(), sum(amount) FROM sales GROUP BY shop, units ORDER BY shop, units;
SELECT tags, count() FROM sales GROUP BY tags ORDER BY tags;
SELECT (shop, units) AS pair, count() FROM sales GROUP BY pair ORDER BY pair;
SELECT amount, count() AS c FROM sales GROUP BY amount HAVING c > 51 ORDER BY amount DESC LIMIT 3;
SELECT toMonday(day) AS week, uniqExact(amount), uniqExact(units), countIf(units > 2) FROM sales GROUP BY 1 ORDER BY 1;
SELECT shop, count(DISTINCT units), sum(units) FROM sales GROUP BY ALL ORDER BY ALL;
SELECT shop, argMax(id, (amount, id)), quantileExact(0.9)(id), arraySort(groupUniqArray(units)) FROM sales GROUP BY shop ORDER BY shop;
SELECT shop, count(), uniqExact(day) FROM sales GROUP BY shop WITH TOTALS ORDER BY shop LIMIT 1;
SELECT shop, count() AS c FROM sales GROUP BY shop WITH TOTALS HAVING c > 1666 ORDER BY shop;
SELECT shop, toMonth(day) AS month, sum(amount), grouping(shop, month) FROM sales GROUP BY ROLLUP(shop, month) ORDER BY ALL;
SELECT shop, units, count() FROM sales GROUP BY CUBE(shop, units) ORDER BY ALL;
SELECT shop, day, count() FROM sales WHERE id < 9 GROUP BY GROUPING SETS ((shop), (day), ()) ORDER BY ALL;
SELECT shop, count(), avg(units), max(tags), grouping(shop) FROM sales WHERE id > 9999 GROUP BY GROUPING SETS ((shop), ());
SELECT shop, count(), grouping(shop) FROM sales GROUP BY ROLLUP(shop) WITH TOTALS ORDER BY ALL;
SELECT count(), uniqExact(zero) FROM (SELECT (id % 2 - 0.5) * 0 AS zero FROM sales) GROUP BY zero;
SELECT argMax(id, if(id % 9 = 0, nan, id)), argMin(id, if(id % 9 = 0, nan, id)), argMax(units, -id), argMin(day, id) FROM sales;
SELECT DISTINCT shop, units FROM sales ORDER BY shop, units;
SELECT tag, count() FROM sales ARRAY JOIN tags AS tag GROUP BY tag ORDER BY tag;
SELECT tag, count() FROM sales LEFT ARRAY JOIN tags AS tag GROUP BY tag ORDER BY tag;
SELECT sum(c), count() FROM (SELECT id % 1000 AS k, count() AS c FROM sales GROUP BY k HAVING k % 2 = 1);
SELECT avgMerge(state) FROM (SELECT avgState(id) AS state FROM sales GROUP BY shop);
! SELECT shop, id FROM sales GROUP BY shop;
! SELECT sum(sum(id)) FROM sales;
! SELECT id FROM sales WHERE sum(id) > 1;
