"""The faults, and their order. Each is a context that heals it on the way out. None destroys a row's last copy."""

from __future__ import annotations

import os
import random
import re
import shutil
import subprocess
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path

from harness.cluster import FAILURES, Node, eventually
from harness.faults.clients import Clients
from harness.faults.history import Note
from harness.faults.site import DISK_BYTES, Machine

Fault = AbstractContextManager[None]
RECOVERY_SECONDS = 90
RECOVERY_TRIES = 4

# These may overlap. The others begin on a cluster that has recovered, so that there is a second copy of all they harm.
PASSING = [
    "kill_server",
    "stop_server",
    "pause_server",
    "kill_shard",
    "kill_zookeeper",
    "pause_zookeeper",
    "lose_quorum",
    "isolate",
    "cut_from_zookeeper",
    "cut_one_way",
    "refuse_calls",
    "split",
    "fill_disk",
]
FAULTS = [*PASSING, "wipe_disk", "flip_part", "flip_spool", "lone_death"]


class Nemesis:
    def __init__(self, clients: Clients, chance: random.Random, faults: list[str], longest: float) -> None:
        self.clients, self.site, self.history = clients, clients.site, clients.history
        self.chance, self.faults, self.longest = chance, faults, longest
        self._deck: list[str] = []
        self._was_full: set[Machine] = set()

    def round(self) -> None:
        """The next fault of a shuffled deck, so that each comes up, and on top of it perhaps others."""
        self._deck = self._deck or self.chance.sample(self.faults, len(self.faults))
        passing = [name for name in self.faults if name in PASSING]
        extra = self.chance.sample(passing, min(len(passing), self.chance.choice([0, 1, 1, 2])))
        with ExitStack() as active:
            for name in [self._deck.pop(), *extra]:
                active.enter_context(getattr(self, name)())
                time.sleep(self.chance.uniform(0.1, self.longest / 4))
            time.sleep(self.chance.uniform(0, self.longest * 3 / 4))
        self._note("healed")
        self.revive()
        time.sleep(self.chance.uniform(0.5, self.longest / 2))

    def revive(self) -> None:
        """Does what a service manager would. Only a full disk excuses a server that ended by itself."""
        for machine in self.site.machines:
            if machine.child and machine.child.poll() is not None:
                if machine in self.site.nodes and machine not in self._was_full:
                    self.history.violated("crashed", f"{machine.folder.name} ended with {machine.child.returncode}")
                machine.kill()
                machine.spawn()
        self._was_full.clear()

    def _note(self, kind: str, *machines: Machine, detail: str = "") -> None:
        names = " ".join(getattr(machine, "replica", machine.folder.name) for machine in machines)
        self.history.faults.append(Note(kind, self.history.now(), f"{names} {detail}".strip()))

    def within_time(self, what: str, succeeds: Callable[[], object]) -> bool:
        """The time starts again if ZooKeeper lacked a quorum in it. On a busy machine, elections take minutes."""
        quorums: list[bool] = []

        def attempt() -> bool:
            quorums.append(self.site.has_quorum())
            return bool(succeeds())

        for _ in range(RECOVERY_TRIES):
            quorums.clear()
            try:
                eventually(attempt, True, RECOVERY_SECONDS, pause=0.3)
                return True
            except AssertionError as error:
                complaint = f"{what} {error}"
            if all(quorums):
                break
        self.history.violated("stuck", complaint if all(quorums) else f"{complaint}, and ZooKeeper lacked a quorum")
        return False

    def _recovered(self) -> bool:
        """Waits until each replica holds a sound copy of every part. CHECK TABLE finds damage that no query has met."""

        def is_whole(node: Node) -> bool:
            client = node.client(30)
            for table in ("events", "totals"):
                client.query(f"SELECT sum(batch) FROM {table}")
                if (
                    self.site.is_pando
                    and client.query(f"CHECK TABLE {table}", check_query_single_value_result=1) != "1"
                ):
                    return False
            lagging = "is_readonly OR inserts_in_queue OR active_replicas < total_replicas"
            spooled = "SELECT sum(data_files) FROM system.distribution_queue" if self.site.is_pando else "SELECT 0"
            return client.query(f"SELECT count() FROM system.replicas WHERE {lagging}") == client.query(spooled) == "0"

        # The second pass finds what a node that was still away during the first has delivered since.
        nodes = self.site.nodes * 2
        return all(self.within_time(f"{node.replica} recovers", lambda: is_whole(node)) for node in nodes)

    def _server(self) -> Node:
        return self.chance.choice(self.site.nodes)

    def _keeper(self) -> Machine:
        """The leader, more often than not."""
        for keeper in self.site.keepers:
            with suppress(OSError):
                if self.chance.random() < 0.6 and keeper.stats().get("Mode") == "leader":
                    return keeper
        return self.chance.choice(self.site.keepers)

    @contextmanager
    def _killed(self, kind: str, *machines: Machine) -> Iterator[None]:
        self._note(kind, *machines)
        running = [machine for machine in machines if machine.child]
        for machine in running:
            machine.kill()
        yield
        for machine in running:
            machine.spawn()

    @contextmanager
    def _paused(self, kind: str, machine: Machine) -> Iterator[None]:
        self._note(kind, machine)
        if machine.child:
            machine.pause()
        yield
        if machine.child:
            machine.resume()

    @contextmanager
    def _dropping(self, pairs: Iterable[tuple[Machine, Machine]], *match: object) -> Iterator[None]:
        pairs = list(pairs)
        for source, target in pairs:
            self.site.filter("add", source, target, *match)
        yield
        for source, target in pairs:
            self.site.filter("delete", source, target, *match)

    def _parted(self, kind: str, side: Sequence[Machine], others: Sequence[Machine]) -> Fault:
        self._note(kind, *side)
        pairs = [(one, other) for one in side for other in others if other not in side]
        return self._dropping(pairs + [(other, one) for one, other in pairs])

    def kill_server(self) -> Fault:
        return self._killed("kill_server", self._server())

    def stop_server(self) -> Fault:
        node = self._server()
        if node.child:
            node.child.terminate()
            with suppress(subprocess.TimeoutExpired):
                node.child.wait(3)
        return self._killed("stop_server", node)

    def pause_server(self) -> Fault:
        return self._paused("pause_server", self._server())

    def kill_shard(self) -> Fault:
        return self._killed("kill_shard", *self.site.replicas_of(self._server()))

    def kill_zookeeper(self) -> Fault:
        return self._killed("kill_zookeeper", self._keeper())

    def pause_zookeeper(self) -> Fault:
        return self._paused("pause_zookeeper", self._keeper())

    def lose_quorum(self) -> Fault:
        return self._killed("lose_quorum", *self.chance.sample(self.site.keepers, 2))

    def isolate(self) -> Fault:
        return self._parted("isolate", [self.chance.choice([self._server(), self._keeper()])], self.site.machines)

    def cut_from_zookeeper(self) -> Fault:
        return self._parted("cut_from_zookeeper", [self._server()], self.site.keepers)

    def split(self) -> Fault:
        """A minority of ZooKeeper, and some servers with it."""
        side = [self._keeper(), *self.chance.sample(self.site.nodes, self.chance.randint(1, 3))]
        return self._parted("split", side, self.site.machines)

    def cut_one_way(self) -> Fault:
        """Requests arrive and their replies do not, or the reverse."""
        node, is_deaf = self._server(), self.chance.random() < 0.5
        others = self.chance.sample([machine for machine in self.site.machines if machine is not node], 5)
        self._note("cut_one_way", node, *others, detail="inwards" if is_deaf else "outwards")
        return self._dropping((other, node) if is_deaf else (node, other) for other in others)

    def refuse_calls(self) -> Fault:
        """A node can call the others, and they cannot call it."""
        node = self._server()
        self._note("refuse_calls", node)
        callers = ((other, node) for other in self.site.nodes if other is not node)
        ports = sorted([node.tcp_port, node.interserver_port])
        return self._dropping(callers, "ipproto", "tcp", "dport", f"{ports[0]}-{ports[1]}")

    @contextmanager
    def fill_disk(self) -> Iterator[None]:
        node = self._server()
        self._note("fill_disk", node)
        self._was_full.add(node)
        for _ in range(100):
            with suppress(subprocess.CalledProcessError):  # more was written meanwhile
                self.site.resize_disk(node, max(4096, shutil.disk_usage(node.folder / "data").used))
                break
        else:
            raise RuntimeError("the disk cannot be made smaller")
        yield
        self.site.resize_disk(node, DISK_BYTES)

    @contextmanager
    def wipe_disk(self) -> Iterator[None]:
        """What was acknowledged since the recovery survives only if it was on a second disk by then."""
        node = self._server()
        if self._recovered():
            time.sleep(self.chance.uniform(1, 2))
            with self._killed("wipe_disk", node):
                for path in (node.folder / "data").iterdir():
                    shutil.rmtree(path) if path.is_dir() else path.unlink()
        yield

    def _flip(self, path: Path) -> None:
        with open(path, "r+b", buffering=0) as file:
            at = self.chance.randrange(max(1, os.fstat(file.fileno()).st_size))
            old = os.pread(file.fileno(), 1, at) or b"\0"
            os.pwrite(file.fileno(), bytes([old[0] ^ 1 << self.chance.randrange(8)]), at)

    @contextmanager
    def flip_part(self) -> Iterator[None]:
        node = self._server()
        if self._recovered():
            with suppress(*FAILURES):  # a part may be merged away meanwhile
                paths = node.query("SELECT path FROM system.parts WHERE active AND database = 'default'").split()
                chosen = self.chance.sample(paths, min(4, len(paths)))
                self._note("flip_part", node, detail=" ".join(Path(path).name for path in chosen))
                for path in map(Path, chosen):
                    self._flip(self.chance.choice(sorted(path.iterdir())) if path.is_dir() else path)
        yield

    @contextmanager
    def flip_spool(self) -> Iterator[None]:
        """The client has the other copy. It sends that again, once the server has reported the damage."""
        sender = self.chance.choice(self.site.shards[1])
        if not self.site.is_pando or not self._recovered():
            yield
            return
        broken = "SELECT sum(broken_data_files) FROM system.distribution_queue"
        broken_before, damaged = int(sender.query(broken)), []
        with self._killed("flip_spool", *self.site.shards[2]):
            insert = self.clients.new_insert(None)
            self.within_time("an insert is spooled", lambda: self.clients.send(insert, sender))
            for path in sorted((sender.folder / "data").glob("**/shard2_*/*.bin")):
                if token := re.search(rb"batch-(\d+)-", path.read_bytes()):
                    damaged.append(self.history.inserts[int(token[1])])
                    damaged[-1].spool_damaged = True
                    self._flip(path)
                    break
        if damaged:
            self.within_time("damage to a spool is reported", lambda: int(sender.query(broken)) > broken_before)
            resend = lambda: self.clients.send(damaged[0], sender, distributed_foreground_insert=1)  # noqa: E731
            self.within_time("a damaged insert is sent again", resend)
        yield

    @contextmanager
    def lone_death(self) -> Iterator[None]:
        """With nothing else wrong, the dead replica must hold up no write."""
        dead, live = self.chance.sample(self.site.replicas_of(self._server()), 2)
        if not self._recovered():
            yield
            return

        def writes() -> bool:
            insert = self.clients.new_insert(int(live.shard))
            stored = self.clients.send(insert, live) and self.clients.send_mutation("update", insert, live)
            return stored and self.clients.add_column(live, live)

        with self._killed("lone_death", dead):
            self.within_time(f"{live.replica} writes without {dead.replica}", writes)
            yield
