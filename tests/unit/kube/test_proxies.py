"""Reaching the API server through a proxy. Only the proxy knows the server's name."""

import asyncio
import base64
import contextlib
import os
import socket
import ssl
from types import SimpleNamespace

import pytest
import trustme
from aiohttp import web

from pinfold.kube.client import ApiError, Client
from pinfold.kube.credentials import load_credentials
from testing.stub_api import serve_http, write_kubeconfig

AUTHORITY = trustme.CA()
TRUST = {"certificate-authority-data": base64.b64encode(AUTHORITY.cert_pem.bytes()).decode()}
PASSWORD = b"me:s3cret"


@pytest.fixture(autouse=True)
def _isolated(monkeypatch):
    def resolve(host, *args, **options):
        if host != "127.0.0.1":
            raise socket.gaierror(socket.EAI_NONAME, "no such name")
        return real(host, *args, **options)

    real = socket.getaddrinfo
    monkeypatch.setattr(socket, "getaddrinfo", resolve)
    for name in [name for name in os.environ if name.upper().endswith("_PROXY")]:
        monkeypatch.delenv(name)


async def socks_request(reader, writer):
    await reader.readexactly((await reader.readexactly(1))[0])
    writer.write(b"\5\2")
    user = await reader.readexactly((await reader.readexactly(2))[1])
    password = await reader.readexactly((await reader.readexactly(1))[0])
    if user + b":" + password != PASSWORD:
        writer.write(b"\1\1")
        return None
    writer.write(b"\1\0")
    name = await reader.readexactly((await reader.readexactly(5))[4])
    port = int.from_bytes(await reader.readexactly(2))
    writer.write(b"\5\0\0\1" + bytes(6))
    return f"{name.decode()}:{port}"


async def connect_request(reader, writer):
    head = await reader.readuntil(b"\r\n\r\n")
    if base64.b64encode(PASSWORD) not in head:
        writer.write(b"HTTP/1.1 407 Who are you\r\n\r\n")
        return None
    writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
    return head.split()[1].decode()


async def relay(reader, writer):
    with contextlib.closing(writer), contextlib.suppress(ConnectionError):
        while data := await reader.read(1 << 16):
            writer.write(data)


@pytest.fixture
async def proxy():
    """Speaks SOCKS 5 and CONNECT, notes what it is asked for, and always leads to the test's server."""

    async def answer(_):
        return web.json_response({"ok": 1})

    async def serve(reader, writer):
        tasks.append(asyncio.current_task())
        with contextlib.closing(writer):
            request = socks_request if await reader.readexactly(1) == b"\5" else connect_request
            if target := await request(reader, writer):
                asked.append((request, target))
                answers, onward = await asyncio.open_connection("127.0.0.1", int(url.rpartition(":")[2]))
                await asyncio.gather(relay(reader, onward), relay(answers, writer))

    asked, tasks, tls = [], [], ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    AUTHORITY.issue_cert("api.test", "127.0.0.1").configure_cert(tls)
    async with (
        serve_http(answer, tls) as url,
        await asyncio.start_server(serve, "127.0.0.1", 0) as plain,
        await asyncio.start_server(serve, "127.0.0.1", 0, ssl=tls) as secure,
    ):
        address, secure_address = (f"127.0.0.1:{one.sockets[0].getsockname()[1]}" for one in (plain, secure))
        yield SimpleNamespace(address=address, secure_address=secure_address, asked=asked)
        await asyncio.gather(*tasks)


async def get(tmp_path, cluster):
    async with Client(load_credentials(write_kubeconfig(tmp_path / "config", TRUST | cluster))) as client:
        return await client.get("/")


@pytest.mark.parametrize("host", ["api.test", "tunnel.test"])
@pytest.mark.parametrize(
    ("source", "scheme"),
    [
        ("proxy-url", "http://"),
        ("proxy-url", "https://"),
        ("proxy-url", "socks5://"),
        ("HTTPS_PROXY", "http://"),
        ("https_proxy", ""),
        ("HTTPS_PROXY", "socks5h://"),
    ],
)
async def test_requests_go_through_the_proxy(proxy, tmp_path, monkeypatch, source, scheme, host):
    cluster = {"server": f"https://{host}:6443"} | (
        {} if host == "api.test" else {"tls-server-name": "api.test"}
    )
    address = f"{scheme}me:s3cret@{proxy.secure_address if scheme == 'https://' else proxy.address}"
    if source == "proxy-url":
        cluster[source] = address
        monkeypatch.setenv("NO_PROXY", "*")
    else:
        monkeypatch.setenv(source, address)
    assert await get(tmp_path, cluster) == {"ok": 1}
    assert proxy.asked == [(socks_request if "socks" in scheme else connect_request, f"{host}:6443")]


@pytest.mark.parametrize("scheme", ["http", "socks5"])
@pytest.mark.parametrize(
    ("password", "host", "cause"), [("wrong", "api.test", "407|auth"), ("s3cret", "other.test", "mismatch")]
)
async def test_a_failure_names_the_proxy_and_not_its_password(proxy, tmp_path, scheme, password, host, cause):
    cluster = {"server": f"https://{host}", "proxy-url": f"{scheme}://me:{password}@{proxy.address}"}
    with pytest.raises(
        ApiError, match=f"through the proxy {scheme}://{proxy.address}: .*({cause})"
    ) as caught:
        await get(tmp_path, cluster)
    assert password not in str(caught.value)


async def test_a_wrong_certificate_behind_an_https_proxy_is_an_api_error(proxy, tmp_path):
    cluster = {"server": "https://other.test", "proxy-url": f"https://me:s3cret@{proxy.secure_address}"}
    with pytest.raises(ApiError, match="certificate"):
        await get(tmp_path, cluster)


@pytest.mark.parametrize(
    ("server", "exempt", "not_exempt"),
    [
        (
            "api.corp.test",
            ["*", "corp.test", ".corp.test", "*.corp.test", "a, API.corp.test:443"],
            ["rp.test"],
        ),
        ("corp.test:6443", ["corp.test", "corp.test:6443"], [".corp.test", "corp.test:443", "", ","]),
        (
            "192.0.2.1",
            ["192.0.2.0/24", "192.0.2.9/24", "192.0.2.1", "192.0.2.1:443"],
            ["192.0.3.0/24", "::/0"],
        ),
        ("[2001:db8::1]:6443", ["2001:db8::/32", "2001:db8:0::1", "[2001:db8::1]:6443"], ["[2001:db8::1]:1"]),
        *((local, [""], []) for local in ("localhost", "127.0.0.2", "[::1]")),
    ],
)
def test_no_proxy_is_read_as_go_reads_it(tmp_path, monkeypatch, server, exempt, not_exempt):
    kubeconfig = write_kubeconfig(tmp_path / "config", TRUST | {"server": f"https://{server}"})
    monkeypatch.setenv("HTTPS_PROXY", "http://proxy.test")
    for entry in (*exempt, *not_exempt):
        monkeypatch.setenv("no_proxy", entry)
        assert (load_credentials(kubeconfig).proxy is None) == (entry in exempt), entry
