"""Times many small cases on Pando and on ClickHouse, and sorts them by ratio."""

from __future__ import annotations

import argparse
import json
import re
import statistics
import time
from collections.abc import Callable
from typing import Any

from harness.cluster import QueryError

SMALL_ROWS = 1000
FEWEST_RUNS, MOST_RUNS = 2, 30
# A case is repeated until it has taken this many seconds, so the quick ones, which are the noisiest, run most often.
PATIENCE = 0.6
FLOOR = 0.001  # seconds added to both sides, so that sub-millisecond noise doesn't decide the mean
SHORT = 0.8  # the summary names the cases below this ratio


class Race:
    """Reads the command line, `ENGINE [MILLIONS_OF_ROWS] [--only PATTERN]`, and collects the cases."""

    def __init__(self, description: str | None, millions: float = 1) -> None:
        parser = argparse.ArgumentParser(description=description)
        parser.add_argument("engine", help="the path of a pando binary")
        parser.add_argument("millions", type=float, nargs="?", default=millions, help="the rows of the large cases")
        parser.add_argument("--only", default="", metavar="PATTERN", help="a regular expression for the cases' names")
        arguments = parser.parse_args()
        self.engine: str = arguments.engine
        self.sizes = {"small": SMALL_ROWS, "large": int(arguments.millions * 1_000_000)}
        self._only = re.compile(arguments.only)
        self._seconds: dict[str, tuple[float, float]] = {}
        self._wrong: list[str] = []

    def wants(self, *names: str) -> bool:
        """Whether any of these cases will run, so that one that won't needs no data."""
        return any(self._only.search(name) for name in names)

    def run(
        self,
        name: str,
        ours: Callable[[], Any],
        theirs: Callable[[], Any],
        same: Callable[[Any, Any], bool] = lambda ours, theirs: bool(ours == theirs),
    ) -> None:
        """Keeps each side's best time. The sides take turns, and their first results must be the `same`."""
        if not self.wants(name):
            return
        times: tuple[list[float], list[float]] = [], []
        while len(times[0]) < FEWEST_RUNS or (len(times[0]) < MOST_RUNS and sum(map(sum, times)) < PATIENCE):
            results = []
            for side, action in zip(times, (ours, theirs), strict=True):
                began = time.perf_counter()
                try:
                    results.append(action())
                except QueryError as error:
                    return self._fail(name, f"FAILED {error}")
                side.append(time.perf_counter() - began)
            if len(times[0]) == 1 and not same(*results):
                return self._fail(name, f"WRONG ANSWER {results[0]!r:.200} instead of {results[1]!r:.200}")
        self._seconds[name] = min(times[0]), min(times[1])
        print(self._line(name), flush=True)

    def finish(self) -> None:
        """Prints the cases again with the worst last, and then the JSON summary."""
        ratios = {name: self._ratio(name) for name in sorted(self._seconds, key=self._ratio, reverse=True)}
        print("\nBy ratio:", *map(self._line, ratios), sep="\n")
        summary = {
            "cases": len(ratios),
            "geometric mean": round(statistics.geometric_mean(ratios.values()), 2) if ratios else None,
            "short": {name: round(ratio, 2) for name, ratio in ratios.items() if ratio < SHORT},
            "wrong": self._wrong,
        }
        print(json.dumps(summary))

    def _fail(self, name: str, reason: str) -> None:
        print(f"{name:44} {reason}", flush=True)
        self._wrong.append(name)

    def _ratio(self, name: str) -> float:
        ours, theirs = self._seconds[name]
        return (theirs + FLOOR) / (ours + FLOOR)

    def _line(self, name: str) -> str:
        ours, theirs = self._seconds[name]
        return f"{name:44} pando {ours * 1000:9.1f} ms   clickhouse {theirs * 1000:9.1f} ms   {self._ratio(name):6.2f}x"
