"""What the clients did and saw. A batch has 32 rows, one for each bit, so a set of its rows is a number."""

from __future__ import annotations

import json
import math
import time
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import NamedTuple

ROWS = 32
ALL_ROWS = (1 << ROWS) - 1
DELETED_ROWS = 0x11111111
NEVER = math.inf


@dataclass
class Insert:
    """One batch, sent as often as it takes."""

    batch: int
    began: float
    shard: int | None  # None for the Distributed table
    attempts: int = 0
    acknowledged: float = NEVER
    node: str = ""
    spooled: list[int] = field(default_factory=list)  # the shards that the reply said were still owed rows
    spool_damaged: bool = False


@dataclass
class Mutation:
    """Sent once, for a batch that no other mutation touches."""

    kind: str  # "delete", "update", or "doomed" for one that divides by zero
    batch: int
    shards: list[int]
    began: float
    acknowledged: float = NEVER


class Seen(NamedTuple):
    total: int
    rows: int
    updated: int
    wrong: int  # rows with a value that nobody wrote


@dataclass
class Read:
    node: str
    shard: int | None
    batches: tuple[int, int]  # the first, and one past the last
    began: float
    ended: float
    seen: dict[int, Seen]
    final: bool = False


@dataclass
class Note:
    """A fault, a failed statement, or a violation that was plain on the spot."""

    kind: str
    time: float
    text: str


@dataclass
class History:
    inserts: dict[int, Insert] = field(default_factory=dict)
    mutations: list[Mutation] = field(default_factory=list)
    reads: list[Read] = field(default_factory=list)
    faults: list[Note] = field(default_factory=list)
    errors: list[Note] = field(default_factory=list)
    violations: list[Note] = field(default_factory=list)
    origin: float = field(default_factory=time.monotonic)

    def now(self) -> float:
        return time.monotonic() - self.origin

    def violated(self, kind: str, text: str) -> None:
        self.violations.append(Note(kind, self.now(), text))

    def save(self, path: Path) -> None:
        """One event a line, in the order of their beginnings."""
        notes = self.faults + self.errors + self.violations
        operations: list[Insert | Mutation | Read] = [*self.inserts.values(), *self.mutations, *self.reads]
        events = [(note.time, asdict(note)) for note in notes] + [(it.began, vars(it)) for it in operations]
        path.write_text("".join(json.dumps(event) + "\n" for _, event in sorted(events, key=lambda pair: pair[0])))
