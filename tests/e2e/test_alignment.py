"""Claims beside the devices of a real device plugin, on a node with two NUMA nodes."""

import re

import pytest

from lab.device_plugins import device_plugins
from lab.waiting import wait_for
from pinfold.model.cpuset import CpuSet
from testing.events import event_saying
from testing.workloads import DRA, Pod, container, request
from tests.e2e.memory import (
    NUMA_NODE,
    aligned_claim,
    allowed_mems,
    capacity,
    hugepages,
    memory,
    on_node,
    one_more_page,
    pages_by_node,
    toucher,
)
from tests.e2e.needs import unmet

NEEDS = {"node": "vm", "cpus": 8, "gate": "DRAConsumableCapacity"}
pytestmark = [pytest.mark.emulated, pytest.mark.lengthy, pytest.mark.needs(**NEEDS)]

NIC = "example.com/nic"  # The kubelet chooses between one on each NUMA node.
NIC_ON = ["example.com/nic-on-0", "example.com/nic-on-1"]
# The shell keeps the variable in its own heap.
FILL = "ballast=$(yes | head -c 1000000); echo filled; trap 'exit 0' TERM; sleep 3000 & wait"


@pytest.fixture(scope="module")
def plugins(cluster):
    if lack := unmet(cluster, **NEEDS):
        pytest.skip(f"needs {lack}")
    with device_plugins(cluster, {NIC: [0, 1], NIC_ON[0]: [0], NIC_ON[1]: [1]}) as service:
        yield service


@pytest.fixture
def no_hugepages_afterwards(node, agent):
    yield
    for number in (0, 1):
        node.set_hugepages(number, 0)
    node.restart("kubelet")  # It counts them only when it starts.
    agent.wait_until_serving()


def with_device(resource, claim, name="main", script=FILL):
    made = container(name, claims=[claim], script=script)
    made["resources"]["limits"] = {resource: "1"}
    return made


def devices_node(node, pod):
    """As the plugin has told the container."""
    return int(
        re.search(r"LAB_DEVICES=device\d-numa(\d)", node.read(f"/proc/{pod.running().pid()}/environ"))[1]
    )


def assert_lies_on(node, pod, number):
    wait_for("the memory to be touched", lambda: "filled" in pod.running().log(), timeout=90)
    assert pod.first_cpus() == pod.cpus()
    assert pod.cpus() <= CpuSet.parse(node.read(f"/sys/devices/system/node/node{number}/cpulist"))
    assert allowed_mems(node, pod.pid()) == str(number)
    own = [one for one in node.read(f"/proc/{pod.pid()}/numa_maps").splitlines() if "file=" not in one]
    pages = re.findall(r" N(\d)=(\d+)", "".join(one for one in own if " anon=" in one))
    assert {int(where) for where, _ in pages} == {number}
    assert sum(int(count) for _, count in pages) > 200


def alignment(workloads, name):
    """Of each of the claim's two devices."""

    def both():
        devices = workloads.cluster.api.get(f"{workloads.claims}/{name}")["status"].get("devices", [])
        found = [one["status"] for each in devices for one in each["conditions"] if one["type"] == "Aligned"]
        return len(found) == 2 and found

    return wait_for("the claim's alignment", both, timeout=60)


def test_a_claim_that_the_scheduler_put_far_from_its_device_says_so(cluster, node, agent, plugins, workloads):
    agent.ensure()
    for name in ("far", "near"):
        aligned_claim(workloads, name, request(), memory("64Mi", where=on_node(1)))
    far = workloads.pod("far", with_device(NIC_ON[0], "far"))
    near = workloads.pod("near", with_device(NIC_ON[1], "near"))
    assert_lies_on(node, near, 1)
    assert alignment(workloads, "near") == ["True", "True"]
    assert_lies_on(node, far, 1)
    assert alignment(workloads, "far") == ["False", "False"]
    said = f"its CPUs on NUMA node 1, and its containers have {NIC_ON[0]} on NUMA node 0"
    assert event_saying(cluster.api, workloads.core, "far", said, timeout=60)

    def told():
        events = cluster.api.get(f"{workloads.core}/events")["items"]
        about = [one["involvedObject"] for one in events if one["reason"] == "NotAligned"]
        return len(about) >= 4 and {(one["kind"], one["name"]) for one in about}

    assert wait_for("the events", told, timeout=60) == {("Pod", "far"), ("ResourceClaim", "far")}


