"""Changes an object that Helm goes on managing."""

from collections.abc import Callable

from pinfold.kube.client import ApiError, Client, Object

_MANAGER = "pinfold"  # The API server takes it from our User-Agent.
_TRIES = 20  # A DaemonSet's status changes all through a rollout.


async def rewrite(client: Client, path: str, edit: Callable[[Object], Object]) -> bool:
    """Says whether that changed it. It is never deleted, and we own none of its fields afterwards."""
    has_changed = await _update(client, path, edit)
    # Or Helm 4's server-side apply would later conflict with us.
    await _update(client, path, _disowned)
    return has_changed


async def _update(client: Client, path: str, edit: Callable[[Object], Object]) -> bool:
    tries = 0
    while (wanted := edit(live := await client.get(path))) != live:
        try:
            await client.update(path, wanted)
        except ApiError as error:
            if error.status != 409 or (tries := tries + 1) == _TRIES:
                raise
        else:
            return True
    return False


def _disowned(item: Object) -> Object:
    entries = item["metadata"].get("managedFields", [])
    others = [entry for entry in entries if entry.get("manager") != _MANAGER]
    return item if others == entries else item | {"metadata": item["metadata"] | {"managedFields": others}}
