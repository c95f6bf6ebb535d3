"""Each limit refuses quickly, names its setting, and leaves the server within its memory and able to answer."""

import contextlib
import gzip
import struct
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import pytest
from clickhouse_driver import Client as NativeClient
from clickhouse_driver.errors import Error as NativeError

from harness.cluster import HOST, Cluster, QueryError, eventually

MEGABYTE = 1 << 20
MEMORY = 256 * MEGABYTE
# Far more than a refusal takes, and far less than any of the work that is refused.
SECONDS = 30


@pytest.fixture(scope="module")
def node():
    single = Cluster(size=1)
    (node,) = single.nodes
    node.configure("config.d/memory.xml", f"<max_server_memory_usage>{MEMORY}</max_server_memory_usage>")
    with single:
        node.query("CREATE TABLE texts (s String) ENGINE = MergeTree ORDER BY ()")
        yield node


@contextlib.contextmanager
def configured(node, **elements):
    def load(xml):
        node.reconfigure("config.d/limits.xml", xml)

    # The server may have seen the file already, and refuse the statement for that very reason.
    with contextlib.suppress(QueryError):
        load("".join(f"<{name}>{value}</{name}>" for name, value in elements.items()))
    yield
    eventually(lambda: load(""), None)


@contextlib.contextmanager
def refused(node, message):
    node.forget_peak_memory()
    began = time.monotonic()
    with pytest.raises((QueryError, NativeError), match=message):
        yield
    assert time.monotonic() - began < SECONDS
    assert node.peak_memory_mb() * MEGABYTE < MEMORY


