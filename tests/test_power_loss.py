"""The real server, restarted on each disk that a power cut can leave while it writes.

The simulation in `crates/replication` does the same for replicas, whose log is on another machine.
"""

import resource
import shutil

import pytest

from harness import power
from harness.cluster import ENGINE, HOST, USERS, Node, QueryError, eventually, free_port

COLUMNS = "(n UInt32, s String)"
ROWS = "SELECT number + {}, toString(number) FROM numbers(3)"
STEPS = [
    "CREATE DATABASE d",
    f"CREATE TABLE d.narrow {COLUMNS} ENGINE = MergeTree PARTITION BY n % 2 ORDER BY n",
    f"CREATE TABLE d.wide {COLUMNS} ENGINE = MergeTree ORDER BY n SETTINGS min_bytes_for_wide_part = 0",
    "CREATE MATERIALIZED VIEW d.feed TO d.wide AS SELECT * FROM d.narrow",
    f"INSERT INTO d.narrow {ROWS.format(0)}",
    f"INSERT INTO d.wide {ROWS.format(10)}",
    "OPTIMIZE TABLE d.wide FINAL",
    "ALTER TABLE d.wide UPDATE s = 'new' WHERE n > 10 SETTINGS mutations_sync = 1",
    "ALTER TABLE d.narrow ADD COLUMN added UInt8 DEFAULT 7",
    "ALTER TABLE d.narrow DROP PARTITION 0",
    f"CREATE TABLE d.far {COLUMNS} ENGINE = Distributed(far, d, wide)",
    f"INSERT INTO d.far {ROWS.format(20)}",
    "BACKUP TABLE d.narrow TO File('kept')",
    "RENAME TABLE d.narrow TO d.renamed",
    "DROP TABLE d.renamed",
]


def configure(node, shard_port):
    (node.folder / "users.xml").write_text(USERS)
    (node.folder / "config.xml").write_text(
        f"<clickhouse><path>{node.folder}/disk/data</path><listen_host>{HOST}</listen_host>"
        f"<http_port>{node.http_port}</http_port><tcp_port>{node.tcp_port}</tcp_port>"
        "<users_config>users.xml</users_config><logger><level>warning</level></logger><remote_servers>"
        "<far><shard><internal_replication>true</internal_replication>"
        f"<replica><host>{HOST}</host><port>{shard_port}</port></replica></shard></far></remote_servers></clickhouse>"
    )


def start_on(node, image):
    node.kill()
    shutil.rmtree(node.folder / "disk", ignore_errors=True)
    (node.folder / "disk").mkdir()
    power.unpack(image, node.folder / "disk")
    node.start()


def contents(node):
    """All that a user can see, once the spool is delivered."""
    names = node.query("SELECT name FROM system.tables WHERE database = 'd' ORDER BY name").split()
    if "far" in names:
        node.query("SYSTEM FLUSH DISTRIBUTED d.far")
    seen = {name: node.query(f"SELECT * FROM d.{name} ORDER BY n") for name in names}
    seen["databases"] = node.query("SHOW DATABASES")
    if (node.folder / "disk/data/backups/kept").exists():
        node.query("RESTORE TABLE d.narrow AS default.restored FROM File('kept')")
        seen["backup"] = node.query("SELECT * FROM restored ORDER BY n")
        node.query("DROP TABLE restored")
    return seen


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    server = Node(tmp_path_factory.mktemp("power"), ENGINE, 0)
    yield server
    server.kill()


@pytest.fixture(scope="module")
def trace(node):
    """Recorded while the shard of `far` is down. Afterwards the node is that shard itself."""
    path, plain = node.folder / "trace", node.command
    configure(node, free_port())
    node.command = power.recording(path, plain)
    start_on(node, ())
    for number, sql in enumerate(STEPS):
        node.query(sql, query_id=f"{power.QUERY_ID}{number}")
    last_reply = "".join(f"\\x{byte:02x}" for byte in f"{power.QUERY_ID}{len(STEPS) - 1}".encode())
    eventually(lambda: last_reply in path.read_text(), True)
    node.command = plain
    node.kill()
    configure(node, node.tcp_port)
    return path


@pytest.fixture(scope="module")
def states(node, trace):
    """What there is to see after each number of steps, with no cut."""
    start_on(node, ())
    return [contents(node), *((node.query(sql), contents(node))[1] for sql in STEPS)]


def mistakes(node, cuts, states):
    for image, moments in cuts:
        try:
            start_on(node, image)
            seen = contents(node)
        except (AssertionError, QueryError) as error:
            seen = error
        for answered in moments:
            if seen not in states[answered : answered + 2]:
                yield f"after {STEPS[:answered][-1:]}: {seen}"


def test_a_cut_keeps_what_was_answered_and_all_or_none_of_the_next_statement(node, trace, states):
    cuts = power.cuts(trace, node.folder / "disk")
    assert set().union(*cuts.values()) == set(range(len(STEPS) + 1))
    print(f"{len(cuts)} disks")
    assert list(mistakes(node, cuts.items(), states)) == []


@pytest.mark.parametrize("unsynced", ["/parts/", "/drafts/", r"node\.redb$", "manifest"])
def test_a_missing_sync_would_be_noticed(node, trace, states, unsynced):
    newest_first = reversed(power.cuts(trace, node.folder / "disk", ignoring=unsynced).items())
    assert any(mistakes(node, newest_first, states))


def test_the_embedded_store_takes_writes_again_once_there_is_room(node, trace):
    node.command = ["env", "--ignore-signal=XFSZ", *node.command]
    start_on(node, ())
    node.query(f"CREATE TABLE t {COLUMNS} ENGINE = MergeTree ORDER BY n")
    resource.prlimit(node.child.pid, resource.RLIMIT_FSIZE, (4096, resource.RLIM_INFINITY))
    for sql in (f"INSERT INTO t {ROWS.format(0)}", "CREATE DATABASE refused"):
        with pytest.raises(QueryError, match="embedded store cannot write"):
            node.query(sql)
    resource.prlimit(node.child.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
    node.query(f"INSERT INTO t {ROWS.format(10)}")
    for _ in range(2):
        assert (node.query("SELECT sum(n) FROM t"), node.query("EXISTS DATABASE refused")) == ("33", "0")
        node.kill()
        node.start()
