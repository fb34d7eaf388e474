"""Keeps the agent's files in place, whatever tidies the host's directories."""

import asyncio
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import structlog

from pinfold.agent.claims import ClaimService
from pinfold.config.programs import AgentConfig
from pinfold.core.state import NodeState
from pinfold.daemon.signal import wait_or_timeout
from pinfold.daemon.store import Store
from pinfold.daemon.watches import Watch
from pinfold.environment import Environment
from pinfold.host.ledger import LOCK_FILE, Ledger, read_files
from pinfold.host.mounts import BindMounts
from pinfold.model.errors import ClaimError, StopError
from pinfold.model.layout import CDI_DIRECTORY, NRI_SOCKET
from pinfold.model.notice import Notice
from pinfold.model.sources import ALL_FILES, Source

log = structlog.get_logger()

_SWEEP_SECONDS = 10.0
_GATHER_SECONDS = 0.1  # Keeps the copy out of the way of the calls that change the ledger.
_WRITING_SECONDS = 1.0  # Some files follow their news, so it gets a second look.
_MOUNT_SECONDS = 1.0
_CALM_MOUNT_SECONDS = 30.0  # No event tells that a directory above a mount's source was renamed.
_SHARED_VENDOR = "dra.k8s.io"  # The name of a CDI spec of ours begins with this, or with its driver.


def restore_ledger(ledger: Ledger, *, with_grants: bool = True) -> Notice | None:
    try:
        names = ledger.restore(with_grants=with_grants)
    except OSError as error:
        return Notice("LedgerDamaged", f"cannot restore the ledger from its copy: {error}")
    message = f"another program removed or damaged {len(names)} file(s) of the ledger; they are restored"
    return Notice("LedgerRestored", message) if names else None


def _is_empty(directory: Path) -> bool:
    try:
        with os.scandir(directory) as entries:
            return next(entries, None) is None
    except OSError:
        return True


