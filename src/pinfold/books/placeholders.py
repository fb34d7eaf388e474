"""Keeps pods on each node that request what is withheld there, so that the scheduler does not sell it."""

import asyncio
import contextlib
import math
from dataclasses import dataclass, field
from functools import partial

import structlog
from prometheus_client import Counter, Gauge

from pinfold.books.rules.placeholders import holdable, is_outdated, new_pod, plan, pod_name, resized, upgraded
from pinfold.books.uncovered import UncoveredClaims
from pinfold.daemon.backoff import Backoff
from pinfold.kube.client import PAGE_SIZE, ApiError, Client, Object
from pinfold.kube.events import post_event
from pinfold.kube.informer import Informer
from pinfold.kube.queue import WorkQueue
from pinfold.model.books import spell
from pinfold.model.container import PLACEHOLDER_LABEL
from pinfold.model.placeholder import RESIZABLE, Placeholder, read_placeholder
from pinfold.patches.view import View
from pinfold.slices.pool_accounts import SliceAccounts, pool_accounts

log = structlog.get_logger()

FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.5, 60.0
CORDONED_SECONDS = 60.0  # Some drains look again and again until they find the node empty.
ABANDONED_SECONDS = 1800.0
_STEADY_SECONDS = 300.0  # So long without a loss clears the back-off.
_REPEAT_SECONDS = 900.0  # Well within the hour for which the API server keeps an event.


@dataclass
class _Holding:
    """Of one resource on one node."""

    withheld: int | None = None  # As the agent last said. None: it has not, since this replica leads.
    silent_since: float | None = None
    pods: dict[str, Placeholder] = field(default_factory=dict)  # By name.
    deleted: set[str] = field(default_factory=set)  # The UIDs of those whose end is no loss.
    lost_at: float = -math.inf
    pause: float = 0.0
    backoff: Backoff = field(default_factory=lambda: Backoff(FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS))
    warned_at: float = -math.inf

    def note_loss(self, now: float) -> None:
        if now - self.lost_at > _STEADY_SECONDS:
            self.backoff.reset()
        self.lost_at, self.pause = now, self.backoff.next()


