"""The tables and the statements of the breadth benchmark. `{rows}` is the size of the table `trips`."""

from __future__ import annotations

from dataclasses import dataclass

from benchmarks.retail import any_below, one_of


@dataclass(frozen=True)
class Case:
    sql: str
    check: str = ""  # gives the answer, if the statement has none
    is_exact: bool = True  # estimates differ between the two, and are held to 5%


_WORD = f"concat({one_of(20, 'har', 'mill', 'sta', 'brook', 'ver')}, lower(hex({any_below(21, 700)})))"
_PLACE = one_of(22, "Old Town", "Airport", "São Bento", "North Quay", "University", "Fairground")

# Each column's type and values.
TRIPS = {
    "id": ("UInt64", "number"),
    "rider": ("UInt32", f"intDiv({any_below(1, 10**6)} * {any_below(2, 10**6)}, 1000000) % ({{rows}} / 10)"),
    "seats": ("UInt8", f"1 + {any_below(3, 6)}"),
    "climb": ("Int32", f"{any_below(4, 2001)} - 1000"),
    "km": ("Float64", f"({any_below(5, 10**9)} + 1) / 23456789"),
    "fare": ("Decimal(18, 2)", f"toDecimal64({any_below(6, 20000)}, 2) / 100"),
    "tip": ("Nullable(Int32)", f"if({any_below(7, 3)} = 0, NULL, {any_below(8, 900)})"),
    "day": ("Date", f"toDate('2021-01-01') + {any_below(9, 1500)}"),
    "at": ("DateTime", f"1600000000 + {any_below(10, 10**8)}"),
    "zone": ("LowCardinality(String)", _PLACE),
    "street": ("String", _WORD),
    "note": ("String", f"concat('From ', {_PLACE}, ' via ', street, ', ticket ', toString({any_below(11, 10**7)}))"),
    "digits": ("String", f"toString({any_below(12, 10**9)})"),
    "link": (
        "String",
        f"concat('https://www.', street, '.org/r/', hex({any_below(13, 10**6)}), '?seats=', toString(seats))",
    ),
    "json": ("String", """concat('{"n":', digits, ',"to":{"street":"', street, '"},"ok":true}')"""),
    "stops": ("Array(UInt32)", f"arrayMap(i -> cityHash64(number, i) % 500, range({any_below(14, 8)}))"),
    "tags": ("Map(String, UInt16)", f"map({one_of(15, 'cab', 'van')}, {any_below(16, 99)}, 'bags', seats)"),
}

