"""Configuration files as people keep them, changes to them, and what they let users do."""

import shutil

import pytest

from harness.cluster import HOST, Cluster, QueryError, eventually
from harness.debian import server_file
from harness.tables import count, create_replicated, insert_rows, znodes


@pytest.fixture(scope="module")
def node():
    with Cluster(size=1) as single:
        yield single.nodes[0]


def add_user(node, name, user="", profile=""):
    node.reconfigure(
        f"users.d/{name}.xml",
        f"<profiles><{name}>{profile}</{name}></profiles>"
        f"<users><{name}><password>pw</password><profile>{name}</profile>{user}</{name}></users>",
    )
    return {"user": name, "password": "pw"}


def refusal_to_start(node):
    node.kill()
    with pytest.raises(AssertionError) as failure:
        node.start()
    node.kill()
    return str(failure.value)


def test_the_files_that_debian_ships_start_a_server():
    single = Cluster(size=1)
    (node,) = single.nodes
    for name in ("config.xml", "users.xml"):
        shutil.copy(server_file(f"/etc/clickhouse-server/{name}"), node.folder)
    # Only <path> has to change. The rest keeps the test off the machine's own ports and log.
    node.configure(
        "config.d/test.xml",
        f"<path>{node.folder}/data/</path><logger><log>server.log</log></logger><http_port>{node.http_port}</http_port>"
        f"<tcp_port>{node.tcp_port}</tcp_port><interserver_http_port>{node.interserver_port}</interserver_http_port>",
    )
    with single:
        node.query("CREATE TABLE t ENGINE = MergeTree ORDER BY n AS SELECT number AS n FROM numbers(3)")
        assert count(node, "t", user="readonly") == 3
        assert node.query("SELECT uniqExact(cluster) FROM system.clusters") == "3"
        with pytest.raises(QueryError, match="Code: 225"):
            node.query("CREATE TABLE r (n UInt8) ENGINE = ReplicatedMergeTree('/r', 'a') ORDER BY n")
        with pytest.raises(QueryError, match="Code: 225"):
            node.query("DROP TABLE t ON CLUSTER test_shard_localhost")


def test_clusters_and_users_change_without_a_restart_and_a_mistake_changes_nothing(node):
    shards = "SELECT count() FROM system.clusters WHERE cluster = 'grown'"
    member = f"<node><host>{HOST}</host><port>{node.tcp_port}</port></node>"
    for size in (1, 2):
        node.configure("config.d/grown.xml", f"<remote_servers><grown>{member * size}</grown></remote_servers>")
        eventually(lambda: node.query(shards), str(size), seconds=10)
    node.configure("users.d/ann.xml", "<users><ann><password>first</password></ann></users>")
    eventually(lambda: node.query("SELECT currentUser()", user="ann", password="first"), "ann", seconds=10)

    node.configure("config.d/grown.xml", "<remote_servers><grown><node><port>x</port></node></grown></remote_servers>")
    with pytest.raises(QueryError, match=r"grown\.xml, line 1, <port>"):
        node.query("SYSTEM RELOAD CONFIG")
    assert node.query(shards) == "2"

    for name in ("config.d/grown.xml", "users.d/ann.xml"):
        (node.folder / name).unlink()
    eventually(lambda: node.query(shards), "0", seconds=10)
    with pytest.raises(QueryError, match="Code: 516"):
        node.query("SELECT 1", user="ann", password="first")


def test_a_mistake_or_clickhouses_folder_keeps_the_server_from_starting():
    with Cluster(size=1) as single:
        (node,) = single.nodes
        node.configure("users.d/bad.xml", "<profiles><default><max_thraeds>1</max_thraeds></default></profiles>")
        assert "bad.xml, line 1, <max_thraeds>" in refusal_to_start(node)
        node.configure("users.d/bad.xml", "")
        node.wipe()
        (node.folder / "data/metadata").mkdir(parents=True)
        assert "Point <path> at an empty one" in refusal_to_start(node)


def test_a_server_without_a_native_port_does_not_pass_off_another_as_one():
    with Cluster(size=1) as single:
        (node,) = single.nodes
        assert node.query("SELECT tcpPort()") == str(node.tcp_port)
        node.kill()
        node.configure("config.d/http_only.xml", '<tcp_port remove="1"/>')
        node.start()
        with pytest.raises(QueryError, match="no tcp_port"):
            node.query("SELECT tcpPort()")


def test_zookeepers_root_and_identity_keep_others_out():
    three = Cluster(size=3)
    first, second, outsider = three.nodes
    for each in (first, second):
        each.configure("config.d/zk.xml", "<zookeeper><root>/ours</root><identity>ann:pw</identity></zookeeper>")
    with three:
        create_replicated([first, second], "t")
        insert_rows(first, "t", 0, 5)
        assert count(second, "t") == 5
        assert "t" in znodes(first, "/clickhouse/tables/01")
        with pytest.raises(QueryError):
            znodes(outsider, "/ours/clickhouse/tables/01")


def test_a_user_keeps_to_their_networks_and_databases(node):
    with pytest.raises(QueryError, match="Code: 516"):
        node.query("SELECT 1", **add_user(node, "far", "<networks><ip>10.0.0.0/8</ip></networks>"))
    for database in ("open", "closed"):
        node.query(f"CREATE DATABASE {database}")
        node.query(f"CREATE TABLE {database}.t ENGINE = Log AS SELECT 1 AS n")
    guest = add_user(node, "guest", "<allow_databases><database>open</database></allow_databases>")
    assert count(node, "open.t", **guest) == 1
    assert node.query("SELECT database FROM system.tables WHERE name = 't'", **guest) == "open"
    for sql in [
        "SELECT * FROM closed.t",
        "SELECT 1 IN (SELECT n FROM closed.t)",
        "INSERT INTO closed.t VALUES (2)",
        "RENAME TABLE closed.t TO open.u",
        "CREATE VIEW open.v AS SELECT * FROM closed.t",
        "CREATE MATERIALIZED VIEW open.v TO closed.t AS SELECT * FROM open.t",
        "DROP DATABASE closed",
    ]:
        with pytest.raises(QueryError, match="Code: 291"):
            node.query(sql, **guest)


def test_a_profile_limits_what_a_user_may_set(node):
    viewer = {"user": "viewer", "password": "viewer-password"}
    for sql in ["SET readonly = 0", "SELECT 1 SETTINGS max_threads = 1", "SYSTEM STOP MERGES"]:
        with pytest.raises(QueryError, match="Code: 164"):
            node.query(sql, **viewer)
    limit = "<constraints><max_execution_time><max>10</max></max_execution_time></constraints>"
    capped = add_user(node, "capped", profile=f"<allow_ddl>0</allow_ddl>{limit}")
    assert node.query("SELECT 1", max_execution_time=5, **capped) == "1"
    with pytest.raises(QueryError, match="Code: 452"):
        node.query("SELECT 1", max_execution_time=11, **capped)
    for sql in ["CREATE DATABASE d", "SET allow_ddl = 1"]:
        with pytest.raises(QueryError, match="Code: 392"):
            node.query(sql, **capped)


def test_a_setting_is_used_or_listed_as_having_no_effect_or_refused(node):
    listed = "SELECT value, description FROM system.settings WHERE name = 'optimize_read_in_order'"
    assert node.query(listed, optimize_read_in_order=0) == "0\tHas no effect."
    for setting, code in [("no_such_setting = 1", 115), ("transform_null_in = 1", 48), ("max_threads = 'x'", 36)]:
        with pytest.raises(QueryError, match=f"Code: {code}"):
            node.query(f"SELECT 1 SETTINGS {setting}")
