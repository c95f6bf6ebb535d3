"""Functions, aggregates, types, engines, joins, windows, views and pending mutations, beside ClickHouse (chdb)."""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from dataclasses import dataclass, field

from chdb.session import Session

from benchmarks import workload
from benchmarks.breadth_cases import CASES, TABLES, TRIPS, Case
from benchmarks.race import Race
from harness.cluster import Cluster
from harness.oracle import same_answer

FILE_ROWS = 1_000_000


@dataclass
class Side:
    """One of the two systems, with tables of one size."""

    query: Callable[[str], str]
    rows: int
    made: set[str] = field(default_factory=set)

    def run(self, sql: str) -> str:
        return self.query(sql.replace("{rows}", str(self.rows)))

    def make_tables(self, sql: str) -> None:
        for name in re.findall(r"\w+", sql):
            if name in TABLES and name not in self.made:
                self.made.add(name)
                for statement in TABLES[name]:
                    self.make_tables(statement)
                    self.run(statement)


def time_case(race: Race, name: str, case: Case, ours: Side, theirs: Side) -> None:
    def same(our_answer: str, their_answer: str) -> bool:
        if case.check:
            our_answer, their_answer = ours.run(case.check), theirs.run(case.check)
        if case.is_exact:
            return same_answer(our_answer, their_answer)
        return math.isclose(float(our_answer), float(their_answer), rel_tol=0.05)

    for side in (ours, theirs):
        side.make_tables(case.sql)
    race.run(name, lambda: ours.run(case.sql), lambda: theirs.run(case.sql), same)


def at_size(race: Race, rows: int, cases: dict[str, Case]) -> None:
    with Cluster(race.engine, size=1) as cluster, Session(str(cluster.folder / "chdb")) as chdb:
        client = cluster.nodes[0].client(timeout=900)
        ours, theirs = (
            Side(client.query, rows),
            Side(lambda sql: chdb.query(sql, "TabSeparated").bytes().decode(errors="replace"), rows),
        )
        theirs.run("CREATE DATABASE bench")
        theirs.run("USE bench")
        declared = ", ".join(f"{name} {ty}" for name, (ty, _) in TRIPS.items())
        for side in (ours, theirs):
            side.run(f"CREATE TABLE trips ({declared}) ENGINE = MergeTree ORDER BY id")
            side.run("SYSTEM STOP MERGES trips")
        values = ", ".join(f'CAST({value} AS {ty}) AS "{name}"' for name, (ty, value) in TRIPS.items())
        for first in range(0, rows, FILE_ROWS):
            select = f"SELECT {values} FROM numbers({first}, {min(FILE_ROWS, rows - first)})"
            path = workload.saved(chdb, f"trips-{rows}-{first}.native", select.replace("{rows}", str(rows)))
            client.query("INSERT INTO trips FORMAT Native", path)
            theirs.run(f"INSERT INTO trips SELECT * FROM file('{path}', Native)")
        for name, case in cases.items():
            time_case(race, name, case, ours, theirs)


def main() -> None:
    race = Race(__doc__, millions=10)
    for size, rows in race.sizes.items():
        cases = {f"{size} {name}": case for name, case in CASES.items() if race.wants(f"{size} {name}")}
        if cases:
            at_size(race, rows, cases)
    race.finish()


if __name__ == "__main__":
    main()
