"""The rows of docs/reference/features.md that need a node, each with its example."""

import json
import re

import pytest

from lab.waiting import wait_for
from pinfold.model.claim import SHARING_ANNOTATION
from pinfold.model.cpuset import CpuSet
from pinfold.model.granted import METADATA_ROOT
from testing.workloads import container, request
from tests.e2e.examples import apply, apply_all, load, pod_group
from tests.e2e.needs import gate_is_on

SHARES = "DRAConsumableCapacity"
INDIVIDUAL = "--cpu-device-mode=individual"


def metadata(node, pod):
    """Both versions of the file of the pod's only request."""
    text = node.run(["sh", "-c", f"cat /proc/{pod.pid()}/root{METADATA_ROOT}/*/*/*/*"])
    return [json.loads(line) for line in text.splitlines()]


def attributes(document):
    [device] = document["requests"][0]["devices"]
    return {name: next(iter(value.values())) for name, value in device["attributes"].items()}


def statuses(workloads, name):
    claim = workloads.cluster.api.get(f"{workloads.claims}/{name}")
    return {entry["driver"]: entry for entry in claim["status"].get("devices") or ()}


@pytest.mark.needs(gate=SHARES)
def test_a_prioritized_list_falls_back_with_its_own_config(node, agent, workloads, online):
    agent.ensure()
    has_fast = any(
        one["attributes"].get("dra.cpu/coreType") == {"string": "p-core"} for one in agent.devices()
    )
    pod = apply(workloads, "features/prioritized-list").running()
    newest, oldest = metadata(node, pod)
    assert [one["apiVersion"].partition("/")[2] for one in (newest, oldest)] == ["v1beta1", "v1alpha1"]
    assert (newest["podClaimName"], newest["requests"][0]["name"]) == (
        "cpu",
        "cpu/fast" if has_fast else "cpu/any",
    )
    own = CpuSet.parse(attributes(newest)["dra.cpu/cpuset"])
    assert (len(own), pod.first_cpus()) == (1, own if has_fast else online)
    assert workloads.pod("web").running().first_cpus() == online - own


@pytest.mark.needs(gate=SHARES)
def test_whoami_and_the_claims_status_show_the_grant(agent, workloads):
    agent.ensure()
    pod = apply(workloads, "features/whoami").running()
    wait_for("whoami", lambda: "dra.memory/" in pod.log())
    assert re.search(rf"whoami +cpu +dra.cpu/\S+ +CPUs {pod.cpus()}; NUMA nodes 0", pod.log())
    assert "size 256Mi; NUMA nodes 0" in pod.log()
    wait_for("both drivers' status", lambda: len(statuses(workloads, "whoami")) == 2)
    cpu, memory = (statuses(workloads, "whoami")[driver] for driver in ("dra.cpu", "dra.memory"))
    assert (cpu["data"]["cpuset"], memory["data"]["bytes"]) == (str(pod.cpus()), 256 << 20)
    assert {(c["type"], c["status"]) for one in (cpu, memory) for c in one["conditions"]} == {
        ("Ready", "True")
    }


def test_a_claim_with_parameters_gets_its_status_and_serves_one_pod(agent, workloads):
    agent.ensure()
    second = workloads.gated("second", container(claims=["cpu"]))
    workloads.claim("cpu", parameters={"cpuConfig": {"placement": "packed"}, "apiVersion": "v1alpha1"})
    first = workloads.pod("first", container(claims=["cpu"])).running()
    assert SHARING_ANNOTATION in second.ungate().event("is in use by pod")
    assert wait_for("the status", lambda: statuses(workloads, "cpu"))["dra.cpu"]["data"]["cpuset"] == str(
        first.cpus()
    )


def check_sharers(workloads, sharers, online):
    web = workloads.pod("web").running()
    [own] = {pod.running().first_cpus() for pod in sharers}
    assert (len(own), web.cpus()) == (1, online - own)
    sharers[0].delete()
    assert (sharers[1].cpus(), web.cpus()) == (own, online - own)


@pytest.mark.needs(gate=SHARES)
def test_pods_share_a_claim_and_nobody_else_does(agent, workloads, online):
    agent.ensure()
    check_sharers(workloads, apply_all(workloads, "features/shared-claim"), online)


