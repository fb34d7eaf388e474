"""A whole resource in one file, and the agent serving it: lamps, which are lit while a claim holds them.

A lamp is a plain file in the made-up host's `/lamps`, and says `on` or `off`.
"""

import asyncio
import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

import msgspec
import pytest

from pinfold.agent.main import serve
from pinfold.core.claims import recovered
from pinfold.core.resource import Resource
from pinfold.core.rules import Plan, Review
from pinfold.core.state import ResourceState
from pinfold.environment import real_environment
from pinfold.host.grant_files import GrantFiles
from pinfold.host.records import VERSION, Header, decode_current
from pinfold.model.claim import AllocationResult, ClaimRef, PreparedDevice
from pinfold.model.device import Device
from pinfold.model.errors import ClaimError, HeldError
from pinfold.model.granted import Granted, GrantedDevice
from pinfold.model.layout import CDI_DIRECTORY
from testing.agent_rig import NODE_NAME, agent_rig, rig_config
from testing.fake_kubelet import FakeKubelet
from testing.machines import regular_machine
from testing.rig_steps import claim_files
from testing.stub_api import SLICES, claim_path
from testing.waiting import until

DRIVER = "lamps.example.com"
CDI_KIND = f"{DRIVER}/lamps"


# What a claim holds, and how that is stored.


@dataclass(frozen=True)
class LampGrant:
    claim: ClaimRef
    pod_uids: tuple[str, ...]
    results: tuple[AllocationResult, ...]

    @property
    def lamps(self):
        return [result.device for result in self.results]


class LampRecord(Header):
    grant: LampGrant


class LampFormat:
    driver, cdi_kind = DRIVER, CDI_KIND

    def encode(self, grant, boot_id):
        return msgspec.json.encode(LampRecord(VERSION, boot_id, grant))

    def decode(self, content, boot_id):
        record = decode_current(content, boot_id, LampRecord)
        return record.grant if record else None

    def cdi_edits(self, grant):
        return {grant.claim.uid: {"env": [f"LAMPS={','.join(grant.lamps)}"]}}


# Its part of the node's state.


@dataclass(frozen=True, kw_only=True)
class LampState(ResourceState[LampGrant]):
    NAME: ClassVar[str] = "lamps"

    lamps: tuple[str, ...]

    @property
    def holders(self):
        return {lamp: grant.claim for grant in self.grants.values() for lamp in grant.lamps}


# The resource. A reading is what each lamp says, and a write is a lamp with what it should say.


class Lamps(Resource[LampGrant, Mapping[str, str], tuple[str, str]]):
    name, noun, driver = LampState.NAME, "lamps", DRIVER
    pauses = (0.1,)

    def __init__(self, config, env, store, services):
        self._files, self._directory = env.files, config.host_path("/lamps")
        self.records = GrantFiles(config.host_path(CDI_DIRECTORY), env.boot_id, LampFormat(), env.files)
        state = LampState(lamps=tuple(sorted(self._read())))
        store.commit(*recovered(store.state, state, *self.records.recover()))

    # Pure rules.

    def devices(self, node):
        return [Device(lamp) for lamp in LampState.of(node).lamps]

    def allocate(self, node, claim, secret):
        state, grant = LampState.of(node), LampGrant(claim.ref, claim.pod_uids, claim.results)
        for lamp in grant.lamps:
            if lamp not in state.lamps:
                raise ClaimError(f"this node has no lamp {lamp}; recreate the pod")
            if holder := state.holders.get(lamp):
                raise HeldError(f"lamp {lamp} is not free", {holder.uid: str(holder)})
        return grant

    def renew(self, node, held, claim, secret):
        return held if held.results == claim.results else None

    def prepared(self, grant):
        cdi_ids = (f"{CDI_KIND}={grant.claim.uid}",)
        return [PreparedDevice(one.parent_request, one.pool, one.device, cdi_ids) for one in grant.results]

    def status(self, node, grant):
        return Granted(DRIVER, grant.claim, tuple(GrantedDevice(one, {"watts": 40}) for one in grant.results))

    def plan(self, node, observed):
        held = LampState.of(node).holders
        wanted = {lamp: "on" if lamp in held else "off" for lamp in observed}
        return Plan([(lamp, word) for lamp, word in wanted.items() if observed[lamp] != word])

    def review(self, node, began, observed):
        held = LampState.of(began).holders
        return Review(
            node, {held[lamp].uid: f"{lamp} is dark" for lamp in held if observed.get(lamp) != "on"}
        )

    # Its ways to the host, which run on a thread of its own.

    def observe(self, node, starting):
        return self._read()

    def apply(self, observed, writes):
        for lamp, word in writes:
            self._files.write_value(str(self._directory / lamp), word)
        return self._read()

    def _read(self):
        return {path.name: path.read_text() for path in self._directory.iterdir()}


