"""Offline CPUs among a thousand patches, and while the agent may not read any."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from lab.waiting import wait_for
from pinfold.model.cpuset import CpuSet
from pinfold.patches.rules.patch import PATCHES
from tests.e2e.test_admin import admin  # noqa: F401

pytestmark = [pytest.mark.needs(gate="DRAConsumableCapacity"), pytest.mark.deployment]

BINDINGS = "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings"


@pytest.mark.lengthy
def test_a_drain_evicts_among_1200_patches_and_every_status_is_true(admin, workloads):  # noqa: F811
    def create(number):
        admin.create(f"p{number}", filter={"driver": "dra.cpu"}, attributes={f"a.b/c{number}": {"int": 1}})

    def states():
        return {one.get("status", {}).get("state") for one in admin.api.get(PATCHES)["items"]}

    holder = workloads.pinned("holder").running()
    cpu = holder.cpus()
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(create, range(1200)))
    assert "holder is gone" in admin.run("drain", f"--cpus={cpu}", "--timeout=30")
    assert admin.api.find(holder.path) is None
    wait_for("true statuses", lambda: states() == {"Applied", "Refused"}, timeout=60)


def test_a_drained_shared_cpu_is_applied_and_stays_offline_without_the_right_to_list(
    admin,  # noqa: F811
    agent,
    workloads,
    online,
):
    bystander = workloads.pod("bystander").running()
    admin.run("drain", f"--cpus={online.lowest}")
    bystander.wait_for_cpus(rest := online - CpuSet.of([online.lowest]))

    binding, devices = admin.api.get(f"{BINDINGS}/pinfold-patches"), agent.devices()
    admin.api.delete(f"{BINDINGS}/pinfold-patches")
    try:
        old = agent.pod
        old.delete()
        wait_for(
            "the next agent", lambda: agent.pod.name != old.name and "running" in agent.pod.status()["state"]
        )
        wait_for(
            "its list to be refused",
            lambda: "resourceslicepatches.pinfold.dev is forbidden" in agent.pod.log(),
        )
        assert workloads.pod("later").running().cpus() == bystander.cpus() == rest
        assert agent.devices() == devices
    finally:
        del binding["metadata"]["resourceVersion"]
        admin.api.create(BINDINGS, binding)
    agent.wait_until_serving()
    [patch] = admin.api.get(PATCHES)["items"]
    assert admin.status(patch["metadata"]["name"], "Applied")["matchedNodes"] == 1


def test_requests_have_their_priority_levels(admin, workloads):  # noqa: F811
    workloads.pinned("holder").running()
    lines = admin.api.text("/metrics").splitlines()
    counted = [line for line in lines if line.startswith("apiserver_flowcontrol_dispatched_requests_total")]
    # Not the lease's: in kube-system a built-in schema gives it the same level first.
    for schema, level in (("pinfold-claims", "system"), ("pinfold", "workload-low")):
        assert any(f'flow_schema="{schema}",priority_level="{level}"' in line for line in counted), schema
