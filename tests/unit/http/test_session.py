"""The HTTP client against a server that sends whatever bytes a test likes."""

import asyncio
import contextlib
import gzip
import ssl
from types import SimpleNamespace

import pytest
import trustme
from yarl import URL

from pinfold.http import session as session_module
from pinfold.http.exchange import HttpError
from pinfold.http.session import Session
from testing.waiting import until

AUTHORITY = trustme.CA()
OK = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"
CHUNKED = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"
HANG_UP, SILENCE = "hang up", "silence"


def trusting():
    AUTHORITY.configure_trust(tls := ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT))
    return tls


@pytest.fixture(params=["http", "https"])
async def site(request):
    """Each request gets the next of `answers`: pieces to send, one at a time."""

    async def serve(reader, writer):
        site.writers.append(writer)
        with contextlib.closing(writer), contextlib.suppress(OSError, asyncio.IncompleteReadError):
            while True:
                site.heads.append((await reader.readuntil(b"\r\n\r\n")).decode())
                for piece in site.answers.pop(0):
                    if piece == HANG_UP:
                        return
                    if piece != SILENCE:
                        writer.write(piece)
                        await writer.drain()
                        await asyncio.sleep(0)

    async def get(path="/", method="GET", **options):
        async with await site.open(path, method, **options) as response:
            return await response.read()

    def open_(path="/", method="GET", **options):
        return site.session.request(method, path, **{"headers": {}, "tls": site.tls} | options)

    own = None
    if request.param == "https":
        AUTHORITY.issue_cert("127.0.0.1").configure_cert(own := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER))
    async with await asyncio.start_server(serve, "127.0.0.1", 0, ssl=own) as server:
        address = f"127.0.0.1:{server.sockets[0].getsockname()[1]}"
        site = SimpleNamespace(answers=[], heads=[], writers=[], get=get, open=open_, address=address)
        site.url, site.tls = f"{request.param}://{address}", own and trusting()
        site.session = Session(site.url)
        yield site
        site.session.close()
        await until(lambda: all(writer.is_closing() for writer in site.writers))


@pytest.mark.parametrize(
    "answer",
    [
        [OK],
        [bytes([byte]) for byte in OK],
        [CHUNKED, b"1\r\no\r\n1\r\nk\r\n0\r\nTrailer: x\r\n\r\n"],
        [b"HTTP/1.1 103 Early Hints\r\nContent-Encoding: gzip\r\n\r\n", OK],
        [b"HTTP/1.1 200 OK\r\nContent-Encoding: gzip\r\nContent-Length: 22\r\n\r\n", gzip.compress(b"ok")],
    ],
)
async def test_a_body_is_read_however_it_is_framed_and_the_connection_is_used_again(site, answer):
    site.answers += [answer, [OK]]
    assert [await site.get(), await site.get(), len(site.writers)] == [b"ok", b"ok", 1]


@pytest.mark.parametrize(
    "answer",
    [
        [b"HTTP/1.0 200 OK\r\n\r\nok", HANG_UP],
        [OK.replace(b"OK\r\n", b"OK\r\nConnection: close\r\n")],
        [OK + OK.replace(b"ok", b"no")],
        [OK + b"HTTP/1.1 408 Request Timeout\r\n"],
        [OK + b"more"],
    ],
)
async def test_a_connection_that_cannot_be_trusted_carries_no_second_request(site, answer):
    site.answers += [answer, [OK]]
    assert [await site.get(), await site.get(method="POST"), len(site.writers)] == [b"ok", b"ok", 2]


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        ([OK[:-1], HANG_UP], "closed"),
        ([OK[:20], HANG_UP], "closed"),
        ([CHUNKED, b"2\r\nok\r\n", HANG_UP], "closed"),
        ([CHUNKED, b"zz\r\n"], "not HTTP"),
        ([b"SSH-2.0-OpenSSH\r\n"], "not HTTP"),
        ([b"HTTP/1.1 200 OK\r\nEndless: " + b"x" * 70_000], "head is longer"),
        ([OK.replace(b"OK\r\n", b"OK\r\nContent-Encoding: gzip\r\n")], "gzip"),
    ],
)
async def test_a_broken_answer_is_an_error_and_never_a_short_body(site, answer, cause):
    site.answers += [answer, [OK]]
    with pytest.raises(OSError, match=cause):
        await site.get()
    assert await site.get() == b"ok"


