"""Keeps the host as one resource wants it: observe, plan, apply, on a change and on a timer."""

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
from pinfold.environment import Environment
from pinfold.model.notice import Notice

_UNSETTLED = 2  # The last of a resource's pauses that is used while a verdict is about to change.
# A runtime restarts in less, and no claim's status should flap for that.
_UNHEARD_SECONDS = 10.0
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
    ) -> None:
        self.resource = resource
        self.round_ended = Signal()
        self._clock = env.clock
        self._store = store
        self._count_repairs = count_repairs
        # One thread, so that writes land in the order in which they were decided.
        self._thread = env.thread(resource.name)
        self._lock = asyncio.Lock()
        self._wake = changed.connect()
        self._served: tuple[object, ...] | None = None  # The inputs of the last round. None: a round is due.
        self._standing = Standing(store.notify, env.clock)
        self._unheard_since: float | None = None

    @property
    def is_reconciled(self) -> bool:
        return not self._is_due() and not self._lock.locked()

    def soon(self) -> None:
        self._served = None
        self._wake.set()

    async def run(self) -> None:
        # After a change others may still be applying older ones, so look again, ever less often.
        pauses, quiet_rounds = self.resource.pauses, 0
        while True:
            if not await self.reconcile():
                quiet_rounds = min(quiet_rounds, _UNSETTLED)
            try:
                async with asyncio.timeout(pauses[min(quiet_rounds, len(pauses) - 1)]):
                    await self._wait_for_news()
            except TimeoutError:
                quiet_rounds += 1
            else:
                quiet_rounds = 0

    async def reconcile(self) -> bool:
        """One whole round. False if a claim's verdict is not final yet."""
        async with self._lock:
            began = self._store.state
            self._served = self.resource.inputs(began)
            try:
                observed = await self._converge(None)
                return self._conclude(began, self.resource.review(self._store.state, began, observed))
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

    async def _wait_for_news(self) -> None:
        while True:
            await self._wake.wait()
            self._wake.clear()
            if self._is_due():
                return

    async def _converge(self, starting: Tracked | None) -> ObservedT:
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
        return observed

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
