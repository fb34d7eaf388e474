"""With preemption off, removes the holds that an earlier leader has left."""

import structlog

from pinfold.diagnose.cluster import unless
from pinfold.kube.client import Client
from pinfold.model.container import PLACEHOLDER_LABEL
from pinfold.preemption.reading import NAMESPACES
from pinfold.preemption.rules.pods import HOLD

log = structlog.get_logger()


async def remove_holds(client: Client, namespace: str) -> None:
    """Once is enough, since only a leader makes them. One without the right to list them has made none."""
    path = f"{NAMESPACES}/{namespace}/pods"
    holds = await unless([403], client.list_all(path, {"labelSelector": f"{PLACEHOLDER_LABEL}={HOLD}"}))
    for metadata in (one["metadata"] for one in holds or ()):
        await unless([404, 409], client.delete(f"{path}/{metadata['name']}", uid=metadata["uid"]))
        log.info("removed a hold, since preemption is off", pod=metadata["name"])
