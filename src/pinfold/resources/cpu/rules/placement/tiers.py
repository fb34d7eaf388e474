"""How many CPUs a claim takes of each speed."""

from collections.abc import Sequence
from typing import NamedTuple

from pinfold.resources.cpu.rules.placement.free_cores import FreeCores
from pinfold.resources.cpu.rules.placement.layout import Layout


class Portion(NamedTuple):
    """Take `amount` of `cpus`."""

    cpus: int
    amount: int


def portions_of(free_cores: FreeCores, region: int, count: int, *, whole_cores: bool) -> list[Portion]:
    """One for each speed that the claim gets. Empty if the region's whole cores do not add up."""
    tiers = free_cores.layout.tiers
    if not is_ranked(free_cores.layout, region):
        is_enough = not whole_cores or free_cores.in_whole_cores(region, count) == count
        return [Portion(region, count)] if is_enough else []
    amounts = _fastest(free_cores, region, count, whole_cores=whole_cores) or ()
    return [Portion(region & tier, amount) for tier, amount in zip(tiers, amounts, strict=False) if amount]


def slowness(layout: Layout, portions: Sequence[Portion]) -> tuple[int, ...]:
    return layout.slowness([sum(amount for cpus, amount in portions if cpus & tier) for tier in layout.tiers])


def is_ranked(layout: Layout, region: int) -> bool:
    return len(layout.tiers) > 1 and sum(bool(region & tier) for tier in layout.tiers) > 1


def _fastest(free_cores: FreeCores, region: int, count: int, *, whole_cores: bool) -> list[int] | None:
    """By tier, the least slow way to take `count` CPUs."""
    layout = free_cores.layout
    pools = [tier & region for tier in layout.tiers]
    mixed = amounts_in_turn(free_cores, pools, count, whole_cores=whole_cores)
    if not mixed:
        return None
    used = sum([pool for pool, amount in zip(pools, mixed, strict=True) if amount])
    ways = [mixed]
    for of_type in layout.types:
        if not used & ~of_type:
            return mixed
        if (region & of_type).bit_count() >= count:
            own = [pool & of_type for pool in pools]
            ways += filter(None, [amounts_in_turn(free_cores, own, count, whole_cores=whole_cores)])
    return min(ways, key=layout.slowness) if len(ways) > 1 else mixed


def amounts_in_turn(
    free_cores: FreeCores, pools: Sequence[int], count: int, *, whole_cores: bool
) -> list[int] | None:
    """As few as can be of the last pool, then of the one before, and so on. None if they cannot give that."""
    if sum(map(int.bit_count, pools)) < count:
        return None
    amounts = []
    before = sum(pools)
    for pool in reversed(pools):
        before ^= pool
        amount = max(count - before.bit_count(), 0)
        if whole_cores and count:
            own, others = free_cores.whole_sums(pool), free_cores.whole_sums(before)
            choices = range(amount, min(count, pool.bit_count()) + 1)
            if (amount := next((n for n in choices if own >> n & others >> count - n & 1), -1)) < 0:
                return None
        amounts.append(amount)
        count -= amount
    return amounts[::-1]
