"""A pod that requests what is withheld of one resource, so that the scheduler does not sell it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from pinfold.model.container import PLACEHOLDER_LABEL
from pinfold.model.errors import InputError
from pinfold.model.quantity import parse_quantity

RESIZABLE = ("cpu", "memory")
# The page sizes of x86-64 and of 64-bit Arm.
RESOURCES = (*RESIZABLE, *(f"hugepages-{size}" for size in ("64Ki", "2Mi", "32Mi", "512Mi", "1Gi", "16Gi")))


@dataclass(frozen=True, slots=True)
class Placeholder:
    name: str
    uid: str
    node: str
    resource: str
    requested: int
    held: int  # What the scheduler counts.
    is_admitted: bool = True
    has_ended: bool = False
    trouble: str = ""  # The kubelet's words for why it has ended, or cannot be resized.
    image: str = ""


def amount_in(amounts: Mapping[str, str] | None, resource: str) -> int:
    """In the units of an Account."""
    try:
        value = parse_quantity((amounts or {}).get(resource, "0"))
    except InputError:
        return 0
    return math.ceil(value * 1000 if resource == "cpu" else value)


def read_placeholder(pod: Mapping[str, Any]) -> Placeholder | None:
    """None for any other pod."""
    metadata, spec, status = pod["metadata"], pod["spec"], pod.get("status") or {}
    resource = (metadata.get("labels") or {}).get(PLACEHOLDER_LABEL)
    owners = [owner["kind"] for owner in metadata.get("ownerReferences") or ()]
    if resource not in RESOURCES or "PodTemplate" not in owners or not spec.get("nodeName"):
        return None
    container = spec["containers"][0]
    held = requested = amount_in(container["resources"].get("requests"), resource)
    trouble = ""
    for condition in status.get("conditions") or ():
        if (condition["type"], condition.get("reason")) == ("PodResizePending", "Infeasible"):
            (running, *_) = status.get("containerStatuses") or [{}]
            held = amount_in(running.get("allocatedResources"), resource)
            trouble = condition.get("message") or "its resize is infeasible"
    if has_ended := status.get("phase") in ("Failed", "Succeeded") or "deletionTimestamp" in metadata:
        held, trouble = 0, status.get("message") or status.get("reason") or "it has ended"
    names = metadata["name"], metadata["uid"], spec["nodeName"], resource
    return Placeholder(*names, requested, held, "startTime" in status, has_ended, trouble, container["image"])
