"""An upgrade on a node that has no room for a second agent."""

import subprocess
import sys
import time

import pytest

from lab import chart
from lab.api import ApiError
from lab.helm import NAMESPACE
from lab.waiting import wait_for
from pinfold.model.quantity import parse_quantity
from pinfold.patches.rules.patch import PATCHES
from testing.workloads import container
from tests.e2e.identities import client

pytestmark = pytest.mark.deployment
CONTROLLER = ("-n", NAMESPACE, "deployment/pinfold-controller")


def millicores(pod):
    requests = (one["resources"].get("requests", {}) for one in pod["spec"]["containers"])
    return int(sum(parse_quantity(one.get("cpu", "0")) for one in requests) * 1000)


def asking(amount):
    return container(resources={"claims": [], "requests": {"cpu": f"{amount}m"}})


def fill(api, node, workloads):
    allocatable = api.get(f"/api/v1/nodes/{node.name}")["status"]["allocatable"]["cpu"]
    there = api.get(f"/api/v1/pods?fieldSelector=spec.nodeName={node.name}")["items"]
    free = int(parse_quantity(allocatable) * 1000) - sum(map(millicores, there))
    return workloads.pod("filler", asking(free)).running()


def test_a_rollout_that_meets_no_controller_waits_for_one_and_preempts_nobody(
    cluster, node, agent, workloads
):
    agent.ensure()
    cluster.restart("kube-apiserver")  # After an uninstall, its policies no longer see Deployments change.
    chart.wait_controller(cluster)
    api = cluster.api
    filler = fill(api, node, workloads)
    before = {pod["metadata"]["name"] for pod in api.get(chart.PODS)["items"]}
    controller = chart.controller_pods(cluster)[0]["metadata"]["name"]
    pid = str(chart.AgentPod(cluster, node, controller, "controller").pid())

    def refused():
        pods = (pod for pod in api.get(chart.PODS)["items"] if pod["metadata"]["name"] not in before)
        causes = [one.get("message", "") for pod in pods for one in pod["status"].get("conditions", ())]
        return len([one for one in causes if "preemption: 0/1 nodes are available" in one]) == 2

    def controller_refused():
        return "has not answered to make room" in cluster.kubectl("get", *CONTROLLER, "--output=json")

    node.run(["kill", "-STOP", pid])
    try:
        cluster.kubectl(
            "rollout", "restart", "-n", NAMESPACE, "daemonset/pinfold", "daemonset/pinfold-standby"
        )
        cluster.kubectl("rollout", "restart", *CONTROLLER)
        wait_for("the scheduler to refuse both new daemons", refused)
        wait_for("the API server to refuse the new controller", controller_refused, interval=0.5)
    finally:
        node.run(["kill", "-CONT", pid])
    wait_for(
        "the old pods to go",
        lambda: not {pod["metadata"]["name"] for pod in api.get(chart.PODS)["items"]} & before,
        timeout=90,
    )
    chart.wait_ready(cluster)

    reasons = {one["reason"] for one in api.get(f"{workloads.core}/events")["items"]}
    assert not reasons & {"Preempted", "Preempting", "Killing"}
    assert "deletionTimestamp" not in filler.get()["metadata"]
    assert "took the node over" in agent.pod.log()


@pytest.mark.lengthy
def test_a_controller_that_never_answers_is_replaced_all_the_same(cluster, node, agent):
    agent.ensure()
    old = chart.controller_pods(cluster)[0]["metadata"]["name"]
    # The kubelet kills it in the end.
    node.run(["kill", "-STOP", str(chart.AgentPod(cluster, node, old, "controller").pid())])
    cluster.kubectl("rollout", "restart", *CONTROLLER)

    wait_for("a new controller", lambda: len(chart.controller_pods(cluster)) == 2, timeout=60)
    assert cluster.api.get(f"{chart.PODS}/{old}")["status"]["containerStatuses"][0]["restartCount"] == 0
    wait_for("the old one to go", lambda: not cluster.api.find(f"{chart.PODS}/{old}"))
    chart.wait_ready(cluster)


