"""The real agent between fake peers, under faults that the lab cannot stage."""

import asyncio
import contextlib
import os
import shutil
from dataclasses import replace

import grpc
import pytest

from pinfold.model.container import Update
from pinfold.patches.rules.patch import PATCHES
from testing.agent_rig import agent_rig
from testing.fake_runtime import NEW_CONTAINERD, HookError, make_container
from testing.patches import offline, patch_object
from testing.rig_steps import allocate, claim_files, make_cgroup, prepare, refusal, start
from testing.stub_api import claim_path
from testing.values import EIGHT_CPUS, cpus
from testing.waiting import until


@pytest.fixture
async def rig():
    async with agent_rig(EIGHT_CPUS) as rig:
        yield rig


async def test_a_failed_write_leaves_nothing_booked(rig):
    obstacle = rig.root / "var/run/cdi/.dra.k8s.io-cpu_claim-claim-a.json.pinfold-tmp"
    obstacle.symlink_to("/dev/full")
    assert "No space left" in await refusal(rig, allocate(rig.api, "a", 4))
    assert claim_files(rig) == []
    assert (await prepare(rig, allocate(rig.api, "b", 4)))["DRA_CPUSET_claim-b"] == "4-7"


async def test_a_failed_write_after_a_new_allocation_leaves_no_old_record(rig):
    await prepare(rig, allocate(rig.api, "a"))
    (rig.root / "var/run/cdi/.pinfold/.dra.cpu_claim-a.json.pinfold-tmp").symlink_to("/dev/full")
    moved = allocate(rig.api, "a", device="cpudevnuma000")
    assert "No space left" in await refusal(rig, moved)
    assert claim_files(rig) == []
    assert (await prepare(rig, moved))["DRA_CPUSET_claim-a"] == "2-3"


async def test_an_abandoned_claim_yields_its_cpus_and_a_live_one_does_not(rig):
    first = allocate(rig.api, "a", 4)
    await prepare(rig, first)
    second = allocate(rig.api, "b", 4)
    assert "held by default/a" in await refusal(rig, second)
    rig.api.remove(claim_path(first))
    assert (await prepare(rig, second))["DRA_CPUSET_claim-b"] == "4-7"
    assert not [name for name in claim_files(rig) if "claim-a" in name]


async def test_an_early_prepare_waits_for_the_runtime_and_cannot_outlast_its_unprepare():
    async with agent_rig(EIGHT_CPUS, admit=False) as rig:
        ref = allocate(rig.api, "a")
        preparing = asyncio.create_task(refusal(rig, ref))
        await asyncio.sleep(0.3)
        releasing = asyncio.create_task(rig.kubelet.unprepare(ref))
        await asyncio.sleep(0.1)
        assert not preparing.done()
        await rig.runtime.admit()
        assert (await preparing, await releasing) == ("", {ref.uid: ""})
        assert claim_files(rig) == []


async def test_a_prepared_claim_is_answered_while_the_api_server_is_away(rig):
    ref, other = allocate(rig.api, "a"), allocate(rig.api, "b")
    env = await prepare(rig, ref)
    rig.api.is_down = True
    assert await prepare(rig, ref) == env
    assert "cannot read claim default/b" in await refusal(rig, other)


async def test_a_new_claim_outlasts_a_hiccup_of_the_api_server_but_a_refusal_is_final(rig):
    ref, forbidden = allocate(rig.api, "a"), allocate(rig.api, "b")
    rig.api.refused |= {claim_path(ref): 503, claim_path(forbidden): 403}
    preparing = asyncio.create_task(refusal(rig, ref))
    await until(lambda: ("GET", claim_path(ref)) in rig.api.requests)
    del rig.api.refused[claim_path(ref)]
    assert await preparing == ""
    assert "HTTP 403" in await refusal(rig, forbidden)
    assert rig.api.requests.count(("GET", claim_path(forbidden))) == 1


async def test_an_old_runtime_gets_no_unsolicited_update_and_the_next_reply_repeats_the_write(rig):
    web = await start(rig, make_container("web"))
    await prepare(rig, allocate(rig.api, "a"))
    await until(lambda: web.read_text() == "0-3,6-7")
    assert (await rig.runtime.create(make_container("later"))).updates == [Update("web", cpus("0-3,6-7"))]
    assert rig.runtime.unsolicited.empty()


async def test_a_new_runtime_is_told_at_once():
    async with agent_rig(EIGHT_CPUS, runtime=NEW_CONTAINERD) as rig:
        await start(rig, make_container("web"))
        await prepare(rig, allocate(rig.api, "a"))
        assert (await asyncio.wait_for(rig.runtime.unsolicited.get(), 10)).updates == [
            Update("web", cpus("0-3,6-7"))
        ]


