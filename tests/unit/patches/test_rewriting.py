"""The controller's work on other drivers' slices, and the hook that ends it, against a stub API server."""

import asyncio
from contextlib import asynccontextmanager

import pytest

from pinfold.cli.main import run
from pinfold.controller.metrics import ControllerMetrics
from pinfold.controller.slice_review import review_slice
from pinfold.kube.client import Client
from pinfold.kube.credentials import Credentials
from pinfold.kube.paths import CLASSES, SLICES
from pinfold.lifecycle.restoration import restore
from pinfold.patches import rewriting as module
from pinfold.patches import selecting, statuses
from pinfold.patches.rules.originals import with_record
from pinfold.patches.rules.patch import PATCHES
from pinfold.patches.view import View
from testing import stub_api
from testing.controller_rig import RULES
from testing.gpus import GOLD, GPU, TIER, changed, gpu, gpu_spec, visible
from testing.patches import offline, put_patch, selector
from testing.waiting import running, until

LIST, SLICE = "/api/v1/namespaces/ns/configmaps/list", f"{SLICES}/s"
GOLDEN = changed(gpu(0), GOLD)
ECHO = with_record(gpu(0), GOLDEN, None)


class Api(stub_api.StubApi):
    def put(self, path, item):
        """A merge patch leaves the rest of a slice's spec."""
        if path.startswith(SLICES) and path in self.objects:
            item = item | {"spec": self.objects[path]["spec"] | item["spec"]}
        return super().put(path, item)

    def devices(self):
        return self.objects[SLICE]["spec"]["devices"]

    def status(self, name):
        return self.objects[f"{PATCHES}/{name}"]["status"]

    def writes(self):
        return self.requests.count(("PATCH", SLICE))


@pytest.fixture
async def api(monkeypatch):
    monkeypatch.setattr(stub_api, "_COLLECTIONS", (*stub_api._COLLECTIONS, "devicetaintrules", "configmaps"))
    monkeypatch.setattr(statuses, "_GATHER_SECONDS", 0.01)
    monkeypatch.setattr(selecting, "_GATHER_SECONDS", 0.01)
    async with Api() as api:
        api.put(
            LIST, {"metadata": {"namespace": "ns"}, "data": {"drivers": f"nic.example.com {GPU} dra.cpu"}}
        )
        api.put(SLICE, {"spec": gpu_spec(gpu(0))})
        yield api


@asynccontextmanager
async def replica(api, *, leads=True):
    async with Client(Credentials(api.url)) as client:
        results, view = ControllerMetrics().reconciles, View(client)
        rewriting = module.Rewriting(client, "ns", "list", results)

        async def work():
            duties = [statuses.Patching(client, view, results, rewriting).run, rewriting.lead]
            loops = [rewriting.run, *(duties + [one.run for one in view.informers] if leads else ())]
            await asyncio.gather(*(loop() for loop in loops))

        async with running(work()):
            yield rewriting


async def answer(rewriting, *devices, name="s", **place):
    item = {"metadata": {"name": name}, "spec": gpu_spec(*devices, **place)}
    admitted = await review_slice(rewriting, {"object": item})
    return admitted.patch[0]["value"] if admitted.patch else list(devices)


async def test_a_replica_that_does_not_lead_answers_and_writes_nothing(api):
    put_patch(
        api,
        "gold",
        filter={"selectors": [selector(f'device.attributes["{GPU}"].index == 0')]},
        attributes=GOLD,
    )
    async with replica(api, leads=False) as rewriting:
        fresh, echo, unlisted, ours = await asyncio.gather(
            answer(rewriting, gpu(0), gpu(1), name="", node="new"),
            answer(rewriting, ECHO),
            answer(rewriting, ECHO, driver="unlisted.example.com"),
            answer(rewriting, gpu(0), driver="dra.cpu"),
        )
    assert (fresh, echo, unlisted, ours) == ([ECHO, gpu(1)], [ECHO], [gpu(0)], [gpu(0)])
    assert {method for method, _ in api.requests} == {"GET"}


