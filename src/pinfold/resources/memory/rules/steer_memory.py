"""Keeps containers without a claim from the ordinary memory that claims have yet to touch.

A cpuset cannot ration a NUMA node, only close it, and the kernel then moves the container's pages away. So a
container is steered only while it is a danger, and only as long as the other NUMA nodes have room for it.
"""

from collections.abc import Mapping
from dataclasses import dataclass

from pinfold.model.cpuset import CpuSet

_LEAST_GUARD, _MOST_GUARD = 64 << 20, 1 << 30


@dataclass(frozen=True, slots=True)
class Room:
    """One NUMA node. Its three thresholds are amounts of slack."""

    total: int
    slack: int  # What the kernel could hand out, less what claims have yet to touch.
    is_claimed: bool = False
    movable_only: bool = False

    @property
    def guard(self) -> int:
        """Below this a claimant could be killed: the kernel keeps about as much for itself."""
        return min(max(self.total // 64, _LEAST_GUARD), _MOST_GUARD)

    @property
    def alarm(self) -> int:
        """Below this the others must leave, with their pages."""
        return max(self.total // 16, 2 * self.guard)

    @property
    def margin(self) -> int:
        """Below this nobody is kept here by force. It is the time that the agent has to let them go."""
        return 2 * self.alarm


@dataclass(frozen=True, slots=True)
class Neighbour:
    """A container without a claim."""

    mems: CpuSet
    used: Mapping[int, int]  # What the kernel cannot reclaim, by NUMA node.
    growth: int  # What it has requested and not touched.


def is_cramped(rooms: Mapping[int, Room], mems: CpuSet) -> bool:
    """Whether a container that we hold to these NUMA nodes is in danger there."""
    own = [rooms[number] for number in mems if number in rooms]
    return sum(max(room.slack, 0) for room in own) < max((room.margin for room in own), default=1)


def must_spill(rooms: Mapping[int, Room], mems: CpuSet, *, has_spilled: bool) -> bool:
    """For a claimant of these NUMA nodes. Its return moves its pages back, so that waits for more room."""
    own = [rooms[number] for number in mems if number in rooms]
    if not own:
        return False
    guard = max(room.guard for room in own)
    return sum(room.slack for room in own) < (guard * 3 // 2 if has_spilled else guard)


def steer_neighbours(
    rooms: Mapping[int, Room], neighbours: Mapping[str, Neighbour], everywhere: CpuSet
) -> dict[str, CpuSet]:
    """The NUMA nodes of each."""
    plan = _Plan(rooms, neighbours, everywhere)
    for number, room in rooms.items():
        if room.is_claimed:
            plan.readmit(number)
            plan.close(number)
    return plan.mems


class _Plan:
    def __init__(self, rooms: Mapping[int, Room], neighbours: Mapping[str, Neighbour], everywhere: CpuSet):
        self._rooms, self._neighbours = rooms, neighbours
        self._slack = {number: room.slack for number, room in rooms.items()}
        unclaimed = everywhere - CpuSet.of(number for number, room in rooms.items() if room.is_claimed)
        self.mems: dict[str, CpuSet] = {}
        for key, one in neighbours.items():
            mems = one.mems & everywhere | unclaimed
            self.mems[key] = everywhere if mems == everywhere or is_cramped(rooms, mems) else mems

    def readmit(self, number: int) -> None:
        """Only if it could come back whole, or its pages would be moved to and fro."""
        room, growth = self._rooms[number], self._growth(number)
        for key, one in self._neighbours.items():
            left = self._slack[number] - growth - one.growth - sum(one.used.values())
            if number not in self.mems[key] and left >= room.margin + room.alarm:
                self.mems[key] |= CpuSet.of([number])
                growth += one.growth

    def close(self, number: int) -> None:
        room, growth = self._rooms[number], self._growth(number)
        present = [(key, one) for key, one in self._neighbours.items() if number in self.mems[key]]
        present.sort(key=lambda pair: -pair[1].growth - pair[1].used.get(number, 0))
        if self._slack[number] < room.alarm:  # Each page takes time to move, so no more go than must.
            lack = room.margin - self._slack[number]
            enough = [pair for pair in present if pair[1].used.get(number, 0) >= lack]
            enough.sort(key=lambda pair: pair[1].used[number])
            present = list(dict(enough + present).items())
        for key, one in present:
            is_urgent = self._slack[number] < room.alarm
            if not is_urgent and self._slack[number] - growth >= room.guard:
                return
            moved = one.used.get(number, 0)
            # Moving much takes long, and holds up other containers' starts. A mere request is no ground.
            is_light = moved <= room.guard
            if not (is_urgent or (is_light and one.growth)):
                continue
            rest = self.mems[key] - CpuSet.of([number])
            if (target := self._refuge(rest, moved, one.growth, is_light=is_light)) is not None:
                self.mems[key] = rest
                self._slack[number] += moved
                self._slack[target] -= moved
                growth -= one.growth

    def _refuge(self, mems: CpuSet, moved: int, growth: int, *, is_light: bool) -> int | None:
        """The roomiest of these NUMA nodes, if they can take the container."""
        rooms = {number: self._rooms[number] for number in mems if number in self._rooms}
        if all(room.movable_only for room in rooms.values()):
            return None
        # It may be too large for them, if it then fills what nobody claims before it is let back.
        may_outgrow = is_light and not all(room.is_claimed for room in rooms.values())
        spare = max(room.margin + room.alarm for room in rooms.values())
        slack = sum(max(self._slack[number], 0) for number in rooms)
        if slack < moved + spare + (0 if may_outgrow else growth):
            return None
        return max(rooms, key=self._slack.__getitem__)

    def _growth(self, number: int) -> int:
        return sum(one.growth for key, one in self._neighbours.items() if number in self.mems[key])