# Each is reduced with max, and an array is first reduced to its length.
FUNCTIONS = {
    "arithmetic": ["climb * 3 + seats - rider", "km / seats", "intDiv(rider, seats)", "rider % 1009", "abs(climb)"],
    "decimal": ["fare * seats + fare", "fare / 3", "round(fare, 1)", "toFloat64(fare)"],
    "comparison": ["climb < rider AND km > 9", "greatest(climb, seats)", "street < 'mill'", "rider IN (1, 50, 900, 7)"],
    "condition": [
        "if(seats > 3, km, 0)",
        "multiIf(seats = 1, street, seats = 2, 'pair', digits)",
        "coalesce(tip, climb)",
        "nullIf(seats, 2)",
        "transform(seats, [1, 2, 3], ['a', 'b', 'c'], 'd')",
    ],
    "math": ["round(km, 2)", "floor(km)", "sqrt(km)", "round(log(km), 3)", "sin(km)", "pow(km, 1.5)"],
    "bits": ["bitAnd(rider, climb)", "bitShiftLeft(id, seats)", "bitCount(rider)"],
    "conversion": [
        "toString(rider)",
        "toString(km)",
        "toString(at)",
        "toString(fare)",
        "toUInt64(digits)",
        "toFloat64(digits)",
        "toInt32OrNull(street)",
        "toDecimal64(km, 3)",
        "toDate(at)",
        "toDateTime(toString(at))",
    ],
    "date": [
        "toYear(day)",
        "toYYYYMMDD(at)",
        "toDayOfWeek(at)",
        "toHour(at, 'Europe/Lisbon')",
        "toISOWeek(day)",
        "toStartOfMonth(day)",
        "toStartOfDay(at, 'America/New_York')",
        "toStartOfInterval(at, INTERVAL 7 MINUTE)",
        "addMonths(day, seats)",
        "addDays(at, seats)",
        "dateDiff('day', day, at)",
        "formatDateTime(at, '%Y-%m-%d %H')",
        "parseDateTimeBestEffort(toString(day))",
    ],
    "string": [
        "lengthUTF8(note)",
        "upper(note)",
        "lowerUTF8(street)",
        "reverse(digits)",
        "trimBoth(note)",
        "substring(note, 6, 14)",
        "substringUTF8(note, 6, 14)",
        "concat(street, '-', digits)",
        "leftPad(digits, 12, '0')",
        "format('{}: {}', street, digits)",
        "repeat(street, 3)",
        "hex(rider)",
        "base64Encode(digits)",
    ],
    "search": [
        "note LIKE '%Quay%77%'",
        "note ILIKE '%airport%'",
        "position(note, 'ticket 9')",
        "match(note, 'via m.*[0-9]{7}')",
        "startsWith(link, 'https://www.h')",
        "hasToken(note, 'Town')",
        "multiSearchAny(note, ['Fair', '123', 'brook1'])",
        "extract(link, '/r/([0-9A-F]+)')",
        "countSubstrings(note, 'i')",
    ],
    "replace": [
        "replaceAll(note, 'via', 'by')",
        "replaceRegexpOne(street, '[0-9]+', '#')",
        "splitByChar(' ', note)[3]",
    ],
    "url": ["domain(link)", "path(link)", "extractURLParameter(link, 'seats')", "IPv4NumToString(rider)"],
    "json": ["JSONExtractInt(json, 'n')", "JSONExtractString(json, 'to', 'street')", "JSONHas(json, 'ok')"],
    "array": [
        "stops[2]",
        "has(stops, 77)",
        "hasAny(stops, [5, 9])",
        "arraySum(stops)",
        "arrayMax(stops)",
        "arrayMap(x -> x + seats, stops)[1]",
        "length(arrayFilter(x -> x > 250, stops))",
        "arrayExists(x -> x < 9, stops)",
        "arraySort(stops)[1]",
        "length(arrayDistinct(stops))",
        "arrayUniq(stops)",
        "arrayConcat(stops, [rider])[-1]",
        "arraySlice(stops, 2, 3)[1]",
        "arrayCumSum(stops)[-1]",
        "range(seats)[-1]",
        "arrayJoin(stops)",
    ],
    "map": ["tags['bags']", "mapContains(tags, 'van')", "mapKeys(tags)[1]", "(seats, climb) < (3, 0)"],
    "hash": [
        "cityHash64(note)",
        "cityHash64(rider, seats)",
        "sipHash64(digits)",
        "xxHash64(note)",
        "murmurHash3_32(digits)",
        "intHash32(rider)",
        "MD5(digits)",
    ],
}

# Each runs over the whole table, and in 1,500 groups.
AGGREGATES = [
    "sum(fare)", "avg(tip)", "min(note)", "argMax(street, km)", "sumIf(km, seats > 2)", "uniqExact(rider)",
    "uniqExact(street)", "length(groupArray(climb))", "length(groupUniqArray(climb))", "quantileExact(0.9)(km)",
    "stddevPop(km)", "round(corr(km, rider), 6)", "groupBitXor(rider)", "sumArray(stops)", "sumMap(tags)['bags']",
    "sumForEach(stops)[1]", "sumDistinct(climb)", "windowFunnel(9000)(at, seats = 1, seats = 2, climb > 990)",
    "retention(seats = 1, climb = 5)[2]",
]  # fmt: skip
ESTIMATES = [
    "uniq(rider)", "uniq(digits)", "quantile(0.9)(km)", "quantileTDigest(0.9)(km)", "length(topK(5)(street))",
]  # fmt: skip

# A type, its values, and what reads them.
TYPES = [
    ("UInt8", "seats", "sum(x)"),
    ("Int64", "cityHash64(id)", "max(x)"),
    ("Float64", "km", "max(x)"),
    ("Decimal(38, 4)", "fare", "sum(x)"),
    ("DateTime64(3)", "at", "max(x)"),
    ("String", "note", "max(x)"),
    ("FixedString(9)", "digits", "max(x)"),
    ("LowCardinality(String)", "street", "max(x)"),
    ("Nullable(Int32)", "tip", "sum(x)"),
    ("Enum8('a' = 1, 'b', 'c', 'd', 'e', 'f')", "seats", "max(x)"),
    ("UUID", "toUUID(hex(sipHash128(rider)))", "uniqExact(x)"),
    ("IPv6", "toIPv4(rider)", "uniqExact(x)"),
    ("Array(UInt32)", "stops", "sumArray(x)"),
    ("Tuple(UInt32, String)", "(rider, street)", "max(x.1), max(x.2)"),
    ("Map(String, UInt16)", "tags", "sum(x['bags'])"),
]

