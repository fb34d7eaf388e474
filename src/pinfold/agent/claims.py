"""The kubelet's calls, for any driver: a claim is allocated, put in force and stored, and later released."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable, Iterator, Sequence
from typing import Any, Generic

import structlog

from pinfold.agent.held_grants import HeldGrants
from pinfold.agent.metrics import Metrics
from pinfold.agent.releaser import Releaser, runtime_is_heard
from pinfold.alignment.aligner import Aligner
from pinfold.core import claims
from pinfold.core.resource import Resource
from pinfold.core.state import GrantT, NodeState
from pinfold.daemon.backoff import Backoff
from pinfold.daemon.signal import Signal
from pinfold.daemon.store import Store
from pinfold.environment import Environment
from pinfold.handback.refusals import Refusals
from pinfold.host.metadata import MetadataFiles
from pinfold.kube.claims import fetch_claim
from pinfold.kube.client import ApiError
from pinfold.model.claim import Claim, ClaimRef, PreparedDevice
from pinfold.model.device import DeviceHealth
from pinfold.model.errors import (
    ClaimError,
    InvalidClaimError,
    PinfoldError,
    TransientError,
    UndeliverableError,
)
from pinfold.slices.metadata import with_metadata

log = structlog.get_logger()

# The kubelet's next try is a minute away, so one call tries for this long before the pod is handed back.
_PATIENCE_SECONDS = 2.0
_SUCCESSION_SECONDS = 10.0  # Instead, while a claim that is in the way has lost its allocation.
_FIRST_RETRY_SECONDS, _LONGEST_RETRY_SECONDS = 0.1, 1.0


class ClaimService(Generic[GrantT]):
    """Calls for one claim run one at a time."""

    def __init__(
        self,
        resource: Resource[GrantT, Any, Any],
        env: Environment,
        store: Store[NodeState],
        changed: Signal,
        metadata: MetadataFiles,
        metrics: Metrics,
        refusals: Refusals,
        aligner: Aligner,
    ) -> None:
        assert resource.driver
        self.driver = resource.driver
        self.changed = changed  # Sent whenever a grant, or what is said of it, may have changed.
        self.is_health_watched = False
        self.aligner = aligner
        self._resource = resource
        self._env = env
        self._store = store
        self._metrics = metrics
        self._refusals = refusals
        held = self._held = HeldGrants(resource, store, metadata, env.thread("ledger"))
        releaser = self._releaser = Releaser(resource, env, store, held)
        # What the agent's loops use of these two.
        self.held_uids, self.described, self.described_anew = held.uids, held.described, held.described_anew
        self.restore_files, self.refresh_metadata = held.restore_files, held.refresh_metadata
        self.remove_stray_metadata = held.remove_stray_metadata
        self.release_idle, self.keep_tidy = releaser.release_idle, releaser.keep_tidy
        metrics.add_driver(self.driver, lambda: sum(bool(self.shortfall(uid)) for uid in self.held_uids()))

    def shortfall(self, uid: str) -> str | None:
        """Where the kernel disagrees with a grant. Empty if it agrees, and None until it has been asked."""
        return self._store.state.shortfalls.get(self._resource.name, {}).get(uid)

    async def watch_health(self) -> AsyncIterator[Sequence[DeviceHealth]]:
        self.is_health_watched = True
        told = None
        async for _ in self.changed.follow():
            if (health := self._resource.health(self._store.state)) != told:
                yield (told := health)

    async def prepare(self, claim: ClaimRef) -> Sequence[PreparedDevice]:
        with self._counted("prepare"):
            # Taken before the claim is read, so that a slow prepare cannot finish after its unprepare.
            async with self._held.lock(claim.uid):
                try:
                    grant = await self._prepare_or_hand_back(claim)
                except PinfoldError as error:
                    log.warning("claim refused", driver=self.driver, claim=str(claim), cause=str(error))
                    if claim.uid not in self.held_uids():
                        with contextlib.suppress(ClaimError):  # What stops the writing may stop this too.
                            await self._held.remove_metadata(claim)
                    raise
        summary = self._resource.summary(self._store.state, grant)
        log.info("prepared", driver=self.driver, claim=str(grant.claim), uid=grant.claim.uid, **summary)
        return with_metadata(self.driver, claim.uid, self._resource.prepared(grant))

    async def book(self, claim: Claim, *, only_if: Callable[[], Coroutine[None, None, bool]]) -> bool:
        async with self._held.lock(claim.ref.uid):
            if is_wanted := await only_if():
                await self._book(claim)
            return is_wanted

    async def amend(self, uid: str, change: Callable[[GrantT], GrantT], *, gives_up: bool) -> None:
        async with self._held.lock(uid):
            if (held := self._held.named(uid)) is None:
                return
            grant = change(held)
            if gives_up:
                await self._held.write_files(grant)
            self._store.commit(*claims.book(self._store.state, self._resource, grant))
            if not gives_up:
                await self._held.write_files(grant)

    async def _prepare_or_hand_back(self, ref: ClaimRef) -> GrantT:
        clock, backoff = self._env.clock, Backoff(_FIRST_RETRY_SECONDS, _LONGEST_RETRY_SECONDS)
        try:
            return await self._prepare(ref)
        except UndeliverableError as error:
            refusal = error
        leaving = await self._leaving(refusal.holder_uids)
        deadline = clock.monotonic() + (_SUCCESSION_SECONDS if leaving else _PATIENCE_SECONDS)
        # By the clock, since the kernel does not announce free pages.
        while (left := deadline - clock.monotonic()) > 0:
            await asyncio.sleep(min(backoff.next(), max(left, _FIRST_RETRY_SECONDS)))
            try:
                return await self._prepare(ref)
            except UndeliverableError as error:
                refusal = error
        if await self._refusals.mark(ref, refusal, leaving):
            raise ClaimError(f"{refusal}. Pinfold's controller hands the pod back, to be placed again")
        raise ClaimError(f"{refusal}. The kubelet will try again; recreate the pod to try another place")

    async def _leaving(self, uids: Iterable[str]) -> set[str]:
        """Those that the scheduler takes for gone, as when their pod was deleted by force."""

        async def is_leaving(ref: ClaimRef) -> bool:
            try:
                claim = await fetch_claim(self._env.client, ref, self.driver)
            except ApiError:
                return False
            return not claims.is_allocated_here(self._store.state, claim)

        refs = [grant.claim for uid in uids if (grant := self._held.named(uid))]
        verdicts = await asyncio.gather(*map(is_leaving, refs))
        return {ref.uid for ref, verdict in zip(refs, verdicts, strict=True) if verdict}

    async def _prepare(self, ref: ClaimRef) -> GrantT:
        if not await runtime_is_heard(self._store):
            raise ClaimError(f"this node cannot pin containers: {self._store.state.runtime_problem}")
        try:
            claim = await self._fetch(ref)
        except ApiError as error:
            if (held := self._held.named(ref.uid)) is None:
                raise ClaimError(f"cannot read claim {ref}: {error}; the kubelet will try again") from error
            return await self._fulfil(held, is_new=False)
        if claim is None:
            raise ClaimError(f"claim {ref} was deleted or replaced; recreate the pod")
        try:
            return await self._book(claim)
        except UndeliverableError as error:
            if not error.holder_uids:
                raise
            await self._releaser.make_room(ref.uid, error.holder_uids)
            return await self._book(claim)

    async def _fetch(self, ref: ClaimRef) -> Claim | None:
        """Outlasts a hiccup of the API server, unless the claim is held and can do without it."""
        clock, backoff = self._env.clock, Backoff(_FIRST_RETRY_SECONDS, _LONGEST_RETRY_SECONDS)
        deadline = clock.monotonic() + _PATIENCE_SECONDS
        while True:
            try:
                return await fetch_claim(self._env.client, ref, self.driver)
            except ApiError as error:
                may_pass = error.status >= 500 or isinstance(error.__cause__, OSError)
                left = deadline - clock.monotonic()
                if not may_pass or error.retry_after or self._held.named(ref.uid) or left <= 0:
                    raise
            await asyncio.sleep(min(backoff.next(), max(left, _FIRST_RETRY_SECONDS)))

    async def _book(self, claim: Claim) -> GrantT:
        resource, store = self._resource, self._store
        grant = None
        if (held := resource.grants(store.state).get(claim.ref.uid)) is not None:
            grant = resource.renew(store.state, held, claim, self._env.token())
            if grant is None and not self._held.is_idle(claim.ref.uid):
                raise ClaimError(
                    f"the claim was allocated anew while a container still uses its {resource.noun}; "
                    "the pod starts when that container has ended"
                )
            if grant is None:
                await self._held.erase(claim.ref)
        is_new = grant is None
        if grant is None:
            with _undeliverable(claims.is_allocated_here(store.state, claim)):
                aim = await self.aligner.aim(claim)
                claim = await resource.complete(aim.claim)
                grant = resource.allocate(store.state, claim, self._env.token())
                self.aligner.accept(aim, grant)
        store.commit(*claims.book(store.state, resource, grant), quietly=True)
        return await self._fulfil(grant, is_new=is_new)

    async def _fulfil(self, grant: GrantT, *, is_new: bool) -> GrantT:
        """Of a grant that is booked. After a ClaimError nothing new stays."""
        try:
            with _undeliverable(is_new):
                await self._resource.deliver(grant, is_new=is_new)
        except BaseException:  # Also when the kubelet gives up: a repeated call must check again.
            if is_new:
                self._store.commit(claims.erase(self._store.state, self._resource, grant.claim.uid))
            raise
        try:
            await self._held.write_files(grant)
        except ClaimError:
            if is_new:
                with contextlib.suppress(ClaimError):  # What stops the writing may stop the removal too.
                    await self._held.erase(grant.claim)
                if not self._resource.is_held_by_leftovers:
                    self._store.commit(claims.erase(self._store.state, self._resource, grant.claim.uid))
            raise
        await self._resource.confirm(grant, is_new=is_new)
        return grant

    async def unprepare(self, claim: ClaimRef) -> None:
        with self._counted("unprepare"):
            await self._releaser.unprepare(claim)
        log.info("released", driver=self.driver, claim=str(claim), uid=claim.uid)

    @contextlib.contextmanager
    def _counted(self, call: str) -> Iterator[None]:
        began, result = self._env.clock.monotonic(), "error"
        try:
            yield
            result = "success"
        finally:
            self._metrics.calls[call].labels(self.driver, result).inc()
            self._resource.count_call(call, result, self._env.clock.monotonic() - began)


@contextlib.contextmanager
def _undeliverable(applies: bool) -> Iterator[None]:
    """Another place may cure whatever a resource refuses, unless it says otherwise."""
    try:
        yield
    except ClaimError as error:
        if not applies or isinstance(error, InvalidClaimError | TransientError | UndeliverableError):
            raise
        raise UndeliverableError(str(error)) from error
