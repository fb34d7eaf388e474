"""Two real agents on one made-up host."""

import asyncio
import contextlib
import fcntl

import aiohttp
import pytest

from pinfold.handover.line import Line, Word, listen
from testing.agent_rig import agent_rig
from testing.fake_runtime import make_container
from testing.rig_steps import allocate, prepare, start
from testing.values import EIGHT_CPUS
from testing.waiting import running, until

MACHINE = EIGHT_CPUS
EVENTS = "/api/v1/namespaces/default/events"


@pytest.fixture
async def rig():
    async with agent_rig(MACHINE, "--rollout-generation=5", "--reserved-cpus=0") as rig:
        await until((rig.root / "var/lib/kubelet/plugins/dra.cpu/last-good-settings").exists)
        yield rig


@contextlib.asynccontextmanager
async def next_agent(rig, *flags, generation=6):
    process = await rig.launch(
        flags=[f"--rollout-generation={generation}", f"--started-file={started(rig)}", *flags]
    )
    try:
        yield process
    finally:
        if process.returncode is None:
            process.kill()
        await process.wait()


def started(rig):
    return rig.root / "started"


async def readiness(rig):
    async with aiohttp.ClientSession() as http, http.get(f"http://127.0.0.1:{rig.port}/readyz") as answer:
        return answer.status, await answer.text()


async def pinned(rig, name):
    container = make_container(name, env=await prepare(rig, allocate(rig.api, name)))
    return container, (await start(rig, container)).read_text()


def rollout_events(rig):
    return [one["message"] for one in rig.api.items(EVENTS) if one["reason"] == "RolloutFailed"]


async def test_the_kubelet_and_the_runtime_always_have_one_agent(rig):
    db, own = await pinned(rig, "db")
    ref, registration = allocate(rig.api, "db"), rig.kubelet.registration_socket.stat().st_ino
    answers = []

    async def keep_preparing():
        for _ in range(100_000):
            answers.append(await prepare(rig, ref))

    async with next_agent(rig), running(keep_preparing()) as preparing:
        await rig.runtime.register()
        assert rig.runtime.connections == 2
        reply = await rig.runtime.synchronize([db])
        assert rig.runtime.connections == 1
        await until(started(rig).exists)
        seen = len(answers)
        await until(lambda: len(answers) > seen or preparing.done())
        assert not preparing.done(), preparing.exception()

        assert [str(update.cpus) for update in reply.updates] == [own]
        assert all(answer == db.env for answer in answers)
        status, text = await readiness(rig)
        assert (status, "nri: ok" in text) == (200, True)
        rig.process.terminate()
        assert await rig.process.wait() == 0
        assert rig.kubelet.registration_socket.stat().st_ino == registration
        assert (await pinned(rig, "cache"))[1] not in (own, "")


async def test_the_node_goes_back_if_the_next_agent_dies_before_it_is_ready(rig):
    db, own = await pinned(rig, "db")
    registration = rig.kubelet.registration_socket.stat().st_ino
    async with next_agent(rig):
        await rig.runtime.register()
        rig.api.is_down = True  # It cannot publish.
        await rig.runtime.synchronize([db])
        assert await readiness(rig) == (200, "handover: ok\n")
    rig.api.is_down = False

    assert [str(update.cpus) for update in (await rig.runtime.admit([db])).updates] == [own]
    assert (await pinned(rig, "cache"))[1] not in (own, "")
    assert not started(rig).exists()
    assert rig.kubelet.registration_socket.stat().st_ino == registration

    async with next_agent(rig):  # As when its container restarts.
        await rig.runtime.admit([db])
        await rig.kubelet.connect()
        await until(started(rig).exists)


async def test_an_agent_of_an_earlier_rollout_waits_until_the_node_is_free(rig):
    async with next_agent(rig, generation=4):
        await until(lambda: "asking for it" in rig.log())
        await asyncio.sleep(0.5)
        assert (rig.runtime.connections, started(rig).exists()) == (1, False)
        await rig.kill()
        await until(started(rig).exists)


async def test_an_agent_that_knows_no_handover_is_left_to_be_stopped(rig):
    await rig.kill()
    with (rig.root / "var/run/cdi/.pinfold/agent.lock").open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        async with next_agent(rig):
            await until(started(rig).exists, timeout=30)
            await asyncio.sleep(0.1)
            assert await readiness(rig) == (200, "handover: ok\n")
            assert rig.runtime.connections == 0
            lock.close()
            await rig.runtime.admit()


