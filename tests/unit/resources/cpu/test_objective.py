"""Placement against exhaustive search, which here knows nothing of how placement works."""

import itertools
import random
from dataclasses import replace

import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from pinfold.model.cpuset import CpuSet
from pinfold.model.errors import ClaimError
from pinfold.model.machine import CoreType, Cpu, Machine
from pinfold.resources.cpu.rules.placement.layout import layout_of
from pinfold.resources.cpu.rules.placement.narrowest import narrowest
from pinfold.resources.cpu.rules.placement.place import Placement, place
from testing.machines import intricate_machines, machines, regular_machine, subsets

seeded = settings(
    derandomize=True,
    deadline=None,
    max_examples=200,
    phases=[Phase.generate],
    suppress_health_check=list(HealthCheck),
)
LEVELS = ("socket", "numa", "l3", "type")


@st.composite
def states(draw):
    """A machine, and up to 11 of its CPUs that are free."""
    machine = draw(machines(min_cores=3) | intricate_machines(min_cores=3))
    free = machine.online - draw(subsets(machine.online)) or machine.online
    by_core = sorted(free, key=lambda cpu: machine.by_id[cpu].core)
    return machine, CpuSet.of(by_core[:11])


def group_of(machine, cpu, level):
    if level in machine.caches:
        return next(number for number, cpus in enumerate(machine.caches[level]) if cpu in cpus)
    return getattr(machine.by_id[cpu], level)


def touched(machine, cpus, level):
    return {group_of(machine, cpu, level) for cpu in cpus}


def spans(machine, cpus, levels=LEVELS):
    return tuple(len(touched(machine, cpus, level)) for level in levels)


def split(machine, cpus):
    chosen = CpuSet.of(cpus)
    return [core for core in machine.cores.values() if core & chosen and not core <= chosen]


def slowness(machine, cpus):
    def speed(cpu):
        return bool(machine.l3s) and cpu.l3 is None, cpu.type is CoreType.EFFICIENCY, cpu.rank

    # Of two such lists, the one with fewer of the slowest CPUs is the less.
    speeds = sorted((speed(machine.by_id[cpu]) for cpu in cpus), reverse=True)
    return [one for one in speeds if one[0]], len(touched(machine, cpus, "type")), speeds


def objective(machine, free, cpus):
    caches = [name for name in ("L4", "l3", "cluster", "L2", "L1") if name == "l3" or name in machine.caches]
    pairs = itertools.permutations(touched(machine, cpus, "numa"), 2)
    distance = sum(machine.distances[one][other] for one, other in pairs) if machine.distances else 0
    shared = split(machine, cpus)
    room = []
    depth = caches.index("l3")
    for level in (*caches[depth::-1], "numa", "socket", *caches[depth + 1 :]):
        groups = touched(machine, cpus, level)
        room.append(sum(group_of(machine, cpu, level) in groups for cpu in free))
    return (
        spans(machine, cpus, ("socket", "numa")),
        distance,
        slowness(machine, cpus),
        spans(machine, cpus, caches),
        (len(shared), sum(core <= free for core in shared)),
        room,
    )


@seeded
@given(states())
def test_no_other_choice_is_better_by_the_objective(state):
    machine, free = state
    for count in range(1, len(free) + 1):
        best = min(objective(machine, free, cpus) for cpus in itertools.combinations(free, count))
        granted = place(machine, free, count)
        assert (len(granted & free), len(granted)) == (count, count)
        assert objective(machine, free, granted) == best


@seeded
@given(states())
def test_whole_cores_are_the_best_there_are_and_refused_only_when_none_add_up(state):
    machine, free = state
    cores = [core for core in machine.cores.values() if core <= free]
    choices = [CpuSet.union(some) for n in range(len(cores) + 1) for some in itertools.combinations(cores, n)]
    for count in range(1, len(free) + 1):
        fitting = [cpus for cpus in choices if len(cpus) == count]
        for rule in (Placement.PACKED, Placement.SPREAD_L3, Placement.SPREAD_NUMA):
            if fitting:
                assert place(machine, free, count, rule, whole_cores=True) in fitting
            else:
                with pytest.raises(ClaimError, match="as whole cores"):
                    place(machine, free, count, rule, whole_cores=True)
        if fitting:
            best = min(objective(machine, free, cpus) for cpus in fitting)
            assert objective(machine, free, place(machine, free, count, whole_cores=True)) == best


@seeded
@given(states())
def test_a_spread_is_as_even_as_the_free_cpus_allow(state):
    machine, free = state
    rules = {Placement.SPREAD_CORES: "core", Placement.SPREAD_L3: "l3", Placement.SPREAD_NUMA: "numa"}
    for (rule, level), count in itertools.product(rules.items(), range(1, len(free) + 1)):
        granted = place(machine, free, count, rule)
        assert (len(granted & free), len(granted)) == (count, count)
        groups = [getattr(machine.by_id[cpu], level) for cpu in granted]
        left = touched(machine, free - granted, level) - {None}
        assert not (None in groups and left)  # A CPU without an L3 adds nothing to a spread over L3s.
        most = max(map(groups.count, groups))
        assert all(groups.count(group) >= most - 1 for group in left)


@pytest.mark.parametrize("nodes_hold_l3s", [True, False])
def test_nested_levels_get_their_minimum_without_any_enumeration(nodes_hold_l3s):
    """This is what a large machine relies on, where the search runs out of steps."""
    draw = random.Random(0)
    for _ in range(60):
        cpus = []
        for leaf in range(9):
            middle = draw.randrange(5)
            l3, numa = (leaf, middle) if nodes_hold_l3s else (middle, leaf)
            ids = range(len(cpus), len(cpus) + draw.randint(1, 9))
            cpus += [Cpu(n, n, l3, numa, middle % 3) for n in ids]
        machine = Machine(tuple(cpus))
        leaves = (machine.l3s if nodes_hold_l3s else machine.numa_nodes).values()
        choices = [
            (sum(map(len, some)), spans(machine, [leaf.lowest for leaf in some]))
            for n in range(1, 10)
            for some in itertools.combinations(leaves, n)
        ]
        for count in range(1, len(cpus) + 1):
            region = CpuSet(narrowest(layout_of(machine), machine.online.mask, count))
            assert len(region) >= count
            assert spans(machine, region) == min(cost for size, cost in choices if size >= count)


def test_on_a_large_machine_the_nodes_with_the_largest_l3s_beat_the_freest():
    machine = regular_machine(sockets=1, nodes=32, l3s=4, cores=8, threads=1)
    # Nodes 0-23 have 20 CPUs free in four L3s; the last eight have 16 in two.
    free = CpuSet.of(cpu for cpu in range(1024) if (cpu % 8 < 5 if cpu < 768 else cpu % 32 < 16))
    assert spans(machine, place(machine, free, 64)) == (1, 4, 8, 1)


@pytest.mark.parametrize("rule", Placement)
def test_a_large_tangled_machine_gets_a_valid_and_repeatable_answer(rule):
    draw = random.Random(0)
    machine = Machine(
        tuple(Cpu(n, n // 2, draw.randrange(64), draw.randrange(32), draw.randrange(32)) for n in range(1024))
    )
    free = CpuSet.of(draw.sample(range(1024), 700))
    granted = place(machine, free, 350, rule)
    assert (len(granted), granted - free) == (350, CpuSet())
    assert place(replace(machine), free, 350, rule) == granted
