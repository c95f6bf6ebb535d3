"""ReplicatedMergeTree: insert, merge, mutation, ALTER and recovery. Passes on ClickHouse 18.16."""

from harness.cluster import eventually
from harness.tables import (
    count,
    create_replicated,
    insert_rows,
    leader_and_follower,
    parts,
    replica_state,
    stored,
    znodes,
)


def two_parts(cluster, t):
    pair = cluster.nodes[:2]
    create_replicated(pair, t)
    insert_rows(pair[0], t, 1, 1)
    insert_rows(pair[1], t, 2, 1)
    for node in pair:
        eventually(lambda: count(node, t), 2)
    return leader_and_follower(pair, t)


def log_text(node, t):
    return " ".join(" ".join(znodes(node, f"/clickhouse/tables/01/{t}/log").values()).split())


def test_insert_on_either_replica_reaches_the_other(cluster, t):
    for node in two_parts(cluster, t):
        assert node.query(f"SELECT id, day, price, note FROM {t} ORDER BY id") == (
            "1\t2019-05-02\t10\tn1\n2\t2019-05-03\t20\tn2"
        )


def test_merge_asked_of_the_follower_is_logged_and_runs_on_each_replica(cluster, t):
    leader, follower = two_parts(cluster, t)
    for node in (leader, follower):
        node.query(f"SYSTEM STOP FETCHES {t}")
    follower.query(f"OPTIMIZE TABLE {t}")
    for node in (leader, follower):
        eventually(lambda: parts(node, t), ["201905_0_1_1"])
    assert "merge 201905_0_0_0 201905_1_1_0 into 201905_0_1_1" in log_text(follower, t)


def test_background_merges_bound_the_part_count(cluster, t):
    pair = cluster.nodes[:2]
    create_replicated(pair, t)
    for i in range(120):
        insert_rows(pair[i % 2], t, i, 1)
    eventually(lambda: [count(node, t) for node in pair], [120, 120])
    eventually(lambda: len(parts(pair[0], t)) < 30 and parts(pair[0], t) == parts(pair[1], t), True)


def test_mutation_goes_through_mutations_node_then_log_then_each_replica(cluster, t):
    leader, follower = two_parts(cluster, t)
    leader.query(f"OPTIMIZE TABLE {t}")
    eventually(lambda: parts(follower, t), ["201905_0_1_1"])
    follower.query(f"ALTER TABLE {t} DELETE WHERE id = 1")
    for node in (leader, follower):
        eventually(lambda: parts(node, t), ["201905_0_1_1_2"])
        assert node.query(f"SELECT id FROM {t}") == "2"
        eventually(lambda: node.query(f"SELECT is_done FROM system.mutations WHERE table = '{t}'"), "1")
    (entry,) = znodes(leader, f"/clickhouse/tables/01/{t}/mutations").values()
    assert f"source replica: {follower.replica}" in entry and "DELETE WHERE id = 1" in entry
    assert "mutate 201905_0_1_1 to 201905_0_1_1_2" in log_text(leader, t)


def test_mutations_apply_in_order_and_only_to_earlier_rows(cluster, t):
    leader, follower = two_parts(cluster, t)
    leader.query(f"ALTER TABLE {t} UPDATE price = price + 1, note = 'x' WHERE id >= 2")
    follower.query(f"ALTER TABLE {t} UPDATE price = price * 2 WHERE note = 'x'")
    insert_rows(leader, t, 3, 1)
    for node in (leader, follower):
        eventually(lambda: node.query(f"SELECT price, note FROM {t} ORDER BY id"), "10\tn1\n42\tx\n30\tn3")


def test_alter_returns_once_every_replica_has_the_new_columns(cluster, t):
    leader, follower = two_parts(cluster, t)
    follower.query(f"ALTER TABLE {t} ADD COLUMN id2 String DEFAULT toString(id)")
    assert leader.query(f"SELECT id2 FROM {t} ORDER BY id") == "1\n2"
    assert "id2" in znodes(leader, f"/clickhouse/tables/01/{t}")["columns"]
    leader.query(f"ALTER TABLE {t} MODIFY COLUMN price Float64")
    assert follower.query(f"SELECT toTypeName(price), price FROM {t} WHERE id = 2") == "Float64\t20"
    leader.query(f"ALTER TABLE {t} DROP COLUMN note")
    assert follower.query(f"SELECT * FROM {t} WHERE id = 1") == "1\t2019-05-02\t10\t1"


def test_partition_commands_replicate(cluster, t):
    leader, follower = two_parts(cluster, t)
    leader.query(f"INSERT INTO {t} VALUES (9, '2019-06-01', 0, '')")
    eventually(lambda: count(follower, t), 3)
    leader.query(f"ALTER TABLE {t} DETACH PARTITION 201905")
    eventually(lambda: count(follower, t), 1)
    leader.query(f"ALTER TABLE {t} ATTACH PARTITION 201905")
    eventually(lambda: count(follower, t), 3)
    follower.query(f"ALTER TABLE {t} DROP PARTITION 201906")
    eventually(lambda: [count(leader, t), count(follower, t)], [2, 2])


def test_follower_takes_over_and_the_old_leader_catches_up(cluster, t):
    leader, follower = two_parts(cluster, t)
    leader.kill()
    eventually(lambda: replica_state(follower, t, "is_leader"), "1")
    insert_rows(follower, t, 10, 100)
    follower.query(f"ALTER TABLE {t} DELETE WHERE id % 2 = 1")
    leader.start()
    eventually(lambda: leader.query(f"SELECT count(), sum(id) FROM {t}"), "51\t2952")
    eventually(lambda: stored(leader, t), 51)


def test_a_replica_added_later_copies_the_table(cluster, t):
    first, second = cluster.nodes[:2]
    create_replicated([first], t)
    insert_rows(first, t, 0, 1000)
    second.query(first.query(f"SHOW CREATE TABLE {t} FORMAT TSVRaw"))
    eventually(lambda: second.query(f"SELECT count(), sum(price) FROM {t}"), "1000\t4995000")
    eventually(lambda: stored(second, t), 1000)


def test_reads_go_on_without_zookeeper_and_writes_resume_after_it(cluster, t):
    leader, follower = two_parts(cluster, t)
    cluster.zookeeper.kill()
    assert count(leader, t) == 2
    cluster.zookeeper.start()
    eventually(lambda: insert_rows(follower, t, 3, 1, query_id=f"{t}-retried"), None)
    eventually(lambda: count(leader, t), 3)
