import asyncio
import gc
import shutil
import socket
import tempfile
from contextlib import aclosing
from pathlib import Path

import grpc
import pytest
from h2.connection import H2Connection
from structlog.testing import capture_logs

from pinfold.kubelet import plugin as plugin_module
from pinfold.kubelet import service
from pinfold.kubelet.plugin import KubeletPlugin
from pinfold.model.claim import ClaimRef, PreparedDevice
from pinfold.model.device import DeviceHealth
from pinfold.model.errors import ClaimError, InputError, StopError
from testing.fake_kubelet import FakeKubelet, Prepared
from testing.waiting import running, until

A, B, C, D = (ClaimRef("default", name, f"uid-{name}") for name in "abcd")
DEVICES = [
    PreparedDevice("main", "n", "numa0", ("dra.k8s.io/cpu=a-0", "dra.k8s.io/cpu=a"), "share-1"),
    PreparedDevice("side", "n", "cpu3", ()),
]
WELL, ILL = [DeviceHealth("n", "numa0")], [DeviceHealth("n", "numa0", healthy=False, message="offline")]


class ScriptedDriver:
    def __init__(self):
        self.outcomes = {}  # By claim: devices, an error, or a function to await.
        self.health = asyncio.Queue()
        self.watchers = 0

    async def prepare(self, claim):
        outcome = self.outcomes.get(claim, [])
        if isinstance(outcome, Exception):
            raise outcome
        return await outcome() if callable(outcome) else outcome

    unprepare = prepare

    async def watch_health(self):
        self.watchers += 1
        try:
            yield WELL
            while not isinstance(news := await self.health.get(), Exception):
                yield news
            raise news
        finally:
            self.watchers -= 1


@pytest.fixture(autouse=True)
def _quick_checks(monkeypatch):
    monkeypatch.setattr(plugin_module, "CHECK_INTERVAL", 0.01)


@pytest.fixture
def root():
    with tempfile.TemporaryDirectory() as directory:
        yield Path(directory)


@pytest.fixture
def driver():
    return ScriptedDriver()


@pytest.fixture
def plugin(root, driver):
    return make_plugin(root, driver)


@pytest.fixture
async def kubelet(root, plugin):
    async with FakeKubelet(root) as kubelet, running(plugin.run()):
        yield kubelet


@pytest.fixture
async def registered(kubelet, plugin):
    await kubelet.register()
    await until(lambda: plugin.registered)
    return kubelet


def make_plugin(root, driver, kubelet_root=Path("/var/lib/kubelet")):
    return KubeletPlugin("dra.cpu", driver, kubelet_root=kubelet_root, local_kubelet_root=root)


def sockets(root):
    return sorted(path.name for path in root.rglob("*.sock"))


async def recreation_of(path):
    await until(path.exists)
    # A second link keeps the inode's number from being used again.
    old = path.with_suffix(".old")
    old.hardlink_to(path)
    await until(lambda: not path.samefile(old))
    old.unlink()


async def test_registration(kubelet, plugin):
    await until(kubelet.registration_socket.exists)
    await until(lambda: "not registered dra.cpu yet" in plugin.problem)
    info = await kubelet.register()
    assert (info.type, info.name) == ("DRAPlugin", "dra.cpu")
    assert info.endpoint == "/var/lib/kubelet/plugins/dra.cpu/dra.sock"
    assert set(info.versions) == {
        *("v1.DRAPlugin", "v1beta1.DRAPlugin", "v1.DRAResourceHealth", "v1alpha1.DRAResourceHealth")
    }
    await until(lambda: plugin.registered)
    assert plugin.problem is None


@pytest.mark.parametrize("authority", ["localhost", "/var/lib/x.sock", "%2Fvar%2Flib%2Fx.sock"])
async def test_any_authority_header_is_accepted(registered, authority):
    options = [("grpc.default_authority", authority)]
    async with grpc.aio.insecure_channel(f"unix:{registered.registration_socket}", options) as channel:
        assert b"dra.cpu" in await channel.unary_unary("/pluginregistration.Registration/GetInfo")(b"")


async def test_a_refusal_is_shown_and_registration_is_tried_again(kubelet, plugin, monkeypatch):
    await kubelet.register(refusal="endpoint already registered")
    assert not plugin.registered
    assert "endpoint already registered" in plugin.problem
    with monkeypatch.context() as patch:
        patch.setattr(plugin_module, "RETRY_AFTER_REFUSAL", 0)
        await recreation_of(kubelet.registration_socket)
    await kubelet.register()
    await until(lambda: plugin.registered)


async def test_registration_is_tried_again_after_silence(kubelet, plugin, monkeypatch):
    monkeypatch.setattr(plugin_module, "RETRY_AFTER_SILENCE", 0)
    await recreation_of(kubelet.registration_socket)
    assert not plugin.registered


async def test_a_kubelet_restart_shows_without_a_health_stream(registered, plugin):
    await registered.disconnect()
    await until(lambda: not plugin.registered)
    assert "went away" in plugin.problem
    await registered.register()
    await until(lambda: plugin.registered)


async def test_a_kubelet_that_only_redials_is_still_registered(registered, plugin):
    await registered.disconnect()
    await until(lambda: not plugin.registered)
    await registered.connect()
    await until(lambda: plugin.registered)
    assert plugin.problem is None