async def test_until_the_patches_are_read_nothing_is_restored(api, monkeypatch):
    monkeypatch.setattr(module, "_START_SECONDS", 0.2)
    api.put(SLICE, {"spec": gpu_spec(ECHO)})
    api.refused[PATCHES] = 403
    async with replica(api) as rewriting:
        assert await answer(rewriting, ECHO) == [ECHO]
    assert api.writes() == 0


async def test_a_node_label_and_the_list_bring_a_patch_and_take_it_away(api):
    put_patch(api, "gold", filter={"nodeSelector": {"rack": "7"}}, attributes=GOLD)
    async with replica(api):
        await until(lambda: api.status("gold").get("state") == "NoMatch")
        api.put("/api/v1/nodes/n", {"metadata": {"labels": {"rack": "7"}}})
        await until(lambda: api.status("gold").get("state") == "Applied")
        assert api.devices() == [ECHO]
        api.remove(LIST)
        await until(lambda: api.status("gold").get("state") == "Refused" and api.devices() == [gpu(0)])
    assert api.writes() == 2


async def test_a_deleted_class_leaves_the_values_and_no_filter_sees_them(api):
    api.put(f"{CLASSES}/gpus", {"spec": {}})
    put_patch(api, "gold", filter={"deviceClassName": "gpus"}, attributes=GOLD)
    async with replica(api) as rewriting:
        await until(lambda: api.status("gold").get("state") == "Applied")
        api.remove(f"{CLASSES}/gpus")
        chosen = {"selectors": [selector('has(device.attributes["admin.example.com"].tier)')]}
        put_patch(api, "second", filter=chosen, attributes={TIER: {"int": 1}} | offline("hot"), priority=1)
        await until(lambda: api.status("second").get("state") == "NoMatch")
        assert "no DeviceClass gpus" in api.status("gold")["message"]
        assert await answer(rewriting, gpu(0)) == api.devices() == [ECHO]


async def test_a_write_that_is_refused_shows_in_the_status_and_keeps_the_taints(api):
    api.refused[SLICE] = 403
    put_patch(api, "hot", filter={"driver": GPU}, attributes=GOLD | offline("hot"))
    async with replica(api):
        await until(lambda: api.status("hot").get("state") == "Refused")
        assert "cannot write its ResourceSlice" in api.status("hot")["message"]
        assert len(api.items(RULES)) == 1
        del api.refused[SLICE]
        await until(lambda: api.status("hot").get("state") == "Applied")
    assert visible(api.devices()) == [GOLDEN]


async def test_a_driver_that_undoes_each_write_starts_no_race(api, monkeypatch):
    monkeypatch.setattr(module, "_REPEAT_SECONDS", 0.3)
    put_patch(api, "gold", attributes=GOLD)
    async with replica(api):
        began = asyncio.get_running_loop().time()
        for _ in range(3):
            await until(lambda: api.devices() == [ECHO])
            api.put(SLICE, {"spec": gpu_spec(gpu(0))})
    assert asyncio.get_running_loop().time() - began >= 0.6


async def test_the_hook_empties_the_list_and_restores_without_a_controller(api):
    api.put(SLICE, {"spec": gpu_spec(ECHO)})
    async with Client(Credentials(api.url)) as client:
        assert await restore(client, "ns", "list", 0.05, 10) == []
        assert (api.devices(), api.objects[LIST]["data"]) == ([gpu(0)], {"drivers": ""})
        assert await restore(client, "ns", "gone", 0.05, 10) == []


async def test_the_hook_names_the_slices_whose_driver_keeps_sending_the_patch_back(api):
    async def echo():
        while True:
            api.put(SLICE, {"spec": gpu_spec(ECHO)})
            await until(lambda: api.devices() == [gpu(0)])

    async with Client(Credentials(api.url)) as client, running(echo()):
        assert await restore(client, "ns", "list", 0.1, 0.3) == ["s"]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["restore-slices", "list", "--quiet=0"], "no time to wait"),
        (["restore-slices", "../secrets"], "is not a name"),
        (["controller", "--foreign-drivers-from=a,b"], "is not a ConfigMap's name"),
    ],
)
def test_bad_flags_are_named(words, cause, capsys, tmp_path):
    assert run([*words, f"--kubeconfig={tmp_path / 'none'}"]) != 0
    assert cause in capsys.readouterr().err
