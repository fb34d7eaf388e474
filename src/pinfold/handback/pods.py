"""The controller's part: it fails the pods of a marked claim, and Kubernetes then frees the allocation."""

import asyncio
import contextlib
from collections import deque
from collections.abc import Iterator
from urllib.parse import quote

import structlog
from prometheus_client import Counter

from pinfold.handback.rules.pods import (
    delay,
    failure_patch,
    has_ended,
    has_run,
    is_removed,
    is_running,
    message_for,
    owner_of,
)
from pinfold.kube.client import ApiError, Client, Object
from pinfold.kube.events import post_event
from pinfold.kube.evictions import evict
from pinfold.kube.informer import Informer
from pinfold.kube.queue import WorkQueue
from pinfold.model.handback import UNDELIVERABLE, Mark, marks_of
from pinfold.patches.rules.eviction import pods_of

log = structlog.get_logger()

_DUTY = "handback"
_LOOK_AGAIN_SECONDS = 5.0  # No change of the claim tells that a pod was bound, or has stopped.
_RECENT_SECONDS = 600.0


class HandingBack:
    def __init__(self, client: Client, claims: Informer, results: Counter) -> None:
        self._client = client
        self._claims = claims
        self._queue = WorkQueue(_DUTY, self._reconcile, results)
        self._handed_back = results.labels(_DUTY, "handed_back")
        self._due: dict[str, dict[str, float]] = {}  # By claim and pod UID.
        self._recent: deque[tuple[float, str]] = deque()  # When, and the UID of the pod's owner.

    async def run(self) -> None:
        self._claims.listen(self._claim_changed)
        await self._queue.run()

    def _claim_changed(self, key: str) -> None:
        if key in self._due or marks_of(self._claims.objects.get(key, {})):
            self._queue.add(key)

    async def _reconcile(self, key: str) -> None:
        claim = self._claims.objects.get(key, {})
        marks = {uid: mark for mark in marks_of(claim) for uid in mark.pod_uids}
        if not (refused := [(name, uid) for name, uid in pods_of(claim) if uid in marks]):
            self._due.pop(key, None)
            return
        self._due[key] = {uid: due for uid, due in self._due.get(key, {}).items() if uid in marks}
        namespace = claim["metadata"]["namespace"]
        found = await asyncio.gather(*(self._find(namespace, name, uid) for name, uid in refused))
        stuck = [pod for pod in found if pod and self._is_stuck(key, pod, marks[pod["metadata"]["uid"]])]
        if not (due := [pod for pod in stuck if self._is_due(key, pod)]):
            return
        # Together: a successor that finds the claim still reserved for another pod joins it on this node.
        pods = [pod for pod in stuck if not has_run(pod) or pod in due]
        outcomes = await asyncio.gather(
            *(self._hand_back(pod, claim, marks[pod["metadata"]["uid"]]) for pod in pods),
            return_exceptions=True,
        )
        if failure := next(filter(None, outcomes), None):
            raise failure

    async def _find(self, namespace: str, name: str, uid: str) -> Object | None:
        try:
            pod = await self._client.get(_path(namespace, name))
        except ApiError as error:
            if error.status == 404:
                return None
            raise
        return pod if pod["metadata"]["uid"] == uid and not has_ended(pod) else None

    def _is_stuck(self, key: str, pod: Object, mark: Mark) -> bool:
        node = pod["spec"].get("nodeName")
        if node and node != mark.node:  # A node speaks only for its own pods.
            return False
        if not node or is_running(pod):
            self._due[key].pop(pod["metadata"]["uid"], None)
            self._queue.add_after(key, _LOOK_AGAIN_SECONDS)
            return False
        return True

    def _is_due(self, key: str, pod: Object) -> bool:
        now, owner = self._client.clock.monotonic(), owner_of(pod).get("uid")
        while self._recent and self._recent[0][0] < now - _RECENT_SECONDS:
            self._recent.popleft()
        # Or a template that no node can serve would go through pods as fast as there are devices.
        wait = delay(pod, sum(other == owner for _, other in self._recent))
        if (left := self._due[key].setdefault(pod["metadata"]["uid"], now + wait) - now) > 0:
            self._queue.add_after(key, left)
        return left <= 0

    async def _hand_back(self, pod: Object, claim: Object, mark: Mark) -> None:
        client, clock = self._client, self._client.clock
        namespace, name, uid = (pod["metadata"][field] for field in ("namespace", "name", "uid"))
        message = message_for(pod, claim["metadata"]["name"], mark)
        await client.patch(f"{_path(namespace, name)}/status", failure_patch(pod, message, clock.timestamp()))
        self._handed_back.inc()
        if owner := owner_of(pod):
            self._recent.append((clock.monotonic(), owner["uid"]))
        log.info("handed back", pod=f"{namespace}/{name}", node=mark.node, cause=mark.cause)
        about = {"apiVersion": "v1", "kind": "Pod", "namespace": namespace, "name": name, "uid": uid}
        with _tidying(namespace, name):
            await post_event(
                client, node_name="controller", about=about, reason=UNDELIVERABLE, message=message
            )
        if is_removed(pod):  # A ReplicaSet would leave it lying. No budget protects a pod that has failed.
            with _tidying(namespace, name):
                await evict(client, namespace, name, uid)


@contextlib.contextmanager
def _tidying(namespace: str, name: str) -> Iterator[None]:
    try:
        yield
    except ApiError as error:  # The pod has failed, and has the cause.
        if error.status not in (404, 409):
            log.warning("cannot tidy up after a hand-back", pod=f"{namespace}/{name}", error=str(error))


def _path(namespace: str, name: str) -> str:
    return f"/api/v1/namespaces/{quote(namespace, safe='')}/pods/{quote(name, safe='')}"
