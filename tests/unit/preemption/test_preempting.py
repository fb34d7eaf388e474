"""The controller's duty, against a stub API server. The tests play the scheduler and the kubelet."""

import asyncio
import json
import time
from contextlib import asynccontextmanager

import pytest

from pinfold.controller.metrics import ControllerMetrics
from pinfold.diagnose.rules.matching import matches
from pinfold.kube.client import Client
from pinfold.kube.credentials import Credentials
from pinfold.kube.informer import Informer
from pinfold.kube.paths import CLAIMS, CLASSES, DRA
from pinfold.preemption import duty, holding, preempting
from pinfold.preemption.duty import Preemption
from pinfold.preemption.rules.pods import CLAIMANT, HOLD_ANNOTATION, REQUIRED, RETRIED
from testing.contention import CPU, OWN_NAMESPACE, ZONE, Scene, ask, repelling, term
from testing.scene_api import SceneApi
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
    async def controller(self):
        self.metrics = ControllerMetrics()
        async with Client(Credentials(self.url)) as client:
            claims, classes = Informer(client, CLAIMS), Informer(client, CLASSES)
            preemption = Preemption(client, OWN_NAMESPACE, claims, classes, self.metrics.preemption)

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
        hold = self.holds()[name]
        note = json.loads(hold["metadata"]["annotations"][HOLD_ANNOTATION]) | {"until": time.time()}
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


async def test_a_pod_that_cannot_be_evicted_gives_way_to_the_next_best(scene):
    scene.waiting("high", 100, ask(CPU, 4))
    async with Rig(scene) as api:
        api.refused[f"{PODS}/two/eviction"] = 403
        async with api.controller():
            await until(lambda: api.evictions == ["one"])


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
