"""Data that an earlier Pando stored opens whole, and a newer format is refused by name."""

import struct
import tarfile
import zlib
from pathlib import Path

import pytest

from harness.cluster import Cluster, QueryError, eventually
from harness.stored_data import ROWS
from harness.tables import COLUMNS, count, replicated_engine, znodes

ARCHIVE = Path(__file__).parent / "stored/version-1.tar.xz"


def unpacked():
    cluster = Cluster()
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(cluster.folder)
    return cluster


def test_version_1_opens_whole():
    with unpacked() as cluster:
        node, replica, shard, _ = cluster.nodes
        assert node.query("SELECT * FROM wide ORDER BY n") == node.query(ROWS)
        assert count(node, "wide WHERE hasToken(url, '74') AND low = '2'") == 1
        merged = "SELECT sumMerge(total), uniqMerge(colours), maxMerge(last) FROM states"
        assert node.query(merged) == node.query("SELECT sum(n), uniq(colour), max(url) FROM wide")
        node.query("RESTORE TABLE wide AS restored FROM File('backup')")
        assert node.query("SELECT * FROM restored ORDER BY n") == node.query(ROWS)

        # The new replica knows only what ZooKeeper holds: the snapshot, the log, a pending mutation and the tokens.
        replica.query(
            f"CREATE TABLE shared {replicated_engine('shared')} PARTITION BY n % 2 ORDER BY n EMPTY AS {ROWS}"
        )
        replica.query(f"INSERT INTO shared {ROWS}", insert_deduplication_token="<")
        for each in (node, replica):
            assert each.query("SELECT * FROM shared ORDER BY n") == node.query(f"{ROWS} WHERE n >= 10")
        assert count(node, "system.distributed_ddl_queue WHERE status = 'Finished'") == 8
        assert "get 0_0_0_0" in "".join(znodes(node, "/clickhouse/tables/01/shared/log").values())

        shard.query(f"CREATE TABLE sent {COLUMNS} ORDER BY id")
        eventually(lambda: (count(node, "sent_all"), count(shard, "sent")), (30, 15))
        assert [node.query(f"CHECK TABLE {table}") for table in ("wide", "shared", "states", "sent")] == ["1"] * 4
        assert count(node, "system.detached_parts") == 0


def rewrite(files, change):
    files = list(files)
    assert files
    for file in files:
        file.write_bytes(change(file.read_bytes()))


def newer_part(old):
    (length,) = struct.unpack("<Q", old[-24:-16])
    return old[:-16] + struct.pack("<II", zlib.crc32(old[-24 - length : -24], 2), 2) + old[-8:]


def newer_state(old):
    return old[:8] + struct.pack("<BI", 2, zlib.crc32(old[13:], 2)) + old[13:]


def test_a_newer_version_is_refused_by_name_and_left_as_it_is():
    with unpacked() as cluster:
        node, data = cluster.nodes[0], cluster.nodes[0].folder / "data"
        (part,) = node.query("SELECT path FROM system.parts WHERE table = 'wide' AND active").split()
        local = node.query("SELECT path FROM system.parts WHERE table = 'sent' AND active")
        node.kill()
        rewrite([Path(part) / "meta"], newer_part)
        rewrite([Path(local).parent.parent / "state"], newer_state)
        rewrite(data.glob("store/*/shard*/*.bin"), lambda old: old[:8] + bytes([2, 253]) + old[10:])
        rewrite(data.glob("backups/*/manifest"), lambda old: old.replace(b"version: 1", b"version: 2"))
        node.start()
        for sql in [
            "SELECT * FROM wide",
            "SELECT * FROM sent",
            "SYSTEM FLUSH DISTRIBUTED sent_all",
            "RESTORE ALL FROM File('backup')",
        ]:
            with pytest.raises(QueryError, match=r"Code: 287.*version:? 2"):
                node.query(sql)
        assert not list(data.glob("store/*/detached/*")) + list(data.glob("store/*/*/broken"))

        node.kill()
        rewrite([data / "pando"], lambda old: old.replace(b"version 1", b"version 2"))
        with pytest.raises(AssertionError, match="data folder, version 2"):
            node.start()
