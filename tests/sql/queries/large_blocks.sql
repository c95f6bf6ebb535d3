-- Enough rows for the short cuts that only large blocks take.
CREATE TABLE pages (id UInt32, site UInt16, url String, note String, weight Int32) ENGINE = MergeTree ORDER BY (site, id);
INSERT INTO pages SELECT number, number % 5, concat('https://site', toString(number % 5), '.example.com/', toString(cityHash64(number) % 200000), '/view'),
    if(number % 4 = 0, concat('note ', toString(cityHash64(number, 1) % 9000)), ''), cityHash64(number, 2) % 100000 - 50000 FROM numbers(300000);

SELECT count() FROM pages WHERE url LIKE '%/1234%';
SELECT count() FROM pages WHERE url LIKE '%com/77%view' AND note != '';
SELECT count() FROM pages WHERE url LIKE '%site3.ex%' AND NOT url LIKE '%99%';
SELECT count() FROM pages WHERE url LIKE '%viewhttps%' OR note LIKE '%e 12%';
SELECT count() FROM pages WHERE url = (SELECT max(url) FROM pages);
SELECT site, sum(length(url)), countIf(note = ''), max(length(note)) FROM pages WHERE notEmpty(note) OR site = 1 GROUP BY site ORDER BY site;
SELECT sum(length(url) + length(upper(url))), sum(arraySum(x -> length(x) + length(note), [url])) FROM pages WHERE length(url) > 36;
SELECT * FROM pages WHERE site != 2 ORDER BY weight DESC, id LIMIT 3;
SELECT site, count() FROM pages GROUP BY site HAVING sum(id) % 2 = 0 OR site > 2 ORDER BY site DESC LIMIT 2;
SELECT weight, max(url) FROM pages GROUP BY weight ORDER BY weight LIMIT 2, 3;
SELECT quantilesExact(0, 0.001, 0.5, 0.999, 1)(weight), quantileExact(0.3)(site), quantileExact(0.7)(id) FROM pages;
SELECT sumIf(weight, site > 1), countIf(weight > 0), minIf(weight, note != '') FROM pages;
SELECT site, uniq(id % 30000), length(groupUniqArray(weight)), sumDistinct(toInt8(weight)), count() FROM pages GROUP BY site ORDER BY site;
SELECT abs(uniq(url) / uniqExact(url) - 1) < 0.02, abs(quantileTDigest(0.9)(weight) - quantileExact(0.9)(weight)) < 300, topK(1)(note), topK(1)(least(weight, 0)) FROM pages;
SELECT toInt16(intDiv(id, 150) - 1000) AS k, count(), groupBitXor(id) FROM pages GROUP BY k ORDER BY k;
SELECT u, count(), min(id) FROM (SELECT id, toUUID(hex(sipHash128(weight))) AS u FROM pages) GROUP BY u HAVING count() > 10 ORDER BY min(id);
SELECT sum(cityHash64(total, first, latest, peers)) FROM (SELECT sum(weight) OVER (ORDER BY id) AS total, any(id) OVER w AS first, anyLast(url) OVER w AS latest, count() OVER (ORDER BY site) AS peers FROM pages WINDOW w AS (PARTITION BY intDiv(id, 8192 * 3) ORDER BY id));
-- Many distinct integers: close together, rising past those first seen, with both signs, with NULLs, and far apart.
SELECT uniqExact(cityHash64(id) % 150000) FROM pages ARRAY JOIN [1, 2, 3] AS copy;
SELECT count(), sum(k) FROM (SELECT DISTINCT intDiv(number, 3) + cityHash64(number) % 50000 AS k FROM numbers(1500000));
SELECT count(), sum(k) FROM (SELECT DISTINCT toInt32(cityHash64(number) % 400000) - if(number < 500000, 0, 300000) AS k FROM numbers(1000000));
SELECT count(), count(k), sum(k) FROM (SELECT DISTINCT if(number > 700000 AND number % 9 = 0, NULL, cityHash64(number) % 300000) AS k FROM numbers(1000000));
SELECT uniqExact(cityHash64(number % 250000)) FROM numbers(1000000);
CREATE TABLE devices (id UInt32, token UUID, address IPv6) ENGINE = MergeTree ORDER BY id;
INSERT INTO devices SELECT number, toUUID(hex(sipHash128(number))), toIPv4(number * 77) FROM numbers(100000);
SELECT uniqExact(token), min(token), max(address), sum(cityHash64(toString(token), toString(address))) FROM devices WHERE id % 3 = 1;
SELECT * FROM devices WHERE address = toIPv6(toIPv4(7700)) OR token = toUUID(hex(sipHash128(toUInt64(5)))) ORDER BY id;
SELECT groupArray(number) = range(300000), length(groupArray(5000)(number)), arraySum(groupArrayIf(number, number % 70000 < 4500)) FROM numbers(300000) SETTINGS max_threads = 1;
SELECT length(groupArrayMerge(s)), arraySum(groupArrayMerge(s)) FROM (SELECT groupArrayState(weight) AS s FROM pages GROUP BY least(id, 3) + site);
