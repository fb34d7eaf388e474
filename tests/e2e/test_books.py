"""The node's books against the kubelet's, and pods that slip past admission."""

import json

import pytest

from lab.node_config import KUBELET_CONFIG
from lab.waiting import wait_for
from pinfold.model.cpuset import CpuSet
from pinfold.model.quantity import parse_quantity
from pinfold.slices.accounts import ACCOUNTS, decode_accounts
from testing.workloads import container


def withheld(agent):
    notes = (one["metadata"].get("annotations", {}).get(ACCOUNTS, "") for one in agent.slices())
    return sum(one.withheld for note in notes for one in decode_accounts(note) if one.resource == "cpu")


def requesting(millicores, **fields):
    made = container(**fields)
    made["resources"]["requests"] = {"cpu": f"{millicores}m"}
    return made


def slipped(workloads, name, millicores):
    """Admission cannot tell what a claim takes that does not exist yet."""
    pod = workloads.pod(name, requesting(millicores, claims=[name]))
    workloads.claim(name)
    assert (
        parse_quantity(pod.get()["spec"]["containers"][0]["resources"]["requests"]["cpu"]) * 1000
        == millicores
    )
    return pod


def test_what_a_slipped_pod_does_not_request_is_withheld_until_it_ends(agent, workloads):
    agent.ensure()
    pod = slipped(workloads, "early", 333).running()
    assert len(pod.cpus()) == 1
    assert "667m more in requests.cpu" in pod.event("uncovered")
    wait_for("the rest of the claim to be withheld", lambda: withheld(agent) == 667)
    pod.delete()
    wait_for("nothing to be withheld", lambda: withheld(agent) == 0)


def test_a_slipped_pod_gets_no_cpu_that_other_pods_have_requested(agent, workloads, online):
    agent.ensure()
    other = workloads.pod("other", requesting(1000 * len(online) - 999)).running()
    pod = slipped(workloads, "early", 10)
    assert f"would leave {len(online) - 1} to pods that request" in pod.event("would leave")
    assert agent.booked() == []
    assert other.cpus() == online


@pytest.fixture
def restart_kubelet(node):
    before = node.read(KUBELET_CONFIG)

    def restart(**settings):
        node.stop("kubelet")
        node.write(KUBELET_CONFIG, json.dumps(json.loads(before) | settings))
        node.start("kubelet")

    yield restart
    restart()


@pytest.mark.deployment
def test_the_cpu_that_the_kubelet_reserves_leaves_the_pool_and_the_offer(
    agent, workloads, online, restart_kubelet
):
    agent.ensure("--cpu-device-mode=individual")
    pod, last = workloads.pod("web").running(), CpuSet.of([max(online)])

    def offered():
        return CpuSet.of(device["attributes"]["dra.cpu/cpuID"]["int"] for device in agent.devices())

    assert last <= offered()
    restart_kubelet(reservedSystemCPUs=str(last))
    pod.wait_for_cpus(online - last)
    wait_for("all other CPUs to be offered", lambda: offered() == online - last)
    assert withheld(agent) == 0
    restart_kubelet()
    pod.wait_for_cpus(online)
