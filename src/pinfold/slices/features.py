"""What the API server supports. With a gate off it drops the gate's fields and still reports success."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from pinfold.model.errors import InputError

API_VERSION = "resource.k8s.io/v1"
KIND = "ResourceSlice"
OLDEST_VERSION = (1, 34)

_VERSION = re.compile(r"v?([0-9]{1,4})\.([0-9]{1,4})(?![0-9])")


@dataclass(frozen=True, slots=True)
class ServerFeatures:
    version: tuple[int, int] = (1, 36)
    consumable_capacity: bool = True


def probe_slice(driver: str, node_name: str) -> dict[str, Any]:
    """A slice that uses each gated field. Create it as a dry run only."""
    policy = {"default": "2", "validRange": {"min": "1", "step": "1"}}
    device = {
        "name": "probe",
        "allowMultipleAllocations": True,
        "capacity": {"probe": {"value": "2", "requestPolicy": policy}},
    }
    return {
        "apiVersion": API_VERSION,
        "kind": KIND,
        "metadata": {"generateName": f"probe-{driver}-"},
        "spec": {
            "driver": driver,
            "nodeName": node_name,
            "pool": {"name": node_name, "generation": 1, "resourceSliceCount": 1},
            "devices": [device],
        },
    }


def features_kept(
    features: ServerFeatures, sent: Mapping[str, Any], stored: Mapping[str, Any]
) -> ServerFeatures:
    """`features` without those whose fields the server dropped from a slice. It never turns one on."""
    if _sharing_fields(sent) <= _sharing_fields(stored):
        return features
    return replace(features, consumable_capacity=False)


def _sharing_fields(resource_slice: Mapping[str, Any]) -> set[tuple[str, ...]]:
    fields: set[tuple[str, ...]] = set()
    for device in resource_slice.get("spec", {}).get("devices") or ():
        if device.get("allowMultipleAllocations"):
            fields.add((device["name"],))
        for name, capacity in (device.get("capacity") or {}).items():
            if capacity.get("requestPolicy"):
                fields.add((device["name"], name))
    return fields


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
