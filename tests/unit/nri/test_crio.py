"""The real agent and standby against a double of CRI-O. CRI-O itself is not run."""

import asyncio
import contextlib
import sys

import pytest

from pinfold.model.claim import ClaimRef
from testing.agent_rig import agent_rig
from testing.fake_crio import CRIO, CriError, FakeCrio
from testing.rig_steps import allocate
from testing.stub_api import claim_path
from testing.values import EIGHT_CPUS
from testing.waiting import until

ONLINE = EIGHT_CPUS.online


@pytest.fixture
async def rig():
    async with agent_rig(EIGHT_CPUS, "--rollout-generation=1", runtime=CRIO, admit=False) as rig:
        yield rig
        assert rig.runtime.unsolicited.empty(), "such a call can deadlock CRI-O"


@pytest.fixture
async def crio(rig):
    crio = FakeCrio(rig, ONLINE)
    await crio.admit()
    return crio


@contextlib.asynccontextmanager
async def ending(process):
    try:
        yield
    finally:
        with contextlib.suppress(ProcessLookupError):
            process.kill()
        await process.wait()


async def standby(rig):
    argv = sys.executable, "-m", "pinfold.standby.main", f"--host-root={rig.root}"
    return await asyncio.create_subprocess_exec(*argv)


async def claim(rig, name):
    """Its CDI ids."""
    ref = allocate(rig.api, name)
    return [id_ for device in (await rig.kubelet.prepare(ref))[ref.uid].devices for id_ in device.cdi_ids]


def reference(name):
    return ClaimRef("default", name, f"claim-{name}")


def readiness(rig, name):
    devices = rig.api.objects[claim_path(reference(name))]["status"].get("devices", [])
    return next((one for device in devices for one in device["conditions"] if one["type"] == "Ready"), {})


async def test_the_pool_shrinks_and_regrows_though_updates_fail_or_are_dropped(rig, crio):
    broken, _ = await crio.run(crio.pod("broken"), "broken")
    crio.failing.add("broken")
    unlisted = await crio.ask(crio.pod("unlisted"), "unlisted")
    db, own = await crio.run(crio.pod("db"), "db", await claim(rig, "db"))
    assert (len(own), crio.cpus(broken)) == (2, ONLINE - own)
    assert await crio.start(await crio.finish(unlisted)) == ONLINE - own
    late, first = await crio.run(crio.pod("late"), "late")
    assert first == ONLINE - own
    await until(lambda: readiness(rig, "db").get("status") == "True")

    await crio.exit(db)
    await crio.stop_pod(db.sandbox)
    assert await rig.kubelet.unprepare(reference("db")) == {"claim-db": ""}
    # No hook follows, so only writes to both of crun's cgroups can do this.
    await until(lambda: {crio.cpus(one) for one in (broken, unlisted, late)} == {ONLINE})


async def test_after_its_restart_the_specs_are_stale_and_nobody_moves(rig, crio):
    web, _ = await crio.run(crio.pod("web"), "web")
    db, own = await crio.run(crio.pod("db"), "db", await claim(rig, "db"))
    crio.restart()
    assert crio.store["web"].resources.cpus == ONLINE
    await crio.admit()
    assert (crio.cpus(web), crio.cpus(db)) == (ONLINE - own, own)
    assert crio.store["web"].resources.cpus == ONLINE - own


async def test_without_an_agent_the_seal_and_then_the_standby_refuse_the_creation(rig, crio):
    pod, cdi_ids = crio.pod("db"), await claim(rig, "db")
    db, own = await crio.run(pod, "db", cdi_ids)
    await rig.kill()
    await crio.exit(db)
    with pytest.raises(CriError, match=r"cannot mount the seals \['cpu'\]"):
        await crio.run(pod, "db2", cdi_ids)
    bare, first = await crio.run(crio.pod("bare"), "bare")
    early, first_of_sandbox = await crio.run(crio.pod("early", handler="locked"), "early")
    assert first == first_of_sandbox == ONLINE
    unlisted = await crio.ask(crio.pod("unlisted"), "unlisted")

    async with ending(await standby(rig)):
        await crio.admit()
        assert crio.cpus(bare) == crio.cpus(early) == ONLINE - own
        assert await crio.start(await crio.finish(unlisted)) == ONLINE - own
        assert (await crio.run(crio.pod("web"), "web"))[1] == ONLINE - own
        assert (await crio.run(crio.pod("boxed", handler="locked"), "boxed"))[1] == ONLINE - own
        with pytest.raises(CriError, match="the kubelet will try again"):
            await crio.run(pod, "db3", cdi_ids)


async def test_what_slips_between_the_two_agents_of_a_handover_is_confined(rig, crio):
    await until((rig.root / "var/lib/kubelet/plugins/dra.cpu/last-good-settings").exists)
    pod, cdi_ids = crio.pod("db"), await claim(rig, "db")
    init, own = await crio.run(pod, "init", cdi_ids)
    async with ending(await standby(rig)):
        await crio.admit()
        unlisted = await crio.ask(pod, "db", cdi_ids)
        started = rig.root / "started"
        async with ending(await rig.launch(flags=["--rollout-generation=2", f"--started-file={started}"])):
            async with crio.admitting():
                await crio.exit(init)  # The new agent has it on its list, and never hears of its end.
                web = await crio.finish(await crio.ask(crio.pod("web"), "web"))
                with pytest.raises(CriError, match="the kubelet will try again"):
                    await crio.ask(pod, "early", cdi_ids)
            assert await crio.start(web) == ONLINE - own
            assert await crio.start(await crio.finish(unlisted)) == own
            await rig.kubelet.connect()
            await until(started.exists)

            _, more = await crio.run(crio.pod("cache"), "cache", await claim(rig, "cache"))
            assert (crio.cpus(web), crio.cpus(unlisted)) == (ONLINE - own - more, own)
            await until(lambda: readiness(rig, "cache").get("status") == "True")
            await asyncio.sleep(1)  # Rounds enough to miss a cgroup twice.
            assert readiness(rig, "db")["status"] == "True"


async def test_a_sandboxed_claimant_is_refused_or_else_is_not_ready(rig, crio):
    web, _ = await crio.run(crio.pod("web", handler="locked"), "web")
    cdi_ids = await claim(rig, "db")
    with pytest.raises(CriError, match="claim default/db cannot be enforced: the runtime handler kata-qemu "):
        await crio.run(crio.pod("named", handler="kata-qemu"), "named", cdi_ids)

    # This one shows only as it starts, which CRI-O lets no plugin prevent.
    _, own = await crio.run(crio.pod("db", handler="locked"), "db", cdi_ids)
    assert (len(own), crio.cpus(web)) == (2, ONLINE - own)
    assert "claim default/db cannot be enforced" in crio.logged[0]
    await until(lambda: "locked runs container app in a sandbox" in readiness(rig, "db").get("message", ""))
    assert readiness(rig, "db")["reason"] == "NotEnforced"
