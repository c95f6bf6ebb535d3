"""Runs five servers under faults, once for each seed and all at once, and checks what their clients saw."""

from __future__ import annotations

import argparse
import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from harness.cluster import ENGINE, Node, server_command
from harness.faults.checker import Checker
from harness.faults.clients import Clients
from harness.faults.history import NEVER, ROWS, History, Note
from harness.faults.nemesis import FAULTS, Nemesis
from harness.faults.site import SHARDS, Site

# Root inside, whoever runs it. When the caller ends, so do the servers, the network and the disks.
PRIVATE = "setpriv --pdeathsig KILL unshare --map-root-user --net --mount --pid --mount-proc --fork --kill-child"


def load_and_harm(clients: Clients, nemesis: Nemesis, seed: int, seconds: float) -> None:
    def repeat(index: int, step: Callable[[random.Random], object], pause: float) -> None:
        chance = random.Random(f"{seed}/{index}")
        while not clients.stop.wait(chance.uniform(0, 2 * pause)):
            step(chance)

    loops, deadline = clients.loops(), time.monotonic() + seconds
    with ThreadPoolExecutor(len(loops)) as pool:
        running = [pool.submit(repeat, index, *loop) for index, loop in enumerate(loops)]
        try:
            while time.monotonic() < deadline and not any(note.kind == "stuck" for note in clients.history.violations):
                nemesis.round()
        finally:
            clients.stop.set()
    for client in running:
        client.result()


def final_reads(clients: Clients, nemesis: Nemesis) -> None:
    """With the faults healed and no command to help them, all nodes must come to rest with the same rows."""
    site, history = clients.site, clients.history
    everything = (0, len(history.inserts))

    def is_at_rest(node: Node) -> bool:
        unfinished = ["replicas WHERE is_readonly OR queue_size", "mutations WHERE NOT is_done"]
        if site.is_pando:
            unfinished += ["distribution_queue WHERE data_files", "distributed_ddl_queue WHERE status != 'Finished'"]
        return all(node.client(30).query(f"SELECT count() FROM system.{rows}") == "0" for rows in unfinished)

    def contents(node: Node) -> list[str]:
        queries = ["DESCRIBE events", "SELECT batch, bit, note, marks, length(padding) FROM events ORDER BY batch, bit"]
        return [node.client(60).query(sql) for sql in [*queries, "SELECT * FROM totals ORDER BY batch, bits"]]

    def read_last(node: Node, local: bool) -> bool:
        if read := clients.read(node, local, everything):
            read.final = True
        return read is not None

    with ThreadPoolExecutor(len(site.nodes)) as pool:
        waits = pool.map(lambda it: nemesis.within_time(f"{it.replica} rests", lambda: is_at_rest(it)), site.nodes)
        list(waits)
        ends = [(node, local) for node in site.nodes for local in (True, False)]
        answered = list(
            pool.map(lambda it: nemesis.within_time(f"{it[0].replica} reads", lambda: read_last(*it)), ends)
        )
    if not all(answered):
        return
    placed = Checker(history, list(SHARDS)).placed
    for shard, replicas in site.shards.items():
        first, *others = map(contents, replicas)
        if any(other != first for other in others):
            history.violated("unequal", f"the replicas of shard {shard} differ")
        summed: Counter[int] = Counter()
        for line in first[-1].splitlines():
            batch, bits = map(int, line.split())
            summed[batch] += bits
        for batch in history.inserts:
            if summed[batch] != placed[batch, shard]:
                history.violated("view", f"batch {batch} of shard {shard} sums to {summed[batch]:x} in the view")


def summary(history: History, violations: list[Note]) -> dict[str, object]:
    acknowledged = [insert for insert in history.inserts.values() if insert.acknowledged != NEVER]
    faults = Counter(note.kind for note in history.faults if note.kind != "healed")
    return {
        "seconds": round(history.now()),
        "faults": faults.total(),
        "kinds": dict(sorted(faults.items())),
        "inserts": len(acknowledged),
        "rows": len(acknowledged) * ROWS,
        "retried": sum(insert.attempts > 1 for insert in acknowledged),
        "spooled": sum(bool(insert.spooled) for insert in acknowledged),
        "spools_damaged": sum(insert.spool_damaged for insert in acknowledged),
        "mutations": sum(mutation.acknowledged != NEVER for mutation in history.mutations),
        "reads": len(history.reads),
        "errors": len(history.errors),
        "violations": dict(Counter(note.kind for note in violations)),
    }


def run(options: argparse.Namespace, seed: int) -> bool:
    folder = Path(tempfile.mkdtemp(prefix=f"pando-faults-{seed}-"))
    site = Site(folder, options.engine, dict(setting.split("=", 1) for setting in options.set))
    site.start()
    history = History()
    clients = Clients(site, history)
    clients.create_tables()
    nemesis = Nemesis(clients, random.Random(seed), options.faults, options.longest)
    try:
        load_and_harm(clients, nemesis, seed, options.minutes * 60)
        final_reads(clients, nemesis)
        nemesis.revive()
    finally:
        history.save(folder / "history.jsonl")
    for node in site.nodes:
        if "panicked" in (node.folder / "output.log").read_text(errors="replace"):
            history.violated("crashed", f"{node.replica} logged a panic")

    violations = Checker(history, list(SHARDS)).violations()
    for kind in {note.kind for note in violations}:
        for note in [note for note in violations if note.kind == kind][:5]:
            print(f"seed {seed}, {note.time:.1f} s, {kind}: {note.text}")
    keep = bool(violations or os.environ.get("KEEP"))
    site.stop(keep)
    if keep:
        print(f"seed {seed}: the history, logs and disks are in {folder}")
    else:
        shutil.rmtree(folder, ignore_errors=True)
    print(json.dumps({"seed": seed, **summary(history, violations)}), flush=True)
    return not violations


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/faults", description=__doc__)
    parser.add_argument("--engine", default=ENGINE, help="a pando binary, or the word clickhouse")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1])
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument("--longest", type=float, default=12, help="seconds that a fault may last")
    parser.add_argument("--faults", nargs="+", default=FAULTS, choices=FAULTS, metavar="FAULT", help=" ".join(FAULTS))
    parser.add_argument("--set", nargs="+", default=[], metavar="SETTING=VALUE", help="for the servers' profile")
    parser.add_argument("--inside", type=int, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.inside is not None:
        assert os.getpid() == 1, "the run changes routes and mounts, so it needs namespaces of its own"
        sys.exit(not run(options, options.inside))
    server_command(options.engine)  # may need to fetch ClickHouse, which cannot be done from inside
    os.environ["PATH"] += ":/usr/sbin:/sbin"
    again = [*PRIVATE.split(), sys.executable, "-m", "harness.faults", *sys.argv[1:], "--inside"]
    runs = [subprocess.Popen([*again, str(seed)]) for seed in options.seeds]
    sys.exit(any([each.wait() for each in runs]))


if __name__ == "__main__":
    main()
