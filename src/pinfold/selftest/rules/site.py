"""A node as a selftest finds it, and the places there that a claim can take without harm to others."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from pinfold.diagnose.rules.amounts import charge
from pinfold.diagnose.rules.cluster_devices import Part
from pinfold.diagnose.rules.matching import Object, dig, untolerated
from pinfold.model.cpuset import CpuSet
from pinfold.model.device import CPU_CAPACITY, CPU_DRIVER
from pinfold.model.machine import Machine
from pinfold.model.report import NodeReport

_WELL = {"Ready": "True", "MemoryPressure": "False", "DiskPressure": "False", "PIDPressure": "False"}


@dataclass(frozen=True, slots=True)
class Core:
    """What is on offer of a core on which no claim runs."""

    parts: tuple[Part, ...]
    cpus: CpuSet
    is_whole: bool


@dataclass(frozen=True, slots=True)
class Site:
    node: Object
    parts: Sequence[Part]
    report: NodeReport

    def of(self, driver: str) -> list[Part]:
        return [part for part in self.parts if part.pool.driver == driver]

    def trouble(self) -> str:
        """Why the node should get no further pod. A trial tolerates every taint, so it must ask."""
        for one in dig(self.node, "status", "conditions") or ():
            if _WELL.get(one["type"], one["status"]) != one["status"]:
                return f"the node's condition {one['type']} is {one['status']}"
        return ""

    def cpus_of(self, part: Part) -> CpuSet:
        return CpuSet.parse(self.report.devices.get(part.name, ""))

    def free_cores(self) -> list[Core]:
        """Best first: whole ones, under the L3 with the fewest claimed CPUs.

        Beside a claimed thread the probe would slow that down, and for a whole core that is not
        free already the agent would move other claims.
        """
        machine = Machine(self.report.cpus)
        claimed = CpuSet.union(map(CpuSet.parse, self.report.grants.values())) & machine.online
        devices = {part: self.cpus_of(part) for part in self.of(CPU_DRIVER) if is_open(part)}
        cores = [
            found for core in machine.cores.values() if not core & claimed for found in _in(core, devices)
        ]
        busy = Counter(machine.by_id[cpu].l3 for cpu in claimed)
        return sorted(cores, key=lambda one: (not one.is_whole, busy[machine.by_id[one.cpus.lowest].l3]))

    def pool(self) -> CpuSet:
        """Where containers without a claim run."""
        report = self.report
        offered = CpuSet.union(map(CpuSet.parse, report.devices.values()))
        apart = CpuSet.union(map(CpuSet.parse, (*report.grants.values(), report.isolated, report.offline)))
        return CpuSet.parse(report.shared) | offered - apart


def is_open(part: Part) -> bool:
    return not (part.pool.flaw or part.taken or part.counters_spent or untolerated(part.taints, ()))


def _in(core: CpuSet, devices: dict[Part, CpuSet]) -> Iterator[Core]:
    small: dict[Part, CpuSet] = {}
    for part, cpus in devices.items():
        if not (own := cpus & core):
            continue
        if part.shareable:
            if charge(part.capacity[CPU_CAPACITY], len(own)) == len(own) <= part.free(CPU_CAPACITY):
                yield Core((part,), own, own == core)
        elif cpus == own and part.scalar("dra.cpu/level") in (None, "core"):
            small[part] = own
    if small:
        cpus = CpuSet.union(small.values())
        yield Core(tuple(small), cpus, cpus == core)