async def test_deleted_sockets_come_back(registered, plugin, root):
    shutil.rmtree(root / "plugins")
    registered.registration_socket.unlink()
    await until(lambda: len(sockets(root)) == 2)
    assert not plugin.registered
    assert await registered.unprepare(A) == {A.uid: ""}
    await registered.register()
    await until(lambda: plugin.registered)


async def test_stale_sockets_are_replaced_and_our_own_removed_at_exit(root, plugin):
    stale = root / "plugins/dra.cpu/dra.sock"
    stale.parent.mkdir(parents=True)
    with socket.socket(socket.AF_UNIX) as dead:
        dead.bind(str(stale))
    async with FakeKubelet(root) as kubelet, running(plugin.run()):
        await kubelet.register()
        assert await kubelet.prepare(A) == {A.uid: Prepared([])}
    assert sockets(root) == []
    assert not plugin.registered


async def test_a_plugin_that_is_run_again_registers_and_serves(root, plugin):
    async with FakeKubelet(root) as kubelet:
        for _ in range(2):
            async with running(plugin.run()):
                await kubelet.register()
                await until(lambda: plugin.registered)
                assert await kubelet.prepare(A) == {A.uid: Prepared([])}


async def test_a_successors_sockets_are_left_alone(root, plugin, driver):
    successor = make_plugin(root, driver)
    async with FakeKubelet(root) as kubelet, running(plugin.run()) as first:
        await kubelet.register()
        async with running(successor.run()):
            with pytest.raises(StopError, match="another process"):
                await asyncio.wait_for(first, 10)
            assert sockets(root) == ["dra.cpu-reg.sock", "dra.sock"]
            await kubelet.register()
            await until(lambda: successor.registered)


async def test_a_socket_path_that_is_too_long_is_explained(root, driver):
    for plugin in (make_plugin(root / ("x" * 80), driver), make_plugin(root, driver, Path("/" + "x" * 80))):
        with pytest.raises(InputError, match="allows 107"):
            await plugin.run()


async def test_a_directory_that_cannot_hold_sockets_is_explained(root, plugin):
    (root / "plugins_registry").touch()
    with pytest.raises(InputError, match="mounted writable"):
        await plugin.run()
    assert sockets(root) == []


@pytest.mark.parametrize("version", ["v1", "v1beta1"])
async def test_each_claim_gets_exactly_its_own_answer(registered, driver, version):
    bug = TimeoutError()
    driver.outcomes = {A: DEVICES, B: ClaimError("no such device"), C: bug}
    with capture_logs() as logs:
        prepared = await registered.prepare(A, B, C, D, A, version=version)
        errors = await registered.unprepare(A, B, C, version=version)
    assert prepared[A.uid] == Prepared(DEVICES)
    assert prepared[B.uid] == Prepared([], "no such device")
    assert prepared[D.uid] == Prepared([])
    assert (errors[A.uid], errors[B.uid]) == ("", "no such device")
    assert "TimeoutError" in prepared[C.uid].error
    assert "TimeoutError" in errors[C.uid]
    assert [entry["exc_info"] for entry in logs] == [bug, bug]


async def test_an_error_without_words_is_still_an_error(registered, driver):
    driver.outcomes = {A: ClaimError()}
    with capture_logs():
        assert (await registered.prepare(A))[A.uid].error


async def test_claims_of_one_call_run_concurrently(registered, driver):
    barrier = asyncio.Barrier(2)

    async def meet():
        await barrier.wait()
        return DEVICES

    driver.outcomes = {A: meet, B: meet}
    assert await registered.prepare(A, B) == {A.uid: Prepared(DEVICES), B.uid: Prepared(DEVICES)}


async def test_a_call_that_the_kubelet_gave_up_on_is_cancelled(registered, driver):
    steps = []

    async def hang():
        steps.append("waiting")
        try:
            await asyncio.Event().wait()
        except asyncio.CancelledError:
            steps.append("cancelled")
            raise

    driver.outcomes = {A: hang}
    async with running(registered.prepare(A)):
        await until(lambda: steps)
    await until(lambda: len(steps) == 2)
    assert steps == ["waiting", "cancelled"]


@pytest.mark.parametrize("version", ["v1", "v1alpha1"])
async def test_health_comes_at_once_and_on_change(registered, driver, version):
    async with aclosing(registered.watch_health(version)) as reports:
        first = await anext(reports)
        assert (first.devices, first.timeouts) == (WELL, {20})
        driver.health.put_nowait(ILL)
        assert (await anext(reports)).devices == ILL
    await until(lambda: driver.watchers == 0)


async def test_health_is_repeated_as_a_heartbeat(registered, monkeypatch):
    monkeypatch.setattr(service, "HEARTBEAT_INTERVAL", 0.01)
    async with aclosing(registered.watch_health()) as reports:
        assert [(await anext(reports)).devices for _ in range(3)] == [WELL] * 3


async def test_the_health_stream_ends_when_its_source_fails(registered, driver, plugin):
    with capture_logs():
        async with aclosing(registered.watch_health()) as reports:
            await anext(reports)
            driver.health.put_nowait(KeyError("bug"))
            assert [report async for report in reports] == []
    assert plugin.registered


async def test_a_long_connection_forgets_its_old_calls(registered):
    for _ in range(1100):
        await registered.unprepare(A)
    remembered = [len(one._closed_streams) for one in gc.get_objects() if type(one) is H2Connection]
    assert max(remembered) == 1024
