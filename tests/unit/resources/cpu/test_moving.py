"""Which relocatable claims move, where to, and what they hold meanwhile."""

from collections import Counter
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pinfold.config.programs import GroupBy
from pinfold.core import containers
from pinfold.core.claims import book
from pinfold.model import guards
from pinfold.model.claim import ClaimRef, OpaqueConfig
from pinfold.model.cpuset import CpuSet
from pinfold.model.device import Carving
from pinfold.model.errors import ClaimError, InvalidClaimError
from pinfold.resources.cpu.records import decode_record, encode_record
from pinfold.resources.cpu.rules.grant import CpuGrant, Relocation, Share
from pinfold.resources.cpu.rules.moving import reasons, steps
from pinfold.resources.cpu.rules.moving.room import MOST_CLAIMS
from pinfold.resources.cpu.rules.placement.layout import L3, layout_of
from pinfold.resources.cpu.rules.placement.place import Placement
from pinfold.resources.cpu.rules.repair import Observed
from pinfold.resources.cpu.rules.reshape import carved
from pinfold.resources.cpu.rules.state import Confinement, CpuState
from pinfold.resources.quiet.rules.desired import Desired
from pinfold.slices.features import ServerFeatures
from testing.machines import regular_machine
from testing.values import CPU_RULES, claim, container, cpus, injected, node_state, share

# CPUs n and n + 12 are a core. Each NUMA node has two L3s of three cores: 0-2, 3-5; 6-8, 9-11.
MACHINE = regular_machine(nodes=2, l3s=2, cores=3)
DEVICE = "cpudevmachine"
ANYWHERE = Relocation()


def grant(name, held, relocation=ANYWHERE, **fields):
    own = Share(cpus(held), f"token-{name}", "cpu", device=DEVICE, relocation=relocation, **fields)
    return CpuGrant(ClaimRef("default", name, name), (own,))


def holding(*grants, free=None):
    """With `free`, a claim that cannot move has all other CPUs."""
    node = node_state(grants, MACHINE, group_by=GroupBy.MACHINE)
    if free is None:
        return node
    state = CpuState.of(node)
    return holding(*grants, grant("rest", str(state.offer.offered - state.claimed - cpus(free)), None))


def asking(amount, **cpu_config):
    configs = (OpaqueConfig({"apiVersion": "v1alpha1", "cpuConfig": cpu_config}),)
    return claim("new", share(amount, DEVICE), configs=configs)


def stepped(node, uid, step):
    node = book(node, CPU_RULES, step(CpuState.of(node).grants[uid])).node
    held = [one.held for one in CpuState.of(node).grants.values()]
    assert sum(map(len, held)) == len(CpuSet.union(held))
    return node


def after(node, moves):
    for move in moves:
        for step in (lambda one, to=move.cpus: steps.reserved(to, one), steps.switched, steps.finished):
            node = stepped(node, move.claim_uid, step)
    return node


def told(moves):
    return {move.claim_uid: str(CpuSet.union(move.cpus.values())) for move in moves}


def drained(node, off):
    return carved(node, Carving(singles=cpus(off), vacated=cpus(off)))


def l3s(of):
    return layout_of(MACHINE).spans(of.mask)[L3]


def test_one_thread_moves_to_free_a_core():
    node = holding(grant("a", "7"), grant("b", "8"), free="19-20")
    with pytest.raises(ClaimError, match="whole cores"):
        CPU_RULES.allocate(node, asking(2, wholeCores=True), "s")
    moves = reasons.room_for(node, asking(2, wholeCores=True))
    assert told(moves) == {"a": "20"}
    assert CPU_RULES.allocate(after(node, moves), asking(2, wholeCores=True), "s").cpus == cpus("7,19")


def test_the_smallest_claim_that_is_enough_leaves_to_free_an_l3():
    node = holding(grant("small", "6,18"), grant("large", "9-10,21-22"), free="7-8,19-20,11,23")
    moves = reasons.room_for(node, asking(6))
    assert told(moves) == {"small": "11,23"}
    assert CPU_RULES.allocate(after(node, moves), asking(6), "s").cpus == cpus("6-8,18-20")


