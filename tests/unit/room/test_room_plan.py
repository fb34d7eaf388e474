"""Which new pod waits for room, and how the room is made and given back."""

from dataclasses import replace

import pytest

from pinfold.admission.rules.footprint import Amounts, counted
from pinfold.room.rules.plan import Node, Step, Verb, contested_node, next_step, retry_held
from pinfold.room.rules.pods import FULL_REQUESTS, Pod, note_of, read_pod, resized


def cpu(millicores, pods=0):
    return +Amounts(cpu=millicores, pods=pods)


def old(component="agent", size=100, **fields):
    pod = Pod(f"old-{component}", component, "n", cpu(size, 1), cpu(size, 1), cpu(size), created="1")
    return replace(pod, **fields)


def new(component="agent", size=100, **fields):
    waiting = {"is_bound": False, "is_gated": True, "is_ready": False}
    return old(component, size, name=f"new-{component}", created="2", revision="next", **waiting | fields)


def node(*ours, free=0, slots=9):
    used = sum((one.counted for one in ours if one.is_bound), cpu(1000, 5))
    return Node(used + cpu(free, slots), used, ours)


def step(node, waited=0, unresizable=()):
    return next_step(node, {one.name: waited for one in node.ours}, unresizable)


NOMINATED, STARTED = new(is_nominated=True), new(is_bound=True, is_gated=False)
LIFT, NOMINATE, EVICT = (
    Step(Verb.LIFT, "new-agent"),
    Step(Verb.NOMINATE, "new-agent"),
    Step(Verb.EVICT, "old-agent"),
)
SHRUNK = old(size=0, lent=cpu(100))


@pytest.mark.parametrize(
    ("ours", "contested"),
    [
        ([], ""),
        ([old(node="other")], ""),
        ([old("standby")], ""),
        ([old()], "n"),
        ([old(is_leaving=True)], "n"),
    ],
)
def test_an_agent_can_wait_only_where_it_replaces_one(ours, contested):
    assert contested_node(new(), ours) == contested


@pytest.mark.parametrize(
    ("ours", "contested"),
    [
        ([old("controller")], "n"),
        ([old("controller", is_leaving=True)], ""),
        ([old("controller", revision="next")], ""),
        ([old("controller"), old("controller", name="second")], ""),
        ([old("controller"), old("controller", name="second", is_leaving=True)], "n"),
    ],
)
def test_a_controller_can_wait_only_for_a_lone_older_one_that_stays(ours, contested):
    assert contested_node(new("controller", node=""), ours) == contested


def test_free_room_is_trusted_only_once_it_has_been_reserved_for_a_while():
    assert step(node(old(), new(), free=900), waited=5) == NOMINATE
    assert step(node(old(), NOMINATED, free=900), waited=0.9) is None
    assert step(node(old(), NOMINATED, free=900), waited=1) == LIFT
    assert step(node(old(), NOMINATED, free=60), waited=1) == Step(Verb.SHRINK, "old-agent", cpu(40))


@pytest.mark.parametrize("component", ["agent", "standby", "controller"])
def test_on_an_oversold_node_it_waits_for_pods_to_leave(component):
    def short_of(millicores, *ours):
        full = node(*ours)
        return replace(full, allocatable=full.allocatable - cpu(millicores))

    both = old(component), new(component)
    assert step(short_of(30, *both), waited=239) is None
    assert step(short_of(30, *both), waited=240) == Step(Verb.LIFT, f"new-{component}")
    assert step(short_of(0, *both), waited=239) == Step(Verb.NOMINATE, f"new-{component}")
    # A node without its agent cannot wait so long. A controller may have nobody to lift its gate later.
    lift = Step(Verb.LIFT, f"new-{component}")
    assert step(short_of(30, new(component)), waited=29) == (lift if component == "controller" else None)
    assert step(short_of(30, new(component)), waited=30) == lift


def test_no_gate_is_lifted_beside_a_second_nomination():
    both = old(), NOMINATED, old("standby", 10), new("standby", 10, is_nominated=True)
    assert step(node(*both, free=100), waited=5) == Step(Verb.WITHDRAW, "new-standby")


def test_room_is_reserved_then_freed_and_the_gate_lifted_once_the_kubelet_reports_it():
    assert step(node(old(), new(), free=30)) == NOMINATE
    assert step(node(old(), NOMINATED, free=30)) == Step(Verb.SHRINK, "old-agent", cpu(70))
    assert step(node(old(size=30, counted=cpu(100, 1)), NOMINATED, free=30)) is None
    assert step(node(old(size=30), NOMINATED, free=100), waited=1) == LIFT


def test_a_pod_whose_predecessor_has_gone_is_let_go():
    assert step(node(new())) == LIFT
    assert step(node(new(), free=100)) == NOMINATE


def test_pods_take_turns():
    standbys = old("standby", 10), new("standby", 10, is_nominated=True)
    assert step(node(old(), new(), *standbys)) == Step(Verb.SHRINK, "old-standby", cpu(10))
    assert step(node(old(), new(), standbys[0], replace(standbys[1], is_gated=False), free=10)) is None


