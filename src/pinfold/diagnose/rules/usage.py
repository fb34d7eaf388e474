"""How much of each resource is allocated, available and unavailable."""

import contextlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from pinfold.diagnose.rules.amounts import amount, charge, largest_share
from pinfold.diagnose.rules.cluster_devices import ClusterDevices, Part, node_of, results_of
from pinfold.diagnose.rules.matching import Object, dig, untolerated
from pinfold.diagnose.rules.wants import MOST_DEVICES
from pinfold.model.cpuset import NO_CPUS, CpuSet
from pinfold.model.device import CAPACITIES, CPU_DRIVER, MEMORY_DRIVER

NUMA = "resource.kubernetes.io/numaNode"


@dataclass(slots=True)
class Tally:
    allocated: int = 0
    available: int = 0
    unavailable: int = 0  # Free, but not for an ordinary claim.
    largest: int = 0  # What one request can still get.

    @property
    def total(self) -> int:
        return self.allocated + self.available + self.unavailable


Tallies = dict[str, Tally]  # By resource.


@dataclass(frozen=True, slots=True)
class NodeUsage:
    whole: Tallies
    numa: dict[int | None, Tallies]  # Under None, devices that span several.


def resource_of(driver: str, device: str) -> str:
    if driver != MEMORY_DRIVER:
        return "cpu" if driver == CPU_DRIVER else "ways"
    kind = device.partition("-numa")[0].removesuffix("-machine")
    return f"hugepages-{kind[10:].upper()}i" if kind.startswith("hugepages-") else "memory"


def in_order(resources: Iterable[str]) -> list[str]:
    return sorted(resources, key=lambda name: ({"cpu": 0, "memory": 1, "ways": 3}.get(name, 2), name))


def size_of(part: Part) -> int:
    capacity = part.capacity.get(CAPACITIES[part.pool.driver])
    return int(amount(capacity["value"])) if capacity else 1


def usage(devices: ClusterDevices) -> dict[str, NodeUsage]:
    nodes = {
        name: found
        for name, parts in sorted(devices.local.items())
        if (found := _of_node([part for part in parts if part.pool.driver in CAPACITIES])).whole
    }
    # A claim keeps its grant when its device is withdrawn or renamed.
    for claim, result in devices.strays:
        if result["driver"] in CAPACITIES:
            node = nodes.setdefault(node_of(claim) or result["pool"], NodeUsage({}, {}))
            resource = resource_of(result["driver"], result["device"])
            for tallies in (node.whole, node.numa.setdefault(None, {})):
                tallies.setdefault(resource, Tally()).allocated += _taken(claim, result, None)
    return nodes


def summed(nodes: Iterable[NodeUsage]) -> Tallies:
    whole: Tallies = {}
    for node in nodes:
        for resource, tally in node.whole.items():
            _add(whole, resource, tally)
    return whole


def held_by(claim: Object, devices: ClusterDevices) -> Mapping[str, int]:
    held: dict[str, int] = {}
    for result in results_of(claim):
        if result["driver"] in CAPACITIES and not result.get("adminAccess"):
            part = devices.by_id.get((result["driver"], result["pool"], result["device"]))
            resource = resource_of(result["driver"], result["device"])
            held[resource] = held.get(resource, 0) + _taken(claim, result, part)
    return held


def lent_by(claim: Object) -> int:
    """How many CPUs, by its agent's report."""
    lent = NO_CPUS
    for entry in dig(claim, "status", "devices") or ():
        if entry["driver"] == CPU_DRIVER and (cpus := dig(entry, "data", "lent")):
            with contextlib.suppress(ValueError):
                lent |= CpuSet.parse(str(cpus))
    return len(lent)


def _taken(claim: Object, result: Object, part: Part | None) -> int:
    if consumed := (result.get("consumedCapacity") or {}).get(CAPACITIES[result["driver"]]):
        return int(amount(consumed))
    if part:
        return size_of(part)
    if result["driver"] != CPU_DRIVER:
        return 0
    # It took the whole of a device that is gone, so only the agent's report has the size.
    for entry in dig(claim, "status", "devices") or ():
        if all(entry[key] == result[key] for key in ("driver", "pool", "device")):
            with contextlib.suppress(ValueError):
                return len(CpuSet.parse(str(dig(entry, "data", "cpuset"))))
    return 1


def _add(tallies: Tallies, resource: str, more: Tally) -> None:
    if (tally := tallies.get(resource)) is None:
        tally = tallies[resource] = Tally()
    tally.allocated += more.allocated
    tally.available += more.available
    tally.unavailable += more.unavailable
    tally.largest = max(tally.largest, more.largest)


def _of_node(parts: list[Part]) -> NodeUsage:
    node = NodeUsage({}, {})
    units: dict[int | None, list[int]] = {}  # Free whole CPUs or cores, which one request takes by count.
    for part, tally, counts in _tallies(parts):
        numa = value if isinstance(value := part.scalar(NUMA), int) and value >= 0 else None
        resource = resource_of(part.pool.driver, part.name)
        _add(node.whole, resource, tally)
        if counts:
            _add(node.numa.setdefault(numa, {}), resource, tally)
            if resource == "cpu" and not part.shareable and tally.available:
                units.setdefault(numa, []).append(tally.available)
        elif numa is not None:
            _add(node.numa.setdefault(numa, {}), resource, tally)
    for numa, sizes in units.items():
        _add(node.numa[numa], "cpu", Tally(largest=_by_count(sizes)))
    if units:
        _add(node.whole, "cpu", Tally(largest=_by_count(size for one in units.values() for size in one)))
    return node


def _by_count(sizes: Iterable[int]) -> int:
    return sum(sorted(sizes, reverse=True)[:MOST_DEVICES])


def _tallies(parts: list[Part]) -> Iterator[tuple[Part, Tally, bool]]:
    """Of overlapping devices only the cores count; the larger ones can only raise `largest`."""
    for part in parts:
        size, name = size_of(part), CAPACITIES[part.pool.driver]
        closed = bool(part.pool.flaw or (part.taints and untolerated(part.taints, ())))
        if part.draws and part.scalar("dra.cpu/level") != "core":
            yield part, Tally(largest=0 if closed or part.taken or part.counters_spent else size), False
        elif part.taken or (part.counters_spent and not part.pool.flaw):
            yield part, Tally(allocated=size), True
        elif not part.shareable or name not in part.capacity:
            yield part, Tally(unavailable=size) if closed else Tally(available=size, largest=size), True
        else:
            used = int(part.used.get(name, 0))
            free = max(size - used, 0)
            # Ways are of no use once the L3's slots have run out.
            closed = closed or any(
                other != name and part.free(other) < (charge(capacity, None) or 0)
                for other, capacity in part.capacity.items()
            )
            most = 0 if closed else int(largest_share(part.capacity[name], free))
            yield part, Tally(used, most, free - most, most), True