def test_a_small_claim_moves_in_so_that_a_larger_one_can_leave():
    node = holding(grant("small", "9"), grant("large", "6-7,18-19"), free="8,20-22,10")
    assert l3s(CPU_RULES.allocate(node, asking(5), "s").cpus) == 2
    moves = reasons.room_for(node, asking(5))
    assert [*told(moves).items()] == [("small", "8"), ("large", "9-10,21-22")]
    assert CPU_RULES.allocate(after(node, moves), asking(5), "s").cpus == cpus("6-7,18-20")


@pytest.mark.parametrize(
    ("held", "free", "wanted"),
    [
        pytest.param(grant("a", "6,18"), "7-8,19-20,11,23", asking(4), id="it fits as it is"),
        pytest.param(grant("a", "6,18", None), "7-8,19-20,11,23", asking(6), id="not relocatable"),
        pytest.param(grant("a", "6,18"), "7-8,19-20,5,17", asking(6), id="only another NUMA node has room"),
        pytest.param(grant("a", "6,18"), "7-8,19-20,10-11", asking(6), id="it would lose its whole core"),
        pytest.param(grant("a", "7"), "19-20", asking(4, wholeCores=True), id="refused all the same"),
    ],
)
def test_nobody_moves_in_vain_or_to_a_worse_place(held, free, wanted):
    assert reasons.room_for(holding(held, free=free), wanted) == []


def test_a_claim_that_has_just_moved_makes_no_room_but_leaves_a_drained_cpu():
    node = holding(grant("a", "7"), free="19-20")
    node = node.having(replace(CpuState.of(node), resting=frozenset("a")))
    assert reasons.room_for(node, asking(2, wholeCores=True)) == []
    assert CPU_RULES.deliverable(node, ServerFeatures())[0].attributes[guards.WHOLE_CORES] == 0
    assert told(reasons.escapes(drained(node, "7"))) == {"a": "19"}


@st.composite
def crowded_nodes(draw):
    order = draw(st.permutations(list(CpuState.of(holding()).offer.offered)))
    grants = []
    for number, size in enumerate(draw(st.lists(st.integers(1, 4), min_size=2, max_size=7))):
        own, order = CpuSet.of(order[:size]), order[size:]
        if own:
            grants.append(grant(f"c{number}", str(own), draw(st.sampled_from([ANYWHERE, ANYWHERE, None]))))
    return holding(*grants)


def assert_none_is_worse_off(before, node):
    for uid, old in CpuState.of(before).grants.items():
        new = CpuState.of(node).grants[uid].cpus
        numa = [Counter(MACHINE.by_id[cpu].numa for cpu in one) for one in (old.cpus, new)]
        assert numa[0] == numa[1]
        assert l3s(new) <= l3s(old.cpus)
        assert new == old.cpus or old.shares[0].relocation


@given(node=crowded_nodes(), amount=st.sampled_from([2, 4, 6, 8]))
def test_whole_cores_are_granted_exactly_when_the_device_says_so(node, amount):
    (device,) = CPU_RULES.deliverable(node, ServerFeatures())
    state, wanted = CpuState.of(node), asking(amount, wholeCores=True)
    moved = after(node, moves := reasons.room_for(node, wanted))
    try:
        granted = CPU_RULES.allocate(moved, wanted, "s").cpus
    except ClaimError:
        granted = None
    most = device.attributes.get(guards.WHOLE_CORES, len(state.offer.offered - state.claimed))
    assert bool(granted) == (amount <= most)
    assert len(moves) <= MOST_CLAIMS * bool(granted)
    assert_none_is_worse_off(node, moved)


@given(node=crowded_nodes(), amount=st.integers(2, 6))
def test_claims_move_only_if_the_new_one_gains_by_it(node, amount):
    moved = after(node, moves := reasons.room_for(node, asking(amount)))
    assert_none_is_worse_off(node, moved)
    if moves:
        spans = [
            layout_of(MACHINE).spans(CPU_RULES.allocate(n, asking(amount), "s").cpus.mask)
            for n in (node, moved)
        ]
        assert spans[1] < spans[0]


