"""The controller's duty, against a stub API server. The tests play the agent and the kubelet."""

import asyncio
import contextlib
import copy

import pytest

from pinfold.admission.inventory import Inventory
from pinfold.books import placeholders, uncovered
from pinfold.controller.metrics import ControllerMetrics
from pinfold.kube.client import Client
from pinfold.kube.credentials import Credentials
from pinfold.kube.informer import Informer
from pinfold.kube.paths import CLAIMS
from pinfold.model.books import Account
from pinfold.patches.view import View
from pinfold.slices.accounts import ACCOUNTS, encode_accounts
from testing import stub_api
from testing.stub_api import SLICES, StubApi
from testing.waiting import running, until

PODS, TEMPLATE = "/api/v1/namespaces/own/pods", "/api/v1/namespaces/own/podtemplates/pinfold-placeholder"
ALLOCATABLE = {"cpu": "8", "memory": "4Gi", "hugepages-2Mi": "64Mi", "example.com/gpu": "2"}


class PodApi(StubApi):
    def __init__(self):
        super().__init__()
        self.pod_uids = set()

    def _create(self, collection, body, *, dry_run):
        answer = super()._create(collection, body, dry_run=dry_run)
        self.pod_uids |= {pod["metadata"]["uid"] for pod in self.items(PODS)}
        return answer

    async def _handle(self, request):
        if request.path.endswith("/resize"):
            request = request.clone(rel_url=request.path.removesuffix("/resize"))
        return await super()._handle(request)

    def put(self, path, item):
        if "/namespaces/own/" in path:
            item = item | {"metadata": item.get("metadata", {}) | {"namespace": "own"}}
        return super().put(path, item)


class Rig:
    def __init__(self, api, metrics):
        self.api, self._registry = api, metrics.registry

    def node(self, **spec):
        self.api.put("/api/v1/nodes/n", {"spec": spec, "status": {"allocatable": ALLOCATABLE}})

    def template(self, image):
        self.api.put(TEMPLATE, {"template": {"metadata": {}, "spec": {"containers": [{"image": image}]}}})

    def publish(self, withheld, *, name="s", count=1, pool="n"):
        text = encode_accounts(Account(resource, 0, 0, amount) for resource, amount in withheld.items())
        spec = {"driver": "dra.cpu", "nodeName": "n"}
        spec["pool"] = {"name": pool, "generation": 1, "resourceSliceCount": count}
        self.api.put(f"{SLICES}/{name}", {"metadata": {"annotations": {ACCOUNTS: text}}, "spec": spec})

    def offer_memory(self, **more):
        device = {"name": "memory", "capacity": {"size": {"value": "4Gi"}}} | more
        spec = {"driver": "dra.memory", "nodeName": "n", "pool": {"name": "n"}, "devices": [device]}
        self.api.put(f"{SLICES}/memory", {"spec": spec})

    def workload(self, name, memory, node="n", phase="Pending"):
        spec = {
            "nodeName": node,
            "containers": [{"name": "c", "resources": {"requests": {"memory": memory}}}],
        }
        pod = {"metadata": {"uid": name}, "spec": spec, "status": {"phase": phase}}
        self.api.put(f"/api/v1/namespaces/default/pods/{name}", pod)

    def claim(self, name, size, *pods):
        result = {"driver": "dra.memory", "pool": "n", "device": "memory", "consumedCapacity": {"size": size}}
        status = {
            "allocation": {"devices": {"results": [result]}},
            "reservedFor": [{"resource": "pods", "name": pod, "uid": pod} for pod in pods],
        }
        self.api.put(f"{CLAIMS}/{name}", {"metadata": {"namespace": "default"}, "status": status})

    @property
    def pods(self):
        return self.api.items(PODS)

    def requests(self, resource="cpu"):
        return [pod["spec"]["containers"][0]["resources"]["requests"].get(resource) for pod in self.pods]

    def report(self, **status):
        for pod in self.pods:
            self.api.put(f"{PODS}/{pod['metadata']['name']}", pod | {"status": {"startTime": "t"} | status})

    async def holding(self, withheld, resource="cpu", spelled="2"):
        self.publish({resource: withheld})
        await until(lambda: self.pods)
        self.report(phase="Running")
        await until(lambda: self.requests(resource) == [spelled] and self.unheld(resource) == 0)
        return copy.deepcopy(self.pods[0])

    def unheld(self, resource="cpu"):
        labels = {"node_name": "n", "resource": resource}
        return self._registry.get_sample_value("pinfold_controller_unheld", labels)

    def warnings(self):
        return [event["message"] for event in self.api.items("/api/v1/namespaces/default/events")]

    def creations(self):
        return len(self.api.pod_uids)


