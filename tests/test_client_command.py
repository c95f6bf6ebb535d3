"""`pando client`, in pipes and on a terminal."""

import os
import signal
import subprocess

import pexpect
import pytest

from harness.cluster import ENGINE, HOST, Cluster, eventually, free_port

ENDLESS = "SELECT sum(cityHash64(number)) FROM numbers(1000000000000)"
PROMPT = ":\\) "


@pytest.fixture(scope="module")
def node():
    one = Cluster(size=1)
    (node,) = one.nodes
    node.secure_port = free_port()
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=node -keyout key -out crt"
    extensions = f"-addext subjectAltName=IP:{HOST} -addext basicConstraints=CA:FALSE"
    subprocess.run(f"openssl {request} {extensions}".split(), cwd=node.folder, check=True, capture_output=True)
    node.configure(
        "config.d/tls.xml",
        f"<tcp_port_secure>{node.secure_port}</tcp_port_secure><openSSL><server>"
        "<certificateFile>crt</certificateFile><privateKeyFile>key</privateKeyFile></server></openSSL>",
    )
    with one:
        yield node


def command(node, *flags, port=None):
    return [ENGINE, "client", "--host", HOST, "--port", str(port or node.tcp_port), *flags]


def run(node, *flags, stdin="", port=None, **environment):
    """The exit status, the output and the errors."""
    line, environment = command(node, *flags, port=port), {**os.environ, **environment}
    done = subprocess.run(line, input=stdin, env=environment, capture_output=True, text=True, timeout=120)
    return done.returncode, done.stdout, done.stderr


def is_running(node, query_id):
    return node.query(f"SELECT count() FROM system.processes WHERE query_id = '{query_id}'") == "1"


@pytest.fixture
def terminal(node, tmp_path):
    """Starts a client at its prompt."""
    started = []

    def start(*flags, first=PROMPT):
        program, *words = command(node, "--history_file", str(tmp_path / "history"), *flags)
        environment = {**os.environ, "TERM": "xterm"}
        started.append(
            pexpect.spawn(program, words, env=environment, encoding="utf-8", timeout=60, dimensions=(40, 160))
        )
        started[-1].expect(first)
        return started[-1]

    yield start
    for child in started:
        child.close(force=True)


def answer(child, keys, last="Elapsed"):
    """Types the keys, and gives what is shown up to the next prompt."""
    child.send(keys)
    child.expect(last)
    shown = child.before + child.after
    child.expect(PROMPT)
    return shown + child.before


def test_results_are_tab_separated_unless_another_format_is_asked_for(node):
    sql = "SELECT number AS n, 'a\\tb' AS s FROM numbers(2)"
    assert run(node, "-q", sql) == (0, "0\ta\\tb\n1\ta\\tb\n", "")
    assert run(node, "-q", sql, "--format", "Values")[1] == "(0,'a\\tb'),(1,'a\\tb')"
    assert run(node, "-q", f"{sql} LIMIT 1 FORMAT CSVWithNames", "-f", "Values")[1] == '"n","s"\n0,"a\tb"\n'
    assert run(node, "-E", "-q", "SELECT 7 AS n")[1] == "Row 1:\n──────\nn: 7\n"
    assert run(node, "-q", f"{sql} LIMIT 0", "-f", "TSVWithNames")[1] == "n\ts\n"


def test_other_flags_are_settings_and_parameters(node):
    sql = "SELECT {s:String}, {n:Int8}, toDateTime(0), getSetting('final')"
    flags = ["--param_s=it's\\n", "--param_n", "-1", "--format_csv_delimiter", ";", "--final", "-f", "CSV", "-q", sql]
    assert run(node, *flags) == (0, '"it\'s\n";-1;"1970-01-01 00:00:00";true\n', "")
    assert (
        run(node, "--use_client_time_zone", "-q", "SELECT toDateTime(0)", TZ="Asia/Tokyo")[1] == "1970-01-01 09:00:00\n"
    )
    assert run(node, "--no_such_setting=1", "-q", "SELECT 1")[:2] == (115, "")
    assert "Read 5 rows" in run(node, "--send_logs_level=information", "-q", "SELECT * FROM numbers(5)")[2]


def test_a_script_runs_in_one_session_until_its_first_error(node, t, tmp_path):
    script = f"""-- a comment; with a semicolon
        CREATE DATABASE IF NOT EXISTS {t}; USE {t}; SET format_csv_delimiter = '|';
        CREATE TEMPORARY TABLE notes (n UInt8, s String DEFAULT 'none');
        INSERT INTO notes VALUES (1, ';'), (1 + 1, DEFAULT);
        INSERT INTO notes FORMAT CSV
3|a;b

        INSERT INTO notes FORMAT JSONEachRow {{"n": 4, "s": ""}};
        SELECT *, currentDatabase() FROM notes ORDER BY n FORMAT CSV;
        SELECT * FROM missing; SELECT 'after' /* the end; */"""
    rows = "".join(f'{row}|"{t}"\n' for row in ['1|";"', '2|"none"', '3|"a;b"', '4|""'])
    status, output, errors = run(node, stdin=script)
    assert (status, output) == (60, rows) and "UNKNOWN_TABLE" in errors
    (tmp_path / "script.sql").write_text(script)
    assert run(node, "--ignore-error", "--queries-file", tmp_path / "script.sql")[:2] == (0, rows + "after\n")
    assert run(node, "-q", script, "-q", "SELECT 'never'")[:2] == (60, rows)


