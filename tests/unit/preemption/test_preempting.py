"""The controller's duty, against a stub API server. The tests play the scheduler and the kubelet."""

import asyncio
import json
import time
from contextlib import asynccontextmanager

import pytest

from pinfold.admission.rules.catalog import Catalog
from pinfold.admission.rules.quota import Quota, Usage
from pinfold.config.programs import ControllerConfig
from pinfold.controller import main
from pinfold.controller.lease import Lease
from pinfold.controller.metrics import ControllerMetrics
from pinfold.daemon.endpoints import HealthServer
from pinfold.diagnose.rules.matching import matches
from pinfold.kube.client import ApiError, Client
from pinfold.kube.credentials import Credentials
from pinfold.kube.informer import Informer
from pinfold.kube.paths import CLAIMS, CLASSES, DRA
from pinfold.model.container import PLACEHOLDER_LABEL
from pinfold.preemption import duty, holding, preempting, reading
from pinfold.preemption.duty import Preemption
from pinfold.preemption.rules.pods import CLAIMANT, HOLD_ANNOTATION, ORDINARY, REQUIRED, RETRIED
from pinfold.preemption.rules.preemptor import PAUSED
from pinfold.preemption.writing import Writer
from testing.contention import (
    CPU,
    OWN_NAMESPACE,
    UNSCHEDULABLE,
    ZONE,
    Scene,
    ask,
    repelling,
    stamp,
    term,
)
from testing.scene_api import SceneApi, path_of
from testing.stub_api import write_kubeconfig
from testing.waiting import running, until

PODS, OWN_PODS = (f"/api/v1/namespaces/{one}/pods" for one in ("default", OWN_NAMESPACE))


@pytest.fixture(autouse=True)
def _haste(monkeypatch):
    for name, seconds in (("TICK", 0.02), ("REVIEW", 0.05), ("SETTLE", 0.3)):
        monkeypatch.setattr(preempting, f"{name}_SECONDS", seconds)

    monkeypatch.setattr(holding, "NUDGE_SECONDS", 0.05)

    async def by_driver(expressions, parts, _known):
        return {one: {part: f'"{part.pool.driver}"' in one for part in parts} for one in expressions}

    monkeypatch.setattr(preempting, "answer", by_driver)
    monkeypatch.setattr(reading, "answer", by_driver)


@pytest.fixture
def scene():
    scene = Scene()
    scene.node("a", labels={ZONE: "east"})
    for name in ("one", "two"):
        pod = scene.running(name, "a", 0, {"cpu0": 4}, labels={"app": name})
        pod["metadata"]["ownerReferences"] = [{"kind": "ReplicaSet", "controller": True}]
    return scene


class Rig(SceneApi):
    @asynccontextmanager
    async def controller(self, read_usage=None):
        self.metrics = ControllerMetrics()
        async with Client(Credentials(self.url)) as client:
            claims, classes = Informer(client, CLAIMS), Informer(client, CLASSES)
            preemption = Preemption(
                client, OWN_NAMESPACE, claims, classes, self.metrics.preemption, read_usage
            )

            async def run():
                await asyncio.gather(claims.run(), classes.run(), preemption.run())

            async with running(run()) as task:
                yield
                assert not task.done()

    def pod(self, name):
        return self.objects[f"{PODS}/{name}"]

    def holds(self):
        """By preemptor."""
        notes = (
            (json.loads(one["metadata"]["annotations"][HOLD_ANNOTATION]), one) for one in self.items(OWN_PODS)
        )
        return {note["uid"]: one for note, one in notes}

    def is_repelled(self, labels):
        terms = (hold["spec"]["affinity"]["podAntiAffinity"][REQUIRED] for hold in self.items(OWN_PODS))
        return any(matches(one["labelSelector"], labels) for own in terms for one in own)

    def events(self, reason):
        found = (one for one in self.items("/api/v1/namespaces/default/events") if one["reason"] == reason)
        return {one["involvedObject"]["name"]: one["message"] for one in found}

    def count(self, name, **labels):
        return self.metrics.registry.get_sample_value(f"pinfold_controller_{name}", labels) or 0

    def finish(self, *names):
        for name in names:
            self.remove(f"{PODS}/{name}")
            self.remove(f"{DRA}/namespaces/default/resourceclaims/{name}")

    def expire(self, name):
        self.rewrite(name, until=time.time())

    def rewrite(self, name, **fields):
        hold = self.holds()[name]
        note = json.loads(hold["metadata"]["annotations"][HOLD_ANNOTATION]) | fields
        self.change(
            f"{OWN_PODS}/{hold['metadata']['name']}",
            {"metadata": {"annotations": {HOLD_ANNOTATION: json.dumps(note)}}},
        )

    async def rounds(self, count=3):
        """Until the controller has looked at some pod so many more times."""
        before = self.count("reconciles_total", duty="preemption", result="success")
        await until(
            lambda: self.count("reconciles_total", duty="preemption", result="success") >= before + count
        )


