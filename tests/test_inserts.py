"""Which rows an insert stores: defaults, views, retries and the spool."""

import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import clickhouse_driver
import pytest

from harness.cluster import HOST, QueryError, eventually
from harness.tables import COLUMNS, count, create_replicated, create_sharded, insert_rows, parts, replicated_engine


def counting_view(node, t, cluster="pair"):
    """`{t}_days`, a replicated count of `t`'s rows by day."""
    days = f"(day Date, rows UInt64) {replicated_engine(f'{t}_days')} ORDER BY day"
    node.query(f"CREATE TABLE {t}_days ON CLUSTER {cluster} {days}")
    query = f"SELECT day, count() AS rows FROM {t} GROUP BY day"
    node.query(f"CREATE MATERIALIZED VIEW {t}_view ON CLUSTER {cluster} TO {t}_days AS {query}")


def spool(node, t, columns="sum(data_files)"):
    return node.query(f"SELECT {columns} FROM system.distribution_queue WHERE table = '{t}_all'")


def test_defaults_see_one_another_and_fill_only_the_rows_that_want_them(cluster, t):
    node = cluster.nodes[0]
    columns = "a Int32, c String MATERIALIZED toString(b + 1), b Int32 DEFAULT intDiv(12, a), d Int64 ALIAS b * 2"
    node.query(f"CREATE TABLE {t} ({columns}) ENGINE = MergeTree ORDER BY a")
    node.query(f"INSERT INTO {t} FORMAT JSONEachRow", b'{"a": 0, "b": 7}\n{"a": 3}')
    node.query(f"INSERT INTO {t} SELECT '4', NULL")
    assert node.query(f"SELECT a, b, c, d FROM {t} ORDER BY a") == "0\t7\t8\t14\n3\t4\t5\t8\n4\t3\t4\t6"
    for columns in ("a, c", "a, d", "a, a", "a, e"):
        with pytest.raises(QueryError):
            node.query(f"INSERT INTO {t} ({columns}) VALUES (1, 1)")


def test_an_insert_that_fails_late_stores_nothing_anywhere(cluster, t):
    node = cluster.nodes[0]
    create_sharded(node, t, columns="(id UInt64)")
    with pytest.raises(QueryError, match="395"):
        node.query(f"INSERT INTO {t}_all SELECT number + throwIf(number = 2500000) FROM numbers(2500001)")
    assert count(node, f"{t}_all") == 0


def test_a_failing_view_stores_nothing_in_its_source(cluster, t):
    node = cluster.nodes[0]
    create_replicated([node], t)
    node.query(f"CREATE MATERIALIZED VIEW {t}_view ENGINE = Memory AS SELECT throwIf(id = 3) AS x FROM {t}")
    with pytest.raises(QueryError, match=f"{t}_view"):
        insert_rows(node, t, 0, 5)
    assert count(node, t) == 0


def test_a_day_that_was_deleted_can_be_loaded_again(cluster, t):
    first, second = cluster.nodes[:2]
    create_replicated([first, second], t)
    insert_rows(first, t, 0, 100)
    first.query(f"ALTER TABLE {t} DELETE WHERE day >= '2019-05-01'")
    insert_rows(second, t, 0, 100)
    assert count(first, t) == 100


def test_a_view_counts_batches_that_look_alike_to_it_and_a_retry_once(cluster, t):
    first, second = cluster.nodes[:2]
    create_replicated([first, second], t)
    counting_view(first, t)
    for node, start in [(first, 0), (first, 10), (second, 10)]:
        rows = ",".join(f"({start + i}, '2019-05-01', 0, '')" for i in range(10))
        node.query(f"INSERT INTO {t} VALUES {rows}", insert_deduplication_token=f"batch{start}")
    assert (count(second, t), second.query(f"SELECT sum(rows) FROM {t}_days")) == (20, "20")


def test_views_on_every_shard_write_once_to_one_distributed_table(cluster, t):
    node = cluster.nodes[0]
    create_sharded(node, t, key="rand()")
    create_sharded(node, f"{t}_ids", key="rand()", columns="(id UInt32)")
    node.query(f"CREATE MATERIALIZED VIEW {t}_view ON CLUSTER main TO {t}_ids_all AS SELECT id FROM {t}")
    for each in cluster.nodes:
        insert_rows(each, f"{t}_all", 0, 300, insert_deduplication_token="once")
    assert node.query(f"SELECT count(), uniqExact(id) FROM {t}_ids_all") == "300\t300"


