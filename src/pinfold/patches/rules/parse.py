"""Reads a ResourceSlicePatch from JSON. Trusts no schema: a file has none, and a CRD can be outdated."""

import re
from collections.abc import Iterator, Mapping
from fractions import Fraction
from typing import Any

from pinfold.model.allocation import hint
from pinfold.model.cpuset import CpuSet
from pinfold.model.device import CPU_DRIVER, OFFLINE, AttributeValue, Taint, Version
from pinfold.model.errors import InputError
from pinfold.model.quantity import parse_quantity
from pinfold.patches.rules.patch import MAX_ENTRIES, NO_EXECUTE, NO_SCHEDULE, PRIORITY, Filter, Patch

Path = tuple[str | int, ...]

REASON_DOMAIN = "offline.pinfold.dev"
_MAX_TEXT = 64
_MAX_TAINTS = 16
_MAX_CPU_LIST = 10_240
_MAX_SELECTORS = 32
_MAX_EXPRESSION = 10_240
_MAX_NODE_LABELS = 32
_CPU_LIST = re.compile(r"[-0-9, ]*")
_LABEL = r"[a-z0-9](?:[-a-z0-9]*[a-z0-9])?"
_SUBDOMAIN = rf"{_LABEL}(?:\.{_LABEL})*"
_WORD = r"[A-Za-z0-9](?:[-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
_NUMBER = r"(?:0|[1-9][0-9]*)"
_PRERELEASE = rf"(?:{_NUMBER}|[0-9]*[A-Za-z-][0-9A-Za-z-]*)"
# Each form with the advice for what misses it.
_NAME = (_SUBDOMAIN, "write lower-case letters, digits, - and .")
_SHORT_NAME = (rf"(?=.{{1,63}}$){_SUBDOMAIN}", "write at most 63 lower-case letters, digits, - and .")
_POOL = (rf"{_SUBDOMAIN}(?:/{_SUBDOMAIN})*", "write lower-case letters, digits, -, . and /")
_KEY = (rf"(?:{_SUBDOMAIN}/)?{_WORD}", "write a label's name, such as example.com/broken")
_VALUE = (rf"(?:{_WORD})?", "write at most 63 letters, digits, -, _ and ., with no sign at either end")
_REASON = (
    r"[A-Za-z](?:[-A-Za-z0-9_.]{0,30}[A-Za-z0-9])?",
    "write a word such as fw-upgrade: a letter first, then up to 31 letters, digits, -, _ and .",
)
_QUALIFIED = (
    rf"(?=[^/]{{1,63}}/){_SUBDOMAIN}/[A-Za-z_][A-Za-z0-9_]{{0,31}}",
    "write DOMAIN/NAME, such as example.com/tier, with at most 32 letters, digits and _ in NAME",
)
_SEMVER = (
    rf"{_NUMBER}\.{_NUMBER}\.{_NUMBER}(?:-{_PRERELEASE}(?:\.{_PRERELEASE})*)?"
    r"(?:\+[0-9A-Za-z-]+(?:\.[0-9A-Za-z-]+)*)?",
    "write a semantic version, such as 1.2.3",
)
_DEVICES = ("filter", "priority", "attributes", "capacity", "taints", "offlineEffect", "confirmEvictAll")
_FILTER = ("deviceClassName", "driver", "pool", "device", "selectors", "nodeName", "nodeSelector", "cpus")


class PatchError(InputError):
    def __init__(self, path: Path, cause: str) -> None:
        where = "".join(f"[{part}]" if isinstance(part, int) else f".{part[:100]}" for part in path)
        super().__init__(f"{where[1:]}: {cause}")
        self.path = path
        self.cause = cause


