"""Cache claims, `rc.conf` and `rcgroup` on the kernel's own resctrl. Emulation enforces none of it."""

import json
import os
import subprocess
import sys

import pytest
from ruamel.yaml import YAML

from lab.vm.qemu import ACCELERATOR_VARIABLE
from lab.waiting import wait_for
from pinfold.model.cpuset import CpuSet
from pinfold.patches.rules.patch import PATCHES
from testing.events import event_saying
from testing.guest_pytest import CONTRACT, run_in_guest
from testing.patches import offline, patch_object
from testing.workloads import STAY, Pod, container, request
from tests.e2e.examples import EXAMPLES, apply
from tests.e2e.needs import unmet
from tests.e2e.resctrl import NodeResctrl, threads_of
from tests.e2e.test_rdt import CACHE_SLICES, SLOT, relabel

pytestmark = [
    pytest.mark.emulated,
    pytest.mark.skipif(os.environ.get(ACCELERATOR_VARIABLE) == "kvm", reason="RDT needs emulation"),
]

POINT = "/sys/fs/resctrl"
CONFIG = YAML(typ="safe").load(EXAMPLES / "cache/values.yaml")["config"]
FULL = 0x7FFF
GOLD = 'rdt:\n  gold: {llc: "L3:0=3c0;1=fc0", mb: "MB:0=15"}\n'


def unmount(node):
    # The agent may have a file open at that moment.
    wait_for("resctrl to be unmounted", lambda: node.run(["umount", POINT]) == "")


@pytest.fixture(scope="module")
def mounted(cluster, node, agent):
    if lack := unmet(cluster, node="vm", cpus=8, gate="DRAConsumableCapacity"):
        pytest.skip(f"needs {lack}")
    node.run(["mount", "-t", "resctrl", "resctrl", POINT])
    resctrl = NodeResctrl(cluster, node, POINT)
    yield resctrl
    agent.stop()
    unmount(node)
    resctrl.label_node(RDT=None, HWDRC=None)
    cluster.api.delete(CACHE_SLICES)
    node.run(["sh", "-c", "rm -f /var/run/cdi/.pinfold/resctrl-*.json"])


@pytest.fixture
def resctrl(mounted, cluster, agent):
    agent.ensure(config=CONFIG)
    mounted.configure("default", GOLD)
    wait_for("the group gold", lambda: mounted.value("gold") == 0x3C0)
    yield mounted
    mounted.unconfigure()
    cluster.api.delete(PATCHES)


def labelled(workloads, name, group, main):
    spec = {
        "containers": [main],
        "resourceClaims": [{**claim, "resourceClaimName": name} for claim in main["resources"]["claims"]],
        "hostNetwork": True,
        "automountServiceAccountToken": False,
        "terminationGracePeriodSeconds": 0,
    }
    metadata = {"name": name, "labels": {"rcgroup": group}}
    workloads.cluster.api.create(f"{workloads.core}/pods", {"metadata": metadata, "spec": spec})
    return Pod(workloads, name)


def cache_claim(workloads, name, ways, ceiling, **cpu_config):
    cache = {"deviceClassName": "dra.cache", "capacity": {"requests": {"ways": str(ways)}}}
    configs = {"dra.cpu": {"cpuConfig": cpu_config}, "dra.cache": {"cacheConfig": {"maxBandwidth": ceiling}}}
    devices = {
        "requests": [request(), {"name": "cache", "exactly": cache}],
        "constraints": [{"matchAttribute": "dra.cpu/cacheL3ID"}],
        "config": [
            {"opaque": {"driver": driver, "parameters": {"apiVersion": "v1alpha1", **config}}}
            for driver, config in configs.items()
        ],
    }
    workloads.cluster.api.create(workloads.claims, {"metadata": {"name": name}, "spec": {"devices": devices}})


def l3_of(node, pod):
    return int(node.read(f"/sys/devices/system/cpu/cpu{pod.cpus().lowest}/cache/index3/id"))


def groups_of(node, pid):
    """Its control group and its monitoring group, as the kernel tells them."""
    return node.read(f"/proc/{pid}/cpu_resctrl_groups").split()


def assert_alone_on(resctrl, node, pod, ways):
    l3 = l3_of(node, pod)
    mask = resctrl.value(SLOT, domain=l3)
    assert (mask.bit_count(), resctrl.read(SLOT, "cpus_list")) == (ways, str(pod.cpus()))
    assert [name for name in {"", *resctrl.groups()} if resctrl.value(name, domain=l3) & mask] == [SLOT]
    # Only a thread of the root group takes on its CPU's group.
    assert groups_of(node, pod.pid()) == ["res:/", "mon:"]
    return mask


@pytest.mark.lengthy
def test_the_kernel_keeps_the_contract_of_the_double(mounted, node):
    report = run_in_guest(node, [CONTRACT], "-k", "real", PINFOLD_REAL_RESCTRL=1)
    assert "skipped" not in report


