"""No pod is stuck: bad parameters are refused at once, and an undeliverable claim is handed back."""

import json
import re

import pytest

from lab import chart
from lab.api import ApiError
from lab.waiting import wait_for
from pinfold.model import guards
from testing.workloads import DRA, container, request
from tests.e2e.identities import client

# No node offers its lowest CPU, and the scheduler cannot know.
UNOFFERED = {"cpuset": "0"}


def config(**cpu_config):
    parameters = {"apiVersion": "v1alpha1", "cpuConfig": cpu_config}
    return [{"opaque": {"driver": "dra.cpu", "parameters": parameters}}]


def spec(**cpu_config):
    return {"devices": {"requests": [request()], "config": config(**cpu_config)}}


def test_a_bad_parameter_is_refused_in_a_claim_a_template_and_a_class(cluster, agent, workloads):
    agent.ensure()
    bad = spec(placment="packed")
    for path, content in (
        (workloads.claims, bad),
        (f"{DRA}/namespaces/{workloads.namespace}/resourceclaimtemplates", {"spec": bad}),
        (f"{DRA}/deviceclasses", {"config": bad["devices"]["config"]}),
    ):
        with pytest.raises(ApiError, match="did you mean placement"):
            cluster.api.create(f"{path}?dryRun=All", {"metadata": {"name": "bad"}, "spec": content})


def test_a_guarded_claim_can_be_applied_again_and_runs(cluster, agent, workloads):
    agent.ensure()
    for name, flags in (("client", ()), ("server", ("--server-side",))):
        for round_ in "12":
            metadata = {"name": name, "namespace": workloads.namespace, "labels": {"round": round_}}
            claim = {"apiVersion": "resource.k8s.io/v1", "kind": "ResourceClaim", "metadata": metadata}
            text = json.dumps(claim | {"spec": spec(placement="spread-cores")})
            cluster.kubectl("apply", *flags, "-f", "-", stdin=text)
        stored = cluster.api.get(f"{workloads.claims}/{name}")
        (selector,) = stored["spec"]["devices"]["requests"][0]["exactly"]["selectors"]
        assert guards.is_guard(selector["cel"]["expression"])
        assert stored["metadata"]["labels"] == {"round": "2"}
    assert len(workloads.pod("db", container(claims=["server"])).running().cpus()) == 1


def test_a_bare_pod_fails_with_the_cause_and_frees_its_claim(cluster, agent, workloads):
    agent.ensure()
    cluster.api.create(workloads.claims, {"metadata": {"name": "bad"}, "spec": spec(**UNOFFERED)})
    bad = workloads.pod("bad", container(claims=["bad"]))

    def is_ended_by_the_kubelet():
        return "terminated" in bad.status()["state"] and bad.get()["status"].get("reason")

    assert wait_for("the pod to fail", is_ended_by_the_kubelet, timeout=30) == "ClaimUndeliverable"
    assert "names CPUs 0" in bad.event("was handed back")
    wait_for("the claim to be free", lambda: not cluster.api.get(f"{workloads.claims}/bad")["status"])
    assert len(workloads.pinned("good").running().cpus()) == 1

    status = bad.get()["status"]
    assert (status["phase"], status["reason"]) == ("Failed", "ClaimUndeliverable")
    assert "names CPUs 0" in status["message"]
    assert ("DisruptionTarget", "True") in [(one["type"], one["status"]) for one in status["conditions"]]
    assert re.search('result="handed_back"} [1-9]', chart.controller_get(cluster, "/metrics")[1])


def test_the_controller_can_neither_fail_a_running_pod_nor_relabel_a_waiting_one(cluster, agent, workloads):
    agent.ensure()
    running, waiting = workloads.pinned("db").running(), workloads.pod("waiting", container(claims=["none"]))
    token = cluster.kubectl("-n", "kube-system", "create", "token", "pinfold-controller").strip()
    failed = {"status": {"phase": "Failed"}}
    with client(cluster, token) as controller:
        with pytest.raises(ApiError, match="has claims and no running container"):
            controller.patch(f"{running.path}/status", failed)
        with pytest.raises(ApiError, match="may change nothing else"):
            controller.patch(f"{waiting.path}/status", failed | {"metadata": {"labels": {"app": "db"}}})


@pytest.mark.parametrize("source", ["resourceClaimTemplateName", "resourceClaimName"])
def test_a_deployment_gets_a_successor_that_avoids_the_spot(cluster, agent, workloads, source):
    agent.ensure()
    api, scope = cluster.api, f"namespaces/{workloads.namespace}"
    api.create(workloads.claims, {"metadata": {"name": "bad"}, "spec": spec(**UNOFFERED)})
    api.create(
        f"{DRA}/{scope}/resourceclaimtemplates",
        {"metadata": {"name": "bad"}, "spec": {"spec": spec(**UNOFFERED)}},
    )
    pod = {
        "containers": [container(claims=["bad"])],
        "resourceClaims": [{"name": "bad", source: "bad"}],
        "automountServiceAccountToken": False,
    }
    labels = {"app": "bad"}
    wanted = {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}}
    api.create(f"/apis/apps/v1/{scope}/deployments", {"metadata": {"name": "bad"}, "spec": wanted})

    def waiting_successor():
        told = api.get(f"{workloads.core}/events?fieldSelector=reason=ClaimUndeliverable")["items"]
        pods = api.get(f"{workloads.core}/pods")["items"]
        messages = [one.get("message", "") for pod in pods for one in pod["status"].get("conditions", ())]
        return told and len(pods) == 1 and any("cannot allocate all claims" in one for one in messages)

    try:
        wait_for("a successor that no device takes", waiting_successor, timeout=60)
        assert not any(claim["status"] for claim in api.get(workloads.claims)["items"])
        assert agent.booked() == []
    finally:
        api.delete(f"/apis/apps/v1/{scope}/deployments/bad")
