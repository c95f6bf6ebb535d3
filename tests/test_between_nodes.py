"""A cluster entry's `user`, `password`, `secret`, `secure` and `compression`, and the functions that read remotely."""

import contextlib
import socket
import subprocess
import threading

import pytest

from harness.cluster import HOST, Cluster, QueryError, eventually, free_port
from harness.tables import count

PASSWORD = "p@ss word"


class Tap:
    """Passes connections on to a port, and keeps what goes each way."""

    def __init__(self, target):
        self.target, self.port = target, free_port()
        self.sent, self.received = bytearray(), bytearray()
        self.listener = socket.create_server((HOST, self.port))
        threading.Thread(target=self.accept, daemon=True).start()

    def accept(self):
        while True:
            near, _ = self.listener.accept()
            far = socket.create_connection((HOST, self.target))
            for way in [(near, far, self.sent), (far, near, self.received)]:
                threading.Thread(target=self.copy, args=way, daemon=True).start()

    @staticmethod
    def copy(source, sink, kept):
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 16):
                kept += data
                sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)


def openssl(folder, arguments):
    command = f"openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 {arguments}"
    subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)


@pytest.fixture(scope="module")
def nodes():
    """`here` trusts the authority that signed the certificate of `there`, and `stranger` doesn't."""
    three = Cluster(size=3)
    here, there, _ = three.nodes
    openssl(three.folder, "-subj /CN=authority -keyout ca.key -out ca.crt")
    extensions = f"-addext subjectAltName=IP:{HOST} -addext basicConstraints=CA:FALSE"
    openssl(three.folder, f"-subj /CN=there -CA ca.crt -CAkey ca.key {extensions} -keyout node.key -out node.crt")
    there.secure_port = free_port()
    there.configure(
        "config.d/tls.xml",
        f"<tcp_port_secure>{there.secure_port}</tcp_port_secure><openSSL><server>"
        "<certificateFile>../node.crt</certificateFile><privateKeyFile>../node.key</privateKeyFile></server></openSSL>",
    )
    here.configure("config.d/tls.xml", "<openSSL><client><caConfig>../ca.crt</caConfig></client></openSSL>")
    there.configure("users.d/courier.xml", f"<users><courier><password>{PASSWORD}</password></courier></users>")
    with three:
        yield three.nodes


def define_cluster(node, name, port, replica="", cluster=""):
    member = f"<node><host>{HOST}</host><port>{port}</port>{replica}</node>"
    node.reconfigure(f"config.d/{name}.xml", f"<remote_servers><{name}>{cluster}{member}</{name}></remote_servers>")


def link(here, there, t, port, **entry):
    """`t` on `there`, and `t_far` on `here`, which stands for it."""
    define_cluster(here, t, port, **entry)
    there.query(f"CREATE TABLE IF NOT EXISTS {t} (text String) ENGINE = MergeTree ORDER BY tuple()")
    here.query(f"CREATE TABLE {t}_far (text String) ENGINE = Distributed({t}, default, {t})")


def round_trip(node, t, text="hello", rows=1):
    node.query(f"INSERT INTO {t}_far FORMAT TSV", f"{text}\n".encode() * rows, distributed_foreground_insert=1)
    assert node.query(f"SELECT text FROM {t}_far").split("\n") == [text] * rows


def assert_refused(node, t, reason):
    for sql in [f"SELECT count() FROM {t}_far", f"INSERT INTO {t}_far VALUES ('x')"]:
        with pytest.raises(QueryError, match=reason):
            node.query(sql, distributed_foreground_insert=1, wait_end_of_query=1)


def test_the_entrys_user_and_password_are_checked_and_never_shown(nodes, t):
    here, there, _ = nodes
    link(here, there, t, there.tcp_port, replica="<user>courier</user><password>wrong</password>")
    assert_refused(here, t, "Authentication failed")
    define_cluster(here, t, there.tcp_port, replica=f"<user>courier</user><password>{PASSWORD}</password>")
    round_trip(here, t)
    assert PASSWORD not in here.query("SELECT * FROM system.clusters")

    define_cluster(here, t, there.tcp_port, replica="<user>viewer</user><password>viewer-password</password>")
    assert count(here, f"{t}_far") == 1
    with pytest.raises(QueryError, match="Code: 164"):
        here.query(f"INSERT INTO {t}_far VALUES ('x')")


def test_a_secret_lets_a_query_run_as_its_own_user_and_is_never_sent(nodes, t):
    here, there, _ = nodes
    tap = Tap(there.tcp_port)
    link(here, there, t, tap.port, cluster="<secret>open-sesame</secret>")
    define_cluster(there, t, there.tcp_port, cluster="<secret>another</secret>")
    assert_refused(here, t, "Authentication failed")
    define_cluster(there, t, there.tcp_port, cluster="<secret>open-sesame</secret>")
    round_trip(here, t)
    assert count(here, f"{t}_far", user="viewer", password="viewer-password") == 1
    here.reconfigure("users.d/local.xml", "<users><only_here><password/></only_here></users>")
    with pytest.raises(QueryError, match="only_here: Authentication failed"):
        count(here, f"{t}_far", user="only_here")
    assert b"open-sesame" not in tap.sent


def test_secure_encrypts_and_checks_the_certificate(nodes, t):
    here, there, stranger = nodes
    plain, secure = Tap(there.tcp_port), Tap(there.secure_port)
    link(here, there, f"{t}_plain", plain.port, replica="<compression>0</compression>")
    round_trip(here, f"{t}_plain", "eavesdropped")
    assert b"eavesdropped" in plain.sent and b"eavesdropped" in plain.received

    link(here, there, t, secure.port, replica="<secure>1</secure><compression>0</compression>")
    round_trip(here, t, "eavesdropped")
    assert here.query(f"SELECT text FROM remoteSecure('{HOST}:{secure.port}', default.{t})") == "eavesdropped"
    assert secure.sent and b"eavesdropped" not in secure.sent + secure.received

    link(stranger, there, t, secure.port, replica="<secure>1</secure>")
    assert_refused(stranger, t, "certificate")


