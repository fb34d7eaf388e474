"""The device metadata file that a container finds for each request of its claims."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from pinfold.cpu.carve import parent_name
from pinfold.model.device import CPU_DRIVER, AttributeValue, Device
from pinfold.model.grant import Grant, Share

_CONTAINER_ROOT = "/var/run/kubernetes.io/dra-device-attributes"
# Readers take the first version that they know.
_VERSIONS = ("metadata.resource.k8s.io/v1beta1", "metadata.resource.k8s.io/v1alpha1")


@dataclass(frozen=True, slots=True)
class MetadataFile:
    request: str
    container_path: str
    documents: tuple[dict[str, Any], ...]


def metadata_files(grant: Grant, devices: Mapping[str, Device]) -> list[MetadataFile]:
    claim = grant.claim
    folder = (
        f"resourceclaimtemplates/{grant.pod_claim_name}"
        if grant.pod_claim_name
        else f"resourceclaims/{claim.name}"
    )
    files = []
    for request in dict.fromkeys(share.parent_request for share in grant.shares):
        shares = [share for share in grant.shares if share.parent_request == request]
        document = {
            "kind": "DeviceMetadata",
            "metadata": {"name": claim.name, "namespace": claim.namespace, "uid": claim.uid, "generation": 1},
            **({"podClaimName": grant.pod_claim_name} if grant.pod_claim_name else {}),
            "requests": [{"name": shares[0].request, "devices": [_device(s, devices) for s in shares]}],
        }
        path = f"{_CONTAINER_ROOT}/{folder}/{request}/{CPU_DRIVER}-metadata.json"
        files.append(MetadataFile(request, path, tuple({"apiVersion": v, **document} for v in _VERSIONS)))
    return files


def _device(share: Share, devices: Mapping[str, Device]) -> dict[str, Any]:
    device = devices.get(parent_name(share.device))
    attributes = dict(device.attributes) if device else {}
    if device and device.name != share.device:  # Only these are not true of a part of it.
        attributes = {k: v for k, v in attributes.items() if k not in ("dra.cpu/numCPUs", "dra.cpu/cpuIDs")}
    if share.share_id is not None:
        attributes["dra.cpu/allocatedNumCPUs"] = len(share.cpus)
    typed = {name: _typed(value) for name, value in attributes.items()}
    return {"driver": CPU_DRIVER, "pool": share.pool, "name": share.device, "attributes": typed}


def _typed(value: AttributeValue) -> dict[str, Any]:
    return {{bool: "bool", int: "int", str: "string", tuple: "strings"}[type(value)]: value}
