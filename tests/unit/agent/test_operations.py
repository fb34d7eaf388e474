"""Metrics, device metadata, the start-up taint and retirement, on the real agent."""

import asyncio
import json
import os

import aiohttp
import pytest
from prometheus_client.parser import text_string_to_metric_families

from pinfold.model.container import Update
from testing.agent_rig import NODE_NAME, agent_rig
from testing.fake_runtime import NEW_CONTAINERD, make_container
from testing.peer_files import METADATA, peer_files
from testing.rig_steps import allocate, make_cgroup, prepare, refusal, start
from testing.stub_api import SLICES
from testing.sysfs import write_files
from testing.values import EIGHT_CPUS, cpus
from testing.waiting import until


async def get(rig, path):
    async with aiohttp.request("GET", f"http://127.0.0.1:{rig.port}{path}") as response:
        return response.status, await response.text()


async def samples(rig):
    families = text_string_to_metric_families((await get(rig, "/metrics"))[1])
    return {(s.name, *s.labels.values()): s.value for family in families for s in family.samples}


@pytest.mark.parametrize("flags", [(), ("--claim-metrics",)])
async def test_the_metrics_name_a_claim_only_if_asked_and_while_it_is_prepared(flags):
    async with agent_rig(EIGHT_CPUS, *flags) as rig:

        async def named():
            return {key: value for key, value in (await samples(rig)).items() if "db" in key}

        await prepare(rig, ref := allocate(rig.api, "db", 3))
        assert await named() == ({("pinfold_claim_cpus", "db", ref.namespace): 3} if flags else {})
        await rig.kubelet.unprepare(ref)
        assert await named() == {}


async def test_metrics_follow_claims_repairs_and_the_runtime():
    async with agent_rig(EIGHT_CPUS, "--reserved-cpus=0") as rig:
        env = await prepare(rig, allocate(rig.api, "db", 3))
        assert await refusal(rig, allocate(rig.api, "big", 4))
        db = make_container("db", env=env)
        (await start(rig, db)).write_text("0-7")
        await rig.runtime.notify("StartContainer", db)
        expected = {
            ("dra_cpu_allocated_cpus",): 3,
            ("dra_cpu_available_cpus",): 4,
            ("dra_cpu_reserved_cpus",): 1,
            ("dra_cpu_resource_claims_active",): 1,
            ("dra_cpu_prepare_claims_total", "success"): 1,
            ("dra_cpu_prepare_claims_total", "error"): 1,
            ("dra_cpu_unprepare_claims_total", "unknown"): 0,
            ("dra_cpu_prepare_claim_duration_seconds_count",): 2,
            ("dra_cpu_claim_allocated_cpus_sum",): 3,
            ("pinfold_pinned_containers",): 1,
            ("pinfold_repairs_total", "audit"): 1,
            ("pinfold_nri_hook_duration_seconds_count", "CreateContainer"): 1,
            ("pinfold_nri_connected",): 1,
            ("pinfold_kubelet_registered",): 1,
        }
        found = await samples(rig)
        assert {key: found.get(key) for key in expected} == expected
        rig.runtime.disconnect()
        await until(lambda: "no NRI connection" in rig.log())
        assert (await samples(rig))["pinfold_nri_connected",] == 0


async def test_each_repair_counts_also_while_the_runtime_cannot_be_told():
    async with agent_rig(EIGHT_CPUS) as rig:
        path = await start(rig, make_container("web"))
        await prepare(rig, allocate(rig.api, "db"))
        for repairs in range(3):
            await until(lambda: path.read_text() == "0-3,6-7", timeout=60)
            assert (await samples(rig))["pinfold_repairs_total", "audit"] == repairs
            with path.open("r+") as file:  # In one write, as a cgroup's file changes.
                file.write("0-2,4-7")


async def test_a_smaller_pool_is_no_repair_though_the_cpusets_are_slow_to_read():
    async with agent_rig(EIGHT_CPUS, runtime=NEW_CONTAINERD) as rig:
        path = await start(rig, make_container("web"))
        await rig.runtime.create(late := make_container("late"))
        os.mkfifo(stalling := path.with_name("stalling"))
        stalling.rename(path)
        await prepare(rig, allocate(rig.api, "db"))
        writer = await asyncio.to_thread(os.open, path, os.O_WRONLY)  # Once the agent reads it.
        await rig.runtime.notify("PostStartContainer", late)  # Memory has a round meanwhile.
        await asyncio.sleep(0.5)
        path.unlink()
        path.write_text("0-7")
        os.write(writer, b"0-7")
        os.close(writer)

        await until(lambda: path.read_text() == "0-3,6-7")
        pushed = await asyncio.wait_for(rig.runtime.unsolicited.get(), 10)
        assert Update("web", cpus("0-3,6-7")) in pushed.updates
        assert (await samples(rig))["pinfold_repairs_total", "audit"] == 0


async def test_a_late_unprepare_spares_the_metadata_of_a_newer_claim_of_that_name():
    async with agent_rig(EIGHT_CPUS) as rig:
        ref = allocate(rig.api, "db")
        await prepare(rig, ref)
        await rig.kubelet.unprepare(type(ref)(ref.namespace, ref.name, "older"))
        path = rig.root / METADATA / "default_db/cpu/metadata.json"
        newest, oldest = map(json.loads, path.read_text().splitlines())
        assert [one["apiVersion"].partition("/")[2] for one in (newest, oldest)] == ["v1beta1", "v1alpha1"]
        assert newest["requests"][0]["devices"][0]["attributes"]["dra.cpu/allocatedNumCPUs"] == {"int": 2}


async def test_retirement_keeps_live_claims_and_then_gives_every_cpu_back():
    claims = []

    def before(root, api):
        claims.append(allocate(api, "db"))
        spec = {"resourceClaims": [{"resourceClaimName": "db"}]}
        api.put("/api/v1/pods/db", {"metadata": {"name": "db", "namespace": "default"}, "spec": spec})
        write_files(root, peer_files("0.2", {claims[0]: "4-5"}))

    async with agent_rig(EIGHT_CPUS, "--reserved-cpus=0", "--retire", before=before, admit=False) as rig:
        web = make_container("web", cpus="1-3,6-7")
        path = make_cgroup(rig, web, "1-3,6-7")
        assert (await rig.runtime.admit([web])).updates == [Update("web", cpus("0-3,6-7"))]
        await until(lambda: rig.api.items(SLICES))
        assert not rig.api.items(SLICES)[0]["spec"].get("devices")
        status, text = await get(rig, "/readyz")
        assert (status, "(default/db); delete their pods" in text) == (503, True)

        await rig.kubelet.unprepare(claims[0])
        assert (await rig.runtime.admit([web])).updates == [Update("web", cpus("0-7"))]
        assert ((await get(rig, "/readyz"))[0], path.read_text()) == (200, "0-7")


async def test_the_start_up_taint_stays_until_the_agent_is_ready():
    path = f"/api/v1/nodes/{NODE_NAME}"
    other = {"key": "other", "effect": "NoSchedule"}

    def before(root, api):
        api.put(
            path, api.objects[path] | {"spec": {"taints": [{"key": "wait", "effect": "NoSchedule"}, other]}}
        )

    async with agent_rig(EIGHT_CPUS, "--startup-taint=wait", before=before, admit=False) as rig:
        await asyncio.sleep(0.3)
        assert ("PATCH", path) not in rig.api.requests
        await rig.runtime.admit()
        await until(lambda: rig.api.objects[path]["spec"]["taints"] == [other])
