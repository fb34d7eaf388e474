"""Writes the claims for a PinRequest, so that they fit the nodes that the cluster has.

It is cut into as few parts as those nodes need. Each part is a request of its own, with an alternative
for each device mode, and its share of the memory. A `count` of shares would need that many different
devices on Kubernetes 1.36, and never fits on 1.34.

The name of a claim's template spells all that was decided, as in `pinfold-cpu48-cut2x1-group`. So the spec
follows from the stored pod alone, and no name gives a spec that is not written here.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

from pinfold.admission.rules.amounts import CPU, Object, RefusedError, spell
from pinfold.admission.rules.catalog import (
    CORE,
    GROUP,
    GROUPS,
    MEMORY_CLASSES,
    SINGLE,
    SINGLES,
    Catalog,
    Shape,
    cores_of,
    on_numa,
)
from pinfold.admission.rules.pairing import ATTRIBUTES, Pairing, holds, pairing_word
from pinfold.admission.rules.pin_request import MEMORY_KEY, PinRequest
from pinfold.model.device import CPU_CAPACITY, CPU_DRIVER, MAIN_MEMORY, MEMORY_DRIVER

_MOST_DEVICES = 32  # In one claim.
_MOST_ALTERNATIVES = 8
_MOST_PARTS = 64
_GRAINS = {"memory": 1 << 20, "hugepages-2Mi": 2 << 20, "hugepages-1Gi": 1 << 30}
_MEMORY_WORDS = {"memory": "mem", "hugepages-2Mi": "2m", "hugepages-1Gi": "1g"}  # Each counts its grains.
_NUMBER, _WAY = "[1-9][0-9]{0,11}", f"(?:{GROUP}|{SINGLE}|{CORE}[1-9][0-9]?)"
TEMPLATE_NAME = re.compile(
    rf"pinfold-cpu(?P<cpus>{_NUMBER})(?:-cut(?P<parts>{_NUMBER})x(?P<unit>{_NUMBER}))?"
    + "".join(rf"(?:-{word}(?P<_{word}>{_NUMBER}))?" for word in _MEMORY_WORDS.values())
    + rf"-(?P<ways>{_WAY}(?:\.{_WAY}){{0,7}})(?:-numa(?P<numa>[0-9]{{1,4}}(?:\.[0-9]{{1,4}}){{0,7}}))?"
    + "(?:-(?P<pairing>near|home)(?P<pieces>[1-9][0-9]?))?"
    + "(?:-claim(?P<claim>[1-9][0-9]?))?"
)


@dataclass(frozen=True, slots=True)
class _Way:
    """One way to ask for CPUs."""

    form: str
    threads: int = 1  # Of each core, in partitioned mode.

    def devices(self, cpus: int) -> int:
        return 1 if self.form == GROUP else -(-cpus // self.threads)

    def ask(self, cpus: int, numa: int | None = None) -> Object:
        expression = {GROUP: GROUPS, SINGLE: SINGLES}.get(self.form)
        tests = [expression or cores_of(self.threads)]
        if numa is not None:
            tests.append(on_numa(numa))
        ask = {"deviceClassName": CPU_DRIVER, "selectors": [{"cel": {"expression": one}} for one in tests]}
        if self.form == GROUP:
            return ask | {"capacity": {"requests": {CPU_CAPACITY: str(cpus)}}}
        return ask | {"count": self.devices(cpus)}


@dataclass(frozen=True, slots=True)
class _Room:
    """What an idle node has for one way of asking."""

    way: _Way
    bins: tuple[int, ...]  # A part must lie within one.
    grain: int
    is_divisible: bool = True

    def holds(self, parts: Sequence[int]) -> bool:
        if self.is_divisible:
            return _packs([-(-cpus // self.grain) * self.grain for cpus in parts], self.bins)
        return len(parts) <= sum(size >= parts[0] for size in self.bins)


def _packs(parts: Sequence[int], bins: Sequence[int]) -> bool:
    """Fills each bin as far as it can. `parts` are nearly equal and largest first, so two sizes will do."""
    large, small = parts[0], max((part for part in parts if 0 < part < parts[0]), default=parts[0])
    larges = parts.count(large)
    smalls = sum(0 < part < large for part in parts)
    for size in bins:
        fills = ((n, min(smalls, (size - n * large) // small)) for n in range(min(larges, size // large) + 1))
        taken = max(fills, key=lambda fill: (fill[0] * large + fill[1] * small, fill[0]))
        larges, smalls = larges - taken[0], smalls - taken[1]
    return not larges and not smalls


@dataclass(frozen=True, slots=True)
class Written:
    templates: list[tuple[str, Object]]  # The name and the spec of each claim.
    warnings: list[str]


def write_claims(wanted: PinRequest, catalog: Catalog) -> Written:
    shapes = catalog.shapes.get(CPU_DRIVER, frozenset())
    rooms = {room for shape in shapes for room in _rooms(shape, by_numa=bool(wanted.memory))}
    if shapes and not rooms:
        raise RefusedError(
            "no node can serve it: each has allocator: external, only isolated CPUs, or for local memory "
            f"devices that span NUMA nodes; set groupBy: numanode, or the annotation {MEMORY_KEY}: any"
        )
    ways = sorted({room.way for room in rooms}, key=lambda way: (way.form != GROUP, way.threads, way.form))
    ways = ways[:_MOST_ALTERNATIVES] or [_Way(GROUP), _Way(SINGLE)]
    parts, unit = _cut(wanted, ways, rooms, catalog)
    warnings = []
    if not any(room.holds(parts) for room in rooms):
        most = max((sum(room.bins) for room in rooms), default=0)
        warnings.append(
            f"no node has room for {wanted.cpus} CPUs; the largest offers {most}, so the pod waits"
        )
    elif any(not room.is_divisible for room in rooms):
        warnings.append("without the gate DRAConsumableCapacity it gets whole devices")
    if (pairing := _pairing(wanted, parts, ways, catalog)) is None:
        pairing = Pairing(pairing_word(catalog))
        amounts = ", ".join(f"{spell(name, size)} of {name}" for name, size in wanted.memory.items())
        warnings.append(f"no node offers {amounts} beside those CPUs, so the pod waits")
    cores = (kind for kind in catalog.kinds(CPU_DRIVER) if kind.form == CORE and wanted.memory)
    numa_nodes = sorted({kind.numa for kind in cores if kind.numa is not None and 0 <= kind.numa <= 9999})
    if len(numa_nodes) > _MOST_ALTERNATIVES:
        numa_nodes = []
    name = _name(wanted, len(parts), unit, ways, numa_nodes) + pairing.suffix
    if not TEMPLATE_NAME.fullmatch(name):
        raise RefusedError("an amount is beyond any machine; ask for less")
    specs = enumerate(_specs(wanted, parts, ways, numa_nodes, pairing))
    return Written([(f"{name}-claim{index}" if index else name, spec) for index, spec in specs], warnings)


def _name(wanted: PinRequest, parts: int, unit: int, ways: list[_Way], numa_nodes: list[int]) -> str:
    words = [f"pinfold-cpu{wanted.cpus}", *([f"cut{parts}x{unit}"] if parts > 1 else [])]
    words += [
        f"{word}{max(wanted.memory[resource] // _GRAINS[resource], 1)}"
        for resource, word in _MEMORY_WORDS.items()
        if resource in wanted.memory
    ]
    words.append(".".join(f"{CORE}{way.threads}" if way.form == CORE else way.form for way in ways))
    return "-".join([*words, *([f"numa{'.'.join(map(str, numa_nodes))}"] if numa_nodes else [])])


def named_claim(template: str) -> Object | None:
    """The spec that a template's name stands for, if any. A pod's author can write any name."""
    if (match := TEMPLATE_NAME.fullmatch(template)) is None:
        return None
    cpus, number, unit = (int(match[one] or 1) for one in ("cpus", "parts", "unit"))
    memory = {
        resource: int(grains) * _GRAINS[resource]
        for resource, word in _MEMORY_WORDS.items()
        if (grains := match[f"_{word}"])
    }
    ways = [
        _Way(CORE, int(word.removeprefix(CORE))) if word.startswith(CORE) else _Way(word)
        for word in match["ways"].split(".")
    ]
    if number > min(-(-cpus // unit), _MOST_PARTS):
        return None
    parts = _even(cpus, number, unit)
    pairing = Pairing(match["pairing"] or "", int(match["pieces"] or 1))
    if any(way.devices(parts[0]) > _MOST_DEVICES - len(memory) * pairing.pieces for way in ways):
        return None
    numa_nodes = [int(one) for one in match["numa"].split(".")] if match["numa"] else []
    specs = _specs(PinRequest(cpus, memory), parts, ways, numa_nodes, pairing)
    return next(islice(specs, int(match["claim"] or 0), None), None)


def _rooms(shape: Shape, by_numa: bool) -> Iterator[_Room]:
    usable = [
        (kind, number)
        for kind, number in shape
        if kind.size and not kind.traits & {"isolated", "external"} and (kind.numa is not None or not by_numa)
    ]
    if groups := [kind for kind, number in usable for _ in range(number) if kind.form == GROUP]:
        grain = max(kind.step for kind in groups)
        sizes = tuple(sorted(kind.size for kind in groups))
        yield _Room(_Way(GROUP), sizes, grain, all(kind.shareable for kind in groups))
    bins: dict[_Way, Counter[int | None]] = {}
    for kind, number in usable:
        # One node's absurd core must not leave every pod without a name for its template.
        if kind.size <= {SINGLE: 1, CORE: 99}.get(kind.form, 0):
            way = _Way(kind.form, kind.size)
            bins.setdefault(way, Counter())[kind.numa if by_numa else None] += kind.size * number
    for way, found in bins.items():
        yield _Room(way, tuple(sorted(found.values())), way.threads)


def _cut(wanted: PinRequest, ways: list[_Way], rooms: set[_Room], catalog: Catalog) -> tuple[list[int], int]:
    """The fewest parts that fit the most kinds of node, and the unit in which they are cut."""
    grain = max((room.grain for room in rooms), default=1)
    most_devices = min([_MOST_DEVICES - len(wanted.memory), *_slice_limits(catalog)])
    memory = _memory_bins(wanted, catalog)
    options = [
        (parts, unit)
        for unit in dict.fromkeys((grain, 1))
        for number in range(1, min(-(-wanted.cpus // unit), _MOST_PARTS) + 1)
        if (parts := _even(wanted.cpus, number, unit))
        and all(way.devices(parts[0]) <= most_devices for way in ways)
    ]
    if not options:
        raise RefusedError(
            f"{wanted.cpus} CPUs are more than {_MOST_PARTS} requests of {most_devices} devices; "
            "ask for fewer"
        )
    large_enough = [room for room in rooms if sum(room.bins) >= wanted.cpus]
    best, best_score = options[0], (False, 0)
    for parts, unit in options:
        score = _memory_fits(wanted, len(parts), memory), sum(room.holds(parts) for room in large_enough)
        if score > best_score:
            best, best_score = (parts, unit), score
        if score == (bool(memory) or not wanted.memory, len(large_enough)):
            break
    return best


def _slice_limits(catalog: Catalog) -> Iterator[int]:
    """On 1.34 a request's count must not run past the end of a slice."""
    for shape in catalog.shapes.get(CPU_DRIVER, ()):
        in_pool = sum(number for _, number in shape)
        yield from (kind.in_slice for kind, _ in shape if kind.form != GROUP and kind.in_slice < in_pool)


