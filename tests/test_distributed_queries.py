"""Queries over Distributed tables: answers that have gone wrong in ClickHouse, and which nodes are asked."""

import http.client
import re

import pytest

from harness.cluster import HOST, QueryError
from harness.tables import count, create_sharded, insert_rows

SALES = "(id UInt32, buyer UInt32, price Int64, returned Nullable(UInt8))"


@pytest.fixture
def shards(cluster):
    """A replica of each shard of `main`."""
    return cluster.nodes[0], cluster.nodes[2]


@pytest.fixture
def sales(shards, t):
    """Ids 0 to 39, sharded by id. Each of eight buyers has rows on both shards."""
    create_sharded(shards[0], t, columns=SALES)
    returned = "if(number % 3 = 0, NULL, number % 3 - 1)"
    shards[0].query(f"INSERT INTO {t}_all SELECT number, intDiv(number, 2) % 8, number, {returned} FROM numbers(40)")
    return f"{t}_all"


def answer(cluster, sql, **settings):
    """The one answer that every node gives, whether right sides are broadcast or shuffled."""
    limits = [{}, {"max_bytes_to_broadcast": 0}]
    (only,) = {node.query(sql, **limit, **settings) for node in cluster.nodes for limit in limits}
    return only


def test_in_finds_its_matches_on_other_shards_unless_told_to_stay_local(cluster, sales, t):
    create_sharded(cluster.nodes[0], f"{t}_buyers", columns="(id UInt32)")
    cluster.nodes[0].query(f"INSERT INTO {t}_buyers_all VALUES (1)")
    total = f"SELECT sum(price) FROM {sales} WHERE buyer {{}} (SELECT id FROM {t}_buyers_all)"
    assert answer(cluster, total.format("IN")) == answer(cluster, total.format("GLOBAL IN")) == "111"
    assert answer(cluster, total.format("IN"), distributed_product_mode="local") == "57"
    assert answer(cluster, total.format("GLOBAL IN"), distributed_product_mode="local") == "111"


def test_a_global_join_with_a_filter_on_its_key_keeps_its_row_beside_an_empty_shard(cluster, t):
    for table in (t, f"{t}_buyers"):
        create_sharded(cluster.nodes[0], table, columns="(id UInt32)")
        cluster.nodes[0].query(f"INSERT INTO {table}_all VALUES (7)")
    join = f"SELECT s.id, b.id FROM {t}_all AS s GLOBAL JOIN {t}_buyers_all AS b ON s.id = b.id"
    for key in ["s.id", "b.id"] * 3:
        assert answer(cluster, f"{join} WHERE {key} = 7") == "7\t7"


def test_groups_from_a_subquery_are_filtered_by_in_over_the_same_table(cluster, sales):
    groups = f"SELECT buyer, count() AS n FROM {sales} GROUP BY buyer"
    sql = f"SELECT * FROM ({groups}) WHERE buyer IN (SELECT buyer FROM {sales} WHERE id IN (7, 8)) ORDER BY buyer"
    assert answer(cluster, sql) == "3\t6\n4\t4"


def test_distinct_with_a_limit_finds_rare_values_among_a_million_equal_ones(cluster, t):
    create_sharded(cluster.nodes[0], t, key="rand()", columns="(id UInt32, kind UInt8)")
    rare = "if(number % 200000 = 199999, intDiv(number, 200000) + 1, 0)"
    cluster.nodes[0].query(f"INSERT INTO {t}_all SELECT number, {rare} FROM numbers(1000005)")
    for node in cluster.nodes * 2:
        assert sorted(node.query(f"SELECT DISTINCT kind FROM {t}_all LIMIT 10").split()) == list("012345")


def test_an_offset_is_taken_once(cluster, sales):
    for node in cluster.nodes:
        assert len(set(node.query(f"SELECT id FROM {sales} OFFSET 3").split())) == 37
    assert answer(cluster, f"SELECT id FROM {sales} ORDER BY id OFFSET 3").split() == [str(i) for i in range(3, 40)]


