"""Making room for a request: whole cores out of half-used ones, and fewer L3s than the free CPUs lie in.

Both searches are greedy, and count their tries, so that they end quickly and always alike.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from itertools import islice

from pinfold.model.cpuset import CpuSet
from pinfold.model.errors import ClaimError
from pinfold.resources.cpu.rules.moving.plan import Movable, MovePlan
from pinfold.resources.cpu.rules.placement.layout import L3, NUMA, SOCKET, largest_first, layout_of, parts
from pinfold.resources.cpu.rules.placement.narrowest import fewest
from pinfold.resources.cpu.rules.placement.place import Placement, place_within

MOST_CLAIMS = 4  # That move for one new claim.
_MOST_CORES, _MOST_REGIONS, _MOST_SHARES, _MOST_HELPERS = 32, 12, 12, 8


def whole_cpus(plan: MovePlan, within: CpuSet) -> CpuSet:
    """Those whose cores are wholly free once all have moved."""
    free = (plan.free & within).mask
    return CpuSet(sum(core for piece, core in layout_of(plan.machine).pieces if piece & free == core))


def most_whole_cpus(plan: MovePlan, within: CpuSet) -> int:
    """Of a plan with no moves yet. Each change of the node asks for every device, and most are as before."""
    shares = tuple(share for share in plan.shares if share.cpus.mask & within.mask)
    reach = CpuSet.union(share.within for share in shares) | within
    return _most_whole_cpus(replace(plan, shares=shares, spare=plan.spare & reach), within)


@lru_cache(maxsize=256)
def _most_whole_cpus(plan: MovePlan, within: CpuSet) -> int:
    return len(whole_cpus(with_whole_cores(plan, within, len(plan.free & within)), within))


def with_whole_cores(plan: MovePlan, within: CpuSet, count: int) -> MovePlan:
    """Until `count` CPUs are in free cores. A smaller count takes the first steps of a larger one."""
    movable = CpuSet.union(share.cpus for share in plan.shares)
    free, open_ = (plan.free & within).mask, (plan.free | movable) & within
    pieces = layout_of(plan.machine).pieces
    cores = [core for piece, core in pieces if piece & open_.mask == core and 0 != core & free != core]
    cores.sort(key=lambda core: (core & ~free).bit_count())
    for core in map(CpuSet, cores[:_MOST_CORES]):
        if len(whole := whole_cpus(plan, within)) >= count:
            break
        if core & plan.free and (cleared := _cleared(plan, core, core | whole)):
            plan = cleared
    return plan


def _cleared(plan: MovePlan, cpus: CpuSet, off: CpuSet) -> MovePlan | None:
    for share in plan.shares:
        if plan.cpus_of(share) & cpus:
            if (moved := _within_limit(plan, share, off)) is None:
                return None
            plan = moved
    return plan


def with_fewer_l3s(plan: MovePlan, within: CpuSet, count: int, *, whole_cores: bool) -> MovePlan:
    """The narrowest place that moves can make for a packed request, by the least of them."""
    layout = layout_of(plan.machine)

    def placed(of: MovePlan) -> int:
        free = of.free & within
        return place_within(of.machine, within, free, count, Placement.PACKED, whole_cores=whole_cores).mask

    try:
        cpus = placed(plan)
    except ClaimError:
        return plan
    now = layout.rating(cpus, down_to_l3=True)
    open_ = (plan.free | CpuSet.union(map(plan.cpus_of, plan.shares))) & within
    for number in range(fewest(largest_first(layout.levels[L3], open_.mask), count), layout.spans(cpus)[L3]):
        regions = islice(_regions(plan, open_, number, count), _MOST_REGIONS)
        plans = (_with_room(plan, region, count, whole_cores=whole_cores) for region in regions)
        rated = [(layout.rating(placed(one), down_to_l3=True), one) for one in plans if one]
        if better := [pair for pair in rated if pair[0] < now]:
            return min(better, key=lambda pair: (pair[0], pair[1].effort))[1]
    return plan


def _regions(plan: MovePlan, open_: CpuSet, number: int, count: int) -> Iterator[CpuSet]:
    """Sets of `number` L3s that could hold the request: close together first, and then the freest."""
    levels, free, seen = layout_of(plan.machine).levels, plan.free.mask, set()
    for grounds in (parts(levels[NUMA], open_.mask), parts(levels[SOCKET], open_.mask), [open_.mask]):
        regions = []
        for ground in grounds:
            l3s = sorted(parts(levels[L3], ground), key=lambda l3: -(l3 & free).bit_count())
            regions += [sum(l3s[: number - 1]) | last for last in l3s[number - 1 :]]
        for region in sorted(regions, key=lambda region: -(region & free).bit_count()):
            if region.bit_count() >= count and region not in seen:
                seen.add(region)
                yield CpuSet(region)


def _with_room(plan: MovePlan, region: CpuSet, count: int, *, whole_cores: bool) -> MovePlan | None:
    inside = [share for share in plan.shares if plan.cpus_of(share) & region]
    for _ in range(min(len(inside), _MOST_SHARES) + 1):
        if (lack := count - len(whole_cpus(plan, region) if whole_cores else plan.free & region)) <= 0:
            return plan
        if not inside:
            break
        # The smallest that is enough, or else the largest.
        sizes = {share: len(plan.cpus_of(share) & region) for share in inside}
        inside.remove(share := min(inside, key=lambda one: (sizes[one] < lack, abs(sizes[one] - lack))))
        plan = _within_limit(plan, share, region) or _after_another(plan, share, region) or plan
    return None


def _after_another(plan: MovePlan, share: Movable, region: CpuSet) -> MovePlan | None:
    """For a share that would be worse off among the free CPUs: a smaller one clears an L3 for it."""
    l3s, free = layout_of(plan.machine).levels[L3], plan.free - region
    others = [one for one in plan.shares if len(one.cpus) < len(share.cpus) and one not in plan.moves]
    for other in islice((one for one in others if one.cpus <= share.within - region), _MOST_HELPERS):
        l3 = CpuSet(l3s[other.cpus.lowest])
        is_enough = len((free | other.cpus) & l3) >= len(plan.cpus_of(share) & region)
        first = _within_limit(plan, other, l3 | region) if is_enough else None
        if first and (both := _within_limit(first, share, region)):
            return both
    return None


def _within_limit(plan: MovePlan, share: Movable, off: CpuSet) -> MovePlan | None:
    return plan.moving(share, off) if len({*plan.claim_uids, share.claim_uid}) <= MOST_CLAIMS else None
