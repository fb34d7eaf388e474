"""Which plugin devices a claim goes with."""

from collections.abc import Sequence
from functools import reduce
from operator import and_

from pinfold.model.alignment import ListedContainer, PluginDevice
from pinfold.model.claim import ClaimRef
from pinfold.model.cpuset import NO_CPUS, CpuSet

Devices = Sequence[PluginDevice]

_NAMED = 4


def devices_for(claim: ClaimRef, containers: Sequence[ListedContainer], *, is_one_pod: bool) -> Devices:
    """Those of the containers that use it. `containers` are those of its one pod, or else of the node."""
    if users := [c for c in containers if c.namespace == claim.namespace and claim.name in c.claim_names]:
        return _of(users)
    # The kubelet lists no plain init container, but hands its devices on to the containers that follow.
    return devices if is_one_pod and common_nodes(devices := _of(containers)) else ()


def _of(containers: Sequence[ListedContainer]) -> Devices:
    devices = {device for container in containers for device in container.devices}
    return sorted(devices, key=lambda device: (device.resource, device.id))


def common_nodes(devices: Devices) -> CpuSet:
    """The NUMA nodes that are near all of them."""
    return reduce(and_, (device.numa_nodes for device in devices)) if devices else NO_CPUS


def all_nodes(devices: Devices) -> CpuSet:
    return CpuSet.union(device.numa_nodes for device in devices)


def spell_nodes(numbers: CpuSet) -> str:
    return f"NUMA node{'s' * (len(numbers) > 1)} {numbers}"


def spell_devices(devices: Devices) -> str:
    """Without their ids, so that all pods of a workload are told the same."""
    places = list(dict.fromkeys(f"{one.resource:.120} on {spell_nodes(one.numa_nodes)}" for one in devices))
    return ", ".join(places[:_NAMED]) + ", ..." * (len(places) > _NAMED)
