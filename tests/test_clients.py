"""ClickHouse's own clients and tools, unchanged, and moving in from a real ClickHouse."""

import datetime
import decimal
import os
import shutil
import subprocess
import sys
import uuid
from pathlib import Path

import clickhouse_connect
import clickhouse_driver
import pandas
import pyarrow
import pytest
from chdb.session import Session
from clickhouse_connect.driver.external import ExternalData

from harness.cluster import HOST, Cluster
from harness.tables import create_sharded

TESTS = Path(__file__).parent
COLUMNS = """(id UInt32, name LowCardinality(Nullable(String)), tags Array(String), price Decimal(9, 2), day Date,
    at DateTime64(3, 'UTC'), key UUID, counts Map(String, Int64), kind Enum8('a' = 1, 'b' = 2), flag Bool)"""
MOMENT = datetime.datetime(2024, 5, 6, 7, 8, 9, 123000, datetime.UTC)
ROWS = [
    (1, "één", ["x", ""], decimal.Decimal("-1.25"), MOMENT.date(), MOMENT, uuid.UUID(int=7), {"k": -1}, "b", True),
    (2, None, [], decimal.Decimal("0.10"), MOMENT.date(), MOMENT, uuid.UUID(int=2**127), {}, "a", False),
]


@pytest.fixture
def node(cluster):
    return cluster.nodes[0]


@pytest.mark.parametrize("compression", [False, "lz4", "zstd", "gzip"])
def test_clickhouse_connect(node, t, compression):
    create_sharded(node, t, columns=COLUMNS)
    client = clickhouse_connect.get_client(host=HOST, port=node.http_port, compress=compression, tz_mode="aware")
    assert client.insert(f"{t}_all", ROWS).written_rows == 2
    assert client.query(f"SELECT * FROM {t}_all ORDER BY id").result_rows == ROWS
    client.command(f"INSERT INTO {t}_all (id, name) VALUES ({{id:UInt32}}, {{name:String}})", {"id": 3, "name": "'\t"})
    assert client.query(f"SELECT name FROM {t}_all WHERE id = {{id:UInt8}}", {"id": 3}).first_row == ("'\t",)
    with pytest.raises(clickhouse_connect.driver.exceptions.DatabaseError, match="UNKNOWN_TABLE"):
        client.query("SELECT * FROM missing")


def test_clickhouse_connect_with_pandas(node, t):
    client = clickhouse_connect.get_client(host=HOST, port=node.http_port)
    client.command(f"CREATE TABLE {t} (n Int64, x Float64, text String) ENGINE = MergeTree ORDER BY n")
    frame = pandas.DataFrame({"n": range(1000), "x": 0.5, "text": [f"row {n}" for n in range(1000)]})
    client.insert_df(t, frame)
    assert client.query_df(f"SELECT * FROM {t} ORDER BY n").to_dict() == frame.to_dict()
    with client.query_df_stream(f"SELECT * FROM {t}", settings={"max_block_size": 300}) as frames:
        assert [len(each) for each in frames] == [300, 300, 300, 100]


def test_clickhouse_connect_with_arrow(node, t):
    client = clickhouse_connect.get_client(host=HOST, port=node.http_port)
    columns = "n Int64, name Nullable(String), tags Array(String), day Date32, at DateTime64(3, 'UTC')"
    client.command(f"CREATE TABLE {t} ({columns}) ENGINE = MergeTree ORDER BY n")
    rows = [
        {"n": 1, "name": "één", "tags": ["x", ""], "day": MOMENT.date(), "at": MOMENT},
        {"n": 2, "name": None, "tags": [], "day": MOMENT.date(), "at": MOMENT},
    ]
    client.insert_arrow(t, pyarrow.Table.from_pylist(rows))
    assert client.query_arrow(f"SELECT * FROM {t} ORDER BY n").to_pylist() == rows
    with client.query_arrow_stream(f"SELECT * FROM {t} ORDER BY n", settings={"max_block_size": 1}) as batches:
        assert [batch.to_pylist() for batch in batches] == [rows[:1], rows[1:]]
    sent = client.raw_query(f"SELECT n, name FROM {t}", fmt="Arrow")
    external = ExternalData(data=sent, file_name="sent", fmt="Arrow", structure="n UInt8, name String")
    assert client.query("SELECT * FROM sent ORDER BY n", external_data=external).result_rows == [(1, "één"), (2, "")]
    with pytest.raises(clickhouse_connect.driver.exceptions.DatabaseError, match="CANNOT_PARSE"):
        client.insert_arrow(t, pyarrow.table({"n": ["not a number"]}))


