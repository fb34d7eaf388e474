"""Pinfold replaces itself, changes its flags, and leaves."""

import json

import pytest

from lab import chart
from lab.restarter import containerd_restarter
from testing.workloads import request

pytestmark = pytest.mark.deployment

INDIVIDUAL = "--cpu-device-mode=individual"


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
