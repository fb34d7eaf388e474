"""Turns a machine into the devices of `dra.cpu`, under dra-driver-cpu's names."""

from collections.abc import Iterator
from dataclasses import replace

from pinfold.config.programs import Allocator, CpuConfig, DeviceMode, GroupBy
from pinfold.model.alignment import anywhere
from pinfold.model.books import CPU, KubeletBooks
from pinfold.model.cpuset import NO_CPUS, CpuSet
from pinfold.model.device import CPU_CAPACITY, ISOLATED_TAINT, NO_NAMES, CpuOffer, Device, DeviceNames, Mapped
from pinfold.model.errors import InputError
from pinfold.model.machine import Machine
from pinfold.model.tuning import QUIET_ATTRIBUTE
from pinfold.resources.cpu.rules.kinds import by_threads, in_packing_order, kinds
from pinfold.resources.cpu.rules.names import Namer
from pinfold.resources.cpu.rules.partition import partitioned
from pinfold.slices.attributes import L3_ATTRIBUTE, attributes_of

_NO_L3 = -1


def offer(
    machine: Machine, config: CpuConfig, names: DeviceNames = NO_NAMES, kubelet: KubeletBooks | None = None
) -> CpuOffer:
    """Has no devices where reserved and shared CPUs are all there is, as on a machine with one CPU."""
    _check(machine, config)
    kubelet = kubelet or KubeletBooks()
    for_host = kubelet.reserved_cpus & machine.online
    reserved = config.reserved & machine.online if config.reserved else for_host - (config.shared or NO_CPUS)
    isolated = _kept_from_pool(machine, config)
    # A list of the admin's that omits them leaves them in the pool, but the host's daemons still run there.
    shared = (
        _shared(machine, config, reserved, isolated, kubelet)
        | (for_host & machine.usable) - reserved - isolated
    )
    available = machine.usable - reserved - shared - for_host
    namer = Namer(names)
    match config.mode:
        case DeviceMode.GROUPED:
            devices = in_packing_order(machine, list(_grouped(machine, config, available, namer)))
        case DeviceMode.INDIVIDUAL:
            devices = in_packing_order(machine, list(_individual(machine, config.reserved, available, namer)))
        case DeviceMode.PARTITIONED:
            parts = partitioned(machine, config, available)
            devices = [replace(one, name=namer.partition(one.name, one.cpus)) for one in parts]
    # What whole cores leave over, such as the sibling of a reserved CPU.
    shared |= available - isolated - CpuSet.union(device.cpus for device in devices)
    # In the other modes the scheduler decides each CPU, which leaves an allocator nothing to choose.
    external = config.allocator is Allocator.EXTERNAL and config.mode is DeviceMode.GROUPED
    layout = smt_layout(machine) if external else None
    described = [_with_options(device, machine, config, layout) for device in devices]
    if config.quiet and reserved:
        described = [replace(one, attributes={**one.attributes, QUIET_ATTRIBUTE: True}) for one in described]
    return CpuOffer(
        tuple(described),
        reserved,
        shared,
        external_allocator=external,
        whole_cores_only=config.whole_cores_only,
        isolated=isolated,
        names=namer.names,
        barred=machine.barred,
    )


def _with_options(device: Device, machine: Machine, config: CpuConfig, layout: str | None) -> Device:
    attributes = dict(device.attributes)
    if config.single_numa_node and len(machine.numa_nodes) > 1:
        attributes |= anywhere(machine)
    if layout is not None:
        attributes |= {"dra.cpu/cpuIDs": str(device.cpus), "dra.cpu/smtLayout": layout}
    if config.expose_pcie_roots and (
        roots := sorted(root for root, near in machine.pcie_roots.items() if near & device.cpus)
    ):
        attributes["resource.kubernetes.io/pcieRoot"] = tuple(roots)
    # Users' classes select on the driver alone, so no attribute would keep their claims away.
    taints = (ISOLATED_TAINT,) if config.separate_isolated and device.cpus & machine.isolated else ()
    mapped = Mapped("cpu", CPU_CAPACITY, len(device.cpus)) if config.node_allocatable else None
    return replace(device, attributes=attributes, node_allocatable=mapped, taints=taints)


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
    if config.separate_isolated and (both := shared & machine.isolated):
        raise InputError(
            f"--shared-cpus names isolated CPUs ({both}), which --separate-isolated-cpus keeps out of the "
            f"shared pool; choose from {machine.online - machine.isolated}"
        )
    has_siblings = len(machine.cores) < len(machine.cpus)
    if config.whole_cores_only and config.mode is DeviceMode.INDIVIDUAL and has_siblings:
        raise InputError(
            "--full-physical-cpus-only cannot hold with --cpu-device-mode=individual, where the scheduler "
            "picks single threads; use grouped, or partitioned, which has a device for each core"
        )


