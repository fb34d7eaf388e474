"""Gives other drivers their slices back, while the webhook is still there.

A driver keeps the patched devices as its own wish, and would write them again. Only the webhook's answer to
that write makes it forget them, and a write that changes nothing cannot be seen. So this waits for its time.
"""

import asyncio

from pinfold.kube.client import ApiError, Client, Object
from pinfold.kube.paths import SLICES
from pinfold.lifecycle.rewrite import rewrite
from pinfold.model.device import OWN_DRIVERS
from pinfold.patches.driver_list import KEY, NOT_OURS, config_maps
from pinfold.patches.rules.originals import has_record, own_devices
from pinfold.patches.slice_writes import write_devices

_LOOK_SECONDS = 2.0


async def restore(client: Client, namespace: str, config_map: str, quiet: float, timeout: float) -> list[str]:
    """Gives the slices that would not stay restored for `quiet` seconds. Raises ApiError."""
    now = asyncio.get_running_loop().time
    deadline, calm_since = now() + timeout, None
    is_unlisted, restless = False, list[str]()
    while True:
        try:
            if not is_unlisted:
                await _unlist(client, f"{config_maps(namespace)}/{config_map}")
                is_unlisted = True
            if patched := await _restore_all(client):
                restless, calm_since = patched, None
            elif calm_since is None:
                calm_since = now()
        except ApiError as error:
            if not (error.status in (0, 410, 429) or error.status >= 500) or now() >= deadline:
                raise
            calm_since = None  # The drivers may not have reached the server either.
        if calm_since is not None and now() - calm_since >= quiet:
            return []
        if now() >= deadline:
            return restless
        await asyncio.sleep(min(_LOOK_SECONDS, quiet))


async def _unlist(client: Client, path: str) -> None:
    try:
        await rewrite(client, path, lambda item: item | {"data": {KEY: ""}})
    except ApiError as error:
        if error.status != 404:
            raise


async def _restore_all(client: Client) -> list[str]:
    """The controller does the same, if it runs. Gives the names of those that had patches."""
    patched = [one for one in await client.list_all(SLICES, NOT_OURS) if _is_patched(one["spec"])]
    for item in patched:
        metadata, devices = item["metadata"], own_devices(item["spec"]["devices"])
        try:
            await write_devices(client, metadata["name"], metadata["resourceVersion"], devices)
        except ApiError as error:
            if error.status not in (400, 404, 409, 422):  # One slice must not keep the others patched.
                raise
    return [one["metadata"]["name"] for one in patched]


def _is_patched(spec: Object) -> bool:
    return spec["driver"] not in OWN_DRIVERS and any(map(has_record, spec.get("devices") or ()))
