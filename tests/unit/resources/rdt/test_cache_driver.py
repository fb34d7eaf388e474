"""`dra.cache` and `rcgroup` inside the agent, in orders and under faults that the lab cannot stage."""

import contextlib
import json
import subprocess
import sys
import time
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import pytest

from pinfold.agent.metrics import Metrics
from pinfold.agent.runner import ResourceRunner
from pinfold.config.programs import AgentConfig
from pinfold.config.rdt import Budget, RdtConfig
from pinfold.core import containers
from pinfold.core.claims import book, idle_uids
from pinfold.daemon.store import Store
from pinfold.environment import Environment
from pinfold.kube.claims import fetch_claim
from pinfold.kube.client import Client
from pinfold.kube.credentials import load_credentials
from pinfold.model.claim import ClaimRef
from pinfold.model.errors import ClaimError
from pinfold.model.layout import CDI_DIRECTORY, LEDGER_FOLDER
from pinfold.resources.rdt.resctrl.client import Resctrl
from pinfold.resources.rdt.resource import RdtResource
from pinfold.resources.rdt.rules.report import report_of
from pinfold.resources.rdt.rules.state import RdtState
from testing import rig_steps
from testing.agent_rig import agent_rig
from testing.fake_runtime import make_container
from testing.rdt_node import RdtNode, conf_of
from testing.resctrl_memory import MemoryFiles
from testing.stub_api import StubApi, claim_path, write_kubeconfig
from testing.values import CPU_RULES, EIGHT_CPUS, NODE, container, injected, node_state
from testing.waiting import until

SLOT = "pinfold-claim-0"
COMMON = {"pool": NODE, "shareID": "s"}
CPUS = COMMON | {"driver": "dra.cpu", "request": "cpu", "device": "cpudevnuma001"}
CPUS |= {"consumedCapacity": {"dra.cpu/cpu": "2"}}
CACHE = COMMON | {"driver": "dra.cache", "request": "cache", "device": "cache-l3-001"}
CACHE |= {"consumedCapacity": {"ways": "3", "slots": "1"}}


@pytest.fixture
async def rig(tmp_path, monkeypatch):
    node = RdtNode("intel-2s-mbps", tmp_path, debug=True)
    monkeypatch.setattr("pinfold.resources.rdt.resource.MsrDevices", lambda *_: node.msrs)
    # Still longer than a container's start may wait.
    monkeypatch.setattr("pinfold.resources.rdt.resource.Resctrl", partial(Resctrl, lock_timeout=1))
    config = AgentConfig(
        NODE, host_root=tmp_path, rdt=RdtConfig(managed=True, budget=Budget(4, 2), hwdrc=True)
    )
    notices, metrics = [], Metrics()
    store = Store(replace(node_state(machine=node.machine), runtime_problem=None), notices.append)
    async with (
        StubApi(NODE) as api,
        Client(load_credentials(write_kubeconfig(tmp_path / "kubeconfig", {"server": api.url}))) as client,
    ):
        env = Environment(client=client, boot_id="boot", resctrl=lambda _: MemoryFiles(node.kernel))
        runner = ResourceRunner(
            partial(RdtResource, metrics=metrics.resources.rdt), config, env, store, metrics
        )
        store.commit(replace(store.state, rules=(*store.state.rules, runner.resource)))
        yield SimpleNamespace(
            node=node,
            notices=notices,
            store=store,
            cdi=config.host_path(CDI_DIRECTORY),
            api=api,
            client=client,
            resource=runner.resource,
            claims=runner.driver.claims,
            reconcile=runner.reconcile,
        )


def state(rig):
    return RdtState.of(rig.store.state)


def configure(rig, text):
    rig.store.commit(rig.store.state.having(replace(state(rig), conf=conf_of(text))))