def _kept_from_pool(machine: Machine, config: CpuConfig) -> CpuSet:
    """No threads are balanced over isolated CPUs, so the pool has them only by name, or if all are."""
    if machine.usable <= machine.isolated and not config.separate_isolated:
        return NO_CPUS
    return machine.isolated - (config.shared or NO_CPUS)


def _shared(
    machine: Machine, config: CpuConfig, reserved: CpuSet, isolated: CpuSet, kubelet: KubeletBooks
) -> CpuSet:
    nameable = machine.online - isolated if config.separate_isolated else machine.online
    if config.shared is not None and not (config.shared | reserved) & nameable:
        which = "online CPU" if nameable == machine.online else "online CPU that is not isolated"
        raise InputError(
            f"--shared-cpus and --reserved-cpus name no {which}, so claims could leave other "
            f"containers with none; list one of {nameable} in either, or omit --shared-cpus"
        )
    ordinary = machine.usable - isolated
    shared = (config.shared or NO_CPUS) & ordinary
    if shared or reserved & ordinary:
        return shared
    if not ordinary:
        raise InputError(
            f"every {'CPU that pods may use' if machine.barred else 'online CPU'} is isolated, "
            "which leaves none for containers without a claim; "
            "shorten the kernel's isolcpus, or omit --separate-isolated-cpus"
        )
    is_chosen = config.reserved or config.shared or kubelet.reserved_cpus
    return _lowest_cores(machine, ordinary, 1 if is_chosen else max(-(-kubelet.reserved(CPU) // 1000), 1))


def _lowest_cores(machine: Machine, among: CpuSet, count: int) -> CpuSet:
    """Whole cores with at least `count` CPUs, side by side. Just that many, if no CPU would be left."""
    first = machine.by_id[among.lowest]

    def position(core: CpuSet) -> tuple[bool, bool, int]:
        cpu = machine.by_id[core.lowest]
        return cpu.socket != first.socket, cpu.numa != first.numa, cpu.id

    taken: list[int] = []
    for core in sorted(filter(None, (core & among for core in machine.cores.values())), key=position):
        if len(taken) < count:
            taken += core
    return CpuSet.of(taken[:count] if len(taken) == len(machine.usable) else taken)


def _individual(machine: Machine, reserved: CpuSet, available: CpuSet, namer: Namer) -> Iterator[Device]:
    # Shared CPUs and the kubelet's use up their numbers, so a name means the same CPU as to dra-driver-cpu.
    for number, cpu in enumerate(_sibling_order(machine, machine.online - reserved)):
        if cpu in available:
            cpus = CpuSet.of([cpu])
            yield Device(
                namer.individual(number, cpus), cpus, {L3_ATTRIBUTE: _NO_L3, **attributes_of(machine, cpus)}
            )


def _sibling_order(machine: Machine, cpus: CpuSet) -> list[int]:
    """Ascending, except that the threads of a two-thread core stand together."""

    def position(cpu: int) -> tuple[int, int]:
        core = machine.cores[machine.by_id[cpu].core]
        return (core & cpus).lowest if len(core) == 2 else cpu, cpu

    return sorted(cpus, key=position)


def _grouped(machine: Machine, config: CpuConfig, available: CpuSet, namer: Namer) -> Iterator[Device]:
    parts = list(kinds(machine, config, available))
    for usual, group in _groups(machine, config.group_by):
        for suffix, part in parts:
            if not (cpus := group & part):
                continue
            name = namer.group(usual, group)
            if not config.whole_cores_only:
                yield _shareable(machine, name + suffix, cpus)
                continue
            for width, cores in by_threads(machine, cpus):
                yield replace(_shareable(machine, name + suffix + width, CpuSet.union(cores)), cores=cores)


def _shareable(machine: Machine, name: str, cpus: CpuSet) -> Device:
    attributes = {"dra.cpu/numCPUs": len(cpus), **attributes_of(machine, cpus)}
    return Device(name, cpus, attributes, {CPU_CAPACITY: len(cpus)}, shareable=True)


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
                for l3, sharing in machine.uncores.items():
                    yield f"cpudevnuma{node:03d}-l3-{l3:03d}", cpus & sharing
                yield f"cpudevnuma{node:03d}", cpus - cached


def smt_layout(machine: Machine) -> str:
    """`0-7>4;8-11`: among CPUs 0-7 siblings are 4 apart, and 8-11 have none."""
    by_stride: dict[int, CpuSet] = {}
    for core in machine.cores.values():
        if len(core) > 2:
            raise InputError(
                f"CPUs {core} are one core, and the external allocator's smtLayout describes at most two "
                "threads to a core; set allocator to cpumanager"
            )
        stride = max(core) - core.lowest
        by_stride[stride] = by_stride.get(stride, NO_CPUS) | core
    single = by_stride.pop(0, NO_CPUS)
    entries = [f"{cpus}>{stride}" for stride, cpus in sorted(by_stride.items())]
    return ";".join([*entries, str(single)] if single else entries)
