"""What cannot work says why, and leaves nothing booked."""

from lab.agent import start_agent
from lab.waiting import wait_for
from testing.workloads import container


def test_a_bad_claim_fails_alone_with_its_cause_on_the_pod(cluster, agent, workloads, online):
    agent.ensure()
    web = workloads.pod("web").running()
    workloads.claim("bad", parameters={"apiVersion": "v1alpha1", "cpuConfig": {"cpuset": "0"}})
    bad = workloads.pod("bad", container(claims=["bad"]))
    bad.event("cpuConfig.cpuset")
    assert "names CPUs 0, which the device" in cluster.kubectl(
        "-n", workloads.namespace, "describe", "pod", "bad"
    )
    assert (agent.booked(), web.cpus()) == ([], online)
    bad.delete()
    assert len(workloads.pinned("good").running().cpus()) == 1


def test_a_second_pod_on_one_claim_is_refused(agent, workloads):
    agent.ensure()
    second = workloads.gated("second", container(claims=["first"]))
    first = workloads.pinned("first").running()
    assert "ResourceClaimTemplate" in second.ungate().event(f"in use by pod {workloads.namespace}/first")
    assert "running" not in second.status()["state"]
    assert len(first.cpus()) == 1


def test_the_static_cpu_policy_stops_start_up(node):
    node.run(["mkdir", "-p", "/run/static-kubelet"])
    node.write("/run/static-kubelet/cpu_manager_state", '{"policyName":"static","defaultCpuSet":"0-1"}')
    refused = start_agent(node, "--kubelet-root-dir=/run/static-kubelet", wait=False)
    assert refused.wait(90) == 1
    assert "set cpuManagerPolicy: none" in refused.log()


def test_a_second_agent_waits_for_the_first(node, agent, workloads):
    agent.ensure()
    second = start_agent(node, wait=False)
    try:
        wait_for(
            "the second agent to wait", lambda: "another agent serves this node" in second.log(), timeout=90
        )
        assert len(workloads.pinned("db").running().cpus()) == 1
    finally:
        second.stop()


def test_without_nri_the_agent_is_not_ready_and_says_what_to_change(node, agent, workloads):
    agent.ensure()
    try:
        node.configure_containerd(nri=False, cdi=True)
        node.restart("containerd")
        assert "disable = false" in agent.wait_until_unhealthy("nri")
        db = workloads.pinned("db")
        assert "disable = false" in db.event("cannot pin containers")
        assert agent.booked() == []
    finally:
        node.configure_containerd(nri=True, cdi=True)
        node.restart("containerd")
    agent.wait_until_serving()