def test_an_upgrade_on_a_full_node_preempts_nobody_and_hands_the_node_over(cluster, node, agent, workloads):
    agent.ensure()
    api = cluster.api
    filler = fill(api, node, workloads)
    # It would take any room that is freed and not reserved.
    pending = workloads.pod("pending", asking(1))
    pending.event("Insufficient cpu")
    before = {pod["metadata"]["name"]: millicores(pod) for pod in api.get(chart.PODS)["items"]}

    def replacements():
        pods = {pod["metadata"]["name"]: millicores(pod) for pod in api.get(chart.PODS)["items"]}
        return not pods.keys() & before.keys() and pods

    agent.begin_rollout(podAnnotations={"example.com/release": "full"})
    after = wait_for("the old pods to go", replacements, timeout=60)
    chart.wait_ready(cluster)

    reasons = {one["reason"] for one in api.get(f"{workloads.core}/events")["items"]}
    assert not reasons & {"Preempted", "Preempting", "Killing"}
    assert "deletionTimestamp" not in filler.get()["metadata"]
    assert "nodeName" not in pending.get()["spec"]
    assert sorted(after.values()) == sorted(before.values())
    assert "took the node over" in agent.pod.log()

    # The rights that this took reach no further.
    path, limited = f"{chart.PODS}/{agent.pod.name}", agent.pod.get()
    limited["spec"]["containers"][0]["resources"]["limits"] = {"cpu": "1"}
    del limited["metadata"]["resourceVersion"]
    token = cluster.kubectl("create", "token", "pinfold-controller", "-n", NAMESPACE).strip()
    with client(cluster, token) as controller:
        with pytest.raises(ApiError, match="may change only the requests"):
            controller.replace(f"{path}/resize?dryRun=All", limited)
        for change in ({"status": {"phase": "Failed"}}, {"metadata": {"labels": {"a": "b"}}}):
            with pytest.raises(ApiError, match="may change only the requests"):
                controller.patch(f"{path}/status?dryRun=All", change)


@pytest.mark.lengthy
def test_an_upgrade_waits_while_a_placeholder_oversells_the_node(cluster, node, agent, workloads, online):
    def pods(component):
        return api.get(f"{chart.PODS}?labelSelector={component}")["items"]

    def gated():
        return [pod for pod in api.get(chart.PODS)["items"] if pod["spec"].get("schedulingGates")]

    agent.ensure()
    api = cluster.api
    filler = fill(api, node, workloads)
    drain = [sys.executable, "-m", "pinfold", "drain", node.name, f"--cpus={max(online)}"]
    subprocess.run(drain, env=cluster.kubectl_env, check=True, timeout=60)
    try:
        wait_for("a placeholder", lambda: sum(map(millicores, pods("pinfold.dev/placeholder"))) == 1000)
        agent.begin_rollout(podAnnotations={"example.com/release": "oversold"})
        wait_for("the new pods", lambda: len(gated()) == 3)
        time.sleep(5)  # A gate is otherwise lifted after one.
        assert len(gated()) == 3
    finally:
        api.delete(PATCHES)
    chart.wait_ready(cluster)

    assert "deletionTimestamp" not in filler.get()["metadata"]
    assert "took the node over" in agent.pod.log()


@pytest.mark.lengthy
def test_a_rollback_too_waits_for_the_old_controller_to_make_room(cluster, node, agent):
    agent.ensure()
    agent.ensure(podAnnotations={"example.com/release": "regretted"})
    cluster.restart("kube-apiserver")
    chart.wait_controller(cluster)
    [old] = wait_for("one controller", lambda: len(pods := chart.controller_pods(cluster)) == 1 and pods)
    pid = str(chart.AgentPod(cluster, node, old["metadata"]["name"], "controller").pid())
    node.run(["kill", "-STOP", pid])
    try:
        agent.begin_rollout(extraArgs=())
        wait_for(
            "the API server to refuse the new controller",
            lambda: "has not answered to make room" in cluster.kubectl("get", *CONTROLLER, "--output=json"),
            interval=0.5,
        )
    finally:
        node.run(["kill", "-CONT", pid])
    chart.wait_ready(cluster)
