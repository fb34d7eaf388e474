"""Moves relocatable claims, one at a time. `rules/moving/` decides which, and has the steps."""

import asyncio
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from pinfold.core.resource import Services
from pinfold.core.state import NodeState
from pinfold.daemon.clock import Clock
from pinfold.daemon.signal import wait_or_timeout
from pinfold.daemon.store import Store
from pinfold.model.claim import Claim
from pinfold.model.errors import ClaimError
from pinfold.model.notice import Notice
from pinfold.resources.cpu.rules.grant import CpuGrant
from pinfold.resources.cpu.rules.moving import reasons, steps
from pinfold.resources.cpu.rules.moving.reasons import Move, Reason
from pinfold.resources.cpu.rules.state import CpuState

REST_SECONDS = 30.0  # Between two moves of a claim, unless it must leave.
MENDING_SECONDS = 10.0  # Between two on the node that nothing waits for.
_STEP_SECONDS, _LOOK_SECONDS, _RETRY_SECONDS = 4.0, 0.1, 2.0
_MOST_FAILURES = 3
_TOO_SLOW = "the claim's files were not written in time"
_WHY = {
    Reason.ROOM: "to make room for another claim",
    Reason.SPREAD: "to mend its spread",
    Reason.DRAIN: "to leave CPUs that are offline",
}


class Mover:
    def __init__(
        self, store: Store[NodeState], services: Services, clock: Clock, count: Callable[[str, str], None]
    ) -> None:
        """`count` gets the reason and the result of each move."""
        self._store, self._services, self._clock, self._count = store, services, clock, count
        self._changed = store.changes(_inputs).connect()
        self._turn = asyncio.Lock()  # Also held while a claim gets its room, so that no other takes that.
        self._rested_at: dict[str, float] = {}  # By claim UID.
        self._failures: Counter[str] = Counter()
        self._mend_at = clock.monotonic() + MENDING_SECONDS

    async def make_room(self, claim: Claim) -> None:
        """Allocate with no await after this. A claim that gets no room is placed, or refused, as it is."""
        async with self._turn:
            for uid in sorted({*self._unfinished()} - self._state.stuck):
                await self._finish(uid)
            if self._state.relocatable and self._can_plan():
                for move in await asyncio.to_thread(reasons.room_for, self._store.state, claim):
                    if not await self._move(move):
                        break

    async def run(self) -> None:
        while True:
            await self._store.until(lambda node: node.in_sync)
            self._changed.clear()
            async with self._turn:
                pause = await self._tend()
            self._show_rests()
            waits = [at - self._clock.monotonic() for at in self._rested_at.values()]
            await wait_or_timeout(self._changed, min([*waits, *([pause] if pause else ())], default=None))

    @property
    def _state(self) -> CpuState:
        return CpuState.of(self._store.state)

    async def _tend(self) -> float | None:
        """Gives the seconds after which to look again, if nothing changes before."""
        if not self._state.relocatable:
            return None
        for uid in self._unfinished():  # Also those that a crash or a cancelled call has left.
            if cause := await self._finish(uid):
                self._note_failure(uid, f"cannot finish the claim's move: {cause}")
        if not self._can_plan():
            return _RETRY_SECONDS
        if moves := reasons.escapes(self._store.state):
            await self._move(moves[0])
            return _RETRY_SECONDS
        if (left := self._mend_at - self._clock.monotonic()) > 0:
            return left
        self._mend_at = self._clock.monotonic() + MENDING_SECONDS
        self._show_rests()
        for move in await asyncio.to_thread(reasons.mending, self._store.state):
            await self._move(move)
        return _RETRY_SECONDS if self._unfinished() else None

    async def _move(self, move: Move) -> bool:
        uid = move.claim_uid
        if (before := self._state.grants.get(uid)) is None:
            return True
        self._rested_at[uid] = self._clock.monotonic() + REST_SECONDS
        self._show_rests()
        after = steps.switched(steps.reserved(move.cpus, before))
        failure = await self._step(uid, partial(steps.reserved, move.cpus), to_enter=True)
        if not failure and (failure := await self._step(uid, steps.switched)):
            await self._step(uid, lambda grant: grant if grant.cpus == before.cpus else steps.switched(grant))
        is_whole = not await self._finish(uid)
        self._count(move.reason, "error" if failure else "success")
        if failure:
            self._note_failure(uid, f"cannot move the claim {_WHY[move.reason]}: {failure}")
        elif uid in self._state.grants:
            del self._failures[uid]
            message = f"the claim has moved from CPUs {before.cpus} to {after.cpus}, {_WHY[move.reason]}"
            self._store.notify(Notice("ClaimMoved", message, before.claim, is_warning=False))
        return is_whole and not failure

    async def _step(self, uid: str, change: Callable[[CpuGrant], CpuGrant], *, to_enter: bool = False) -> str:
        """Returns once the kernel allows the next step, or with the reason why it does not."""
        cause = _TOO_SLOW
        try:
            async with asyncio.timeout(_STEP_SECONDS):
                await self._services.amend(uid, change)
                while True:
                    await self._services.reconcile()
                    if not (cause := steps.obstacle(self._store.state, uid, to_enter=to_enter)):
                        return ""
                    await asyncio.sleep(_LOOK_SECONDS)
        except ClaimError as error:
            return str(error)
        except TimeoutError:
            return cause

    async def _finish(self, uid: str) -> str:
        """Gives the reason why the claim still holds both places."""
        try:
            async with asyncio.timeout(_STEP_SECONDS):
                await self._services.reconcile()
                if not (cause := steps.obstacle(self._store.state, uid, to_enter=False)):
                    await self._services.amend(uid, steps.finished, gives_up=True)
                return cause
        except ClaimError as error:
            return str(error)
        except TimeoutError:
            return _TOO_SLOW

    def _unfinished(self) -> list[str]:
        return [uid for uid, grant in self._state.grants.items() if grant.is_moving]

    def _can_plan(self) -> bool:
        """A plan takes an unfinished move's other place for free, unless the claim is stuck."""
        return self._state.stuck.issuperset(self._unfinished())

    def _note_failure(self, uid: str, problem: str) -> None:
        if (grant := self._state.grants.get(uid)) is None:
            return
        # Without the runtime nobody can move, which says nothing of this claim.
        self._failures[uid] += self._store.state.in_sync
        is_last = self._failures[uid] >= _MOST_FAILURES
        outlook = "it is not moved again, so a drain evicts its pod" if is_last else "the agent may try again"
        self._store.notify(Notice("ClaimNotMoved", f"{problem}; {outlook}", grant.claim))
        self._show_rests()

    def _show_rests(self) -> None:
        """In the node's state, since the offer and the evictions depend on who can move."""
        state, now = self._state, self._clock.monotonic()
        self._rested_at = {uid: at for uid, at in self._rested_at.items() if at > now and uid in state.grants}
        self._failures = Counter({uid: n for uid, n in self._failures.items() if uid in state.grants})
        stuck = frozenset(uid for uid, number in self._failures.items() if number >= _MOST_FAILURES)
        state = replace(state, resting=frozenset(self._rested_at), stuck=stuck)
        self._store.commit(self._store.state.having(state))


def _inputs(node: NodeState) -> tuple[object, ...]:
    state = CpuState.of(node)
    return state.grants, state.offer, state.unread, node.faults, node.sees_cgroups
