"""Good regions that are quick to find. On a large machine the search may not get much further."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from operator import add, itemgetter

from pinfold.resources.cpu.rules.placement.free_cores import FreeCores
from pinfold.resources.cpu.rules.placement.layout import (
    L3,
    NUMA,
    SOCKET,
    Distances,
    Partition,
    around,
    largest_first,
    parts,
)
from pinfold.resources.cpu.rules.placement.narrowest import fewest, narrowest
from pinfold.resources.cpu.rules.placement.tiers import Portion, portions_of, slowness

_MOST_LOOKS = 1024  # At one group, while growing sets of near ones.


def likely(free_cores: FreeCores, pool: int, count: int, *, whole_cores: bool) -> list[Portion]:
    layout = free_cores.layout
    regions = [narrowest(layout, pool, count)]
    if not layout.is_plain:
        regions = list(dict.fromkeys(_grounds(free_cores, pool, regions[0], count, whole_cores=whole_cores)))
    starts = [portions_of(free_cores, cpus, count, whole_cores=whole_cores) for cpus in regions]
    # With cores of unlike sizes there can be enough CPUs, but no way to add up to the count.
    starts = [*filter(None, starts)] or [portions_of(free_cores, pool, count, whole_cores=whole_cores)]
    if layout.is_plain:
        return starts[0]

    def rating(portions: list[Portion]) -> tuple[int, ...]:
        region = sum(portion.cpus for portion in portions)
        sockets, nodes = parts(layout.levels[SOCKET], region), parts(layout.levels[NUMA], region)
        distance = layout.distances.total(nodes) if layout.distances else 0
        return len(sockets), len(nodes), distance, *slowness(layout, portions)

    start = min(starts, key=rating) if len(starts) > 1 else starts[0]
    return [_greedy(free_cores, layout.caches, one, whole_cores=whole_cores) for one in start]


def quick_guess(free_cores: FreeCores, pool: int, count: int, *, whole_cores: bool) -> list[Portion]:
    """For one of the many parts of a spread."""
    layout = free_cores.layout
    levels = (layout.levels[SOCKET], layout.levels[NUMA], *layout.caches)
    portions = portions_of(free_cores, pool, count, whole_cores=whole_cores)
    return [_greedy(free_cores, levels, one, whole_cores=whole_cores) for one in portions]


def _grounds(
    free_cores: FreeCores, pool: int, narrow: int, count: int, *, whole_cores: bool
) -> Iterator[int]:
    """The `narrow` region, all that is free in its NUMA nodes, nearer nodes, and faster ones."""
    layout = free_cores.layout
    sockets, nodes = layout.levels[SOCKET], layout.levels[NUMA]
    own = pool & around(sockets, narrow)
    # It goes by the L3s alone, so it may spread over larger caches, and cut the cores that they divide.
    if layout.caches[0] is layout.levels[L3] and not (whole_cores and layout.divides_cores):
        yield narrow
    yield own & around(nodes, narrow)
    if layout.distances:
        for among in dict.fromkeys((own, _closest(layout.distances, sockets, pool, count))):
            yield _closest(layout.distances, nodes, among, count)
    if len(layout.tiers) > 1:
        fast = sum(cpus for cpus, _ in portions_of(free_cores, pool, count, whole_cores=False))
        fast = _greedy(free_cores, (sockets, nodes), Portion(fast, count), whole_cores=False).cpus
        yield pool & around(sockets, fast) & around(nodes, fast)


def _greedy(
    free_cores: FreeCores, levels: Sequence[Partition], portion: Portion, *, whole_cores: bool
) -> Portion:
    """Within the fewest of the largest groups, level by level."""
    region, count = portion
    layout = free_cores.layout

    def by_core(group: int) -> tuple[int, int, int]:
        """The parts of a core stand together, and the freest core first."""
        core = layout.cores[group.bit_length() - 1] & region
        return -group.bit_count(), -core.bit_count(), core

    for level in levels:
        if region.bit_count() == count:
            break
        if not region & ~level[region.bit_length() - 1]:
            continue
        groups = largest_first(level, region)
        if layout.divides_cores:
            groups.sort(key=by_core)
        last = fewest(groups, count) - 1
        most = sum(groups[:last])
        lack = count - most.bit_count()
        tightest = min([one for one in groups[last:] if one.bit_count() >= lack], key=int.bit_count)
        for narrower in (most | tightest, most | groups[last]):
            if not whole_cores or not free_cores.sharing(narrower, count)[0]:
                region = narrower
                break
    return Portion(region, count)


def _closest(distances: Distances, level: Partition, pool: int, count: int) -> int:
    """The fewest groups that hold `count` CPUs, grown from a large one by the nearest that will do."""
    groups = largest_first(level, pool)
    number = fewest(groups, count)
    if number in (1, len(groups)):
        return sum(groups[:number])
    nodes = distances.nodes(groups)
    rows = list(map(itemgetter(*nodes), map(distances.rows.__getitem__, nodes)))
    lacks = [-group.bit_count() for group in groups]  # Ascending, for bisection.
    spare = -sum(lacks[:number]) - count
    seeds = min(bisect_right(lacks, lacks[number - 1] + spare), max(_MOST_LOOKS // (number * len(groups)), 1))
    grown = (_grown(rows, lacks, seed, number, spare) for seed in range(seeds))
    return sum(groups[pick] for pick in min(grown)[1])


def _grown(
    rows: Sequence[Sequence[int]], lacks: Sequence[int], pick: int, number: int, spare: int
) -> tuple[int, list[int]]:
    """The distance within `number` groups, and which they are. A smaller one uses up `spare` CPUs."""
    left, picks, total = list(range(len(rows))), list[int](), 0
    pull = [0] * len(rows)
    for needed in range(number, 0, -1):
        least = lacks[left[needed - 1]]
        if picks:
            pick = min(left[: bisect_right(left, least + spare, key=lacks.__getitem__)], key=pull.__getitem__)
        spare -= max(lacks[pick] - least, 0)
        total += pull[pick]
        pull = list(map(add, pull, rows[pick]))
        left.remove(pick)
        picks.append(pick)
    return total, picks