def _pairing(wanted: PinRequest, parts: list[int], ways: list[_Way], catalog: Catalog) -> Pairing | None:
    """With the fewest requests for memory. None if no node has that memory beside the CPUs."""
    if not wanted.memory:
        return Pairing()
    word = pairing_word(catalog)
    if _memory_fits(wanted, len(parts), _memory_bins(wanted, catalog)):
        return Pairing(word)
    shares = _memory_shares(wanted, len(parts))
    most = (_MOST_DEVICES - max(way.devices(parts[0]) for way in ways)) // len(shares) if word else 1
    for number in range(2, most + 1):
        pieces = {name: _pieces(name, sizes[0], number) for name, sizes in shares.items()}
        if any(holds(shape, pieces, len(parts)) for shape in catalog.shapes[MEMORY_DRIVER]):
            return Pairing(word, number)
    return None


def _pieces(resource: str, size: int, number: int) -> list[int]:
    return [piece for piece in _even(size, number, _GRAINS[resource]) if piece]


def _memory_bins(wanted: PinRequest, catalog: Catalog) -> list[dict[str, list[int]]]:
    """For each kind of node that has enough in all, the sizes of its main memory's devices by resource."""
    if not wanted.memory:
        return []
    nodes = (
        {
            name: sorted(kind.size for kind, _ in shape if kind.resource == name and kind.is_main)
            for name in wanted.memory
        }
        for shape in catalog.shapes.get(MEMORY_DRIVER, ())
    )
    return [one for one in nodes if all(sum(one[name]) >= size for name, size in wanted.memory.items())]


