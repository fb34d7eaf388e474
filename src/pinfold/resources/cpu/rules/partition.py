"""Cores, L3s, NUMA nodes and sockets as devices that overlap, and exclude each other through counters.

A cell is the CPUs common to one socket, NUMA node and L3, and its counter counts its cores. A core takes
one from its cell. Every larger device is a union of cells, however the levels cross, and takes all of each.
So a counter runs out exactly when two devices have a CPU in common.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from pinfold.config.programs import CpuConfig
from pinfold.model.cpuset import CpuSet
from pinfold.model.device import CPU_CAPACITY, Counter, Device
from pinfold.model.machine import Machine
from pinfold.resources.cpu.rules.kinds import in_packing_order, isolated_share, kinds
from pinfold.slices.attributes import attributes_of

LEVEL_ATTRIBUTE = "dra.cpu/level"
WHOLE_ATTRIBUTE = "dra.cpu/whole"


@dataclass(frozen=True, slots=True)
class _Cell:
    counter: Counter
    cpus: CpuSet
    cores: Mapping[int, CpuSet]  # What is offered of each core, by the core's lowest CPU in the cell.


def partitioned(machine: Machine, config: CpuConfig, offered: CpuSet) -> list[Device]:
    """Small levels come first, since a request without a level takes the first device that fits."""
    levels: dict[str, list[Device]] = {"core": [], "l3": [], "numa": [], "socket": []}
    larger = {"l3": machine.uncores, "numa": machine.numa_nodes, "socket": machine.sockets}
    for suffix, cpus in kinds(machine, config, offered):
        cells = list(_cells(machine, cpus, suffix, config.whole_cores_only))
        for cell in cells:
            for first, threads in cell.cores.items():
                core = machine.cores[machine.by_id[first].core]
                name = f"cpupart-core-{first:03d}{suffix}"
                levels["core"].append(_device(machine, name, "core", threads, core, {cell.counter: 1}))
        for level, parts in larger.items():
            for number, part in parts.items():
                if inside := [cell for cell in cells if cell.cpus <= part]:
                    name = f"cpupart-{level}-{number:03d}{suffix}"
                    consumes = {cell.counter: cell.counter.total for cell in inside}
                    own = CpuSet.union(cell.cpus for cell in inside)
                    levels[level].append(_device(machine, name, level, own, part, consumes))
    by_size = sorted(levels.values(), key=lambda level: max((len(one.cpus) for one in level), default=0))
    # Who asks for an L3 is better served by one that has no reserved or shared CPU.
    return [
        one
        for level in by_size
        for one in sorted(
            in_packing_order(machine, level),
            key=lambda d: (isolated_share(machine, d), not d.attributes[WHOLE_ATTRIBUTE]),
        )
    ]


def _cells(machine: Machine, cpus: CpuSet, suffix: str, whole_cores_only: bool) -> Iterator[_Cell]:
    threads: dict[tuple[int, int, int], dict[int, list[int]]] = {}
    l3_of = {cpu: l3 for l3, members in machine.uncores.items() for cpu in members}
    for cpu in machine.cpus:
        place = (cpu.socket, cpu.numa, l3_of.get(cpu.id, -1))
        threads.setdefault(place, {}).setdefault(cpu.core, []).append(cpu.id)
    for (socket, numa, l3), members in sorted(threads.items()):
        cores = {
            ids[0]: own
            for core, ids in members.items()
            if (own := CpuSet.of(ids) & cpus) and (own == machine.cores[core] or not whole_cores_only)
        }
        if cores:
            name = f"socket{socket}-numa{numa}" + (f"-l3-{l3}" if l3 >= 0 else "") + suffix
            yield _Cell(Counter(name, len(cores)), CpuSet.union(cores.values()), cores)


def _device(
    machine: Machine, name: str, level: str, cpus: CpuSet, part: CpuSet, consumes: Mapping[Counter, int]
) -> Device:
    attributes = {
        LEVEL_ATTRIBUTE: level,
        WHOLE_ATTRIBUTE: cpus == part,
        "dra.cpu/numCPUs": len(cpus),
        **attributes_of(machine, cpus),
    }
    # The capacity only filters: it keeps a request for an amount off devices that are too small.
    return Device(name, cpus, attributes, {CPU_CAPACITY: len(cpus)}, consumes=consumes)
