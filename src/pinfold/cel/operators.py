"""CEL's own operators and conversions, with Go's arithmetic."""

import math
import operator
import re
from collections.abc import Callable
from decimal import Decimal
from typing import Any

from pinfold.cel.failures import EvaluationError, unsupported
from pinfold.cel.values import (
    ABSENT,
    MAPS,
    NUMBERS,
    TYPE_NAMES,
    Domains,
    Optional,
    Overload,
    TypeValue,
    Uint,
    compare,
    contains,
    equal,
    no_overload,
    stored,
)

_DECIMAL = re.compile(r"[+-]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][+-]?[0-9]+)?")
_NOT_FINITE = re.compile(r"[+-]?inf(?:inity)?|nan", re.IGNORECASE | re.ASCII)
_KEYS = (str, bool, *NUMBERS)
_TRUE, _FALSE = ("1", "t", "T", "true", "True", "TRUE"), ("0", "f", "F", "false", "False", "FALSE")


def _int(number: int) -> int:
    if not -(1 << 63) <= number < 1 << 63:
        raise EvaluationError("integer overflow")
    return int(number)


def _uint(number: int) -> Uint:
    if not 0 <= number < 1 << 64:
        raise EvaluationError("unsigned integer overflow")
    return Uint(number)


def _quotient(left: int, right: int) -> int:
    """Rounded towards zero, where Python rounds down."""
    if right == 0:
        raise EvaluationError("division by zero")
    return abs(left) // abs(right) * (1 if (left < 0) == (right < 0) else -1)


def _remainder(left: int, right: int) -> int:
    quotient = _quotient(left, right)
    return left - right * (quotient if type(left) is Uint else _int(quotient))


def _divide(left: float, right: float) -> float:
    return left / right if right else left * math.copysign(math.inf, right)


def add(left: Any, right: Any) -> Any:
    kind = type(left)
    if kind is not type(right) or kind not in (*NUMBERS, str, bytes, list):
        raise no_overload("+", left, right)
    total = left + right
    return _int(total) if kind is int else _uint(total) if kind is Uint else total


def _equals(left: Any, right: Any) -> bool:
    if (same := equal(left, right)) is None:
        raise no_overload("==", left, right)
    return same


def look_up(container: Any, key: Any) -> Any:
    """The element, or ABSENT."""
    kind = type(container)
    if type(key) not in _KEYS:
        raise no_overload("indexing", key)
    if kind in MAPS:
        found = container.get(key, ABSENT) if type(key) is str else stored(container, key)
        return {} if found is ABSENT and kind is Domains else found
    if kind is list and type(key) in NUMBERS and key % 1 == 0:
        return container[int(key)] if 0 <= key < len(container) else ABSENT
    if kind is list:
        raise no_overload("indexing", container, key)
    return ABSENT


def _index(container: Any, key: Any) -> Any:
    if type(container) is Optional:
        return _index_if_present(container, key)
    if (found := look_up(container, key)) is not ABSENT:
        return found
    if type(container) is list:
        raise EvaluationError(f"index out of bounds: {key}")
    raise EvaluationError(f"no such key: {key}")


def _index_if_present(container: Any, key: Any) -> Optional:
    return Optional(look_up(container.value if type(container) is Optional else container, key))


def _truncated(number: float, low: float, high: float) -> int:
    if not low < number < high:
        raise EvaluationError("integer overflow")
    return int(number)


def _parse_integer(text: str, sign: str) -> int:
    if not re.fullmatch(f"{sign}[0-9]+", text) or len(digits := text.lstrip("+-0")) > 20:
        raise EvaluationError(f"cannot convert {text[:80]!r} to an integer")
    return int(digits or 0) * (-1 if text[0] == "-" else 1)


def _parse_double(text: str) -> float:
    if _NOT_FINITE.fullmatch(text) or (_DECIMAL.fullmatch(text) and math.isfinite(float(text))):
        return float(text)
    if re.match("[+-]?0[xX].*[pP]|[-+.0-9]+_", text):
        raise unsupported("double() of text with a binary exponent or underscores")
    raise EvaluationError(f"cannot convert {text[:80]!r} to a double")


def _parse_bool(text: str) -> bool:
    if text not in _TRUE + _FALSE:
        raise EvaluationError(f"cannot convert {text[:80]!r} to a bool")
    return text in _TRUE


