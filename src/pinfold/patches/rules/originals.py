"""The record, in a patched device of another driver, from which the driver's own device is restored.

Kubernetes' Go helper takes the server's answer for what its driver wants, and sends those devices again: also
after the patch is gone, and in a new slice, which has no annotations. Only what is in the device comes back
with them. So a device that has a record is an echo, and one without is the driver's own word.
"""

import base64
import hashlib
import json
from collections.abc import Iterable, Mapping
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from pinfold.model.errors import InputError
from pinfold.model.quantity import parse_quantity
from pinfold.slices.limits import MAX_TEXT

Json = dict[str, Any]
# The server checks nothing inside a record, and one that nests without end would exhaust its readers' stacks.
_Scalar = bool | int | str
_Attribute = dict[str, _Scalar | list[_Scalar]]
_Capacity = dict[str, str | dict[str, _Scalar | list[_Scalar] | dict[str, _Scalar]]]

RECORD_DOMAIN = "original.pinfold.dev"
_PART = f"{RECORD_DOMAIN}/part"  # With a number from 0. The chart's webhook and policy look for the first.


class _Record(Struct, frozen=True, omit_defaults=True):
    """Short, since each 64 bytes take an attribute. What we wrote is known by its fingerprint, so a value
    that somebody has since changed in place counts as the driver's."""

    add: tuple[str, ...] = ()  # The attributes that we added.
    was: dict[str, _Attribute] = {}  # Those that we replaced, with the driver's values.
    cut: dict[str, _Attribute] = {}  # Those that we removed, by name.
    cap: dict[str, _Capacity] = {}  # The capacities that we lowered, with the fields that the driver had.
    at: Annotated[int, Meta(ge=0)] | None = None  # Its place in the driver's list, if it is ranked.


def with_record(own: Json, patched: Json, position: int | None) -> Json:
    before, after = own.get("attributes") or {}, patched.get("attributes") or {}
    written = {
        name: _fingerprint(name, one) for name, one in sorted(after.items()) if before.get(name) != one
    }
    record = _Record(
        add=tuple(mark for name, mark in written.items() if name not in before),
        was={mark: before[name] for name, mark in written.items() if name in before},
        cut={name: before[name] for name in before.keys() - after.keys()},
        cap={
            _capacity_fingerprint(name, one): {
                field: value for field, value in own["capacity"][name].items() if one.get(field) != value
            }
            for name, one in (patched.get("capacity") or {}).items()
            if one != own["capacity"][name]
        },
        at=position,
    )
    if record == _Record():
        return own
    # In ASCII, so that it can be cut anywhere.
    text = json.dumps(msgspec.to_builtins(record), sort_keys=True, separators=(",", ":"))
    starts = range(0, len(text), MAX_TEXT)
    parts = {f"{_PART}{n}": {"string": text[start : start + MAX_TEXT]} for n, start in enumerate(starts)}
    return patched | {"attributes": after | parts}


def has_record(device: Mapping[str, Any]) -> bool:
    return any(name.startswith(_PART) for name in device.get("attributes") or ())


def own_devices(devices: Iterable[Json]) -> list[Json]:
    """A slice's devices as their driver gave them, in its order."""
    restored = [_restored(one) if has_record(one) else (one, None) for one in devices]
    ordered = [device for device, position in restored if position is None]
    ranked = [(position, device) for device, position in restored if position is not None]
    for position, device in sorted(ranked, key=lambda one: one[0]):
        ordered.insert(min(position, len(ordered)), device)
    return ordered


def _restored(device: Json) -> tuple[Json, int | None]:
    record, attributes = _read(device["attributes"]), {}
    for name, value in device["attributes"].items():
        if not name.startswith(_PART) and (mark := _fingerprint(name, value)) not in record.add:
            attributes[name] = record.was.get(mark, value)
    own = device | {"attributes": record.cut | attributes}
    if not own["attributes"]:
        del own["attributes"]
    if record.cap and device.get("capacity"):
        own["capacity"] = {
            name: one | record.cap.get(_capacity_fingerprint(name, one), {})
            for name, one in device["capacity"].items()
        }
    return own, record.at


def _read(attributes: Mapping[str, Json]) -> _Record:
    """One that is damaged restores nothing."""
    parts: list[str] = []
    while part := attributes.get(f"{_PART}{len(parts)}"):
        parts.append(str(part.get("string")))
    try:
        return msgspec.json.decode("".join(parts), type=_Record)
    except (msgspec.DecodeError, RecursionError):
        return _Record()


def _capacity_fingerprint(name: str, capacity: Json) -> str:
    """By the amount, which the server may spell otherwise."""
    try:
        return _fingerprint(name, str(parse_quantity(str(capacity.get("value")))))
    except InputError:
        return ""


def _fingerprint(name: str, value: object) -> str:
    digest = hashlib.sha256(json.dumps([name, value], sort_keys=True).encode()).digest()
    return base64.urlsafe_b64encode(digest)[:6].decode()
