"""A patch's status, from what each node and the controller found."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

_REASONS_SHOWN = 8
_NODES_SHOWN = 3


@dataclass(frozen=True, slots=True)
class Finding:
    node_name: str = ""
    driver: str = ""
    devices: int = 0
    refusal: str = ""
    error: str = ""


def status_of(generation: int, findings: Iterable[Finding]) -> dict[str, Any]:
    findings = list(findings)
    devices = sum(one.devices for one in findings)
    refusals = _grouped((one.refusal, one) for one in findings if one.refusal)
    errors = _grouped((one.error, one) for one in findings if one.error)
    some, none = ("PartlyRefused", "Refused") if refusals else ("Applied", "NoMatch")
    return {
        "observedGeneration": generation,
        "state": some if devices else none,
        "matchedDevices": devices,
        "matchedNodes": len({one.node_name for one in findings if one.devices and one.node_name}),
        "message": next((one["message"] for one in (*refusals, *errors)), ""),
        "refusals": refusals,
        "selectorErrors": errors,
    }


def _grouped(messages: Iterable[tuple[str, Finding]]) -> list[dict[str, Any]]:
    """The most widespread first. The size does not grow with the cluster."""
    nodes: dict[tuple[str, str], set[str]] = {}
    for message, finding in messages:
        nodes.setdefault((message, finding.driver), set()).update(filter(None, [finding.node_name]))
    ordered = sorted(nodes.items(), key=lambda item: (-len(item[1]), item[0]))
    return [
        {"message": message, "driver": driver, "nodes": len(names), "examples": sorted(names)[:_NODES_SHOWN]}
        for (message, driver), names in ordered[:_REASONS_SHOWN]
    ]