async def test_the_room_is_held_before_anybody_is_evicted_and_until_the_pod_is_bound(scene):
    scene.waiting("high", 100, ask(CPU, 4))
    scene.waiting("queued", 0, ask(CPU, 1))
    scene.pod("plain", 0, [])
    async with Rig(scene) as api, api.controller():
        await until(lambda: api.events("Preempting"))
        writes = [path for method, path in api.requests if method != "GET"]
        last = len(writes) - writes[::-1].index(f"{PODS}/two/eviction")
        assert {OWN_PODS, f"{PODS}/queued/status", f"{PODS}/high/status"} <= set(writes[:last])
        assert api.evictions == ["two"]
        labels = {name: api.pod(name)["metadata"]["labels"] for name in ("high", "queued", "plain")}
        assert {name for name in labels if api.is_repelled(labels[name])} == {"queued"}
        assert api.is_repelled({"app": "two"})  # Its replacement, before anything has labelled it.
        assert api.holds()["high"]["spec"]["activeDeadlineSeconds"] == 30 + 120
        assert "default/high" in api.events("Preempted")["two"]
        await until(lambda: "default/high" in api.pod("two")["status"]["conditions"][-1].get("message", ""))

        api.change(f"{PODS}/high", {"status": {"nominatedNodeName": None}})  # As the scheduler does.
        await until(lambda: api.pod("high")["status"].get("nominatedNodeName") == "a")
        api.remove(f"{PODS}/two")  # Its claim stays allocated for a while.
        await api.rounds(10)
        assert (api.evictions, list(api.holds())) == (["two"], ["high"])
        api.change(f"{PODS}/high", {"spec": {"nodeName": "a"}})
        await until(lambda: api.count("preemptions_total", outcome="placed") == 1)
        assert not api.holds()
        assert api.count("preemption_victims_total") == 1


async def test_a_victims_labels_repel_nobody_if_a_pod_without_claims_has_them_too(scene):
    scene.waiting("high", 100, ask(CPU, 4))
    scene.running("plain", "a", 0, labels={"app": "two", "role": "proxy"})
    async with Rig(scene) as api, api.controller():
        await until(lambda: api.evictions)
        assert not api.is_repelled(api.pod("plain")["metadata"]["labels"])


@pytest.mark.parametrize(
    ("first", "later"),
    [({"app": "proxy"}, {ZONE: "east"}), ({"pod-template-hash": "5d8"}, {"role": "leader"})],
)
async def test_the_replacement_of_a_victim_without_claims_is_repelled_too(scene, first, later):
    scene.waiting("high", 100, ask(CPU, 4), port=80)
    proxy = scene.running("proxy", "a", 0, labels=first | later, port=80)
    proxy["metadata"]["ownerReferences"] = [{"kind": "ReplicaSet", "controller": True}]
    async with Rig(scene) as api, api.controller():
        await until(lambda: api.evictions == ["two", "proxy"])
        assert api.is_repelled(first)


