"""Clusters, ON CLUSTER, the Distributed engine and GLOBAL. Passes on ClickHouse 18.16."""

import time

import pytest

from harness.cluster import HOST, QueryError, eventually
from harness.tables import COLUMNS, count, create_sharded, insert_rows, znodes

DDL_QUEUE = "/clickhouse/task_queue/ddl"
PLAIN = "(id UInt32) ENGINE = MergeTree() ORDER BY id"


def exists(cluster, t):
    return [int(node.query(f"EXISTS TABLE {t}")) for node in cluster.nodes]


def test_macros_clusters_and_remote(cluster):
    here, there = cluster.nodes[0], cluster.nodes[3]
    assert here.query("SELECT * FROM system.macros ORDER BY macro") == "replica\tch5\nshard\t01"
    remote = f"remote('{HOST}:{there.tcp_port}', 'system', 'macros', 'default')"
    assert here.query(f"SELECT * FROM {remote} ORDER BY macro") == "replica\tch8\nshard\t02"
    shards = "SELECT shard_num, shard_weight, replica_num FROM system.clusters WHERE cluster = 'weighted'"
    assert here.query(shards + " ORDER BY shard_num") == "1\t10\t1\n2\t20\t1"


def test_on_cluster_create_alter_rename_drop(cluster, t):
    first, last = cluster.nodes[0], cluster.nodes[3]
    rows = [line.split("\t") for line in first.query(f"CREATE TABLE {t} ON CLUSTER wide {PLAIN}").split("\n")]
    assert sorted(int(row[1]) for row in rows) == sorted(node.tcp_port for node in cluster.nodes)
    assert [row[2] for row in rows] == ["0"] * 4
    last.query(f"ALTER TABLE {t} ON CLUSTER wide ADD COLUMN extra String")
    first.query(f"RENAME TABLE {t} TO {t}_new ON CLUSTER wide")
    assert [node.query(f"SELECT count(extra) FROM {t}_new") for node in cluster.nodes] == ["0"] * 4
    last.query(f"DROP TABLE {t}_new ON CLUSTER wide")
    assert exists(cluster, t) == exists(cluster, f"{t}_new") == [0, 0, 0, 0]


def test_ddl_entry_names_its_hosts_and_others_ignore_it(cluster, t):
    node = cluster.nodes[0]
    node.query(f"CREATE TABLE {t} ON CLUSTER weighted {PLAIN}")
    assert exists(cluster, t) == [1, 0, 1, 0]
    name, entry = max(item for item in znodes(node, DDL_QUEUE).items() if t in item[1])
    assert name.startswith("query-") and all(word in entry for word in ("query:", t, "hosts:", "initiator:"))
    assert {"active", "finished"} <= set(znodes(node, f"{DDL_QUEUE}/{name}"))
    assert len(znodes(node, f"{DDL_QUEUE}/{name}/finished")) == 2


def test_ddl_times_out_for_the_client_and_finishes_in_the_background(cluster, t):
    cluster.nodes[3].kill()
    began = time.monotonic()
    with pytest.raises(QueryError, match="Code: 159"):
        cluster.nodes[0].query(
            f"CREATE TABLE {t} ON CLUSTER wide {PLAIN}", distributed_ddl_task_timeout=2, wait_end_of_query=1
        )
    assert time.monotonic() - began < 10
    cluster.nodes[3].start()
    eventually(lambda: exists(cluster, t), [1, 1, 1, 1])


def test_distributed_table_is_a_proxy_checked_when_queried(cluster, t):
    node = cluster.nodes[0]
    node.query(f"CREATE TABLE {t}_all (id UInt32, ghost String) ENGINE = Distributed(wide, default, {t}, id)")
    with pytest.raises(QueryError):
        count(node, f"{t}_all")
    node.query(f"CREATE TABLE {t} ON CLUSTER wide {PLAIN}")
    cluster.nodes[2].query(f"INSERT INTO {t} VALUES (1)")
    assert count(node, f"{t}_all") == 1
    with pytest.raises(QueryError, match="ghost"):
        node.query(f"SELECT ghost FROM {t}_all", wait_end_of_query=1)
    node.query(f"ALTER TABLE {t}_all ADD COLUMN other UInt8")
    assert node.query(f"SELECT name FROM system.columns WHERE table = '{t}'") == "id"
    node.query(f"DROP TABLE {t}_all")
    assert count(cluster.nodes[2], t) == 1


