"""A region that holds a claim in the fewest sockets, then NUMA nodes, then L3s, found without enumeration."""

from bisect import bisect_left
from collections.abc import Sequence
from itertools import accumulate

from pinfold.resources.cpu.rules.placement.layout import L3, Branch, Layout, largest_first

# Price, number of CPUs, and the CPUs. In a list, the first two both rise.
_Option = tuple[int, int, int]
_NOTHING: _Option = (0, 0, 0)


def narrowest(layout: Layout, pool: int, count: int) -> int:
    """Exact where the levels nest, in whatever order, and the layout has a tree. Else a good guess."""
    greedy = pool
    proven = layout.tree is not None  # Without a tree, a proof would save nothing.
    for level in layout.levels[: L3 + 1]:
        groups = largest_first(level, greedy)
        number = fewest(groups, count)
        if proven and greedy != pool:
            proven = number == fewest(largest_first(level, pool), count)
        greedy = sum(groups[:number])
    if proven or layout.tree is None:
        return greedy
    # The largest nodes need not hold the largest L3s.
    options = _options(layout.tree, pool, count, pool.bit_count() - count)
    exact = next(cpus for _, size, cpus in options if size >= count)
    return min(greedy, exact, key=layout.spans)


def fewest(groups: Sequence[int], count: int) -> int:
    """How many of the groups, which come largest first, it takes to hold `count` CPUs."""
    return bisect_left(list(accumulate(map(int.bit_count, groups))), count) + 1


def _options(branch: Branch, pool: int, count: int, slack: int) -> list[_Option]:
    """The most CPUs that the branch gives for each price: a knapsack over the tree."""
    leaves: dict[int, list[int]] = {} if branch.children else {0: [branch.cpus & pool]}
    choices = []
    for child in branch.children:
        if cpus := child.cpus & pool:
            if child.children:
                choices.append(_options(child, pool, count, slack))
            else:
                leaves.setdefault(child.price, []).append(cpus)
    for price, masks in leaves.items():
        masks.sort(key=int.bit_count, reverse=True)
        unions = enumerate(accumulate(masks), start=1)
        choices.append([_NOTHING, *((price * n, cpus.bit_count(), cpus) for n, cpus in unions)])
    options = choices[0]
    for other in choices[1:]:
        options = _combined(options, other, count, slack)
    return [(price + branch.price, size, cpus) if size else _NOTHING for price, size, cpus in options]


def _combined(ones: list[_Option], others: list[_Option], count: int, slack: int) -> list[_Option]:
    sizes: dict[int, int] = {}
    masks: dict[int, int] = {}
    # Leaving out more than the slack makes the claim impossible.
    least = min(count, ones[-1][1] + others[-1][1] - slack)
    other_sizes = [size for _, size, _ in others]
    for price, size, cpus in ones:
        first, last = bisect_left(other_sizes, least - size), bisect_left(other_sizes, count - size)
        for other_price, other_size, other_cpus in others[first : last + 1]:
            if size + other_size > sizes.get(total := price + other_price, -1):
                sizes[total] = size + other_size
                masks[total] = cpus | other_cpus
    options: list[_Option] = []
    most = -1
    for price in sorted(sizes):
        if sizes[price] > most:
            most = sizes[price]
            options.append((price, most, masks[price]))
            if most >= count:
                break
    return options
