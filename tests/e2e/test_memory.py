"""Claims for ordinary memory, on any node."""

import pytest

from lab import chart
from lab.api import ApiError
from lab.waiting import wait_for
from pinfold.model.quantity import parse_quantity
from testing.workloads import container, request
from tests.e2e.examples import apply
from tests.e2e.memory import (
    MIB,
    aligned_claim,
    allowed_mems,
    capacity,
    memory,
    memory_limit,
    on_node,
)

pytestmark = pytest.mark.needs(gate="DRAConsumableCapacity")


def test_the_claim_is_the_limit_where_the_pod_sets_none(node, agent, workloads):
    agent.ensure()
    aligned_claim(workloads, "plain", request(1), memory("64Mi", where=on_node(0)))
    aligned_claim(workloads, "own", memory("64Mi"))
    limited = container("limited", claims=["own"])
    limited["resources"]["limits"] = {"memory": "96Mi"}
    pod = workloads.pod("db", container(claims=["plain"]), limited).running().running("limited")

    assert len(pod.first_cpus()) == 1
    assert allowed_mems(node, pod.pid()) == "0"
    assert (memory_limit(node, pod), memory_limit(node, pod, "limited")) == (64 * MIB, 96 * MIB)
    pod.delete()
    assert agent.booked() == []


@pytest.mark.deployment
def test_a_bad_parameter_is_refused_or_else_fails_its_claim_alone(cluster, agent, workloads):
    agent.ensure()
    with pytest.raises(ApiError, match="write mountPath: /dev/hugepages"):
        aligned_claim(workloads, "bad", memory("64Mi"), mount="hugepages")
    with chart.controller_stopped(cluster):
        aligned_claim(workloads, "bad", memory("64Mi"), mount="hugepages")
    bad = workloads.pod("bad", container(claims=["bad"]))
    assert "write mountPath: /dev/hugepages" in bad.event("'hugepages' is no absolute path")
    assert agent.booked() == []


@pytest.mark.needs(gate="DRANodeAllocatableResources")
def test_a_pod_with_only_a_claim_counts_against_the_node(cluster, node, agent, workloads):
    agent.ensure(config={"publishNodeAllocatableResourceMapping": True})
    allocatable = cluster.api.get(f"/api/v1/nodes/{node.name}")["status"]["allocatable"]
    share = int(parse_quantity(capacity(cluster, node, "memory-numa000"))) // 2 // MIB * MIB
    db = apply(workloads, "features/node-allocatable", ("256Mi", f'"{share}"')).running()
    assert memory_limit(node, db) == share

    # Either fits an empty node with room to spare for the agent.
    wanted = {
        "memory": str(int(parse_quantity(allocatable["memory"])) - share // 2),
        "cpu": f"{int(allocatable['cpu']) * 1000 - 500}m",
    }
    waiting = []
    for resource, amount in wanted.items():
        big = container()
        big["resources"]["requests"] = {resource: amount}
        waiting.append(workloads.pod(resource, big))
        waiting[-1].event(f"Insufficient {resource}")
    db.delete()
    # The scheduler looks again when the claim goes, or after five minutes.
    cluster.api.delete(workloads.claims)
    for pod in waiting:
        wait_for(f"{pod.name} to be bound", lambda pod=pod: pod.get()["spec"].get("nodeName"))
