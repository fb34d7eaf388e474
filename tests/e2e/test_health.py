"""Unplugging CPUs, on a virtual node."""

import time

import pytest

from lab.waiting import wait_for
from pinfold.model.cpuset import CpuSet
from testing.workloads import request

pytestmark = [pytest.mark.emulated, pytest.mark.needs(node="vm", cpus=8, gate="ResourceHealthStatus")]


def health(pod):
    resources = (r for one in pod.status().get("allocatedResourcesStatus", ()) for r in one["resources"])
    return next(((one["health"], one.get("message")) for one in resources), (None, None))


def on_numa(number):
    where = f'device.attributes["dra.cpu"].numaNodeID == {number}'
    return request(1, selectors=[{"cel": {"expression": where}}])


@pytest.mark.lengthy
def test_an_unplugged_cpu_shows_in_its_pod_and_leaves_the_neighbours_alone(
    cluster, node, agent, workloads, online
):
    agent.ensure()
    pods = [workloads.pinned(name, on_numa(n)) for name, n in (("db", 1), ("near", 1), ("far", 0))]
    db, near, far = (pod.running() for pod in pods)
    web = workloads.pod("web").running()
    [lost], kept = db.cpus(), (near.cpus(), far.cpus())
    assert [CpuSet.of([lost]), *kept] == [pod.first_cpus() for pod in pods]
    pool = online - CpuSet.of([lost]) - kept[0] - kept[1]
    wait_for("a first report", lambda: health(db)[0] == "Healthy")

    node.set_cpu_online(lost, False)
    began = time.monotonic()
    try:
        wait_for("the pod to be unhealthy", lambda: health(db)[0] == "Unhealthy")
        print(f"Unhealthy after {time.monotonic() - began:.1f} s")
        if cluster.version >= (1, 36):
            assert health(db)[1] == f"CPU {lost} was unplugged"
        db.wait_for_cpus(pool)
        assert (near.cpus(), far.cpus(), web.cpus(), health(far)[0]) == (*kept, pool, "Healthy")

        agent.kill()
        agent.ensure()
        assert (db.cpus(), near.cpus()) == (pool, kept[0])
        capacities = {one["name"]: one["capacity"]["dra.cpu/cpu"]["value"] for one in agent.devices()}
        assert capacities["cpudevnuma001"] == "3"
    finally:
        node.set_cpu_online(lost, True)
    db.wait_for_cpus(CpuSet.of([lost]), timeout=90)
    wait_for("the pod to be healthy", lambda: health(db)[0] == "Healthy")
    assert {pod.status()["restartCount"] for pod in (*pods, web)} == {0}
