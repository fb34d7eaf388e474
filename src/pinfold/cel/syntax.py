"""The syntax tree of a checked expression, read from the `cel.expr.CheckedExpr` that the library writes.

The library ships no Python classes for that message, so the few fields we need are read by number.
"""

import itertools
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from pinfold.cel.failures import RefusalError, unsupported
from pinfold.cel.values import Uint


@dataclass(frozen=True)
class Constant:
    value: Any


@dataclass(frozen=True)
class Name:
    name: str


@dataclass(frozen=True)
class Has:
    operand: "Node"
    field: str


@dataclass(frozen=True)
class Call:
    function: str
    # The receiver comes first.
    arguments: tuple["Node", ...]


@dataclass(frozen=True)
class ListOf:
    # Each with whether it is optional, as in `[?x]`.
    items: tuple[tuple["Node", bool], ...]


@dataclass(frozen=True)
class MapOf:
    entries: tuple[tuple["Node", "Node", bool], ...]


@dataclass(frozen=True)
class Loop:
    """What `all`, `map`, `cel.bind` and the other macros expand to."""

    variables: tuple[str, ...]
    source: "Node"
    accumulator: str
    initial: "Node"
    condition: "Node"
    step: "Node"
    result: "Node"


Node = Constant | Name | Has | Call | ListOf | MapOf | Loop

_PRIMITIVE, _ABSTRACT = 3, 14
_ZEROS: dict[object, float] = {(_PRIMITIVE, 3): Uint(0), (_PRIMITIVE, 4): 0.0}


class _Message:
    def __init__(self, data: bytes) -> None:
        self.fields: dict[int, list[Any]] = {}
        stream = iter(data)
        for first in stream:
            number, wire_type = divmod(_varint(first, stream), 8)
            value: int | bytes
            if wire_type == 0:
                value = _varint(next(stream), stream)
            else:
                size = _varint(next(stream), stream) if wire_type == 2 else {1: 8, 5: 4}[wire_type]
                value = bytes(itertools.islice(stream, size))
            self.fields.setdefault(number, []).append(value)

    def number(self, field: int) -> int:
        return int(self.fields.get(field, [0])[0])

    def data(self, field: int) -> bytes:
        return bytes(self.fields.get(field, [b""])[0])

    def text(self, field: int) -> str:
        return self.data(field).decode()

    def child(self, field: int) -> "_Message":
        return _Message(self.data(field))

    def children(self, field: int) -> list["_Message"]:
        return [_Message(data) for data in self.fields.get(field, ())]


def _varint(byte: int, stream: Iterator[int]) -> int:
    value, shift = byte & 0x7F, 7
    while byte & 0x80:
        byte = next(stream)
        value |= (byte & 0x7F) << shift
        shift += 7
    return value


def read_tree(serialized: bytes) -> Node:
    checked = _Message(serialized).child(2)
    types = {entry.number(1): entry.child(2) for entry in checked.children(3)}
    return _Reader(types).node(checked.child(4))


class _Reader:
    def __init__(self, types: dict[int, _Message]) -> None:
        self._types = types

    def node(self, expression: _Message) -> Node:
        kind = max(expression.fields)
        body = expression.child(kind)
        match kind:
            case 3:
                return Constant(_constant(body))
            case 4:
                return Name(body.text(1))
            case 5 if body.number(3):
                return Has(self.node(body.child(1)), body.text(2))
            case 5:
                return Call("_[_]", (self.node(body.child(1)), Constant(body.text(2))))
            case 6 if body.text(2) == "sum":
                # Only the checker knows the type of an empty list's sum.
                zero = _ZEROS.get(self._outer_type(expression), 0)
                return Call("sum", (self.node(body.child(1)), Constant(zero)))
            case 6:
                return Call(body.text(2), tuple(map(self.node, body.children(1) + body.children(3))))
            case 7:
                return self._list(body)
            case 8 if not body.text(1):
                return self._map(body)
            case 9:
                variables = tuple(filter(None, (body.text(1), body.text(8))))
                source, *rest = (self.node(body.child(field)) for field in (2, 4, 5, 6, 7))
                return Loop(variables, source, body.text(3), *rest)
        raise unsupported("building messages")

    def _list(self, body: _Message) -> ListOf:
        packed = iter(body.data(2))
        optional = {_varint(first, packed) for first in packed}
        items = [(item, index in optional) for index, item in enumerate(body.children(1))]
        self._require_one_type([item for item, maybe in items if not maybe])
        return ListOf(tuple((self.node(item), maybe) for item, maybe in items))

    def _map(self, body: _Message) -> MapOf:
        entries = [(entry.child(3), entry.child(4), bool(entry.number(5))) for entry in body.children(2)]
        self._require_one_type([key for key, _, _ in entries])
        self._require_one_type([value for _, value, maybe in entries if not maybe])
        return MapOf(tuple((self.node(key), self.node(value), maybe) for key, value, maybe in entries))

    def _require_one_type(self, expressions: list[_Message]) -> None:
        """Kubernetes' rule, on the outermost type only: the two checkers infer inner ones differently."""
        if len({self._outer_type(one) for one in expressions}) > 1:
            raise RefusalError(
                "the expression does not compile: a list or map mixes types; wrap each element in dyn()"
            )

    def _outer_type(self, expression: _Message) -> tuple[int, int | str]:
        declared = self._types.get(expression.number(2), _Message(b""))
        kind = max(declared.fields, default=1)
        return kind, declared.child(kind).text(1) if kind == _ABSTRACT else declared.number(_PRIMITIVE)


def _constant(body: _Message) -> Any:
    match kind := max(body.fields):
        case 1:
            return None
        case 2:
            return bool(body.number(kind))
        case 3:
            return int.from_bytes(body.number(kind).to_bytes(8), signed=True)
        case 4:
            return Uint(body.number(kind))
        case 5:
            return struct.unpack("<d", body.data(kind))[0]
        case 6:
            return body.text(kind)
    return body.data(kind)