def parse_patch(item: Mapping[str, Any]) -> Patch:
    """Raises PatchError."""
    metadata = _object(item.get("metadata"), ("metadata",))
    spec = _object(item.get("spec"), ("spec",), ("devices", "dryRun"))
    at: Path = ("spec", "devices")
    devices = _object(spec.get("devices"), at, _DEVICES)
    chosen = _filter(devices.get("filter"), (*at, "filter"))
    attributes = dict(_attributes(devices.get("attributes"), (*at, "attributes")))
    capacity = dict(_capacities(devices.get("capacity"), (*at, "capacity")))
    taints = list(_taints(devices.get("taints"), (*at, "taints")))
    if len(attributes) + len(capacity) > MAX_ENTRIES:
        raise PatchError(at, f"a device holds at most {MAX_ENTRIES} attributes and capacities; set fewer")
    if reason := attributes.pop(OFFLINE, None):
        effect = _effect(devices.get("offlineEffect", NO_EXECUTE), (*at, "offlineEffect"))
        taints.append(Taint(OFFLINE, str(reason), effect))
    elif "offlineEffect" in devices:
        raise PatchError((*at, "offlineEffect"), f"nothing goes offline; set the attribute {OFFLINE} too")
    if not (attributes or capacity or taints):
        raise PatchError(at, "the patch changes nothing; give it attributes, capacity or taints")
    if capacity and chosen.cpus is not None:
        raise PatchError((*at, "capacity"), "it belongs to a whole device; drop it or filter.cpus")
    confirmed = _boolean(devices.get("confirmEvictAll", False), (*at, "confirmEvictAll"))
    if chosen == Filter() and not confirmed and any(taint.effect == NO_EXECUTE for taint in taints):
        raise PatchError(
            at,
            "with an empty filter this evicts the users of every device in the cluster; "
            "add a filter, or set confirmEvictAll: true",
        )
    return Patch(
        name=_text(metadata.get("name"), ("metadata", "name"), _NAME),
        filter=chosen,
        priority=_integer(devices.get("priority", 0), (*at, "priority"), bits=32),
        attributes=attributes,
        capacity=capacity,
        taints=tuple(dict.fromkeys(taints)),
        dry_run=_boolean(spec.get("dryRun", False), ("spec", "dryRun")),
        uid=str(metadata.get("uid", "")),
        generation=_integer(metadata.get("generation", 0), ("metadata", "generation")),
        created=str(metadata.get("creationTimestamp", "")),
    )


def _filter(value: object, at: Path) -> Filter:
    fields = _object(value, at, _FILTER)
    # Read as "not given", a blank criterion would widen the patch.
    for key in value if isinstance(value, dict) else ():
        if key not in fields:
            raise PatchError((*at, key), "it has no value; give it one, or remove it")

    def name(key: str, form: tuple[str, str] = _NAME) -> str:
        return _text(fields[key], (*at, key), form) if key in fields else ""

    selectors = []
    for where, item in _items(fields.get("selectors"), (*at, "selectors"), _MAX_SELECTORS):
        cel = _object(_object(item, where, ("cel",)).get("cel"), (*where, "cel"), ("expression",))
        _require_text(expression := cel.get("expression"), (*where, "cel", "expression"))
        if not isinstance(expression, str) or not expression.strip():
            raise PatchError(where, "it has no expression; write cel: {expression: ...}")
        if len(expression) > _MAX_EXPRESSION:
            raise PatchError(where, f"it has more than {_MAX_EXPRESSION} characters; split it in several")
        selectors.append(expression)
    where = (*at, "nodeSelector")
    labels = sorted(
        (_text(key, (*where, key), _KEY), _text(label, (*where, key), _VALUE))
        for key, label in _object(fields.get("nodeSelector"), where, blanks=True).items()
    )
    if len(labels) > _MAX_NODE_LABELS:
        raise PatchError(where, f"it has more than {_MAX_NODE_LABELS} labels; name fewer")
    cpus = _cpus(fields["cpus"], (*at, "cpus")) if "cpus" in fields else None
    if cpus is not None and name("driver") not in ("", CPU_DRIVER):
        raise PatchError((*at, "cpus"), f"only {CPU_DRIVER} has CPUs; drop it or filter.driver")
    return Filter(
        device_class=name("deviceClassName"),
        driver=name("driver", _SHORT_NAME),
        pool=name("pool", _POOL),
        device=name("device", _SHORT_NAME),
        node_name=name("nodeName"),
        node_labels=tuple(labels),
        selectors=tuple(selectors),
        cpus=cpus,
    )


def _cpus(value: object, at: Path) -> CpuSet:
    if len(str(value)) > _MAX_CPU_LIST:
        raise PatchError(at, f"it has more than {_MAX_CPU_LIST} characters; write ranges, such as 0-3,8")
    try:
        cpus = CpuSet.parse(str(value))
    except InputError as error:
        raise PatchError(at, str(error)) from None
    if not _CPU_LIST.fullmatch(str(value)):
        raise PatchError(at, f"{value!r:.80} holds a blank other than a space; write such as 0-3,8")
    if not cpus:
        raise PatchError(at, "it names no CPU; write ids and ranges, such as 0-3,8")
    return cpus


