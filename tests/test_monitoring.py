import json
import re
import struct
import subprocess
import urllib.error
import urllib.request

import pytest
from prometheus_client.parser import text_string_to_metric_families

from harness.cluster import ENGINE, HOST, Cluster, eventually, free_port
from harness.tables import replica_state

LOGGER = "<logger><level>debug</level><formatting><type>json</type></formatting></logger>"
LOBBY = "<allow_databases><database>lobby</database></allow_databases>"
ALONE = "<remote_servers><alone><node><host>127.0.0.1</host><port>{port}</port></node></alone></remote_servers>"
GUEST = f"<users><guest><password>word</password>{LOBBY}</guest></users>"


@pytest.fixture(scope="module")
def _running():
    running = Cluster()
    for node in running.nodes:
        node.prometheus_port = free_port()
        prometheus = f"<prometheus><endpoint>/scrape</endpoint><port>{node.prometheus_port}</port></prometheus>"
        node.configure("config.d/monitoring.xml", LOGGER + prometheus)
        node.configure("users.d/guest.xml", GUEST)
    with running:
        yield running


def status(node, *flags):
    command = [ENGINE, "status", "--host", HOST, "--port", str(node.tcp_port), "--cluster", "main", *flags]
    done = subprocess.run(command, capture_output=True, text=True)
    return done.returncode, done.stdout + done.stderr


def health(node, columns, **login):
    sql = f"SELECT {columns} FROM system.cluster_health WHERE cluster = 'main' ORDER BY shard_num, replica_num"
    return node.query(sql, **login).split("\n")


def scrape(url):
    text = urllib.request.urlopen(url).read().decode()
    return {family.name: family.samples[0].value for family in text_string_to_metric_families(text)}


@pytest.fixture
def table(cluster, t):
    first = cluster.nodes[0]
    first.query(
        f"CREATE TABLE {t} ON CLUSTER main (n UInt64) "
        f"ENGINE = ReplicatedMergeTree('/tables/{{shard}}/{t}', '{{replica}}') ORDER BY n"
    )
    first.query(f"CREATE TABLE {t}_all ON CLUSTER main AS {t} ENGINE = Distributed(main, default, {t}, n % 4 = 0)")
    first.query(f"INSERT INTO {t}_all SELECT number FROM numbers(1000)", query_id=f"{t}-insert")
    yield t
    cluster.start()
    for name in (f"{t}_all", t):
        first.query(f"DROP TABLE {name} ON CLUSTER main")


def test_health_shows_each_replica_with_its_rows_and_one_leader_a_shard(cluster, table):
    eventually(
        lambda: health(cluster.nodes[2], "is_healthy, rows, is_local"), ["1\t750\t0"] * 2 + ["1\t250\t1", "1\t250\t0"]
    )
    eventually(lambda: sorted(health(cluster.nodes[0], "shard_num, led_tables")), ["1\t0", "1\t1", "2\t0", "2\t1"])
    code, text = status(cluster.nodes[0])
    assert code == 0 and text.count(" ok ") == 4 and "Everything is healthy" in text


def test_health_counts_only_the_databases_that_the_user_may_use(cluster, table):
    assert (
        health(cluster.nodes[0], "answers, rows, replicated_tables", user="guest", password="word") == ["1\t0\t0"] * 4
    )


def test_status_explains_a_lost_shard_and_its_spool_until_it_is_back(cluster, table):
    first = cluster.nodes[0]
    cluster.nodes[2].kill()
    code, text = status(first)
    assert code == 1 and text.count("DOWN") == 1 and "one copy fewer" in text and "What to do: Start it" in text
    eventually(lambda: replica_state(cluster.nodes[3], table, "active_replicas"), "1")
    assert first.query("SELECT uniqExact(address) FROM system.cluster_health WHERE NOT is_healthy") == "1"

    cluster.nodes[3].kill()
    first.query(f"INSERT INTO {table}_all VALUES (4)")
    eventually(lambda: "1 insert that another shard has not taken" in status(first)[1], True)
    assert status(first)[1].count("Do not wipe its disk") == 2

    cluster.start()
    eventually(lambda: status(first)[0], 0)
    assert health(first, "spooled_inserts") == ["0"] * 4


def test_status_shows_pending_work_and_the_loss_of_zookeeper(cluster, table):
    first, second = cluster.nodes[:2]
    second.query(f"SYSTEM STOP MERGES {table}")
    first.query(f"ALTER TABLE {table} DELETE WHERE n = 1")
    eventually(lambda: f"Mutating 1 part of default.{table}: DELETE WHERE n = 1" in status(first)[1], True)
    cluster.zookeeper.kill()
    eventually(lambda: status(first)[1].count("not connected to ZooKeeper"), 4)
    cluster.start()
    eventually(lambda: status(first)[0], 0)


