import pytest

from pinfold.kube.client import Client
from pinfold.kube.credentials import load_credentials
from testing import stub_api


@pytest.fixture
async def api(monkeypatch):
    more = ("claimquotas", "namespaces", "resourceclaimtemplates", "secrets", "limitranges")
    more += ("mutatingwebhookconfigurations", "validatingwebhookconfigurations")
    monkeypatch.setattr(stub_api, "_COLLECTIONS", (*stub_api._COLLECTIONS, *more))
    async with stub_api.StubApi() as api:
        api.put("/api/v1/namespaces/team", {})
        yield api


@pytest.fixture
async def client(api, tmp_path):
    kubeconfig = stub_api.write_kubeconfig(tmp_path / "config", {"server": api.url})
    async with Client(load_credentials(kubeconfig)) as client:
        yield client
