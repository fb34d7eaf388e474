"""What the cluster's nodes offer, with like devices and like nodes told only once."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

from pinfold.admission.rules.amounts import CPU, MEMORY, WAYS, Object, whole
from pinfold.model.device import (
    CACHE_DRIVER,
    CAPACITIES,
    CPU_DRIVER,
    CPU_NODE,
    ISOLATED_TAINT,
    MEMORY_DRIVER,
    MEMORY_HOME,
    MEMORY_KIND,
)
from pinfold.model.guards import is_guard
from pinfold.model.memory import MemoryKind
from pinfold.model.tuning import QUIET_ATTRIBUTE
from pinfold.slices.stoppers import real_devices

NUMA = "resource.kubernetes.io/numaNode"
SINGLE, GROUP, CORE = "single", "group", "core"
# Hugepages that the kubelet does not know: those grown for a claim, and those added since it started.
ON_DEMAND, UNLISTED = "on-demand", "unlisted"
MEMORY_CLASSES = {
    MEMORY: "dra.memory",
    "hugepages-2Mi": "dra.hugepages-2m",
    "hugepages-1Gi": "dra.hugepages-1g",
}

_FORMS = (SINGLE, GROUP, CORE, "l3", "numa", "socket")
_TRAITS = ("p-core", "e-core", "isolated", "quiet")
_MAPPINGS = ("nodeAllocatableResourceMappings", "nodeAllocatableResources")
_IMPLICIT_RESOURCE = "deviceclass.resource.kubernetes.io/"
_OWN_DRIVER = re.compile(r"""["'](dra\.(?:cpu|memory|cache))["']""")
_ONE_DRIVER = re.compile(r"""device\.driver\s*==\s*["']([^"']+)["']""")
_TOKEN = re.compile(r"""'[^']*'|"[^"]*"|&&|\|\||//|\S""")


@dataclass(frozen=True, slots=True)
class Kind:
    """A device, but for its name."""

    resource: str
    size: int
    form: str = ""  # Of CPUs: single, group, or a partition's level.
    shareable: bool = False
    default: int = 0
    least: int = 0
    step: int = 1
    numa: int | None = None
    traits: frozenset[str] = frozenset()  # Of `_TRAITS`, `external`, and those of hugepages.
    mapped: bool = False  # Whether the node's own accounting sees claims on it.
    in_slice: int = 1  # How many devices its slice has.
    cpu_node: int | None = None  # The NUMA node of the nearest CPUs.
    has_home: bool = False  # Whether it has the attribute MEMORY_HOME.
    is_main: bool = True  # Not CXL or other such memory.

    def charge(self, amount: int | None) -> int:
        """What the scheduler books for a request."""
        if not self.shareable:
            return self.size
        if amount is None:
            return self.default
        return self.least + -(-max(amount - self.least, 0) // self.step) * self.step


# One driver's devices on one node, each kind with its number.
Shape = frozenset[tuple[Kind, int]]


@dataclass(frozen=True, slots=True)
class Offer:
    """One slice."""

    driver: str
    pool: str
    devices: Mapping[str, Kind]
    shape: Shape


@dataclass(frozen=True, slots=True)
class Scope:
    """The devices of one driver that a class can select. An empty field says nothing."""

    driver: str
    resource: str = ""
    form: str = ""
    trait: str = ""
    size: int = 0
    is_exact: bool = True  # If not, a selector that we cannot read narrows it further.

    def holds(self, kind: Kind) -> bool:
        return (
            self.resource in ("", kind.resource)
            and self.form in ("", kind.form)
            and self.size in (0, kind.size)
            and (not self.trait or self.trait in kind.traits)
        )


_CHART_CLASSES = {
    CPU_DRIVER: Scope(CPU_DRIVER, CPU),
    CACHE_DRIVER: Scope(CACHE_DRIVER, WAYS),
    **{f"dra.cpu-{form}": Scope(CPU_DRIVER, CPU, form) for form in _FORMS},
    **{f"dra.cpu-{one}": Scope(CPU_DRIVER, CPU, trait=one) for one in _TRAITS},
    **{name: Scope(MEMORY_DRIVER, resource) for resource, name in MEMORY_CLASSES.items()},
}
_ONLY_RESOURCE = {CPU_DRIVER: CPU, CACHE_DRIVER: WAYS}


@dataclass(frozen=True, slots=True)
class Catalog:
    shapes: Mapping[str, frozenset[Shape]] = field(default_factory=dict)  # By driver.
    pools: Mapping[tuple[str, str], Mapping[str, Kind]] = field(default_factory=dict)  # By driver and pool.
    classes: Mapping[str, Object] = field(default_factory=dict)  # Their specs.

    def kinds(self, driver: str) -> set[Kind]:
        return {kind for shape in self.shapes.get(driver, ()) for kind, _ in shape}

    def scopes(self, class_name: str) -> list[Scope]:
        """Empty for the class of another driver, and for one that does not exist."""
        if class_name in _CHART_CLASSES:
            return [_CHART_CLASSES[class_name]]
        if (spec := self.classes.get(class_name)) is None:
            return []
        text = " && ".join(expressions(spec))
        named = _ONE_DRIVER.findall(text) or _OWN_DRIVER.findall(text) if text else list(CAPACITIES)
        return [
            Scope(driver, _ONLY_RESOURCE.get(driver, ""), is_exact=False)
            for driver in CAPACITIES
            if driver in named
        ]

    def sure_scope(self, class_name: str) -> Scope | None:
        """None unless the class can select only the devices of one of our drivers."""
        if class_name in _CHART_CLASSES:
            return _CHART_CLASSES[class_name]
        for test in conditions(self.classes.get(class_name) or {}):
            if (match := _ONE_DRIVER.fullmatch(test)) and (driver := match[1]) in CAPACITIES:
                return Scope(driver, _ONLY_RESOURCE.get(driver, ""), is_exact=False)
        return None

    def class_behind(self, resource: str) -> str | None:
        """The class that serves an extended resource."""
        if resource.startswith(_IMPLICIT_RESOURCE):
            return resource.removeprefix(_IMPLICIT_RESOURCE)
        serving = (
            name for name, spec in self.classes.items() if spec.get("extendedResourceName") == resource
        )
        return next(serving, None)


def expressions(selecting: Object) -> list[str]:
    return [(one.get("cel") or {}).get("expression", "") for one in selecting.get("selectors") or ()]


def conditions(selecting: Object) -> list[str]:
    """Tests that every selected device passes: the operands of each selector's outermost `&&`."""
    found = []
    for expression in expressions(selecting):
        tests, depth = [""], 0
        for token in _TOKEN.findall(expression):
            depth += (token in "([{") - (token in ")]}")
            if token == "//" or (token in ("||", ":") and not depth):
                break
            if token == "&&" and not depth:
                tests.append("")
            else:
                tests[-1] += token
        else:
            found += tests
    return found


def catalog_of(offers: Iterable[Offer], classes: Mapping[str, Object]) -> Catalog:
    pools: dict[tuple[str, str], dict[str, Kind]] = {}
    parts: dict[tuple[str, str], list[Shape]] = {}
    for offer in offers:
        if offer.devices:
            pools.setdefault((offer.driver, offer.pool), {}).update(offer.devices)
            parts.setdefault((offer.driver, offer.pool), []).append(offer.shape)
    shapes: dict[str, set[Shape]] = {}
    # Like nodes are many, so each is added up only once.
    for driver, slices in {(driver, tuple(slices)) for (driver, _), slices in parts.items()}:
        numbers = sum((Counter(dict(one)) for one in slices), Counter[Kind]())
        shapes.setdefault(driver, set()).add(frozenset(numbers.items()))
    return Catalog({driver: frozenset(found) for driver, found in shapes.items()}, pools, classes)


def read_offer(spec: Object) -> Offer | None:
    """None for the slice of another driver."""
    if (driver := spec["driver"]) not in CAPACITIES:
        return None
    devices = real_devices(spec)
    kinds = {device["name"]: _kind(driver, device, len(devices)) for device in devices}
    shared = {kind: kind for kind in kinds.values()}  # Hundreds of single CPUs then cost one object.
    by_name = {name: shared[kind] for name, kind in kinds.items()}
    return Offer(driver, spec["pool"]["name"], by_name, frozenset(Counter(by_name.values()).items()))


def _kind(driver: str, device: Object, in_slice: int) -> Kind:
    values = {name: next(iter(one.values()), None) for name, one in (device.get("attributes") or {}).items()}
    capacity = (device.get("capacity") or {}).get(CAPACITIES[driver]) or {}
    form, traits = "", set()
    if driver == CPU_DRIVER:
        resource, offered = CPU, values.get("dra.cpu/numCPUs")
        form = str(values.get("dra.cpu/level") or (GROUP if offered or capacity else SINGLE))
        traits.add(str(values.get("dra.cpu/coreType", "")))
        if any(taint["key"] == ISOLATED_TAINT.key for taint in device.get("taints") or ()):
            traits.add("isolated")
        if values.get(QUIET_ATTRIBUTE):
            traits.add("quiet")
        if "dra.cpu/cpuIDs" in values:
            traits.add("external")
    elif driver == MEMORY_DRIVER:
        page_size = values.get("resource.kubernetes.io/pageSize")
        resource = f"hugepages-{page_size}" if page_size else MEMORY
        if values.get("dra.memory/onDemand"):
            traits.add(ON_DEMAND)
        elif values.get("dra.memory/allocatable") is False:
            traits.add(UNLISTED)
    else:
        resource = WAYS
    size = whole(capacity.get("value", 1))
    policy = capacity.get("requestPolicy") or {}
    valid = policy.get("validRange") or {}
    default = whole(policy.get("default", size))
    numa, cpu_node = values.get(NUMA), values.get(CPU_NODE)
    return Kind(
        resource,
        size,
        form,
        shareable=bool(device.get("allowMultipleAllocations")),
        default=default,
        least=whole(valid.get("min", default if policy.get("validValues") else 0)),
        step=max(whole(valid.get("step", 1)), 1),
        numa=numa if isinstance(numa, int) else None,
        traits=frozenset(traits),
        mapped=any(device.get(name) for name in _MAPPINGS),
        in_slice=in_slice,
        cpu_node=cpu_node if isinstance(cpu_node, int) else None,
        has_home=MEMORY_HOME in values,
        is_main=values.get(MEMORY_KIND, MemoryKind.DRAM) == MemoryKind.DRAM,
    )


# A selector that reads a missing attribute fails the pod, so each has a fallback.
_CPU = 'device.attributes["dra.cpu"]'
SINGLES = f"{_CPU}.?numCPUs.orValue(0) == 0"
GROUPS = (
    f'{_CPU}.?numCPUs.orValue(0) > 0 && {_CPU}.?level.orValue("") == "" && {_CPU}.?cpuIDs.orValue("") == ""'
)
_CORES = f'{_CPU}.?level.orValue("") == "core" && {_CPU}.?numCPUs.orValue(0) == '
_ON_NUMA = 'device.attributes["resource.kubernetes.io"].?numaNode.orValue(-1) == '


def on_numa(node: int) -> str:
    return f"{_ON_NUMA}{node}"


def cores_of(threads: int) -> str:
    return f"{_CORES}{threads}"


def narrowed(scope: Scope, expression: str) -> Scope:
    if is_guard(expression):  # Admission adds these to a claim, which must cost what its template does.
        return scope
    if not scope.form:
        if expression in (SINGLES, GROUPS):
            return replace(scope, form=SINGLE if expression == SINGLES else GROUP)
        if match := re.fullmatch(re.escape(_CORES) + "([1-9][0-9]?)", expression):
            return replace(scope, form=CORE, size=int(match[1]))
    return replace(scope, is_exact=False)
