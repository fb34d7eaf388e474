"""A CPU grant against the node's state: making one, keeping one, and what follows from it."""

from dataclasses import replace

from pinfold.core.containers import found
from pinfold.core.state import NodeState, Outcome
from pinfold.model.claim import Claim
from pinfold.model.cpuset import NO_CPUS, CpuSet
from pinfold.model.device import ISOLATED_TAINT, CpuOffer
from pinfold.model.errors import ClaimError
from pinfold.model.notice import Notice
from pinfold.resources.cpu.rules.account import RequestOf, no_cgroups, require_room
from pinfold.resources.cpu.rules.allocate import grant_claim, named, still_allocated
from pinfold.resources.cpu.rules.delivery import CPUSET_PREFIX
from pinfold.resources.cpu.rules.grant import CpuGrant, Relocation, Share
from pinfold.resources.cpu.rules.parameters import parameters_for
from pinfold.resources.cpu.rules.state import Confinement, CpuState, cpu_hold, sheds_quota
from pinfold.resources.cpu.rules.takeover import adopt


def allocate(
    node: NodeState, claim: Claim, secret: str, request_of: RequestOf = no_cgroups, *, is_mapped: bool = False
) -> CpuGrant:
    state = CpuState.of(node)
    grant = grant_claim(node.machine, state.offer, node.name, state.grants.values(), claim, secret)
    if gone := grant.cpus & node.unplugged:
        raise ClaimError(f"CPUs {gone} were unplugged")
    if not is_mapped:
        require_room(node, grant, request_of)
    return _with_parameters(grant, claim, state.offer)


def renew(node: NodeState, held: CpuGrant, claim: Claim, secret: str) -> CpuGrant | None:
    if not still_allocated(held, claim):
        return None
    if held.anonymous and not held.adopted:  # Its record was lost, and a CDI spec has no parameters.
        return _with_parameters(named(held, claim), claim, CpuState.of(node).offer)
    if not held.tokenless:
        return named(held, claim)
    offer, others = CpuState.of(node).offer, _others(node, held)
    is_idle = not any(claim.ref.uid in cpu_hold(tracked).held for tracked in node.containers.values())
    # dra-driver-cpu 0.2 gave a stopped container's CPUs away, yet kept its CDI spec.
    if is_idle and any(held.cpus & other.cpus for other in others):
        return replace(grant_claim(node.machine, offer, node.name, others, claim, secret), adopted=True)
    return adopt(held, claim, offer, secret)


def _with_parameters(grant: CpuGrant, claim: Claim, offer: CpuOffer) -> CpuGrant:
    """Those that still matter once its CPUs are chosen."""

    def filled(share: Share) -> Share:
        asked = parameters_for(claim, share.request)
        relocation = Relocation(asked.placement, asked.whole_cores or offer.whole_cores_only)
        return replace(
            share,
            tuning=asked.tuning.with_devices(claim.pci_addresses),
            lends_idle=asked.lends_idle,
            relocation=relocation if asked.relocatable and share.share_id else None,
        )

    return replace(grant, shares=tuple(filled(share) if share.cpus else share for share in grant.shares))


def booked(before: NodeState, after: NodeState, grant: CpuGrant) -> Outcome:
    state = CpuState.of(before)
    held = state.grants.get(grant.claim.uid)
    notices: list[Notice] = []
    if held is not None and (held.anonymous or held.cpus != grant.cpus):
        after, notices = _reassessed(after, grant.claim.uid)
    pool, reserved = Confinement(after).pool, state.offer.reserved
    if pool & reserved and not (grant.is_moving or Confinement(before).pool & reserved):
        message = (
            f"every offered CPU is claimed, so containers without a claim now run on the reserved "
            f"CPUs {pool}; set --shared-cpus to keep some for them"
        )
        notices.append(Notice("SharedPoolOnReservedCPUs", message))
    if held is None:
        notices += _on_isolated(after, grant)
    elif held.tokenless:
        notices += _used_twice(after, grant)
    return Outcome(after, notices)


def _reassessed(node: NodeState, uid: str) -> tuple[NodeState, list[Notice]]:
    """Judge anew the containers that announce a claim, now that its pod is known or it has moved."""
    users, containers = dict(node.users), dict(node.containers)
    notices: list[Notice] = []
    # Those that run on it go first, so that they keep it.
    for old in sorted(node.containers.values(), key=lambda tracked: uid not in cpu_hold(tracked).held):
        if CPUSET_PREFIX + uid in old.container.env or uid in cpu_hold(old).held:
            new, own = found(node, old.container, old.phase, users)
            containers[old.container.id] = new.telling(
                old.told if sheds_quota(new) == sheds_quota(old) else NO_CPUS
            )
            notices += own
    return replace(node, containers=containers, users=users), notices


def _on_isolated(node: NodeState, grant: CpuGrant) -> list[Notice]:
    if not (cpus := grant.cpus & node.machine.isolated):
        return []
    # A claim that tolerates the taint has asked for them.
    devices = CpuState.of(node).offer.devices
    cpus -= CpuSet.union(device.cpus for device in devices if ISOLATED_TAINT in device.taints)
    message = (
        f"CPUs {cpus} are in the kernel's isolcpus, where it does not balance threads; pin each thread to "
        "a CPU, or keep such CPUs from ordinary claims with --separate-isolated-cpus"
    )
    return [Notice("IsolatedCPUsGranted", message, grant.claim)] if cpus else []


def _used_twice(node: NodeState, grant: CpuGrant) -> list[Notice]:
    holds = (cpu_hold(tracked) for tracked in node.containers.values())
    busy = CpuSet.union(hold.own for hold in holds if grant.claim.uid not in hold.held)
    twice = grant.cpus & CpuSet.union(other.cpus for other in _others(node, grant)) & busy
    message = f"CPUs {twice} were already in use by two claims at takeover; recreate this claim's pod"
    return [Notice("AdoptedOverlap", message, grant.claim)] if twice else []


def _others(node: NodeState, grant: CpuGrant) -> list[CpuGrant]:
    return [other for uid, other in CpuState.of(node).grants.items() if uid != grant.claim.uid]
