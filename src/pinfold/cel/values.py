"""CEL's values as Python holds them, their equality and order, and what working on them costs.

null, bool, int, double, string, bytes, list and map are the built-in types. Since Python takes True
for 1 and a Uint for an int, code here tests `type(value)`, never isinstance.
"""

import enum
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from pinfold.cel.failures import EvaluationError, RefusalError, unsupported
from pinfold.cel.quantity import Quantity
from pinfold.cel.semver import Semver

# A function's name, the type of each argument with the receiver first (`object` for any), and its body.
Overload = tuple[str, tuple[type, ...], Callable[..., Any]]

ABSENT: Any = object()


class Uint(int):
    pass


class Domains(dict[str, Any]):
    """Attributes or capacities by domain. Any domain can be looked up, but only real ones are `in` it."""


@dataclass(frozen=True, slots=True)
class Optional:
    value: Any = ABSENT


@dataclass(frozen=True, slots=True)
class TypeValue:
    name: str


class _BoolKey(enum.Enum):
    FALSE = False
    TRUE = True


NUMBERS = (int, Uint, float)
MAPS = (dict, Domains)
TYPE_NAMES: dict[type, str] = {
    type(None): "null_type",
    bool: "bool",
    int: "int",
    Uint: "uint",
    float: "double",
    str: "string",
    bytes: "bytes",
    list: "list",
    dict: "map",
    Domains: "map",
    Optional: "optional_type",
    TypeValue: "type",
    Quantity: "kubernetes.Quantity",
    Semver: "kubernetes.Semver",
}


class Meter:
    """Counts steps instead of seconds, so that every node reaches the same verdict."""

    def __init__(self) -> None:
        self.left = 0

    def charge(self, steps: int) -> None:
        self.left -= steps
        if self.left < 0:
            raise RefusalError("the expression is too costly: it takes too many steps; use fewer loops")


# The child evaluates one expression on one device at a time.
meter = Meter()


def no_overload(name: str, *arguments: Any) -> EvaluationError:
    types = ", ".join(TYPE_NAMES[type(one)] for one in arguments)
    return EvaluationError(f"no such overload: {name.strip('_@')} does not apply to ({types})")


def as_key(value: Any) -> Any:
    if type(value) is bool:
        return _BoolKey(value)
    if type(value) in (str, int, Uint):
        return value
    raise unsupported(f"a {TYPE_NAMES[type(value)]} as the key of a map")


def entries(mapping: dict[Any, Any]) -> Iterator[tuple[Any, Any]]:
    return ((key.value if type(key) is _BoolKey else key, value) for key, value in mapping.items())


def stored(mapping: dict[Any, Any], key: Any) -> Any:
    if type(key) in (str, *NUMBERS):
        return mapping.get(key, ABSENT)
    return mapping.get(_BoolKey(key), ABSENT) if type(key) is bool else ABSENT


def equal(left: Any, right: Any) -> bool | None:
    """None where Kubernetes fails: a quantity or a version on the left of another type."""
    kind, other = type(left), type(right)
    if kind in MAPS and other in MAPS:
        meter.charge(len(left))
        return left.keys() == right.keys() and all(equal(left[key], right[key]) is not False for key in left)
    if kind is not other:
        if kind in NUMBERS and other in NUMBERS:
            return bool(float(left) == float(right) if float in (kind, other) else left == right)
        return None if kind in (Quantity, Semver) and right is not None else False
    if kind is list:
        if len(left) != len(right):
            return False
        meter.charge(len(left))
        return all(equal(*pair) is not False for pair in zip(left, right, strict=True))
    if kind is Optional:
        if left.value is ABSENT or right.value is ABSENT:
            return left.value is right.value
        return equal(left.value, right.value)
    return bool(left == right)


def compare(left: Any, right: Any) -> int:
    """-1, 0 or 1. Quantities and versions have methods instead."""
    kind, other = type(left), type(right)
    if kind in NUMBERS and other in NUMBERS:
        if float in (kind, other):
            left, right = float(left), float(right)
            if left != left or right != right:
                raise EvaluationError("NaN values cannot be ordered")
    elif kind is not other or kind not in (str, bytes, bool):
        raise no_overload("ordering", left, right)
    return int(left > right) - int(left < right)


def contains(items: list[Any], wanted: Any) -> bool:
    meter.charge(len(items))
    return any(equal(wanted, item) for item in items)
