"""Statements about tables on one node. Most run on current ClickHouse too, and must end the same way there."""

import json
import re
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from chdb.session import Session

from harness.cluster import Client, Cluster, OneProcessCluster, QueryError, eventually

FOLDER = Path(__file__).parent / "statements"


@pytest.fixture(scope="module")
def pair():
    with Cluster(size=2) as running:
        yield running.nodes


@pytest.fixture
def node(pair):
    return pair[0]


@pytest.fixture(scope="module", params=["zookeeper", "embedded"])
def replicas(request, pair, tmp_path_factory):
    """A cluster's name, and the HTTP ports of two replicas of one shard."""
    if request.param == "zookeeper":
        yield "pair", [node.http_port for node in pair]
        return
    process = OneProcessCluster(tmp_path_factory.mktemp("cluster"))
    try:
        process.start()
        yield "main", process.http_ports[:2]
    finally:
        process.kill()


@pytest.fixture
def run(node, t):
    """Runs statements in a database and a session of their own, and gives the last one's answer."""
    node.query(f"CREATE DATABASE {t}")
    return lambda *statements: [node.query(sql, database=t, session_id=t) for sql in statements][-1]


def outcome(run, sql):
    try:
        return run(sql).rstrip("\n")
    except (QueryError, RuntimeError) as error:
        return "error", str(error)


def compare(run, database, script, folder):
    """One statement a line. One that starts with `!` must fail on both."""
    with Session(str(folder)) as chdb:
        for sql in [f"CREATE DATABASE {database} ENGINE = Atomic", f"USE {database}", "SET mutations_sync = 2"]:
            chdb.query(sql)
        for line in re.findall(r"^[^-\n].*", (FOLDER / f"{script}.sql").read_text(), re.M):
            sql = line.removeprefix("! ")
            ours, theirs = outcome(run, sql), outcome(lambda sql: str(chdb.query(sql, "TabSeparated")), sql)
            if line.startswith("!"):
                assert (ours[:1], theirs[:1]) == (("error",), ("error",)), sql
                assert not re.search("LOGICAL_ERROR|SYNTAX_ERROR", ours[1]), sql
            else:
                assert ours == theirs and isinstance(ours, str), sql


@pytest.mark.parametrize("script", sorted(path.stem for path in FOLDER.glob("*.sql")))
def test_each_statement_ends_as_on_clickhouse(run, t, script, tmp_path):
    compare(run, t, script, tmp_path)


@pytest.mark.parametrize("script", ["columns", "engines", "keys_indexes_ttl", "partitions"])
def test_so_does_each_when_two_replicas_take_turns(replicas, t, script, tmp_path):
    cluster, ports = replicas
    clients = [Client(port) for port in ports]
    clients[0].query(f"CREATE DATABASE {t} ON CLUSTER {cluster}")

    def run(sql):
        if "system." not in sql:  # these show one replica's disk, as far as it has got
            clients.reverse()
        sql = re.sub(r"^CREATE TABLE \w+", rf"\g<0> ON CLUSTER {cluster}", sql)
        sql = re.sub(r"ENGINE = (\w*MergeTree)", r"ENGINE = Replicated\1", sql)
        return clients[0].query(sql, database=t, distributed_ddl_output_mode="none")

    compare(run, t, script, tmp_path)


def test_system_tables_have_clickhouses_column_names(node):
    columns = "SELECT table, name FROM system.columns WHERE database = 'system'"
    with Session() as chdb:
        theirs = set(str(chdb.query(columns, "TSV")).split("\n"))
    shared = {line.split("\t")[0] for line in theirs}
    tables = shared & set(node.query("SHOW TABLES FROM system").split())
    assert tables >= {"parts", "detached_parts", "replicas", "replication_queue", "merges", "mutations", "clusters"}
    names = {table: re.findall(r"^\S+", node.query(f"DESCRIBE system.{table}"), re.M) for table in tables}
    assert {f"{table}\t{name}" for table in tables for name in names[table]} - theirs == set()


