"""Which patches the real API server sends an agent, with this CRD and with an older one."""

import asyncio
import itertools

import pytest

from lab.helm import CHART
from lab.waiting import wait_for
from pinfold.kube.client import Client
from pinfold.kube.credentials import load_credentials
from pinfold.patches.rules.patch import DEFINITION, PATCHES
from pinfold.patches.source import PatchSource
from testing.patches import offline, patch_object
from testing.waiting import running, until

RELEASES = ["1.34", "1.36"]
CRD = f"/apis/apiextensions.k8s.io/v1/customresourcedefinitions/{DEFINITION}"
FIELDS = "/spec/versions/0/selectableFields"
PATIENCE = 60
OURS = {
    "node": {"nodeName": "n"},
    "pool": {"pool": "n"},
    "both": {"nodeName": "n", "pool": "n"},
    "driver": {"driver": "dra.cpu"},
    "empty": {},
    "none": None,
}
THEIRS = {"other-node": {"nodeName": "m"}, "other-pool": {"pool": "m"}, "n-2": {"nodeName": "n-2"}}


class Follower(asyncio.Event):
    """Notes every snapshot, where an agent would see only some."""

    def __init__(self, client):
        super().__init__()
        self.source = PatchSource(client, "n", self)
        self.seen = []

    def set(self):
        self.seen.append({one.name: one.generation for one in self.source.snapshot.patches})

    async def sees(self, names):
        await until(lambda: self.seen and self.seen[-1].keys() == {*names}, PATIENCE)


def cordon(name, chosen):
    return patch_object(name, filter=chosen, attributes=offline("repair"), offlineEffect="NoSchedule")


def install(cluster):
    selected = f"{PATCHES}?fieldSelector=spec.devices.filter.nodeName=n"
    cluster.kubectl("apply", "--filename", CHART / "crds")
    wait_for("the server to select patches by node", lambda: cluster.api.get(selected), PATIENCE)


@pytest.fixture
async def client(control_plane):
    install(control_plane)
    async with Client(load_credentials(control_plane.kubeconfig)) as client:
        yield client
    install(control_plane)
    control_plane.api.delete(PATCHES)


async def test_stored_patches_stay_in_force_while_the_crd_is_upgraded_and_rolled_back(api, client):
    upgrade = [
        {"op": "add", "path": FIELDS, "value": api.get(CRD)["spec"]["versions"][0]["selectableFields"]}
    ]
    roll_back = [{"op": "remove", "path": FIELDS}]
    api.patch(CRD, roll_back)
    for name, chosen in (OURS | THEIRS | {"blank": {"nodeName": None, "pool": None}}).items():
        await client.create(PATCHES, cordon(name, chosen))
    follower = Follower(client)
    async with running(follower.source.run()):
        await follower.sees(OURS | THEIRS)
        # Only a watch that is open ends at the upgrade. A later one would run its ten minutes.
        await client.create(PATCHES, cordon("late", {"nodeName": "m"}))
        await follower.sees([*OURS, *THEIRS, "late"])
        api.patch(CRD, upgrade)
        await follower.sees(OURS)
        api.patch(CRD, roll_back)
        await follower.sees([*OURS, *THEIRS, "late"])
    assert all(one.keys() >= OURS.keys() for one in follower.seen)


async def test_no_edit_among_the_node_its_pool_and_all_drops_a_patch(client):
    await client.create(PATCHES, cordon("moving", {"nodeName": "n"}))
    follower = Follower(client)

    async def edit(named):
        chosen = {"nodeName": None, "pool": None} | named
        stored = await client.patch(f"{PATCHES}/moving", {"spec": {"devices": {"filter": chosen}}})
        return stored["metadata"]["generation"]

    async with running(follower.source.run()):
        await follower.sees(["moving"])
        for order in itertools.permutations([{"nodeName": "n"}, {"pool": "n"}, {}]):
            for named in order * 3:
                last = {"moving": await edit(named)}
            await until(lambda last=last: follower.seen[-1] == last, PATIENCE)
        generations = [one["moving"] for one in follower.seen]
        assert generations == sorted(generations)
        await edit({"nodeName": "m"})
        await follower.sees([])
        await edit({})
        await follower.sees(["moving"])
