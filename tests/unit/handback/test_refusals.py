"""What the real agent does with a claim that it cannot deliver."""

import asyncio

import pytest

from pinfold.daemon.store import Store
from pinfold.handback import refusals
from pinfold.handback.rules.offer import Bar, barred
from pinfold.kube.client import Client
from pinfold.kube.credentials import Credentials
from pinfold.model import guards
from pinfold.model.claim import ClaimRef
from pinfold.model.device import Binding, Device, Policy
from pinfold.model.errors import UndeliverableError
from pinfold.model.handback import marks_of
from pinfold.resources.cpu.rules.answers import CpuRules
from pinfold.resources.parameters import guarded
from pinfold.slices.features import ServerFeatures
from pinfold.slices.stoppers import real_devices
from testing.agent_rig import agent_rig
from testing.rig_steps import allocate, prepare, refusal, start
from testing.stub_api import SLICES, StubApi, claim_path
from testing.values import EIGHT_CPUS, NODE, container, node_state
from testing.waiting import until
from testing.workloads import request

DEVICE = "cpudevnuma001"


@pytest.fixture
async def rig():
    async with agent_rig(EIGHT_CPUS) as rig:
        yield rig


def allocate_with(api, name, count=2, *, is_guarded=False, **cpu_config):
    ref = allocate(api, name, count)
    claim = api.objects[claim_path(ref)]
    parameters = {"apiVersion": "v1alpha1", "cpuConfig": cpu_config}
    config = [{"opaque": {"driver": "dra.cpu", "parameters": parameters}}]
    claim["status"]["allocation"]["devices"]["config"] = config
    devices = {"requests": [request(count)], "config": config}
    claim["spec"] = {"devices": devices | ({"requests": guarded("default", devices)} if is_guarded else {})}
    return ref


def published(api):
    return next(d for one in api.items(SLICES) for d in real_devices(one["spec"]) if d["name"] == DEVICE)


def capacity(api):
    return int(published(api)["capacity"]["dra.cpu/cpu"]["value"])


def attribute(api, name):
    return next(iter(published(api)["attributes"].get(name, {}).values()), None)


def marks(api, ref):
    return marks_of(api.objects[claim_path(ref)])


async def test_among_fragments_the_offer_is_lowered_before_the_claim_is_marked_and_until_a_release(rig):
    assert attribute(rig.api, guards.WHOLE_CORES) is None
    await prepare(rig, halves := allocate_with(rig.api, "halves", placement="spread-cores"))
    await until(lambda: attribute(rig.api, guards.WHOLE_CORES) == 0)

    db = allocate_with(rig.api, "db", wholeCores=True)
    refusing = asyncio.create_task(refusal(rig, db))
    await until(lambda: marks(rig.api, db))
    assert capacity(rig.api) == 3, "two are held, so one still fits and two do not"
    assert "hands the pod back" in await refusing
    (mark,) = marks(rig.api, db)
    assert (mark.node, mark.pod_uids) == ("n", ("uid-db",))
    assert "none form whole cores; the rest is held by default/halves" in mark.cause

    await rig.kubelet.unprepare(halves)
    await until(lambda: (capacity(rig.api), attribute(rig.api, guards.WHOLE_CORES)) == (4, None))
    await prepare(rig, db)
    await until(lambda: not marks(rig.api, db))


async def test_a_guarded_claim_turns_away_only_its_like(rig):
    bad = allocate_with(rig.api, "bad", 1, is_guarded=True, cpuset="0")
    assert "hands the pod back" in await refusal(rig, bad)
    (selector,) = rig.api.objects[claim_path(bad)]["spec"]["devices"]["requests"][0]["exactly"]["selectors"]
    (name,) = (name for name in published(rig.api)["attributes"] if name.startswith(guards.REFUSED))
    assert selector["cel"]["expression"] == guards.not_refused(name.removeprefix(guards.REFUSED))
    assert capacity(rig.api) == 4


async def test_bad_parameters_and_passing_trouble_hand_nothing_back(rig):
    bad = allocate_with(rig.api, "bad", wholeCores="yes")
    assert "write true or false" in await refusal(rig, bad)
    unread = allocate(rig.api, "unread")
    rig.api.refused[claim_path(unread)] = 500
    assert "cannot read claim" in await refusal(rig, unread)
    assert (marks(rig.api, bad), marks(rig.api, unread), capacity(rig.api)) == ([], [], 4)


