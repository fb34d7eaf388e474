"""The loop that reads the machine and commits what the steering rules decide."""

import contextlib
import json

import pytest

from pinfold.core.claims import book
from pinfold.core.containers import create, stop
from pinfold.daemon.store import Store
from pinfold.environment import Environment
from pinfold.resources.memory.rules.state import MemoryState
from pinfold.resources.memory.rules.steering import NumaReading
from pinfold.resources.memory.steering import Steering
from testing.memory import GIB, granted, memory_node, proofs, result, tenant
from testing.values import MEMORY_RULES
from testing.waiting import running, until

ENV = Environment(client=None, boot_id="boot")


class Kernel:
    """All use is on NUMA node 0."""

    def __init__(self):
        self.used = {}  # By container.

    def availability(self, _):
        return {0: NumaReading(8 * GIB, 7 * GIB - sum(self.used.values())), 1: NumaReading(8 * GIB, 7 * GIB)}

    def in_hugepages(self, _):
        return GIB

    def by_numa_node(self, cgroup):
        return {0: self.used.get(cgroup.rpartition("/")[2].removeprefix("pod"), 0)}


class RecordingStore(Store):
    """Notes each decision, with what was on disk when it took effect."""

    def __init__(self, state, record):
        super().__init__(state, pytest.fail)
        self.decisions, self._record = [], record

    def commit(self, state, *args, **options):
        on_disk = json.loads(self._record.read_text())["mems"] if self._record.exists() else {}
        steered = {id_: str(mems) for id_, mems in MemoryState.of(state).steered.items()}
        self.decisions.append((steered, on_disk))
        super().commit(state, *args, **options)


@pytest.fixture
def store(tmp_path):
    grant = granted("db", result("5Gi", "memory-numa000"))
    node = create(book(memory_node(), MEMORY_RULES, grant).node, tenant("db", env=proofs(grant))).node
    return RecordingStore(create(node, tenant("web")).node, tmp_path / "steering")


@contextlib.asynccontextmanager
async def steering(store, kernel, ledger):
    async with running(Steering(ENV, store, kernel, kernel, ledger).run()):
        await until(lambda: MemoryState.of(store.state).is_measured)
        yield


async def test_what_a_claimant_gives_back_as_it_ends_drives_nobody_away(store, tmp_path):
    kernel = Kernel()
    kernel.used["db"] = 5 * GIB
    async with steering(store, kernel, tmp_path):
        del kernel.used["db"]
        store.commit(stop(store.state, "db").node)
        before = len(store.decisions)
        await until(lambda: len(store.decisions) > before)
    assert not any(steered for steered, _ in store.decisions)


async def test_a_container_is_on_record_before_it_is_confined_and_the_next_agent_knows(store, tmp_path):
    kernel = Kernel()
    async with steering(store, kernel, tmp_path):
        kernel.used["web"] = 7 * GIB // 4
        await until(lambda: MemoryState.of(store.state).steered)
    assert store.decisions[-1] == ({"web": "1"}, {"web": "1"})
    assert all(steered == on_disk for steered, on_disk in store.decisions)

    fresh = Store(store.state.having(MemoryState()), pytest.fail)
    Steering(ENV, fresh, kernel, kernel, tmp_path)
    assert MemoryState.of(fresh.state).steered == MemoryState.of(store.state).steered
