"""Decides for one pod at a time, and carries that out: hold the node, evict, and let go.

All that the next leader needs is in the cluster, in the holds. What is kept here only sets the pace.
"""

import asyncio
import contextlib
import math
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass, field

import structlog

from pinfold.admission.rules.quota import Usage
from pinfold.daemon.backoff import Backoff
from pinfold.diagnose.cluster import Known, answer
from pinfold.diagnose.rules.wants import expressions_of
from pinfold.kube.client import ApiError, Client
from pinfold.model.errors import PinfoldError
from pinfold.preemption.holding import Holding, NotAdmittedError
from pinfold.preemption.metrics import PreemptionMetrics
from pinfold.preemption.reading import read_volumes, with_holders
from pinfold.preemption.rules.budgets import Budgets
from pinfold.preemption.rules.cluster import Cluster
from pinfold.preemption.rules.holds import Ending, giving_up, may_renew
from pinfold.preemption.rules.plan import Decision, Plan, decide
from pinfold.preemption.rules.pods import Pod
from pinfold.preemption.rules.preemptor import Preemptor
from pinfold.preemption.rules.quota import quota_refusal
from pinfold.preemption.rules.victims import TooSlowError, is_allowed
from pinfold.preemption.rules.volumes import Volume
from pinfold.preemption.survey import Survey
from pinfold.preemption.writing import Writer

log = structlog.get_logger()

_DUTY = "preemption"
TICK_SECONDS = 0.5
REVIEW_SECONDS, _LONGEST_REVIEW_SECONDS = 2.0, 0.5  # Many holds take turns.
# Claims, slices and placeholders follow a pod's end only after a moment, and meanwhile the room seems short.
SETTLE_SECONDS = 10.0
DECISION_SECONDS = 10.0
_SPARED_SECONDS, _AVOIDED_SECONDS = 60.0, 300.0
_MOST_TRIES = 3
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 1.0, 15.0
_IDLE_SHARE = 5  # Pods that cannot be helped get about a fifth of the time, however many they are.
_MOST_ANSWERS = 200_000

ReadUsage = Callable[[str], Awaitable[Usage]]  # Of a namespace's ClaimQuotas.


@dataclass
class _Pace:
    """Of one waiting pod."""

    due: float = -math.inf
    earliest: float = -math.inf  # Even if a hold ends, which may be what it waits for.
    backoff: Backoff = field(default_factory=lambda: Backoff(_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS))
    reviewed: float = -math.inf
    doubted_since: float | None = None  # Since when its hold has seemed not to be enough.
    volumes: Sequence[Volume] | None = None
    complaint: str = ""
    tries: int = 0  # Holds that have cost victims, since its last pause.
    has_evicted: bool = False  # In the latest try.
    is_slow: bool = False  # Its last decision ran out of time.


