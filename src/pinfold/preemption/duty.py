"""The controller's duty. It costs three small watches, until a pod waits that may outrank another."""

import asyncio
import contextlib
from functools import partial

import structlog

from pinfold.diagnose.cluster import PODS
from pinfold.kube.client import PAGE_SIZE, Client, Object
from pinfold.kube.informer import Informer
from pinfold.model.container import PLACEHOLDER_LABEL
from pinfold.preemption.metrics import PreemptionMetrics
from pinfold.preemption.preempting import Preempting, ReadUsage
from pinfold.preemption.reading import NAMESPACES
from pinfold.preemption.rules.pods import HOLD, may_wait_for_devices, read_pod
from pinfold.preemption.rules.preemptor import preemptor_of
from pinfold.preemption.survey import Survey

log = structlog.get_logger()

_PRIORITY_CLASSES = "/apis/scheduling.k8s.io/v1/priorityclasses"
IDLE_SECONDS = 600.0  # A list of all pods costs more than watching them for so long.
_LOOK_SECONDS = 5.0  # A claim can come after its pod, and a pause ends by the clock.


class Preemption:
    def __init__(
        self,
        client: Client,
        namespace: str,
        claims: Informer,
        classes: Informer,
        metrics: PreemptionMetrics,
        read_usage: ReadUsage | None = None,
    ) -> None:
        self._read_usage = read_usage
        self._client, self._namespace, self._metrics = client, namespace, metrics
        self._claims, self._classes = claims, classes
        informer = partial(Informer, client, page_size=PAGE_SIZE)
        self._unbound = informer(PODS, {"fieldSelector": "spec.nodeName="}, keep=self._digest)
        holds = {"labelSelector": f"{PLACEHOLDER_LABEL}={HOLD}"}
        self._holds = informer(f"{NAMESPACES}/{namespace}/pods", holds, keep=lambda _: {})
        self._priorities = informer(_PRIORITY_CLASSES, keep=lambda one: {"value": one["value"]})

    def _digest(self, pod: Object) -> Object:
        return {"pod": read_pod(pod, self._namespace)} if may_wait_for_devices(pod) else {}

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for informer in (self._unbound, self._holds, self._priorities):
                tasks.create_task(informer.run())
            for informer in (self._claims, self._classes, self._holds, self._priorities):
                await informer.synced.wait()
            while True:
                while not self._has_work():
                    await self._next_look()
                await self._work()

    async def _next_look(self) -> None:
        await asyncio.sleep(0.2)  # A burst of new pods is looked at together.
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_LOOK_SECONDS):
                await self._unbound.changed.wait()
        self._unbound.changed.clear()

    def _has_work(self) -> bool:
        lowest = min([0, *(one["value"] for one in self._priorities.objects.values())])
        pods = (one["pod"] for one in self._unbound.objects.values() if one and one["pod"].priority > lowest)
        found = (preemptor_of(pod, self._claims.objects, self._classes.objects) for pod in pods)
        now = self._client.clock.time()
        return bool(self._holds.objects) or any(one and not one.obstacle(now) for one in found)

    async def _work(self) -> None:
        clock, wake = self._client.clock, asyncio.Event()
        survey = Survey(self._client, self._namespace, self._claims, self._classes, wake.set)
        preempting = Preempting(self._client, self._namespace, survey, wake, self._metrics, self._read_usage)
        log.info("watching all pods, since one may have to preempt")
        async with asyncio.TaskGroup() as tasks:
            running = [tasks.create_task(survey.run()), tasks.create_task(preempting.run())]
            needed = clock.monotonic()
            while clock.monotonic() - needed < IDLE_SECONDS:
                await self._next_look()
                if self._has_work():
                    needed = clock.monotonic()
            for task in running:
                task.cancel()
