"""Writes an aligned claim for given amounts, split to fit a cluster's devices."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from pinfold.diagnose.rules.amounts import exact
from pinfold.diagnose.rules.cluster_devices import ClusterDevices, Part
from pinfold.diagnose.rules.matching import Object, untolerated
from pinfold.diagnose.rules.pairing import SOCKET, banks_of, cut, is_main, pairings
from pinfold.diagnose.rules.search import AbortedError, fits
from pinfold.diagnose.rules.usage import NUMA, size_of
from pinfold.diagnose.rules.wants import MOST_DEVICES, Answers, requests_of
from pinfold.model.device import (
    CACHE_DRIVER,
    CAPACITIES,
    CPU_CAPACITY,
    CPU_DRIVER,
    CPU_NODE,
    MAIN_MEMORY,
    MEMORY_DRIVER,
    MEMORY_HOME,
)
from pinfold.model.errors import InputError

_L3 = "dra.cpu/cacheL3ID"
_MEBIBYTE = 1 << 20
_CORES = "dra.cpu-core"
_CPU_COUNT = "dra.cpu/numCPUs"
# Not a capacity request, which a server without DRAConsumableCapacity would drop.
_CPU_COUNT_IN_CEL = 'device.attributes["dra.cpu"].?numCPUs.orValue(1)'


@dataclass(frozen=True, slots=True)
class Order:
    cpus: int = 0
    memory: int = 0
    hugepages: int = 0
    page_size: int = 2 << 20
    ways: int = 0

    @property
    def page_class(self) -> str:
        return f"dra.hugepages-{exact(self.page_size).lower().removesuffix('i')}"

    @property
    def page_resource(self) -> str:
        return f"hugepages-{exact(self.page_size)}"


@dataclass(frozen=True, slots=True)
class Shape:
    groups: int = 1  # Each is aligned in itself.
    pieces: int = 1  # CPU requests in all.
    attribute: str = NUMA
    cpu_class: str = CPU_DRIVER
    unit: int = 0  # CPUs in a device, where they are asked for by count.
    least: int = 0  # CPUs that each such device must have, where the cluster has smaller ones.
    singles: bool = False  # Whether to keep off larger devices, which a count would take whole.
    uneven: tuple[tuple[int, int], ...] = ()  # The group and size of each piece. Empty: equal pieces.
    banks: tuple[tuple[int, ...], ...] = ((), ())  # A group's devices of memory, and of hugepages, by size.
    main_only: bool = False  # Whether to keep off the CXL and other such memory that the attribute admits.


def _split(total: int, parts: int) -> list[int]:
    return [total // parts + (index < total % parts) for index in range(parts)]


def _size_selector(shape: Shape) -> str:
    if shape.singles:
        return f"{_CPU_COUNT_IN_CEL} == 1"
    return f"{_CPU_COUNT_IN_CEL} >= {shape.least}" if shape.least else ""


def _has_size(part: Part, shape: Shape) -> bool:
    """What the size selector says of the device."""
    count = value if isinstance(value := part.scalar(_CPU_COUNT), int) else 1
    return count == 1 if shape.singles else count >= shape.least


def devices_for(order: Order, shape: Shape) -> dict[str, Any]:
    """A claim's `spec.devices`."""
    requests: list[Object] = []
    constraints: list[Object] = []

    def add(stem: str, index: int, of: int, device_class: str, **exactly: object) -> str:
        name = stem if of == 1 else f"{stem}-{index}"
        requests.append({"name": name, "exactly": {"deviceClassName": device_class, **exactly}})
        return name

    def taking(capacity: str, value: int) -> Object:
        return {"requests": {capacity: exact(value)}}

    even = _split(-(-order.cpus // (shape.unit or 1)), shape.pieces) if order.cpus else []
    pieces = shape.uneven or [(piece % shape.groups, size) for piece, size in enumerate(even)]
    sizes = (
        ("memory", MEMORY_DRIVER, order.memory, _MEBIBYTE),
        ("hugepages", order.page_class, order.hugepages, order.page_size),
    )
    caches = []
    for group in range(shape.groups):
        aligned = []
        for piece, size in ((piece, size) for piece, (home, size) in enumerate(pieces) if home == group):
            how: dict[str, object] = (
                {"count": size} if shape.unit else {"capacity": taking(CPU_CAPACITY, size)}
            )
            if selector := _size_selector(shape):
                how["selectors"] = [{"cel": {"expression": selector}}]
            aligned.append(add("cpu", piece, shape.pieces, shape.cpu_class, **how))
            if order.ways:
                caches.append(
                    add("cache", piece, shape.pieces, CACHE_DRIVER, capacity=taking("ways", order.ways))
                )
                constraints.append({"matchAttribute": _L3, "requests": [aligned[-1], caches[-1]]})
        for (stem, device_class, total, step), banks in zip(sizes, shape.banks, strict=True):
            shares = [cut(steps * step, banks, step) for steps in _split(-(-total // step), shape.groups)]
            number = max(sum(map(len, shares)), shape.groups)
            for index, share in enumerate(shares[group], start=sum(map(len, shares[:group]))):
                how = {"capacity": taking("size", share)}
                if shape.main_only:
                    how["selectors"] = [{"cel": {"expression": MAIN_MEMORY}}]
                aligned.append(add(stem, index, number, device_class, **how))
        if len(aligned) > 1 or (aligned and requests[-1]["exactly"].get("count", 1) > 1):
            constraints.append({"matchAttribute": shape.attribute, "requests": aligned})
    if len(caches) > 1:
        constraints.append({"distinctAttribute": _L3, "requests": caches})
    return {"requests": requests, **({"constraints": constraints} if constraints else {})}


def class_names(order: Order) -> list[str]:
    wanted = {
        CPU_DRIVER: order.cpus,
        MEMORY_DRIVER: order.memory,
        order.page_class: order.hugepages,
        CACHE_DRIVER: order.ways,
    }
    return [name for name, value in wanted.items() if value]


def selecting_classes(order: Order) -> list[str]:
    return [*class_names(order), _CORES]


def fits_on(
    order: Order, shape: Shape, parts: Sequence[Part], classes: Mapping[str, Object], answers: Answers
) -> bool:
    devices = devices_for(order, shape)
    if len(devices.get("constraints", ())) > MOST_DEVICES:
        return False
    if selector := _size_selector(shape):
        answers = {**answers, selector: {part: _has_size(part, shape) for part in parts}}
    if shape.main_only:
        answers = {**answers, MAIN_MEMORY: {part: is_main(part) for part in parts}}
    requests = requests_of({"metadata": {"name": ""}, "spec": {"devices": devices}}, classes)
    if any(ask.class_selectors is None for request in requests for ask in request):
        return False
    try:
        return bool(fits(requests, parts, answers))
    except AbortedError:
        return False


def choose(order: Order, idle: ClusterDevices, classes: Mapping[str, Object], answers: Answers) -> Shape:
    """The tightest shape that some node could serve when idle: a template outlives today's load."""
    for name in class_names(order):
        if name not in classes:
            raise InputError(f"the cluster has no DeviceClass {name}; install the chart, or add --offline")
    # Of nodes that differ only by a little memory, the largest stands for all.
    nodes = sorted(idle.local.values(), key=lambda parts: sum(map(_size, parts)))
    kinds = {repr([_likeness(part) for part in parts]): parts for parts in nodes}
    attributes = pairings(kinds.values()) if order.memory or order.hugepages else [NUMA, SOCKET]
    has_other = not all(map(is_main, idle.parts))
    tries = [
        (replace(shape, banks=banks, main_only=has_other and attribute not in (NUMA, SOCKET)), parts)
        for parts in kinds.values()
        for attribute in attributes
        for banks in banks_of(parts, attribute, order.page_size)
        for shape in _shapes(order, parts, attribute)
    ]
    sizes = {size_of(part) for part in idle.parts if part.pool.driver == CPU_DRIVER}
    tries.sort(
        key=lambda one: (attributes.index(one[0].attribute), one[0].groups, one[0].pieces, one[0].uneven)
    )
    for shape, parts in tries:
        if fits_on(order, shape, parts, classes, answers):
            singles = shape.unit == 1 and shape.cpu_class == CPU_DRIVER and sizes != {1}
            return replace(
                shape, least=shape.least if shape.least > min(sizes, default=0) else 0, singles=singles
            )
    raise InputError(
        "no node could serve these amounts in one aligned claim, even when idle; "
        "compare them with `pinfold top -o wide`, or add --offline"
    )


def _size(part: Part) -> int:
    return size_of(part) if part.pool.driver in CAPACITIES else 0


def _likeness(part: Part) -> object:
    size = _size(part) >> (30 if part.name.startswith("memory-") else 0)
    return part.name, size, part.taints, part.pool.flaw, part.scalar(CPU_NODE), part.scalar(MEMORY_HOME)


def _shapes(order: Order, parts: Sequence[Part], attribute: str) -> Iterator[Shape]:
    cpus = [part for part in parts if part.pool.driver == CPU_DRIVER]
    cores = [part for part in cpus if part.scalar("dra.cpu/level") == "core"]
    # A CPU that was cut from a shareable device is whole too, but a count would take its neighbours whole.
    whole = cores or ([] if any(part.shareable for part in cpus) else cpus)
    if order.cpus <= sum(map(size_of, cores or cpus)):
        for unit in sorted(set(map(size_of, whole)), reverse=True) or [0]:
            yield from _shapes_of(order, parts, attribute, unit, _CORES if cores else CPU_DRIVER)


def _shapes_of(
    order: Order, parts: Sequence[Part], attribute: str, unit: int, cpu_class: str
) -> Iterator[Shape]:
    cpus = [part for part in parts if part.pool.driver == CPU_DRIVER]
    units = -(-order.cpus // (unit or 1))
    least = -(-order.cpus // units) if unit and units else 0
    if order.cpus and not unit:
        yield _filling(order, cpus, attribute)
    places = len({part.scalar(attribute) for part in parts} - {None})
    for groups in range(1, max(places, 1) + 1):
        for pieces in range(groups, max(min(units, len(cpus), MOST_DEVICES), 0 if units else groups) + 1):
            if not unit or order.ways or pieces == groups:
                yield Shape(groups, pieces, attribute, cpu_class, unit, least)


def _filling(order: Order, cpus: Sequence[Part], attribute: str) -> Shape:
    """Takes whole devices, largest first: equal pieces cannot fill unequal devices."""
    places: dict[object, list[int]] = {}
    for part in cpus:
        if not untolerated(part.taints, ()):
            places.setdefault(part.scalar(attribute), []).append(size_of(part))
    pieces, left = [], order.cpus
    for group, sizes in enumerate(sorted(places.values(), key=sum, reverse=True)):
        for size in sorted(sizes, reverse=True):
            if left > 0:
                pieces.append((group, min(size, left)))
                left -= size
    if left > 0:
        return Shape(attribute=attribute)
    return Shape(pieces[-1][0] + 1, len(pieces), attribute, uneven=tuple(pieces))


def amounts_of(order: Order, shape: Shape) -> dict[str, int]:
    """What the claim asks for after rounding, by the names that pods request."""
    steps = (
        ("cpu", order.cpus, shape.unit or 1),
        ("memory", order.memory, _MEBIBYTE),
        (order.page_resource, order.hugepages, order.page_size),
    )
    return {resource: -(-amount // step) * step for resource, amount, step in steps if amount}


def pod_fragment(name: str, amounts: Mapping[str, int]) -> dict[str, Any]:
    requests = {resource: exact(amount) for resource, amount in amounts.items()}
    limits = {resource: text for resource, text in requests.items() if resource.startswith("hugepages-")}
    if limits and limits == requests:
        requests["memory"] = "0"  # The API takes hugepages only beside CPU or memory.
    resources = {"claims": [{"name": name}], "requests": requests, "limits": limits}
    return {
        "resourceClaims": [{"name": name, "resourceClaimTemplateName": name}],
        "containers": [{"name": "main", "resources": {key: one for key, one in resources.items() if one}}],
    }
