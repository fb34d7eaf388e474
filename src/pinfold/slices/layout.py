"""Spells devices as the API wants them, and spreads them over the slices of one pool."""

from collections.abc import Sequence
from itertools import groupby
from typing import Any

from pinfold.model.device import CPU_CAPACITY, AttributeValue, Device
from pinfold.slices import limits
from pinfold.slices.features import MAPPINGS_FIELD, RESOURCES_FIELD, ServerFeatures

# Half the API's limit, which is all that it allows once a device has a taint.
MAX_DEVICES_PER_SLICE = 64
# Before this, the scheduler checks a request against the capacity of the slice's first device.
_SEVERAL_SHAREABLE_SINCE = (1, 35)


def slice_specs(
    driver: str, node_name: str, devices: Sequence[Device], features: ServerFeatures
) -> list[dict[str, Any]]:
    """The `spec` of each slice, with the devices in their given order. There is always at least one."""
    # The scheduler would allocate a device that has nothing left to give.
    usable = [device for device in devices if all(device.capacity.values())]
    batches = _batches(usable, features) or [[]]
    return [
        {
            "driver": driver,
            "nodeName": node_name,
            "pool": {"name": node_name, "generation": 1, "resourceSliceCount": len(batches)},
            "devices": [_device(device, features) for device in batch],
        }
        for batch in batches
    ]


def _batches(devices: Sequence[Device], features: ServerFeatures) -> list[list[Device]]:
    isolate = features.consumable_capacity and features.version < _SEVERAL_SHAREABLE_SINCE
    batches = []
    for alone, run in groupby(devices, key=lambda device: isolate and device.shareable):
        batches += _split_evenly(list(run), 1 if alone else MAX_DEVICES_PER_SLICE)
    return batches


def _split_evenly(devices: list[Device], limit: int) -> list[list[Device]]:
    """A short last slice can crash the 1.34 scheduler."""
    parts = -(-len(devices) // limit)
    return [devices[len(devices) * n // parts : len(devices) * (n + 1) // parts] for n in range(parts)]


def _device(device: Device, features: ServerFeatures) -> dict[str, Any]:
    # Without consumable capacity a claim takes the whole device: wasteful, but still exclusive.
    shareable = device.shareable and features.consumable_capacity
    body: dict[str, Any] = {"name": device.name}
    if shareable:
        body["allowMultipleAllocations"] = True
    unfit = limits.too_long(device) | (limits.too_many if features.list_attributes else limits.lists)(device)
    if names := sorted(device.attributes.keys() - unfit):
        body["attributes"] = {name: _attribute(device.attributes[name]) for name in names}
    if device.capacity:
        body["capacity"] = {name: _capacity(value, shareable) for name, value in device.capacity.items()}
    if device.node_allocatable:
        body |= _node_allocatable(device, shareable, features)
    return body


def _node_allocatable(device: Device, shareable: bool, features: ServerFeatures) -> dict[str, Any]:
    # A claim on a device that is not shared consumes no capacity, and gets all the CPUs.
    key = {"capacityKey": CPU_CAPACITY} if shareable else {}
    multiplier = "1" if shareable else str(len(device.cpus))
    if features.node_allocatable_resources:
        name = "capacityMultiplier" if shareable else "deviceMultiplier"
        return {RESOURCES_FIELD: {"cpu": {"mapping": {**key, name: multiplier}}}}
    if features.node_allocatable_mappings:
        return {MAPPINGS_FIELD: {"cpu": {**key, "allocationMultiplier": multiplier}}}
    return {}


def _attribute(value: AttributeValue) -> dict[str, Any]:
    if isinstance(value, tuple):
        return {"strings": list(value)}
    if isinstance(value, bool):
        return {"bool": value}
    return {"int" if isinstance(value, int) else "string": value}


def _capacity(value: int, shareable: bool) -> dict[str, Any]:
    if not shareable:
        return {"value": str(value)}
    # With no policy the scheduler allocates fractions, zero and negative amounts. The server refuses a
    # step that leads past the capacity.
    valid_range = {"min": "1", "step": "1"} if value > 1 else {"min": "1"}
    return {"value": str(value), "requestPolicy": {"default": str(value), "validRange": valid_range}}