@pytest.mark.parametrize(
    "rows",
    [
        "SELECT number, today(), 0, '' FROM numbers(200) ORDER BY rand()",
        "VALUES " + ",".join(f"({i}, today(), rand(), '')" for i in range(200)),
    ],
    ids=["in_any_order", "with_random_values"],
)
def test_a_retry_splits_as_its_first_attempt_did_when_one_shard_missed_that(cluster, t, rows):
    first, last = cluster.nodes[0], cluster.nodes[2]
    create_sharded(first, t, "weighted", key="rand()", replicated=False)
    last.query(f"RENAME TABLE {t} TO {t}_away")
    with pytest.raises(QueryError):
        first.query(f"INSERT INTO {t}_all {rows}", query_id=t)
    assert 0 < count(first, t) < 200
    last.query(f"RENAME TABLE {t}_away TO {t}")
    last.query(f"INSERT INTO {t}_all {rows}", query_id=t)
    assert first.query(f"SELECT count(), uniqExact(id) FROM {t}_all") == "200\t200"


def test_an_error_makes_the_next_equal_insert_a_retry_and_a_success_does_not(cluster, t):
    first, last = cluster.nodes[0], cluster.nodes[2]
    create_sharded(first, t, "weighted", replicated=False)
    last.query(f"RENAME TABLE {t} TO {t}_away")
    with pytest.raises(QueryError):
        insert_rows(first, f"{t}_all", 0, 30)
    last.query(f"RENAME TABLE {t}_away TO {t}")
    for expected in (30, 60):
        insert_rows(last, f"{t}_all", 0, 30)
        assert count(first, f"{t}_all") == expected


def test_an_answer_is_remembered_after_its_initiator_has_crashed(cluster, t):
    sender, other = cluster.nodes[0], cluster.nodes[3]
    create_sharded(sender, t)
    insert_rows(sender, f"{t}_all", 0, 10)
    time.sleep(1)
    sender.kill()
    insert_rows(other, f"{t}_all", 0, 10)
    assert count(other, f"{t}_all") == 20


def test_matching_can_be_switched_off_for_a_statement_or_a_table(cluster, t):
    node = cluster.nodes[0]
    create_replicated([node], t)
    for _ in range(2):
        insert_rows(node, t, 0, 1, insert_deduplication_token="a", insert_deduplicate=0)
    node.query(f"ALTER TABLE {t} MODIFY SETTING replicated_deduplication_window = 0")
    for _ in range(2):
        insert_rows(node, t, 0, 1, insert_deduplication_token="b")
    assert count(node, t) == 4


def test_a_commit_that_lands_after_its_query_was_killed_is_stored_once(cluster, t):
    first, second = cluster.nodes[:2]
    create_replicated([first, second], t)
    cluster.zookeeper.pause()
    try:
        with pytest.raises(QueryError, match="Code: 159"):
            insert_rows(first, t, 0, 50000, max_execution_time=1)
    finally:
        cluster.zookeeper.resume()
    eventually(lambda: insert_rows(second, t, 0, 50000), None)
    assert [count(first, t), count(second, t)] == [50000, 50000]


def test_twenty_clients_that_never_pause_leave_few_parts(cluster, t):
    pair = cluster.nodes[:2]
    create_replicated(pair, t)

    def write(index):
        client, most = pair[index % 2].client(), 0
        for batch in range(40):
            insert_rows(client, t, (index * 40 + batch) * 3, 3)
            most = max(most, len(parts(pair[0], t))) if index == 0 else most
        return most

    with ThreadPoolExecutor(20) as pool:
        assert max(pool.map(write, range(20))) < 200
    assert pair[1].query(f"SELECT count(), uniqExact(id) FROM {t}") == "2400\t2400"
    eventually(lambda: len(parts(pair[0], t)) < 20, True)


