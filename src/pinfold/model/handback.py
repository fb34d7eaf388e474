"""How a node marks a claim that it cannot deliver: in the `status.devices` entries of its own devices."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from pinfold.model.device import OWN_DRIVERS

# The reason of the condition Ready. Then that of the pod's status, its DisruptionTarget and its event.
UNDELIVERABLE = "ClaimUndeliverable"
REFUSED_PODS = "refusedPods"  # The key of the entry's data.


@dataclass(frozen=True, slots=True)
class Mark:
    driver: str
    node: str  # The entry's pool. An agent can write only the entries of its own.
    cause: str
    pod_uids: tuple[str, ...]  # Those that the claim was reserved for. A later pod gets a try of its own.


def handback_of(pod: Mapping[str, Any]) -> str | None:
    """Why a pod was handed back, if it was. The kubelet can erase its reason, but not the condition."""
    status = pod.get("status") or {}
    if status.get("phase") != "Failed":
        return None
    tellers = (status, *(status.get("conditions") or ()))
    return next((one.get("message", "") for one in tellers if one.get("reason") == UNDELIVERABLE), None)


def marks_of(claim: Mapping[str, Any]) -> list[Mark]:
    """Of a ResourceClaim. A node may have written anything as data."""
    marks = []
    for entry in (claim.get("status") or {}).get("devices") or ():
        data = entry.get("data")
        pods = data.get(REFUSED_PODS) if isinstance(data, dict) else None
        if entry["driver"] in OWN_DRIVERS and isinstance(pods, list):
            marks += [
                Mark(entry["driver"], entry["pool"], one.get("message", ""), tuple(map(str, pods)))
                for one in entry.get("conditions") or ()
                if (one["type"], one["status"], one.get("reason")) == ("Ready", "False", UNDELIVERABLE)
            ]
    return list(dict.fromkeys(marks))