def post_gzipped(node, sql, head, filler, tail=b"", **settings):
    """Sends 1 GiB of the filler in about 1 MiB."""
    body = gzip.compress(head) + gzip.compress(filler * (MEGABYTE // len(filler))) * 1024 + gzip.compress(tail)
    client = node.client()
    client.headers["Content-Encoding"] = "gzip"
    client.query(sql, body, **settings)


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def test_the_size_of_a_statement(node):
    long = f"SELECT 1{' ' * 2 * MEGABYTE}+ 1"
    with refused(node, "max_query_size"):
        post_gzipped(node, "SELECT", b"1", b" ")
    with refused(node, "max_query_size"):
        post_gzipped(node, "INSERT INTO texts SELECT", b"'", b"a", b"'")
    with refused(node, "max_server_memory_usage"):
        post_gzipped(node, "SELECT", b"1", b" ", max_query_size=0)
    assert node.query(long, max_query_size=3 * MEGABYTE) == "2"
    with NativeClient(HOST, node.tcp_port) as client:
        with refused(node, "max_query_size"):
            client.execute(long)
        client.execute("SET max_query_size = 3000000")
        assert client.execute(long) == [(2,)]
    node.query(f"INSERT INTO texts VALUES ('{'a' * 2 * MEGABYTE}')", max_query_size=100)


@pytest.mark.parametrize("opening", ["(", "[", "abs(", "- ", "(SELECT ", "1 + ", "* FROM (SELECT "])
def test_nesting(node, opening):
    with refused(node, "max_parser_depth"):
        node.query(f"SELECT {opening * 50_000}1")
    with refused(node, "max_parser_depth"):
        node.query(f"SELECT {opening * 30}1", max_parser_depth=20)


def test_the_deepest_expression_works_wherever_it_is_kept_or_sent(cluster, t):
    node, deep = cluster.nodes[0], "id" + " + 1" * 980
    node.query(f"CREATE TABLE {t} ON CLUSTER wide (id Int64, d Int64 DEFAULT {deep}) ENGINE = MergeTree ORDER BY id")
    node.query(f"INSERT INTO {t} (id) SELECT number FROM numbers(1000)")
    node.query(f"ALTER TABLE {t} UPDATE d = {deep} + 1 WHERE 1", mutations_sync=1)
    node.query(
        f"CREATE VIEW {t}_view AS SELECT max({deep}) AS m, max(d) FROM cluster(wide, default, {t}) WHERE {deep} > 0"
    )
    assert node.query(f"SELECT * FROM {t}_view") == "1979\t1980"
    assert node.query(f"SELECT {'negate(' * 490}number{')' * 490} FROM numbers(5, 1)") == "5"


def test_the_expansion_of_aliases(node):
    doubling = "SELECT number AS a0, " + ", ".join(f"a{n} + a{n} AS a{n + 1}" for n in range(60))
    with refused(node, "max_expanded_ast_elements"):
        node.query(f"{doubling} FROM numbers(1)")
    queries = ", ".join(f"q{n + 1} AS (SELECT * FROM q{n} UNION ALL SELECT * FROM q{n})" for n in range(30))
    with refused(node, "max_expanded_ast_elements"):
        node.query(f"WITH q0 AS (SELECT 1), {queries} SELECT * FROM q30")
    chain = ", ".join(f"a{n + 1} + 1 AS a{n}" for n in range(5000))
    with refused(node, "max_ast_depth"):
        node.query(f"SELECT {chain}, number AS a5000 FROM numbers(1)")
    with refused(node, "max_expanded_ast_elements"):
        node.query(f"SELECT {', '.join(['1'] * 200)}", max_expanded_ast_elements=100)


@pytest.mark.parametrize(
    ("data_format", "head"),
    [
        ("CSV", b'"'),
        ("TabSeparated", b"first\n" * 100_000),
        ("JSONEachRow", b'{"s": "'),
        ("Values", b"('"),
        ("RowBinary", varint(1 << 30)),
        ("RowBinaryWithNamesAndTypes", b"\x01\x01s\x0eArray(Tuple())" + varint(1 << 30)),
        ("Native", b"\x01\x01\x01s\x06String" + varint(1 << 30)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_single_value(node, data_format, head):
    with refused(node, "max_value_size"):
        post_gzipped(node, f"INSERT INTO texts FORMAT {data_format}", head, b"a")


def test_the_limit_on_values_can_be_set(node):
    with configured(node, max_value_size=1000), NativeClient(HOST, node.tcp_port) as client:
        node.query("INSERT INTO texts FORMAT CSV", b"a" * 999 + b"\n")
        with refused(node, "Line 2: the row is longer than 1000 bytes"):
            node.query("INSERT INTO texts FORMAT CSV", b"a\n" + b"a" * 1000 + b"\n")
        with refused(node, "max_value_size"):
            client.execute("INSERT INTO texts VALUES", [("a" * 1001,)])


def test_a_block_that_the_sender_cut(node):
    for head in [b"\x01" + varint(1 << 27) + b"\x01s\x06UInt64", b"\x01" + varint(1 << 20) + b"\x01s\x06String"]:
        with refused(node, "Send fewer rows in each block"):
            post_gzipped(node, "INSERT INTO texts FORMAT Native", head, b"\x7f")


def test_a_decompressed_frame(node):
    lz4_of_a_gigabyte = bytes(16) + struct.pack("<BII", 0x82, 10, 1 << 30) + b"\0"
    with refused(node, "max_frame_size"):
        node.query("INSERT INTO texts FORMAT CSV", lz4_of_a_gigabyte, decompress=1)
    with configured(node, max_frame_size=1000), NativeClient(HOST, node.tcp_port, compression=True) as client:
        client.execute("INSERT INTO texts VALUES", [("a" * 500,)])
        with refused(node, "max_frame_size"):
            client.execute("INSERT INTO texts VALUES", [("a" * 500,)] * 10)


def test_partitions_in_an_insert(node, t):
    node.query(f"CREATE TABLE {t} (n UInt64) ENGINE = MergeTree PARTITION BY n ORDER BY ()")
    with refused(node, "max_partitions_per_insert_block"):
        node.query(f"INSERT INTO {t} SELECT number FROM numbers(1000000000)")
    with refused(node, "more than 2 partitions"):
        node.query(f"INSERT INTO {t} VALUES (1), (2), (3)", max_partitions_per_insert_block=2)
    assert node.query(f"SELECT count() FROM {t}") == "0"


def test_the_query_log_holds_only_the_start_of_each_statement(node):
    long = f"SELECT 1 /* {'x' * 1_000_000} */"
    node.forget_peak_memory()
    for _ in range(MEMORY // len(long) + 50):
        assert node.query(long) == "1"
    assert node.peak_memory_mb() * MEGABYTE < MEMORY
    assert node.query("SELECT max(length(query)) FROM system.query_log") == "10000"


def test_connections(node):
    with configured(node, max_connections=20), contextlib.ExitStack() as held:
        for _ in range(20):
            client = node.client()
            held.callback(client.link.close)
            eventually(lambda: client.query("SELECT 1"), "1")
        with refused(node, "max_connections"):
            node.query("SELECT 1")
        with refused(node, "max_connections"), NativeClient(HOST, node.tcp_port) as client:
            client.execute("SELECT 1")
        assert urllib.request.urlopen(f"http://{HOST}:{node.http_port}/ping").read() == b"Ok.\n"


def test_concurrent_queries(node):
    endless = "SELECT sleep(1) FROM system.numbers"

    with ThreadPoolExecutor() as pool:
        slow = [pool.submit(node.query, endless, query_id=f"slow{n}", max_execution_time=SECONDS) for n in range(2)]
        eventually(lambda: node.query("SELECT count() FROM system.processes WHERE query_id LIKE 'slow%'"), "2")
        with configured(node, max_concurrent_queries=2):
            with refused(node, "max_concurrent_queries"):
                node.query("SELECT 1")
            node.query("KILL QUERY WHERE query_id LIKE 'slow%'")
        assert all("QUERY_WAS_CANCELLED" in str(query.exception()) for query in slow)


def test_idle_sessions(node):
    with NativeClient(HOST, node.tcp_port) as client:
        client.execute("SET idle_connection_timeout = 0.2")
        assert b"idle_connection_timeout" in client.connection.socket.recv(1000)
    with configured(node, max_sessions=1):
        node.query("SELECT 1", session_id="first", session_timeout=3)
        with refused(node, "max_sessions"):
            node.query("SELECT 1", session_id="second")
        eventually(lambda: node.query("SELECT 1", session_id="second", close_session=1), "1")


def test_execution_time(node):
    assert node.query("SELECT value FROM system.settings WHERE name = 'max_execution_time'") == "86400"
    for endless in ["SELECT count() FROM system.numbers", "SELECT (SELECT count() FROM system.numbers)"]:
        with refused(node, "max_execution_time"):
            node.query(endless, max_execution_time=0.3)
    eventually(node.is_idle, True, seconds=SECONDS)


def test_the_size_of_a_result(node):
    assert node.query("SELECT * FROM numbers(2)", max_result_rows=2) == "0\n1"
    for setting in ["max_result_rows", "max_result_bytes"]:
        with refused(node, setting):
            node.query("SELECT * FROM system.numbers", **{setting: 10_000})


@pytest.mark.parametrize(
    "query",
    [
        "SELECT range(400000000)",
        "SELECT sum(length(range(number))) FROM numbers(100000, 60000)",
        "SELECT length(arrayWithConstant(400000000, 'a'))",
        "SELECT repeat(repeat('a', 1000), 1000000)",
        "SELECT max(repeat(repeat(toString(number), 1000), 1000)) FROM numbers(60000)",
        "SELECT max(length(materialize(range(200000)))) FROM numbers(60000)",
        "SELECT arrayMap(x -> a, a) FROM (SELECT range(number) AS a FROM numbers(40000, 1))",
        "SELECT max(a) FROM (SELECT range(number) AS a FROM numbers(60000, 1)) ARRAY JOIN a AS member",
        "SELECT length(groupArray(number)) FROM numbers(1000000000)",
    ],
)
def test_a_query_that_cannot_fit_fails_alone(node, query):
    with refused(node, "max_server_memory_usage"):
        node.query(query)


def test_a_merge_of_more_than_fits_stays_within_the_memory(node, t):
    node.query(f"CREATE TABLE {t} (n UInt64, s String) ENGINE = MergeTree ORDER BY n")
    node.query(f"SYSTEM STOP MERGES {t}")
    for first in range(0, 120_000, 2000):
        node.query(f"INSERT INTO {t} SELECT number, repeat(hex(intHash64(number)), 200) FROM numbers({first}, 2000)")
    node.forget_peak_memory()
    node.query(f"SYSTEM START MERGES {t}")
    # Background merges go first, several at once.
    eventually(lambda: node.query(f"SELECT count() < 40 FROM system.parts WHERE table = '{t}' AND active"), "1")
    node.query(f"OPTIMIZE TABLE {t} FINAL")
    assert node.peak_memory_mb() * MEGABYTE < MEMORY
    assert node.query(f"SELECT uniqExact(_part), sum(length(s)) > {MEMORY} FROM {t}") == "1\t1"
