"""The runtime tells a connecting agent about all containers at once, and has limits of its own on that."""

import pytest

from lab import chart
from lab.agent import AGENT_PORT
from lab.waiting import wait_for
from testing.workloads import container


def large_pod(workloads, name, containers):
    """Each container has 1 MB of environment, in variables that are short enough for exec."""
    data = {f"V{number}": "x" * 100_000 for number in range(10)}
    workloads.cluster.api.create(f"{workloads.core}/configmaps", {"metadata": {"name": name}, "data": data})
    source = [{"configMapRef": {"name": name}}]
    pod = workloads.pod(name, *(container(f"c{number}", envFrom=source) for number in range(containers)))
    return pod, wait_for("each container to be tried", lambda: outcomes(pod), timeout=120, interval=0.5)


def outcomes(pod):
    """For each container, "running" or why it was not created. None while one is untried."""
    states = [one["state"] for one in pod.get()["status"].get("containerStatuses", ())]
    found = ["running" if "running" in one else one.get("waiting", {}).get("message") for one in states]
    return found if found and all(found) else None


@pytest.mark.deployment
@pytest.mark.needs(node="native")
@pytest.mark.lengthy
def test_a_large_pod_does_not_keep_the_agent_from_connecting(cluster, node, agent, workloads, online):
    agent.ensure()
    own = workloads.pinned("db").running().cpus()
    large, found = large_pod(workloads, "large", 18)
    try:
        node.restart("containerd")
        wait_for("the agent to connect", lambda: node.http_get(AGENT_PORT, "/readyz")[0] == 200, timeout=30)
        assert workloads.pod("web").first_cpus() == online - own
        assert "running" in found
        assert "enableServiceLinks" in next(one for one in found if one != "running")

        # With the agent away, nothing refuses a container.
        agent.stop()
        unseen, found = large_pod(workloads, "unseen", 12)
        assert set(found) == {"running"}
        chart.run_with(cluster, wait=False)
        wait_for("the cause", lambda: "largest environments" in node.http_get(AGENT_PORT, "/readyz")[1])
        cluster.api.delete(unseen.path)
    finally:
        large.delete()
    agent.wait_until_serving()
