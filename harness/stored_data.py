"""Makes the stored data that later versions must go on opening: `python -m harness.stored_data FILE.tar.xz`.

It holds one node's data folder and ZooKeeper's. Make a new file for a new format version, and never an old one again.
"""

import sys
import tarfile
from pathlib import Path

from harness.cluster import Cluster
from harness.tables import create_sharded, insert_rows, replicated_engine

# Each column's values invite another encoding.
ROWS = """SELECT number AS n, toUInt8(7) AS constant, toInt32(intDiv(number, 500)) - 2 AS runs,
    cityHash64(number) AS noise, toUInt16(cityHash64(number) % 1000) AS small, number / 100 AS cents,
    sqrt(number) AS root, toDecimal64(number, 2) AS price, toDate('2020-01-01') + number % 9 AS day,
    toDateTime64(1600000000 + number, 3, 'UTC') AS moment, ['red', 'green'][number % 2 + 1] AS colour,
    toLowCardinality(toString(number % 5)) AS low, concat('https://example.com/item/', toString(number * 37)) AS url,
    hex(cityHash64(number)) AS digits, if(number % 3 = 0, NULL, number) AS maybe, range(number % 4) AS list,
    map('k', number) AS pairs, (number, 'x') AS pair, CAST(number % 2, 'Enum8(''a'' = 0, ''b'' = 1)') AS kind,
    toFixedString(toString(number % 10), 2) AS fixed, if(number % 100 = 0, cityHash64(number), 0) AS sparse
FROM numbers(2000)"""
STATES = (
    "SELECT n % 3 AS k, sumState(n) AS total, uniqState(colour) AS colours, maxState(url) AS last FROM wide GROUP BY k"
)


def fill(cluster: Cluster) -> None:
    node = cluster.nodes[0]
    node.query(f"CREATE TABLE wide ORDER BY n SETTINGS min_bytes_for_wide_part = 0 EMPTY AS {ROWS}")
    node.query("ALTER TABLE wide ADD INDEX words url TYPE tokenbf_v1(256, 2, 0), ADD INDEX few low TYPE set(10)")
    node.query("ALTER TABLE wide MODIFY COLUMN digits CODEC(ZSTD)")
    node.query(f"CREATE MATERIALIZED VIEW states ENGINE = AggregatingMergeTree ORDER BY k AS {STATES}")
    node.query(f"INSERT INTO wide {ROWS}")
    node.query(f"CREATE TABLE shared {replicated_engine('shared')} PARTITION BY n % 2 ORDER BY n EMPTY AS {ROWS}")
    for half in ("<", ">="):
        node.query(f"INSERT INTO shared SELECT * FROM wide WHERE n {half} 1000", insert_deduplication_token=half)
    node.query("OPTIMIZE TABLE shared FINAL")
    node.query("SYSTEM STOP MERGES shared")
    node.query("DELETE FROM shared WHERE n < 10")
    node.query("BACKUP TABLE wide TO File('backup')")
    create_sharded(node, "sent", replicated=False)
    for other in cluster.nodes[1:]:
        other.kill()
    insert_rows(node, "sent_all", 0, 30)


def main() -> None:
    cluster = Cluster()
    with open(cluster.zookeeper.folder / "zoo.cfg", "a") as config:
        config.write("preAllocSize=64\n")
    with cluster:
        fill(cluster)
        server = cluster.nodes[0].child
        assert server
        server.terminate()
        server.wait()
        cluster.zookeeper.kill()
        with tarfile.open(Path(sys.argv[1]), "x:xz") as archive:
            for folder in ("node0/data", "zookeeper/data"):
                archive.add(cluster.folder / folder, folder)


if __name__ == "__main__":
    main()
