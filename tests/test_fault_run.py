"""A short fault run, and proof that its checker can fail."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from harness.faults.checker import Checker
from harness.faults.history import ALL_ROWS, DELETED_ROWS, History, Insert, Mutation, Read, Seen

WHOLE = Seen(32, ALL_ROWS, 0, 0)


def fault_run(arguments):
    command = [sys.executable, "-m", "harness.faults", *arguments.split()]
    run = subprocess.run(command, cwd=Path(__file__).parent.parent, stdout=subprocess.PIPE, text=True)
    print(run.stdout)
    summary = json.loads(run.stdout.splitlines()[-1])
    assert run.returncode == bool(summary["violations"])
    return summary


def test_a_short_run_breaks_no_promise():
    summary = fault_run("--minutes 0.6 --longest 3")
    assert summary["violations"] == {}
    assert min(summary["faults"], summary["inserts"], summary["reads"], summary["mutations"]) > 0


def test_a_pando_that_matches_no_retries_is_caught():
    summary = fault_run("--minutes 0.1 --longest 1 --faults pause_server --set insert_deduplicate=0")
    assert "doubled" in summary["violations"]


@pytest.mark.parametrize(
    "began, seen, kinds",
    [
        (1.5, None, []),
        (2.5, None, ["stale"]),
        (2.5, WHOLE, []),
        (2.5, Seen(64, ALL_ROWS, 0, 0), ["doubled"]),
        (2.5, Seen(31, ALL_ROWS - 2, 0, 0), ["torn"]),
        (2.5, Seen(32, ALL_ROWS, 0, 1), ["wrong"]),
        (2.5, Seen(24, ALL_ROWS & ~DELETED_ROWS, 0, 0), ["stale", "wrong"]),
        (5.5, WHOLE, []),
        (6.5, WHOLE, ["stale"]),
        (6.5, Seen(24, ALL_ROWS & ~DELETED_ROWS, 0, 0), []),
    ],
)
def test_the_checker_judges_a_read_by_what_was_due(began, seen, kinds):
    """The insert runs from second 1 to 2, is read at 3, and loses some rows to a mutation from 5 to 6."""
    history = History({0: Insert(0, 1, 1, acknowledged=2)}, [Mutation("delete", 0, [1], 5, 6)])
    history.reads = [
        Read("ch5", 1, (0, 1), 3, 3.1, {0: WHOLE}),
        Read("ch6", 1, (0, 1), began, began + 0.1, {0: seen} if seen else {}),
    ]
    assert [note.kind for note in Checker(history, [1, 2]).violations()] == kinds


def test_the_checker_misses_rows_that_nobody_ever_saw():
    history = History({0: Insert(0, 1, 1, acknowledged=2)})
    assert [note.kind for note in Checker(history, [1, 2]).violations()] == ["lost"]