class Preempting:
    def __init__(
        self,
        client: Client,
        namespace: str,
        survey: Survey,
        wake: asyncio.Event,
        metrics: PreemptionMetrics,
        read_usage: ReadUsage | None,
    ) -> None:
        self._client, self._clock, self._read_usage = client, client.clock, read_usage
        self._survey, self._wake, self._metrics = survey, wake, metrics
        self._writer = Writer(client, namespace)
        self._holding = Holding(self._writer, survey, client.clock, metrics, self._hold_ended)
        self._paces: dict[str, _Pace] = {}  # By UID, as is the next.
        self._spared: dict[str, float] = {}
        self._refused: dict[tuple[str, bool], float] = {}  # Lately. By UID and `dry_run`.
        self._avoided: dict[str, float] = {}  # By node.
        self._tended = asyncio.Event()
        self._known: Known = {}
        self._reviewed = -math.inf

    async def run(self) -> None:
        """Two loops, so that a slow decision keeps no node held."""
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._keep_tending())
            tasks.create_task(self._keep_deciding())

    async def _keep_tending(self) -> None:
        while True:
            self._wake.clear()
            if not self._survey.problem:
                await self._holding.tend()
                self._tended.set()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(TICK_SECONDS):
                    await self._wake.wait()
            await asyncio.sleep(TICK_SECONDS / 10)  # Changes come in bursts.

    async def _keep_deciding(self) -> None:
        while True:
            self._tended.clear()
            if self._survey.problem or not await self._step():
                await self._tended.wait()

    async def _step(self) -> bool:
        """False if there was nothing to decide."""
        now, held = self._clock.monotonic(), self._holding.current()
        waiting = {pod.uid: pod for pod in self._survey.waiting.values()}
        self._paces = {uid: self._paces.get(uid) or _Pace() for uid in waiting}
        self._spared = {uid: until for uid, until in self._spared.items() if until > now}
        self._refused = {key: until for key, until in self._refused.items() if until > now}
        self._avoided = {node: until for node, until in self._avoided.items() if until > now}
        due = [pod for uid, pod in waiting.items() if self._paces[uid].due <= now]
        if due:  # A long queue of the lowest priority must not cost a decision for each pod.
            lowest = min((one.priority for one in self._survey.pods.values() if one.has_claims), default=0)
            due = [pod for pod in due if pod.priority > lowest or pod.uid in held]
        due.sort(key=lambda pod: (-pod.priority, (pod.whole or {})["metadata"]["creationTimestamp"], pod.key))
        if (holding := [pod for pod in due if pod.uid in held]) and now - self._reviewed >= REVIEW_SECONDS:
            await self._review(holding)
            self._reviewed = self._clock.monotonic()
            return True
        for pod in (pod for pod in due if pod.uid not in held):
            if (preemptor := self._survey.preemptor(pod)) and not preemptor.obstacle(self._clock.time()):
                await self._attempt(pod, self._begin(preemptor))
                return True
        return False

    async def _attempt(self, pod: Pod, work: Awaitable[bool]) -> bool:
        """One pod's trouble delays only that pod. True if the cluster may have been changed."""
        pace = self._paces[pod.uid]
        try:
            has_acted = await work
        except Exception as error:
            self._metrics.reconciles.labels(_DUTY, "error").inc()
            pace.due = pace.earliest = self._clock.monotonic() + pace.backoff.next()
            if isinstance(error, NotAdmittedError):
                self._avoided[error.node] = self._clock.monotonic() + _AVOIDED_SECONDS
            if isinstance(error, TooSlowError):
                pace.is_slow = True
                slow = sum(one.is_slow for one in self._paces.values())
                pace.due = pace.earliest = pace.due + DECISION_SECONDS * _IDLE_SHARE * slow
            if not isinstance(error, PinfoldError):
                log.error("unexpected failure", duty=_DUTY, key=pod.key, exc_info=error)
            elif not (isinstance(error, ApiError) and error.status in (404, 409)):  # The watch is behind.
                await self._complain(pod, f"cannot preempt for it now: {error}")
            return True
        self._metrics.reconciles.labels(_DUTY, "success").inc()
        return has_acted

    async def _complain(self, pod: Pod, message: str) -> None:
        if message != (pace := self._paces[pod.uid]).complaint:
            pace.complaint = message
            await self._writer.tell(pod, "PreemptionFailed", message, warning=True)

    def _hold_ended(self) -> None:
        for pace in self._paces.values():
            pace.due = pace.earliest

    async def _begin(self, preemptor: Preemptor) -> bool:
        pod, began = preemptor.pod, self._clock.monotonic()
        pace = self._paces[pod.uid]
        pace.volumes, pace.doubted_since = await read_volumes(self._client, pod), None
        cluster = await self._survey.cluster()
        decision = await self._decide(preemptor, cluster, pace.volumes)
        now = self._clock.monotonic()
        self._metrics.decision_seconds.observe(seconds := now - began)
        if not (plan := decision.plan):
            tell = log.info if decision.is_next else log.debug
            tell("nobody to preempt", pod=pod.key, cause=decision.cause, seconds=round(seconds, 3))
            self._put_off(pace, seconds, is_next=decision.is_next)
            return False
        if refusal := await self._quota_refusal(preemptor, plan, cluster):
            await self._complain(pod, f"nobody is preempted, since its allocation {refusal}")
            self._put_off(pace, seconds)
            return False
        # However its holds have ended: it still waits, so their victims were of no use.
        if plan.victims and pace.tries >= _MOST_TRIES:
            message = f"stopped making room, since it still waits after {pace.tries} tries"
            await self._holding.pause(pod, f"{message}; see `pinfold explain`")
            pace.tries = 0
            return True
        log.info(
            "chose a node", pod=pod.key, node=plan.node, victims=len(plan.victims), seconds=round(seconds, 3)
        )
        if await self._may_evict(plan.victims):
            pace.has_evicted = False
            await self._holding.begin(preemptor, plan, cluster, None)
            pace.backoff.reset()  # It has grown while the pod could not be helped, and now a node is held.
            await self._evict(preemptor, plan)
        else:  # Or the first to refuse would be due again before the last of many has been asked.
            pace.backoff.reset()
        return True

    def _put_off(self, pace: _Pace, seconds: float, *, is_next: bool = False) -> None:
        now = self._clock.monotonic()
        pace.due = now + max(idle := seconds * _IDLE_SHARE * len(self._paces), pace.backoff.next())
        pace.earliest = now if is_next else now + idle

    async def _quota_refusal(self, preemptor: Preemptor, plan: Plan, cluster: Cluster) -> str | None:
        if not self._read_usage:
            return None
        return quota_refusal(await self._read_usage(preemptor.pod.namespace), preemptor, plan, cluster)

    async def _decide(
        self,
        preemptor: Preemptor,
        cluster: Cluster,
        volumes: Sequence[Volume],
        only: str = "",
        spared: Iterable[str] = (),
    ) -> Decision:
        if sum(map(len, self._known.values())) > _MOST_ANSWERS:
            self._known.clear()
        parts = cluster.devices.parts
        if only:
            parts = cluster.devices.on(cluster.nodes[only]) if only in cluster.nodes else []
        deadline = self._clock.monotonic() + DECISION_SECONDS
        try:
            async with asyncio.timeout(DECISION_SECONDS):
                answers = await answer(expressions_of(preemptor.case.requests), parts, self._known)
                answers = await with_holders(answers, cluster, self._known)
        except TimeoutError as error:
            raise TooSlowError from error
        # On a thread, so that the lease and the webhooks are served meanwhile. It must end by itself.
        decision = await asyncio.to_thread(
            decide,
            preemptor,
            cluster,
            answers,
            volumes,
            only=only,
            spared={*self._spared, *spared},
            avoided=() if only else {*self._avoided},
            is_late=lambda: self._clock.monotonic() > deadline,
        )
        self._paces[preemptor.pod.uid].is_slow = False
        return decision

    async def _review(self, pods: Sequence[Pod]) -> None:
        cluster, began = await self._survey.cluster(), self._clock.monotonic()
        for pod in sorted(pods, key=lambda pod: self._paces[pod.uid].reviewed):
            if (now := self._clock.monotonic()) - began > _LONGEST_REVIEW_SECONDS:
                return
            self._paces[pod.uid].reviewed = now
            if await self._attempt(pod, self._carry_on(pod, cluster)):
                cluster = await self._survey.cluster()

    async def _carry_on(self, pod: Pod, cluster: Cluster) -> bool:
        """Evicts those that a crash has left out, and plans again if the node has changed."""
        hold, latest = self._holding.current().get(pod.uid), cluster.by_uid.get(pod.uid)
        if not (hold and hold.hold and latest and (preemptor := self._survey.preemptor(latest))):
            return False
        pace, now = self._paces[pod.uid], self._clock.monotonic()
        if pace.volumes is None:
            pace.volumes = await read_volumes(self._client, pod)
        others = {one.uid for one in cluster.bound.get(hold.node, ())}.difference(hold.hold.victims)
        plan = (await self._decide(preemptor, cluster, pace.volumes, hold.node, others)).plan
        if plan and not plan.displaced:
            pace.doubted_since = None
            if plan.victims and await self._may_evict(plan.victims):
                await self._evict(preemptor, plan)
            return bool(plan.victims)
        if pace.doubted_since is None:
            pace.doubted_since = now
        if now - pace.doubted_since < SETTLE_SECONDS:
            return False
        if not (plan := (await self._decide(preemptor, cluster, pace.volumes, hold.node)).plan):
            await self._holding.end(hold, giving_up(latest))
        elif not may_renew(hold.hold, latest, plan, cluster.now):
            await self._holding.end(hold, Ending.FAILED)
        elif await self._quota_refusal(preemptor, plan, cluster):
            await self._holding.end(hold, Ending.ABANDONED)
        elif await self._may_evict(plan.victims):
            await self._holding.begin(preemptor, plan, cluster, hold)
            await self._evict(preemptor, plan)
            pace.doubted_since = None
        return True

    async def _may_evict(self, victims: Sequence[Pod]) -> bool:
        """Asks first, since half of the victims are of no use. Whoever is refused is left out for a while."""
        for victim in victims:
            if not await self._try_evicting(victim, dry_run=True):
                return False
        # A dry run draws on no budget, and the watch may not have heard of the last eviction.
        for namespace in {one.namespace for one in victims} if len(victims) > 1 else ():
            budgets = await self._client.list_all(
                f"/apis/policy/v1/namespaces/{namespace}/poddisruptionbudgets"
            )
            if not is_allowed(victims, Budgets(budgets).allowances(victims)):
                raise ApiError(409, f"a disruption budget in {namespace} has changed")
        return True

    async def _try_evicting(self, victim: Pod, *, dry_run: bool) -> bool:
        try:
            await self._writer.evict(victim, dry_run=dry_run)
        except ApiError as error:
            if error.status in (0, 404, 409) or error.status > 500:
                raise
            until = self._clock.monotonic() + _SPARED_SECONDS
            is_first = (victim.uid, dry_run) not in self._refused
            self._refused[victim.uid, dry_run] = until + _SPARED_SECONDS
            # Budgets and webhooks answer so, but so does a server that is busy or has lost etcd for a moment.
            if error.status in (429, 500) and is_first:
                raise
            log.warning("cannot evict", pod=victim.key, error=str(error))
            self._spared[victim.uid] = until
            return False
        return True

    async def _evict(self, preemptor: Preemptor, plan: Plan) -> None:
        pod, pace, evicted = preemptor.pod, self._paces[preemptor.pod.uid], []
        await self._holding.close(preemptor, plan)
        try:
            for victim in plan.victims:
                if not (self._holding.is_awaited(pod) and await self._try_evicting(victim, dry_run=False)):
                    break
                evicted.append(victim)
                pace.tries, pace.has_evicted = pace.tries + (not pace.has_evicted), True
                self._metrics.victims.inc()
                message = f"preempted by pod {pod.key}, of priority {pod.priority}, on node {plan.node}"
                await self._writer.tell(victim, "Preempted", message)
        finally:
            await self._survey.caught_up(_are_leaving(self._survey, evicted))
        if evicted:
            names = ", ".join(one.key for one in evicted)
            await self._writer.tell(pod, "Preempting", f"making room on node {plan.node} by evicting {names}")


def _are_leaving(survey: Survey, victims: Sequence[Pod]) -> Callable[[], bool]:
    return lambda: not any((now := survey.find(one.key, one.uid)) and not now.deadline for one in victims)
