"""The agent's answers to the kubelet."""

import asyncio
import secrets
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from weakref import WeakValueDictionary

import structlog

from pinfold.agent.auditor import Auditor
from pinfold.agent.keeper import Keeper
from pinfold.agent.metrics import Metrics, counted
from pinfold.cpu.delivery import prepared_devices
from pinfold.cpu.grant import CpusTakenError
from pinfold.host.ledger import LedgerFiles
from pinfold.kube.claims import fetch_claim
from pinfold.kube.client import ApiError, Client
from pinfold.model.claim import Claim, ClaimRef, PreparedDevice
from pinfold.model.device import CPU_DRIVER, DeviceHealth
from pinfold.model.errors import ClaimError, PinfoldError
from pinfold.node import events
from pinfold.node.effects import Effect, Erase, Store

log = structlog.get_logger()

# Long enough for a runtime to restart, and well inside the kubelet's 45 s.
RUNTIME_WAIT_SECONDS = 10.0


class ClaimService:
    def __init__(
        self,
        keeper: Keeper,
        files: LedgerFiles,
        client: Client,
        auditor: Auditor,
        runtime_problem: Callable[[], str | None],
        metrics: Metrics,
    ) -> None:
        self._metrics = metrics
        self._keeper = keeper
        self._files = files
        self._client = client
        self._auditor = auditor
        self._runtime_problem = runtime_problem
        # One thread keeps writes in order, even those of calls that were cancelled.
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="ledger")
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def prepare(self, claim: ClaimRef) -> Sequence[PreparedDevice]:
        # Taken before the claim is read, so that a slow prepare cannot finish after its unprepare.
        async with self._lock(claim.uid):
            try:
                with counted(self._metrics.prepares, self._metrics.prepare_seconds):
                    await self._prepare(claim)
            except PinfoldError as error:
                log.warning("claim refused", claim=str(claim), cause=str(error))
                raise
            grant = self._keeper.state.ledger.grants[claim.uid]
        log.info("prepared", claim=str(claim), uid=claim.uid, cpus=str(grant.cpus))
        return prepared_devices(grant)

    async def unprepare(self, claim: ClaimRef) -> None:
        async with self._lock(claim.uid):
            with counted(self._metrics.unprepares):
                await self._apply(events.Unprepare(claim))
        log.info("released", claim=str(claim), uid=claim.uid, shared=str(self._keeper.state.pool))

    async def watch_health(self) -> AsyncIterator[Sequence[DeviceHealth]]:
        state = self._keeper.state
        yield [DeviceHealth(state.name, device.name) for device in state.offer.devices]
        await asyncio.Event().wait()

    async def adopt(self, claim: Claim) -> None:
        """Give a nameless grant its claim."""
        async with self._lock(claim.ref.uid):
            grant = self._keeper.state.ledger.grants.get(claim.ref.uid)
            if grant is not None and grant.anonymous:
                await self._book(claim)
                log.info("adopted", claim=str(claim.ref), uid=claim.ref.uid, cpus=str(grant.cpus))

    async def release_unowned(self, uid: str) -> None:
        """Free a nameless grant whose claim no pod of this node names, once nothing runs on it."""
        async with self._lock(uid):
            grant = self._keeper.state.ledger.grants.get(uid)
            if grant is not None and grant.anonymous and self._is_idle(uid):
                await self._apply(events.Unprepare(grant.claim))
                log.info("dropped a stale CDI spec", uid=uid, cpus=str(grant.cpus))

    async def release_abandoned(self, uids: Iterable[str]) -> None:
        """Free those of the grants whose claim is gone: the kubelet can forget to unprepare."""
        for uid in uids:
            lock = self._lock(uid)
            if not lock.locked():
                try:
                    async with lock:
                        await self._release_if_abandoned(uid)
                except PinfoldError as error:
                    log.warning("cannot tell whether a claim is abandoned", uid=uid, error=str(error))

    async def _release_if_abandoned(self, uid: str) -> None:
        grant = self._keeper.state.ledger.grants.get(uid)
        if grant is None or grant.anonymous or not self._is_idle(uid):
            return
        claim = await fetch_claim(self._client, grant.claim, CPU_DRIVER)
        # Allocated here anew, it may serve another pod on the old grant, with no new prepare call.
        is_here = claim is not None and any(
            result.pool == self._keeper.state.name for result in claim.results
        )
        if not is_here and self._is_idle(uid):
            await self._apply(events.Unprepare(grant.claim))
            log.info("released an abandoned claim", claim=str(grant.claim), cpus=str(grant.cpus))

    async def _prepare(self, ref: ClaimRef) -> None:
        await self._require_runtime()
        held = self._keeper.state.ledger.grants.get(ref.uid)
        try:
            claim = await fetch_claim(self._client, ref, CPU_DRIVER)
        except ApiError as error:
            if held is None or held.anonymous:
                raise ClaimError(f"cannot read claim {ref}: {error}; the kubelet will try again") from error
            await self._carry_out(Store(held))
            return
        if claim is None:
            raise ClaimError(f"claim {ref} was deleted or replaced; recreate the pod")
        try:
            await self._book(claim)
        except CpusTakenError as error:
            await self.release_abandoned(error.holder_uids)
            await self._book(claim)

    async def _book(self, claim: Claim) -> None:
        uid = claim.ref.uid
        is_new = uid not in self._keeper.state.ledger.grants
        effects = self._keeper.feed(events.Prepare(claim, secrets.token_hex()))
        try:
            for effect in effects:
                await self._carry_out(effect)
        except ClaimError:
            if is_new:
                await self._apply(events.Unprepare(claim.ref))
            raise
        if (grant := self._keeper.state.ledger.grants.get(uid)) is None:
            await self._book(claim)  # That only erased the grant of an earlier allocation.
        elif is_new:
            self._metrics.claim_cpus.observe(len(grant.cpus))

    async def _apply(self, event: events.Event) -> None:
        for effect in self._keeper.feed(event):
            await self._carry_out(effect)

    async def _carry_out(self, effect: Effect) -> None:
        loop = asyncio.get_running_loop()
        try:
            match effect:
                case Store(grant):
                    await loop.run_in_executor(self._thread, self._files.store, grant)
                case Erase(claim):
                    await loop.run_in_executor(self._thread, self._files.erase, claim)
                    self._keeper.feed(events.Erased(claim.uid))
        except OSError as error:
            raise ClaimError(
                f"cannot write the claim's files: {error}; make their directory writable, with room to spare"
            ) from error
        self._auditor.soon()

    async def _require_runtime(self) -> None:
        try:
            async with asyncio.timeout(RUNTIME_WAIT_SECONDS):
                await self._keeper.in_sync.wait()
        except TimeoutError:
            raise ClaimError(f"this node cannot pin containers: {self._runtime_problem()}") from None

    def _is_idle(self, uid: str) -> bool:
        idle = self._keeper.state.idle_grants()
        return self._keeper.in_sync.is_set() and any(grant.claim.uid == uid for grant in idle)

    def _lock(self, uid: str) -> asyncio.Lock:
        return self._locks.setdefault(uid, asyncio.Lock())
