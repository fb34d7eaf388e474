"""Who is evicted, and on which node."""

from collections import Counter

import pytest

from pinfold.model import guards
from pinfold.preemption.rules import plan
from testing.contention import CPU, EPOCH, GPU, MEMORY, OWN_NAMESPACE, Scene, ask, share, single, stamp
from testing.contests import Contest
from testing.deciding import decision, outcome

NOW = EPOCH + 10_000


@pytest.fixture
def scene():
    scene = Scene()
    scene.node("a")
    return scene


def fill(scene, node="a", **sizes):
    """A size is CPUs, or CPUs and a priority."""
    pairs = {name: one if isinstance(one, tuple) else (one, 0) for name, one in sizes.items()}
    return [
        scene.running(
            name, node, priority, {"cpu0": size}, labels={"app": name[:2]}, requests={"cpu": str(size)}
        )
        for name, (size, priority) in pairs.items()
    ]


def test_the_victims_equal_those_of_an_exhaustive_search():
    sizes = Counter()
    for seed in range(400):
        contest, scene = Contest(seed), Scene()
        contest.stage(scene)
        found, best = outcome(scene, contest.preemptor), contest.best()
        assert (found if isinstance(found, tuple) else None) == best, (seed, found)
        sizes[len(best[1]) if best else 0] += 1
    assert min(sizes[size] for size in range(4)) >= 20, sizes


def test_one_large_victim_is_better_than_the_two_that_sparing_the_oldest_would_give(scene):
    fill(scene, old=4, young=2, youngest=2)
    scene.waiting("high", 100, ask(CPU, 4))
    assert outcome(scene) == ("a", {"old"})


def test_the_highest_priority_among_the_victims_counts_before_their_number(scene):
    scene.node("b")
    fill(scene, one=(8, 10))
    fill(scene, "b", w=2, x=2, y=2, z=2)
    scene.waiting("high", 100, ask(CPU, 8))
    assert outcome(scene) == ("b", {"w", "x", "y", "z"})


def test_an_equal_priority_stays(scene):
    fill(scene, peer=(6, 100), low=2)
    scene.waiting("high", 100, ask(CPU, 4))
    assert "hold too few" in outcome(scene)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"preemptionPolicy": "Never"}, "preemptionPolicy is Never"),
        ({"schedulerName": "volcano"}, "filters of its scheduler, volcano"),
        ({"schedulingGroup": {"podGroupName": "gang"}}, "PodGroup"),
        ({"schedulingGates": [{"name": "queue"}]}, "scheduling gate queue"),
        ({"priority": 0}, "no pod with a claim has a lower priority"),
    ],
)
def test_pods_that_never_preempt(scene, fields, cause):
    fill(scene, low=8)
    scene.waiting("high", 100, ask(CPU, 4))["spec"] |= fields
    assert cause in outcome(scene)


def test_the_scheduler_goes_first(scene):
    fill(scene, low=8)
    status = scene.waiting("high", 100, ask(CPU, 4))["status"]
    status["nominatedNodeName"] = "a"  # As one that preempts for claims writes it, with its refusal.
    assert outcome(scene) == "the scheduler is making room for it on a"
    status.clear()
    assert outcome(scene) == "the scheduler has not found it unschedulable"


def test_a_node_that_lacks_only_requests_is_left_to_the_scheduler(scene):
    fill(scene, low=8)
    scene.node("b", cpu="8")
    plain = scene.running("plain", "b", 50, requests={"cpu": "8"})
    scene.waiting("high", 100, ask(CPU, 4), requests={"cpu": "4"})
    assert "fit on b as it is" in outcome(scene)
    plain["spec"]["priority"] = 100
    assert outcome(scene) == ("a", {"low"})


def test_pods_that_are_leaving_count_as_gone_until_they_are_stuck(scene):
    leaving, _ = fill(scene, leaving=(4, 500), low=4)
    scene.waiting("high", 100, ask(CPU, 4))
    leaving["metadata"]["deletionTimestamp"] = stamp(NOW - 30)
    assert outcome(scene) == ("a", set())
    leaving["metadata"]["deletionTimestamp"] = stamp(NOW - 90)
    assert outcome(scene) == ("a", {"low"})


def test_a_claim_whose_pod_has_gone_is_about_to_be_free(scene):
    gone, _ = fill(scene, gone=4, low=4)
    scene.items["pods"].remove(gone)
    scene.waiting("high", 100, ask(CPU, 4))
    assert outcome(scene) == ("a", set())


def test_a_shared_claim_goes_only_with_all_of_its_users(scene):
    fill(scene, owner=8)
    guest = scene.running("guest", "a", 100, joins="owner")
    scene.waiting("high", 100, ask(CPU, 4))
    assert "hold too few" in outcome(scene)
    guest["spec"]["priority"] = 99
    assert outcome(scene) == ("a", {"owner", "guest"})