def test_rows_for_a_shard_that_is_down_come_with_a_notice_or_on_request_an_error(cluster, t):
    sender, target = cluster.nodes[0], cluster.nodes[2]
    create_sharded(sender, t, "weighted", replicated=False)
    target.kill()
    client = sender.client()
    client.query(f"INSERT INTO {t}_all (id) VALUES (10)")
    assert "shard 2" in client.notices
    with pytest.raises(QueryError, match="Shard 2"):
        sender.query(f"INSERT INTO {t}_all (id) VALUES (11)", distributed_foreground_insert=1)

    sender.query(f"SYSTEM STOP DISTRIBUTED SENDS {t}_all")
    target.start()
    time.sleep(1)
    assert (count(target, t), spool(sender, t)) == (0, "1")
    sender.query(f"SYSTEM FLUSH DISTRIBUTED {t}_all")
    assert (count(target, t), spool(sender, t)) == (1, "0")


def test_a_missing_or_cut_spool_file_is_reported_and_holds_up_nothing(cluster, t):
    sender, target = cluster.nodes[0], cluster.nodes[2]
    create_sharded(sender, t, "weighted", replicated=False)
    target.kill()
    for row in range(10, 15):
        insert_rows(sender, f"{t}_all", row, 1)
    files = sorted(Path(spool(sender, t, "data_path")).glob("*.bin"), key=lambda file: int(file.stem))
    sender.kill()
    files[1].unlink()
    files[3].write_bytes(files[3].read_bytes()[:-9])
    cluster.start()
    eventually(lambda: target.query(f"SELECT id FROM {t} ORDER BY id").split(), ["10", "12", "14"])
    eventually(lambda: spool(sender, t, "data_files, broken_data_files"), "0\t2")
    assert count(sender, f"{t}_all") == 3


def test_a_spool_file_that_is_sent_again_after_any_delay_is_stored_once(cluster, t):
    sender, target = cluster.nodes[0], cluster.nodes[2]
    create_sharded(sender, t, "weighted", replicated=False)
    target.query(f"ALTER TABLE {t} MODIFY SETTING replicated_deduplication_window = 1")
    target.kill()
    for _ in range(2):
        insert_rows(sender, f"{t}_all", 10, 1)
    files = {file: file.read_bytes() for file in Path(spool(sender, t, "data_path")).iterdir()}
    sender.kill()
    cluster.start()
    assert count(sender, f"{t}_all") == 2
    client = target.client()
    for row in range(300):
        insert_rows(client, t, 100 + row, 1)
    sender.kill()
    for file, contents in files.items():
        file.write_bytes(contents)
    sender.start()
    assert count(sender, f"{t}_all") == 302


def test_a_full_spool_refuses_inserts(cluster, t):
    sender, target = cluster.nodes[0], cluster.nodes[2]
    engine = f"Distributed(weighted, default, {t}, id) SETTINGS bytes_to_throw_insert = 5000"
    sender.query(f"CREATE TABLE {t}_all {COLUMNS} ENGINE = {engine}")
    target.kill()
    with pytest.raises(QueryError, match="bytes_to_throw_insert"):
        for _ in range(20):
            insert_rows(sender, f"{t}_all", 10, 5)
    assert 0 < int(spool(sender, t, "sum(data_compressed_bytes)")) < 5200


@pytest.mark.parametrize("replicated", [False, True])
def test_without_internal_replication_a_replica_that_was_down_gets_its_rows_once(cluster, t, replicated):
    sender, away = cluster.nodes[0], cluster.nodes[3]
    create_sharded(sender, t, "fanout", replicated=replicated)
    away.kill()
    insert_rows(sender, f"{t}_all", 0, 10)
    assert count(sender, f"{t}_all") == 10
    away.start()
    eventually(lambda: spool(sender, t), "0")
    assert [count(node, t) for node in cluster.nodes] == [5, 5, 5, 5]


def test_an_insert_passes_over_a_replica_that_hangs(cluster, t):
    sender, hung = cluster.nodes[0], cluster.nodes[2]
    create_sharded(sender, t)
    hung.pause()
    try:
        insert_rows(sender, f"{t}_all", 0, 10, load_balancing="in_order", distributed_foreground_insert=1)
    finally:
        hung.resume()
    time.sleep(1)  # it now reads the request that was given up on
    assert count(sender, f"{t}_all") == 10


