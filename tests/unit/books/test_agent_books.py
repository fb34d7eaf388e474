"""The real agent, with a kubelet that serves /configz and a Node that has amounts."""

import asyncio
import ssl
from contextlib import asynccontextmanager
from types import SimpleNamespace

import aiohttp
import pytest
import trustme
from aiohttp import web

from pinfold.kubelet.configz import read_configz
from pinfold.model.books import Account
from pinfold.slices.accounts import ACCOUNTS, decode_accounts
from testing.agent_rig import NODE_NAME, agent_rig
from testing.fake_runtime import make_container
from testing.rig_steps import allocate, prepare, refusal, start
from testing.stub_api import SLICES, serve_http
from testing.values import EIGHT_CPUS, cpus
from testing.waiting import until

NODES = "/api/v1/nodes"


@pytest.fixture
async def kubelet():
    served = SimpleNamespace(reserved="", status=200, tokens=[])

    async def handle(request):
        served.tokens.append(request.headers.get("Authorization"))
        config = {"kubeletconfig": {"reservedSystemCPUs": served.reserved}}
        return web.json_response(config, status=served.status if request.path == "/configz" else 404)

    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    trustme.CA().issue_cert("node").configure_cert(tls)
    async with serve_http(handle, tls) as url:
        served.port = int(url.rpartition(":")[2])
        yield served


def reserve(api, kubelet, reserved):
    kubelet.reserved = reserved
    status = {"capacity": {"cpu": "8"}, "allocatable": {"cpu": str(8 - len(cpus(reserved)))}}
    status["daemonEndpoints"] = {"kubeletEndpoint": {"Port": kubelet.port}}
    api.put(f"{NODES}/{NODE_NAME}", {"status": status})


@asynccontextmanager
async def agent(kubelet, reserved, *flags, refused=()):
    def before(_, api):
        reserve(api, kubelet, reserved)
        api.refused |= dict.fromkeys(refused, 403)

    async with agent_rig(EIGHT_CPUS, *flags, before=before) as rig:
        await until(lambda: offered(rig))
        yield rig


def slices(rig):
    return [one for one in rig.api.items(SLICES) if one["spec"]["driver"] == "dra.cpu"]


def offered(rig):
    devices = (device for one in slices(rig) for device in one["spec"].get("devices", ()))
    return {one["name"]: int(one["capacity"]["dra.cpu/cpu"]["value"]) for one in devices}


def accounts(rig):
    notes = (one["metadata"].get("annotations", {}).get(ACCOUNTS, "") for one in slices(rig))
    return [account for note in notes for account in decode_accounts(note) if account.resource == "cpu"]


def events(rig, reason):
    return [one for path, one in rig.api.objects.items() if "/events/" in path and one["reason"] == reason]


def writes(rig):
    return sum(method != "GET" and path.startswith(SLICES) for method, path in rig.api.requests)


async def gauges(rig):
    async with aiohttp.request("GET", f"http://127.0.0.1:{rig.port}/metrics") as response:
        lines = (await response.text()).splitlines()
    pool = (line.removeprefix("pinfold_pool_").partition('{resource="cpu"} ') for line in lines)
    return {name: float(value) for name, found, value in pool if found}


async def test_the_kubelet_is_asked_with_the_agents_token(kubelet):
    assert b"kubeletconfig" in await read_configz(lambda: asyncio.sleep(0, "secret"), kubelet.port)
    assert kubelet.tokens == ["Bearer secret"]


async def test_the_kubelets_cpus_are_never_offered_and_stay_reserved_while_nobody_answers(kubelet):
    async with agent(kubelet, "4-5", "--cpu-device-mode=partitioned") as rig:
        assert (offered(rig)["cpupart-numa-000"], offered(rig)["cpupart-numa-001"]) == (4, 2)
        assert len(kubelet.tokens) == 1
        await until((rig.root / "var/run/cdi/.pinfold/kubelet").exists)
        await rig.kill()
        rig.api.is_down, kubelet.status = True, 500
        await rig.start_again()
        assert (await rig.runtime.create(make_container("web"))).adjustment.cpus == cpus("0-3,6-7")