async def test_pods_that_a_hold_has_repelled_are_woken_when_it_ends(scene):
    scene.waiting("high", 100, ask(CPU, 4))
    scene.waiting("unseen", 0, ask(CPU, 1))
    told = {"type": "PodScheduled", "message": "1 node(s) didn't satisfy existing pods anti-affinity rules."}
    for pod in (scene.waiting("repelled", 0, ask(CPU, 1)), scene.pod("by-another", 0, [])):
        pod["status"]["conditions"] = [told]
    async with Rig(scene) as api, api.controller():

        def woken():
            return [
                one["metadata"]["name"] for one in api.items(PODS) if RETRIED in one["metadata"]["labels"]
            ]

        await until(lambda: api.events("Preempting"))
        assert not woken()
        api.change(f"{PODS}/high", {"spec": {"nodeName": "a"}})
        await until(woken)
        await asyncio.sleep(0.1)
        assert woken() == ["repelled"]


async def test_the_next_leader_evicts_the_rest_and_nobody_twice(scene):
    scene.waiting("high", 100, ask(CPU, 8))
    async with Rig(scene) as api:
        post = api.stalled["/api/v1/namespaces/default/events"] = asyncio.Event()
        async with api.controller():
            await until(lambda: api.evictions)
        assert api.evictions == ["one"]
        hold = api.holds()["high"]
        post.set()
        async with api.controller():
            await until(lambda: len(api.evictions) == 2)
            await api.rounds()
        assert (api.evictions, api.holds()) == (["one", "two"], {"high": hold})


@pytest.mark.parametrize("patch", [None, {"spec": {"nodeName": "b"}}, {"status": {"nominatedNodeName": "b"}}])
async def test_the_hold_goes_when_the_pod_is_deleted_or_goes_elsewhere(scene, patch):
    scene.waiting("high", 100, ask(CPU, 4))
    async with Rig(scene) as api:
        async with api.controller():
            await until(lambda: api.events("Preempting"))
        api.change(f"{PODS}/high", patch) if patch else api.remove(f"{PODS}/high")
        async with api.controller():
            await until(lambda: not api.holds())
        assert api.evictions == ["two"]
        if patch and "status" in patch:
            assert api.pod("high")["status"]["nominatedNodeName"] == "b"


async def test_like_pods_share_a_node_and_an_unlike_one_waits_its_turn(scene):
    scene.waiting("first", 100, ask(CPU, 4))
    scene.waiting("unlike", 100, ask(CPU, 3))
    scene.waiting("second", 100, ask(CPU, 4))
    async with Rig(scene) as api, api.controller():
        await until(lambda: len(api.events("Preempting")) == 2)
        assert (api.evictions, set(api.holds())) == (["two", "one"], {"first", "second"})
        repelled = {
            name
            for name in ("first", "unlike", "second")
            if api.is_repelled(api.pod(name)["metadata"]["labels"])
        }
        assert repelled == {"unlike"}


async def test_two_pods_that_repel_each_other_do_not_both_preempt_in_one_zone(scene):
    scene.node("b", labels={ZONE: "east"})
    scene.running("three", "b", 0, {"cpu0": 8})
    for name in ("first", "second"):
        scene.waiting(name, 100, ask(CPU, 4), labels={"app": "db"}, affinity=repelling(term(ZONE, app="db")))
    async with Rig(scene) as api, api.controller():
        await until(lambda: api.count("preemption_decision_seconds_count") >= 2)
        await api.rounds()
        assert (api.evictions, list(api.holds())) == (["three"], ["first"])


async def test_a_higher_pod_takes_the_room_over(scene):
    scene.waiting("high", 100, ask(CPU, 8))
    async with Rig(scene) as api, api.controller():
        await until(lambda: api.events("Preempting"))
        scene.waiting("higher", 200, ask(CPU, 6))
        api.stage(scene)
        await until(lambda: list(api.holds()) == ["higher"])
        assert "nominatedNodeName" not in api.pod("high")["status"]
        assert api.is_repelled(api.pod("high")["metadata"]["labels"])
        assert sorted(api.evictions) == ["one", "two"]


async def test_nobody_is_evicted_unless_all_can_be(scene):
    scene.waiting("high", 100, ask(CPU, 8))
    async with Rig(scene) as api:
        api.refused[f"{PODS}/two/eviction"] = 429
        async with api.controller():
            await api.rounds(2)
        assert (api.evictions, api.holds()) == ([], {})


