"""Keeps pods with native hugepages from the pages of claims.

A missing hugepage is a SIGBUS at once, so this goes by the books alone, and assumes the worst: that a pod
takes all its pages from any one of its NUMA nodes.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeVar

from pinfold.model.cpuset import NO_CPUS, CpuSet
from pinfold.model.memory import Pool

_Key = TypeVar("_Key")


@dataclass(frozen=True, slots=True)
class Native:
    """A pod that may use hugepages beyond its claims."""

    sizes: Mapping[int, int]  # Bytes, by page size.
    mems: CpuSet
    home: CpuSet = NO_CPUS  # The NUMA nodes of its memory claims, if it has any.
    is_cramped: bool = False  # It is short of ordinary memory where it is.


class PageBooks(NamedTuple):
    """In bytes, without pages on demand."""

    pools: Mapping[Pool, int]
    claimed: Mapping[Pool, int]

    def unclaimed(self, page_size: int, mems: Iterable[int]) -> int:
        pools = (Pool(number, page_size) for number in mems)
        return sum(max(self.pools.get(pool, 0) - self.claimed.get(pool, 0), 0) for pool in pools)


def worst_draw(natives: Iterable[Native], page_size: int, mems: CpuSet) -> int:
    return sum(one.sizes.get(page_size, 0) for one in natives if one.mems & mems)


def endangered(books: PageBooks, natives: Iterable[Native]) -> list[Pool]:
    """The pools in which these pods could take claimed pages."""
    natives = list(natives)
    return [
        pool
        for pool, claimed in books.claimed.items()
        if claimed
        and worst_draw(natives, pool.page_size, CpuSet.of([pool.node]))
        > books.unclaimed(pool.page_size, [pool.node])
    ]


def steer_natives(books: PageBooks, natives: Mapping[_Key, Native], everywhere: CpuSet) -> dict[_Key, Native]:
    """`natives` are oldest first. One that fits no safe place gets every NUMA node, and endangers claims."""
    plan = {key: replace(one, mems=everywhere) if one.is_cramped else one for key, one in natives.items()}
    if not _is_safe(books, plan, everywhere):
        given, plan = plan, {}
        for key, one in given.items():
            tries = (replace(one, mems=mems) for mems in (one.mems, *_places(books, one, everywhere)))
            safe = (there for there in tries if _is_safe(books, plan | {key: there}, everywhere))
            plan[key] = next(safe, replace(one, mems=everywhere))
        while starved := _starved(books, plan, everywhere):
            plan |= {key: replace(plan[key], mems=everywhere) for key in starved}
        return plan
    # No release may rest on another of the same round, since a claimant's return can still be called off.
    before = dict(plan)
    for key, one in before.items():
        if one.mems != (usual := one.home or everywhere) and not one.is_cramped:
            released = {key: replace(one, mems=usual)}
            if all(_is_safe(books, others | released, everywhere) for others in (before, plan)):
                plan |= released
    return plan


def _places(books: PageBooks, one: Native, everywhere: CpuSet) -> list[CpuSet]:
    if one.is_cramped:
        return []
    if one.home:
        return [one.home]
    claimed = CpuSet.of(
        pool.node for pool, size in books.claimed.items() if size and pool.page_size in one.sizes
    )
    roomiest = sorted(everywhere, key=lambda n: -sum(books.unclaimed(size, [n]) for size in one.sizes))
    free = everywhere - claimed
    return list(filter(None, [everywhere, free, *(CpuSet.of([number]) for number in roomiest)]))


def _is_safe(books: PageBooks, plan: Mapping[_Key, Native], everywhere: CpuSet) -> bool:
    return not endangered(books, plan.values()) and not _starved(books, plan, everywhere)


def _starved(books: PageBooks, plan: Mapping[_Key, Native], everywhere: CpuSet) -> list[_Key]:
    """Those that might not find their pages where they are held."""
    places = {(size, one.mems) for one in plan.values() if one.mems != everywhere for size in one.sizes}
    short = {place for place in places if worst_draw(plan.values(), *place) > books.unclaimed(*place)}
    return [
        key for key, one in plan.items() if short and any((size, one.mems) in short for size in one.sizes)
    ]