def test_rows_pass_through_a_query_by_input(cluster, t):
    node = cluster.nodes[0]
    create_sharded(node, t)
    insert = f"INSERT INTO {t}_all (id, note) SELECT n * 2, upper(s) FROM input('s String, n UInt8') WHERE n > 0"
    node.query(f"{insert} FORMAT CSV", b"a,1\nb,0\nc,2\n")
    node.query(f"{insert} FORMAT Values ('d', 1 + 2)")
    with clickhouse_driver.Client(HOST, node.tcp_port) as client:
        client.execute(f"{insert} FORMAT Native", [("e", 4)])
    # The query has what it needs long before the mistake.
    with pytest.raises(QueryError, match="CANNOT_PARSE"):
        node.query(f"{insert} LIMIT 1 FORMAT CSV", b"f,5\n" * 300_000 + b"g,x\n")
    assert node.query(f"SELECT id, note FROM {t}_all ORDER BY id FORMAT Values") == "(2,'A'),(4,'C'),(6,'D'),(8,'E')"
    for sql in ["SELECT * FROM input('n UInt8')", f"{insert} UNION ALL SELECT 1, s FROM input('s String') FORMAT CSV"]:
        with pytest.raises(QueryError, match="INVALID_USAGE_OF_INPUT"):
            node.query(sql)


@pytest.mark.parametrize("function", ["cluster(main, default.{t}, id)", "remote('{0},{2}', default, {t}, id + 0)"])
def test_rows_go_to_the_shards_that_a_function_names(cluster, t, function):
    nodes = cluster.nodes
    create_sharded(nodes[0], t, columns="(id UInt32, note String DEFAULT 'none', twice UInt64 MATERIALIZED id * 2)")
    call = function.format(*(f"{HOST}:{node.tcp_port}" for node in nodes), t=t)
    insert = f"INSERT INTO FUNCTION {call}"
    nodes[1].query(f"{insert} (id) SELECT number FROM numbers(2)")
    nodes[1].query(f"{insert} FORMAT JSONEachRow", b'{"id": 2, "note": "two"} {"id": 3}')
    with pytest.raises(QueryError, match="CANNOT_PARSE"):
        nodes[1].query(f"{insert} FORMAT CSV", b"4,four\n" * 300_000 + b"x,y\n")
    with pytest.raises(QueryError, match="no sharding key"):
        nodes[1].query(f"{insert.rpartition(',')[0]}) (id) VALUES (5)")
    shards = [nodes[n].query(f"SELECT *, twice FROM {t} ORDER BY id FORMAT Values") for n in (1, 3)]
    assert shards == ["(0,'none',0),(2,'two',4)", "(1,'none',2),(3,'none',6)"]
    for node in nodes[2:]:
        node.kill()
    with pytest.raises(QueryError, match="NETWORK_ERROR"):
        nodes[1].query(f"{insert} (id) VALUES (7)")


def test_an_ephemeral_column_reaches_the_shards(cluster, t):
    node = cluster.nodes[0]
    create_sharded(node, t, columns="(id UInt32, raw String EPHEMERAL 'x', loud String MATERIALIZED upper(raw))")
    rows = b'{"id": 0, "raw": "a"} {"id": 1, "raw": "b"} {"id": 3}'
    node.query(f"INSERT INTO {t}_all (id, raw) FORMAT JSONEachRow", rows)
    assert node.query(f"SELECT loud FROM {t}_all ORDER BY id").split() == ["A", "B", "X"]


def test_a_tuple_whose_csv_fields_are_all_empty_gets_its_columns_default(cluster, t):
    node = cluster.nodes[0]
    node.query(f"CREATE TABLE {t} (a Int8, b Tuple(Int8, Int8) DEFAULT (7, 8)) ENGINE = MergeTree ORDER BY a")
    node.query(f"INSERT INTO {t} FORMAT CSV", b"1,,\n2,3,\n3,4,5\n")
    assert node.query(f"SELECT b FROM {t} ORDER BY a") == "(7,8)\n(3,0)\n(4,5)"
