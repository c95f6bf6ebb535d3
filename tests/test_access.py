"""What a user may do is the same by every way in, and the defaults let nobody else in."""

import hashlib
import http.client
import os
import struct
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from pathlib import Path
from urllib.parse import unquote
from urllib.request import urlopen

import clickhouse_driver
import pytest

from harness.cluster import HOST, Cluster, QueryError, eventually, server_command
from harness.tables import count, create_replicated, insert_rows, replicated_engine, znodes

PASSWORD = "hunter 2"
SECRETS = ["cluster-secret", "interserver-password", "zookeeper-password", PASSWORD]
LIMIT = "<constraints><max_execution_time><max>100</max></max_execution_time></constraints>"
# name -> (the user's elements, the profile's)
USERS = {
    "plain": ("", ""),
    "far": ("<networks><ip>192.0.2.0/24</ip></networks>", ""),
    "reader": ("", "<readonly>1</readonly>"),
    "no_ddl": ("", "<allow_ddl>0</allow_ddl>"),
    "capped": ("", f"<max_execution_time>90</max_execution_time>{LIMIT}"),
    "guest": ("<allow_databases><database>open</database></allow_databases>", ""),
}


def users_xml():
    digest = f"<password_sha256_hex>{hashlib.sha256(PASSWORD.encode()).hexdigest()}</password_sha256_hex>"
    profiles = "".join(f"<{name}>{profile}</{name}>" for name, (_, profile) in USERS.items())
    users = "".join(f"<{name}>{digest}<profile>{name}</profile>{own}</{name}>" for name, (own, _) in USERS.items())
    return f"<profiles>{profiles}</profiles><users>{users}</users>"


@pytest.fixture(scope="module")
def nodes():
    """Each user has a cluster whose entry logs in to `there` as that user. `vouched` has a secret instead."""
    pair = Cluster(size=2)
    here, there = pair.nodes
    address = f"<host>{HOST}</host><port>{there.tcp_port}</port>"
    logins = [(name, name, PASSWORD) for name in USERS] + [("wrong", "plain", "wrong")]
    clusters = "".join(
        f"<as_{name}><node>{address}<user>{user}</user><password>{password}</password></node></as_{name}>"
        for name, user, password in logins
    )
    for node in pair.nodes:
        node.configure("users.d/all.xml", users_xml())
        node.configure(
            "config.d/all.xml",
            f"<remote_servers>{clusters}<vouched><secret>{SECRETS[0]}</secret><node>{address}</node></vouched>"
            f"</remote_servers><interserver_http_credentials><user>u</user><password>{SECRETS[1]}</password>"
            f"</interserver_http_credentials><zookeeper><identity>u:{SECRETS[2]}</identity></zookeeper>"
            "<logger><level>trace</level></logger><http_host_names><name>pando.example</name></http_host_names>",
        )
    with pair:
        for database in ("open", "closed"):
            here.query(f"CREATE DATABASE {database} ON CLUSTER pair")
            here.query(f"CREATE TABLE {database}.t ON CLUSTER pair ORDER BY n AS SELECT 1 AS n")
        yield pair.nodes


def code_of(action):
    """0 for success."""
    try:
        action()
    except QueryError as error:
        return int(str(error).removeprefix("Code: ").split(".")[0])
    except clickhouse_driver.errors.ServerException as error:
        return error.code
    return 0


def as_user(node, user, sql):
    return node.query(sql, user=user, password=PASSWORD)


@pytest.fixture(params=["http", "native"])
def run(request, nodes):
    """The code that a statement ends with."""

    def native(user, password, sql):
        with clickhouse_driver.Client(HOST, nodes[0].tcp_port, user=user, password=password) as client:
            client.execute(sql)

    def http(user, password, sql):
        nodes[0].query(sql, user=user, password=password)

    send = native if request.param == "native" else http
    return lambda user, sql, password=PASSWORD: code_of(lambda: send(user, password, sql))


def test_a_client_needs_the_password_and_the_network(run):
    digest = hashlib.sha256(PASSWORD.encode()).hexdigest()
    assert [run("plain", "SELECT 1", password) for password in (PASSWORD, "wrong", "", digest)] == [0, 516, 516, 516]
    assert (run("far", "SELECT 1"), run("nobody", "SELECT 1")) == (516, 516)