@given(node=crowded_nodes())
def test_mending_comes_to_an_end(node):
    for _ in range(len(MACHINE.l3s) * len(CpuState.of(node).grants)):
        node, before = after(node, reasons.mending(node)), node
        assert_none_is_worse_off(before, node)
    assert reasons.mending(node) == []


@pytest.mark.parametrize(
    ("held", "placement", "free", "mended"),
    [
        ("6-7,18-19,9,21", Placement.PACKED, "8,20,10-11,22-23", "6-8,18-20"),
        ("6-7", Placement.SPREAD_L3, "9", "6,9"),
        ("6,18", Placement.SPREAD_CORES, "7", "6-7"),
    ],
)
def test_a_spread_is_mended_towards_what_the_claim_asked(held, placement, free, mended):
    assert told(reasons.mending(holding(grant("a", held, Relocation(placement)), free=free))) == {"a": mended}


@pytest.mark.parametrize(
    ("held", "whole_cores", "free", "escape"),
    [
        pytest.param("6-7,18", False, "8,9,21", "6,8,18", id="one CPU is changed"),
        pytest.param("6-7,18-19", True, "8,9,21", "6,9,18,21", id="a whole core is"),
        pytest.param("7,19", False, "9", "9,19", id="to a worse place rather than none"),
        pytest.param("7,19", True, "8-9", None, id="never against its parameters"),
        pytest.param("7", False, "1-5", None, id="never to another NUMA node"),
    ],
)
def test_a_claim_leaves_a_drained_cpu_if_it_can(held, whole_cores, free, escape):
    node = holding(grant("a", held, Relocation(whole_cores=whole_cores)), free=free)
    assert reasons.leaving(node, cpus("7")) == ({"a"} if escape else set())  # As for a dry run.
    assert told(reasons.escapes(drained(node, "7"))) == ({"a": escape} if escape else {})


def test_of_two_claims_and_one_free_cpu_one_leaves_and_that_stays_so_at_each_step():
    node = drained(holding(grant("a", "7"), grant("b", "8"), free="9"), "7-8")
    (move,) = reasons.escapes(node)
    for step in (lambda one: steps.reserved(move.cpus, one), steps.switched, steps.finished):
        assert reasons.leaving(node, cpus("7-8")) == {"a"}
        node = stepped(node, "a", step)
    assert reasons.escapes(node) == []


def test_a_claim_whose_moves_keep_failing_is_left_to_be_evicted():
    node = drained(holding(grant("a", "7")), "7")
    assert not reasons.leaving(node.having(replace(CpuState.of(node), stuck=frozenset("a"))), cpus("7"))


def test_in_mid_move_both_places_are_kept_from_all_others_and_the_offer_stays():
    held = grant("a", "7")
    app, web = container("app", env=injected(held)), container("web")
    node = containers.synchronize(holding(held, free="9"), [app, web]).node
    offer = CPU_RULES.deliverable(node, ServerFeatures())
    for step, place in ((lambda one: steps.reserved({0: cpus("9")}, one), "7"), (steps.switched, "9")):
        node = stepped(node, "a", step)
        wanted = {id_: str(Confinement(node).wanted(one)) for id_, one in node.containers.items()}
        assert wanted == {"app": place, "web": "0,12"}
        assert CPU_RULES.deliverable(node, ServerFeatures()) == offer
        with pytest.raises(ClaimError, match="0 are free"):
            CPU_RULES.allocate(node, asking(1), "s")
        moving = CpuState.of(node).grants["a"]
        assert decode_record(encode_record(moving, "boot"), "boot") == moving


@pytest.mark.parametrize(
    ("effective", "enters", "lets_go"),
    [
        ({"app": "7", "web": "0"}, True, True),
        ({"app": "7", "web": "0,9"}, False, True),
        ({"app": "9", "web": "0"}, True, False),
        ({"web": "0"}, True, False),
    ],
)
def test_each_step_waits_for_the_kernel(effective, enters, lets_go):
    held = grant("a", "7", transit=cpus("9"))
    node = containers.synchronize(
        holding(held), [container("app", env=injected(held)), container("web")]
    ).node
    assert steps.obstacle(node, "a", to_enter=False)
    observed = Observed(effective={id_: cpus(text) for id_, text in effective.items()})
    node = CPU_RULES.review(node, node, observed).node
    assert [not steps.obstacle(node, "a", to_enter=way) for way in (True, False)] == [enters, lets_go]


