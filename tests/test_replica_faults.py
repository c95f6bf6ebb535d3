"""One shard's replicas stay equal, and keep their rows, through mutations, damage and the loss of a disk."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from harness.cluster import QueryError, eventually
from harness.tables import (
    count,
    create_replicated,
    insert_rows,
    leader_and_follower,
    parts,
    replica_state,
    replicated_engine,
    stored,
    znodes,
)


@pytest.fixture
def pair(cluster, t):
    create_replicated(cluster.nodes[:2], t)
    return cluster.nodes[:2]


def part_paths(node, t):
    return [Path(path) for path in node.query(f"SELECT path FROM system.parts WHERE table = '{t}' AND active").split()]


def at_rest(pair, t):
    for node in pair:
        eventually(lambda: node.query(f"SELECT count() FROM system.replication_queue WHERE table = '{t}'"), "0")
        eventually(lambda: node.query(f"SELECT count() FROM system.mutations WHERE table = '{t}' AND NOT is_done"), "0")


def test_a_retry_is_not_dropped_for_a_part_that_went_with_a_disk(cluster, t, pair):
    taker, other = pair
    other.kill()
    insert_rows(taker, t, 0, 10, insert_deduplication_token="only")
    taker.wipe()
    other.start()
    with pytest.raises(QueryError, match="Code: 234"):
        insert_rows(other, t, 0, 10, insert_deduplication_token="only")
    eventually(lambda: other.query(f"SYSTEM DROP REPLICA '{taker.replica}' FROM TABLE {t}"), "")
    assert replica_state(other, t, "lost_part_count") == "1"
    insert_rows(other, t, 0, 10, insert_deduplication_token="only")
    assert count(other, t) == 10


def test_a_retry_after_the_loss_of_the_disk_that_took_the_insert_is_stored_once(t, pair):
    taker, other = pair
    insert_rows(taker, t, 0, 10, query_id=t)
    taker.wipe()
    insert_rows(other, t, 0, 10, query_id=t)
    assert (count(other, t), stored(other, t)) == (10, 10)


def test_a_change_of_type_that_a_value_does_not_fit_changes_no_replica(t, pair):
    pair[0].query(f"INSERT INTO {t} (id, note) VALUES (1, '7'), (2, 'seven')")
    with pytest.raises(QueryError, match="seven"):
        pair[0].query(f"ALTER TABLE {t} MODIFY COLUMN note Int64")
    notes = f"SELECT DISTINCT toTypeName(note), note FROM {t} ORDER BY note"
    assert [node.query(notes) for node in pair] == ["String\t7\nString\tseven"] * 2
    pair[1].query(f"ALTER TABLE {t} MODIFY COLUMN note LowCardinality(String)")
    assert pair[0].query(notes) == "LowCardinality(String)\t7\nLowCardinality(String)\tseven"


def test_stopped_work_waits_in_the_queue_until_it_is_started_or_the_replica_restarted(t, pair):
    leader, follower = leader_and_follower(pair, t)
    queue = f"SELECT type, new_part_name, parts_to_merge FROM system.replication_queue WHERE table = '{t}'"
    follower.query(f"SYSTEM STOP MERGES {t}")
    for row in range(2):
        insert_rows(leader, t, row, 1)
    leader.query(f"OPTIMIZE TABLE {t} FINAL")
    eventually(lambda: follower.query(queue), "MERGE_PARTS\t201905_0_1_1\t['201905_0_0_0','201905_1_1_0']")
    assert (count(follower, t), replica_state(follower, t, "queue_size, merges_in_queue")) == (2, "1\t1")
    follower.query(f"SYSTEM RESTART REPLICA {t}")
    eventually(lambda: (follower.query(queue), parts(follower, t)), ("", ["201905_0_1_1"]))


def test_replicas_start_from_the_snapshot_of_a_trimmed_log_while_inserts_go_on(cluster, t, pair):
    (writer, away), newcomer = pair, cluster.nodes[2]
    away.kill()
    eventually(lambda: replica_state(writer, t, "active_replicas"), "1")
    path, stop = f"/clickhouse/tables/01/{t}", threading.Event()

    def write():
        client, sent = writer.client(), 0
        while not stop.is_set():
            insert_rows(client, t, sent, 1)
            sent += 1
        return sent

    with ThreadPoolExecutor() as pool:
        writing = pool.submit(write)
        try:
            first_entry = f"SELECT min(name) > 'log-0000000500' FROM system.zookeeper WHERE path = '{path}/log'"
            eventually(lambda: writing.done() or writer.query(first_entry), "1", seconds=300, pause=1)
            away.start()
            newcomer.query(writer.query(f"SHOW CREATE TABLE {t} FORMAT TSVRaw").replace("{shard}", "01"))
            assert count(away, t) > 1000 and count(newcomer, t) > 1000
        finally:
            stop.set()
    rows = writing.result()
    assert [node.query(f"SELECT count(), uniqExact(id) FROM {t}") for node in cluster.nodes[:3]] == [
        f"{rows}\t{rows}"
    ] * 3
    assert len(znodes(writer, f"{path}/log")) < 2000


def test_a_sound_part_that_the_log_does_not_list_for_a_replica_is_taken_up(cluster, t, pair):
    first, second = pair
    insert_rows(first, t, 0, 1)
    second.query(f"SYSTEM SYNC REPLICA {t}")
    folder = part_paths(second, t)[0].parent
    second.kill()
    insert_rows(first, t, 1, 1)
    for path in part_paths(first, t):
        (folder / path.name).write_bytes(path.read_bytes())
    first.kill()
    second.start()
    eventually(lambda: (count(second, t), stored(second, t)), (2, 2))
    at_rest([second], t)


def test_a_damaged_part_fails_its_check_and_is_fetched_again(t, pair):
    insert_rows(pair[0], t, 0, 5000)
    pair[1].query(f"SYSTEM SYNC REPLICA {t}")
    (path,) = part_paths(pair[1], t)
    contents = bytearray(path.read_bytes())
    contents[100] ^= 1
    path.write_bytes(contents)
    assert pair[1].query(f"CHECK TABLE {t}", check_query_single_value_result=1) == "0"
    assert pair[1].query(f"SELECT sum(id), uniqExact(note) FROM {t}") == "12497500\t7"
    assert pair[1].query(f"SELECT reason FROM system.detached_parts WHERE table = '{t}'") == "broken"


def test_an_update_that_cannot_run_does_not_hold_up_a_delete(t, pair):
    insert_rows(pair[0], t, 0, 10)
    with pytest.raises(QueryError):
        pair[0].query(f"ALTER TABLE {t} UPDATE price = intDiv(1, id) WHERE 1")
    pair[1].query(f"ALTER TABLE {t} DELETE WHERE id < 5", mutations_sync=2)
    assert [stored(node, t) for node in pair] == [5, 5]
    assert pair[0].query(f"SELECT count(), min(is_done) FROM system.mutations WHERE table = '{t}'") == "1\t1"


def test_a_delete_by_a_subquery_over_a_changing_table_takes_the_same_rows_everywhere(t, pair):
    insert_rows(pair[0], t, 0, 500)
    for index, node in enumerate(pair):
        node.query(f"CREATE TABLE {t}_doomed (id UInt32) ENGINE = MergeTree ORDER BY id")
        node.query(f"INSERT INTO {t}_doomed VALUES ({index})")
        node.query(f"SYSTEM STOP MERGES {t}")
    pair[0].query(f"ALTER TABLE {t} DELETE WHERE id IN (SELECT id FROM {t}_doomed) OR (id > 9 AND rand() % 2)")
    seen = pair[1].query(f"SELECT id FROM {t} ORDER BY id")
    for node in pair:
        node.query(f"INSERT INTO {t}_doomed SELECT number FROM numbers(9)")
        node.query(f"SYSTEM START MERGES {t}")
    at_rest(pair, t)
    assert seen.split()[:3] == ["1", "2", "3"] and 100 < len(seen.split()) < 400
    assert [node.query(f"SELECT id FROM {t} ORDER BY id") for node in pair] == [seen, seen]


def test_replicas_that_expire_a_column_at_different_moments_hold_the_same_values(cluster, t):
    columns = "(day Date, seen DateTime DEFAULT now() TTL day + INTERVAL 1 DAY)"
    cluster.nodes[0].query(f"CREATE TABLE {t} ON CLUSTER pair {columns} {replicated_engine(t)} ORDER BY tuple()")
    leader, follower = leader_and_follower(cluster.nodes[:2], t)
    follower.query(f"SYSTEM STOP MERGES {t}")
    leader.query(f"INSERT INTO {t} VALUES ('2019-05-01', '2019-05-01 00:00:00')")
    eventually(lambda: leader.query(f"SELECT toYear(seen) > 2019 FROM {t}"), "1")
    time.sleep(2)
    follower.query(f"SYSTEM START MERGES {t}")
    at_rest([leader, follower], t)
    assert follower.query(f"SELECT seen FROM {t}") == leader.query(f"SELECT seen FROM {t}")


def test_expired_rows_go_in_the_background(cluster, t):
    node = cluster.nodes[0]
    node.query(f"CREATE TABLE {t} (time DateTime) ENGINE = MergeTree ORDER BY time TTL time + INTERVAL 1 DAY")
    node.query(f"INSERT INTO {t} VALUES (now()), (now() - 100000)")
    node.query(f"INSERT INTO {t} VALUES (now() - 100000)")
    eventually(lambda: (count(node, t), len(parts(node, t))), (1, 1))


def test_columns_added_through_both_replicas_at_once_end_in_one_order(t, pair):
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda i: pair[i].query(f"ALTER TABLE {t} ADD COLUMN c{i} UInt8"), range(2)))
    pair[0].query(f"ALTER TABLE {t} ADD COLUMN c2 UInt8")
    first, second = (node.query(f"SELECT name FROM system.columns WHERE table = '{t}'").split() for node in pair)
    assert first == second and sorted(first[4:]) == ["c0", "c1", "c2"]


def test_mutations_and_changes_of_type_go_through_under_a_stream_of_inserts(t, pair):
    stop = threading.Event()

    def write(index):
        client, sent = pair[index % 2].client(), 0
        while not stop.is_set():
            insert_rows(client, t, index * 1000000 + sent, 1)
            sent += 1
        return sent

    with ThreadPoolExecutor(4) as pool:
        writers = [pool.submit(write, index) for index in range(4)]
        try:
            for step, kind in enumerate(["String", "Int64", "Float64", "Int32"]):
                pair[step % 2].query(f"ALTER TABLE {t} MODIFY COLUMN price {kind}", max_execution_time=30)
                pair[step % 2].query(f"ALTER TABLE {t} UPDATE note = toString(intDiv(1, id + 1)) WHERE 1")
        finally:
            stop.set()
    rows = sum(writer.result() for writer in writers)
    assert pair[1].query(f"SELECT count(), countIf(price = id * 10) FROM {t}") == f"{rows}\t{rows}"


def test_a_mutation_after_a_folding_merge_sees_the_folded_rows_on_a_replica_that_has_not_made_it(cluster, t):
    engine = replicated_engine(t).replace("MergeTree", "SummingMergeTree")
    cluster.nodes[0].query(f"CREATE TABLE {t} ON CLUSTER pair (id UInt32, total Int64) {engine} ORDER BY id")
    leader, follower = leader_and_follower(cluster.nodes[:2], t)
    follower.query(f"SYSTEM STOP MERGES {t}")
    for row in ("(1, 1), (2, 5)", "(1, 2)"):
        leader.query(f"INSERT INTO {t} VALUES {row}")
    leader.query(f"OPTIMIZE TABLE {t} FINAL")
    leader.query(f"ALTER TABLE {t} DELETE WHERE total = 3")
    assert follower.query(f"SELECT * FROM {t}") == "2\t5"


def test_a_stale_read_takes_a_setting(cluster, t, pair):
    ahead, behind = pair
    insert_rows(ahead, t, 0, 3)
    behind.kill()
    insert_rows(ahead, t, 3, 1)
    ahead.kill()
    behind.start()
    with pytest.raises(QueryError):
        count(behind, t)
    assert count(behind, t, fallback_to_stale_replicas_for_distributed_queries=1) == 3


def test_a_replica_that_cannot_catch_up_does_not_deny_a_column_that_it_has_missed(cluster, t, pair):
    ahead, behind = pair
    behind.kill()
    ahead.query(f"ALTER TABLE {t} ADD COLUMN added UInt8")
    ahead.kill()
    cluster.zookeeper.kill()
    behind.start()
    with pytest.raises(QueryError, match="Code: 369"):
        behind.query(f"SELECT added FROM {t}")
    for sql in (f"DESCRIBE {t}", f"SHOW CREATE {t}", f"SELECT name FROM system.columns WHERE table = '{t}'"):
        client = behind.client()
        assert "price" in client.query(sql) and f"missed an ALTER of table default.{t}" in client.notices
    assert t in client.query("SHOW TABLES").split() and not client.notices


def test_whatever_shows_a_definition_first_reads_the_alter_that_its_replica_missed(cluster, t):
    ahead, behind = pair = cluster.nodes[:2]
    statements = [
        "DESCRIBE {0}",
        "DESCRIBE (SELECT * FROM {0})",
        "SHOW CREATE TABLE {0}",
        "SHOW COLUMNS FROM {0}",
        "SELECT name FROM system.columns WHERE table = '{0}'",
        "SELECT create_table_query FROM system.tables WHERE name = '{0}'",
        "SELECT expr FROM system.data_skipping_indices WHERE table = '{0}'",
        "SELECT * FROM merge('^{0}$') FORMAT TSVWithNames",
        "CREATE TEMPORARY TABLE copy AS {0} ENGINE = Memory; DESCRIBE copy",
    ]
    tables = {f"{t}_{index}": sql for index, sql in enumerate(statements)}
    for table in tables:
        create_replicated(pair, table)
    behind.pause()
    try:
        for table in tables:
            eventually(lambda: replica_state(ahead, table, "active_replicas"), "1")
            ahead.query(f"ALTER TABLE {table} ADD COLUMN added UInt8, ADD INDEX i added TYPE minmax")
        cluster.zookeeper.kill()
    finally:
        behind.resume()

    def last_answer(script):
        return [behind.query(sql, session_id=t) for sql in script.split(";")][-1]

    assert [sql for table, sql in tables.items() if "added" not in last_answer(sql.format(table))] == []


def test_idle_tables_and_reads_cost_zookeeper_nothing(cluster, t):
    for index in range(30):
        create_replicated(cluster.nodes[:2], f"{t}_{index}")
        insert_rows(cluster.nodes[0], f"{t}_{index}", 0, 1)

    def requests_while_reading():
        before = int(cluster.zookeeper.stats()["Received"])
        assert all(count(cluster.nodes[1], f"{t}_{index}") == 1 for index in range(30))
        time.sleep(2)
        return int(cluster.zookeeper.stats()["Received"]) - before

    eventually(lambda: requests_while_reading() < 20, True, seconds=30)  # the four sessions' heartbeats


def test_part_exchange_refuses_a_node_with_other_credentials(cluster, t, pair):
    first, second = pair
    second.kill()
    insert_rows(first, t, 0, 3)
    credentials = "<user>replica</user><password>another</password>"
    second.configure("config.d/key.xml", f"<interserver_http_credentials>{credentials}</interserver_http_credentials>")
    try:
        second.start()
        with pytest.raises(QueryError, match="credentials"):
            count(second, t)
    finally:
        second.kill()
        (second.folder / "config.d/key.xml").unlink()
    second.start()
    eventually(lambda: count(second, t), 3)
