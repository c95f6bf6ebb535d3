-- Dates and times: fields, buckets, arithmetic and text, around the ends of years and changes of clocks.
CREATE TABLE times (d Date, e Date32, t DateTime, b DateTime('Europe/Berlin'), p DateTime64(3, 'Asia/Kolkata')) ENGINE = Memory;
INSERT INTO times SELECT s, s, s, s, s || '.789' FROM values('s String', '2020-02-29 23:59:58', '2021-01-03 00:00:00', '2021-03-28 03:30:00', '2018-12-31 12:34:56', '2021-10-31 04:10:00');
SELECT toYear(d), toQuarter(e), toMonth(t), toDayOfYear(b), toDayOfMonth(p), toDayOfWeek(d), toDayOfWeek(d, 3), toHour(b), toHour(t, 'Asia/Tokyo'), toMinute(p), toSecond(p) FROM times;
SELECT toWeek(d), toWeek(d, 1), toWeek(d, 2), toWeek(d, 3), toWeek(d, 4), toWeek(d, 5), toWeek(d, 6), toWeek(d, 7), toWeek(d, 8), toWeek(d, 9), toISOWeek(t), toISOYear(t) FROM times;
SELECT toYYYYMM(d), toYYYYMMDD(b), toYYYYMMDDhhmmss(p), toMonday(t), toLastDayOfMonth(e), EXTRACT(YEAR FROM d), toTimezone(t, 'America/New_York'), toTimezone(p, 'UTC') FROM times;
SELECT toStartOfYear(d), toStartOfQuarter(e), toStartOfMonth(p), toStartOfWeek(t), toStartOfWeek(d, 1), toStartOfDay(b), toStartOfDay(d), toStartOfDay(p) FROM times;
SELECT toStartOfHour(p), toStartOfMinute(b), toStartOfSecond(p), toStartOfFiveMinutes(t), toStartOfTenMinutes(t), toStartOfFifteenMinutes(p) FROM times;
SELECT toStartOfInterval(b, INTERVAL 2 HOUR), toStartOfInterval(t, INTERVAL 7 MINUTE), toStartOfInterval(t, INTERVAL 3 DAY), toStartOfInterval(d, INTERVAL 2 WEEK) FROM times;
SELECT toStartOfInterval(d, INTERVAL 5 MONTH), toStartOfInterval(t, INTERVAL 3 YEAR), toStartOfInterval(p, INTERVAL 100 MILLISECOND), toStartOfInterval(p, INTERVAL 30 SECOND) FROM times;
SELECT dateTrunc('month', t), dateTrunc('hour', b), dateTrunc('week', d), dateTrunc('day', p), dateTrunc('year', e), date_trunc('minute', t, 'Asia/Tokyo') FROM times;
SELECT addYears(d, 1), addQuarters(t, 1), addMonths(e, -13), addWeeks(b, -1), addDays(b, -1), addHours(b, -2), addMinutes(d, 1), addSeconds(p, 1) FROM times;
SELECT subtractYears(p, 1), subtractQuarters(d, 1), subtractMonths(t, 1), subtractWeeks(e, 1), subtractDays(p, 1), subtractHours(e, 1), subtractMinutes(t, 1), subtractSeconds(t, 1) FROM times;
SELECT d + 1, t - 60, d - toDate('2020-01-01'), t - b, t + INTERVAL 1 MONTH, INTERVAL 1 DAY + d, p - INTERVAL 5 MILLISECOND, t + INTERVAL '1 day 2 hours' AS later, dateAdd(day, 2, d) FROM times;
SELECT dateDiff('year', toDate('2019-12-31'), d), dateDiff('month', t, toDate('2020-01-31')), dateDiff('week', toDate('2020-01-05'), e), dateDiff('day', b, p), dateDiff('hour', t, b, 'Asia/Kolkata'), dateDiff('second', d, b), dateDiff('millisecond', t, p) FROM times;
SELECT age('year', toDate('2019-03-01'), d), age('month', t, toDateTime('2020-01-31 00:00:00')), age('week', toDate('2020-01-05'), e), age('day', toDateTime('2020-01-01 12:00:00'), t), age('minute', t, p) FROM times;
SELECT d < t, d = e, t > p, t >= '2021-01-03', d < '2021-01-03', p > '2020-02-29 23:59:58.5', d IN ('2021-01-03'), b BETWEEN d AND d + 1 FROM times;
SELECT formatDateTime(p, '%Y-%m-%d %H:%i:%S.%f %z|%a %b %M %W|%c %C %D %e %F %g %G|%h %I %j %k %l %p %Q %r %R %s %T %u %V %w %y %%'), formatDateTime(d, '%F %T'), formatDateTime(t, '%H', 'Asia/Tokyo') FROM times;
SELECT toUnixTimestamp(b), toUnixTimestamp(d), toUnixTimestamp(p), toUnixTimestamp64Milli(p), toUnixTimestamp64Micro(p), toUnixTimestamp64Nano(p) FROM times;
SELECT fromUnixTimestamp(86400), fromUnixTimestamp(86400, '%F'), fromUnixTimestamp64Milli(1500), fromUnixTimestamp64Micro(-1, 'UTC'), fromUnixTimestamp64Nano(1), toUnixTimestamp('2020-01-01 00:00:00', 'Asia/Tokyo');
SELECT makeDate(2020, 2, 29), makeDate(2020, 60), makeDate(2020, 13, 1), makeDateTime(2020, 1, 2, 3, 4, 5), makeDateTime(2020, 1, 2, 3, 4, 5, 'Asia/Tokyo');
SELECT parseDateTime('2021-01-04 23:00:00'), parseDateTime('04/Jan/21 11:05 PM +0100', '%d/%b/%y %h:%i %p %z'), parseDateTimeOrNull('x', '%Y'), parseDateTimeOrZero('2021-02-30', '%F');
SELECT s, parseDateTimeBestEffortOrNull(s), parseDateTime64BestEffortOrZero(s, 2) FROM values('s String', '23/10/2020 12:12:57', 'Sat, 18 Aug 2018 07:22:16 GMT', '1284101485', '2018-10-23T10:12:12.345+03:00', '10 May 2020 5 pm', '20220101-010203', '20220101+0102', '2018', 'nonsense', '');
SELECT now() - now(), today() - yesterday(), toTypeName(now64()), toTypeName(now('Asia/Tokyo')), toDate(now()) = today(), toIntervalWeek(2), INTERVAL 1 QUARTER;
!SELECT toHour(d) FROM times;
!SELECT toDateTime(0, 'Nowhere/City');
SELECT addMonths(at, -1), subtractYears(at, 2) FROM (SELECT materialize(toDateTime64('9999-12-31 23:00:00', 0, 'UTC'))::DateTime64(0, 'Asia/Tokyo') AS at);
SELECT formatDateTime(toDateTime64('9999-12-31 23:00:00', 0, 'UTC'), '%Y %C %y %m %d %H', 'Asia/Tokyo');
CREATE TABLE western (at DateTime('America/New_York')) ENGINE = MergeTree PARTITION BY toYYYYMM(at) ORDER BY at;
INSERT INTO western SELECT if(number > 0, addMonths(toDateTime('2024-01-15 12:00:00', 'UTC'), number), toDateTime(0, 'UTC')) FROM numbers(20);
SELECT toDate(at), count() FROM western WHERE toDate(at) IN ('1970-01-01', '2024-06-15') GROUP BY 1 ORDER BY 1;
SELECT toDateTime(toDate(number), 'Asia/Tokyo'), toDateTime(toDate(number), 'America/New_York') FROM numbers(3);
-- Summer time goes on after 2099.
SELECT at, toString(at, 'America/Los_Angeles'), toHour(at, 'Australia/Lord_Howe'), toHour(at, 'Africa/Casablanca'), toUnixTimestamp64Milli(toDateTime64(toString(at), 3, 'Europe/Lisbon')) FROM (SELECT addHours(toDateTime64('2099-01-01 00:00:00', 0, 'UTC'), number * 349) AS at FROM numbers(5000)) ORDER BY at;
SELECT subtractMonths(d, number * 9), d - toIntervalYear(number), subtractQuarters(t, number * 3), subtractYears(toDate32(d), number) FROM (SELECT number, toDate('1971-01-20') AS d, toDateTime('1971-01-20 10:00:00', 'America/New_York') AS t FROM numbers(4)) ORDER BY number;
SELECT [a, b], [b, c], [c, b], [b, e], [a, f], [a, toDate32(9)], [toDateTime(0), a], [toDate(9), a], greatest(a, b) FROM (SELECT toDateTime(0, 'Asia/Tokyo') AS a, toDateTime64(0, 3, 'Europe/Dublin') AS b, toDateTime64(0, 6, 'Asia/Dubai') AS c, toDateTime64(0, 3, 'Asia/Dubai') AS e, toDateTime64(0, 0) AS f);
-- These zones changed their rules in 2026.
SELECT toString(at, 'America/Vancouver'), toString(at, 'Africa/Casablanca'), toUnixTimestamp(toDateTime(toString(at), 'America/Vancouver')) FROM (SELECT addMonths(toDateTime('2025-01-09 12:00:00', 'UTC'), number) AS at FROM numbers(40)) ORDER BY at;
