"""The CPUs' part in alignment: which NUMA nodes a claim can have, and has."""

from pinfold.core.state import NodeState
from pinfold.model.alignment import NumaRequest
from pinfold.model.claim import Claim
from pinfold.model.cpuset import NO_CPUS, CpuSet
from pinfold.model.errors import ClaimError
from pinfold.model.machine import Machine
from pinfold.resources.cpu.rules.allocate import grant_claim
from pinfold.resources.cpu.rules.grant import CpuGrant
from pinfold.resources.cpu.rules.parameters import parameters_for
from pinfold.resources.cpu.rules.state import CpuState


def numa_requests(node: NodeState, claim: Claim) -> dict[str, NumaRequest]:
    used = {result.device for result in claim.results}
    devices = (device for device in CpuState.of(node).offer.devices if device.name in used)
    wide = {one.name for one in devices if one.shareable and len(_nodes_of(node.machine, one.cpus)) > 1}
    free_to_choose = {result.request for result in claim.results if result.device in wide}
    found = {}
    for name in dict.fromkeys(result.request for result in claim.results if not result.admin_access):
        asked = parameters_for(claim, name)
        found[name] = NumaRequest(asked.alignment, name in free_to_choose and asked.cpuset is None)
    return found


def numa_nodes(node: NodeState, grant: CpuGrant) -> dict[str, CpuSet]:
    found: dict[str, CpuSet] = {}
    for share in grant.shares:
        found[share.request] = found.get(share.request, NO_CPUS) | _nodes_of(node.machine, share.cpus)
    return found


def numa_trial(node: NodeState, claim: Claim) -> CpuGrant | None:
    state = CpuState.of(node)
    try:
        return grant_claim(node.machine, state.offer, node.name, state.grants.values(), claim, "")
    except ClaimError:
        return None


def numa_room(node: NodeState, claim: Claim, number: int) -> float:
    state = CpuState.of(node)
    if not (there := node.machine.numa_nodes.get(number, NO_CPUS) & state.offer.offered):
        return -1.0
    free = there - state.claimed
    grant = numa_trial(node, claim)
    if grant and all(share.cpus <= there for share in grant.shares if share.request in claim.near):
        return len(free - grant.cpus) / len(there)
    return len(free) / (len(there) + 1) - 1


def _nodes_of(machine: Machine, cpus: CpuSet) -> CpuSet:
    return CpuSet.of(number for number, own in machine.numa_nodes.items() if own.mask & cpus.mask)
