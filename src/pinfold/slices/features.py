"""What the API server supports. With a gate off it drops the gate's fields and still reports success."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from pinfold.model.device import CPU_CAPACITY, ISOLATED_TAINT, Device
from pinfold.model.errors import InputError
from pinfold.slices import limits

API_VERSION = "resource.k8s.io/v1"
KIND = "ResourceSlice"
OLDEST_VERSION = (1, 34)
# Before this, counters are in the slice of the devices that use them. From it on, they must not be.
COUNTERS_APART_SINCE = (1, 35)

_VERSION = re.compile(r"v?([0-9]{1,4})\.([0-9]{1,4})(?![0-9])")

# The device field for node allocatable resources, which 1.37 renamed.
MAPPINGS_FIELD = "nodeAllocatableResourceMappings"
RESOURCES_FIELD = "nodeAllocatableResources"


@dataclass(frozen=True, slots=True)
class ServerFeatures:
    """Each counts as on until the server shows otherwise."""

    version: tuple[int, int] = (1, 36)
    consumable_capacity: bool = True
    list_attributes: bool = True
    node_allocatable_mappings: bool = True
    node_allocatable_resources: bool = True
    partitionable_devices: bool = True
    device_taints: bool = True
    binding_conditions: bool = True

    @property
    def maps_without_limits(self) -> bool:
        """Whether claims count against the node, while the kubelet leaves them out of a pod's limits."""
        return self.node_allocatable_mappings and not self.node_allocatable_resources


def probe_slice(driver: str, node_name: str) -> dict[str, Any]:
    """A slice that uses consumable capacity. Create it as a dry run only."""
    policy = {"default": "2", "validRange": {"min": "1", "step": "1"}}
    capacity = {"probe": {"value": "2", "requestPolicy": policy}}
    return _probe(driver, node_name, {"allowMultipleAllocations": True, "capacity": capacity})


def probe_slices(
    driver: str, node_name: str, devices: Sequence[Device], version: tuple[int, int] = (1, 36)
) -> list[dict[str, Any]]:
    """A dry run for each feature that these devices need. They are apart since a server may refuse one."""
    fields: list[dict[str, Any]] = []
    if any(limits.lists(device) for device in devices):
        fields.append({"attributes": {"probe": {"strings": ["probe"]}}})
    if any(device.node_allocatable for device in devices):
        fields.append({MAPPINGS_FIELD: {"cpu": {"allocationMultiplier": "1"}}})
        fields.append({RESOURCES_FIELD: {"cpu": {"mapping": {"deviceMultiplier": "1"}}}})
    if any(device.taints for device in devices):
        fields.append({"taints": [{"key": "probe", "effect": "NoSchedule"}]})
    if any(device.binding for device in devices):
        fields.append({"bindingConditions": ["Ready"], "bindingFailureConditions": ["Failed"]})
    probes = [probe_slice(driver, node_name), *(_probe(driver, node_name, one) for one in fields)]
    if any(device.consumes for device in devices):
        counters = {"counters": {"probe": {"value": "1"}}}
        probes.append(_probe(driver, node_name, {"consumesCounters": [{"counterSet": "probe", **counters}]}))
        if version < COUNTERS_APART_SINCE:
            probes[-1]["spec"]["sharedCounters"] = [{"name": "probe", **counters}]
    return probes


def _probe(driver: str, node_name: str, fields: Mapping[str, Any]) -> dict[str, Any]:
    return {
        "apiVersion": API_VERSION,
        "kind": KIND,
        "metadata": {"generateName": f"probe-{driver}-"},
        "spec": {
            "driver": driver,
            "nodeName": node_name,
            "pool": {"name": node_name, "generation": 1, "resourceSliceCount": 1},
            "devices": [{"name": "probe", **fields}],
        },
    }


def features_kept(
    features: ServerFeatures, sent: Mapping[str, Any], stored: Mapping[str, Any]
) -> ServerFeatures:
    """`features` without those whose fields the server dropped from a slice. It never turns one on."""
    dropped: dict[str, Any] = {feature: False for feature, *_ in _uses(sent) - _uses(stored)}
    return replace(features, **dropped)


def features_lacking(features: ServerFeatures, resource_slice: Mapping[str, Any]) -> set[str]:
    """The names of the features that a slice uses, and that count as off."""
    return {feature for feature, *_ in _uses(resource_slice) if not getattr(features, feature)}


def features_refused(features: ServerFeatures, probe: Mapping[str, Any]) -> ServerFeatures:
    """`features` without that of a probe which the server found invalid (422)."""
    return features_kept(features, probe, {})


