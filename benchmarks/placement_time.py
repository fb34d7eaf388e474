"""The CPU time of one placement on 1,024 CPUs, over machine shapes, fragmentation, claim sizes and rules.

Each case counts with the best of a few runs, since other load only adds time.
"""

import random
import statistics
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

from benchmarks.figures import Figure
from pinfold.model.cpuset import CpuSet
from pinfold.model.errors import ClaimError
from pinfold.model.machine import CoreType, Cpu, Machine
from pinfold.resources.cpu.rules.placement.layout import layout_of
from pinfold.resources.cpu.rules.placement.place import Placement, place
from testing.machines import regular_machine

TARGET_MS = 5
RUNS = 3
CHOICES = [(rule, False) for rule in Placement] + [(Placement.PACKED, True), (Placement.SPREAD_L3, True)]


def tangled() -> Machine:
    """No level nests in another, ids are shuffled, and cores have one to four threads."""
    draw = random.Random(0)
    ids = draw.sample(range(1024), 1024)
    cpus = []
    while ids:
        threads = [ids.pop() for _ in range(min(len(ids), draw.randint(1, 4)))]
        groups = draw.randrange(64), draw.randrange(16), draw.randrange(8)
        kind = draw.choice([CoreType.PERFORMANCE, CoreType.EFFICIENCY])
        cpus += [Cpu(cpu, min(threads), *groups, kind) for cpu in threads]
    return Machine(tuple(sorted(cpus, key=lambda cpu: cpu.id)))


def meshed(machine: Machine) -> Machine:
    """The sockets form a hypercube, and the NUMA nodes of one socket are 12 apart."""
    socket_of = {cpu.numa: cpu.socket for cpu in machine.cpus}

    def distance(one: int, other: int) -> int:
        hops = (socket_of[one] ^ socket_of[other]).bit_count()
        return 11 + 10 * hops if hops else 10 + 2 * (one != other)

    return replace(machine, distances={a: {b: distance(a, b) for b in socket_of} for a in socket_of})


def with_caches(machine: Machine, **keys: Callable[[Cpu], object]) -> Machine:
    caches = {}
    for level, key in keys.items():
        groups: dict[object, list[int]] = {}
        for cpu in machine.cpus:
            groups.setdefault(key(cpu), []).append(cpu.id)
        caches[level] = tuple(map(CpuSet.of, groups.values()))
    return replace(machine, caches=caches)


def ranked(machine: Machine) -> Machine:
    """Three speeds under each L3, and a few cores without one."""

    def changed(cpu: Cpu) -> Cpu:
        kind = CoreType.EFFICIENCY if cpu.core % 4 > 1 else CoreType.PERFORMANCE
        return replace(cpu, type=kind, rank=min(cpu.core % 4, 2), l3=None if cpu.core % 64 > 61 else cpu.l3)

    return replace(machine, cpus=tuple(map(changed, machine.cpus)))


def intricate_machines() -> Iterator[tuple[str, Machine]]:
    yield "16 sockets, 64 nodes, distances", meshed(regular_machine(sockets=16, nodes=4, cores=8))
    dense = regular_machine(sockets=2, nodes=2, cores=256, threads=1)
    yield "4 L3s, 256 L2s", meshed(with_caches(dense, L2=lambda cpu: cpu.core // 4))
    deep = regular_machine(sockets=4, nodes=4, l3s=8, cores=4)
    deep = with_caches(deep, L4=lambda cpu: cpu.core // 16, L2=lambda cpu: cpu.core // 2)
    yield "32 L4s, 128 L3s, 256 L2s", meshed(deep)
    power = regular_machine(sockets=8, cores=16, threads=8)
    halved = tuple(replace(cpu, l3=2 * cpu.core + cpu.id // 128 % 2) for cpu in power.cpus)
    yield "two L3s in each core", meshed(replace(power, cpus=halved))
    hybrid = ranked(regular_machine(sockets=2, nodes=4, l3s=4, cores=16))
    yield "four speeds, 256 L2s", meshed(with_caches(hybrid, L2=lambda cpu: cpu.core // 2))
    crossed = with_caches(tangled(), L2=lambda cpu: cpu.id % 199)
    yield "L2s and distances that cross too", meshed(crossed)


def machines() -> Iterator[tuple[str, Machine]]:
    yield "2 sockets, 2 nodes, 32 L3s", regular_machine(sockets=2, l3s=16, cores=16)
    yield "2 sockets, 8 nodes, 64 L3s", regular_machine(sockets=2, nodes=4, l3s=8, cores=8)
    yield "4 sockets, 16 nodes, 128 L3s", regular_machine(sockets=4, nodes=4, l3s=8, cores=4)
    plain = regular_machine(sockets=16, nodes=4, cores=8)
    clustered = tuple(replace(cpu, l3=cpu.socket) for cpu in plain.cpus)
    yield "16 sockets, 64 nodes, 16 L3s", replace(plain, cpus=clustered)
    yield "8 threads to a core, 128 L3s", regular_machine(sockets=8, l3s=16, cores=1, threads=8)
    yield "a socket and L3 for each CPU", Machine(tuple(Cpu(n, n, n, n // 128, n) for n in range(1024)))
    yield "levels that cross at random", tangled()
    yield from intricate_machines()


def free_sets(machine: Machine, draw: random.Random) -> Iterator[CpuSet]:
    yield machine.online
    for share in (0.9, 0.5, 0.2):
        yield CpuSet.of(cpu for cpu in machine.online if draw.random() < share)
        yield CpuSet.union(core for core in machine.cores.values() if draw.random() < share)
    shares = {l3: draw.random() for l3 in (*machine.l3s, None)}
    yield CpuSet.of(cpu.id for cpu in machine.cpus if draw.random() < shares[cpu.l3])


def milliseconds(call: Callable[[], object]) -> float:
    start = time.thread_time()
    call()
    return (time.thread_time() - start) * 1000


def cases(machine: Machine) -> Iterator[tuple[float, str]]:
    draw = random.Random(0)
    for free in free_sets(machine, draw):
        for count in (1, 8, 24, *(draw.randint(1, len(free)) for _ in range(5)), len(free)):
            for rule, whole_cores in CHOICES:
                call = partial(place, machine, free, count, rule, whole_cores=whole_cores)
                try:
                    best = min(milliseconds(call) for _ in range(RUNS))
                except ClaimError:
                    continue
                yield best, f"{count} of {len(free)}, {rule}{', whole cores' * whole_cores}"


def measure() -> list[Figure]:
    print(f"{'CPU time in ms':34}{'set-up':>8}{'median':>8}{'worst':>8}")
    slowest = 0.0
    for name, machine in machines():
        set_up = milliseconds(partial(layout_of, machine))
        times = list(cases(machine))
        worst, case = max(times)
        print(f"{name:34}{set_up:8.1f}{statistics.median(ms for ms, _ in times):8.2f}{worst:8.2f}  {case}")
        slowest = max(slowest, worst)
    return [Figure("Slowest placement on 1,024 CPUs", slowest, "ms", TARGET_MS)]
