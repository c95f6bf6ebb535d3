"""Files of Debian's ClickHouse server, which is not installed for the tests because that would start a service."""

import subprocess
from pathlib import Path

UNPACKED = Path(__file__).parent.parent / "target/clickhouse-server"


def server_file(path: str) -> Path:
    """`path` is where the package would put the file."""
    if Path(path).exists():
        return Path(path)
    file = UNPACKED / path.lstrip("/")
    if not file.exists():
        UNPACKED.mkdir(parents=True, exist_ok=True)
        subprocess.run(["apt-get", "download", "clickhouse-server"], cwd=UNPACKED, check=True)
        subprocess.run(["dpkg-deb", "-x", *UNPACKED.glob("*.deb"), UNPACKED], check=True)
    return file
