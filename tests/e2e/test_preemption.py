"""A pod of high priority takes the devices of Deployments, on a real node with the chart's defaults."""

import subprocess
import sys

import pytest

from lab import chart
from lab.waiting import wait_for
from pinfold.preemption.rules.pods import CLAIMANT
from testing.deployments import DEPLOYMENTS, contest, outrank, replicas, running_replica
from testing.workloads import container

pytestmark = pytest.mark.needs(gate="DRAConsumableCapacity")


def test_a_budget_delays_it_and_then_the_room_goes_to_the_high_pod(cluster, agent, workloads):
    def explain():
        command = [sys.executable, "-m", "pinfold", "explain", "high", "-n", workloads.namespace]
        done = subprocess.run(command, env=cluster.kubectl_env, capture_output=True, text=True, check=True)
        return " ".join(done.stdout.split())

    def holds():
        return cluster.api.get(f"{chart.PODS}?labelSelector=pinfold.dev/placeholder=hold")["items"]

    agent.ensure()
    api, (paths, requests) = cluster.api, contest(workloads, grace=6)
    try:
        victims = [running_replica(workloads, name)["metadata"]["name"] for name in DEPLOYMENTS]
        budgets = f"/apis/policy/v1/namespaces/{workloads.namespace}/poddisruptionbudgets"
        spec = {"selector": {"matchLabels": {"app": "memory"}}, "minAvailable": 1}
        api.create(budgets, {"metadata": {"name": "memory"}, "spec": spec})
        high = outrank(workloads, "high", *requests)
        wait_for("explain to blame the budget", lambda: "disruption budgets allow too few" in explain())
        assert [running_replica(workloads, name)["metadata"]["name"] for name in DEPLOYMENTS] == victims

        api.delete(f"{budgets}/memory")
        high.event("making room on node")

        def disruption():
            conditions = api.get(f"{workloads.core}/pods/{victims[1]}")["status"]["conditions"]
            return next(one["message"] for one in conditions if one["type"] == "DisruptionTarget")

        wait_for("the victim to be told", lambda: f"{workloads.namespace}/high" in disruption())
        [hold] = holds()
        assert hold["status"]["phase"] != "Failed"
        workloads.pod("plain").running()
        assert high.running().first_cpus()
        events = api.get(f"{workloads.core}/events?fieldSelector=reason=Preempted")["items"]
        assert sorted(one["involvedObject"]["name"] for one in events) == sorted(victims)
        pods = [one for name in DEPLOYMENTS for one in replicas(workloads, name)]
        replacements = [one for one in pods if one["metadata"]["name"] not in victims]
        assert [one["spec"].get("nodeName") for one in replacements] == [None, None]
        wait_for("the hold to go", lambda: not holds())
        high.delete()
        if cluster.version >= (1, 36):  # Earlier schedulers try them again only after five minutes.
            for name in DEPLOYMENTS:
                running_replica(workloads, name)
    finally:
        for path in paths:
            api.delete(path)


@pytest.mark.deployment
@pytest.mark.needs(kubernetes=(1, 36))
@pytest.mark.parametrize("pins", [False, True])
def test_the_api_server_labels_new_pods_with_claims_and_no_others(cluster, agent, workloads, pins):
    def is_labelled(annotations, **spec):
        pod = {
            "metadata": {"name": "trial", "annotations": annotations},
            "spec": {"containers": [container()], **spec},
        }
        made = cluster.api.create(f"{workloads.core}/pods?dryRun=All", pod)
        return CLAIMANT in made["metadata"].get("labels", {})

    agent.ensure(**({"admission": {"pinPods": True, "replicas": 1}} if pins else {}))
    claims = [{"name": "it", "resourceClaimName": "it"}]
    wait_for("the policy to be in force", lambda: is_labelled({}, resourceClaims=claims))
    wait_for("it to follow the webhook", lambda: is_labelled({"pinfold.dev/cpus": "main=1"}) == pins)
    assert not is_labelled({})
