"""Preemption with the real scheduler. The controller is a process, with the chart's rights."""

import itertools
import json
import subprocess
import sys
import time
from collections import Counter

import pytest
from ruamel.yaml import YAML

from lab.api import ApiError
from lab.helm import CHART, NAMESPACE, RELEASE, helm
from lab.waiting import wait_for
from pinfold.preemption.rules.pods import CLAIMANT, ORDINARY
from testing.contention import CPU, GPU, Scene, ask
from testing.contests import PRIORITIES, Contest
from tests.e2e.identities import client, may
from tests.scheduler.bench import DRA
from tests.scheduler.staging import PRIORITY_CLASSES, Stage, admitting, class_of
from tests.scheduler.test_device_modes import needs_gates

RELEASES = ["1.34", "1.36"]
BATCH = 25
HOLDS = f"/api/v1/namespaces/{NAMESPACE}/pods?labelSelector=pinfold.dev/placeholder=hold"
_TEMPLATES = ("controller-rbac", "handback-rbac", "placeholders", "preemption")
_ANYWHERE = {"tolerations": [{"operator": "Exists"}]}


@pytest.fixture(scope="module")
def token(control_plane):
    api, flags = control_plane.api, [f"--show-only=templates/{one}.yaml" for one in _TEMPLATES]
    if control_plane.version >= (1, 36):
        flags.append("--api-versions=admissionregistration.k8s.io/v1/MutatingAdmissionPolicy")
    objects = helm("template", RELEASE, CHART, "--kube-version=1.34.2", *flags)
    control_plane.kubectl("create", "--filename=-", stdin=objects)
    for priority, policy in itertools.product(set(PRIORITIES), ("PreemptLowerPriority", "Never")):
        rank = {"value": priority, "preemptionPolicy": policy}
        api.create(PRIORITY_CLASSES, {"metadata": {"name": class_of(priority, policy)}, **rank})
    api.create(
        f"{DRA}/deviceclasses", {"metadata": {"name": GPU}, "spec": Scene().get("deviceclasses", GPU)["spec"]}
    )
    yield control_plane.kubectl("create", "token", "pinfold-controller", "-n", NAMESPACE).strip()
    control_plane.kubectl("delete", "--filename=-", stdin=objects)


class Controller:
    def __init__(self, kubeconfig):
        self._words = [
            "controller",
            "--preemption",
            f"--kubeconfig={kubeconfig}",
            "--bind-address=127.0.0.1:0",
        ]
        self.start()

    def start(self):
        self.process = subprocess.Popen([sys.executable, "-m", "pinfold", *self._words])

    def stop(self, *, kill=False):
        self.process.kill() if kill else self.process.terminate()
        self.process.wait()


@pytest.fixture
def controller(control_plane, token, tmp_path):
    config = YAML(typ="safe").load(control_plane.kubeconfig)
    config["users"][0]["user"] = {"token": token}
    (kubeconfig := tmp_path / "kubeconfig").write_text(json.dumps(config))
    with admitting(control_plane.api, HOLDS):
        yield (controller := Controller(kubeconfig))
        controller.stop()


# The first is enough for a change; all eight take minutes.
_BATCHES = [pytest.param(n * BATCH, marks=[pytest.mark.lengthy] * bool(n)) for n in range(8)]


@needs_gates  # Its pods claim shares of a device, as do those of the queue.
@pytest.mark.parametrize("first", _BATCHES)
def test_the_best_victims_go_and_the_pod_gets_their_room(bench, controller, first):
    scene, contests = Scene(bench.name), [Contest(seed, bench.name) for seed in range(first, first + BATCH)]
    for contest in contests:
        contest.stage(scene)
    best = {contest.preemptor: contest.best() for contest in contests}
    stage, places = Stage(bench, scene), {}

    def has_settled():
        pods = stage.step()
        places.update({name: pods[name]["spec"].get("nodeName") for name in best})
        return all(places[name] for name in best if best[name]) and not bench.api.get(HOLDS)["items"]

    with stage.alive():
        stage.fill()
        stage.submit()
        try:
            wait_for("every pod that can preempt to be bound", has_settled, 90, 0.5)
        finally:
            stage.step()
            found = {
                contest.preemptor: (
                    places[contest.preemptor],
                    {one for one in stage.evicted if one.startswith(f"{contest.name}-")},
                )
                for contest in contests
            }
            assert found == {name: answer or (None, set()) for name, answer in best.items()}
    sizes = Counter(len(victims) for _, victims in found.values())
    print("cases by their number of victims:", sorted(sizes.items()))
    assert sizes[0] < BATCH / 2


@pytest.fixture
def queue(bench):
    """A full node, three low pods that wait for it, and a high one that needs all of it."""
    scene = Scene(bench.name)
    scene.node(node := f"{bench.name}-node")
    place = {"nodeSelector": {"kubernetes.io/hostname": node}, **_ANYWHERE}
    for number in range(4):
        scene.running(f"low-{number}", node, 0, {"cpu0": 2}, labels={"app": "low"}, **place)
    for number in range(3):
        scene.waiting(f"queued-{number}", 0, ask(CPU, 1), **place)
    scene.waiting("high", 100, ask(CPU, 8), **place)
    stage = Stage(bench, scene)
    stage.fill()
    stage.submit()
    return stage