def _uses(resource_slice: Mapping[str, Any]) -> set[tuple[str, ...]]:
    """Each use of a gated field: its feature's name in `ServerFeatures`, then where it is."""
    spec = resource_slice.get("spec", {})
    uses: set[tuple[str, ...]] = {("partitionable_devices",)} if spec.get("sharedCounters") else set()
    for device in spec.get("devices") or ():
        for feature, field in (
            ("consumable_capacity", "allowMultipleAllocations"),
            ("node_allocatable_mappings", MAPPINGS_FIELD),
            ("node_allocatable_resources", RESOURCES_FIELD),
            ("partitionable_devices", "consumesCounters"),
            ("device_taints", "taints"),
            ("binding_conditions", "bindingConditions"),
        ):
            if device.get(field):
                uses.add((feature, device["name"]))
        for feature, group, field in (
            ("consumable_capacity", "capacity", "requestPolicy"),
            ("list_attributes", "attributes", "strings"),
            ("list_attributes", "attributes", "ints"),
        ):
            entries = device.get(group) or {}
            uses.update((feature, device["name"], name) for name in entries if entries[name].get(field))
    return uses


def features_off(devices: Sequence[Device], features: ServerFeatures) -> list[str]:
    """A sentence, with the remedy, for each thing that the devices want and the slices go without."""

    def attributes(of: Callable[[Device], set[str]]) -> str:
        return " and ".join(sorted({name for device in devices for name in of(device)} - limits.UNASKED))

    sentences = []
    if not features.consumable_capacity and any(device.shareable for device in devices):
        has_cpus = any(CPU_CAPACITY in device.capacity for device in devices)
        sentences.append(
            "the API server drops consumable capacity, so each claim takes a whole device; turn on the "
            f"DRAConsumableCapacity gate{', or use --cpu-device-mode=individual' if has_cpus else ''}"
        )
    if not features.binding_conditions and any(device.binding for device in devices):
        sentences.append(
            "the API server drops binding conditions, so hugepages on demand are not offered; turn on the "
            "DRADeviceBindingConditions gate, or omit --hugepages-on-demand"
        )
    taints = {taint for device in devices for taint in device.taints}
    if not features.device_taints and taints - {ISOLATED_TAINT}:
        sentences.append(
            "the API server drops device taints, so offline and tainted devices are withdrawn, and no pod "
            "can tolerate them; turn on the DRADeviceTaints gate"
        )
    if not features.device_taints and ISOLATED_TAINT in taints:
        sentences.append(
            "the API server drops device taints, which keep ordinary claims off isolated CPUs, so those CPUs "
            "are not offered; turn on the DRADeviceTaints gate, or omit --separate-isolated-cpus"
        )
    if not features.list_attributes and (names := attributes(limits.many_valued)):
        sentences.append(
            f"the API server takes no list attributes, so devices lack {names}; turn on the "
            "DRAListTypeAttributes gate (Kubernetes 1.36 or later), or omit --expose-pcie-roots"
        )
    elif names := attributes(limits.too_many):
        sentences.append(
            f"a device holds at most {limits.MAX_VALUES} attribute values, so some lack {names}; "
            "make the devices smaller with --group-by"
        )
    if names := attributes(limits.too_long):
        sentences.append(
            f"an attribute holds at most {limits.MAX_TEXT} characters, so some devices lack {names}; "
            "give the external allocator this node's CPUs another way, or set allocator to cpumanager"
        )
    mapped = features.node_allocatable_mappings or features.node_allocatable_resources
    if not mapped and any(device.node_allocatable for device in devices):
        sentences.append(
            "the API server drops the node allocatable mapping, so pods must repeat their claims' amounts in "
            "their requests; turn on the DRANodeAllocatableResources gate (Kubernetes 1.36 or later), or "
            "unset publishNodeAllocatableResourceMapping"
        )
    return sentences


def parse_version(text: str) -> tuple[int, int] | None:
    """Major and minor of a version such as `1.34`, `1.34+` or `v1.35.2-gke.1`."""
    match = _VERSION.match(text)
    return (int(match[1]), int(match[2])) if match else None


def parse_server_version(version_json: Mapping[str, Any]) -> tuple[int, int]:
    """Reads the answer to `GET /version`. Some builds leave `major` and `minor` empty."""
    numbers = f"{version_json.get('major')}.{version_json.get('minor')}"
    version = parse_version(numbers) or parse_version(str(version_json.get("gitVersion")))
    if version is None:
        raise InputError(
            f"the server's /version names no Kubernetes version ({str(version_json)[:120]}); "
            "check that the kubeconfig points to an API server"
        )
    return version
