"""Lists names for someone who waits at a prompt: soon or not at all, and without a word or a question."""

import multiprocessing
import os
import signal
from contextlib import suppress
from multiprocessing.connection import Connection as Pipe

from pinfold.cli.connect import Connection
from pinfold.config.keys import is_subdomain
from pinfold.kube.client import Client

PATIENCE = 3.0
_ONLY_METADATA = {"Accept": "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"}
_FROM_CACHE = {"resourceVersion": "0"}


def quick_names(cluster: Connection, collection: str, namespace: str | None) -> list[str]:
    """`namespace` fills the path's `{scope}`: empty is every one, and None the context's."""
    # A process, since neither a resolver's thread nor the children of a credential plugin can be cancelled.
    forking = multiprocessing.get_context("fork")
    answer, sender = forking.Pipe(duplex=False)
    child = forking.Process(target=_send_names, args=(sender, cluster, collection, namespace))
    child.start()
    sender.close()
    has_ended = False
    try:
        has_ended = answer.poll(PATIENCE)
        return list(answer.recv()) if has_ended else []
    except EOFError:
        return []
    finally:
        answer.close()
        if not has_ended and child.pid:
            with suppress(ProcessLookupError, PermissionError):  # It has no group yet, or has just ended.
                os.killpg(child.pid, signal.SIGTERM)
        child.kill()
        child.join()


def _send_names(answer: Pipe, cluster: Connection, collection: str, namespace: str | None) -> None:
    """A failure ends the process, and its traceback goes nowhere."""
    os.setsid()  # Without a terminal, a credential plugin cannot prompt.
    nowhere = os.open(os.devnull, os.O_RDWR)
    for stream in range(3):
        os.dup2(nowhere, stream)
    if "{scope}" in collection:
        namespace = cluster.namespace() if namespace is None else namespace
        if namespace and not is_subdomain(namespace):
            return
        collection = collection.format(scope=f"/namespaces/{namespace}" if namespace else "")

    async def names(client: Client) -> set[str]:
        listing = await client.get(collection, _FROM_CACHE, headers=_ONLY_METADATA)
        return {item["metadata"]["name"] for item in listing.get("items") or ()}

    # No shell reads anything into a valid name, and no honest server sends another.
    answer.send(sorted(filter(is_subdomain, cluster.run(names))))
