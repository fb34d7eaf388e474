"""Keeps the host as one resource wants it: observe, plan, apply, on a change and on a timer.

A round of the timer is left out if it would find and do just what the last one did.
"""

import asyncio
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from operator import is_not
from typing import Any, Generic, TypeVar

from pinfold.core.containers import untold
from pinfold.core.resource import Resource
from pinfold.core.rules import ObservedT, Review
from pinfold.core.sandboxed import sandboxed_claims
from pinfold.core.state import NodeState, Tracked
from pinfold.daemon.signal import Signal
from pinfold.daemon.standing import Standing
from pinfold.daemon.store import Store
from pinfold.daemon.watches import Watch
from pinfold.environment import Environment
from pinfold.model.notice import Notice

_UNSETTLED = 2  # The last of a resource's pauses that is used while a verdict is about to change.
# A runtime restarts in less, and no claim's status should flap for that.
_UNHEARD_SECONDS = 10.0
# Hooks come in bursts. A round reads every cgroup, and the next hook would wait behind it.
_GATHER_SECONDS = 0.05
_UNHEARD = "the agent has no connection to the container runtime, so new containers are not confined"
_UNSEEN = "the agent cannot see the cgroups to check it; mount the host's /sys/fs/cgroup into the agent"
_UNCHECKED = "the agent's check of it fails; its /readyz and its log say why"

_Result = TypeVar("_Result")


