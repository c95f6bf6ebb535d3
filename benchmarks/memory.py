"""Runs queries over ten times as much data as the server's memory limit, and fails if the server exceeds that limit.

Meanwhile it asks for /ping, and sends rows through a replicated table from the other replica.
Usage: memory PANDO [limit in MiB]
"""

from __future__ import annotations

import itertools
import sys
import threading
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor

from harness.cluster import HOST, Cluster, Node, QueryError
from harness.tables import create_replicated

TEXT_BYTES = 128
ROW_BYTES = 8 + TEXT_BYTES
REFUSED = "MEMORY_LIMIT_EXCEEDED"


def cases(rows: int) -> dict[str, tuple[str, str]]:
    """Each statement with its answer. Every text is different."""
    text = f"repeat(leftPad(hex(intHash64(number)), 16, '0'), {TEXT_BYTES // 16})"
    ids = rows * (rows - 1) // 2
    grouped = "SELECT count(), sum(first) FROM (SELECT text, min(id) AS first FROM large GROUP BY text)"
    ordered = "SELECT text FROM large ORDER BY text"
    return {
        "INSERT": (f"INSERT INTO large SELECT number, {text} FROM numbers({rows})", ""),
        "GROUP BY": (grouped, f"{rows}\t{ids}"),
        "ORDER BY": (
            f"SELECT any(text) = min(text), anyLast(text) = max(text), count() FROM ({ordered})",
            f"1\t1\t{rows}",
        ),
        "DISTINCT": ("SELECT count() FROM (SELECT DISTINCT text FROM large)", f"{rows}"),
        "JOIN": ("SELECT count(), sum(b.id) FROM large AS a JOIN large AS b USING (text)", f"{rows}\t{ids}"),
        "groupArray": ("SELECT length(groupArray(text)) FROM large", REFUSED),
        "OPTIMIZE": ("OPTIMIZE TABLE large FINAL", ""),
    }


def probe(node: Node, other: Node, stop: threading.Event) -> tuple[float, float]:
    """The longest waits, in seconds, for /ping and for a row to come from the other replica."""
    slowest_ping = slowest_row = 0.0
    for count in itertools.count(1):
        began = time.monotonic()
        urllib.request.urlopen(f"http://{HOST}:{node.http_port}/ping").read()
        answered = time.monotonic()
        other.query(f"INSERT INTO small (id) VALUES ({count})")
        assert node.query("SELECT count() FROM small") == str(count)
        slowest_ping, slowest_row = max(slowest_ping, answered - began), max(slowest_row, time.monotonic() - answered)
        if stop.wait(0.5):
            break
    return slowest_ping, slowest_row


def run(node: Node, name: str, sql: str, expected: str, limit_mb: int) -> bool:
    node.forget_peak_memory()
    began = time.monotonic()
    try:
        answer = node.client(timeout=3600).query(sql)
    except QueryError as error:
        answer = REFUSED if REFUSED in str(error) else str(error)
    peak = node.peak_memory_mb()
    outcome = "refused" if answer == expected == REFUSED else "right" if answer == expected else f"WRONG: {answer}"
    print(f"{name:12} {time.monotonic() - began:6.1f} s {peak:6.0f} MiB at most   {outcome}", flush=True)
    return answer == expected and peak <= limit_mb


def main(engine: str, limit_mb: int) -> bool:
    cluster, rows = Cluster(engine, size=2), 10 * (limit_mb << 20) // ROW_BYTES + 1
    node, other = cluster.nodes
    node.configure("config.d/memory.xml", f"<max_server_memory_usage>{limit_mb << 20}</max_server_memory_usage>")
    print(f"{rows} rows, {rows * ROW_BYTES >> 20} MiB, under a limit of {limit_mb} MiB")
    with cluster, ThreadPoolExecutor() as pool:
        create_replicated(cluster.nodes, "small")
        node.query("CREATE TABLE large (id UInt64, text String) ENGINE = MergeTree ORDER BY id")
        stop = threading.Event()
        probing = pool.submit(probe, node, other, stop)
        try:
            passed = [run(node, name, *case, limit_mb) for name, case in cases(rows).items()]
        finally:
            stop.set()
        print("At worst, /ping took {:.2f} s and a replicated row {:.2f} s".format(*probing.result()))
    return all(passed)


if __name__ == "__main__":
    sys.exit(not main(sys.argv[1], int(sys.argv[2]) if sys.argv[2:] else 256))
