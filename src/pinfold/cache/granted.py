"""A cache grant, as its containers and its claim's status show it."""

from collections.abc import Mapping, Sequence

from pinfold.cache.offer import device_name
from pinfold.model.claim import AllocationResult
from pinfold.model.device import Device
from pinfold.model.granted import Granted, GrantedDevice
from pinfold.model.health import Fault, FaultKind
from pinfold.model.rdt import CACHE_DRIVER, CacheGrant


def granted_cache(devices: Mapping[str, Device], grant: CacheGrant, faults: Sequence[Fault]) -> Granted:
    holds = {device_name(hold.l3): hold for hold in grant.holds}
    fault = "; ".join(fault.message for fault in faults if fault.kind is FaultKind.RESCTRL)

    def described(result: AllocationResult) -> GrantedDevice:
        facts: dict[str, int | str] = {}
        # A claim's requests on one L3 have their ways in common.
        if not result.admin_access and (hold := holds.get(result.device)):
            facts = {"ways": hold.ways, "l3Caches": str(hold.l3)}
            if mask := grant.masks.get(hold.l3):
                facts["mask"] = f"{mask:x}"
        return GrantedDevice(
            result, facts, devices.get(result.device, Device(result.device)).attributes, fault
        )

    return Granted(CACHE_DRIVER, grant.claim, tuple(map(described, grant.results)), grant.pod_claim_name)