def test_progress_headers_keep_a_client_waiting_past_its_timeout(node):
    client = clickhouse_connect.get_client(host=HOST, port=node.http_port, send_receive_timeout=2, query_retries=0)
    settings = {"send_progress_in_http_headers": 1, "http_headers_progress_interval_ms": 200}
    assert client.query("SELECT sleep(2.5) + 7", settings=settings).first_row == (7,)
    with pytest.raises(clickhouse_connect.driver.exceptions.DatabaseError, match="late"):
        client.query("SELECT throwIf(sleep(0.5) = 0, 'late')", settings=settings)
    assert client.query("SELECT 8", settings=settings).first_row == (8,)


@pytest.mark.parametrize("compression", [False, "lz4", "zstd"])
def test_clickhouse_driver(node, t, compression):
    create_sharded(node, t, columns=COLUMNS)
    with clickhouse_driver.Client(HOST, node.tcp_port, compression=compression) as client:
        assert client.execute(f"INSERT INTO {t}_all VALUES", ROWS) == 2
        with pytest.raises(clickhouse_driver.errors.ServerException, match="Code: 60"):
            client.execute("SELECT * FROM missing")
        assert client.execute(f"SELECT * FROM {t}_all ORDER BY id") == ROWS
        wanted = [{"name": "wanted", "structure": [("id", "UInt32")], "data": [{"id": 2}]}]
        sql = f"SELECT kind, count() FROM {t}_all WHERE id IN wanted GROUP BY kind WITH TOTALS"
        assert [count for _, count in client.execute(sql, external_tables=wanted)] == [1, 1]


def test_clickhouse_driver_learns_of_totals_extremes_limits_and_the_log(node, t, caplog):
    create_sharded(node, t)
    with clickhouse_driver.Client(HOST, node.tcp_port) as client:
        client.execute(f"INSERT INTO {t}_all (id) SELECT number FROM numbers(1000)")
        assert client.last_query.progress.written_rows == 1000
        sql = f"SELECT id % 7 AS k, max(id) FROM {t}_all GROUP BY k WITH TOTALS ORDER BY k LIMIT 2"
        with caplog.at_level("INFO", "clickhouse_driver.log"):
            rows = client.execute(sql, settings={"extremes": 1, "send_logs_level": "debug"})
        assert rows == [(0, 994), (1, 995), (0, 999), (0, 994), (1, 995)]
        assert client.last_query.profile_info.rows_before_limit == 7
        assert (client.last_query.progress.rows, client.last_query.progress.total_rows) == (1000, 1000)
        assert sql in caplog.text and "Read 1000 rows" in caplog.text


def test_the_progress_of_another_shard_arrives_while_it_works(node, t):
    create_sharded(node, t, key="1")
    node.query(f"INSERT INTO {t}_all (id) SELECT number FROM numbers(1000)")
    with clickhouse_driver.Client(HOST, node.tcp_port) as client:
        progress = client.execute_with_progress(f"SELECT sum(id + sleep(2)) FROM {t}_all")
        assert list(progress).count((1000, 1000)) > 2