@pytest.mark.parametrize(
    ("index", "condition"),
    [
        ("n * 2 TYPE minmax", "n * 2 BETWEEN 1001 AND 1003"),
        ("intDiv(n, 3) TYPE set(100)", "intDiv(n, 3) = 167 AND n % 3 = 0"),
        ("lower(text) TYPE bloom_filter(0.001)", "lower(text) IN ('row x501y here', 'absent')"),
        ("lower(text) TYPE tokenbf_v1(1024, 3, 0)", "hasToken(lower(text), 'x501y')"),
        ("text TYPE ngrambf_v1(4, 4096, 3, 0)", "text LIKE '%X501Y%'"),
        ("text TYPE text(tokenizer = splitByNonAlpha)", "hasToken(text, 'X501Y')"),
    ],
    ids=["minmax", "set", "bloom_filter", "tokenbf_v1", "ngrambf_v1", "text"],
)
def test_an_index_on_an_expression_spares_reading(node, run, t, index, condition):
    run("CREATE TABLE a (n UInt32, text String) ENGINE = MergeTree ORDER BY () SETTINGS index_granularity = 64")
    run("INSERT INTO a SELECT number, concat('Row X', toString(number), 'Y here') FROM numbers(6400)")
    run(
        f"ALTER TABLE a ADD INDEX i {index} GRANULARITY 1",
        "ALTER TABLE a MATERIALIZE INDEX i SETTINGS mutations_sync = 1",
    )
    client = node.client()
    assert client.query(f"SELECT n FROM {t}.a WHERE {condition}") == "501"
    assert int(json.loads(client.summary)["read_rows"]) <= 3 * 64


def test_with_ttl_only_drop_parts_a_part_goes_whole_or_not_at_all(run):
    layout = "PARTITION BY p ORDER BY () TTL day + INTERVAL 1 DAY SETTINGS ttl_only_drop_parts = 1"
    run(f"CREATE TABLE a (p UInt8, day Date) ENGINE = MergeTree {layout}")
    run("INSERT INTO a VALUES (1, '2000-01-01'), (1, '2100-01-01'), (2, '2000-01-01'), (2, '2001-01-01')")
    eventually(lambda: run("SELECT p FROM a"), "1\n1")


@pytest.mark.parametrize(
    "engine",
    [
        "MergeTree ORDER BY n SETTINGS merge_with_ttl_timeout",
        "Distributed(pair, default, a) SETTINGS bytes_to_throw_insert",
    ],
)
def test_a_table_setting_that_takes_effect_refuses_a_value_that_it_cannot_read(run, engine):
    with pytest.raises(QueryError, match="takes a whole number"):
        run(f"CREATE TABLE a (n UInt8) ENGINE = {engine} = 'plenty'")


def test_the_catalog_survives_a_crash_and_show_create_makes_each_table_again(node, run):
    run(
        "CREATE TABLE a (id UInt32, v Int8 DEFAULT 1 COMMENT 'it''s' CODEC(ZSTD(3)), `odd name` String ALIAS 'x', "
        "d Date, INDEX i v TYPE set(5) GRANULARITY 2) ENGINE = ReplacingMergeTree(d) PARTITION BY toYYYYMM(d) "
        "PRIMARY KEY id ORDER BY (id, v) TTL d + INTERVAL 100 YEAR SETTINGS index_granularity = 64 COMMENT 'table'",
        "CREATE TABLE `b/../c` (id UInt32) ENGINE = ReplicatedMergeTree('/{database}/{table}', 'one') ORDER BY id",
        "CREATE TABLE m (id UInt32) ENGINE = Memory",
        "CREATE MATERIALIZED VIEW own ENGINE = SummingMergeTree ORDER BY id AS SELECT id, 1 AS n FROM a",
        "CREATE MATERIALIZED VIEW feed TO `b/../c` AS SELECT id FROM a",
        "CREATE VIEW v AS WITH q AS (SELECT id FROM a) SELECT * FROM q",
        "ALTER TABLE a RENAME COLUMN d TO day",
        "ALTER TABLE m ADD COLUMN extra String",
        "INSERT INTO a (id, day) VALUES (1, '2020-01-01')",
    )
    names = ["a", "`b/../c`", "m", "own", "feed", "v"]

    def definitions():
        return [run(f"SHOW CREATE TABLE {name} FORMAT TSVRaw") for name in names]

    before = definitions()
    node.kill()
    node.start()
    assert definitions() == before
    eventually(lambda: [run(f"SELECT count() FROM {name}") for name in names], ["1", "1", "0", "1", "1", "1"])
    run(f"DROP TABLE {', '.join(names)}", *before)
    assert definitions() == before


