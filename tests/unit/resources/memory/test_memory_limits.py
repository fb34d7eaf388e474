"""The memory and hugepage limits of a pod, its containers and the cgroups above it."""

import errno
import os
from dataclasses import replace
from pathlib import Path

import pytest

from pinfold.core.claims import book, erase
from pinfold.core.containers import create, synchronize
from pinfold.host.files import Files
from pinfold.model.container import MemoryResources
from pinfold.resources.memory.cgroups import MemoryCgroups
from pinfold.resources.memory.hugetlb import Hugetlb
from pinfold.resources.memory.limits import MemoryLimits
from pinfold.resources.memory.rules.desired import desired_limits
from pinfold.resources.memory.rules.limits import limit_problems, plan_limits
from testing.memory import HUGE, MIB, granted, pages, proofs, result
from testing.sysfs import write_files
from testing.values import MEMORY_RULES, container, cpus, node_state


def limits_of(root):
    return MemoryLimits(MemoryCgroups(root, Files()), Hugetlb(root, Files()), [HUGE])


def planned(limits, state):
    desired = desired_limits(state)
    return desired, plan_limits(desired, limits.observe(desired))


def reconcile(limits, state):
    desired = desired_limits(state)
    observed = limits.observe(desired)
    if writes := plan_limits(desired, observed):
        observed = limits.apply(desired, writes)
    return limit_problems(desired, observed)


