"""Turns a machine's memory into the devices of `dra.memory`."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache

from pinfold.config.memory import MemoryConfig, amount_for, check_amounts
from pinfold.model.device import MEMORY_HOME, AttributeValue, Binding, Device, Mapped, Policy
from pinfold.model.machine import Machine
from pinfold.model.memory import ORDINARY, MemoryKind, MemoryNode, Pool, resource_name
from pinfold.model.quantity import format_bytes

SIZE = "size"
_ON_DEMAND, _WIDE = "-ondemand", "-machine"
MEMORY_STEP = 1 << 20
GROWTH = Binding(ready="dra.memory/HugepagesReady", failed="dra.memory/HugepagesFailed")


@dataclass(frozen=True, slots=True)
class Supply:
    """One device, as a grant needs to know it."""

    pool: Pool
    size: int
    on_demand: bool
    node: MemoryNode
    is_allocatable: bool = True  # Otherwise its pool has pages that the kubelet does not know.

    @property
    def name(self) -> str:
        return supply_name(self.pool, on_demand=self.on_demand)

    @property
    def step(self) -> int:
        return self.pool.page_size or MEMORY_STEP


@cache
def supply_name(pool: Pool, *, on_demand: bool) -> str:
    return f"{_kind(pool.page_size)}-numa{pool.node:03d}{_ON_DEMAND if on_demand else ''}"


def wide_name(page_size: int) -> str:
    return _kind(page_size) + _WIDE


def _kind(page_size: int) -> str:
    return resource_name(page_size).lower().removesuffix("i")


def is_wide(device_name: str) -> bool:
    return device_name.endswith(_WIDE)


def is_on_demand(device_name: str) -> bool:
    return device_name.endswith(_ON_DEMAND)


def check_config(nodes: Sequence[MemoryNode], config: MemoryConfig) -> None:
    if nodes:
        check_amounts("--reserved-memory", config.reserved, nodes)
        check_amounts("--hugepages-on-demand", config.on_demand, nodes)


def supplies(nodes: Sequence[MemoryNode], config: MemoryConfig) -> dict[str, Supply]:
    """By device name, empty ones too. `nodes` must not count the pages that were grown on demand."""
    found = [supply for node in nodes if node.for_pods for supply in _of_node(node, config)]
    # The scheduler takes the first that fits: pages that exist, then main memory, and that with CPUs first.
    found.sort(key=lambda s: (s.on_demand, s.pool.page_size, *_remoteness(s.node), s.node.id))
    return {supply.name: supply for supply in found}


def _remoteness(node: MemoryNode) -> tuple[bool, bool]:
    return node.kind is not MemoryKind.DRAM, node.nearest != node.id


def _of_node(node: MemoryNode, config: MemoryConfig) -> Iterator[Supply]:
    left = node.total - amount_for(config.reserved, node, ORDINARY)
    left -= sum(page_size * pages for page_size, pages in node.hugepages.items())
    for page_size, pages in sorted(node.hugepages.items()):
        pool = Pool(node.id, page_size)
        yield Supply(
            pool, max(page_size * pages - amount_for(config.reserved, node, page_size), 0), False, node
        )
        if limit := amount_for(config.on_demand, node, page_size):
            # Set aside for good: grown pages come out of ordinary memory, which may all be booked by then.
            growth = min(limit, max(left, 0) // page_size * page_size)
            left -= growth
            yield Supply(pool, growth, True, node)
    yield Supply(Pool(node.id, ORDINARY), max(left, 0) // MEMORY_STEP * MEMORY_STEP, False, node)


def memory_devices(
    machine: Machine, offered: Mapping[str, Supply], config: MemoryConfig
) -> tuple[Device, ...]:
    return tuple(_device(machine, supply, config) for supply in offered.values() if supply.size)


def _device(machine: Machine, supply: Supply, config: MemoryConfig) -> Device:
    # The node's allocatable hugepages are those that the kubelet saw when it started.
    resource = resource_name(ORDINARY if supply.on_demand else supply.pool.page_size)
    return Device(
        supply.name,
        attributes=memory_attributes(machine, supply),
        capacity={SIZE: supply.size},
        shareable=True,
        node_allocatable=Mapped(resource, SIZE, supply.size) if config.node_allocatable else None,
        policies={SIZE: Policy(supply.step, in_bytes=True)},
        binding=GROWTH if supply.on_demand else None,
    )


def memory_attributes(machine: Machine, supply: Supply) -> dict[str, AttributeValue]:
    node, page_size = supply.node, supply.pool.page_size
    attributes: dict[str, AttributeValue] = {
        "resource.kubernetes.io/numaNode": node.id,
        "resource.kubernetes.io/hugeTLB": page_size != ORDINARY,
        "dra.net/numaNode": node.id,
        # So that a constraint can pair CPUs with the CPU-less memory beside them.
        "dra.cpu/numaNodeID": node.nearest,
        "dra.memory/nearestCPUNode": node.nearest,
        "dra.memory/kind": node.kind.value,
        "dra.memory/onDemand": supply.on_demand,
    }
    if machine.memory_homes:
        attributes[MEMORY_HOME] = node.nearest
    if not supply.is_allocatable:
        attributes["dra.memory/allocatable"] = False
    if page_size:
        attributes["resource.kubernetes.io/pageSize"] = format_bytes(page_size)
    sockets = {machine.by_id[cpu].socket for cpu in machine.numa_nodes.get(node.nearest, ())}
    if len(sockets) == 1:
        attributes["dra.cpu/socketID"] = sockets.pop()
    return attributes


# Below the smallest block that can be plugged in, and above what balloons and reboots shift.
WOBBLE = 64 << 20


def settle(
    believed: Sequence[MemoryNode], before: Sequence[MemoryNode], now: Sequence[MemoryNode]
) -> tuple[MemoryNode, ...]:
    """What to believe next. A node's change counts once it is large and has held for two readings."""
    old, last, new = ({node.id: node for node in nodes} for nodes in (believed, before, now))
    settled = []
    for number in sorted(old.keys() | new.keys()):
        reading = new.get(number)
        has_changed = _alike(last.get(number), reading) and not _alike(old.get(number), reading)
        if node := reading if has_changed else old.get(number):
            settled.append(node)
    return tuple(settled)


def _alike(one: MemoryNode | None, other: MemoryNode | None) -> bool:
    if one is None or other is None:
        return one is other
    return abs(one.total - other.total) < WOBBLE and replace(one, total=other.total) == other
