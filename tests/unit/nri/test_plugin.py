import asyncio
import tempfile
from dataclasses import replace
from pathlib import Path
from unittest.mock import call, create_autospec

import pytest
from structlog.testing import capture_logs

from pinfold.model.container import Adjustment, CpuResources, Update
from pinfold.model.cpuset import NO_CPUS, CpuSet
from pinfold.model.errors import ContainerRefusedError
from pinfold.nri import framing
from pinfold.nri import plugin as plugin_module
from pinfold.nri.errors import NriError
from pinfold.nri.plugin import Plugin
from pinfold.nri.service import Hooks
from testing.fake_runtime import (
    CREATED,
    EVENTS,
    NEW_CONTAINERD,
    STOPPED,
    FakeRuntime,
    HookError,
    container_fields,
    make_container,
    pod_fields,
)
from testing.waiting import running, until

POOL, OWN = CpuSet.parse("0-1,8-63"), CpuSet.parse("2-7")
APP = make_container("app", cpus="2-7", quota=600_000, env={"DRA_A": "x=y"})


@pytest.fixture
def hooks():
    hooks = create_autospec(Hooks, instance=True)
    hooks.create_container.return_value = Adjustment(POOL), []
    for hook in (hooks.synchronize, hooks.update_container, hooks.stop_container):
        hook.return_value = []
    return hooks


@pytest.fixture
def socket_path():
    with tempfile.TemporaryDirectory() as directory:
        yield Path(directory, "nri.sock")


@pytest.fixture
def observed():
    return []


@pytest.fixture
def plugin(socket_path, hooks, observed):
    def observe(method, seconds):
        observed.append(method)

    return Plugin(socket_path, hooks, name="dra.cpu", index="00", env_prefixes=("DRA_",), observe=observe)


@pytest.fixture
async def runtime(socket_path):
    async with FakeRuntime(socket_path, NEW_CONTAINERD) as runtime:
        yield runtime


@pytest.fixture
async def serving(plugin, runtime):
    async with running(plugin.serve()) as task:
        yield task


@pytest.fixture
async def admitted(serving, runtime, hooks):
    await runtime.admit()
    hooks.reset_mock()
    return runtime


@pytest.mark.parametrize("configure_first", [False, True])
async def test_admission(serving, runtime, hooks, configure_first):
    hooks.synchronize.return_value = [Update("app", POOL)]
    reply = await runtime.admit([APP], configure_first=configure_first)
    assert runtime.plugin == ("00", "dra.cpu")
    assert runtime.subscribed == EVENTS.keys() - {"PostUpdateContainer"}
    assert hooks.mock_calls == [call.configure(NEW_CONTAINERD), call.synchronize([APP])]
    assert (reply.updates, reply.must_succeed) == ([Update("app", POOL)], [])


async def test_a_split_synchronize_is_one_call(serving, runtime, hooks):
    containers = [make_container(f"c{n}", cpus="0-63") for n in range(2500)]
    hooks.synchronize.side_effect = lambda found: [Update(each.id, POOL) for each in found]
    reply = await runtime.admit(containers, parts=3)
    hooks.synchronize.assert_called_once()
    assert {each.id: each for each in hooks.synchronize.call_args.args[0]} == {c.id: c for c in containers}
    assert len(reply.updates) == 2500


async def test_one_bad_container_does_not_spoil_synchronize(serving, runtime, hooks):
    orphan, garbled, binary, stopped = map(make_container, ("orphan", "garbled", "binary", "stopped"))
    await runtime.register()
    containers = [
        container_fields(orphan),
        container_fields(garbled) | {11: {3: {2: {6: "7-2"}}, 5: garbled.cgroups_path}},
        container_fields(binary) | {8: [b"KEY=\xff", b"DRA_A=\xff"]},
        container_fields(stopped, STOPPED),
        container_fields(APP),
    ]
    pods = [pod_fields(each.sandbox) for each in (garbled, binary, stopped, APP)]
    await runtime.call("Synchronize", {1: pods, 2: containers})
    hooks.synchronize.assert_called_once_with(
        [
            replace(orphan, sandbox=replace(orphan.sandbox, cgroup_parent="")),
            garbled,
            replace(binary, env={"DRA_A": "\ufffd"}),
            APP,
        ]
    )


async def test_synchronize_tells_which_containers_have_not_started(serving, runtime, hooks):
    await runtime.register()
    containers = [container_fields(replace(APP, id="coming"), CREATED), container_fields(APP)]
    await runtime.call("Synchronize", {1: [pod_fields(APP.sandbox)], 2: containers})
    assert [one.is_unstarted for one in hooks.synchronize.call_args.args[0]] == [True, False]


