"""Amounts by resource: CPUs, bytes or cache ways."""

import math
from collections.abc import Iterable, Mapping
from fractions import Fraction
from typing import Any

from pinfold.model.errors import PinfoldError
from pinfold.model.quantity import format_bytes, parse_quantity

Object = dict[str, Any]
Amounts = dict[str, int]

CPU, MEMORY, WAYS = "cpu", "memory", "cache-ways"
_MOST = 1 << 63


class RefusedError(PinfoldError):
    """The object is not admitted. kubectl shows the message."""


def whole(quantity: str | int) -> int:
    return math.ceil(parse_quantity(str(quantity)))


def added(parts: Iterable[Mapping[str, int]]) -> Amounts:
    total: Amounts = {}
    for part in parts:
        for resource, amount in part.items():
            total[resource] = total.get(resource, 0) + amount
    return total


def largest(parts: Iterable[Mapping[str, int]]) -> Amounts:
    most: Amounts = {}
    for part in parts:
        for resource, amount in part.items():
            most[resource] = max(most.get(resource, 0), amount)
    return most


def smallest(parts: Iterable[Mapping[str, int]]) -> Amounts:
    """What each of them has at least."""
    listed = list(parts)
    least = {resource: min(part.get(resource, 0) for part in listed) for resource in largest(listed)}
    return {resource: amount for resource, amount in least.items() if amount}


def spell(resource: str, amount: int) -> str:
    return str(amount) if resource in (CPU, WAYS) else format_bytes(amount)


def spell_request(resource: str, amount: Fraction | int) -> str:
    """Rounded up to what a pod can state."""
    if resource == CPU and amount.denominator != 1:
        return f"{math.ceil(amount * 1000)}m"
    return spell(resource, math.ceil(amount))


def spell_all(amounts: Mapping[str, int]) -> dict[str, str]:
    """Capped, so that `read_all` can always read them back."""
    return {resource: spell(resource, min(amount, _MOST)) for resource, amount in sorted(amounts.items())}


def read_all(quantities: Mapping[str, str | int] | None) -> Amounts:
    return {resource: whole(quantity) for resource, quantity in (quantities or {}).items()}
