"""The real standby, on the files that a real agent has left."""

import asyncio
import json
import subprocess
import sys
from dataclasses import replace

import pytest

from pinfold.model.cpuset import NO_CPUS, CpuSet
from pinfold.standby.relief import Relief
from pinfold.standby.rules.confine import Holdings
from testing.agent_rig import agent_rig
from testing.fake_runtime import NEW_CONTAINERD, OLD_CONTAINERD, HookError, make_container
from testing.rig_steps import allocate, make_cgroup, prepare
from testing.values import EIGHT_CPUS
from testing.waiting import until

MACHINE = EIGHT_CPUS
SEALED = frozenset({"cpu"})
cpus = CpuSet.parse


@pytest.fixture(params=[OLD_CONTAINERD, NEW_CONTAINERD], ids=["old", "new"])
async def rig(request):
    """Its agent has pinned `rig.db` to `rig.own`, and is dead."""
    async with agent_rig(MACHINE, runtime=request.param) as rig:
        rig.pool_file = rig.root / "var/run/cdi/.pinfold/pool"
        await until(rig.pool_file.exists)
        before = rig.pool_file.read_bytes()
        rig.db = replace(make_container("db", env=await prepare(rig, allocate(rig.api, "db"))), seals=SEALED)
        adjustment = (await rig.runtime.create(rig.db)).adjustment
        assert adjustment.opens == SEALED
        rig.own = adjustment.cpus
        await until(lambda: rig.pool_file.read_bytes() != before)
        assert cpus(json.loads(rig.pool_file.read_bytes())["cpus"]) == MACHINE.online - rig.own
        await rig.kill()
        rig.pool_file.write_bytes(before)  # As if it had died a moment earlier.

        flags = f"--host-root={rig.root}", f"--started-file={rig.root}/started"
        rig.process = await asyncio.create_subprocess_exec(
            sys.executable, "-m", "pinfold.standby.main", *flags
        )
        yield rig


async def test_it_sets_only_what_nobody_has_set(rig):
    pool, runtime = MACHINE.online - rig.own, rig.runtime
    running = [rig.db, make_container("unseen"), make_container("set", cpus="0")]
    reply = await runtime.admit(running, parts=2)
    assert [(update.container_id, update.cpus) for update in reply.updates] == [("unseen", pool)]
    assert (runtime.plugin[0], runtime.subscribed) == ("99", {"CreateContainer", "StartContainer"})
    await until((rig.root / "started").exists)

    assert (await runtime.create(make_container("web"))).adjustment.cpus == pool
    assert (await runtime.create(make_container("web", cpus="0"))).adjustment is None
    opened = replace(rig.db, seals=frozenset(), resources=replace(rig.db.resources, cpus=rig.own))
    assert (await runtime.create(opened)).adjustment is None
    with pytest.raises(HookError, match="the kubelet will try again"):
        await runtime.create(rig.db)

    # These were created before the claim.
    forger = make_container("forger", env=dict.fromkeys(rig.db.env, f"0/{rig.own}"))
    for container, had, left in (
        (make_container("web"), MACHINE.online, pool),
        (forger, rig.own, pool),
        (opened, rig.own, rig.own),
    ):
        file = make_cgroup(rig, container, had)
        await runtime.notify("StartContainer", container)
        assert cpus(file.read_text()) == left

    runtime.disconnect()
    await runtime.admit()
    (rig.root / "var/run/cdi/.pinfold/dra.cpu_other.json").write_text("[")
    assert (await runtime.create(make_container("web"))).adjustment.cpus == pool
    for path in (rig.pool_file, *rig.pool_file.parent.glob("dra.cpu_*.json")):
        path.unlink()  # As when the agent has retired.
    assert (await runtime.create(make_container("web"))).adjustment is None


async def test_it_guards_the_claims_of_a_release_that_left_neither_pool_nor_seals(rig):
    rig.pool_file.unlink()
    await rig.runtime.admit()
    assert (await rig.runtime.create(make_container("web"))).adjustment.cpus == MACHINE.online - rig.own
    with pytest.raises(HookError, match="the kubelet will try again"):
        await rig.runtime.create(replace(rig.db, seals=frozenset()))


