"""Machines whose CPUs and memory do not pair one to one, as sysfs shows them."""

from pinfold.model.cpuset import CpuSet
from pinfold.model.machine import Cpu, Machine
from pinfold.model.memory import MemoryNode
from testing.memory import GIB, HUGE, memory_files
from testing.sysfs import NODE, sysfs_files, write_files

# For each NUMA node: the CPUs that it lists, its memory in GiB, and its distances.
REPEATED = [("0-3", 1, "10 10 10 10")] * 4
APART = [("0-3", 0, "10 20 20"), ("", 8, "20 10 20"), ("", 2, "20 20 10")]
HALF_BARE = [
    ("0-3", 0, "10 12 12 12"),
    ("4-7", 8, "12 10 12 12"),
    ("8-11", 8, "12 12 10 12"),
    ("12-15", 0, "12 12 12 10"),
]
WITH_EXPANDER = [("0-3", 8, "10 20"), ("", 64, "20 10")]


def write_nodes(root, nodes):
    online = CpuSet.union(CpuSet.parse(cpus) for cpus, _, _ in nodes)
    files = sysfs_files(Machine(tuple(Cpu(n, n, 0, 0, 0) for n in online)))
    files |= memory_files([MemoryNode(n, size * GIB, {HUGE: 0}) for n, (_, size, _) in enumerate(nodes)])
    for number, (cpus, _, distances) in enumerate(nodes):
        files |= {f"{NODE}/node{number}/cpulist": cpus, f"{NODE}/node{number}/distance": distances}
    return write_files(root, files)
