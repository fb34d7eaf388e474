"""With the chart's defaults, what a pod claims counts wherever requests do."""

import math

import pytest

from lab import chart
from lab.api import ApiError
from lab.waiting import wait_for
from pinfold.admission.rules.raising import RAISED
from pinfold.model.placeholder import read_placeholder
from pinfold.model.quantity import parse_quantity
from testing.workloads import container, request

pytestmark = pytest.mark.needs(gate="DRAConsumableCapacity")


def cpu_request(pod):
    containers = pod["spec"]["containers"]
    return sum(parse_quantity(one["resources"].get("requests", {}).get("cpu", "0")) for one in containers)


def requesting(cpus, **fields):
    one = container(**fields)
    one["resources"]["requests"] = {"cpu": f"{math.floor(cpus * 1000)}m"}
    return one


def running_on(cluster, node):
    return cluster.api.get(f"/api/v1/pods?fieldSelector=spec.nodeName={node.name},status.phase=Running")[
        "items"
    ]


def unrequested(cluster, node):
    allocatable = cluster.api.get(f"/api/v1/nodes/{node.name}")["status"]["allocatable"]["cpu"]
    return parse_quantity(allocatable) - sum(map(cpu_request, running_on(cluster, node)))


def test_a_claim_counts_for_the_quota_and_the_scheduler(cluster, node, agent, workloads):
    agent.ensure()
    quota = f"{workloads.core}/resourcequotas"
    cluster.api.create(quota, {"metadata": {"name": "team"}, "spec": {"hard": {"requests.cpu": "1500m"}}})
    wait_for("the quota to be counted", lambda: cluster.api.get(f"{quota}/team")["status"].get("used"))
    free = unrequested(cluster, node)
    claimant = workloads.pinned("claimant").running()
    assert (cpu_request(claimant.get()), len(claimant.cpus())) == (1, 1)
    assert claimant.get()["metadata"]["annotations"][RAISED] == "main/cpu"
    assert cluster.api.get(f"{quota}/team")["status"]["used"] == {"requests.cpu": "1"}
    with pytest.raises(ApiError, match="exceeded quota"):
        workloads.pinned("second")
    cluster.api.delete(f"{quota}/team")

    def create_late():
        return workloads.pod("late", requesting(free - parse_quantity("500m")))

    late = wait_for("the quota to be lifted", create_late)
    late.event("Insufficient cpu")
    assert "nodeName" not in late.get()["spec"]


# Before Kubernetes 1.37, the server itself refuses to resize a container that names a claim.
@pytest.mark.needs(gate="DRAExtendedResource")
def test_a_resize_cannot_undo_it(cluster, agent, workloads):
    agent.ensure()
    main = container()
    main["resources"]["limits"] = {"pinfold.dev/cpu-group": "1"}
    pod = workloads.pod("claimant", main, nodeSelector={"example.com/none": "true"})
    assert (cpus := cpu_request(pod.get())) >= 1
    smaller = [{"op": "replace", "path": "/spec/containers/0/resources/requests/cpu", "value": "250m"}]
    with pytest.raises(ApiError) as refusal:
        cluster.api.patch(f"{pod.path}/resize", smaller)
    assert f"request {cpus * 1000 - 250}m more for container main" in refusal.value.message


def test_a_pod_that_a_limit_range_keeps_small_still_runs(cluster, agent, workloads):
    agent.ensure()
    limits = {"limits": [{"type": "Container", "max": {"cpu": "500m"}}]}
    cluster.api.create(f"{workloads.core}/limitranges", {"metadata": {"name": "small"}, "spec": limits})
    pod = workloads.pinned("claimant", limit="500m").running()
    assert (cpu_request(pod.get()), len(pod.cpus())) == (parse_quantity("10m"), 1)


def test_a_pod_without_claims_does_not_wait_for_the_controller(cluster, agent, workloads):
    def calls():
        lines = cluster.api.text("/metrics").splitlines()
        prefix = "apiserver_admission_webhook_admission_duration_seconds_count"
        return [line for line in lines if line.startswith(prefix) and "raise.pinfold.dev" in line]

    agent.ensure()
    with chart.controller_stopped(cluster):
        before = calls()
        workloads.pod("plain").running()
        assert calls() == before
        assert len(workloads.pinned("claimant").running().cpus()) == 1
        assert calls() != before


@pytest.mark.emulated
@pytest.mark.needs(cpus=8)
def test_the_pool_covers_its_pods_when_a_claimant_requests_nothing(cluster, node, agent, workloads):
    agent.ensure()
    claimant = workloads.pinned("claimant", request(2)).running()
    assert cpu_request(claimant.get()) == 2
    filler = workloads.pod("filler", requesting(unrequested(cluster, node))).running()
    late = workloads.pod("late", requesting(parse_quantity("1800m")))
    late.event("Insufficient cpu")
    pool = filler.cpus()
    assert not pool & claimant.cpus()
    in_the_pool = [
        one
        for one in running_on(cluster, node)
        if "resourceClaims" not in one["spec"] and not read_placeholder(one)
    ]
    assert len(pool) >= sum(map(cpu_request, in_the_pool)) > len(pool) - 2
