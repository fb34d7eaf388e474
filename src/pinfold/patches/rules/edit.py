"""What the patches together do to one device."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from pinfold.model.device import OFFLINE, AttributeValue, Device, Taint, Version
from pinfold.model.errors import InputError
from pinfold.model.guards import LIMITS, REFUSED
from pinfold.model.quantity import format_bytes
from pinfold.patches.rules.carve import parent_name
from pinfold.patches.rules.parse import REASON_DOMAIN
from pinfold.patches.rules.patch import MAX_ENTRIES, Patch

_MAX_TEXT = 64


@dataclass(frozen=True, slots=True)
class Edit:
    attributes: Mapping[str, AttributeValue | None] = field(default_factory=dict)
    capacity: Mapping[str, int] = field(default_factory=dict)  # Under the device's own names.
    taints: frozenset[Taint] = frozenset()


NO_EDIT = Edit()


def with_values(edit: Edit, patch: Patch, driver: str, device: Device, whole: Device) -> Edit:
    """What `edit` has set stays, so patches must come in order of precedence. Raises InputError.

    `device` is `whole` or a part of it. Whether the patch fits does not depend on what else is offline.
    """
    own = {_qualified(name, driver): name for name in device.attributes}
    attributes = {own.get(name, name): value for name, value in patch.attributes.items()}
    own = {_qualified(name, driver): name for name in device.capacity}
    capacity = {}
    for name, amount in patch.capacity.items():
        if name not in own:
            raise InputError(f"{device.name} has no capacity {name}; correct the name, or narrow the filter")
        if amount > (exists := device.capacity[own[name]]):
            most = format_bytes(exists) if device.policy(own[name]).in_bytes else exists
            raise InputError(f"{device.name} has only {most} of {name}; a patch may lower it, not raise it")
        capacity[own[name]] = int(amount)
    after = Edit({**attributes, **edit.attributes}, {**capacity, **edit.capacity}, edit.taints)
    wanted = {**whole.attributes, **after.attributes, **_reasons(frozenset(patch.taints))}
    size = sum(value is not None for value in wanted.values()) + len(device.capacity)
    if size > MAX_ENTRIES and any(value is not None for value in attributes.values()):
        raise InputError(
            f"{device.name} would have {size} attributes and capacities, and the API allows {MAX_ENTRIES}; "
            "add fewer, or remove some"
        )
    # What only the part has, such as its core, gives way.
    surplus = sorted(device.attributes.keys() - wanted.keys())[max(MAX_ENTRIES - size, 0) :]
    return replace(after, attributes={**after.attributes, **dict.fromkeys(surplus)})


def with_taints(edit: Edit, patch: Patch, device: Device, most: int) -> Edit:
    """Raises InputError."""
    taints = edit.taints.union(patch.taints)
    if (count := len(taints.union(device.taints))) > most:
        raise InputError(
            f"{device.name} would have {count} taints, and this API server allows {most}; "
            "delete another patch that taints it"
        )
    return Edit(edit.attributes, edit.capacity, taints)


def edited(device: Device, edit: Edit) -> Device:
    if edit == NO_EDIT:
        return device
    merged = {**device.attributes, **edit.attributes}
    attributes = {name: value for name, value in merged.items() if value is not None}
    # A device full of attributes must still go offline, and for that its taints are enough.
    room = max(MAX_ENTRIES - len(attributes.keys() - set(LIMITS)) - len(device.capacity), 0)
    attributes.update(list(_reasons(edit.taints).items())[:room])
    return replace(
        device,
        attributes=attributes,
        capacity={name: min(has, edit.capacity.get(name, has)) for name, has in device.capacity.items()},
        taints=(*device.taints, *sorted(edit.taints.difference(device.taints))),
    )


def within_limit(device: Device) -> Device:
    """The attributes that come and go with claims give way to the patches', or the slice would be refused."""
    if (excess := len(device.attributes) + len(device.capacity) - MAX_ENTRIES) <= 0:
        return device
    tags = [name for name in device.attributes if name.startswith(REFUSED)]
    dropped = [*tags, *(name for name in reversed(LIMITS) if name in device.attributes)][:excess]
    return replace(device, attributes={k: v for k, v in device.attributes.items() if k not in dropped})


def changes(before: Sequence[Device], after: Sequence[Device]) -> Iterator[tuple[str, str]]:
    """Each device that differs, and how."""
    originals = {device.name: device for device in before}
    for device in after:
        was = originals.get(device.name) or originals[parent_name(device.name)]
        words = [
            f"{name}={value.text if isinstance(value, Version) else value}"
            for name, value in device.attributes.items()
            if was.attributes.get(name) != value
        ]
        words += [f"-{name}" for name in was.attributes if name not in device.attributes]
        words += [f"{name}={value}" for name, value in device.capacity.items() if was.capacity[name] != value]
        words += [f"{one.key}={one.value}:{one.effect}" for one in device.taints if one not in was.taints]
        if words:
            yield device.name, " ".join(words)


def _reasons(taints: frozenset[Taint]) -> dict[str, AttributeValue]:
    reasons = sorted({taint.value for taint in taints if taint.key == OFFLINE})
    if not reasons:
        return {}
    listed = ",".join(reasons)
    if len(listed) > _MAX_TEXT:
        listed = listed[: _MAX_TEXT - 3].rpartition(",")[0] + ",..."
    return {OFFLINE: listed} | {f"{REASON_DOMAIN}/{re.sub('[-.]', '_', one)}": True for one in reasons}


def _qualified(name: str, driver: str) -> str:
    return name if "/" in name else f"{driver}/{name}"