async def test_a_call_waits_for_a_predecessor_that_is_ending(rig):
    old = allocate(rig.api, "old", 4)
    await start(rig, app := container("old", env=await prepare(rig, old)))
    rig.api.remove(claim_path(old))
    new = allocate(rig.api, "new", 4)
    preparing = asyncio.create_task(prepare(rig, new))
    await until(lambda: rig.api.requests.count(("GET", claim_path(new))) > 1)
    await rig.runtime.stop(app)
    assert (await preparing)["DRA_CPUSET_claim-new"] == "4-7"
    assert not marks(rig.api, new)


class Cpus(CpuRules):
    driver = "dra.cpu"


async def test_a_pause_ends_and_a_mark_that_nobody_acts_on_does_not_renew_it(monkeypatch):
    monkeypatch.setattr(refusals, "_FIRST_PAUSE_SECONDS", 0.3)
    store, ref = Store(node_state(), print), ClaimRef("default", "a", "claim-a")
    result = {"driver": "dra.cpu", "request": "cpu", "pool": NODE, "device": DEVICE, "shareID": "a"}
    async with StubApi() as api, Client(Credentials(api.url)) as client:
        own = refusals.Refusals(Cpus(), client, store, lambda: True)

        def offered():
            devices = own.narrowed(Cpus().devices(store.state), ServerFeatures())
            return next(one.capacity["dra.cpu/cpu"] for one in devices if one.name == DEVICE)

        async def mark():
            return await own.mark(ref, UndeliverableError("no room"), ())

        api.put_claim(ref, [result | {"consumedCapacity": {"dra.cpu/cpu": "3"}}], "pod")
        assert (await mark(), offered()) == (True, 2)
        await until(lambda: offered() == 4)
        assert (await mark(), offered()) == (True, 4)

        status = api.objects[claim_path(ref)]["status"]
        status["reservedFor"][0]["uid"] = "successor"
        api.refused[f"{claim_path(ref)}/status"] = 403
        assert (await mark(), offered()) == (False, 4)
        api.refused.clear()
        status["reservedFor"][0] |= {"resource": "podgroups", "apiGroup": "scheduling.k8s.io"}
        assert (await mark(), offered()) == (False, 4)


async def test_the_refusal_of_a_larger_claim_does_not_open_the_device_to_a_smaller_one():
    store = Store(node_state(), print)
    result = {"driver": "dra.cpu", "request": "cpu", "pool": NODE, "device": DEVICE}
    async with StubApi() as api, Client(Credentials(api.url)) as client:
        own = refusals.Refusals(Cpus(), client, store, lambda: True)
        for amount in "24":
            ref = ClaimRef("default", amount, f"claim-{amount}")
            share = {"shareID": amount, "consumedCapacity": {"dra.cpu/cpu": amount}}
            api.put_claim(ref, [result | share], f"pod-{amount}")
            assert await own.mark(ref, UndeliverableError("no room"), ())
        devices = own.narrowed(Cpus().devices(store.state), ServerFeatures())
    assert next(one.capacity["dra.cpu/cpu"] for one in devices if one.name == DEVICE) == 1


def test_a_bar_lowers_by_a_step_withdraws_what_cannot_be_shared_and_spares_pages_on_demand():
    def pages(name, **fields):
        return Device(name, capacity={"size": 64}, policies={"size": Policy(2)}, **fields)

    devices = [
        pages("lowered", shareable=True),
        pages("whole"),
        pages("growing", shareable=True, binding=Binding("ready", "failed")),
        pages("other", shareable=True),
    ]
    bars = [Bar(name, "claim", frozenset(), ceiling=32) for name in ("lowered", "whole", "growing")]
    left = {one.name: one.capacity["size"] for one in barred("dra.memory", devices, bars, shareable=True)}
    assert left == {"lowered": 30, "growing": 64, "other": 64}


def test_a_device_keeps_only_its_newest_tags():
    bars = [Bar("d", "claim", frozenset(), f"{number:08x}") for number in range(20)]
    (device,) = barred("dra.cpu", [Device("d")], bars, shareable=True)
    assert list(device.attributes) == [guards.REFUSED + bar.tag for bar in bars[-8:]]
