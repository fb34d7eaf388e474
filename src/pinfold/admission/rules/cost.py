"""The most and the least that a claim can take, whichever node and alternative the scheduler chooses."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import reduce

from pinfold.admission.rules.amounts import (
    CPU,
    MEMORY,
    WAYS,
    Amounts,
    Object,
    added,
    largest,
    smallest,
    whole,
)
from pinfold.admission.rules.catalog import (
    GROUP,
    NUMA,
    ON_DEMAND,
    SINGLE,
    UNLISTED,
    Catalog,
    Kind,
    Scope,
    conditions,
    expressions,
    narrowed,
)
from pinfold.model.device import CAPACITIES, L3_LIST, MEMORY_HOME, NUMA_LIST, OFFLINE
from pinfold.model.errors import InputError

# A partition shares these with every smaller one inside it.
_PLACES = (
    NUMA,
    NUMA_LIST,
    L3_LIST,
    MEMORY_HOME,
    "dra.net/numaNode",
    "dra.cpu/numaNodeID",
    "dra.cpu/cacheL3ID",
    "dra.cpu/socketID",
)
_ON_DEMAND = re.compile(
    r"""(!?)device\.attributes\[["']dra\.memory["']]\.\??onDemand(?:\.orValue\(\w+\))?(?:==(true|false))?"""
)
_ONLY_OFFLINE = re.compile(r"""has\(device\.attributes\[["']offline\.pinfold\.dev["']]\.\w+\)""")


@dataclass(frozen=True, slots=True)
class Cost:
    amounts: Amounts = field(default_factory=dict)
    # By resource, a request that takes whole devices of which no node has one to go by.
    unknown: Mapping[str, str] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self.amounts or self.unknown)

    def has(self, resource: str) -> bool:
        return resource in self.amounts or resource in self.unknown


def total(costs: Iterable[Cost]) -> Cost:
    parts = list(costs)
    return Cost(added(one.amounts for one in parts), _unknown(parts))


def _worst(costs: Iterable[Cost]) -> Cost:
    parts = list(costs)
    return Cost(largest(one.amounts for one in parts), _unknown(parts))


def _unknown(costs: list[Cost]) -> dict[str, str]:
    return {resource: request for one in costs for resource, request in one.unknown.items()}


def spec_cost(spec: Object, catalog: Catalog, *, unmapped_only: bool = False) -> Cost:
    """With `unmapped_only`, what the nodes' own accounting would miss."""
    return total(
        _worst(_ask_cost(request["name"], ask, spec, catalog, unmapped_only) for ask in alternatives(request))
        for request in (spec.get("devices") or {}).get("requests") or ()
    )


def alternatives(request: Object) -> list[Object]:
    return [request["exactly"]] if request.get("exactly") else request.get("firstAvailable") or []


def allocated(claim: Object, catalog: Catalog) -> Amounts:
    results = (((claim.get("status") or {}).get("allocation") or {}).get("devices") or {}).get("results")
    taken = []
    for result in results or ():
        kind = catalog.pools.get((result["driver"], result["pool"]), {}).get(result["device"])
        if kind and not result.get("adminAccess"):
            share = (result.get("consumedCapacity") or {}).get(CAPACITIES[result["driver"]], kind.size)
            taken.append({kind.resource: whole(share)})
    return added(taken)


def charges(claims: Iterable[Object], catalog: Catalog) -> dict[str, Amounts]:
    """By UID. Not just what each holds: once released, it can be allocated with another alternative."""
    by_spec: dict[str, Amounts] = {}  # Most claims come from a few templates.
    found = {}
    for claim in claims:
        if (key := repr(claim["spec"])) not in by_spec:
            try:
                by_spec[key] = spec_cost(claim["spec"], catalog).amounts
            except InputError:  # An amount too large to read is too large to allocate.
                by_spec[key] = {}
        found[claim["metadata"]["uid"]] = largest([by_spec[key], allocated(claim, catalog)])
    return found


def _is_steered(name: str, spec: Object) -> bool:
    """Whether a constraint can turn a request away from the smallest partitions."""
    return any(
        (one.get("matchAttribute") or one.get("distinctAttribute")) not in _PLACES
        and name in [each.partition("/")[0] for each in one.get("requests") or [name]]
        for one in spec["devices"].get("constraints") or ()
    )


def _ask_cost(name: str, ask: Object, spec: Object, catalog: Catalog, unmapped_only: bool) -> Cost:
    if ask.get("adminAccess"):
        return Cost()
    scopes = (reduce(narrowed, expressions(ask), one) for one in catalog.scopes(ask["deviceClassName"]))
    if _is_steered(name, spec):
        scopes = (replace(one, is_exact=False) for one in scopes)
    return _worst(_scope_cost(name, ask, scope, catalog, unmapped_only) for scope in scopes)


