"""The placements that spread a claim: over cores, L3s or NUMA nodes."""

import heapq
from operator import itemgetter

from pinfold.resources.cpu.rules.placement.free_cores import FreeCores
from pinfold.resources.cpu.rules.placement.layout import L3, NUMA, SOCKET, Layout, Partition, parts
from pinfold.resources.cpu.rules.placement.search import packed, steps_for
from pinfold.resources.cpu.rules.placement.tiers import amounts_in_turn


def over_cores(layout: Layout, free: int, count: int) -> int:
    """A thread of every core before a second of any. The last round is packed."""
    taken = 0
    while True:
        free_cores = FreeCores(layout, free & ~taken, one_thread_each=True)
        if count <= free_cores.free.bit_count():
            return taken | packed(free_cores, free_cores.free, count, whole_cores=False)
        taken |= free_cores.free
        count -= free_cores.free.bit_count()


def over_groups(free_cores: FreeCores, level: int, count: int, *, whole_cores: bool) -> int:
    """Deal threads, or whole cores, to the groups of a level in turn, and pack each group's part."""
    layout = free_cores.layout
    pool = free_cores.whole_cpus if whole_cores else free_cores.free
    partition = layout.uncores if level == L3 and whole_cores else layout.levels[level]
    if level != L3 or not (uncached := pool & layout.uncached):
        return _dealt(free_cores, partition, pool, count, whole_cores)
    # The claim is after cache, so CPUs without any only make up for a shortage.
    amounts = amounts_in_turn(free_cores, [pool ^ uncached, uncached], count, whole_cores=whole_cores) or ()
    return sum(
        _dealt(free_cores, partition, cpus, amount, whole_cores)
        for cpus, amount in zip((pool ^ uncached, uncached), amounts, strict=True)
        if amount
    )


def _dealt(free_cores: FreeCores, partition: Partition, pool: int, count: int, whole_cores: bool) -> int:
    if count == pool.bit_count():
        return pool
    groups = _in_turn(free_cores.layout, partition, pool)
    if len(groups) == 1 and not free_cores.layout.is_plain:
        return packed(free_cores, pool, count, whole_cores=whole_cores)
    plan = free_cores.whole_cores_for(pool, count) if whole_cores else {1: count}
    steps = steps_for(free_cores.layout) // (min(len(groups), count) * len(plan))
    loads = [0] * len(groups)
    taken = 0
    for size, amount in plan.items():
        pools = [group & free_cores.whole[size] for group in groups] if whole_cores else groups
        shares = _deal([cpus.bit_count() for cpus in pools], loads, amount, size)
        for index, (cpus, share) in enumerate(zip(pools, shares, strict=True)):
            if share == cpus.bit_count():
                taken |= cpus
            elif share:
                taken |= packed(free_cores, cpus, share, whole_cores=whole_cores, steps=steps)
            loads[index] += share
    return taken


def _in_turn(layout: Layout, partition: Partition, pool: int) -> list[int]:
    """The fastest groups first, then by socket and node: the freest, and those nearest to that.

    So a claim that is too small for all stays close.
    """
    sockets, nodes = layout.levels[SOCKET], layout.levels[NUMA]

    def turn(group: int) -> tuple[int, ...]:
        cpu = group.bit_length() - 1
        socket, node = sockets[cpu] & pool, nodes[cpu] & pool
        tier = 0
        while not group & layout.tiers[tier]:
            tier += 1
        return tier, -socket.bit_count(), socket, -node.bit_count(), node, -group.bit_count()

    groups = sorted(parts(partition, pool), key=turn)
    if not layout.distances:
        return groups
    homes = layout.distances.nodes(groups)
    away = layout.distances.rows[homes[0]]
    turns = [(turn(group), away[home], group) for group, home in zip(groups, homes, strict=True)]
    of_socket = {key[2]: distance for key, distance, _ in sorted(turns, key=itemgetter(1), reverse=True)}
    turns.sort(key=lambda one: (one[0][0], of_socket[one[0][2]], *one[0][1:3], one[1]))
    return [group for _, _, group in turns]


def _deal(room: list[int], loads: list[int], amount: int, size: int) -> list[int]:
    """Hand out `amount` CPUs, `size` at a time, always to the least loaded group that has room."""
    shares = [0] * len(room)
    waiting = sorted((load, index) for index, load in enumerate(loads) if room[index])
    for _ in range(amount // size):
        load, index = waiting[0]
        shares[index] += size
        if shares[index] < room[index]:
            heapq.heapreplace(waiting, (load + size, index))
        else:
            heapq.heappop(waiting)
    return shares
