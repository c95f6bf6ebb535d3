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
