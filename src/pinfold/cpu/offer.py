"""Turns a machine into the devices of `dra.cpu`, under dra-driver-cpu's names."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

from pinfold.cpu.smt_layout import smt_layout
from pinfold.model.config import Allocator, CpuConfig, DeviceMode, GroupBy
from pinfold.model.cpuset import NO_CPUS, CpuSet
from pinfold.model.device import CPU_CAPACITY, AttributeValue, CpuOffer, Device
from pinfold.model.errors import InputError
from pinfold.model.machine import Cpu, Machine

_L3_ATTRIBUTE = "dra.cpu/cacheL3ID"
_NO_L3 = -1
_ATTRIBUTES: Mapping[str, Callable[[Cpu], AttributeValue | None]] = {
    "dra.cpu/cpuID": lambda cpu: cpu.id,
    "dra.cpu/coreType": lambda cpu: cpu.type.value,
    _L3_ATTRIBUTE: lambda cpu: cpu.l3,
    "dra.cpu/numaNodeID": lambda cpu: cpu.numa,
    "dra.cpu/socketID": lambda cpu: cpu.socket,
    "dra.net/numaNode": lambda cpu: cpu.numa,
    "resource.kubernetes.io/numaNode": lambda cpu: cpu.numa,
}


def offer(machine: Machine, config: CpuConfig) -> CpuOffer:
    """Has no devices where reserved and shared CPUs are all there is, as on a machine with one CPU."""
    _check(machine, config)
    reserved = config.reserved & machine.online
    shared = _shared(machine, config, reserved)
    if config.mode is DeviceMode.INDIVIDUAL:
        devices = _individual(machine, machine.online - reserved, shared)
    else:
        devices = _grouped(machine, config.group_by, machine.online - reserved - shared)
    # In individual mode the scheduler names each CPU, which leaves an allocator nothing to choose.
    external = config.allocator is Allocator.EXTERNAL and config.mode is DeviceMode.GROUPED
    layout = smt_layout(machine) if external else None
    described = (_with_options(device, machine, config, layout) for device in devices)
    return CpuOffer(tuple(described), reserved, shared, external)


def _with_options(device: Device, machine: Machine, config: CpuConfig, layout: str | None) -> Device:
    attributes = dict(device.attributes)
    if layout is not None:
        attributes |= {"dra.cpu/cpuIDs": str(device.cpus), "dra.cpu/smtLayout": layout}
    if config.expose_pcie_roots and (
        roots := sorted(root for root, near in machine.pcie_roots.items() if near & device.cpus)
    ):
        attributes["resource.kubernetes.io/pcieRoot"] = tuple(roots)
    return replace(device, attributes=attributes, node_allocatable=config.node_allocatable)


def _check(machine: Machine, config: CpuConfig) -> None:
    # Offline CPUs pass, so that turning SMT off does not invalidate a node's flags.
    present = machine.online | machine.offline
    shared = config.shared or NO_CPUS
    for flag, cpus in (("--reserved-cpus", config.reserved), ("--shared-cpus", shared)):
        if cpus - present:
            raise InputError(
                f"{flag} names CPUs that this machine lacks ({cpus - present}); choose from {machine.online}"
            )
    if both := config.reserved & shared:
        raise InputError(f"--reserved-cpus and --shared-cpus both name {both}; list each CPU in only one")


def _shared(machine: Machine, config: CpuConfig, reserved: CpuSet) -> CpuSet:
    if config.shared is not None:
        shared = config.shared & machine.online
        if not shared and not reserved:
            raise InputError(
                "--shared-cpus and --reserved-cpus name no online CPU, so claims could leave other "
                f"containers with none; list one of {machine.online} in either, or omit --shared-cpus"
            )
        return shared
    if reserved:
        return NO_CPUS
    first = machine.cpus[0]
    core = machine.cores[first.core]
    return CpuSet.of([first.id]) if core == machine.online else core


def _individual(machine: Machine, unreserved: CpuSet, shared: CpuSet) -> Iterator[Device]:
    # Shared CPUs use up their numbers, so a name means the same CPU as it does to dra-driver-cpu.
    for number, cpu in enumerate(_sibling_order(machine, unreserved)):
        if cpu not in shared:
            cpus = CpuSet.of([cpu])
            yield Device(f"cpudev{number:03d}", cpus, {_L3_ATTRIBUTE: _NO_L3, **_attributes(machine, cpus)})


def _sibling_order(machine: Machine, cpus: CpuSet) -> list[int]:
    """Ascending, except that the threads of a two-thread core stand together."""

    def position(cpu: int) -> tuple[int, int]:
        core = machine.cores[machine.by_id[cpu].core]
        return (core & cpus).lowest if len(core) == 2 else cpu, cpu

    return sorted(cpus, key=position)


def _grouped(machine: Machine, group_by: GroupBy, offered: CpuSet) -> Iterator[Device]:
    for name, group in _groups(machine, group_by):
        if cpus := group & offered:
            attributes = {"dra.cpu/numCPUs": len(cpus), **_attributes(machine, cpus)}
            yield Device(name, cpus, attributes, {CPU_CAPACITY: len(cpus)}, shareable=True)


def _groups(machine: Machine, group_by: GroupBy) -> Iterator[tuple[str, CpuSet]]:
    match group_by:
        case GroupBy.MACHINE:
            yield "cpudevmachine", machine.online
        case GroupBy.SOCKET:
            for socket, cpus in machine.sockets.items():
                yield f"cpudevsocket{socket:03d}", cpus
        case GroupBy.NUMA_NODE:
            for node, cpus in machine.numa_nodes.items():
                yield f"cpudevnuma{node:03d}", cpus
        case GroupBy.UNCORE_CACHE:
            cached = CpuSet.union(machine.l3s.values())
            for node, cpus in machine.numa_nodes.items():
                for l3, sharing in machine.l3s.items():
                    yield f"cpudevnuma{node:03d}-l3-{l3:03d}", cpus & sharing
                yield f"cpudevnuma{node:03d}", cpus - cached


def _attributes(machine: Machine, cpus: CpuSet) -> dict[str, AttributeValue]:
    """Every attribute on which these CPUs agree."""
    members = [machine.by_id[cpu] for cpu in cpus]
    attributes: dict[str, AttributeValue] = {"dra.cpu/smtEnabled": machine.smt_enabled}
    for name, value_of in _ATTRIBUTES.items():
        value = value_of(members[0])
        if value is not None and all(value_of(cpu) == value for cpu in members):
            attributes[name] = value
    # Different cores can have equal raw ids, so agreeing on one is not enough.
    if cpus <= machine.cores[members[0].core]:
        attributes["dra.cpu/coreID"] = members[0].raw_core_id
    return attributes
