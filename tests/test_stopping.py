"""SIGTERM, and restarting a cluster one node at a time."""

import itertools
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import clickhouse_driver
import pytest

from harness.cluster import HOST, eventually
from harness.tables import count, create_replicated, create_sharded, insert_rows, leader_and_follower, replica_state


def begin_insert(node, t):
    """An insert that goes on until the rest of its body is sent."""
    link = socket.create_connection((HOST, node.http_port))
    link.sendall(f"POST /?query=INSERT+INTO+{t}+(id)+FORMAT+TSV HTTP/1.1\r\nHost: {HOST}\r\n".encode())
    link.sendall(b"Content-Length: 2000002\r\n\r\n" + b"1\n" * 1_000_000)
    eventually(lambda: count(node, "system.processes WHERE query LIKE 'INSERT%'"), 1)
    return link


def is_listening(node):
    with socket.socket() as probe:
        return probe.connect_ex((HOST, node.http_port)) == 0


def wait_for_exit(node):
    assert node.child.wait(30) == 0
    node.kill()


def test_leadership_goes_at_once_and_a_running_statement_finishes(cluster, t):
    create_replicated(cluster.nodes[:2], t)
    leader, follower = leader_and_follower(cluster.nodes[:2], t)
    idle_http, idle_native = leader.client(), clickhouse_driver.Client(HOST, leader.tcp_port)
    assert (idle_http.query("SELECT 1"), idle_native.execute("SELECT 1")) == ("1", [(1,)])
    with begin_insert(leader, t) as link:
        leader.child.terminate()
        eventually(lambda: replica_state(follower, t, "is_leader, active_replicas"), "1\t2")
        eventually(lambda: is_listening(leader), False)
        link.sendall(b"2\n")
        assert link.recv(15) == b"HTTP/1.1 200 OK"
    wait_for_exit(leader)
    assert count(follower, t) == 1_000_001
    assert replica_state(follower, t, "active_replicas") == "1"


@pytest.mark.parametrize("patience", ["a second signal", "the setting"])
def test_a_statement_that_never_ends_is_not_waited_for(cluster, t, patience):
    node = cluster.nodes[3]
    if patience == "the setting":
        node.configure("config.d/stop.xml", "<shutdown_wait_unfinished>1</shutdown_wait_unfinished>")
        node.kill()
        node.start()
        (node.folder / "config.d/stop.xml").unlink()
    create_replicated([node], t)
    with begin_insert(node, t):
        node.child.terminate()
        if patience == "a second signal":
            eventually(lambda: is_listening(node), False)
            node.child.terminate()
        wait_for_exit(node)
    node.start()
    assert count(node, t) == 0


def test_a_rolling_restart_fails_no_statement_on_the_other_nodes(cluster, t):
    create_sharded(cluster.nodes[0], t, key="rand()")
    serving, stop, starts = set(cluster.nodes), threading.Event(), itertools.count(0, 10)
    answered = {node: 0 for node in cluster.nodes}
    turns = {node: threading.Lock() for node in cluster.nodes}

    def work(node):
        start = next(starts)
        insert_rows(node, f"{t}_all", start, 10, distributed_foreground_insert=1)
        ours = f"{t}_all WHERE id >= {start} AND id < {start + 10}"
        assert count(node, ours) == 10
        assert count(node, f"{t}_all WHERE id IN (SELECT id FROM {ours})", max_bytes_to_broadcast=0) == 10
        node.query(f"ALTER TABLE {t} UPDATE price = 0 WHERE id = {start}")

    def load(node):
        while not stop.wait(0.01):
            with turns[node]:
                if node in serving:
                    work(node)
                    answered[node] += 1

    def let_each_answer():
        before = dict(answered)
        has_answered = lambda: all(answered[node] > before[node] for node in serving)  # noqa: E731
        eventually(lambda: has_answered() or any(client.done() for client in clients), True)

    with ThreadPoolExecutor(4) as pool:
        clients = [pool.submit(load, node) for node in cluster.nodes]
        try:
            for node in cluster.nodes:
                let_each_answer()
                with turns[node]:
                    serving.remove(node)
                node.child.terminate()
                wait_for_exit(node)
                let_each_answer()
                node.start()
                serving.add(node)
            let_each_answer()
        finally:
            stop.set()
    for client in clients:
        client.result()
    rows = 10 * sum(answered.values())
    assert {node.query(f"SELECT count(), uniqExact(id) FROM {t}_all") for node in cluster.nodes} == {f"{rows}\t{rows}"}