@pytest.mark.parametrize(
    ("disk_mib", "free_mib", "is_full"), [(250_000, 9000, False), (250_000, 200, True), (1000, 200, False)]
)
def test_a_disk_is_nearly_full_only_if_the_node_may_need_what_is_left(disk_mib, free_mib, is_full):
    # The start of a `struct statfs`: its type, block size, blocks, free blocks and available blocks.
    figures = struct.pack("5Q", 0, 4096, *(256 * mib for mib in (disk_mib, free_mib, free_mib))).hex()
    options = f"-D -f --seccomp-bpf -qq -e trace=statfs -e inject=statfs:poke_exit=@arg2={figures}"
    single = Cluster(size=1)
    (node,) = single.nodes
    node.command = ["strace", *options.split(), *node.command]
    node.configure("config.d/alone.xml", ALONE.format(port=node.tcp_port))
    with single:
        problems = node.query("SELECT free_bytes, problems FROM system.cluster_health WHERE cluster = 'alone'")
        assert problems.startswith(f"{free_mib << 20}\t") and ("MiB free" in problems) == is_full


def test_status_fails_clearly_when_it_cannot_ask(cluster):
    code, text = status(cluster.nodes[0], "--password", "wrong")
    assert code == 1 and "Authentication failed" in text


def test_metrics_count_what_happened_and_agree_everywhere(cluster, table):
    node = cluster.nodes[0]
    url = f"http://{HOST}:{node.prometheus_port}/scrape"
    before = scrape(url)
    node.query(f"INSERT INTO {table} VALUES (1), (2), (3)")
    node.query(f"OPTIMIZE TABLE {table} FINAL")
    with pytest.raises(Exception, match="Unknown|unknown"):
        node.query("SELECT nothing")

    def grown(name):
        return scrape(url)[f"ClickHouseProfileEvents_{name}"] - before[f"ClickHouseProfileEvents_{name}"]

    eventually(lambda: [grown(name) for name in ("InsertedRows", "FailedSelectQuery", "MergedRows")], [3, 1, 753])
    rows = "TotalRowsOfMergeTreeTables"
    assert scrape(f"http://{HOST}:{node.http_port}/metrics")[f"ClickHouseAsyncMetrics_{rows}"] == 753
    assert node.query(f"SELECT value FROM system.asynchronous_metrics WHERE metric = '{rows}'") == "753"
    assert node.query("SELECT value FROM system.metrics WHERE metric = 'ZooKeeperSession'") == "1"
    assert (
        float(node.query("SELECT value FROM system.events WHERE event = 'Merge'"))
        == scrape(url)["ClickHouseProfileEvents_Merge"]
    )


def test_the_metrics_port_runs_no_statement_and_the_http_port_checks_the_login(cluster):
    node = cluster.nodes[0]
    for url, code in [(f"{node.prometheus_port}/?query=SELECT+1", 404), (f"{node.http_port}/metrics?password=no", 403)]:
        with pytest.raises(urllib.error.HTTPError) as refused:
            scrape(f"http://{HOST}:{url}")
        assert refused.value.code == code


def test_logs_carry_the_query_id_to_other_nodes(cluster, table):
    def messages(nodes, query_id):
        lines = [line for node in nodes for line in (node.folder / "output.log").read_text().splitlines()]
        return [
            entry["message"] for entry in map(json.loads, lines) if entry.get("span", {}).get("query_id") == query_id
        ]

    odd = 'with "quotes"\nand a line'
    cluster.nodes[0].query(f"SELECT sum(n) FROM {table}_all", query_id=odd)
    cluster.nodes[0].query(f"TRUNCATE TABLE {table} ON CLUSTER main", query_id="ddl")
    eventually(lambda: messages(cluster.nodes[2:], odd), ["Finished a task"])
    eventually(lambda: messages(cluster.nodes[2:], f"{table}-insert"), ["Finished"])
    eventually(lambda: "Finished" in messages(cluster.nodes[2:], "ddl"), True)


def test_explain_analyze_gives_the_rows_of_each_operator_on_each_shard(cluster, table):
    text = cluster.nodes[0].query(
        f"EXPLAIN ANALYZE SELECT n % 3 AS k, count() FROM {table}_all WHERE n < 100 GROUP BY k"
    )
    steps = re.findall(r"^ *(Result|Shard \d|Scan).*\[(\d+) rows, [\d.]+ ms\]$", text, re.MULTILINE)
    assert steps == [("Result", "3"), ("Shard 1", "3"), ("Scan", "75"), ("Shard 2", "3"), ("Scan", "25")], text
    assert text.splitlines()[-1].startswith("Read 1000 rows in ")