def test_a_claim_that_insists_is_handed_back_until_it_lies_beside_its_device(
    cluster, node, agent, plugins, workloads
):
    agent.ensure()
    parameters = {"apiVersion": "v1alpha1", "cpuConfig": {"alignment": "required"}}
    for number, resource in enumerate(NIC_ON):
        name = f"on-{number}"
        devices = {
            "requests": [request(), memory("64Mi")],
            "constraints": [{"matchAttribute": NUMA_NODE}],
            "config": [{"opaque": {"driver": "dra.cpu", "parameters": parameters}}],
        }
        templates = f"{DRA}/namespaces/{workloads.namespace}/resourceclaimtemplates"
        cluster.api.create(templates, {"metadata": {"name": name}, "spec": {"spec": {"devices": devices}}})
        spec = {
            "containers": [with_device(resource, "own")],
            "resourceClaims": [{"name": "own", "resourceClaimTemplateName": name}],
            "hostNetwork": True,
            "automountServiceAccountToken": False,
            "terminationGracePeriodSeconds": 2,
        }
        labels = {"app": name}
        template = {"metadata": {"labels": labels}, "spec": spec}
        cluster.api.create(
            f"/apis/apps/v1/namespaces/{workloads.namespace}/replicasets",
            {"metadata": {"name": name}, "spec": {"selector": {"matchLabels": labels}, "template": template}},
        )

    def running(number):
        pods = cluster.api.get(f"{workloads.core}/pods?labelSelector=app=on-{number}")["items"]
        return next((one["metadata"]["name"] for one in pods if one["status"]["phase"] == "Running"), None)

    try:
        for number in (0, 1):
            pod = Pod(workloads, wait_for("a pod to run", lambda number=number: running(number), timeout=150))
            assert devices_node(node, pod) == number
            assert_lies_on(node, pod, number)
        events = cluster.api.get(f"{workloads.core}/events")["items"]
        handed_back = [one["message"] for one in events if one["reason"] == "ClaimUndeliverable"]
    finally:
        cluster.api.delete(f"/apis/apps/v1/namespaces/{workloads.namespace}/replicasets")
    # The scheduler tries the same NUMA node first for both.
    assert handed_back
    assert all("must lie beside example.com/nic-on-" in message for message in handed_back)


def test_single_numa_node_puts_cpus_and_memory_beside_whichever_device_the_kubelet_gives(
    cluster, node, agent, plugins, no_hugepages_afterwards, workloads
):
    agent.ensure(config={"singleNUMANode": True})
    for name in ("first", "second", "plain"):
        aligned_claim(workloads, name, request(), memory("64Mi"))
    first = workloads.pod("first", with_device(NIC, "first"))
    taken = devices_node(node, first)
    assert_lies_on(node, first, taken)
    assert alignment(workloads, "first") == ["True", "True"]

    for number in (0, 1):
        node.set_hugepages(number, 8)
    registered = plugins.log().count(f"registered {NIC}\n")
    node.restart("kubelet")
    wait_for("the plugin", lambda: plugins.log().count(f"registered {NIC}\n") > registered, timeout=90)
    agent.wait_until_serving()
    setup = with_device(NIC, "second", "setup", script="echo $LAB_DEVICES")
    second = workloads.pod("second", with_device(NIC, "second"), initContainers=[setup])
    assert devices_node(node, second) == 1 - taken
    assert_lies_on(node, second, 1 - taken)
    assert second.first_cpus("setup") == second.cpus()
    assert f"numa{1 - taken}" in second.log("setup")
    assert alignment(workloads, "second") == ["True", "True"]

    plain = workloads.pod("plain", container(claims=["plain"], script=FILL)).running()
    assert_lies_on(node, plain, int(allowed_mems(node, plain.pid())))

    wait_for("the pages", lambda: capacity(cluster, node, "hugepages-2m-machine") == "32Mi", timeout=90)
    aligned_claim(workloads, "packets", request(), memory("128Mi"), hugepages("8Mi"))
    poller = toucher(cluster, anonymous=4, claims=["packets"])
    poller["resources"]["limits"] = {NIC_ON[1]: "1"}
    one_more_page(packets := workloads.pod("packets", poller))
    assert packets.cpus() <= CpuSet.parse(node.read("/sys/devices/system/node/node1/cpulist"))
    assert pages_by_node(node, packets.pid())["huge anonymous"] == {1: 4}


def test_pods_written_for_the_static_policies_lie_beside_their_devices(
    cluster, node, agent, plugins, workloads
):
    agent.ensure(config={"singleNUMANode": True}, admission={"pinPods": True, "replicas": 1})
    labels = {"pinfold.dev/cpus": "auto", "pinfold.dev/memory": "local"}
    cluster.api.patch(workloads.core, {"metadata": {"labels": labels}})
    guaranteed = container(script=FILL)
    guaranteed["resources"]["limits"] = {"cpu": "1", "memory": "64Mi", NIC: "1"}

    def is_pinned():
        trial = {"metadata": {"name": "trial"}, "spec": {"containers": [guaranteed]}}
        return cluster.api.create(f"{workloads.core}/pods?dryRun=All", trial)["spec"].get("resourceClaims")

    # The API server picks its webhooks by a cache of the namespaces, which may lack the labels yet.
    wait_for("admission to pin such a pod", is_pinned, timeout=90)
    pods = [workloads.pod(name, guaranteed) for name in ("first", "second")]
    numbers = [devices_node(node, pod) for pod in pods]
    assert sorted(numbers) == [0, 1]
    for pod, number in zip(pods, numbers, strict=True):
        assert len(pod.cpus()) == 1
        assert_lies_on(node, pod, number)
