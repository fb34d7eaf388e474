"""Chooses the CPUs of a claim. docs/reference/placement.md states the objective."""

import contextlib
from enum import StrEnum

from pinfold.model.cpuset import CpuSet
from pinfold.model.errors import ClaimError
from pinfold.model.machine import Machine
from pinfold.resources.cpu.rules.placement.free_cores import FreeCores
from pinfold.resources.cpu.rules.placement.layout import L3, NUMA, layout_of
from pinfold.resources.cpu.rules.placement.search import best_portions, packed
from pinfold.resources.cpu.rules.placement.spread import over_cores, over_groups


class Placement(StrEnum):
    PACKED = "packed"
    SPREAD_CORES = "spread-cores"
    SPREAD_L3 = "spread-l3"
    SPREAD_NUMA = "spread-numa"


SPREAD_LEVELS = {Placement.SPREAD_L3: L3, Placement.SPREAD_NUMA: NUMA}


class TooFewCoresError(ClaimError):
    """Enough CPUs are free, but not on the cores that the claim needs."""


def place(
    machine: Machine,
    free: CpuSet,
    count: int,
    placement: Placement = Placement.PACKED,
    *,
    whole_cores: bool = False,
) -> CpuSet:
    """`count` of the `free` CPUs. The same arguments always give the same answer."""
    free &= machine.online
    if count < 1:
        raise ClaimError(f"cannot grant {count} CPUs; ask for at least 1")
    if count > len(free):
        available = f"only {len(free)} ({free})" if free else "none"
        raise ClaimError(f"cannot grant {_cpus(count)}: {available} free")
    layout = layout_of(machine)
    if placement is Placement.SPREAD_CORES:
        if whole_cores:
            raise ClaimError(
                f"spread-cores takes single threads, so it cannot give whole cores only; free: {free}"
            )
        return CpuSet(over_cores(layout, free.mask, count))
    free_cores = FreeCores(layout, free.mask)
    if whole_cores:
        _require_whole_cores(free_cores, count)
    if placement in SPREAD_LEVELS:
        return CpuSet(over_groups(free_cores, SPREAD_LEVELS[placement], count, whole_cores=whole_cores))
    pool = free_cores.whole_cpus if whole_cores else free_cores.free
    return CpuSet(packed(free_cores, pool, count, whole_cores=whole_cores))


def place_within(
    machine: Machine, within: CpuSet, free: CpuSet, count: int, placement: Placement, *, whole_cores: bool
) -> CpuSet:
    """As `place`, among the `free` CPUs of `within`, with isolated CPUs only where the others will not do."""

    def take(among: CpuSet, count: int) -> CpuSet:
        return place(machine, among, count, placement, whole_cores=whole_cores)

    def checked(cpus: CpuSet) -> CpuSet:
        require_spread(machine, within, free, cpus, placement, whole_cores=whole_cores)
        return cpus

    if free & machine.isolated and (ordinary := free - machine.isolated):
        if whole_cores:
            ordinary -= CpuSet.union(split_cores(machine, ordinary))
        with contextlib.suppress(ClaimError):
            if len(ordinary) >= count:
                return checked(take(ordinary, count))
            return checked(ordinary | take(free - ordinary, count - len(ordinary)))
    return checked(take(free, count))


def require_spread(
    machine: Machine, within: CpuSet, free: CpuSet, cpus: CpuSet, placement: Placement, *, whole_cores: bool
) -> None:
    """Refuse `cpus` if other claims have left a spread so little of `within` that it is packed after all."""

    def cores(of: CpuSet) -> int:
        return len({machine.by_id[cpu].core for cpu in of})

    if placement is Placement.SPREAD_CORES:
        if (have := cores(cpus)) >= min(len(cpus), cores(within)):
            return
        room = f"{have} core{'s' * (have != 1)}"
    elif placement in SPREAD_LEVELS and (cores(cpus) if whole_cores else len(cpus)) > 1:
        layout, level = layout_of(machine), SPREAD_LEVELS[placement]
        if not layout.spread_over(level, cpus.mask) <= 1 < layout.spread_over(level, within.mask):
            return
        room = "one L3" if placement is Placement.SPREAD_L3 else "one NUMA node"
    else:
        return
    raise TooFewCoresError(
        f"placement {placement} cannot be met: the free CPUs {free} leave room in only {room}"
    )


def packed_region(machine: Machine, free: CpuSet, count: int) -> CpuSet:
    """All free CPUs of the sockets, NUMA nodes, speeds and caches that `count` packed CPUs would use."""
    free_cores = FreeCores(layout_of(machine), free.mask)
    return CpuSet(
        sum(cpus for cpus, _ in best_portions(free_cores, free_cores.free, count, whole_cores=False))
    )


def split_cores(machine: Machine, cpus: CpuSet) -> list[CpuSet]:
    """The cores of which `cpus` has some threads but not all."""
    return [core for core in machine.cores.values() if 0 != core.mask & cpus.mask != core.mask]


def _require_whole_cores(free_cores: FreeCores, count: int) -> None:
    whole = CpuSet(free_cores.whole_cpus)
    if (most := free_cores.in_whole_cores(whole.mask, count)) == count:
        return
    problem = f"cannot grant {_cpus(count)} as whole cores"
    if len(whole) < count:
        have = f"only {len(whole)} ({whole})" if whole else "none"
        raise TooFewCoresError(
            f"{problem}: of the free CPUs {CpuSet(free_cores.free)}, {have} form whole cores"
        )
    sizes = " or ".join(map(str, free_cores.whole))
    larger = next(n for n in range(count, len(whole) + 1) if free_cores.in_whole_cores(whole.mask, n) == n)
    choices = f"{most} or {larger}" if most else larger
    raise ClaimError(f"{problem}: the free ones (CPUs {whole}) have {sizes} threads each; ask for {choices}")


def _cpus(count: int) -> str:
    return f"{count} CPU{'s' * (count != 1)}"
