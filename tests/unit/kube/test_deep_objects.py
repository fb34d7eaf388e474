"""A claim's author decides how deeply its parameters nest."""

import pytest
from aiohttp import web

from pinfold.kube.client import ApiError, Client
from pinfold.kube.credentials import load_credentials
from tests.support.stub_api import serve_http, write_kubeconfig


async def test_an_object_too_deep_to_read_is_an_ordinary_error(tmp_path):
    async def answer(_):
        return web.Response(text='{"parameters":' + "[" * 50_000 + "]" * 50_000 + "}")

    async with serve_http(answer) as url:
        credentials = load_credentials(write_kubeconfig(tmp_path / "config", {"server": url}))
        async with Client(credentials) as client:
            with pytest.raises(ApiError, match="unreadable"):
                await client.get("/claim")
