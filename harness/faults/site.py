"""Five servers and three ZooKeepers, each on a network namespace of its own, joined by a router that can drop packets.

This must run as root of a private user, mount and network namespace. That one is the router, and the clients' home.
"""

from __future__ import annotations

import shutil
import subprocess
from contextlib import suppress
from pathlib import Path

from harness.cluster import Node, Topologies, ZooKeeper, server_config

SHARDS = {1: [0, 1, 2], 2: [3, 4]}
TOPOLOGIES: Topologies = {"main": [(1, True, members) for members in SHARDS.values()]}
DISK_BYTES = 1 << 30
LIGHT_JAVA = ["-Xmx96m", "-Xss256k", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-UsePerfData"]

Machine = Node | ZooKeeper


def run(*command: object) -> None:
    subprocess.run([str(word) for word in command], check=True, capture_output=True)


def _add_host(number: int) -> str:
    """Makes a namespace, named after its address, whose only link leads to the router."""
    host, router, link = f"10.77.{number}.2", f"10.77.{number}.1", f"to{number}"
    run("ip", "netns", "add", host)
    run("ip", "link", "add", link, "type", "veth", "peer", "name", "eth0", "netns", host)
    run("ip", "address", "add", f"{router}/24", "dev", link)
    run("ip", "link", "set", link, "up")
    for command in (f"address add {host}/24 dev eth0", "link set eth0 up", "link set lo up"):
        run("ip", "-n", host, *command.split())
    run("ip", "-n", host, "route", "add", "default", "via", router)
    return host


class Site:
    def __init__(self, folder: Path, engine: str, settings: dict[str, str]) -> None:
        self.is_pando = engine != "clickhouse"
        run("mount", "-t", "tmpfs", "names", "/run")  # where `ip netns` keeps them
        run("ip", "link", "set", "lo", "up")
        Path("/proc/sys/net/ipv4/ip_forward").write_text("1")
        self.keepers = [ZooKeeper(folder / f"zookeeper{i}", _add_host(10 + i), LIGHT_JAVA) for i in range(3)]
        self.nodes = [Node(folder / f"node{i}", engine, i, _add_host(i)) for i in range(5)]
        self.shards = {shard: [self.nodes[i] for i in members] for shard, members in SHARDS.items()}
        self.machines: list[Machine] = [*self.keepers, *self.nodes]
        for machine in self.machines:
            machine.command = ["nsenter", f"--net=/run/netns/{machine.host}", *machine.command]
            (machine.folder / "data").mkdir()
            run("mount", "-t", "tmpfs", "-o", f"size={DISK_BYTES}", "disk", machine.folder / "data")

        ensemble = "".join(f"server.{i}={keeper.host}:2888:3888\n" for i, keeper in enumerate(self.keepers, 1))
        for number, keeper in enumerate(self.keepers, 1):
            with open(keeper.folder / "zoo.cfg", "a") as config:
                config.write(f"initLimit=60\nsyncLimit=8\npreAllocSize=1024\n{ensemble}")
            (keeper.folder / "data/myid").write_text(str(number))
        profile = "".join(f"<{name}>{value}</{name}>" for name, value in settings.items())
        for shard, replicas in self.shards.items():
            for node in replicas:
                node.shard = f"0{shard}"
                (node.folder / "config.xml").write_text(server_config(node, self.nodes, self.keepers, TOPOLOGIES))
                (node.folder / "users.xml").write_text(USERS.format(profile=profile))

    def start(self) -> None:
        for group in (self.keepers, self.nodes):
            for machine in group:
                machine.spawn()
            for machine in group:
                machine.wait_ready()

    def stop(self, keep_disks: bool) -> None:
        for machine in self.machines:
            machine.kill()
            if keep_disks:  # they end with the namespace
                shutil.copytree(machine.folder / "data", machine.folder / "disk")

    def has_quorum(self) -> bool:
        """A server tells its mode only while it is part of one."""
        for keeper in self.keepers:
            with suppress(OSError):
                if keeper.stats().get("Mode") == "leader":
                    return True
        return False

    def replicas_of(self, node: Node) -> list[Node]:
        return self.shards[int(node.shard)]

    def filter(self, action: str, source: Machine, target: Machine, *match: object) -> None:
        """Adds or deletes a rule that drops packets in silence."""
        run("ip", "rule", action, "from", source.host, "to", target.host, *match, "blackhole")

    def resize_disk(self, node: Node, size: int) -> None:
        # The present options name the disk's owner by an id that has no meaning in here.
        run("mount", "--options-mode", "ignore", "-o", f"remount,size={size}", node.folder / "data")


USERS = """<yandex>
  <profiles><default>{profile}</default></profiles>
  <users>
    <default>
      <password></password><networks><ip>10.77.0.0/16</ip></networks>
      <profile>default</profile><quota>default</quota>
    </default>
  </users>
  <quotas><default></default></quotas>
</yandex>
"""
