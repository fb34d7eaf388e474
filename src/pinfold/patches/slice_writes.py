"""Writes the devices of a slice that another driver goes on managing."""

from pinfold.kube.client import Client, Object
from pinfold.kube.paths import SLICES

_MANAGER = "pinfold"  # The API server takes it from our User-Agent.


async def write_devices(client: Client, name: str, version: str, devices: list[Object]) -> None:
    """Raises ApiError, with 409 if the slice no longer has that resource version."""
    path = f"{SLICES}/{name}"
    body = {"metadata": {"resourceVersion": version}, "spec": {"devices": devices}}
    metadata = (await client.patch(path, body))["metadata"]
    if blocks_apply(metadata):
        others = [one for one in metadata["managedFields"] if one.get("manager") != _MANAGER]
        disowned = {"resourceVersion": metadata["resourceVersion"], "managedFields": others}
        await client.patch(path, {"metadata": disowned})


def blocks_apply(metadata: Object) -> bool:
    """Whether we own fields of a driver that publishes by server-side apply, which would conflict with us."""
    entries = metadata.get("managedFields") or ()
    is_applied = any(one.get("operation") == "Apply" for one in entries)
    return is_applied and any(one.get("manager") == _MANAGER for one in entries)
