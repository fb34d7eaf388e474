"""The free CPUs by the state of their cores, and the way to take some that shares the fewest cores."""

from collections.abc import Iterable
from copy import copy
from itertools import accumulate

from pinfold.resources.cpu.rules.placement.layout import Layout, largest_first, parts


class FreeCores:
    def __init__(self, layout: Layout, free: int, *, one_thread_each: bool = False) -> None:
        """With `one_thread_each`, a core is its lowest free thread, and is whole if all of it is free."""
        whole: dict[int, int] = {}
        partial: dict[int, int] = {}
        for piece, core in layout.pieces:
            if threads := piece & free:
                kind = whole if threads == core else partial
                if one_thread_each:
                    threads &= -threads
                size = threads.bit_count()
                kind[size] = kind.get(size, 0) | threads
        self.layout = layout
        self._keep(whole, partial)

    def _keep(self, whole: dict[int, int], partial: dict[int, int]) -> None:
        # The CPUs of all cores with so many free threads, largest first.
        self.whole = dict(sorted(whole.items(), reverse=True))
        self.partial = dict(sorted(partial.items(), reverse=True))
        self.whole_cpus = sum(whole.values())
        self.free = self.whole_cpus + sum(partial.values())
        self._kinds = (*self.whole.values(), *self.partial.values())

    def makeup(self, cpus: int) -> list[int]:
        """Equal for two sets of CPUs that have the same numbers of each kind of core."""
        return [(cpus & kind).bit_count() for kind in self._kinds]

    def in_whole_cores(self, region: int, count: int) -> int:
        """The most CPUs, up to `count`, that whole cores of the region add up to."""
        if len(self.whole) == 1:
            (size,) = self.whole
            return min((region & self.whole_cpus).bit_count(), count - count % size)
        return (self.whole_sums(region) & (2 << count) - 1).bit_length() - 1

    def whole_sums(self, region: int) -> int:
        """Bit n is set if some whole cores of the region have n CPUs together."""
        return _sums(self._cores(region))

    def whole_cores_for(self, region: int, count: int) -> dict[int, int]:
        """How many CPUs to take in cores of each size, for a `count` that whole cores add up to."""
        if len(self.whole) == 1:
            return dict.fromkeys(self.whole, count)
        cores = self._cores(region)
        plan = {}
        for index, (size, number) in enumerate(cores):
            later = _sums(cores[index + 1 :])
            amounts = range(min(number, count // size) * size, -1, -size)
            plan[size] = next(amount for amount in amounts if later >> count - amount & 1)
            count -= plan[size]
        return plan

    def sharing(self, region: int, count: int) -> tuple[int, int]:
        """How many cores `take` would get only in part, and how many of those are wholly free now."""
        if not self.layout.divides_cores:
            return self._sharing(region, count)
        view, region, cut = self._seen_from(region, count)
        shared, broken = view._sharing(region, count)
        return shared, broken + cut

    def take(self, region: int, count: int) -> int:
        """`count` CPUs of the region. Large cells are emptied first, so that what stays is in one piece."""
        if region.bit_count() == count:
            return region
        if not self.layout.divides_cores:
            return self._take(region, count)
        if not region & ~self.layout.cores[region.bit_length() - 1]:
            return self._threads(region, count)
        view, region, _ = self._seen_from(region, count)
        return view._take(region, count)

    def _seen_from(self, region: int, count: int) -> tuple["FreeCores", int, int]:
        """For a region that has some cores only in part: they count as partly free, with what it has.

        Also the region without those of them that need not be broken up, and how many are left in it.
        """
        cores = self.layout.cores
        cut = [one for one in parts(cores, region) if one != cores[one.bit_length() - 1] & self.free]
        if not cut:
            return self, region, 0
        view, uncut = copy(self), region - sum(cut)
        partial = {size: cpus & uncut for size, cpus in self.partial.items()}
        for threads in cut:
            partial[threads.bit_count()] = partial.get(threads.bit_count(), 0) | threads
        view._keep({size: cpus & uncut for size, cpus in self.whole.items()}, partial)
        fresh = sorted((one for one in cut if one & self.whole_cpus), key=int.bit_count, reverse=True)
        region -= sum(fresh)
        if not fresh or (rest := count - view.whole_cpus.bit_count()) <= 0:
            return view, region, 0
        used = [0, *accumulate(map(int.bit_count, largest_first(cores, region & ~view.whole_cpus)))]
        shared, _ = view._sharing(region + sum(fresh), count)
        needed = next(
            number
            for number, held in enumerate(accumulate(map(int.bit_count, fresh), initial=0))
            if held + used[min(shared - number, len(used) - 1)] >= rest
        )
        return view, region + sum(fresh[:needed]), needed

    def _sharing(self, region: int, count: int) -> tuple[int, int]:
        rest = count - self.in_whole_cores(region, count)
        if not rest:
            return 0, 0
        if (region & self.whole_cpus).bit_count() > count:
            return 1, int(not any(size >= rest and region & cpus for size, cpus in self.partial.items()))
        shared = 0
        for size, cpus in self.partial.items():
            amount = min(rest, (region & cpus).bit_count())
            shared += -(-amount // size)
            rest -= amount
        return shared, 0

    def _take(self, region: int, count: int) -> int:
        cells = largest_first(self.layout.cells, region)
        taken = 0
        if whole := self.in_whole_cores(region, count):
            for size, amount in self.whole_cores_for(region, whole).items():
                taken |= self._first(cells, self.whole[size], amount)
        rest = count - whole
        spare = region & self.whole_cpus & ~taken
        while rest:
            left = [(size, found) for size, cpus in self.partial.items() if (found := cpus & region & ~taken)]
            if fitting := [cpus for size, cpus in left if size >= rest]:
                return taken | self._first(cells, fitting[-1], rest)
            if spare:  # Each spare core is larger than the rest, or it would have been taken.
                return taken | self._first(cells, spare, rest)
            size, cpus = left[0]
            amount = min(cpus.bit_count(), (rest - 1) // size * size)
            taken |= self._first(cells, cpus, amount)
            rest -= amount
        return taken

    def _cores(self, region: int) -> list[tuple[int, int]]:
        return [(size, (region & cpus).bit_count() // size) for size, cpus in self.whole.items()]

    def _first(self, cells: Iterable[int], cpus: int, count: int) -> int:
        """`count` of `cpus`, cell by cell and core by core."""
        taken = 0
        for cell in cells:
            left = cell & cpus
            if left.bit_count() <= count:
                taken |= left
                count -= left.bit_count()
                continue
            while count:
                core = self.layout.cores[(left & -left).bit_length() - 1] & left
                if core.bit_count() > count:
                    return taken | self._threads(core, count)
                taken |= core
                left ^= core
                count -= core.bit_count()
            return taken
        return taken

    def _threads(self, core: int, count: int) -> int:
        """`count` of one core's threads, cache by cache."""
        taken = 0
        for threads in largest_first(self.layout.atoms, core):
            for _ in range(min(count - taken.bit_count(), threads.bit_count())):
                taken |= threads & -threads
                threads &= threads - 1
        return taken


def _sums(cores: Iterable[tuple[int, int]]) -> int:
    """Bit n is set if some of the cores, given as size and number, have n CPUs together."""
    sums = 1
    for size, number in cores:
        batch = 1
        while number:
            batch = min(batch, number)
            sums |= sums << size * batch
            number -= batch
            batch *= 2
    return sums