@pytest.mark.parametrize(
    ("flag", "cause"), [("--reserved-cpus=0-999", "reserved"), ("--reserved-cpus=x", "not a CPU list")]
)
async def test_a_bad_setting_takes_nothing_and_the_last_good_ones_outlast_their_agent(rig, flag, cause):
    async with next_agent(rig, flag) as process:
        await until(lambda: "waiting for it" in rig.log())
        [message] = rollout_events(rig)
        assert cause in message
        assert (rig.runtime.connections, (await readiness(rig))[0]) == (1, 200)

        await rig.kill()
        await rig.runtime.admit()
        pool = (await rig.runtime.create(make_container("web"))).adjustment.cpus
        assert list(MACHINE.online - pool) == [0]
        await until(started(rig).exists)
        status, text = await readiness(rig)
        assert (status, cause in text, process.returncode) == (503, True, None)


async def test_without_last_good_settings_a_bad_one_ends_the_agent(rig):
    (rig.root / "var/lib/kubelet/plugins/dra.cpu/last-good-settings").write_text("{")
    async with next_agent(rig, "--reserved-cpus=0-999") as process:
        assert await process.wait() == 1
    assert len(rollout_events(rig)) == 1
    assert (await readiness(rig))[0] == 200


@pytest.mark.parametrize(
    ("flag", "has_last_good"), [("--reserved-cpus=0-999", True), ("--reserved-cpus=x", False)]
)
async def test_a_bad_setting_does_not_keep_an_agent_from_retiring(rig, flag, has_last_good):
    if not has_last_good:
        (rig.root / "var/lib/kubelet/plugins/dra.cpu/last-good-settings").unlink()
    async with next_agent(rig, flag, "--retire"):
        reply = await rig.runtime.admit([make_container("web", cpus="1-7")])
        assert [update.cpus for update in reply.updates] == [MACHINE.online]
        await rig.runtime.admit([make_container("web", cpus=str(MACHINE.online))])  # It looks again.
        await rig.kubelet.unprepare()  # The fake dials only for a call.
        await until(started(rig).exists)
        assert "settings" not in (await readiness(rig))[1]
    assert rollout_events(rig) == []


async def test_a_setting_that_fails_only_once_the_node_is_ours_falls_back_too(rig):
    db, own = await pinned(rig, "db")
    await rig.kill()
    async with next_agent(rig, "--rdt-only") as process:
        await until(lambda: "last good settings stay" in rig.log() or process.returncode is not None)
        assert process.returncode is None
        assert [str(update.cpus) for update in (await rig.runtime.admit([db])).updates] == [own]
        [message] = rollout_events(rig)
        assert "claims are still prepared" in message


async def test_an_agent_that_takes_the_node_back_answers_the_next_at_once(rig):
    """Or that one would report ready untried, and the DaemonSet would delete the one that works."""
    async with next_agent(rig):
        await rig.runtime.register()
        rig.api.is_down = True
        await rig.runtime.synchronize([])
    await rig.runtime.admit()

    with contextlib.closing(Line.dial(rig.root / "var/run/cdi/.pinfold/handover.sock")) as line:
        line.send(Word.ASK, generation=6)
        async with asyncio.timeout(5):
            await line.receive(Word.AGREE)
    assert await readiness(rig) == (200, "handover: ok\n")


async def test_an_agent_that_stays_refused_leaves_the_choice_to_its_daemon_set(rig):
    """One that was made anew counts from 1, and deletes the pod that it adopted only for a ready one."""
    async with next_agent(rig, generation=1):
        await until(started(rig).exists, timeout=15)
        assert rig.runtime.connections == 1
        await rig.kill()
        await rig.runtime.admit()


async def test_an_agent_that_is_put_off_asks_again_and_does_not_report_ready(rig):
    await rig.kill()
    folder = rig.root / "var/run/cdi/.pinfold"
    with (folder / "agent.lock").open() as lock, listen(folder / "handover.sock") as listener:
        fcntl.flock(lock, fcntl.LOCK_EX)
        async with next_agent(rig), asyncio.timeout(60):
            for _ in range(7):  # Longer than it waits for one that does not answer.
                connection, _ = await asyncio.get_running_loop().sock_accept(listener)
                with contextlib.closing(Line(connection)) as line:
                    await line.receive(Word.ASK)
                    line.send(Word.LATER)
            assert (rig.runtime.connections, started(rig).exists()) == (0, False)