def allocate(rig, name, *results, bandwidth=None):
    ref = ClaimRef("default", name, f"claim-{name}")
    rig.api.put_claim(ref, list(results), "pod-db")
    claim = rig.api.objects[claim_path(ref)]
    claim["metadata"]["namespace"] = ref.namespace
    parameters = {"apiVersion": "v1alpha1", "cacheConfig": {"maxBandwidth": bandwidth}}
    claim["status"]["allocation"]["devices"]["config"] = [
        {"opaque": {"driver": "dra.cache", "parameters": parameters}}
    ]
    return ref


def labelled(rig, group, **fields):
    made = container("db", **fields)
    return replace(made, pid=rig.node.kernel.threads.spawn(), sandbox=replace(made.sandbox, rc_group=group))


@pytest.mark.parametrize("apart", [False, True], ids=["one claim", "two claims"])
async def test_cache_prepared_before_its_cpus_has_them_when_the_container_starts(rig, apart):
    configure(rig, 'rdt: {gold: {l: "L3:0=f0"}}')
    cpus = allocate(rig, "a", CPUS) if apart else allocate(rig, "a", CPUS, CACHE)
    cache = allocate(rig, "b", CACHE) if apart else cpus
    spec = {"resourceClaims": [{"resourceClaimName": name} for name in "ab"]}
    rig.api.put("/api/v1/namespaces/default/pods/pod", {"metadata": {"uid": "pod-db"}, "spec": spec})
    await rig.claims.prepare(cache)
    assert state(rig).masks(state(rig).grants[cache.uid]) == {1: 0x7}
    assert rig.resource.records.recover() == ([state(rig).grants[cache.uid]], [])

    grant = CPU_RULES.allocate(rig.store.state, await fetch_claim(rig.client, cpus, "dra.cpu"), "secret")
    rig.store.commit(*book(rig.store.state, CPU_RULES, grant))
    starting = labelled(rig, "gold", env=injected(grant))
    rig.store.commit(containers.create(rig.store.state, starting).node)
    await rig.resource.before_start(starting)
    assert rig.node.kernel.groups[SLOT].cpus == grant.cpus
    assert rig.node.kernel.threads.homes[starting.pid] is None
    assert idle_uids(rig.store.state, rig.resource) == []


@contextlib.contextmanager
def locked(kernel):
    kernel.locked = True
    yield
    kernel.locked = False


async def test_a_refused_claim_leaves_nothing(rig):
    async def refused(ref, cause):
        with pytest.raises(ClaimError, match=cause):
            await rig.claims.prepare(ref)
        assert (state(rig).grants, rig.resource.records.recover()) == ({}, ([], []))

    configure(rig, "drc: {enable: true, low: []}")
    await refused(allocate(rig, "a", CPUS, CACHE, bandwidth="1G"), "no effect while HWDRC is on")
    await refused(allocate(rig, "b", CPUS, CACHE | {"device": "cache-l3-000"}), "its CPUs are under L3 1")
    with locked(rig.node.kernel):
        await refused(allocate(rig, "c", CPUS, CACHE), "another program has held the lock")
    (rig.cdi / "dra.k8s.io-cache_claim-claim-d.json").mkdir()
    with pytest.raises(ClaimError, match="cannot write the claim's files"):
        await rig.claims.prepare(allocate(rig, "d", CPUS, CACHE))
    assert state(rig).grants == {}
    await rig.reconcile()
    assert rig.node.value("", domain=1) == 0x7FFF


async def test_metadata_follows_ways_that_are_moved(rig, tmp_path):
    def described():
        [path] = tmp_path.rglob("default_b/cache/metadata.json")
        [device] = json.loads(path.read_text().splitlines()[0])["requests"][0]["devices"]
        return int(device["attributes"]["dra.cache/mask"]["string"], 16)

    def ways(count):
        return CACHE | {"consumedCapacity": {"ways": str(count), "slots": "1"}}

    await rig.claims.prepare(first := allocate(rig, "a", CPUS, ways(1)))
    await rig.claims.prepare(allocate(rig, "b", CPUS, ways(1)))
    assert described() == 0b10
    await rig.claims.unprepare(first)
    await rig.claims.prepare(allocate(rig, "c", CPUS, ways(3)))
    assert await rig.claims.refresh_metadata() == []
    assert described() == rig.node.value("pinfold-claim-1", domain=1) != 0b10


