"""Keeps each hold, its preemptor and the pods that it must repel in step. See `rules/holds.py`."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from functools import partial

import structlog

from pinfold.daemon.clock import Clock
from pinfold.diagnose.cluster import unless
from pinfold.kube.client import ApiError
from pinfold.model.errors import PinfoldError
from pinfold.preemption.metrics import PreemptionMetrics
from pinfold.preemption.rules.cluster import Cluster
from pinfold.preemption.rules.holds import (
    Ending,
    ending_of,
    is_admitted,
    label_after,
    new_hold,
    to_retry,
    would_pass,
)
from pinfold.preemption.rules.plan import Plan
from pinfold.preemption.rules.pods import CLAIMANT, ORDINARY, RETRIED, Hold, Pod
from pinfold.preemption.rules.preemptor import Preemptor
from pinfold.preemption.survey import Survey
from pinfold.preemption.writing import Writer

log = structlog.get_logger()

_AT_ONCE = 16
_MOST_CONFLICTS = 4
_RETRY_SECONDS = 5.0
# By then the scheduler has heard that a hold is gone, and has told of its last try before that.
NUDGE_SECONDS = 1.0
ADMISSION_SECONDS = 10.0


class NotAdmittedError(PinfoldError):
    def __init__(self, node: str) -> None:
        super().__init__(f"the kubelet of {node} has not admitted the pod that would hold the room")
        self.node = node


class Holding:
    def __init__(
        self,
        writer: Writer,
        survey: Survey,
        clock: Clock,
        metrics: PreemptionMetrics,
        ended: Callable[[], None],
    ) -> None:
        self._writer, self._survey, self._clock = writer, survey, clock
        self._metrics, self._ended = metrics, ended
        self._lock = asyncio.Lock()  # Tending runs beside the decisions, and both write holds and labels.
        self._labelled: dict[str, Pod] = {}  # As it was before. By UID, as are the next two.
        self._marked: set[str] = set()
        self._retries: dict[str, float] = {}
        self._removed: deque[tuple[float, Pod]] = deque()  # Holds, each with when.

    def current(self) -> dict[str, Pod]:
        """The newest hold of each preemptor, by its UID."""
        holds = [(pod.hold, pod) for pod in self._survey.holds.values() if pod.hold and not pod.deadline]
        return {note.uid: pod for note, pod in sorted(holds, key=lambda pair: pair[0].made)}

    async def begin(self, preemptor: Preemptor, plan: Plan, cluster: Cluster, before: Pod | None) -> None:
        """The hold that it had `before` goes at the next `tend`."""
        pod, survey, ticket = preemptor.pod, self._survey, preemptor.ticket(plan.node)
        hold = new_hold(await self._writer.template(), preemptor, plan, cluster, before)
        async with self._lock:
            if before and not self._stands(before):
                raise ApiError(409, f"the hold of {pod.key} has ended")
            await self._writer.label(pod, ticket)
            key, doubt = f"{survey.namespace}/{hold['metadata']['name']}", None
            try:
                await self._writer.create_hold(hold)
            except ApiError as error:
                if 400 <= error.status < 500:
                    raise
                doubt = error  # It may stand all the same, and the next decision would not know.
            await survey.caught_up(lambda: key in survey.holds)  # The label came before it.
            if doubt and key not in survey.holds:
                raise doubt

    async def close(self, preemptor: Preemptor, plan: Plan) -> None:
        """The last step before an eviction. It fails unless the node is held and the pod is still waiting."""
        uid, node = preemptor.pod.uid, plan.node

        def is_judged() -> bool:
            return not (hold := self.current().get(uid)) or hold.has_ended or is_admitted(hold)

        # A hold that the kubelet refuses repels nobody, and a kubelet that is away ends no victim.
        await self._survey.caught_up(is_judged, ADMISSION_SECONDS)
        async with self._lock:
            if not (hold := self.current().get(uid)) or hold.has_ended:
                raise ApiError(409, f"the hold of {preemptor.pod.key} has ended")
            if not is_admitted(hold):
                await self._end(hold, Ending.ABANDONED)
                raise NotAdmittedError(node)
            for other in plan.displaced:
                if lower := self.current().get(other.uid):
                    await self._end(lower, Ending.ABANDONED)
            await self._label_others()
            for _ in range(_MOST_CONFLICTS):
                if await self._nominate(preemptor, node):
                    return
            raise ApiError(409, f"{preemptor.pod.key} keeps changing")

    async def _nominate(self, preemptor: Preemptor, node: str) -> bool:
        """False if the watch was behind, as it is just after `tend` or the scheduler has written the pod."""
        find = partial(self._survey.find, preemptor.pod.key, preemptor.pod.uid)
        if not ((pod := find()) and pod.whole and pod.nominated in ("", node)):
            raise ApiError(409, f"{preemptor.pod.key} has moved on")
        try:
            await self._writer.nominate(pod, node, preemptor.ticket(node))
        except ApiError as error:
            if error.status != 409:
                raise
            await self._survey.caught_up(lambda: find() is not pod, _RETRY_SECONDS)
            return False
        return True

    def is_awaited(self, pod: Pod) -> bool:
        """Whether it still has its hold and lacks its devices. Any request can take seconds."""
        hold, latest = self.current().get(pod.uid), self._survey.find(pod.key, pod.uid)
        return bool(hold and not hold.has_ended and latest and self._survey.preemptor(latest))

    async def pause(self, pod: Pod, message: str) -> None:
        """For a pod that has no hold."""
        label, survey = label_after(Ending.FAILED, self._clock.time()), self._survey
        await self._writer.label(pod, label)
        await self._writer.tell(pod, "PreemptionFailed", message, warning=True)
        await survey.caught_up(
            lambda: not (now := survey.find(pod.key, pod.uid)) or now.labels.get(CLAIMANT) == label
        )

    async def end(self, hold: Pod, ending: Ending) -> None:
        async with self._lock:
            if self._stands(hold):
                await self._end(hold, ending)

    def _stands(self, hold: Pod) -> bool:
        return bool((now := self._survey.find(hold.key, hold.uid)) and not now.deadline)

    async def _end(self, hold: Pod, ending: Ending) -> None:
        survey, note = self._survey, hold.hold
        pod = survey.find(note.pod, note.uid) if note else None
        if pod and pod.whole and ending is not Ending.PLACED:
            nominated = None if pod.nominated == hold.node else pod.nominated or None
            await self._writer.nominate(pod, nominated, label_after(ending, self._clock.time()))
            if ending is Ending.FAILED:
                cause = "its hold has failed" if hold.has_ended else "the scheduler has not placed it there"
                message = f"stopped making room on node {hold.node}, since {cause}; see `pinfold explain`"
                await self._writer.tell(pod, "PreemptionFailed", message, warning=True)
        await self._remove(hold)
        log.info("a preemption has ended", pod=note and note.pod, node=hold.node, outcome=str(ending))
        self._metrics.ended.labels(ending).inc()
        self._ended()

    async def _remove(self, hold: Pod) -> None:
        await self._writer.delete_hold(hold)
        self._removed.append((self._clock.monotonic(), hold))
        await self._survey.caught_up(lambda: not self._stands(hold))

    async def tend(self) -> None:
        async with self._lock:
            await self._tend_all()

    async def _tend_all(self) -> None:
        survey, now = self._survey, self._clock.monotonic()
        self._retries = {uid: due for uid, due in self._retries.items() if due > now}
        self._labelled = {uid: pod for uid, pod in self._labelled.items() if survey.pods.get(pod.key) is pod}
        self._marked &= {pod.uid for pod in survey.leaving.values()}
        current = self.current()
        for hold in list(survey.holds.values()):
            if (note := hold.hold) and not hold.deadline and hold.uid not in self._retries:
                is_newest = current[note.uid] is hold
                await self._attempt(hold, self._tend(hold, note) if is_newest else self._remove(hold))
        if self.current():
            await self._label_others()
        while self._removed and self._removed[0][0] + NUDGE_SECONDS <= now:
            _, gone = self._removed.popleft()
            await self._for_each(to_retry(gone, survey.pods.values()), partial(self._nudge, gone))

    async def _nudge(self, hold: Pod, pod: Pod) -> None:
        await self._writer.label(pod, hold.uid, RETRIED)

    async def _for_each(self, pods: Sequence[Pod], work: Callable[[Pod], Awaitable[None]]) -> None:
        for first in range(0, len(pods), _AT_ONCE):
            await asyncio.gather(*(self._attempt(pod, work(pod)) for pod in pods[first : first + _AT_ONCE]))

    async def _attempt(self, pod: Pod, work: Awaitable[None]) -> None:
        try:
            await unless([404, 409], work)  # The watch is behind, and will wake us.
        except ApiError as error:
            log.warning("failed; trying again", duty="preemption", key=pod.key, error=str(error))
            self._metrics.reconciles.labels("preemption", "error").inc()
            self._retries[pod.uid] = self._clock.monotonic() + max(_RETRY_SECONDS, error.retry_after)

    async def _tend(self, hold: Pod, note: Hold) -> None:
        survey, now = self._survey, self._clock.time()
        pod = survey.find(note.pod, note.uid)
        leaving = [one for one in survey.leaving.values() if one.node == hold.node and one.is_leaving(now)]
        is_under_way = now >= note.until and (
            any(one.has_claims for one in leaving)
            or any(one.uid in note.victims and not one.deadline for one in survey.pods.values())
        )
        if ending := ending_of(hold, note, pod, survey.preemptor(pod) if pod else None, is_under_way, now):
            await self._end(hold, ending)
            return
        for victim in leaving:
            if victim.uid in note.victims and victim.uid not in self._marked:
                await self._writer.mark(victim, f"Pinfold: preempted by pod {note.pod}")
                self._marked.add(victim.uid)
        # A nomination keeps room for its requests. The scheduler drops it on finding only devices lacking.
        if pod and (pod.nominated, pod.labels.get(CLAIMANT)) != (hold.node, note.ticket):
            await self._writer.nominate(pod, hold.node, note.ticket)

    async def _label_others(self) -> None:
        """Admission labels new pods only from Kubernetes 1.36, and passes some namespaces over."""
        survey = self._survey
        passing = [
            pod
            for pod in would_pass(survey.waiting.values(), self.current().values())
            if self._labelled.get(pod.uid) is not pod and pod.uid not in self._retries
            if pod.has_claims or survey.preemptor(pod)
        ]
        await self._for_each(passing, self._label)

    async def _label(self, pod: Pod) -> None:
        await self._writer.label(pod, ORDINARY)
        self._labelled[pod.uid] = pod
