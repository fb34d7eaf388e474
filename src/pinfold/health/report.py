"""What the kubelet is told. It keeps one health for all shares of a device."""

from collections.abc import Collection, Iterable, Sequence

from pinfold.model.cpuset import NO_CPUS
from pinfold.model.device import DeviceHealth
from pinfold.model.grant import Grant
from pinfold.model.health import Fault, FaultKind

_NAMED_FAULTS = 4


def cpu_health(
    pool: str, device_names: Iterable[str], grants: Collection[Grant], faults: Sequence[Fault]
) -> list[DeviceHealth]:
    """A device is unhealthy only while a share of it has a faulty CPU: the others' CPUs are sound."""
    held = dict.fromkeys(device_names, NO_CPUS)
    for share in (share for grant in grants for share in grant.shares):
        held[share.device] = held.get(share.device, NO_CPUS) | share.cpus
    return [_health(pool, name, [f for f in faults if f.cpus & cpus]) for name, cpus in held.items() if name]


def memory_health(pool: str, name: str, numa_node: int, faults: Sequence[Fault]) -> DeviceHealth:
    return _health(pool, name, [fault for fault in faults if fault.concerns_memory(numa_node)])


def cache_health(pool: str, name: str, faults: Sequence[Fault]) -> DeviceHealth:
    return _health(pool, name, [fault for fault in faults if fault.kind is FaultKind.RESCTRL])


def _health(pool: str, name: str, faults: Sequence[Fault]) -> DeviceHealth:
    messages = [fault.message for fault in faults[:_NAMED_FAULTS]]
    if (more := len(faults) - len(messages)) > 0:
        messages.append(f"and {more} more")
    return DeviceHealth(pool, name, not faults, "; ".join(messages))
