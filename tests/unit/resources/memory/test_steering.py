"""Who is kept from claimed memory and hugepages, who spills, and what is left to offer."""

from dataclasses import replace

import pytest

from pinfold.core.claims import book, erase
from pinfold.core.containers import catch_up, create, stop, synchronize, untold
from pinfold.model.container import MemoryResources
from pinfold.model.errors import ContainerRefusedError
from pinfold.resources.memory.rules.state import MemoryState
from pinfold.resources.memory.rules.steering import NumaReading, Usage, headroom, steered
from testing.memory import (
    GIB,
    HUGE,
    MIB,
    NODES,
    granted,
    memory_node,
    offer_of,
    pages,
    proofs,
    result,
    tenant,
)
from testing.values import MEMORY_RULES, cpus

HOST = 512 * MIB  # In use on each NUMA node, beside 1Gi of hugepages.
FREE = 7 * GIB - HOST


def usage(**used):
    """`used` has each container's bytes on the two NUMA nodes."""
    taken = [sum(pair[number] for pair in used.values()) for number in (0, 1)]
    nodes = {number: NumaReading(8 * GIB, FREE - taken[number]) for number in (0, 1)}
    return Usage(nodes, {0: GIB, 1: GIB}, {name: dict(enumerate(pair)) for name, pair in used.items()})


def decided(node, **used):
    node = node.having(steered(node, usage(**used)))
    assert steered(node, usage(**used)).steered == MemoryState.of(node).steered, "it must not swing"
    return node


def places(node):
    return {name: str(mems) for name, mems in MemoryState.of(node).steered.items()}


def claiming(node, name, *results, **fields):
    grant = granted(name, *results, others=MemoryState.of(node).grants.values())
    return create(book(node, MEMORY_RULES, grant).node, tenant(name, env=proofs(grant), **fields)).node


def joined(node, name, **fields):
    return create(node, tenant(name, **fields)).node


@pytest.fixture
def database():
    return claiming(memory_node(), "db", result("3Gi", "memory-numa000"), guaranteed=3 * GIB)


def test_nobody_is_steered_without_a_claim_or_while_all_fit(database):
    assert places(decided(joined(memory_node(), "big", guaranteed=12 * GIB))) == {}
    assert places(decided(joined(database, "small", guaranteed=3 * GIB), small=(2 * GIB, 0))) == {}


def test_a_large_pod_fills_the_unclaimed_numa_node_before_it_is_let_back(database):
    node = decided(joined(joined(database, "big", guaranteed=8 * GIB), "small", guaranteed=GIB))
    assert places(node) == {"big": "1"}
    node = decided(node, big=(0, 5 * GIB))
    assert places(node) == {"big": "1"}
    node = decided(node, big=(0, 6 * GIB))
    assert places(node) == {"big": "0-1"}
    assert places(decided(node, big=(2 * GIB, 6 * GIB), db=(3 * GIB, 0))) == {"big": "0-1"}


def test_a_pod_that_requests_nothing_is_moved_once_it_comes_close_and_stays_away(database):
    node = joined(database, "hog")
    node = decided(node, hog=(2 * GIB, 0))
    assert places(node) == {}
    node = decided(node, hog=(3200 * MIB, 0))
    assert places(node) == {"hog": "1"}
    node = decided(node, hog=(0, 3200 * MIB))
    assert places(node) == {"hog": "1"}
    node = erase(stop(node, "db").node, MEMORY_RULES, "uid-db")
    assert places(decided(node, hog=(0, 3200 * MIB))) == {"hog": "0-1"}


def test_a_small_lack_moves_the_smallest_pod_that_makes_room(database):
    node = joined(joined(joined(database, "large"), "medium"), "tiny")
    used = {"large": (2300 * MIB, 0), "medium": (800 * MIB, 0), "tiny": (MIB, 0)}
    node = node.having(steered(node, usage(**used)))
    assert places(node) == places(decided(node, **used | {"medium": (0, 800 * MIB)})) == {"medium": "1"}


def test_others_leave_before_a_claimant_of_hugepages_alone_runs_out_of_ordinary_memory(packets):
    assert places(decided(joined(packets, "hog"), hog=(6200 * MIB, 0), dpdk=(0, 0))) == {}  # Nowhere to go.
    assert places(decided(joined(packets, "hog"), hog=(3 * GIB, 0), dpdk=(3200 * MIB, 0))) == {"hog": "1"}