def test_bfloat16_and_dictionaries_travel_as_clients_expect(node):
    client = clickhouse_connect.get_client(host=HOST, port=node.http_port)
    client.command("CREATE TEMPORARY TABLE halves (x BFloat16)")
    client.insert("halves", [[1.5], [-3.140625]], ["x"], column_type_names=["BFloat16"])
    assert client.query("SELECT x, toFloat64(x) FROM halves").result_rows == [(1.5, 1.5), (-3.140625, -3.140625)]
    with clickhouse_driver.Client(HOST, node.tcp_port, settings={"use_numpy": True}) as driver:
        frame = driver.query_dataframe("SELECT toLowCardinality(arrayJoin(['a', '', 'a'])) AS s")
    assert list(frame.s) == ["a", "", "a"]


def test_the_javascript_client(node):
    environment = {**os.environ, "PANDO_URL": f"http://{HOST}:{node.http_port}"}
    command = ["node", "--test", "client.test.ts"]
    done = subprocess.run(command, cwd=TESTS / "clients/node", env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
    assert node.query("SELECT count() FROM from_node_true") == "4"


def test_the_rust_client(node):
    command = [TESTS.parent / "target/clients/debug/pando-rust-client-test", f"http://{HOST}:{node.http_port}"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    assert node.query("SELECT count() FROM from_rust_lz4") == "1000"


def test_debians_clickhouse_client(node, t):
    def run(sql, rows=""):
        command = ["clickhouse-client", "--host", HOST, "--port", str(node.tcp_port), "--query", sql]
        done = subprocess.run(command, input=rows, capture_output=True, text=True, timeout=60)
        return done.returncode, done.stdout

    assert run(f"CREATE TABLE {t} (n UInt8, text Nullable(String)) ENGINE = MergeTree() ORDER BY n") == (0, "")
    assert run(f"INSERT INTO {t} FORMAT CSV", "1,one\n2,\\N\n") == run(f"INSERT INTO {t} VALUES (3, '')") == (0, "")
    assert run(f"SELECT * FROM {t} ORDER BY n FORMAT Values") == (0, "(1,'one'),(2,NULL),(3,'')")
    assert run("SELECT * FROM missing") == (60, "")
    # The client parses the rows, so it has to be told the defaults.
    node.query(f"ALTER TABLE {t} ADD COLUMN twice String DEFAULT concat(toString(n * 2), '!')")
    assert run(f"INSERT INTO {t} FORMAT JSONEachRow", '{"n": 4}') == (0, "")
    assert node.query(f"SELECT twice FROM {t} WHERE n = 4") == "8!"


def test_dbt_builds_an_incremental_model_on_a_cluster(cluster, node, t, tmp_path):
    create_sharded(node, t)
    shutil.copytree(TESTS / "dbt", tmp_path, dirs_exist_ok=True)
    for driver, port, rows in [
        ("http", node.http_port, "(1, '2024-01-01', 5), (2, '2024-01-02', 1)"),
        ("native", node.tcp_port, "(3, '2024-01-02', 8), (4, '2024-01-03', 2)"),
    ]:
        environment = {**os.environ, "DRIVER": driver, "PORT": str(port), "DATABASE": t}
        node.query(f"INSERT INTO {t}_all (id, day, price) VALUES {rows}")
        command = [Path(sys.prefix) / "dbt/bin/dbt", "build"]
        built = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=300)
        assert built.returncode == 0, built.stdout
    assert cluster.nodes[3].query(f"SELECT total FROM {t}.days ORDER BY day").split() == ["5", "9", "2"]
    assert cluster.nodes[1].query(f"SELECT * FROM {t}.best") == "2024-01-02\t9"


def test_information_schema_agrees_with_clickhouses(node, t):
    columns = "(a Nullable(Int32) DEFAULT 1, d Decimal(9, 2), f FixedString(3), at DateTime64(3), s String COMMENT 'c')"
    where = f"WHERE table_schema = '{t}' ORDER BY ALL"
    sizes = "character_maximum_length, numeric_precision, numeric_precision_radix, numeric_scale, datetime_precision"
    with Session() as chdb:
        for sql in [
            f"CREATE DATABASE {t}",
            f"CREATE TABLE {t}.a {columns} ENGINE = MergeTree ORDER BY ()",
            f"CREATE VIEW {t}.v AS SELECT s FROM {t}.a",
            f"SELECT schema_name FROM information_schema.schemata WHERE catalog_name = '{t}'",
            f"SELECT TABLE_NAME, TABLE_TYPE, TABLE_ROWS FROM INFORMATION_SCHEMA.TABLES {where}",
            f"SELECT table_name, view_definition FROM information_schema.views {where}",
            f"SELECT ordinal_position, column_name, column_default, is_nullable, data_type, column_comment, {sizes} "
            f"FROM information_schema.columns WHERE table_name = 'a' AND table_schema = '{t}' ORDER BY 1",
        ]:
            assert node.query(sql) == str(chdb.query(sql, "TSV")).rstrip("\n"), sql


def test_what_current_clickhouse_shows_as_a_tables_definition_makes_the_same_table(node, t):
    definition = """(at DateTime64(9) CODEC(Delta, ZSTD(3)), body String, labels Map(LowCardinality(String), String),
        events Nested(name String, n UInt8) CODEC(ZSTD(1)), keys Array(String) ALIAS mapKeys(labels),
        sizes AggregateFunction(quantilesBFloat16(0.5, 0.9), Float32),
        raw String EPHEMERAL, CONSTRAINT short CHECK length(body) < 99, PROJECTION p (SELECT * ORDER BY body, at),
        INDEX i lower(body) TYPE text(tokenizer = 'array'))
        ENGINE = MergeTree PARTITION BY toDate(at) ORDER BY at TTL toDateTime(at) + INTERVAL 90 YEAR COMMENT 'logs'"""
    with Session() as chdb:
        chdb.query(f"CREATE TABLE {t} {definition}")
        node.query(str(chdb.query(f"SHOW CREATE TABLE {t}", "TSVRaw")))
        for sql in [
            f"SELECT name, type, default_kind, compression_codec FROM system.columns WHERE table = '{t}'",
            f"SELECT engine, partition_key, sorting_key, comment FROM system.tables WHERE name = '{t}'",
            f"INSERT INTO {t} (sizes) SELECT quantilesBFloat16State(0.5, 0.9)(toFloat32(number / 7)) FROM numbers(999)",
            f"SELECT quantilesBFloat16Merge(0.5, 0.9)(sizes) FROM {t}",
        ]:
            assert node.query(sql) == str(chdb.query(sql, "TSV")).rstrip("\n"), sql


def test_rows_move_in_from_and_back_to_a_real_clickhouse_server(node, t):
    columns = "(id UInt32, day Date, at DateTime, name Nullable(String), tags Array(String), price Decimal(9, 2))"
    rows = (
        "number, toDate(17000 + number % 9), 1500000000 + number, nullIf(toString(number % 5), '0'), [toString(number)]"
    )
    check = "SELECT count(), sum(id), uniqExact(day), max(at), count(name), max(tags), toInt64(sum(price)) FROM {}"
    old = Cluster("clickhouse", size=1)
    (source,) = old.nodes
    with old:
        source.query(f"CREATE TABLE sales {columns} ENGINE = MergeTree() PARTITION BY day ORDER BY id")
        source.query(f"INSERT INTO sales SELECT {rows}, toDecimal32('1.25', 2) FROM numbers(200000)")
        create_sharded(node, t, columns=columns)
        for half in ("id < 1000", "id >= 1000"):
            node.query(
                f"INSERT INTO {t}_all SELECT * FROM remote('{HOST}:{source.tcp_port}', default.sales) WHERE {half}"
            )
        assert node.query(check.format(f"{t}_all")) == source.query(check.format("sales"))
        source.query("TRUNCATE TABLE sales")
        node.query(f"INSERT INTO FUNCTION remote('{HOST}:{source.tcp_port}', default.sales) SELECT * FROM {t}_all")
        assert source.query(check.format("sales")) == node.query(check.format(f"{t}_all"))