def test_weights_map_slots_to_shards(cluster, t):
    light, heavy = cluster.nodes[0], cluster.nodes[2]
    create_sharded(light, t, "weighted", replicated=False)
    insert_rows(light, f"{t}_all", 0, 300)
    slots = f"SELECT min(id % 30), max(id % 30), count() FROM {t}"
    eventually(lambda: [light.query(slots), heavy.query(slots)], ["0\t9\t100", "10\t29\t200"])


@pytest.mark.parametrize("kind, bits", [("Int32", 32), ("Int64", 64)])
def test_negative_keys_are_read_as_unsigned_of_their_width(cluster, t, kind, bits):
    light = cluster.nodes[0]
    create_sharded(light, t, "weighted", columns=f"(id {kind})", replicated=False)
    keys = range(-60, 0)
    light.query(f"INSERT INTO {t}_all VALUES " + ",".join(f"({key})" for key in keys), insert_distributed_sync=1)
    assert light.query(f"SELECT id FROM {t} ORDER BY id").split() == [str(k) for k in keys if k % 2**bits % 30 < 10]


def test_sharding_key_must_be_an_integer_and_may_be_left_out_for_one_shard(cluster, t):
    node = cluster.nodes[0]
    with pytest.raises(QueryError):
        node.query(f"CREATE TABLE {t}_bad {COLUMNS} ENGINE = Distributed(wide, default, {t}, note)")
    create_sharded(node, t, "pair", key="")
    insert_rows(node, f"{t}_all", 0, 5)
    eventually(lambda: count(cluster.nodes[1], t), 5)
    create_sharded(node, f"{t}_many", "wide", key="", replicated=False)
    with pytest.raises(QueryError):
        insert_rows(node, f"{t}_many_all", 0, 5)


def test_rows_for_a_shard_that_is_down_wait_on_disk(cluster, t):
    sender, target = cluster.nodes[0], cluster.nodes[2]
    create_sharded(sender, t, "weighted", replicated=False)
    target.kill()
    for batch in range(10):
        insert_rows(sender, f"{t}_all", batch * 30, 30)
    with pytest.raises(QueryError):
        sender.query(f"SELECT count() FROM {t}_all", wait_end_of_query=1)
    sender.kill()
    cluster.start()
    eventually(lambda: sender.query(f"SELECT count(), uniqExact(id) FROM {t}_all"), "300\t300")


@pytest.mark.parametrize("topology, replicated", [("fanout", False), ("fanout", True), ("main", True)])
def test_each_replica_gets_its_shard_once(cluster, t, topology, replicated):
    create_sharded(cluster.nodes[0], t, topology, replicated=replicated)
    insert_rows(cluster.nodes[1], f"{t}_all", 0, 101)
    eventually(lambda: [count(node, t) for node in cluster.nodes], [51, 51, 50, 50])
    assert count(cluster.nodes[3], f"{t}_all") == 101


def replica_tagged(cluster, t):
    """A table on shard 01 whose one row names the replica, queried from shard 02."""
    for node in cluster.nodes[:2]:
        node.query(f"CREATE TABLE {t} (name String) ENGINE = MergeTree() ORDER BY name")
        node.query(f"INSERT INTO {t} VALUES ('{node.replica}')")
    asker = cluster.nodes[2]
    asker.kill()  # error counts start from zero
    asker.start()
    asker.query(f"CREATE TABLE {t}_all (name String) ENGINE = Distributed(pair, default, {t})")
    return lambda policy: {asker.query(f"SELECT name FROM {t}_all", load_balancing=policy) for _ in range(40)}