def test_a_container_that_never_starts_holds_up_no_move():
    held = grant("a", "7", transit=cpus("9"))
    node = containers.synchronize(holding(held), []).node
    node = containers.create(node, container("app", env=injected(held))).node
    node = CPU_RULES.review(node, node, Observed()).node
    assert [steps.obstacle(node, "a", to_enter=way) for way in (True, False)] == ["", ""]


def test_the_other_place_of_a_stuck_claim_is_neither_offered_nor_planned_with():
    node = holding(grant("a", "7", transit=cpus("9")), grant("b", "8"), free="10")
    stuck = node.having(replace(CpuState.of(node), stuck=frozenset("a")))
    before, now = (
        CPU_RULES.deliverable(one, ServerFeatures())[0].capacity["dra.cpu/cpu"] for one in (node, stuck)
    )
    assert now == before - 1
    assert told(reasons.escapes(drained(stuck, "8"))) == {"b": "10"}


@pytest.mark.parametrize(
    ("held", "placement", "free", "escape"),
    [
        ("6-7", Placement.SPREAD_CORES, "18", None),
        ("6-7", Placement.SPREAD_CORES, "18,20", "6,20"),
        ("7,9", Placement.SPREAD_L3, "10", None),
    ],
)
def test_not_even_a_drain_breaks_a_spread(held, placement, free, escape):
    node = drained(holding(grant("a", held, Relocation(placement)), free=free), "7")
    assert told(reasons.escapes(node)) == ({"a": escape} if escape else {})


def test_the_shares_of_one_request_move_as_one():
    one, other = (grant("a", cpu, Relocation(whole_cores=True)) for cpu in ("7", "19"))
    node = drained(holding(replace(one, shares=one.shares + other.shares), free="8,20"), "7")
    assert [move.cpus for move in reasons.escapes(node)] == [{0: cpus("8"), 1: cpus("20")}]


def test_the_agent_keeps_out_of_the_way_while_a_claim_is_relocatable():
    own = container("agent", namespace="kube-system")
    own = replace(own, sandbox=replace(own.sandbox, app="pinfold"))
    for relocation, wanted in ((ANYWHERE, "0,12"), (None, "0-6,8-23")):
        node = replace(holding(grant("a", "7", relocation)), namespace="kube-system")
        node = containers.synchronize(node, [own]).node
        assert Confinement(node).wanted(node.containers["agent"]) == cpus(wanted)


def test_a_quiet_claim_enters_only_once_the_host_has_left_its_new_place():
    tuning = replace(Share(cpus("7"), "").tuning, quiet=True)
    node = holding(grant("a", "7", transit=cpus("9"), tuning=tuning))
    node = containers.synchronize(node, []).node
    node = CPU_RULES.review(node, node, Observed()).node
    assert Desired(node).quiet == cpus("7,9")
    assert "the host has not left CPUs 9" in steps.obstacle(node, "a", to_enter=True)


def test_a_claim_that_names_its_cpus_cannot_be_relocatable_and_overrides_a_class_that_is():
    with pytest.raises(InvalidClaimError, match="cannot be relocatable"):
        CPU_RULES.allocate(holding(), asking(1, cpuset="7", relocatable=True), "s")
    of_class = OpaqueConfig({"apiVersion": "v1alpha1", "cpuConfig": {"relocatable": True}}, from_class=True)
    for wanted, relocation in (
        (asking(1, cpuset="7"), None),
        (asking(2, wholeCores=True), Relocation(whole_cores=True)),
    ):
        wanted = replace(wanted, configs=(of_class, *wanted.configs))
        assert CPU_RULES.allocate(holding(), wanted, "s").shares[0].relocation == relocation
