"""Each format in and out beside current ClickHouse (chdb), and each client beside Debian's ClickHouse 18.16.

usage: scripts/bench interfaces [MILLIONS_OF_ROWS] [--only PATTERN]. Rows come from Memory tables and go to Null
tables, so storage isn't timed. The last line is a JSON summary; above 1 means Pando is ahead.
"""

from __future__ import annotations

import subprocess
import urllib.parse
from collections.abc import Callable
from functools import partial
from pathlib import Path

import clickhouse_connect
import clickhouse_driver
from chdb.session import Session
from clickhouse_connect.driver import Client as ConnectClient

from benchmarks.race import Race
from harness.cluster import HOST, Client, Cluster, Node, QueryError

# Each column's type, and how it is made from a row's `number` and its hash `h`.
COLUMNS = {
    "id": ("UInt64", "h"),
    "at": ("DateTime", "toDateTime(1700000000 + intDiv(number, 3))"),
    "day": ("Date", "toDate(19000 + h % 700)"),
    "n": ("Int32", "toInt32(h % 200000) - 100000"),
    "x": ("Float64", "(h % 1000003) / 7"),
    "price": ("Decimal(9, 2)", "toDecimal32(h % 9000, 2) / 4"),
    "city": ("LowCardinality(String)", "concat('city ', toString(h % 300))"),
    "url": ("String", "concat('https://example.com/', hex(h % 100000), '/item?id=', toString(intDiv(h, 999999937)))"),
    "note": ("Nullable(String)", "if(h % 3 = 0, NULL, concat('it\\'s \"', toString(h % 1000), '\"'))"),
    "tags": ("Array(UInt16)", "arrayMap(i -> toUInt16(intDiv(h, i + 7) % 5000), range(h % 5))"),
}
STRUCTURE = ", ".join(f"{name} {ty}" for name, (ty, _) in COLUMNS.items())
# In 18.16, LowCardinality is experimental.
OLD_STRUCTURE = STRUCTURE.replace("LowCardinality(String)", "String")
CHECK = "SELECT count(), sum(cityHash64(id, at, day, n, x, toString(price), city, url, tags, ifNull(note, 'none')))"

TEXT = ["TabSeparated", "CSV", "JSONEachRow", "JSONCompactEachRow", "JSON", "Values"]
BOTH_WAYS = [*TEXT, "RowBinary", "Native", "ArrowStream", "Parquet"]
ONLY_OUT = ["TSKV", "Markdown", "PrettyCompact", "Vertical"]
# These are for people to read, so they are timed only on the small table.
FOR_PEOPLE = ["PrettyCompact", "Vertical"]


def python_rows(rows: int) -> int:
    """The Python clients spend most of their time on objects, so they get only part of the large table."""
    return min(rows, 100_000)


def generate(rows: int) -> str:
    columns = ", ".join(f"CAST({value} AS {ty}) AS {name}" for name, (ty, value) in COLUMNS.items())
    return f"WITH cityHash64(number) AS h SELECT {columns} FROM numbers({rows})"


def drain(client: Client, sql: str) -> bool:
    """Reads a result and keeps none of it, so that Python's copying isn't timed."""
    client.link.request("GET", "/?" + urllib.parse.urlencode({"query": sql}))
    reply, buffer, size = client.link.getresponse(), bytearray(1 << 20), 0
    while length := reply.readinto(buffer):
        size += length
    if reply.status != 200:
        raise QueryError(buffer[:size].decode(errors="replace"))
    return size > 0


def load(run: Callable[[str], object], table: str, structure: str) -> None:
    run(f"CREATE TABLE {table} ({structure}) ENGINE = Memory")
    run(f"CREATE TABLE {table}_sink ({structure}) ENGINE = Null")


