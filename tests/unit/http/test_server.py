import asyncio
import contextlib
import socket

import pytest
from structlog.testing import capture_logs

from pinfold.http import server
from pinfold.http.server import Reply, serving

LARGE = bytes(8 << 20)


async def answer(path, headers):
    if path == "/fault":
        raise KeyError(path)
    await asyncio.sleep(0.01)
    return Reply(200, LARGE if path == "/large" else f"{path} {headers.get('token')}".encode())


@pytest.fixture
def port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


async def ask(port, *pieces, half_close=False):
    """The status and the body."""
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    with contextlib.closing(writer):
        for piece in pieces:
            writer.write(piece)
            await asyncio.sleep(0.005)
        if half_close:
            writer.write_eof()
        head, _, body = (await reader.read()).partition(b"\r\n\r\n")
    return int(head.split()[1]), body


@pytest.mark.parametrize(
    ("pieces", "status", "body"),
    [
        ([b"GET /a%20b?verbose HTTP/1.1\r\nToKen: x\r\n\r\n"], 200, b"/a b x"),
        ([b"GET /", b"a HTTP/1.0\r\nTok", b"en: x", b"y\r\n\r\n"], 200, b"/a xy"),
        ([b"GET /a HTTP/1.1\r\nConnection: Upgrade\r\nUpgrade: h2c\r\n\r\n"], 200, b"/a None"),
        ([b"GET /a HTTP/1.1\r\n\r\nPOST /b HTTP/1.1\r\nToken: x\r\n\r\n"], 200, b"/a None"),
        ([b"HEAD /a HTTP/1.1\r\n\r\n"], 200, b""),
        ([b"POST /a HTTP/1.1\r\nContent-Length: 1\r\n\r\nx"], 405, b""),
        ([b"\x16\x03\x01"], 400, b""),
        ([b"GET /a HTTP/1.1\r\nLong: ".ljust(server.MAX_REQUEST_BYTES, b"x")], 431, b""),
    ],
)
async def test_a_request_gets_its_page_or_the_reason_why_not(port, pieces, status, body):
    async with serving(answer, "127.0.0.1", port):
        assert await ask(port, *pieces) == (status, body)


async def test_a_caller_that_has_closed_its_half_gets_a_large_page_whole(port, caplog):
    async with serving(answer, "127.0.0.1", port):
        assert await ask(port, b"GET /large HTTP/1.1\r\n\r\n", half_close=True) == (200, LARGE)
    assert not caplog.records


async def test_a_fault_in_one_page_is_logged_and_harms_no_other(port):
    async with serving(answer, "127.0.0.1", port):
        with capture_logs() as logs:
            assert (await ask(port, b"GET /fault HTTP/1.1\r\n\r\n"))[0] == 500
        assert [entry["path"] for entry in logs] == ["/fault"]
        assert (await ask(port, b"GET /a HTTP/1.1\r\n\r\n"))[0] == 200


async def test_silent_callers_keep_no_probe_out_and_do_not_outlast_the_server(port, monkeypatch):
    monkeypatch.setattr(server, "MAX_CALLERS", 2)
    with contextlib.ExitStack() as stack:
        async with serving(answer, "127.0.0.1", port):
            silent = [await asyncio.open_connection("127.0.0.1", port) for _ in range(2)]
            for _, writer in silent:
                stack.callback(writer.close)
            assert (await ask(port, b"GET /a HTTP/1.1\r\n\r\n"))[0] == 200
            assert await silent[0][0].read() == b""
            assert not silent[1][0].at_eof()
        assert await silent[1][0].read() == b""
    async with serving(answer, "127.0.0.1", port):  # As the next agent does.
        assert (await ask(port, b"GET /a HTTP/1.1\r\n\r\n"))[0] == 200


async def test_a_silent_caller_is_let_go(port, monkeypatch):
    monkeypatch.setattr(server, "CALLER_SECONDS", 0.01)
    async with serving(answer, "127.0.0.1", port):
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        with contextlib.closing(writer):
            assert await reader.read() == b""