async def test_a_new_reservation_takes_effect_and_a_claim_keeps_its_cpus(kubelet):
    async with agent(kubelet, "") as rig:
        assert kubelet.tokens == []
        env = await prepare(rig, allocate(rig.api, "db"))
        held = await start(rig, make_container("db", env=env, request=2000))
        other = await start(rig, make_container("web"))
        reserve(rig.api, kubelet, "3-4")
        await until(lambda: other.read_text() == "0-2,6-7" and events(rig, "ClaimOnReservedCPUs"))
        assert held.read_text() == "4-5"

        kubelet.reserved = "6-7"  # As many, so the Node does not show it.
        await rig.kubelet.disconnect()
        await asyncio.sleep(1.5)
        await rig.kubelet.connect()
        await until(lambda: other.read_text() == "0-3")


async def test_without_the_rights_to_watch_or_to_ask_the_amount_stays_unclaimable(kubelet):
    kubelet.status = 403
    async with agent(kubelet, "4-6", refused=[NODES]) as rig:
        assert offered(rig) == {"cpudevnuma001": 4}
        assert (await rig.runtime.create(make_container("web"))).adjustment.cpus == EIGHT_CPUS.online
        await until(lambda: events(rig, "KubeletConfigUnread"))
        assert "answers 403; let the agent's account get nodes/configz" in rig.log()


async def test_a_slipped_claim_is_withheld_also_over_a_restart_and_one_without_room_is_refused(kubelet):
    async with agent(kubelet, "", "--reserved-cpus=0") as rig:
        assert accounts(rig) == [Account("cpu", 0, 0, 1000)]
        db = make_container("db", env=await prepare(rig, allocate(rig.api, "db")), request=500)
        await start(rig, db)
        await until(lambda: accounts(rig) == [Account("cpu", 0, 0, 2500)] and events(rig, "ClaimNotCovered"))
        assert "1500m more in requests.cpu" in events(rig, "ClaimNotCovered")[0]["message"]

        before, web_pod = writes(rig), make_container("web", request=3500)
        await start(rig, web_pod)
        while (found := await gauges(rig))["requested"] != 3.5:  # noqa: ASYNC110
            await asyncio.sleep(0.1)
        assert found == {"size": 5, "requested": 3.5, "withheld": 2.5, "shortfall": 0}
        assert writes(rig) == before
        assert "would leave 3 to pods that request 3500m" in await refusal(rig, allocate(rig.api, "late"))

        await rig.kill()
        for one in slices(rig):  # As the kubelet does.
            rig.api.remove(f"{SLICES}/{one['metadata']['name']}")
        await rig.start_again([db, web_pod])
        await until(lambda: slices(rig))
        assert accounts(rig) == [Account("cpu", 0, 0, 2500)]


async def test_a_shortfall_is_told_once_it_has_lasted(kubelet):
    async with agent(kubelet, "", "--reserved-cpus=0-1") as rig:
        await start(rig, make_container("web", request=7000))
        await until(
            lambda: accounts(rig) == [Account("cpu", 6000, 7000, 2000)] and events(rig, "PoolShortfall")
        )
        assert "request 7 of cpu, and their pool has 6" in events(rig, "PoolShortfall")[0]["message"]
        assert (await gauges(rig))["shortfall"] == 1
        await rig.runtime.notify("StopPodSandbox", make_container("web"))
        await until(lambda: accounts(rig) == [Account("cpu", 0, 0, 2000)])


async def test_a_node_without_devices_has_accounts_and_one_that_retires_has_none(kubelet):
    def before(_, api):
        reserve(api, kubelet, "")
        for one in left:
            api.put(f"{SLICES}/{one['metadata']['name']}", one)

    left, flags = [], ("--reserved-cpus=0-5", "--shared-cpus=6-7")
    async with agent_rig(EIGHT_CPUS, *flags, before=before) as rig:
        await until(lambda: slices(rig))
        assert (offered(rig), accounts(rig)) == ({}, [Account("cpu", 0, 0, 6000)])
        left = slices(rig)
    async with agent_rig(EIGHT_CPUS, *flags, "--retire", before=before) as rig:
        await until(lambda: slices(rig) and not accounts(rig))
