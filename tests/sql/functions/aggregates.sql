-- Aggregate functions and their combinators, whose states also travel between shards.
CREATE TABLE facts (k UInt8, x UInt32, f Float64, d Decimal(9, 2), z Nullable(Int16), s String, a Array(UInt8), m Map(UInt8, UInt16)) ENGINE = MergeTree ORDER BY x;
INSERT INTO facts SELECT number % 3, number, number / 8 - 3, number / 4, if(number % 3 = 0, NULL, number % 7), toString(number % 5), range(number % 4), map(number % 2, number) FROM numbers(60);
SELECT k, count(), count(z), sum(x), sum(f), sum(d), sum(z), avg(x), avg(d), avg(z), min(s), max(z), max(a), argMin(s, x), argMax(z, x), argMax((s, x), z * 100 + x), sumWithOverflow(k), avgWeighted(x, f + 3) FROM facts GROUP BY k;
SELECT count(), sum(x), avg(x), min(s), max(z), any(a), argMax(s, x), groupArray(x), uniq(x), quantile(x), quantileExact(x), varPop(f), topK(s), sum(NULL), count(NULL) FROM facts WHERE x > 100;
SELECT k, any(k), anyLast(k), groupBitAnd(x), groupBitOr(x), groupBitXor(x), arraySort(groupArray(z)), arraySort(groupUniqArray(s)), length(groupArray(3)(x)) FROM facts GROUP BY k;
SELECT uniq(s), uniqExact(s, k), uniq(z), uniqCombined(x), uniqCombined64(a), uniqHLL12(k), uniqUpTo(3)(s), uniqUpTo(k), count(DISTINCT z), topK(1)(least(x, 9)), topKWeighted(2)(s, x) FROM facts;
SELECT k, quantile(0.3)(x), median(f), quantiles(0, 0.75)(x), quantileExact(0.9)(d), quantilesExact(0.1, 1)(z), quantileTDigest(0.4)(x), quantilesTDigest(0.1, 0.9)(f), quantile(toDate(x)) FROM facts GROUP BY k;
SELECT k, varPop(x), varSamp(f), stddevPop(z), stddevSamp(x), covarPop(x, f), covarSamp(x, z), round(corr(x, z), 9) FROM facts GROUP BY k;
SELECT histogram(3)(number), histogram(5)(number % 2), quantileTDigest(0.99)(number) FROM numbers(10);
SELECT abs(quantileTDigest(0.9)(number) - 90000) < 200, topK(2)(if(number % 3, number, number % 2)) IN ([0, 1], [1, 0]) FROM numbers(100000);
SELECT k, windowFunnel(6)(x, s = '0', s = '3', s = '1'), windowFunnel(5)(x, s = '0', s = '3', s = '1'), windowFunnel(60, 'strict_order')(x, s = '0', s = '1'), retention(x < 2, x > 57, x > 99) FROM facts GROUP BY k;
SELECT sumIf(x, k = 1), countIf(z > 2), avgIf(x, 0), sumArray(a), uniqArray(a), sumDistinct(k), avgDistinct(z), maxOrNullIf(x, 0), avgOrDefaultIf(x, 0), sumArrayIf(a, k = 0), sum(x) FILTER (WHERE k = 2) FROM facts;
SELECT k, sumMap(m), maxMap(m), avgMap(m), sumMap(a, a), minMap([k], [x]), sumMap([s], [z], [x]), sumForEach(a), countResample(0, 50, 20)(x), maxResample(1, 4, 1)(x, z) FROM facts GROUP BY k;
SELECT sumMerge(a), uniqMerge(b), quantilesMerge(0.5)(c), argMaxMerge(e), finalizeAggregation(avgMergeState(g)), sumMapMerge(h), maxIfMerge(i)
FROM (SELECT sumState(x) AS a, uniqState(s) AS b, quantilesState(0.5)(f) AS c, argMaxState(s, x) AS e, avgState(z) AS g, sumMapState(m) AS h, maxIfState(x, s = '1') AS i FROM facts GROUP BY k);
SELECT toTypeName(medianState(x)), toTypeName(uniqHLL12State(s)), sumSimpleState(x), maxSimpleState(s) FROM facts;
!SELECT avgSimpleState(x) FROM facts;
!SELECT sum(s) FROM facts;
SELECT x, row_number() OVER w, rank() OVER (ORDER BY k), denseRank() OVER (ORDER BY s), percentRank() OVER (ORDER BY k), ntile(4) OVER (ORDER BY x), sum(z) OVER w, first_value(x) OVER w, last_value(x) OVER w,
    nth_value(s, 2) OVER w, lag(x) OVER w, lead(z, 2, -1) OVER w, lagInFrame(x, 1) OVER w, leadInFrame(x) OVER w, sumMap(m) OVER w
FROM facts WHERE x < 10 WINDOW w AS (PARTITION BY k ORDER BY x) ORDER BY x;