async def test_it_keeps_within_a_cgroup_that_was_narrowed_after_the_agent_died(rig):
    web, spare = make_container("web"), CpuSet.of([max(MACHINE.online - rig.own)])
    pod_cgroup = rig.cpuset_file(web).parent.parent
    pod_cgroup.mkdir(parents=True, exist_ok=True)
    (pod_cgroup / "cpuset.cpus.effective").write_text(str(spare | rig.own))
    assert [update.cpus for update in (await rig.runtime.admit([web])).updates] == [spare]
    assert (await rig.runtime.create(web)).adjustment.cpus == spare


@pytest.mark.parametrize("is_relieved", [True, False], ids=["the next standby", "the claim's end"])
async def test_told_to_stop_it_guards_a_claim_until(rig, is_relieved):
    await rig.runtime.admit()
    await until((rig.root / "started").exists)
    rig.process.terminate()
    await asyncio.sleep(0.3)
    assert (await rig.runtime.create(make_container("web"))).adjustment.cpus == MACHINE.online - rig.own

    if is_relieved:
        Relief(rig.root / "var/run/cdi").announce()
    else:
        next(rig.pool_file.parent.glob("dra.cpu_*.json")).unlink()
    assert await asyncio.wait_for(rig.process.wait(), 10) == 0


async def test_it_gives_up_a_synchronize_that_is_late_or_endless(rig):
    runtime, patience = rig.runtime, rig.runtime.nanoseconds_allowed
    await runtime.register()
    runtime.nanoseconds_allowed = 1
    with pytest.raises(ConnectionError):
        await runtime.synchronize([])
    runtime.nanoseconds_allowed = patience

    await runtime.register()
    with pytest.raises(ConnectionError):
        await runtime.call("Synchronize", {3: True})
    assert not (rig.root / "started").exists()
    await runtime.admit()
    await until((rig.root / "started").exists)


async def test_the_agent_opens_no_seal_of_a_grant_that_it_lacks():
    async with agent_rig(MACHINE) as rig:
        with pytest.raises(HookError, match="no record of the CPUs"):
            await rig.runtime.create(
                replace(make_container("db", env={"PINFOLD_GRANT_a_0": "b"}), seals=SEALED)
            )


async def test_a_retired_agent_leaves_the_standby_nothing_to_confine_to():
    def before(root, _):
        (root / "var/run/cdi/.pinfold").mkdir(parents=True)
        (root / "var/run/cdi/.pinfold/pool").write_text("{}")

    async with agent_rig(MACHINE, "--retire", before=before, admit=False) as rig:
        await until(lambda: not (rig.root / "var/run/cdi/.pinfold/pool").exists())


@pytest.mark.parametrize(
    ("pool", "usable", "claimed", "shared"),
    [("1-3", "0-3", "2", "1,3"), ("1", "0-1", "1", "0"), ("1", "1", "1", "1")],
    ids=["the pool", "reserved CPUs if a claim has just taken the rest", "claims last"],
)
def test_the_shared_cpus(pool, usable, claimed, shared):
    assert Holdings(cpus(pool), cpus(usable), {"token": cpus(claimed)}).shared_cpus() == cpus(shared)


def test_a_claimant_with_the_shared_pool_keeps_its_own_cpus_and_leaves_those_of_others():
    moving = Holdings(cpus("0-3"), cpus("0-3"), {"own": cpus("1")}, transit=cpus("2"))
    assert moving.without_others(cpus("2"), {"own"}) == cpus("1")
    assert moving.without_others(cpus("0-3"), ()) == moving.shared_cpus() == cpus("0,3")
    holdings = Holdings(cpus("0-3"), cpus("0-3"), {"own": cpus("1"), "other": cpus("2"), "": NO_CPUS})
    assert holdings.without_others(cpus("0-3"), {"own"}) == cpus("0-1,3")
    assert not holdings.is_claimant({""})


def test_it_loads_none_of_the_agents_libraries():
    script = "import sys, pinfold.standby.main; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert loaded & {"asyncio", "structlog", "msgspec", "cyclopts", "ssl", "logging"} == set()
