"""What Pando promises under default settings and ClickHouse does not. ClickHouse 18.16 fails these."""

import itertools
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.cluster import FAILURES, QueryError, eventually
from harness.tables import (
    count,
    create_replicated,
    create_sharded,
    first_answer,
    insert_rows,
    leader_and_follower,
    replica_state,
    stored,
)


def test_an_acknowledged_insert_is_visible_through_every_node(cluster, t):
    create_sharded(cluster.nodes[0], t)
    for i in range(60):
        insert_rows(cluster.nodes[i % 4], f"{t}_all", i * 2, 2)
        assert count(cluster.nodes[(i + 1) % 4], f"{t}_all") == (i + 1) * 2


def test_an_acknowledged_insert_survives_losing_the_disk_that_took_it(cluster, t):
    taker, other = cluster.nodes[2:]
    create_replicated([taker, other], t)
    create = taker.query(f"SHOW CREATE TABLE {t} FORMAT TSVRaw")
    taker.query(f"INSERT INTO {t} SELECT number, toDate('2019-05-01'), number, toString(number) FROM numbers(900000)")
    taker.wipe()
    eventually(lambda: count(other, t), 900000, seconds=20)
    taker.start()
    eventually(lambda: taker.query(create.replace("CREATE TABLE", "CREATE TABLE IF NOT EXISTS")), "", seconds=20)
    eventually(lambda: (count(taker, t), stored(taker, t)), (900000, 900000))


def test_equal_rows_inserted_twice_on_purpose_are_both_stored(cluster, t):
    node = cluster.nodes[0]
    create_replicated(cluster.nodes[:2], t)
    insert_rows(node, t, 1, 1)
    insert_rows(node, t, 1, 1)
    assert count(node, t) == 2
    insert_rows(node, t, 2, 1, insert_deduplicate=1)
    insert_rows(node, t, 2, 1, insert_deduplicate=1)
    assert count(node, t) == 3


@pytest.mark.parametrize("identity", ["insert_deduplication_token", "query_id"])
def test_a_retry_through_another_node_is_stored_once_even_with_a_random_key(cluster, t, identity):
    create_sharded(cluster.nodes[0], t, key="rand()")
    for node in cluster.nodes:
        insert_rows(node, f"{t}_all", 0, 500, insert_distributed_sync=1, **{identity: f"{t}-batch"})
    assert cluster.nodes[0].query(f"SELECT count(), uniqExact(id) FROM {t}_all") == "500\t500"
    assert 0 < count(cluster.nodes[0], t) < 500
    insert_rows(cluster.nodes[0], f"{t}_all", 0, 500, **{identity: f"{t}-another"})
    insert_rows(cluster.nodes[0], f"{t}_all", 500, 500, query_id=f"{t}-batch")  # other bytes, so not a retry
    assert cluster.nodes[0].query(f"SELECT count(), uniqExact(id) FROM {t}_all") == "1500\t1000"


def test_a_retry_after_a_timeout_needs_no_id(cluster, t):
    first, other = cluster.nodes[0], cluster.nodes[3]
    create_sharded(first, t, key="rand()")
    impatient = first.client(timeout=1)
    cluster.zookeeper.pause()
    try:
        with pytest.raises(FAILURES):
            insert_rows(impatient, f"{t}_all", 0, 500, insert_distributed_sync=1)
        impatient.link.close()
    finally:
        cluster.zookeeper.resume()
    time.sleep(1)  # the first attempt's commit lands, with nobody to tell
    eventually(lambda: insert_rows(other, f"{t}_all", 0, 500, insert_distributed_sync=1), None)
    assert first_answer(first, f"SELECT count() FROM {t}_all") == "500"
    insert_rows(other, f"{t}_all", 0, 500, insert_distributed_sync=1)
    assert count(first, f"{t}_all") == 1000


def test_in_and_join_over_distributed_tables_are_right_without_global(cluster, t):
    node = cluster.nodes[0]
    create_sharded(node, t, key="rand()")
    insert_rows(node, f"{t}_all", 0, 1000, insert_distributed_sync=1)
    assert 0 < count(node, t) < 1000
    every_tenth = f"SELECT price FROM {t}_all"
    assert node.query(f"SELECT count() FROM {t}_all WHERE id IN ({every_tenth})") == "100"
    assert node.query(f"SELECT count() FROM {t}_all WHERE id NOT IN ({every_tenth})") == "900"
    assert node.query(f"SELECT count() FROM {t}_all AS a INNER JOIN {t}_all AS b ON a.id = b.price") == "100"


