"""Arrow and Parquet exchanged with ClickHouse in both directions, and `file()`."""

import chdb
import pytest

from harness.cluster import Cluster, QueryError

COLUMNS = {
    "n": ("UInt64", "number"),
    "small": ("Nullable(Int8)", "if(number % 3, -number % 100, NULL)"),
    "flag": ("Bool", "number % 2"),
    "ratio": ("Float32", "number / 8"),
    "price": ("Decimal(12, 3)", "number / 4"),
    "text": ("LowCardinality(String)", "repeat('é', number % 20)"),
    "code": ("FixedString(2)", "toString(number % 100)"),
    "day": ("Date", "toDate('2024-02-27') + number % 9"),
    "time": ("DateTime('Asia/Tokyo')", "1700000000 + number"),
    "exact": ("DateTime64(4, 'UTC')", "number / 16 - 5"),
    "id": ("UUID", "concat('61f0c404-5cb3-11e7-907b-a6006ad3dba', toString(number % 10))"),
    "address": ("IPv4", "toUInt32(number)"),
    "kind": ("Enum8('a' = 1, 'b' = 5)", "if(number % 2, 'a', 'b')"),
    "lists": ("Array(Array(Nullable(UInt8)))", "[range(number % 3), [NULL]]"),
    "pair": ("Tuple(x Int32, y String)", "(number, 'y')"),
    "labels": ("Map(String, UInt16)", "map('k', number % 7)"),
}
STRUCTURE = ", ".join(f"{name} {kind}" for name, (kind, _) in COLUMNS.items())
ROWS = f"SELECT {', '.join(f'CAST({v} AS {k}) AS {n}' for n, (k, v) in COLUMNS.items())} FROM numbers(300)"


def clickhouse(sql, output_format="TabSeparated"):
    return chdb.query(sql, output_format).bytes()


@pytest.fixture(scope="module")
def node():
    with Cluster(size=1) as cluster:
        (node,) = cluster.nodes
        (node.folder / "data/user_files").mkdir(exist_ok=True)
        yield node


@pytest.fixture(params=["Arrow", "ArrowStream", "Parquet"])
def form(request):
    return request.param


def test_what_clickhouse_writes_loads(node, t, form):
    node.query(f"CREATE TABLE {t} ({STRUCTURE}) ENGINE = MergeTree ORDER BY n")
    node.query(f"INSERT INTO {t} FORMAT {form}", clickhouse(ROWS, form))
    assert node.client().raw(f"SELECT * FROM {t} ORDER BY n") == clickhouse(ROWS)


def test_clickhouse_reads_what_pando_writes(node, form, tmp_path):
    path = tmp_path / "rows"
    path.write_bytes(node.client().raw(f"{ROWS} FORMAT {form}"))
    assert clickhouse(f"SELECT * FROM file('{path}', {form}, $${STRUCTURE}$$)") == clickhouse(ROWS)


def test_a_file_declares_its_own_columns(node, form):
    path = node.folder / f"data/user_files/rows.{form.lower()}"
    path.write_bytes(clickhouse(ROWS, form))
    query = "SELECT n, small, flag, price, text, exact, id, lists, pair.x, labels['k'] FROM file('{}') ORDER BY n"
    assert node.client().raw(query.format(path.name)) == clickhouse(query.format(path))


def test_a_cut_file_stores_nothing(node, t, form):
    node.query(f"CREATE TABLE {t} ({STRUCTURE}) ENGINE = MergeTree ORDER BY n")
    whole = clickhouse(ROWS, form)
    with pytest.raises(QueryError, match="INCORRECT_DATA"):
        node.query(f"INSERT INTO {t} FORMAT {form}", whole[: len(whole) // 2])
    assert node.query(f"SELECT count() FROM {t}") == "0"


def test_bytes_that_are_not_text_need_a_setting(node, form):
    setting = f"output_format_{form.lower().removesuffix('stream')}_string_as_string"
    with pytest.raises(QueryError, match=f"{setting}=0"):
        node.client().raw(f"SELECT '\\xff' FORMAT {form}")
    assert node.client().raw(f"SELECT '\\xff' FORMAT {form}", **{setting: 0})


@pytest.mark.parametrize("form", ["Arrow", "ArrowStream"])
def test_a_large_batch_loads_with_bytes_that_are_not_text(node, t, form):
    rows = "SELECT number AS n, unhex(hex(cityHash64(number))) AS s, [s, repeat(s, 2)] AS list FROM numbers(60000)"
    node.query(f"CREATE TABLE {t} (n UInt64, s String, list Array(String)) ENGINE = MergeTree ORDER BY n")
    node.query(f"INSERT INTO {t} FORMAT {form}", clickhouse(rows, form))
    assert node.client().raw(f"SELECT * FROM {t} ORDER BY n") == clickhouse(rows)


@pytest.mark.parametrize("form", ["TabSeparated", "CSV", "Values", "JSONEachRow", "Markdown", "TSKV", "RowBinary"])
def test_a_large_result_escapes_every_byte_as_a_small_one_does(node, form):
    text = "arrayStringConcat(arrayMap(i -> char(cityHash64(number, i) % 256), range(number % 70)))"
    rows = f"SELECT {text} AS s, [s] AS list FROM numbers(1000)"
    large = node.client().raw(f"{rows} FORMAT {form}")
    assert large == node.client().raw(f"{rows} FORMAT {form}", max_block_size=7)


def test_file_reads_every_match_and_nothing_outside_its_folder(node):
    folder, outside = node.folder / "data/user_files", node.folder / "outside.csv"
    (folder / "part1.csv").write_text("1,a\n")
    (folder / "part2.csv").write_text("2,b\n")
    outside.write_text("4,c\n")
    (folder / "part3.csv").symlink_to(outside)
    read = "SELECT sum(n) FROM file('{}', CSV, 'n UInt8, s String')"
    assert node.query(read.format("part?.csv")) == "3"
    for name in ["part3.csv", "../../outside.csv", outside, "../../*.csv", "absent.csv"]:
        with pytest.raises(QueryError, match="inside user_files_path"):
            node.query(read.format(name))
    with pytest.raises(QueryError, match="give a structure"):
        node.query("SELECT * FROM file('part1.csv')")