def _scope_cost(name: str, ask: Object, scope: Scope, catalog: Catalog, unmapped_only: bool) -> Cost:
    amount, count = _amount(ask, scope), _count(ask)
    found, is_offered = [], False
    for shape in catalog.shapes.get(scope.driver, ()):
        fitting = {kind: number for kind, number in shape if scope.holds(kind) and _takes(kind, amount)}
        is_offered |= bool(fitting)
        counted = {kind: number for kind, number in fitting.items() if not (unmapped_only and kind.mapped)}
        if count is None:
            found.append(added({kind.resource: kind.charge(amount) * n} for kind, n in counted.items()))
        else:
            kinds = _first_level(counted) if scope.is_exact and count == 1 else counted
            found += [{kind.resource: kind.charge(amount) * count} for kind in kinds]
    if is_offered:
        return Cost(largest(found))
    # No node can serve it now, but one may join.
    resource = scope.resource or MEMORY
    each = scope.size or (1 if scope.form == SINGLE else amount)
    return Cost({resource: each * count}) if each and count else Cost(unknown={resource: name})


def _amount(ask: Object, scope: Scope) -> int | None:
    named = ((ask.get("capacity") or {}).get("requests") or {}).get(CAPACITIES[scope.driver])
    return None if named is None else max(whole(named), 1)


def _count(ask: Object) -> int | None:
    """None for all."""
    return None if ask.get("allocationMode") == "All" else max(ask.get("count") or 1, 1)


def _takes(kind: Kind, amount: int | None) -> bool:
    """A single CPU has no capacity, so a request that names one passes it by."""
    return amount is None or (kind.form != SINGLE and amount <= kind.size)


def _first_level(kinds: Iterable[Kind]) -> Iterator[Kind]:
    """Of partitions the scheduler takes the smallest level that fits: a larger is free only if that is."""
    levels: dict[str, list[Kind]] = {}
    for kind in kinds:
        if kind.form in ("", SINGLE, GROUP):
            yield kind
        else:
            levels.setdefault(kind.form, []).append(kind)
    yield from min(levels.values(), key=lambda level: max(kind.size for kind in level), default=[])


def least_cost(request: Object, catalog: Catalog) -> Amounts:
    """What one request of a claim is sure to take unseen by its node, by the names that pods request."""
    return smallest(amounts for ask in alternatives(request) for amounts in _outcomes(ask, catalog))


def _outcomes(ask: Object, catalog: Catalog) -> list[Amounts]:
    scope = catalog.sure_scope(ask["deviceClassName"])
    if scope is None or scope.resource == WAYS or ask.get("adminAccess"):
        return [{}]
    if scope.resource == CPU and _tests_a_drain(ask, catalog):
        return [{}]
    scope = reduce(narrowed, expressions(ask), scope)
    amount, count = _amount(ask, scope), _count(ask)
    tests = filter(None, map(_ON_DEMAND.fullmatch, conditions(ask)))
    on_demand = {bool(test[1]) == (test[2] == "false") for test in tests}
    found: list[Amounts] = []
    for shape in catalog.shapes.get(scope.driver, ()):
        fitting = {
            kind: number
            for kind, number in shape
            if kind.size and scope.holds(kind) and _takes(kind, amount)
            if on_demand <= {ON_DEMAND in kind.traits}
        }
        if count or not scope.is_exact:
            found += [_unseen(kind, amount, count or 1) for kind in fitting]
        elif fitting:
            found.append(added(_unseen(kind, amount, number) for kind, number in fitting.items()))
    if found:
        return found
    # No node can serve it now. One that joins is probably like the others, but may grow its pages on demand.
    if scope.resource not in (CPU, MEMORY) or any(kind.mapped for kind in catalog.kinds(scope.driver)):
        return [{}]
    return [{scope.resource: (amount or scope.size or int(scope.resource == CPU)) * (count or 1)}]


def _tests_a_drain(ask: Object, catalog: Catalog) -> bool:
    """A node withholds drained CPUs already. A pod that also requested them would not fit there."""
    # A toleration selects nothing, and any tenant can write one. A class is an admin's.
    tests = conditions(catalog.classes.get(ask["deviceClassName"]) or {})
    return any(map(_ONLY_OFFLINE.fullmatch, tests)) and any(
        one.get("key") == OFFLINE and one.get("value") and one.get("effect") != "NoSchedule"
        for one in ask.get("tolerations") or ()
    )


def _unseen(kind: Kind, amount: int | None, count: int) -> Amounts:
    """Pages that are grown come out of ordinary memory, and the kubelet never learns of them."""
    resource = MEMORY if ON_DEMAND in kind.traits else kind.resource
    return {} if kind.mapped or UNLISTED in kind.traits else {resource: kind.charge(amount) * count}
