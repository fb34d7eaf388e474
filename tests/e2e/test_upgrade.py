"""Pinfold replaces itself, changes its flags, and leaves."""

import itertools
import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from lab import chart
from lab.agent import AGENT_PORT
from lab.restarter import containerd_restarter
from testing.workloads import request

pytestmark = pytest.mark.deployment

INDIVIDUAL = "--cpu-device-mode=individual"


def churn(workloads, over):
    """Start a pod and delete the one before, until told to stop. Gives the last, still running."""
    previous = None
    for number in range(100):
        pod = workloads.pod(f"churn-{number}").running()
        if previous:
            workloads.cluster.api.delete(previous.path)
        previous = pod
        if over.is_set():
            break
    return previous


def watch(node, pids, over):
    """The longest time without an agent on NRI, and every cpuset that the processes were seen with."""
    connected, seen = [], set()
    while not over.wait(0.02):
        if "nri: ok" in node.http_get(AGENT_PORT, "/healthz")[1]:
            connected.append(time.monotonic())
        seen.add(node.run(["grep", "-h", "Cpus_allowed_list", *(f"/proc/{pid}/status" for pid in pids)]))
    return max(later - earlier for earlier, later in itertools.pairwise(connected)), seen


@pytest.mark.needs(node="native")
def test_an_upgrade_while_pods_churn(node, agent, workloads, online):
    agent.ensure()
    web, db = workloads.pod("web"), workloads.pinned("db")
    pids, first = [web.running().pid(), db.running().pid()], agent.pod.name
    over = threading.Event()
    with ThreadPoolExecutor(2) as threads:
        churning, watching = threads.submit(churn, workloads, over), threads.submit(watch, node, pids, over)
        try:
            agent.ensure(logLevel=3)
        finally:
            over.set()
    gap, seen = watching.result()
    print(f"The node was without an agent for {gap:.1f} s")

    assert agent.pod.name != first
    assert (len(seen), [web.pid(), db.pid()]) == (1, pids)
    churning.result().wait_for_cpus(online - db.cpus())


def test_a_change_of_mode_does_not_offer_a_held_cpu_again(agent, workloads):
    agent.ensure()
    offered = agent.offered_count()
    db = workloads.pinned("db").running()
    own = db.cpus()

    agent.ensure(INDIVIDUAL)
    devices = agent.devices()
    assert len(devices) == offered - 1
    assert own.lowest not in [device["attributes"]["dra.cpu/cpuID"]["int"] for device in devices]
    assert db.cpus() == own

    selector = {"cel": {"expression": f'device.attributes["dra.cpu"].cpuID == {own.lowest}'}}
    waiting = workloads.unraised("waiting", request(None, selectors=[selector]))
    waiting.event("cannot allocate all claims")
    db.delete()
    assert waiting.running().cpus() == own


def test_after_retirement_and_uninstall_no_container_is_confined(cluster, node, agent, workloads, online):
    agent.ensure("--reserved-cpus=0")
    web = workloads.pod("web").running()
    assert 0 not in web.cpus()

    agent.ensure("--reserved-cpus=0", retire=True)
    agent.stop()
    chart.uninstall(cluster)

    assert web.cpus() == online
    container_id = web.status()["containerID"].partition("://")[2]
    spec = json.loads(node.run(["ctr", "--namespace=k8s.io", "containers", "info", "--spec", container_id]))
    assert spec["linux"]["resources"]["cpu"]["cpus"] == str(online)


@pytest.mark.needs(node="native", containerd=(2, 2))
def test_with_the_plugin_required_nothing_starts_in_the_gap(node, agent, workloads, online):
    with containerd_restarter(node) as command:
        setup = {"enabled": True, "restartCommand": command}
        try:
            agent.ensure("--reserved-cpus=0", setupRuntime=setup | {"requirePlugin": True})
            agent.stop()
            web = workloads.pod("web")
            web.event("required plugin")
            agent.ensure("--reserved-cpus=0", setupRuntime=setup | {"requirePlugin": True})
            assert 0 not in web.running().first_cpus()
        finally:
            agent.ensure(setupRuntime=setup)
    agent.stop()
    assert workloads.pod("free").running().cpus() == online