def test_compression_shrinks_rows_in_both_directions(nodes, t):
    here, there, _ = nodes
    taps = [Tap(there.tcp_port), Tap(there.tcp_port)]
    for flag, tap in enumerate(taps):
        link(here, there, f"{t}_{flag}", tap.port, replica=f"<compression>{flag}</compression>")
        round_trip(here, f"{t}_{flag}", "the same words in every row", rows=50_000)
    off, on = taps
    assert len(on.sent) * 2 < len(off.sent) and len(on.received) * 2 < len(off.received)


def test_remote_expands_patterns_and_fails_over(nodes):
    here, there, third = nodes
    replicas = "SELECT substitution FROM remote('{}', system.macros) WHERE macro = 'replica' ORDER BY 1"
    assert here.query(replicas.format(f"{HOST}:{{{there.tcp_port},{third.tcp_port}}}")) == "ch6\nch7"
    closed = free_port()
    assert here.query(replicas.format(f"{HOST}:{{{closed}|{there.tcp_port}}}"), load_balancing="in_order") == "ch6"
    with pytest.raises(QueryError, match="Code: 279"):
        here.query(replicas.format(f"{HOST}:{there.tcp_port},{HOST}:{closed}"), wait_end_of_query=1)
    assert here.query(f"SELECT count() FROM remote('{HOST}:{there.tcp_port}', numbers(7))") == "7"


def test_the_password_in_remote_is_used_and_never_shown(nodes, t):
    here, there, _ = nodes
    source = f"remote('{HOST}:{there.tcp_port}', system, one, 'courier', '{{}}')"
    with pytest.raises(QueryError, match="Code: 516"):
        count(here, source.format("wrong"))
    here.query(f"CREATE VIEW {t} ON CLUSTER pair AS SELECT * FROM {source.format(PASSWORD)}")
    assert count(here, t) == 1
    for sql in [
        f"SHOW CREATE TABLE {t}",
        "SELECT * FROM system.tables",
        "SELECT * FROM system.query_log",
        "SELECT * FROM system.distributed_ddl_queue",
        "SELECT * FROM system.zookeeper WHERE path = '/clickhouse/task_queue/ddl'",
    ]:
        answer = here.query(sql)
        assert "[HIDDEN]" in answer and PASSWORD not in answer, sql


@pytest.mark.parametrize(
    "statement",
    [
        "SELECT * FROM remote('{address}', {source}, 'courier', '{password}')",
        "SELECT * FROM REMOTE ('{address}', system, one, 'courier', '{password}')",
        "SELECT * FROM `remote` /* here */ ('{address}', concat('sys', 'tem'), one, 'courier', '{password}')",
        "SHOW TABLES WHERE name IN (SELECT toString(dummy) FROM {source})",
        "KILL QUERY WHERE query_id IN (SELECT toString(dummy) FROM {source})",
    ],
)
def test_a_password_deep_in_a_statement_is_not_shown(nodes, t, statement):
    here, there, _ = nodes
    address = f"{HOST}:{there.tcp_port}"
    source = f"remote('{address}', system, one, 'courier', '{PASSWORD}')"
    # The text is logged whether or not the statement succeeds.
    with contextlib.suppress(QueryError):
        here.query(statement.format(address=address, source=source, password=PASSWORD), query_id=t)
    logged = f"SELECT query FROM system.query_log WHERE query_id = '{t}'"
    eventually(lambda: "[HIDDEN]" in here.query(logged), True)
    assert PASSWORD not in here.query(logged)


def test_cluster_reads_one_replica_of_each_shard_and_cluster_all_replicas_each(nodes):
    replicas = "SELECT substitution FROM {}(pair, system, macros) WHERE macro = 'replica' ORDER BY 1"
    for node in nodes:
        assert node.query(replicas.format("cluster")) in ("ch5", "ch6")
        assert node.query(replicas.format("clusterAllReplicas")) == "ch5\nch6"


def test_columns_that_a_star_leaves_out_are_known_from_afar(nodes, t):
    here, there, _ = nodes
    columns = "a UInt8 DEFAULT 3, b UInt16 MATERIALIZED a * 2, c UInt16 ALIAS b + 1"
    there.query(f"CREATE TABLE {t} ({columns}) ENGINE = MergeTree ORDER BY a")
    define_cluster(here, t, there.tcp_port)
    here.query(f"CREATE TABLE {t}_far ENGINE = Distributed({t}, default, {t})")
    here.query(f"INSERT INTO {t}_far VALUES (DEFAULT)")
    for source in (f"{t}_far", f"cluster({t}, default.{t})", f"remote('{HOST}:{there.tcp_port}', default.{t})"):
        assert here.query(f"SELECT *, b, c FROM {source}") == "3\t6\t7"


def test_remote_sends_its_filter_to_the_server(nodes, t):
    here, there, _ = nodes
    rows = "SELECT toDate('2020-01-01') + number % 1000 AS day, cityHash64(number) AS noise FROM numbers(100000)"
    there.query(f"CREATE TABLE {t} ENGINE = MergeTree ORDER BY day AS {rows}")
    tap = Tap(there.tcp_port)
    select = "SELECT count(), sum(noise) FROM {} WHERE day > '2020-01-03' AND day < '2020-01-06' OR day = '2021-01-01'"
    assert here.query(select.format(f"remote('{HOST}:{tap.port}', default.{t})")) == there.query(select.format(t))
    assert len(tap.received) < 20_000
