"""A gate that is turned on under a running agent, and what the agent asks to find that out."""

import asyncio
from types import SimpleNamespace

import pytest

from pinfold.environment import Environment
from pinfold.kube.client import Client
from pinfold.kube.credentials import Credentials
from testing.agent_rig import write_host
from testing.patches import matches_of
from testing.resource_runner import cpu_runner
from testing.stub_api import SLICES, StubApi
from testing.values import EIGHT_CPUS
from testing.waiting import running, until

DRY_RUN = ("POST", SLICES)
WINDOW = 1.0


class GatedApi(StubApi):
    has_gate = False

    def _create(self, collection, body, *, dry_run):
        return super()._create(collection, self._kept(body), dry_run=dry_run)

    def put(self, path, item):
        return super().put(path, self._kept(item))

    def _kept(self, item):
        for device in () if self.has_gate else item.get("spec", {}).get("devices", ()):
            device.pop("allowMultipleAllocations", None)
        return item

    def is_shareable(self):
        return "allowMultipleAllocations" in self.items(SLICES)[0]["spec"]["devices"][0]


class HangingUpClient(Client):
    """Its watches end with no error when `hang_up` is set, as those of a server that shuts down in order."""

    def __init__(self, credentials):
        super().__init__(credentials)
        self.hang_up = asyncio.Event()

    async def stream(self, *args, **options):
        events = super().stream(*args, **options)
        ending = asyncio.ensure_future(self.hang_up.wait())
        try:
            while True:
                event = asyncio.ensure_future(anext(events))
                await asyncio.wait([event, ending], return_when=asyncio.FIRST_COMPLETED)
                if ending.done():
                    self.hang_up.clear()
                    return
                yield event.result()
        finally:
            for task in (event, ending):
                task.cancel()
            await asyncio.gather(event, ending, return_exceptions=True)
            await events.aclose()


@pytest.fixture
async def node(tmp_path, monkeypatch):
    for name, seconds in (("FIRST_LOOK", 0.02), ("LONGEST_LOOK", 0.1), ("ROLLOUT", WINDOW)):
        monkeypatch.setattr(f"pinfold.agent.publisher._{name}_SECONDS", seconds)
    write_host(tmp_path, EIGHT_CPUS)
    async with GatedApi() as api, HangingUpClient(Credentials(api.url)) as client:
        runner, _ = cpu_runner(tmp_path, Environment(client=client, boot_id="boot"))
        patched, publisher = runner.driver.patched, runner.driver.publisher
        patched.set_matches(patched.unpatched(), matches_of(patched.unpatched(), ()), 16)
        async with running(patched.run()), running(publisher.run()):
            await until(lambda: publisher.is_current and not publisher.problem)
            assert not api.is_shareable()
            api.requests.clear()
            yield SimpleNamespace(api=api, hang_up=client.hang_up.set, publisher=publisher)


async def test_the_only_server_comes_back_with_the_gate(node):
    node.api.is_down = True
    node.api.end_watches()
    await until(lambda: node.publisher.problem)
    node.api.is_down, node.api.has_gate = False, True
    await until(node.api.is_shareable)


async def test_the_gate_comes_some_time_after_our_server_of_several_has_hung_up(node):
    node.hang_up()
    await until(lambda: node.api.requests.count(DRY_RUN) >= 2)
    node.api.has_gate = True
    await until(node.api.is_shareable)


async def test_a_server_that_is_not_upgraded_yet_does_not_take_the_gate_back(node):
    node.api.has_gate = True
    node.hang_up()
    await until(lambda: node.api.is_shareable() and node.publisher.is_current)
    node.api.has_gate = False
    node.api.requests.clear()
    node.hang_up()
    await until(lambda: node.api.requests)
    await asyncio.sleep(0.3)
    assert node.api.is_shareable()
    assert set(node.api.requests) == {("GET", SLICES)}


async def test_it_asks_only_for_a_while_after_a_restart_and_stores_nothing(node):
    await asyncio.sleep(0.2)
    assert DRY_RUN not in node.api.requests
    stored = node.api.items(SLICES)
    node.hang_up()
    await until(lambda: DRY_RUN in node.api.requests)
    await asyncio.sleep(WINDOW + 0.3)
    node.api.requests.clear()
    await asyncio.sleep(0.3)
    assert (node.api.requests, node.api.items(SLICES)) == ([], stored)
