"""Reads a machine's memory from sysfs."""

import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from pinfold.host import numa
from pinfold.host.cgroup_sources import pod_cpuset_sources
from pinfold.host.cgroupfs import CGROUP_DIRECTORY
from pinfold.host.cpufiles import NODE_DIR
from pinfold.host.pod_cpuset import Kubepods
from pinfold.host.sysfs import NO_OVERLAY, Sysfs
from pinfold.model.cpuset import NO_CPUS, CpuSet
from pinfold.model.machine import Machine
from pinfold.model.memory import MemoryNode, Pool
from pinfold.model.sources import Source
from pinfold.resources.memory.rules.free_pages import FreePages
from pinfold.resources.memory.rules.steering import NumaReading

_MACHINE_POOLS = "/sys/kernel/mm/hugepages"
_MEMINFO = re.compile(r" (MemTotal|MemFree|Active\(file\)|Inactive\(file\)|SReclaimable):\s*([0-9]{1,18}) kB")
_POOL = re.compile(r"hugepages-([1-9][0-9]{0,11})kB")


class MemoryReader:
    def __init__(self, host_root: Path, machine: Machine, overlay: Mapping[str, str] = NO_OVERLAY) -> None:
        self._sysfs = Sysfs(host_root, overlay)
        self.machine = machine  # Its owner replaces it as CPUs come online.
        self._kubepods = Kubepods(self._sysfs.locate(CGROUP_DIRECTORY))
        self._has_numa = bool(self._sysfs.numbered(NODE_DIR, "node"))

    @property
    def _cpu_nodes(self) -> list[int]:
        return list(self.machine.numa_nodes)

    def nodes(self) -> tuple[MemoryNode, ...]:
        """Those that have memory for ordinary processes."""
        sysfs = self._sysfs
        if not self._has_numa:
            number, total = self._cpu_nodes[0], numa.memory_total(sysfs, "/proc/meminfo")
            return (MemoryNode(number, total, self._pools(number), nearest=number),) if total else ()
        of_pods = self._kubepods.cpuset()
        return tuple(
            MemoryNode(
                number,
                bank.total,
                self._pools(number),
                bank.kind,
                bank.nearest,
                bank.movable_only,
                for_pods=of_pods is None or number in of_pods.mems,
            )
            for number, bank in numa.banks(sysfs, self.machine.numa_nodes).items()
        )

    def glance(self, nodes: Iterable[MemoryNode]) -> list[int | None]:
        """The sizes of these, which change with no event. All else in a reading has `sources`."""
        sizes: list[int | None] = []
        for node in nodes:
            meminfo = f"{NODE_DIR}/node{node.id}/meminfo" if self._has_numa else "/proc/meminfo"
            sizes.append(numa.memory_total(self._sysfs, meminfo))
            sizes += (self.pages(Pool(node.id, size)) for size in node.hugepages)
        return sizes

    def sources(self) -> Iterator[Source]:
        return pod_cpuset_sources(self._kubepods)

    def pods_mems(self) -> CpuSet:
        """Also those that are not offered, such as a GPU's. Empty where that is not known."""
        return of_pods.mems if (of_pods := self._kubepods.cpuset()) else NO_CPUS

    def availability(self, numbers: Iterable[int]) -> dict[int, NumaReading]:
        found = {}
        for number in sorted(numbers):
            sizes = dict(_MEMINFO.findall(self._sysfs.text(f"{NODE_DIR}/node{number}/meminfo") or ""))
            if "MemFree" in sizes and (total := int(sizes.pop("MemTotal", 0))):
                found[number] = NumaReading(total << 10, sum(map(int, sizes.values())) << 10)
        return found

    def in_hugepages(self, node: int) -> int:
        return sum(size * pages for size, pages in self._pools(node).items())

    def pool_directory(self, pool: Pool) -> str:
        return f"{self._pools_directory(pool.node)}/{_pool_name(pool.page_size)}"

    def pages(self, pool: Pool) -> int:
        """Without surplus pages, which go back to the kernel when their user ends."""
        return max(self._count(pool, "nr") - self._count(pool, "surplus"), 0)

    def free_pages(self, page_size: int) -> FreePages:
        free = {pool.node: self._count(pool, "free") for pool in self._all_pools(page_size)}
        reserved = self._sysfs.natural(f"{_MACHINE_POOLS}/{_pool_name(page_size)}/resv_hugepages")
        return FreePages(free, reserved or 0)

    def surplus_elsewhere(self, pool: Pool) -> int:
        return sum(
            self._count(other, "surplus") for other in self._all_pools(pool.page_size) if other != pool
        )

    def _all_pools(self, page_size: int) -> list[Pool]:
        numbers = self._sysfs.numbered(NODE_DIR, "node") or self._cpu_nodes[:1]
        return [Pool(number, page_size) for number in numbers]

    def _count(self, pool: Pool, which: str) -> int:
        return self._sysfs.natural(f"{self.pool_directory(pool)}/{which}_hugepages") or 0

    def _pools_directory(self, node: int) -> str:
        return f"{NODE_DIR}/node{node}/hugepages" if self._has_numa else _MACHINE_POOLS

    def _pools(self, node: int) -> dict[int, int]:
        matches = map(_POOL.fullmatch, self._sysfs.names(self._pools_directory(node)))
        return {size: self.pages(Pool(node, size)) for size in sorted(int(m[1]) << 10 for m in matches if m)}


def _pool_name(page_size: int) -> str:
    return f"hugepages-{page_size >> 10}kB"
