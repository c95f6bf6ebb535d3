"""ZooKeeper, a shard or a replica goes away."""

import shutil
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.cluster import Cluster, QueryError, eventually
from harness.tables import count, create_replicated, create_sharded, insert_rows, stored

SESSION_TIMEOUT = 6


def with_notices(node, sql):
    """The answer and the reply's notices."""
    link = node.client().link
    link.request("POST", "/?skip_unavailable_shards=1", sql)
    reply = link.getresponse()
    notices = [value for name, value in reply.getheaders() if "notice" in name.lower()]
    return reply.read().decode().strip(), " ".join(notices)


def test_writes_resume_by_themselves_after_every_session_has_expired(cluster, t):
    node = cluster.nodes[0]
    create_sharded(node, t)
    insert_rows(node, f"{t}_all", 0, 10)
    cluster.zookeeper.pause()
    time.sleep(2 * SESSION_TIMEOUT)
    cluster.zookeeper.resume()
    for index, each in enumerate(cluster.nodes, 1):
        eventually(lambda: insert_rows(each, f"{t}_all", index * 10, 10, insert_deduplication_token=index), None)
    eventually(lambda: node.query(f"SELECT count(), uniqExact(id) FROM {t}_all"), "50\t50")
    node.query(f"DROP TABLE {t} ON CLUSTER main")


def test_an_emptied_zookeeper_costs_no_data_and_restore_replica_mends_it():
    with Cluster(size=2) as pair:
        first, second = pair.nodes
        create_replicated(pair.nodes, "t")
        first.query("CREATE DATABASE before ON CLUSTER pair")
        insert_rows(first, "t", 0, 10)
        eventually(lambda: stored(second, "t"), 10)
        pair.zookeeper.kill()
        shutil.rmtree(pair.zookeeper.folder / "data")
        pair.zookeeper.start()
        for node in pair.nodes:
            eventually(lambda: node.query("SELECT count() > 0 FROM system.zookeeper WHERE path = '/'"), "1")
        with pytest.raises(QueryError, match="SYSTEM RESTORE REPLICA"):
            insert_rows(first, "t", 10, 10, insert_deduplication_token="next")
        assert [stored(node, "t") for node in pair.nodes] == [10, 10]

        for node in pair.nodes:
            eventually(lambda: node.query("SYSTEM RESTORE REPLICA t"), "")
        insert_rows(second, "t", 10, 10, insert_deduplication_token="next")
        assert [count(node, "t") for node in pair.nodes] == [20, 20]
        first.query("CREATE DATABASE after ON CLUSTER pair")


def test_a_shard_that_is_down_fails_the_query_or_is_named_as_skipped(cluster, t):
    node = cluster.nodes[0]
    create_sharded(node, t)
    insert_rows(node, f"{t}_all", 0, 10)
    for down in cluster.nodes[2:]:
        down.kill()
    with pytest.raises(QueryError):
        count(node, f"{t}_all")
    answer, notices = with_notices(node, f"SELECT count() FROM {t}_all")
    assert answer == "5" and "hard 2" in notices
    logged = f"SELECT notices FROM system.query_log WHERE query = 'SELECT count() FROM {t}_all' AND notEmpty(notices)"
    eventually(lambda: "hard 2" in node.query(logged), True, seconds=5)


def test_with_every_shard_skipped_a_count_is_zero_or_an_error_but_never_no_row(cluster, t):
    asker = cluster.nodes[2]
    create_sharded(cluster.nodes[0], t, "pair")
    asker.query(f"CREATE TABLE {t}_all (id UInt32) ENGINE = Distributed(pair, default, {t})")
    for down in cluster.nodes[:2]:
        down.kill()
    answer, notices = with_notices(asker, f"SELECT count() FROM {t}_all")
    assert answer.startswith("Code: ") or (answer == "0" and "hard 1" in notices)


@pytest.mark.parametrize("fault", ["kill", "pause"])
def test_another_replica_takes_over_from_one_that_fails_before_its_first_row(cluster, t, fault):
    first, asker = cluster.nodes[0], cluster.nodes[2]
    create_sharded(first, t, "pair")
    insert_rows(first, t, 0, 4)
    asker.kill()  # error counts start from zero
    asker.start()
    asker.query(f"CREATE TABLE {t}_all (id UInt32) ENGINE = Distributed(pair, default, {t})")
    slow = f"SELECT id % 2 AS k, count() FROM {t}_all WHERE sleepEachRow(0.5) * id = 0 GROUP BY k ORDER BY k"
    with ThreadPoolExecutor() as pool:
        answer = pool.submit(asker.query, slow, load_balancing="in_order")
        time.sleep(0.7)
        assert not answer.done()
        getattr(first, fault)()
        try:
            assert answer.result(timeout=30) == "0\t2\n1\t2"
        finally:
            first.kill()
