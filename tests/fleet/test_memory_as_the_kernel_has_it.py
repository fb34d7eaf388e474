"""Reserved and surplus hugepages, and NUMA nodes that change under a container. Node 1 has Linux 6.1."""

import contextlib

import pytest

from lab import chart
from lab.waiting import wait_for
from testing.workloads import Workloads, container
from tests.e2e.memory import (
    MIB,
    aligned_claim,
    all_pods,
    allowed_mems,
    capacity,
    hugepages,
    memory,
    memory_limit,
    on_node,
    one_more_page,
    pages_by_node,
    pool_size,
    toucher,
)

pytestmark = [pytest.mark.emulated, pytest.mark.lengthy]

ON_DEMAND = 'device.attributes["dra.memory"].onDemand'
RESERVED = "/sys/kernel/mm/hugepages/hugepages-2048kB/resv_hugepages"
MAP_FOUR_PAGES = (
    "import mmap, signal; kept = mmap.mmap(-1, 8 << 20, mmap.MAP_PRIVATE | 0x40000); signal.pause()"
)


@pytest.fixture
def workloads(lab, installed):
    workloads = Workloads(lab, lab.nodes[1])
    yield workloads
    workloads.clear()


@contextlib.contextmanager
def hugetlbfs(node, options="rw"):
    node.run(["sh", "-c", f"mkdir -p /run/huge && mount -t hugetlbfs -o {options} none /run/huge"])
    try:
        yield "/run/huge"
    finally:
        node.run(["umount", "/run/huge"])


@contextlib.contextmanager
def agent_paused(lab, node):
    pid = str(chart.agent_pod(lab, node).pid())
    node.run(["kill", "-STOP", pid])
    try:
        yield
    finally:
        node.run(["kill", "-CONT", pid], check=False)


def test_reserved_pages_are_not_free_and_a_claimants_count_once(lab, workloads):
    def claimant(name, main=None):
        aligned_claim(workloads, name, hugepages("8Mi", f"!{ON_DEMAND}"))
        return workloads.pod(name, main or container(claims=[name]))

    node = workloads.node
    node.set_hugepages(0, 12)
    try:
        wait_for("the pages", lambda: capacity(lab, node, "hugepages-2m-numa000") == "24Mi")
        with hugetlbfs(node, "min_size=24M"):
            refused = claimant("refused")
            assert "needs 4 pages of hugepages-2Mi" in refused.event("have reserved 12 of the 12")
            assert "running" not in refused.status()["state"]
            refused.delete()

        command = ["python", "-IS", "-c", MAP_FOUR_PAGES]
        claimant("mapper", toucher(lab, claims=["mapper"]) | {"command": command}).running()
        wait_for("its reservation", lambda: int(node.read(RESERVED)) == 4)
        with hugetlbfs(node, "min_size=8M"):
            claimant("last").running()
    finally:
        workloads.delete_pods()
        node.set_hugepages(0, 0)
        wait_for("the pages to go", lambda: not capacity(lab, node, "hugepages-2m-numa000"))


def test_surplus_pages_on_another_numa_node_leave_no_page_behind(workloads):
    node = workloads.node
    node.set_hugepages(1, 4)
    with hugetlbfs(node) as directory:
        node.run(["fallocate", "-l", "8M", f"{directory}/pages"])
        node.write("/sys/devices/system/node/node1/hugepages/hugepages-2048kB/nr_hugepages", "0")
        aligned_claim(workloads, "db", hugepages("12Mi", ON_DEMAND))
        pod = workloads.pod("db", container(claims=["db"]))
        wait_for("the pod to be bound", lambda: pod.get()["spec"].get("nodeName"), timeout=120)
        assert pool_size(node, 0) == 6
        pod.delete()
        # This kernel makes the pool no smaller than that surplus.
        wait_for("the pool to shrink", lambda: pool_size(node, 0) == 4)
    wait_for("the rest to go back", lambda: pool_size(node, 0) == 0, timeout=90)


def test_on_cgroup_v1_a_repair_moves_the_pages_and_caps_an_inherited_limit(lab, workloads):
    def anonymous_pages_lie_on():
        return pages_by_node(node, pod.pid())["anonymous"].keys()

    node = workloads.node
    aligned_claim(workloads, "far", memory("128Mi", where=on_node(1)))
    pod = workloads.pod("far", toucher(lab, claims=["far"]), resources={"limits": {"memory": "512Mi"}})
    one_more_page(pod)

    with agent_paused(lab, node):
        node.run(["kill", str(pod.pid())])
        one_more_page(pod.running(restarts=1))
        assert (0 in anonymous_pages_lie_on(), memory_limit(node, pod)) == (True, 512 * MIB)
    wait_for("its NUMA node", lambda: allowed_mems(node, pod.pid()) == "1", timeout=90)
    wait_for("the pages to follow", lambda: anonymous_pages_lie_on() == {1}, timeout=30)
    wait_for("the claim's limit", lambda: memory_limit(node, pod) == 128 * MIB, timeout=30)

    # As a privileged container can: a child cpuset on the other NUMA node, with the process in it.
    pid = pod.pid()
    stray = (
        f"cd {pod.cgroup('cpuset')} && echo 0-1 > cpuset.mems && mkdir inner && cd inner && "
        "cat ../cpuset.cpus > cpuset.cpus && echo 0-1 > cpuset.mems && echo 1 > cpuset.memory_migrate && "
        f"echo {pid} > cgroup.procs && echo 0 > cpuset.mems && echo 0 > cpuset.memory_migrate"
    )
    with agent_paused(lab, node):
        node.run(["sh", "-c", stray])
        assert anonymous_pages_lie_on() == {0}
    wait_for("the child's pages to follow", lambda: anonymous_pages_lie_on() == {1})
    assert allowed_mems(node, pid) == "1"


def test_a_numa_node_that_pods_lose_is_withdrawn_and_its_claim_is_not_ready(lab, workloads):
    def is_ready():
        (device,) = lab.api.get(f"{workloads.claims}/far")["status"]["devices"]
        return next(one["status"] for one in device["conditions"] if one["type"] == "Ready") == "True"

    node = workloads.node = lab.nodes[0]  # Version 2 lets a parent shrink under its children.
    aligned_claim(workloads, "far", memory("64Mi", where=on_node(1)))
    pod = workloads.pod("far", container(claims=["far"])).running()
    wait_for("the claim to be ready", is_ready)
    mems = f"{all_pods(pod.cgroup('cpuset'))}/cpuset.mems"
    node.write(mems, "0")
    try:
        wait_for("the device to go", lambda: not capacity(lab, node, "memory-numa001"), timeout=40)
        pod.event("gets its memory from NUMA nodes 0, and claims 1")
        wait_for("the claim not to be ready", lambda: not is_ready())
    finally:
        node.write(mems, "0-1")
    wait_for("both to return", lambda: capacity(lab, node, "memory-numa001") and is_ready())
