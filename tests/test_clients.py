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
import pytest
from chdb.session import Session

from harness.cluster import HOST, Cluster
from harness.debian import server_file
from harness.tables import create_sharded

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


def test_debians_clickhouse_client(node, t):
    def run(sql, rows=""):
        command = ["clickhouse-client", "--host", HOST, "--port", str(node.tcp_port), "--query", sql]
        done = subprocess.run(command, input=rows, capture_output=True, text=True, timeout=60)
        return done.returncode, done.stdout

    assert run(f"CREATE TABLE {t} (n UInt8, text Nullable(String)) ENGINE = MergeTree() ORDER BY n") == (0, "")
    assert run(f"INSERT INTO {t} FORMAT CSV", "1,one\n2,\\N\n") == run(f"INSERT INTO {t} VALUES (3, '')") == (0, "")
    assert run(f"SELECT * FROM {t} ORDER BY n FORMAT Values") == (0, "(1,'one'),(2,NULL),(3,'')")
    assert run("SELECT * FROM missing") == (60, "")


def test_dbt_builds_an_incremental_model_on_a_cluster(cluster, node, t, tmp_path):
    create_sharded(node, t)
    shutil.copytree(Path(__file__).parent / "dbt", tmp_path, dirs_exist_ok=True)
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


def test_rows_move_in_from_a_real_clickhouse_server(node, t):
    columns = "(id UInt32, day Date, at DateTime, name Nullable(String), tags Array(String), price Decimal(9, 2))"
    rows = (
        "number, toDate(17000 + number % 9), 1500000000 + number, nullIf(toString(number % 5), '0'), [toString(number)]"
    )
    check = "SELECT count(), sum(id), uniqExact(day), max(at), count(name), max(tags), toInt64(sum(price)) FROM {}"
    old = Cluster("clickhouse", size=1)
    (source,) = old.nodes
    source.command[0] = str(server_file("/usr/sbin/clickhouse-server"))
    with old:
        source.query(f"CREATE TABLE sales {columns} ENGINE = MergeTree() PARTITION BY day ORDER BY id")
        source.query(f"INSERT INTO sales SELECT {rows}, toDecimal32('1.25', 2) FROM numbers(200000)")
        create_sharded(node, t, columns=columns)
        for half in ("id < 1000", "id >= 1000"):
            node.query(
                f"INSERT INTO {t}_all SELECT * FROM remote('{HOST}:{source.tcp_port}', default.sales) WHERE {half}"
            )
        assert node.query(check.format(f"{t}_all")) == source.query(check.format("sales"))
