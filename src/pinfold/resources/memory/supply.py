"""The memory that this node has to offer, as it changes."""

import asyncio
import contextlib
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TypeVar

import structlog

from pinfold.core.state import NodeState
from pinfold.daemon.store import Store
from pinfold.daemon.watches import Watch
from pinfold.environment import Environment
from pinfold.model.cpuset import CpuSet
from pinfold.model.errors import ClaimError, InputError, TransientError
from pinfold.model.memory import MemoryNode, Pool
from pinfold.model.notice import Notice
from pinfold.resources.memory.hugepages import HugepagePools
from pinfold.resources.memory.hugetlb import Hugetlb
from pinfold.resources.memory.rules.free_pages import (
    FreePages,
    PageUse,
    Promise,
    lasting_pages,
    require_free_pages,
)
from pinfold.resources.memory.rules.offer import Supply, check_config, settle, supplies
from pinfold.resources.memory.rules.state import MemoryState

log = structlog.get_logger()

_READ_SECONDS = 5.0

_Result = TypeVar("_Result")


class MemorySupply:
    def __init__(
        self, env: Environment, store: Store[NodeState], pools: HugepagePools, hugetlb: Hugetlb
    ) -> None:
        self._env = env
        self._store = store
        self._pools = pools
        self._hugetlb = hugetlb
        self._can_limit = hugetlb.usable
        self._can_grow = pools.writable
        # One thread, so that no reading falls between a pool's growth and its record.
        self._thread = env.thread("hugepages")
        self._nodes = pools.nodes()
        check_config(self._nodes, self.state.config)
        found = self._supplies(self._nodes)
        self._commit(replace(self.state, supplies=found, everywhere=pools.reader.pods_mems()))

    @property
    def state(self) -> MemoryState:
        return MemoryState.of(self._store.state)

    def withhold(self, stranded: Mapping[Pool, int]) -> None:
        """Offer less on demand by these pages."""
        self._commit(replace(self.state, stranded=dict(stranded)))

    def set_ceiling(self, pool: Pool, size: int | None) -> None:
        """Offer no more on demand than these bytes. None ends that."""
        others = {other: ceiling for other, ceiling in self.state.ceilings.items() if other != pool}
        self._commit(replace(self.state, ceilings=others if size is None else {**others, pool: size}))

    def _commit(self, state: MemoryState) -> None:
        self._store.commit(self._store.state.having(state))

    async def run(self) -> None:
        with self._env.watches.watch("supply") as watch:
            await self._follow(watch)

    async def _follow(self, watch: Watch) -> None:
        before, reader = self._nodes, self._pools.reader
        seen = None
        while True:
            await asyncio.sleep(_READ_SECONDS)
            while seen and watch.is_calm and seen == self._glance(before):  # noqa: ASYNC110
                await asyncio.sleep(self._env.clock.until_beat(_READ_SECONDS))
            await watch.renew(reader.sources())
            reader.machine, seen = self._store.state.machine, None
            glance = self._glance(before) if watch.is_calm else None
            try:
                now, everywhere = await self._in_thread(self._read)
            except ClaimError as error:
                log.warning("cannot read the machine's memory; the offer stays", error=str(error))
                continue
            if now == before:  # Otherwise a second reading is due.
                seen = glance
            if (settled := settle(self._nodes, before, now)) != self._nodes:
                self._commit(replace(self.state, supplies=self._supplies(settled)))
                self._nodes = settled
            self._commit(replace(self.state, everywhere=everywhere))
            before = now

    def _glance(self, nodes: Sequence[MemoryNode]) -> tuple[object, ...] | None:
        """Far cheaper than a reading, which stays the same while this does. None: it cannot tell."""
        with contextlib.suppress(InputError):
            if not self._pools.has_grown:
                return self._store.state.machine, self._pools.reader.glance(nodes)
        return None

    def _read(self) -> tuple[tuple[MemoryNode, ...], CpuSet]:
        return self._pools.nodes(), self._pools.reader.pods_mems()

    async def require_free(self, needed: Promise, others: Collection[Promise]) -> None:
        """Raises ClaimError unless the kernel has these pages beyond those promised to other claims."""
        for size in {pool.page_size for pool in needed.pages}:
            rivals = [one for one in others if any(pool.page_size == size for pool in one.pages)]
            free, grown, uses = await self._in_thread(partial(self._read_pages, size, rivals))
            free = lasting_pages(size, free, grown, [needed, *rivals])
            require_free_pages(size, needed.pages, free, rivals, uses)

    def _read_pages(
        self, size: int, promises: Iterable[Promise]
    ) -> tuple[FreePages, dict[Pool, int], dict[str, PageUse]]:
        # The pods first: a page that is touched in between then counts twice, and the next try is right.
        uses = {}
        for cgroup in filter(None, {promise.cgroup for promise in promises}):
            with contextlib.suppress(FileNotFoundError):  # The pod has ended.
                uses[cgroup] = self._hugetlb.use(cgroup, size)
        return self._pools.reader.free_pages(size), self._pools.grown(), uses

    async def grown(self) -> dict[Pool, int]:
        return await self._in_thread(self._pools.grown)

    async def resize(self, pool: Pool, pages: int) -> int:
        return await self._in_thread(lambda: self._pools.resize(pool, pages))

    async def _in_thread(self, call: Callable[[], _Result]) -> _Result:
        try:
            return await asyncio.get_running_loop().run_in_executor(self._thread, call)
        except (OSError, InputError) as error:
            raise TransientError(f"cannot use the kernel's hugepage pools: {error}") from error

    def _supplies(self, nodes: Sequence[MemoryNode]) -> dict[str, Supply]:
        found = supplies(nodes, self.state.config)
        huge = {name for name, supply in found.items() if supply.pool.page_size}
        growing = {name for name in huge if found[name].on_demand}
        if not self._can_limit and any(found[name].size for name in huge):
            message = (
                "hugepages are not offered, since their limits cannot be set; mount the host's "
                "/sys/fs/cgroup writable into the agent, with the hugetlb controller"
            )
            self._store.notify(Notice("FeatureOff", message))
        elif growing and not self._can_grow:
            message = (
                "hugepages on demand are not offered; mount /sys/devices/system/node writable into the agent"
            )
            self._store.notify(Notice("FeatureOff", message))
        withheld = huge if not self._can_limit else growing if not self._can_grow else set()
        return {name: supply for name, supply in found.items() if name not in withheld}
