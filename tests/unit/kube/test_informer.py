import asyncio
import json
from types import SimpleNamespace

import pytest
from aiohttp import web
from structlog.testing import capture_logs

from pinfold.kube import answers
from pinfold.kube import client as client_module
from pinfold.kube.client import Client
from pinfold.kube.credentials import Credentials
from pinfold.kube.informer import Informer
from testing.stub_api import SLICES, StubApi, failure, serve_http
from testing.waiting import running, until


def item(name, version, **fields):
    return {"metadata": {"name": name, "resourceVersion": version}, **fields}


def listing(version, *items):
    return web.json_response({"metadata": {"resourceVersion": version}, "items": list(items)})


def events(*pairs):
    return web.Response(text="".join(json.dumps({"type": kind, "object": it}) + "\n" for kind, it in pairs))


class Script:
    """A server whose every answer the test gives."""

    def __init__(self):
        self._requests = asyncio.Queue()

    async def handle(self, request):
        answer = asyncio.get_running_loop().create_future()
        self._requests.put_nowait((dict(request.query), answer))
        return await answer

    async def expect(self, version):
        """Wait for a watch from `version`, or with None for a list."""
        query, self._answer = await asyncio.wait_for(self._requests.get(), 10)
        self.query = query
        assert query.get("resourceVersion") == version
        assert query["fieldSelector"] == "a=b"
        assert query.get("watch") == query.get("allowWatchBookmarks") == (version and "true")

    async def answer(self, response, *, then):
        self._answer.set_result(response)
        await self.expect(then)


@pytest.fixture(autouse=True)
def _short_pauses(monkeypatch):
    monkeypatch.setattr("pinfold.kube.informer.FIRST_PAUSE", 0.001)


@pytest.fixture
def server():
    return Script()


@pytest.fixture
async def informer(server):
    async with serve_http(server.handle) as url, Client(Credentials(url)) as client:
        informer = Informer(client, "/things", {"fieldSelector": "a=b"})
        async with running(informer.run()):
            await server.expect(None)
            yield informer


async def test_a_wipe_of_the_slices_is_seen():
    async with StubApi() as api, Client(Credentials(api.url)) as client:
        api.put(f"{SLICES}/old", {})
        informer = Informer(client, SLICES, {})
        async with running(informer.run()):
            await informer.synced.wait()
            assert list(informer.objects) == ["old"]
            informer.changed.clear()
            api.remove(f"{SLICES}/old")
            await informer.changed.wait()
            assert informer.objects == {}


async def test_a_watch_resumes_from_the_last_event_or_bookmark(server, informer):
    assert informer.problem
    assert not informer.synced.is_set()
    await server.answer(listing("1", item("a", "1"), item("b", "1")), then="1")
    large = item("c", "4", data="x" * 1_000_000)
    changes = ("MODIFIED", item("a", "2")), ("DELETED", item("b", "3")), ("ADDED", large)
    await server.answer(events(*changes), then="4")
    assert informer.objects == {"a": item("a", "2"), "c": large}
    informer.changed.clear()
    await server.answer(events(("BOOKMARK", {"metadata": {"resourceVersion": "9"}})), then="9")
    assert not informer.changed.is_set()
    assert informer.problem is None


@pytest.mark.parametrize("expiry", [lambda: events(("ERROR", {"code": 410})), lambda: failure(410, "old")])
async def test_an_expired_watch_lists_again_and_sees_what_was_deleted(server, informer, expiry):
    await server.answer(listing("1", item("a", "1")), then="1")
    await server.answer(expiry(), then=None)
    assert informer.problem is None
    informer.changed.clear()
    await server.answer(listing("8", item("b", "8")), then="8")
    assert list(informer.objects) == ["b"]
    assert informer.changed.is_set()


@pytest.mark.parametrize("status", [401, 403, 404, 500, 503])
async def test_a_refused_watch_is_reported_and_resumed_from_its_version(server, informer, status):
    await server.answer(listing("1", item("a", "1")), then="1")
    for _ in range(3):
        await server.answer(failure(status, "cannot watch"), then="1")
    assert "cannot watch" in informer.problem
    assert list(informer.objects) == ["a"]
    await server.answer(events(("DELETED", item("a", "2"))), then="2")
    assert (informer.objects, informer.problem) == ({}, None)


@pytest.mark.parametrize(
    ("trouble", "problem"),
    [
        (lambda: events(("ERROR", {"code": 500, "message": "cannot decode"})), "cannot decode"),
        (lambda: web.Response(text="not json\n"), "unreadable"),
        (lambda: events(("ADDED", {})), "KeyError"),
    ],
)
async def test_only_a_list_gets_past_a_bad_event_that_comes_again(server, informer, trouble, problem):
    await server.answer(listing("1", item("a", "1")), then="1")
    with capture_logs():
        await server.answer(trouble(), then="1")
        await server.answer(trouble(), then=None)
    assert problem in informer.problem
    assert list(informer.objects) == ["a"]
    await server.answer(listing("2"), then="2")
    assert (informer.objects, informer.problem) == ({}, None)


