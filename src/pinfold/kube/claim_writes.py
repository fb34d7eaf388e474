"""Changing a ResourceClaim, whoever created it.

The API server keeps opaque parameters byte for byte, respells them whenever it handles JSON, and compares
bytes to tell that they are unchanged. So it refuses every patch of a claim whose author left spaces in
them, as Python's client does. Only its protobuf shows the bytes that an update must repeat.
"""

import msgspec
from google.protobuf.message import DecodeError

from pinfold.kube import stored_pb2
from pinfold.kube.claims import claim_path
from pinfold.kube.client import ApiError, Client, Object

_MAGIC = b"k8s\0"


async def set_label(client: Client, claim: Object, name: str, value: str | None) -> None:
    """Fails with 409 if the claim has changed since it was read."""
    path, version = _address(claim)
    try:
        await client.patch(path, {"metadata": {"resourceVersion": version, "labels": {name: value}}})
    except ApiError as error:
        whole = await _as_stored(client, path, version, error)
        labels = {**whole["metadata"].get("labels", {}), name: value}
        whole["metadata"]["labels"] = {key: text for key, text in labels.items() if text is not None}
        await client.update(path, whole)


async def set_device_statuses(client: Client, claim: Object, entries: list[Object]) -> Object:
    """Gives the claim as the server kept it. The list has other drivers' entries too: hence the version."""
    path, version = _address(claim)
    try:
        patch = {"metadata": {"resourceVersion": version}, "status": {"devices": entries}}
        return await client.patch(f"{path}/status", patch)
    except ApiError as error:
        whole = await _as_stored(client, path, version, error)
        before = claim["status"].get("devices") or []
        stored = whole["status"].get("devices") or []
        whole["status"]["devices"] = [stored[before.index(e)] if e in before else e for e in entries]
        return await client.update(f"{path}/status", whole)


def _address(claim: Object) -> tuple[str, str]:
    metadata = claim["metadata"]
    return claim_path(metadata["namespace"], metadata["name"]), metadata["resourceVersion"]


async def _as_stored(client: Client, path: str, version: str, refusal: ApiError) -> Object:
    """The claim with its opaque JSON in the stored bytes. Raises `refusal` if it had another cause."""
    if refusal.status != 422:
        raise refusal
    try:
        stored = stored_pb2.Envelope.FromString((await client.get_protobuf(path)).removeprefix(_MAGIC)).claim
    except DecodeError:
        raise refusal from None
    # Read last: if this has the version still, so had the other.
    claim = await client.get(path)
    if claim["metadata"]["resourceVersion"] != version:
        raise ApiError(409, f"{path} has changed")
    status = claim.get("status") or {}
    allocated = (status.get("allocation") or {}).get("devices")
    for devices, contents in (
        (claim["spec"].get("devices"), [config.content for config in stored.spec.devices.config]),
        (allocated, [config.content for config in stored.status.allocation.devices.config]),
    ):
        for config, content in zip((devices or {}).get("config") or (), contents, strict=False):
            if text := content.opaque.parameters.text:
                config["opaque"]["parameters"] = msgspec.Raw(text)
    for entry, device in zip(status.get("devices") or (), stored.status.devices, strict=False):
        if device.data.text:
            entry["data"] = msgspec.Raw(device.data.text)
    return claim
