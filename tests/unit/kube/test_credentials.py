import asyncio
import base64
import json
import os
import pty
import socket
import ssl
import sys

import pytest
import trustme
from aiohttp import web

from pinfold.kube import credentials as credentials_module
from pinfold.kube.client import ApiError, Client
from pinfold.kube.credentials import load_credentials
from pinfold.kube.kubeconfig import read_kubeconfigs
from pinfold.model.errors import InputError
from testing.stub_api import failure, serve_http, write_kubeconfig

AUTHORITY = trustme.CA()
ALICE = AUTHORITY.issue_cert("alice.test", common_name="alice")
CERTIFICATE, KEY = ALICE.cert_chain_pems[0].bytes(), ALICE.private_key_pem.bytes()


def data(pem):
    return base64.b64encode(pem).decode()


TRUST = {"certificate-authority-data": data(AUTHORITY.cert_pem.bytes())}


async def who_is_it(request):
    token = request.headers.get("Authorization", "").removeprefix("Bearer ")
    if token == "expired":
        return failure(401, "Unauthorized")
    subject = (request.transport.get_extra_info("peercert") or {}).get("subject", ())
    return web.json_response({"user": token or dict(part[0] for part in subject).get("commonName")})


@pytest.fixture
async def url():
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.verify_mode = ssl.CERT_OPTIONAL
    AUTHORITY.issue_cert("127.0.0.1", "api.test").configure_cert(tls)
    AUTHORITY.configure_trust(tls)
    async with serve_http(who_is_it, tls) as url:
        yield url


@pytest.fixture
def connect(url, tmp_path):
    def connect(cluster=TRUST, user=None):
        return Client(
            load_credentials(write_kubeconfig(tmp_path / "config", {"server": url} | cluster, user))
        )

    return connect


@pytest.fixture
def plugin(tmp_path):
    def plugin(script):
        (tmp_path / "plugin").write_text(f"#!/bin/sh\ncd {tmp_path}\n{script}\n")
        (tmp_path / "plugin").chmod(0o700)
        return {"exec": {"apiVersion": "client.authentication.k8s.io/v1", "command": "./plugin", "env": None}}

    return plugin


async def user_of(client):
    return (await client.get("/"))["user"]


@pytest.mark.parametrize(
    ("cluster", "user"),
    [
        (TRUST, {"token": "alice"}),
        (TRUST | {"tls-server-name": "api.test"}, {"tokenFile": "token"}),
        ({"insecure-skip-tls-verify": True}, {"token": "alice"}),
        (TRUST, {"client-certificate-data": data(CERTIFICATE), "client-key-data": data(KEY)}),
        ({"certificate-authority": "ca.crt"}, {"client-certificate": "alice.crt", "client-key": "alice.key"}),
    ],
)
async def test_ways_to_log_in(connect, tmp_path, cluster, user):
    files = {
        "token": b"alice\n",
        "ca.crt": AUTHORITY.cert_pem.bytes(),
        "alice.crt": CERTIFICATE,
        "alice.key": KEY,
    }
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    async with connect(cluster, user) as client:
        assert await user_of(client) == "alice"


@pytest.mark.parametrize(
    "cluster",
    [
        {},
        {"certificate-authority-data": data(trustme.CA().cert_pem.bytes())},
        TRUST | {"tls-server-name": "other.test"},
    ],
)
async def test_a_server_that_cannot_be_verified_is_refused(connect, cluster):
    async with connect(cluster, {"token": "alice"}) as client:
        with pytest.raises(ApiError, match="CERTIFICATE_VERIFY_FAILED"):
            await user_of(client)


