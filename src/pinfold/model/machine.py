"""The shape of a machine. No level is assumed to nest in another."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property

from pinfold.model.cpuset import NO_CPUS, CpuSet

FARTHEST = 255  # In place of a NUMA distance that the firmware does not give.
# The levels beside the L3 that CPUs can share, outermost first. A cluster shares an L2 or the L3's tags.
OUTER_CACHES, INNER_CACHES = ("L4",), ("cluster", "L2", "L1")


class CoreType(StrEnum):
    STANDARD = "standard"
    PERFORMANCE = "p-core"
    EFFICIENCY = "e-core"


@dataclass(frozen=True, slots=True)
class Cpu:
    """An online CPU. Equal `core`, `l3`, `numa` or `socket` values mean the same one, machine-wide."""

    id: int
    core: int
    l3: int | None
    numa: int
    socket: int
    type: CoreType = CoreType.STANDARD
    # The kernel's `core_id`, which repeats. It is published, never used to tell cores apart.
    raw_core_id: int = 0
    rank: int = 0  # Of its core's design on this machine. The fastest has 0.

    @property
    def tier(self) -> tuple[bool, bool, int]:
        """Claims get lower ones first."""
        return self.l3 is None, self.type is CoreType.EFFICIENCY, self.rank


@dataclass(frozen=True)
class Machine:
    cpus: tuple[Cpu, ...]  # Online CPUs, by ascending id.
    smt_enabled: bool = False
    offline: CpuSet = NO_CPUS
    isolated: CpuSet = NO_CPUS
    nohz_full: CpuSet = NO_CPUS
    cpuless_numa_nodes: tuple[int, ...] = ()
    nodeless: CpuSet = NO_CPUS  # CPUs that no NUMA node lists. Their `numa` is that of the nearest CPUs.
    pcie_roots: Mapping[str, CpuSet] = field(default_factory=dict, hash=False)  # The CPUs near each root.
    barred: CpuSet = NO_CPUS  # Online, but outside the cpuset of the kubelet's pod cgroup.
    # By level, the CPUs of each cache. A level is absent if it groups them as the cores or another level do.
    caches: Mapping[str, tuple[CpuSet, ...]] = field(default_factory=dict, hash=False)
    # From each NUMA node with CPUs to each other.
    distances: Mapping[int, Mapping[int, int]] = field(default_factory=dict, hash=False)
    # For each NUMA node whose CPUs have no memory beside them, the node with CPUs whose memory they use.
    memory_homes: Mapping[int, int] = field(default_factory=dict, hash=False)

    def distance(self, one: int, other: int) -> int:
        """Between two NUMA nodes, there and back: firmware need not rate both ways alike."""
        if one == other:
            return 0
        return sum(self.distances.get(a, {}).get(b, FARTHEST) for a, b in ((one, other), (other, one)))

    @cached_property
    def online(self) -> CpuSet:
        return CpuSet.of(cpu.id for cpu in self.cpus)

    @cached_property
    def usable(self) -> CpuSet:
        """The CPUs that pods may use."""
        return self.online - self.barred

    @cached_property
    def by_id(self) -> Mapping[int, Cpu]:
        return {cpu.id: cpu for cpu in self.cpus}

    @cached_property
    def cores(self) -> Mapping[int, CpuSet]:
        return self._grouped(lambda cpu: cpu.core)

    @cached_property
    def l3s(self) -> Mapping[int, CpuSet]:
        return self._grouped(lambda cpu: cpu.l3)

    @cached_property
    def uncores(self) -> Mapping[int, CpuSet]:
        """The L3s as devices have them: those that divide a core are one, under the id of its first CPU's."""
        joined: dict[int, int] = {}

        def root(l3: int) -> int:
            while l3 in joined:
                l3 = joined[l3]
            return l3

        first: dict[int, int] = {}
        for cpu in self.cpus:
            if cpu.l3 is not None and root(cpu.l3) != root(first.setdefault(cpu.core, cpu.l3)):
                joined[root(cpu.l3)] = root(first[cpu.core])
        return self._grouped(lambda cpu: None if cpu.l3 is None else root(cpu.l3))

    @cached_property
    def numa_nodes(self) -> Mapping[int, CpuSet]:
        return self._grouped(lambda cpu: cpu.numa)

    @cached_property
    def sockets(self) -> Mapping[int, CpuSet]:
        return self._grouped(lambda cpu: cpu.socket)

    def _grouped(self, key: Callable[[Cpu], int | None]) -> Mapping[int, CpuSet]:
        masks: dict[int, int] = {}
        for cpu in self.cpus:
            if (group := key(cpu)) is not None:
                masks[group] = masks.get(group, 0) | 1 << cpu.id
        return {group: CpuSet(masks[group]) for group in sorted(masks)}
