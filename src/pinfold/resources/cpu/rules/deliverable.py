"""What can still be delivered while grants exist that were made under other flags, or by another driver."""

from collections import Counter
from collections.abc import Collection
from dataclasses import replace

from pinfold.model.cpuset import NO_CPUS, CpuSet
from pinfold.model.device import CPU_CAPACITY, CpuOffer, Device
from pinfold.patches.rules.carve import parent_name
from pinfold.resources.cpu.rules.grant import CpuGrant


def stand_in(offer: CpuOffer, claimed: CpuSet) -> CpuSet:
    """An offered CPU to keep unclaimed, while those meant to be are out of reach or in older grants."""
    meant = (offer.shared | offer.reserved) - offer.isolated - offer.barred - claimed
    if meant - offer.carving.vacated:
        return NO_CPUS
    free = offer.offered - claimed
    if sound := free - offer.isolated - offer.carving.vacated:
        return CpuSet.of([sound.lowest])
    if meant:
        return NO_CPUS
    return CpuSet.of([((free - offer.isolated) or free).lowest]) if free else NO_CPUS


def deliverable(
    offer: CpuOffer, grants: Collection[CpuGrant], *, shareable: bool, taken: CpuSet = NO_CPUS
) -> tuple[Device, ...]:
    """The offer, less the CPUs that are held without the scheduler charging their device for them.

    It equals the offer as long as every grant was made from it. `shareable` says whether
    the API server keeps consumable capacity. `taken` are out of reach too.
    """
    charged: Counter[str] = Counter()
    held_as: dict[str, CpuSet] = {}
    for share in (share for grant in grants for share in grant.shares):
        charged[share.device] += len(share.cpus)
        held_as[share.device] = held_as.get(share.device, NO_CPUS) | share.cpus
    claimed = CpuSet.union(held_as.values()) | taken
    unavailable = claimed | stand_in(offer, claimed)
    # An allocated device uses up the counters of all that overlap it, so the scheduler knows of these.
    counted = CpuSet.union(d.cpus & held_as.get(d.name, NO_CPUS) for d in offer.devices if d.consumes)

    devices = []
    for device in offer.devices:
        if device.consumes:
            # The scheduler charges the counters only while it can see the device, so a held one stays.
            if charged[device.name] or not device.cpus & unavailable - counted:
                devices.append(device)
        elif device.shareable and shareable:
            # Carved CPUs do not come back with their release, and the scheduler may hear of that first.
            lost = held_as.get(device.name, NO_CPUS) - device.cpus
            if parent_name(device.name) == device.name:  # A piece can also lose CPUs to its parent.
                lost &= offer.carving.cpus
            if capacity := _free(device, unavailable) + charged[device.name] - len(lost):
                devices.append(replace(device, capacity={**device.capacity, CPU_CAPACITY: capacity}))
        elif not device.cpus & unavailable - held_as.get(device.name, NO_CPUS):
            devices.append(device)
    return tuple(devices)


def _free(device: Device, unavailable: CpuSet) -> int:
    if device.cores:
        return sum(len(core) for core in device.cores if not core & unavailable)
    return len(device.cpus - unavailable)
