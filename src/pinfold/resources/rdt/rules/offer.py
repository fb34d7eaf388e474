"""Turns the budget for claims into the devices of `dra.cache`."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from pinfold.model.device import AttributeValue, Device, Policy
from pinfold.model.machine import Machine
from pinfold.resources.rdt.rules.observed import Observed
from pinfold.resources.rdt.rules.resctrl import ROOT_GROUP, BandwidthResource, ceiling_form
from pinfold.resources.rdt.rules.schemata import Schemata
from pinfold.resources.rdt.rules.zones import least_ways, legal_part

WAYS = "ways"
SLOTS = "slots"


@dataclass(frozen=True, slots=True)
class CacheCapacity:
    """What claims can have. It is the same on each of `l3s`."""

    l3s: tuple[int, ...] = ()
    ways: int = 0
    least: int = 1
    slots: tuple[int, ...] = ()
    bandwidth: BandwidthResource | None = None
    way_bytes: Mapping[int, int] = field(default_factory=dict)  # By L3, where the kernel says.


def device_name(l3: int) -> str:
    return f"cache-l3-{l3:03d}"


def capacity_of(observed: Observed, slots: Iterable[int], root_sizes: Schemata) -> CacheCapacity:
    """`slots` are the groups that there are for claims."""
    usable = tuple(sorted(slot for slot in slots if slot < observed.desired.budget.groups))
    if not usable or (zone := observed.budget_zone) is None:
        return CacheCapacity()
    cache = observed.info.l3[0]
    masks = observed.groups[ROOT_GROUP].schemata.line(cache.name)
    way_bytes = {
        l3: size // masks[l3].bit_count() for l3, size in root_sizes.line(cache.name).items() if size
    }
    l3s = tuple(l3 for l3 in cache.domains if not _is_blocked(observed, l3))
    return CacheCapacity(l3s, zone.ways, least_ways(cache), usable, observed.info.mb, way_bytes)


def _is_blocked(observed: Observed, l3: int) -> bool:
    cache, zone = observed.info.l3[0], observed.zones[l3]
    locked = observed.locked_ways(cache, l3)
    return bool(locked & zone.claims) or not legal_part(cache, zone.shared & ~locked)


def shortfalls(observed: Observed, capacity: CacheCapacity) -> Iterator[str]:
    """Why less than the budget is offered."""
    budget, zone = observed.desired.budget, observed.budget_zone
    if not budget.ways:
        return
    if not observed.info.l3:
        yield "cache is not offered, since resctrl cannot divide the L3; on Skylake, boot with rdt=l3cat"
        return
    if zone is None or zone.ways < budget.ways:
        cache = observed.info.l3[0]
        other = f", or narrow resctrl's info/{cache.name}/io_alloc_cbm" if cache.io_alloc else ""
        yield (
            f"{zone.ways if zone else 0} ways of each L3 are offered, not {budget.ways}: it has "
            f"{cache.ways}, devices fill {cache.shareable_bits.bit_count()}, and claims and the shared "
            f"pool need {least_ways(cache)} each; change --cache-claim-ways{other}"
        )
    if zone and len(capacity.slots) < budget.groups:
        yield (
            f"each L3 takes {len(capacity.slots)} cache claims, not {budget.groups}: the machine has "
            f"{observed.info.group_limit} groups, and these are in use: "
            f"{', '.join(observed.ordinary)[:300] or 'none'}; remove some, or lower --cache-claim-groups"
        )
    if zone and (blocked := [str(l3) for l3 in observed.zones if _is_blocked(observed, l3)]):
        yield (
            f"L3 {', '.join(blocked)} is not offered, since an exclusive or pseudo-locked group is in the "
            f"way of the ways {zone.claims:x}; move or remove that group"
        )


def misfit(machine: Machine, cpu_devices: Iterable[Device]) -> str | None:
    """Why the scheduler could not keep a claim's CPUs under its cache."""
    for device in cpu_devices:
        if not any(device.cpus <= cpus for cpus in machine.l3s.values()):
            return (
                f"cache is not offered, since the CPU device {device.name} does not lie in one L3; "
                "use --cpu-device-mode=grouped with --group-by=uncorecache, or individual"
            )
    return None


def cache_devices(
    machine: Machine, cpu_devices: Iterable[Device], capacity: CacheCapacity
) -> tuple[Device, ...]:
    """One for each L3 that has CPUs to claim, in the order of those."""
    cpu_devices = list(cpu_devices)
    if misfit(machine, cpu_devices):
        return ()
    l3s = dict.fromkeys(machine.by_id[device.cpus.lowest].l3 for device in cpu_devices if device.cpus)
    return tuple(
        Device(
            device_name(l3),
            attributes=_attributes(machine, capacity, l3),
            capacity={WAYS: capacity.ways, SLOTS: len(capacity.slots)},
            shareable=True,
            policies={
                WAYS: Policy(least=capacity.least, default=capacity.least),
                SLOTS: Policy(default=1, fixed=True),
            },
        )
        for l3 in l3s
        if l3 is not None and l3 in capacity.l3s
    )


def _attributes(machine: Machine, capacity: CacheCapacity, l3: int) -> dict[str, AttributeValue]:
    limited = capacity.bandwidth if capacity.bandwidth and l3 in capacity.bandwidth.domains else None
    attributes: dict[str, AttributeValue] = {
        "dra.cpu/cacheL3ID": l3,
        "dra.cache/bandwidthUnit": ceiling_form(limited),
    }
    cpus = [machine.by_id[cpu] for cpu in machine.l3s[l3]]
    nodes = {cpu.numa for cpu in cpus}
    if l3 in capacity.way_bytes:
        # Under Sub-NUMA Clustering each node fills only its own part of a way, which `size` does not show.
        attributes["dra.cache/bytesPerWay"] = capacity.way_bytes[l3] // len(nodes)
    if len(nodes) == 1:
        names = "resource.kubernetes.io/numaNode", "dra.cpu/numaNodeID", "dra.net/numaNode"
        attributes |= dict.fromkeys(names, nodes.pop())
    if len(sockets := {cpu.socket for cpu in cpus}) == 1:
        attributes["dra.cpu/socketID"] = sockets.pop()
    return attributes
