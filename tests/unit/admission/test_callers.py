"""Whom the webhooks answer, over real TLS, and what a caller other than the API server can do."""

import asyncio
import json
import socket
import ssl
from contextlib import ExitStack, asynccontextmanager
from types import SimpleNamespace

import aiohttp
import pytest
import trustme

from pinfold.admission import connections
from pinfold.admission.inventory import Inventory
from pinfold.admission.rules.cost import spec_cost
from pinfold.cli.main import run
from pinfold.config.programs import AdmissionConfig, Caller, ControllerConfig, Cover
from pinfold.controller.admitting import Admitting
from pinfold.controller.metrics import ControllerMetrics
from pinfold.kube.paths import DRA
from testing.catalogs import ask, box, claim, pod
from testing.stub_api import SLICES
from testing.waiting import running, until
from tests.unit.admission.reviewing import TEMPLATES, request

QUOTA = "/apis/pinfold.dev/v1alpha1/namespaces/team/claimquotas/team"
PINNED = pod(box("app", 1), cpus="auto")
ARRIVALS = "/api/v1/namespaces/own/configmaps/a"


@pytest.fixture
def serving(api, client):
    @asynccontextmanager
    async def serve(caller=None):
        api.put("/api/v1/namespaces/own/secrets/a", {})
        api.put(ARRIVALS, {})
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        admission = AdmissionConfig("a", port, pin=True, cover=Cover.WARN, quotas=True, caller=caller)
        config, metrics = ControllerConfig("own", bind_host="127.0.0.1"), ControllerMetrics()
        inventory = Inventory(client)
        webhook = Admitting(client, config, admission, inventory, metrics)

        async def ask(path, review, certificate=None, http=aiohttp):
            """The HTTP status, or 0 if the connection is refused or dropped, and the body."""
            tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT) if http is aiohttp else False
            if tls:
                tls.load_verify_locations(cadata=webhook._webhook._rotator._served.public.decode())
            if certificate:
                certificate.configure_cert(tls)
            options = {"json": {"request": review}, "ssl": tls, "server_hostname": "a.own.svc"}
            try:
                async with http.request("POST", f"https://127.0.0.1:{port}/{path}", **options) as answer:
                    return answer.status, await answer.text()
            except aiohttp.ClientConnectionError:
                return 0, ""

        async def post(*arguments):
            return (await ask(*arguments))[0]

        async with running(inventory.run()), running(webhook.run()):
            await until(lambda: not webhook.problem)
            yield SimpleNamespace(ask=ask, post=post, port=port, metrics=metrics)

    return serve


def naming(*templates):
    entries = [{"name": f"c{n}", "resourceClaimTemplateName": one} for n, one in enumerate(templates)]
    return request(pod(box("app", 1), resourceClaims=entries))


async def test_a_made_up_call_creates_nothing_and_holds_no_quota(api, serving):
    metadata = {"namespace": "team", "generation": 1}
    api.put(QUOTA, {"metadata": metadata, "spec": {"hard": {"cpu": "4"}}, "status": {}})

    def of_the_whole_quota(uid):
        return request({"metadata": {"uid": uid}, "spec": claim(ask(amount=4))}, "ResourceClaim")

    async with serving() as webhook:
        await until(lambda: api.objects["/api/v1/namespaces/own/secrets/a"].get("data"))
        api.requests.clear()
        calls = [("pin", request(PINNED)), ("allocation", of_the_whole_quota("never-made"))]
        calls += [("quota", of_the_whole_quota(uid)) for uid in ("never-made", "real")]
        answers = [json.loads((await webhook.ask(*one))[1])["response"] for one in calls]
    assert [one["allowed"] for one in answers] == [True] * 4
    assert "patch" in answers[0]
    assert {one for one in api.requests if one[0] != "GET"} == {("PUT", ARRIVALS)}


async def test_an_answer_tells_neither_whether_a_namespace_exists_nor_why_a_read_failed(api, serving):
    api.refused[f"{TEMPLATES}/secret-name"] = 503
    async with serving() as webhook:
        here, nowhere = [await webhook.ask("pin", request(PINNED, namespace=one)) for one in ("team", "no")]
        status, text = await webhook.ask("cover", naming("secret-name"))
    assert here == nowhere
    assert here[0] == 200
    assert (status, "secret-name" in text, "the log of Pinfold's controller" in text) == (500, False, True)


@pytest.mark.parametrize(
    ("review", "complaint"),
    [
        (naming(*(f"t{n}" for n in range(129))), "over 128 claims"),
        (request(pod(*(box(f"c{n}", 1) for n in range(129)))), "over 128 containers"),
        (request({"spec": claim(*[ask()] * 33)}, "ResourceClaim"), "over 32 requests"),
        (request(PINNED, padding=[[]] * 60_000), "over 100000 JSON values"),
        (request(PINNED, padding="x" * (8 << 20)), "larger than 8 MiB"),
    ],
    ids=lambda one: one if isinstance(one, str) else "",
)
@pytest.mark.filterwarnings("ignore:Sending a large body")
async def test_a_call_that_is_too_large_costs_no_read(api, serving, review, complaint):
    async with serving() as webhook:
        status, text = await webhook.ask("quota", review)
    assert (status, complaint in text) == (413, True)
    assert [path for _, path in api.requests if "/team" in path] == []


async def test_a_pod_cannot_have_its_review_hold_more_than_so_much_of_its_templates(api, serving):
    api.put(f"{TEMPLATES}/vast", {"spec": {"spec": {"devices": {"config": ["x" * 300_000]}}}})
    async with serving() as webhook:
        assert await webhook.post("cover", naming("vast")) == 200
        assert await webhook.post("cover", naming(*["vast"] * 100)) == 413
    assert api.requests.count(("GET", f"{TEMPLATES}/vast")) == 3


