"""What a request for CPUs and its parameters imply before any node is chosen."""

import math
from collections.abc import Mapping
from typing import Any

from pinfold.model import guards
from pinfold.model.alignment import Alignment
from pinfold.model.device import CPU_CAPACITY
from pinfold.model.errors import InputError
from pinfold.model.quantity import parse_quantity
from pinfold.model.tuning import NO_TUNING
from pinfold.resources.cpu.rules.parameters import Parameters
from pinfold.resources.cpu.rules.placement.place import Placement

Ask = Mapping[str, Any]  # The `exactly` of a request, or one of its alternatives.

_THREADS = (1, 2, 4, 8)  # In a core. A node that gives only whole ones rounds amounts up.
_MOST_CPUS = 1 << 20
_SPREADS = {
    Placement.SPREAD_CORES: guards.SPREAD_CORES,
    Placement.SPREAD_L3: guards.SPREAD_L3,
    Placement.SPREAD_NUMA: guards.SPREAD_NUMA,
}


def amount_of(ask: Ask) -> int | None:
    """The CPUs of each share, if it names them."""
    requests = (ask.get("capacity") or {}).get("requests") or {}
    try:
        return min(max(math.ceil(parse_quantity(str(requests[CPU_CAPACITY]))), 1), _MOST_CPUS)
    except (KeyError, InputError):
        return None


def contradiction(ask: Ask, parameters: Parameters) -> str | None:
    """Why no node could serve it."""
    is_single = ask.get("deviceClassName") == "dra.cpu-single"
    if is_single and parameters.placement is not Placement.PACKED and (ask.get("count") or 1) > 1:
        return f"placement {parameters.placement} needs a grouped device; use the class dra.cpu-group"
    each = 1 if is_single else amount_of(ask)
    if parameters.cpuset is None or each is None or ask.get("allocationMode") == "All":
        return None
    count, named = ask.get("count") or 1, len(parameters.cpuset)
    if any(named == count * math.ceil(each / step) * step for step in ((1,) if is_single else _THREADS)):
        return None
    return (
        f"cpuConfig.cpuset {str(parameters.cpuset)!r:.80} names {named} CPUs, but the request "
        f"asks for {count * each}; make the two agree"
    )


def selectors_for(ask: Ask, parameters: Parameters, tag: str) -> list[str]:
    """They keep the scheduler from a device that could not deliver. Any other device passes them."""
    amount, selectors = amount_of(ask), [] if parameters.tuning == NO_TUNING else [guards.is_quiet()]
    is_placed = parameters.whole_cores or parameters.placement in _SPREADS or parameters.cpuset is not None
    if not (is_placed or selectors or parameters.alignment is Alignment.REQUIRED):
        return []
    if parameters.whole_cores:
        whole = guards.WHOLE_CORES
        selectors.append(guards.unlimited(whole) if amount is None else guards.at_least(whole, amount))
    # One core is no spread, and how many CPUs it has only the node knows.
    is_spread = amount is not None and amount > (2 if parameters.whole_cores else 1)
    if amount and is_spread and parameters.placement in _SPREADS:
        selectors.append(guards.at_least(_SPREADS[parameters.placement], amount))
    return [*selectors, guards.not_refused(tag)]
