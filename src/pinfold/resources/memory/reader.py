"""Reads a machine's memory from sysfs."""

import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from pinfold.host.cgroupfs import CGROUP_DIRECTORY
from pinfold.host.cpufiles import NODE_DIR
from pinfold.host.pod_cpuset import Kubepods
from pinfold.host.sysfs import NO_OVERLAY, Sysfs
from pinfold.model.cpuset import NO_CPUS, CpuSet
from pinfold.model.machine import Machine
from pinfold.model.memory import MemoryKind, MemoryNode, Pool
from pinfold.resources.memory.rules.free_pages import FreePages
from pinfold.resources.memory.rules.steering import NumaReading

_MACHINE_POOLS = "/sys/kernel/mm/hugepages"
_NVIDIA = "/proc/driver/nvidia/gpus"
_DAX = "/sys/bus/dax/devices"
_TOTAL = re.compile(r"MemTotal:\s*([0-9]{1,18}) kB")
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
            number, total = self._cpu_nodes[0], self._total("/proc/meminfo")
            return (MemoryNode(number, total, self._pools(number), nearest=number),) if total else ()
        numbers = sysfs.numbered(NODE_DIR, "node")
        # With high memory, ordinary nodes are missing from the first list.
        usable = CpuSet.union(
            sysfs.cpu_list(f"{NODE_DIR}/has_{zone}_memory") or CpuSet() for zone in ("normal", "high")
        )
        totals = {number: self._total(f"{NODE_DIR}/node{number}/meminfo") for number in numbers}
        cpuless = {number for number in numbers if totals[number]} - set(self._cpu_nodes)
        on_devices = set(self._device_nodes()) & cpuless if cpuless else set()
        of_pods = self._kubepods.cpuset()
        nodes = []
        for number in (number for number in numbers if totals[number] and number not in on_devices):
            nearest = self._nearest(number, numbers) if number in cpuless else number
            kind = self._kind(number, nearest) if number in cpuless else MemoryKind.DRAM
            movable_only = bool(usable) and number not in usable
            for_pods = of_pods is None or number in of_pods.mems
            pools = self._pools(number)
            nodes.append(MemoryNode(number, totals[number], pools, kind, nearest, movable_only, for_pods))
        return tuple(nodes)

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

    def _total(self, path: str) -> int:
        match = _TOTAL.search(self._sysfs.text(path) or "")
        return int(match[1]) << 10 if match else 0

    def _device_nodes(self) -> Iterator[int]:
        """The nodes of GPUs and other accelerators. Their drivers manage that memory."""
        yield from self._sysfs.cpu_list(f"{NODE_DIR}/has_generic_initiator") or ()
        for gpu in self._sysfs.names(_NVIDIA):
            if match := re.search(
                r"Node:\s*([0-9]{1,5})", self._sysfs.text(f"{_NVIDIA}/{gpu}/numa_status") or ""
            ):
                yield int(match[1])

    def _nearest(self, node: int, numbers: list[int]) -> int:
        words = (self._sysfs.text(f"{NODE_DIR}/node{node}/distance") or "").split()
        distances = {
            other: int(word) for other, word in zip(numbers, words, strict=False) if word.isdecimal()
        }
        # The firmware's own word settles a tie, as between the clusters of one socket.
        initiators = self._sysfs.numbered(f"{NODE_DIR}/node{node}/access0/initiators", "node")
        return min(self._cpu_nodes, key=lambda other: (distances.get(other, 255), other not in initiators))

    def _kind(self, node: int, nearest: int) -> MemoryKind:
        sysfs = self._sysfs
        if sysfs.numbered(
            f"{NODE_DIR}/node{node}", "cpu"
        ):  # They are offline, or listed by another node too.
            return MemoryKind.DRAM
        for name in sysfs.names(_DAX):
            if sysfs.natural(f"{_DAX}/{name}/target_node") == node:
                parents = str(sysfs.locate(f"{_DAX}/{name}").resolve())
                if "/ndbus" in parents:
                    return MemoryKind.PERSISTENT
                if "/ACPI0017" in parents:  # The root of all CXL devices.
                    return MemoryKind.CXL
        own, local = (
            sysfs.natural(f"{NODE_DIR}/node{n}/access0/initiators/read_bandwidth") for n in (node, nearest)
        )
        return MemoryKind.HBM if own and local and own > local else MemoryKind.OTHER


def _pool_name(page_size: int) -> str:
    return f"hugepages-{page_size >> 10}kB"
