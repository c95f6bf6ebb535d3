"""`BACKUP` and `RESTORE`."""

import itertools
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.cluster import Cluster, QueryError, eventually
from harness.tables import COLUMNS, count, insert_rows, replicated_engine, stored


@pytest.fixture(scope="module")
def node():
    with Cluster(size=1) as single:
        yield single.nodes[0]


def fill(node, table, rows=10, engine="MergeTree ORDER BY id"):
    node.query(f"CREATE TABLE {table} {COLUMNS} ENGINE = {engine}")
    insert_rows(node, table, 0, rows)


def rows(node, table):
    return node.query(f"SELECT * FROM {table} ORDER BY ALL")


def refused(node, sql, code, **settings):
    with pytest.raises(QueryError, match=f"Code: {code}\\."):
        node.query(sql, **settings)


def test_a_cluster_comes_back_after_every_disk_and_zookeeper_are_destroyed(tmp_path):
    cluster = Cluster()
    for each in cluster.nodes:
        each.configure("config.d/backups.xml", f"<backups><allowed_path>{tmp_path}</allowed_path></backups>")
    with cluster:
        first = cluster.nodes[0]
        first.query("CREATE DATABASE shop ON CLUSTER main COMMENT 'kept'")
        for name, definition in [
            ("TABLE shop.sales", f"{COLUMNS} {replicated_engine('sales')} PARTITION BY id % 3 ORDER BY id"),
            ("TABLE shop.sales_all", f"{COLUMNS} ENGINE = Distributed(main, shop, sales, rand())"),
            ("TABLE shop.own", "ENGINE = MergeTree ORDER BY r AS SELECT getMacro('replica') AS r"),
            ("MATERIALIZED VIEW shop.ids", "ENGINE = ReplicatedMergeTree ORDER BY id AS SELECT id FROM shop.sales"),
        ]:
            first.query(f"CREATE {name} ON CLUSTER main {definition}")
        stop, starts, acknowledged = threading.Event(), itertools.count(0, 20), []

        def write(node):
            while not stop.wait(0.01):
                insert_rows(node, "shop.sales_all", start := next(starts), 20)
                acknowledged.append(start)

        with ThreadPoolExecutor(2) as pool:
            writers = [pool.submit(write, each) for each in cluster.nodes[1:3]]
            try:
                eventually(lambda: len(acknowledged) > 20, True)
                before = list(acknowledged)
                first.query("BACKUP DATABASE shop ON CLUSTER main TO File('busy')")
            finally:
                stop.set()
        for writer in writers:
            writer.result()
        first.query("BACKUP ALL ON CLUSTER main TO File('quiet')")

        def everything():
            definitions = "SELECT name, create_table_query FROM system.tables WHERE database = 'shop' ORDER BY name"
            tables = ["sales", "sales_all", "own", "ids"]
            return [
                [each.query(definitions), each.query("SHOW CREATE DATABASE shop")]
                + [rows(each, f"shop.{table}") for table in tables]
                for each in cluster.nodes
            ]

        expected = everything()
        for each in cluster.nodes:
            each.wipe()
        cluster.zookeeper.kill()
        shutil.rmtree(cluster.zookeeper.folder / "data")
        cluster.start()
        refused(first, "SELECT * FROM shop.sales", 81)
        refused(first, "RESTORE ALL FROM File('quiet')", 36)
        refused(first, "RESTORE ALL ON CLUSTER pair FROM File('quiet')", 36)
        first.query("RESTORE ALL ON CLUSTER main FROM File('quiet')")
        assert everything() == expected
        insert_rows(first, "shop.sales", 10**6, 1)
        assert count(cluster.nodes[1], "shop.ids WHERE id = 1000000") == 1

        # A replica whose folder is gone takes another's.
        shutil.rmtree(tmp_path / "busy/shard2-replica1")
        first.query("DROP DATABASE shop ON CLUSTER main")
        first.query("RESTORE DATABASE shop ON CLUSTER main FROM File('busy')")
        ids = first.query("SELECT id FROM shop.sales_all").split()
        assert len(set(ids)) == len(ids) and {str(start + n) for start in before for n in range(20)} <= set(ids)
        for each in cluster.nodes:
            assert rows(each, "shop.ids") == each.query("SELECT id FROM shop.sales ORDER BY id")
            eventually(lambda: stored(each, "sales"), count(each, "shop.sales"))


