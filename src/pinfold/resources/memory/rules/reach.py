"""Which hugepage pools each promise can draw on. A cpuset names NUMA nodes, and knows no page sizes.

So a claimant with memory on one NUMA node and hugepages on another can take hugepages from both, and one that
has spilled can take them anywhere. It may keep them there: the kernel moves a page only to a free one.
"""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from pinfold.core.state import NodeState
from pinfold.model.cpuset import CpuSet
from pinfold.model.memory import Pool
from pinfold.resources.memory.rules.account import native_surplus, page_books
from pinfold.resources.memory.rules.requests import pods_of
from pinfold.resources.memory.rules.state import MemoryState, memory_hold


class _Draw(NamedTuple):
    page_size: int
    size: int
    users: list[str]  # Container ids.
    home: int | None = None  # The NUMA node on which it is claimed.


class Reach:
    """`steering` has the NUMA nodes of the containers that do not have their usual ones."""

    def __init__(self, node: NodeState, steering: Mapping[str, CpuSet]) -> None:
        state = MemoryState.of(node)
        self._everywhere, self._draws = state.everywhere, list(_draws(node))
        self._pools = Counter(page_books(state).pools)
        for share in (share for grant in state.grants.values() for share in grant.shares if share.on_demand):
            self._pools[share.pool] += share.size
        self._mems: dict[str, CpuSet] = {}
        self._strayed: set[str] = set()
        for id_ in (id_ for draw in self._draws for id_ in draw.users):
            hold = memory_hold(node.containers[id_])
            self._mems[id_] = steering.get(id_) or (hold.mems if hold else state.everywhere)
            if hold and id_ in steering:
                self._strayed.add(id_)
        # Those that could find their NUMA nodes empty. The whole machine has enough for all.
        self.widened: dict[str, CpuSet] = {}
        while exposed := dict.fromkeys(self._exposed(), state.everywhere):
            self.widened |= exposed
            self._mems |= exposed

    def drawn(self, pool: Pool) -> int:
        """The most that can be taken of a pool beyond the claims on it."""
        draws = self._reaching(pool.page_size, CpuSet.of([pool.node]))
        return sum(draw.size for draw in draws if draw.home != pool.node)

    def _exposed(self) -> Iterator[str]:
        users: dict[tuple[int, CpuSet], list[str]] = {}
        for draw in self._draws:
            for id_ in draw.users:
                if not self._everywhere <= self._mems[id_]:
                    users.setdefault((draw.page_size, self._mems[id_]), []).append(id_)
        for (page_size, mems), ids in users.items():
            there = sum(self._pools[Pool(number, page_size)] for number in mems)
            if sum(draw.size for draw in self._reaching(page_size, mems)) > there:
                yield from ids

    def _reaching(self, page_size: int, mems: CpuSet) -> Iterator[_Draw]:
        for draw in self._draws:
            is_home = draw.home is not None and draw.home in mems
            reaches = (id_ in self._strayed or self._mems[id_] & mems for id_ in draw.users)
            if draw.page_size == page_size and (is_home or any(reaches)):
                yield draw


def _draws(node: NodeState) -> Iterator[_Draw]:
    holds = {id_: hold for id_, tracked in node.containers.items() if (hold := memory_hold(tracked))}
    for uid, grant in MemoryState.of(node).grants.items():
        for share in (share for share in grant.shares if share.pool.page_size and share.size):
            number, page_size = share.pool
            users = [
                id_
                for id_, hold in holds.items()
                if uid in hold.claim_uids and number in hold.mems and page_size in hold.sizes
            ]
            yield _Draw(page_size, share.size, users, number)
    for members in pods_of(node).values():
        for page_size, size in native_surplus(node, members).items():
            yield _Draw(page_size, size, [tracked.container.id for tracked in members])