def test_a_dropped_or_half_made_table_leaves_nothing_on_disk(node, run):
    def folders():
        return set((node.folder / "data/store").iterdir())

    before = folders()
    run("CREATE TABLE a ENGINE = Log AS SELECT 1 AS n", "CREATE OR REPLACE TABLE a ENGINE = Log AS SELECT 2 AS n")
    with pytest.raises(QueryError, match="Code: 395"):
        run("CREATE OR REPLACE TABLE a ENGINE = Log AS SELECT throwIf(number = 5) AS n FROM numbers(9)")
    assert run("SELECT * FROM a") == "2"
    run("DROP TABLE a")
    assert folders() == before
    with ThreadPoolExecutor() as pool:
        pool.submit(run, "CREATE TABLE b ENGINE = Log AS SELECT number FROM system.numbers WHERE intHash64(number) = 7")
        eventually(lambda: folders() != before, True)
        node.kill()
    node.start()
    eventually(folders, before)
    assert run("SHOW TABLES") == ""


def test_a_detached_table_returns_at_the_next_start_unless_detached_permanently(node, run):
    run("CREATE TABLE a ENGINE = Log AS SELECT 1", "CREATE TABLE b ENGINE = Log AS SELECT 2")
    run("DETACH TABLE a", "DETACH TABLE b PERMANENTLY")
    node.kill()
    node.start()
    assert run("SHOW TABLES") == "a"
    assert run("ATTACH TABLE b", "SELECT * FROM b") == "2"


def test_a_large_table_is_dropped_only_on_purpose(run):
    run("CREATE TABLE a ENGINE = Log AS SELECT 1")
    with pytest.raises(QueryError, match="max_table_size_to_drop"):
        run("DROP TABLE a SETTINGS max_table_size_to_drop = 1")
    assert run("EXISTS TABLE a") == "1"


def test_a_temporary_table_belongs_to_its_session(node, run):
    assert run("CREATE TEMPORARY TABLE a AS SELECT 1 AS n", "INSERT INTO a VALUES (2)", "SELECT sum(n) FROM a") == "3"
    with pytest.raises(QueryError, match="Code: 60"):
        node.query("SELECT * FROM a")
    with pytest.raises(QueryError, match="Code: 60"):
        run("DROP TABLE a, missing")
    assert run("SELECT count() FROM a") == "2"


def test_a_query_ends_when_it_is_killed_or_out_of_time(node):
    endless = "SELECT sum(cityHash64(number)) FROM system.numbers"
    began = time.monotonic()
    with pytest.raises(QueryError, match="Code: 159"):
        node.query(endless, max_execution_time=0.2)
    assert time.monotonic() - began < 5
    with ThreadPoolExecutor() as pool:
        running = pool.submit(node.query, endless, query_id="endless", max_execution_time=60)
        eventually(lambda: "endless" in node.query("KILL QUERY WHERE query_id = 'endless'"), True)
        assert "Code: 394" in str(running.exception())


def test_a_killed_mutation_leaves_the_rows_that_it_had_not_rewritten(run):
    run("CREATE TABLE a ENGINE = MergeTree ORDER BY () AS SELECT 1 AS n", "SYSTEM STOP MERGES a")
    assert run("ALTER TABLE a UPDATE n = 2 WHERE 1", "SELECT n FROM a") == "2"
    assert "UPDATE n = 2" in run("KILL MUTATION WHERE database = currentDatabase()")
    assert run("SYSTEM START MERGES a", "SELECT n FROM a") == "1"