@pytest.mark.parametrize(
    "user, code, statements",
    [
        ("reader", 164, ["INSERT INTO open.t SELECT 2", "TRUNCATE TABLE open.t", "DROP TABLE open.t ON CLUSTER pair"]),
        ("reader", 164, ["SET readonly = 0", "SELECT * FROM (SELECT 1 SETTINGS readonly = 0)"]),
        ("reader", 164, ["BACKUP TABLE open.t TO File('b')", "SELECT * FROM file('f', CSV, 'n UInt8')"]),
        ("no_ddl", 392, ["DROP TABLE open.t", "DROP TABLE open.t ON CLUSTER pair", "SET allow_ddl = 1"]),
        ("no_ddl", 392, ["DELETE FROM open.t WHERE 1", "RESTORE TABLE open.t FROM File('b')"]),
        ("capped", 452, ["SET max_execution_time = 101", "SET max_execution_time = DEFAULT"]),
        ("capped", 452, ["SELECT * FROM (SELECT 1 SETTINGS max_execution_time = 0)"]),
        ("capped", 452, ["OPTIMIZE TABLE open.t ON CLUSTER pair SETTINGS max_execution_time = 101"]),
        ("guest", 291, ["SELECT * FROM closed.t", "DESCRIBE closed.t", "SHOW CREATE TABLE closed.t", "USE closed"]),
        ("guest", 291, ["SELECT * FROM merge('closed', 't')", "DELETE FROM open.t WHERE n IN closed.t"]),
        ("guest", 291, ["ALTER TABLE open.t ATTACH PARTITION tuple() FROM closed.t"]),
        ("guest", 291, ["DROP TABLE closed.t ON CLUSTER pair", "SYSTEM STOP MERGES ON CLUSTER pair"]),
        ("guest", 291, ["CREATE TABLE open.u ON CLUSTER pair ORDER BY n AS SELECT * FROM closed.t"]),
        ("guest", 291, ["SELECT * FROM cluster(as_plain, closed.t)", "SELECT * FROM cluster(as_plain, '', t)"]),
        ("guest", 291, ["SELECT * FROM clusterAllReplicas(pair, system.query_log)"]),
        ("guest", 291, ["CREATE TABLE open.u (n UInt8) ENGINE = Distributed(as_plain, closed, t)"]),
        ("guest", 291, ["INSERT INTO FUNCTION cluster(as_plain, closed.t) SELECT 2"]),
        ("guest", 291, ["SELECT * FROM system.zookeeper WHERE path = '/'"]),
        ("guest", 291, ["BACKUP ALL TO File('b')", "RESTORE TABLE closed.t AS open.u FROM File('b')"]),
    ],
)
def test_a_restriction_holds(nodes, run, user, code, statements):
    assert [run(user, sql) for sql in statements] == [code] * len(statements)
    assert run(user, "SELECT * FROM cluster(pair, open.t)") == 0
    assert [count(node, "open.t") + count(node, "closed.t") for node in nodes] == [2, 2]


@pytest.mark.parametrize(
    "user, database, read, write",
    [
        ("plain", "closed", 0, 0),
        ("wrong", "open", 516, 516),
        ("far", "open", 516, 516),
        ("reader", "open", 0, 164),
        ("guest", "open", 0, 0),
        ("guest", "closed", 291, 291),
    ],
)
def test_another_node_is_held_to_the_user_that_it_logs_in_as(nodes, t, user, database, read, write):
    here, there = nodes
    there.query(f"CREATE TABLE {database}.{t} (n UInt8) ORDER BY n")
    here.query(f"CREATE TABLE {t} (n UInt8) ENGINE = Distributed(as_{user}, {database}, {t})")
    login = "'plain', 'wrong'" if user == "wrong" else f"'{user}', '{PASSWORD}'"
    assert code_of(lambda: count(here, t)) == read
    assert code_of(lambda: count(here, f"remote('{HOST}:{there.tcp_port}', {database}.{t}, {login})")) == read
    assert code_of(lambda: here.query(f"INSERT INTO {t} VALUES (1)")) == write
    assert count(there, f"{database}.{t}") == (write == 0)


