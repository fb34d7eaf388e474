"""Which CPUs may share a device, and the order in which the scheduler tries the devices."""

from collections.abc import Iterator, Sequence

from pinfold.config.programs import CpuConfig
from pinfold.model.cpuset import CpuSet
from pinfold.model.device import Device
from pinfold.model.machine import INNER_CACHES, OUTER_CACHES, CoreType, Machine


def kinds(machine: Machine, config: CpuConfig, cpus: CpuSet) -> Iterator[tuple[str, CpuSet]]:
    """Divides `cpus` as the flags ask. Each part comes with the suffix for its devices' names."""
    isolated = cpus & machine.isolated if config.separate_isolated else CpuSet()
    by_type = {"": cpus}
    if config.separate_core_types:
        by_type = {
            "" if kind is CoreType.STANDARD else f"-{kind}": CpuSet.of(
                cpu.id for cpu in machine.cpus if cpu.type is kind
            )
            for kind in CoreType
        }
    for last, part in (("", cpus - isolated), ("-isolated", isolated)):
        for first, of_type in by_type.items():
            if part & of_type:
                yield first + last, part & of_type


def by_threads(machine: Machine, cpus: CpuSet) -> Iterator[tuple[str, tuple[CpuSet, ...]]]:
    """The whole cores among `cpus`, widest first and with a suffix for narrower ones.

    A request policy has one step, and with unlike cores some multiples of it could not be delivered.
    """
    widest = max(map(len, machine.cores.values()))
    cores = [core for core in machine.cores.values() if core <= cpus]
    for threads in sorted({len(core) for core in cores}, reverse=True):
        yield "" if threads == widest else f"-{threads}t", tuple(c for c in cores if len(c) == threads)


def isolated_share(machine: Machine, device: Device) -> float:
    return len(device.cpus & machine.isolated) / len(device.cpus)


def in_packing_order(machine: Machine, devices: Sequence[Device]) -> list[Device]:
    """Neighbours stand together, and parts that are broken already come before whole ones.

    Ahead of that, a device comes later for having more isolated CPUs, slower cores, or no memory beside it.
    """
    offered = CpuSet.union(device.cpus for device in devices)
    places = _tour(machine, offered)
    l3s = {cpu: (cpus <= offered, l3) for l3, cpus in machine.uncores.items() for cpu in cpus}
    outer, inner = (_cache_order(machine, names, offered) for names in (OUTER_CACHES, INNER_CACHES))

    def position(device: Device) -> tuple[object, ...]:
        cpu = machine.by_id[device.cpus.lowest]
        core = machine.cores[cpu.core]
        # A thread without its sibling goes last, or each pair after it would lie on two cores.
        is_lone = len(device.cpus) == 1 and not core <= offered
        tier = min(machine.by_id[one].tier for one in device.cpus)
        place, l3 = places[cpu.socket, cpu.numa], l3s.get(cpu.id, (True, -1))
        is_far = machine.memory_homes.keys() >= {machine.by_id[one].numa for one in device.cpus}
        # By the core's first thread, so that a cache which divides it does not part its threads.
        caches = outer.get(core.lowest, ()), l3, is_lone, inner.get(core.lowest, ())
        thread = cpu.l3 or 0, inner.get(cpu.id, ()), cpu.id
        return isolated_share(machine, device), tier, is_far, place, caches, core.lowest, thread

    return sorted(devices, key=position)


def _cache_order(machine: Machine, levels: Sequence[str], offered: CpuSet) -> dict[int, tuple[int, ...]]:
    """By CPU, where its caches of these levels stand."""
    order: dict[int, tuple[int, ...]] = {}
    for cpus in (cpus for level in levels for cpus in machine.caches.get(level, ())):
        order |= {cpu: (*order.get(cpu, ()), cpus <= offered, cpus.lowest) for cpu in cpus}
    return order


def _tour(machine: Machine, offered: CpuSet) -> dict[tuple[int, int], int]:
    """Numbers the NUMA nodes of each socket. Each is the nearest to the one before that is left.

    The scheduler knows no distances, and gives a claim that needs several devices the next ones that fit.
    """

    def usual(place: tuple[int, int]) -> tuple[bool, int, bool, int]:
        socket, node = place
        return machine.sockets[socket] <= offered, socket, machine.numa_nodes[node] <= offered, node

    left = sorted({(cpu.socket, cpu.numa) for cpu in machine.cpus}, key=usual)
    if len(machine.distances) < 3:
        return {place: number for number, place in enumerate(left)}
    tour = [left.pop(0)]
    while left:
        socket, node = tour[-1]
        _, _, index = min((s != socket, machine.distance(node, n), i) for i, (s, n) in enumerate(left))
        tour.append(left.pop(index))
    return {place: number for number, place in enumerate(tour)}