class FileGuard:
    def __init__(
        self,
        config: AgentConfig,
        env: Environment,
        store: Store[NodeState],
        services: Sequence[ClaimService[Any]],
        ledger: Ledger,
    ) -> None:
        self._config = config
        self._clock = env.clock
        self._watches = env.watches
        self._store = store
        self._services = services
        self._ledger = ledger
        self._users_changed = store.changes(lambda node: (node.users,))
        self._copied: dict[str, bytes] | None = None
        self._mounts: BindMounts | None = None
        self._sweep_at = env.clock.monotonic() + _SWEEP_SECONDS

    async def keep_files(self) -> None:
        with self._watches.watch("files") as watch:
            await self._keep_files(watch)

    async def _keep_files(self, watch: Watch) -> None:
        changed = self._users_changed.connect()
        for claims in self._services:
            for signal in (claims.changed, claims.described_anew):
                signal.connect(changed)
        checked = None
        while True:
            await asyncio.sleep(_GATHER_SECONDS)
            is_news = changed.is_set()
            changed.clear()
            is_whole = False
            try:
                if (is_lost := self._ledger.is_lost()) or self._clock.monotonic() >= self._sweep_at:
                    self._sweep_at = self._clock.monotonic() + _SWEEP_SECONDS
                    await watch.renew(self._sources())
                    if (found := await asyncio.to_thread(self._read)) != checked or is_lost:
                        await self._restore()
                        # Only what needed no repair is known to be whole.
                        checked = found if found == await asyncio.to_thread(self._read) else None
                    is_whole = found == checked
                await self._update_copy()
            except (OSError, ClaimError) as error:
                message = f"cannot keep the ledger, its copy and the CDI specs whole: {error}"
                self._store.notify(Notice("LedgerDamaged", message))
                is_whole = False
            if is_whole and not is_news and watch.is_calm:
                await self._rest(watch, changed)
                continue
            pause = _WRITING_SECONDS if is_news else self._sweep_at - self._clock.monotonic()
            await wait_or_timeout(changed, pause)

    async def _rest(self, watch: Watch, changed: asyncio.Event) -> None:
        """Leaves out the sweeps that would find nothing."""
        while watch.is_calm and not changed.is_set():
            if self._ledger.is_lost():  # A mount over its directory, or a rename above it, raises no event.
                watch.stirred.set()
                return
            now = self._clock.monotonic()
            self._sweep_at = now + self._clock.until_beat(_SWEEP_SECONDS)
            await wait_or_timeout(changed, self._sweep_at - now)

    async def watch_mounts(self) -> None:
        """Ends the agent, so that the kubelet makes its container anew."""
        host_path = self._config.host_path
        kubelet, nri = host_path(self._config.kubelet_root), host_path(NRI_SOCKET).parent
        plugins = [kubelet / "plugins", *(kubelet / "plugins" / claims.driver for claims in self._services)]
        directories = [host_path(CDI_DIRECTORY), nri, kubelet / "plugins_registry", *plugins]
        # A later run must not take a change for normal.
        self._mounts = self._mounts or BindMounts(directories)
        mounted = self._mounts.mounted
        # The removal of a mount's source raises no event. But it must be emptied first, which does. The
        # ledger's lock stands for the CDI directory, whose other files would wake us in each prepare call.
        ledger = self._ledger.directory
        sources = [Source(str(directory), entries=directory != ledger.parent) for directory in mounted]
        sources.append(Source(str(ledger), (LOCK_FILE,), entries=False))
        with self._watches.watch("mounts", wakes=True) as watch:
            while True:
                await watch.pause(_MOUNT_SECONDS, _CALM_MOUNT_SECONDS)
                await watch.renew(sources)
                if self._ledger.is_lost() or any(map(_is_empty, mounted)):
                    watch.stirred.set()
                for directory in self._mounts.dead():
                    watch.stirred.set()
                    # A connection outlives its socket, and the runtime makes a new one only when it restarts.
                    if directory != nri or not self._store.state.in_sync:
                        raise StopError(
                            f"the host's {directory} was removed or replaced; exiting, so that a new "
                            "container mounts the new directory"
                        )

    def _sources(self) -> Iterator[Source]:
        ledger = self._ledger.directory
        plugins = self._config.host_path(self._config.kubelet_root) / "plugins"
        drivers = [claims.driver for claims in self._services]
        yield Source(str(ledger.parent), (_SHARED_VENDOR, *drivers))
        yield Source(str(ledger), ALL_FILES)
        for top in (plugins / driver / "dra-device-metadata" for driver in drivers):
            yield Source(str(top))
            for depth in ("*/", "*/*/"):
                yield from (Source(str(path)) for path in top.glob(depth))

    def _read(self) -> tuple[object, ...]:
        ledger = self._ledger.directory
        plugins = self._config.host_path(self._config.kubelet_root) / "plugins"
        drivers = [claims.driver for claims in self._services]
        metadata = [sorted(plugins.glob(f"{one}/dra-device-metadata/*/*/metadata.json")) for one in drivers]
        specs = read_files(ledger.parent, (_SHARED_VENDOR, *drivers))
        return self._ledger.is_lost(), read_files(ledger), specs, metadata

    async def _restore(self) -> None:
        if self._ledger.is_lost():
            await asyncio.sleep(_WRITING_SECONDS)  # Whatever wipes it would take the restored files too.
        if notice := await asyncio.to_thread(self._restore_ledger):
            self._store.notify(notice)
        if problems := [problem for claims in self._services for problem in await claims.restore_files()]:
            raise problems[0]

    def _restore_ledger(self) -> Notice | None:
        is_lost = self._ledger.is_lost()
        notice = restore_ledger(
            self._ledger, with_grants=False
        )  # The copy may have one that has ended since.
        if is_lost and not self._ledger.try_lock():
            raise StopError("the ledger's lock was removed, and another agent has taken the node")
        return notice

    async def _update_copy(self) -> None:
        files = {} if self._config.retire else await asyncio.to_thread(read_files, self._ledger.directory)
        # The record of a claim that is still held was removed by someone else.
        held = {f"{claims.driver}_{uid}.json" for claims in self._services for uid in claims.held_uids()}
        files = {name: content for name, content in (self._copied or {}).items() if name in held} | files
        if files == self._copied:
            return
        await asyncio.sleep(_GATHER_SECONDS)  # A folder that was being wiped has lost its lock by then.
        if not self._ledger.is_lost():
            await asyncio.to_thread(self._ledger.update_copy, files)
            self._copied = files
