"""Who may borrow a claim's idle time, and what the claim is told of it."""

from dataclasses import replace

import pytest

from pinfold.core import containers
from pinfold.host.files import Files
from pinfold.model.claim import OpaqueConfig
from pinfold.model.errors import InvalidClaimError
from pinfold.model.notice import Notice
from pinfold.resources.cpu.idle_pods import IdlePods
from pinfold.resources.cpu.rules.lending import PodPriority, Priorities, SetIdle
from pinfold.resources.cpu.rules.repair import Observed
from pinfold.resources.cpu.rules.state import Confinement, CpuState
from testing.sysfs import write_files
from testing.values import (
    CPU_RULES,
    EIGHT_CPUS,
    claim,
    container,
    cpus,
    injected,
    node_state,
    share,
    with_claim,
)

USUAL, IDLE = PodPriority(is_idle=False, is_changed=False), PodPriority(is_idle=True, is_changed=True)


def asking(name, **cpu_config):
    return claim(name, share(2), configs=(OpaqueConfig({"apiVersion": "v1alpha1", "cpuConfig": cpu_config}),))


def lending(machine=EIGHT_CPUS):
    """Claim `db` lends CPUs 4-5, and `strict` keeps 6-7."""
    node = with_claim(with_claim(node_state((), machine), asking("db", lendIdle=True)), asking("strict"))
    db = container("db", env=injected(CpuState.of(node).grants["uid-db"]))
    return containers.synchronize(node, [db, container("batch"), container("web")]).node


def reviewed(node, priorities, **effective):
    observed = Observed(effective={id_: cpus(text) for id_, text in effective.items()}, priorities=priorities)
    return CPU_RULES.review(node, node, observed)


def wanted(node):
    return {id_: str(Confinement(node).wanted(tracked)) for id_, tracked in node.containers.items()}


def facts(node):
    found = CPU_RULES.status(node, CpuState.of(node).grants["uid-db"]).devices[0].facts
    return {name: found[name] for name in ("lent", "notLent") if name in found}


def test_a_pod_is_made_idle_first_and_let_in_only_when_the_kernel_shows_it():
    node, before = lending(), Priorities({"pod-batch": USUAL, "pod-db": USUAL})
    assert CPU_RULES.plan(node, Observed(priorities=before)).writes == [SetIdle("pod-batch", is_idle=True)]
    assert wanted(reviewed(node, before).node) == {"db": "4-5", "batch": "0-3", "web": "0-3"}
    node = reviewed(node, Priorities({"pod-batch": IDLE, "pod-db": USUAL})).node
    assert wanted(node) == {"db": "4-5", "batch": "0-5", "web": "0-3"}
    assert facts(node) == {"lent": "4-5"}


def test_a_borrower_on_lent_cpus_leaves_the_claim_ready_and_anyone_else_does_not():
    priorities = Priorities({"pod-batch": IDLE})
    node = reviewed(lending(), priorities).node
    assert reviewed(node, priorities, db="4-5", batch="0-5", web="0-3").shortfalls == {}
    assert (
        "container web" in reviewed(node, priorities, db="4-5", batch="0-5", web="0-5").shortfalls["uid-db"]
    )


def test_priorities_are_restored_when_nothing_is_lent_but_not_those_of_others():
    observed = Observed(priorities=Priorities({"ours": IDLE, "theirs": replace(IDLE, is_changed=False)}))
    assert CPU_RULES.plan(node_state(), observed).writes == [SetIdle("ours", is_idle=False)]


def test_a_kernel_without_idle_priority_lends_nothing_and_the_status_says_so(tmp_path):
    write_files(tmp_path, {"cgroup.controllers": "cpu", "kubepods/besteffort/podpod-batch/cpu.weight": "1"})
    node = reviewed(lending(), IdlePods(tmp_path, Files()).read()).node
    assert wanted(node)["batch"] == "0-3"
    assert facts(node) == {"notLent": "the kernel has no cpu.idle, which came with Linux 5.15"}


def test_the_status_says_so_if_no_pod_can_be_made_idle():
    failures = {"pod-batch": Notice("CgroupWriteFailed", "no")}
    observed = Observed(failures=failures, priorities=Priorities({"pod-batch": USUAL}))
    node = CPU_RULES.review(lending(), lending(), observed).node
    assert facts(node) == {"notLent": "the kernel refuses to set cpu.idle"}
    assert facts(reviewed(node, Priorities({"pod-batch": IDLE})).node) == {"lent": "4-5"}


def test_isolated_cpus_are_not_lent():
    assert facts(lending(replace(EIGHT_CPUS, isolated=cpus("4-7")))) == {
        "notLent": "its CPUs are isolated or offline"
    }


def test_pods_are_found_under_either_cgroup_driver(tmp_path):
    top = "kubepods.slice"
    pod = f"{top}/kubepods-besteffort.slice/kubepods-besteffort-pod12_ab.slice"
    other = f"{top}/kubepods-burstable.slice/kubepods-burstable-pod34_cd.slice"
    files = {
        f"{one}/cpu.{name}": "1" if name == "weight" else "0"
        for one in (top, pod, other)
        for name in ("idle", "weight")
    }
    write_files(tmp_path, {"cgroup.controllers": "cpu", **files})
    assert IdlePods(tmp_path, Files()).read() == Priorities({"12-ab": USUAL})


def test_lending_contradicts_quiet():
    with pytest.raises(InvalidClaimError, match="contradicts quiet"):
        CPU_RULES.allocate(node_state(), asking("db", lendIdle=True, quiet=True), "s")
