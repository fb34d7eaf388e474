"""Machines for tests: regular ones by size, and small odd ones for hypothesis."""

from dataclasses import replace

from hypothesis import strategies as st

from pinfold.model.cpuset import CpuSet
from pinfold.model.machine import INNER_CACHES, OUTER_CACHES, CoreType, Cpu, Machine

_L3_IDS: list[list[int | None]] = [[0], [0, 2], [0, 2, 5], [None], [None, 1]]


def regular_machine(
    *, sockets: int = 1, nodes: int = 1, l3s: int = 1, cores: int = 4, threads: int = 2
) -> Machine:
    """`nodes` per socket, `l3s` per node, `cores` per L3. Second threads follow all first ones, as on x86."""
    total = sockets * nodes * l3s * cores
    cpus = (
        Cpu(
            id=thread * total + core,
            core=core,
            l3=core // cores,
            numa=core // (cores * l3s),
            socket=core // (cores * l3s * nodes),
            raw_core_id=core % (cores * l3s * nodes),
        )
        for thread in range(threads)
        for core in range(total)
    )
    return Machine(tuple(cpus), smt_enabled=threads > 1)


@st.composite
def machines(draw: st.DrawFn, min_cores: int = 1, max_cores: int = 8) -> Machine:
    """Sparse shuffled ids, one to four threads per core, L3s that may be missing, and levels that cross."""
    sizes = draw(st.lists(st.sampled_from([1, 2, 2, 2, 3, 4]), min_size=min_cores, max_size=max_cores))
    ids = draw(st.permutations(range(sum(sizes) + draw(st.integers(0, 3)))))
    l3s = draw(st.sampled_from(_L3_IDS))
    nodes = draw(st.sampled_from([[0], [0, 1], [1, 8, 33]]))
    sockets = draw(st.sampled_from([[0], [0, 1], [36, 8442]]))
    types = draw(st.sampled_from([[CoreType.STANDARD], [CoreType.PERFORMANCE, CoreType.EFFICIENCY]]))
    cpus: list[Cpu] = []
    for index, size in enumerate(sizes):
        threads = ids[len(cpus) : len(cpus) + size]
        l3, core_type = draw(st.sampled_from(l3s)), draw(st.sampled_from(types))
        numa, socket = draw(st.sampled_from(nodes)), draw(st.sampled_from(sockets))
        cpus += [Cpu(cpu, min(threads), l3, numa, socket, core_type, index % 3) for cpu in threads]
    return Machine(
        cpus=tuple(sorted(cpus, key=lambda cpu: cpu.id)),
        smt_enabled=max(sizes) > 1,
        offline=CpuSet.of(ids[len(cpus) :]),
    )


@st.composite
def intricate_machines(draw: st.DrawFn, min_cores: int = 1, max_cores: int = 8) -> Machine:
    """Also ranks, NUMA distances, and caches of any level that hold cores, halve them, or cross them."""
    machine = draw(machines(min_cores, max_cores))
    cores = list(machine.cores.values())

    def level() -> tuple[CpuSet, ...]:
        groups: dict[object, list[int]] = {}
        way = draw(st.sampled_from(["cores", "cores", "halves", "threads"]))
        for index, core in enumerate(cores):
            number = draw(st.integers(0, 3))
            for thread, cpu in enumerate(core):
                number = draw(st.integers(0, 3)) if way == "threads" else number
                groups.setdefault((index, thread % 2) if way == "halves" else number, []).append(cpu)
        return tuple(map(CpuSet.of, groups.values()))

    nodes = draw(st.sampled_from([None, [0, 2, 3, 7]]))
    is_ranked = draw(st.booleans())
    l3s = {cpu: l3 for l3, cpus in enumerate(level()) for cpu in cpus} if draw(st.booleans()) else {}
    cpus: list[Cpu] = []
    for core in cores:
        first = machine.by_id[core.lowest]
        numa = draw(st.sampled_from(nodes)) if nodes else first.numa
        rank = draw(st.integers(0, 1)) if is_ranked else 0
        cpus += [replace(first, id=cpu, l3=l3s.get(cpu, first.l3), numa=numa, rank=rank) for cpu in core]
    used = sorted({cpu.numa for cpu in cpus})
    remote = st.sampled_from([12, 21, 31])
    names = draw(st.lists(st.sampled_from([*OUTER_CACHES, *INNER_CACHES]), unique=True, max_size=2))
    return replace(
        machine,
        cpus=tuple(sorted(cpus, key=lambda cpu: cpu.id)),
        caches={name: level() for name in names},
        distances={one: {other: 10 if one == other else draw(remote) for other in used} for one in used},
    )


def subsets(cpus: CpuSet) -> st.SearchStrategy[CpuSet]:
    """Any part of `cpus`, from none to all."""
    keep = st.lists(st.booleans(), min_size=len(cpus), max_size=len(cpus))
    return keep.map(lambda flags: CpuSet.of(cpu for cpu, flag in zip(cpus, flags, strict=True) if flag))
