"""The NUMA nodes and limits of containers and pods that hold memory."""

from dataclasses import replace

from pinfold.model.container import MemoryResources
from pinfold.model.cpuset import NO_CPUS
from pinfold.model.memory import ORDINARY
from pinfold.resources.memory.rules.grant import MemoryHold


def adjusted(own: MemoryResources, hold: MemoryHold, *, hugetlb_is_memory: bool) -> MemoryResources:
    """What to set in a new container's spec, given what the pod's author set."""
    hugepages = {
        size: own.hugepages[size] + claimed if hold.additive else max(own.hugepages[size], claimed)
        for size, claimed in hold.sizes.items()
        if size in own.hugepages
    }
    limit = missing_limit(replace(own, mems=NO_CPUS), hold, hugetlb_is_memory=hugetlb_is_memory)
    return MemoryResources(hold.mems, limit, hugepages, own.inherited)


def claimed_limit(hold: MemoryHold, *, hugetlb_is_memory: bool) -> int:
    """Zero for a container that claims only hugepages."""
    if ORDINARY not in hold.sizes:
        return 0
    return sum(hold.sizes.values()) if hugetlb_is_memory else hold.sizes[ORDINARY]


def may_lower(own: MemoryResources, hold: MemoryHold) -> bool:
    """Not a limit that an agent let it start with, as our NUMA nodes in its spec tell: it may count on it."""
    return not hold.is_request and (own.raised or own.mems != hold.mems)


def missing_limit(own: MemoryResources, hold: MemoryHold, *, hugetlb_is_memory: bool) -> int:
    """Zero for a container that has a limit of its own, and for one that the lower limit would kill."""
    limit = claimed_limit(hold, hugetlb_is_memory=hugetlb_is_memory)
    is_too_high = own.inherited and may_lower(own, hold) and own.used <= limit < own.limit
    return limit if is_too_high or not own.limit else 0


def pod_hugetlb(native: int, claimed: int, *, apart: int, additive: bool) -> int:
    """`native` is the limit that the kubelet gave the pod.

    `apart` is what of it is known to be for containers without a claim, and so repeats none.
    """
    return native + claimed if additive else max(native, claimed + min(apart, native))


def container_hugetlb(in_spec: int | None, held: int, *, native: int, claimed: int, limit: int) -> int:
    """The last three are the pod's: its limit without us, its claims, and its limit with us.

    A runtime that ignores hugetlb puts no limit in the spec. All of a pod's containers then draw on the
    pod's own limit, and none without a claim may gain by a request that repeats one, or by our raising it.
    """
    if in_spec is not None:
        return max(in_spec, held)
    return held + limit - claimed if held or native >= claimed else native
