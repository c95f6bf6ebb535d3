"""Power cuts. A server's system calls are recorded once, and its disk is rebuilt as a cut would leave it at each step.

A file's bytes last once the file is synced. A name lasts once its folder is synced, or on a file system that journals
names ahead of bytes, at once. Both kinds of disk are rebuilt.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

CALLS = "openat,mkdir,rename,linkat,unlink,unlinkat,rmdir,write,pwrite64,writev,ftruncate,fsync,fdatasync"
QUERY_ID = "step-"

# Each path below the root, with its bytes, or None for a folder.
Image = tuple[tuple[Path, bytes | None], ...]


def recording(trace: Path, command: list[str]) -> list[str]:
    """The server stays the caller's own child. Only calls that succeed are listed, as they end."""
    options = f"-D -f --seccomp-bpf -z -qq -y -xx -s {1 << 24} -e signal=none -e trace={CALLS}"
    return ["strace", *options.split(), "-o", str(trace), *command]


@dataclass
class File:
    live: bytearray = field(default_factory=bytearray)
    synced: bytes = b""

    def resize(self, size: int) -> None:
        self.live = self.live[:size].ljust(size, b"\0")

    def write(self, offset: int, data: bytes) -> None:
        self.resize(max(offset, len(self.live)))
        self.live[offset : offset + len(data)] = data


@dataclass
class Folder:
    live: dict[str, File | Folder] = field(default_factory=dict)
    synced: dict[str, File | Folder] = field(default_factory=dict)

    def survivors(self, path: Path, keeps_names: bool) -> Iterator[tuple[Path, bytes | None]]:
        for name, node in sorted((self.live if keeps_names else self.synced).items()):
            yield path / name, node.synced if isinstance(node, File) else None
            if isinstance(node, Folder):
                yield from node.survivors(path / name, keeps_names)


class Disk:
    """What the calls so far have done below `root`, which began empty."""

    def __init__(self, root: Path) -> None:
        self.root, self.top = root, Folder()

    def find(self, path: Path) -> File | Folder | None:
        node: File | Folder | None = self.top if path.is_relative_to(self.root) else None
        for name in path.parts[len(self.root.parts) :]:
            node = node.live.get(name) if isinstance(node, Folder) else None
        return node

    def name(self, path: Path, node: File | Folder | None) -> None:
        if isinstance(folder := self.find(path.parent), Folder):
            folder.live.pop(path.name, None)
            if node:
                folder.live[path.name] = node

    def apply(self, call: str, texts: list[bytes], line: str) -> None:
        """`texts` are the line's strings, and the paths of its descriptors."""
        paths = [Path(text.decode(errors="replace").replace("\0", "")) for text in texts[: 1 if "write" in call else 4]]
        if call.endswith("at"):
            paths = [folder / name for folder, name in zip(paths[::2], paths[1::2], strict=False)]
        numbers = [int(number) for number in re.findall(r"(?:, |= )(\d+)", line)]
        match call, self.find(paths[0]):
            case "openat", found if "O_CREAT" in line and not found:
                self.name(paths[0], File())
            case "openat", File() as file if "O_TRUNC" in line:
                file.resize(0)
            case "mkdir", _:
                self.name(paths[0], Folder())
            case "rename", found:
                self.name(paths[0], None)
                self.name(paths[1], found)
            case "linkat", found:
                self.name(paths[1], found)
            case "unlink" | "unlinkat" | "rmdir", _:
                self.name(paths[0], None)
            case "write", File() as file:
                file.write(len(file.live), texts[1][: numbers[-1]])
            case "pwrite64", File() as file:
                file.write(numbers[-2], texts[1][: numbers[-1]])
            case "ftruncate", File() as file:
                file.resize(numbers[-2])
            case "fsync" | "fdatasync", File() as file:
                file.synced = bytes(file.live)
            case "fsync" | "fdatasync", Folder() as folder:
                folder.synced = dict(folder.live)


def cuts(trace: Path, root: Path, ignoring: str = "") -> dict[Image, set[int]]:
    """Every disk that a cut can leave, with how many statements had been answered at the moments that leave it.

    Statements are told by the query ids in their replies. The syncs of paths that match `ignoring` are left out.
    """
    disk, answered = Disk(root), 0
    found: dict[Image, set[int]] = {}
    for line in trace.read_text().splitlines():
        call = re.match(r"\d+ +(\w+)\(", line)
        texts = [bytes.fromhex(text.replace("\\x", "")) for text in re.findall(r'["<]((?:\\x..)+)[">]', line)]
        if not call or not texts:
            continue
        if reply := re.search(rf"Query-Id: {QUERY_ID}(\d+)".encode(), b"".join(texts), re.IGNORECASE):
            answered = int(reply[1]) + 1
        elif not (ignoring and "sync" in call[1] and re.search(ignoring.encode(), texts[0])):
            disk.apply(call[1], texts, line)
        if reply or "sync" in call[1]:
            for keeps_names in (False, True):
                found.setdefault(tuple(disk.top.survivors(Path(), keeps_names)), set()).add(answered)
    return found


def unpack(image: Image, root: Path) -> None:
    for path, contents in image:
        (root / path).mkdir() if contents is None else (root / path).write_bytes(contents)
