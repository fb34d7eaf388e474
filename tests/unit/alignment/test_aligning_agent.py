"""Alignment in the real agent, beside a PodResources socket that can fail."""

import asyncio
import contextlib
from dataclasses import dataclass

import grpc
import pytest

from pinfold.model.claim import ClaimRef
from testing.agent_rig import NODE_NAME, AgentRig, agent_rig
from testing.fake_kubelet import FakeKubelet
from testing.fake_pod_resources import FakePodResources
from testing.memory import memory_files
from testing.stub_api import SLICES, claim_path
from testing.sysfs import write_files
from testing.values import EIGHT_CPUS
from testing.waiting import until

NIC = "example.com/nic"
MACHINE = "--group-by=machine"


@dataclass
class Scene:
    rig: AgentRig
    listing: FakePodResources
    kubelets: dict

    def pod(self, name, *numa_nodes, cpus=1, on="cpudevmachine", memory=None, alignment=None):
        """With a claim of the same name, and a device on each of those NUMA nodes."""
        common = {"pool": NODE_NAME, "shareID": name}
        asks = [("dra.cpu", "cpu", on, {"dra.cpu/cpu": str(cpus)})]
        asks += [("dra.memory", "memory", "memory-machine", {"size": memory})] if memory else []
        results = [
            common | {"driver": driver, "request": request, "device": device, "consumedCapacity": amount}
            for driver, request, device, amount in asks
        ]
        parameters = {"apiVersion": "v1alpha1", "cpuConfig": {"alignment": alignment}}
        config = [{"opaque": {"driver": "dra.cpu", "parameters": parameters}}] if alignment else []
        status = {
            "allocation": {"devices": {"results": results, "config": config}},
            "reservedFor": [{"resource": "pods", "name": name, "uid": f"uid-{name}"}],
        }
        ref = ClaimRef("default", name, f"claim-{name}")
        self.rig.api.put(
            claim_path(ref), {"metadata": {"namespace": "default", "uid": ref.uid}, "status": status}
        )
        self.listing.pods[name] = {"main": [name]}
        self.listing.devices[name, "main"] = [(NIC, f"nic-{i}", [one]) for i, one in enumerate(numa_nodes)]
        return ref

    async def prepare(self, ref, driver="dra.cpu"):
        return (await self.kubelets[driver].prepare(ref))[ref.uid].error

    def entries(self, ref):
        return self.rig.api.objects[claim_path(ref)]["status"].get("devices", [])

    async def places(self, ref, drivers=("dra.cpu",)):
        for driver in drivers:
            assert await self.prepare(ref, driver) == ""
        await until(lambda: sum("data" in one for one in self.entries(ref)) == len(drivers))
        return [one["data"]["numaNodes"] for one in self.entries(ref)]

    def conditions(self, ref, kind):
        return [c for one in self.entries(ref) for c in one["conditions"] if c["type"] == kind]

    async def aligned(self, ref):
        await until(lambda: self.conditions(ref, "Aligned"))
        return self.conditions(ref, "Aligned")[0]

    def warned(self):
        events = self.rig.api.items("/api/v1/namespaces/default/events")
        about = (one["involvedObject"] for one in events if one["reason"] == "NotAligned")
        return sorted((one["kind"], one["name"], one["uid"]) for one in about)


@contextlib.asynccontextmanager
async def scene(*flags, plugins=True):
    def before(root, api):
        write_files(root, memory_files())
        amounts = {"cpu": "8", "memory": "16Gi", **({NIC: "4"} if plugins else {})}
        api.put(f"/api/v1/nodes/{NODE_NAME}", {"status": {"capacity": amounts, "allocatable": amounts}})

    async with (
        agent_rig(EIGHT_CPUS, *flags, before=before) as rig,
        FakePodResources(rig.root / "var/lib/kubelet", {}) as listing,
        FakeKubelet(rig.root / "var/lib/kubelet", "dra.memory") as memory,
    ):
        await memory.register()
        await until(lambda: len({one["spec"]["driver"] for one in rig.api.items(SLICES)}) == 2)
        yield Scene(rig, listing, {"dra.cpu": rig.kubelet, "dra.memory": memory})


