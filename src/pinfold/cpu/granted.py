"""A CPU grant, as its containers and its claim's status show it."""

from collections.abc import Mapping, Sequence

from pinfold.model.claim import AllocationResult
from pinfold.model.cpuset import CpuSet
from pinfold.model.device import CPU_DRIVER, Device
from pinfold.model.grant import Grant, Share
from pinfold.model.granted import Granted, GrantedDevice
from pinfold.model.health import Fault, unplugged_cpus
from pinfold.model.machine import Machine


def granted_cpus(
    machine: Machine, devices: Mapping[str, Device], grant: Grant, claimed: CpuSet, faults: Sequence[Fault]
) -> Granted:
    def described(share: Share) -> GrantedDevice:
        device = devices.get(share.device, Device(share.device))
        own = [fault for fault in faults if fault.cpus & share.cpus]
        # Admin access has no CPUs, and is there to see what others have.
        facts = (
            _facts(machine, share, own)
            if share.cpus
            else {"deviceCPUs": str(device.cpus), "claimedCPUs": str(device.cpus & claimed)}
        )
        result = AllocationResult(share.request, share.pool, share.device, share.share_id)
        return GrantedDevice(result, facts, device.attributes, "; ".join(fault.message for fault in own))

    shares = tuple(map(described, grant.shares))
    return Granted(CPU_DRIVER, grant.claim, shares, grant.pod_claim_name, grant.adopted)


def _facts(machine: Machine, share: Share, faults: Sequence[Fault]) -> Mapping[str, int | str]:
    cpus = share.cpus - unplugged_cpus(faults)
    members = [machine.by_id[cpu] for cpu in cpus & machine.online]
    facts: dict[str, int | str] = {
        "cpuset": str(cpus),
        "numaNodes": str(CpuSet.of(cpu.numa for cpu in members)),
        "l3Caches": ",".join(map(str, sorted({cpu.l3 for cpu in members if cpu.l3 is not None}))),
    }
    if share.share_id is not None:
        facts["allocatedNumCPUs"] = len(cpus)
    return facts
