"""Memory and hugepages in the node's accounts: claims against what the kubelet sells to pods."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from pinfold.core.state import Hold, NodeState, Phase, Tracked
from pinfold.model.books import Account, KubeletBooks, Uncovered
from pinfold.model.container import Container
from pinfold.model.errors import ClaimError
from pinfold.model.memory import ORDINARY, MemoryKind, Pool, resource_name
from pinfold.model.quantity import format_bytes
from pinfold.resources.memory.rules.grant import MemoryGrant, MemoryShare, bytes_by_page_size
from pinfold.resources.memory.rules.offer import MEMORY_STEP
from pinfold.resources.memory.rules.requests import pods_of, requests_of
from pinfold.resources.memory.rules.state import MemoryState, memory_hold
from pinfold.resources.memory.rules.steer_pages import PageBooks

_MEMORY = resource_name(ORDINARY)


def page_books(state: MemoryState) -> PageBooks:
    lasting = (supply for supply in state.supplies.values() if supply.pool.page_size and not supply.on_demand)
    pools = {supply.pool: supply.node.hugepages[supply.step] * supply.step for supply in lasting}
    claimed: Counter[Pool] = Counter()
    for share in (share for grant in state.grants.values() for share in grant.shares):
        if share.pool.page_size and not share.on_demand:
            claimed[share.pool] += share.size
    return PageBooks(pools, +claimed)


def native_page_sizes(node: NodeState) -> set[int]:
    """Those that a pod can request here. The kubelet may see new pages before the agent believes in them."""
    sold = node.kubelet.allocatable if node.kubelet else {}
    return {
        size
        for supply in MemoryState.of(node).supplies.values()
        if (size := supply.pool.page_size)
        and (supply.node.hugepages[size] or (sold and sold.get(resource_name(size))))
    }


def native_surplus(node: NodeState, members: Sequence[Tracked]) -> Counter[int]:
    """The hugepages that a pod requests beyond its claims: bytes, by page size."""
    if not (native := Counter(members[-1].container.native_pages)):
        return native
    grants = [grant for grant in _grants_of(node, members) if not grant.additive]
    claimed = bytes_by_page_size(share for grant in grants for share in grant.shares)
    return (native - claimed) | _apart(members, claimed)


def _apart(members: Sequence[Tracked], claimed: Mapping[int, int]) -> Counter[int]:
    """What of a pod's hugepages is for containers without a claim, where the runtime tells.

    An init container may use what was requested for a claimant that has yet to start.
    """
    apart: Counter[int] = Counter()
    for size, native in members[-1].container.native_pages.items():
        held = [hold.sizes.get(size, 0) if hold else 0 for hold in map(memory_hold, members)]
        if sum(held) >= claimed.get(size, 0):
            others = (one.container for one, own in zip(members, held, strict=True) if not own)
            apart[size] = min(sum(one.memory.hugepages.get(size, 0) for one in others), native)
    return apart


def kubelet_reservation(node: NodeState) -> dict[int, int]:
    """The ordinary memory that the kubelet keeps from pods, by NUMA node. The admin's amounts replace it."""
    state, books = MemoryState.of(node), node.kubelet
    if books is None or any(amount.page_size == ORDINARY for amount in state.config.reserved):
        return {}
    if named := {pool.node: size for pool, size in books.reserved_memory.items() if not pool.page_size}:
        return named
    hugepages = sum(size for name, size in books.capacity.items() if name.startswith("hugepages-"))
    kept = max(books.reserved(_MEMORY) - hugepages, 0)
    homes = {s.node.id for s in state.supplies.values() if s.node.kind is MemoryKind.DRAM}
    homes = homes or {supply.node.id for supply in state.supplies.values()}
    return {number: -(-kept // len(homes)) for number in homes}


def memory_accounts(node: NodeState) -> Iterator[Account]:
    state, books = MemoryState.of(node), node.kubelet
    if books is None:
        return
    claimed = _as_requested([share for grant in state.grants.values() for share in grant.shares])
    uncovered = sum((Counter(state.uncovered.get(uid)) for uid in state.grants), Counter[int]())
    requested, pools, unsold = _requested(node, books), _pool_sizes(state), unsold_pages(node)
    # Such pages came out of memory that the kubelet still counts.
    uncovered[ORDINARY] += sum(min(surplus, claimed[size]) for size, surplus in unsold.items())
    for size in (ORDINARY, *pools):
        if sold := books.allocatable.get(resource_name(size), 0):
            there = pools.get(size, sold)
            withheld = min(max(sold - there + uncovered[size], 0), sold)
            told = () if size in unsold else tuple(_uncovered(node, size))
            yield Account(resource_name(size), max(there - claimed[size], 0), requested[size], withheld, told)


def unsold_pages(node: NodeState) -> dict[int, int]:
    """The bytes of each page size that the kubelet does not know: it counts the pools only when it starts."""
    if not (node.kubelet and (sold := node.kubelet.allocatable)):
        return {}
    sizes = _pool_sizes(MemoryState.of(node)).items()
    return {size: more for size, there in sizes if (more := there - sold.get(resource_name(size), 0)) > 0}


def _pool_sizes(state: MemoryState) -> Counter[int]:
    sizes: Counter[int] = Counter()
    for pool, size in page_books(state).pools.items():
        sizes[pool.page_size] += size
    return sizes


def _uncovered(node: NodeState, page_size: int) -> Iterator[Uncovered]:
    """No one pod is meant to request a claim that several share."""
    state = MemoryState.of(node)
    for uid, lack in state.uncovered.items():
        grant, pod = state.grants.get(uid), node.users.get(uid)
        if grant and pod and lack.get(page_size) and not grant.shared:
            yield Uncovered(pod, _as_requested(grant.shares)[page_size], lack[page_size])


def with_uncovered(node: NodeState) -> MemoryState:
    """Only a pod that runs on its claim shows what it requests, so a verdict stands between containers."""
    state, books = MemoryState.of(node), node.kubelet
    if books is None or not books.capacity or not node.in_sync:
        return state
    uncovered = {uid: lack for uid, lack in state.uncovered.items() if uid in state.grants}
    found: dict[str, Counter[int]] = {}
    for members in pods_of(node).values() if state.grants and not state.is_mapped else ():
        if not any(map(memory_hold, members)):
            continue
        left = Counter(members[-1].container.native_pages) - native_surplus(node, members)
        most = sum(one.most for one in requests_of(members, books.capacity.get(_MEMORY, 0)))
        grants, holds = _grants_of(node, members), list(filter(None, map(memory_hold, members)))
        in_use = {uid for hold in holds for uid in hold.claim_uids}
        # What no container holds yet may be requested by one that is still to come.
        claimed = sum(share.size for grant in grants if grant.claim.uid in in_use for share in grant.shares)
        most += max(claimed - sum(sum(hold.sizes.values()) for hold in holds), 0)
        left[ORDINARY] = -(-most // MEMORY_STEP) * MEMORY_STEP
        for grant in grants:
            uid = grant.claim.uid
            lack = found.setdefault(uid, _as_requested(grant.shares))
            if uid not in in_use:
                del lack[ORDINARY]
            found[uid], left = lack - left, left - lack
            if uid not in in_use and (earlier := uncovered.get(uid, {}).get(ORDINARY)):
                found[uid][ORDINARY] = earlier
    return replace(state, uncovered={uid: dict(lack) for uid, lack in (uncovered | found).items() if lack})


def require_room(node: NodeState, grant: MemoryGrant) -> None:
    """Raises ClaimError if other pods were sold what a new grant takes, as its pod requests too little."""
    others = {
        id_: tracked
        for id_, tracked in node.containers.items()
        if tracked.container.sandbox.uid not in grant.pod_uids
    }
    wanted = {resource_name(size): amount for size, amount in _as_requested(grant.shares).items()}
    for account in memory_accounts(replace(node, containers=others)):
        amount = wanted.get(account.resource, 0)
        if amount and account.requested and amount > account.pool - account.requested:
            requested, left = (format_bytes(size >> 20 << 20) for size in (account.requested, account.pool))
            raise ClaimError(
                f"the claim takes {format_bytes(amount)} of {account.resource}, and other pods request "
                f"{requested} of the {left} that claims leave on this node; give the pod requests that cover "
                "its claims"
            )


def oversold_pages(node: NodeState, new: Container, hold: Hold | None) -> str | None:
    """Why a new container must wait, if its pod's native hugepages could only come out of claims."""
    if not new.native_pages:
        return None
    books, pod = page_books(MemoryState.of(node)), new.sandbox
    if pod.is_placeholder(node.namespace):  # It takes none.
        return None
    pods = pods_of(node)
    siblings = pods.pop(pod, [])
    let_in = native_surplus(node, siblings) if siblings else Counter[int]()
    tracked = Tracked(new, Phase.STARTING, {MemoryState.NAME: hold} if hold else {})
    # It takes the place of a container of its name, whose start has failed.
    joined = [*(one for one in siblings if one.container.name != new.name), tracked]
    others = sum((native_surplus(node, members) for members in pods.values()), Counter[int]())
    for size, amount in native_surplus(node, joined).items():
        if amount <= let_in[size]:
            continue
        left = books.unclaimed(size, {pool.node for pool in books.pools}) - others[size]
        claims = MemoryState.of(node).grants.values()
        if amount > left and any(s.size and s.pool.page_size == size for g in claims for s in g.shares):
            return (
                f"the pod requests {format_bytes(amount)} of {resource_name(size)}, and claims and other "
                f"pods leave {format_bytes(max(left, 0))} on this node; it starts when they have ended, or "
                "recreate it to try another node"
            )
    return None


def _requested(node: NodeState, books: KubeletBooks) -> Counter[int]:
    """By page size: what pods are known to request beyond their claims."""
    requested: Counter[int] = Counter()
    for members in pods_of(node).values():
        shares = [share for grant in _grants_of(node, members) for share in grant.shares]
        own = sum(one.least for one in requests_of(members, books.capacity.get(_MEMORY, 0)))
        requested[ORDINARY] += max(
            own - (0 if MemoryState.of(node).is_mapped else _as_requested(shares)[ORDINARY]), 0
        )
        requested += native_surplus(node, members)
    return requested


def _grants_of(node: NodeState, members: Sequence[Tracked]) -> list[MemoryGrant]:
    pod, held = members[0].container.sandbox, {uid for tracked in members for uid in tracked.claim_uids}
    grants: Mapping[str, MemoryGrant] = MemoryState.of(node).grants
    return [
        grant
        for uid, grant in grants.items()
        if uid in held or pod.uid in grant.pod_uids or node.users.get(uid) == pod
    ]


def _as_requested(shares: Sequence[MemoryShare]) -> Counter[int]:
    """Bytes by page size, as the kubelet counts them: pages on demand come out of ordinary memory."""
    sizes: Counter[int] = Counter()
    for share in shares:
        sizes[ORDINARY if share.on_demand else share.pool.page_size] += share.size
    return +sizes
