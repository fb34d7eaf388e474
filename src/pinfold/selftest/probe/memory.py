"""Touches the claimed memory from as far away as it can, and asks the kernel where the pages lie."""

import contextlib
import mmap
import os
import re
from collections import Counter
from pathlib import Path

from pinfold.model.cpuset import CpuSet
from pinfold.selftest.rules.reading import MemoryReading, Task, claimed_node

_MAP_HUGETLB, _MAP_HUGE_SHIFT = 0x40000, 26
_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
_NO_LIMIT = 1 << 62  # cgroup v1 shows the largest number that it can.


def read_memory(task: Task, numa: int) -> MemoryReading:
    match = re.search(r"Mems_allowed_list:\s*(\S+)", Path("/proc/self/status").read_text())
    allowed = match[1] if match else ""
    # From nearby the pages would land there with no claim at all.
    if afar := CpuSet.of(os.sched_getaffinity(0)) - _cpus_of(claimed_node(numa, allowed)):
        os.sched_setaffinity(0, afar)
    try:
        area = _touched(task.size, task.page_size)
    except OSError as error:
        if not task.page_size:
            raise
        return MemoryReading(allowed, None, refusal=error.strerror or str(error))
    with area:
        placed = None
        with contextlib.suppress(FileNotFoundError):
            placed = placement(Path("/proc/self/numa_maps").read_text(), huge=bool(task.page_size))
        got_more = bool(task.page_size) and _gets_another(task.page_size)
    return MemoryReading(allowed, placed, bool(afar), _limit(), got_more=got_more)


def placement(numa_maps: str, *, huge: bool) -> dict[int, int]:
    """Bytes by NUMA node. Files' pages are left out: they lie where their first reader had them."""
    placed: Counter[int] = Counter()
    for line in numa_maps.splitlines():
        is_wanted = "huge" in line.split() if huge else " file=" not in line
        if is_wanted and (page := re.search(r"kernelpagesize_kB=(\d+)", line)):
            for node, count in re.findall(r" N(\d+)=(\d+)", line):
                placed[int(node)] += int(count) * int(page[1]) << 10
    return dict(placed)


def _cpus_of(numa: int) -> CpuSet:
    try:
        return CpuSet.parse(Path(f"/sys/devices/system/node/node{numa}/cpulist").read_text())
    except FileNotFoundError:  # A kernel without NUMA.
        return CpuSet.of(os.sched_getaffinity(0))


def _touched(size: int, page_size: int) -> mmap.mmap:
    huge = _MAP_HUGETLB | page_size.bit_length() - 1 << _MAP_HUGE_SHIFT if page_size else 0
    area = mmap.mmap(-1, size, mmap.MAP_PRIVATE | huge)
    for offset in range(0, size, page_size or mmap.PAGESIZE):
        area[offset] = 1
    return area


def _gets_another(page_size: int) -> bool:
    """In a child, since before Linux 5.7 the refusal is a SIGBUS."""
    if not (child := os.fork()):
        status = 1
        try:
            _touched(page_size, page_size)
            status = 0
        finally:
            os._exit(status)
    return os.waitpid(child, 0)[1] == 0


def _limit() -> int | None:
    for path in _LIMITS:
        with contextlib.suppress(OSError):
            text = Path(path).read_text().strip()
            return 0 if text == "max" or int(text) >= _NO_LIMIT else int(text)
    return None
