"""Which pods the controller hands back, and what becomes of them."""

import asyncio
import contextlib

import pytest

from pinfold.controller.metrics import ControllerMetrics
from pinfold.handback import pods
from pinfold.handback.rules.pods import delay
from pinfold.kube.client import Client
from pinfold.kube.credentials import Credentials
from pinfold.kube.informer import Informer
from pinfold.kube.paths import CLAIMS
from testing import stub_api
from testing.waiting import running, until

PODS, EVENTS = "/api/v1/namespaces/ns/pods", "/api/v1/namespaces/ns/events"


@pytest.fixture
async def api(monkeypatch):
    monkeypatch.setattr(stub_api, "_COLLECTIONS", (*stub_api._COLLECTIONS, "eviction"))
    monkeypatch.setattr(pods, "_LOOK_AGAIN_SECONDS", 0.02)
    async with stub_api.StubApi() as api:
        yield api


def put_pod(api, name, node="n", owner=None, uid=None, **status):
    metadata = {"namespace": "ns", "uid": uid or name}
    if owner:
        version, _, kind = owner.rpartition("/")
        metadata["ownerReferences"] = [{"apiVersion": version, "kind": kind, "uid": kind, "controller": True}]
    pod = {"metadata": metadata, "spec": {"nodeName": node}, "status": {"phase": "Pending"} | status}
    return api.put(f"{PODS}/{name}", pod)


@contextlib.asynccontextmanager
async def controller(api, reserved, refused):
    condition = {"type": "Ready", "status": "False", "reason": "ClaimUndeliverable", "message": "no core"}
    entry = {"driver": "dra.cpu", "pool": "n", "conditions": [condition], "data": {"refusedPods": refused}}
    users = [{"resource": "pods", "name": name, "uid": name} for name in reserved]
    api.put(
        f"{CLAIMS}/c", {"metadata": {"namespace": "ns"}, "status": {"devices": [entry], "reservedFor": users}}
    )
    metrics = ControllerMetrics()
    async with Client(Credentials(api.url)) as client:
        claims = Informer(client, CLAIMS)
        duty = pods.HandingBack(client, claims, metrics.reconciles)

        async def run():
            await asyncio.gather(duty.run(), claims.run())

        async with running(run()):
            yield lambda result: metrics.registry.get_sample_value(
                "pinfold_controller_reconciles_total", {"duty": "handback", "result": result}
            )


def failed(api):
    return {pod["metadata"]["name"] for pod in api.items(PODS) if pod["status"]["phase"] == "Failed"}


async def test_pods_fail_with_the_cause_and_only_those_that_would_be_left_lying_are_removed(api):
    owners = {"bare": None, "replica": "apps/v1/ReplicaSet", "batch": "batch/v1/Job"}
    for name, owner in owners.items():
        put_pod(api, name, owner=owner, conditions=[{"type": "PodScheduled", "status": "True"}])
    async with controller(api, owners, list(owners)) as counted:
        await until(lambda: counted("success"))
        assert (failed(api), counted("handed_back")) == (set(owners), 3)
    status = api.objects[f"{PODS}/bare"]["status"]
    assert status["reason"] == "ClaimUndeliverable"
    assert "node n cannot deliver claim c: no core. Create the pod again" in status["message"]
    assert [one["type"] for one in status["conditions"]] == ["PodScheduled", "DisruptionTarget"]
    assert {one["involvedObject"]["name"] for one in api.items(EVENTS)} == set(owners)
    assert [path for _, path in api.requests if "eviction" in path] == [f"{PODS}/replica/eviction"]


async def test_a_mark_reaches_only_the_waiting_pods_that_it_names_on_its_own_node(api):
    put_pod(api, "elsewhere", node="other")
    put_pod(api, "running", containerStatuses=[{"state": {"running": {}}}])
    put_pod(api, "sidecar", initContainerStatuses=[{"state": {"running": {}}}])
    put_pod(api, "replaced", uid="another")
    put_pod(api, "rebooted", phase="Running")
    put_pod(api, "unbound", node="")
    put_pod(api, "later")
    put_pod(api, "stranger")
    named = ["elsewhere", "running", "sidecar", "replaced", "rebooted", "unbound", "gone"]
    async with controller(api, [*named, "later"], [*named, "stranger"]) as counted:
        await until(lambda: counted("success"))
        assert not failed(api)
        put_pod(api, "unbound")
        await until(lambda: failed(api))
        assert failed(api) == {"unbound"}


async def test_a_pod_that_cannot_be_written_holds_up_no_other_and_is_tried_again(api):
    put_pod(api, "a")
    put_pod(api, "b")
    api.refused[f"{PODS}/a/status"] = 409
    async with controller(api, "ab", ["a", "b"]) as counted:
        await until(lambda: counted("error"))
        assert failed(api) == {"b"}
        api.refused.clear()
        await until(lambda: failed(api) == {"a", "b"})


async def test_the_pods_of_a_claim_go_together_or_their_successors_would_keep_it_on_the_node(
    api, monkeypatch
):
    monkeypatch.setattr(pods, "delay", lambda pod, _: 0 if pod["metadata"]["name"] == "first" else 12)
    put_pod(api, "first")
    put_pod(api, "second")
    put_pod(api, "rebooted", phase="Running")
    names = ["first", "second", "rebooted"]
    async with controller(api, names, names) as counted:
        await until(lambda: counted("success"))
        assert failed(api) == {"first", "second"}


async def test_a_pod_is_removed_though_its_event_is_refused(api):
    put_pod(api, "replica", owner="apps/v1/ReplicaSet")
    api.refused[EVENTS] = 403
    async with controller(api, ["replica"], ["replica"]) as counted:
        await until(lambda: counted("success"))
    assert ("POST", f"{PODS}/replica/eviction") in api.requests


def test_an_owner_is_slowed_down_and_a_pod_that_has_run_gets_another_try_of_the_kubelet():
    new = {"status": {"phase": "Pending", "containerStatuses": [{"state": {"waiting": {}}}]}}
    assert [delay(new, earlier) for earlier in (0, 1, 2, 3, 4, 5000)] == [0, 1, 3, 7, 12, 12]
    assert delay({"status": {"phase": "Pending", "initContainerStatuses": [{"containerID": "x"}]}}, 0) > 90
