"""One driver's grants and their files: the ledger's records, the CDI specs and the device metadata."""

import asyncio
import contextlib
from collections.abc import Callable, Collection
from concurrent.futures import Executor
from functools import partial
from typing import Any, Generic
from weakref import WeakValueDictionary

from pinfold.core import claims
from pinfold.core.resource import Resource
from pinfold.core.state import GrantT, NodeState
from pinfold.daemon.signal import Signal
from pinfold.daemon.store import Store
from pinfold.host.metadata import MetadataFiles
from pinfold.model.claim import ClaimRef
from pinfold.model.errors import ClaimError
from pinfold.model.granted import Granted


class HeldGrants(Generic[GrantT]):
    """Whoever changes one claim holds its `lock`. A failure to write is a ClaimError."""

    def __init__(
        self,
        resource: Resource[GrantT, Any, Any],
        store: Store[NodeState],
        metadata: MetadataFiles,
        thread: Executor,
    ) -> None:
        self.described: dict[str, Granted] = {}  # By claim UID: what its metadata says.
        self.described_anew = Signal()
        self._resource = resource
        self._store = store
        self._metadata = metadata
        self._thread = thread  # One thread keeps writes in order, even those of calls that were cancelled.
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    def lock(self, uid: str) -> asyncio.Lock:
        return self._locks.setdefault(uid, asyncio.Lock())

    def uids(self) -> Collection[str]:
        return self._resource.grants(self._store.state).keys()

    def named(self, uid: str) -> GrantT | None:
        """A grant that was recovered without its record has no name until its claim is found."""
        grant = self._resource.grants(self._store.state).get(uid)
        return grant if grant and grant.claim.name else None

    def is_idle(self, uid: str) -> bool:
        node = self._store.state
        return node.in_sync and uid in claims.idle_uids(node, self._resource)

    # Of one claim

    async def write_files(self, grant: GrantT, *, with_record: bool = True) -> None:
        granted = self._resource.status(self._store.state, grant)

        def write() -> None:  # In one call, as each turn of the thread costs more than the writing.
            if with_record:
                self._resource.records.store(grant)
            self._metadata.write(granted)

        await self._write(write)
        self.described[grant.claim.uid] = granted
        self.described_anew.send()

    async def remove_metadata(self, claim: ClaimRef) -> None:
        await self._write(partial(self._metadata.remove, claim))

    async def release(self, claim: ClaimRef) -> None:
        """Ends even if the caller gives up, or the claim would stay booked with its files gone."""

        def remove() -> None:  # In one call: after a handover the thread would refuse a second.
            self._metadata.remove(claim)
            self._resource.records.erase(claim)

        async def erase() -> None:
            await self._write(remove)
            self._unbook(claim)
            self.described.pop(claim.uid, None)

        erasing = asyncio.create_task(erase())
        try:
            await asyncio.shield(erasing)
        except asyncio.CancelledError:
            # Still under the caller's lock. A call can be cancelled more than once.
            while not erasing.done():
                with contextlib.suppress(asyncio.CancelledError, ClaimError):
                    await asyncio.shield(erasing)
            raise

    async def erase(self, claim: ClaimRef) -> None:
        """Only once its record and CDI spec are gone is the resource free."""
        await self._write(partial(self._resource.records.erase, claim))
        self._unbook(claim)

    def _unbook(self, claim: ClaimRef) -> None:
        self._store.commit(claims.erase(self._store.state, self._resource, claim.uid))

    # Of all claims, each under its lock

    async def restore_files(self) -> list[ClaimError]:
        """Write again what another program has removed or damaged. Gives the failures."""
        problems = []
        for uid in list(self.described):
            async with self.lock(uid):
                try:
                    if grant := self.named(uid):
                        await self.write_files(grant)
                except ClaimError as error:
                    problems.append(error)
        return problems

    async def refresh_metadata(self) -> list[tuple[ClaimRef, str]]:
        """Gives the claims for which it failed, and why."""
        problems = []
        for uid in sorted({*self.uids(), *self.described}):
            await asyncio.sleep(0)  # Hooks must not wait for all claims.
            grant = self.named(uid)
            if (grant and self._resource.status(self._store.state, grant)) == self.described.get(uid):
                continue
            async with self.lock(uid):
                if (grant := self.named(uid)) is None:
                    self.described.pop(uid, None)
                    continue
                try:
                    await self.write_files(grant, with_record=False)
                except ClaimError as error:
                    problem = f"the device metadata in its containers is out of date: {error}"
                    problems.append((grant.claim, problem))
        return problems

    async def remove_stray_metadata(self) -> None:
        with contextlib.suppress(ClaimError):  # Such files harm nobody.
            await self._write(partial(self._metadata.keep_only, set(self.uids())))

    async def _write(self, write: Callable[[], None]) -> None:
        try:
            await asyncio.get_running_loop().run_in_executor(self._thread, write)
        except OSError as error:
            raise ClaimError(
                f"cannot write the claim's files: {error}; make their directory writable, with room to spare"
            ) from error
