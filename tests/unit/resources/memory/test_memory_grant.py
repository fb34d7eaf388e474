"""What a claim is granted, and what its containers get."""

from dataclasses import replace

import pytest

from pinfold.core.claims import book
from pinfold.core.containers import create, synchronize
from pinfold.host.files import Files
from pinfold.host.grant_files import GrantFiles
from pinfold.model.claim import OpaqueConfig
from pinfold.model.container import NO_MEMORY, MemoryResources, Update
from pinfold.model.errors import ClaimError, ContainerRefusedError, HeldError
from pinfold.model.memory import MemoryNode
from pinfold.resources.cpu.rules.state import Confinement
from pinfold.resources.memory.records import MemoryFormat
from pinfold.resources.memory.rules.delivery import cdi_edits
from pinfold.resources.memory.rules.state import MemoryState
from pinfold.resources.memory.rules.waiting import node_label
from testing.memory import GIB, HUGE, MIB, NODES, granted, mounted, pages, proofs, result
from testing.values import MEMORY_RULES, container, cpus, node_state

BOTH = granted("a", result("1Gi"), pages("8Mi"))


def test_too_much_is_refused_with_the_numbers():
    with pytest.raises(
        HeldError, match=r"needs 7Gi of memory on NUMA node 1, and 6Gi of 7Gi .*default/a \(1Gi\)"
    ):
        granted("b", result("7Gi"), others=[BOTH])
    with pytest.raises(ClaimError, match=r"needs 1026Mi .* 1Gi of 1Gi is free: the supply has shrunk"):
        granted("b", pages("1Gi"), pages("2Mi", request="more"))


@pytest.mark.parametrize(
    ("results", "configs", "cause"),
    [
        ([pages("3Mi")], [], "a multiple of 2Mi"),
        ([result("1Gi", "memory-numa009")], [], "does not offer"),
        ([pages("2Mi")], [mounted("/a/../proc")], "no absolute path"),
        ([pages("2Mi")], [mounted("/sys/x")], "no container can start"),
        ([pages("2Mi")], [mounted("/a"), mounted("/b")], "equal rank"),
        ([pages("2Mi"), pages("2Mi", request="more")], [mounted("/a")], "both mounted at /a"),
        ([result("1Gi")], [mounted("/a", "memory")], "no hugepages"),
        (
            [pages("2Mi")],
            [OpaqueConfig({"apiVersion": "v1alpha1", "memoryConfig": {"path": 1}})],
            "mountPath",
        ),
    ],
)
def test_bad_claims(results, configs, cause):
    with pytest.raises(ClaimError, match=cause):
        granted("a", *results, configs=tuple(configs))


def test_one_mount_holds_a_requests_pages_on_all_nodes():
    configs = (mounted("/class", "pages", from_class=True), mounted("/huge"))
    grant = granted("a", result("1Gi"), pages("4Mi"), pages("2Mi", "hugepages-2m-numa000"), configs=configs)
    mounts = (mount for edit in cdi_edits(grant).values() for mount in edit.get("mounts", ()))
    (mount,) = (mount for mount in mounts if mount["containerPath"] != "/.pinfold-memory")  # The seal.
    assert mount["containerPath"] == "/huge"
    assert mount["options"][-2:] == [f"pagesize={HUGE}", f"size={6 * MIB}"]


def test_admin_access_books_and_proves_nothing():
    grant = granted("b", result("7Gi", admin_access=True), others=[BOTH])
    assert (grant.shares[0].size, proofs(grant)) == (0, {})


def test_records_come_back_within_a_boot_and_a_damaged_one_harms_no_other(tmp_path):
    def files(boot_id):
        return GrantFiles(tmp_path, boot_id, MemoryFormat(), Files())

    files("one").store(BOTH)
    (spec,) = tmp_path.glob("*.json")
    content = spec.read_bytes()
    spec.unlink()
    (damaged := tmp_path / ".pinfold/dra.memory_uid-b.json").write_text("{")
    grants, (problem,) = files("one").recover()
    assert (grants, spec.read_bytes()) == ([BOTH], content)
    assert "recreate the pod of claim uid-b" in problem
    damaged.unlink()
    assert files("two").recover() == ([], [])
    assert list(tmp_path.rglob("*.json")) == []


def holding(grant=BOTH, **fields):
    return book(node_state().having(MemoryState(**fields)), MEMORY_RULES, grant).node


def created(state, env, own=NO_MEMORY, name="db", **fields):
    return create(state, replace(container(name, env=env, **fields), memory=own))


@pytest.mark.parametrize(
    ("own", "additive", "expected"),
    [
        (NO_MEMORY, False, MemoryResources(cpus("1"), GIB)),
        (MemoryResources(limit=MIB), False, MemoryResources(cpus("1"))),
        (MemoryResources(hugepages={HUGE: HUGE}), False, MemoryResources(cpus("1"), GIB, {HUGE: 8 * MIB})),
        (MemoryResources(hugepages={HUGE: HUGE}), True, MemoryResources(cpus("1"), GIB, {HUGE: 10 * MIB})),
    ],
)
def test_a_new_containers_limits(own, additive, expected):
    assert created(holding(replace(BOTH, additive=additive)), proofs(BOTH), own).adjustment.memory == expected


def test_the_limit_covers_hugepages_where_the_kernel_charges_them():
    assert created(holding(hugetlb_is_memory=True), proofs(BOTH)).adjustment.memory.limit == GIB + 8 * MIB


@pytest.mark.parametrize(
    ("env", "namespace"), [(dict.fromkeys(proofs(BOTH), "guess"), "default"), (proofs(BOTH), "other")]
)
def test_a_false_proof_gets_nothing(env, namespace):
    _, (notice,), (), adjustment = created(holding(), env, namespace=namespace)
    assert (adjustment.memory, notice.reason) == (NO_MEMORY, "UnknownGrant")


def test_a_second_pod_is_refused():
    with pytest.raises(ContainerRefusedError, match="in use by pod default/db"):
        created(created(holding(), proofs(BOTH)).node, proofs(BOTH), name="other")


def test_movable_memory_alone_is_refused():
    nodes = (*NODES, MemoryNode(2, GIB, movable_only=True))
    grant = granted("a", result("1Gi", "memory-numa002"), nodes=nodes)
    with pytest.raises(ContainerRefusedError, match="only movable memory"):
        created(holding(grant), proofs(grant))


def test_a_container_that_started_in_a_gap_is_repaired():
    state = holding()
    pool = Confinement(state).pool
    missed = container("db", env=proofs(BOTH), cpus=pool)
    reply = synchronize(state, [missed])
    assert (reply.updates, reply.notices) == (
        [Update("db", pool, memory=MemoryResources(cpus("1"), GIB))],
        [],
    )
    reply = synchronize(state, [replace(missed, memory=MemoryResources(cpus("1"), GIB))])
    assert [*reply.updates, *reply.notices] == []


def test_long_node_names_fit_a_label_and_stay_apart():
    one, other = (node_label("n" * 100 + end) for end in "ab")
    assert (len(one), one == other) == (63, False)
