"""Claimed memory is there when it is touched, whoever came first. Each NUMA node has 2 GiB."""

import contextlib
import json
import re

import pytest

from lab import chart
from lab.helm import RELEASE, helm
from lab.waiting import wait_for
from pinfold.model.quantity import parse_quantity
from tests.e2e.memory import (
    MIB,
    aligned_claim,
    allowed_mems,
    capacity,
    is_ready,
    late_toucher,
    memory,
    on_node,
    pages_by_node,
    touch,
)

pytestmark = [
    pytest.mark.emulated,
    pytest.mark.lengthy,
    pytest.mark.needs(node="vm", cpus=8, gate="DRAConsumableCapacity"),
]


def mebibytes_by_node(node, pod):
    return {number: pages >> 8 for number, pages in pages_by_node(node, pod.pid())["anonymous"].items()}


@contextlib.contextmanager
def host_leaving(node, mebibytes):
    """The host takes all but so much of NUMA node 0, and nobody can steer it."""
    sizes = re.findall(
        r"(?:MemFree|ctive\(file\)):\s*(\d+)", node.read("/sys/devices/system/node/node0/meminfo")
    )
    size = sum(map(int, sizes)) // 1024 - mebibytes
    mount = f"mount -t tmpfs -o size={size}m,mpol=bind:0 none /run/ballast"
    node.run(["sh", "-c", f"mkdir -p /run/ballast && {mount}"])
    try:
        node.run(["fallocate", "-l", f"{size}M", "/run/ballast/file"])
        yield
    finally:
        node.run(["umount", "/run/ballast"])


def test_other_pods_cannot_eat_it_and_it_spills_before_it_is_killed(cluster, node, agent, workloads):
    def offered():
        return parse_quantity(capacity(cluster, node, "memory-numa001") or "0") / MIB

    agent.ensure()
    aligned_claim(workloads, "db", memory("600Mi", where=on_node(0)))
    db = workloads.pod("db", late_toucher(cluster, 500, claims=["db"])).running()
    # It ranks as a pod that requests its claim.
    total = parse_quantity(cluster.api.get(f"/api/v1/nodes/{node.name}")["status"]["capacity"]["memory"])
    assert int(node.read(f"/proc/{db.pid()}/oom_score_adj")) == 1000 - 1000 * 600 * MIB // total
    assert offered() > 1200

    limits = {"cpu": "1", "memory": "1950Mi"}
    large = workloads.pod("large", late_toucher(cluster, 1900, limits=limits)).running()
    wait_for("its request to leave the offer", lambda: offered() < 200)
    touch(node, large)
    touch(node, db)
    assert mebibytes_by_node(node, db).keys() == {0}
    assert is_ready(workloads, "db")
    large.delete()

    node.run(["kill", "-USR2", str(db.pid())])
    wait_for("the claimant to let go", lambda: mebibytes_by_node(node, db)[0] < 50)
    with host_leaving(node, 350):
        db.event("may take memory from NUMA nodes 0-1, and claims 0")
        touch(node, db)
        assert mebibytes_by_node(node, db)[1] > 100
        assert not is_ready(workloads, "db")
        agent.pod.delete()
        agent.ensure()
        assert allowed_mems(node, db.pid()) == "0-1"
    wait_for("the pages to come home", lambda: mebibytes_by_node(node, db).keys() == {0}, timeout=90)
    wait_for("the claim to be ready", lambda: is_ready(workloads, "db"))


def test_a_pod_that_requests_nothing_is_moved_away(cluster, node, agent, workloads):
    agent.ensure()
    aligned_claim(workloads, "db", memory("900Mi", where=on_node(0)))
    db = workloads.pod("db", late_toucher(cluster, 850, claims=["db"]))
    hog = workloads.pod("hog", late_toucher(cluster, 1000))
    db.running()
    touch(node, hog)
    wait_for("its pages to move", lambda: mebibytes_by_node(node, hog).get(0, 0) < 10, timeout=90)
    wait_for("the claim to be ready", lambda: is_ready(workloads, "db"))
    touch(node, db)
    assert mebibytes_by_node(node, db).keys() == {0}


def test_an_uninstall_lets_go_of_a_container_that_was_created_steered(cluster, node, agent, workloads):
    agent.ensure()
    aligned_claim(workloads, "db", memory("1200Mi", where=on_node(0)))
    db = workloads.pod("db", late_toucher(cluster, 1, claims=["db"])).running()
    web = workloads.pod("web", late_toucher(cluster, 1, limits={"memory": "1200Mi"})).running()
    assert allowed_mems(node, web.pid()) == "1"
    db.delete()
    try:
        helm("uninstall", RELEASE, "--timeout=5m", kubeconfig=cluster.kubeconfig)
        chart.wait_gone(cluster)
    finally:
        agent.stop()

    assert allowed_mems(node, web.pid()) == "0-1"
    container_id = web.status()["containerID"].partition("://")[2]
    spec = json.loads(node.run(["ctr", "--namespace=k8s.io", "containers", "info", "--spec", container_id]))
    assert spec["linux"]["resources"]["cpu"]["mems"] == "0-1"