@contextlib.asynccontextmanager
async def leading(api, metrics):
    async with Client(Credentials(api.url)) as client, contextlib.AsyncExitStack() as loops:
        view, claims, inventory = View(client), Informer(client, CLAIMS), Inventory(client)
        count = uncovered.UncoveredClaims(client, claims, inventory.catalog, metrics.reconciles)
        duty = placeholders.Placeholding(client, "own", view, count, metrics.reconciles, metrics.unheld)
        for one in (duty, view.slices, view.nodes, claims, inventory, count):
            await loops.enter_async_context(running(one.run()))
        yield


@pytest.fixture
async def rig(monkeypatch):
    monkeypatch.setattr(stub_api, "_COLLECTIONS", (*stub_api._COLLECTIONS, "podtemplates"))
    monkeypatch.setattr(placeholders, "FIRST_PAUSE_SECONDS", 0.01)
    for pause in ("FIRST_LOOK_SECONDS", "LOOK_AGAIN_SECONDS", "RESIZE_SECONDS"):
        monkeypatch.setattr(uncovered, pause, 0.02)
    async with PodApi() as api, contextlib.AsyncExitStack() as term:
        metrics = ControllerMetrics()
        rig = Rig(api, metrics)
        rig.node()
        rig.template("pinfold:1")

        async def elect():
            await term.aclose()
            await term.enter_async_context(leading(api, metrics))

        rig.elect = elect
        await elect()
        yield rig


async def a_while():
    """For what must not happen."""
    await asyncio.sleep(0.15)


async def test_one_pod_follows_the_amount_and_goes_when_nothing_is_withheld(rig):
    rig.publish({"cpu": 2000})
    await until(lambda: rig.pods)
    await a_while()
    assert (rig.requests(), rig.unheld()) == (["0"], 2)
    first = await rig.holding(2000)
    assert first["spec"]["nodeName"] == "n"
    assert first["metadata"]["ownerReferences"][0]["uid"] == rig.api.objects[TEMPLATE]["metadata"]["uid"]
    rig.publish({"cpu": 500})
    await until(lambda: rig.requests() == ["500m"])
    rig.template("pinfold:2")
    await until(lambda: rig.pods[0]["spec"]["containers"][0]["image"] == "pinfold:2")
    assert rig.creations() == 1
    rig.publish({})
    await until(lambda: not rig.pods and rig.unheld() is None)
    assert rig.warnings() == []


async def test_memory_has_a_limit_that_equals_its_request_so_that_it_does_not_swap(rig):
    pod = await rig.holding(1 << 30, "memory", "1Gi")
    assert pod["spec"]["containers"][0]["resources"]["limits"]["memory"] == "1Gi"


async def test_it_stays_while_the_pool_is_wiped_and_goes_once_the_agent_is_long_away(rig, monkeypatch):
    held = await rig.holding(2000)
    rig.api.remove(f"{SLICES}/s")
    await a_while()
    rig.publish({}, name="second", count=2)
    await a_while()
    assert rig.pods == [held]
    monkeypatch.setattr(placeholders, "ABANDONED_SECONDS", 0.5)
    rig.api.remove(f"{SLICES}/second")
    await until(lambda: not rig.pods)


async def test_it_goes_with_its_node(rig):
    await rig.holding(2000)
    rig.api.remove("/api/v1/nodes/n")
    await until(lambda: not rig.pods)


async def test_a_failed_pod_is_replaced_ever_more_slowly_and_the_node_is_told_once(rig, monkeypatch):
    pauses = []
    note_loss = placeholders._Holding.note_loss
    monkeypatch.setattr(
        placeholders._Holding, "note_loss", lambda one, now: (note_loss(one, now), pauses.append(one.pause))
    )
    await rig.holding(2000)
    for count in (2, 3, 4):
        rig.report(phase="Failed", message="too many pods")
        await until(lambda count=count: rig.creations() == count and rig.pods)
        assert rig.requests() == ["0"]
    assert pauses == [0.01, 0.02, 0.04]
    await until(lambda: rig.unheld() == 2)
    (warning,) = rig.warnings()
    assert "can sell 2 of cpu" in warning
    assert warning.endswith("too many pods")


async def test_a_drain_of_the_node_finds_it_gone_and_the_uncordon_brings_it_back(rig):
    held = await rig.holding(2000)
    rig.node(unschedulable=True)
    await a_while()
    assert rig.pods == [held]
    rig.api.remove(f"{PODS}/{held['metadata']['name']}")
    await a_while()
    assert not rig.pods
    rig.node()
    await until(lambda: rig.pods)


async def test_a_rise_of_hugepages_adds_a_pod(rig):
    held = await rig.holding(8 << 20, "hugepages-2Mi", "8Mi")
    rig.publish({"hugepages-2Mi": 12 << 20})
    await until(lambda: rig.requests("hugepages-2Mi") == ["8Mi", "4Mi"])
    assert rig.pods[0] == held


