CREATE TABLE trades (k UInt8, t UInt32, price UInt16) ENGINE = MergeTree ORDER BY t;
CREATE TABLE quotes (k UInt16, t Nullable(UInt32), bid String) ENGINE = MergeTree ORDER BY k;
INSERT INTO trades SELECT number % 4, number, number * 2 FROM numbers(40);
INSERT INTO quotes SELECT number % 3, if(number = 4, NULL, number * 4 + 5), toString(number) FROM numbers(8);
SELECT * FROM trades ASOF JOIN quotes USING (k, t);
SELECT * FROM trades AS a ASOF LEFT JOIN quotes AS b ON a.k = b.k AND a.t > b.t;
SELECT price, bid FROM trades AS a ASOF LEFT JOIN quotes AS b ON b.t >= a.t AND a.k = b.k SETTINGS join_use_nulls = 1;
SELECT bid, sum(price) FROM trades AS a ASOF JOIN quotes AS b ON a.k = b.k AND a.t < b.t WHERE price > 4 GROUP BY bid;
!SELECT * FROM trades AS a ASOF JOIN quotes AS b ON a.k = b.k;
