"""From what the scheduler allocated to concrete CPUs."""

import contextlib
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import islice

from pinfold.model.allocation import allocated_device, consumed
from pinfold.model.claim import AllocationResult, Claim
from pinfold.model.cpuset import NO_CPUS, CpuSet
from pinfold.model.device import CPU_CAPACITY, CpuOffer, Device
from pinfold.model.errors import ClaimError, HeldError, InvalidClaimError
from pinfold.model.machine import Machine
from pinfold.model.tokens import token
from pinfold.resources.cpu.rules.deliverable import stand_in
from pinfold.resources.cpu.rules.grant import CpuGrant, Share
from pinfold.resources.cpu.rules.names import former_device
from pinfold.resources.cpu.rules.placement.place import TooFewCoresError
from pinfold.resources.cpu.rules.requests import (
    CpuRequest,
    common_ground,
    concessions,
    cpu_requests,
    place_request,
)


class CpusTakenError(HeldError):
    def __init__(self, problem: str, holders: Sequence[CpuGrant]) -> None:
        super().__init__(problem, {g.claim.uid: f"{g.claim} (CPUs {g.held})" for g in holders})


def grant_claim(
    machine: Machine, offer: CpuOffer, node_name: str, others: Collection[CpuGrant], claim: Claim, secret: str
) -> CpuGrant:
    """Choose CPUs for every result of the claim, or raise ClaimError. Tokens derive from `secret`."""
    taken = CpuSet.union(grant.held for grant in others)
    kept = stand_in(offer, taken)
    requests = claim_requests(machine, offer, node_name, claim, taken | kept)
    counts = [count for _, count in _charges(offer, node_name, claim)]
    *hopeful, least = concessions(requests)
    for attempt in hopeful:
        with contextlib.suppress(ClaimError):
            chosen = _choose(machine, offer, attempt, others, kept)
            break
    else:
        chosen = _choose(machine, offer, least, others, kept)
    # Core by core, so that each share of a request has whole cores where it can.
    queues = {
        (request.name, request.device): iter(sorted(cpus, key=lambda cpu: machine.by_id[cpu].core))
        for request, cpus in chosen.items()
    }
    pooled = {request.name for request in requests if request.parameters.shared_pool}
    shares = []
    for index, (result, count) in enumerate(zip(claim.results, counts, strict=True)):
        cpus = CpuSet.of(islice(queues[result.request, result.device], count)) if count else NO_CPUS
        shares.append(Share(cpus, token(secret, index), shared_pool=result.request in pooled))
    return named(CpuGrant(claim.ref, tuple(shares)), claim)


def claim_requests(
    machine: Machine, offer: CpuOffer, node_name: str, claim: Claim, taken: CpuSet = NO_CPUS
) -> list[CpuRequest]:
    """Raises ClaimError, which tells what is not `taken`."""
    devices: dict[str, Device] = {}
    amounts: dict[str, Counter[str]] = {}
    for result, (device, count) in zip(claim.results, _charges(offer, node_name, claim), strict=True):
        if count:
            devices[device.name] = device
            amounts.setdefault(result.request, Counter())[device.name] += count
    requests = []
    for name, by_device in amounts.items():
        own = [(devices[device_name], count) for device_name, count in by_device.items()]
        try:
            requests += cpu_requests(machine, offer, claim, name, own)
        except ClaimError as error:
            free = CpuSet.union(device.cpus for device, _ in own) - taken
            raise type(error)(f"request {name!r}: {error} (free CPUs: {free or 'none'})") from None
    return requests


def _charges(offer: CpuOffer, node_name: str, claim: Claim) -> list[tuple[Device, int]]:
    """For each result: its device, and how many CPUs it takes of that."""
    if not claim.allocated or not claim.results:
        raise ClaimError("the claim has no dra.cpu device allocated; recreate the pod")
    devices = {device.name: device for device in offer.devices}
    charges = []
    for result in claim.results:
        if result.device not in devices and (former := former_device(offer, result.device)):
            devices[former.name] = former
        device = allocated_device(devices, node_name, result)
        charges.append((device, 0 if result.admin_access else amount(result, device.cpus)))
    return charges


def _choose(
    machine: Machine,
    offer: CpuOffer,
    requests: Sequence[CpuRequest],
    others: Collection[CpuGrant],
    kept: CpuSet,
) -> dict[CpuRequest, CpuSet]:
    taken = CpuSet.union(grant.held for grant in others) | kept
    grounds: dict[CpuSet, CpuSet] = {}
    chosen = {}
    for index, request in enumerate(requests):
        free = request.near - taken
        if len(free) < request.count:
            displaced = offer.shared if kept & request.within else NO_CPUS
            raise _shortage(request, free, others, displaced, offer.carving.cpus - request.within)
        if request.near not in grounds:
            grounds[request.near] = common_ground(machine, free, request, requests[index:])
        try:
            chosen[request] = place_request(machine, free, request, grounds[request.near])
        except ClaimError as error:
            problem = f"request {request.name!r} on {request.device}: {error}{request.advice}"
            holders = [grant for grant in others if grant.held & request.near]
            if holders and isinstance(error, TooFewCoresError):
                raise CpusTakenError(problem, holders) from None
            raise ClaimError(problem) from None
        taken |= chosen[request]
    return chosen


def named(grant: CpuGrant, claim: Claim) -> CpuGrant:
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
        shared=claim.shared,
    )


def still_allocated(grant: CpuGrant, claim: Claim) -> bool:
    """Whether the grant fits the claim's present allocation: a claim can be allocated anew."""
    if grant.anonymous:
        return len(grant.shares) <= len(claim.results)
    held = [(share.request, share.pool, share.device) for share in grant.shares]
    return held == [(result.request, result.pool, result.device) for result in claim.results]


def amount(result: AllocationResult, whole: CpuSet) -> int:
    """How many CPUs the scheduler charged, on a device that has the CPUs `whole`."""
    return consumed(result, CPU_CAPACITY, len(whole), advice="a whole number of CPUs, 1 or more")


def _shortage(
    request: CpuRequest, free: CpuSet, others: Collection[CpuGrant], displaced: CpuSet, carved: CpuSet
) -> ClaimError:
    problem = (
        f"request {request.name!r} needs {request.count} of CPUs {request.near} on "
        f"{request.device}, and {len(free)} are free"
    )
    if request.far:
        problem += " (its alignment rules out the other NUMA nodes)"
    if displaced:
        problem += (
            f" (one is kept for containers without a claim, since claims hold the shared CPUs {displaced})"
        )
    if carved:
        problem += f" (CPUs {carved} are offline or set apart by a patch)"
    holders = [grant for grant in others if grant.held & (request.near | displaced)]
    if holders:
        return CpusTakenError(problem, holders)
    if carved:
        return ClaimError(problem)
    # Without a cpuset, the device has shrunk since it was allocated.
    kind = ClaimError if request.parameters.cpuset is None else InvalidClaimError
    return kind(f"{problem}; ask for fewer, and give each request CPUs of its own")
