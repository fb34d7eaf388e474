"""The best region for a packed claim: the free CPUs of some sockets, NUMA nodes, speeds and caches.

The search starts from a likely region, and compares it with every other that could be as
good. It counts its steps, not time, so that giving up early is deterministic too.
"""

from collections.abc import Iterator, Sequence
from itertools import accumulate

from pinfold.resources.cpu.rules.placement.free_cores import FreeCores
from pinfold.resources.cpu.rules.placement.layout import NUMA, SOCKET, Layout, largest_first, parts
from pinfold.resources.cpu.rules.placement.narrowest import fewest
from pinfold.resources.cpu.rules.placement.starts import likely, quick_guess
from pinfold.resources.cpu.rules.placement.tiers import Portion, is_ranked, portions_of, slowness

# A step is about the work of looking at one group.
_STEPS, _STEPS_ON_A_SMALL_MACHINE = 1200, 24_000
_SMALL = 64  # CPUs
_FEWEST_USEFUL_STEPS = 40
_STEPS_TO_ENTER, _STEPS_TO_JUDGE, _STEPS_TO_RANK = 6, 5, 12

# The objective; lower is better. `Layout.rating`; cores shared and broken up; free CPUs in the groups
# touched, since a tight fit keeps large gaps; how evenly the region lies over its nodes, since emptying
# one leaves more of another; the CPU ids. Then what to take.
_Cost = tuple[tuple[int, ...], tuple[int, int], tuple[int, ...], int, int, list[Portion]]


def steps_for(layout: Layout) -> int:
    """Each further level multiplies the choices. A small machine has time to try them all."""
    return _STEPS if layout.is_plain or len(layout.cores) > _SMALL else _STEPS_ON_A_SMALL_MACHINE


def packed(
    free_cores: FreeCores, pool: int, count: int, *, whole_cores: bool, steps: int | None = None
) -> int:
    """`count` CPUs of `pool`, which must be able to give them."""
    portions = best_portions(free_cores, pool, count, whole_cores=whole_cores, steps=steps)
    return sum([free_cores.take(*portion) for portion in portions])


def best_portions(
    free_cores: FreeCores, pool: int, count: int, *, whole_cores: bool, steps: int | None = None
) -> list[Portion]:
    """The parts of `pool` to take `count` CPUs from."""
    layout = free_cores.layout
    if not pool & ~layout.atoms[pool.bit_length() - 1]:
        return [Portion(pool, count)]
    steps = steps_for(layout) if steps is None else steps
    # Listing the sockets takes steps, and finding a likely region takes more.
    sockets = parts(layout.levels[SOCKET], pool)
    may_search = steps >= (_FEWEST_USEFUL_STEPS + 3 * len(sockets)) * (1 if layout.is_plain else 4)
    if not (may_search or layout.is_plain):
        return quick_guess(free_cores, pool, count, whole_cores=whole_cores)
    start = likely(free_cores, pool, count, whole_cores=whole_cores)
    if not may_search:
        return start
    search = _Search(free_cores, pool, start, count, whole_cores, steps)
    search.descend(SOCKET, pool, (), (), [Portion(pool, count)])
    return search.best[-1]