async def test_a_node_gets_no_more_than_it_has_of_known_resources_and_speaks_for_no_other(rig):
    rig.api.put("/api/v1/nodes/other", {"status": {"allocatable": ALLOCATABLE}})
    rig.publish({"cpu": 1000}, name="foreign", pool="other")
    rig.publish({"example.com/gpu": 1, "pods": 9, "memory": -1, "hugepages-1Gi": 1 << 30, "cpu": 1 << 50})
    await until(lambda: rig.pods)
    rig.report(phase="Running")
    await until(lambda: rig.requests() == ["8"])
    assert (rig.creations(), rig.pods[0]["spec"]["nodeName"]) == (1, "n")


async def test_a_refusal_is_told_and_tried_again(rig):
    rig.publish({})
    await a_while()
    rig.api.refused[PODS] = 403
    rig.publish({"cpu": 2000})
    await until(rig.warnings)
    assert "is refused" in rig.warnings()[0]
    assert rig.unheld() == 2
    rig.api.refused.clear()
    await rig.holding(2000)


async def test_a_missing_template_is_told(rig):
    rig.api.remove(TEMPLATE)
    rig.publish({"cpu": 2000})
    await until(rig.warnings)
    assert "run `helm upgrade`" in rig.warnings()[0]


async def test_uncovered_claims_are_held_before_the_agent_knows_of_them(rig):
    rig.offer_memory()
    rig.workload("db", "256Mi")
    rig.claim("first", "512Mi", "db")
    rig.claim("second", "512Mi", "db")
    await rig.holding(0, "memory", "768Mi")

    rig.publish({"memory": 768 << 20})  # Now it does, and nothing counts twice.
    await a_while()
    assert rig.requests("memory") == ["768Mi"]

    rig.api.remove(f"{SLICES}/s")  # The agent is away.
    rig.workload("cache", "0")
    rig.claim("third", "1Gi", "cache")
    await until(lambda: rig.requests("memory") == ["1792Mi"])

    rig.publish({})
    rig.workload("db", "1Gi")  # A resize.
    await until(lambda: rig.requests("memory") == ["1Gi"])
    rig.claim("third", "1Gi")
    await until(lambda: not rig.pods)


async def test_a_shared_claim_is_held_once_and_only_when_its_pods_are_bound(rig):
    rig.offer_memory()
    rig.publish({})
    for name in "ab":
        rig.workload(name, "128Mi", node="")
    rig.claim("shared", "1Gi", "a", "b")
    await a_while()
    assert not rig.pods
    for name in "ab":
        rig.workload(name, "128Mi")
    await rig.holding(0, "memory", "768Mi")


@pytest.mark.parametrize(
    ("device", "pod", "reads"),
    [
        ({}, {"memory": "1Gi"}, 1),
        ({}, {"memory": "0", "phase": "Failed"}, 1),
        ({"nodeAllocatableResourceMappings": {"memory": {"capacityKey": "size"}}}, {"memory": "0"}, 0),
    ],
)
async def test_a_claim_that_the_scheduler_counts_or_nobody_needs_is_not_held(rig, device, pod, reads):
    rig.offer_memory(**device)
    rig.publish({})
    rig.workload("db", **pod)
    rig.claim("db", "1Gi", "db")
    read = ("GET", "/api/v1/namespaces/default/pods/db")
    await until(lambda: rig.api.requests.count(read) >= reads)
    await a_while()
    assert (rig.pods, rig.api.requests.count(read)) == ([], reads)


@pytest.mark.parametrize("change", ["another leader", "another pod", "another leader and agent"])
async def test_a_hold_stands_while_its_claim_is_counted_anew(rig, monkeypatch, change):
    rig.offer_memory()
    rig.publish({})
    rig.workload("a", "0")
    rig.workload("b", "256Mi")
    rig.claim("shared", "1Gi", "a")
    await rig.holding(0, "memory", "1Gi")

    monkeypatch.setattr(uncovered, "FIRST_LOOK_SECONDS", 0.3)
    if change == "another leader":
        await rig.elect()
        rig.workload("a", "256Mi")
    elif change == "another pod":
        rig.claim("shared", "1Gi", "a", "b")
    else:
        rig.api.remove(f"{SLICES}/memory")
        await rig.elect()
        await asyncio.sleep(0.6)
        rig.workload("a", "256Mi")
        rig.offer_memory()
    await until(lambda: rig.requests("memory") == ["768Mi"])
    assert [path for method, path in rig.api.requests if method == "DELETE"] == []


async def test_a_hold_ends_with_its_claim_though_the_agent_was_never_heard(rig):
    rig.offer_memory()
    rig.workload("db", "0")
    rig.claim("db", "1Gi", "db")
    await until(lambda: rig.pods)
    rig.report(phase="Running")
    await until(lambda: rig.requests("memory") == ["1Gi"])
    rig.claim("db", "1Gi")
    await until(lambda: not rig.pods)
