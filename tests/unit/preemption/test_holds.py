"""How long a hold lasts, and what other pods do meanwhile."""

import itertools

import pytest

from pinfold.admission.rules.catalog import Catalog
from pinfold.admission.rules.quota import Quota, Usage
from pinfold.preemption.rules.holds import Ending, ending_of, new_hold
from pinfold.preemption.rules.pods import read_pod
from pinfold.preemption.rules.quota import quota_refusal
from pinfold.preemption.rules.victims import TooSlowError
from testing.contention import CPU, EPOCH, OWN_NAMESPACE, Scene, ask, repelling, stamp, term
from testing.deciding import decision, outcome, preemptor_in
from testing.scene_api import TEMPLATE

NOW, YEAR = EPOCH + 10_000, 365 * 86_400


@pytest.fixture
def scene():
    scene = Scene()
    scene.node("a")
    return scene


def leave(pod, seconds):
    pod["metadata"]["deletionTimestamp"] = stamp(NOW + seconds)


def hold(scene, name="high"):
    """Carries its plan out."""
    cluster, plan = scene.cluster(), decision(scene, name).plan
    made = new_hold(TEMPLATE, preemptor_in(cluster, name), plan, cluster)
    made["metadata"] |= {"namespace": OWN_NAMESPACE, "uid": f"hold-{name}"}
    scene.items["pods"].append(made)
    for victim in plan.victims:
        leave(scene.get("pods", victim.name), victim.grace)
    return read_pod(made, OWN_NAMESPACE)


def test_a_pod_with_a_very_long_grace_period_is_no_victim(scene):
    slow = scene.running("slow", "a", 0, {"cpu0": 8}, terminationGracePeriodSeconds=301)
    scene.waiting("high", 100, ask(CPU, 4))
    assert "grace periods above 300 s" in outcome(scene)
    slow["spec"]["terminationGracePeriodSeconds"] = 300
    assert outcome(scene) == ("a", {"slow"})


def test_a_pod_of_a_group_is_no_victim(scene):
    scene.running("other", "a", 10, {"cpu0": 4})
    scene.running("member", "a", 0, {"cpu0": 4}, schedulingGroup={"podGroupName": "gang"})
    scene.waiting("high", 100, ask(CPU, 4))
    assert outcome(scene) == ("a", {"other"})


def test_nobody_waits_a_year_for_a_pod_that_is_leaving(scene):
    leave(scene.running("slow", "a", 0, {"cpu0": 4}), YEAR)
    scene.running("low", "a", 0, {"cpu0": 4})
    scene.waiting("high", 100, ask(CPU, 4))
    assert outcome(scene) == ("a", {"low"})
    assert hold(scene).hold.until == NOW + 30 + 90


@pytest.mark.parametrize(("cpus", "port", "seconds"), [(4, None, 20), (8, None, 200), (4, 80, 280)])
def test_a_hold_waits_only_for_the_leaving_pods_that_it_needs(scene, cpus, port, seconds):
    leave(scene.running("soon", "a", 0, {"cpu0": 4}), 20)
    leave(scene.running("late", "a", 0, {"cpu0": 4}), 200)
    leave(scene.running("plain", "a", 0, port=80), 280)
    scene.waiting("high", 100, ask(CPU, cpus), port=port)
    assert hold(scene).hold.until == NOW + seconds + 90


def test_no_hold_is_made_for_more_than_seven_minutes(scene):
    scene.running("low", "a", 0, {"cpu0": 8}, terminationGracePeriodSeconds=300)
    [told] = scene.waiting("high", 100, ask(CPU, 4))["status"]["conditions"]
    told["message"] = "1 node(s) didn't satisfy existing pods anti-affinity rules."
    assert hold(scene).hold.until == NOW + 420


@pytest.fixture
def held(scene):
    """Node a is held for 4 of its 8 CPUs, and b is full."""
    scene.running("low", "a", 0, {"cpu0": 8})
    scene.waiting("high", 100, ask(CPU, 4), labels={"app": "db"}, port=80)
    hold(scene)
    scene.node("b")
    scene.running("elsewhere", "b", 0, {"cpu0": 8})
    return scene