def test_a_backup_has_the_mutations_and_columns_that_are_not_yet_written(node, t):
    fill(node, t, engine="MergeTree ORDER BY id SETTINGS min_bytes_for_wide_part = 0")
    node.query(f"SYSTEM STOP MERGES {t}")
    for change in ["DELETE WHERE id < 3", "DROP COLUMN day", "ADD COLUMN twice UInt64 DEFAULT id * 2"]:
        node.query(f"ALTER TABLE {t} {change}")
    node.query(f"ALTER TABLE {t} MODIFY COLUMN price String")
    assert node.query(f"BACKUP TABLE {t} TO File('{t}')").endswith("\tBACKUP_CREATED")
    assert node.query(f"RESTORE TABLE {t} AS {t}_copy FROM File('{t}')").endswith("\tRESTORED")
    assert rows(node, f"{t}_copy") == rows(node, t) and count(node, t) == 7

    node.query(f"CREATE TABLE {t}_new (twice UInt64, id UInt32, price String, note String) ORDER BY id")
    node.query(f"RESTORE TABLE {t} AS {t}_new FROM File('{t}')")
    assert node.query(f"SELECT id, price, note, twice FROM {t}_new ORDER BY id") == rows(node, t)


def test_a_database_under_a_new_name_refers_to_itself(node, t):
    node.query(f"CREATE DATABASE {t}")
    fill(node, f"{t}.source")
    fill(node, f"{t}.skipped")
    node.query(f"CREATE MATERIALIZED VIEW {t}.fed ORDER BY id POPULATE AS SELECT id FROM {t}.source")
    node.query(f"CREATE VIEW {t}.seen AS SELECT {t}.source.id FROM {t}.source WHERE id IN {t}.fed")
    node.query(f"BACKUP DATABASE {t} EXCEPT TABLES skipped TO File('{t}')")
    node.query(f"RESTORE DATABASE {t} AS {t}_new FROM File('{t}')")
    insert_rows(node, f"{t}_new.source", 10, 5)
    assert [count(node, f"{database}.{name}") for database in (t, f"{t}_new") for name in ("fed", "seen")] == [
        *(10, 10),
        *(15, 15),
    ]
    assert node.query(f"EXISTS {t}_new.skipped") == "0"


def test_nothing_is_overwritten_or_doubled_unasked(node, t):
    fill(node, t)
    node.query(f"BACKUP TABLE {t} TO File('{t}')")
    refused(node, f"BACKUP TABLE {t} TO File('{t}')", 598)
    refused(node, f"RESTORE TABLE {t} FROM File('{t}')", 608)
    refused(node, f"RESTORE TABLE other FROM File('{t}')", 60)
    refused(node, f"RESTORE TABLE {t} FROM File('missing')", 599)
    refused(node, f"BACKUP TABLE missing TO File('{t}_failed')", 60)
    assert not [path for path in (node.folder / "data/backups").iterdir() if not (path / "manifest").exists()]
    node.query(f"RESTORE TABLE {t} FROM File('{t}') SETTINGS allow_non_empty_tables = 1")
    node.query(f"RESTORE TABLE {t} AS {t}_empty FROM File('{t}') SETTINGS structure_only = 1")
    assert (count(node, t), count(node, f"{t}_empty")) == (20, 0)


@pytest.mark.parametrize("damage", ["flip", "remove", "swap", "manifest"])
def test_a_damaged_backup_restores_nothing(node, t, damage):
    fill(node, t, engine="MergeTree PARTITION BY id % 2 ORDER BY id")
    node.query(f"BACKUP TABLE {t} TO File('{t}')")
    folder = node.folder / "data/backups" / t
    file = folder / ("manifest" if damage == "manifest" else "0/0")
    if damage == "remove":
        file.unlink()
    elif damage == "swap":
        shutil.copy(folder / "0/1", file)
    else:
        contents = bytearray(file.read_bytes())
        contents[-5 if damage == "manifest" else 5] ^= 1
        file.write_bytes(contents)
    refused(node, f"RESTORE TABLE {t} AS {t}_copy FROM File('{t}')", 40 if damage == "manifest" else 600)
    assert node.query(f"EXISTS {t}_copy") == "0"


def test_a_backup_stays_inside_the_allowed_path(node, t, tmp_path):
    fill(node, t)
    allowed = node.folder / "data/backups"
    node.query(f"BACKUP TABLE {t} TO File('{allowed}/nested/{t}')")
    (allowed / "link").symlink_to(tmp_path)
    shutil.copytree(allowed / "nested" / t, tmp_path / "outside")
    for name in ["../out", "new/../../out", f"{tmp_path}/outside", "link/outside", "link/new", "", ".", f"{allowed}2"]:
        refused(node, f"BACKUP TABLE {t} TO File('{name}')", 36)
        refused(node, f"RESTORE TABLE {t} AS {t}_copy FROM File('{name}')", 36)
    for place in ["File('b.zip')", "Disk('backups', 'b')"]:
        refused(node, f"BACKUP TABLE {t} TO {place}", 48)
    assert [path.name for path in tmp_path.iterdir()] == ["outside"]
