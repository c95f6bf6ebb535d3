"""Holds a history to the guarantees. It knows only what clients were told.

A batch's share of one shard passes through three stages: absent, stored, mutated. A stage is due once it has been
acknowledged or read. A read must show one whole stage, no earlier than what was due when the read began, and no later
than what had been asked for when it ended.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from harness.faults.history import ALL_ROWS, DELETED_ROWS, NEVER, History, Note, Read, Seen

ABSENT, STORED, MUTATED = range(3)
NOTHING = Seen(0, 0, 0, 0)
Share = tuple[int, int]  # a batch and a shard


class Checker:
    def __init__(self, history: History, shards: list[int]) -> None:
        self.history, self.shards = history, shards
        self.mutations = {(it.batch, shard): it for it in history.mutations for shard in it.shards}
        # The sharding key is random, so only reads of the local tables tell where a row went.
        self.placed: dict[Share, int] = defaultdict(int)
        for read in history.reads:
            for batch, seen in read.seen.items():
                if read.shard:
                    self.placed[batch, read.shard] |= seen.rows

    def violations(self) -> list[Note]:
        return [*self.history.violations, *self._placement(), *self._reads(), *self._errors()]

    def _placement(self) -> Iterator[Note]:
        for batch, insert in self.history.inserts.items():
            rows = 0
            for shard in self.shards:
                if rows & self.placed[batch, shard]:
                    yield Note("doubled", insert.began, f"batch {batch} has the same rows on two shards")
                rows |= self.placed[batch, shard]
            if insert.acknowledged != NEVER and rows != ALL_ROWS:
                yield Note("lost", insert.acknowledged, f"batch {batch} has rows that no replica ever showed")

    def _stages(self, share: Share, seen: Seen) -> list[int]:
        """Those that would look like this."""
        rows, mutation = self.placed[share], self.mutations.get(share)
        looks = [(0, 0), (rows, 0)]
        if mutation and mutation.kind != "doomed":
            looks.append((rows & ~DELETED_ROWS, 0) if mutation.kind == "delete" else (rows, rows))
        return [stage for stage, look in enumerate(looks) if look == (seen.rows & rows, seen.updated & rows)]

    def _shares(self, read: Read) -> Iterator[tuple[Share, list[int]]]:
        for batch in range(*read.batches):
            for shard in [read.shard] if read.shard else self.shards:
                if self.placed[batch, shard]:
                    yield (batch, shard), self._stages((batch, shard), read.seen.get(batch, NOTHING))

    def _due_times(self) -> dict[Share, list[float]]:
        due: dict[Share, list[float]] = defaultdict(lambda: [NEVER] * 3)
        for batch, insert in self.history.inserts.items():
            for shard in set(self.shards) - set(insert.spooled):
                due[batch, shard][STORED] = insert.acknowledged
        for share, mutation in self.mutations.items():
            if mutation.kind != "doomed":
                due[share][MUTATED] = mutation.acknowledged
        for read in self.history.reads:
            for share, stages in self._shares(read):
                if stages:
                    due[share][stages[0]] = min(due[share][stages[0]], read.ended)
        return due

    def _reads(self) -> Iterator[Note]:
        due = self._due_times()
        for read in self.history.reads:
            where = f"on {read.node} " + (f"in shard {read.shard}" if read.shard else "in the Distributed table")
            for batch, seen in read.seen.items():
                if seen.total > seen.rows.bit_count():
                    yield Note("doubled", read.began, f"batch {batch} has {seen.total} rows {where}")
                if seen.wrong or batch not in self.history.inserts:
                    yield Note("wrong", read.began, f"batch {batch} has values that nobody wrote {where}")
            for share, stages in self._shares(read):
                if kind := self._judge(read, share, stages, due[share]):
                    seen = read.seen.get(share[0], NOTHING)
                    shown = f"rows {seen.rows:08x}, updated {seen.updated:08x}, of {self.placed[share]:08x}"
                    yield Note(kind, read.began, f"batch {share[0]} of shard {share[1]} {where}: {shown}")

    def _judge(self, read: Read, share: Share, stages: list[int], due: list[float]) -> str | None:
        insert = self.history.inserts.get(share[0])
        if not stages or not insert:
            return "torn"
        # Spooled rows are owed at once through their sender, and in the end through every node.
        through_sender = not read.shard and read.node == insert.node and not insert.spool_damaged
        is_owed = (read.final or through_sender) and insert.acknowledged < read.began
        if stages[-1] < STORED and (is_owed or min(due[STORED:]) < read.began):
            return "lost" if read.final else "stale"
        if stages[-1] < MUTATED and due[MUTATED] < read.began:
            return "stale"
        if stages[0] == MUTATED and self.mutations[share].began > read.ended:
            return "wrong"
        return None

    def _errors(self) -> Iterator[Note]:
        for mutation in self.history.mutations:
            has_rows = any(self.placed[mutation.batch, shard] for shard in mutation.shards)
            if mutation.kind == "doomed" and mutation.acknowledged != NEVER and has_rows:
                yield Note("wrong", mutation.began, f"a mutation of batch {mutation.batch} that cannot run succeeded")
        for error in self.history.errors:
            if "Code: 252" in error.text:
                yield Note("throttled", error.time, error.text)