@pytest.mark.needs(gate="DRAWorkloadResourceClaims")
def test_a_pod_group_shares_its_claim(cluster, agent, workloads, online):
    agent.ensure()
    with pod_group(workloads) as sharers:
        check_sharers(workloads, sharers, online)
        [claim] = cluster.api.get(workloads.claims)["items"]
        assert [one["resource"] for one in claim["status"]["reservedFor"]] == ["podgroups"]


@pytest.mark.needs(gate=SHARES)
def test_admin_access_sees_a_device_fill_and_books_none_of_it(node, agent, workloads, online):
    agent.ensure()
    monitor = apply(workloads, "features/admin-access").running()
    before = attributes(metadata(node, monitor)[0])
    assert (before["dra.cpu/claimedCPUs"], monitor.cpus()) == ("", online)
    whole = workloads.pinned("whole", request(None)).running()
    assert str(whole.cpus()) == before["dra.cpu/deviceCPUs"]
    wait_for("the metadata to follow", lambda: metadata(node, monitor)[0]["metadata"]["generation"] == 2)
    assert attributes(metadata(node, monitor)[0])["dra.cpu/claimedCPUs"] == str(whole.cpus())
    monitor.wait_for_cpus(online - whole.cpus())
    monitor.delete()
    assert (str(whole.cpus()), whole.status()["restartCount"]) == (before["dra.cpu/deviceCPUs"], 0)


def test_the_agent_logs_what_is_off(cluster, agent):
    agent.ensure()
    wait_for("the survey", lambda: "features surveyed" in agent.pod.log())
    expected = {
        "health in pods' status": "ResourceHealthStatus",
        "claims for PodGroups": "DRAWorkloadResourceClaims",
        "pool status requests": "DRAResourcePoolStatus",
        "extended resources": "DRAExtendedResource",
    }
    lines = [line for line in agent.pod.log().splitlines() if "a feature is off" in line]
    said = {feature: sum(feature in line.partition("why")[0] for line in lines) for feature in expected}
    assert said == {feature: int(not gate_is_on(cluster, gate)) for feature, gate in expected.items()}


@pytest.mark.needs(gate="DRAExtendedResource")
@pytest.mark.parametrize(
    ("resource", "flags"),
    [("cpu-group", ()), ("core", ("--cpu-device-mode=partitioned",)), ("cpu", (INDIVIDUAL,))],
)
def test_an_extended_resource_is_one_device_for_its_container(agent, workloads, online, resource, flags):
    agent.ensure(*flags)
    size = agent.devices()[0]["attributes"].get("dra.cpu/numCPUs", {"int": 1})["int"]
    pod = apply(workloads, "features/extended-resource", ("{pinfold.dev/cpu:", f"{{pinfold.dev/{resource}:"))
    own = pod.running().first_cpus()
    assert (len(own), pod.running("proxy").first_cpus("proxy")) == (size, online - own)


@pytest.mark.emulated
@pytest.mark.lengthy
@pytest.mark.needs(cpus=8, gate="DRAExtendedResource")
def test_each_container_gets_its_own_extended_resource(agent, workloads):
    agent.ensure(INDIVIDUAL)
    containers = [container(name) for name in ("main", "other")]
    for one, count in zip(containers, (3, 2), strict=True):
        one["resources"]["limits"] = {"pinfold.dev/cpu": str(count)}
    pod = workloads.pod("two", *containers).running().running("other")
    assert (len(pod.cpus()), len(pod.cpus("other")), len(pod.cpus() | pod.cpus("other"))) == (3, 2, 5)


@pytest.mark.needs(gate="DRAResourcePoolStatus")
def test_pool_status_counts_single_cpus_and_takes_admin_access_for_use(cluster, agent, workloads):
    def counts():
        [body] = load("features/pool-status")
        path = f"/apis/{body['apiVersion']}/resourcepoolstatusrequests"
        cluster.api.create(path, body)
        [pool] = wait_for("the answer", lambda: cluster.api.get(f"{path}/cpus").get("status"))["pools"]
        cluster.api.delete(f"{path}/cpus")
        return pool["totalDevices"], pool["allocatedDevices"], pool["availableDevices"]

    agent.ensure(INDIVIDUAL)
    total = agent.offered_count()
    assert counts() == (total, 0, total)
    workloads.pinned("db", request(None)).running()
    assert counts() == (total, 1, total - 1)
    workloads.pinned("monitor", request(None, adminAccess=True)).running()
    assert counts()[1] == (2 if cluster.version < (1, 37) else 1)
