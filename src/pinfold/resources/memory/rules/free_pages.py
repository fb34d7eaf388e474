"""Whether the kernel has a claim's hugepages. Processes without a claim take from the same pools."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from pinfold.model.claim import ClaimRef
from pinfold.model.errors import ClaimError, HeldError
from pinfold.model.memory import Pool, resource_name

_REMEDY = "Keep pages for the host's own processes with --reserved-memory"


@dataclass(frozen=True, slots=True)
class FreePages:
    """The hugepages of one size that no process has touched."""

    by_node: Mapping[int, int]
    reserved: int  # Those of them that mappings count on. The kernel ties these to no NUMA node.


class PageUse(NamedTuple):
    """A cgroup's hugepages of one size."""

    touched: int
    reserved: int  # And not touched yet.


@dataclass(frozen=True, slots=True)
class Promise:
    """The hugepages of a claim."""

    claim: ClaimRef
    pages: Mapping[Pool, int]
    cgroup: str = ""  # Of its pod. Empty: it has had no container yet.
    on_demand: Mapping[Pool, int] = field(default_factory=dict)  # Those of the pages that are grown for it.


def lasting_pages(
    page_size: int, free: FreePages, grown: Mapping[Pool, int], promises: Collection[Promise]
) -> FreePages:
    """Less the pages that were grown for none of these claims. They are another's, or about to go."""
    by_node = {}
    for node, pages in free.by_node.items():
        pool = Pool(node, page_size)
        spare = grown.get(pool, 0) - sum(one.on_demand.get(pool, 0) for one in promises)
        by_node[node] = max(pages - max(spare, 0), 0)
    return replace(free, by_node=by_node)


def require_free_pages(
    page_size: int,
    needed: Mapping[Pool, int],
    free: FreePages,
    promises: Collection[Promise],
    uses: Mapping[str, PageUse],
) -> None:
    """For the pools of one page size. `uses` has what the pods of the promises hold, by cgroup."""
    untouched = {cgroup: _claimed(promises, cgroup, page_size) - use.touched for cgroup, use in uses.items()}
    untouched[""] = _claimed(promises, "", page_size)

    def due(pools: Collection[Pool]) -> tuple[int, dict[str, str]]:
        """What the claims may yet touch there. A pod's cgroup does not tell which pool it has drawn on."""
        total, holders, left = 0, {}, dict(untouched)
        for one in promises:
            claimed = sum(one.pages.get(pool, 0) for pool in pools)
            if (count := min(claimed, left.get(one.cgroup, 0))) > 0:
                left[one.cgroup] -= count
                total += count
                holders[one.claim.uid] = f"{one.claim} ({count} pages)"
        return total, holders

    needed = {pool: pages for pool, pages in needed.items() if pool.page_size == page_size}
    for pool, pages in needed.items():
        need = f"the claim needs {pages} pages of {pool}"
        if (left := free.by_node.get(pool.node, 0)) < pages:
            raise ClaimError(
                f"{need}, and the kernel has {left} free: others use the rest, or the pool has shrunk. "
                f"{_REMEDY}"
            )
        promised, holders = due([pool])
        if (rest := left - promised) < pages:
            raise HeldError(
                f"{need}, and can have {max(rest, 0)} of the {left} that the kernel has free", holders
            )

    # What claimants have reserved is among their untouched pages already.
    ours = sum(min(use.reserved, max(untouched[cgroup], 0)) for cgroup, use in uses.items())
    if (reserved := free.reserved - ours) <= 0:
        return
    pages, left = sum(needed.values()), sum(free.by_node.values())
    problem = (
        f"the claim needs {pages} pages of {resource_name(page_size)}, and other processes have reserved "
        f"{reserved} of the {left} that the machine has free"
    )
    if left - reserved < pages:
        raise ClaimError(f"{problem}. {_REMEDY}")
    promised, holders = due([Pool(node, page_size) for node in free.by_node])
    if left - reserved - promised < pages:
        raise HeldError(problem, holders)


def _claimed(promises: Collection[Promise], cgroup: str, page_size: int) -> int:
    counts = (one.pages.items() for one in promises if one.cgroup == cgroup)
    return sum(pages for items in counts for pool, pages in items if pool.page_size == page_size)
