"""What the mount table tells: how cgroups count hugepages, and which bind mounts have gone stale."""

import contextlib
import re
from collections.abc import Iterable
from pathlib import Path

_MOUNT_TABLE = Path("/proc/self/mountinfo")
_REMOVED = b"//deleted"


class BindMounts:
    """A mount follows its directory, not its path. Only a new container gets the host's new one."""

    def __init__(self, directories: Iterable[Path]) -> None:
        self._directories = {_spelt(directory.resolve()): directory for directory in directories}
        self._first = self._sources()

    @property
    def mounted(self) -> list[Path]:
        return [self._directories[point] for point in self._first]

    def dead(self) -> list[Path]:
        if not self._first:  # Outside a container.
            return []
        sources = self._sources()
        return [
            self._directories[point]
            for point, first in self._first.items()
            if sources.get(point) != first or first.endswith(_REMOVED)
        ]

    def _sources(self) -> dict[bytes, bytes]:
        """By mount point: the directory that it shows, within its file system."""
        rows = (line.split(b" ", 5) for line in _MOUNT_TABLE.read_bytes().splitlines())
        return {point: root for _, _, _, root, point, _ in rows if point in self._directories}


def hugetlb_is_memory(mount_table: Path = Path("/proc/self/mounts")) -> bool:
    """Whether the kernel charges hugepages to the memory limit too."""
    with contextlib.suppress(OSError):
        return "memory_hugetlb_accounting" in mount_table.read_text(errors="replace")
    return False


def has_nsdelegate() -> bool:
    """Whether the kernel lets a process move others only within its cgroup namespace."""
    return b"nsdelegate" in _MOUNT_TABLE.read_bytes()


def has_cpuset_v2_mode() -> bool:
    """Whether cpusets of cgroup v1 follow the rules of version 2."""
    return b"cpuset_v2_mode" in _MOUNT_TABLE.read_bytes()


def _spelt(path: Path) -> bytes:
    return re.sub(rb"[ \t\n\\]", lambda match: b"\\%03o" % ord(match[0]), bytes(path))
