"""A machine as bit masks, worked out once, so that a placement never walks its CPUs.

Placement's modules pass plain integers around: a CpuSet for each step would cost more than the step.
"""

import weakref
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from operator import itemgetter

from pinfold.model.cpuset import CpuSet
from pinfold.model.machine import INNER_CACHES, OUTER_CACHES, CoreType, Cpu, Machine

SOCKET, NUMA, L3, CORE_TYPE = range(4)

# From each CPU to the mask of its group.
Partition = Mapping[int, int]


@dataclass(frozen=True, slots=True)
class Branch:
    """Sockets, NUMA nodes and L3s as a tree. A group that crosses another is in it as several pieces."""

    cpus: int
    price: int  # Of the groups that begin here. One socket outweighs all nodes, and one node all L3s.
    children: tuple["Branch", ...]


@dataclass(frozen=True, slots=True)
class Distances:
    node_of: Mapping[int, int]  # From each CPU to its NUMA node's index in `rows`.
    rows: tuple[tuple[int, ...], ...]

    def nodes(self, groups: Iterable[int]) -> list[int]:
        """A group that spans several NUMA nodes goes by one of them."""
        return [self.node_of[group.bit_length() - 1] for group in groups]

    def total(self, groups: Sequence[int]) -> int:
        """Over all pairs."""
        if len(nodes := self.nodes(groups)) < 2:
            return 0
        pick = itemgetter(*nodes)
        return sum(map(sum, map(pick, pick(self.rows))))


@dataclass(frozen=True, slots=True)
class Layout:
    levels: tuple[Partition, ...]  # By SOCKET, NUMA, L3 and CORE_TYPE. CPUs without an L3 form one group.
    caches: tuple[Partition, ...]  # Every level, outermost first. The L3 is one of them.
    tiers: tuple[int, ...]  # The CPUs of each speed, in the order in which claims get them.
    types: tuple[int, ...]  # The CPUs of each core type.
    uncached: int  # Those without an L3, if others have one.
    distances: Distances | None  # None if all NUMA nodes are equally far apart.
    atoms: Partition  # CPUs that agree on everything but their core.
    cells: Partition  # The same, but no cache cuts a core in two.
    cores: Partition  # A core that lies in several NUMA nodes or sockets is cut, and is never whole.
    pieces: tuple[tuple[int, int], ...]  # Each group of `cores`, with its uncut core.
    uncores: Partition  # The L3s, with those that divide a core as one.
    divides_cores: bool  # Whether some cache serves only a part of a core.
    tree: Branch | None  # None on a machine with too many groups to search that way.

    @property
    def is_plain(self) -> bool:
        """Whether sockets, NUMA nodes and L3s that hold whole cores are all there is to it."""
        return len(self.caches) == len(self.tiers) == 1 and not (self.distances or self.divides_cores)

    @property
    def l3_depth(self) -> int:
        """The L3's index in `caches`."""
        return next(index for index, level in enumerate(self.caches) if level is self.levels[L3])

    def spans(self, cpus: int) -> tuple[int, ...]:
        """How many sockets, NUMA nodes, L3s and core types the CPUs touch."""
        return tuple(len(parts(level, cpus)) for level in self.levels)

    def rating(self, cpus: int, *, down_to_l3: bool = False) -> tuple[int, ...]:
        """The objective, as far as it does not depend on what else is free. Lower is better."""
        sockets, nodes = parts(self.levels[SOCKET], cpus), parts(self.levels[NUMA], cpus)
        distance = self.distances.total(nodes) if self.distances else 0
        slowness = self.slowness([(cpus & tier).bit_count() for tier in self.tiers])
        caches = self.caches[: self.l3_depth + 1] if down_to_l3 else self.caches
        return len(sockets), len(nodes), distance, *slowness, *(len(parts(level, cpus)) for level in caches)

    def slowness(self, amounts: Sequence[int]) -> tuple[int, ...]:
        """Of so many CPUs of each tier: those without an L3, the core types, and the rest, slowest first."""
        cached = sum(not tier & self.uncached for tier in self.tiers)
        used = sum(tier for tier, amount in zip(self.tiers, amounts, strict=True) if amount)
        mixed = sum(bool(used & cpus) for cpus in self.types)
        return *reversed(amounts[cached:]), mixed, *reversed(amounts[:cached])

    def spread_over(self, level: int, cpus: int) -> int:
        """How many L3s or NUMA nodes the CPUs are in. To have no L3 adds none."""
        return len(parts(self.levels[level], cpus & ~self.uncached if level == L3 else cpus))


# Searching the tree takes time in the square of this.
_MOST_LEAVES_IN_A_TREE = 128
# By identity, because hashing a Machine visits every CPU.
_layouts: dict[int, Layout] = {}


def layout_of(machine: Machine) -> Layout:
    if (layout := _layouts.get(id(machine))) is None:
        layout = _layouts[id(machine)] = _lay_out(machine)
        weakref.finalize(machine, _layouts.pop, id(machine))
    return layout


