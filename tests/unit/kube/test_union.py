"""An object that is edited from one watch to another, on a server whose watches lag at will."""

import asyncio
import random
from itertools import pairwise
from types import SimpleNamespace

import pytest
from structlog.testing import capture_logs

from pinfold.kube.client import ApiError
from pinfold.kube.union import UnionInformer
from testing.waiting import running, until

OURS = ("n", "all")
SELECTORS = [f"place={place}" for place in OURS]


class Server:
    """Stands in for the client too, so that a test decides what comes first."""

    def __init__(self, dice=None):
        self.states = [{}]  # By version.
        self.lagging = set()  # The selectors whose watches tell nothing for now.
        self.is_outdated = False  # It knows no selector.
        self.list_status = 200  # None: a list waits.
        self.hindered_lists = 0
        self.watches = []  # The selectors of the open ones.
        self.lists = []
        self.sent = set()  # The names of all that went out.
        self.on_list = lambda: None
        self.clock, self.random = SimpleNamespace(monotonic=lambda: 0), lambda: 0
        self._dice = dice
        self._era = 0
        self._oldest = 0

    def put(self, name, place):
        item = {"metadata": {"name": name, "resourceVersion": str(len(self.states))}, "place": place}
        self.states.append(self.states[-1] | {name: item})

    def remove(self, name):
        self.states.append({key: item for key, item in self.states[-1].items() if key != name})

    def end_watches(self, *, compact=False):
        self._era += 1
        if compact:
            self._oldest = len(self.states) - 1

    def selected(self, version, *selectors):
        items = self.states[version].items()
        return {
            key: item for key, item in items if None in selectors or f"place={item['place']}" in selectors
        }

    async def dawdle(self):
        for _ in range(self._dice.choice((0, 1, 5, 40)) if self._dice else 1):
            await asyncio.sleep(0)

    def _admit(self, params):
        if self.is_outdated and "fieldSelector" in params:
            raise ApiError(400, "field label not supported: place")
        version = int(params.get("resourceVersion", len(self.states) - 1))
        if version < self._oldest:
            raise ApiError(410, "too old resource version")
        return params.get("fieldSelector"), version

    async def get(self, _, params):
        await self.dawdle()
        self.hindered_lists += self.list_status != 200
        if self.list_status is None:
            await until(lambda: self.list_status is not None)
        if self.list_status != 200:
            raise ApiError(self.list_status, "no list for now")
        selector, version = self._admit(params)
        if params.get("resourceVersionMatch") != "Exact":
            version = len(self.states) - 1
        items = self.selected(version, selector)
        self.lists.append(selector)
        self.sent |= items.keys()
        self.on_list()
        await self.dawdle()
        return {"metadata": {"resourceVersion": str(version)}, "items": list(items.values())}

    async def stream(self, _, params, *, opened, **__):
        (selector, version), era = self._admit(params), self._era
        opened()
        self.watches.append(selector)
        try:
            while era == self._era:
                await asyncio.sleep(0)
                if selector not in self.lagging and version < len(self.states) - 1:
                    await self.dawdle()
                    version += 1
                    if event := self._event(selector, version):
                        yield event
        finally:
            self.watches.remove(selector)

    def _event(self, selector, version):
        old, new = self.selected(version - 1, selector), self.selected(version, selector)
        for name in old | new:
            if old.get(name) != new.get(name):
                self.sent.add(name)
                kind = "DELETED" if name not in new else "MODIFIED" if name in old else "ADDED"
                metadata = {"name": name, "resourceVersion": str(version)}
                return {"type": kind, "object": (new.get(name) or old[name]) | {"metadata": metadata}}
        if self._dice and self._dice.random() < 0.2:
            return {"type": "BOOKMARK", "object": {"metadata": {"resourceVersion": str(version)}}}
        return None


@pytest.fixture(autouse=True)
def _no_pauses(monkeypatch):
    monkeypatch.setattr("pinfold.kube.informer.FIRST_PAUSE", 0)
    monkeypatch.setattr("pinfold.kube.union.FIRST_PAUSE", 0)


def follow(server):
    """Gives an informer, and a list of every state that it has shown."""
    informer, shown = UnionInformer(server, "/things", SELECTORS), []
    informer.listen(lambda _: shown.append(places(informer.objects)))
    return informer, shown


def places(objects):
    return {name: item["place"] for name, item in objects.items()}


async def test_what_belongs_to_others_costs_nothing_and_a_new_object_costs_no_list():
    server = Server()
    server.put("old", "other")
    informer, _ = follow(server)
    async with running(informer.run()):
        await until(lambda: server.watches == SELECTORS)
        server.put("new", "other")
        server.put("new", "third")
        server.remove("old")
        server.put("own", "n")
        server.put("everyone", "all")
        await until(lambda: len(informer.objects) == 2)
    assert (server.sent, server.lists) == ({"own", "everyone"}, SELECTORS)


@pytest.mark.parametrize("late", OURS)
@pytest.mark.parametrize(("first", "then"), [OURS, OURS[::-1]])
async def test_an_edit_from_one_watch_to_another_is_one_change(first, then, late):
    server = Server()
    server.put("drain", first)
    informer, shown = follow(server)
    async with running(informer.run()):
        await until(lambda: server.watches)
        server.lagging.add(f"place={late}")
        server.put("drain", then)
        await until(lambda: len(shown) > 1)
        server.lagging.clear()
        server.put("drain", "other")
        await until(lambda: not informer.objects)
    assert shown == [{"drain": first}, {"drain": then}, {}]


