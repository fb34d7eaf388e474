"""Patches, `pinfold drain` and evictions, with every component real."""

import contextlib
import subprocess
import sys

import pytest

from lab.api import ApiError
from lab.isolation.workspace import CHECKOUT
from lab.waiting import wait_for
from pinfold.model.device import OFFLINE
from pinfold.patches.rules.patch import PATCHES
from pinfold.slices.stoppers import real_devices
from testing.patches import patch_object, selector
from testing.workloads import DRA, request
from tests.e2e.examples import apply, pod_group

pytestmark = pytest.mark.needs(gate="DRADeviceTaints")


class Admin:
    def __init__(self, cluster, node):
        self.cluster, self.node, self.api = cluster, node, cluster.api

    def run(self, command, *flags, status=0):
        words = [sys.executable, "-m", "pinfold", command, self.node.name, *flags]
        done = subprocess.run(
            words,
            env={"KUBECONFIG": str(self.cluster.kubeconfig)},
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout + done.stderr

    def create(self, name, **devices):
        self.api.create(PATCHES, patch_object(name, **devices))

    def status(self, name, state):
        def reached():
            status = self.api.get(f"{PATCHES}/{name}").get("status", {})
            return status.get("state") == state and status

        return wait_for(f"patch {name} to be {state}", reached, timeout=30)


@pytest.fixture
def admin(cluster, node, agent, workloads):
    agent.ensure()
    before = agent.devices()
    yield Admin(cluster, node)
    cluster.api.delete(PATCHES)
    for name in ("gold-cpus", "fw-upgrade"):
        cluster.api.delete(f"{DRA}/deviceclasses/{name}")
    workloads.delete_pods()
    wait_for("the slices to be as before", lambda: agent.devices() == before)
    wait_for("the reports to go", lambda: not any("annotations" in s["metadata"] for s in agent.slices()), 10)


def wait_until_refused(pod):
    pod.event("cannot allocate all claims")
    assert "nodeName" not in pod.get()["spec"]


def test_an_added_attribute_makes_a_pending_claim_run(admin, agent, workloads):
    before = agent.devices()
    gold = selector('device.attributes["admin.example.com"].?tier.orValue("") == "gold"')
    pod = workloads.pinned("gold", request(selectors=[gold]))
    wait_until_refused(pod)
    admin.create(
        "broken", filter={"selectors": [selector("device.nothing")]}, attributes={"a.b/c": {"int": 1}}
    )
    admin.create("greedy", filter={"deviceClassName": "dra.cpu"}, capacity={"dra.cpu/cpu": {"value": 9999}})
    admin.create("reckless", attributes={OFFLINE: {"string": "oops"}})
    admin.create(
        "blank", filter={"driver": "dra.cpu", "device": None}, attributes={OFFLINE: {"string": "oops"}}
    )
    admin.cluster.kubectl("apply", "--filename", CHECKOUT / "examples/admin/gold-tier.yaml")
    pod.running()

    status = admin.status("gold-tier", "Applied")
    tiers = [one for one in agent.devices() if "admin.example.com/tier" in one["attributes"]]
    assert (status["matchedDevices"], status["matchedNodes"]) == (len(tiers), 1)
    assert "a selector is refused" in admin.status("broken", "Refused")["message"]
    assert "confirmEvictAll" in admin.status("reckless", "Refused")["message"]
    assert "filter.device: it has no value" in admin.status("blank", "Refused")["message"]
    [refusal] = admin.status("greedy", "Refused")["refusals"]
    assert "may lower it, not raise it" in refusal["message"]
    assert refusal["examples"] == [admin.node.name]
    table = admin.cluster.kubectl("get", "rsp")
    assert ["reckless", "Refused", "0", "0", "oops"] in [line.split()[:5] for line in table.splitlines()]
    with pytest.raises(ApiError, match="NoSchedule"):
        admin.create("typo", taints=[{"key": "a", "effect": "NoExec"}])

    admin.api.delete(f"{PATCHES}/gold-tier")
    wait_for("the slice to be restored", lambda: agent.devices() == before)
    assert "running" in pod.status()["state"]


def test_a_cordon_holds_through_each_edit_of_whom_it_names(admin, agent):
    def edit(reason, **named):
        chosen = {"nodeName": None, "pool": None} | named
        devices = {"filter": chosen, "attributes": {OFFLINE: {"string": reason}}}
        admin.api.patch(f"{PATCHES}/moving", {"spec": {"devices": devices}})

    def reasons(devices):
        return {one["attributes"].get(OFFLINE, {}).get("string") for one in devices}

    name, before = admin.node.name, agent.devices()
    chosen = {"nodeName": name, "driver": "dra.cpu"}
    admin.create("moving", filter=chosen, attributes={OFFLINE: {"string": "r0"}}, offlineEffect="NoSchedule")
    wait_for("the cordon", lambda: reasons(agent.devices()) == {"r0"})
    with contextlib.closing(admin.api.watch(f"{DRA}/resourceslices")) as events:
        specs = (one["object"]["spec"] for one in events)
        written = (reasons(real_devices(spec)) for spec in specs if spec["driver"] == "dra.cpu")
        seen = next(written)
        for number, named in enumerate([{}, {"pool": name}, {"nodeName": name}, {}, {"nodeName": name}], 1):
            edit(f"r{number}", **named)
            while f"r{number}" not in seen:
                seen |= next(written)
    assert None not in seen
    edit("elsewhere", nodeName="another")
    wait_for("the cordon to leave", lambda: agent.devices() == before)


@pytest.mark.needs(kubernetes=(1, 36))
def test_the_firmware_story(admin, workloads):
    production = workloads.pinned("production").running()
    cpus = ("--driver", "dra.cpu")
    assert "production" in admin.run("drain", *cpus, "--reason=fw-upgrade", "--dry-run")
    assert admin.api.get(PATCHES)["items"] == []
    assert f"{workloads.namespace}/production is gone (1 of 1)" in admin.run(
        "drain", *cpus, "--reason=fw-upgrade"
    )
    assert "is offline (fw-upgrade)" in production.event("evicted, since")
    waiting = workloads.unraised("waiting")
    wait_until_refused(waiting)

    admin.run("cordon", *cpus, "--reason=unhealthy")
    tester = apply(workloads, "admin/fw-upgrade")
    wait_until_refused(tester)
    assert "Still offline (fw-upgrade)" in admin.run("uncordon", "--reason=unhealthy")
    assert tester.running().first_cpus()
    assert "Drained, but for 1 tolerating pod" in admin.run("drain", *cpus, "--reason=fw-upgrade")
    assert "nodeName" not in waiting.get()["spec"]

    tester.delete()
    admin.run("uncordon")
    waiting.running()


@pytest.mark.needs(gate="DRAConsumableCapacity")
def test_one_cpu_is_drained_within_the_budget_and_can_then_be_tested(admin, workloads, online):
    holder, bystander = workloads.pinned("holder").running(), workloads.pod("bystander").running()
    cpu = holder.cpus()
    admin.api.patch(holder.path, {"metadata": {"labels": {"app": "holder"}}})
    budgets = f"/apis/policy/v1/namespaces/{workloads.namespace}/poddisruptionbudgets"
    spec = {"minAvailable": 1, "selector": {"matchLabels": {"app": "holder"}}}
    admin.api.create(budgets, {"metadata": {"name": "keep"}, "spec": spec})
    flags = ("--cpus", str(cpu), "--reason=failing")
    listed = admin.run("drain", *flags, "--dry-run")
    assert "holder" in listed
    assert "bystander" not in listed
    assert admin.api.get(PATCHES)["items"] == []

    assert "still have 1 pod" in admin.run("drain", *flags, "--timeout=0", status=1)
    assert "disruption budget" in holder.event("must stay for now")
    assert "deletionTimestamp" not in holder.get()["metadata"]
    admin.api.delete(f"{budgets}/keep")
    assert "Drained." in admin.run("drain", *flags)
    assert f"CPU {cpu} of device" in holder.event("is offline (failing)")
    assert admin.api.find(holder.path) is None
    assert workloads.pod("later").running().first_cpus() == bystander.cpus() == online - cpu

    # As a cordon, which a test pod can tolerate on 1.34 too.
    [name] = (one["metadata"]["name"] for one in admin.api.get(PATCHES)["items"])
    admin.api.patch(f"{PATCHES}/{name}", {"spec": {"devices": {"offlineEffect": "NoSchedule"}}})
    toleration = {"key": OFFLINE, "value": "failing", "effect": "NoSchedule"}
    failing = selector('has(device.attributes["offline.pinfold.dev"].failing)')
    tester = workloads.pinned("tester", request(tolerations=[toleration], selectors=[failing]))
    assert tester.running().first_cpus() == cpu
    tester.delete()
    admin.run("uncordon")
    bystander.wait_for_cpus(online)


@pytest.mark.needs(gate="DRAExtendedResource")
def test_a_pod_with_an_extended_resource_is_drained(admin, workloads):
    swap = ("{pinfold.dev/cpu:", "{pinfold.dev/cpu-group:")
    pod = apply(workloads, "features/extended-resource", swap).running()
    assert f"{pod.name} is gone (1 of 1)" in admin.run("drain", "--driver=dra.cpu", "--timeout=60")
    assert admin.api.find(pod.path) is None


@pytest.mark.needs(gate="DRAWorkloadResourceClaims")
def test_the_pods_of_a_group_are_drained(admin, workloads):
    with pod_group(workloads) as pods:
        [cpu] = pods[0].running().cpus()
        pods[1].running()
        assert "is gone (2 of 2)" in admin.run("drain", f"--cpus={cpu}", "--timeout=60")
        assert [admin.api.find(pod.path) for pod in pods] == [None, None]