async def test_only_our_variables_are_kept_and_the_last_wins(admitted, hooks):
    env = ["DRA_A=1", "PASSWORD=secret", "DRA_B", "DRA_A=2=3"]
    await admitted.call("CreateContainer", {1: pod_fields(APP.sandbox), 2: container_fields(APP) | {8: env}})
    assert hooks.create_container.call_args.args[0].env == {"DRA_A": "2=3", "DRA_B": ""}


async def test_create_adjusts_the_container_and_updates_the_others(admitted, hooks):
    adjustment = Adjustment(OWN, lift_quota=True, env={"DRA_A": "2-7"})
    updates = [Update(f"{n:064x}", POOL) for n in range(250)]
    hooks.create_container.return_value = adjustment, updates
    reply = await admitted.create(APP)
    hooks.create_container.assert_called_once_with(APP)
    assert (reply.adjustment, reply.updates, reply.must_succeed) == (adjustment, updates, [])


async def test_updates_that_would_fail_a_creation_or_set_nothing_are_not_sent(admitted, hooks):
    twice = [Update("twice", OWN, lift_quota=True), Update("twice", POOL)]
    updates = [Update("app", POOL), Update("empty", NO_CPUS), Update("quota", NO_CPUS, True), *twice]
    hooks.create_container.return_value = Adjustment(OWN), updates
    assert (await admitted.create(APP)).updates == [
        Update("quota", NO_CPUS, True),
        Update("twice", POOL, True),
    ]


async def test_a_refusal_reaches_the_runtime_in_its_own_words(admitted, hooks):
    hooks.create_container.side_effect = ContainerRefusedError("the claim is in use")
    with pytest.raises(HookError, match=r"^the claim is in use$"):
        await admitted.create(APP)


@pytest.mark.parametrize(
    ("requested", "own", "sent"),
    [
        (CpuResources(quota=700_000), Update("app", OWN, lift_quota=True), True),
        (CpuResources(cpus=POOL), Update("app", OWN), True),
        (CpuResources(), Update("app", POOL), True),
        (CpuResources(quota=700_000), Update("app", OWN), False),
        (CpuResources(quota=-1), Update("app", OWN, lift_quota=True), False),
    ],
)
async def test_a_resized_container_is_named_only_to_change_something(admitted, hooks, requested, own, sent):
    other = Update("other", POOL)
    hooks.update_container.return_value = [own, other]
    reply = await admitted.update(APP, requested)
    hooks.update_container.assert_called_once_with(APP, requested)
    assert (reply.updates, reply.must_succeed) == (([other, own], ["app"]) if sent else ([other], []))


async def test_stop_returns_updates(admitted, hooks):
    hooks.stop_container.return_value = [Update("other", POOL)]
    assert (await admitted.stop(APP)).updates == [Update("other", POOL)]
    hooks.stop_container.assert_called_once_with("app")


@pytest.mark.parametrize("own_methods", [False, True])
async def test_notifications_in_both_forms(admitted, hooks, observed, own_methods):
    admitted.own_methods = own_methods
    of_container = ["PostCreateContainer", "StartContainer", "PostStartContainer", "RemoveContainer"]
    of_pod = ["StopPodSandbox", "RemovePodSandbox"]
    for method in of_container + of_pod:
        await admitted.notify(method, APP.sandbox if method in of_pod else APP)
    assert hooks.mock_calls == [
        call.container_created(APP),
        call.start_container(APP),
        call.container_started(APP),
        call.remove_container("app"),
        *[call.stop_sandbox(APP.sandbox)] * 2,
    ]
    assert observed == ["Configure", "Synchronize", *of_container, *of_pod]


async def test_start_waits_for_its_hook_and_holds_up_nothing_else(admitted, hooks):
    release = asyncio.Event()

    async def start(_):
        await release.wait()

    hooks.start_container.side_effect = start
    async with running(admitted.notify("StartContainer", APP)) as starting:
        await until(lambda: hooks.start_container.called)
        await admitted.stop(APP)
        assert not starting.done()
        release.set()
        await starting


