"""The list and set functions of Kubernetes' CEL."""

import functools
import itertools
from collections.abc import Iterable
from typing import Any

from pinfold.cel.failures import EvaluationError, unsupported
from pinfold.cel.operators import add
from pinfold.cel.values import (
    NUMBERS,
    Optional,
    Overload,
    compare,
    contains,
    equal,
    meter,
    no_overload,
)

# The most values that a device's attributes may hold.
_LONGEST_INCLUDES = 48


def _includes(attribute: Any, wanted: Any) -> bool:
    items = attribute if type(attribute) is list else [attribute]
    if contains(items[:_LONGEST_INCLUDES], wanted):
        return True
    if len(items) > _LONGEST_INCLUDES:
        raise EvaluationError(f"includes() takes lists of up to {_LONGEST_INCLUDES} values; use `in`")
    return False


def _orderable(name: str, items: list[Any]) -> list[Any]:
    meter.charge(len(items))
    kinds = set(map(type, items))
    if not kinds <= {*NUMBERS, bool, str, bytes}:
        raise no_overload(name, *items[:1])
    # Kubernetes passes over the comparisons that fail here, so its answer depends on their order.
    if len(kinds) > 1 or any(item != item for item in items):
        raise unsupported(f"{name}() of a list with mixed types or NaN")
    return items


def _extreme(name: str, items: list[Any]) -> Any:
    if not items:
        raise EvaluationError(f"{name}() of an empty list")
    return (min if name == "min" else max)(_orderable(name, items))


def _is_sorted(items: list[Any]) -> bool:
    return all(compare(*pair) <= 0 for pair in itertools.pairwise(_orderable("isSorted", items)))


def _sort_by(items: list[Any], keys: list[Any]) -> list[Any]:
    return [items[index] for index in sorted(range(len(items)), key=_orderable("sort", keys).__getitem__)]


def _sum(items: list[Any], zero: Any) -> Any:
    meter.charge(len(items))
    if items and type(items[0]) not in NUMBERS:
        raise no_overload("sum", items[0])
    return functools.reduce(add, items) if items else zero


def _first_equal(items: list[Any], wanted: Any, indices: Iterable[int]) -> int:
    meter.charge(len(items))
    return next((index for index in indices if equal(items[index], wanted)), -1)


def _slice(items: list[Any], start: int, end: int) -> list[Any]:
    if not 0 <= start <= end <= len(items):
        raise EvaluationError(f"cannot slice({start}, {end}) a list of {len(items)}")
    return items[start:end]


def _flatten(items: list[Any], depth: int = 1) -> list[Any]:
    if depth < 0:
        raise EvaluationError("flatten() needs a depth of 0 or more")
    meter.charge(len(items))
    flat = []
    for item in items:
        flat += _flatten(item, depth - 1) if depth and type(item) is list else [item]
    return flat


def _distinct(items: list[Any]) -> list[Any]:
    kept: list[Any] = []
    for item in items:
        if not contains(kept, item):
            kept.append(item)
    return kept


def _range(count: int) -> list[int]:
    meter.charge(max(count, 0))
    return list(range(count))


def _covers(items: list[Any], wanted: list[Any]) -> bool:
    return all(contains(items, one) for one in wanted)


OVERLOADS: list[Overload] = [
    ("includes", (object, object), _includes),
    ("isSorted", (list,), _is_sorted),
    ("min", (list,), functools.partial(_extreme, "min")),
    ("max", (list,), functools.partial(_extreme, "max")),
    ("sum", (list, object), _sum),
    ("indexOf", (list, object), lambda items, one: _first_equal(items, one, range(len(items)))),
    ("lastIndexOf", (list, object), lambda items, one: _first_equal(items, one, range(len(items))[::-1])),
    ("slice", (list, int, int), _slice),
    ("flatten", (list,), _flatten),
    ("flatten", (list, int), _flatten),
    ("distinct", (list,), _distinct),
    ("reverse", (list,), lambda items: items[::-1]),
    ("sort", (list,), lambda items: _sort_by(items, items)),
    ("@sortByAssociatedKeys", (list, list), _sort_by),
    ("lists.range", (int,), _range),
    ("first", (list,), lambda items: Optional(*items[:1])),
    ("last", (list,), lambda items: Optional(*items[-1:])),
    ("sets.contains", (list, list), _covers),
    ("sets.equivalent", (list, list), lambda left, right: _covers(left, right) and _covers(right, left)),
    ("sets.intersects", (list, list), lambda left, right: any(contains(right, one) for one in left)),
]