async def test_in_a_pod_the_token_is_read_again(url, tmp_path, monkeypatch):
    monkeypatch.setattr(credentials_module, "SERVICE_ACCOUNT", tmp_path)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", url.rpartition(":")[2])
    with pytest.raises(InputError, match="automountServiceAccountToken"):
        load_credentials(None)
    AUTHORITY.cert_pem.write_to_path(tmp_path / "ca.crt")
    (tmp_path / "token").write_text("expired")
    async with Client(load_credentials(None)) as client:
        monkeypatch.setattr(credentials_module, "REREAD_INTERVAL", 0)
        for token in ("after-a-refusal", "after-a-while"):
            (tmp_path / "token").write_text(token)
            assert await user_of(client) == token
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "::1")
    assert load_credentials(None).server.startswith("https://[::1]:")


async def test_in_a_pod_a_rotated_authority_is_read_again(url, tmp_path, monkeypatch):
    monkeypatch.setattr(credentials_module, "SERVICE_ACCOUNT", tmp_path)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", url.rpartition(":")[2])
    (tmp_path / "token").write_text("alice")
    trustme.CA().cert_pem.write_to_path(tmp_path / "ca.crt")
    async with Client(load_credentials(None)) as client:
        with pytest.raises(ApiError, match="CERTIFICATE_VERIFY_FAILED"):
            await user_of(client)
        monkeypatch.setattr(credentials_module, "REREAD_INTERVAL", 0)
        for content in (AUTHORITY.cert_pem.bytes(), b"", b"-----BEGIN CERT"):
            (tmp_path / "ca.crt").write_bytes(content)
            assert await user_of(client) == "alice"


@pytest.mark.parametrize(
    ("trouble", "cause"), [("closed", "Connection refused"), ("untrusted", "verify failed")]
)
async def test_a_command_says_in_one_plain_line_why_it_has_no_server(url, tmp_path, trouble, cause):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        server = url if trouble == "untrusted" else f"https://127.0.0.1:{closed.getsockname()[1]}"
        status, said = await uncordon(write_kubeconfig(tmp_path / "config", {"server": server}))
    assert (status, said.count("\n")) == (1, 1)
    assert f"cannot reach the API server at {server}: " in said
    assert cause in said
    assert not any(word in said for word in ("SSLContext", "ssl:", "Error"))


async def uncordon(kubeconfig, stdin=asyncio.subprocess.DEVNULL):
    """The exit status and standard error of a command that needs the server."""
    command = sys.executable, "-m", "pinfold", "uncordon", "n", "--kubeconfig", kubeconfig
    process = await asyncio.create_subprocess_exec(*command, stdin=stdin, stderr=asyncio.subprocess.PIPE)
    _, said = await process.communicate()
    return process.returncode, said.decode()


@pytest.mark.parametrize(
    ("mode", "has_terminal", "answer"),
    [
        ("IfAvailable", True, "123456"),
        ("Never", True, ""),
        ("IfAvailable", False, ""),
        ("Always", False, None),
    ],
)
async def test_an_exec_plugin_can_prompt(url, plugin, tmp_path, mode, has_terminal, answer):
    user = plugin(
        """printf 'Your code: ' >&2; read code; echo "$code" > code; echo "$KUBERNETES_EXEC_INFO" > info\n"""
        """echo '{"status": {"token": "alice"}}'"""
    )
    user["exec"]["interactiveMode"] = mode
    kubeconfig = write_kubeconfig(tmp_path / "config", {"server": url} | TRUST, user)
    keyboard, terminal = pty.openpty()
    try:
        os.write(keyboard, b"123456\n")
        _, said = await uncordon(kubeconfig, terminal if has_terminal else asyncio.subprocess.DEVNULL)
    finally:
        os.close(keyboard)
        os.close(terminal)
    if answer is None:
        assert "with a terminal as its input" in said
        return
    assert said.startswith("Your code: ")
    assert (tmp_path / "code").read_text().strip() == answer
    assert json.loads((tmp_path / "info").read_text())["spec"]["interactive"] == bool(answer)


def test_outside_a_pod_the_remedy_is_a_kubeconfig(monkeypatch):
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    with pytest.raises(InputError, match="pass --kubeconfig"):
        load_credentials(None)


