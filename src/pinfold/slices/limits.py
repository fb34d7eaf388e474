"""The attributes that the API would refuse for their size, and with them the whole slice."""

from pinfold.model.device import L3_LIST, NUMA_LIST, Device

UNASKED = {L3_LIST, NUMA_LIST}  # No flag asks for these, so going without them is no cause for a warning.
MAX_TEXT = 64
MAX_VALUES = 48  # For one device, with each item of a list counted.


def too_long(device: Device) -> set[str]:
    return {
        name for name, value in device.attributes.items() if isinstance(value, str) and len(value) > MAX_TEXT
    }


def lists(device: Device) -> set[str]:
    return {name for name, value in device.attributes.items() if isinstance(value, tuple)}


def many_valued(device: Device) -> set[str]:
    """Lists that no single value can stand in for."""
    return {name for name, value in device.attributes.items() if isinstance(value, tuple) and len(value) > 1}


def too_many(device: Device) -> set[str]:
    """Lists go whole, ours first: a shortened one would look true and be wrong."""
    sizes = {name: len(value) if isinstance(value, tuple) else 1 for name, value in device.attributes.items()}
    excess = sum(sizes.values()) + len(device.capacity) - MAX_VALUES
    dropped = set()
    for name in sorted(lists(device), key=lambda name: (name not in UNASKED, name)):
        if excess > 0:
            dropped.add(name)
            excess -= sizes[name]
    return dropped
