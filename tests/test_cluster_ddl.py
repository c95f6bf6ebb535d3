"""ON CLUSTER through failures, and a node that gets its catalog back."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.cluster import FAILURES, Cluster, QueryError, eventually
from harness.tables import COLUMNS, count, create_sharded, insert_rows, znodes

PLAIN = "(id UInt32) ENGINE = MergeTree ORDER BY id"


def everywhere(cluster, sql):
    return [node.query(sql) for node in cluster.nodes]


def test_every_kind_of_statement_runs_on_cluster(cluster, t):
    node = cluster.nodes[0]
    for each in cluster.nodes:
        each.reconfigure("config.d/cluster.xml", "<macros><cluster>main</cluster></macros>")
    node.query(f"CREATE DATABASE {t} ON CLUSTER '{{cluster}}'")
    for sql in [
        f"CREATE TABLE a @ {COLUMNS} ENGINE = ReplicatedMergeTree PARTITION BY id % 2 ORDER BY id",
        "CREATE TABLE b @ AS a",
        "CREATE TABLE a_all @ AS a ENGINE = Distributed('{cluster}', currentDatabase(), a, intDiv(id, 2))",
        "CREATE MATERIALIZED VIEW n @ ENGINE = ReplicatedSummingMergeTree ORDER BY () AS SELECT count() AS n FROM a",
        "INSERT INTO a_all (id) SELECT number FROM numbers(40)",
        "ALTER TABLE a @ UPDATE price = price + 1 WHERE 1",
        "DELETE FROM a @ WHERE id >= 20",
        "ALTER TABLE b @ ATTACH PARTITION 0 FROM a",
        "OPTIMIZE TABLE b @ FINAL",
        "SYSTEM SYNC REPLICA @ b",
        "TRUNCATE TABLE a @",
        "EXCHANGE TABLES a AND b @",
    ]:
        node.query(sql.replace("@", "ON CLUSTER '{cluster}'"), database=t)
    assert everywhere(cluster, f"SELECT count(), sum(price) FROM {t}.a_all") == ["10\t10"] * 4
    assert everywhere(cluster, f"SELECT sum(n) FROM {t}.n") == ["20"] * 4
    node.query(f"DROP DATABASE {t} ON CLUSTER main")
    assert everywhere(cluster, f"EXISTS DATABASE {t}") == ["0"] * 4


def test_a_failed_statement_reaches_the_client_and_blocks_no_later_one(cluster, t):
    node = cluster.nodes[0]
    create_sharded(node, t)
    insert_rows(node, f"{t}_all", 0, 10)
    with pytest.raises(QueryError, match="There was an error on"):
        node.query(f"ALTER TABLE {t} ON CLUSTER main MODIFY COLUMN note Int64")
    answer = node.query(f"DROP TABLE {t}_missing ON CLUSTER main", distributed_ddl_output_mode="never_throw")
    assert [line.split("\t")[2] for line in answer.split("\n")] == ["60"] * 4
    node.query(f"ALTER TABLE {t} ON CLUSTER main ADD COLUMN extra UInt8 DEFAULT 7")
    assert everywhere(cluster, f"SELECT sum(extra) FROM {t}") == ["35"] * 4
    outcomes = f"SELECT DISTINCT status, exception_code FROM system.distributed_ddl_queue WHERE query LIKE '%{t}_mis%'"
    assert node.query(outcomes) == "Finished\t60"


def test_a_dead_replica_holds_up_no_alter_and_does_not_repeat_it(cluster, t):
    node, dead = cluster.nodes[:2]
    create_sharded(node, t)
    insert_rows(node, f"{t}_all", 0, 10)
    dead.kill()
    began = time.monotonic()
    node.query(f"ALTER TABLE {t} ON CLUSTER main UPDATE price = price + 1 WHERE 1")
    assert time.monotonic() - began < 5
    dead.start()
    node.query(f"CREATE TABLE {t}_later ON CLUSTER main {PLAIN}")
    assert everywhere(cluster, f"SELECT sum(price) FROM {t}_all") == ["460"] * 4


def test_a_statement_outlives_its_initiator(cluster, t):
    initiator, slow = cluster.nodes[0], cluster.nodes[3]
    slow.kill()
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(initiator.query, f"CREATE TABLE {t} ON CLUSTER wide {PLAIN}")
        eventually(lambda: cluster.nodes[1].query(f"EXISTS TABLE {t}"), "1")
        initiator.kill()
        assert isinstance(waiting.exception(), FAILURES)
    slow.start()
    eventually(lambda: slow.query(f"EXISTS TABLE {t}"), "1")


def test_statements_take_effect_once_and_in_order_on_a_host_that_keeps_dying(cluster, t):
    node, victim = cluster.nodes[0], cluster.nodes[3]
    for name in ("a", "b"):
        node.query(f"CREATE TABLE {t}_{name} ON CLUSTER wide ENGINE = Log AS SELECT '{name}' AS name, toInt64(0) AS n")
    victim.kill()
    for _ in range(41):
        node.query(f"EXCHANGE TABLES {t}_a AND {t}_b ON CLUSTER wide", distributed_ddl_task_timeout=0)
        node.query(f"ALTER TABLE {t}_a ON CLUSTER wide UPDATE n = n + 1 WHERE 1", distributed_ddl_task_timeout=0)
    for round in range(10):
        victim.start()
        time.sleep(round / 1000)
        victim.kill()
    victim.start()
    node.query(f"CREATE TABLE {t}_last ON CLUSTER wide {PLAIN}")
    assert everywhere(cluster, f"SELECT * FROM {t}_a") == ["b\t21"] * 4
    assert everywhere(cluster, f"SELECT * FROM {t}_b") == ["a\t20"] * 4


def test_a_drop_that_covers_all_replicas_frees_the_path_though_one_is_dead(cluster, t):
    node, dead = cluster.nodes[:2]
    create = (
        f"CREATE TABLE {t} ON CLUSTER pair ({{}}) ENGINE = ReplicatedMergeTree('/{t}', '{{{{replica}}}}') ORDER BY ()"
    )
    node.query(create.format("old UInt8"))
    node.query(f"INSERT INTO {t} VALUES (1)")
    dead.kill()
    for sql in (f"DROP TABLE {t} ON CLUSTER pair", create.format("new String")):
        node.query(sql, distributed_ddl_task_timeout=2, distributed_ddl_output_mode="null_status_on_timeout")
    node.query(f"INSERT INTO {t} VALUES ('kept')")
    dead.start()
    eventually(lambda: dead.query(f"SELECT * FROM {t}"), "kept")


def test_an_empty_disk_gets_back_all_but_the_tables_that_only_it_had(cluster, t):
    node, wiped = cluster.nodes[:2]
    create_sharded(node, t)
    wiped.query(f"CREATE DATABASE {t}")
    wiped.query(f"CREATE VIEW {t}.v AS SELECT count() FROM {t}_all")
    wiped.query(f"CREATE TABLE {t}_own {PLAIN}")
    insert_rows(node, f"{t}_all", 0, 10)
    wiped.wipe()
    wiped.start()
    eventually(lambda: wiped.query(f"SELECT * FROM {t}.v"), "10")
    with pytest.raises(QueryError, match="Code: 60"):
        count(wiped, f"{t}_own")


def test_old_entries_are_cleaned_up():
    single = Cluster(size=2)
    for node in single.nodes:
        limits = "<max_tasks_in_queue>2</max_tasks_in_queue><cleanup_delay_period>1</cleanup_delay_period>"
        node.configure("config.d/ddl.xml", f"<distributed_ddl>{limits}</distributed_ddl>")
    with single:
        for index in range(5):
            node.query(f"CREATE DATABASE d{index} ON CLUSTER pair")
        eventually(lambda: list(znodes(node, "/clickhouse/task_queue/ddl")), ["query-0000000003", "query-0000000004"])
