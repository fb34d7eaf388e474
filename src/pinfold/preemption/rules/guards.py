"""What a claim's guards would say of a device once some of its holders have gone.

A slice says what the free CPUs can deliver now, and not which CPUs share a core. So there are two answers:
what is likely, by which victims are chosen, and what is sure, without which the node is not touched.
"""

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from pinfold.diagnose.rules.amounts import Amount, amount, step_of
from pinfold.diagnose.rules.cluster_devices import Booking, Part
from pinfold.diagnose.rules.matching import Object, dig
from pinfold.diagnose.rules.wants import expressions_in
from pinfold.model import guards
from pinfold.model.device import CPU_CAPACITY

_OF_CORES = (guards.WHOLE_CORES, guards.SPREAD_CORES)


class Guard(NamedTuple):
    limit: str
    cpus: int | None  # None: all of the device.


@lru_cache(maxsize=1024)
def read_guard(expression: str) -> Guard | None:
    """None for any selector whose answer does not depend on what is free."""
    cpus = int(found[1]) if (found := re.search(r">= ([0-9]{1,9})$", expression)) else None
    for limit in guards.LIMITS:
        if expression == (guards.unlimited(limit) if cpus is None else guards.at_least(limit, cpus)):
            return Guard(limit, cpus)
    return None


def is_likely(guard: Guard, part: Part, freed: Sequence[Booking]) -> bool:
    """Placement keeps a claim to whole cores where it can. `freed` are the part's."""
    if not isinstance(limit := part.scalar(guard.limit), int):
        return True
    if guard.limit not in _OF_CORES or guard.cpus is None:
        return bool(freed) or (guard.cpus is not None and limit >= guard.cpus)
    return limit + sum(map(_cpus, freed)) >= guard.cpus


def is_sure(
    guard: Guard,
    part: Part,
    freed: Sequence[Booking],
    staying: Sequence[Booking],
    claims: Mapping[str, Object],
) -> bool:
    """The part must be as it is now, with all of these booked."""
    if (capacity := part.capacity.get(CPU_CAPACITY)) is None:
        return True
    has_threads = part.scalar("dra.cpu/smtEnabled") is not False and step_of(capacity) == 1
    free, wanted = part.free(CPU_CAPACITY), guard.cpus or amount(capacity["value"])
    limit = given if isinstance(given := part.scalar(guard.limit), int) else free
    if limit >= wanted or (guard.limit in _OF_CORES and not has_threads):
        return True
    if guard.limit != guards.WHOLE_CORES:
        return not staying
    loose = [one for one in (*freed, *staying) if not _has_whole_cores(one, claims[one.claim])]
    # Each CPU that stays may spoil its sibling. Free CPUs that no claim explains have none on offer.
    orphans = max(free - limit - sum(map(_cpus, loose)), 0)
    spoilt = orphans + sum(_cpus(one) for one in staying if one in loose)
    whole = sum(_cpus(one) for one in freed if one not in loose)
    return max(limit + whole, free + sum(map(_cpus, freed)) - spoilt) >= wanted


def _cpus(booking: Booking) -> Amount:
    return amount(dig(booking.result, "consumedCapacity", CPU_CAPACITY) or "0")


def _has_whole_cores(booking: Booking, claim: Object) -> bool:
    requests = dig(claim, "spec", "devices", "requests") or ()
    asks = {name: ask for request in requests for name, ask in guards.asks_of(request).items()}
    found = map(read_guard, expressions_in(asks.get(booking.result["request"], {})))
    return any(guard and guard.limit == guards.WHOLE_CORES for guard in found)
