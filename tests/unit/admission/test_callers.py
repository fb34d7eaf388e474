"""Whom the webhooks answer, over real TLS, and what a node's slices do to their answers."""

import socket
import ssl
from contextlib import asynccontextmanager

import aiohttp
import pytest
import trustme

from pinfold.admission.inventory import Inventory
from pinfold.admission.rules.cost import spec_cost
from pinfold.cli.main import run
from pinfold.config.programs import AdmissionConfig, Caller, ControllerConfig
from pinfold.controller.admitting import Admitting
from pinfold.controller.metrics import ControllerMetrics
from testing.catalogs import ask, box, claim, pod
from testing.stub_api import SLICES
from testing.waiting import running, until
from tests.unit.admission.reviewing import TEMPLATES, request

QUOTA = "/apis/pinfold.dev/v1alpha1/namespaces/team/claimquotas/team"
PINNED = pod(box("app", 1), cpus="auto")


@pytest.fixture
def serving(api, client):
    @asynccontextmanager
    async def serve(caller=None):
        """Gives a function that posts a review, and gives the HTTP status, or 0 if TLS refuses."""
        api.put("/api/v1/namespaces/own/secrets/a", {})
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        admission = AdmissionConfig("a", port, pin=True, quotas=True, caller=caller)
        config = ControllerConfig("own", bind_host="127.0.0.1")
        webhook = Admitting(client, config, admission, ControllerMetrics())

        async def post(path, review, certificate=None):
            tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            tls.load_verify_locations(cadata=webhook._webhook._rotator._served.public.decode())
            if certificate:
                certificate.configure_cert(tls)
            options = {"json": {"request": review}, "ssl": tls, "server_hostname": "a.own.svc"}
            try:
                async with aiohttp.request("POST", f"https://127.0.0.1:{port}/{path}", **options) as answer:
                    return answer.status
            except aiohttp.ClientConnectionError:
                return 0

        async with running(webhook.run()):
            await until(lambda: not webhook.problem)
            yield post

    return serve


async def test_by_default_any_caller_has_templates_made_and_quota_held(api, serving):
    api.put(
        QUOTA,
        {"metadata": {"namespace": "team", "generation": 1}, "spec": {"hard": {"cpu": "4"}}, "status": {}},
    )
    never_made = {"metadata": {"name": "c", "uid": "c"}, "spec": claim(ask(amount=4))}
    async with serving() as post:
        assert await post("pin", request(PINNED)) == 200
        assert await post("quota", request(never_made, "ResourceClaim")) == 200
    assert len(api.items(TEMPLATES)) == 1
    [held] = api.objects[QUOTA]["status"]["reserved"]
    assert held["amounts"] == {"cpu": "4"}


async def test_with_a_client_authority_only_the_named_caller_is_answered(api, serving):
    ours, other = trustme.CA(), trustme.CA()

    def certificate(authority, name):
        return authority.issue_cert("unused.invalid", common_name=name)

    async with serving(Caller(ours.cert_pem.bytes().decode(), "kube-apiserver")) as post:
        strangers = None, certificate(other, "kube-apiserver"), certificate(ours, "system:node:n")
        assert [await post("pin", request(PINNED), one) for one in strangers] == [0, 0, 403]
        assert api.items(TEMPLATES) == []
        assert await post("pin", request(PINNED), certificate(ours, "kube-apiserver")) == 200
    assert len(api.items(TEMPLATES)) == 1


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