def formats(race: Race, node: Node, chdb: Session, size: str, folder: Path) -> None:
    """Pando is reached over HTTP. chdb runs in this process, so it pays for no connection."""
    names = [*BOTH_WAYS, *ONLY_OUT, "clickhouse-connect", "clickhouse-connect Arrow"]
    if not race.wants(*(f"{name} {way}, {size}" for name in names for way in ("in", "out"))):
        return
    pando, file = node.client(), folder / "rows"
    for run in (pando.query, chdb.query):
        load(run, size, STRUCTURE)
        run(f"INSERT INTO {size} {generate(race.sizes[size])}")
    select = f"SELECT * FROM {size}"
    for name in BOTH_WAYS + ONLY_OUT:
        if size == "small" or name not in FOR_PEOPLE:
            race.run(
                f"{name} out, {size}",
                lambda: drain(pando, f"{select} FORMAT {name}"),
                lambda: chdb.query(select, name).size() > 0,
            )
        if name in BOTH_WAYS and race.wants(f"{name} in, {size}"):
            chdb.query(
                f"INSERT INTO FUNCTION file('{file}', {name}) {select} SETTINGS engine_file_truncate_on_insert=1"
            )
            pando.query(f"CREATE OR REPLACE TABLE copy ({STRUCTURE}) ENGINE = Memory")
            pando.query(f"INSERT INTO copy FORMAT {name}", file)
            is_right = pando.query(f"{CHECK} FROM copy") == str(chdb.query(f"{CHECK} FROM {size}", "TSV")).strip()
            pando.query("DROP TABLE copy")
            race.run(
                f"{name} in, {size}",
                lambda: pando.query(f"INSERT INTO {size}_sink FORMAT {name}", file),
                lambda: chdb.query(f"INSERT INTO {size}_sink FROM INFILE '{file}' FORMAT {name}"),
                lambda *_: is_right,
            )
    # clickhouse-connect cannot speak to 18.16, but it can run on chdb.
    ours = clickhouse_connect.get_client(host=HOST, port=node.http_port)
    theirs = clickhouse_connect.get_client(interface="chdb", path=str(folder / "chdb"))
    share = f"{select} LIMIT {python_rows(race.sizes[size])}"
    if race.wants(*(f"clickhouse-connect {way}, {size}" for way in ("out", "in", "Arrow out"))):
        objects = theirs.query(share).result_rows
        cases: dict[str, Callable[[ConnectClient], object]] = {
            "out": lambda client: len(client.query(share).result_rows),
            "in": lambda client: client.insert(f"{size}_sink", objects) is None,
            "Arrow out": lambda client: len(client.query_arrow(select)),
        }
        for way, case in cases.items():
            race.run(f"clickhouse-connect {way}, {size}", partial(case, ours), partial(case, theirs))
    theirs.close()
    for run in (pando.query, chdb.query):
        run(f"DROP TABLE {size}")


class Clients:
    """Every way to reach one server, each as a function of a table's name."""

    def __init__(self, node: Node, command: list[str], folder: Path) -> None:
        self.http, self.folder = node.client(), folder
        # The driver converts times slowly unless the server names its zone as the client does, which only one may.
        self.driver = clickhouse_driver.Client(HOST, node.tcp_port, settings={"use_client_time_zone": True})
        self.command = [*command, "--host", HOST, "--port", str(node.tcp_port), "--query"]
        self.debian = ["clickhouse-client", *self.command[len(command) :]]

    def cases(self, table: str, objects: list[tuple[object, ...]]) -> dict[str, Callable[[], object]]:
        select, insert = f"SELECT * FROM {table}", f"INSERT INTO {table}_sink"
        text, native = (self.folder / f"{table}.{name}" for name in ("TabSeparated", "Native"))

        def run(command: list[str], sql: str, source: Path = Path("/dev/null")) -> None:
            with source.open("rb") as stdin:
                subprocess.run([*command, sql], stdin=stdin, stdout=subprocess.DEVNULL, check=True)

        return {
            "HTTP text out": lambda: drain(self.http, select),
            "HTTP text in": lambda: self.http.query(f"{insert} FORMAT TabSeparated", text),
            "HTTP Native out": lambda: drain(self.http, f"{select} FORMAT Native"),
            "HTTP Native in": lambda: self.http.query(f"{insert} FORMAT Native", native),
            "native protocol out": lambda: run(self.debian, f"{select} FORMAT Null"),
            "native protocol in": lambda: run(self.debian, f"{insert} FORMAT Native", native),
            "own client out": lambda: run(self.command, select),
            "own client in": lambda: run(self.command, f"{insert} FORMAT TabSeparated", text),
            "clickhouse-driver out": lambda: len(self.driver.execute(f"{select} LIMIT {len(objects)}")),
            "clickhouse-driver in": lambda: self.driver.execute(f"{insert} VALUES", objects),
        }


def clients(race: Race, node: Node, old: Node, chdb: Session, folder: Path) -> None:
    """`own client` is `pando client` on one side, and clickhouse-client on the other."""
    sides = Clients(node, [race.engine, "client"], folder), Clients(old, ["clickhouse-client"], folder)
    for size, rows in {"one row": 1, **race.sizes}.items():
        table = f"old_{rows}"
        if not race.wants(*(f"{name}, {size}" for name in sides[0].cases(table, []))):
            continue
        plain = f"SELECT * REPLACE (CAST(city AS String) AS city) FROM ({generate(rows)})"
        for name in ("TabSeparated", "Native"):
            chdb.query(f"INSERT INTO FUNCTION file('{folder}/{table}.{name}', {name}) {plain}")
        for side in sides:
            load(side.http.query, table, OLD_STRUCTURE)
            side.http.query(f"INSERT INTO {table} FORMAT Native", folder / f"{table}.Native")
        objects = sides[1].driver.execute(f"SELECT * FROM {table} LIMIT {python_rows(rows)}")
        ours, theirs = (side.cases(table, objects) for side in sides)
        for name in ours:
            race.run(f"{name}, {size}", ours[name], theirs[name])


def main() -> None:
    race = Race(__doc__)
    with Cluster(race.engine, size=1) as cluster, Session(str(cluster.folder / "chdb")) as chdb:
        for size in race.sizes:
            formats(race, cluster.nodes[0], chdb, size, cluster.folder)
        with Cluster("clickhouse", size=1) as old:
            clients(race, cluster.nodes[0], old.nodes[0], chdb, cluster.folder)
    race.finish()


if __name__ == "__main__":
    main()
