"""The NUMA nodes and memory limits of containers, on cgroup v1 and v2. Reads and writes raise OSError."""

import contextlib
import mmap
import re
from collections import Counter
from pathlib import Path

from pinfold.host.cgroupfs import is_unified, read, under
from pinfold.host.files import Files
from pinfold.host.layers import container_layers
from pinfold.model.cpuset import CpuSet

_NO_MEMORY_LIMIT = 1 << 62  # Version 1 shows none as a little under twice this.
_KEPT_V1 = re.compile(r"^hierarchical_(?:anon|unevictable)=\d+ (.+)", re.MULTILINE)
_KEPT_V2 = re.compile(r"^(?:inactive_anon|active_anon|unevictable) (.+)", re.MULTILINE)


class MemoryCgroups:
    def __init__(self, root: Path, files: Files) -> None:
        self._files = files
        self._unified = is_unified(root)
        self._cpuset_root = str(root if self._unified else root / "cpuset")
        self._memory_root = str(root if self._unified else root / "memory")
        self._limit_file = "memory.max" if self._unified else "memory.limit_in_bytes"

    def has_mems(self, name: str, mems: CpuSet, *, has_strayed: bool) -> bool:
        """Whether `keep_mems` has nothing to do."""
        layers = container_layers(self._cpuset_root, name, "cpuset.mems")
        if has_strayed and not self._unified and read(f"{layers.own}/cpuset.memory_migrate") == "0":
            return False
        return _mems(Path(layers.own)) == mems and not layers.differ_from(mems, "cpuset.mems")

    def keep_mems(self, name: str, mems: CpuSet, *, has_strayed: bool) -> None:
        """Writes only a difference: each write has the kernel move the container's pages.

        `has_strayed` says that it once had other NUMA nodes.
        """
        layers = container_layers(self._cpuset_root, name, "cpuset.mems")
        if self._unified:  # There the pages always follow, and a child cannot leave its parent's NUMA nodes.
            for directory in layers.all:
                if _mems(Path(directory)) != mems:
                    self._files.write_value(f"{directory}/cpuset.mems", str(mems))
            return
        scope = Path(layers.outer)
        if layers.inner:  # The scope has no tasks, so making room in it moves no page.
            _move(scope, _mems(scope.parent), self._files)
        self._keep_v1(Path(layers.own), mems, has_strayed=has_strayed)
        if layers.inner:
            _move_tree(scope, mems, self._files)

    def _keep_v1(self, directory: Path, mems: CpuSet, *, has_strayed: bool) -> None:
        if has_strayed and read(f"{directory}/cpuset.memory_migrate") == "0":
            self._files.write_value(f"{directory}/cpuset.memory_migrate", "1")
            if (
                _mems(directory) == mems
            ):  # The runtime was first, and left the pages. Only a change moves them.
                _move(directory, _mems(directory.parent), self._files)
        if _mems(directory) != mems:
            _move_tree(directory, mems, self._files)

    def effective_mems(self, name: str) -> CpuSet:
        file = "cpuset.mems.effective" if self._unified else "cpuset.effective_mems"
        return CpuSet.parse(read(f"{container_layers(self._cpuset_root, name, file).own}/{file}"))

    def limit(self, name: str) -> int | None:
        """Its own, unless the scope around it has a lower one."""
        layers = container_layers(self._memory_root, name, self._limit_file)
        own = self._limit(layers.own)
        return min(own, self._limit(layers.outer) or own) if own and layers.inner else own

    def set_limit(self, name: str, limit: int) -> None:
        for directory in container_layers(self._memory_root, name, self._limit_file).all:
            self._files.write_value(f"{directory}/{self._limit_file}", str(limit))

    def unreclaimable(self, name: str) -> int:
        """The bytes that a lower limit could not take from it: all but the page cache, roughly."""
        kinds = ("anon", "shmem") if self._unified else ("total_rss", "total_shmem")
        rows = map(str.split, read(f"{under(self._memory_root, name)}/memory.stat").splitlines())
        return sum(int(row[1]) for row in rows if row[0] in kinds)

    def by_numa_node(self, name: str) -> Counter[int]:
        """The bytes that the kernel can move but not reclaim."""
        pattern, unit = (_KEPT_V2, 1) if self._unified else (_KEPT_V1, mmap.PAGESIZE)
        sizes: Counter[int] = Counter()
        for row in pattern.findall(read(f"{under(self._memory_root, name)}/memory.numa_stat")):
            for number, _, amount in (word.partition("=") for word in row.split()):
                sizes[int(number[1:])] += int(amount) * unit
        return sizes

    def _limit(self, directory: str) -> int | None:
        text = read(f"{directory}/{self._limit_file}")
        return int(text) if text.isdecimal() and int(text) < _NO_MEMORY_LIMIT else None


def _move_tree(top: Path, mems: CpuSet, files: Files) -> None:
    """Version 1 keeps each cpuset within its parent's at every step: widen going down, narrow coming up."""
    moves = [(top, mems)]
    for directory, wanted in moves:
        with contextlib.suppress(FileNotFoundError):  # Its maker can remove a child at any time.
            outside = [(child, own) for child in _children(directory) if not (own := _mems(child)) <= wanted]
            moves += [(child, own & wanted or wanted) for child, own in outside]
            if outside:
                _move(directory, _mems(directory) | wanted, files)
    for directory, wanted in reversed(moves):
        with contextlib.suppress(FileNotFoundError):
            _move(directory, wanted, files)


def _move(directory: Path, mems: CpuSet, files: Files) -> None:
    files.write_value(f"{directory}/cpuset.memory_migrate", "1")
    files.write_value(f"{directory}/cpuset.mems", str(mems))


def _children(directory: Path) -> list[Path]:
    return [path for path in directory.iterdir() if path.is_dir()]


def _mems(directory: Path) -> CpuSet:
    return CpuSet.parse(read(f"{directory}/cpuset.mems"))