def test_limit_by_comes_before_the_limit(cluster, sales):
    sql = f"SELECT buyer, id FROM {sales} ORDER BY buyer, id DESC LIMIT 1 BY buyer LIMIT 5"
    assert answer(cluster, sql) == "0\t33\n1\t35\n2\t37\n3\t39\n4\t25"


@pytest.mark.parametrize("trusts_key", [0, 1])
@pytest.mark.parametrize("kind", ["TOTALS", "ROLLUP", "CUBE"])
def test_grouping_by_the_sharding_key_gives_one_total(cluster, sales, kind, trusts_key):
    sql = f"SELECT id, count() AS n FROM {sales} WHERE id IN (1, 2, 3) GROUP BY id WITH {kind} ORDER BY n, id"
    rows = answer(cluster, sql, optimize_skip_unused_shards=trusts_key).split("\n")
    assert [row for row in rows if row] == ["1\t1", "2\t1", "3\t1", "0\t3"]


def test_sum_if_under_a_nullable_condition_has_one_tables_value_and_type(cluster, sales, t):
    cluster.nodes[0].query(f"CREATE TABLE {t}_one ENGINE = Log AS SELECT * FROM {sales}")
    sql = (
        "SELECT sumIf(price, returned = 1) AS s, sumIf(price, returned = 9) AS none FROM {} FORMAT TSVWithNamesAndTypes"
    )
    expected = "s\tnone\nInt64\tInt64\n260\t0"
    assert answer(cluster, sql.format(sales)) == cluster.nodes[0].query(sql.format(f"{t}_one")) == expected


def test_final_works_within_each_shard(cluster, shards, t):
    engine = "ReplicatedReplacingMergeTree(version) ORDER BY id"
    shards[0].query(f"CREATE TABLE {t} ON CLUSTER main (id UInt32, version UInt8) ENGINE = {engine}")
    shards[0].query(f"CREATE TABLE {t}_all ON CLUSTER main AS {t} ENGINE = Distributed(main, default, {t})")
    for version, node in enumerate(shards * 2):
        node.query(f"INSERT INTO {t} VALUES (1, {version})")
    assert answer(cluster, f"SELECT * FROM {t}_all FINAL ORDER BY version") == "1\t2\n1\t3"


def test_queries_stay_right_after_a_shard_is_added(cluster, t):
    node = cluster.nodes[0]
    node.query(f"CREATE TABLE {t} ON CLUSTER wide (id UInt32) ENGINE = MergeTree ORDER BY id")
    for size in (2, 3):
        members = [f"<node><host>{HOST}</host><port>{each.tcp_port}</port></node>" for each in cluster.nodes[:size]]
        for each in cluster.nodes:
            each.reconfigure(
                "config.d/growing.xml", f"<remote_servers><growing>{''.join(members)}</growing></remote_servers>"
            )
        engine = f"Distributed(growing, default, {t}, id)"
        node.query(f"CREATE TABLE IF NOT EXISTS {t}_all ON CLUSTER wide AS {t} ENGINE = {engine}")
        node.query(f"INSERT INTO {t}_all SELECT number FROM numbers(6)")
    for sql, expected in [
        ("SELECT _shard_num FROM {0} WHERE id = 5 ORDER BY 1", "2\n3"),
        ("SELECT count(), min(n) FROM (SELECT count() AS n FROM {0} GROUP BY id)", "6\t2"),
        ("SELECT count() FROM (SELECT DISTINCT id FROM {0})", "6"),
        ("SELECT count() FROM (SELECT id FROM {0} LIMIT 1 BY id)", "6"),
        ("SELECT count() FROM {0} AS a JOIN {0} AS b USING (id)", "24"),
    ]:
        assert answer(cluster, sql.format(f"{t}_all")) == expected, sql


