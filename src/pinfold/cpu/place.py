"""Chooses the CPUs of a claim: whole L3s, then whole cores, then threads, best fit."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from pinfold.model.cpuset import NO_CPUS, CpuSet
from pinfold.model.errors import ClaimError
from pinfold.model.machine import Cpu, Machine

_Level = Callable[[Cpu], int | None]


def _socket(cpu: Cpu) -> int:
    return cpu.socket


def _numa(cpu: Cpu) -> int:
    return cpu.numa


def _l3(cpu: Cpu) -> int | None:
    return cpu.l3


def _core(cpu: Cpu) -> int:
    return cpu.core


class _Cost(NamedTuple):
    """Compared field by field; lower is better."""

    sockets: int
    numa_nodes: int
    l3s: int
    split_cores: int  # Cores that the claim shares with someone else.
    broken_cores: int  # Those of them that were wholly free.
    # Best fit: the less room there is around the claim, the more large gaps stay for others.
    l3_room: int
    numa_room: int
    socket_room: int


def place(machine: Machine, free: CpuSet, count: int) -> CpuSet:
    """`count` of the `free` CPUs. The same arguments always give the same answer."""
    free &= machine.online
    if count < 1:
        raise ClaimError(f"cannot grant {count} CPUs; ask for at least 1")
    if count > len(free):
        available = f"only {len(free)} ({free})" if free else "none"
        raise ClaimError(f"cannot grant {count} CPU{'s' * (count != 1)}: {available} free")
    return _Search(machine, free).best(count)


class _Search:
    def __init__(self, machine: Machine, free: CpuSet) -> None:
        self._machine = machine
        self._free = free

    def best(self, count: int) -> CpuSet:
        orders = [(_socket, _numa, _l3)]
        if any(len(self._split(node, _socket)) > 1 for node in self._machine.numa_nodes.values()):
            # A node that spans sockets may fit where no socket does.
            orders.append((_numa, _socket, _l3))
        packed = min((self._descend(order, self._free, count, NO_CPUS) for order in orders), key=self._cost)
        # Emptying one group can take a stray thread and so split a core in the next.
        repacked = self._cores_then_threads(self._surroundings(packed), count)
        return min(packed, repacked, key=self._cost)

    def _descend(self, levels: Sequence[_Level], pool: CpuSet, need: int, taken: CpuSet) -> CpuSet:
        """Adds `need` CPUs of `pool` to `taken`, from as few groups of the first level as can hold them."""
        if not levels:
            return taken | self._cores_then_threads(pool, need)
        groups = sorted(self._split(pool, levels[0]), key=len, reverse=True)
        while len(groups[0]) < need:
            largest = groups.pop(0)
            taken |= largest
            need -= len(largest)
        fitting = sorted((group for group in groups if len(group) >= need), key=lambda group: group.lowest)
        return min((self._descend(levels[1:], group, need, taken) for group in fitting), key=self._cost)

    def _cores_then_threads(self, pool: CpuSet, need: int) -> CpuSet:
        taken = NO_CPUS
        rest = []
        for threads in sorted(self._split(pool, _core), key=len, reverse=True):
            if len(threads) <= need and self._is_whole_core(threads):
                taken |= threads
                need -= len(threads)
            else:
                rest.append(threads)
        while need:
            fitting = [threads for threads in rest if len(threads) >= need]
            threads = min(fitting, key=lambda t: (self._is_whole_core(t), len(t))) if fitting else rest.pop(0)
            chosen = CpuSet.of(list(threads)[:need])
            taken |= chosen
            need -= len(chosen)
        return taken

    def _is_whole_core(self, threads: CpuSet) -> bool:
        return threads == self._machine.cores[self._machine.by_id[threads.lowest].core]

    def _split(self, cpus: CpuSet, level: _Level) -> list[CpuSet]:
        """The parts of `cpus` in each group of a level, by lowest CPU. CPUs without an L3 form one part."""
        masks: dict[int | None, int] = {}
        for cpu in cpus:
            group = level(self._machine.by_id[cpu])
            masks[group] = masks.get(group, 0) | 1 << cpu
        return [CpuSet(mask) for mask in masks.values()]

    def _surroundings(self, cpus: CpuSet) -> CpuSet:
        """The free CPUs that share socket, NUMA node and L3 with one of `cpus`."""
        by_id = self._machine.by_id

        def cell(cpu: int) -> tuple[int, int, int | None]:
            return by_id[cpu].socket, by_id[cpu].numa, by_id[cpu].l3

        cells = {cell(cpu) for cpu in cpus}
        return CpuSet.of(cpu for cpu in self._free if cell(cpu) in cells)

    def _cost(self, cpus: CpuSet) -> _Cost:
        machine = self._machine
        members = [machine.by_id[cpu] for cpu in cpus]
        sockets = {cpu.socket for cpu in members}
        nodes = {cpu.numa for cpu in members}
        l3s = {cpu.l3 for cpu in members}
        cores = (machine.cores[core] for core in {cpu.core for cpu in members})
        split = [core for core in cores if not core <= cpus]
        return _Cost(
            sockets=len(sockets),
            numa_nodes=len(nodes),
            l3s=len(l3s),
            split_cores=len(split),
            broken_cores=sum(core <= self._free for core in split),
            l3_room=sum(len(machine.l3s[l3] & self._free) for l3 in l3s if l3 is not None),
            numa_room=sum(len(machine.numa_nodes[node] & self._free) for node in nodes),
            socket_room=sum(len(machine.sockets[socket] & self._free) for socket in sockets),
        )
