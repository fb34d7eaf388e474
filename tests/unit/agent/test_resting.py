"""Loops that leave out their readings while nothing changes, and miss nothing by it."""

import asyncio
import contextlib
from dataclasses import replace
from types import SimpleNamespace

import pytest

from pinfold.agent import file_guard
from pinfold.agent.metrics import Metrics
from pinfold.agent.runner import ResourceRunner
from pinfold.books import bookkeeper
from pinfold.config.programs import AgentConfig
from pinfold.core.containers import create
from pinfold.daemon import uevents
from pinfold.daemon.signal import Signal
from pinfold.daemon.store import Store
from pinfold.daemon.watches import Watches
from pinfold.environment import Environment
from pinfold.host.cgroup_sources import pod_weight_sources
from pinfold.host.ledger import Ledger
from pinfold.host.pod_cpuset import Kubepods
from pinfold.model.books import KubeletBooks
from pinfold.resources.builtin import Builtin
from pinfold.resources.cpu import shape, unplugging
from pinfold.resources.cpu.rules.state import CpuState
from pinfold.resources.memory import supply
from pinfold.resources.memory.rules.state import MemoryState
from pinfold.slices.features import ServerFeatures
from testing.agent_rig import write_host
from testing.fake_runtime import make_container
from testing.memory import memory_files, pool_directory
from testing.sysfs import CPU, write_files
from testing.values import EIGHT_CPUS, cpus
from testing.waiting import running, until

PACE = 0.005
CGROUPS = "sys/fs/cgroup"
APP = f"{CGROUPS}/kubepods/pod-web/web"


@pytest.fixture
async def node(tmp_path, monkeypatch):
    """With one container. No loop runs unless the test starts it."""
    monkeypatch.setattr(uevents, "_owner_of_network", lambda: uevents._FIRST_USER_NAMESPACE)
    write_host(tmp_path, EIGHT_CPUS)
    effective = {"cpuset.cpus.effective": "0-7", "cpuset.mems.effective": "0-1"}
    write_files(tmp_path / CGROUPS / "kubepods", effective)
    write_files(tmp_path, memory_files() | {f"{APP}/cpuset.cpus": "0-7"})
    with contextlib.closing(Watches(listens=True)) as watches:
        config, metrics = AgentConfig("n", host_root=tmp_path), Metrics()
        env = Environment(client=None, boot_id="boot", watches=watches)
        builtin = Builtin(config, env, metrics.resources)
        store = Store(replace(builtin.node, runtime_problem=None, kubelet=KubeletBooks()), print)
        runners = [ResourceRunner(make, config, env, store, metrics) for make in builtin.makers()]
        store.commit(replace(store.state, rules=tuple(runner.resource for runner in runners)))
        store.commit(create(store.state, make_container("web"))[0])
        yield SimpleNamespace(config=config, env=env, store=store, cpu=runners[0], memory=runners[1])


@pytest.fixture
def until_resting(monkeypatch):
    """Gives a wait for the calls of a reading to have begun, and then to have ceased."""

    def spy(owner, name):
        calls, read = [], getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *args: calls.append(None) or read(*args))

        async def wait():
            await until(lambda: calls, 30)
            async with asyncio.timeout(30):
                while (before := len(calls)) and await asyncio.sleep(40 * PACE, True):
                    if len(calls) == before:
                        return

        return wait

    return spy


async def test_a_cpuset_is_repaired(node, tmp_path, until_resting):
    node.cpu.resource.pauses, rest = (PACE,), until_resting(node.cpu.resource, "observe")
    async with running(node.cpu.reconciler.run()):
        for _ in range(2):
            await rest()
            (path := tmp_path / APP / "cpuset.cpus").write_text("3")
            await until(lambda: path.read_text() == "0-7", 30)


async def test_a_write_that_fails_is_tried_again(node, tmp_path, monkeypatch):
    node.cpu.resource.pauses, tries = (PACE,), []
    (tmp_path / APP / "cpuset.cpus").write_text("3")

    def refuse(*_):
        tries.append(None)
        raise OSError(16, "Device or resource busy")

    monkeypatch.setattr(node.env.files, "write_value", refuse)
    async with running(node.cpu.reconciler.run()):
        await until(lambda: len(tries) > 10, 30)


