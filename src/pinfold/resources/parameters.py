"""A claim's parameters, read with the drivers' own parsers before the claim is stored."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from pinfold.model import guards
from pinfold.model.claim import Claim, ClaimRef, OpaqueConfig
from pinfold.model.device import CACHE_DRIVER, CPU_DRIVER, MEMORY_DRIVER, OWN_DRIVERS
from pinfold.model.errors import ClaimError
from pinfold.model.tuning import QUIET_CLASS
from pinfold.resources.cpu.rules.asks import amount_of, contradiction, selectors_for
from pinfold.resources.cpu.rules.parameters import parameters_for
from pinfold.resources.memory.rules.allocate import alignment_of, mount_path
from pinfold.resources.rdt.rules.allocate import max_bandwidth

Object = dict[str, Any]

# The API's limits. A mutating webhook is called before they are checked.
_MOST_ENTRIES, _MOST_ALTERNATIVES = 32, 8
_CLASS_PREFIXES = {
    "dra.cpu": CPU_DRIVER,
    "dra.memory": MEMORY_DRIVER,
    "dra.hugepages-": MEMORY_DRIVER,
    "dra.cache": CACHE_DRIVER,
}
_QUIET_CLASS = OpaqueConfig({"apiVersion": "v1alpha1", "cpuConfig": {"quiet": True}}, from_class=True)


def class_problems(spec: Object) -> Iterator[str]:
    for driver in OWN_DRIVERS:
        try:
            _read(driver, _claim(spec, driver, from_class=True), "any", {})
        except ClaimError as error:
            yield str(error)


def claim_problems(devices: Object) -> Iterator[str]:
    """What every node would refuse. `devices` is that field of a claim's spec."""
    claims = {driver: _claim(devices, driver) for driver in OWN_DRIVERS}
    mounted: dict[str, str] = {}
    for request in _requests(devices):
        impossible = []
        for name, ask in (asks := guards.asks_of(request)).items():
            known = _driver_of(ask)
            try:
                for driver in [known] if known else OWN_DRIVERS:
                    _read(driver, claims[driver], name, ask)
            except ClaimError as error:
                yield f"request {name!r}: {error}"
                return
            if ask.get("adminAccess"):
                continue
            if known == CPU_DRIVER and (why := contradiction(ask, parameters_for(claims[known], name))):
                impossible.append(f"request {name!r}: {why}")
            if len(asks) == 1 and ask.get("deviceClassName", "").startswith("dra.hugepages-"):
                path = mount_path(claims[MEMORY_DRIVER], name, huge=True)
                if path and mounted.setdefault(path, name) != name:
                    yield (
                        f"requests {mounted[path]!r} and {name!r} are both mounted at {path}; "
                        "give each a config of its own, with `requests`"
                    )
        if len(impossible) == len(asks):
            yield from impossible


def guarded(namespace: str, devices: Object) -> list[Object]:
    """The requests, with the selectors that their parameters call for. Raises ClaimError."""
    claim = _claim(devices, CPU_DRIVER)

    def guard(name: str, ask: Object) -> Object:
        if _driver_of(ask) != CPU_DRIVER or ask.get("adminAccess"):
            return ask
        of_class = (_QUIET_CLASS,) if ask.get("deviceClassName") == QUIET_CLASS else ()
        parameters = parameters_for(replace(claim, configs=claim.configs + of_class), name)
        wanted = selectors_for(ask, parameters, guards.tag_of(namespace, devices, ask))
        own = ask.get("selectors") or []
        added = [one for text in wanted if (one := {"cel": {"expression": text}}) not in own]
        return ask | {"selectors": own + added} if added and len(own + added) <= _MOST_ENTRIES else ask

    return _changed(devices, guard)


def guarded_as(stored: Object, devices: Object) -> list[Object]:
    """The requests, with the selectors that were added to the stored claim's. Other changes stay."""
    before = {name: ask for one in _requests(stored) for name, ask in guards.asks_of(one).items()}

    def guard(name: str, ask: Object) -> Object:
        old = before.get(name, {})
        is_same = old.get("selectors") and _own_selectors(old) == _own_selectors(ask)
        return ask | {"selectors": old["selectors"]} if is_same else ask

    return _changed(devices, guard)


def _own_selectors(ask: Object) -> list[Object]:
    selectors = ask.get("selectors") or ()
    return [one for one in selectors if not guards.is_guard((one.get("cel") or {}).get("expression", ""))]


def _changed(devices: Object, change: Callable[[str, Object], Object]) -> list[Object]:
    requests = []
    for request in _requests(devices):
        asks = [change(name, ask) for name, ask in guards.asks_of(request).items()]
        requests.append(
            request | ({"exactly": asks[0]} if request.get("exactly") else {"firstAvailable": asks})
        )
    return requests


def _read(driver: str, claim: Claim, name: str, ask: Object) -> None:
    if driver == CPU_DRIVER:
        parameters_for(claim, name)
    elif driver == MEMORY_DRIVER:
        mount_path(claim, name, huge=ask.get("deviceClassName") != "dra.memory")
        alignment_of(claim, name)
    else:
        max_bandwidth(claim, name)


def _claim(holder: Object, driver: str, *, from_class: bool = False) -> Claim:
    configs = tuple(
        OpaqueConfig(one["opaque"].get("parameters"), tuple(one.get("requests") or ()), from_class)
        for one in (holder.get("config") or [])[:_MOST_ENTRIES]
        if (one.get("opaque") or {}).get("driver") == driver
    )
    return Claim(ClaimRef("", "", ""), (), configs)


def _driver_of(ask: Object) -> str | None:
    """None where only the class's selectors could tell."""
    if amount_of(ask) is not None:
        return CPU_DRIVER
    name = ask.get("deviceClassName", "")
    return next((driver for prefix, driver in _CLASS_PREFIXES.items() if name.startswith(prefix)), None)


def _requests(devices: Object) -> list[Object]:
    """None of a claim that the API server is about to refuse for its size, or for a repeated name."""
    requests = devices.get("requests") or []
    is_invalid = any(
        len(one.get("firstAvailable") or ()) > min(len(guards.asks_of(one)), _MOST_ALTERNATIVES)
        for one in requests
    )
    return [] if is_invalid or len(requests) > _MOST_ENTRIES else requests