@pytest.mark.parametrize("begun", [SILENCE, OK[:-1]])
async def test_a_request_that_is_given_up_frees_its_place_and_its_answer_goes_to_nobody(
    site, monkeypatch, begun
):
    monkeypatch.setattr(session_module, "MAX_CONNECTIONS", 1)
    site.session = Session(site.url)
    site.answers += [[begun], [OK]]
    first, second = asyncio.create_task(site.get("/1")), asyncio.create_task(site.get("/2"))
    await until(lambda: site.heads)
    await asyncio.sleep(0.05)
    assert len(site.writers) == 1
    first.cancel()
    assert (await second, len(site.writers)) == (b"ok", 2)
    await until(site.writers[0].is_closing)


async def test_a_server_that_cannot_be_reached_uses_up_no_place(site, monkeypatch):
    async def refuse(*_):
        raise ConnectionRefusedError

    monkeypatch.setattr(session_module, "MAX_CONNECTIONS", 1)
    site.session = Session(site.url)
    with monkeypatch.context() as patch:
        patch.setattr(session_module, "dial", refuse)
        with pytest.raises(ConnectionRefusedError):
            await site.get()
    site.answers.append([OK])
    assert await site.get() == b"ok"


async def test_a_slow_reader_holds_the_server_back_and_loses_nothing(site):
    size = 32 << 20
    site.answers += [[b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % size, bytes(size)], [OK]]
    async with await site.open() as response:
        await asyncio.sleep(0.2)
        assert 0 < len(first := await response.chunk()) < 1 << 20
        assert len(first + await response.read()) == size
    assert [await site.get(), len(site.writers)] == [b"ok", 1]


async def test_an_idle_connection_is_closed(site, monkeypatch):
    monkeypatch.setattr(session_module, "IDLE_SECONDS", 0.01)
    site.answers += [[OK], [OK]]
    await site.get()
    await until(site.writers[0].is_closing)
    assert await site.get(method="POST") == b"ok"


async def test_what_an_idle_connection_says_is_no_answer(site):
    site.answers += [[OK], [OK]]
    await site.get()
    site.writers[0].write(OK.replace(b"ok", b"no"))
    await until(site.writers[0].is_closing)
    assert await site.get(method="POST") == b"ok"


@pytest.mark.parametrize("site", ["https"], indirect=True)
async def test_a_rotated_certificate_gets_a_new_connection(site):
    site.answers += [[OK], [OK]]
    await site.get()
    await site.get(tls=trusting())
    assert len(site.writers) == 2
    await until(site.writers[0].is_closing)


async def test_users_text_stays_within_its_part_of_the_request(site):
    site.session = Session(site.url.replace("//", "//me:s3cret@") + "/clusters/a")
    site.answers.append([OK])
    await site.get("/a b\r\n/é?#/%2F", params={"x": "a=b&c\n"})
    first, *headers = site.heads[0].splitlines()
    assert first == "GET /clusters/a/a%20b%0D%0A/%C3%A9%3F%23/%2F?x=a%3Db%26c%0A HTTP/1.1"
    assert {f"Host: {site.address}", "Authorization: Basic bWU6czNjcmV0"} <= set(headers)
    with pytest.raises(HttpError, match="not one line"):
        await site.get(headers={"Token": "a\r\nOther: b"})


@pytest.mark.parametrize("site", ["http"], indirect=True)
async def test_a_proxy_gets_a_plain_request_whole(site):
    site.session = Session("http://api.test:8080", URL(f"http://me:s3cret@{site.address}"))
    site.answers.append([OK])
    await site.get("/x")
    first, *headers = site.heads[0].splitlines()
    assert first == "GET http://api.test:8080/x HTTP/1.1"
    assert "Proxy-Authorization: Basic bWU6czNjcmV0" in headers
