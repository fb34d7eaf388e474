"""Spreads devices that share counters over slices, in the layout of each Kubernetes version."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pinfold.model.device import Counter, Device
from pinfold.slices.features import COUNTERS_APART_SINCE, ServerFeatures

_COUNTERS_PER_SET = 32
_SETS_PER_DEVICE = 2
_SETS_PER_SLICE = 8
# On 1.34, where devices see only the counters of their own slice.
_DEVICES_PER_SLICE = 128
_COUNTERS_PER_SLICE = 32

CounterSets = Mapping[Counter, str]  # The name of the set that holds each counter.


@dataclass(frozen=True, slots=True)
class _Family:
    """Devices that are linked by counters, in their given order."""

    devices: list[Device]
    counters: list[Counter]


def refusal(devices: Sequence[Device], features: ServerFeatures) -> str | None:
    """Why these devices cannot be published safely, with the remedy. If they can, so can any part of them."""
    families = _families(devices)
    if families and not features.partitionable_devices:
        return (
            "the API server drops shared counters, so --cpu-device-mode=partitioned would hand out the same "
            "CPUs twice; turn on the DRAPartitionableDevices gate, or use --cpu-device-mode=grouped"
        )
    for family in families:
        if features.version < COUNTERS_APART_SINCE and not _fits_one_slice(family.devices):
            return (
                "on Kubernetes 1.34 devices that overlap must share one slice, of at most "
                f"{_DEVICES_PER_SLICE} devices and {_COUNTERS_PER_SLICE} counters, and "
                f"--cpu-device-mode=partitioned needs {len(family.devices)} and {len(family.counters)} on "
                "this machine; upgrade to 1.35 or later, or use --cpu-device-mode=grouped"
            )
        if len(family.counters) > _COUNTERS_PER_SET * _SETS_PER_DEVICE:
            return (
                f"--cpu-device-mode=partitioned needs {len(family.counters)} linked counters on this "
                f"machine, and a device can use {_COUNTERS_PER_SET * _SETS_PER_DEVICE}; "
                "use --cpu-device-mode=grouped with --group-by=uncorecache"
            )
    return None


def counter_sets(devices: Sequence[Device]) -> CounterSets:
    """Each family has sets of its own, so that no device needs more than two."""
    chunks = [
        family.counters[start : start + _COUNTERS_PER_SET]
        for family in _families(devices)
        for start in range(0, len(family.counters), _COUNTERS_PER_SET)
    ]
    return {counter: f"cores-{number}" for number, chunk in enumerate(chunks) for counter in chunk}


def batches_with_own_counters(devices: Sequence[Device]) -> list[list[Device]]:
    """For 1.34. One slice if possible, since its scheduler tries slices in no fixed order."""
    if devices and _fits_one_slice(devices):
        return [list(devices)]
    return [family.devices for family in _families(devices)]


def counter_slices(devices: Sequence[Device], sets: CounterSets) -> list[dict[str, Any]]:
    """From 1.35: the content of the slices that hold only counters."""
    shared = shared_counters(devices, sets)
    return [
        {"sharedCounters": shared[start : start + _SETS_PER_SLICE]}
        for start in range(0, len(shared), _SETS_PER_SLICE)
    ]


def shared_counters(devices: Sequence[Device], sets: CounterSets) -> list[dict[str, Any]]:
    totals = {counter: counter.total for device in devices for counter in device.consumes}
    return _by_set("name", totals, sets)


def consumed_counters(device: Device, sets: CounterSets) -> list[dict[str, Any]]:
    return _by_set("counterSet", device.consumes, sets)


def _by_set(key: str, amounts: Mapping[Counter, int], sets: CounterSets) -> list[dict[str, Any]]:
    grouped: dict[str, dict[str, Any]] = {}
    for counter, amount in amounts.items():
        grouped.setdefault(sets[counter], {})[counter.name] = {"value": str(amount)}
    return [{key: name, "counters": grouped[name]} for name in sorted(grouped)]


def _fits_one_slice(devices: Sequence[Device]) -> bool:
    counters = {counter for device in devices for counter in device.consumes}
    return len(devices) <= _DEVICES_PER_SLICE and len(counters) <= _COUNTERS_PER_SLICE


def _families(devices: Sequence[Device]) -> list[_Family]:
    linked: dict[Counter, frozenset[Counter]] = {}
    for device in devices:
        joined = frozenset(device.consumes).union(*(linked.get(counter, ()) for counter in device.consumes))
        linked |= dict.fromkeys(joined, joined)
    members: dict[frozenset[Counter], list[Device]] = {}
    for device in devices:
        if device.consumes:
            members.setdefault(linked[next(iter(device.consumes))], []).append(device)
    return [_Family(family, sorted(counters)) for counters, family in members.items()]
