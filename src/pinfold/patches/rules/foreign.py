"""Other drivers' devices, and the DeviceTaintRules by which taints reach them."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from pinfold.model.device import Taint
from pinfold.model.selection import Subject
from pinfold.patches.rules.match import Place, reaches
from pinfold.patches.rules.originals import own_devices
from pinfold.patches.rules.patch import API_VERSION, KIND, Filter, Patch
from pinfold.slices.stoppers import real_devices

Json = dict[str, Any]
DeviceId = tuple[str, str, str]  # Driver, pool and name.

RULE_LABEL = "pinfold.dev/from-patch"
VALUES_REFUSED = (
    "only {driver} itself can change its devices' attributes and capacity; add it to the chart's "
    "patches.foreignDrivers, narrow the filter, or put taints and kubernetes.io/offline in a patch of "
    "their own"
)
RULES_ABSENT = (
    "the API server serves no DeviceTaintRules; turn on the DRADeviceTaintRules gate and its API version"
)


class GroupId(NamedTuple):
    """The slices that are patched together: a driver's on one node, or those of a pool that has no node."""

    driver: str
    node_name: str
    pool: str

    def __str__(self) -> str:
        return "/".join(self)

    @classmethod
    def parse(cls, text: str) -> "GroupId":
        return cls(*text.split("/", 2))


def group_of(spec: Mapping[str, Any]) -> GroupId:
    node_name = spec.get("nodeName") or ""
    return GroupId(spec["driver"], node_name, "" if node_name else spec["pool"]["name"])


@dataclass(frozen=True, slots=True)
class Listed:
    """A device in a slice, as it is before any patch."""

    id: DeviceId
    node_name: str  # Empty for one that several nodes reach.
    subject: Subject
    group: GroupId


def listed(specs: Iterable[Mapping[str, Any]]) -> Iterator[Listed]:
    """The devices of each pool's newest generation."""
    specs = list(specs)
    newest: dict[tuple[str, str], int] = {}
    for spec in specs:
        pool = spec["driver"], spec["pool"]["name"]
        newest[pool] = max(newest.get(pool, 0), spec["pool"].get("generation", 0))
    for spec in specs:
        if spec["pool"].get("generation", 0) == newest[spec["driver"], spec["pool"]["name"]]:
            yield from slice_devices(spec)


def slice_devices(spec: Mapping[str, Any]) -> Iterator[Listed]:
    driver, pool, group = spec["driver"], spec["pool"]["name"], group_of(spec)
    for device in own_devices(real_devices(spec)):
        node = device.get("nodeName") or group.node_name
        yield Listed((driver, pool, device["name"]), node, Subject(driver, device), group)


def candidates(
    chosen: Filter, devices: Iterable[Listed], labels: Mapping[str, Mapping[str, str]]
) -> list[Listed]:
    """Those that only selectors can still rule out. `labels` are by node."""
    return [
        one
        for one in devices
        if chosen.device in ("", one.id[2])
        and reaches(chosen, Place(one.id[0], one.id[1], one.node_name, labels.get(one.node_name, {})))
    ]


def rule_name(patch: Patch, device: DeviceId, taint: Taint) -> str:
    """It stays while the patch means the same, and with it the date that `tolerationSeconds` count from."""
    chosen = patch.filter
    parts = (
        *(patch.uid, *device, taint.key, taint.value, taint.effect),
        *(chosen.device_class, chosen.driver, chosen.pool, chosen.device, chosen.node_name),
        *(chosen.node_labels, chosen.selectors),
    )
    return f"pinfold-{hashlib.sha256(repr(parts).encode()).hexdigest()[:32]}"


def rule_for(patch: Patch, device: DeviceId, taint: Taint) -> Json:
    owner = {"apiVersion": API_VERSION, "kind": KIND, "name": patch.name, "uid": patch.uid}
    return {
        "metadata": {
            "name": rule_name(patch, device, taint),
            "labels": {RULE_LABEL: "true"},
            "ownerReferences": [owner],
        },
        "spec": {
            "deviceSelector": dict(zip(("driver", "pool", "device"), device, strict=True)),
            "taint": {"key": taint.key, "value": taint.value, "effect": taint.effect},
        },
    }


def read_rule(rule: Mapping[str, Any]) -> tuple[DeviceId, Taint]:
    selector, taint = rule["spec"].get("deviceSelector") or {}, rule["spec"]["taint"]
    device = selector.get("driver", ""), selector.get("pool", ""), selector.get("device", "")
    return device, Taint(taint["key"], taint.get("value", ""), taint["effect"])


def owner_of(rule: Mapping[str, Any]) -> str:
    """The name of the patch that the rule was made for, or nothing."""
    owners = rule["metadata"].get("ownerReferences") or ()
    return next((one["name"] for one in owners if one.get("kind") == KIND), "")


def plan_rules(
    patch: Patch | None,
    matched: Iterable[DeviceId],
    present: Iterable[DeviceId],
    existing: Mapping[str, Mapping[str, Any]],
) -> tuple[list[Json], list[str]]:
    """The rules to create and the names of those to delete. `existing` are the patch's, by name."""
    if patch is None or patch.dry_run:
        return [], sorted(existing)
    wanted = {
        rule_name(patch, device, taint): (device, taint) for device in matched for taint in patch.taints
    }
    seen, sound = set(present), set()
    for name, rule in existing.items():
        device, taint = read_rule(rule)
        # A driver that restarts takes its slices away, and the device must not come back untainted.
        is_away = device not in seen and taint in patch.taints
        if (name in wanted or is_away) and name == rule_name(patch, device, taint):
            sound.add(name)
    missing = [rule_for(patch, *wanted[name]) for name in sorted(wanted.keys() - existing.keys())]
    return missing, sorted(existing.keys() - sound)
