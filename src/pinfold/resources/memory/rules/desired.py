"""The limits that the node's memory claims call for."""

from collections.abc import Iterator

from pinfold.core.state import NodeState, Phase, Tracked
from pinfold.model.container import Sandbox
from pinfold.model.cpuset import NO_CPUS
from pinfold.model.memory import ORDINARY
from pinfold.resources.memory.rules.confine import claimed_limit, may_lower
from pinfold.resources.memory.rules.grant import bytes_by_page_size
from pinfold.resources.memory.rules.limits import Claimant, Desired, PodHugepages, PodMember
from pinfold.resources.memory.rules.state import MemoryState, memory_hold


def desired_limits(node: NodeState) -> Desired:
    state = MemoryState.of(node)
    claimants = tuple(
        Claimant(
            tracked.container,
            tracked.phase is Phase.RUNNING,
            state.steered.get(tracked.container.id, hold.mems),
            claimed_limit(hold, hugetlb_is_memory=state.hugetlb_is_memory),
            may_lower(tracked.container.memory, hold),
            hold.mems if state.steered.get(tracked.container.id, hold.mems) != hold.mems else NO_CPUS,
        )
        for tracked in (node.containers.values() if state.grants else ())
        if (hold := memory_hold(tracked))
    )
    pod_cgroups = frozenset(tracked.container.sandbox.cgroup_parent for tracked in node.containers.values())
    steered = tuple(
        (tracked.container, mems)
        for id_, mems in state.steered.items()
        if (tracked := node.containers.get(id_)) and not memory_hold(tracked)
    )
    return Desired(claimants, tuple(_pods_with_hugepages(node)), pod_cgroups, steered)


def _pods_with_hugepages(node: NodeState) -> Iterator[PodHugepages]:
    """A pod counts from its first container with a claim, and also between containers."""
    state = MemoryState.of(node)
    used: dict[Sandbox, set[str]] = {}
    for uid in state.grants.keys() & node.users.keys():
        used.setdefault(node.users[uid], set()).add(uid)
    members: dict[str, list[Tracked]] = {pod.id: [] for pod in used}
    for tracked in node.containers.values() if used else ():
        if tracked.container.sandbox.id in members:
            members[tracked.container.sandbox.id].append(tracked)
    for pod, uids in used.items():
        grants = [grant for uid, grant in state.grants.items() if uid in uids or pod.uid in grant.pod_uids]
        additive = any(grant.additive for grant in grants)
        for size, claimed in bytes_by_page_size(share for grant in grants for share in grant.shares).items():
            if size != ORDINARY:
                yield PodHugepages(
                    pod, size, claimed, additive, tuple(_member(t, size) for t in members[pod.id])
                )


def _member(tracked: Tracked, page_size: int) -> PodMember:
    held = hold.sizes.get(page_size, 0) if (hold := memory_hold(tracked)) else 0
    return PodMember(tracked.container, tracked.phase is Phase.RUNNING, held)
