"""Memory and hugepages on a node with two NUMA nodes."""

import pytest

from lab.waiting import wait_for
from pinfold.model.cpuset import CpuSet
from testing.workloads import container, request
from tests.e2e.examples import apply
from tests.e2e.memory import (
    MIB,
    MOUNT,
    REFUSED,
    aligned_claim,
    all_pods,
    allowed_mems,
    capacity,
    hugepages,
    hugetlb_limits,
    is_ready,
    late_toucher,
    memory,
    on_node,
    one_more_page,
    pages_by_node,
    touch,
    toucher,
)
from tests.e2e.needs import unmet

pytestmark = [pytest.mark.emulated, pytest.mark.needs(node="vm", cpus=8, gate="DRAConsumableCapacity")]


@pytest.fixture(scope="module")
def pools(cluster, node, agent):
    """64 MiB on each NUMA node, which the agent finds as it runs and the kubelet as it starts."""
    if lack := unmet(cluster, node="vm", cpus=8, gate="DRAConsumableCapacity"):
        pytest.skip(f"needs {lack}")
    agent.ensure()

    def resize(count, allocatable):
        for number in (0, 1):
            node.set_hugepages(number, count)
        node.restart("kubelet")
        path = f"/api/v1/nodes/{node.name}"
        wait_for(
            "the kubelet to count the pages",
            lambda: cluster.api.get(path)["status"]["allocatable"]["hugepages-2Mi"] == allocatable,
        )
        agent.wait_until_serving()

    resize(32, "128Mi")
    wait_for("the new pages", lambda: capacity(cluster, node, "hugepages-2m-numa001") == "64Mi", timeout=90)
    yield
    resize(0, "0")  # Or a placeholder would hold the missing pages through all later tests.


def test_pages_lie_beside_the_cpus_and_one_too_many_is_refused(cluster, node, pools, workloads):
    native = toucher(cluster, anonymous=2)
    native["resources"]["limits"] = {"hugepages-2Mi": "4Mi", "memory": "64Mi"}
    neighbour = workloads.pod("native", native)
    aligned_claim(
        workloads, "db", request(2), memory("128Mi", where=on_node(1)), hugepages("10Mi"), mount=MOUNT
    )
    db = workloads.pod(
        "db", toucher(cluster, anonymous=2, in_file=3, claims=["db"]), toucher(cluster, name="side")
    )

    assert one_more_page(db) == REFUSED
    assert db.cpus() <= CpuSet.parse(node.read("/sys/devices/system/node/node1/cpulist"))
    found = pages_by_node(node, db.pid())
    assert found.pop("anonymous").keys() == {1}
    assert found == {"file": {1: 512}, "huge anonymous": {1: 2}, "huge file": {1: 3}}

    # The pod's higher limit is no gift to a container without the claim.
    assert one_more_page(db, "side") == REFUSED
    assert allowed_mems(node, db.pid("side")) == "0-1"
    cgroup = db.cgroup("hugetlb")
    assert hugetlb_limits(node, cgroup) == hugetlb_limits(node, db.pod_cgroup("hugetlb")) == {10 * MIB}

    assert one_more_page(neighbour) == REFUSED
    assert pages_by_node(node, neighbour.pid())["huge anonymous"].total() == 2

    # A kubelet that starts limits all pods together to the pages that it sees, until its next round.
    above = all_pods(cgroup)
    for kind in ("", "rsvd."):
        node.write(f"{above}/hugetlb.2MB.{kind}max", str(128 * MIB))
    wait_for("room above the pods", lambda: min(hugetlb_limits(node, above)) >= 138 * MIB)
    db.delete()
    wait_for("the limit to go down", lambda: 138 * MIB not in hugetlb_limits(node, above))


