"""The attributes that the API would refuse for their size, and with them the whole slice."""

from pinfold.model.device import Device

MAX_TEXT = 64
MAX_VALUES = 48  # For one device, with each item of a list counted.


def too_long(device: Device) -> set[str]:
    return {
        name for name, value in device.attributes.items() if isinstance(value, str) and len(value) > MAX_TEXT
    }


def lists(device: Device) -> set[str]:
    return {name for name, value in device.attributes.items() if isinstance(value, tuple)}


def too_many(device: Device) -> set[str]:
    """Lists go whole: a shortened one would look true and be wrong."""
    count = sum(len(value) if isinstance(value, tuple) else 1 for value in device.attributes.values())
    return lists(device) if count + len(device.capacity) > MAX_VALUES else set()
