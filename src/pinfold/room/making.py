"""Gates a pod of Pinfold's that replaces another, reserves or makes room for it, and lifts the gate.

Every replica does all of it, so the one that sets a gate needs no lease to lift it.
"""

import asyncio

import structlog
from prometheus_client import Counter

from pinfold.admission.reviews import Admitted
from pinfold.admission.rules.footprint import Amounts, amounts, counted
from pinfold.kube.client import PAGE_SIZE, ApiError, Client, Object
from pinfold.kube.informer import Informer
from pinfold.kube.queue import WorkQueue
from pinfold.room.rules.plan import Node, Step, Verb, contested_node, next_step, retry_held
from pinfold.room.rules.pods import (
    COMPONENT,
    COMPONENTS,
    FULL_REQUESTS,
    GATE,
    SPREAD,
    Pod,
    full_requests,
    has_ended,
    is_hold,
    note_of,
    read_pod,
    resized,
)

log = structlog.get_logger()

_GATED_SECONDS, _SHRUNK_SECONDS = 0.5, 10.0  # Between looks at a node. Other pods are not watched.
_NOT_ENDED = "status.phase!=Succeeded,status.phase!=Failed"


class MakingRoom:
    def __init__(self, client: Client, namespace: str, release: str, results: Counter) -> None:
        self._client = client
        self._namespace = namespace
        self._path = f"/api/v1/namespaces/{namespace}/pods"
        self._off_path = f"/api/v1/namespaces/{namespace}/configmaps/{release}-no-controller"
        self._labels = {"app.kubernetes.io/name": "pinfold", "app.kubernetes.io/instance": release}
        selector = [f"{key}={value}" for key, value in self._labels.items()]
        selector.append(f"{COMPONENT} in ({','.join(COMPONENTS)})")
        self._informer = Informer(
            client,
            self._path,
            {"labelSelector": ",".join(selector)},
            page_size=PAGE_SIZE,
            keep=lambda pod: {"pod": None if has_ended(pod) else read_pod(pod)},
        )
        self._queue = WorkQueue("room", self._reconcile, results)
        self._pods: dict[str, Pod] = {}  # By name, as are the next three.
        self._since: dict[str, float] = {}
        self._unsettled: set[str] = set()  # Held, gated or shrunk.
        self._unresizable: set[str] = set()
        self._retries: dict[str, dict[str, int]] = {}  # By node and revision.

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            self._informer.listen(self._changed)
            tasks.create_task(self._informer.run())
            await self._queue.run()

    async def review(self, request: Object) -> Admitted:
        """It only reads."""
        pod = request["object"]
        if self._informer.problem or not self._is_ours(request["namespace"], pod):
            return Admitted()
        new = read_pod(pod)
        if new.is_bound or new.is_gated or not contested_node(new, self._pods.values()):
            return Admitted()
        spec, changed = pod["spec"], {}
        if new.is_held:
            changed[SPREAD] = [one for one in spec[SPREAD] if not is_hold(one)]
        if not await self._is_being_removed():
            changed["schedulingGates"] = [*(spec.get("schedulingGates") or ()), {"name": GATE}]
        return Admitted(
            patch=[{"op": "add", "path": f"/spec/{key}", "value": to} for key, to in changed.items()]
        )

    def _is_ours(self, namespace: str, pod: Object) -> bool:
        labels = pod["metadata"].get("labels") or {}
        is_of_release = namespace == self._namespace and self._labels.items() <= labels.items()
        return is_of_release and labels.get(COMPONENT) in COMPONENTS

    async def _is_being_removed(self) -> bool:
        """By an upgrade that turns the controller off, or a rollback to a release that lifts no gate."""
        try:
            await self._client.get(self._off_path)
        except ApiError as error:
            return error.status != 404
        return True

    def _changed(self, key: str) -> None:
        name = key.partition("/")[2]
        before, after = self._pods.pop(name, None), self._informer.objects.get(key, {}).get("pod")
        self._unsettled.discard(name)
        if after:
            self._pods[name] = after
            if not before or before.stage != after.stage:
                self._since[name] = self._client.clock.monotonic()
            if after.is_held or after.is_gated or after.lent:
                self._unsettled.add(name)
            if after.is_bound:
                self._retries.get(after.node, {}).pop(after.revision, None)
        else:
            self._since.pop(name, None)
            self._unresizable.discard(name)
        touched = {"", *(one.node for one in (before, after) if one)}
        for pod in (self._pods[one] for one in self._unsettled):
            # A node's first pod has the hold too, but nothing to wait for.
            if pod.node in touched and (not pod.is_held or contested_node(pod, self._pods.values())):
                self._queue.add(self._node_of(pod))

    def _node_of(self, pod: Pod) -> str:
        return pod.node or contested_node(pod, self._pods.values())

    async def _read_coming(self, node: str) -> list[Pod]:
        """Afresh, since the informer may lack the last step."""
        coming = []
        for known in [one for one in self._pods.values() if not one.is_bound and self._node_of(one) == node]:
            try:
                coming.append(read_pod(await self._client.get(f"{self._path}/{known.name}")))
            except ApiError as error:
                if error.status != 404:
                    raise
        return coming

    async def _read_node(self, name: str) -> tuple[Node, dict[str, Object]]:
        """With our pods that are bound to it, by name."""
        # Before the list, so that a pod that is bound meanwhile is in one of the two.
        coming = await self._read_coming(name)
        if not name:  # A controller with no pod to replace. That selector would list all pending pods.
            return Node(Amounts(), Amounts(), coming), {}
        nodes = await self._client.list_all("/api/v1/nodes", {"fieldSelector": f"metadata.name={name}"})
        on_node = {"fieldSelector": f"spec.nodeName={name},{_NOT_ENDED}"}
        pods = await self._client.list_all("/api/v1/pods", on_node)
        ours = {
            one["metadata"]["name"]: one for one in pods if self._is_ours(one["metadata"]["namespace"], one)
        }
        node = Node(
            allocatable=amounts(nodes[0]["status"].get("allocatable") or {}) if nodes else Amounts(),
            used=sum(map(counted, pods), Amounts()),
            ours=[*map(read_pod, ours.values()), *(one for one in coming if one.name not in ours)],
        )
        return node, ours

    def _stage_began(self, pod: Pod) -> float:
        known = self._pods.get(pod.name)
        return self._since[pod.name] if known and known.stage == pod.stage else self._client.clock.monotonic()

    async def _reconcile(self, name: str) -> None:
        node, bound = await self._read_node(name)
        now = self._client.clock.monotonic()
        waited = {one.name: now - self._stage_began(one) for one in node.ours}
        if any(one.is_gated or one.is_held for one in node.ours):
            self._queue.add_after(name, _GATED_SECONDS)
        elif any(one.lent for one in node.ours):
            self._queue.add_after(name, _SHRUNK_SECONDS)
        retry = retry_held(node, waited, self._retries.get(name, {}))
        if step := retry or next_step(node, waited, self._unresizable):
            await self._take(step, name, bound)
            log.info("making room", node=name, step=step.verb.name.lower(), pod=step.pod, **step.by)

    async def _take(self, step: Step, node: str, bound: dict[str, Object]) -> None:
        client, path = self._client, f"{self._path}/{step.pod}"
        match step.verb:
            case Verb.LIFT:
                pod = await client.get(path)
                if {"name": GATE} in (gates := pod["spec"].get("schedulingGates") or []):
                    gates.remove({"name": GATE})
                    await client.update(path, pod)
            case Verb.NOMINATE | Verb.WITHDRAW:
                nominated = node if step.verb is Verb.NOMINATE else None
                await client.patch(f"{path}/status", {"status": {"nominatedNodeName": nominated}})
            case Verb.SHRINK:
                pod = await self._note(bound[step.pod], note_of(full_requests(bound[step.pod])))
                try:
                    await client.update(f"{path}/resize", resized(pod, less=step.by))
                except ApiError as error:
                    if error.status in (400, 403, 404, 422):
                        self._unresizable.add(step.pod)
                    raise
            case Verb.RESTORE:
                await self._note(await client.update(f"{path}/resize", resized(bound[step.pod])), None)
            case Verb.EVICT:
                await self._evict(step.pod)
            case Verb.RETRY if held := self._pods.get(step.pod):
                await self._evict(step.pod)
                retries = self._retries.setdefault(node, {})
                retries[held.revision] = retries.get(held.revision, 0) + 1

    async def _evict(self, name: str) -> None:
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
        await self._client.create(f"{self._path}/{name}/eviction", eviction, patient=False)

    async def _note(self, pod: Object, note: str | None) -> Object:
        """Fails if the pod has changed since it was read, as when another replica has shrunk it."""
        name, version = pod["metadata"]["name"], pod["metadata"]["resourceVersion"]
        metadata = {"resourceVersion": version, "annotations": {FULL_REQUESTS: note}}
        return await self._client.patch(f"{self._path}/{name}/status", {"metadata": metadata})