async def test_a_claim_is_not_prepared_while_an_unanswered_update_hands_out_its_cpus():
    async with agent_rig(EIGHT_CPUS, runtime=NEW_CONTAINERD) as rig:
        await start(rig, make_container("web"))
        rig.runtime.update_response = None
        await prepare(rig, first := allocate(rig.api, "a"))
        held_up = await asyncio.wait_for(rig.runtime.unsolicited.get(), 10)
        assert held_up.updates == [Update("web", cpus("0-3,6-7"))]

        await asyncio.wait_for(prepare(rig, first), 10)  # The update leaves its CPUs alone.
        preparing = asyncio.create_task(prepare(rig, allocate(rig.api, "b")))
        await until(lambda: "dra.cpu_claim-b.json" in claim_files(rig))
        await asyncio.wait([preparing], timeout=0.3)
        assert not preparing.done()
        assert (await rig.runtime.create(make_container("other"))).adjustment.cpus == cpus("0-3")

        rig.runtime.answer_update()
        assert (await asyncio.wait_for(preparing, 10))["DRA_CPUSET_claim-b"] == "6-7"


async def test_a_prepare_that_waits_for_an_update_cannot_outlast_its_unprepare():
    async with agent_rig(EIGHT_CPUS, runtime=NEW_CONTAINERD) as rig:
        await start(rig, make_container("web"))
        rig.runtime.update_response = None
        await prepare(rig, allocate(rig.api, "a"))
        await asyncio.wait_for(rig.runtime.unsolicited.get(), 10)
        preparing = asyncio.create_task(refusal(rig, ref := allocate(rig.api, "b")))
        await until(lambda: "dra.cpu_claim-b.json" in claim_files(rig))
        releasing = asyncio.create_task(rig.kubelet.unprepare(ref))
        assert not (await asyncio.wait([preparing, releasing], timeout=0.3))[0]

        rig.runtime.answer_update()
        assert (await preparing, await releasing) == ("", {ref.uid: ""})
        assert not [name for name in claim_files(rig) if "claim-b" in name]


async def test_an_update_that_a_drain_may_have_overtaken_is_sent_again():
    async with agent_rig(EIGHT_CPUS, runtime=NEW_CONTAINERD) as rig:
        await start(rig, web := make_container("web"))
        rig.runtime.update_response = None
        await prepare(rig, allocate(rig.api, "a"))
        await asyncio.wait_for(rig.runtime.unsolicited.get(), 10)
        rig.api.put(f"{PATCHES}/p", patch_object(filter={"cpus": "6-7"}, attributes=offline("repair")))
        await until(lambda: rig.cpuset_file(web).read_text().strip() == "0-3")
        assert (await rig.runtime.create(make_container("other"))).updates == [Update("web", cpus("0-3"))]

        rig.runtime.answer_update()
        again = await asyncio.wait_for(rig.runtime.unsolicited.get(), 10)
        assert Update("web", cpus("0-3")) in again.updates


async def test_a_container_that_missed_an_update_is_corrected_before_it_starts(rig):
    web = make_container("web")
    created_with = (await rig.runtime.create(web)).adjustment.cpus
    await prepare(rig, allocate(rig.api, "a"))
    path = make_cgroup(rig, web, created_with)
    await rig.runtime.notify("StartContainer", web)
    assert path.read_text() == "0-3,6-7"


async def test_a_stalled_cgroup_read_does_not_hold_up_the_runtime(rig):
    web = make_container("web")
    await rig.runtime.create(web)
    path = make_cgroup(rig, web, "")
    path.unlink()
    os.mkfifo(path)  # Opening it blocks until there is a writer.
    await rig.runtime.notify("StartContainer", web)
    writer = os.open(path, os.O_WRONLY | os.O_NONBLOCK)  # Fails unless the agent is still waiting there.
    path.unlink()
    path.write_text("5")
    os.close(writer)
    await until(lambda: path.read_text() == "0-7")


async def test_cgroups_that_cannot_be_seen_are_reported(rig):
    await rig.runtime.notify("PostStartContainer", make_container("web"))
    await until(lambda: "CgroupsNotVisible" in rig.log())


