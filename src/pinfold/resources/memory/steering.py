"""Watches where the machine's memory goes, and decides containers' NUMA nodes. The reconciler sets them."""

import asyncio
import contextlib
import math
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import msgspec

from pinfold.core.state import NodeState
from pinfold.daemon.signal import wait_or_timeout
from pinfold.daemon.store import Store
from pinfold.environment import Environment
from pinfold.host.files import read_record
from pinfold.host.records import VERSION, Header, decode_current
from pinfold.model.cpuset import CpuSet
from pinfold.model.errors import InputError
from pinfold.resources.memory.cgroups import MemoryCgroups
from pinfold.resources.memory.reader import MemoryReader
from pinfold.resources.memory.rules.state import MemoryState, memory_hold
from pinfold.resources.memory.rules.steering import NumaReading, Usage, headroom, is_tight, steered

STEERING_FILE = "steering"  # In the ledger's folder, while any container is on record.
_QUICKEST_SECONDS, _SLOWEST_SECONDS = 0.1, 5.0
_FILLING_SECONDS = 4.0  # In which all CPUs together can touch a whole NUMA node.
_GATHER_SECONDS = 0.5
_STALE_SECONDS = 60.0  # One container can give up what another takes, and the machine's total not move.


class _Record(Header):
    mems: dict[str, str]  # By container id.


class Steering:
    def __init__(
        self,
        env: Environment,
        store: Store[NodeState],
        reader: MemoryReader,
        cgroups: MemoryCgroups,
        ledger: Path,
    ) -> None:
        self._env, self._store, self._reader, self._cgroups = env, store, reader, cgroups
        self._path = ledger / STEERING_FILE
        self._thread = env.thread("steering")
        self._changed = store.changes(_inputs)
        self._usage = Usage()
        self._all_read_at = -math.inf
        self._saved = self._recover()
        state = replace(MemoryState.of(store.state), steered=self._saved)
        store.commit(store.state.having(state))

    async def run(self) -> None:
        changed = self._changed.connect()
        while True:
            await self._store.until(lambda node: node.in_sync)
            is_news = changed.is_set()
            changed.clear()
            if len(MemoryState.of(self._store.state).everywhere) < 2:
                await self._rest(changed)
                continue
            if is_news and self._usage.nodes:  # A new container cannot wait for a reading.
                await self._decide()
            if await self._read() or is_news:
                await self._decide()
            share = headroom(self._store.state, self._usage)
            at_leisure = self._env.clock.until_beat(_SLOWEST_SECONDS)
            pause = at_leisure if share is None else max(share * _FILLING_SECONDS, _QUICKEST_SECONDS)
            await wait_or_timeout(changed, pause)

    async def _rest(self, changed: asyncio.Event) -> None:
        """With one NUMA node the scheduler's own accounts hold, and only native hugepages need counting."""
        self._usage, self._all_read_at = Usage(), -math.inf
        await self._decide()
        await changed.wait()
        await asyncio.sleep(_GATHER_SECONDS)

    async def _decide(self) -> None:
        if not (node := self._store.state).in_sync or self._is_outdated:
            return
        new = steered(node, self._usage)
        await self._save(new.steered)  # First, or a crash could leave a container confined for good.
        node = self._store.state
        state = replace(MemoryState.of(node), steered=new.steered, needed=new.needed, drawn=new.drawn)
        self._store.commit(node.having(replace(state, is_measured=True)))

    @property
    def _is_outdated(self) -> bool:
        """What a container gave back as it ended would look like the host's."""
        return not self._usage.containers.keys() <= self._store.state.containers.keys()

    async def _read(self) -> bool:
        """Whether anything has moved. The containers are read only then, and all of them only if need be."""
        node, now = self._store.state, self._env.clock.monotonic()
        numbers = {supply.node.id for supply in MemoryState.of(node).supplies.values()}
        nodes = self._reader.availability(numbers)
        age = now - self._all_read_at
        if age < _STALE_SECONDS and not self._is_outdated and not _has_moved(self._usage.nodes, nodes):
            return False
        reads_all = age >= _SLOWEST_SECONDS or is_tight(node, replace(self._usage, nodes=nodes))
        loop = asyncio.get_running_loop()
        self._usage = await loop.run_in_executor(self._thread, self._measure, node, numbers, reads_all)
        if reads_all:
            self._all_read_at = now
        return True

    def _measure(self, node: NodeState, numbers: set[int], reads_all: bool) -> Usage:
        containers = {id_: used for id_, used in self._usage.containers.items() if id_ in node.containers}
        pods = {}
        for pod in {node.users[uid] for uid in MemoryState.of(node).grants.keys() & node.users.keys()}:
            with contextlib.suppress(OSError):
                pods[pod] = self._cgroups.by_numa_node(pod.cgroup_parent)
        # Claimants last, and then the totals: what they touch in between counts twice.
        for id_, tracked in sorted(node.containers.items(), key=lambda pair: bool(memory_hold(pair[1]))):
            if reads_all or memory_hold(tracked) or tracked.container.sandbox in pods:
                with contextlib.suppress(OSError):  # It is starting or ending.
                    containers[id_] = self._cgroups.by_numa_node(tracked.container.cgroups_path)
        nodes = self._reader.availability(numbers)
        return Usage(nodes, {number: self._reader.in_hugepages(number) for number in nodes}, containers, pods)

    def _recover(self) -> Mapping[str, CpuSet]:
        """Without the record, a claimant that has spilled would be sent back to its full NUMA node."""
        with contextlib.suppress(OSError, InputError):
            if record := decode_current(read_record(self._path), self._env.boot_id, _Record):
                return {id_: CpuSet.parse(mems) for id_, mems in record.mems.items()}
        return {}

    async def _save(self, wanted: Mapping[str, CpuSet]) -> None:
        if wanted == self._saved:
            return
        with contextlib.suppress(OSError):  # Tried again at each turn. A full disk fails claims by name.
            await asyncio.get_running_loop().run_in_executor(self._thread, self._write, wanted)
            self._saved = wanted

    def _write(self, wanted: Mapping[str, CpuSet]) -> None:
        if wanted:
            record = _Record(VERSION, self._env.boot_id, {id_: str(mems) for id_, mems in wanted.items()})
            self._env.files.replace(self._path, msgspec.json.encode(record))
        else:
            self._env.files.remove(self._path)


def _inputs(node: NodeState) -> tuple[object, ...]:
    state = MemoryState.of(node)
    return node.containers, state.grants, state.supplies, state.everywhere


def _has_moved(before: Mapping[int, NumaReading], now: Mapping[int, NumaReading]) -> bool:
    return before.keys() != now.keys() or any(
        abs(reading.available - before[number].available) > reading.total // 256
        for number, reading in now.items()
    )
