"""No container starts on a claim's CPUs, and no claimant off them, whatever becomes of the agent."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from lab import chart
from lab.agent import AGENT_PORT
from lab.errors import CommandError
from lab.helm import NAMESPACE
from lab.waiting import wait_for
from testing.events import event_saying
from testing.workloads import container, request
from tests.e2e.memory import MIB, memory, memory_limit

pytestmark = [pytest.mark.deployment, pytest.mark.needs(gate="DRAConsumableCapacity")]

REGISTRATION = "/var/lib/kubelet/plugins_registry/dra.cpu-reg.sock"


@pytest.fixture
def db(agent, workloads):
    agent.ensure()
    workloads.claim("db", request(1), memory("64Mi"))
    return workloads.pod("db", container(claims=["db"])).running()


def churn(workloads, over):
    """Start pod after pod until told to stop. Gives the CPUs of each one's first instruction."""
    first = []
    for number in range(100):
        pod = workloads.pod(f"churn-{number}").running()
        first.append(pod.first_cpus())
        workloads.cluster.api.delete(pod.path)
        if over.is_set():
            break
    return first


def agent_pods(cluster):
    selector = "?labelSelector=app.kubernetes.io/component=agent"
    return [pod["metadata"]["name"] for pod in cluster.api.get(chart.PODS + selector)["items"]]


@pytest.mark.emulated
@pytest.mark.lengthy
def test_pods_that_start_during_an_upgrade_stay_off_the_claim(node, agent, workloads, db, online):
    own, pid, old = db.cpus(), db.pid(), agent.pod.name
    registered = node.run(["stat", "-c", "%i %Y", REGISTRATION])
    over = threading.Event()
    with ThreadPoolExecutor(1) as thread:
        churning = thread.submit(churn, workloads, over)
        try:
            agent.ensure(podAnnotations={"example.com/release": "next"})
        finally:
            over.set()

    assert len(churning.result()) > 1
    assert set(churning.result()) == {online - own}
    assert agent.pod.name != old
    assert "took the node over" in agent.pod.log()
    assert (db.pid(), db.cpus()) == (pid, own)
    # The kubelet has had one driver all along, and goes on calling it.
    assert node.run(["stat", "-c", "%i %Y", REGISTRATION]) == registered
    db.delete()
    assert len(workloads.pinned("next").running().first_cpus()) == 1


@pytest.mark.parametrize("fate", ["deleted", "frozen"])
def test_without_an_agent_others_stay_off_the_claim_and_its_claimant_waits(
    node, agent, workloads, db, online, fate
):
    own, pid = db.cpus(), db.pid()
    agent.kill_alone() if fate == "deleted" else agent.pause()
    try:
        node.run(["kill", "-KILL", str(pid)])
        assert workloads.pod("web").running().first_cpus() == online - own
        db.event("a container with a claim does not start without it")
        assert db.status()["restartCount"] == 0
    finally:
        agent.ensure() if fate == "deleted" else agent.resume()
    assert db.running(restarts=1).first_cpus() == own
    assert memory_limit(node, db) == 64 * MIB


def test_without_any_plugin_a_claimant_does_not_start(node, agent, db):
    own = db.cpus()
    agent.kill()
    node.run(["kill", "-KILL", str(db.pid())])
    db.event("no-agent-has-confined-this-container")
    assert "running" not in db.status()["state"]

    agent.ensure()
    assert db.running(restarts=2).first_cpus() == own


def test_a_bad_setting_fails_the_rollout_and_the_last_good_one_stays(cluster, node, agent, workloads, online):
    agent.ensure(config={"cpuDeviceMode": "individual"})
    db, good = workloads.pinned("db", request(None)).running(), agent.pod
    own, pid = db.cpus(), good.pid()
    try:
        agent.begin_rollout(config={"reservedCPUs": f"0-{max(online) + 1}"})
        event_saying(
            cluster.api, "/api/v1/namespaces/default", node.name, "cannot serve this node", timeout=90
        )
        with pytest.raises(CommandError, match="timed out"):
            cluster.kubectl(
                "rollout", "status", f"--namespace={NAMESPACE}", "daemonset/pinfold", "--timeout=2s"
            )
        bad = agent.pod
        assert (good.pid(), node.http_get(AGENT_PORT, "/readyz")[0]) == (pid, 200)
        db.delete()
        again = workloads.pinned("again", request(None)).running()
        assert again.first_cpus() == own

        # The old pod ends too, as at a reboot. The new one then serves as the old one did.
        good.delete()
        wait_for("the old pod to go", lambda: agent_pods(cluster) == [bad.name], timeout=60)
        wait_for(
            "the new agent to serve", lambda: node.http_get(AGENT_PORT, "/healthz")[0] == 200, timeout=60
        )
        status, text = node.http_get(AGENT_PORT, "/readyz")
        assert (status, "the last good settings stay in force" in text) == (503, True)
        again.delete()
        assert workloads.pinned("last", request(None)).running().first_cpus() == own
        assert all("dra.cpu/cpuID" in device["attributes"] for device in agent.devices())
    finally:
        agent.ensure()


@pytest.mark.lengthy
def test_an_agent_that_starts_slowly_is_not_killed(cluster, node, agent):
    """Its liveness probe is cut to 2 s of patience, and its start is held up for longer."""
    agent.ensure()
    path = f"{chart.DAEMON_SETS}/pinfold"
    spec = cluster.api.get(path)["spec"]["template"]["spec"]
    [own] = spec["containers"]
    own["command"] = ["sh", "-c", 'sleep 6; exec pinfold "$@"', "sh"]
    own["livenessProbe"] |= {"periodSeconds": 1, "timeoutSeconds": 1, "failureThreshold": 2}
    old = agent.pod
    try:
        cluster.api.patch(path, {"spec": {"template": {"spec": {"containers": [own]}}}})
        old.delete()  # Or it would answer the new pod's probes.
        wait_for("the old pod to go", lambda: old.name not in agent_pods(cluster), timeout=60)
        chart.wait_ready(cluster)
        assert agent.pod.status()["restartCount"] == 0
    finally:
        agent.stop()