@pytest.mark.parametrize("status", [403, 429])
async def test_a_pod_that_cannot_be_evicted_gives_way_to_the_next_best(scene, status, monkeypatch):
    monkeypatch.setattr(preempting, "_FIRST_PAUSE_SECONDS", 0.01)
    scene.waiting("high", 100, ask(CPU, 4))
    async with Rig(scene) as api:
        api.refused[f"{PODS}/two/eviction"] = status
        async with api.controller():
            await until(lambda: api.evictions == ["one"])


async def test_the_pause_does_not_grow_with_each_pod_that_a_webhook_keeps(monkeypatch):
    monkeypatch.setattr(preempting, "_FIRST_PAUSE_SECONDS", 0.01)
    scene, kept = Scene(), [f"kept-{number}" for number in range(16)]
    for name in (*kept, "last"):
        scene.node(name)
        scene.running(name, name, int(name == "last"), {"cpu0": 8})
    scene.waiting("high", 100, ask(CPU, 4))
    async with Rig(scene) as api:
        api.refused.update({f"{PODS}/{name}/eviction": 429 for name in kept})
        async with api.controller():
            for name in kept:  # Each has the whole patience, so that a busy machine passes too.
                await until(lambda name=name: api.requests.count(("POST", f"{PODS}/{name}/eviction")) > 1)
            await until(lambda: api.evictions == ["last"])


@pytest.mark.parametrize("status", [429, 500])
async def test_a_server_that_fails_once_changes_no_victim(scene, status, monkeypatch):
    monkeypatch.setattr(preempting, "_FIRST_PAUSE_SECONDS", 0.01)
    scene.waiting("high", 100, ask(CPU, 4))
    async with Rig(scene) as api:
        api.refused[f"{PODS}/two/eviction"] = status
        telling = api.stalled["/api/v1/namespaces/default/events"] = asyncio.Event()
        async with api.controller():
            await until(lambda: api.count("reconciles_total", duty="preemption", result="error"))
            api.refused.clear()
            telling.set()
            await until(lambda: api.evictions)
        assert api.evictions == ["two"]


@pytest.mark.parametrize("patch", [None, {"spec": {"nodeName": "b"}}])
async def test_evictions_stop_once_the_pod_is_deleted_or_placed(scene, patch):
    scene.waiting("high", 100, ask(CPU, 8))
    async with Rig(scene) as api:
        telling = api.stalled["/api/v1/namespaces/default/events"] = asyncio.Event()
        async with api.controller():
            await until(lambda: api.evictions)
            api.change(f"{PODS}/high", patch) if patch else api.remove(f"{PODS}/high")
            await until(lambda: not api.holds())
            telling.set()
            await until(lambda: api.events("Preempting"))
        assert api.evictions == ["one"]


async def test_nobody_is_evicted_without_a_hold(scene):
    scene.waiting("high", 100, ask(CPU, 4))
    async with Rig(scene) as api:
        api.remove(f"/api/v1/namespaces/{OWN_NAMESPACE}/podtemplates/pinfold-placeholder")
        async with api.controller():
            await until(lambda: api.events("PreemptionFailed"))
        assert "no PodTemplate" in api.events("PreemptionFailed")["high"]
        assert not api.evictions


async def test_a_pod_that_does_not_take_its_room_preempts_no_more(scene):
    scene.waiting("high", 100, ask(CPU, 4))
    async with Rig(scene) as api:
        async with api.controller():
            await until(lambda: api.events("Preempting"))
            api.finish("two")
            api.expire("high")
            await until(lambda: api.count("preemptions_total", outcome="failed"))
        assert not api.holds()
        scene.running("replacement", "a", 0, {"cpu0": 4})
        scene.waiting("bystander", 1, ask(CPU, 9))
        api.stage(scene)
        async with api.controller():
            await api.rounds(1)
            assert api.evictions == ["two"]
            api.change(f"{PODS}/high", {"metadata": {"labels": {CLAIMANT: None}}})
            await until(lambda: api.evictions == ["two", "replacement"])