def test_a_sidecars_native_pages_do_not_come_out_of_the_claim_and_limits_fall_on_release(tmp_path):
    def limits():
        return [int((tmp_path / name).read_text()) // MIB for name in files]

    def keep():
        """As an agent that has just restarted."""
        assert reconcile(limits_of(tmp_path), state) == []
        assert not planned(limits_of(tmp_path), state)[1]

    native = {"kubepods": 100, "kubepods/db": 4, "kubepods/db/main": 8, "kubepods/db/side": 4}
    files = {f"hugetlb/{name}/hugetlb.2MB.limit_in_bytes": str(size * MIB) for name, size in native.items()}
    write_files(tmp_path, files)
    grant = granted("a", pages("8Mi"))
    state = book(node_state(), MEMORY_RULES, grant).node
    for name, env, own in (("main", proofs(grant), 0), ("side", {}, 4 * MIB)):
        made = replace(container(name, "db", env), memory=MemoryResources(hugepages={HUGE: own}))
        state = create(state, made).node
    keep()
    assert limits() == [108, 12, 8, 4]

    state = erase(state, MEMORY_RULES, grant.claim.uid)
    keep()
    assert limits()[:2] == [100, 4]


def test_a_request_that_repeats_the_claim_gives_a_sidecar_none_of_its_pages(tmp_path):
    names = ("kubepods/db", "kubepods/db/main", "kubepods/db/side")
    write_files(tmp_path, {f"hugetlb/{name}/hugetlb.2MB.limit_in_bytes": str(12 * MIB) for name in names})
    grant = granted("a", pages("8Mi"))
    state = book(node_state(), MEMORY_RULES, grant).node
    for name, env in (("main", proofs(grant)), ("side", {})):
        state = create(state, container(name, "db", env)).node
    reconcile(limits_of(tmp_path), state)
    limits = [(tmp_path / "hugetlb" / name / "hugetlb.2MB.limit_in_bytes").read_text() for name in names]
    assert [int(limit) // MIB for limit in limits] == [12, 12, 4]


MAIN = "kubepods/db/main"
ON_NODE_1 = {"cgroup.controllers": "", f"{MAIN}/cpuset.mems": "1", f"{MAIN}/cpuset.mems.effective": "1"}


def running(*results, limit=0, mems="1"):
    grant = granted("a", *results)
    main = replace(container("main", "db", proofs(grant)), memory=MemoryResources(cpus(mems), limit))
    return synchronize(book(node_state(), MEMORY_RULES, grant).node, [main]).node


def complaints(root, state):
    """They must be the same on every round, and about the pod."""
    limits = limits_of(root)
    notices = reconcile(limits, state)
    assert reconcile(limits, state) == notices
    assert all(notice.about == container("main", "db").sandbox for notice in notices)
    return [notice.message for notice in notices]


@pytest.mark.parametrize(
    ("in_spec", "of_pod", "before", "after"),
    [
        (0, "max", "max", 64),  # It was created without the agent.
        (96, "max", "max", 96),
        (96, "max", 96, 96),
        (96, 512, 128, 128),  # The kubelet's to change.
        (32, 32, 32, 32),
        (64, "max", 512, 64),
        (64, "max", 32, 64),
        (512, 512, 512, 512),  # An agent let it start so.
    ],
)
def test_the_memory_limit_is_the_claims_unless_the_container_has_its_own(
    tmp_path, in_spec, of_pod, before, after
):
    limits = {"kubepods/db/memory.max": of_pod, f"{MAIN}/memory.max": before}
    write_files(
        tmp_path, ON_NODE_1 | {name: mib if mib == "max" else mib * MIB for name, mib in limits.items()}
    )
    assert complaints(tmp_path, running(result("64Mi"), limit=in_spec * MIB)) == []
    assert int((tmp_path / MAIN / "memory.max").read_text()) == after * MIB


def test_on_cgroup_v1_no_limit_is_a_large_number(tmp_path):
    file = f"memory/{MAIN}/memory.limit_in_bytes"
    write_files(tmp_path, {file: "9223372036854771712"})
    assert complaints(tmp_path, running(result("64Mi"))) == []
    assert int((tmp_path / file).read_text()) == 64 * MIB


def test_a_container_beyond_its_claim_is_reported_and_capped_once_that_would_not_kill_it(tmp_path):
    def using(mib):
        write_files(tmp_path, {f"{MAIN}/memory.stat": f"anon {mib * MIB}\nfile {300 * MIB}\nshmem {MIB}"})
        return complaints(tmp_path, state), int((tmp_path / MAIN / "memory.max").read_text()) // MIB

    write_files(tmp_path, ON_NODE_1 | {"kubepods/db/memory.max": 512 * MIB, f"{MAIN}/memory.max": 512 * MIB})
    state = running(result("64Mi"), limit=512 * MIB, mems="")
    (message,), limit = using(64)
    assert ("uses more than the 64Mi of memory that it claims" in message, limit) == (True, 512)
    assert using(63) == ([], 64)


def test_effective_numa_nodes_that_differ_from_the_claims_are_reported(tmp_path):
    write_files(tmp_path, ON_NODE_1 | {f"{MAIN}/cpuset.mems.effective": "0", f"{MAIN}/memory.max": 64 * MIB})
    (message,) = complaints(tmp_path, running(result("64Mi")))
    assert "container main gets its memory from NUMA nodes 0, and claims 1" in message


def test_a_cgroup_without_a_controller_is_reported_and_one_that_is_gone_is_not(tmp_path):
    state = running(result("64Mi"))
    assert complaints(write_files(tmp_path, {"cgroup.controllers": ""}), state) == []
    (message,) = complaints(write_files(tmp_path, {f"{MAIN}/memory.max": 64 * MIB}), state)
    assert "cannot set the NUMA nodes of container main: its cgroup has no cpuset.mems" in message


def test_a_hugepage_limit_above_the_pod_that_cannot_be_raised_is_the_pods_trouble(tmp_path):
    write_files(tmp_path, ON_NODE_1 | {f"{name}/hugetlb.2MB.max": 0 for name in ("kubepods/db", MAIN)})
    (tmp_path / "kubepods/hugetlb.2MB.max").mkdir()
    (message,) = complaints(tmp_path, running(pages("8Mi")))
    assert "cannot set the hugepage limit of cgroup /kubepods" in message


@pytest.mark.parametrize(
    ("in_spec", "before", "moves"),
    [
        ("1", {"": "1", "/a": "1"}, []),
        ("1", {"": "0"}, [("", "1")]),
        ("", {"": "1"}, [("", "0-1"), ("", "1")]),  # The runtime has corrected it, and moved no page.
        ("1", {"": "0", "/a": "0", "/a/b": "0", "/unused": ""}, None),
    ],
)
def test_on_cgroup_v1_pages_move_with_a_later_cpuset(tmp_path, monkeypatch, in_spec, before, moves):
    def mems(directory):
        return cpus((directory / "cpuset.mems").read_text().strip())

    def write(path, text):
        """With the kernel's rules for version 1."""
        directory = Path(path).parent
        if path.endswith("cpuset.mems") and cpus(text) != mems(directory):
            children = (mems(child) for child in directory.iterdir() if child.is_dir())
            assert all(child <= cpus(text) for child in children)
            assert cpus(text) <= mems(directory.parent)
            assert (directory / "cpuset.memory_migrate").read_text().strip() == "1"
            seen.append((str(directory).removeprefix(str(top)), text))
        Path(path).write_text(text)

    top, seen = tmp_path / "cpuset" / MAIN, []
    write_files(top.parent, {"cpuset.mems": "0-1"})
    for name, text in before.items():
        write_files(Path(f"{top}{name}"), {"cpuset.mems": text, "cpuset.memory_migrate": "0"})
    (top / "cpuset.effective_mems").symlink_to("cpuset.mems")
    monkeypatch.setattr(Files, "write_value", staticmethod(write))
    assert complaints(tmp_path, running(pages("8Mi"), mems=in_spec)) == []
    assert moves in (None, seen)
    assert {name: str(mems(Path(f"{top}{name}"))) for name in before} == {
        n: t and "1" for n, t in before.items()
    }


@pytest.mark.parametrize(
    ("change", "after"),
    [({}, 64), ({"memory.stat": f"anon {65 * MIB}"}, 512), ({"memory.max": 256 * MIB}, 256)],
)
def test_a_planned_memory_limit_is_void_once_its_grounds_have_changed(tmp_path, change, after):
    write_files(tmp_path, ON_NODE_1 | {"kubepods/db/memory.max": 512 * MIB, f"{MAIN}/memory.max": 512 * MIB})
    limits = limits_of(tmp_path)
    plan = planned(limits, running(result("64Mi"), limit=512 * MIB, mems=""))
    write_files(tmp_path / MAIN, change)
    limits.apply(*plan)
    assert int((tmp_path / MAIN / "memory.max").read_text()) == after * MIB


@pytest.fixture
def raised(tmp_path):
    """For a claim of 8Mi, where the kubelet allows none."""
    write_files(tmp_path, ON_NODE_1 | {f"{n}/hugetlb.2MB.max": 0 for n in ("kubepods", "kubepods/db", MAIN)})
    limits = limits_of(tmp_path)
    assert reconcile(limits, running(pages("8Mi"))) == []
    return limits


def of_all_pods(root):
    return int((root / "kubepods/hugetlb.2MB.max").read_text()) // MIB


def test_an_overtaken_plan_does_not_lower_what_a_later_claim_needs(tmp_path, raised):
    desired, lowering = planned(raised, node_state())
    assert lowering
    assert not planned(raised, running(pages("8Mi")))[1]
    raised.apply(desired, lowering)
    assert of_all_pods(tmp_path) == 8
    assert (reconcile(raised, node_state()), of_all_pods(tmp_path)) == ([], 0)


def test_a_limit_that_cannot_fall_yet_is_the_nodes_trouble_and_is_tried_again(tmp_path, raised, monkeypatch):
    def busy(*_):
        raise OSError(errno.EBUSY, "busy")

    with monkeypatch.context() as patch:
        patch.setattr(Files, "write_value", busy)
        assert [(notice.about, notice.message) for notice in reconcile(raised, node_state())] == [
            (None, f"cannot set the hugepage limit of cgroup {name}: busy; the agent keeps trying")
            for name in ("/kubepods", "/kubepods/db")
        ]
    assert (reconcile(raised, node_state()), of_all_pods(tmp_path)) == ([], 0)


def test_with_no_claim_and_nothing_raised_a_round_reads_nothing(raised, monkeypatch):
    state = synchronize(node_state(), [container("main", "db")]).node
    assert reconcile(raised, state) == []
    with monkeypatch.context() as patch:
        patch.setattr(os, "open", lambda path, *_: pytest.fail(f"opened {path}"))
        assert reconcile(raised, state) == []
