"""From what the scheduler allocated to concrete CPUs."""

import hashlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from pinfold.cpu.deliverable import stand_in
from pinfold.cpu.parameters import named_cpus
from pinfold.cpu.place import place
from pinfold.model.claim import AllocationResult, Claim
from pinfold.model.cpuset import NO_CPUS, CpuSet
from pinfold.model.device import CPU_CAPACITY, CpuOffer, Device
from pinfold.model.errors import ClaimError, InputError
from pinfold.model.grant import Grant, Share
from pinfold.model.machine import Machine
from pinfold.model.quantity import parse_quantity

_HOLDERS_NAMED = 5


class CpusTakenError(ClaimError):
    """Other claims hold CPUs that the scheduler took for free."""

    def __init__(self, problem: str, holders: Sequence[Grant]) -> None:
        names = ", ".join(f"{grant.claim} (CPUs {grant.cpus})" for grant in holders[:_HOLDERS_NAMED])
        more = ", ..." if len(holders) > _HOLDERS_NAMED else ""
        super().__init__(
            f"{problem}; the rest is held by {names}{more}. "
            "The pod starts when they are released; recreate it to try another node"
        )
        self.holder_uids = [grant.claim.uid for grant in holders]


@dataclass(frozen=True, slots=True)
class _Need:
    result: AllocationResult
    within: CpuSet
    count: int


def grant_claim(
    machine: Machine, offer: CpuOffer, node_name: str, others: Collection[Grant], claim: Claim, secret: str
) -> Grant:
    """Choose CPUs for every result of the claim, or raise ClaimError. Tokens derive from `secret`."""
    if not claim.allocated or not claim.results:
        raise ClaimError("the claim has no dra.cpu device allocated; recreate the pod")
    devices = {device.name: device for device in offer.devices}
    needs = [_need(result, _device(devices, node_name, result)) for result in claim.results]
    needs = _narrowed_to_named_cpus(claim, needs, required=offer.external_allocator)

    taken = CpuSet.union(grant.cpus for grant in others)
    kept = stand_in(offer, taken)
    chosen: dict[int, CpuSet] = {}
    # Narrow needs go first, or a free choice could take the CPUs that another request names.
    for index, need in sorted(enumerate(needs), key=lambda item: len(item[1].within)):
        free = need.within - taken - kept
        if len(free) < need.count:
            raise _shortage(need, free, others, offer.shared if kept & need.within else NO_CPUS)
        chosen[index] = place(machine, free, need.count) if need.count else NO_CPUS
        taken |= chosen[index]

    shares = (Share(chosen[index], token(secret, index)) for index in range(len(needs)))
    return named(Grant(claim.ref, tuple(shares)), claim)


def named(grant: Grant, claim: Claim) -> Grant:
    """The same CPUs and tokens, under the names that the claim gives them."""
    padding = (Share(NO_CPUS, token=""),) * (len(claim.results) - len(grant.shares))
    shares = (
        replace(share, request=r.request, pool=r.pool, device=r.device, share_id=r.share_id)
        for share, r in zip(grant.shares + padding, claim.results, strict=True)
    )
    return replace(
        grant,
        claim=claim.ref,
        shares=tuple(shares),
        pod_uids=claim.pod_uids,
        pod_claim_name=claim.pod_claim_name,
    )


def still_allocated(grant: Grant, claim: Claim) -> bool:
    """Whether the grant fits the claim's present allocation: a claim can be allocated anew."""
    if grant.anonymous:
        return len(grant.shares) <= len(claim.results)
    held = [(share.request, share.pool, share.device) for share in grant.shares]
    return held == [(result.request, result.pool, result.device) for result in claim.results]


def _device(devices: dict[str, Device], node_name: str, result: AllocationResult) -> Device:
    if result.pool != node_name:
        raise ClaimError(
            f"request {result.request!r} is allocated from pool {result.pool!r}, but this node is "
            f"{node_name!r}; let the scheduler place the pod, or correct the agent's --hostname-override"
        )
    if result.device not in devices:
        raise ClaimError(
            f"request {result.request!r} is allocated device {result.device!r}, which this node does not "
            "offer under the agent's present flags; recreate the pod and its claim"
        )
    return devices[result.device]


def _need(result: AllocationResult, device: Device) -> _Need:
    return _Need(result, device.cpus, 0 if result.admin_access else amount(result, device.cpus))


def amount(result: AllocationResult, whole: CpuSet) -> int:
    """How many CPUs the scheduler charged, on a device that has the CPUs `whole`."""
    text = result.consumed.get(CPU_CAPACITY, result.consumed.get("cpu"))
    if text is None and result.share_id is None:
        return len(whole)  # Not a share: the scheduler booked the whole device.
    try:
        value = None if text is None else parse_quantity(text)
    except InputError:
        value = None
    if value is None or value <= 0 or value.denominator != 1:
        raise ClaimError(
            f"request {result.request!r} consumes {text or 'no amount'} of {CPU_CAPACITY}; "
            "ask for a whole number of CPUs, 1 or more"
        )
    return int(value)


def _narrowed_to_named_cpus(claim: Claim, needs: list[_Need], *, required: bool) -> list[_Need]:
    exact = {}
    for request in dict.fromkeys(need.result.request for need in needs if need.count):
        if (cpus := named_cpus(claim, request)) is None:
            if required:
                raise ClaimError(
                    f"this node runs with allocator: external, so request {request!r} must name its CPUs; "
                    "add an opaque config with cpuConfig.cpuset to the claim"
                )
            continue
        own = [need for need in needs if need.result.request == request]
        count, within = sum(need.count for need in own), CpuSet.union(need.within for need in own)
        if len(cpus) != count:
            raise ClaimError(
                f"cpuConfig.cpuset {str(cpus)!r} names {len(cpus)} CPUs, but request {request!r} "
                f"is allocated {count}; make the two agree"
            )
        if not cpus <= within:
            raise ClaimError(
                f"cpuConfig.cpuset names CPUs {cpus - within}, which the device allocated to request "
                f"{request!r} does not offer; choose from {within}"
            )
        exact[request] = cpus
    return [replace(need, within=need.within & exact.get(need.result.request, need.within)) for need in needs]


def _shortage(need: _Need, free: CpuSet, others: Collection[Grant], displaced: CpuSet) -> ClaimError:
    problem = (
        f"request {need.result.request!r} needs {need.count} of CPUs {need.within} on "
        f"{need.result.device}, and {len(free)} are free"
    )
    if displaced:
        problem += (
            f" (one is kept for containers without a claim, since claims hold the shared CPUs {displaced})"
        )
    holders = [grant for grant in others if grant.cpus & (need.within | displaced)]
    if holders:
        return CpusTakenError(problem, holders)
    return ClaimError(f"{problem}; ask for fewer, and give each request CPUs of its own")


def token(secret: str, index: int) -> str:
    return hashlib.sha256(f"{secret}/{index}".encode()).hexdigest()[:32]
