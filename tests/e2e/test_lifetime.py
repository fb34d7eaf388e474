"""A grant ends only when its claim has ended, whatever the kubelet asks or the host's files suffer."""

import pytest

from lab.waiting import wait_for
from testing.events import event_saying
from testing.workloads import container, request
from tests.e2e.memory import MIB, aligned_claim, memory, memory_limit


def restart(node, pod):
    restarts = pod.status()["restartCount"]
    node.run(["kill", "-9", str(pod.pid())])
    return pod.running(restarts=restarts + 1)


def test_a_deleted_pod_that_never_started_takes_no_claim_from_a_running_one(
    cluster, node, agent, workloads, online
):
    agent.ensure()
    stuck = container(claims=["db"], volumeMounts=[{"name": "missing", "mountPath": "/missing"}])
    second = workloads.gated("second", stuck, volumes=[{"name": "missing", "configMap": {"name": "missing"}}])
    web, db = workloads.pod("web").running(), workloads.pinned("db").running()
    own = db.cpus()
    second.ungate().event('configmap "missing" not found')

    def has_been_unprepared():
        events = cluster.api.get(f"{workloads.core}/events?fieldSelector=reason=ClaimStillUsed")["items"]
        return events or not cluster.api.find(second.path)  # A kubelet with the fix never asks.

    cluster.api.delete(second.path)
    wait_for("the kubelet to end the second pod", has_been_unprepared, timeout=60)
    assert (db.cpus(), web.cpus()) == (own, online - own)
    assert restart(node, db).first_cpus() == own

    db.delete()
    wait_for("the second pod to go too", lambda: not cluster.api.find(second.path), timeout=60)
    web.wait_for_cpus(online)
    assert agent.booked() == []


@pytest.mark.deployment
@pytest.mark.needs(gate="DRAConsumableCapacity")
def test_grants_outlive_the_loss_of_their_files_and_directories(cluster, node, agent, workloads, online):
    agent.ensure(podLabels={"restarts": "none-yet"})  # A new pod, which the kubelet restarts at once.
    aligned_claim(workloads, "db", request(1), memory("64Mi"))
    web, db = workloads.pod("web").running(), workloads.pod("db", container(claims=["db"])).running()
    own, files = db.cpus(), sorted(agent.booked())

    for damage in (
        "rm /var/run/cdi/*.json /var/run/cdi/.pinfold/*.json",
        "rm -r /var/run/cdi; mkdir /var/run/cdi",
    ):
        node.run(["sh", "-c", damage])
        wait_for(f"the files to be back after {damage}", lambda: sorted(agent.booked()) == files, timeout=40)
    agent.wait_until_serving()
    event_saying(cluster.api, "/api/v1/namespaces/default", node.name, "they are restored")
    assert (db.cpus(), web.cpus()) == (own, online - own)
    assert (restart(node, db).first_cpus(), memory_limit(node, db)) == (own, 64 * MIB)

    db.delete()
    web.wait_for_cpus(online)
    assert agent.booked() == []


@pytest.mark.deployment
@pytest.mark.lengthy
def test_the_agent_finds_a_runtime_whose_directory_was_made_anew(node, agent, workloads, online):
    agent.ensure(podLabels={"restarts": "none-so-far"})
    own = workloads.pinned("db").running().cpus()
    node.stop("containerd")
    node.run(["rm", "-r", "/var/run/nri"])
    node.start("containerd")
    agent.wait_until_serving()
    assert workloads.pod("web").running().first_cpus() == online - own
