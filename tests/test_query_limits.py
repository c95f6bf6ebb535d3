"""How much a query reads, and what it does when its rows exceed the memory limit."""

import json

import pytest

from harness.cluster import QueryError, eventually
from harness.tables import create_sharded

MEGABYTE = 1 << 20


def answer_and_rows_read(node, sql, **settings):
    client = node.client()
    return client.query(sql, wait_end_of_query=1, **settings), int(json.loads(client.summary)["read_rows"])


def fill(node, t, rows):
    create_sharded(node, t, "wide", "rand()", "(id UInt64, text String)", replicated=False)
    node.query(f"INSERT INTO {t}_all SELECT number, repeat(toString(number), 12) FROM numbers({rows})")


@pytest.mark.parametrize("broadcast_bytes", [MEGABYTE, 0], ids=["broadcast", "shuffled"])
@pytest.mark.parametrize(
    "query",
    [
        "SELECT count() FROM {t} WHERE id + 1 IN (SELECT id * 2 FROM {t})",
        "SELECT count() FROM {t} WHERE id + 1 GLOBAL IN (SELECT id * 2 FROM {t})",
        "SELECT count() FROM {t} AS a JOIN {t} AS b ON a.id + 1 = b.id * 2",
    ],
    ids=["in", "global-in", "join"],
)
def test_each_side_reads_each_of_four_shards_once(cluster, t, query, broadcast_bytes):
    fill(cluster.nodes[0], t, 4000)
    sql = query.format(t=f"{t}_all")
    assert answer_and_rows_read(cluster.nodes[0], sql, max_bytes_to_broadcast=broadcast_bytes) == ("2000", 8000)


def test_a_join_whose_smaller_side_exceeds_any_nodes_memory(cluster, t):
    rows, limit = 600_000, 8 * MEGABYTE
    fill(cluster.nodes[0], t, rows)
    text_bytes = int(cluster.nodes[0].query(f"SELECT sum(length(text)) FROM {t}_all"))
    assert text_bytes > 4 * limit, "even a shard's share must not fit"
    join = f"SELECT count(), sum(length(b.text)) FROM {t}_all AS a JOIN {t}_all AS b ON a.text = b.text"
    assert cluster.nodes[1].query(join, max_memory_usage=limit) == f"{rows}\t{text_bytes}"
    with pytest.raises(QueryError, match="MEMORY_LIMIT_EXCEEDED"):
        cluster.nodes[1].query(f"SELECT length(groupArray(text)) FROM {t}_all", max_memory_usage=limit)


def test_the_primary_index_and_the_minima_and_maxima_spare_reading(cluster, t):
    node = cluster.nodes[0]
    node.query(f"CREATE TABLE {t} (key UInt32, rising UInt32, other UInt8) ENGINE = MergeTree ORDER BY key")
    node.query(f"INSERT INTO {t} SELECT number, number * 2, number % 7 FROM numbers(200000)")
    for condition in ["key = 70000", "key IN (SELECT 70000)", "rising = 140000"]:
        answer, read = answer_and_rows_read(node, f"SELECT sum(other + 1) FROM {t} WHERE {condition}")
        assert (answer, read <= 8193) == ("1", True), condition
    assert answer_and_rows_read(node, f"SELECT count() FROM {t} WHERE other = 1")[1] == 200000


def test_a_small_right_side_prunes_the_left_on_every_shard(cluster, t):
    fill(cluster.nodes[0], t, 400_000)
    sql = f"SELECT count() FROM {t}_all JOIN (SELECT id FROM {t}_all WHERE id = 7) AS few USING (id)"
    answer, read = answer_and_rows_read(cluster.nodes[0], sql)
    assert (answer, read <= 8 * 8192) == ("1", True)


def test_explain_shows_what_runs_on_the_shards(cluster, t):
    fill(cluster.nodes[0], t, 1)
    plan = cluster.nodes[0].query(f"EXPLAIN SELECT text, count() FROM {t}_all WHERE id > 5 GROUP BY text")
    operators = [line.split()[0] for line in plan.split("\n")]
    assert operators == ["Aggregate", "Gather", "Partial", "Filter", "Scan"]


def test_a_killed_query_stops_on_every_shard(cluster, t):
    node, shard = cluster.nodes[0], cluster.nodes[3]
    fill(node, t, 100_000)
    endless = f"SELECT sum(cityHash64(a.id, b.id)) FROM {t}_all AS a CROSS JOIN {t}_all AS b"
    before = shard.cpu_seconds()
    with pytest.raises(QueryError, match="TIMEOUT_EXCEEDED"):
        node.query(endless, max_execution_time=2)
    assert shard.cpu_seconds() > before
    eventually(shard.is_idle, True, seconds=15)
