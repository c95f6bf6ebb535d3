"""Scalar functions give ClickHouse's answers on seeded random values, for each list of arguments that both take."""

import re
from pathlib import Path

from harness.cluster import QueryError
from harness.oracle import same_answer
from harness.scripts import clickhouse_answers

PIECES = "['a', 'B', ' ', 'é', '/', '.', '1', '%', 'http://', '?x=', 'Я', '-', '#']"
COLUMNS = {
    "small": "toInt8(seed % 7) - 3",
    "signed": "toInt32(bitShiftRight(toInt64(seed), seed % 64))",
    "unsigned": "bitShiftRight(seed, seed % 61)",
    "real": "toInt64(seed) / exp10(seed % 25)",
    "exact": "toDecimal64(toInt32(seed) / 1000, 3)",
    "day": "toDate(10 + seed % 47000)",
    "far_day": "toDate32('1900-02-01') + toInt32(seed % 72000)",
    "west": "toDateTime(200000 + seed % 4090000000, 'America/New_York')",
    "east": "toDateTime(200000 + seed % 4090000000, 'Asia/Kathmandu')",
    "instant": "fromUnixTimestamp64Milli(toInt64(seed % 6000000000000) - 2100000000000, 'Europe/Dublin')",
    "text": f"arrayStringConcat(arrayMap(j -> {PIECES}[1 + cityHash64(seed, j) % 13], range(seed % 19)))",
    "list": "arrayMap(j -> toInt16(cityHash64(seed, j) % 9) - 4, range(seed % 7))",
}
TABLE = (
    "CREATE TABLE samples ENGINE = MergeTree ORDER BY id AS SELECT number AS id, cityHash64(number) AS seed, "
    f"{', '.join(f'{value} AS {name}' for name, value in COLUMNS.items())} FROM numbers(300)"
)
ARGUMENTS = [
    *COLUMNS,
    *(f"{name}, small" for name in COLUMNS),
    *("text, 'a'", "text, 'a', 'xy'", "text, small, 3", "signed, unsigned", "signed, real", "exact, signed"),
    *("west, instant", "list, list"),
]

# Their results depend on more than their arguments, or grow with a random number.
UNSUITED = r"rand|sleep|now|generate|throw|uptime|host|version|block|rowNum|running|arrayJoin|shuffle"
UNBOUNDED = r"^range|repeat|space|pad|Constant|Resize|bar|Slots"
# Each of these is in the table of differences in compatibility.md.
DIFFERENT_ON_PURPOSE = [
    r"(modulo|moduloOrZero|positiveModulo)\(.*real",
    r"(global)?(not)?in\(signed, unsigned",
    r"intDiv(OrZero)?\(unsigned, small",
    r"(pow|exp10)\(",
    r"fromUnixTimestamp64(Milli|Micro)\(unsigned",
    r"(unhex|decodeURLComponent|toDateTime64OrNull)\(text",
    r"char\(.*real",
]


def scalar_functions(client):
    documented = re.findall(r"^`(\w+)`", (Path(__file__).parent.parent / "docs/functions.md").read_text(), re.M)
    aggregates = client.query("SELECT name FROM system.functions WHERE is_aggregate").split()
    return [
        name for name in documented if name not in aggregates and not re.search(f"{UNSUITED}|{UNBOUNDED}", name, re.I)
    ]


def test_scalar_functions_agree_with_clickhouse(cluster, t):
    client, answers = cluster.nodes[0].client(), {}
    client.query(f"CREATE DATABASE {t}")
    client.query(TABLE, database=t)
    for call in (f"{name}({arguments})" for name in scalar_functions(client) for arguments in ARGUMENTS):
        if not re.match("|".join(DIFFERENT_ON_PURPOSE), call, re.I):
            sql = f"SELECT {call} FROM samples ORDER BY id"
            try:
                answers[sql] = client.query(sql, database=t, wait_end_of_query=1)
            except QueryError as error:
                assert "LOGICAL_ERROR" not in str(error), sql
    client.query(f"DROP DATABASE {t}")

    expected = dict(zip(answers, clickhouse_answers([TABLE, *answers])[1:], strict=True))
    taken = [sql for sql in answers if expected[sql] is not None]
    assert len(taken) > 1500
    wrong = [sql for sql in taken if not same_answer(answers[sql], expected[sql])]
    assert not wrong, "\n".join(wrong)
