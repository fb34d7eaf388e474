"""Memory's part of the node's state."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import ClassVar, cast

from pinfold.config.memory import MemoryConfig
from pinfold.core.state import NodeState, ResourceState, Tracked
from pinfold.model.cpuset import NO_CPUS, CpuSet
from pinfold.model.memory import Pool
from pinfold.resources.memory.rules.allocate import pages_of, pages_to_grow
from pinfold.resources.memory.rules.free_pages import Promise
from pinfold.resources.memory.rules.grant import MemoryGrant, MemoryHold
from pinfold.resources.memory.rules.offer import Supply


@dataclass(frozen=True, kw_only=True)
class MemoryState(ResourceState[MemoryGrant]):
    NAME: ClassVar[str] = "memory"

    config: MemoryConfig = field(default_factory=MemoryConfig)
    hugetlb_is_memory: bool = False  # Whether the kernel charges hugepages to the memory limit too.
    is_additive: bool = False  # Whether the kubelet adds claims to a pod's limits itself, as from 1.37.
    supplies: Mapping[str, Supply] = field(default_factory=dict)  # By device.
    ceilings: Mapping[Pool, int] = field(default_factory=dict)  # The bytes at which growth has lately failed.
    # Pages on demand that are in use, though the scheduler takes them for free.
    stranded: Mapping[Pool, int] = field(default_factory=dict)
    everywhere: CpuSet = NO_CPUS  # The NUMA nodes that pods may use.
    steered: Mapping[str, CpuSet] = field(
        default_factory=dict
    )  # By container id, in place of its usual ones.
    needed: Mapping[int, int] = field(default_factory=dict)  # By NUMA node: the bytes of all but claims.
    drawn: Mapping[Pool, int] = field(
        default_factory=dict
    )  # The most that native hugepage requests can take.
    is_measured: bool = False  # Whether those two are known.
    is_mapped: bool = False  # Whether the scheduler counts claims against the node by itself.
    # By claim UID and page size: the bytes that its pods do not request.
    uncovered: Mapping[str, Mapping[int, int]] = field(default_factory=dict)


def memory_hold(tracked: Tracked) -> MemoryHold | None:
    return cast(MemoryHold | None, tracked.holds.get(MemoryState.NAME))


def promises(node: NodeState) -> Iterator[Promise]:
    for uid, grant in MemoryState.of(node).grants.items():
        if pages := pages_of(grant.shares):
            cgroup = node.users[uid].cgroup_parent if uid in node.users else ""
            yield Promise(grant.claim, pages, cgroup, pages_to_grow(grant.shares))