def test_views_and_other_servers_open_no_closed_database(nodes, run, t):
    here, there = nodes
    here.query(f"CREATE VIEW open.{t}_view AS SELECT * FROM closed.t")
    here.query(f"CREATE TABLE open.{t}_far (n UInt8) ENGINE = Distributed(vouched, closed, t)")
    here.query(f"CREATE VIEW open.{t}_lax AS SELECT * FROM (SELECT 1 SETTINGS max_execution_time = 0)")
    there.query(f"CREATE TABLE closed.{t} (n UInt8) {replicated_engine(t)} ORDER BY n")
    for sql in [
        f"SELECT * FROM open.{t}_view",
        f"SELECT * FROM open.{t}_far",
        f"INSERT INTO open.{t}_far SELECT 2",
        f"SELECT * FROM remote('{HOST}:{there.tcp_port}', closed.t)",
        f"CREATE TABLE open.{t} (n UInt8) {replicated_engine(t)} ORDER BY n",
    ]:
        assert run("guest", sql) == 291, sql
    assert run("guest", f"CREATE TABLE open.{t} (n UInt8) {replicated_engine(t + '_own')} ORDER BY n") == 0
    assert run("capped", f"SELECT * FROM open.{t}_lax") == 452


def test_a_change_to_a_user_reaches_the_sessions_that_are_open(nodes):
    node = nodes[0]

    def define(own="", profile="", password=PASSWORD):
        user = f"<changing><password>{password}</password><profile>changing</profile>{own}</changing>"
        node.reconfigure(
            "users.d/changing.xml", f"<profiles><changing>{profile}</changing></profiles><users>{user}</users>"
        )

    define()
    native = clickhouse_driver.Client(HOST, node.tcp_port, user="changing", password=PASSWORD)
    ways = [native.execute, lambda sql: node.query(sql, user="changing", password=PASSWORD, session_id="s")]

    def codes(sql):
        """The driver would log in again after an error, so a fresh statement comes before each change."""
        outcome = [code_of(lambda: send(sql)) for send in ways]
        define()
        assert [code_of(lambda: send("SET max_threads = 3")) for send in ways] == [0, 0]
        return outcome

    assert codes("SELECT * FROM closed.t") == [0, 0]
    define(USERS["guest"][0])
    assert codes("SELECT throwIf(getSetting('max_threads') != 3)") == [0, 0]
    for change, sql, code in [
        ({"own": USERS["guest"][0]}, "SELECT * FROM closed.t", 291),
        ({"profile": USERS["reader"][1]}, "TRUNCATE TABLE open.t", 164),
        ({"own": USERS["far"][0]}, "SELECT 1", 516),
        ({"password": "another"}, "SELECT 1", 516),
    ]:
        define(**change)
        assert codes(sql) == [code, code]
    native.disconnect()


def test_a_confined_user_sees_only_their_own_statements(nodes):
    as_user(nodes[0], "guest", "OPTIMIZE TABLE open.t ON CLUSTER pair")
    for table in ("query_log", "processes"):
        assert as_user(nodes[0], "guest", f"SELECT DISTINCT user FROM system.{table}") == "guest"
    assert "CREATE DATABASE" in nodes[0].query("SELECT query FROM system.distributed_ddl_queue")
    assert "CREATE DATABASE" not in as_user(nodes[0], "guest", "SELECT query FROM system.distributed_ddl_queue")


def test_the_interserver_port_gives_nothing_without_the_key(nodes):
    # Version 1, a request about a table with an empty path and name, and for its position in the log.
    frame = bytes([1, 1, 0, 0, 0, 0, 0, 0])
    for headers in ({}, {"Authorization": "Bearer "}):
        link = http.client.HTTPConnection(HOST, nodes[0].interserver_port)
        link.request("POST", "/pando/exchange", struct.pack(">I", len(frame)) + frame, headers)
        assert b"credentials do not match" in link.getresponse().read()