@pytest.mark.parametrize(("path", "most"), [("cover", 8), ("quota", 4)])
async def test_a_flood_has_only_a_few_reads_under_way(api, serving, path, most):
    wanting = {"metadata": {"uid": "c"}, "spec": claim(ask(amount=1))}
    review = naming("slow") if path == "cover" else request(wanting, "ResourceClaim")
    answer = asyncio.Event()
    for n in range(20):
        api.stalled[f"{DRA}/namespaces/n{n}/resourceclaimtemplates/slow"] = answer
        api.stalled[f"/apis/pinfold.dev/v1alpha1/namespaces/n{n}/claimquotas"] = answer

    def reads():
        return sum(path in api.stalled for _, path in api.requests)

    async with serving() as webhook:
        calls = asyncio.gather(*(webhook.post(path, review | {"namespace": f"n{n}"}) for n in range(20)))
        await until(lambda: reads() >= most)
        assert await webhook.post("pin", request(PINNED, namespace="own")) == 200
        await asyncio.sleep(0.2)
        assert reads() == most
        answer.set()
        assert await calls == [200] * 20


async def test_silent_callers_lose_their_connections_and_lock_nobody_out(serving, monkeypatch):
    monkeypatch.setattr(connections, "BUDGET", 2 << 20)  # For five.

    def is_dropped(caller):
        try:
            return caller.recv(1, socket.MSG_DONTWAIT) == b""
        except BlockingIOError:
            return False

    async with serving() as webhook:
        with ExitStack() as stack:
            # The first is the oldest, but the others' address holds more.
            callers = [
                stack.enter_context(socket.create_connection(("127.0.0.1", webhook.port), None, (source, 0)))
                for source in ["127.0.0.3", *["127.0.0.2"] * 20]
            ]
            assert await webhook.post("pin", request(PINNED)) == 200
            assert [is_dropped(one) for one in callers] == [False, *[True] * 17, *[False] * 3]


async def test_a_body_counts_against_the_memory_until_it_is_answered(serving, monkeypatch):
    monkeypatch.setattr(connections, "BUDGET", 2 << 20)
    async with serving() as webhook, aiohttp.ClientSession() as http:
        modest = request(PINNED, padding=["x" * 200_000, *[0] * 2000])
        assert [await webhook.post("pin", modest, None, http) for _ in range(10)] == [200] * 10
        for padding in ("x" * 900_000, [0] * 20_000):
            assert await webhook.post("pin", request(PINNED, padding=padding)) == 0


async def test_only_a_class_may_come_without_a_namespace_and_nothing_is_read_for_it(api, serving):
    async with serving() as webhook:
        assert await webhook.post("pin", request(PINNED, namespace="")) == 400
        assert await webhook.post("pin", request(PINNED, "DeviceClass", namespace="team/../team")) == 500
    assert [path for _, path in api.requests if "/team" in path] == []


async def test_no_call_adds_a_label_value_to_the_metrics(serving):
    async with serving() as webhook:
        before = [one for family in webhook.metrics.admission.reviews.collect() for one in family.samples]
        calls = [("other", request(PINNED)), ("pin", request({}, "Odd")), ("pin", request(PINNED, uid="odd"))]
        assert [await webhook.post(*one) for one in calls] == [404, 500, 200]
    samples = [one for family in webhook.metrics.admission.reviews.collect() for one in family.samples]
    assert [tuple(one.labels.values()) for one in samples] == [tuple(one.labels.values()) for one in before]
    counted = {tuple(one.labels.values()): one.value for one in samples if one.value}
    assert counted == {("pin", "error"): 1, ("pin", "patched"): 1}


async def test_with_a_client_authority_only_the_named_caller_is_answered(api, serving):
    ours, other = trustme.CA(), trustme.CA()

    def certificate(authority, name):
        return authority.issue_cert("unused.invalid", common_name=name)

    async with serving(Caller(ours.cert_pem.bytes().decode(), "kube-apiserver")) as webhook:
        post = webhook.post
        strangers = None, certificate(other, "kube-apiserver"), certificate(ours, "system:node:n")
        assert [await post("pin", request(PINNED), one) for one in strangers] == [0, 0, 403]
        assert await post("pin", request(PINNED), certificate(ours, "kube-apiserver")) == 200


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        (["--webhook-client-name=a"], "give both"),
        (["--webhook-client-name=a", f"--webhook-client-ca={__file__}"], "certificates in PEM"),
        (["--webhook-client-name=a", f"--webhook-client-ca={__file__}.missing"], "No such file"),
    ],
)
def test_an_unusable_client_authority_stops_the_start(flags, complaint, capsys):
    assert run(["controller", "--pin-pods", *flags]) != 0
    assert complaint in capsys.readouterr().err


@pytest.mark.parametrize(("boast", "charged"), [("1000", 1000), ("100e198", 8)])
async def test_a_nodes_boast_raises_the_charge_of_a_whole_device_and_stops_no_review(
    api,
    client,
    boast,
    charged,
):
    for node, cpus in (("honest", "8"), ("boaster", boast)):
        devices = [{"name": "d", "capacity": {"dra.cpu/cpu": {"value": cpus}}}]
        devices[0]["allowMultipleAllocations"] = True
        api.put(
            f"{SLICES}/{node}", {"spec": {"driver": "dra.cpu", "pool": {"name": node}, "devices": devices}}
        )
    inventory = Inventory(client)
    async with running(inventory.run()):
        await until(lambda: not inventory.problem)
        catalog = await inventory.catalog()
    assert spec_cost(claim(ask()), catalog).amounts == {"cpu": charged}
    assert spec_cost(claim(ask(amount=2)), catalog).amounts == {"cpu": 2}
