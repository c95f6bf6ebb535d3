"""The procedures in docs/operations.md that no other test follows."""

import shutil

import pytest

from harness.cluster import HOST, QueryError, eventually
from harness.tables import COLUMNS, count, create_replicated, insert_rows, replica_state, stored


def test_a_replica_is_added_from_show_create_and_the_old_one_retired(cluster, t):
    old, new = cluster.nodes[:2]
    create_replicated([old], t)
    old.query(f"CREATE MATERIALIZED VIEW {t}_ids ENGINE = ReplicatedMergeTree ORDER BY id AS SELECT id FROM {t}")
    insert_rows(old, t, 0, 10)
    for name in (t, f"{t}_ids"):
        new.query(old.query(f"SHOW CREATE TABLE {name} FORMAT TSVRaw"))
    new.query(f"SYSTEM SYNC REPLICA {t}")
    assert stored(new, t) == 10
    old.query(f"DROP TABLE {t}_ids, {t}")
    insert_rows(new, t, 10, 10)
    assert (count(new, t), count(new, f"{t}_ids"), replica_state(new, t, "total_replicas")) == (20, 20, "1")


def test_rows_for_a_replica_that_was_taken_out_are_given_up_only_on_purpose(cluster, t):
    sender, gone = cluster.nodes[:2]

    def list_replicas(*nodes):
        replicas = "".join(f"<replica><host>{HOST}</host><port>{node.tcp_port}</port></replica>" for node in nodes)
        servers = f"<remote_servers><{t}><shard>{replicas}</shard></{t}></remote_servers>"
        sender.reconfigure(f"config.d/{t}.xml", servers)

    list_replicas(sender, gone)
    gone.kill()
    sender.query(f"CREATE TABLE {t} {COLUMNS} ENGINE = MergeTree ORDER BY id")
    sender.query(f"CREATE TABLE {t}_all AS {t} ENGINE = Distributed({t}, default, {t})")
    insert_rows(sender, f"{t}_all", 0, 10)
    list_replicas(sender)
    with pytest.raises(QueryError, match="Code: 701"):
        count(sender, f"{t}_all")
    folder = sender.query(f"SELECT data_path FROM system.distribution_queue WHERE table = '{t}_all'")
    sender.query(f"DETACH TABLE {t}_all")
    shutil.rmtree(folder)
    sender.query(f"ATTACH TABLE {t}_all")
    eventually(lambda: count(sender, f"{t}_all"), 10)
