"""What a claim was granted, in the terms that every driver reports."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from pinfold.model.claim import AllocationResult, ClaimRef
from pinfold.model.device import AttributeValue

METADATA_ROOT = "/var/run/kubernetes.io/dra-device-attributes"  # In a container.
# Readers take the first version that they know.
METADATA_VERSIONS = ("metadata.resource.k8s.io/v1beta1", "metadata.resource.k8s.io/v1alpha1")


@dataclass(frozen=True, slots=True)
class GrantedDevice:
    result: AllocationResult
    facts: Mapping[str, int | str]  # What the node chose, under names without the driver's domain.
    attributes: Mapping[str, AttributeValue] = field(default_factory=dict)  # Of the device.
    fault: str = ""  # Why the claim does not have all of it now.


@dataclass(frozen=True, slots=True)
class Granted:
    driver: str
    claim: ClaimRef
    devices: tuple[GrantedDevice, ...]
    pod_claim_name: str | None = None
    adopted: bool = False  # The metadata that dra-driver-cpu wrote for it stays.