def test_load_balancing_and_failover(cluster, t):
    answering = replica_tagged(cluster, t)
    assert answering("random") == {"ch5", "ch6"}
    assert answering("in_order") == {"ch5"}
    cluster.nodes[0].kill()
    assert answering("in_order") == answering("random") == answering("nearest_hostname") == {"ch6"}


@pytest.mark.newer
def test_first_or_random(cluster, t):
    answering = replica_tagged(cluster, t)
    assert answering("first_or_random") == {"ch5"}
    cluster.nodes[0].kill()
    assert answering("first_or_random") == {"ch6"}


@pytest.mark.parametrize(
    "select",
    [
        "SELECT count(), sum(price), avg(price), min(day), max(note), uniqExact(note) FROM {}",
        "SELECT note, count() AS c, avg(id) FROM {} GROUP BY note HAVING c > 142 ORDER BY note",
        "SELECT id FROM {} ORDER BY price DESC LIMIT 7, 5",
        "SELECT DISTINCT day FROM {} ORDER BY day LIMIT 10",
        "SELECT note, id FROM {} ORDER BY note, id DESC LIMIT 2 BY note",
        "SELECT toDayOfWeek(day) AS d, quantileExact(0.9)(price), argMax(id, price) FROM {} GROUP BY d ORDER BY d",
        "SELECT count(), sum(price) FROM {} WHERE id > 5000",
    ],
)
def test_distributed_answer_equals_one_nodes(cluster, t, select):
    node = cluster.nodes[0]
    create_sharded(node, t, "wide", key="rand()", replicated=False)
    node.query(f"CREATE TABLE {t}_one {COLUMNS} ENGINE = MergeTree() ORDER BY id")
    insert_rows(node, f"{t}_one", 0, 1000)
    insert_rows(node, f"{t}_all", 0, 1000, insert_distributed_sync=1)
    assert all(count(each, t) for each in cluster.nodes)
    expected = node.query(select.format(f"{t}_one"))
    assert expected and node.query(select.format(f"{t}_all")) == expected


def test_global_in_and_join_see_every_shard_and_a_local_subquery_only_its_own(cluster, t):
    first, second = cluster.nodes[0], cluster.nodes[2]
    create_sharded(first, t, "weighted", columns="(id UInt32, repo UInt32)", replicated=False)
    first.query(f"INSERT INTO {t} VALUES (1, 100), (2, 100), (3, 100), (1, 200)")
    second.query(f"INSERT INTO {t} VALUES (3, 200), (4, 200), (5, 100), (5, 200)")
    outer = f"SELECT uniq(id) FROM {t}_all WHERE repo = 100 AND id"
    assert first.query(f"{outer} IN (SELECT id FROM {t} WHERE repo = 200)") == "2"
    assert first.query(f"{outer} GLOBAL IN (SELECT id FROM {t}_all WHERE repo = 200)") == "3"
    assert first.query(f"{outer} GLOBAL NOT IN (SELECT id FROM {t}_all WHERE repo = 200)") == "1"
    right = f"(SELECT id FROM {t}_all WHERE repo = 200) AS r"
    join = f"SELECT id FROM {t}_all GLOBAL ALL INNER JOIN {right} USING id WHERE repo = 100 ORDER BY id"
    assert first.query(join).split() == ["1", "3", "5"]


def test_users_need_their_password_and_keep_to_their_profile(cluster, t):
    node = cluster.nodes[0]
    viewer = {"user": "viewer", "password": "viewer-password"}
    assert node.query("SELECT 1", **viewer) == "1"
    with pytest.raises(QueryError):
        node.query("SELECT 1", user="viewer", password="wrong")
    with pytest.raises(QueryError, match="Code: 164"):
        node.query(f"CREATE TABLE {t} ON CLUSTER wide {PLAIN}", **viewer)
    assert exists(cluster, t) == [0, 0, 0, 0]