def test_an_insert_takes_standard_input_whole_or_not_at_all(node, t):
    node.query(f"CREATE TABLE {t} (n UInt32, s String DEFAULT 'none') ENGINE = MergeTree ORDER BY n")
    rows = "".join(f"{n},\n" for n in range(300_000))
    assert run(node, "-q", f"INSERT INTO {t} FORMAT CSV", stdin=rows) == (0, "", "")
    status, _, errors = run(node, "-q", f"INSERT INTO {t} FORMAT CSV", stdin=rows + "x,y\n" + rows)
    assert status != 0 and "300001" in errors
    assert (
        run(node, "-q", f"INSERT INTO {t} SELECT n, 'x' FROM input('n UInt8') FORMAT TSV; SELECT 1", stdin="7")[1]
        == "1\n"
    )
    assert run(node, stdin=f"INSERT INTO {t} FORMAT CSV")[0] == 108
    assert node.query(f"SELECT s, count() FROM {t} GROUP BY s ORDER BY s FORMAT Values") == "('none',300000),('x',1)"


@pytest.mark.parametrize("sql", [ENDLESS, "INSERT INTO {t} FORMAT CSV"])
def test_an_interrupt_cancels_the_statement(node, t, sql):
    node.query(f"CREATE TABLE {t} (n UInt8) ENGINE = MergeTree ORDER BY n")
    with subprocess.Popen(command(node, "--query_id", t, "-q", sql.format(t=t)), stdin=subprocess.PIPE) as client:
        os.write(client.stdin.fileno(), b"1\n")
        eventually(lambda: is_running(node, t), True)
        client.send_signal(signal.SIGINT)
        assert client.wait(60) == 130
    eventually(lambda: is_running(node, t), False)
    assert node.query(f"SELECT count() FROM {t}") == "0"


def test_a_reader_that_leaves_ends_the_query_quietly(node):
    line = command(node, "-q", "SELECT * FROM system.numbers")
    with subprocess.Popen(line, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as client:
        assert client.stdout.readline() == b"0\n"
        client.stdout.close()
        assert client.stderr.read() == b""


def test_logging_in_and_tls(node):
    who = ["-q", "SELECT currentUser()"]
    assert run(node, "-u", "viewer", "--password", "viewer-password", *who) == (0, "viewer\n", "")
    assert run(node, *who, CLICKHOUSE_USER="viewer", CLICKHOUSE_PASSWORD="viewer-password")[1] == "viewer\n"
    assert "AUTHENTICATION_FAILED" in run(node, "-u", "viewer", *who)[2]
    assert "certificate" in run(node, "--secure", *who, port=node.secure_port)[2]
    for trust in [["--ca-file", node.folder / "crt"], ["--accept-invalid-certificate"]]:
        assert run(node, "--secure", *trust, *who, port=node.secure_port) == (0, "default\n", "")


def test_the_prompt_takes_several_lines_and_shows_tables(terminal):
    child = terminal()
    shown = answer(child, "SELECT 'a;\rb' AS s,\r6 * 7 AS n;\r")
    assert "│ a; │ 42 │" in shown and "1 row in set." in shown
    assert "n: 42" in answer(child, "SELECT 6 * 7 AS n\\G\r")
    answer(child, "SELECT * FROM missing;\r", last="UNKNOWN_TABLE")
    assert "│ system" in answer(child, "\\l\r")
    shown = answer(child, "SELECT char(27) || '[31m' AS s;\r")
    assert "␛[31m" in shown and "\x1b[31m" not in shown
    child.send("exit\r")
    child.expect(pexpect.EOF)
    assert child.wait() == 0


def test_the_prompt_completes_names_and_remembers_statements(node, terminal, tmp_path):
    node.query("CREATE TABLE quokkas ENGINE = Memory AS SELECT 6 * 7 AS quiddity")
    child = terminal()
    eventually(lambda: "│       42 │" in answer(child, "sele\t quid\t FROM quok\t;\r", last="Elapsed|Code"), True)
    answer(child, f"SELECT * FROM remote('{HOST}:{node.tcp_port}', system.one, 'viewer', 'viewer-password');\r")
    child.sendeof()
    child.expect(pexpect.EOF)
    assert "viewer-password" not in (tmp_path / "history").read_text()
    assert "│       42 │" in answer(terminal(), "\x1b[A\r")


def test_ctrl_c_cancels_a_query_with_a_progress_bar_and_keeps_the_session(node, terminal, t):
    child = terminal("--query_id", t)
    answer(child, "CREATE TEMPORARY TABLE kept AS SELECT 6 * 7 AS n;\r")
    for _ in range(2):
        child.send(f"{ENDLESS};\r")
        child.expect(r"0% Read [\d,]+ rows")
        answer(child, "\x03", last="Cancelled")
        eventually(lambda: is_running(node, t), False)
    assert "│ 42 │" in answer(child, "SELECT * FROM kept;\r")


def test_the_prompt_asks_for_a_password_and_outlives_a_restart(node, terminal):
    child = terminal("-u", "viewer", "--password", first="Password for viewer: ")
    child.waitnoecho()
    assert "viewer-password" not in answer(child, "viewer-password\r", last="Connected")
    answer(child, "USE system;\r")
    node.kill()
    node.start()
    assert "│ viewer │ system │" in answer(child, "SELECT currentUser() AS u, currentDatabase() AS d;\r")