def test_a_claimant_has_its_pages_whatever_native_pods_take_and_they_have_theirs(
    cluster, node, pools, workloads
):
    def native(name, mebibytes):
        limits = {"hugepages-2Mi": f"{mebibytes}Mi", "memory": "64Mi"}
        return workloads.pod(name, late_toucher(cluster, mebibytes, huge=True, limits=limits))

    def pages_of(pod):
        return pages_by_node(node, pod.pid())["huge anonymous"]

    aligned_claim(workloads, "packets", hugepages("32Mi", where=on_node(0)))
    claimant = workloads.pod("packets", late_toucher(cluster, 32, huge=True, claims=["packets"])).running()
    greedy = native("greedy", 128)
    greedy.event("Insufficient hugepages-2Mi")
    greedy.delete()

    # It runs beside the claim's pages, and could take them all.
    touch(node, fitting := native("fitting", 64))
    touch(node, claimant)
    assert (pages_of(fitting), pages_of(claimant)) == ({1: 32}, {0: 16})
    wait_for("its pages to leave the offer", lambda: not capacity(cluster, node, "hugepages-2m-numa001"))
    assert is_ready(workloads, "packets")
    fitting.delete()

    # No one NUMA node holds this one, and it takes the claim's pages while the claimant has given them up.
    wide = native("wide", 96).running()
    claimant.event("may take memory from NUMA nodes 0-1, and claims 0")
    node.run(["kill", "-USR2", str(claimant.pid())])
    wait_for("the claimant to let go", lambda: "huge anonymous" not in pages_by_node(node, claimant.pid()))
    touch(node, wide)
    touch(node, claimant)
    assert (pages_of(wide), pages_of(claimant)) == ({0: 32, 1: 16}, {1: 16})
    assert not is_ready(workloads, "packets")
    wide.delete()
    wait_for("the pages to come home", lambda: pages_of(claimant) == {0: 16}, timeout=60)
    wait_for("the claim to be ready", lambda: is_ready(workloads, "packets"))


def test_a_claim_that_fits_no_single_numa_node_waits_for_room(node, pools, workloads):
    holders = []
    for number in (0, 1):
        aligned_claim(workloads, f"holder-{number}", memory("1200Mi", where=on_node(number)))
        holders.append(workloads.pod(f"holder-{number}", container(claims=[f"holder-{number}"])))
    for holder in holders:
        holder.running()

    # Each has about 700 MiB left.
    aligned_claim(workloads, "late", request(1), memory("1Gi"))
    late = workloads.pod("late", container(claims=["late"]))
    late.event("cannot allocate all claims")
    assert late.get()["status"]["phase"] == "Pending"
    holders[1].delete()
    assert allowed_mems(node, late.running().pid()) == "1"


def test_the_example(node, pools, workloads):
    pod = apply(workloads, "memory/aligned").running()
    number = allowed_mems(node, pod.pid())
    assert pod.cpus() <= CpuSet.parse(node.read(f"/sys/devices/system/node/node{number}/cpulist"))
    assert f" {MOUNT} hugetlbfs " in node.read(f"/proc/{pod.pid()}/mounts")


def test_a_prioritized_list_falls_back_on_small_pages(node, pools, workloads):
    pod = apply(workloads, "features/prioritized-pages").running()
    mounts = [line.split() for line in node.read(f"/proc/{pod.pid()}/mounts").splitlines()]
    assert [(one[1], "pagesize=2M" in one[3]) for one in mounts if one[2] == "hugetlbfs"] == [
        ("/hugepages-2Mi", True)
    ]


@pytest.mark.needs(gate="DRANodeAllocatableResources")
def test_claimed_hugepages_count_against_the_node(pools, agent, workloads):
    agent.ensure(config={"publishNodeAllocatableResourceMapping": True})
    aligned_claim(workloads, "db", hugepages("32Mi"))
    workloads.pod("db", container(claims=["db"])).running()
    native = container()
    native["resources"]["limits"] = {"hugepages-2Mi": "34Mi", "memory": "64Mi"}
    workloads.pod("native", native).event("Insufficient hugepages-2Mi")