@pytest.mark.parametrize(
    "users", [[], [{"apiGroup": "scheduling.k8s.io", "resource": "podgroups", "name": "g"}]]
)
def test_a_claim_that_no_eviction_would_free_is_left(scene, users):
    fill(scene, member=8)
    scene.get("resourceclaims", "member")["status"]["reservedFor"] = users
    scene.waiting("high", 100, ask(CPU, 4))
    assert "hold too few" in outcome(scene)


def test_a_claim_that_the_pod_itself_joins_is_never_counted_as_freed(scene):
    fill(scene, owner=4, other=(4, 10))
    high = scene.waiting("high", 100, ask(CPU, 4))
    high["spec"]["resourceClaims"].append({"name": "joined", "resourceClaimName": "owner"})
    assert outcome(scene) == ("a", {"other"})


def test_budgets(scene):
    first, *_ = fill(scene, db1=2, db2=2, web=(2, 10), top=(2, 100))
    scene.waiting("high", 100, ask(CPU, 4))
    budget = scene.budget("db", 1, app="db")
    assert outcome(scene) == ("a", {"db2", "web"})
    budget["metadata"]["generation"] = 2  # Its status is stale.
    assert "disruption budgets" in outcome(scene)
    first["status"]["conditions"] = []  # One that is not ready costs a healthy app nothing.
    assert outcome(scene) == ("a", {"db1", "web"})
    scene.budget("second", 5, app="db")
    assert "disruption budgets" in outcome(scene)


def test_other_drivers_devices_are_freed_only_along_with_ours():
    scene = Scene()
    scene.node("a", {CPU: [share("cpu0", CPU, 8)], GPU: [single("gpu0")]})
    scene.running("trainer", "a", 0, {"gpu0": None, "cpu0": 2})
    scene.waiting("high", 100, ask(CPU, 4), ask(GPU))
    assert "only other drivers' devices" in outcome(scene)
    fill(scene, low=6)
    assert outcome(scene) == ("a", {"trainer", "low"})
    del scene.get("resourceclaims", "trainer")["status"]["allocation"]["devices"]["results"][1]
    assert "hold too few" in outcome(scene)


def test_overlapping_devices_are_freed_by_their_counters():
    def drawing(name, cores, level):
        counters = {f"core{n}": {"value": "1"} for n in cores}
        return single(name, level=level) | {"consumesCounters": [{"counterSet": "set", "counters": counters}]}

    scene = Scene()
    cores = [drawing(f"core{n}", [n], "core") for n in range(4)]
    scene.node("a", {CPU: [*cores, drawing("left", [0, 1], "l3"), drawing("right", [2, 3], "l3")]})
    counters = {f"core{n}": {"value": "1"} for n in range(4)}
    scene.items["resourceslices"][0]["spec"]["sharedCounters"] = [{"name": "set", "counters": counters}]
    for number, priority in enumerate([0, 50, 10, 10]):
        scene.running(f"on{number}", "a", priority, {f"core{number}": None})
    of_l3 = [{"cel": {"expression": 'device.attributes["dra.cpu"].level == "l3"'}}]
    scene.waiting("high", 100, ask(CPU, selectors=of_l3))
    assert outcome(scene) == ("a", {"on2", "on3"})