@needs_gates
def test_the_room_stays_held_while_the_controller_is_dead_and_only_against_claims(bench, controller, queue):
    wait_for("all victims", lambda: len(bench.api.get(f"{_events(bench)}Preempted")["items"]) == 4, 60)
    controller.stop(kill=True)
    queue.step()
    queue.step()  # One victim has gone, which leaves room for any of the others.
    wait_for("the hold to repel them", lambda: "anti-affinity" in bench.refusal("queued-0"))
    plain = {
        "containers": [{"name": "main", "image": "none"}],
        "nodeSelector": bench.pod("high")["spec"]["nodeSelector"],
    }
    bench.api.create(bench.pods, {"metadata": {"name": "plain"}, "spec": plain | _ANYWHERE})
    wait_for("a pod without claims to get the node", lambda: bench.pod("plain")["spec"].get("nodeName"))
    wait_for("the pod to be bound", lambda: queue.step()["high"]["spec"].get("nodeName"), 60, 0.5)
    places = {name: pod["spec"].get("nodeName") for name, pod in queue.step().items()}
    assert {name for name, node in places.items() if node == places["high"]} == {"high", "plain"}
    controller.start()
    wait_for("the next leader to remove the hold", lambda: not bench.api.get(HOLDS)["items"], 60)
    assert queue.evicted == {f"low-{number}" for number in range(4)}


def test_a_higher_pod_takes_the_room_over_and_the_others_get_it_later(
    control_plane, bench, controller, queue
):
    if control_plane.version < (1, 36):
        pytest.skip("earlier schedulers try a pod that a hold has repelled again only after five minutes")
    wait_for("all victims", lambda: len(bench.api.get(f"{_events(bench)}Preempted")["items"]) == 4, 60)
    queue.add("higher", 200, ask(CPU, 8), like="high")
    wait_for("the hold to pass over", lambda: bench.pod("higher")["status"].get("nominatedNodeName"))
    wait_for("it to be bound", lambda: queue.step()["higher"]["spec"].get("nodeName"), 60, 0.5)
    assert not bench.pod("high")["spec"].get("nodeName")
    for name in ("high", "higher"):
        bench.api.delete(f"{bench.pods}/{name}?gracePeriodSeconds=0")
    rivals = [*(f"queued-{n}" for n in range(3)), *(f"low-{n}-again" for n in range(4))]
    wait_for("a low pod to be bound", lambda: any(bench.pod(one)["spec"].get("nodeName") for one in rivals))


@needs_gates
def test_without_its_hold_the_pod_would_lose_the_room(bench, controller, queue):
    wait_for("all victims", lambda: len(bench.api.get(f"{_events(bench)}Preempted")["items"]) == 4, 60)
    controller.stop()
    bench.api.delete(HOLDS)
    queue.step()
    queue.step()
    rivals = [*(f"queued-{n}" for n in range(3)), *(f"low-{n}-again" for n in range(4))]
    wait_for("a low pod to take it", lambda: any(bench.pod(one)["spec"].get("nodeName") for one in rivals))


def _refuses(api, path, patch):
    try:
        api.patch(f"{path}?dryRun=All", patch)
    except ApiError as error:
        return "may only label and nominate" in str(error)
    return False


def test_the_controller_may_only_label_and_nominate_a_waiting_pod(control_plane, bench, token, queue):
    bench.api.create(
        bench.pods,
        {
            "metadata": {"name": "plain"},
            "spec": {"containers": [{"name": "a", "image": "a"}], "schedulerName": "none"},
        },
    )
    label, nomination = {"metadata": {"labels": {CLAIMANT: "x"}}}, {"status": {"nominatedNodeName": "x"}}
    told = {"type": "DisruptionTarget", "status": "True", "lastTransitionTime": time.strftime("%FT%TZ")}
    bench.api.delete(f"{bench.pods}/low-1")
    refused = [
        *(
            (name, patch)
            for name in ("plain", "low-0")
            for patch in (label, {"metadata": {"labels": {"app": "x"}}})
        ),
        ("plain", nomination),
        ("high", {"metadata": {"labels": {"app": "x"}}}),
        ("high", {"metadata": {"annotations": {"a": "x"}}}),
        ("low-0", {"status": {"podIP": "10.0.0.1"}}),
        ("low-0", {"status": {"conditions": [*bench.pod("low-0")["status"]["conditions"], told]}}),
        ("low-1", {"status": {"conditions": [told]}}),
    ]
    with client(control_plane, token) as api:
        wait_for("the new policies to hold", lambda: _refuses(api, f"{bench.pods}/plain/status", nomination))
        api.patch(f"{bench.pods}/high/status", label | nomination)
        for name, patch in refused:
            with pytest.raises(ApiError, match="may only label and nominate"):
                api.patch(f"{bench.pods}/{name}/status", patch)
        assert not any(may(api, verb, "pods", bench.name) for verb in ("create", "update", "patch", "delete"))
        assert not may(api, "patch", "nodes")


def test_nobody_else_can_label_a_waiting_pod_so_that_it_passes_a_hold(bench, token, queue):
    def refusal(value):
        try:
            bench.api.patch(f"{bench.pods}/high?dryRun=All", {"metadata": {"labels": {CLAIMANT: value}}})
        except ApiError as error:
            return str(error)
        return ""

    bench.api.patch(f"{bench.pods}/high", {"metadata": {"labels": {CLAIMANT: ORDINARY}}})
    wait_for("the policy to be in force", lambda: "keep its label" in refusal("ticket"))
    assert "keep its label" in refusal(None)


def _events(bench):
    return f"/api/v1/namespaces/{bench.name}/events?fieldSelector=reason="