async def test_a_bug_in_a_hook_is_logged_and_fails_only_a_creation(admitted, hooks):
    bug = KeyError("bug")
    for hook in (hooks.create_container, hooks.stop_container, hooks.update_container, hooks.start_container):
        hook.side_effect = bug
    with capture_logs() as logs:
        with pytest.raises(HookError, match="KeyError"):
            await admitted.create(APP)
        assert (await admitted.stop(APP)).updates == []
        assert (await admitted.update(APP, CpuResources())).updates == []
        await admitted.notify("StartContainer", APP)
    assert [entry["exc_info"] for entry in logs] == [bug] * 4


async def test_a_bug_in_configure_does_not_subscribe_to_everything(serving, runtime, hooks):
    hooks.configure.side_effect = KeyError("bug")
    with capture_logs():
        await runtime.admit()
    assert "PostUpdateContainer" not in runtime.subscribed


async def test_a_failed_synchronize_is_named_when_the_runtime_hangs_up(serving, runtime, hooks):
    hooks.synchronize.side_effect = KeyError("bug")
    with capture_logs(), pytest.raises(HookError):
        await runtime.admit()
    runtime.disconnect()
    with pytest.raises(NriError, match="failed in Synchronize"):
        await serving


async def test_requests_that_cannot_be_served_get_a_status(admitted, hooks, monkeypatch):
    monkeypatch.setattr(framing, "MAX_SENT_BODY", 10_000)
    hooks.stop_container.return_value = [Update("x" * 10_000, POOL)]
    for request, code in [
        (admitted.call("Dance", {}), 12),
        (admitted.call("Configure", {}, service="other"), 12),
        (admitted.call("CreateContainer", b"\xff\xff"), 3),
        (admitted.stop(APP), 8),
    ]:
        with pytest.raises(HookError) as caught:
            await request
        assert caught.value.code == code
    assert (await admitted.create(APP)).adjustment == Adjustment(POOL)


async def test_a_runtime_without_nri_is_explained(plugin):
    with pytest.raises(NriError, match="disable = false"):
        await plugin.serve()


async def test_a_socket_that_nobody_serves_is_explained(plugin, socket_path):
    socket_path.touch()
    with pytest.raises(NriError, match="no runtime serves"):
        await plugin.serve()


async def test_a_refused_registration_ends_serving(serving, runtime):
    await runtime.register(refusal="invalid index")
    with pytest.raises(NriError, match="refused RegisterPlugin: invalid index"):
        await serving


async def test_serving_ends_when_no_synchronize_comes(plugin, runtime, monkeypatch):
    monkeypatch.setattr(plugin_module, "SYNCHRONIZE_TIMEOUT", 0.01)
    async with running(plugin.serve()) as serving:
        await runtime.register(configure_first=True)
        with pytest.raises(NriError, match="did not synchronize"):
            await serving


async def test_a_new_connection_forgets_half_a_synchronize(serving, plugin, runtime, hooks):
    await runtime.register()
    await runtime.call("Synchronize", {2: [container_fields(make_container("old"))], 3: True})
    runtime.disconnect()
    with pytest.raises(NriError, match="connection"):
        await serving
    async with running(plugin.serve()):
        await runtime.admit([APP])
    hooks.synchronize.assert_called_once_with([APP])


async def test_unsolicited_updates_wait_for_synchronize(serving, plugin, runtime):
    await runtime.register()
    with pytest.raises(NriError, match="not connected"):
        await plugin.update_containers([Update("app", POOL)])
    await runtime.synchronize([APP])
    await plugin.update_containers([Update("app", NO_CPUS)])
    await plugin.update_containers([Update("app", POOL)])
    sent = runtime.unsolicited.get_nowait()
    assert (sent.updates, sent.must_succeed) == ([Update("app", POOL)], [])


@pytest.mark.parametrize(
    ("response", "message"),
    [
        ({1: {1: 2, 2: "runc failed"}}, "runc failed"),
        ({2: {1: [{1: "app"}]}}, "first app"),
        ({2: b"\xff"}, "unreadable"),
    ],
)
async def test_a_failed_unsolicited_update_is_an_error(admitted, plugin, response, message):
    admitted.update_response = response
    with pytest.raises(NriError, match=message):
        await plugin.update_containers([Update("app", POOL)])
    assert (await admitted.create(APP)).adjustment == Adjustment(POOL)


async def test_hooks_are_served_while_an_unsolicited_update_waits(admitted, plugin):
    admitted.update_response = None
    async with running(plugin.update_containers([Update("app", POOL)])) as updating:
        await admitted.unsolicited.get()
        assert (await admitted.create(APP)).adjustment == Adjustment(POOL)
        admitted.disconnect()
        with pytest.raises(NriError, match="no answer"):
            await updating
