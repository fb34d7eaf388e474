"""EventRecorder for people: always a log line, and a Kubernetes event where the API server takes one."""

import asyncio
import contextlib

import structlog

from pinfold.agent.metrics import Metrics
from pinfold.daemon.backoff import Backoff
from pinfold.environment import Environment
from pinfold.kube.client import ApiError
from pinfold.kube.events import node_reference, post_event
from pinfold.model.claim import ClaimRef
from pinfold.model.container import Sandbox
from pinfold.model.notice import Notice

log = structlog.get_logger()

_REPEAT_SECONDS = 600
_REMEMBERED = 1000
_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.2, 20.0
_ATTEMPTS = 5


class EventRecorder:
    def __init__(self, env: Environment, node_name: str, metrics: Metrics) -> None:
        self._metrics = metrics
        self._client = env.client
        self._clock = env.clock
        self._node_name = node_name
        self._queue: asyncio.Queue[Notice] = asyncio.Queue(maxsize=100)
        self._last_sent: dict[Notice, float] = {}

    def send(self, notice: Notice) -> None:
        if notice.is_warning:
            self._metrics.warnings.labels(notice.reason).inc()
        now = self._clock.monotonic()
        if now - self._last_sent.get(notice, -_REPEAT_SECONDS) < _REPEAT_SECONDS:
            return
        if len(self._last_sent) >= _REMEMBERED:
            del self._last_sent[next(iter(self._last_sent))]
        self._last_sent[notice] = now
        about = self._reference(notice.about)
        say = log.warning if notice.is_warning else log.info
        say(notice.message, reason=notice.reason, kind=about["kind"], name=about["name"])
        with contextlib.suppress(asyncio.QueueFull):
            self._queue.put_nowait(notice)

    async def run(self) -> None:
        forbidden = False
        while True:
            notice = await self._queue.get()
            backoff = Backoff(_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS, factor=3)
            for _ in range(_ATTEMPTS):
                status = await self._post(notice)
                await asyncio.sleep(backoff.next())
                if 0 < status < 500:
                    break
            if status == 403 and not forbidden:
                log.info(
                    "Kubernetes events are off: this account may not create them; warnings stay in the log"
                )
                forbidden = True

    async def _post(self, notice: Notice) -> int:
        try:
            await post_event(
                self._client,
                node_name=self._node_name,
                about=self._reference(notice.about),
                reason=notice.reason,
                message=notice.message,
                warning=notice.is_warning,
            )
        except ApiError as error:
            log.debug("cannot post an event", error=str(error))
            return error.status
        return 201

    def _reference(self, about: Sandbox | ClaimRef | None) -> dict[str, str]:
        if about is None or not about.name:
            return node_reference(self._node_name)
        version, kind = (
            ("v1", "Pod") if isinstance(about, Sandbox) else ("resource.k8s.io/v1", "ResourceClaim")
        )
        return {
            "apiVersion": version,
            "kind": kind,
            "namespace": about.namespace,
            "name": about.name,
            "uid": about.uid,
        }
