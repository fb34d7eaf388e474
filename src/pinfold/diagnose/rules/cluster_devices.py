"""The cluster's devices as the scheduler sees them, with what allocated claims have taken."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

from pinfold.diagnose.rules.amounts import Amount, amount
from pinfold.diagnose.rules.matching import Object, dig, name_of, selects
from pinfold.slices.stoppers import real_devices

CounterKey = tuple[str, str]  # The set, and the counter in it.
Values = frozenset[tuple[str, object]]  # Each with its type: 1 is not "1".


@dataclass(eq=False, slots=True)
class Pool:
    driver: str
    name: str
    flaw: str = ""  # Why the scheduler allocates nothing from it.
    left: dict[CounterKey, Amount] = field(default_factory=dict)
    parts: list["Part"] = field(default_factory=list)


@dataclass(eq=False, slots=True)
class Part:
    """One device."""

    pool: Pool
    spec: Object
    place: Object  # Whichever of the slice and the device names the nodes.
    taints: Sequence[Object]
    draws: dict[CounterKey, Amount]
    stop: int | None = None  # Where stoppers follow it: it can only be among this many first of a request.
    taken: bool = False  # Wholly, by one claim.
    used: dict[str, Amount] = field(default_factory=dict)  # By shares.
    holders: list[str] = field(default_factory=list)

    @property
    def name(self) -> str:
        return str(self.spec["name"])

    @property
    def shareable(self) -> bool:
        return bool(self.spec.get("allowMultipleAllocations"))

    @property
    def capacity(self) -> Object:
        return self.spec.get("capacity") or {}

    def can_follow(self, others: int) -> bool:
        """Whether one request can take it after that many other devices."""
        return self.stop is None or others < self.stop

    def free(self, capacity: str) -> Amount:
        return 0 if self.taken else amount(self.capacity[capacity]["value"]) - self.used.get(capacity, 0)

    def scalar(self, attribute: str) -> object:
        value = next(iter(self._attribute(attribute).values()), None)
        return None if isinstance(value, list) else value

    def values(self, attribute: str) -> Values:
        return frozenset(
            (kind.removesuffix("s"), one)
            for kind, value in self._attribute(attribute).items()
            for one in (value if isinstance(value, list) else [value])
        )

    def _attribute(self, name: str) -> Object:
        attributes = self.spec.get("attributes") or {}
        return attributes.get(name) or attributes.get(name.removeprefix(f"{self.pool.driver}/")) or {}

    @property
    def counters_spent(self) -> bool:
        """A shareable device draws once, for its first share."""
        if not self.draws or (self.holders and not self.taken):
            return False
        return any(self.pool.left.get(key, 0) < drawn for key, drawn in self.draws.items())


class Booking(NamedTuple):
    """One result of an allocated claim."""

    claim: str  # As `namespace/name`.
    part: Part
    result: Object


def results_of(claim: Object) -> list[Object]:
    return dig(claim, "status", "allocation", "devices", "results") or []


def node_of(claim: Object) -> str:
    """The one node that an allocated claim is bound to, if there is one."""
    terms = dig(claim, "status", "allocation", "nodeSelector", "nodeSelectorTerms") or [{}]
    fields = terms[0].get("matchFields") or [{}]
    return str((fields[0].get("values") or [""])[0])


class ClusterDevices:
    def __init__(self, slices: Iterable[Object], claims: Iterable[Object], rules: Sequence[Object]) -> None:
        """`rules` are DeviceTaintRules."""
        grouped: dict[tuple[str, str], list[Object]] = {}
        for one in sorted(slices, key=lambda one: one["metadata"]["name"]):
            grouped.setdefault((one["spec"]["driver"], one["spec"]["pool"]["name"]), []).append(one["spec"])
        pools = [_pool(*key, specs, rules) for key, specs in sorted(grouped.items())]
        # The scheduler's order: pools whose devices make a pod wait come last.
        pools.sort(key=lambda pool: any(part.spec.get("bindingConditions") for part in pool.parts))
        self.parts = [part for pool in pools for part in pool.parts]
        self.by_id = {(part.pool.driver, part.pool.name, part.name): part for part in self.parts}
        self._rank = {pool: rank for rank, pool in enumerate(pools)}
        self.local: dict[str, list[Part]] = {}
        self._roaming: list[Part] = []
        for part in self.parts:
            node = part.place.get("nodeName")
            (self.local.setdefault(node, []) if node else self._roaming).append(part)
        self.bookings: dict[str, list[Booking]] = {}  # By claim.
        self.strays: list[tuple[Object, Object]] = []  # Claims and their results whose device is gone.
        for claim in claims:
            self._book(claim)

    def on(self, node: Object) -> list[Part]:
        own = self.local.get(node["metadata"]["name"], [])
        reached = [
            part
            for part in self._roaming
            if part.place.get("allNodes") or selects(part.place.get("nodeSelector") or {}, node)
        ]
        return sorted(own + reached, key=lambda part: self._rank[part.pool]) if reached else own

    def _book(self, claim: Object) -> None:
        name = name_of(claim)
        for result in results_of(claim):
            if result.get("adminAccess"):
                continue
            if part := self.by_id.get((result["driver"], result["pool"], result["device"])):
                self.bookings.setdefault(name, []).append(Booking(name, part, result))
                _take(name, part, result)
            else:
                self.strays.append((claim, result))


@contextmanager
def released(bookings: Sequence[Booking]) -> Iterator[None]:
    """Within the block, the devices are as if these had never been booked."""
    for one in bookings:
        _give_back(*one)
    try:
        yield
    finally:
        for one in bookings:
            _take(*one)


def _take(claim: str, part: Part, result: Object) -> None:
    _count(part, result, 1)
    part.holders.append(claim)


def _give_back(claim: str, part: Part, result: Object) -> None:
    part.holders.remove(claim)
    _count(part, result, -1)


def _count(part: Part, result: Object, sign: int) -> None:
    if not part.holders:
        for key, drawn in part.draws.items():
            part.pool.left[key] = part.pool.left.get(key, 0) - sign * drawn
    if not result.get("shareID"):
        part.taken = sign > 0 or bool(part.holders)
    for name, value in (result.get("consumedCapacity") or {}).items():
        part.used[name] = part.used.get(name, 0) + sign * amount(value)


def _pool(driver: str, name: str, specs: list[Object], rules: Sequence[Object]) -> Pool:
    newest = max(spec["pool"]["generation"] for spec in specs)
    specs = [spec for spec in specs if spec["pool"]["generation"] == newest]
    pool = Pool(driver, name)
    sets = [one for spec in specs for one in spec.get("sharedCounters") or ()]
    pool.left = dict(_counters(sets, "name"))
    for spec in specs:
        devices = real_devices(spec)
        stop = len(devices) if len(devices) < len(spec.get("devices") or ()) else None
        for device in devices:
            taints = device.get("taints") or ()
            if rules:
                taints = [*taints, *_ruled(rules, {"driver": driver, "pool": name, "device": device["name"]})]
            draws = dict(_counters(device.get("consumesCounters") or (), "counterSet"))
            place = device if spec.get("perDeviceNodeSelection") else spec
            pool.parts.append(Part(pool, device, place, taints, draws, stop))
    if len(specs) != (announced := specs[0]["pool"]["resourceSliceCount"]):
        pool.flaw = f"has {len(specs)} of its {announced} slices"
    elif len({part.name for part in pool.parts}) < len(pool.parts):
        pool.flaw = "names a device twice"
    elif len({one["name"] for one in sets}) < len(sets):
        pool.flaw = "names a counter set twice"
    elif any(key not in pool.left for part in pool.parts for key in part.draws):
        pool.flaw = "draws on a counter that it lacks"
    return pool


def _counters(sets: Iterable[Object], label: str) -> Iterator[tuple[CounterKey, Amount]]:
    for one in sets:
        for name, counter in (one.get("counters") or {}).items():
            yield (one[label], name), amount(counter["value"])


def _ruled(rules: Sequence[Object], device: dict[str, str]) -> Iterator[Object]:
    for rule in rules:
        selector = rule["spec"].get("deviceSelector")
        if selector is not None and all(selector.get(key, value) == value for key, value in device.items()):
            yield rule["spec"]["taint"]