def test_the_wait_for_its_turn_does_not_cost_a_pod_the_resize():
    assert step(node(old(), new(), old("standby", is_ready=False)), waited=45) == NOMINATE


def test_the_old_pod_is_evicted_where_no_resize_helps():
    assert step(node(old(), new(), free=500, slots=0)) == NOMINATE
    assert step(node(old(), NOMINATED, free=500, slots=0)) == EVICT
    assert step(node(old(spare=cpu(0)), NOMINATED)) == EVICT
    assert step(node(old(), NOMINATED), unresizable={"old-agent"}) == EVICT
    assert step(node(old(size=0, counted=cpu(100, 1)), NOMINATED), waited=31) == EVICT


def test_an_eviction_waits_for_a_rollout_that_may_free_the_place():
    full = node(old(), NOMINATED, old("standby"), new("standby", is_bound=True, is_gated=False), slots=0)
    assert (step(full), step(full, waited=61)) == (None, EVICT)


def test_a_leaving_pod_is_waited_for_but_not_for_ever():
    full = node(old(is_leaving=True), NOMINATED)
    assert (step(full), step(full, waited=91)) == (None, LIFT)


def test_a_leaving_controller_lifts_its_successors_gate_while_it_can():
    full = node(old("controller", is_leaving=True), new("controller", is_nominated=True))
    assert step(full) == Step(Verb.LIFT, "new-controller")


def test_nothing_is_evicted_in_vain_and_the_controller_never():
    assert step(node(old(), new(size=101))) == LIFT
    assert step(node(old("controller"), new("controller"), slots=0)) == Step(Verb.LIFT, "new-controller")


def test_a_stuck_successor_gives_the_room_back():
    assert step(node(SHRUNK, STARTED), waited=119) is None
    assert step(node(SHRUNK, STARTED), waited=121) == Step(Verb.SHRINK, "new-agent", cpu(100))
    shrinking = replace(STARTED, requested=cpu(0, 1), spare=cpu(0))
    assert step(node(SHRUNK, shrinking), waited=121) == Step(Verb.RESTORE, "old-agent")
    assert step(node(SHRUNK, replace(STARTED, is_ready=True)), waited=121) is None


def test_a_shrunk_pod_grows_only_into_free_room():
    assert step(node(SHRUNK, free=99)) is None
    assert step(node(SHRUNK, free=100)) == Step(Verb.RESTORE, "old-agent")


def manifest(init=None, **status):
    agent = {"name": "agent", "resources": {"requests": {"cpu": "100m", "memory": "1Ki"}}}
    spec = {"containers": [agent], "initContainers": [{"name": "setup", "resources": {"requests": init}}]}
    return {"metadata": {"labels": {"app.kubernetes.io/component": "agent"}}, "spec": spec, "status": status}


def test_an_init_containers_requests_cannot_be_freed():
    assert read_pod(manifest()).spare == Amounts(cpu=100, memory=1024)
    assert read_pod(manifest({"cpu": "60m", "memory": "1Ki"})).spare == cpu(40)


def test_a_pod_counts_for_its_overhead_and_the_larger_size_of_a_resize():
    pod = manifest(
        containerStatuses=[{"name": "agent", "resources": {"requests": {"cpu": "1", "memory": "1"}}}]
    )
    pod["spec"]["overhead"] = {"cpu": "5m"}
    assert counted(pod) == Amounts(cpu=1005, memory=1024, pods=1)


def test_a_shrunk_pod_knows_its_way_back():
    pod = manifest()
    pod["metadata"]["annotations"] = {FULL_REQUESTS: note_of(Amounts(cpu=100, memory=1024))}
    small = resized(pod, less=cpu(100))
    assert small["spec"]["containers"][0]["resources"] == {"requests": {"cpu": "0m", "memory": "1024"}}
    assert read_pod(small).lent == cpu(100)
    assert read_pod(resized(small)) == read_pod(pod)


HELD = new(is_gated=False, is_held=True)


@pytest.mark.parametrize(
    ("ours", "waited", "retries", "expected"),
    [
        ([old(), HELD], 3, {}, Step(Verb.RETRY, "new-agent")),
        ([old(), HELD], 3, {"next": 39, "earlier": 40}, Step(Verb.RETRY, "new-agent")),
        ([old(), HELD], 3, {"next": 40}, EVICT),
        ([old(), HELD], 2, {}, None),
        ([old(is_leaving=True), HELD], 3, {"next": 40}, None),
        ([old("standby"), HELD], 3, {}, None),
        ([old(), new()], 3, {}, None),
    ],
)
def test_a_pod_that_missed_the_webhook_is_sent_again_until_that_is_hopeless(ours, waited, retries, expected):
    assert retry_held(node(*ours), {one.name: waited for one in ours}, retries) == expected
