"""Decides when one driver's grant may end: at the kubelet's call, or because its claim is gone."""

import asyncio
from collections.abc import Callable, Collection, Iterable
from typing import Any

import structlog

from pinfold.agent.held_grants import HeldGrants
from pinfold.core import claims
from pinfold.core.resource import Resource
from pinfold.core.state import NodeState
from pinfold.daemon.store import Store
from pinfold.environment import Environment
from pinfold.kube.claims import fetch_claim
from pinfold.kube.client import ApiError
from pinfold.model.claim import ClaimRef
from pinfold.model.errors import ClaimError, PinfoldError
from pinfold.model.notice import Notice

log = structlog.get_logger()

# Long enough for a runtime to restart, and well inside the kubelet's 45 s.
_RUNTIME_WAIT_SECONDS = 10.0
_TIDY_SECONDS = 30.0


async def runtime_is_heard(store: Store[NodeState]) -> bool:
    return await store.until(lambda node: node.in_sync, _RUNTIME_WAIT_SECONDS)


class Releaser:
    def __init__(
        self,
        resource: Resource[Any, Any, Any],
        env: Environment,
        store: Store[NodeState],
        held: HeldGrants[Any],
    ) -> None:
        assert resource.driver
        self._driver = resource.driver
        self._resource = resource
        self._client, self._clock = env.client, env.clock
        self._store = store
        self._held = held
        self._making_room: set[str] = set()  # The claims that hold their lock and wait for others'.

    async def unprepare(self, claim: ClaimRef) -> None:
        async with self._held.lock(claim.uid):
            if grant := self._held.named(claim.uid):
                await self._require_ended(claim, self._resource.presented_as(grant))
            await self._held.release(claim)

    async def make_room(self, uid: str, holder_uids: Iterable[str]) -> None:
        """For a claim whose lock the caller holds: free those in its way that are abandoned."""
        self._making_room.add(uid)
        try:
            await self._release_abandoned(holder_uids)
        finally:
            self._making_room.remove(uid)

    async def release_idle(self, uid: str, *, only_if: Callable[[], bool]) -> bool:
        async with self._held.lock(uid):
            if is_due := self._held.is_idle(uid) and only_if():
                await self._held.release(self._resource.grants(self._store.state)[uid].claim)
            return is_due

    async def keep_tidy(self) -> None:
        while True:
            await self._store.until(lambda node: node.in_sync)
            await self._release_abandoned(claims.idle_uids(self._store.state, self._resource))
            await asyncio.sleep(self._clock.until_beat(_TIDY_SECONDS))

    async def _require_ended(self, ref: ClaimRef, presented_as: Collection[str]) -> None:
        """A kubelet that is refused keeps its own record, which it needs to restart a container."""
        is_known = await runtime_is_heard(self._store)
        if is_known and not claims.live_pods(self._store.state, presented_as):
            return
        try:
            claim = await fetch_claim(self._client, ref, self._driver)
        except ApiError as error:
            raise ClaimError(
                f"cannot tell whether claim {ref} has ended: {error}; the kubelet will try again"
            ) from error
        node = self._store.state
        if claim is None or not claims.is_allocated_here(node, claim):
            return
        if not is_known:
            if len(claim.pod_uids) > 1:
                raise ClaimError(f"cannot tell whether a pod still uses claim {ref}: {node.runtime_problem}")
        elif pod := claims.remaining_user(claim, claims.live_pods(node, presented_as)):
            message = (
                f"pod {pod.name} still uses the claim, so the kubelet may not release it. A deleted pod that "
                "names the claim and never started stays Terminating until then; delete that one with --force"
            )
            self._store.notify(Notice("ClaimStillUsed", message, ref))
            raise ClaimError(message)

    async def _release_abandoned(self, uids: Iterable[str]) -> None:
        """Free those of the grants whose claim is gone: the kubelet can forget to unprepare."""
        for uid in uids:
            if uid in self._making_room:  # It may be waiting for the caller's claim.
                continue
            try:
                async with self._held.lock(uid):
                    await self._release_if_abandoned(uid)
            except PinfoldError as error:
                log.warning("cannot tell whether a claim is abandoned", uid=uid, error=str(error))

    async def _release_if_abandoned(self, uid: str) -> None:
        if (grant := self._held.named(uid)) is None or not self._held.is_idle(uid):
            return
        claim = await fetch_claim(self._client, grant.claim, self._driver)
        # Allocated here anew, it may serve another pod on the old grant, with no new prepare call.
        if not claims.is_allocated_here(self._store.state, claim) and self._held.is_idle(uid):
            await self._held.release(grant.claim)
            log.info("released an abandoned claim", driver=self._driver, claim=str(grant.claim))
