"""The pods that an uninstall would strand."""

import re
from collections.abc import Container, Iterable
from typing import Any

from pinfold.model.device import OWN_DRIVERS

Object = dict[str, Any]

_OWN_CLASS = re.compile(r"dra\.(cpu|memory|hugepages|cache)($|[-.])")


def holders(claims: Iterable[Object], nodes: Container[str] | None) -> list[str]:
    """Those with our devices on these nodes, or on any. Elsewhere another driver may serve the same names."""
    found = set()
    for claim in claims:
        status = claim.get("status") or {}
        results = status.get("allocation", {}).get("devices", {}).get("results", [])
        if any(one["driver"] in OWN_DRIVERS and (nodes is None or one["pool"] in nodes) for one in results):
            for user in status.get("reservedFor", []):
                kind = "" if user["resource"] == "pods" else f"{user['resource']}/"
                found.add(f"{claim['metadata']['namespace']}/{kind}{user['name']}")
    return sorted(found)


def waiting_pods(claims: Iterable[Object]) -> list[str]:
    """Those whose own claim is not allocated. Admission gives out claims until the uninstall is over."""
    return sorted(
        {
            f"{claim['metadata']['namespace']}/{owner['name']}"
            for claim in claims
            if not (claim.get("status") or {}).get("allocation") and _needs_us(claim)
            for owner in claim["metadata"].get("ownerReferences", [])
            if owner["kind"] == "Pod"
        }
    )


def _needs_us(claim: Object) -> bool:
    return any(
        all(_OWN_CLASS.match(ask["deviceClassName"]) for ask in one.get("firstAvailable") or [one["exactly"]])
        for one in claim["spec"].get("devices", {}).get("requests", [])
    )
