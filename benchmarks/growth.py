"""What grows faster than its job: the same work at one size and at about ten times that.

usage: scripts/bench growth [DIMENSION...]. Each figure is for one unit of its job, so a growth of 1 is in step with the
job. Times are the servers' CPU milliseconds unless they say otherwise, since those hold up on a busy machine. The last
line is a JSON summary.
"""

from __future__ import annotations

import itertools
import json
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

from harness.cluster import HOST, Cluster, Node, eventually
from harness.tables import replicated_engine, stored

Figures = Iterator[tuple[str, float]]
COLUMNS = "(id UInt64, part UInt32, value UInt32, note String)"
ROWS = "SELECT number + {first}, {part}, cityHash64(number) % 1000, toString(number % 5000) FROM numbers({count})"
# Longer than the pauses in which reports gather, so that what a statement leaves for later is counted.
AFTERMATH_SECONDS = 0.6


def spent(nodes: Sequence[Node]) -> float:
    return 1000 * sum(node.cpu_seconds() for node in nodes if node.child)


def cost(nodes: Sequence[Node], action: Callable[[int], object], runs: int = 1) -> float:
    """Of one run. `action` gets the run's number."""
    time.sleep(AFTERMATH_SECONDS)
    before = spent(nodes)
    for run in range(runs):
        action(run)
    time.sleep(AFTERMATH_SECONDS)
    return (spent(nodes) - before) / runs


def start_up(node: Node, ready: str) -> tuple[float, float]:
    """The CPU and the elapsed milliseconds from a kill until `ready` gives 1."""
    node.kill()
    began = time.perf_counter()
    node.start()
    eventually(lambda: node.query(ready), "1", seconds=300, pause=0.2)
    return spent([node]), 1000 * (time.perf_counter() - began)


def create(nodes: Sequence[Node], layout: str = "ORDER BY id") -> None:
    for node in nodes:
        node.query(f"CREATE TABLE t {COLUMNS} {replicated_engine('t')} {layout}")


def join(node: Node, layout: str = "ORDER BY id") -> None:
    create([node], layout)
    node.query("SYSTEM SYNC REPLICA t")


def merge(node: Node) -> None:
    node.query("SYSTEM START MERGES t")
    node.query("OPTIMIZE TABLE t FINAL")


def one_row(row: int) -> str:
    return f"INSERT INTO t VALUES ({row}, 0, 1, 'note')"


def rows(cluster: Cluster, size: int) -> Figures:
    (node,), millions = cluster.nodes, size / 1e6
    ask = node.client().query
    create([node])
    ask("SYSTEM STOP MERGES t")
    load = f"INSERT INTO t {ROWS.format(first=0, part=0, count=size)}"
    yield "load a million", cost([node], lambda _: ask(load)) / millions
    yield "merge a million", cost([node], lambda _: merge(node)) / millions
    for name, sql in [
        ("group a million into few", "SELECT note, sum(value) FROM t GROUP BY note FORMAT Null"),
        ("group a million into many", "SELECT id * 7 AS k, count() FROM t GROUP BY k FORMAT Null"),
        ("sort a million", "SELECT id FROM t ORDER BY value, id FORMAT Null"),
    ]:
        yield name, cost([node], lambda _: ask(sql), 2) / millions
    yield "key lookup", cost([node], lambda k: ask(f"SELECT * FROM t WHERE id = {k * 4999}"), 200)


def parts(cluster: Cluster, size: int) -> Figures:
    node, ask = cluster.nodes[0], cluster.nodes[0].client().query
    create([node])
    ask("SYSTEM STOP MERGES t")
    for row in range(size - 50):
        ask(one_row(row))
    yield "insert a row", cost([node], lambda k: ask(one_row(size + k)), 50)
    yield "key lookup, for each part", cost([node], lambda k: ask(f"SELECT * FROM t WHERE id = {k}"), 50) / size
    yield "scan a part", cost([node], lambda _: ask("SELECT sum(value) FROM t"), 20) / size
    yield "merge a part", cost([node], lambda _: merge(node)) / size