def _memory_fits(wanted: PinRequest, parts: int, nodes: list[dict[str, list[int]]]) -> bool:
    shares = _memory_shares(wanted, parts)
    return not shares or any(all(_packs(shares[name], one[name]) for name in shares) for one in nodes)


def _memory_shares(wanted: PinRequest, parts: int) -> dict[str, list[int]]:
    """Rounded down, or the claim would exceed the container's request."""
    return {
        name: _even(max(size // _GRAINS[name], 1) * _GRAINS[name], parts, _GRAINS[name])
        for name, size in wanted.memory.items()
    }


def _even(amount: int, number: int, unit: int) -> list[int]:
    """Largest first. Only the last is not whole units, so that rounding happens once."""
    each, more = divmod(-(-amount // unit), number)
    parts = [(each + (index < more)) * unit for index in range(number)]
    parts[-1] -= sum(parts) - amount
    return parts


def _specs(
    wanted: PinRequest, parts: list[int], ways: list[_Way], numa_nodes: list[int], pairing: Pairing
) -> Iterator[Object]:
    shares = _memory_shares(wanted, len(parts))
    requests: list[Object] = []
    constraints: list[Object] = []
    devices = 0
    for index, cpus in enumerate(parts):
        own = [_cpu_request(f"{CPU}-{index}", cpus, ways, numa_nodes)]
        own += [
            _memory_request(resource, index * pairing.pieces + offset, piece, main_only=bool(pairing.word))
            for resource, one in shares.items()
            for offset, piece in enumerate(_pieces(resource, one[index], pairing.pieces))
        ]
        needed = max(way.devices(cpus) for way in ways) + len(own) - 1
        if devices + needed > _MOST_DEVICES:
            yield _spec(requests, constraints)
            requests, constraints, devices = [], [], 0
        devices += needed
        requests += own
        if len(own) > 1:
            constraints.append(
                {"matchAttribute": ATTRIBUTES[pairing.word], "requests": [one["name"] for one in own]}
            )
    yield _spec(requests, constraints)


def _cpu_request(name: str, cpus: int, ways: list[_Way], numa_nodes: list[int]) -> Object:
    # Exact fits first, and then the widest cores.
    ranked = sorted(ways, key=lambda way: (cpus % way.threads > 0, way.form != GROUP, -way.threads))
    # The scheduler loses the counters of a core that fails a constraint, and then finds no others.
    # With an alternative for each NUMA node, a selector turns such cores away first.
    places: Sequence[int | None] = numa_nodes or (None,)
    asks = [way.ask(cpus, numa) for way in ranked for numa in (places if way.form == CORE else (None,))]
    if len(asks) > _MOST_ALTERNATIVES:
        asks = [way.ask(cpus) for way in ranked]
    if len(asks) == 1:
        return {"name": name, "exactly": asks[0]}
    choices = [{"name": f"choice-{index}", **ask} for index, ask in enumerate(asks)]
    return {"name": name, "firstAvailable": choices}


def _memory_request(resource: str, index: int, size: int, *, main_only: bool) -> Object:
    capacity = {"requests": {"size": spell(resource, size)}}
    exactly: Object = {"deviceClassName": MEMORY_CLASSES[resource], "capacity": capacity}
    if main_only:  # The attribute would also admit the CXL memory beside the CPUs.
        exactly["selectors"] = [{"cel": {"expression": MAIN_MEMORY}}]
    return {"name": f"{resource.lower()}-{index}", "exactly": exactly}


def _spec(requests: list[Object], constraints: list[Object]) -> Object:
    return {"devices": {"requests": requests, **({"constraints": constraints} if constraints else {})}}