def test_on_request_only_the_shards_that_the_key_allows_are_asked(cluster, sales):
    node = cluster.nodes[0]
    for down in cluster.nodes[2:]:
        down.kill()
    for condition, expected in [("id = 2", 1), ("id IN (2, 4) OR id = 6", 3), ("id = 2 AND id = 3", 0)]:
        assert count(node, f"{sales} WHERE {condition}", optimize_skip_unused_shards=1) == expected
    for condition, trusts_key in [("id = 2", 0), ("id IN (2, 3)", 1), ("id = 2 OR buyer = 1", 1), ("id != 3", 1)]:
        with pytest.raises(QueryError, match="Shard 2"):
            count(node, f"{sales} WHERE {condition}", optimize_skip_unused_shards=trusts_key)


def test_a_node_asks_itself_unless_told_not_to(cluster, t):
    node = cluster.nodes[1]
    for each in cluster.nodes[:2]:
        each.query(f"CREATE TABLE {t} ENGINE = Log AS SELECT '{each.replica}' AS name")
    node.kill()  # error counts start from zero
    node.start()
    sql = f"SELECT name FROM cluster(pair, default, {t}) SETTINGS load_balancing = 'in_order'"
    assert [node.query(sql), node.query(sql, prefer_localhost_replica=0)] == ["ch6", "ch5"]


@pytest.mark.parametrize("source", ["cluster(main, default, {t})", "remote('{host}:{{{ports}}}', default, {t})"])
def test_table_functions_number_their_shards(cluster, shards, sales, t, source):
    source = source.format(t=t, host=HOST, ports=",".join(str(node.tcp_port) for node in shards))
    assert answer(cluster, f"SELECT _shard_num, min(id) FROM {source} GROUP BY 1 ORDER BY 1") == "1\t0\n2\t1"
    assert answer(cluster, f"SELECT * FROM {source} WHERE _shard_num = 2 AND id < 2") == "1\t0\t1\t0"


def test_a_replica_that_dies_after_sending_rows_fails_the_query(cluster, t):
    first, asker = cluster.nodes[0], cluster.nodes[2]
    create_sharded(first, t, "pair")
    insert_rows(first, t, 0, 1000)
    asker.kill()  # error counts start from zero
    asker.start()
    endless = f"SELECT id, number FROM cluster(pair, default, {t}) CROSS JOIN numbers(100000)"
    link = asker.client().link
    link.request("POST", "/?load_balancing=in_order", endless)
    reply = link.getresponse()
    assert reply.status == 200 and reply.read(1000)
    first.kill()
    with pytest.raises(http.client.IncompleteRead) as cut:
        reply.read()
    assert b"Code: 210" in cut.value.partial[-1000:]


def test_rows_are_filtered_before_they_are_shuffled_to_meet_a_set(cluster, t):
    node = cluster.nodes[0]
    create_sharded(node, t)
    insert_rows(node, f"{t}_all", 0, 1000)
    sql = f"SELECT count() FROM {t}_all WHERE id % 100 < 10 AND id IN (SELECT id * 2 FROM {t}_all)"
    assert node.query(sql, max_bytes_to_broadcast=0) == "50"
    steps = node.query(f"EXPLAIN ANALYZE {sql}", max_bytes_to_broadcast=0)
    assert sum(map(int, re.findall(r"Received +\[(\d+) rows", steps))) == 1000 + 100, steps


@pytest.mark.parametrize("tested", [1000, 2_400_000])
def test_a_shuffled_set_gives_the_same_rows_whether_few_or_many_are_tested(cluster, t, tested):
    create_sharded(cluster.nodes[0], t, columns="(id UInt32)")
    cluster.nodes[0].query(f"INSERT INTO {t}_all SELECT number FROM numbers(2400000)")
    members = f"(SELECT id * 3 FROM {t}_all WHERE id % 2 = 0)"
    counts = f"SELECT count() FROM {t}_all WHERE id < {tested} AND id {{}} {members}"
    found, others = (cluster.nodes[0].query(counts.format(test), max_bytes_to_broadcast=0) for test in ("IN", "NOT IN"))
    multiples = len(range(0, tested, 6))
    assert (int(found), int(others)) == (multiples, tested - multiples)