def test_shared_memory_that_outlives_a_container_counts_against_its_claim():
    node = claiming(memory_node(), "db", result("6Gi", "memory-numa000"))
    pod = node.containers["db"].container.sandbox
    assert places(node.having(steered(node, usage(host=(4 * GIB, 0))))) == {"db": "0-1"}
    assert (
        places(node.having(steered(node, replace(usage(shm=(4 * GIB, 0)), pods={pod: {0: 4 * GIB}})))) == {}
    )


def test_a_mere_request_moves_no_pages(database):
    node = joined(database, "settled", guaranteed=5 * GIB)
    assert places(decided(node, settled=(GIB, 0))) == {}


def test_the_agents_own_pods_are_never_steered(database):
    node = replace(database, namespace="kube-system")
    assert places(decided(joined(node, "agent", guaranteed=8 * GIB, namespace="kube-system"))) == {}


def test_a_claimant_spills_when_nobody_can_leave_and_returns_with_room_to_spare(database):
    node = joined(database, "hog")
    node = decided(node, hog=(3500 * MIB, 4 * GIB))
    assert places(node) == {"db": "0-1"}
    node = decided(node, hog=(3450 * MIB, 4 * GIB), db=(GIB, GIB))
    assert places(node) == {"db": "0-1"}
    assert places(decided(node, hog=(3 * GIB, 4 * GIB), db=(GIB, GIB))) == {}


def test_a_claimant_that_has_touched_all_of_a_whole_offer_does_not_spill():
    node = decided(memory_node())
    whole = offer_of(node)["memory-numa000"]
    node = claiming(node, "db", result(str(whole), "memory-numa000"))
    assert places(decided(node)) == places(decided(node, db=(whole, 0))) == {}
    assert offer_of(decided(node, db=(whole, 0)))["memory-numa000"] == whole > 6 * GIB


def test_the_runtime_is_told_and_a_restarted_agent_does_not_send_a_claimant_back(database):
    node = decided(joined(database, "hog"), hog=(3500 * MIB, 4 * GIB))
    node = node.having(replace(MemoryState.of(node), steered={"db": cpus("0-1"), "hog": cpus("1")}))
    told = {one.container_id: str(one.memory.mems) for one in catch_up(untold(node, ["db", "hog"])).updates}
    assert told == {"db": "0-1", "hog": "1"}
    again = synchronize(node, [tracked.container for tracked in node.containers.values()])
    assert {one.container_id: str(one.memory.mems) for one in again.updates} == told


@pytest.mark.parametrize(("recorded", "told"), [("1", ["0-1"]), ("0-1", [])])
def test_a_runtime_that_has_not_heard_of_a_release_is_told_when_it_connects(recorded, told):
    node = joined(memory_node(), "web")
    node = node.having(replace(MemoryState.of(node), steered={"web": cpus("0-1")}))
    web, shared = node.containers["web"].container, node.containers["web"].told
    web = replace(web, resources=replace(web.resources, cpus=shared), memory=MemoryResources(cpus(recorded)))
    assert [str(one.memory.mems) for one in synchronize(node, [web]).updates] == told


def test_the_offer_leaves_out_what_others_use_or_request_and_does_not_follow_small_changes():
    idle = offer_of(node := decided(memory_node()))
    assert FREE - GIB // 2 <= idle["memory-numa000"] == idle["memory-numa001"] < FREE
    node = decided(joined(node, "big", guaranteed=4 * GIB), big=(GIB, 0))
    offered = offer_of(node)
    assert [idle[name] - offered[name] for name in ("memory-numa000", "memory-numa001")] == [GIB, 3 * GIB]
    assert offer_of(decided(node, big=(GIB - 100 * MIB, 100 * MIB))) != idle
    assert offer_of(decided(node, big=(GIB, 200 * MIB))) == offered
    assert offer_of(decided(stop(node, "big").node)) == idle


def test_the_closer_a_limit_the_sooner_the_next_look(database):
    node = joined(database, "hog")
    assert headroom(joined(memory_node(), "hog"), usage()) is None
    assert 0 < headroom(node, usage(hog=(2 * GIB, 0))) < headroom(node, usage())


def test_a_full_numa_node_is_watched_at_leisure_once_the_others_have_left():
    node = decided(memory_node())
    node = joined(
        claiming(node, "db", result(str(offer_of(node)["memory-numa000"]), "memory-numa000")), "web"
    )
    assert headroom(node, usage()) <= 0
    node = decided(node)
    assert places(node) == {"web": "1"}
    assert headroom(node, usage()) >= 0.25


# Each NUMA node has 1Gi of hugepages.


@pytest.fixture
def packets():
    return claiming(memory_node(), "dpdk", pages("512Mi", "hugepages-2m-numa000"), native=512 * MIB)


