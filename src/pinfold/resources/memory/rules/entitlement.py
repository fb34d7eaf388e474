"""Which claimed memory a container has a right to, and what the runtime must be told of it."""

from collections.abc import Mapping
from dataclasses import replace

from pinfold.core.rules import NO_RIGHTS, Rights
from pinfold.core.state import Tracked
from pinfold.model.claim import ADMISSION_PREFIX, SHARING_ADVICE
from pinfold.model.container import Container, MemoryResources, Sandbox
from pinfold.model.cpuset import NO_CPUS, CpuSet
from pinfold.model.memory import ORDINARY
from pinfold.model.notice import Notice
from pinfold.model.quantity import format_bytes
from pinfold.resources.memory.rules.confine import claimed_limit, may_lower, missing_limit
from pinfold.resources.memory.rules.delivery import proven_shares
from pinfold.resources.memory.rules.grant import MemoryHold, bytes_by_page_size
from pinfold.resources.memory.rules.state import MemoryState, memory_hold


def memory_rights(state: MemoryState, container: Container, users: Mapping[str, Sandbox]) -> Rights:
    if not container.env:
        return NO_RIGHTS
    pod, grants = container.sandbox, state.grants
    held, conflict = {}, None
    notices: list[Notice] = []
    for proven in proven_shares(container.env, pod.namespace, grants):
        if proven is None:
            message = (
                f"container {container.name} presents a memory grant that this node does not hold, and gets "
                "nothing for it; remove PINFOLD_MEMORY_* from its environment, or recreate the pod"
            )
            notices = [Notice("UnknownGrant", message, pod)]
            continue
        grant, index = proven
        if (user := users.get(grant.claim.uid, pod)).uid == pod.uid or grant.shared:
            held[grant.claim.uid, index] = grant.shares[index]
        else:
            conflict = (
                f"claim {grant.claim} is in use by pod {user.namespace}/{user.name}, and its memory serves "
                f"one pod at a time; {SHARING_ADVICE}"
            )
    if not held:
        return Rights(notices=notices, conflict=conflict)
    uids = frozenset(uid for uid, _ in held)
    mems = CpuSet.of(share.pool.node for share in held.values())
    if all(share.movable_only for share in held.values()):
        conflict = (
            f"NUMA node {mems} has only movable memory, which cannot hold a process's kernel buffers; "
            "give the container a request for some memory of kind dram too"
        )
        return Rights(notices=notices, conflict=conflict)
    additive = any(grants[uid].additive for uid in uids)
    is_request = any((grants[uid].pod_claim_name or "").startswith(ADMISSION_PREFIX) for uid in uids)
    hold = MemoryHold(uids, mems, bytes_by_page_size(held.values()), additive, is_request)
    update = memory_update(state, container, hold)
    is_behind = update.limit > 0 or update.mems != container.memory.mems
    return Rights(hold, uids, notices + _lowered_limit(container, hold), conflict, is_behind)


def _lowered_limit(container: Container, hold: MemoryHold) -> list[Notice]:
    """Its author may have meant the limit for the container, and would not know why it is killed."""
    own, claimed = container.memory, hold.sizes.get(ORDINARY, 0)
    if not (own.inherited and may_lower(own, hold) and 0 < claimed < own.limit):
        return []
    message = (
        f"container {container.name} may use the {format_bytes(claimed)} of memory that it claims, not its "
        f"pod's limit of {format_bytes(own.limit)}; claim more if it needs more"
    )
    return [Notice("MemoryLimitLowered", message, container.sandbox)]


def memory_update(state: MemoryState, container: Container, hold: MemoryHold) -> MemoryResources:
    """What a container that exists must be told. Runtimes take hugepage limits only at creation."""
    limit = missing_limit(container.memory, hold, hugetlb_is_memory=state.hugetlb_is_memory)
    return MemoryResources(state.steered.get(container.id, hold.mems), limit)


def memory_resized(state: MemoryState, tracked: Tracked, requested: MemoryResources) -> Tracked:
    """A limit of its own is the kubelet's to change. The pod's, which every resize repeats, is not."""
    # Its OOM score stays, and no longer tells its request.
    tracked = replace(tracked, container=replace(tracked.container, oom_score_adj=0))
    if tracked.container.id in state.steered:  # The runtime writes its whole record.
        tracked = tracked.telling(NO_CPUS)
    if (hold := memory_hold(tracked)) is None:
        memory = replace(tracked.container.memory, limit=requested.limit)
        return replace(tracked, container=replace(tracked.container, memory=memory))
    old, claimed = tracked.container.memory, claimed_limit(hold, hugetlb_is_memory=state.hugetlb_is_memory)
    raised = may_lower(old, hold) or old.limit <= claimed
    # In a shrinking pod the containers go first, so their new limit is not yet the pod's.
    inherited = requested.inherited or old.inherited
    container = replace(tracked.container, memory=replace(requested, inherited=inherited, raised=raised))
    resized = replace(tracked, container=container)
    return resized.telling(NO_CPUS) if memory_update(state, container, hold).limit else resized
