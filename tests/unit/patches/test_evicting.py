"""Whom the controller evicts, and what it tells them."""

import asyncio
import contextlib

import pytest

from pinfold.controller.metrics import ControllerMetrics
from pinfold.kube.client import Client
from pinfold.kube.credentials import load_credentials
from pinfold.kube.informer import Informer
from pinfold.kube.paths import CLAIMS
from pinfold.model.device import OFFLINE, REPORT_ANNOTATION
from pinfold.patches import evicting
from pinfold.patches.rules.report import Order, Report, encode_report
from pinfold.patches.view import View
from testing import stub_api
from testing.waiting import running, until

PODS = "/api/v1/namespaces/ns/pods"
GROUP = {"apiGroup": "scheduling.k8s.io", "resource": "podgroups", "name": "workers", "uid": "group"}
LONG_AGO = "2020-01-01T00:00:00Z"


@pytest.fixture
async def api(monkeypatch):
    monkeypatch.setattr(stub_api, "_COLLECTIONS", (*stub_api._COLLECTIONS, "eviction"))
    async with stub_api.StubApi() as api:
        yield api


@contextlib.asynccontextmanager
async def controller(api, tmp_path, *consumers, native=False, annotations=None):
    """With one claim, on a device that is offline."""
    order = Order("d", OFFLINE, "hot", "claim", "cpu", "5", since=LONG_AGO)
    taint = {"key": OFFLINE, "value": "hot", "effect": "NoExecute", "timeAdded": LONG_AGO}
    devices = [{"name": "d", "taints": [taint] if native else []}]
    metadata = {"annotations": {} if native else {REPORT_ANNOTATION: encode_report(Report(orders=(order,)))}}
    spec = {"driver": "dra.cpu", "nodeName": "n", "pool": {"name": "n"}, "devices": devices}
    api.put(f"{stub_api.SLICES}/s", {"metadata": metadata, "spec": spec})
    result = {"driver": "dra.cpu", "pool": "n", "device": "d", "request": "cpu"}
    status = {"allocation": {"devices": {"results": [result]}}, "reservedFor": list(consumers)}
    metadata = {"namespace": "ns", "uid": "claim", "annotations": annotations}
    api.put(f"{CLAIMS}/c", {"metadata": metadata, "status": status})
    kubeconfig = stub_api.write_kubeconfig(tmp_path / "kubeconfig", {"server": api.url})
    async with Client(load_credentials(kubeconfig)) as client:
        view, claims = View(client), Informer(client, CLAIMS)
        duty = evicting.Evicting(client, view, claims, ControllerMetrics().reconciles)

        async def run():
            await asyncio.gather(duty.run(), claims.run(), *(one.run() for one in view.informers))

        async with running(run()):
            yield


def put_pod(api, name, claim="c", group="workers", node="n", phase="Running"):
    spec = {"nodeName": node, "schedulingGroup": {"podGroupName": group}}
    status = {"phase": phase, "resourceClaimStatuses": [{"name": "cpu", "resourceClaimName": claim}]}
    api.put(f"{PODS}/{name}", {"spec": spec, "status": status})


def named(pod):
    return {"resource": "pods", "name": pod, "uid": f"uid-{pod}"}


def evicted(api):
    return sorted(path.rpartition("/")[2] for path in api.objects if "/eviction/" in path)


def events(api, pod):
    posted = api.items("/api/v1/namespaces/ns/events")
    return {one["reason"]: one["message"] for one in posted if one["involvedObject"]["name"] == pod}


@pytest.mark.parametrize("native", [False, True])
async def test_the_pods_of_a_group_are_evicted_and_so_are_later_ones(api, tmp_path, monkeypatch, native):
    monkeypatch.setattr(evicting, "_GROUP_SECONDS", 0.05)
    put_pod(api, "member")
    put_pod(api, "on-another-claim", claim="other")
    put_pod(api, "of-another-group", group="other")
    put_pod(api, "unscheduled", node="")
    put_pod(api, "finished", phase="Succeeded")
    async with controller(api, tmp_path, GROUP, native=native):
        await until(lambda: events(api, "member"), 3)
        assert "offline (hot)" in events(api, "member")["DeviceEviction"]
        assert "recreate PodGroup workers" in events(api, "member")["DeviceEviction"]
        put_pod(api, "replacement")
        await until(lambda: events(api, "replacement"), 3)
        assert evicted(api) == ["member", "replacement"]


@pytest.mark.parametrize(
    ("annotations", "ours"), [(None, []), ({"resource.kubernetes.io/extended-resource-claim": "true"}, ["a"])]
)
async def test_a_visible_taint_is_left_to_kubernetes_unless_it_overlooks_the_claim(
    api, tmp_path, annotations, ours
):
    async with controller(api, tmp_path, named("a"), native=True, annotations=annotations):
        await until(lambda: "DeviceEviction" in events(api, "a"), 3)
        assert evicted(api) == ours


@pytest.mark.parametrize("pool", ["n", "other"])
async def test_a_nodes_report_evicts_only_from_that_node(api, tmp_path, pool):
    """The slice is of node `n`. It may name the other node's pool, whose device has the same name."""
    orders = (Order("d", OFFLINE, "hot", since=LONG_AGO), Order("d", OFFLINE, claim="far", since=LONG_AGO))
    metadata = {"annotations": {REPORT_ANNOTATION: encode_report(Report(orders=orders))}}
    spec = {"driver": "dra.cpu", "nodeName": "n", "pool": {"name": pool}}
    api.put(f"{stub_api.SLICES}/forged", {"metadata": metadata, "spec": spec})
    result = {"driver": "dra.cpu", "pool": "other", "device": "d", "request": "cpu"}
    status = {"allocation": {"devices": {"results": [result]}}, "reservedFor": [named("far")]}
    far = {"metadata": {"namespace": "ns", "uid": "far"}, "status": status}
    async with controller(api, tmp_path, named("a")):
        await until(lambda: events(api, "a"), 3)
        # Claims are taken in turn, so once a later one is done, this one was looked at.
        api.put(f"{CLAIMS}/far", far)
        later = api.objects[f"{CLAIMS}/c"]
        api.put(f"{CLAIMS}/c", later | {"status": later["status"] | {"reservedFor": [named("b")]}})
        await until(lambda: events(api, "b"), 3)
        assert evicted(api) == ["a", "b"]


@pytest.mark.parametrize("status", [409, 500])
async def test_a_pod_that_cannot_be_evicted_holds_up_no_other(api, tmp_path, monkeypatch, status):
    monkeypatch.setattr(evicting, "_BUDGET_RETRY_SECONDS", 0.05)
    api.refused[f"{PODS}/a/eviction"] = status  # 500 is the answer for a pod with two disruption budgets.
    async with controller(api, tmp_path, named("a"), named("b")):
        await until(lambda: evicted(api) == ["b"], 3)
        if status == 500:
            assert "a/eviction is refused" in events(api, "a")["DeviceEvictionBlocked"]
        api.refused.clear()
        await until(lambda: evicted(api) == ["a", "b"], 3)
