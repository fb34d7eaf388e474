"""Memory claims against what the kubelet sells."""

import asyncio
from dataclasses import replace

import pytest

from pinfold.core.claims import book, erase
from pinfold.core.containers import create, resize, stop
from pinfold.daemon.store import Store
from pinfold.host.files import Files
from pinfold.model.container import CpuResources
from pinfold.model.errors import ClaimError
from pinfold.model.memory import ORDINARY, Pool
from pinfold.resources.memory.rules.account import with_uncovered
from pinfold.resources.memory.rules.state import MemoryState
from pinfold.resources.memory.uncovered import UncoveredRecord
from pinfold.slices.features import ServerFeatures
from testing.memory import GIB, MIB, config, granted, memory_node, offer_of, pages, proofs, result, tenant
from testing.values import MEMORY_RULES, claim
from testing.waiting import until

# The node has 16Gi, of which 2Gi are hugepages and the kubelet keeps 1Gi. A point of OOM score is 16.4Mi.


def accounts(node):
    """In Mi: the pool, what is requested of it, and what is withheld."""
    found = MEMORY_RULES.accounts(node.having(with_uncovered(node)))
    return {one.resource: [size // MIB for size in (one.pool, one.requested, one.withheld)] for one in found}


def with_pod(node, name, *results, **fields):
    if results:
        grant = granted(name, *results)
        node, fields = book(node, MEMORY_RULES, grant).node, fields | {"env": proofs(grant)}
    return create(node, tenant(name, **fields)).node


@pytest.mark.parametrize(
    ("fields", "withheld"),
    [({}, 2048), ({"guaranteed": 2 * GIB}, 0), ({"burstable": 2 * GIB}, 0), ({"burstable": GIB}, 1015)],
)
def test_what_a_pod_does_not_request_of_its_claim_is_withheld(fields, withheld):
    node = with_pod(memory_node(), "db", result("2Gi"), **fields)
    assert accounts(node)["memory"] == [11 * 1024, 0, withheld]


def test_so_are_hugepages_and_a_request_beyond_the_claim_counts_as_native():
    for native, expected in ((0, [1536, 0, 512]), (512, [1536, 0, 0]), (768, [1536, 256, 0])):
        node = with_pod(memory_node(), "db", pages("512Mi"), native=native * MIB)
        assert accounts(node)["hugepages-2Mi"] == expected


def test_the_verdict_waits_for_a_container_and_lasts_until_the_claim_ends():
    node = book(memory_node(), MEMORY_RULES, granted("db", result("2Gi"))).node
    assert accounts(node)["memory"][2] == 0
    node = with_pod(memory_node(), "db", result("2Gi"))
    node = stop(node.having(with_uncovered(node)), "db").node
    assert accounts(node)["memory"][2] == 2048
    assert [one.pod.name for one in MEMORY_RULES.accounts(node)[0].uncovered] == ["db"]
    assert accounts(erase(node, MEMORY_RULES, "uid-db"))["memory"][2] == 0


async def test_the_verdict_outlasts_an_agent_that_restarts_between_two_containers(tmp_path):
    def start(node):
        store = Store(node, pytest.fail)
        record = UncoveredRecord(store, tmp_path, "boot", Files())
        record.recover()
        return store, asyncio.create_task(record.run())

    store, recording = start(with_pod(memory_node(), "db", result("2Gi")))
    store.commit(store.state.having(with_uncovered(store.state)))
    await until((tmp_path / "uncovered").exists)
    recording.cancel()

    store, recording = start(book(memory_node(), MEMORY_RULES, granted("db", result("2Gi"))).node)
    assert accounts(store.state)["memory"][2] == 2048
    node = erase(store.state, MEMORY_RULES, "uid-db")
    store.commit(node.having(with_uncovered(node)))
    await until(lambda: not (tmp_path / "uncovered").exists())
    recording.cancel()


def test_a_claim_is_not_judged_by_the_requests_of_another_claims_container():
    node = with_pod(memory_node(), "db", result("2Gi"), burstable=2 * GIB)
    pod = node.containers["db"].container.sandbox
    second = replace(granted("cache", result("1Gi")), pod_uids=(pod.uid,))
    node = book(node, MEMORY_RULES, second).node
    assert accounts(node)["memory"][2] == 0
    node = create(node, replace(tenant("cache", burstable=1, env=proofs(second)), sandbox=pod)).node
    assert 950 < accounts(node)["memory"][2] <= 1024
    assert 950 < accounts(stop(node.having(with_uncovered(node)), "cache").node)["memory"][2] <= 1024


@pytest.mark.parametrize(("request_", "withheld"), [(2 * GIB, 0), (GIB, 1015)])
def test_the_limit_that_a_claim_gives_does_not_hide_a_request_for_pages_on_demand(request_, withheld):
    grant = granted("db", result("1Gi"), pages("1Gi"))
    grant = replace(grant, shares=(grant.shares[0], replace(grant.shares[1], on_demand=True)))
    node = book(memory_node(), MEMORY_RULES, grant).node
    node = create(node, tenant("db", env=proofs(grant), burstable=request_)).node
    assert accounts(node)["memory"][2] == withheld


def test_a_pod_level_limit_counts_once_beside_a_containers_own():
    node = with_pod(memory_node(), "app", guaranteed=4 * GIB)
    sidecar = replace(tenant("proxy", guaranteed=GIB), sandbox=node.containers["app"].container.sandbox)
    assert accounts(create(node, sidecar).node)["memory"][1] == 4096


def test_nothing_is_withheld_where_the_scheduler_counts_claims():
    node = with_pod(memory_node(), "db", result("2Gi"))
    assert accounts(node.having(replace(MemoryState.of(node), is_mapped=True)))["memory"][2] == 0


def test_pages_that_the_kubelet_counts_and_the_pool_lacks_are_withheld():
    node = memory_node()
    more = replace(node.kubelet, allocatable=node.kubelet.allocatable | {"hugepages-2Mi": 3 * GIB})
    assert accounts(replace(node, kubelet=more))["hugepages-2Mi"] == [2048, 0, 1024]


def test_pages_that_the_kubelet_has_yet_to_count_stay_claimable_and_are_withheld_as_memory():
    node = memory_node()
    fewer = replace(node.kubelet, allocatable=node.kubelet.allocatable | {"hugepages-2Mi": 1536 * MIB})
    node = with_pod(replace(node, kubelet=fewer), "db", pages("768Mi"))
    assert [withheld for _, _, withheld in accounts(node).values()] == [512, 256]
    devices = MEMORY_RULES.deliverable(node, ServerFeatures())
    assert [one.attributes.get("dra.memory/allocatable") for one in devices] == [None, None, False, False]


def test_no_request_is_counted_twice_or_after_a_resize_made_it_unknown():
    node = with_pod(memory_node(), "web", burstable=4 * GIB)
    sidecar = replace(tenant("proxy", burstable=4 * GIB), sandbox=node.containers["web"].container.sandbox)
    assert accounts(create(node, sidecar).node)["memory"][1] == 4096
    assert accounts(resize(node, node.containers["web"].container, CpuResources()).node)["memory"][1] == 0


def test_a_claim_is_refused_for_memory_that_other_pods_were_sold():
    node = with_pod(memory_node(), "big", guaranteed=11 * GIB)
    assert MEMORY_RULES.allocate(node, claim("fits", result("2Gi")), "secret")
    with pytest.raises(ClaimError, match="takes 3Gi of memory, and other pods request 11Gi of the 13Gi"):
        MEMORY_RULES.allocate(node, claim("late", result("3Gi")), "secret")
    node = with_pod(memory_node(), "native", native=1536 * MIB)
    with pytest.raises(ClaimError, match="takes 1Gi of hugepages-2Mi, and other pods request 1536Mi"):
        MEMORY_RULES.allocate(node, claim("late", pages("1Gi")), "secret")


def test_the_reservation_is_the_kubelets_unless_the_admin_names_one():
    def offered(node):
        return [offer_of(node)[f"memory-numa00{number}"] // MIB for number in (0, 1)]

    node = memory_node()
    assert offered(node) == [6656, 6656]
    named = replace(node.kubelet, reserved_memory={Pool(0, ORDINARY): GIB})
    assert offered(replace(node, kubelet=named)) == [6144, 7168]
    assert offered(memory_node(chosen=config(reserved="1:2Gi"))) == [7168, 5120]


def test_nothing_is_offered_before_the_kubelets_books_are_known():
    node = memory_node()
    node = node.having(replace(MemoryState.of(node), is_measured=True))
    assert (MEMORY_RULES.is_ready(replace(node, kubelet=None)), MEMORY_RULES.is_ready(node)) == (False, True)
