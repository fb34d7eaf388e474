"""Preemption's requests to the API server."""

import contextlib

import structlog

from pinfold.diagnose.cluster import unless
from pinfold.kube.client import ApiError, Client, Object
from pinfold.kube.events import post_event
from pinfold.kube.evictions import evict
from pinfold.model.container import PLACEHOLDER_LABEL
from pinfold.model.errors import PinfoldError
from pinfold.preemption.reading import NAMESPACES
from pinfold.preemption.rules.holds import disruption_patch
from pinfold.preemption.rules.pods import CLAIMANT, Pod

log = structlog.get_logger()


class Writer:
    def __init__(self, client: Client, namespace: str) -> None:
        self._client = client
        self._own = f"{NAMESPACES}/{namespace}"

    async def template(self) -> Object:
        found = await self._client.list_all(f"{self._own}/podtemplates", {"labelSelector": PLACEHOLDER_LABEL})
        if not found:
            raise PinfoldError("there is no PodTemplate for placeholders; run `helm upgrade`")
        return found[0]

    async def create_hold(self, hold: Object) -> None:
        await unless([409], self._client.create(f"{self._own}/pods", hold))  # The last leader got so far.

    async def delete_hold(self, hold: Pod) -> None:
        await unless([404], self._client.delete(_path(hold), uid=hold.uid))

    async def label(self, pod: Pod, value: str, key: str = CLAIMANT) -> None:
        await self._client.patch(
            f"{_path(pod)}/status", {"metadata": {"uid": pod.uid, "labels": {key: value}}}
        )

    async def nominate(self, pod: Pod, node: str | None, label: str) -> None:
        """Fails with 409 if the pod has changed, as when the scheduler has placed or nominated it."""
        version = (pod.whole or {})["metadata"]["resourceVersion"]
        metadata = {"uid": pod.uid, "resourceVersion": version, "labels": {CLAIMANT: label}}
        await self._client.patch(
            f"{_path(pod)}/status", {"metadata": metadata, "status": {"nominatedNodeName": node}}
        )

    async def evict(self, pod: Pod, *, dry_run: bool = False) -> None:
        await evict(self._client, pod.namespace, pod.name, pod.uid, dry_run=dry_run)

    async def mark(self, victim: Pod, message: str) -> None:
        current = await unless([404], self._client.get(_path(victim)))
        if current and current["metadata"]["uid"] == victim.uid and current["status"].get("conditions"):
            await unless(
                [404], self._client.patch(f"{_path(victim)}/status", disruption_patch(current, message))
            )

    async def tell(self, pod: Pod, reason: str, message: str, *, warning: bool = False) -> None:
        about = {
            "apiVersion": "v1",
            "kind": "Pod",
            "namespace": pod.namespace,
            "name": pod.name,
            "uid": pod.uid,
        }
        log.info(message, pod=pod.key, reason=reason)
        with contextlib.suppress(ApiError):  # The log has it.
            await post_event(
                self._client,
                node_name="controller",
                about=about,
                reason=reason,
                message=message,
                warning=warning,
            )


def _path(pod: Pod) -> str:
    return f"{NAMESPACES}/{pod.namespace}/pods/{pod.name}"