# An engine, its table's other columns, their values, and what reads them. Each key comes about four times.
ENGINES = {
    "Replacing(v)": ("v UInt64, n Int64", "id, climb", "sum(n)"),
    "Summing": ("n Int64, m UInt64", "climb, seats", "sum(n), sum(m)"),
    "Aggregating": (
        "n SimpleAggregateFunction(max, Int32), a AggregateFunction(avg, UInt8)",
        "max(climb), avgState(seats)",
        "max(n), avgMerge(a)",
    ),
    "Collapsing(s)": ("s Int8, n Int64", "if(seats = 1, -1, 1), k % 100", "sum(n * s)"),
    "VersionedCollapsing(s, v)": ("s Int8, v UInt8, n Int64", "if(seats = 1, -1, 1), id % 2, k % 100", "sum(n * s)"),
}

JOINS = {
    **{
        kind.lower(): f"SELECT count(), sum(age) FROM trips {kind} JOIN riders ON rider = person"
        for kind in ["INNER", "LEFT", "RIGHT", "FULL", "ANY LEFT", "SEMI LEFT", "ANTI LEFT"]
    },
    "on text": "SELECT count(), max(age) FROM trips JOIN riders ON digits = phone",
    "on two keys": "SELECT count(), sum(age) FROM trips JOIN riders ON rider = person AND seats = age % 7",
    "with a condition": "SELECT count(), sum(age) FROM trips LEFT JOIN riders ON rider = person AND climb > age",
    "asof": "SELECT count(), sum(since) FROM trips ASOF JOIN "
    "(SELECT age % 6 + 1 AS size, person AS since FROM riders) AS r ON seats = size AND rider >= since",
    "cross": "SELECT sum(climb * number) FROM trips CROSS JOIN numbers(5) AS five",
    "in": "SELECT count() FROM trips WHERE rider IN (SELECT person FROM riders WHERE age > 40)",
}

WINDOWS = {
    "row_number": "row_number() OVER (PARTITION BY rider ORDER BY id) * seats",
    "rank": "rank() OVER (PARTITION BY zone ORDER BY climb)",
    "lag": "lagInFrame(climb) OVER (PARTITION BY day ORDER BY id)",
    "running sum": "sum(climb) OVER (ORDER BY id)",
    "moving maximum": "max(climb) OVER (PARTITION BY day ORDER BY id ROWS 9 PRECEDING)",
    "whole partition": "count() OVER (PARTITION BY street)",
}

PENDING = {
    "delete": "DELETE WHERE rider % 10 = 0",
    "update": "UPDATE climb = climb * 2 WHERE seats = 1",
}

# The statements that make each table. A table is made when a statement first names it.
TABLES: dict[str, list[str]] = {
    "riders": [
        "CREATE TABLE riders ENGINE = MergeTree ORDER BY person AS SELECT toUInt32(number * 5 / 4) AS person, "
        f"toUInt8({any_below(1, 80)}) AS age, toString({any_below(12, 10**9)}) AS phone FROM numbers({{rows}} / 10)"
    ],
    "arrivals": [
        "CREATE TABLE arrivals (day Date, zone LowCardinality(String), fare Decimal(18, 2)) ENGINE = Null",
        "CREATE TABLE daily (day Date, zone String, fares Decimal(38, 2), n UInt64) "
        "ENGINE = SummingMergeTree ORDER BY (day, zone)",
        "CREATE MATERIALIZED VIEW to_daily TO daily AS "
        "SELECT day, zone, sum(fare) AS fares, count() AS n FROM arrivals GROUP BY day, zone",
    ],
    "signals": [
        "CREATE TABLE signals (rider UInt32, json String) ENGINE = Null",
        "CREATE TABLE parsed (rider UInt32, n Int64) ENGINE = MergeTree ORDER BY rider",
        "CREATE MATERIALIZED VIEW to_parsed TO parsed AS SELECT rider, JSONExtractInt(json, 'n') AS n FROM signals",
    ],
}


