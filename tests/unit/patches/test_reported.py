"""What the controller makes of a node's word on a patch."""

import asyncio

from pinfold.controller.metrics import ControllerMetrics
from pinfold.kube.client import Client
from pinfold.kube.credentials import load_credentials
from pinfold.model.device import OFFLINE, REPORT_ANNOTATION
from pinfold.patches import statuses
from pinfold.patches.rules import foreign
from pinfold.patches.rules.parse import parse_patch
from pinfold.patches.rules.patch import PATCHES
from pinfold.patches.rules.report import Entry, Order, Report, encode_report
from pinfold.patches.view import View
from testing import stub_api
from testing.waiting import running, until

RULES = "/apis/resource.k8s.io/v1/devicetaintrules"


def drain(node):
    devices = {"filter": {"nodeName": node}, "attributes": {OFFLINE: {"string": "hot"}}}
    return {
        "metadata": {"name": "p", "uid": "p", "generation": 1},
        "spec": {"devices": devices},
        "status": {},
    }


def gpus(node, pool):
    return {"driver": "gpu.example.com", "nodeName": node, "pool": {"name": pool}, "devices": [{"name": "g"}]}


async def test_a_nodes_report_shows_in_the_status_and_makes_no_rule(tmp_path, monkeypatch):
    monkeypatch.setattr(stub_api, "_COLLECTIONS", (*stub_api._COLLECTIONS, "devicetaintrules"))
    report = Report({"p": Entry(1, devices=7)}, (Order("g", OFFLINE, "hot", since="2020-01-01T00:00:00Z"),))
    metadata = {"annotations": {REPORT_ANNOTATION: encode_report(report)}}
    async with stub_api.StubApi() as api:
        api.put(f"{PATCHES}/p", drain("drained"))
        spec = {"driver": "dra.cpu", "nodeName": "liar", "pool": {"name": "liar"}}
        api.put(f"{stub_api.SLICES}/liar", {"metadata": metadata, "spec": spec})
        for node in ("drained", "other"):
            api.put(f"{stub_api.SLICES}/{node}", {"spec": gpus(node, node)})
        kubeconfig = stub_api.write_kubeconfig(tmp_path / "kubeconfig", {"server": api.url})
        async with Client(load_credentials(kubeconfig)) as client:
            view = View(client)
            duty = statuses.Patching(client, view, ControllerMetrics().reconciles)

            async def run():
                await asyncio.gather(duty.run(), *(one.run() for one in view.informers))

            async with running(run()):
                await until(lambda: api.objects[f"{PATCHES}/p"]["status"])
        assert api.objects[f"{PATCHES}/p"]["status"]["matchedDevices"] == 1 + 7
        assert [rule["spec"]["deviceSelector"]["pool"] for rule in api.items(RULES)] == ["drained"]


def test_rules_follow_the_pool_that_a_slice_names():
    patch = parse_patch(drain("liar"))
    [found] = foreign.candidates(patch.filter, foreign.listed([gpus("liar", "other")]), {})
    [rule], _ = foreign.plan_rules(patch, [found.id], [found.id], {})
    assert rule["spec"]["deviceSelector"]["pool"] == "other"
