"""How the NUMA nodes lie to each other, and which memory belongs with which CPUs.

A node can have CPUs, memory, both, or neither.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from pinfold.host.cpufiles import NODE_DIR
from pinfold.host.sysfs import Sysfs
from pinfold.model.cpuset import NO_CPUS, CpuSet
from pinfold.model.machine import FARTHEST
from pinfold.model.memory import MemoryKind

_NVIDIA = "/proc/driver/nvidia/gpus"
_DAX = "/sys/bus/dax/devices"
_TOTAL = re.compile(r"MemTotal:\s*([0-9]{1,18}) kB")
_DISTANCE = re.compile(r"[0-9]{1,9}")


class Bank(NamedTuple):
    """The memory of one NUMA node."""

    total: int
    kind: MemoryKind
    nearest: int
    movable_only: bool


def memory_total(sysfs: Sysfs, path: str) -> int | None:
    match = _TOTAL.search(sysfs.text(path) or "")
    return int(match[1]) << 10 if match else None


def distances_from(sysfs: Sysfs, node: int, numbers: Collection[int]) -> dict[int, int]:
    """`numbers` are all the nodes, ascending. One that the firmware does not rate is left out."""
    words = (sysfs.text(f"{NODE_DIR}/node{node}/distance") or "").split()
    return {
        other: int(word) for other, word in zip(numbers, words, strict=False) if _DISTANCE.fullmatch(word)
    }


def banks(sysfs: Sysfs, cpu_nodes: Mapping[int, CpuSet]) -> dict[int, Bank]:
    """By node, the memory that is there for ordinary processes."""
    numbers = sysfs.numbered(NODE_DIR, "node")
    totals = {n: total for n in numbers if (total := memory_total(sysfs, f"{NODE_DIR}/node{n}/meminfo"))}
    # With high memory, ordinary nodes are missing from the first list.
    usable = CpuSet.union(
        sysfs.cpu_list(f"{NODE_DIR}/has_{zone}_memory") or NO_CPUS for zone in ("normal", "high")
    )
    movable = {number for number in totals if usable and number not in usable}
    found = {n: Bank(totals[n], MemoryKind.DRAM, n, n in movable) for n in totals if n in cpu_nodes}
    cpuless = totals.keys() - cpu_nodes.keys()
    cpuless -= set(_device_nodes(sysfs)) if cpuless else set()
    choices = {number: _nearest(sysfs, number, numbers, cpu_nodes) for number in sorted(cpuless)}
    # Those with no choice go first, and the others even out what that leaves.
    for number, tied in sorted(choices.items(), key=lambda item: len(item[1])):
        is_bare = number not in movable and any(node not in totals for node in tied)
        kind = _kind(sysfs, number, tied[0], is_bare=is_bare)
        alike = Counter(bank.nearest for bank in found.values() if bank.kind is kind)
        served = Counter(bank.nearest for bank in found.values())
        _, _, nearest = min((alike[node], served[node], node) for node in tied)
        found[number] = Bank(totals[number], kind, nearest, number in movable)
    return dict(sorted(found.items()))


def memory_homes(sysfs: Sysfs, cpu_nodes: Mapping[int, CpuSet]) -> dict[int, int]:
    """For each node with CPUs that no main memory is nearest to, the one whose memory it should use."""
    bare = [node for node in cpu_nodes if memory_total(sysfs, f"{NODE_DIR}/node{node}/meminfo") == 0]
    if not bare:
        return {}
    main = {n: bank.nearest for n, bank in banks(sysfs, cpu_nodes).items() if bank.kind is MemoryKind.DRAM}
    numbers = sysfs.numbered(NODE_DIR, "node")
    choices = {}
    for node in (node for node in bare if main and node not in main.values()):
        distances = distances_from(sysfs, node, numbers)
        choices[node] = [main[n] for n in _least({n: (distances.get(n, FARTHEST),) for n in main})]
    homes: dict[int, int] = {}
    for node, tied in sorted(choices.items(), key=lambda item: len(item[1])):
        guests = Counter(homes.values())
        _, _, homes[node] = min((guests[home], abs(home - node), home) for home in tied)
    return homes


def _device_nodes(sysfs: Sysfs) -> Iterator[int]:
    """The nodes of GPUs and other accelerators. Their drivers manage that memory."""
    yield from sysfs.cpu_list(f"{NODE_DIR}/has_generic_initiator") or ()
    for gpu in sysfs.names(_NVIDIA):
        if match := re.search(r"Node:\s*([0-9]{1,5})", sysfs.text(f"{_NVIDIA}/{gpu}/numa_status") or ""):
            yield int(match[1])


def _listed_cpus(sysfs: Sysfs, node: int) -> CpuSet:
    """Of a node that has none of its own: they are offline, or listed by another node too."""
    directory = f"{NODE_DIR}/node{node}"
    linked = CpuSet.of(sysfs.numbered(directory, "cpu"))
    return linked | (sysfs.cpus(directory, ("cpulist", "cpumap")) or NO_CPUS)


def _nearest(sysfs: Sysfs, node: int, numbers: Collection[int], cpu_nodes: Mapping[int, CpuSet]) -> list[int]:
    """The nodes with CPUs that are equally near."""
    listed, distances = _listed_cpus(sysfs, node), distances_from(sysfs, node, numbers)
    # The firmware's own word settles a tie, as between the clusters of one socket.
    initiators = sysfs.numbered(f"{NODE_DIR}/node{node}/access0/initiators", "node")
    return _least(
        {
            other: (not cpus & listed, distances.get(other, FARTHEST), other not in initiators)
            for other, cpus in cpu_nodes.items()
        }
    )


def _least(costs: Mapping[int, tuple[int, ...]]) -> list[int]:
    least = min(costs.values())
    return [node for node, cost in costs.items() if cost == least]


def _kind(sysfs: Sysfs, node: int, nearest: int, *, is_bare: bool) -> MemoryKind:
    """With `is_bare`, the CPUs beside it have no memory of their own, and it could stand in for that."""
    if _listed_cpus(sysfs, node):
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
    if own and local and own > local:
        return MemoryKind.HBM
    return MemoryKind.DRAM if is_bare else MemoryKind.OTHER