async def agent_with_lamps(config):
    """A resource that Pinfold ships is named in `resources/builtin.py` instead."""
    async with real_environment(config) as env:
        await serve(config, env, more=[Lamps])


if __name__ == "__main__":
    asyncio.run(agent_with_lamps(rig_config()))


# The rest is the agent's work. These tests run this file as the agent's process.


class Room:
    """The lamps of a rigged node, as its cluster and its host see them."""

    def __init__(self, rig, kubelet):
        self.rig, self.kubelet, self.lamps = rig, kubelet, rig.root / "lamps"

    def lit(self):
        return {path.name for path in self.lamps.iterdir() if path.read_text() == "on"}

    def published(self):
        specs = [item["spec"] for item in self.rig.api.items(SLICES) if item["spec"]["driver"] == DRIVER]
        return [device["name"] for spec in specs for device in spec["devices"]]

    def allocate(self, name, lamp):
        claim = ClaimRef("default", name, f"uid-{name}")
        result = {"driver": DRIVER, "request": "light", "pool": NODE_NAME, "device": lamp}
        self.rig.api.put_claim(claim, [result], f"pod-{name}")
        return claim

    async def prepare(self, claim):
        return (await self.kubelet.prepare(claim))[claim.uid]

    async def light(self, name, lamp):
        claim = self.allocate(name, lamp)
        assert (await self.prepare(claim)).error == ""
        await until(lambda: self.ready(claim) == ("True", "Granted", ""))
        return claim

    def ready(self, claim):
        for device in self.rig.api.objects[claim_path(claim)]["status"].get("devices", ()):
            (condition,) = device["conditions"]
            return condition["status"], condition["reason"], condition["message"]
        return None

    def metadata(self):
        return list(self.rig.root.glob(f"var/lib/kubelet/plugins/{DRIVER}/**/metadata.json"))


@pytest.fixture
async def room():
    def furnish(root, _):
        (root / "lamps").mkdir()
        for lamp in ("desk", "porch"):
            (root / "lamps" / lamp).write_text("off")

    async with (
        agent_rig(regular_machine(cores=4), before=furnish, script=__file__) as rig,
        FakeKubelet(rig.root / "var/lib/kubelet", DRIVER) as kubelet,
    ):
        await kubelet.register()
        yield Room(rig, kubelet)


async def test_a_lamp_is_published_prepared_and_released(room):
    await until(lambda: room.published() == ["desk", "porch"])

    claim = room.allocate("reader", "desk")
    (device,) = (await room.prepare(claim)).devices
    assert room.rig.cdi_env(device.cdi_ids) == {"LAMPS": "desk"}
    assert claim_files(room.rig) == [
        "lamps.example.com-lamps_claim-uid-reader.json",  # The CDI spec.
        "lamps.example.com_metadata_uid-reader_light.json",  # The one that mounts the metadata.
        "lamps.example.com_uid-reader.json",  # The record.
    ]
    (metadata,) = room.metadata()
    (described,) = json.loads(metadata.read_text().splitlines()[0])["requests"][0]["devices"]
    assert (described["name"], described["attributes"]) == ("desk", {f"{DRIVER}/watts": {"int": 40}})
    await until(lambda: room.ready(claim) == ("True", "Granted", ""))
    assert room.lit() == {"desk"}

    assert await room.kubelet.unprepare(claim) == {claim.uid: ""}
    assert claim_files(room.rig) == room.metadata() == []
    await until(lambda: not room.lit())


async def test_drift_is_repaired_and_what_cannot_be_shows_in_the_claim(room):
    claim = await room.light("reader", "desk")
    (room.lamps / "desk").write_text("off")
    (room.lamps / "porch").write_text("on")
    await until(lambda: room.lit() == {"desk"})

    (room.lamps / "desk").rename(room.rig.root / "cupboard")
    await until(lambda: room.ready(claim) == ("False", "NotEnforced", "desk is dark"))
    (room.rig.root / "cupboard").rename(room.lamps / "desk")
    await until(lambda: room.ready(claim) == ("True", "Granted", ""))


async def test_the_next_agent_recovers_the_grant_of_a_killed_one(room):
    claim = await room.light("reader", "desk")
    files = claim_files(room.rig)
    await room.rig.kill()
    (room.lamps / "desk").write_text("off")
    await room.rig.start_again()
    await room.kubelet.register()

    await until(lambda: room.lit() == {"desk"})  # With no new call from the kubelet.
    assert claim_files(room.rig) == files
    assert "held by default/reader" in (await room.prepare(room.allocate("rival", "desk"))).error
    assert await room.kubelet.unprepare(claim) == {claim.uid: ""}
    await until(lambda: not room.lit())