async def test_a_narrowed_cpuset_of_the_pods_is_followed(node, tmp_path, monkeypatch, until_resting):
    monkeypatch.setattr(shape, "_LOOK_SECONDS", PACE)
    rest = until_resting(shape.Shape, "_glance")
    async with running(node.cpu.resource.loops()["shape"]()):
        await rest()
        (tmp_path / CGROUPS / "kubepods/cpuset.cpus.effective").write_text("0-5")
        assert await node.store.until(lambda state: state.machine.barred == cpus("6-7"), 30)


async def test_an_unplugged_cpu_is_noticed(node, tmp_path, monkeypatch, until_resting):
    monkeypatch.setattr(unplugging, "_LOOK_SECONDS", PACE)
    rest = until_resting(unplugging.Unplugging, "_note_absent")
    async with running(node.cpu.resource.loops()["unplugging"]()):
        await rest()
        (tmp_path / CPU / "online").write_text("0-6")
        assert await node.store.until(lambda state: CpuState.of(state).absent == cpus("7"), 30)


async def test_a_resized_pool_of_hugepages_is_noticed_without_an_event(
    node, tmp_path, monkeypatch, until_resting
):
    monkeypatch.setattr(supply, "_READ_SECONDS", PACE)
    rest = until_resting(supply.MemorySupply, "_read")
    async with running(node.memory.resource.loops()["supply"]()):
        await rest()
        before = MemoryState.of(node.store.state).supplies
        (tmp_path / pool_directory(0) / "nr_hugepages").write_text("3")
        assert await node.store.until(lambda state: MemoryState.of(state).supplies != before, 30)


async def test_a_resized_pod_is_accounted_for(node, tmp_path, monkeypatch, until_resting):
    for name in ("_GATHER_SECONDS", "_REVIEW_SECONDS"):
        monkeypatch.setattr(bookkeeper, name, PACE)
    write_files(tmp_path, {(weight := f"{CGROUPS}/kubepods/poduid-web/cpu.weight"): "39"})
    board = SimpleNamespace(features=ServerFeatures(), accounts="", publish_accounts=lambda _: None)
    shown, rest = {}, until_resting(bookkeeper, "_accounts")
    keeper = bookkeeper.Bookkeeper(
        node.store, node.env.clock, board, lambda one, _: shown.update({one.resource: one.requested})
    )
    async with running(
        keeper.run(node.env.watches, lambda: pod_weight_sources(Kubepods(tmp_path / CGROUPS)))
    ):
        await rest()
        await until(lambda: shown.get("cpu") == 1000, 30)
        (tmp_path / weight).write_text("79")
        await until(lambda: shown["cpu"] == 2000, 30)


@pytest.mark.parametrize(
    ("name", "moved"),
    [
        ("var/run/cdi/dra.k8s.io-cpu_claim-a.json", None),
        ("var/run/cdi/.pinfold/dra.cpu_a.json", None),
        ("var/lib/kubelet/plugins/dra.cpu/dra-device-metadata/default_a/cpu/metadata.json", None),
        ("var/run/cdi/dra.k8s.io-cpu_claim-a.json", "var/run"),
    ],
)
async def test_a_lost_file_is_written_again(node, tmp_path, monkeypatch, until_resting, name, moved):
    for constant in ("_SWEEP_SECONDS", "_GATHER_SECONDS", "_WRITING_SECONDS"):
        monkeypatch.setattr(file_guard, constant, PACE)
    ledger = Ledger(tmp_path / "var/run/cdi", tmp_path / "var/lib/kubelet", "boot", node.env.files)
    assert ledger.try_lock()
    write_files(tmp_path, {name: "{}"})

    async def restore_files():
        node.env.files.replace(tmp_path / name, b"{}")
        return []

    claims = SimpleNamespace(
        driver="dra.cpu",
        changed=Signal(),
        described_anew=Signal(),
        held_uids=set,
        restore_files=restore_files,
    )
    rest = until_resting(file_guard.FileGuard, "_read")
    async with running(
        file_guard.FileGuard(node.config, node.env, node.store, [claims], ledger).keep_files()
    ):
        for turn in range(2):
            await rest()
            if moved and not turn:
                (tmp_path / moved).rename(tmp_path / "elsewhere")
            else:
                (tmp_path / name).unlink()
            await until((tmp_path / name).exists, 30)