def _attributes(value: object, at: Path) -> Iterator[tuple[str, AttributeValue | None]]:
    kinds = ("string", "int", "bool", "version", "null")
    for name, spelled in _object(value, at, blanks=True).items():
        where = (*at, name)
        _text(name, where, _QUALIFIED)
        if name.startswith(f"{REASON_DOMAIN}/"):
            raise PatchError(where, f"Pinfold derives it; set {OFFLINE} instead")
        if not isinstance(spelled, dict) or len(fields := _object(spelled, where, kinds)) != 1:
            raise PatchError(
                where, 'it needs one typed value; write {string: gold}, {int: 1} or {"null": {}}'
            )
        [(kind, raw)] = fields.items()
        if name == OFFLINE and kind != "string":
            raise PatchError(where, "write {string: REASON}; to end a reason, delete the patch that gives it")
        if name == PRIORITY and kind not in ("int", "null"):
            raise PatchError(where, "it is a number; write one such as {int: 10}")
        yield name, _text(raw, where, _REASON) if name == OFFLINE else _attribute(kind, raw, (*where, kind))


def _attribute(kind: str, value: object, at: Path) -> AttributeValue | None:
    if kind == "null":
        _object(value, at, ())
        return None
    if kind == "int":
        return _integer(value, at)
    if kind == "bool":
        return _boolean(value, at)
    _require_text(value, at)
    if not isinstance(value, str) or len(value.encode(errors="replace")) > _MAX_TEXT:
        raise PatchError(at, f"write text of at most {_MAX_TEXT} bytes")
    if re.search(r"[\ud800-\udfff]", value):
        raise PatchError(at, f"{value!r} holds a UTF-16 surrogate; write the character itself")
    return Version(_text(value, at, _SEMVER)) if kind == "version" else value


def _capacities(value: object, at: Path) -> Iterator[tuple[str, Fraction]]:
    for name, spelled in _object(value, at, blanks=True).items():
        where = (*at, name)
        _text(name, where, _QUALIFIED)
        if not isinstance(spelled, dict) or "value" not in _object(spelled, where, ("value",)):
            raise PatchError(where, "it has no value; write one such as {value: 4}")
        try:
            amount = parse_quantity(str(spelled["value"]))
        except InputError as error:
            raise PatchError(where, str(error)) from None
        if type(spelled["value"]) is not str:
            _integer(spelled["value"], (*where, "value"))
        if str(spelled["value"]).startswith("-") or amount.denominator != 1:
            raise PatchError(where, f"{spelled['value']} is no amount of it; write a whole number, 0 or more")
        yield name, amount


def _taints(value: object, at: Path) -> Iterator[Taint]:
    for where, item in _items(value, at, _MAX_TAINTS):
        fields = _object(item, where, ("key", "value", "effect"))
        key = _text(fields.get("key"), (*where, "key"), _KEY)
        yield Taint(
            key,
            _text(fields.get("value", ""), (*where, "value"), _REASON if key == OFFLINE else _VALUE),
            _effect(fields.get("effect"), (*where, "effect")),
        )


def _effect(value: object, at: Path) -> str:
    return _text(value, at, (f"{NO_SCHEDULE}|{NO_EXECUTE}", f"write {NO_SCHEDULE} or {NO_EXECUTE}"))


def _object(
    value: object, at: Path, keys: tuple[str, ...] | None = None, *, blanks: bool = False
) -> dict[str, Any]:
    if not isinstance(value, dict | None):
        raise PatchError(at, f"expected keys and values, not {value!r:.40}; indent them under it")
    for key in value or ():
        if keys is not None and key not in keys:
            advice = hint(key, {known: known for known in keys}) if keys else "write {}"
            raise PatchError((*at, key), f"unknown field; {advice}")
    return {key: item for key, item in (value or {}).items() if blanks or item is not None}


def _items(value: object, at: Path, most: int) -> list[tuple[Path, object]]:
    if not isinstance(value, list | None) or len(value or ()) > most:
        raise PatchError(at, f"write a list of at most {most}, with a - before each")
    return [((*at, index), item) for index, item in enumerate(value or ())]


def _require_text(value: object, at: Path) -> None:
    if isinstance(value, int | float):
        kind = "boolean" if isinstance(value, bool) else "number"
        raise PatchError(at, f"it is read as the {kind} {str(value).lower()}, and must be text; quote it")


def _text(value: object, at: Path, form: tuple[str, str]) -> str:
    _require_text(value, at)
    if not isinstance(value, str) or len(value) > 253 or not re.fullmatch(form[0], value):
        problem = "it is missing" if value is None else f"{value!r:.80} is not valid"
        raise PatchError(at, f"{problem}; {form[1]}")
    return value


def _integer(value: object, at: Path, bits: int = 64) -> int:
    if type(value) is not int or not -(1 << bits - 1) <= value < 1 << bits - 1:
        advice = f"write a whole number that fits in {bits} bits, without quotes"
        raise PatchError(at, f"{value!r:.80} is not valid; {advice}")
    return value


def _boolean(value: object, at: Path) -> bool:
    if not isinstance(value, bool):
        raise PatchError(at, f"{value!r:.80} is not valid; write true or false, without quotes")
    return value