@pytest.mark.parametrize(
    ("busy", "seconds"),
    [
        (lambda: failure(429, "busy", {"Retry-After": "90"}), 90),
        (lambda: events(("ERROR", {"code": 429, "details": {"retryAfterSeconds": 20}})), 20),
    ],
)
async def test_a_busy_server_is_left_alone_for_as_long_as_it_asks(
    server, informer, monkeypatch, busy, seconds
):
    async def sleep(seconds):
        pauses.append(seconds)

    pauses = []
    monkeypatch.setattr("pinfold.kube.informer.asyncio", SimpleNamespace(sleep=sleep))
    await server.answer(listing("1"), then="1")
    for _ in range(2):
        await server.answer(busy(), then="1")
    assert [int(pause) for pause in pauses] == [seconds] * 2


@pytest.mark.parametrize(("version", "then"), [("12", "10"), ("10", "10"), ("9", None)])
async def test_a_server_that_was_away_is_listed_only_if_it_went_back_in_time(server, informer, version, then):
    await server.answer(listing("10", item("a", "10")), then="10")
    await server.answer(failure(502, "no upstream"), then=None)
    assert server.query["limit"] == "1"
    await server.answer(listing(version), then=then)
    assert "limit" not in server.query
    assert list(informer.objects) == ["a"]


async def test_a_version_from_the_future_lists_again(server, informer):
    await server.answer(listing("10"), then="10")
    await server.answer(failure(504, "Timeout: Too large resource version: 10, current: 9"), then=None)


async def test_a_quiet_watch_is_healthy_and_a_dead_server_is_noticed(monkeypatch):
    monkeypatch.setattr("pinfold.kube.informer.IDLE_TIMEOUT", 0.05)
    async with StubApi() as api, Client(Credentials(api.url)) as client:
        informer, told = Informer(client, SLICES), []
        api.put(f"{SLICES}/a", {})
        informer.listen(told.append)
        with capture_logs() as logs:
            async with running(informer.run()):
                await until(lambda: len(api.requests) >= 5)
                assert (told, informer.problem, logs) == (["a"], None, [])
                monkeypatch.setattr(client_module, "REQUEST_TIMEOUT", 0.2)
                api.stalled[SLICES] = asyncio.Event()
                await until(lambda: "did not answer in time" in (informer.problem or ""))
                api.stalled.pop(SLICES).set()
                await until(lambda: not informer.problem)


async def test_pauses_grow_to_a_limit_with_jitter(monkeypatch):
    pauses = []

    async def sleep(seconds):
        pauses.append(seconds)
        await asyncio.sleep(0 if len(pauses) < 8 else 60)

    async def refuse(_):
        return failure(503, "starting")

    monkeypatch.setattr("pinfold.kube.informer.asyncio", SimpleNamespace(Event=asyncio.Event, sleep=sleep))
    monkeypatch.setattr("pinfold.kube.informer.FIRST_PAUSE", 1)
    async with (
        serve_http(refuse) as url,
        Client(Credentials(url)) as client,
        running(Informer(client, "/things").run()),
    ):
        await until(lambda: len(pauses) == 8)
    limits = [1, 2, 4, 8, 10, 10, 10, 10]
    assert all(limit / 2 <= pause <= limit for pause, limit in zip(pauses, limits, strict=True))
    assert len(set(pauses[4:])) > 1


def test_lines_are_split_wherever_chunks_end(monkeypatch):
    splitter = answers.LineSplitter()
    assert [splitter.feed(chunk) for chunk in (b"a", b"b\n\nc\nd", b"\n")] == [[], [b"ab", b"c"], [b"d"]]
    monkeypatch.setattr(answers, "MAX_LINE", 3)
    with pytest.raises(ValueError, match="longer"):
        splitter.feed(b"long")


@pytest.mark.parametrize(
    ("stream", "is_cut_short"),
    [((10,), True), ((100, 100), True), ((150,), False), ((100, 150), False), ((100, 100, 100), False)],
)
async def test_only_a_watch_that_ends_before_its_time_begins_an_epoch(stream, is_cut_short):
    """`stream` has the seconds to each bookmark, and then to the end. The watch asks for 300."""
    now, reopened = [0.0], asyncio.Event()

    async def get(*_):
        return {"metadata": {"resourceVersion": "1"}}

    async def watch(*_, opened, **__):
        opened()
        if now[0]:
            reopened.set()
            await asyncio.Event().wait()
        for seconds in stream[:-1]:
            now[0] += seconds
            yield {"type": "BOOKMARK", "object": item("", "2")}
        now[0] += stream[-1]

    clock = SimpleNamespace(monotonic=lambda: now[0])
    informer = Informer(SimpleNamespace(get=get, stream=watch, clock=clock, random=lambda: 0), "/things")
    async with running(informer.run()):
        await until(reopened.is_set)
        assert (informer.epoch, informer.resumed.is_set()) == (1 + is_cut_short, is_cut_short)


async def test_an_optional_api_that_is_turned_on_later_is_listed():
    async with StubApi() as api, Client(Credentials(api.url)) as client:
        api.refused[SLICES] = 404
        informer = Informer(client, SLICES, optional=True)
        async with running(informer.run()):
            await until(lambda: informer.absence)
            api.put(f"{SLICES}/new", {})
            api.refused.clear()
            await until(lambda: "new" in informer.objects)
            assert informer.absence is None
