"""Merges patches into a group of another driver's slices. A patch applies there wholly or not at all."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from pinfold.model.errors import InputError
from pinfold.model.selection import Verdict
from pinfold.patches.rules.foreign import RULES_ABSENT, DeviceId, Listed, candidates, slice_devices
from pinfold.patches.rules.lowering import lowered
from pinfold.patches.rules.match import expressions_of, match
from pinfold.patches.rules.originals import RECORD_DOMAIN, own_devices, with_record
from pinfold.patches.rules.patch import MAX_ENTRIES, PRIORITY, Patch
from pinfold.slices.layout import spelt_attribute
from pinfold.slices.limits import MAX_VALUES

Json = dict[str, Any]
Revision = tuple[str, int]  # A patch's UID and generation.


@dataclass(frozen=True, slots=True)
class Choice:
    """A patch, and the devices that only its expressions can still rule out."""

    patch: Patch
    expressions: tuple[str, ...]
    devices: frozenset[DeviceId]


@dataclass(frozen=True, slots=True)
class Group:
    specs: Mapping[str, Json]  # By the slice's name.
    live: tuple[str, ...]  # The slices that count.
    devices: list[Listed]  # Of those, as the driver gave them.
    choices: tuple[Choice, ...]

    @property
    def expressions(self) -> tuple[str, ...]:
        return tuple(sorted({text for one in self.choices for text in one.expressions}))


@dataclass(frozen=True, slots=True)
class Rewritten:
    devices: Mapping[str, list[Json]]  # By slice.
    refusals: Mapping[Revision, str]  # For each patch that was considered. Empty: it applies.


@dataclass(frozen=True, slots=True)
class _Device:
    own: Json
    position: int
    attributes: Mapping[str, Json | None] = field(default_factory=dict)  # By the patches' names.
    capacity: Mapping[str, Json] = field(default_factory=dict)  # By the device's.
    result: Json | None = None

    @property
    def rank(self) -> int:
        return int((self.attributes.get(PRIORITY) or {}).get("int", 0))


def group_from(
    specs: Mapping[str, Json],
    patches: Iterable[Patch],
    classes: Mapping[str, Json],
    labels: Mapping[str, Mapping[str, str]],
) -> Group:
    """`specs` have one `group_of`, and `labels` are by node."""
    live = _live(specs)
    # Not by the slices' names, which a new one has yet to get.
    devices = sorted((one for key in live for one in slice_devices(specs[key])), key=lambda one: one.id)
    choices = []
    for patch in sorted(patches, key=lambda one: one.precedence):
        chosen = patch.filter
        if (not chosen.device_class or chosen.device_class in classes) and (
            found := candidates(chosen, devices, labels)
        ):
            choices.append(Choice(patch, expressions_of(chosen, classes), frozenset(one.id for one in found)))
    return Group(specs, live, devices, tuple(choices))


def _live(specs: Mapping[str, Json]) -> tuple[str, ...]:
    """An older slice counts until a newer generation is complete.

    A driver moves its slices to the next generation one by one, and does so whenever we have changed two.
    If each were judged without the rest, we would have to change them again, for ever.
    """
    pools = {key: (spec["pool"]["name"], spec["pool"].get("generation", 0)) for key, spec in specs.items()}
    counts, complete = Counter(pools.values()), dict[str, int]()
    for key, (name, generation) in pools.items():
        if counts[name, generation] >= specs[key]["pool"].get("resourceSliceCount", 1):
            complete[name] = max(complete.get(name, 0), generation)
    return tuple(key for key, (name, generation) in pools.items() if generation >= complete.get(name, 0))


def rewritten(group: Group, verdicts: Sequence[Verdict], *, has_rules: bool) -> Rewritten:
    """`verdicts` are on the group's expressions and devices. `has_rules`: DeviceTaintRules are served."""
    slices = {
        key: [_Device(one, n) for n, one in enumerate(own_devices(spec.get("devices") or ()))]
        for key, spec in group.specs.items()
    }
    by_expression, refusals = dict(zip(group.expressions, verdicts, strict=True)), {}
    for choice in group.choices:
        patch = choice.patch
        try:
            selected = _selected(choice, group.devices, [by_expression[one] for one in choice.expressions])
            if selected and patch.taints and not has_rules:
                raise InputError(RULES_ABSENT)
            changed = _admitted(patch, selected, group, slices)
        except InputError as error:
            refusals[patch.uid, patch.generation] = str(error)
        else:
            refusals[patch.uid, patch.generation] = ""
            if not patch.dry_run:
                slices |= changed
    return Rewritten(
        {
            key: [one.result or one.own for one in sorted(devices, key=lambda one: -one.rank)]
            for key, devices in slices.items()
        },
        refusals,
    )