async def test_a_pod_keeps_its_claim_through_a_reconnect_between_its_containers_until_it_ends(rig):
    env = await prepare(rig, allocate(rig.api, "a"))
    first, second = (make_container(name, env=env) for name in ("first", "second"))
    cgroup = (await start(rig, first)).parent
    await rig.runtime.stop(first)
    rig.runtime.disconnect()
    await rig.runtime.admit()
    with pytest.raises(HookError, match="in use by pod default/pod-first"):
        await rig.runtime.create(second)
    shutil.rmtree(cgroup.parent)  # Its sandbox had stopped unheard.
    assert (await rig.runtime.create(second)).adjustment.cpus == cpus("4-5")


async def test_a_pod_keeps_its_claim_when_its_sandbox_is_replaced_and_passes_it_on_when_it_ends(rig):
    env = await prepare(rig, allocate(rig.api, "a"))
    first, second = (make_container(name, env=env) for name in ("first", "second"))
    cgroup = (await start(rig, first)).parent
    waiting = make_cgroup(rig, second, "0-7")
    await rig.runtime.notify("PostStartContainer", second)  # Created unheard, so it could not be refused.
    await until(lambda: waiting.read_text() == "0-3,6-7")

    await rig.runtime.notify("StopPodSandbox", first.sandbox)
    again = replace(first, id="again", sandbox=replace(first.sandbox, id="another"))
    assert (await start(rig, again)).read_text() == "4-5"
    await rig.runtime.notify("StopPodSandbox", again.sandbox)
    shutil.rmtree(cgroup.parent)
    await until(lambda: waiting.read_text() == "4-5")


async def test_a_claim_passes_on_when_the_runtime_tells_nothing_of_its_pods_end(rig):
    env = await prepare(rig, allocate(rig.api, "a"))
    first, second = (make_container(name, env=env) for name in ("first", "second"))
    cgroup = (await start(rig, first)).parent
    await rig.runtime.stop(first)
    with pytest.raises(HookError, match="in use by pod default/pod-first"):
        await rig.runtime.create(second)
    shutil.rmtree(cgroup.parent)
    assert (await rig.runtime.create(second)).adjustment.cpus == cpus("4-5")


async def test_a_container_that_never_started_does_not_keep_its_pod_from_ending(rig):
    env = await prepare(rig, ref := allocate(rig.api, "a"))
    await rig.runtime.create(make_container("a", env=env))
    assert await rig.kubelet.unprepare(ref) == {ref.uid: ""}
    assert claim_files(rig) == []


async def test_two_claims_that_need_the_same_abandoned_one_both_get_its_cpus(rig):
    await prepare(rig, abandoned := allocate(rig.api, "a", 4))
    rig.api.remove(claim_path(abandoned))
    answers = await rig.kubelet.prepare(allocate(rig.api, "b"), allocate(rig.api, "c"))
    assert [answer.error for answer in answers.values()] == ["", ""]


@contextlib.asynccontextmanager
async def stalled_ledger(rig):
    """Holds up all writes, behind that of a claim on the other NUMA node."""
    os.mkfifo(fifo := rig.root / "var/run/cdi/.dra.k8s.io-cpu_claim-claim-slow.json.pinfold-tmp")
    slow = asyncio.create_task(refusal(rig, ref := allocate(rig.api, "slow", 1, "cpudevnuma000")))
    await until(lambda: "dra.cpu_claim-slow.json" in claim_files(rig))
    yield
    with os.fdopen(os.open(fifo, os.O_RDONLY | os.O_NONBLOCK), "rb"):
        await slow
    await rig.kubelet.unprepare(ref)  # Its spec is the pipe, which would block a reader.


async def test_a_claim_waits_for_the_release_of_the_one_that_has_its_cpus(rig):
    await prepare(rig, old := allocate(rig.api, "a", 4))
    async with stalled_ledger(rig):
        releasing = asyncio.create_task(rig.kubelet.unprepare(old))
        await asyncio.sleep(0.3)
        preparing = asyncio.create_task(refusal(rig, allocate(rig.api, "b", 4)))
        await asyncio.sleep(0.3)
    assert (await releasing, await preparing) == ({old.uid: ""}, "")


async def test_a_release_that_has_begun_ends_though_the_kubelet_gives_up(rig):
    await prepare(rig, old := allocate(rig.api, "a", 4))
    async with stalled_ledger(rig):
        with pytest.raises(grpc.RpcError, match="DEADLINE_EXCEEDED"):
            await rig.kubelet.unprepare(old, patience=0.5)
        await asyncio.sleep(0.3)
    assert (await prepare(rig, allocate(rig.api, "b", 4)))["DRA_CPUSET_claim-b"] == "4-7"
    assert not [name for name in claim_files(rig) if "claim-a" in name]
