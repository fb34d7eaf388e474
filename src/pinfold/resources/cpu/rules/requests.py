"""What each request of a claim wants of its devices, and placing them with knowledge of each other."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from pinfold.model.alignment import Near
from pinfold.model.claim import Claim
from pinfold.model.cpuset import NO_CPUS, CpuSet
from pinfold.model.device import CpuOffer, Device
from pinfold.model.errors import ClaimError, InvalidClaimError
from pinfold.model.machine import Machine
from pinfold.resources.cpu.rules.parameters import Parameters, parameters_for
from pinfold.resources.cpu.rules.placement.layout import layout_of
from pinfold.resources.cpu.rules.placement.place import (
    SPREAD_LEVELS,
    Placement,
    packed_region,
    place,
    place_within,
    split_cores,
)


@dataclass(frozen=True, slots=True)
class CpuRequest:
    """All shares of one request in one device. They reach the same containers, so they are placed as one."""

    name: str
    device: str
    within: CpuSet
    count: int
    parameters: Parameters
    far: CpuSet = NO_CPUS  # What of `within` it keeps off, to lie beside its pod's plugin devices.
    insists: bool = False  # On that.

    @property
    def near(self) -> CpuSet:
        return self.within - self.far

    @property
    def leaves_no_choice(self) -> bool:
        return self.count == len(self.within)

    @property
    def advice(self) -> str:
        """For a claim that gets whole cores without having named them."""
        is_implied = self.parameters.whole_cores and self.parameters.tuning.quiet
        return " (quiet CPUs are whole cores, unless wholeCores is false)" if is_implied else ""


def cpu_requests(
    machine: Machine, offer: CpuOffer, claim: Claim, name: str, amounts: Sequence[tuple[Device, int]]
) -> list[CpuRequest]:
    """`amounts` has each of the request's devices once. Raises ClaimError."""
    parameters = parameters_for(claim, name)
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
    requests = [CpuRequest(name, d.name, d.cpus & within, amount, parameters) for d, amount in amounts]
    # Together, because the threads of one core can be separate devices.
    fixed = CpuSet.union(request.within for request in requests if request.leaves_no_choice)
    if parameters.whole_cores and (split := split_cores(machine, fixed)):
        raise ClaimError(
            f"it must have whole cores, but CPUs {fixed} leave out their siblings "
            f"{CpuSet.union(split) - fixed}; ask for CPUs that make up whole cores{requests[0].advice}"
        )
    if near := claim.near.get(name):
        return [_aimed(machine, request, near) for request in requests]
    return requests


def _aimed(machine: Machine, request: CpuRequest, near: Near) -> CpuRequest:
    """One whose device could never hold it there stays as it is, and is judged by where it lands."""
    cpus = request.within & CpuSet.union(machine.numa_nodes.get(one, NO_CPUS) for one in near.numa_nodes)
    if not near.is_required and request.within - machine.isolated:  # They remain the last resort.
        cpus -= machine.isolated
    if len(cpus) < request.count:
        return request
    return replace(request, far=request.within - cpus, insists=near.is_required)


def concessions(requests: Sequence[CpuRequest]) -> Iterator[list[CpuRequest]]:
    """The requests in order, and again each time that one gives up its preference, smallest first."""
    left = list(requests)
    yield in_order(left)
    for index in sorted(range(len(left)), key=lambda index: left[index].count):
        if left[index].far and not left[index].insists:
            left[index] = replace(left[index], far=NO_CPUS)
            yield in_order(left)


def _check_named(cpus: CpuSet, within: CpuSet, count: int) -> None:
    if len(cpus) != count:
        raise InvalidClaimError(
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
        layout, level = layout_of(machine), SPREAD_LEVELS[placement]
        within = CpuSet.union(device.cpus for device in devices)
        if layout.spread_over(level, within.mask) <= 1 < layout.spread_over(level, offer.offered.mask):
            group = "L3" if placement is Placement.SPREAD_L3 else "NUMA node"
            raise ClaimError(
                f"placement {placement} cannot be met, since the allocated CPUs lie in one {group}; "
                f"make one request for each {group}, or use a node with a wider --group-by"
            )


def in_order(requests: Iterable[CpuRequest]) -> list[CpuRequest]:
    """The most particular first, or a free choice could take what only another can use."""

    def turn(request: CpuRequest) -> tuple[bool, int, bool, bool, int]:
        parameters = request.parameters
        spreads = parameters.placement is not Placement.PACKED
        return (
            not request.leaves_no_choice,
            len(request.near),
            not parameters.whole_cores,
            spreads,
            -request.count,
        )

    return sorted(requests, key=turn)


def common_ground(
    machine: Machine, free: CpuSet, request: CpuRequest, waiting: Sequence[CpuRequest]
) -> CpuSet:
    """Where all packed requests for this request's CPUs fit most closely. Empty unless there are several."""
    counts = [
        other.count
        for other in waiting
        if other.near == request.near and other.parameters.placement is Placement.PACKED
    ]
    free = (free - machine.isolated) or free
    if len(counts) < 2 or sum(counts) > len(free):
        return NO_CPUS
    return packed_region(machine, free, sum(counts))


def place_request(machine: Machine, free: CpuSet, request: CpuRequest, ground: CpuSet) -> CpuSet:
    """On the common ground, unless the request would be worse off there than on its own."""
    if request.leaves_no_choice:
        return free
    parameters = request.parameters
    alone = place_within(
        machine, request.within, free, request.count, parameters.placement, whole_cores=parameters.whole_cores
    )
    if parameters.placement is not Placement.PACKED or len(ground & free) < request.count or alone <= ground:
        return alone
    near = place(machine, ground & free, request.count)
    if parameters.whole_cores and split_cores(machine, near):
        return alone
    rating = layout_of(machine).rating
    return min(near, alone, key=lambda cpus: (rating(cpus.mask), len(split_cores(machine, cpus))))