class Reconciler(Generic[ObservedT]):
    def __init__(
        self,
        resource: Resource[Any, ObservedT, Any],
        env: Environment,
        store: Store[NodeState],
        changed: Signal,
        count_repairs: Callable[[int], None],
        features: Callable[[], object] = lambda: None,
    ) -> None:
        """`features` gives what a review may go by beside the state."""
        self.resource = resource
        self.round_ended = Signal()
        self._clock = env.clock
        self._watches = env.watches
        self._features = features
        self._store = store
        self._count_repairs = count_repairs
        # One thread, so that writes land in the order in which they were decided.
        self._thread = env.thread(resource.name)
        self._lock = asyncio.Lock()
        self._wake = changed.connect()
        self._served: tuple[object, ...] | None = None  # The inputs of the last round. None: a round is due.
        self._gathering: asyncio.TimerHandle | None = None
        self._standing = Standing(store.notify, env.clock)
        self._unheard_since: float | None = None
        self._observed: ObservedT | None = None  # By the last round.
        self._is_steady = False  # Whether that found what the one before it had, and all in order.

    @property
    def is_reconciled(self) -> bool:
        return not (self._is_due() or self._gathering or self._lock.locked())

    def soon(self) -> None:
        self._served = None
        self._wake.set()

    def shortly(self) -> None:
        """For what no container waits for: one round then serves all that has come meanwhile."""
        if self._gathering is None:
            self._gathering = asyncio.get_running_loop().call_later(_GATHER_SECONDS, self.soon)

    async def run(self) -> None:
        # After a change others may still be applying older ones, so look again, ever less often.
        pauses, quiet_rounds = self.resource.pauses, 0
        watched: NodeState | None = None
        with self._watches.watch(self.resource.name) as watch:
            while True:
                node, features = self._store.state, self._features()
                if quiet_rounds >= len(pauses) - 1:  # No sooner, or each pod's start would pay for it.
                    if node is not watched:
                        watch.stirred.set()
                    await watch.renew(self.resource.sources(watched := node))
                if not await self.reconcile():
                    quiet_rounds = min(quiet_rounds, _UNSETTLED)
                may_rest = partial(self._may_rest, watch, node, features)
                if quiet_rounds >= len(pauses) - 1 and may_rest():
                    has_news = await self._rest(pauses[-1], may_rest)
                else:
                    has_news = await self._has_news(pauses[min(quiet_rounds, len(pauses) - 1)])
                quiet_rounds = 0 if has_news else quiet_rounds + 1

    async def reconcile(self) -> bool:
        """One whole round. False if a claim's verdict is not final yet."""
        async with self._lock:
            if self._gathering:
                self._gathering.cancel()
                self._gathering = None
            began = self._store.state
            self._served = self.resource.inputs(began)
            try:
                self._is_steady = False
                observed, has_written = await self._converge(None)
                review = self.resource.review(self._store.state, began, observed)
                is_final = self._conclude(began, review)
                # Twice the same, since what cannot be read for a moment is left out of a reading.
                is_same, self._observed = observed == self._observed, observed
                self._is_steady = (
                    is_same and is_final and not (has_written or review.shortfalls or review.standing)
                )
                return is_final
            except asyncio.CancelledError:
                self.soon()
                raise
            except Exception:
                self.soon()
                self._commit(self._store.state, dict.fromkeys(self.resource.grants(began), _UNCHECKED))
                raise
            finally:
                self.round_ended.send()

    async def before_start(self, starting: Tracked) -> None:
        """The last moment before a container's first instruction. It waits for no whole round."""
        await self._converge(starting)

    async def in_thread(self, call: Callable[[], _Result]) -> _Result:
        return await asyncio.get_running_loop().run_in_executor(self._thread, call)

    def _is_due(self) -> bool:
        return self._served is None or any(map(is_not, self.resource.inputs(self._store.state), self._served))

    def _may_rest(self, watch: Watch, node: NodeState, features: object) -> bool:
        is_unchanged = self._store.state is node and self._features() == features
        return self._is_steady and is_unchanged and node.in_sync and watch.is_calm

    async def _rest(self, pause: float, may_rest: Callable[[], bool]) -> bool:
        """Whether news has ended it."""
        while not await self._has_news(self._clock.until_beat(pause)):
            if not may_rest():
                return False
        return True

    async def _has_news(self, seconds: float) -> bool:
        try:
            async with asyncio.timeout(seconds):
                while True:
                    await self._wake.wait()
                    self._wake.clear()
                    if self._is_due():
                        return True
        except TimeoutError:
            return False

    async def _converge(self, starting: Tracked | None) -> tuple[ObservedT, bool]:
        """The reading at the end, and whether it took writes."""
        resource, store = self.resource, self._store
        observed = await self.in_thread(partial(resource.observe, store.state, starting))
        plan = resource.plan(store.state, observed)
        if plan.writes:
            store.commit(untold(store.state, plan.untold))
            self._count_repairs(plan.repairs)
            # A caller out of time must not withdraw writes that the state counts on.
            loop = asyncio.get_running_loop()
            observed = await asyncio.shield(
                loop.run_in_executor(self._thread, resource.apply, observed, plan.writes)
            )
        for notice in resource.failures(observed):
            store.notify(notice)
        return observed, bool(plan.writes)

    def _conclude(self, began: NodeState, review: Review) -> bool:
        for notice in review.notices:
            self._store.notify(notice)
        before = review.node.shortfalls.get(self.resource.name, {})
        if (doubt := self._doubt(review.node)) is None:
            self._commit(review.node, before)
            return False
        grants = self.resource.grants(began)
        shortfalls = {**review.shortfalls, **sandboxed_claims(began)}
        verdicts = {uid: doubt or shortfalls.get(uid, "") for uid in grants}
        standing = list(review.standing)
        if self.resource.follows_containers and not doubt:  # A doubt has events of its own.
            standing += (
                Notice("ClaimNotEnforced", f"the claim is not in force: {cause}", grants[uid].claim)
                for uid, cause in verdicts.items()
                if cause and cause == before.get(uid)  # Once, it may only be the runtime at work.
            )
        self._standing.update(standing)
        self._commit(review.node, verdicts)
        return review.is_final and all(cause in ("", before.get(uid)) for uid, cause in verdicts.items())

    def _doubt(self, node: NodeState) -> str | None:
        """Why no container's grant can be vouched for, if so. None: the verdicts stay as they are for now."""
        if not self.resource.follows_containers:
            return ""
        if node.in_sync:
            self._unheard_since = None
            return "" if node.sees_cgroups else _UNSEEN
        if self._unheard_since is None:
            self._unheard_since = self._clock.monotonic()
        return None if self._clock.monotonic() - self._unheard_since < _UNHEARD_SECONDS else _UNHEARD

    def _commit(self, node: NodeState, verdicts: Mapping[str, str]) -> None:
        if verdicts != node.shortfalls.get(self.resource.name, {}):
            node = replace(node, shortfalls={**node.shortfalls, self.resource.name: verdicts})
        if node is not self._store.state:
            if not self._is_due():  # What a round has learned is no reason for another.
                self._served = self.resource.inputs(node)
            self._store.commit(node, quietly=True)
