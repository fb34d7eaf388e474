"""The kubelet's calls, for any driver: a claim is allocated, put in force and stored, and later released."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Collection, Coroutine, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, Generic
from weakref import WeakValueDictionary

import structlog

from pinfold.agent.metrics import Metrics
from pinfold.alignment.aligner import Aligner
from pinfold.core import claims
from pinfold.core.resource import Resource
from pinfold.core.state import GrantT, NodeState
from pinfold.daemon.backoff import Backoff
from pinfold.daemon.clock import seconds_to_beat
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
from pinfold.model.granted import Granted
from pinfold.model.notice import Notice
from pinfold.slices.metadata import with_metadata

log = structlog.get_logger()

# Long enough for a runtime to restart, and well inside the kubelet's 45 s.
_RUNTIME_WAIT_SECONDS = 10.0
_TIDY_SECONDS = 30.0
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
        self.described: dict[str, Granted] = {}  # By claim UID: what its metadata says.
        self.described_anew = Signal()
        self.is_health_watched = False
        self.aligner = aligner
        self._resource = resource
        self._env = env
        self._store = store
        self._metadata = metadata
        self._metrics = metrics
        self._refusals = refusals
        # One thread keeps writes in order, even those of calls that were cancelled.
        self._thread = env.thread("ledger")
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._making_room: set[str] = set()  # The claims that hold their lock and wait for others'.
        metrics.add_driver(self.driver, lambda: sum(bool(self.shortfall(uid)) for uid in self.held_uids()))

    def held_uids(self) -> Collection[str]:
        return self._resource.grants(self._store.state).keys()

    def shortfall(self, uid: str) -> str | None:
        """Where the kernel disagrees with a grant. Empty if it agrees, and None until it has been asked."""
        return self._store.state.shortfalls.get(self._resource.name, {}).get(uid)

    async def watch_health(self) -> AsyncIterator[Sequence[DeviceHealth]]:
        self.is_health_watched = True
        told = None
        async for _ in self.changed.follow():
            if (health := self._resource.health(self._store.state)) != told:
                yield (told := health)

    # Preparing

    async def prepare(self, claim: ClaimRef) -> Sequence[PreparedDevice]:
        with self._counted("prepare"):
            # Taken before the claim is read, so that a slow prepare cannot finish after its unprepare.
            async with self._lock(claim.uid):
                try:
                    grant = await self._prepare_or_hand_back(claim)
                except PinfoldError as error:
                    log.warning("claim refused", driver=self.driver, claim=str(claim), cause=str(error))
                    if claim.uid not in self.held_uids():
                        with contextlib.suppress(ClaimError):  # What stops the writing may stop this too.
                            await self._write(partial(self._metadata.remove, claim))
                    raise
        summary = self._resource.summary(self._store.state, grant)
        log.info("prepared", driver=self.driver, claim=str(grant.claim), uid=claim.uid, **summary)
        return with_metadata(self.driver, claim.uid, self._resource.prepared(grant))

    async def book(self, claim: Claim, *, only_if: Callable[[], Coroutine[None, None, bool]]) -> bool:
        async with self._lock(claim.ref.uid):
            if is_wanted := await only_if():
                await self._book(claim)
            return is_wanted

    async def amend(self, uid: str, change: Callable[[GrantT], GrantT], *, gives_up: bool) -> None:
        async with self._lock(uid):
            if (held := self._named(uid)) is None:
                return
            grant = change(held)
            if gives_up:
                await self._write_files(grant)
            self._store.commit(*claims.book(self._store.state, self._resource, grant))
            if not gives_up:
                await self._write_files(grant)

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

        refs = [grant.claim for uid in uids if (grant := self._named(uid))]
        verdicts = await asyncio.gather(*map(is_leaving, refs))
        return {ref.uid for ref, verdict in zip(refs, verdicts, strict=True) if verdict}

    async def _prepare(self, ref: ClaimRef) -> GrantT:
        if not await self._runtime_is_heard():
            raise ClaimError(f"this node cannot pin containers: {self._store.state.runtime_problem}")
        try:
            claim = await fetch_claim(self._env.client, ref, self.driver)
        except ApiError as error:
            if (held := self._named(ref.uid)) is None:
                raise ClaimError(f"cannot read claim {ref}: {error}; the kubelet will try again") from error
            return await self._fulfil(held, is_new=False)
        if claim is None:
            raise ClaimError(f"claim {ref} was deleted or replaced; recreate the pod")
        try:
            return await self._book(claim)
        except UndeliverableError as error:
            if not error.holder_uids:
                raise
            self._making_room.add(ref.uid)
            try:
                await self._release_abandoned(error.holder_uids)
            finally:
                self._making_room.remove(ref.uid)
            return await self._book(claim)

    async def _book(self, claim: Claim) -> GrantT:
        resource, store = self._resource, self._store
        grant = None
        if (held := resource.grants(store.state).get(claim.ref.uid)) is not None:
            grant = resource.renew(store.state, held, claim, self._env.token())
            if grant is None and not self._is_idle(claim.ref.uid):
                raise ClaimError(
                    f"the claim was allocated anew while a container still uses its {resource.noun}; "
                    "the pod starts when that container has ended"
                )
            if grant is None:
                await self._erase_grant(claim.ref)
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
            await self._write_files(grant)
        except ClaimError:
            if is_new:
                with contextlib.suppress(ClaimError):  # What stops the writing may stop the removal too.
                    await self._erase_grant(grant.claim)
                if not self._resource.is_held_by_leftovers:
                    self._store.commit(claims.erase(self._store.state, self._resource, grant.claim.uid))
            raise
        await self._resource.confirm(grant, is_new=is_new)
        return grant

    # Releasing

    async def unprepare(self, claim: ClaimRef) -> None:
        with self._counted("unprepare"):
            async with self._lock(claim.uid):
                if grant := self._named(claim.uid):
                    await self._require_ended(claim, self._resource.presented_as(grant))
                await self._release(claim)
        log.info("released", driver=self.driver, claim=str(claim), uid=claim.uid)

    async def release_idle(self, uid: str, *, only_if: Callable[[], bool]) -> bool:
        async with self._lock(uid):
            if is_due := self._is_idle(uid) and only_if():
                await self._release(self._resource.grants(self._store.state)[uid].claim)
            return is_due

    async def keep_tidy(self) -> None:
        while True:
            await self._store.until(lambda node: node.in_sync)
            await self._release_abandoned(claims.idle_uids(self._store.state, self._resource))
            await asyncio.sleep(seconds_to_beat(self._env.clock.monotonic(), _TIDY_SECONDS))

    async def _require_ended(self, ref: ClaimRef, presented_as: Collection[str]) -> None:
        """A kubelet that is refused keeps its own record, which it needs to restart a container."""
        is_known = await self._runtime_is_heard()
        if is_known and not claims.live_pods(self._store.state, presented_as):
            return
        try:
            claim = await fetch_claim(self._env.client, ref, self.driver)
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
                async with self._lock(uid):
                    await self._release_if_abandoned(uid)
            except PinfoldError as error:
                log.warning("cannot tell whether a claim is abandoned", uid=uid, error=str(error))

    async def _release_if_abandoned(self, uid: str) -> None:
        if (grant := self._named(uid)) is None or not self._is_idle(uid):
            return
        claim = await fetch_claim(self._env.client, grant.claim, self.driver)
        # Allocated here anew, it may serve another pod on the old grant, with no new prepare call.
        if not claims.is_allocated_here(self._store.state, claim) and self._is_idle(uid):
            await self._release(grant.claim)
            log.info("released an abandoned claim", driver=self.driver, claim=str(grant.claim))

    async def _release(self, claim: ClaimRef) -> None:
        """Ends even if the caller gives up, or the claim would stay booked with its files gone."""

        async def erase() -> None:
            await self._write(partial(self._metadata.remove, claim))
            await self._erase_grant(claim)
            self.described.pop(claim.uid, None)

        erasing = asyncio.create_task(erase())
        try:
            await asyncio.shield(erasing)
        except asyncio.CancelledError:
            # Still under the caller's lock. A call whose deadline ends is cancelled twice.
            while not erasing.done():
                with contextlib.suppress(asyncio.CancelledError, ClaimError):
                    await asyncio.shield(erasing)
            raise

    async def _erase_grant(self, claim: ClaimRef) -> None:
        """Only once its record and CDI spec are gone is the resource free."""
        await self._write(partial(self._resource.records.erase, claim))
        self._store.commit(claims.erase(self._store.state, self._resource, claim.uid))

    # Keeping the files

    async def restore_files(self) -> list[ClaimError]:
        """Write again what another program has removed or damaged. Gives the failures."""
        problems = []
        for uid in list(self.described):
            async with self._lock(uid):
                try:
                    if grant := self._named(uid):
                        await self._write_files(grant)
                except ClaimError as error:
                    problems.append(error)
        return problems

    async def refresh_metadata(self) -> list[tuple[ClaimRef, str]]:
        """Gives the claims for which it failed, and why."""
        problems = []
        for uid in sorted({*self.held_uids(), *self.described}):
            await asyncio.sleep(0)  # Hooks must not wait for all claims.
            grant = self._named(uid)
            if (grant and self._resource.status(self._store.state, grant)) == self.described.get(uid):
                continue
            async with self._lock(uid):
                if (grant := self._named(uid)) is None:
                    self.described.pop(uid, None)
                    continue
                try:
                    await self._write_files(grant, with_record=False)
                except ClaimError as error:
                    problem = f"the device metadata in its containers is out of date: {error}"
                    problems.append((grant.claim, problem))
        return problems

    async def remove_stray_metadata(self) -> None:
        with contextlib.suppress(ClaimError):  # Such files harm nobody.
            await self._write(partial(self._metadata.keep_only, set(self.held_uids())))

    async def _write_files(self, grant: GrantT, *, with_record: bool = True) -> None:
        granted = self._resource.status(self._store.state, grant)

        def write() -> None:  # In one call, as each turn of the thread costs more than the writing.
            if with_record:
                self._resource.records.store(grant)
            self._metadata.write(granted)

        await self._write(write)
        self.described[grant.claim.uid] = granted
        self.described_anew.send()

    async def _write(self, write: Callable[[], None]) -> None:
        try:
            await asyncio.get_running_loop().run_in_executor(self._thread, write)
        except OSError as error:
            raise ClaimError(
                f"cannot write the claim's files: {error}; make their directory writable, with room to spare"
            ) from error

    def _named(self, uid: str) -> GrantT | None:
        """A grant that was recovered without its record has no name until its claim is found."""
        grant = self._resource.grants(self._store.state).get(uid)
        return grant if grant and grant.claim.name else None

    def _is_idle(self, uid: str) -> bool:
        node = self._store.state
        return node.in_sync and uid in claims.idle_uids(node, self._resource)

    async def _runtime_is_heard(self) -> bool:
        return await self._store.until(lambda node: node.in_sync, _RUNTIME_WAIT_SECONDS)

    def _lock(self, uid: str) -> asyncio.Lock:
        return self._locks.setdefault(uid, asyncio.Lock())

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
