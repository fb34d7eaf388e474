"""Every function that a selector can call, found by its name and the types of its arguments."""

import functools
from collections.abc import Callable
from fractions import Fraction
from typing import Any

from pinfold.cel import lists, operators, strings
from pinfold.cel.failures import EvaluationError
from pinfold.cel.quantity import Quantity, parse_quantity
from pinfold.cel.semver import Semver, parse_semver
from pinfold.cel.values import Overload, no_overload

# Parsing and exact arithmetic take about as long as this many steps.
EXTRA_STEPS = dict.fromkeys(
    ("quantity", "isQuantity", "semver", "isSemver", "add", "sub", "asApproximateFloat"), 20
)


def _parses(parse: Callable[..., object], *arguments: Any) -> bool:
    try:
        parse(*arguments)
    except EvaluationError:
        return False
    return True


def _order(left: Any, right: Any) -> int:
    return int(left > right) - int(left < right)


def _signed(number: int) -> int:
    """A version's numbers are unsigned, and Kubernetes casts them."""
    return number - (1 << 64) if number >> 63 else number


_QUANTITIES, _VERSIONS = (Quantity, Quantity), (Semver, Semver)
_OVERLOADS: list[Overload] = [
    *operators.OVERLOADS,
    *strings.OVERLOADS,
    *lists.OVERLOADS,
    ("quantity", (str,), parse_quantity),
    ("isQuantity", (str,), functools.partial(_parses, parse_quantity)),
    ("sign", (Quantity,), lambda quantity: _order(quantity.value, 0)),
    ("isInteger", (Quantity,), Quantity.is_integer),
    ("asInteger", (Quantity,), Quantity.as_integer),
    ("asApproximateFloat", (Quantity,), Quantity.as_float),
    ("add", _QUANTITIES, Quantity.plus),
    ("add", (Quantity, int), lambda quantity, number: quantity.plus(Quantity(Fraction(number)))),
    ("sub", _QUANTITIES, Quantity.minus),
    ("sub", (Quantity, int), lambda quantity, number: quantity.minus(Quantity(Fraction(number)))),
    ("compareTo", _QUANTITIES, lambda left, right: _order(left.value, right.value)),
    ("isLessThan", _QUANTITIES, lambda left, right: left.value < right.value),
    ("isGreaterThan", _QUANTITIES, lambda left, right: left.value > right.value),
    ("semver", (str,), parse_semver),
    ("semver", (str, bool), parse_semver),
    ("isSemver", (str,), functools.partial(_parses, parse_semver)),
    ("isSemver", (str, bool), functools.partial(_parses, parse_semver)),
    ("major", (Semver,), lambda version: _signed(version.major)),
    ("minor", (Semver,), lambda version: _signed(version.minor)),
    ("patch", (Semver,), lambda version: _signed(version.patch)),
    ("compareTo", _VERSIONS, _order),
    ("isLessThan", _VERSIONS, lambda left, right: left < right),
    ("isGreaterThan", _VERSIONS, lambda left, right: left > right),
]
NAMES = frozenset(name for name, _, _ in _OVERLOADS)


@functools.cache
def resolve(name: str, *types: type) -> Callable[..., Any]:
    for candidate, wanted, body in _OVERLOADS:
        same_shape = candidate == name and len(wanted) == len(types)
        if same_shape and all(one in (object, given) for one, given in zip(wanted, types, strict=True)):
            return body

    def refuse(*arguments: Any) -> None:
        raise no_overload(name, *arguments)

    return refuse