def test_a_mutation_is_visible_on_every_replica_when_it_returns(cluster, t):
    first, second = cluster.nodes[:2]
    create_replicated([first, second], t)
    insert_rows(first, t, 0, 100000)
    second.query(f"ALTER TABLE {t} DELETE WHERE id < 1000")
    assert [count(first, t), count(second, t)] == [99000, 99000]
    first.query(f"ALTER TABLE {t} UPDATE price = -1 WHERE id < 2000")
    assert second.query(f"SELECT count() FROM {t} WHERE price = -1") == "1000"


def test_a_mutation_that_cannot_succeed_changes_nothing_and_blocks_nothing(cluster, t):
    first, second = cluster.nodes[:2]
    create_replicated([first, second], t)
    first.query(f"INSERT INTO {t} VALUES (1, '2019-05-01', 0, '5'), (2, '2019-06-01', 0, 'five')")
    changes = ["UPDATE price = toInt64(note) WHERE 1", "MODIFY COLUMN note Int64"]
    for change in changes:
        with pytest.raises(QueryError):
            first.query(f"ALTER TABLE {t} {change}")
        assert second.query(f"SELECT price, note FROM {t} ORDER BY id") == "0\t5\n0\tfive"
    second.query(f"ALTER TABLE {t} DELETE WHERE id = 2")
    eventually(lambda: count(first, t), 1, seconds=10)
    for change in changes:
        first.query(f"ALTER TABLE {t} {change}")
    assert second.query(f"SELECT price, note + 1 FROM {t}") == "5\t6"


def test_a_replica_that_is_behind_never_answers_with_old_data(cluster, t):
    ahead, behind = cluster.nodes[:2]
    create_sharded(ahead, t, "pair")
    behind.kill()
    eventually(lambda: replica_state(ahead, t, "active_replicas"), "1")
    insert_rows(ahead, t, 0, 10)
    ahead.kill()
    behind.start()
    for table in (t, f"{t}_all"):
        with pytest.raises(QueryError):
            count(behind, table, max_execution_time=3)
    ahead.start()
    assert first_answer(behind, f"SELECT count() FROM {t}", max_execution_time=3) == "10"


def test_a_dead_replica_holds_up_nothing(cluster, t):
    create_replicated(cluster.nodes[:2], t)
    dead, alive = leader_and_follower(cluster.nodes[:2], t)
    dead.kill()
    eventually(lambda: replica_state(alive, t, "active_replicas, is_leader"), "1\t1")
    began = time.monotonic()
    insert_rows(alive, t, 0, 10)
    alive.query(f"ALTER TABLE {t} RENAME COLUMN note TO remark")
    alive.query(f"ALTER TABLE {t} DELETE WHERE remark = 'n0'")
    assert count(alive, t) == 8
    assert time.monotonic() - began < 5
    dead.start()
    eventually(lambda: dead.query(f"SELECT uniqExact(remark) FROM {t}"), "6")


def test_every_acknowledged_row_is_stored_once_while_processes_are_killed(cluster, t):
    create_sharded(cluster.nodes[0], t, key="rand()")
    batches, acknowledged, stop = itertools.count(), [], threading.Event()

    def write():
        while not stop.is_set():
            batch = next(batches)
            deadline = time.monotonic() + 90
            while time.monotonic() < deadline:
                try:
                    node = random.choice(cluster.nodes)
                    insert_rows(node, f"{t}_all", batch * 20, 20, insert_deduplication_token=f"b{batch}")
                    acknowledged.append(batch)
                    break
                except FAILURES:
                    time.sleep(0.05)

    insert_rows(cluster.nodes[0], f"{t}_all", 0, 0, insert_deduplication_token="supported")
    writers = [threading.Thread(target=write, daemon=True) for _ in range(4)]
    for writer in writers:
        writer.start()
    try:
        for victim in [*cluster.nodes, cluster.zookeeper, *cluster.nodes[::-1]]:
            time.sleep(1.5)
            victim.kill()
            time.sleep(0.5)
            victim.start()
    finally:
        stop.set()
        for writer in writers:
            writer.join()
    rows = next(batches) * 20
    assert len(acknowledged) * 20 == rows > 0
    for node in cluster.nodes:
        eventually(lambda: node.query(f"SELECT count(), uniqExact(id) FROM {t}_all"), f"{rows}\t{rows}")


def test_equal_rows_sent_by_many_clients_at_once_are_all_stored(cluster, t):
    # Last in the file: it leaves ClickHouse 18.16 with stray parts, and unable to restart.
    pair = cluster.nodes[:2]
    create_replicated(pair, t)
    with ThreadPoolExecutor(16) as pool:
        list(pool.map(lambda i: insert_rows(pair[i % 2], t, 1, 1), range(200)))
    assert count(pair[0], t) == 200
