"""Claims that move and claims that lend, by what the kernel shows."""

import json
import subprocess
import sys

import pytest

from lab.waiting import wait_for
from pinfold.admission.rules.catalog import on_numa
from pinfold.model.cpuset import CpuSet
from pinfold.model.granted import METADATA_ROOT
from pinfold.patches.rules.patch import PATCHES
from testing.events import event_saying
from testing.patches import offline, patch_object, selector
from testing.workloads import container, request


def pinned(workloads, name, wish=None, **cpu_config):
    workloads.claim(name, wish or request(), parameters={"apiVersion": "v1alpha1", "cpuConfig": cpu_config})
    return workloads.pod(name, container(claims=[name]))


def pinfold(cluster, *words):
    command = [sys.executable, "-m", "pinfold", *words]
    done = subprocess.run(command, env=cluster.kubectl_env, capture_output=True, text=True, timeout=200)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def wait_until_ready_with(workloads, name, **data):
    def is_shown():
        devices = workloads.cluster.api.get(f"{workloads.claims}/{name}")["status"].get("devices", ())
        ready = (one for one in devices if one["conditions"][0]["status"] == "True")
        return any(data.items() <= one["data"].items() for one in ready)

    wait_for(f"claim {name} to be Ready with {data}", is_shown, timeout=60)


def ledger(node):
    return node.run(["sh", "-c", "cat /var/run/cdi/.pinfold/dra.cpu_*.json"])


def priority(node, pod):
    """Of the pod's cgroup: whether it is idle, and its weight."""
    directory = pod.pod_cgroup("cpu")
    weight = "shares" if directory.startswith("/sys/fs/cgroup/cpu/") else "weight"
    return tuple(int(node.read(f"{directory}/cpu.{name}")) for name in ("idle", weight))


@pytest.mark.emulated
@pytest.mark.lengthy
def test_best_effort_pods_borrow_at_idle_priority_and_get_their_own_back(
    cluster, node, agent, workloads, online
):
    agent.ensure()
    early = workloads.pod("early").running()
    web = workloads.pod("web", container(limit="100m")).running()
    usual = priority(node, early)
    db = pinned(workloads, "db", lendIdle=True).running()
    own = db.cpus()
    late = workloads.pod("late").running()
    for pod in (early, late):
        pod.wait_for_cpus(online)
        assert priority(node, pod)[0] == 1
    assert (web.cpus(), priority(node, web)[0], priority(node, db)[0]) == (online - own, 0, 0)

    wait_until_ready_with(workloads, "db", lent=str(own))
    assert agent.metric("pinfold_lent_cpus") == len(own)
    assert f"/db: CPUs {own}; lends {own}" in pinfold(cluster, "map", node.name)
    assert json.loads(pinfold(cluster, "top", "-o", "json"))["nodes"][0]["lentCPUs"] == len(own)

    node.restart("kubelet")  # It would not start if the class's own cgroup were idle.
    cluster.wait_usable()
    agent.wait_until_serving()
    db.delete()
    strict = workloads.pinned("strict").running()
    for pod in (early, late):
        assert pod.cpus() == online - strict.cpus()
        wait_for("its own priority", lambda pod=pod: priority(node, pod) == usual, timeout=30)


@pytest.fixture
def no_patches(cluster):
    yield
    cluster.api.delete(PATCHES)


@pytest.mark.emulated
@pytest.mark.needs(cpus=8, gate="DRAConsumableCapacity")
@pytest.mark.usefixtures("no_patches")
def test_a_claim_moves_for_a_whole_core_and_off_a_drained_cpu_with_no_restart(
    cluster, node, agent, workloads
):
    agent.ensure()
    second_node = {"selectors": [selector(on_numa(1))]}  # It has the cores 4-5 and 6-7.
    db = pinned(workloads, "db", request(1, **second_node), relocatable=True).running()
    fixed = pinned(workloads, "fixed", request(1, **second_node), cpuset="6").running()
    assert (db.cpus(), fixed.cpus()) == (CpuSet.of([4]), CpuSet.of([6]))
    pid = db.pid()

    def assert_db_is_on(cpu):
        assert (db.pid(), db.status()["restartCount"], db.cpus()) == (pid, 0, CpuSet.of([cpu]))
        path = f"/proc/{pid}/root{METADATA_ROOT}/resourceclaims/db/cpu/dra.cpu-metadata.json"
        [device] = json.loads(node.read(path).splitlines()[0])["requests"][0]["devices"]
        assert device["attributes"]["dra.cpu/cpuset"] == {"string": str(cpu)}
        wait_until_ready_with(workloads, "db", cpuset=str(cpu))

    whole = pinned(workloads, "whole", request(2, **second_node), wholeCores=True)
    assert whole.running().first_cpus() == CpuSet.parse("4-5")
    assert_db_is_on(7)
    assert event_saying(cluster.api, workloads.core, "db", "has moved from CPUs 4 to 7", timeout=30)
    whole.delete()

    said = pinfold(cluster, "drain", node.name, "--cpus=7", "--reason=failing")
    assert f"{workloads.namespace}/db has moved (1 of 1)" in said
    assert_db_is_on(4)
    assert agent.metric('pinfold_claim_moves_total{reason="drain",result="success"}') == 1

    said = pinfold(cluster, "drain", node.name, "--cpus=4-5", "--reason=worse")
    assert f"{workloads.namespace}/db is gone (1 of 1)" in said
    assert fixed.cpus() == CpuSet.of([6])


@pytest.mark.emulated
@pytest.mark.lengthy
@pytest.mark.needs(cpus=8, gate="DRAConsumableCapacity")
@pytest.mark.usefixtures("no_patches")
def test_a_move_is_completed_after_a_kill_in_its_middle(cluster, node, agent, workloads):
    agent.ensure()
    db = pinned(workloads, "db", request(1, selectors=[selector(on_numa(1))]), relocatable=True).running()
    before, pid, restarts = db.cpus(), db.pid(), agent.pod.status()["restartCount"]
    is_moving = "grep -q transit /var/run/cdi/.pinfold/dra.cpu_*.json"
    wait = f"for n in $(seq 5000); do {is_moving} && break; done"
    killer = node.spawn(
        "killer", ["sh", "-c", f"{wait}; kill -KILL {agent.pod.pid()}; {is_moving} && echo caught"]
    )
    drain = {"attributes": offline("failing"), "offlineEffect": "NoExecute"}
    cluster.api.create(
        PATCHES, patch_object("one", filter={"driver": "dra.cpu", "cpus": str(before)}, **drain)
    )
    wait_for("the kill", lambda: not killer.running, timeout=120)
    assert "caught" in killer.log()

    wait_for("the next agent", lambda: agent.pod.status()["restartCount"] > restarts, timeout=120)
    agent.wait_until_serving()
    wait_for("the move to end", lambda: db.cpus() != before and "transit" not in ledger(node), timeout=120)
    assert (db.pid(), len(db.cpus())) == (pid, 1)
    wait_until_ready_with(workloads, "db", cpuset=str(db.cpus()))
