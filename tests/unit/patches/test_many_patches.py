"""Statuses and evictions when patches run into the thousands."""

import asyncio
import random
import uuid

import pytest

from pinfold.model.device import OFFLINE, REPORT_ANNOTATION
from pinfold.patches.rules.patch import PATCHES
from pinfold.patches.rules.report import Entry, Order, Report, encode_report, read_report
from testing.agent_rig import agent_rig
from testing.controller_rig import RULES, gpu_slice, patching
from testing.patches import offline, put_patch, selector
from testing.rig_steps import allocate, prepare
from testing.stub_api import SLICES
from testing.values import EIGHT_CPUS
from testing.waiting import until

TIER = {"example.com/tier": {"int": 1}}


def status(api, name):
    return api.objects[f"{PATCHES}/{name}"]["status"]


def own_slice(report):
    spec = {"driver": "dra.cpu", "nodeName": "n", "pool": {"name": "n"}}
    return {"metadata": {"annotations": {REPORT_ANNOTATION: encode_report(report)}}, "spec": spec}


def uids(count):
    dice = random.Random(count)
    return [str(uuid.UUID(int=dice.getrandbits(128))) for _ in range(count)]


async def test_a_drain_evicts_and_every_status_is_true_among_1200_patches():
    def before(_, api):
        for number in range(1200):
            put_patch(api, f"p{number}", attributes={f"example.com/a{number}": {"int": 1}})

    async with agent_rig(EIGHT_CPUS, before=before) as rig:
        api = rig.api
        await prepare(rig, allocate(api, "a", 4))
        put_patch(api, "drain", filter={"nodeName": "n", "cpus": 5}, attributes=offline("failing"))
        await until(lambda: read_report(api.items(SLICES)[0]).orders, 20)
        assert [(one.claim, one.cpus) for one in read_report(api.items(SLICES)[0]).orders] == [
            ("claim-a", "5")
        ]
        async with patching(api):
            await until(lambda: all(one["status"] for one in api.items(PATCHES)), 60)
        assert {one["status"]["state"] for one in api.items(PATCHES)} == {"Applied", "Refused"}
        assert status(api, "drain")["state"] == "Applied"


async def test_a_drain_of_an_always_shared_cpu_is_applied():
    def before(_, api):
        put_patch(api, "shared", filter={"nodeName": "n", "cpus": 0}, attributes=offline("failing"))
        put_patch(api, "missing", filter={"nodeName": "n", "cpus": 99}, attributes=offline("failing"))

    async with agent_rig(EIGHT_CPUS, before=before) as rig, patching(rig.api):
        await until(lambda: status(rig.api, "shared") and status(rig.api, "missing"))
        found = status(rig.api, "shared")
        assert (found["state"], found["matchedDevices"], found["matchedNodes"]) == ("Applied", 0, 1)
        assert status(rig.api, "missing")["state"] == "NoMatch"


@pytest.mark.parametrize(("patches", "claims", "is_whole"), [(4000, 10, True), (20_000, 1024, False)])
def test_every_eviction_has_room(patches, claims, is_whole):
    entries = {
        uid: Entry(1, refusal=f"cpudevnuma000 has no capacity a.b/c{n}")
        for n, uid in enumerate(uids(patches))
    }
    orders = tuple(
        Order(
            "cpudevnuma000", OFFLINE, f"reason-{n}", uid, "cpu", str(cpu), "why " * 75, "2026-01-01T00:00:00Z"
        )
        for cpu, uid in enumerate(uids(claims))
        for n in range(16)
    )
    read = read_report(own_slice(Report(entries, orders)))
    assert [(one.claim, one.taint) for one in read.orders] == [(one.claim, one.taint) for one in orders]
    assert (read.patches == entries) == is_whole


async def test_a_patch_that_a_full_report_lacks_has_no_state(api):
    first, last = put_patch(api, "first", attributes=TIER), put_patch(api, "last", attributes=TIER)
    put_patch(api, "elsewhere", filter={"nodeName": "other"}, attributes=TIER)
    api.put(f"{SLICES}/n", own_slice(Report({last: Entry(1, devices=1)})))
    async with patching(api):
        await until(lambda: status(api, "last").get("state") == "Applied")
        entries = dict.fromkeys((first, *uids(20_000), last), Entry(1, devices=1))
        api.put(f"{SLICES}/n", own_slice(Report(entries)))
        await until(lambda: "too many patches" in status(api, "last")["message"], 5)
        await until(lambda: status(api, "first").get("state") == "Applied")
        assert "state" not in status(api, "last")
        assert status(api, "elsewhere")["state"] == "NoMatch"


async def test_a_cordon_has_no_state_until_its_agent_answers(api):
    uid = put_patch(api, "p", filter={"nodeName": "n"}, attributes=offline("hot"))
    api.put(f"{SLICES}/n", own_slice(Report()))
    async with patching(api):
        await until(lambda: status(api, "p"))
        assert (status(api, "p").get("state"), status(api, "p")["message"]) == (
            None,
            "the agent of n has not answered yet",
        )
        api.put(f"{SLICES}/n", own_slice(Report({uid: Entry(1, devices=2)})))
        await until(lambda: status(api, "p").get("state") == "Applied")


async def test_2000_patches_with_their_own_selectors_and_devices_share_an_evaluator(api, monkeypatch):
    async def counting(*command, **options):
        started.append(command)
        return await start(*command, **options)

    started, start = [], asyncio.create_subprocess_exec
    monkeypatch.setattr(asyncio, "create_subprocess_exec", counting)
    for node in range(20):
        api.put(f"{SLICES}/{node}", gpu_slice(f"n{node}"))
    for number in range(2000):
        wanted = selector(f'device.attributes["gpu.example.com"].host == "n{number}"')
        chosen = {"nodeName": f"n{number % 20}", "selectors": [wanted]}
        put_patch(api, f"p{number}", filter=chosen, attributes=offline("hot"))
    put_patch(api, "broken", filter={"selectors": [selector("(")]}, attributes=TIER)
    async with patching(api):
        await until(lambda: len(started) > 10 or all(status(api, f"p{n}") for n in range(1999, -1, -1)), 120)
        assert len(started) <= 10
        await until(lambda: status(api, "broken"))
    assert [status(api, f"p{n}")["state"] for n in range(2000)] == ["Applied"] * 20 + ["NoMatch"] * 1980
    assert len(api.items(RULES)) == 20
    assert "a selector is refused" in status(api, "broken")["message"]