def parts(partition: Partition, cpus: int) -> list[int]:
    """`cpus` divided by group, in the order of their lowest CPUs."""
    found = []
    while cpus:
        part = partition[(cpus & -cpus).bit_length() - 1] & cpus
        found.append(part)
        cpus ^= part
    return found


def largest_first(partition: Partition, cpus: int) -> list[int]:
    return sorted(parts(partition, cpus), key=int.bit_count, reverse=True)


def around(partition: Partition, cpus: int) -> int:
    """All of the groups that `cpus` touch."""
    return sum([partition[part.bit_length() - 1] for part in parts(partition, cpus)])


def _lay_out(machine: Machine) -> Layout:
    online = machine.online.mask
    levels = sockets, nodes, l3s, types = (
        _partition(machine, lambda cpu: cpu.socket),
        _partition(machine, lambda cpu: cpu.numa),
        _partition(machine, lambda cpu: cpu.l3),
        _partition(machine, lambda cpu: cpu.type),
    )
    outer, inner = (
        [_listed(machine, machine.caches[name]) for name in names if name in machine.caches]
        for names in (OUTER_CACHES, INNER_CACHES)
    )
    caches = (*outer, l3s, *inner)
    speeds = _partition(machine, lambda cpu: (cpu.tier, cpu.type is CoreType.STANDARD))
    tiers = sorted(parts(speeds, online), key=lambda cpus: machine.by_id[cpus.bit_length() - 1].tier)
    uncut = _partition(machine, lambda cpu: cpu.core)
    homes = _meet(sockets, nodes, speeds)
    cores, atoms = _meet(uncut, homes), _meet(homes, *caches)
    pieces = tuple((piece, uncut[piece.bit_length() - 1]) for piece in parts(cores, online))
    divides_cores = any(piece & ~atoms[piece.bit_length() - 1] for piece, _ in pieces)
    cells = _partition(machine, lambda cpu: around(atoms, cores[cpu.id])) if divides_cores else atoms
    uncached = sum(1 << cpu.id for cpu in machine.cpus if cpu.l3 is None) if machine.l3s else 0
    tree = None
    if len(parts(_meet(sockets, nodes, l3s), online)) <= _MOST_LEAVES_IN_A_TREE:
        prices = {level: (_MOST_LEAVES_IN_A_TREE + 1) ** (L3 - level) for level in (SOCKET, NUMA, L3)}
        groups = [(group, price) for level, price in prices.items() for group in parts(levels[level], online)]
        tree = _branch(online, groups)
    return Layout(
        levels=levels,
        caches=caches,
        tiers=tuple(tiers),
        types=tuple(parts(types, online)),
        uncached=uncached,
        distances=_distances(machine),
        atoms=atoms,
        cells=cells,
        cores=cores,
        pieces=pieces,
        uncores={**l3s, **{cpu: cpus.mask for cpus in machine.uncores.values() for cpu in cpus}}
        if divides_cores
        else l3s,
        divides_cores=divides_cores,
        tree=tree,
    )


def _partition(machine: Machine, key: Callable[[Cpu], Hashable]) -> Partition:
    keys = {cpu.id: key(cpu) for cpu in machine.cpus}
    masks: dict[Hashable, int] = {}
    for cpu, group in keys.items():
        masks[group] = masks.get(group, 0) | 1 << cpu
    return {cpu: masks[group] for cpu, group in keys.items()}


def _listed(machine: Machine, groups: Iterable[CpuSet]) -> Partition:
    """The groups do not list a CPU that was offline when they were read. It goes by its core."""
    numbers = {cpu: number for number, cpus in enumerate(groups) for cpu in cpus}
    return _partition(machine, lambda cpu: numbers.get(cpu.id, -1 - cpu.core))


def _meet(first: Partition, *others: Partition) -> Partition:
    """CPUs that are together in all."""
    for other in others:
        first = {cpu: group & other[cpu] for cpu, group in first.items()}
    return first


def _distances(machine: Machine) -> Distances | None:
    if not machine.distances:
        return None
    nodes = {node: index for index, node in enumerate(machine.numa_nodes)}
    rows = tuple(tuple(machine.distance(one, other) for other in nodes) for one in nodes)
    if len({value for index, row in enumerate(rows) for value in row[index + 1 :]}) < 2:
        return None
    return Distances({cpu.id: nodes[cpu.numa] for cpu in machine.cpus}, rows)


def _branch(cpus: int, groups: list[tuple[int, int]]) -> Branch:
    inside = [(group & cpus, price) for group, price in groups if group & cpus]
    smaller = sorted((item for item in inside if item[0] != cpus), key=lambda item: -item[0].bit_count())
    children = []
    rest = cpus
    for group, _ in smaller:
        if group & rest:
            children.append(_branch(group & rest, smaller))
            rest &= ~group
    return Branch(cpus, sum(price for group, price in inside if group == cpus), tuple(children))
