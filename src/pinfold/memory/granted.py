"""A memory grant, as its containers and its claim's status show it."""

from collections.abc import Mapping, Sequence

from pinfold.model.claim import AllocationResult
from pinfold.model.device import MEMORY_DRIVER, Device
from pinfold.model.granted import Granted, GrantedDevice
from pinfold.model.health import Fault
from pinfold.model.memory import MemoryGrant, MemoryShare


def granted_memory(devices: Mapping[str, Device], grant: MemoryGrant, faults: Sequence[Fault]) -> Granted:
    def described(share: MemoryShare) -> GrantedDevice:
        facts: dict[str, int | str] = {"bytes": share.size, "numaNodes": str(share.pool.node)}
        if share.mount_path:
            facts["mountPath"] = share.mount_path
        return GrantedDevice(
            AllocationResult(share.request, grant.node_name, share.device, share.share_id),
            facts,
            devices.get(share.device, Device(share.device)).attributes,
            "; ".join(fault.message for fault in faults if fault.concerns_memory(share.pool.node)),
        )

    return Granted(MEMORY_DRIVER, grant.claim, tuple(map(described, grant.shares)), grant.pod_claim_name)
