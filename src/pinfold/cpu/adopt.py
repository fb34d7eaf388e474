"""Making a grant of dra-driver-cpu ours, on the same CPUs."""

import contextlib
from dataclasses import replace

from pinfold.cpu.grant import amount, named
from pinfold.model.claim import Claim
from pinfold.model.cpuset import NO_CPUS, CpuSet
from pinfold.model.device import CpuOffer
from pinfold.model.errors import ClaimError
from pinfold.model.grant import Grant, Share
from pinfold.model.tokens import token


def adopt(grant: Grant, claim: Claim, offer: CpuOffer, secret: str) -> Grant:
    """Divide its one cpuset among the claim's results, to charge each device as the scheduler did."""
    offered = {device.name: device.cpus for device in offer.devices}
    counts = []
    for result in claim.results:
        counts.append(0)
        with contextlib.suppress(ClaimError):
            # A device that we do not offer is most likely an individual CPU that is now shared.
            counts[-1] = amount(result, offered.get(result.device, CpuSet.of([0])))

    rest = grant.cpus
    parts = []
    for result, count in zip(claim.results, counts, strict=True):
        parts.append(_first(count, rest & offered.get(result.device, NO_CPUS)))
        rest -= parts[-1]
    # What lies outside the devices stays granted: a claim's containers are never moved.
    for index, count in enumerate(counts):
        parts[index] |= _first(count - len(parts[index]), rest)
        rest -= parts[index]
    parts[-1] |= rest
    shares = tuple(Share(cpus, token(secret, index)) for index, cpus in enumerate(parts))
    return named(replace(grant, shares=shares), claim)


def _first(count: int, cpus: CpuSet) -> CpuSet:
    return CpuSet.of(list(cpus)[:count])
