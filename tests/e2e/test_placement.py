"""A claim's parameters reach the kernel."""

import pytest

from lab import chart
from pinfold.admission.rules.catalog import on_numa
from pinfold.model.cpuset import CpuSet
from testing.workloads import container, request


def parameters(**cpu_config):
    return {"apiVersion": "v1alpha1", "cpuConfig": cpu_config}


def cores(node, cpus):
    path = "/sys/devices/system/cpu/cpu{}/topology/thread_siblings_list"
    return {CpuSet.parse(node.read(path.format(cpu))) for cpu in cpus}


def test_a_claim_with_the_shared_pool_runs_on_both_and_keeps_its_cpus_to_itself(agent, workloads, online):
    agent.ensure()
    uid = workloads.claim("db", parameters=parameters(sharedPool=True))["metadata"]["uid"]
    db = workloads.pod("db", container(claims=["db"])).running()
    assert db.first_cpus() == db.cpus() == online
    own = online - workloads.pod("web").running().cpus()
    assert own
    assert f"DRA_CPUSET_{uid}={own}\0" in workloads.node.read(f"/proc/{db.pid()}/environ")


@pytest.mark.deployment
def test_a_misspelt_parameter_that_slips_past_admission_fails_the_claim_and_says_what_is_free(
    cluster, agent, workloads
):
    agent.ensure()
    with chart.controller_stopped(cluster):
        workloads.claim("bad", parameters=parameters(placment="packed"))
    message = workloads.pod("bad", container(claims=["bad"])).event("did you mean placement?")
    assert "free CPUs: " in message
    assert "hands the pod back" not in message
    assert agent.booked() == []


@pytest.mark.emulated
@pytest.mark.lengthy
@pytest.mark.needs(cpus=8, gate="DRAConsumableCapacity")
def test_whole_cores_that_follow_the_pool_beside_a_spread(node, agent, workloads, online):
    agent.ensure("--group-by=machine")
    workloads.claim("db", request(2), parameters=parameters(wholeCores=True, sharedPool=True))
    db = workloads.pod("db", container(claims=["db"])).running()
    workloads.claim("spread", request(2), parameters=parameters(placement="spread-cores"))
    spread = workloads.pod("spread", container(claims=["spread"])).running().cpus()
    assert len(cores(node, spread)) == 2
    assert db.cpus() == online - spread

    own = online - spread - workloads.pod("web").running().cpus()
    assert (len(own), CpuSet.union(cores(node, own))) == (2, own)


@pytest.mark.emulated
@pytest.mark.lengthy
@pytest.mark.needs(cpus=8, gate="DRAConsumableCapacity")
def test_whole_cores_wait_unscheduled_among_fragments_and_run_once_a_core_is_free(node, agent, workloads):
    agent.ensure()

    def on(numa):
        return request(2, selectors=[{"cel": {"expression": on_numa(numa)}}])

    # NUMA node 0 offers one core, and node 1 two.
    filler = workloads.pinned("filler", on(0))
    workloads.claim("halves", on(1), parameters=parameters(placement="spread-cores"))
    assert len(cores(node, workloads.pod("halves", container(claims=["halves"])).running().cpus())) == 2
    freed = filler.running().cpus()

    workloads.claim("db", request(2), parameters=parameters(wholeCores=True))
    db = workloads.pod("db", container(claims=["db"]))
    db.event("cannot allocate all claims")
    assert "nodeName" not in db.get()["spec"]
    filler.delete()
    assert cores(node, db.running().cpus()) == {freed}