def _selected(choice: Choice, devices: Sequence[Listed], verdicts: Sequence[Verdict]) -> set[DeviceId]:
    if refusal := match(choice.patch, (), verdicts).refusal:
        raise InputError(refusal)
    return {
        one.id
        for position, one in enumerate(devices)
        if one.id in choice.devices and match(choice.patch, [(position, one.id[2])], verdicts).devices
    }


def _admitted(
    patch: Patch, selected: set[DeviceId], group: Group, slices: Mapping[str, list[_Device]]
) -> dict[str, list[_Device]]:
    """Raises InputError."""
    if not selected:
        return {}
    if name := next((one for one in patch.attributes if one.startswith(f"{RECORD_DOMAIN}/")), None):
        raise InputError(f"Pinfold keeps the driver's own values in {name}; use another domain")
    if patch.attributes.get(PRIORITY) and sum(bool(slices[key]) for key in group.live) > 1:
        raise InputError(
            f"{PRIORITY} cannot rank devices that are in several ResourceSlices, whose order only their "
            "driver decides; set an attribute of your own, and prefer it with firstAvailable"
        )
    changed = {}
    for key in sorted(group.live):
        spec = group.specs[key]
        driver, pool = spec["driver"], spec["pool"]["name"]
        changed[key] = [
            _patched(one, patch, spec) if (driver, pool, one.own["name"]) in selected else one
            for one in slices[key]
        ]
    return changed


def _patched(device: _Device, patch: Patch, spec: Json) -> _Device:
    """What is set stays, so patches must come in order of precedence. Raises InputError."""
    own, driver, capacity = device.own, spec["driver"], dict[str, Json]()
    _check_partition_type(own, patch, spec.get("partitionTypeAttribute", ""))
    for name, amount in patch.capacity.items():
        if not (spellings := _spellings(name, driver, own.get("capacity") or {})):
            raise InputError(f"{own['name']} has no capacity {name}; correct the name, or narrow the filter")
        capacity |= {one: lowered(own["capacity"][one], amount, own["name"], name) for one in spellings}
    wanted = {name: None if one is None else spelt_attribute(one) for name, one in patch.attributes.items()}
    after = _Device(own, device.position, {**wanted, **device.attributes}, {**capacity, **device.capacity})
    attributes = dict(own.get("attributes") or {})
    for name, value in after.attributes.items():
        attributes |= dict.fromkeys(_spellings(name, driver, attributes) or [name], value)
    result = own | {"attributes": {name: one for name, one in attributes.items() if one is not None}}
    if after.capacity:
        result["capacity"] = {**own["capacity"], **after.capacity}
    result = with_record(own, result, device.position if after.rank else None)
    _check_size(result)
    return _Device(own, device.position, after.attributes, after.capacity, result)


def _spellings(name: str, driver: str, named: Mapping[str, object]) -> list[str]:
    """A driver may leave out its own domain."""
    return [one for one in dict.fromkeys([name, name.removeprefix(f"{driver}/")]) if one in named]


def _check_partition_type(device: Json, patch: Patch, name: str) -> None:
    """Or the server would refuse the driver's own write."""
    if device.get("consumesCounters") and not isinstance(patch.attributes.get(name, ""), str):
        raise InputError(
            f"{name} is the partitionTypeAttribute of the slice with {device['name']}, and must stay a "
            "string; give it one, or leave it alone"
        )


def _check_size(device: Json) -> None:
    """Or the server would refuse the driver's own write."""
    attributes = device.get("attributes") or {}
    parts = sum(name.startswith(f"{RECORD_DOMAIN}/") for name in attributes)
    entries = len(attributes) + len(device.get("capacity") or ())
    values = sum(
        len(one) if isinstance(one, list) else 1 for kind in attributes.values() for one in kind.values()
    )
    for size, most, what in (
        (entries, MAX_ENTRIES, "attributes and capacities"),
        (values, MAX_VALUES, "attribute values"),
    ):
        if size > most:
            raise InputError(
                f"{device['name']} would have {size} {what}, {parts} of them for the record of its driver's "
                f"values, and the API allows {most}; change fewer"
            )
