"""What the API server shows of the fleet, through watches that no agent has a part in."""

import asyncio
from collections import Counter

from benchmarks.fleet.simulated import CLAIMS, CPUS_OFFERED, DEVICES_ON_EACH, PODS, SLICES
from pinfold.kube.client import Client, Object
from pinfold.kube.informer import Informer
from pinfold.patches.rules.patch import PATCHES
from pinfold.slices.accounts import ACCOUNTS, decode_accounts
from pinfold.slices.stoppers import real_devices

ATTRIBUTE, VALUE = "example.com/tier", {"string": "gold"}
PUBLISHED, PATCHED, TAINTED, WITHHELD = "published", "patched", "tainted", "withheld"
# How many of a node's devices get each mark. The patch selects one of the two NUMA nodes.
MARKED = {PUBLISHED: DEVICES_ON_EACH, PATCHED: DEVICES_ON_EACH // 2, TAINTED: DEVICES_ON_EACH}
MARKED[WITHHELD] = CPUS_OFFERED  # This one counts CPUs, in the node's accounts.


class Witness:
    def __init__(self, client: Client) -> None:
        self._slices = Informer(client, SLICES, keep=_digest)
        self._patches = Informer(client, PATCHES)
        self._pods = Informer(client, PODS, keep=lambda pod: {"phase": pod["status"]["phase"]})
        self._claims = Informer(client, CLAIMS, keep=_claim_digest)
        self._digests: dict[str, Object] = {}
        self._devices: dict[str, Counter[str]] = {mark: Counter() for mark in MARKED}
        self._slices.listen(self._slice_changed)

    async def run(self) -> None:
        await asyncio.gather(*(one.run() for one in (self._slices, self._patches, self._pods, self._claims)))

    def nodes(self, mark: str) -> set[str]:
        """Those on which every device has the mark that should."""
        return {node for node, count in self._devices[mark].items() if count == MARKED[mark]}

    def on(self, node: str, mark: str) -> int:
        return self._devices[mark][node]

    def is_served(self, pod: str) -> bool:
        """It runs, and the agent has made the claim of the same name Ready."""
        key = f"default/{pod}"
        is_ready = self._claims.objects.get(key, {}).get("is_ready", False)
        return is_ready and self._pods.objects.get(key) == {"phase": "Running"}

    def is_gone(self, pod: str) -> bool:
        """With the allocation of its claim."""
        key = f"default/{pod}"
        return key not in self._pods.objects and not self._claims.objects[key]["is_allocated"]

    def devices(self, mark: str) -> int:
        return self._devices[mark].total()

    def matched(self, patch: str) -> tuple[int, int]:
        """The nodes and devices that its status counts."""
        status = self._patches.objects.get(patch, {}).get("status", {})
        return status.get("matchedNodes", 0), status.get("matchedDevices", 0)

    def _slice_changed(self, name: str) -> None:
        before = self._digests.pop(name, None)
        if now := self._slices.objects.get(name):
            self._digests[name] = now
        for sign, digest in ((-1, before), (1, now)):
            for mark, counts in self._devices.items() if digest else ():
                counts[digest["node"]] += sign * digest[mark]


def _digest(item: Object) -> Object:
    devices = real_devices(item["spec"])
    accounts = decode_accounts(item["metadata"].get("annotations", {}).get(ACCOUNTS, ""))
    return {
        WITHHELD: sum(one.withheld // 1000 for one in accounts if one.resource == "cpu"),
        "node": item["spec"]["nodeName"],
        PUBLISHED: len(devices),
        PATCHED: sum(device["attributes"].get(ATTRIBUTE) == VALUE for device in devices),
        TAINTED: sum(bool(device.get("taints")) for device in devices),
    }


def _claim_digest(claim: Object) -> Object:
    status = claim.get("status", {})
    conditions = (one for device in status.get("devices", ()) for one in device.get("conditions") or ())
    is_ready = any((one["type"], one["status"]) == ("Ready", "True") for one in conditions)
    return {"is_allocated": "allocation" in status, "is_ready": is_ready}
