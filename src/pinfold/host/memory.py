"""Reads a machine's memory from sysfs."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from pinfold.host.sysfs import NO_OVERLAY, Sysfs
from pinfold.model.cpuset import CpuSet
from pinfold.model.machine import Machine
from pinfold.model.memory import MemoryKind, MemoryNode, Pool

NODE_DIR = "/sys/devices/system/node"
_WITHOUT_NUMA = "/sys/kernel/mm/hugepages"
_NVIDIA = "/proc/driver/nvidia/gpus"
_DAX = "/sys/bus/dax/devices"
_TOTAL = re.compile(r"MemTotal:\s*([0-9]{1,18}) kB")
_POOL = re.compile(r"hugepages-([1-9][0-9]{0,11})kB")


class MemoryReader:
    def __init__(self, host_root: Path, machine: Machine, overlay: Mapping[str, str] = NO_OVERLAY) -> None:
        self._sysfs = Sysfs(host_root, overlay)
        self._cpu_nodes = list(machine.numa_nodes)
        self._has_numa = bool(self._sysfs.numbered(NODE_DIR, "node"))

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
        nodes = []
        for number in (number for number in numbers if totals[number] and number not in on_devices):
            nearest = self._nearest(number, numbers) if number in cpuless else number
            kind = self._kind(number, nearest) if number in cpuless else MemoryKind.DRAM
            movable_only = bool(usable) and number not in usable
            nodes.append(MemoryNode(number, totals[number], self._pools(number), kind, nearest, movable_only))
        return tuple(nodes)

    def pool_directory(self, pool: Pool) -> str:
        return f"{self._pools_directory(pool.node)}/hugepages-{pool.page_size >> 10}kB"

    def pages(self, pool: Pool) -> int:
        """Without surplus pages, which go back to the kernel when their user ends."""
        return max(self._count(pool, "nr") - self._count(pool, "surplus"), 0)

    def free_pages(self, pool: Pool) -> int:
        return self._count(pool, "free")

    def _count(self, pool: Pool, which: str) -> int:
        return self._sysfs.natural(f"{self.pool_directory(pool)}/{which}_hugepages") or 0

    def _pools_directory(self, node: int) -> str:
        return f"{NODE_DIR}/node{node}/hugepages" if self._has_numa else _WITHOUT_NUMA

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
