import subprocess
from pathlib import Path

import pytest

from harness.cluster import ENGINE, Client, Node, OneProcessCluster, eventually

PACKAGE = Path(__file__).parent.parent / "scripts/package"


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory):
    folder = tmp_path_factory.mktemp("package")
    package = subprocess.check_output([PACKAGE, ENGINE, folder], text=True).strip()
    subprocess.run(["dpkg-deb", "--raw-extract", package, folder / "root"], check=True)
    return folder / "root"


def test_the_packaged_binary_runs_the_demo_and_has_the_console(unpacked, tmp_path):
    demo = OneProcessCluster(tmp_path)
    demo.command = [str(unpacked / "usr/bin/pando"), *demo.command[1:], "--demo", "--demo-rows", "1000"]
    try:
        demo.start()
        eventually(lambda: "The cluster is ready" in (tmp_path / "output.log").read_text(), True)
        client = Client(demo.http_ports[3])
        assert client.query("SELECT count() FROM demo.views") == "1000"
        client.link.request("GET", "/play/main.js")
        assert b"cluster_health" in client.link.getresponse().read()
    finally:
        demo.kill()


def test_the_unit_starts_the_default_configuration(unpacked, tmp_path):
    unit = (unpacked / "usr/lib/systemd/system/pando.service").read_text()
    start = next(line for line in unit.splitlines() if line.startswith("ExecStart=")).removeprefix("ExecStart=")
    node = Node(tmp_path, ENGINE, 0)
    node.command = start.replace("/usr/", f"{unpacked}/usr/", 1).replace("=/etc/", f"={unpacked}/etc/").split()
    (unpacked / "etc/pando/config.d/test.xml").write_text(
        f"<clickhouse><path>{tmp_path}/data</path><http_port>{node.http_port}</http_port>"
        f"<tcp_port>{node.tcp_port}</tcp_port><interserver_http_port>{node.interserver_port}</interserver_http_port>"
        "</clickhouse>"
    )
    try:
        node.start()
        assert node.query("SELECT cluster, answers FROM system.cluster_health") == "\t1"
    finally:
        node.kill()


def test_a_binary_without_the_console_is_not_packaged(tmp_path):
    missing = Path(__file__).parent.parent / "crates/pando/console/missing.html"
    refused = subprocess.run([PACKAGE, missing, tmp_path], capture_output=True, text=True)
    assert refused.returncode == 1 and "lacks the web console" in refused.stderr