def test_a_class_holds_from_the_start_and_a_claims_ways_follow_its_move(resctrl, cluster, node, workloads):
    web = labelled(workloads, "web", "gold", container(script=f"cat /proc/$$$$/cpu_resctrl_groups; {STAY}"))
    cache_claim(workloads, "db", 2, "35%", relocatable=True)
    db = workloads.pod("db", container(claims=["db"])).running()
    assert "\nres:gold\n" in wait_for("its group", lambda: "mon:" in (log := web.log()) and log)
    assert (resctrl.value("gold", domain=1), resctrl.value("gold", "MB")) == (0xFC0, 20)
    assert resctrl.labels()[0] == "enabled"
    before, pid, l3 = db.cpus(), db.pid(), l3_of(node, db)
    mask = assert_alone_on(resctrl, node, db, 2)

    drain = {"attributes": offline("failing"), "offlineEffect": "NoExecute"}
    cluster.api.create(
        PATCHES, patch_object("one", filter={"driver": "dra.cpu", "cpus": str(before)}, **drain)
    )
    event_saying(cluster.api, workloads.core, "db", f"has moved from CPUs {before} to")
    wait_for("its old CPU to leave the group", lambda: before <= CpuSet.parse(resctrl.read("", "cpus_list")))
    assert (db.pid(), db.cpus() & before) == (pid, CpuSet())
    assert (assert_alone_on(resctrl, node, db, 2), resctrl.value(SLOT, "MB", l3)) == (mask, 30)

    workloads.delete_pods()
    wait_for("the ways to go back", lambda: resctrl.value("", domain=l3) == FULL)
    assert resctrl.read(SLOT, "cpus_list") == ""


@pytest.mark.lengthy
def test_a_pod_follows_its_label_and_a_bad_config_map_changes_nothing(resctrl, cluster, node, workloads):
    pod = labelled(workloads, "web", "later", container()).running()
    pod.event("no such group")
    threads = wait_for("its child", lambda: len(found := threads_of(node, pod)) == 2 and found)
    resctrl.configure("default", GOLD + '  later: {llc: "L3:0=c0"}\n')
    wait_for("the pod to follow", lambda: threads <= resctrl.threads("later"))

    resctrl.configure("default", 'rdt:\n  gaps: {llc: "L3:0=500"}\n')
    resctrl.node_event("rc.conf:2: L3 domain 0: the mask 500 has a gap")
    resctrl.wait_for_groups("gold", "later")
    relabel(cluster, pod, "gold")
    wait_for("the pod to follow", lambda: threads <= resctrl.threads("gold"))
    resctrl.unconfigure()
    resctrl.wait_for_groups()
    assert groups_of(node, pod.pid()) == ["res:/", "mon:"]


@pytest.mark.lengthy
def test_a_claim_outlasts_other_programs_groups_and_a_remount(resctrl, node, agent, workloads):
    node.run(["mkdir", f"{POINT}/theirs", f"{POINT}/mon_groups/probe"])
    pod = apply(workloads, "cache/ways").running()
    mask = assert_alone_on(resctrl, node, pod, 2)

    node.write(f"{POINT}/mon_groups/probe/tasks", f"{pod.pid()}\n")
    pod.event("is taken out of another program's monitoring group 'probe'")
    assert assert_alone_on(resctrl, node, pod, 2) == mask
    sample = 'pinfold_group_cache_occupancy_bytes{group="theirs",l3="1"}'
    wait_for("the counters to be read", lambda: agent.metric(sample) == 0)

    unmount(node)
    node.run(["mount", "-t", "resctrl", "resctrl", POINT])
    assert wait_for("the ways to return", lambda: assert_alone_on(resctrl, node, pod, 2)) == mask
    wait_for("the class to return", lambda: resctrl.value("gold") == 0x3C0)


@pytest.mark.lengthy
def test_the_selftest_says_that_nothing_was_counted(resctrl, cluster, node, agent):
    flags = ["--only=cache", "--only=bandwidth", "--output=json"]
    command = [sys.executable, "-m", "pinfold", "selftest", node.name, *flags]
    done = subprocess.run(command, env=cluster.kubectl_env, capture_output=True, text=True)
    print(done.stdout)
    assert (done.stderr, done.returncode) == ("", 3)
    items = json.loads(done.stdout)["items"]
    assert [(one["check"], one["result"], "never moved" in one["message"]) for one in items] == [
        ("cache", "not measured", True),
        ("bandwidth", "not measured", True),
        ("cleanup", "passed", False),
    ]
    claims = [file for file in agent.booked() if "/resctrl-" not in file]  # Those record groups and loans.
    assert (claims, resctrl.read(SLOT, "cpus_list")) == ([], "")


@pytest.mark.lengthy
def test_the_agent_mounts_resctrl_for_a_ceiling_in_bytes(mounted, node, agent, workloads):
    unmount(node)
    agent.ensure(config=CONFIG | {"mountResctrl": True, "resctrlMountOptions": "mba_MBps"})
    pod = apply(workloads, "cache/ceiling").running()
    assert_alone_on(mounted, node, pod, 2)
    assert mounted.value(SLOT, "MB", l3_of(node, pod)) == 2_000_000_000 // 2**20
