"""Paced clients that insert, retry, mutate, alter and read through any node, and write down what they are told."""

from __future__ import annotations

import itertools
import random
import re
import threading
from collections.abc import Callable

from harness.cluster import FAILURES, Node
from harness.faults.history import DELETED_ROWS, NEVER, ROWS, History, Insert, Mutation, Note, Read, Seen
from harness.faults.site import Site
from harness.tables import replicated_engine

COLUMNS = "(batch UInt32, bit UInt32, note String, marks UInt32, padding String)"
PATIENCE = 8  # seconds, after which a client hangs up
LOST_REPLIES = 0.2  # the share of inserts that are sent again after a success, as if a proxy had lost the reply
WINDOW = 150  # batches in a read
LARGE_EVERY = 700  # one batch in so many is too large to share a part
SUMMARY = (
    "batch, count(), groupBitOr(bit), groupBitOr(bit * (marks = 1)), "
    "countIf(marks > 1 OR note != concat(toString(batch), '/', toString(bit)))"
)


class Clients:
    def __init__(self, site: Site, history: History) -> None:
        self.site, self.history = site, history
        self.stop = threading.Event()
        self._batches, self._columns = itertools.count(), itertools.count()
        self._unmutated: list[Insert] = []

    def create_tables(self) -> None:
        for node in self.site.nodes:
            for sql in (
                f"CREATE TABLE events {COLUMNS} {replicated_engine('events')} PARTITION BY batch % 2 ORDER BY batch",
                f"CREATE TABLE events_all {COLUMNS} ENGINE = Distributed(main, default, events, rand())",
                f"CREATE TABLE totals (batch UInt32, bits UInt64) {replicated_engine('totals')} ORDER BY batch",
                "CREATE MATERIALIZED VIEW summing TO totals AS "
                "SELECT batch, sum(bit) AS bits FROM default.events GROUP BY batch",
            ):
                node.query(sql)

    def loops(self) -> list[tuple[Callable[[random.Random], object], float]]:
        """Each client's step, and its mean pause in seconds."""
        return [*[(self.insert, 0.6)] * 4, *[(self.read_some, 0.5)] * 3, (self.mutate, 1.5), (self.alter, 5)]

    def ask(self, node: Node, sql: str, data: bytes | None = None, **settings: object) -> tuple[str, str] | None:
        """The answer and its notices, or None after noting the failure."""
        client = node.client(PATIENCE)
        try:
            return client.query(sql, data, **settings), client.notices
        except FAILURES as error:
            self.history.errors.append(Note("error", self.history.now(), f"{node.replica}: {sql[:50]}: {error!r}"))
            return None
        finally:
            client.link.close()

    def insert(self, chance: random.Random) -> None:
        insert = self.new_insert(chance.choice([None, None, None, *self.site.shards]))
        while not self.send(insert, self._node_for(insert, chance)) and not self.stop.wait(0.3):
            pass
        if self.site.is_pando and chance.random() < LOST_REPLIES:
            self.send(insert, self._node_for(insert, chance))
        if insert.acknowledged != NEVER and not insert.spooled:
            self._unmutated.append(insert)

    def new_insert(self, shard: int | None) -> Insert:
        insert = Insert(next(self._batches), self.history.now(), shard)
        self.history.inserts[insert.batch] = insert
        return insert

    def _node_for(self, insert: Insert, chance: random.Random) -> Node:
        return chance.choice(self.site.shards[insert.shard] if insert.shard else self.site.nodes)

    def send(self, insert: Insert, node: Node, **settings: object) -> bool:
        """One attempt. Most batches are known by a token, and some by a query id."""
        batch = insert.batch
        padding = "x" * 140_000 if batch % LARGE_EVERY == 40 else ""
        rows = "".join(f"{batch}\t{1 << n}\t{batch}/{1 << n}\t0\t{padding}\n" for n in range(ROWS))
        if self.site.is_pando:
            settings["insert_deduplication_token" if batch % 5 else "query_id"] = f"batch-{batch}-"
        table = "events" if insert.shard else "events_all"
        insert.attempts += 1
        sql = f"INSERT INTO {table} (batch, bit, note, marks, padding) FORMAT TSV"
        reply = self.ask(node, sql, rows.encode(), **settings)
        if reply and insert.acknowledged == NEVER:
            insert.spooled = [int(shard) for shard in re.findall(r"[Ss]hard (\d+)", reply[1])]
            insert.acknowledged, insert.node = self.history.now(), node.replica
        return reply is not None

    def read_some(self, chance: random.Random) -> None:
        newest = len(self.history.inserts) + 10
        end = newest if chance.random() < 0.85 else chance.randint(1, newest)
        batches = (max(0, end - WINDOW), end)
        self.read(chance.choice(self.site.nodes), chance.random() < 0.5, batches, nested=chance.random() < 0.2)

    def read(self, node: Node, local: bool, batches: tuple[int, int], nested: bool = False) -> Read | None:
        table, where = "events" if local else "events_all", f"batch >= {batches[0]} AND batch < {batches[1]}"
        if nested:
            where = f"batch {'' if self.site.is_pando else 'GLOBAL '}IN (SELECT batch FROM {table} WHERE {where})"
        began = self.history.now()
        sql = f"SELECT {SUMMARY} FROM {table} WHERE {where} GROUP BY batch"
        shuffle = {"max_bytes_to_broadcast": 0} if self.site.is_pando and batches[1] % 2 else {}
        reply = self.ask(node, sql, None, wait_end_of_query=1, **shuffle)
        if not reply:
            return None
        lines = [[int(cell) for cell in line.split("\t")] for line in reply[0].splitlines()]
        seen = {batch: Seen(*cells) for batch, *cells in lines}
        read = Read(node.replica, int(node.shard) if local else None, batches, began, self.history.now(), seen)
        self.history.reads.append(read)
        return read

    def mutate(self, chance: random.Random) -> None:
        if self._unmutated:
            insert = self._unmutated.pop(-chance.randint(1, min(20, len(self._unmutated))))
            kind = chance.choice(["delete", "delete", "update", "update", "doomed"])
            self.send_mutation(kind, insert, self._node_for(insert, chance), on_cluster=chance.random() < 0.25)

    def send_mutation(self, kind: str, insert: Insert, node: Node, on_cluster: bool = False) -> bool:
        batch = insert.batch
        # Where rows went must be seen before they are deleted.
        witnesses = [replicas[batch % 2] for replicas in self.site.shards.values()] if on_cluster else [node]
        if not all(self.read(witness, True, (batch, batch + 1)) for witness in witnesses):
            return False
        command = {
            "delete": f"DELETE WHERE batch = {batch} AND bitAnd(bit, {DELETED_ROWS}) != 0",
            "update": f"UPDATE marks = marks + 1 WHERE batch = {batch}",
            "doomed": f"UPDATE marks = 7 + intDiv(1, batch - {batch}) WHERE batch = {batch}",
        }[kind]
        mutation = Mutation(kind, batch, [int(witness.shard) for witness in witnesses], self.history.now())
        self.history.mutations.append(mutation)
        if self.ask(node, f"ALTER TABLE default.events {'ON CLUSTER main ' * on_cluster}{command}"):
            mutation.acknowledged = self.history.now()
        return mutation.acknowledged != NEVER

    def alter(self, chance: random.Random) -> None:
        node = chance.choice(self.site.nodes)
        match chance.randrange(6):
            case 0:
                self.ask(node, f"ALTER TABLE events MODIFY COLUMN marks {chance.choice(['UInt16', 'UInt32'])}")
            case 1:
                self.ask(node, f"OPTIMIZE TABLE {chance.choice(['events', 'totals'])}")
            case _:
                self.add_column(node, chance.choice(self.site.replicas_of(node)))

    def add_column(self, node: Node, witness: Node) -> bool:
        """Adds a column through one replica, looks for it on another, and drops it."""
        column = f"extra{next(self._columns)}"
        added = self.ask(node, f"ALTER TABLE events ADD COLUMN {column} UInt8")
        if added and not self.ask(witness, f"SELECT max({column}) FROM events WHERE batch = 0"):
            for error in self.history.errors[-20:]:
                if column in error.text and "Code: 47" in error.text:
                    self.history.violated("stale", error.text)
        self.ask(node, f"ALTER TABLE events DROP COLUMN {column}")
        return added is not None