def partitions(cluster: Cluster, size: int) -> Figures:
    (first, second), ask = cluster.nodes, cluster.nodes[0].client().query
    layout, nodes = "PARTITION BY part ORDER BY id", cluster.nodes
    create([first], layout)

    def fill(hundred: int) -> None:
        ask(f"INSERT INTO t {ROWS.format(first=hundred * 100, part=f'number + {hundred * 100}', count=100)}")

    yield "write a partition", cost(nodes, fill, size // 100) / 100
    yield "fetch a partition", cost(nodes, lambda _: join(second, layout)) / size
    yield "insert a row", cost(nodes, lambda k: ask(one_row(k)), 50)
    yield "read one partition", cost(nodes, lambda k: ask(f"SELECT * FROM t WHERE part = {k + 1}"), 100)
    mutation = "ALTER TABLE t UPDATE value = 0 WHERE 1 SETTINGS mutations_sync = 2"
    yield "mutate a partition", cost(nodes, lambda _: ask(mutation)) / size
    yield "start, for each partition", start_up(second, "SELECT count() > 0 FROM t")[0] / size
    yield "truncate, for each partition", cost(nodes, lambda _: ask("TRUNCATE TABLE t")) / size


def columns(cluster: Cluster, size: int) -> Figures:
    (node,), names = cluster.nodes, [f"c{number}" for number in range(size)]
    ask = node.client().query
    ask(f"CREATE TABLE t (id UInt32, {', '.join(f'{name} UInt32' for name in names)}) ORDER BY id")
    block, row = f"SELECT number, {', '.join(f'number % {n + 2}' for n in range(size))}", ", 1" * size
    yield "load a column", cost([node], lambda _: ask(f"INSERT INTO t {block} FROM numbers(20000)"), 3) / size
    yield "merge a column", cost([node], lambda _: ask("OPTIMIZE TABLE t FINAL")) / size
    yield "read one column", cost([node], lambda _: ask("SELECT sum(c7) FROM t"), 100)
    yield "look up a value", cost([node], lambda k: ask(f"SELECT * FROM t WHERE id = {k}"), 20) / size
    yield "insert a value", cost([node], lambda k: ask(f"INSERT INTO t VALUES ({k}{row})"), 30) / size
    yield "add a column, for each one", cost([node], lambda k: ask(f"ALTER TABLE t ADD COLUMN n{k} UInt8"), 10) / size


def log(cluster: Cluster, size: int) -> Figures:
    (first, second), tokens = cluster.nodes, itertools.count()
    ask = first.client().query
    create([first])

    def insert(row: int) -> None:
        ask(one_row(row), insert_deduplication_token=next(tokens))

    for row in range(size - 300):
        insert(row)
    yield "insert a row", cost([first], insert, 300)
    yield "key lookup", cost([first], lambda k: ask(f"SELECT * FROM t WHERE id = {k}"), 200)
    yield "nodes in ZooKeeper", int(cluster.zookeeper.stats()["Node count"])
    yield "join a new replica", cost([second], lambda _: join(second))
    assert stored(second, "t") == size
    yield "start", start_up(first, "SELECT count() > 0 FROM t")[0]


def tables(cluster: Cluster, size: int) -> Figures:
    """Half are replicated and half plain."""
    (node,), numbers = cluster.nodes, itertools.count()
    ask, empty = node.client().query, node.peak_memory_mb()

    def add(_: int) -> None:
        name = f"t{(number := next(numbers))}"
        ask(f"CREATE TABLE {name} {COLUMNS} {replicated_engine(name) if number % 2 else ''} ORDER BY id")
        ask(f"INSERT INTO {name} VALUES (1, 0, 1, 'note')")

    for number in range(size - 40):
        add(number)
    yield "create and fill a table", cost([node], add, 40)
    yield "memory for a table, KB", 1024 * (node.peak_memory_mb() - empty) / size
    requests = int(cluster.zookeeper.stats()["Received"])
    yield "an idle table, for a minute", cost([node], lambda _: time.sleep(10 - AFTERMATH_SECONDS)) * 6 / size
    yield "idle ZooKeeper requests in 10 s", int(cluster.zookeeper.stats()["Received"]) - requests
    yield "read a table", cost([node], lambda k: ask(f"SELECT * FROM t{k}"), 200)
    yield "list a table", cost([node], lambda _: ask("SHOW TABLES"), 5) / size
    cpu, elapsed = start_up(node, "SELECT countIf(is_readonly) = 0 FROM system.replicas")
    yield from [("start, for each table", cpu / size), ("start, for each table, elapsed", elapsed / size)]


def clients(cluster: Cluster, size: int) -> Figures:
    create(cluster.nodes)
    cluster.nodes[0].query(f"INSERT INTO t {ROWS.format(first=0, part=0, count=100_000)}")
    links, statements = [cluster.nodes[number % 2].client() for number in range(size)], 2000

    def together(statement: Callable[[int], str]) -> None:
        with ThreadPoolExecutor(size) as pool:
            list(pool.map(lambda at: [links[at].query(statement(k)) for k in range(at, statements, size)], range(size)))

    for name, statement in [("key lookup", "SELECT * FROM t WHERE id = {}".format), ("insert a row", one_row)]:
        yield name, cost(cluster.nodes, lambda _: together(statement)) / statements


def traffic(nodes: Sequence[Node]) -> dict[str, int]:
    """The bytes that each connection between the nodes has carried."""
    ports = " or ".join(f"dport = :{node.tcp_port}" for node in nodes)
    listing = subprocess.run(["ss", "-tiOH", "state", "established", ports], capture_output=True, text=True, check=True)
    lines = listing.stdout.splitlines()
    return {line.split()[2]: sum(map(int, re.findall(r"bytes_(?:sent|received):(\d+)", line))) for line in lines}


def shards(cluster: Cluster, size: int) -> Figures:
    nodes, ask = cluster.nodes, cluster.nodes[0].client().query
    members = "".join(f"<node><host>{HOST}</host><port>{node.tcp_port}</port></node>" for node in nodes)
    for node in nodes:
        node.reconfigure("config.d/wide.xml", f"<remote_servers><wide>{members}</wide></remote_servers>")
    ask(f"CREATE TABLE local ON CLUSTER wide {COLUMNS} ORDER BY id")
    ask("CREATE TABLE t ON CLUSTER wide AS local ENGINE = Distributed(wide, default, local, cityHash64(id))")
    ask(f"INSERT INTO t {ROWS.format(first=0, part=0, count=1000 * size)}")
    others, elapsed = size - 1, []

    def small(k: int) -> None:
        began = time.perf_counter()
        ask(f"SELECT count(), sum(value) FROM t WHERE id > {k}")
        elapsed.append(1000 * (time.perf_counter() - began))

    def shuffle(k: int) -> None:
        ask(f"SELECT count() FROM t WHERE id IN (SELECT id + {k} FROM t)", max_bytes_to_broadcast=0)

    yield "small query on its initiator, for each shard", cost(nodes[:1], small, 100) / size
    before = traffic(nodes)
    yield "small query on another shard", cost(nodes[1:], small, 100) / others
    after = traffic(nodes)
    yield "small query, elapsed, for each shard", statistics.median(elapsed) / size
    yield "small query, bytes to and from a shard", (sum(after.values()) - sum(before.values())) / 100 / others
    yield "small query, new connections", len(after.keys() - before.keys()) / 100
    yield "open connections to a shard", len(after) / others
    spread = "INSERT INTO t " + ROWS.format(first="{}", part=0, count=10 * size)
    yield "insert ten rows into a shard", cost(nodes, lambda k: ask(spread.format(k)), 30) / size
    yield "shuffle, for each pair of shards", cost(nodes, shuffle, 10) / size**2
    writes = int(cluster.zookeeper.stats()["Received"])
    yield "ON CLUSTER, for each host", cost(nodes, lambda k: ask(f"CREATE DATABASE d{k} ON CLUSTER wide"), 10) / size
    requests = int(cluster.zookeeper.stats()["Received"]) - writes
    yield "ON CLUSTER, ZooKeeper requests for each host", requests / 10 / size


# The two sizes, and the number of nodes if that is not the size.
DIMENSIONS: list[tuple[Callable[[Cluster, int], Figures], tuple[int, int], int | None]] = [
    (rows, (1_000_000, 10_000_000), 1),
    (parts, (100, 1000), 1),
    (partitions, (200, 2000), 2),
    (columns, (50, 500), 1),
    (log, (500, 5000), 2),
    (tables, (200, 2000), 1),
    (clients, (10, 100), 2),
    (shards, (2, 16), None),
]


def main(engine: str, chosen: Sequence[str]) -> None:
    known, summary = [measure.__name__ for measure, _, _ in DIMENSIONS], {}
    if not set(chosen) <= set(known):
        sys.exit(f"The dimensions are {', '.join(known)}")
    for measure, sizes, nodes in DIMENSIONS:
        if chosen and measure.__name__ not in chosen:
            continue
        results = []
        for size in sizes:
            with Cluster(engine, nodes or size) as cluster:
                results.append(dict(measure(cluster, size)))
        print(f"{measure.__name__:48} {sizes[0]:12,} {sizes[1]:12,}   growth")
        for name, small in results[0].items():
            large = results[1][name]
            growth = summary[f"{measure.__name__}: {name}"] = round(large / small, 2) if small else float(large > 0)
            print(f"  {name:46} {small:12.3f} {large:12.3f} {growth:8.2f}", flush=True)
    print(json.dumps(summary))


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2:])
