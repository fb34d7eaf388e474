"""Watches all that a decision needs. That is every pod, so it runs only while some pod may preempt."""

import asyncio
import contextlib
import gc
from collections.abc import Callable
from functools import lru_cache, partial

import msgspec

from pinfold.diagnose.cluster import NODES, PODS, RULE_VERSIONS
from pinfold.diagnose.rules.cluster_devices import ClusterDevices
from pinfold.kube.client import PAGE_SIZE, Client, Object
from pinfold.kube.informer import Informer, only_labels
from pinfold.kube.paths import SLICES
from pinfold.preemption.reading import BUDGETS, CSI_NODES, NAMESPACES
from pinfold.preemption.rules.cluster import Cluster, read_node, read_volume_limits
from pinfold.preemption.rules.pods import Pod, read_pod
from pinfold.preemption.rules.preemptor import Preemptor, preemptor_of

_LAG_SECONDS = 30.0


class Survey:
    def __init__(
        self, client: Client, namespace: str, claims: Informer, classes: Informer, changed: Callable[[], None]
    ) -> None:
        """`changed` is called for the pods that are waiting, leaving or holding."""
        self.namespace = namespace
        self._clock, self._claims, self._classes, self._changed = client.clock, claims, classes, changed
        informer = partial(Informer, client, page_size=PAGE_SIZE)
        self._pods = informer(PODS, keep=lambda pod: {"pod": read_pod(pod, namespace)})
        self._nodes = informer(NODES, keep=lambda node: dict(read_node(node)))
        self._slices = informer(SLICES, keep=_shared_slice)
        self._budgets = informer(BUDGETS)
        self._namespaces = informer(NAMESPACES, keep=only_labels)
        self._limits = informer(CSI_NODES, keep=read_volume_limits)
        paths = (f"/apis/resource.k8s.io/{version}/devicetaintrules" for version in RULE_VERSIONS)
        self._rules = [
            informer(path, optional=True, keep=lambda rule: {"spec": rule["spec"]}) for path in paths
        ]
        self._own = [self._pods, self._nodes, self._slices, self._budgets, self._namespaces, self._limits]
        self._own += self._rules
        self.pods: dict[str, Pod] = {}  # By `namespace/name`, as are the next three.
        self.waiting: dict[str, Pod] = {}
        self.leaving: dict[str, Pod] = {}
        self.holds: dict[str, Pod] = {}
        self._devices = ClusterDevices([], [], [])
        self._made_of: tuple[object, ...] = ()
        self._pods.listen(self._pod_changed)

    @property
    def problem(self) -> str | None:
        """Nobody is evicted by a picture that may be stale."""
        return next((one.problem for one in (*self._own, self._claims, self._classes) if one.problem), None)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for informer in self._own:
                tasks.create_task(informer.run())
            for informer in self._own:
                await informer.synced.wait()
            # What was listed has no cycles, and walking it all would double the time of every other decision.
            gc.freeze()
            try:
                await asyncio.Event().wait()
            finally:
                gc.unfreeze()

    def _pod_changed(self, key: str) -> None:
        pod: Pod | None = self._pods.objects.get(key, {}).get("pod")
        for index, belongs in (
            (self.pods, pod),
            (self.waiting, pod and pod.whole),
            (self.leaving, pod and pod.deadline),
            (self.holds, pod and pod.hold),
        ):
            was_there = index.pop(key, None)
            if pod and belongs:
                index[key] = pod
            if index is not self.pods and (was_there or belongs):
                self._changed()

    def find(self, key: str, uid: str) -> Pod | None:
        return pod if (pod := self.pods.get(key)) and pod.uid == uid else None

    def preemptor(self, pod: Pod) -> Preemptor | None:
        return preemptor_of(pod, self._claims.objects, self._classes.objects)

    async def caught_up(self, shows_write: Callable[[], bool], seconds: float = _LAG_SECONDS) -> None:
        """The next decision must know of this one's writes."""
        with contextlib.suppress(TimeoutError):  # A list can skip a pod that came and went.
            async with asyncio.timeout(seconds):
                while not shows_write():
                    self._pods.changed.clear()
                    await self._pods.changed.wait()

    async def cluster(self) -> Cluster:
        """Its devices are shared with the next, so only one may be in use."""
        slices, claims = list(self._slices.objects.values()), dict(self._claims.objects)
        rules = next((list(one.objects.values()) for one in self._rules if not one.absence), [])
        # All at one moment: a pod that is newer than its claim would seem to hold nothing.
        rest = partial(
            Cluster,
            now=self._clock.time(),
            nodes=dict(self._nodes.objects),
            pods=list(self.pods.values()),
            claims=claims,
            classes=dict(self._classes.objects),
            budgets=list(self._budgets.objects.values()),
            namespaces={name: one["metadata"]["labels"] for name, one in self._namespaces.objects.items()},
            volume_limits=dict(self._limits.objects),
        )
        if self._made_of != (slices, claims, rules):
            self._devices = await asyncio.to_thread(ClusterDevices, slices, claims.values(), rules)
            self._made_of = slices, claims, rules
        return rest(devices=self._devices)


def _shared_slice(item: Object) -> Object:
    """Nodes of one kind have equal devices, which are then kept once."""
    devices = [_device(msgspec.json.encode(one)) for one in item["spec"].get("devices") or ()]
    return {"metadata": {"name": item["metadata"]["name"]}, "spec": item["spec"] | {"devices": devices}}


@lru_cache(maxsize=4096)
def _device(encoded: bytes) -> Object:
    return msgspec.json.decode(encoded, type=Object)