async def test_a_successor_shows_no_later_than_the_end_of_what_it_replaces():
    server = Server()
    server.put("old", "n")
    informer, shown = follow(server)
    async with running(informer.run()):
        await until(lambda: server.watches)
        server.lagging.add("place=all")
        server.put("new", "all")
        server.remove("old")
        await until(lambda: "old" not in informer.objects)
    assert shown[-1] == {"new": "all"}
    assert all(shown)


async def test_an_edit_between_the_first_lists_is_not_missed():
    server = Server()
    server.put("drain", "all")
    server.on_list = lambda: len(server.lists) == 1 and server.put("drain", "n")
    informer, shown = follow(server)
    async with running(informer.run()):
        await until(informer.synced.is_set)
        assert shown[0] == {"drain": "all"}
        await until(lambda: shown[-1] == {"drain": "n"})


@pytest.mark.parametrize("status", [0, 403, 404, 429, 500])
async def test_nothing_goes_until_the_other_parts_can_be_read(status):
    server = Server()
    server.put("drain", "n")
    informer, shown = follow(server)
    async with running(informer.run()):
        await until(lambda: server.watches)
        server.lagging.add("place=all")
        server.list_status = status
        server.put("drain", "all")
        with capture_logs():
            await until(lambda: informer.problem == "no list for now")
        server.list_status = 200
        await until(lambda: len(shown) > 1 and not informer.problem)
    assert shown == [{"drain": "n"}, {"drain": "all"}]


@pytest.mark.parametrize("status", [None, 0, 429, 500])
async def test_a_new_object_does_not_wait_for_the_list_that_a_deletion_needs(status):
    server = Server()
    server.put("old", "all")
    informer, shown = follow(server)
    with capture_logs():
        async with running(informer.run()):
            await until(lambda: server.watches)
            server.list_status = status
            server.remove("old")
            await until(lambda: server.hindered_lists)
            server.put("drain", "n")
            await until(lambda: "drain" in informer.objects)
            server.list_status = 200
            await until(lambda: "old" not in informer.objects and not informer.problem)
    assert shown == [{"old": "all"}, {"old": "all", "drain": "n"}, {"drain": "n"}]


async def test_a_slow_list_does_not_take_a_new_object_back_to_an_earlier_edit():
    server = Server()
    server.put("old", "n")
    informer, shown = follow(server)
    async with running(informer.run()):
        await until(lambda: server.watches)
        server.lagging.add("place=all")
        server.list_status = None
        server.put("drain", "all")
        server.remove("old")
        await until(lambda: server.hindered_lists)
        server.put("drain", "n")
        await until(lambda: "drain" in informer.objects)
        server.list_status = 200
        await until(lambda: "old" not in informer.objects)
    assert shown == [{"old": "n"}, {"old": "n", "drain": "n"}, {"drain": "n"}]


@pytest.mark.parametrize("is_outdated", [True, False])
async def test_it_follows_the_whole_collection_for_just_as_long_as_the_selectors_are_refused(is_outdated):
    server = Server()
    server.put("drain", "n")
    server.put("theirs", "other")
    informer, shown = follow(server)
    server.is_outdated = is_outdated
    with capture_logs() as logs:
        async with running(informer.run()):
            for number in range(4):
                await until(lambda: server.watches == ([None] if server.is_outdated else SELECTORS))
                server.put(name := f"new-{number}", "all")
                await until(lambda name=name: name in informer.objects)
                assert ("theirs" in informer.objects, informer.problem) == (server.is_outdated, None)
                server.is_outdated ^= number < 3
                server.end_watches()
    assert all("drain" in state for state in shown)
    assert ["upgrade their CRD" in one["event"] for one in logs] == [True, True]


@pytest.mark.parametrize("seed", range(20))
async def test_whatever_lags_or_breaks_each_change_and_deletion_shows_a_state_that_the_server_had(seed):
    dice = random.Random(seed)
    server = Server(dice)
    informer, shown = UnionInformer(server, "/things", SELECTORS), [{}]
    informer.listen(lambda _: shown.append(dict(informer.objects)))
    async with running(informer.run()):
        for _ in range(150):
            if (chance := dice.random()) < 0.03:
                server.end_watches(compact=dice.random() < 0.5)
            elif chance < 0.25:
                server.remove(dice.choice("abc"))
            else:
                server.put(dice.choice("abc"), dice.choice((*OURS, "other")))
            await server.dawdle()
        server.put("last", "n")
        await until(lambda: informer.objects == server.selected(-1, *SELECTORS), 60)
    true, version = [server.selected(one, *SELECTORS) for one in range(len(server.states))], 0
    early = {}  # What has shown at once since the last change or deletion. Only that may be ahead.
    for before, after in pairwise(shown):
        if before.items() <= after.items():
            early |= {name: after[name] for name in after.keys() - before.keys()}
            continue
        replaced = (item for name, item in before.items() if after.get(name) != item)
        # Nor does it go back in time.
        first = max(version, *(int(item["metadata"]["resourceVersion"]) for item in replaced))
        version = next(
            number
            for number, state in enumerate(true[first:], first)
            if state.items() <= after.items() <= (early | state).items()
        )
        early = {}
    assert version