def _spell_double(number: float) -> str:
    """Go's %g: the fewest digits that identify the number."""
    if not math.isfinite(number):
        return "NaN" if math.isnan(number) else "+Inf" if number > 0 else "-Inf"
    shortest = Decimal(repr(number)).normalize()
    power = shortest.adjusted()
    return f"{shortest:f}" if -4 <= power < 6 else f"{shortest.scaleb(-power):f}e{power:+03}"


def _decode(data: bytes) -> str:
    try:
        return data.decode()
    except UnicodeDecodeError:
        raise EvaluationError("the bytes are not UTF-8") from None


def _unwrap(optional: Optional) -> Any:
    if optional.value is ABSENT:
        raise EvaluationError("value() of an empty optional; use orValue()")
    return optional.value


def _unless_zero(value: Any) -> Optional:
    has_zero = value is None or type(value) in (bool, str, bytes, list, *NUMBERS, *MAPS)
    return Optional() if has_zero and not value else Optional(value)


def _whole(name: str, compute: Callable[[int, int], int]) -> list[Overload]:
    return [
        (name, (int, int), lambda left, right: _int(compute(left, right))),
        (name, (Uint, Uint), lambda left, right: _uint(compute(left, right))),
    ]


def _same(value: Any) -> Any:
    return value


_ANY_TWO = (object, object)
OVERLOADS: list[Overload] = [
    ("!_", (bool,), operator.not_),
    ("-_", (int,), lambda number: _int(-number)),
    ("-_", (float,), operator.neg),
    ("_+_", _ANY_TWO, add),
    *_whole("_-_", operator.sub),
    *_whole("_*_", operator.mul),
    *_whole("_/_", _quotient),
    *_whole("_%_", _remainder),
    ("_-_", (float, float), operator.sub),
    ("_*_", (float, float), operator.mul),
    ("_/_", (float, float), _divide),
    ("_==_", (str, str), operator.eq),
    ("_==_", _ANY_TWO, _equals),
    ("_!=_", _ANY_TWO, lambda left, right: not equal(left, right)),
    ("_<_", _ANY_TWO, lambda left, right: compare(left, right) < 0),
    ("_<=_", _ANY_TWO, lambda left, right: compare(left, right) <= 0),
    ("_>_", _ANY_TWO, lambda left, right: compare(left, right) > 0),
    ("_>=_", _ANY_TWO, lambda left, right: compare(left, right) >= 0),
    ("_[_]", _ANY_TWO, _index),
    ("_[?_]", _ANY_TWO, _index_if_present),
    ("_?._", _ANY_TWO, _index_if_present),
    ("@in", (object, list), lambda wanted, items: contains(items, wanted)),
    *(("@in", (object, kind), lambda key, mapping: stored(mapping, key) is not ABSENT) for kind in MAPS),
    *(("size", (kind,), len) for kind in (str, bytes, list, *MAPS)),
    ("dyn", (object,), _same),
    ("type", (object,), lambda value: TypeValue(TYPE_NAMES[type(value)])),
    *(("int", (kind,), _int) for kind in (int, Uint)),
    ("int", (float,), lambda number: _truncated(number, -(2.0**63), 2.0**63)),
    ("int", (str,), lambda text: _int(_parse_integer(text, "[+-]?"))),
    *(("uint", (kind,), _uint) for kind in (int, Uint)),
    ("uint", (float,), lambda number: Uint(_truncated(number, -math.ulp(0), 2.0**64))),
    ("uint", (str,), lambda text: _uint(_parse_integer(text, ""))),
    *(("double", (kind,), float) for kind in NUMBERS),
    ("double", (str,), _parse_double),
    *(("string", (kind,), str) for kind in (str, int, Uint)),
    ("string", (bool,), lambda truth: str(truth).lower()),
    ("string", (float,), _spell_double),
    ("string", (bytes,), _decode),
    ("bytes", (bytes,), _same),
    ("bytes", (str,), str.encode),
    ("bool", (bool,), _same),
    ("bool", (str,), _parse_bool),
    ("optional.none", (), Optional),
    ("optional.of", (object,), Optional),
    ("optional.ofNonZeroValue", (object,), _unless_zero),
    ("hasValue", (Optional,), lambda optional: optional.value is not ABSENT),
    ("value", (Optional,), _unwrap),
]
