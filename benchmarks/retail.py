"""A second one-node workload, with the shapes that the first lacks: a wide table in unmerged parts, decimals,
Nullable and LowCardinality columns, joins of several tables, and FINAL.

usage: scripts/bench retail [MILLIONS_OF_ROWS]. The last line is a JSON summary; above 1 means Pando is ahead.
"""

from __future__ import annotations

import json
import sys
from pathlib import Path

from chdb.session import Session

from benchmarks import workload
from benchmarks.node import compare_queries, report, timed_level
from harness.cluster import Cluster

FILE_ROWS = 500_000
CUSTOMERS, PRODUCTS, SHOPS = 800_000, 60_000, 900


def any_below(salt: int, size: int) -> str:
    return f"(cityHash64(number, {salt}) % {size})"


def one_of(salt: int, *options: str) -> str:
    return f"{list(options)}[1 + {any_below(salt, len(options))}]"


# Each table's engine, and each column's type and values.
TABLES: dict[str, tuple[str, dict[str, tuple[str, str]]]] = {
    "lines": (
        "MergeTree ORDER BY (sold, shop)",
        {
            "ticket": ("UInt64", "intDiv(number, 4) * 7"),
            "sold": ("Date", f"toDate('2022-01-01') + {any_below(1, 900)}"),
            "shop": ("UInt16", any_below(2, SHOPS)),
            "customer": ("Nullable(UInt32)", f"if({any_below(3, 5)} = 0, NULL, {any_below(4, CUSTOMERS)})"),
            "product": ("UInt32", f"intDiv({any_below(5, PRODUCTS)} * {any_below(6, PRODUCTS)}, {PRODUCTS})"),
            "quantity": ("UInt8", f"1 + {any_below(7, 12)}"),
            "price": ("Decimal(12, 2)", f"toDecimal64({any_below(8, 90000)}, 2) / 100"),
            "discount": ("Decimal(4, 2)", f"toDecimal32({any_below(9, 11)}, 2) / 100"),
            "payment": ("LowCardinality(String)", one_of(10, "card", "card", "cash", "voucher", "bank transfer")),
            "coupon": (
                "Nullable(String)",
                f"if({any_below(11, 9)} > 0, NULL, concat('SAVE-', hex({any_below(12, 40000)})))",
            ),
            "rating": ("Nullable(Float32)", f"if({any_below(13, 3)} > 0, NULL, {any_below(14, 9)} / 2)"),
            "shipped": ("DateTime64(3)", f"toDateTime64(sold, 3) + {any_below(15, 900000)}"),
            **{f"gauge{i}": ("Int32", f"{any_below(20 + i, 3 << i)} - 2") for i in range(24)},
        },
    ),
    "stock": (
        "ReplacingMergeTree(version) ORDER BY (product, shop)",
        {
            "product": ("UInt32", any_below(1, 3000)),
            "shop": ("UInt16", any_below(2, SHOPS)),
            "version": ("UInt64", "number"),
            "held": ("Int32", any_below(3, 500)),
            "state": ("LowCardinality(String)", one_of(4, "on sale", "on sale", "ordered", "withdrawn")),
        },
    ),
    "customers": (
        "MergeTree ORDER BY customer",
        {
            "customer": ("UInt32", "number"),
            "segment": ("LowCardinality(String)", one_of(1, "household", "trade", "staff", "institution")),
            "email": ("String", f"concat(lower(hex({any_below(2, 1 << 40)})), '@example.net')"),
        },
    ),
    "products": (
        "MergeTree ORDER BY product",
        {
            "product": ("UInt32", "number"),
            "brand": ("String", f"concat('Brand no. ', toString({any_below(1, 700)}))"),
            "cost": ("Decimal(12, 2)", f"toDecimal64({any_below(2, 40000)}, 2) / 100"),
        },
    ),
    "shops": (
        "MergeTree ORDER BY shop",
        {"shop": ("UInt16", "number"), "region": ("String", one_of(1, "north", "south", "east", "west", "islands"))},
    ),
}