def _storage_cases() -> dict[str, Case]:
    cases = {}
    for index, (ty, value, read) in enumerate(TYPES):
        name, table, filled = ty.split("('")[0], f"typed{index}", f"filled{index}"
        create = f"(x {ty}) ENGINE = MergeTree ORDER BY ()"
        TABLES[filled] = [f"CREATE TABLE {filled} {create} AS SELECT {value} AS x FROM trips"]
        TABLES[table] = [f"CREATE TABLE {table} {create}", f"SYSTEM STOP MERGES {table}"]
        insert = f"INSERT INTO {table} SELECT x FROM {filled}"
        cases[f"type: write {name}"] = Case(insert, check=f"SELECT {read} FROM {table}")
        cases[f"type: read {name}"] = Case(f"SELECT {read} FROM {filled}")
    return cases


def _engine_cases() -> dict[str, Case]:
    cases = {}
    for engine, (columns, values, read) in ENGINES.items():
        name, _, arguments = engine.partition("(")
        table, grouping = f"{name.lower()}_parts", " GROUP BY k" * (name == "Aggregating")
        create = f"(k UInt64, {columns}) ENGINE = {name}MergeTree({arguments or ')'} ORDER BY k"
        rows = (
            f"SELECT cityHash64(id) % intDiv({{rows}}, 4) AS k, {values} FROM trips WHERE intDiv(id * 4, {{rows}}) = "
        )
        # One block for each insert, so that both sides reduce the same rows together.
        whole = "SETTINGS min_insert_block_size_rows = 100000000, min_insert_block_size_bytes = 0"
        inserts = [f"INSERT INTO {{table}} {whole} {rows}{quarter}{grouping}" for quarter in range(4)]
        for each in (table, f"{table}_new"):
            TABLES[each] = [f"CREATE TABLE {each} {create}", f"SYSTEM STOP MERGES {each}"]
        TABLES[table] += [insert.replace("{table}", table) for insert in inserts]
        fresh = f"{table}_new"
        cases[f"engine: {name}, insert"] = Case(inserts[0].replace("{table}", fresh))
        # Which rows are reduced before a merge is up to each side.
        cases[f"engine: {name}"] = Case(f"SELECT ignore({read}) FROM {table}")
        cases[f"engine: {name}, FINAL"] = Case(f"SELECT {read} FROM {table} FINAL", is_exact="Collapsing" not in name)
    return cases


def _pending_cases() -> dict[str, Case]:
    cases = {}
    for name, change in PENDING.items():
        table = f"pending_{name}"
        TABLES[table] = [
            f"CREATE TABLE {table} ENGINE = MergeTree ORDER BY id AS SELECT id, rider, seats, climb FROM trips",
            f"SYSTEM STOP MERGES {table}",
            f"ALTER TABLE {table} {change} SETTINGS mutations_sync = 0",
        ]
        read = f"SELECT count(), sum(climb) FROM {table}"
        cases[f"pending: {name}"] = Case(f"{read} SETTINGS apply_mutations_on_fly = 1")
        cases[f"pending: {name}, by key"] = Case(f"{read} WHERE id < 500 SETTINGS apply_mutations_on_fly = 1")
    return cases


def _aggregate_cases() -> dict[str, Case]:
    cases = {}
    for call in AGGREGATES + ESTIMATES:
        grouped = f"SELECT max(a) FROM (SELECT {call} AS a FROM trips GROUP BY day)"
        cases[f"aggregate: {call}"] = Case(f"SELECT {call} FROM trips", is_exact=call in AGGREGATES)
        cases[f"grouped: {call}"] = Case(grouped, is_exact=call in AGGREGATES)
    return cases


CASES = {
    **{
        f"{family}: {call}": Case(f"SELECT max({call}) FROM trips")
        for family in FUNCTIONS
        for call in FUNCTIONS[family]
    },
    **_aggregate_cases(),
    **_storage_cases(),
    **_engine_cases(),
    **{f"join: {name}": Case(sql) for name, sql in JOINS.items()},
    **{
        f"window: {name}": Case(f"SELECT sum(w) FROM (SELECT {call} AS w FROM trips)") for name, call in WINDOWS.items()
    },
    "view: sums": Case(
        "INSERT INTO arrivals SELECT day, zone, fare FROM trips",
        "SELECT sum(fares), sum(n) FROM daily",
    ),
    "view: parsing": Case("INSERT INTO signals SELECT rider, json FROM trips", "SELECT sum(n) FROM parsed"),
    **_pending_cases(),
}