@pytest.mark.parametrize(
    ("status", "runs"),
    [
        ({"token": "alice"}, 1),
        ({"token": "alice", "expirationTimestamp": "2001-01-01T00:00:00Z"}, 2),
        ({"clientCertificateData": CERTIFICATE.decode(), "clientKeyData": KEY.decode()}, 1),
    ],
)
async def test_an_exec_plugin_runs_until_its_answer_expires(connect, plugin, tmp_path, status, runs):
    (tmp_path / "answer").write_text(json.dumps({"status": status}))
    async with connect(user=plugin('echo "$KUBERNETES_EXEC_INFO" >> runs; cat answer')) as client:
        assert [await user_of(client), await user_of(client)] == ["alice", "alice"]
    requests = [json.loads(line) for line in (tmp_path / "runs").read_text().splitlines()]
    assert [request["spec"] for request in requests] == [{"interactive": False}] * runs


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("echo log in first >&2; exit 3", "ended with status 3"),
        ("echo hello", "did not print an ExecCredential"),
        ("""echo '{"status": {}}'""", "neither a token"),
    ],
)
async def test_a_failing_exec_plugin_is_explained(connect, plugin, script, message):
    async with connect(user=plugin(script)) as client:
        with pytest.raises(ApiError, match=message):
            await user_of(client)


@pytest.mark.parametrize(
    ("cluster", "user", "message"),
    [
        ({"server": "ftp://x"}, {}, "not a URL"),
        ({"server": "https://x:port"}, {}, "not a URL"),
        ({"proxy-url": "ftp://x"}, {}, "proxy-url is not a proxy's URL"),
        ({"server": 5}, {}, r"\$.server"),
        ({"certificate-authority": "missing"}, {}, "cannot read .*missing"),
        ({"certificate-authority-data": "!"}, {}, "not base64"),
        ({"certificate-authority-data": data(b"text")}, {}, "not a PEM certificate"),
        (TRUST | {"insecure-skip-tls-verify": True}, {}, "remove one"),
        (TRUST, {"client-certificate-data": data(CERTIFICATE)}, "matching PEM pair"),
        (TRUST, {"token": "two\nlines"}, "one line"),
        (TRUST, {"as": "admin"}, "`as` is not supported"),
    ],
)
def test_a_bad_cluster_or_user_is_explained(tmp_path, cluster, user, message):
    path = write_kubeconfig(tmp_path / "config", {"server": "https://127.0.0.1:1"} | cluster, user)
    with pytest.raises(InputError, match=message) as caught:
        load_credentials(path)
    assert str(path) in str(caught.value)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (None, "cannot read it"),
        ("", "use-context"),
        ("current-context: gone", "no context named 'gone'"),
        ("a: b\ntoken: s3cret: x", "see line 2$"),
    ],
)
def test_a_bad_file_is_explained(tmp_path, text, message):
    if text is not None:
        (tmp_path / "config").write_text(text)
    with pytest.raises(InputError, match=message):
        load_credentials(tmp_path / "config")


def test_kubeconfigs_merge_as_for_kubectl(tmp_path):
    (tmp_path / "b").mkdir()
    first = write_kubeconfig(tmp_path / "a", {"server": "https://first"})
    second = tmp_path / "b/config"
    contexts = [{"name": "other", "context": {"cluster": "c", "user": "me"}}]
    clusters = [{"name": "c", "cluster": {"server": "https://second"}}]
    users = [{"name": "me", "user": {"tokenFile": "token"}}]
    second.write_text(json.dumps({"contexts": contexts, "clusters": clusters, "users": users}))
    cluster, user = read_kubeconfigs([first, second], "other")
    assert (cluster.server, user.token_file) == ("https://first", str(tmp_path / "b/token"))


def test_a_kubeconfig_in_json_may_not_repeat_a_key_either(tmp_path):
    path = write_kubeconfig(tmp_path / "config", {"server": "https://one.test"})
    assert load_credentials(path).server == "https://one.test"
    path.write_text(path.read_text().replace('"server"', '"server": "https://other.test", "server"'))
    with pytest.raises(InputError, match="not valid YAML"):
        load_credentials(path)