def test_any_alternative_of_a_request_will_do():
    scene = Scene()
    scene.node("a", {CPU: [share("cpu0", CPU, 8), share("cpu1", CPU, 8, 1)]})
    for numa in (0, 1):
        scene.running(f"top{numa}", "a", 100, {f"cpu{numa}": 4})
        scene.running(f"low{numa}", "a", 0, {f"cpu{numa}": 4})
    choices = [{"name": f"by{count}", **ask(CPU, 8 // count, count)["exactly"]} for count in (1, 2)]
    scene.waiting("high", 100, {"name": "cpu", "firstAvailable": choices})
    assert outcome(scene) == ("a", {"low0", "low1"})


def test_an_unraised_pod_needs_the_room_for_its_claim_all_the_same():
    scene = Scene()
    scene.node("a", {CPU: [share("cpu0", CPU, 8)], MEMORY: [share("mem0", MEMORY, 8)]}, memory="8Gi")
    fill(scene, low=8)
    scene.running("plain", "a", 100, requests={"memory": "6Gi"})
    scene.waiting("high", 100, ask(CPU, 4), ask(MEMORY, 4))
    assert "too little allocatable memory" in outcome(scene)


def test_a_placeholder_is_never_a_victim_and_shrinks_with_an_unraised_one():
    scene = Scene()
    scene.node("a", cpu="10")
    scene.running("unraised", "a", 0, {"cpu0": 8})
    scene.running("plain", "a", 0, requests={"cpu": "2"})
    labels = {"app.kubernetes.io/name": "pinfold", "pinfold.dev/placeholder": "cpu"}
    placeholder = scene.running("placeholder", "a", 10**9, labels=labels, requests={"cpu": "8"})
    placeholder["metadata"]["namespace"] = OWN_NAMESPACE
    high = scene.waiting("high", 2 * 10**9, ask(CPU, 8), requests={"cpu": "8"})
    assert outcome(scene) == ("a", {"unraised"})
    high["spec"]["containers"][0]["resources"]["requests"]["cpu"] = "9"
    assert outcome(scene) == ("a", {"unraised", "plain"})


def test_pinfolds_labels_protect_no_tenant(scene):
    [low] = fill(scene, low=8)
    low["metadata"]["labels"] = {"app.kubernetes.io/name": "pinfold", "pinfold.dev/placeholder": "hold"}
    scene.waiting("high", 100, ask(CPU, 4))
    assert outcome(scene) == ("a", {"low"})


def test_an_extended_resource_counts_as_a_claim():
    scene = Scene()
    scene.node("a", {CPU: [single(f"cpu{n}") for n in range(2)]})
    scene.get("deviceclasses", CPU)["spec"]["extendedResourceName"] = "pinfold.dev/cpu"
    scene.running("low", "a", 0, {"cpu0": None})
    high = scene.waiting("high", 100, requests={"pinfold.dev/cpu": "2"})
    high["spec"]["containers"][0]["resources"]["limits"] = {"pinfold.dev/cpu": "2"}
    del high["spec"]["resourceClaims"]
    assert outcome(scene) == ("a", {"low"})


def guarded(limit, cpus):
    return ask(CPU, cpus, selectors=[{"cel": {"expression": guards.at_least(limit, cpus)}}])


def test_whole_cores_must_be_sure_to_come_free_at_least_in_the_end(scene):
    _, low = fill(scene, other=4, low=4)
    scene.waiting("high", 100, guarded(guards.WHOLE_CORES, 4))
    assert outcome(scene) == ("a", {"low"})  # Should they share their cores, the other can follow.
    scene.get("pods", "other")["spec"]["priority"] = 100
    assert "may not be the whole cores" in outcome(scene)
    scene.get("resourceclaims", "low")["spec"]["devices"]["requests"] = [
        guarded(guards.WHOLE_CORES, 4) | {"name": "r0"}
    ]
    assert outcome(scene) == ("a", {low["metadata"]["name"]})


def test_free_halves_of_cores_are_no_room_for_a_guarded_claim():
    scene = Scene()
    scene.node("a", {CPU: [share("cpu0", CPU, 8, **{guards.WHOLE_CORES: 0})]})
    fill(scene, spread=4)
    scene.waiting("high", 100, guarded(guards.WHOLE_CORES, 4))
    assert outcome(scene) == ("a", {"spread"})


@pytest.mark.parametrize(
    ("more", "cause"),
    [
        ({"nodeAllocatableResourceMappings": {"cpu": {}}}, "count as allocatable"),
        ({"attributes": {"dra.cpu/cpuIDs": {"string": "0-7"}}}, "name their own CPUs"),
        ({"taints": [{"key": "offline", "effect": "NoSchedule"}]}, "hold too few"),
    ],
)
def test_devices_that_are_not_worth_an_eviction(more, cause):
    scene = Scene()
    scene.node("a", {CPU: [share("cpu0", CPU, 8) | more]})
    fill(scene, low=8)
    scene.waiting("high", 100, ask(CPU, 4))
    assert cause in outcome(scene)


def test_half_of_a_hundred_equal_pods_are_found_without_trying_every_half(monkeypatch):
    scene = Scene()
    scene.node("a", {CPU: [single(f"cpu{n}", n // 50) for n in range(100)]}, cpu="200")
    for number in range(100):
        scene.running(f"p{number}", "a", 0, {f"cpu{number}": None})
    scene.waiting("high", 100, ask(CPU, count=32), is_aligned=True)
    assert outcome(scene) == ("a", {f"p{number}" for number in range(68, 100)})
    monkeypatch.setattr(plan, "_ENOUGH_STEPS", 10)
    assert "too many ways" in outcome(scene)


def test_a_decision_leaves_the_devices_as_they_were(scene):
    fill(scene, one=4, two=4)
    scene.waiting("high", 100, ask(CPU, 8))
    cluster = scene.cluster()
    assert decision(scene, cluster=cluster).plan
    [part] = cluster.devices.parts
    assert (part.free("dra.cpu/cpu"), sorted(part.holders)) == (0, ["default/one", "default/two"])