class _Search:
    def __init__(
        self,
        free_cores: FreeCores,
        pool: int,
        start: list[Portion],
        count: int,
        whole_cores: bool,
        steps: int,
    ):
        self._free_cores = free_cores
        self._layout = layout = free_cores.layout
        self._levels = (layout.levels[SOCKET], layout.levels[NUMA], *layout.caches)
        self._last = len(self._levels) - 1
        self._l3 = NUMA + 1 + layout.l3_depth
        self._count = count
        self._whole_cores = whole_cores
        self._steps = steps
        self._is_ranked = is_ranked(layout, pool)
        self.best: _Cost = self._cost(start)

    def _cost(self, portions: list[Portion]) -> _Cost:
        region = sum(portion.cpus for portion in portions)
        touched = [parts(level, region) for level in self._levels]
        spans = [len(groups) for groups in touched]
        rating = (*spans[: NUMA + 1], *self._between(touched[NUMA], portions), *spans[NUMA + 1 :])
        room: tuple[int, ...] = ()
        for level, groups in enumerate(touched):
            room = self._with_room(room, level, sum(self._room(level, groups)))
        return rating, self._sharing(portions), room, self._evenness(region), region, portions

    def _with_room(self, room: tuple[int, ...], level: int, free: int) -> tuple[int, ...]:
        """From the L3 outwards, and smaller caches last: to fill their gaps would break up an idle L3."""
        return (free, *room) if level <= self._l3 else (*room, free)

    def _between(self, nodes: Sequence[int], portions: Sequence[Portion]) -> tuple[int, ...]:
        """What ranks below the NUMA nodes and above the caches."""
        layout = self._layout
        distance = (layout.distances.total(nodes),) if layout.distances else ()
        return distance + slowness(layout, portions) if self._is_ranked else distance

    def descend(
        self, level: int, pool: int, rating: tuple[int, ...], room: tuple[int, ...], portions: list[Portion]
    ) -> None:
        groups = largest_first(self._levels[level], pool)
        self._steps -= _STEPS_TO_ENTER + len(groups)
        least = fewest(groups, self._count)
        if len(portions) > 1:
            for cpus, amount in portions:
                least = max(least, fewest(largest_first(self._levels[level], cpus & pool), amount))
            self._steps -= len(groups)
        # More than the fewest get past the first test only while whole cores or speeds do not add up.
        for number in range(least, len(groups) + 1):
            here = (*rating, number)
            if self._steps < 0 or here > self.best[0][: len(here)]:
                return
            if level == self._last:
                self._steps -= len(groups) * (self._is_ranked + 4 * self._layout.divides_cores)
                if self._steps < 0:
                    return
            rooms = self._room(level, groups)
            next_unlike = self._gather_alike(groups, rooms, pool) if level == self._last else None
            self._steps -= 2 * len(groups)
            for picks in _covers(groups, number, self._count, next_unlike or range(1, len(groups) + 1)):
                picked = [groups[pick] for pick in picks]
                around = self._with_room(room, level, sum([rooms[pick] for pick in picks]))
                self._steps -= _STEPS_TO_JUDGE + number // 4
                if level == NUMA:
                    self._settle_nodes(picked, here, around)
                else:
                    self._narrow(level, sum(picked), here, around, portions)
                if self._steps < 0:
                    return

    def _settle_nodes(self, nodes: list[int], rating: tuple[int, ...], room: tuple[int, ...]) -> None:
        """The NUMA nodes decide the distance, and how much the claim gets of each speed."""
        portions = [Portion(sum(nodes), self._count)]
        if self._layout.distances:
            self._steps -= 2 + len(nodes) + len(nodes) ** 2 // 32
        if self._is_ranked:
            self._steps -= _STEPS_TO_RANK * (1 + self._whole_cores)
            portions = portions_of(self._free_cores, *portions[0], whole_cores=self._whole_cores)
        rating += self._between(nodes, portions)
        if portions and rating <= self.best[0][: len(rating)]:
            self.descend(NUMA + 1, sum([portion.cpus for portion in portions]), rating, room, portions)

    def _narrow(
        self, level: int, region: int, rating: tuple[int, ...], room: tuple[int, ...], portions: list[Portion]
    ) -> None:
        if len(portions) > 1 and any((cpus & region).bit_count() < amount for cpus, amount in portions):
            return
        if level < self._last:
            self.descend(level + 1, region, rating, room, portions)
        elif (rating, (0, 0), room) <= self.best[:3]:
            portions = [Portion(cpus & region, amount) for cpus, amount in portions]
            sharing = self._sharing(portions)
            self._steps -= _STEPS_TO_JUDGE * len(portions) + rating[-1] * self._layout.divides_cores
            if (rating, sharing, room) <= self.best[:3] and not (self._whole_cores and sharing[0]):
                self._steps -= rating[NUMA]
                self.best = min(self.best, (rating, sharing, room, self._evenness(region), region, portions))

    def _sharing(self, portions: Sequence[Portion]) -> tuple[int, int]:
        shared = broken = 0
        for portion in portions:
            more, fresh = self._free_cores.sharing(*portion)
            shared, broken = shared + more, broken + fresh
        return shared, broken

    def _evenness(self, region: int) -> int:
        return -sum([part.bit_count() ** 2 for part in parts(self._levels[NUMA], region)])

    def _room(self, level: int, groups: Sequence[int]) -> list[int]:
        whole_group, free = self._levels[level], self._free_cores.free
        return [(whole_group[group.bit_length() - 1] & free).bit_count() for group in groups]

    def _gather_alike(self, groups: list[int], rooms: list[int], pool: int) -> list[int]:
        """Put interchangeable groups side by side, and give each one's next that is not like it."""
        nodes, makeup = self._levels[NUMA], self._free_cores.makeup
        tiers = self._layout.tiers if self._is_ranked else ()
        keyed = []
        for group, room in zip(groups, rooms, strict=True):
            likeness, core = [] if tiers else makeup(group), 0
            for index, tier in enumerate(tiers):
                if group & tier:
                    likeness += -1 - index, *makeup(group & tier)
            if self._layout.divides_cores:
                likeness += self._kin(group, pool)
                core = self._layout.cores[group.bit_length() - 1]
            keyed.append(((-group.bit_count(), room, nodes[group.bit_length() - 1], likeness), core, group))
        keyed.sort()
        groups[:] = [group for _, _, group in keyed]
        rooms[:] = [key[1] for key, _, _ in keyed]
        following = list(range(1, len(groups) + 1))
        for index in range(len(groups) - 2, -1, -1):
            if keyed[index][0] == keyed[index + 1][0]:
                following[index] = following[index + 1]
        return following

    def _kin(self, group: int, pool: int) -> list[int]:
        """Parts of cores are interchangeable only if the other parts of their cores are alike too."""
        level, free = self._levels[self._last], self._free_cores.free
        core = self._layout.cores[group.bit_length() - 1]
        kin = [level[part.bit_length() - 1] & free for part in parts(level, core & pool)]
        if sum(kin) & ~core:
            return [-1, group]
        return sorted(one.bit_count() << 16 | (one & pool).bit_count() for one in kin)


def _covers(groups: Sequence[int], number: int, count: int, following: Sequence[int]) -> Iterator[list[int]]:
    """The ways to pick `number` groups that hold `count` CPUs. Groups come largest first."""
    before = [0, *accumulate(map(int.bit_count, groups))]
    picks: list[int] = []
    held = start = 0
    while True:
        end = start + number - len(picks)
        if end <= len(groups) and held + before[end] - before[start] >= count:
            picks += range(start, end)
            held += before[end] - before[start]
            yield picks
        elif not picks:
            return
        dropped = picks.pop()
        held -= before[dropped + 1] - before[dropped]
        start = following[dropped]
