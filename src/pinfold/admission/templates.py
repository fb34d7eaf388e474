"""The ResourceClaimTemplates of pinned pods. The leader makes one for a stored pod that waits for it."""

import asyncio
import contextlib
import time

from prometheus_client import Counter

from pinfold.admission.rules.limits import MOST_CLAIMS
from pinfold.admission.rules.pinning import PINNED_LABEL, generated_templates
from pinfold.admission.rules.shapes import named_claim
from pinfold.kube.client import PAGE_SIZE, ApiError, Client, Object
from pinfold.kube.events import post_event
from pinfold.kube.informer import Informer
from pinfold.kube.paths import DRA
from pinfold.kube.queue import WorkQueue

_OURS = {"labelSelector": PINNED_LABEL}
_ONLY_METADATA = {"Accept": "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"}
_MOST_TEMPLATES = 500  # In one namespace.
_GRACE_SECONDS = 70.0  # A workload's next pod then finds its template there.
_RETRY_SECONDS = 10.0


def _collection(namespace: str) -> str:
    return f"{DRA}/namespaces/{namespace}/resourceclaimtemplates"


async def made_templates(client: Client, namespace: str) -> set[str]:
    """Their names, up to the limit."""
    query = _OURS | {"limit": str(_MOST_TEMPLATES)}
    listing = await client.get(_collection(namespace), query, headers=_ONLY_METADATA)
    return {one["metadata"]["name"] for one in listing.get("items") or ()}


def no_room(templates: int) -> str | None:
    if templates <= _MOST_TEMPLATES:
        return None
    return (
        f"the namespace would have over {_MOST_TEMPLATES} ResourceClaimTemplates for pinned pods, which is "
        f"the limit; use fewer sizes, or wait {_GRACE_SECONDS:.0f} s for unused ones to go"
    )


class Templating:
    def __init__(self, client: Client, results: Counter, grace: float = _GRACE_SECONDS) -> None:
        self._client = client
        self._grace = grace
        # Only a pod that waits for its claim reads the template, and that pod is Pending.
        pending = _OURS | {"fieldSelector": "status.phase=Pending"}
        self._pods = Informer(client, "/api/v1/pods", pending, page_size=PAGE_SIZE, keep=_needs)
        path = f"{DRA}/resourceclaimtemplates"
        self._templates = Informer(client, path, _OURS, page_size=PAGE_SIZE, keep=_version)
        self._queue = WorkQueue("templates", self._reconcile, results)
        # Each by namespace, and then by name.
        self._waiting: dict[str, dict[str, Object]] = {}
        self._last_use: dict[str, dict[str, float]] = {}
        self._told: dict[str, set[str]] = {}  # By namespace, the UIDs of the pods that got an event.

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._pods.run())
            tasks.create_task(self._templates.run())
            await self._pods.synced.wait()
            await self._templates.synced.wait()
            self._pods.listen(self._on_pod)
            self._templates.listen(self._on_template)
            await self._queue.run()

    def _on_pod(self, key: str) -> None:
        namespace, _, name = key.partition("/")
        pods, last_use = self._waiting.setdefault(namespace, {}), self._last_use.get(namespace, {})
        if before := pods.pop(name, None):
            last_use.update(dict.fromkeys(last_use.keys() & before["templates"], time.monotonic()))
        if pod := self._pods.objects.get(key):
            pods[name] = pod
        if not pods:
            del self._waiting[namespace]
        self._queue.add(namespace)

    def _on_template(self, key: str) -> None:
        namespace, _, name = key.partition("/")
        last_use = self._last_use.setdefault(namespace, {})
        last_use[name] = time.monotonic()
        if key not in self._templates.objects:
            del last_use[name]
        if not last_use:
            del self._last_use[namespace]
        self._queue.add(namespace)

    async def _reconcile(self, namespace: str) -> None:
        pods = dict(self._waiting.get(namespace, {}))
        wanted = dict.fromkeys(name for pod in pods.values() for name in pod["templates"])
        missing = [name for name in wanted if name not in self._last_use.get(namespace, {})]
        await self._tell(namespace, pods, await self._make(namespace, missing) if missing else {})
        for name in self._last_use.get(namespace, {}).keys() - wanted.keys():
            await self._sweep(namespace, name)

    async def _make(self, namespace: str, names: list[str]) -> dict[str, str]:
        """Gives the cause for each that cannot be made."""
        self._queue.add_after(namespace, _RETRY_SECONDS)  # No watch tells when such a cause ends.
        made, problems = await made_templates(self._client, namespace), {}
        for name in names:
            if name in made:
                continue
            if problem := no_room(len(made) + 1):
                problems[name] = problem
            elif spec := named_claim(name):
                template = {
                    "metadata": {"name": name, "labels": {PINNED_LABEL: "true"}},
                    "spec": {"spec": spec},
                }
                try:
                    await self._client.create(_collection(namespace), template)
                except ApiError as error:
                    if error.status in (400, 403, 422):  # As by a quota or a policy.
                        problems[name] = f"it was refused: {str(error).partition(': ')[2]}"
                    elif error.status != 409:  # The namespace has its own of that name.
                        raise
                made.add(name)  # A refused one too, so that a round makes only so many requests.
            else:
                problems[name] = "its name does not describe a claim; create the pod again"
            await asyncio.sleep(0)
        return problems

    async def _tell(self, namespace: str, pods: dict[str, Object], problems: dict[str, str]) -> None:
        before, told = self._told.pop(namespace, set()), set()
        for name, pod in pods.items():
            if template := next((one for one in pod["templates"] if one in problems), None):
                told.add(pod["uid"])
                if pod["uid"] in before:
                    continue
                about = {"apiVersion": "v1", "kind": "Pod", "namespace": namespace, "name": name}
                with contextlib.suppress(ApiError):  # Kubernetes, too, says that the template is missing.
                    await post_event(
                        self._client,
                        node_name="controller",
                        about=about | {"uid": pod["uid"]},
                        reason="TemplateNotCreated",
                        message=f"cannot create ResourceClaimTemplate {template}: {problems[template]}",
                    )
        if told:
            self._told[namespace] = told

    async def _sweep(self, namespace: str, name: str) -> None:
        if (template := self._templates.objects.get(f"{namespace}/{name}")) is None:
            return
        if (wait := self._last_use[namespace][name] + self._grace - time.monotonic()) > 0:
            self._queue.add_after(namespace, wait)
        else:  # Should a pod come for it just now, it is made again.
            await self._client.delete(
                f"{_collection(namespace)}/{name}", resource_version=template["version"]
            )


def _needs(pod: Object) -> Object:
    names = list(generated_templates(pod["spec"]).values())[:MOST_CLAIMS]
    return {"uid": pod["metadata"]["uid"], "templates": names}


def _version(item: Object) -> Object:
    return {"version": item["metadata"]["resourceVersion"]}
