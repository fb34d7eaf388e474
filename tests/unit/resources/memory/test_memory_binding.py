"""Hugepages on demand in the real agent: from a labelled claim to its condition, and back."""

import asyncio
import contextlib
import json

from pinfold.kube.paths import CLAIMS
from pinfold.model.claim import ClaimRef
from pinfold.resources.memory.rules.offer import GROWTH
from testing.agent_rig import NODE_NAME
from testing.memory import GIB, HUGE, pool_directory
from testing.stub_api import SLICES, claim_path
from testing.waiting import until
from tests.unit.resources.memory.test_memory_driver import error_of, memory_rig

SMALL, LARGE = "hugepages-2m-numa001-ondemand", "hugepages-1g-numa001-ondemand"


@contextlib.asynccontextmanager
async def growing_rig():
    """The stub keeps each path apart, so a claim's status is copied to where the agent reads and watches."""
    async with memory_rig("--hugepages-on-demand=hugepages-2Mi=8Mi,hugepages-1Gi=1Gi") as rig:
        put = rig.api.put

        def put_everywhere(path, item):
            if not path.endswith("/status"):
                return put(path, item)
            if "devices" in item["status"]:  # The agent's merge patch.
                item["status"] = rig.api.objects[path]["status"] | item["status"]
            stored = put(f"{CLAIMS}/{item['metadata']['name']}", item)
            rig.api.objects[path] = rig.api.objects[path.removesuffix("/status")] = stored
            return stored

        rig.api.put = put_everywhere
        await until(lambda: LARGE in published(rig))
        yield rig


def published(rig):
    return json.dumps(rig.api.items(SLICES))


def allocate(rig, name, sizes, parameters=None):
    """As the scheduler and the controller leave a claim. Without `sizes` it is deallocated."""
    ref = ClaimRef("default", name, f"claim-{name}")
    common = {"driver": "dra.memory", "request": "r", "pool": NODE_NAME, "shareID": name}
    results = [common | {"device": key, "consumedCapacity": {"size": size}} for key, size in sizes.items()]
    config = [{"opaque": {"driver": "dra.memory", "parameters": parameters}}] if parameters else []
    status = {"allocation": {"devices": {"results": results, "config": config}}} if sizes else {}
    metadata = {"namespace": ref.namespace, "name": name, "uid": ref.uid}
    rig.api.put(f"{claim_path(ref)}/status", {"metadata": metadata, "status": status})
    return ref


async def answer(rig, ref):
    def entries():
        return rig.api.objects[claim_path(ref)]["status"].get("devices")

    await until(entries)
    return entries()[0]["conditions"][0]


def pool_file(rig, page_size=HUGE):
    return rig.root / pool_directory(1, page_size) / "nr_hugepages"


async def test_pages_exist_before_the_claim_is_ready_and_go_back_if_no_pod_comes():
    async with growing_rig() as rig:
        for name, pages in (("a", "514"), ("b", "516")):
            condition = await answer(rig, allocate(rig, name, {SMALL: "4Mi"}))
            assert (condition["type"], condition["status"]) == (GROWTH.ready, "True")
            assert pool_file(rig).read_text() == pages
        allocate(rig, "a", {})
        await until(lambda: pool_file(rig).read_text() == "514")


async def test_a_failure_withdraws_the_device_first_and_leaves_no_pool_grown():
    async with growing_rig() as rig:
        pool_file(rig, GIB).unlink()
        pool_file(rig, GIB).symlink_to("/dev/null")  # A kernel that takes the number and finds no page.
        condition = await answer(rig, allocate(rig, "a", {SMALL: "4Mi", LARGE: "1Gi"}))
        assert (condition["type"], condition["status"]) == (GROWTH.failed, "True")
        assert "supplied 0 of 1 pages (1Gi)" in condition["message"]
        assert LARGE not in published(rig)
        assert pool_file(rig).read_text() == "512"


async def test_a_claim_with_bad_parameters_grows_nothing_and_harms_no_other():
    async with growing_rig() as rig:
        condition = await answer(rig, allocate(rig, "a", {SMALL: "8Mi"}, {"apiVersion": ["v0"]}))
        assert (condition["status"], condition["reason"]) == ("False", "InvalidClaim")
        assert (await answer(rig, allocate(rig, "b", {SMALL: "2Mi"})))["status"] == "True"
        assert pool_file(rig).read_text() == "513"


async def test_a_device_that_only_this_node_lacks_sends_the_pod_elsewhere():
    async with growing_rig() as rig:
        condition = await answer(rig, allocate(rig, "a", {SMALL: "2Mi", "memory-numa002": "1Gi"}))
        assert condition["type"] == GROWTH.failed
        assert "no longer offers memory-numa002" in condition["message"]


async def test_pages_that_a_former_claim_still_holds_do_not_send_a_pod_round_in_a_loop():
    async with growing_rig() as rig:
        old = allocate(rig, "old", {SMALL: "8Mi"})
        await answer(rig, old)
        assert await error_of(rig, old) == ""
        allocate(rig, "old", {})  # Its pod was deleted by force, and the kubelet is behind.
        new = allocate(rig, "new", {SMALL: "8Mi"})
        assert (await answer(rig, new))["type"] == GROWTH.failed
        assert SMALL not in published(rig)
        await rig.kubelet.unprepare(old)
        await until(lambda: SMALL in published(rig) and pool_file(rig).read_text() == "512")


async def test_no_claim_is_judged_while_the_runtime_cannot_tell_who_has_touched_pages():
    async with growing_rig() as rig:
        rig.runtime.disconnect()
        await until(lambda: "no NRI connection" in rig.log())
        ref = allocate(rig, "a", {SMALL: "4Mi"})
        await asyncio.sleep(1)
        assert "devices" not in rig.api.objects[claim_path(ref)]["status"]
        await rig.runtime.admit()
        assert (await answer(rig, ref))["status"] == "True"
