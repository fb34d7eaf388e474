"""A plan of moves, and the one way to add to it: a share leaves some CPUs, and is no worse off.

The claims move in the order of the plan, each to CPUs that are its own or free by then. None swap.
"""

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import takewhile

from pinfold.model.cpuset import NO_CPUS, CpuSet
from pinfold.model.errors import ClaimError
from pinfold.model.machine import Machine
from pinfold.resources.cpu.rules.grant import Relocation
from pinfold.resources.cpu.rules.placement.layout import L3, NUMA, SOCKET, Layout, around, layout_of, parts
from pinfold.resources.cpu.rules.placement.place import Placement, place, require_spread

_Cost = tuple[int, ...]  # Lower is better in each. The first is the spread.


@dataclass(frozen=True, slots=True)
class Movable:
    """What one request of a relocatable claim has of one device."""

    claim_uid: str
    indices: tuple[int, ...]  # Of its shares in the grant.
    cpus: CpuSet
    within: CpuSet  # What its device can grant.
    relocation: Relocation
    siblings: CpuSet = NO_CPUS  # The claim's other CPUs.


@dataclass(frozen=True, slots=True)
class MovePlan:
    machine: Machine = field(hash=False)  # Hashing it would visit every CPU.
    shares: tuple[Movable, ...]
    spare: CpuSet  # Free before any move.
    moves: Mapping[Movable, CpuSet] = field(default_factory=dict, hash=False)
    promised: CpuSet = NO_CPUS  # To the claim that room is being made for.

    @property
    def free(self) -> CpuSet:
        """Once all have moved."""
        left = CpuSet.union(share.cpus for share in self.moves)
        return (self.spare | left) - CpuSet.union(self.moves.values()) - self.promised

    @property
    def claim_uids(self) -> list[str]:
        return list(dict.fromkeys(share.claim_uid for share in self.moves))

    @property
    def effort(self) -> tuple[int, int]:
        """The claims and the CPUs that move."""
        return len(self.claim_uids), sum(len(share.cpus - cpus) for share, cpus in self.moves.items())

    def cpus_of(self, share: Movable) -> CpuSet:
        return self.moves.get(share, share.cpus)

    def promising(self, cpus: CpuSet) -> "MovePlan":
        return replace(self, promised=self.promised | cpus)

    def moving(self, share: Movable, off: CpuSet, *, must: bool = False) -> "MovePlan | None":
        """With as few of its CPUs as will do. If it `must` leave, also to a worse place."""
        now, worse = self._cost(share, self.cpus_of(share)), dict[CpuSet, _Cost]()
        for cpus in self._places(share, off):
            if _is_no_worse(cost := self._cost(share, cpus), now):
                return self._with(share, cpus)
            worse[cpus] = cost
        return self._with(share, min(worse, key=worse.__getitem__)) if must and worse else None

    def mending(self, share: Movable) -> "MovePlan | None":
        """To a place where its spread is as it asked, or nearer to that."""
        now = self._cost(share, share.cpus)
        smallest = min(parts(self._layout.levels[L3], share.cpus.mask), key=int.bit_count)
        costs = {
            cpus: self._cost(share, cpus) for cpus in self._places(share, CpuSet(smallest), may_stay=True)
        }
        better = [cpus for cpus, cost in costs.items() if cost[0] < now[0] and _is_no_worse(cost, now)]
        return self._with(share, min(better, key=lambda cpus: costs[cpus][0])) if better else None

    @property
    def _layout(self) -> Layout:
        return layout_of(self.machine)

    def _with(self, share: Movable, cpus: CpuSet) -> "MovePlan":
        return replace(self, moves={**self.moves, share: cpus})

    def _reach(self, share: Movable) -> CpuSet:
        earlier = {*takewhile(lambda uid: uid != share.claim_uid, self.claim_uids)}
        left = CpuSet.union(one.cpus for one in self.moves if one.claim_uid in earlier)
        taken = CpuSet.union(cpus for one, cpus in self.moves.items() if one is not share)
        return ((self.spare | left | share.cpus) & share.within) - taken - self.promised

    def _places(self, share: Movable, off: CpuSet, *, may_stay: bool = False) -> Iterator[CpuSet]:
        """First with its other CPUs where they are, then placed anew."""
        now, reach = self.cpus_of(share), self._reach(share)
        cores = parts(self._layout.cores, now.mask) if share.relocation.whole_cores else ()
        kept = now - off - CpuSet(sum(core for core in cores if core & off.mask))
        ways = [(kept, reach - off)] if kept else []
        for way in (*ways, (NO_CPUS, reach if may_stay else reach - off)):
            with contextlib.suppress(ClaimError):
                yield self._filled(share, *way)

    def _filled(self, share: Movable, kept: CpuSet, reach: CpuSet) -> CpuSet:
        """`kept`, and enough of `reach` to have as many CPUs as before in each home. Raises ClaimError."""
        placement, whole_cores = share.relocation.placement, share.relocation.whole_cores
        layout, staying = self._layout, (kept | share.siblings).mask
        if placement is Placement.SPREAD_L3:
            nears = [reach - CpuSet(around(layout.levels[L3], staying))]
        elif placement is Placement.SPREAD_CORES:
            nears = [reach - CpuSet(around(layout.cores, kept.mask))]
        else:
            nears = [CpuSet(around(level, staying)) for level in layout.caches]
        cpus = kept
        for home in self._homes(share.cpus):
            if lack := len(share.cpus & home) - len(kept & home):
                pool = (reach & home) - kept
                for near in nears:
                    pool = pool & near if len(pool & near) >= lack else pool
                cpus |= place(self.machine, pool, lack, placement, whole_cores=whole_cores)
        require_spread(self.machine, share.within, reach, cpus, placement, whole_cores=whole_cores)
        return cpus

    def _homes(self, cpus: CpuSet) -> Iterator[CpuSet]:
        """A CPU is only ever changed for one as near to the memory, and as fast."""
        layout, isolated = self._layout, self.machine.isolated
        while cpus:
            cpu = cpus.lowest
            home = CpuSet(layout.levels[NUMA][cpu] & next(tier for tier in layout.tiers if tier >> cpu & 1))
            yield (home := home & isolated if cpu in isolated else home - isolated)
            cpus -= home

    def _cost(self, share: Movable, cpus: CpuSet) -> _Cost:
        layout, whole_claim = self._layout, (cpus | share.siblings).mask
        l3s, cores = len(parts(layout.levels[L3], cpus.mask)), parts(layout.cores, whole_claim)
        if share.relocation.placement is Placement.SPREAD_CORES:
            return (-len(parts(layout.cores, cpus.mask)),)
        shared = sum(part != layout.cores[part.bit_length() - 1] for part in cores)
        if share.relocation.placement is Placement.SPREAD_L3:
            return -l3s, shared
        levels = (layout.levels[SOCKET], *layout.caches)
        return l3s, *(len(parts(level, whole_claim)) for level in levels), shared


def _is_no_worse(cost: _Cost, than: _Cost) -> bool:
    return all(new <= old for new, old in zip(cost, than, strict=True))
