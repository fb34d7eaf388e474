"""The PCI devices that a claim holds of other drivers, by what those publish."""

import re

from pinfold.kube.claims import claim_path
from pinfold.kube.client import Client
from pinfold.kube.paths import SLICES
from pinfold.model.claim import ClaimRef
from pinfold.model.device import OWN_DRIVERS

# The standard attribute is resource.kubernetes.io/pciBusID. Older network drivers have the other.
_ATTRIBUTES = ("pciBusID", "pciAddress")
_ADDRESS = re.compile(r"[0-9a-f]{4,5}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]")


async def pci_addresses(client: Client, node_name: str, ref: ClaimRef) -> tuple[str, ...]:
    """Raises ApiError."""
    claim = await client.get(claim_path(ref.namespace, ref.name))
    allocation = (claim.get("status") or {}).get("allocation") or {}
    held = {
        (result["driver"], result["pool"], result["device"])
        for result in (allocation.get("devices") or {}).get("results") or ()
        if result["driver"] not in OWN_DRIVERS and not result.get("adminAccess")
    }
    found = set()
    for driver in sorted({driver for driver, _, _ in held}):
        selector = {"fieldSelector": f"spec.nodeName={node_name},spec.driver={driver}"}
        for spec in (one["spec"] for one in await client.list_all(SLICES, selector)):
            for device in spec.get("devices") or ():
                if (driver, spec["pool"]["name"], device["name"]) in held:
                    found |= {
                        value.get("string", "").lower()
                        for name, value in (device.get("attributes") or {}).items()
                        if name.rpartition("/")[2] in _ATTRIBUTES
                    }
    return tuple(sorted(filter(_ADDRESS.fullmatch, found)))
