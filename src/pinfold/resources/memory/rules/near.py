"""Memory's part in alignment: which NUMA nodes a claim can have, and has.

Memory without CPUs counts as lying on the nearest NUMA node that has some.
"""

from dataclasses import replace

from pinfold.core.state import NodeState
from pinfold.model.alignment import NumaRequest
from pinfold.model.claim import Claim
from pinfold.model.cpuset import NO_CPUS, CpuSet
from pinfold.model.errors import ClaimError
from pinfold.resources.memory.rules.allocate import alignment_of, grant_memory
from pinfold.resources.memory.rules.deliverable import deliverable_supplies
from pinfold.resources.memory.rules.grant import MemoryGrant
from pinfold.resources.memory.rules.offer import is_wide
from pinfold.resources.memory.rules.state import MemoryState
from pinfold.resources.memory.rules.wide import free_bytes, on_numa_nodes, wide_devices


def placed_grant(node: NodeState, claim: Claim, secret: str) -> MemoryGrant:
    """Raises ClaimError."""
    state, deliverable = MemoryState.of(node), deliverable_supplies(node)
    others, wholes = state.grants.values(), {name: supply.size for name, supply in deliverable.items()}
    wide = wide_devices(node.machine, deliverable, state.config)
    placed = on_numa_nodes(wide, others, claim) if wide else claim
    grant = grant_memory(state.supplies, node.name, others, placed, secret, state.is_additive, wholes)
    if not wide:
        return grant
    shares = (replace(s, device=r.device) for s, r in zip(grant.shares, claim.results, strict=True))
    return replace(grant, shares=tuple(shares))


def numa_requests(claim: Claim) -> dict[str, NumaRequest]:
    free_to_choose = {result.request for result in claim.results if is_wide(result.device)}
    names = dict.fromkeys(result.request for result in claim.results if not result.admin_access)
    return {name: NumaRequest(alignment_of(claim, name), name in free_to_choose) for name in names}


def numa_nodes(node: NodeState, grant: MemoryGrant) -> dict[str, CpuSet]:
    supplies = MemoryState.of(node).supplies
    found: dict[str, CpuSet] = {}
    for share in (share for share in grant.shares if share.size):
        number = supply.node.nearest if (supply := supplies.get(share.supply)) else share.pool.node
        found[share.request] = found.get(share.request, NO_CPUS) | CpuSet.of([number])
    return found


def numa_trial(node: NodeState, claim: Claim) -> MemoryGrant | None:
    try:
        return placed_grant(node, claim, "")
    except ClaimError:
        return None


def numa_room(node: NodeState, claim: Claim, number: int) -> float:
    if (grant := numa_trial(node, claim)) is None:
        return -1.0
    home = node.machine.memory_homes.get(number, number)
    if any(
        place != CpuSet.of([home]) for name, place in numa_nodes(node, grant).items() if name in claim.near
    ):
        return -1.0
    supplies = deliverable_supplies(node)
    free = free_bytes(supplies.values(), [*MemoryState.of(node).grants.values(), grant])
    return min(max(free[s.supply], 0) / max(supplies[s.supply].size, 1) for s in grant.shares)
