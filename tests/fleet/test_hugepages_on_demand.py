"""Pools that grow for a claim, with the chart's agents and controller."""

import pytest

from lab import chart
from lab.waiting import wait_for
from testing.workloads import DRA, Pod, Workloads, container
from tests.e2e.examples import apply
from tests.e2e.memory import (
    MIB,
    MOUNT,
    REFUSED,
    aligned_claim,
    capacity,
    hugepages,
    hugetlb_limits,
    memory,
    memory_devices,
    memory_limit,
    on_node,
    one_more_page,
    pages_by_node,
    pool_size,
    toucher,
)
from tests.fleet.conftest import LIMIT

pytestmark = [pytest.mark.emulated, pytest.mark.lengthy]

ON_DEMAND = "hugepages-2m-numa000-ondemand"


@pytest.fixture
def workloads(lab, installed):
    workloads = Workloads(lab, lab.node)
    yield workloads
    workloads.clear()


def slices_of(lab, node):
    items = lab.api.get(f"{DRA}/resourceslices?fieldSelector=spec.nodeName={node.name}")["items"]
    return {one["metadata"]["uid"] for one in items}


def test_memory_without_cpus_is_offered_and_used(lab, workloads):
    attributes = memory_devices(lab, lab.node)["memory-numa001"]["attributes"]
    assert attributes["dra.memory/nearestCPUNode"] == {"int": 0}
    aligned_claim(workloads, "far", memory("128Mi", where='device.attributes["dra.memory"].kind != "dram"'))
    pod = workloads.pod("far", toucher(lab, claims=["far"]))
    assert one_more_page(pod) == REFUSED
    assert {kind: set(pages) for kind, pages in pages_by_node(lab.node, pod.pid()).items()} == {
        "anonymous": {1},
        "file": {1},
    }


def test_the_pool_grows_before_the_pod_is_bound_and_shrinks_after(lab, workloads):
    node = lab.node
    aligned_claim(workloads, "db", hugepages("8Mi", on_node(0)), mount=MOUNT)
    pod = workloads.pod("db", toucher(lab, anonymous=1, in_file=3, claims=["db"]))
    wait_for("the pod to be bound", lambda: pod.get()["spec"].get("nodeName"), timeout=120)
    assert pool_size(node, 0) == 4

    assert one_more_page(pod) == REFUSED
    found = pages_by_node(node, pod.pid())
    assert (found["huge anonymous"], found["huge file"]) == ({0: 1}, {0: 3})
    pod.delete()
    wait_for("the pages to go back", lambda: pool_size(node, 0) == 0, timeout=90)


def test_the_example(lab, workloads):
    pod = apply(workloads, "memory/on-demand").running()
    assert sum(pool_size(node, 0) for node in lab.nodes) + pool_size(lab.node, 1) == 4
    pod.delete()
    wait_for("the pages to go back", lambda: not any(pool_size(node, 0) for node in lab.nodes), timeout=90)


def test_pages_go_back_if_the_pod_never_comes(lab, workloads):
    node = lab.node
    node.stop("kubelet")
    try:
        aligned_claim(workloads, "never", hugepages("8Mi", on_node(0)))
        pod = workloads.pod("never", container(claims=["never"]))
        wait_for("the pool to grow", lambda: pool_size(node, 0) == 4, timeout=90)
        lab.api.delete(f"{pod.path}?gracePeriodSeconds=0")
        wait_for("the pages to go back", lambda: pool_size(node, 0) == 0, timeout=90)
    finally:
        before = slices_of(lab, node)
        node.start("kubelet")
    # A kubelet that starts deletes its node's slices.
    wait_for("new slices", lambda: len(slices_of(lab, node) - before) == len(before), timeout=90)
    chart.wait_ready(lab)


def test_a_node_that_cannot_grow_sends_the_pod_to_another(lab, workloads):
    full, other = lab.nodes
    # Memory that no claim has booked, and that the kernel can neither drop nor move.
    fill = "mkdir /fill && mount -t tmpfs -o mpol=bind:0,size=450m fill /fill && fallocate -l 450M /fill/all"
    full.run(["sh", "-c", fill])
    try:
        aligned_claim(workloads, "db", hugepages("600Mi", on_node(0)), mount=MOUNT)
        aligned_claim(workloads, "heap", memory("64Mi"))  # The full NUMA node offers none.
        term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [full.name]}]}
        preferred = {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "preference": term}]}
        main = toucher(lab, anonymous=298, in_file=2, claims=["db", "heap"])
        pod = workloads.pod("db", main, nodeSelector={}, affinity={"nodeAffinity": preferred})
        assert "of 300 pages (600Mi) of hugepages-2Mi on NUMA node 0" in pod.event("the kernel supplied")
        assert wait_for("the pod to be bound", lambda: pod.get()["spec"].get("nodeName"), 180) == other.name
        assert (pool_size(full, 0), pool_size(other, 0)) == (0, 300)
        assert capacity(lab, full, ON_DEMAND) != LIMIT
    finally:
        full.run(["umount", "/fill"])

    # That one has cgroup v1.
    workloads.node = other
    pod = Pod(workloads, "db")
    assert one_more_page(pod) == REFUSED
    assert hugetlb_limits(other, pod.cgroup("hugetlb")) == {600 * MIB}
    assert memory_limit(other, pod) == 64 * MIB
    assert pod.get()["spec"]["containers"][0]["resources"]["requests"]["memory"] == "664Mi"
    pod.delete()
    wait_for("the pages to go back", lambda: pool_size(other, 0) == 0, timeout=90)