@pytest.mark.parametrize(
    "host, method, headers, status",
    [
        ("rebound.example:8123", "POST", {"Origin": "http://rebound.example:8123"}, 403),
        ("rebound.example", "GET", {"Accept-Encoding": "gzip"}, 403),
        ("localhost.rebound.example", "GET", {"Accept-Encoding": "identity"}, 403),
        ("rebound.example", "POST", {"Accept-Encoding": "gzip"}, 200),
        ("rebound.example", "GET", {}, 200),
        ("rebound.example", "GET", {"Accept-Encoding": "gzip", "X-ClickHouse-User": "plain"}, 200),
        *[
            (host, "POST", {"Origin": f"http://{host}"}, 200)
            for host in ("localhost:8123", "[::1]:8123", "[::1]", "10.1.2.3", "ch.svc.cluster.local", "Pando.example")
        ],
    ],
)
def test_a_page_whose_name_points_here_cannot_use_a_user_without_a_password(nodes, host, method, headers, status):
    link = http.client.HTTPConnection(HOST, nodes[0].http_port)
    link.putrequest(method, "/?query=SELECT+1", skip_host=True, skip_accept_encoding=True)
    password = {"X-ClickHouse-Key": PASSWORD} if "X-ClickHouse-User" in headers else {}
    for name, value in {"Host": host, "Content-Length": "0", **headers, **password}.items():
        link.putheader(name, value)
    link.endheaders()
    assert link.getresponse().status == status


@pytest.mark.parametrize("name", ["../../up", "..", "a/b{replica}%2F", "x'; DROP TABLE open.t; --`", "a\r\nb: c", "🌲"])
def test_a_name_stays_text_in_paths_entries_headers_and_other_nodes_sql(nodes, t, name):
    here, there = nodes
    escaped = "".join(f"\\x{byte:02x}" for byte in name.encode())
    quoted, table = f"`{escaped}`", f"`{escaped}`.`{escaped}`"
    here.query(f"CREATE DATABASE {quoted} ON CLUSTER pair")
    engine = f"ReplicatedMergeTree('/{t}/{{database}}/{{table}}', '{{replica}}')"
    here.query(
        f"CREATE TABLE {table} ON CLUSTER pair ({quoted} String) ENGINE = {engine} PARTITION BY {quoted} ORDER BY ()"
    )
    here.query(f"CREATE TABLE {quoted}.far AS {table} ENGINE = Distributed(as_plain, '{escaped}', '{escaped}')")
    client = here.client()
    client.query(f"INSERT INTO {quoted}.far VALUES ('{escaped}')", query_id=name)
    client.query(f"ALTER TABLE {table} ON CLUSTER pair DELETE WHERE {quoted} != '{escaped}'")
    for source in (table, f"{quoted}.far", f"remote('{HOST}:{there.tcp_port}', '{escaped}', '{escaped}')"):
        if "." not in name or "remote" not in source:
            assert count(here, f"{source} WHERE {quoted} = '{escaped}'") == 1
    client.link.request("POST", "/?query_id=a%0D%0Ainjected:+1", "SELECT 1")
    assert client.link.getresponse().getheader("injected") is None
    assert count(here, "open.t") == 1
    assert all(path.as_posix().isascii() and " " not in path.name for path in here.folder.rglob("*"))
    assert {path.name for path in here.folder.parent.iterdir()} == {"node0", "node1", "zookeeper"}
    assert unquote(here.query(f"SELECT name FROM system.zookeeper WHERE path = '/{t}' FORMAT TSVRaw")) == name
    here.query(f"DROP DATABASE {quoted} ON CLUSTER pair")


def test_a_table_cannot_be_put_among_pandos_own_zookeeper_nodes(nodes, t):
    create_replicated(nodes, t)
    inside = f"/clickhouse/tables/01/{t}/log/log-0000000009"
    for path in (inside, "/clickhouse/pando/nodes/x", "/clickhouse/task_queue/ddl/query-9", "/a/../b"):
        sql = f"CREATE TABLE {t}_u (n UInt8) ENGINE = ReplicatedMergeTree('{path}', 'r') ORDER BY n"
        assert code_of(lambda: nodes[0].query(sql)) == 36, path
    insert_rows(nodes[0], t, 0, 1)


def test_no_secret_shows_in_a_log_or_a_system_table(nodes):
    here, there = nodes
    source = f"remote('{HOST}:{there.tcp_port}', open.{{}}, 'plain', '{PASSWORD}')"
    shown = [here.query(f"EXPLAIN SELECT * FROM {source.format('t')}")]
    for sql in (f"SELECT * FROM {source.format('missing')}", f"SELECT * FROM {source.format('t')} WHERE ("):
        with pytest.raises(QueryError) as failure:
            here.query(sql)
        shown.append(str(failure.value))
    for node in nodes:
        tables = set(node.query("SHOW TABLES FROM system").split()) - {"numbers", "numbers_mt", "zeros", "zookeeper"}
        shown += [node.query(f"SELECT * FROM system.{table} LIMIT 10000") for table in tables]
        shown.append((node.folder / "output.log").read_text(errors="replace"))
    assert [secret for secret in SECRETS if secret in "".join(shown)] == []


