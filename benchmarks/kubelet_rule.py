"""The baseline: the kubelet's packed rule with its L3 option on, as dra-driver-cpu runs it.

Written from a description of the rule. While the remaining need is at least their size, it takes
wholly free sockets and NUMA nodes, the larger kind first; wholly free L3s, and then turns to the first
L3 that can hold the rest; wholly free cores; single threads. At each level the candidate with the fewest
free CPUs comes first, and ties go to the lowest id.
"""

from collections.abc import Mapping

from pinfold.model.cpuset import CpuSet
from pinfold.model.machine import Machine


def kubelet_rule(machine: Machine, free: CpuSet, count: int) -> CpuSet:
    taken = CpuSet()

    def take_free_groups(level: Mapping[int, CpuSet]) -> None:
        nonlocal free, taken
        for group in _in_order(level, free):
            if group <= free and len(group) <= count - len(taken):
                free, taken = free - group, taken | group

    for level in (*sorted([machine.sockets, machine.numa_nodes], key=len), machine.l3s):
        take_free_groups(level)
    for l3 in _in_order(machine.l3s, free):
        if len(l3 & free) >= count - len(taken):
            free &= l3
            break
    take_free_groups(machine.cores)
    threads = [cpu for core in _in_order(machine.cores, free) for cpu in core & free]
    return taken | CpuSet.of(threads[: count - len(taken)])


def _in_order(level: Mapping[int, CpuSet], free: CpuSet) -> list[CpuSet]:
    return sorted((group for group in level.values() if group.mask & free.mask), key=lambda g: len(g & free))