@pytest.mark.parametrize("priority", [50, 100, 200])
def test_a_pod_that_fits_beside_a_holder_waits_and_neither_evicts_nor_displaces(held, priority):
    held.waiting("second", priority, ask(CPU, 3))
    assert outcome(held, "second") == "it will fit on a beside default/high, for which room is being made"


@pytest.mark.parametrize(
    ("cpus", "fields"), [(5, {}), (3, {"port": 80}), (3, {"affinity": repelling(term(app="db"))})]
)
def test_a_pod_that_does_not_fit_beside_a_holder_goes_elsewhere_or_displaces_it(held, cpus, fields):
    second = held.waiting("second", 100, ask(CPU, cpus), **fields)
    assert outcome(held, "second") == ("b", {"elsewhere"})
    second["spec"]["priority"] = 200
    plan = decision(held, "second").plan
    assert (plan.node, plan.victims, [one.name for one in plan.displaced]) == ("a", [], ["high"])


def test_room_that_comes_free_elsewhere_is_better_than_waiting_for_a_hold(held):
    leave(held.get("pods", "elsewhere"), 5)
    held.waiting("second", 200, ask(CPU, 3))
    assert outcome(held, "second") == ("b", set())


def test_a_failure_at_binding_is_a_failure_even_with_the_devices_allocated(held):
    held.get("pods", "high")["status"]["conditions"][0]["reason"] = "SchedulerError"
    pods = held.cluster().by_uid
    made = pods["hold-high"]
    assert ending_of(made, made.hold, pods["high"], None, False, NOW) is Ending.FAILED


def test_a_decision_ends_when_it_is_late_and_leaves_the_devices_as_they_were(scene):
    scene.running("low", "a", 0, {"cpu0": 8})
    scene.waiting("high", 100, ask(CPU, 4))
    cluster = scene.cluster()
    for allowed in range(4):
        with pytest.raises(TooSlowError):
            decision(scene, cluster=cluster, is_late=map(allowed.__le__, itertools.count()).__next__)
    assert [one.name for one in decision(scene, cluster=cluster).plan.victims] == ["low"]


def refusal(scene, name, cpus):
    cluster = scene.cluster()
    usage = Usage.of([Quota("team", {"cpu": cpus})], list(cluster.claims.values()), Catalog())
    return quota_refusal(usage, preemptor_in(cluster, name), decision(scene, name).plan, cluster)


def test_a_quota_is_weighed_without_the_victims_and_with_the_other_holders(scene):
    scene.running("peer", "a", 100, {"cpu0": 4})
    scene.running("low", "a", 0, {"cpu0": 4})
    scene.waiting("high", 100, ask(CPU, 4))
    assert refusal(scene, "high", 8) is None
    assert "requested 4, used 4, limited to 7" in refusal(scene, "high", 7)
    hold(scene)
    scene.node("b")
    scene.running("elsewhere", "b", 0, {"cpu0": 8})
    scene.waiting("second", 100, ask(CPU, 5))
    assert refusal(scene, "second", 13) is None
    assert "requested 5, used 8" in refusal(scene, "second", 12)


def test_a_renewed_hold_still_repels_the_workloads_of_its_earlier_victims(scene):
    def hold_against(workload, before=None):
        scene.get("pods", "low")["metadata"]["labels"] = {"app": workload}
        cluster = scene.cluster()
        made = new_hold(TEMPLATE, preemptor_in(cluster, "high"), decision(scene).plan, cluster, before)
        made["metadata"] |= {"namespace": OWN_NAMESPACE, "uid": workload}
        return read_pod(made, OWN_NAMESPACE)

    low = scene.running("low", "a", 0, {"cpu0": 8})
    low["metadata"]["ownerReferences"] = [{"kind": "ReplicaSet", "controller": True}]
    scene.waiting("high", 100, ask(CPU, 4))
    third = hold_against("second", hold_against("second", hold_against("first")))
    repelled = [term["labelSelector"].get("matchLabels") for term in third.repels]
    assert repelled == [None, {"app": "second"}, {"app": "first"}]