def test_by_default_the_ports_are_on_loopback_and_the_shared_key_is_hidden():
    single = Cluster(size=1)
    (node,) = single.nodes
    node.configure("config.d/default.xml", '<listen_host remove="1"/>')
    with single:
        loopback = {"0100007F", "00000000000000000000000001000000"}
        tables = "".join(path.read_text() for path in Path("/proc/net").glob("tcp*"))
        sockets = [line.split() for line in tables.splitlines()]
        listening = [fields[1].split(":") for fields in sockets if fields[3] == "0A"]
        for port in (node.http_port, node.tcp_port, node.interserver_port):
            addresses = {address for address, number in listening if int(number, 16) == port}
            assert addresses and addresses <= loopback
        eventually(lambda: znodes(node, "/clickhouse/pando").get("interserver_key"), "[HIDDEN]")


def test_a_table_and_a_folder_that_clickhouse_made_are_refused_and_left_alone():
    pair = Cluster(size=2)
    ours, theirs = pair.nodes
    pando, clickhouse = theirs.command, [*server_command("clickhouse"), theirs.command[-1]]
    theirs.command = clickhouse
    with pair:
        create_replicated([theirs], "t")
        insert_rows(theirs, "t", 0, 5)
        with pytest.raises(QueryError, match="not made by Pando. Give the table a ZooKeeper path of its own"):
            create_replicated([ours], "t")
        theirs.kill()
        theirs.command = pando
        with pytest.raises(AssertionError, match="Point <path> at an empty one"):
            theirs.start()
        theirs.kill()
        theirs.command = clickhouse
        theirs.start()
        assert count(theirs, "t") == 5


def test_replication_and_pings_go_on_while_queries_hold_every_thread(nodes, t):
    idle, busy = nodes
    create_replicated(nodes, t)
    session = f"SELECT ephemeralOwner FROM system.zookeeper WHERE path = '/clickhouse/tables/01/{t}/active'"
    before, disk = idle.query(session), busy.folder / "data/store"
    held, threads = set(disk.glob("*/parts/*")), len(os.sched_getaffinity(0))
    with ThreadPoolExecutor(3 * threads) as pool:
        # Together they outlast the session's timeout.
        sleeps = [pool.submit(busy.query, "SELECT sleepEachRow(3) FROM numbers(1)") for _ in range(3 * threads)]
        wait(sleeps, return_when=FIRST_COMPLETED)
        insert_rows(idle, t, 0, 1)
        assert set(disk.glob("*/parts/*")) - held
        assert urlopen(f"http://{HOST}:{busy.http_port}/ping").read() == b"Ok.\n"
        assert not all(sleep.done() for sleep in sleeps)
    assert idle.query(session) == before


@pytest.mark.parametrize(
    "file, xml",
    [
        ("users", "<users><default><databases><d><t><filter>n = 1</filter></t></d></databases></default></users>"),
        ("users", "<users><default><grants><query>GRANT SELECT ON d.*</query></grants></default></users>"),
        ("users", "<users><default><networks><host_regexp>^a</host_regexp></networks></default></users>"),
        (
            "users",
            "<quotas><default><interval><duration>1</duration><queries>1</queries></interval></default></quotas>",
        ),
        (
            "users",
            "<profiles><default><additional_table_filters>{'t':'0'}</additional_table_filters></default></profiles>",
        ),
        ("config", "<remote_url_allow_hosts><host>a</host></remote_url_allow_hosts>"),
    ],
)
def test_a_restriction_that_pando_lacks_stops_the_start(file, xml):
    single = Cluster(size=1)
    (node,) = single.nodes
    node.configure(f"{file}.d/restricted.xml", xml)
    try:
        with pytest.raises(AssertionError, match=r"restricted\.xml, line 1"):
            node.start()
    finally:
        single.__exit__()
