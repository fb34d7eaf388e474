"""After any restart the node comes back to the same grants, without touching running pods."""

import pytest

from lab.waiting import wait_for
from testing.workloads import DRA, container, request

REQUESTED = 'pinfold_pool_requested{resource="cpu"}'


def restart_agent(cluster, node, agent):
    pod = agent.pod
    restarts = pod.status()["restartCount"]
    node.run(["kill", "-KILL", str(pod.pid())])
    wait_for("the agent to be restarted", lambda: pod.status()["restartCount"] > restarts, timeout=120)


def restart_kubelet(cluster, node, agent):
    before = {one["metadata"]["uid"] for one in agent.slices()}
    node.stop("kubelet")
    agent.wait_until_unhealthy("registration")
    node.start("kubelet")
    wait_for(
        "the wiped slices to come back", lambda: {one["metadata"]["uid"] for one in agent.slices()} - before
    )


def restart_containerd(cluster, node, agent):
    node.stop("containerd")
    agent.wait_until_unhealthy("nri")
    node.start("containerd")


def restart_api_server(cluster, node, agent):
    cluster.restart("kube-apiserver")
    # Only a watch that came back can notice this.
    cluster.api.delete(f"{DRA}/resourceslices/{agent.slices()[0]['metadata']['name']}")


RESTARTS = [
    pytest.param(
        mode,
        restart,
        marks=[pytest.mark.emulated, pytest.mark.lengthy]
        * ((mode, restart) == ("grouped", restart_containerd)),
    )
    for mode in ("grouped", "individual")
    for restart in (restart_agent, restart_containerd, restart_kubelet, restart_api_server)
]


@pytest.mark.parametrize(("mode", "restart"), RESTARTS)
def test_grants_outlive_a_restart(cluster, node, agent, workloads, online, mode, restart):
    flags, wish = (
        ((), request(1)) if mode == "grouped" else (("--cpu-device-mode=individual",), request(None))
    )
    agent.ensure(*flags)
    web, db = workloads.pod("web").running(), workloads.pinned("db", wish).running()
    own, pids = db.cpus(), (web.pid(), db.pid())

    restart(cluster, node, agent)
    agent.wait_until_serving()

    assert (web.pid(), db.pid()) == pids
    assert (web.cpus(), db.cpus()) == (online - own, own)
    node.run(["kill", "-9", str(db.pid())])
    assert db.running(restarts=1).first_cpus() == own
    db.delete()
    web.wait_for_cpus(online)
    wait_for("its request to leave the books", lambda: agent.metric(REQUESTED) < 1, timeout=20)
    own = workloads.pinned("next", wish).running().cpus()
    assert (len(own), web.cpus()) == (1, online - own)


def test_what_started_with_neither_agent_nor_standby_is_put_right(agent, workloads, online):
    agent.ensure("--cpu-device-mode=individual")
    db = workloads.pinned("db", request(None)).running()
    own = db.cpus()

    agent.kill()
    web = workloads.pod("web").running()
    assert web.cpus() == online

    agent.ensure("--cpu-device-mode=individual")
    web.wait_for_cpus(online - own)
    assert db.cpus() == own


def test_a_pod_keeps_its_claim_through_a_restart_between_its_containers(node, agent, workloads):
    agent.ensure()
    second = workloads.gated("second", container(claims=["db"]))
    workloads.claim("db")
    # Its first container has ended, and the one that waits has no claim: nothing runs on the CPUs.
    early = [container("early", claims=["db"], script="true"), container("waiting")]
    first = workloads.pod("first", container(claims=["db"]), initContainers=early).running("waiting")
    own = first.first_cpus("early")

    agent.kill()
    agent.ensure()
    second.ungate().event(f"in use by pod {workloads.namespace}/first")
    node.run(["kill", str(first.pid("waiting"))])
    assert first.running().first_cpus() == own

    first.delete()
    assert second.running().first_cpus() == own


def test_a_lost_spec_and_a_damaged_record_are_each_made_up_for(node, agent, workloads):
    agent.ensure()
    db = workloads.pinned("db").running()
    own = db.cpus()
    for damage in ("rm /var/run/cdi/dra.k8s.io-cpu_*", "truncate -s 9 /var/run/cdi/.pinfold/dra.cpu_*"):
        agent.kill()
        node.run(["sh", "-c", damage])
        agent.ensure()
        assert db.cpus() == own
    node.run(["kill", "-9", str(db.pid())])
    assert db.running(restarts=1).first_cpus() == own


def test_a_claim_that_the_kubelet_forgot_is_released(cluster, node, agent, workloads, online):
    agent.ensure()
    web = workloads.pod("web").running()
    workloads.claim("db")
    db = workloads.pod("db", container(claims=["db"])).running()
    saved = "/run/saved-cdi"
    node.run(["cp", "-a", "/var/run/cdi", saved])
    db.delete()
    wait_for(
        "the claim to be free",
        lambda: not cluster.api.get(f"{workloads.claims}/db")["status"].get("allocation"),
    )

    agent.kill()
    node.run(["sh", "-c", f"cp -a {saved}/. /var/run/cdi; rm -r {saved}"])
    assert agent.booked() != []
    agent.ensure()
    wait_for("the grant to be released", lambda: agent.booked() == [], timeout=60)
    web.wait_for_cpus(online)
