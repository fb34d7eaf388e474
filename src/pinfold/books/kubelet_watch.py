"""Keeps `NodeState.kubelet` current."""

import asyncio
import contextlib
import math
from collections.abc import Callable
from dataclasses import replace

import structlog

from pinfold.books.kubelet_record import KubeletRecord
from pinfold.books.rules.kubelet import kubelet_status, reservations, with_amounts, with_config
from pinfold.core.state import NodeState
from pinfold.daemon.backoff import Backoff
from pinfold.daemon.signal import Signal, wait_or_timeout
from pinfold.daemon.store import Store
from pinfold.environment import Environment
from pinfold.kube.client import ApiError, Object
from pinfold.kube.informer import Informer
from pinfold.kubelet.configz import ConfigzRefusedError
from pinfold.model.books import KubeletBooks
from pinfold.model.errors import PinfoldError
from pinfold.model.notice import Notice

log = structlog.get_logger()

_NODES = "/api/v1/nodes"
_LOOK_SECONDS = 1.0
_FIRST_RETRY_SECONDS, _LONGEST_RETRY_SECONDS = 1.0, 600.0


class KubeletWatch:
    def __init__(
        self,
        env: Environment,
        store: Store[NodeState],
        record: KubeletRecord,
        is_up: Callable[[], bool],
        came_or_left: Signal,
    ) -> None:
        """`is_up` tells whether the kubelet is there, and `came_or_left` when to ask.

        Only a restart changes its config.
        """
        self._env, self._store, self._record, self._is_up = env, store, record, is_up
        self._came_or_left = came_or_left
        selector = {"fieldSelector": f"metadata.name={store.state.name}"}
        self._informer = Informer(env.client, _NODES, selector, may_be_forbidden=True, keep=kubelet_status)
        self._saved = store.state.kubelet
        self._fetched: Object | None = None
        self._fetch_at = -math.inf
        self._asked_about: dict[str, int] | None = None
        self._ask_at = math.inf
        self._backoff = Backoff(_FIRST_RETRY_SECONDS, _LONGEST_RETRY_SECONDS)
        self._has_warned = False

    async def run(self) -> None:
        self._asked_about = None  # An earlier run may have lost the answer.
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._informer.run())
            await self._informer.synced.wait()
            await self._follow()

    async def _follow(self) -> None:
        was_up = has_left = False
        has_moved = self._came_or_left.connect()
        self._came_or_left.connect(self._informer.changed)
        while True:
            self._informer.changed.clear()
            has_left |= was_up and has_moved.is_set()
            has_moved.clear()
            if not self._is_up():
                has_left = was_up
            else:
                if has_left:
                    self._asked_about = self._fetched = None
                was_up, has_left = True, False
            await self._update()
            await wait_or_timeout(self._informer.changed, self._pause(was_up and not has_left))

    def _pause(self, is_up: bool) -> float | None:
        """Until something is due that no event will announce."""
        now, books = self._env.clock.monotonic(), self._store.state.kubelet
        due = min(self._ask_at, self._fetch_at if self._informer.absence else math.inf)
        is_unsaved = books is None or (books != self._saved and books.capacity)
        if not is_up or is_unsaved or (self._informer.absence and self._fetched is None):
            due = now
        return None if due == math.inf else max(due - now, self._env.clock.until_beat(_LOOK_SECONDS))

    async def _update(self) -> None:
        if (status := await self._status()) is None:
            return
        known = self._store.state.kubelet
        books = with_amounts(known, status)
        if (reserved := reservations(books)) != self._asked_about:
            self._asked_about, self._ask_at = reserved, -math.inf if reserved else math.inf
            self._backoff.reset()
        # No retry while the kubelet is away: another program could have its port, and would get our token.
        if self._env.clock.monotonic() >= self._ask_at and (self._ask_at == -math.inf or self._is_up()):
            books = await self._ask_kubelet(books, status["port"])
        if books != known:
            self._store.commit(replace(self._store.state, kubelet=books))
        if books != self._saved and books.capacity:
            with contextlib.suppress(OSError):  # A ledger that cannot be written fails each claim by name.
                await asyncio.to_thread(self._record.write, books)
                self._saved = books

    async def _status(self) -> Object | None:
        """None while the API server is away. A Node that cannot be had counts as one without amounts."""
        name, now = self._store.state.name, self._env.clock.monotonic()
        if not self._informer.absence:
            return self._informer.objects.get(name) or kubelet_status({})
        # dra-driver-cpu's account may only get nodes.
        if self._fetched is None or now >= self._fetch_at:
            try:
                self._fetched = kubelet_status(await self._env.client.get(f"{_NODES}/{name}"))
            except ApiError as error:
                if error.status in (403, 404):
                    self._fetched = kubelet_status({})
                else:
                    await asyncio.sleep(error.retry_after)
            self._fetch_at = now + _LONGEST_RETRY_SECONDS
        return self._fetched

    async def _ask_kubelet(self, books: KubeletBooks, port: int) -> KubeletBooks:
        self._ask_at = math.inf
        if not port or self._env.configz is None:
            return books
        try:
            books = with_config(books, await self._env.configz(port))
        except PinfoldError as error:
            is_refused = isinstance(error, ConfigzRefusedError)
            pause = _LONGEST_RETRY_SECONDS if is_refused else self._backoff.next()
            self._ask_at = self._env.clock.monotonic() + pause
            # A kubelet that is just starting needs no warning.
            if pause > 4 * _FIRST_RETRY_SECONDS and not self._has_warned:
                self._has_warned = True
                message = (
                    "the agent knows how much the kubelet reserves, but cannot ask it which CPUs and NUMA "
                    f"nodes: {error}. Or repeat its reservation in reservedCPUs and reservedMemory"
                )
                self._store.notify(Notice("KubeletConfigUnread", message))
        else:
            self._has_warned = False
            log.info("read the kubelet's config", reserved_cpus=str(books.reserved_cpus))
        return books