async def test_a_pod_that_slips_into_the_room_is_preempted_in_turn(scene):
    scene.waiting("high", 100, ask(CPU, 4))
    async with Rig(scene) as api, api.controller():
        await until(lambda: api.events("Preempting"))
        first = api.holds()["high"]
        api.finish("two")
        scene.running("intruder", "a", 0, {"cpu0": 4})
        api.stage(scene)
        await until(lambda: api.evictions == ["two", "intruder"] and len(api.items(OWN_PODS)) == 1)
        assert api.holds()["high"] != first


async def test_the_hold_goes_if_the_node_is_cordoned(scene):
    scene.waiting("high", 100, ask(CPU, 4))
    async with Rig(scene) as api, api.controller():
        await until(lambda: api.events("Preempting"))
        api.change("/api/v1/nodes/a", {"spec": {"unschedulable": True}})
        await until(lambda: api.count("preemptions_total", outcome="abandoned"))
        assert "nominatedNodeName" not in api.pod("high")["status"]


async def test_nothing_is_decided_without_the_budgets(scene):
    scene.waiting("high", 100, ask(CPU, 4))
    budgets = "/apis/policy/v1/poddisruptionbudgets"
    async with Rig(scene) as api:
        api.refused[budgets] = 403
        async with api.controller():
            await until(lambda: api.requests.count(("GET", budgets)) >= 3)
            assert not api.evictions
            del api.refused[budgets]
            await until(lambda: api.evictions)


async def test_the_cluster_is_watched_only_while_a_pod_may_outrank_another(scene, monkeypatch):
    monkeypatch.setattr(duty, "IDLE_SECONDS", 0.1)
    monkeypatch.setattr(duty, "_LOOK_SECONDS", 0.01)
    scene.waiting("lowest", 0, ask(CPU, 4))
    scene.waiting("of-a-gpu", 100, ask("gpu.example.com"))
    async with Rig(scene) as api, api.controller():

        def watches():
            return sum(not one.is_closing() for one in api._watches)

        await until(lambda: watches() == 5)
        await asyncio.sleep(0.5)
        assert ("GET", "/api/v1/nodes") not in api.requests
        scene.waiting("high", 100, ask(CPU, 4))
        api.stage(scene)
        await until(lambda: api.events("Preempting"))
        assert watches() > 5
        api.remove(f"{PODS}/high")
        await until(lambda: watches() == 5 and not api.holds())


async def test_a_failure_at_binding_pauses_the_pod(scene):
    scene.waiting("high", 100, ask(CPU, 4))
    async with Rig(scene) as api, api.controller():
        await until(lambda: api.events("Preempting"))
        api.finish("two")
        api.change(f"{PODS}/high", {"status": {"conditions": [UNSCHEDULABLE | {"reason": "SchedulerError"}]}})
        await until(lambda: not api.holds())
        assert api.pod("high")["metadata"]["labels"][CLAIMANT].startswith(PAUSED)


async def test_a_pod_whose_holds_keep_ending_after_evictions_is_paused(scene):
    scene.waiting("high", 100, ask(CPU, 4))
    async with Rig(scene) as api, api.controller():
        for number, victim in enumerate(["two", "again-0", "again-1"]):
            await until(lambda victim=victim: victim in api.events("Preempted"))
            api.change("/api/v1/nodes/a", {"spec": {"unschedulable": True}})
            await until(lambda: not api.holds())
            api.finish(victim)
            scene.running(f"again-{number}", "a", 0, {"cpu0": 4})
            api.stage(scene)
            await asyncio.sleep(0.1)
            api.change("/api/v1/nodes/a", {"spec": {"unschedulable": None}})
        await until(lambda: api.events("PreemptionFailed"))
        assert "after 3 tries" in api.events("PreemptionFailed")["high"]
        assert api.pod("high")["metadata"]["labels"][CLAIMANT].startswith(PAUSED)
        assert len(api.evictions) == 3
        api.change(f"{PODS}/high", {"metadata": {"labels": {CLAIMANT: ORDINARY}}})
        await until(lambda: len(api.evictions) == 4)