async def test_cpus_land_beside_the_device_while_they_can_and_the_rest_are_told():
    async with scene(MACHINE) as at:
        at.listing.refusals = [grpc.StatusCode.RESOURCE_EXHAUSTED] * 2
        assert await at.places(one := at.pod("one", 1)) == ["1"]
        assert await at.places(zero := at.pod("zero", 0, cpus=2)) == ["0"]
        assert await at.places(late := at.pod("late", 0)) == ["1"]
        assert [(await at.aligned(ref))["status"] for ref in (one, zero, late)] == ["True", "True", "False"]
        assert (await at.aligned(late))["message"] == (
            f"the claim has its CPUs on NUMA node 1, and its containers have {NIC} on NUMA node 0"
        )
        await until(lambda: len(at.warned()) == 2)
        assert at.warned() == [("Pod", "late", "uid-late"), ("ResourceClaim", "late", "claim-late")]

        error = await at.prepare(firm := at.pod("firm", 0, alignment="required"))
        assert "needs 1 of CPUs 2-3" in error
        assert "hands the pod back" in error
        assert [one["reason"] for one in at.conditions(firm, "Ready")] == ["ClaimUndeliverable"]


async def test_where_the_scheduler_has_chosen_a_claim_is_judged_once_the_kubelet_answers():
    async with scene() as at:
        at.listing.is_stalled = True
        far = at.pod("far", 0, on="cpudevnuma001")
        assert await at.prepare(far) == ""
        await until(lambda: at.listing.calls and at.conditions(far, "Ready"))
        assert not at.conditions(far, "Aligned")

        # The next agent finds the claim in the ledger, and its pod in the claim.
        await at.rig.kill()
        at.listing.is_stalled = False
        await at.rig.start_again()
        assert (await at.aligned(far))["status"] == "False"

        error = await at.prepare(at.pod("firm", 0, on="cpudevnuma001", alignment="required"))
        assert (
            f"must lie beside {NIC} on NUMA node 0, but here it would have its CPUs on NUMA node 1" in error
        )
        assert await at.places(at.pod("fine", 1, on="cpudevnuma001", alignment="required")) == ["1"]


async def test_a_claim_that_passes_to_another_pod_is_judged_for_that():
    async with scene() as at:
        ref = at.pod("first", on="cpudevnuma001")
        del at.listing.pods["first"]
        assert await at.prepare(ref) == ""
        await until(lambda: at.listing.calls and at.conditions(ref, "Ready"))
        at.listing.pods["next"] = {"main": ["first"]}
        at.listing.devices["next", "main"] = [(NIC, "nic", [1])]
        at.rig.api.objects[claim_path(ref)]["status"]["reservedFor"][0] |= {"name": "next", "uid": "uid-next"}
        assert (await at.aligned(ref))["status"] == "True"


async def test_a_node_without_plugins_never_asks():
    async with scene(MACHINE, plugins=False) as at:
        await at.places(ref := at.pod("plain"))
        assert (at.listing.calls, at.conditions(ref, "Aligned")) == (0, [])


async def test_a_silent_kubelet_delays_one_claim_briefly_and_fails_only_those_that_insist():
    async with scene(MACHINE) as at:
        at.listing.is_stalled = True
        firm = at.pod("firm", 1, alignment="required")
        refusal = asyncio.create_task(at.prepare(firm))
        assert await at.prepare(at.pod("first", 0)) == ""
        assert not refusal.done()
        assert "its pod's devices are unknown" in await refusal
        assert not at.entries(firm)  # No hand-back, so the device stays on offer.

        at.listing.is_stalled = False
        assert await at.places(firm) == ["1"]


@pytest.mark.parametrize("drivers", [("dra.cpu", "dra.memory"), ("dra.memory", "dra.cpu")])
async def test_single_numa_node_keeps_both_drivers_together_whichever_is_called_first(drivers):
    async with scene("--single-numa-node") as at:
        assert await at.places(at.pod("one", 1, memory="5Gi"), drivers) == ["1", "1"]
        # More CPUs are free on NUMA node 1, but only the other has the memory.
        assert await at.places(at.pod("plain", memory="3Gi"), drivers) == ["0", "0"]
        assert await at.places(at.pod("zero", 0, memory="1Gi"), drivers) == ["0", "0"]
        assert await at.places(at.pod("last", memory="64Mi"), drivers) == ["1", "1"]
        assert not at.warned()


@pytest.mark.parametrize(
    ("drivers", "sizes"),
    [
        (("dra.cpu", "dra.memory"), {"cpus": 1, "memory": "5Gi"}),
        (("dra.memory", "dra.cpu"), {"cpus": 3, "memory": "64Mi"}),
    ],
)
async def test_single_numa_node_keeps_room_for_the_half_of_a_claim_that_is_still_to_come(drivers, sizes):
    """As for the claims of one pod, the kubelet asks one driver for both before it asks the other."""
    async with scene("--single-numa-node", "--shared-cpus=0,4") as at:
        refs = [at.pod(name, **sizes) for name in ("one", "other")]
        for ref in refs:
            assert await at.prepare(ref, drivers[0]) == ""
        assert sorted([await at.places(ref, drivers) for ref in refs]) == [["0", "0"], ["1", "1"]]
