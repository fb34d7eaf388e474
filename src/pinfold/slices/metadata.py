"""The device metadata file that a container finds for each request of its claims."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from pinfold.model.claim import PreparedDevice
from pinfold.model.granted import METADATA_ROOT, METADATA_VERSIONS, Granted, GrantedDevice
from pinfold.slices.layout import spelt_attribute


@dataclass(frozen=True, slots=True)
class MetadataFile:
    request: str
    container_path: str
    content: dict[str, Any]

    def documents(self, generation: int) -> list[dict[str, Any]]:
        metadata = {**self.content["metadata"], "generation": generation}
        return [
            {"apiVersion": version, **self.content, "metadata": metadata} for version in METADATA_VERSIONS
        ]


def cdi_kind(driver: str) -> str:
    return f"{driver}/metadata"


def with_metadata(driver: str, uid: str, devices: Sequence[PreparedDevice]) -> list[PreparedDevice]:
    """The first device of each request also mounts that request's file."""
    first = {device.request: index for index, device in reversed(list(enumerate(devices)))}
    return [
        replace(device, cdi_ids=(*device.cdi_ids, f"{cdi_kind(driver)}={uid}_{device.request}"))
        if first[device.request] == index
        else device
        for index, device in enumerate(devices)
    ]


def metadata_files(granted: Granted) -> list[MetadataFile]:
    claim, template = granted.claim, granted.pod_claim_name
    folder = f"resourceclaimtemplates/{template}" if template else f"resourceclaims/{claim.name}"
    by_request: dict[str, list[GrantedDevice]] = {}
    for device in granted.devices:
        by_request.setdefault(device.result.parent_request, []).append(device)
    return [
        MetadataFile(
            request,
            f"{METADATA_ROOT}/{folder}/{request}/{granted.driver}-metadata.json",
            {
                "kind": "DeviceMetadata",
                "metadata": {"name": claim.name, "namespace": claim.namespace, "uid": claim.uid},
                **({"podClaimName": template} if template else {}),
                "requests": [
                    {
                        "name": devices[0].result.request,
                        "devices": [_device(granted.driver, device) for device in devices],
                    }
                ],
            },
        )
        for request, devices in by_request.items()
    ]


def _device(driver: str, device: GrantedDevice) -> dict[str, Any]:
    attributes = {**device.attributes, **{f"{driver}/{name}": fact for name, fact in device.facts.items()}}
    return {
        "driver": driver,
        "pool": device.result.pool,
        "name": device.result.device,
        "attributes": {name: spelt_attribute(value) for name, value in attributes.items()},
    }