async def test_nobody_is_evicted_for_a_claim_that_a_quota_would_refuse(scene):
    scene.waiting("high", 100, ask(CPU, 4))
    quotas = [Quota("team", {"cpu": 7})]

    async def read_usage(_namespace):
        return Usage.of(quotas, api.items(f"{DRA}/namespaces/default/resourceclaims"), Catalog())

    async with Rig(scene) as api, api.controller(read_usage):
        await until(lambda: api.events("PreemptionFailed"))
        assert "exceeds ClaimQuota team" in api.events("PreemptionFailed")["high"]
        assert (api.evictions, api.holds()) == ([], {})
        quotas.clear()
        await until(lambda: api.evictions)


async def test_pods_that_slip_in_do_not_keep_a_node_held_for_ever(scene):
    scene.waiting("high", 100, ask(CPU, 4))

    def slip_in(name, instead):
        api.finish(instead)
        scene.running(name, "a", 0, {"cpu0": 4})
        api.stage(scene)

    async with Rig(scene) as api, api.controller():
        await until(lambda: api.events("Preempting"))
        api.rewrite("high", since=(since := time.time() - 700))
        slip_in("first", "two")
        await until(lambda: "first" in api.evictions and len(api.items(OWN_PODS)) == 1)
        assert json.loads(api.holds()["high"]["metadata"]["annotations"][HOLD_ANNOTATION])["since"] == since
        api.rewrite("high", since=since - 100)
        slip_in("second", "first")
        await until(lambda: api.count("preemptions_total", outcome="failed"))
        assert api.evictions == ["two", "first"]


async def test_a_higher_pod_leaves_a_hold_alone_if_both_fit(scene):
    scene.node("b")
    scene.running("three", "b", 5, {"cpu0": 8})
    scene.waiting("high", 100, ask(CPU, 2, selectors=[{"cel": {"expression": f'"{CPU}" != ""'}}]))
    async with Rig(scene) as api, api.controller():
        await until(lambda: api.events("Preempting"))
        scene.waiting("higher", 200, ask(CPU, 2))
        api.stage(scene)
        await until(lambda: api.count("preemption_decision_seconds_count") >= 2)
        await api.rounds()
        assert (api.evictions, list(api.holds())) == (["two"], ["high"])


@pytest.mark.parametrize("copies_the_ticket", [False, True])
async def test_a_pod_that_changes_its_label_is_labelled_again(scene, copies_the_ticket):
    scene.waiting("high", 100, ask(CPU, 4))
    scene.waiting("queued", 0, ask(CPU, 1))
    async with Rig(scene) as api, api.controller():
        await until(lambda: api.events("Preempting"))
        label = api.pod("high")["metadata"]["labels"][CLAIMANT] if copies_the_ticket else None
        for _ in range(2):
            api.change(f"{PODS}/queued", {"metadata": {"labels": {CLAIMANT: label}}})
            await until(lambda: api.is_repelled(api.pod("queued")["metadata"]["labels"]))


@pytest.fixture
def stalls(monkeypatch):
    """Has an entry for each time that the selector `slow` was met, whose answer never comes."""
    met, usual = [], preempting.answer

    async def answer(expressions, parts, known):
        if "slow" in expressions:
            met.append(True)
            await asyncio.Event().wait()
        return await usual(expressions, parts, known)

    monkeypatch.setattr(preempting, "answer", answer)
    return met


SLOW = ask(CPU, 4, selectors=[{"cel": {"expression": "slow"}}])


async def test_a_hold_ends_while_a_decision_is_under_way(scene, stalls, monkeypatch):
    monkeypatch.setattr(preempting, "DECISION_SECONDS", 600)
    scene.waiting("high", 100, ask(CPU, 4))
    async with Rig(scene) as api, api.controller():
        await until(lambda: api.events("Preempting"))
        scene.waiting("slow", 200, SLOW)
        api.stage(scene)
        await until(lambda: stalls)
        api.change(f"{PODS}/high", {"spec": {"nodeName": "a"}})
        await until(lambda: not api.holds())


async def test_a_slow_decision_gives_way_to_the_next_pod(scene, stalls, monkeypatch):
    monkeypatch.setattr(preempting, "DECISION_SECONDS", 1)
    scene.waiting("slow", 200, SLOW)
    scene.waiting("high", 100, ask(CPU, 4))
    async with Rig(scene) as api, api.controller():
        await until(lambda: "high" in api.events("Preempting"))
        assert "takes too long" in api.events("PreemptionFailed")["slow"]
        assert len(stalls) == 1