async def test_a_lost_mount_is_told_and_mended(rig):
    await rig.claims.prepare(ref := allocate(rig, "a", CPUS, CACHE))
    options = rig.node.kernel.options
    rig.node.kernel.unmount()
    await rig.reconcile()
    assert (state(rig).is_mount_lost, state(rig).masks(state(rig).grants[ref.uid])) == (True, {})
    assert ("CacheNotEnforced", ref) in [(notice.reason, notice.about) for notice in rig.notices]
    with pytest.raises(ClaimError, match="not mounted"):
        await rig.claims.prepare(ref)
    rig.node.kernel.mount(options)
    await rig.reconcile()
    assert (state(rig).is_mount_lost, rig.node.value(SLOT, domain=1)) == (False, 0x7)


async def test_a_container_is_in_its_group_when_the_hook_returns_and_never_waits_long(rig):
    configure(rig, 'rdt: {gold: {l: "L3:0=f0"}}')
    await rig.resource.before_start(first := labelled(rig, "gold"))
    assert rig.node.kernel.threads.homes[first.pid] is rig.node.kernel.groups["gold"]
    with locked(rig.node.kernel):
        began = time.monotonic()
        await rig.resource.before_start(labelled(rig, "gold"))
        assert time.monotonic() - began < 1.5
    assert [notice.message for notice in rig.notices] == [
        "container db starts outside its resctrl group, and is moved later: resctrl did not answer in time"
    ]


async def test_a_node_without_resctrl_serves_cpus_and_tells_a_labelled_pod():
    async with agent_rig(EIGHT_CPUS, "--cache-claim-ways=4", "--cache-claim-groups=2") as agent:
        made = make_container("db", env=await rig_steps.prepare(agent, rig_steps.allocate(agent.api, "db")))
        cpuset = await rig_steps.start(agent, replace(made, sandbox=replace(made.sandbox, rc_group="gold")))
        assert cpuset.read_text() == "4-5"
        await until(lambda: "rcgroup=gold is not applied: this CPU or kernel has no resctrl" in agent.log())
        assert not [path for _, path in agent.api.requests if path.endswith("configmaps")]


def test_an_agent_without_rdt_loads_only_its_metrics():
    script = "import sys, pinfold.cli.main, pinfold.agent.main; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout.split()
    assert "pinfold.agent.main" in modules
    assert [name for name in modules if name.startswith("pinfold.resources.rdt.")] == [
        "pinfold.resources.rdt.metrics"
    ]


async def test_devices_stay_to_be_tainted_if_a_failed_pass_precedes_the_loss_of_the_mount(rig):
    await rig.claims.prepare(allocate(rig, "a", CPUS, CACHE))
    capacity = state(rig).capacity
    (rig.cdi / LEDGER_FOLDER / "resctrl-groups.json").write_text("{")
    await rig.reconcile()
    assert state(rig).report.failure
    rig.node.kernel.unmount()
    await rig.reconcile()
    assert (state(rig).is_mount_lost, state(rig).capacity) == (True, capacity)


async def test_a_claim_whose_ways_are_not_in_force_is_not_ready(rig, monkeypatch):
    await rig.claims.prepare(ref := allocate(rig, "a", CPUS, CACHE))
    assert rig.claims.shortfall(ref.uid) == ""
    [hold] = state(rig).grants[ref.uid].holds
    monkeypatch.setattr(
        "pinfold.resources.rdt.rules.answers.report_of",
        lambda reading: replace(report_of(reading), unserved={hold: "another program holds its ways"}),
    )
    await rig.reconcile()
    assert rig.claims.shortfall(ref.uid) == "another program holds its ways"
