"""Cgroups, and the pages of each NUMA node. Amounts are bytes, and ordinary memory is one more pool."""

from collections import Counter
from dataclasses import dataclass, field
from itertools import combinations

from tests.books.pods import MEMORY, MIB

HOST_MEMORY = 64 * MIB  # In use on each NUMA node.


@dataclass
class Cgroup:
    cpus: frozenset
    mems: frozenset
    hugetlb: dict = field(default_factory=dict)  # Limits, by resource.
    weight: int = 0
    pages: Counter = field(default_factory=Counter)  # By resource and NUMA node.

    def used(self, resource):
        return sum(size for (kind, _), size in self.pages.items() if kind == resource)


class Kernel:
    def __init__(self, cpus, pools):
        """`pools` has sizes by resource and NUMA node."""
        self.cpus, self.pools = frozenset(cpus), pools
        self.numa_nodes = frozenset(number for _, number in pools)
        self.cgroups = {}

    def make(self, path, **settings):
        self.cgroups[path] = Cgroup(self.cpus, self.numa_nodes, **settings)

    def remove(self, path):
        self.cgroups = {
            name: one for name, one in self.cgroups.items() if not f"{name}/".startswith(f"{path}/")
        }

    def used_under(self, path, resource):
        return sum(one.used(resource) for name, one in self.cgroups.items() if name.startswith(f"{path}/"))

    def free(self, resource, mems):
        def left(pool):
            return self.pools[pool] - sum(one.pages[pool] for one in self.cgroups.values())

        return sum(left((resource, number)) - HOST_MEMORY * (resource == MEMORY) for number in mems)

    def touch(self, path, resource, size, first):
        """From the NUMA node `first`, and then from its others. Gives what it could not get."""
        cgroup = self.cgroups[path]
        for number in sorted(cgroup.mems, key=lambda number: (number != first, number)):
            taken = min(size, self.free(resource, [number]))
            cgroup.pages[resource, number] += taken
            size -= taken
        return size

    def set_mems(self, path, mems):
        """Its pages follow, as far as there is room."""
        cgroup = self.cgroups[path]
        if cgroup.mems != (mems := frozenset(mems)):
            cgroup.mems = mems
            for (resource, number), size in list(cgroup.pages.items()):
                if number not in mems:
                    cgroup.pages[resource, number] = self.touch(path, resource, size, min(mems))

    def left_at_worst(self, resource, mems, taken_from):
        """What others cannot take of `mems`, in any order. `taken_from(nodes)` is their appetite there."""
        parts = (frozenset(one) for count in range(len(mems) + 1) for one in combinations(mems, count))
        # The most that can flow out of these pools is the narrowest cut.
        return max(self.free(resource, part) - taken_from(part) for part in parts)
