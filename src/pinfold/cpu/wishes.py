"""What each request of a claim wants of its devices, checked against them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from pinfold.cpu.layout import layout_of, parts
from pinfold.cpu.parameters import Parameters, parameters_for
from pinfold.cpu.place import SPREAD_LEVELS, Placement, split_cores
from pinfold.model.claim import Claim
from pinfold.model.cpuset import CpuSet
from pinfold.model.device import CpuOffer, Device
from pinfold.model.errors import ClaimError
from pinfold.model.machine import Machine


@dataclass(frozen=True, slots=True)
class Wish:
    """All shares of one request in one device. They reach the same containers, so they are placed as one."""

    request: str
    device: str
    within: CpuSet
    count: int
    parameters: Parameters

    @property
    def leaves_no_choice(self) -> bool:
        return self.count == len(self.within)


def wishes_of(
    machine: Machine, offer: CpuOffer, claim: Claim, request: str, amounts: Sequence[tuple[Device, int]]
) -> list[Wish]:
    """`amounts` has each of the request's devices once. Raises ClaimError."""
    parameters = parameters_for(claim, request)
    if offer.whole_cores_only:
        if parameters.placement is Placement.SPREAD_CORES:
            raise ClaimError(
                "placement spread-cores takes single threads, and this node gives whole cores only "
                "(--full-physical-cpus-only); choose another placement"
            )
        parameters = replace(parameters, whole_cores=True)
    within = CpuSet.union(device.cpus for device, _ in amounts)
    count = sum(amount for _, amount in amounts)
    if parameters.cpuset is not None:
        _check_named(parameters.cpuset, within, count)
        within = parameters.cpuset
    elif offer.external_allocator:
        raise ClaimError(
            "this node runs with allocator: external, so the request must name its CPUs; "
            "add an opaque config with cpuConfig.cpuset to the claim"
        )
    if parameters.placement is not Placement.PACKED and count > 1:
        _check_spread(machine, offer, parameters.placement, [device for device, _ in amounts])
    wishes = [Wish(request, d.name, d.cpus & within, amount, parameters) for d, amount in amounts]
    # Together, because the threads of one core can be separate devices.
    fixed = CpuSet.union(wish.within for wish in wishes if wish.leaves_no_choice)
    if parameters.whole_cores and (split := split_cores(machine, fixed)):
        raise ClaimError(
            f"it must have whole cores, but CPUs {fixed} leave out their siblings "
            f"{CpuSet.union(split) - fixed}; ask for CPUs that make up whole cores"
        )
    return wishes


def _check_named(cpus: CpuSet, within: CpuSet, count: int) -> None:
    if len(cpus) != count:
        raise ClaimError(
            f"cpuConfig.cpuset {str(cpus)!r} names {len(cpus)} CPUs, but the request "
            f"is allocated {count}; make the two agree"
        )
    if not cpus <= within:
        raise ClaimError(
            f"cpuConfig.cpuset names CPUs {cpus - within}, which the device allocated to the request "
            f"does not offer; choose from {within}"
        )


def _check_spread(machine: Machine, offer: CpuOffer, placement: Placement, devices: Sequence[Device]) -> None:
    """Refuse a spread that these devices could never give, rather than pack in silence."""
    if not all(device.shareable for device in devices):
        raise ClaimError(
            f"placement {placement} needs a grouped device, and on this node the scheduler chooses the CPUs; "
            "drop the placement, or select the devices with constraints"
        )
    if placement in SPREAD_LEVELS:
        level = layout_of(machine).levels[SPREAD_LEVELS[placement]]
        within = CpuSet.union(device.cpus for device in devices)
        if len(parts(level, within.mask)) == 1 < len(parts(level, offer.offered.mask)):
            group = "L3" if placement is Placement.SPREAD_L3 else "NUMA node"
            raise ClaimError(
                f"placement {placement} cannot be met, since the allocated CPUs lie in one {group}; "
                f"make one request for each {group}, or use a node with a wider --group-by"
            )