def first_mems(node, name, size):
    reply = create(node, tenant(name, native=size * MIB))
    return str(reply.adjustment.memory.mems), decided(reply.node)


@pytest.mark.parametrize(
    ("sizes", "expected"),
    [
        ([512], {}),
        ([1024], {"0": "1"}),
        ([1024, 512], {"0": "1", "1": "0"}),
        ([768, 256, 256], {"0": "1", "2": "0"}),
        ([1536], {"dpdk": "0-1"}),  # No NUMA node holds it, and on both it could take the claim's pages.
        ([768, 768], {"0": "0-1", "dpdk": "0-1"}),
    ],
)
def test_native_hugepages_are_steered_from_the_start_or_else_the_claimant_may_spill(packets, sizes, expected):
    node = packets
    for number, size in enumerate(sizes):
        mems, node = first_mems(node, str(number), size)
        assert mems == places(node).get(str(number), "")
    assert places(node) == expected


def test_when_the_native_pod_ends_the_claimant_returns_and_when_the_claim_ends_the_pod_is_let_go(packets):
    assert places(decided(stop(first_mems(packets, "native", 1536)[1], "native").node)) == {"dpdk": "0"}
    node = stop(first_mems(packets, "native", 1024)[1], "dpdk").node
    assert places(decided(erase(node, MEMORY_RULES, "uid-dpdk"))) == {"native": "0-1"}


def test_a_native_pod_that_is_short_of_ordinary_memory_is_let_go_for_good(packets):
    node = decided(first_mems(packets, "native", 1024)[1], native=(0, 6 * GIB))
    assert places(node) == {"native": "0-1", "dpdk": "0-1"}


def test_a_sidecar_that_is_held_to_its_pods_claim_spills_with_the_claimant():
    node = claiming(memory_node(), "dpdk", pages("512Mi", "hugepages-2m-numa000"), native=768 * MIB)
    pod = node.containers["dpdk"].container.sandbox
    node = decided(create(node, replace(tenant("proxy", native=768 * MIB), sandbox=pod)).node)
    assert places(node) == {"proxy": "0"}
    node = decided(node, proxy=(FREE - 100 * MIB, 0))
    assert places(node) == {"proxy": "0-1", "dpdk": "0-1"}
    assert places(decided(node, proxy=(GIB, 0))) == {"proxy": "0", "dpdk": "0"}


def test_native_hugepages_leave_the_offer_of_each_numa_node_that_their_pod_may_use(packets):
    def offered(node):
        return [offer_of(node).get(f"hugepages-2m-numa00{number}", 0) // MIB for number in (0, 1)]

    assert offered(decided(packets)) == [1024, 1024]
    assert offered(first_mems(packets, "native", 256)[1]) == [768, 768]
    assert offered(first_mems(packets, "native", 1024)[1]) == [1024, 0]
    assert offered(first_mems(memory_node(NODES[:1]), "native", 256)[1]) == [768, 0]


def test_a_native_pod_waits_if_its_pages_could_only_come_out_of_a_claim(packets):
    with pytest.raises(ContainerRefusedError, match=r"requests 2Gi of hugepages-2Mi, and .* leave 1536Mi"):
        first_mems(packets, "native", 2048)
    assert first_mems(memory_node(), "native", 2048 + HUGE // MIB)[0] == ""


def test_a_claimant_that_straddles_numa_nodes_is_taken_out_of_the_offer_of_both():
    node = decided(claiming(memory_node(), "astride", result("1Gi", "memory-numa000"), pages("256Mi")))
    assert (places(node), offer_of(node)["hugepages-2m-numa000"]) == ({}, 768 * MIB)


def test_a_claimant_spills_if_one_that_straddles_could_take_its_hugepages():
    node = claiming(memory_node(), "nic", pages("1Gi", "hugepages-2m-numa000"))
    assert places(decided(node)) == {}
    node = claiming(node, "astride", result("1Gi", "memory-numa000"), pages("2Mi"))
    assert places(decided(node)) == {"nic": "0-1"}


def test_a_claimant_that_has_returned_may_have_left_its_hugepages_behind():
    node = claiming(memory_node(), "nic", pages("1Gi", "hugepages-2m-numa000"))
    node = decided(claiming(node, "astride", result("1Gi", "memory-numa000"), pages("2Mi")))
    node = decided(erase(stop(node, "astride").node, MEMORY_RULES, "uid-astride"))
    assert places(node) == {"nic": "0"}
    assert "hugepages-2m-numa001" not in offer_of(node)