class Placeholding:
    def __init__(
        self,
        client: Client,
        namespace: str,
        view: View,
        uncovered: UncoveredClaims,
        results: Counter,
        unheld: Gauge,
    ) -> None:
        self._client = client
        self._uncovered = uncovered
        self._namespace = namespace
        self._view = view
        self._unheld = unheld
        self._path = f"/api/v1/namespaces/{namespace}/pods"
        # Without the rights there is no template either, and each node that needs one is told so.
        ours = {"labelSelector": PLACEHOLDER_LABEL}
        informer = partial(Informer, client, params=ours, page_size=PAGE_SIZE, may_be_forbidden=True)
        self._pods = informer(self._path, keep=lambda pod: {"placeholder": read_placeholder(pod)})
        self._templates = informer(f"/api/v1/namespaces/{namespace}/podtemplates")
        self._queue = WorkQueue("placeholders", self._reconcile, results)
        self._slices: dict[str, dict[str, SliceAccounts]] = {}  # By node, then by name.
        self._node_of_slice: dict[str, str] = {}
        self._placeholders: dict[str, Placeholder] = {}  # By the informer's key.
        self._holdings: dict[str, dict[str, _Holding]] = {}  # By node, then by resource.

    async def run(self) -> None:
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._pods.run())
                tasks.create_task(self._templates.run())
                for informer in (self._pods, self._templates, self._view.slices, self._view.nodes):
                    await informer.synced.wait()
                await self._uncovered.started.wait()
                self._view.slices.listen(self._slice_changed)
                self._view.nodes.listen(self._look_at)
                self._uncovered.listen(self._look_at)
                self._pods.listen(self._pod_changed)
                self._templates.listen(self._template_changed)
                await self._queue.run()
        finally:
            self._unheld.clear()  # The next leader reports it.

    def _slice_changed(self, key: str) -> None:
        if (node := self._node_of_slice.pop(key, None)) is not None:
            del self._slices[node][key]
            if not self._slices[node]:
                del self._slices[node]
        if told := self._view.slices.objects.get(key, {}).get("accounts"):
            self._node_of_slice[key] = told.node
            self._slices.setdefault(told.node, {})[key] = told
            self._look_at(told.node)
        if node is not None and not (told and told.node == node):
            self._look_at(node)

    def _pod_changed(self, key: str) -> None:
        before, after = self._placeholders.pop(key, None), self._pods.objects.get(key, {}).get("placeholder")
        if before:
            holding = self._holding(before.node, before.resource)
            del holding.pods[before.name]
            if not after or after.uid != before.uid:
                if not before.has_ended and before.uid not in holding.deleted:
                    holding.note_loss(self._client.clock.monotonic())
                holding.deleted.discard(before.uid)
            self._queue.add(f"{before.node}/{before.resource}")
        if after:
            holding = self._holding(after.node, after.resource)
            self._placeholders[key] = holding.pods[after.name] = after
            if after.has_ended and not (before and before.has_ended) and after.uid not in holding.deleted:
                holding.note_loss(self._client.clock.monotonic())
            self._queue.add(f"{after.node}/{after.resource}")

    def _template_changed(self, _key: str) -> None:
        for node in list(self._holdings):
            self._look_at(node)

    def _look_at(self, node: str) -> None:
        accounts = pool_accounts(self._slices.get(node, {}).values()) or {}
        withheld = {resource for resource, account in accounts.items() if account.withheld}
        for resource in {*withheld, *self._uncovered.on(node), *self._holdings.get(node, {})}:
            self._queue.add(f"{node}/{resource}")

    def _holding(self, node: str, resource: str) -> _Holding:
        return self._holdings.setdefault(node, {}).setdefault(resource, _Holding())

    def _wanted(self, node: str, resource: str, holding: _Holding) -> int | None:
        """None: leave all as it is."""
        if node not in self._view.nodes.objects:
            return 0
        now = self._client.clock.monotonic()
        if (accounts := pool_accounts(self._slices.get(node, {}).values())) is not None:
            holding.withheld = accounts[resource].withheld if resource in accounts else 0
            holding.silent_since = None
        else:  # The agent is away, or the kubelet has wiped its slices. The node is still as it was left.
            if holding.silent_since is None:
                holding.silent_since = now
            if (left := holding.silent_since + ABANDONED_SECONDS - now) <= 0:
                return 0
            self._queue.add_after(f"{node}/{resource}", left)
        least = self._uncovered.on(node)[resource]
        requested = sum(pod.requested for pod in holding.pods.values())
        if holding.withheld is None:
            if least <= requested:
                return None
            holding.withheld = requested  # To go back to, once those claims have ended.
        withheld = max(holding.withheld, least)  # The agent's figure may include some of ours.
        if resource in RESIZABLE and not self._uncovered.is_complete(node):
            # Not their sum, since one may be ending.
            withheld = max([withheld, *(pod.requested for pod in holding.pods.values())])
        return holdable(resource, withheld, self._view.nodes.objects[node]["allocatable"])

    async def _reconcile(self, key: str) -> None:
        node, resource = key.split("/")
        holding = self._holding(node, resource)
        if (wanted := self._wanted(node, resource, holding)) is None:
            return
        pods = [pod for _, pod in sorted(holding.pods.items()) if pod.uid not in holding.deleted]
        if not wanted and not holding.pods:
            self._forget(node, resource)
            return
        unheld = max(wanted - sum(pod.held for pod in pods), 0)
        self._unheld.labels(node, resource).set(unheld / 1000 if resource == "cpu" else unheld)
        cause = next((pod.trouble for pod in pods if pod.trouble), "")
        try:
            if template := next(iter(self._templates.objects.values()), None):
                await self._act(node, resource, wanted, pods, template)
            else:
                cause = f"there is no PodTemplate for it in {self._namespace}; run `helm upgrade`"
        except ApiError as error:
            if error.status in (400, 403, 422):
                cause = f"{error}; exempt placeholders from that rule, or install in a namespace without it"
            raise
        finally:
            if unheld and cause:
                await self._warn(node, holding, f"{spell(resource, unheld)} of {resource}", cause)

    async def _act(
        self, node: str, resource: str, wanted: int, pods: list[Placeholder], template: Object
    ) -> None:
        holding, client = self._holding(node, resource), self._client
        is_cordoned = self._view.nodes.objects.get(node, {}).get("unschedulable")
        pause = max(holding.pause, CORDONED_SECONDS if is_cordoned else 0)
        if (wait := holding.lost_at + pause - client.clock.monotonic()) > 0:
            self._queue.add_after(f"{node}/{resource}", wait)
        steps = plan(resource, wanted, pods, may_create=wait <= 0)
        for pod in steps.delete:
            await self._delete(pod, holding)
        others = [pod for pod in pods if pod not in steps.delete]
        if steps.create is not None:
            name = pod_name(template, node, resource, others)
            await client.create(self._path, new_pod(template, name, node, resource, steps.create))
            log.info("made a placeholder", node=node, pod=name)
        elif steps.resize:
            name, current = steps.resize.name, await self._read(steps.resize)
            await client.update(f"{self._path}/{name}/resize", resized(current, resource, wanted))
            log.info("resized a placeholder", node=node, pod=name, to=spell(resource, wanted))
        else:
            for pod in others:
                if not pod.has_ended and is_outdated(pod, template):
                    await client.update(f"{self._path}/{pod.name}", upgraded(await self._read(pod), template))

    async def _read(self, pod: Placeholder) -> Object:
        current = await self._client.get(f"{self._path}/{pod.name}")
        current["metadata"]["uid"] = pod.uid  # So that the write fails, should another have its name by now.
        return current

    async def _delete(self, pod: Placeholder, holding: _Holding) -> None:
        holding.deleted.add(pod.uid)  # The watch may tell of it before the answer comes.
        try:
            await self._client.delete(f"{self._path}/{pod.name}", uid=pod.uid)
        except BaseException:
            holding.deleted.discard(pod.uid)
            raise
        log.info("removed a placeholder", node=pod.node, pod=pod.name, cause=pod.trouble)

    def _forget(self, node: str, resource: str) -> None:
        del self._holdings[node][resource]
        if not self._holdings[node]:
            del self._holdings[node]
        with contextlib.suppress(KeyError):
            self._unheld.remove(node, resource)

    async def _warn(self, node: str, holding: _Holding, what: str, cause: str) -> None:
        now = self._client.clock.monotonic()
        if now - holding.warned_at < _REPEAT_SECONDS:
            return
        holding.warned_at = now
        message = f"the scheduler can sell {what} that no pod can have, for want of a placeholder: {cause}"
        log.warning(message, node=node)
        about = {"apiVersion": "v1", "kind": "Node", "name": node, "uid": node}
        with contextlib.suppress(ApiError):
            await post_event(
                self._client, node_name="controller", about=about, reason="PlaceholderFailed", message=message
            )