async def test_nobody_is_evicted_before_the_kubelet_has_admitted_the_hold(scene):
    scene.waiting("high", 100, ask(CPU, 4))
    async with Rig(scene) as api:
        api.kubelet = None
        async with api.controller():
            await until(api.holds)
        async with api.controller():  # Nor by the next leader.
            await asyncio.sleep(1)
            assert not api.evictions
            api.change(path_of("pods", api.holds()["high"]), {"status": {"startTime": stamp(time.time())}})
            await until(lambda: api.evictions == ["two"])


async def test_a_pod_that_has_just_been_written_does_not_wait_for_its_next_turn(scene, monkeypatch):
    monkeypatch.setattr(preempting, "_FIRST_PAUSE_SECONDS", 600)
    scene.waiting("high", 100, ask(CPU, 4))
    nomination = "PATCH", f"{PODS}/high/status"
    async with Rig(scene) as api:
        api.kubelet = None
        async with api.controller():
            await until(lambda: "nominatedNodeName" in api.pod("high")["status"])
            api.refused[nomination[1]], before = 409, api.requests.count(nomination)
            api.change(path_of("pods", api.holds()["high"]), {"status": {"startTime": stamp(time.time())}})
            await until(lambda: api.requests.count(nomination) > before)
            api.refused.clear()
            api.change(f"{PODS}/high", {"status": {"conditions": [UNSCHEDULABLE | {"message": "again"}]}})
            await until(lambda: api.evictions == ["two"])


async def test_nobody_is_evicted_if_the_kubelet_refuses_the_hold(scene):
    scene.waiting("high", 100, ask(CPU, 4))
    async with Rig(scene) as api:
        api.kubelet = {"phase": "Failed"}
        async with api.controller():
            await until(lambda: api.count("preemptions_total", outcome="failed"))
        assert not api.evictions


async def test_a_node_whose_kubelet_is_silent_gives_way_to_the_next(scene, monkeypatch):
    monkeypatch.setattr(holding, "ADMISSION_SECONDS", 0.2)
    scene.node("b")
    scene.running("three", "b", 5, {"cpu0": 8})
    scene.waiting("high", 100, ask(CPU, 4))
    async with Rig(scene) as api:
        api.kubelet = None
        async with api.controller():
            await until(lambda: api.events("PreemptionFailed"))
            assert "kubelet of a has not admitted" in api.events("PreemptionFailed")["high"]
            api.kubelet = {"phase": "Pending"}
            await until(lambda: api.evictions == ["three"])


async def test_a_leader_without_preemption_removes_the_holds_and_no_other_placeholder(
    scene, tmp_path, monkeypatch
):
    async def take(_):
        return True

    async def serve_nothing(*_):
        pass

    monkeypatch.setattr(Lease, "_take", take)
    monkeypatch.setattr(HealthServer, "run", serve_nothing)
    scene.waiting("high", 100, ask(CPU, 4))
    async with Rig(scene) as api:
        async with api.controller():
            await until(lambda: api.events("Preempting"))
        metadata = {"namespace": OWN_NAMESPACE, "labels": {PLACEHOLDER_LABEL: "cpu"}}
        other = api.put(f"{OWN_PODS}/other", {"metadata": metadata, "spec": {}})
        kubeconfig = write_kubeconfig(tmp_path / "kubeconfig", {"server": api.url})
        async with running(main.serve(ControllerConfig(OWN_NAMESPACE, kubeconfig))):
            await until(lambda: api.items(OWN_PODS) == [other])


async def test_a_hold_whose_answer_is_lost_counts_as_made(scene, monkeypatch):
    async def lose_answer(writer, hold, create=Writer.create_hold):
        await create(writer, hold)
        raise ApiError(0, "the connection broke")

    monkeypatch.setattr(Writer, "create_hold", lose_answer)
    scene.waiting("high", 100, ask(CPU, 4))
    async with Rig(scene) as api, api.controller():
        await until(lambda: api.evictions == ["two"])
        assert not api.count("reconciles_total", duty="preemption", result="error")
