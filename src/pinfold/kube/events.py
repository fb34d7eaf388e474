"""Events, which `kubectl describe` shows beside the object that they are about."""

from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

from pinfold.kube.client import Client

_COMPONENT = "pinfold"
_MAX_MESSAGE_BYTES = 1024
_MAX_NAME_PREFIX = 230  # Leaves room for the time in a name of 253.


def node_reference(name: str) -> dict[str, str]:
    # `kubectl describe node` finds events that give the name as the UID, as the kubelet's do.
    return {"apiVersion": "v1", "kind": "Node", "name": name, "uid": name}


async def post_event(
    client: Client,
    *,
    node_name: str,
    about: Mapping[str, Any],
    reason: str,
    message: str,
    warning: bool = True,
) -> None:
    """`about` is the involvedObject: its apiVersion, kind, name, uid and, if it has one, namespace."""
    namespace = about.get("namespace") or "default"
    prefix = (about.get("name") or _COMPONENT)[:_MAX_NAME_PREFIX].rstrip(".-")
    now = client.clock.timestamp()
    event = {
        "apiVersion": "v1",
        "kind": "Event",
        "metadata": {"name": f"{prefix}.{client.clock.time_ns():x}", "namespace": namespace},
        "involvedObject": dict(about),
        "type": "Warning" if warning else "Normal",
        "reason": reason,
        "message": message.encode(errors="replace")[:_MAX_MESSAGE_BYTES].decode(errors="ignore"),
        "source": {"component": _COMPONENT, "host": node_name},
        "reportingComponent": _COMPONENT,
        "reportingInstance": node_name,
        "firstTimestamp": now,
        "lastTimestamp": now,
        "count": 1,
    }
    await client.create(f"/api/v1/namespaces/{quote(namespace, safe='')}/events", event)