QUERIES = {
    "pricing summary": "SELECT payment, sum(quantity), sum(price), sum(price * (1 - discount)), count() FROM lines "
    "WHERE sold < toDate('2024-05-01') - {k} GROUP BY payment ORDER BY payment",
    "decimal range": "SELECT sum(price * discount) FROM lines WHERE discount BETWEEN 0.05 AND 0.07 "
    "AND quantity < 6 + {k} AND sold >= '2023-01-01'",
    "many columns": f"SELECT {', '.join(f'sum(gauge{i})' for i in range(24))} FROM lines WHERE quantity > {{k}}",
    "nullable sums": "SELECT count(customer), avg(rating), max(coupon) FROM lines WHERE quantity > {k}",
    "nullable key": "SELECT customer, sum(price) AS s FROM lines WHERE quantity > {k} "
    "GROUP BY customer ORDER BY s DESC, customer LIMIT 10",
    "nullable text key": "SELECT coupon, count() + {k} AS c FROM lines GROUP BY coupon ORDER BY c DESC, coupon LIMIT 9",
    "list filter": "SELECT count(), sum(gauge9) FROM lines WHERE payment IN ('cash', 'voucher') "
    "AND gauge5 IN (1, 7, 30, {k})",
    "case by month": "SELECT toStartOfMonth(sold) AS m, sum(if(quantity > 6 + {k}, price, 0)), "
    "countIf(coupon IS NULL) FROM lines GROUP BY m ORDER BY m",
    "wide top rows": "SELECT * FROM lines WHERE quantity > {k} ORDER BY gauge23 DESC, ticket, price LIMIT 20",
    "deep page": "SELECT ticket, price FROM lines WHERE shop < 90 + {k} ORDER BY price, ticket LIMIT 200000, 5",
    "several distinct": "SELECT uniqExact(product), uniqExact(shop), uniqExact(coupon) FROM lines WHERE quantity > {k}",
    "having": "SELECT count() FROM (SELECT ticket FROM lines GROUP BY ticket HAVING sum(quantity) > 40 + {k})",
    "star join": "SELECT region, segment, sum(price) FROM lines JOIN shops USING (shop) JOIN customers "
    "ON lines.customer = customers.customer WHERE quantity > {k} GROUP BY region, segment ORDER BY region, segment",
    "margin by brand": "SELECT brand, sum(price - cost) AS m FROM lines JOIN products USING (product) "
    "JOIN shops ON lines.shop = shops.shop WHERE region = 'west' AND quantity > {k} "
    "GROUP BY brand ORDER BY m DESC, brand LIMIT 10",
    "large right side": "SELECT segment, sum(quantity) FROM customers JOIN lines USING (customer) "
    "WHERE email LIKE '0{k}%' GROUP BY segment ORDER BY segment",
    "outer join": "SELECT countIf(email = ''), count() FROM lines LEFT JOIN customers USING (customer) "
    "WHERE quantity > 9 - {k}",
    "rollup": "SELECT payment, quantity, sum(gauge12 + {k}) FROM lines GROUP BY ROLLUP(payment, quantity) ORDER BY ALL",
    "final count": "SELECT state, count(), sum(held + {k}) FROM stock FINAL GROUP BY state ORDER BY state",
    "final lookup": "SELECT sum(held) FROM stock FINAL WHERE product = 70 + {k}",
    "latest by argMax": "SELECT sum(h) FROM (SELECT argMax(held + {k}, version) AS h FROM stock "
    "GROUP BY product, shop)",
}


def table_files(chdb: Session, millions: int) -> list[tuple[str, Path]]:
    sizes = {"lines": millions * 10**6, "stock": millions * 600_000}
    sizes |= {"customers": CUSTOMERS, "products": PRODUCTS, "shops": SHOPS}
    files = []
    for table, (_, columns) in TABLES.items():
        values = ", ".join(f"CAST({value} AS {ty}) AS {name}" for name, (ty, value) in columns.items())
        for first in range(0, sizes[table], FILE_ROWS):
            rows = min(FILE_ROWS, sizes[table] - first)
            select = f"SELECT {values} FROM numbers({first}, {rows})"
            files.append((table, workload.saved(chdb, f"{table}-{first}-{rows}.native", select)))
    return files


def creation(table: str) -> list[str]:
    engine, columns = TABLES[table]
    declared = ", ".join(f"{name} {ty}" for name, (ty, _) in columns.items())
    return [f"CREATE TABLE {table} ({declared}) ENGINE = {engine}", f"SYSTEM STOP MERGES {table}"]


def main(engine: str, millions: int) -> None:
    with Cluster(engine, size=1) as cluster, Session(str(cluster.folder / "chdb")) as chdb:
        pando, files = cluster.nodes[0].client(timeout=900), table_files(chdb, millions)

        def clickhouse(sql: str) -> str:
            return str(chdb.query(sql, "TabSeparated"))

        clickhouse("CREATE DATABASE bench")
        clickhouse("USE bench")
        for sql in (sql for table in TABLES for sql in creation(table)):
            pando.query(sql)
            clickhouse(sql)
        workload.warm(path for _, path in files)
        ours = timed_level(lambda: [pando.query(f"INSERT INTO {t} FORMAT Native", path) for t, path in files])
        theirs = timed_level(
            lambda: [clickhouse(f"INSERT INTO {t} SELECT * FROM file('{p}', Native)") for t, p in files]
        )
        summary: dict[str, object] = {"load": report("load", ours[0], theirs[0])}
        size = "SELECT sum(bytes_on_disk) FROM system.parts WHERE active"
        summary["size"] = report("size", int(pando.query(size)), int(clickhouse(size)), "MB")
        summary |= compare_queries(QUERIES, pando.query, clickhouse)
    print(json.dumps({k: round(v, 2) if isinstance(v, float) else v for k, v in summary.items()}))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]) if len(sys.argv) > 2 else 8)
