"""ResourceSlicePatches, and the evaluator of their selectors."""

import asyncio

from pinfold.cel.evaluate import CelUnavailableError
from pinfold.model.selection import Verdict
from testing.patches import offline, patch_object, selector
from tests.simulation.api_server import NODE, PATCHES
from tests.simulation.hardware import parse_cpus
from tests.simulation.process import CURRENT
from tests.simulation.scheduler import CPU, attribute

PRIORITY = "kubernetes.io/priority"
_UNDER_L3 = 'device.attributes["dra.cpu"].?cacheL3ID.orValue(-1) == '


async def evaluate(expressions, subjects):
    """Stands in for the child process. It knows the one form of selector that is used here."""

    def verdict(expression):
        if not expression.startswith(_UNDER_L3):
            return Verdict("it does not compile")
        return Verdict(matches=tuple(is_under(one.device, int(expression[-1])) for one in subjects))

    world = CURRENT.get().world
    if expressions:
        await asyncio.sleep(0.2)
        if world.admin.is_cel_broken:
            world.story.fire("CEL cannot start")
            raise CelUnavailableError("the CEL evaluator could not start")
    return list(map(verdict, expressions))


def is_under(device, l3):
    return attribute(device, "dra.cpu/cacheL3ID") == l3


class Admin:
    def __init__(self, world):
        self.is_cel_broken = False
        self._world = world

    def patches(self, kind):
        items = self._world.api.items(PATCHES)
        return [item["spec"]["devices"] for name, item in items.items() if name.startswith(kind)]

    def offline_cpus(self, *effects):
        chosen = (one for one in self.patches("offline") if one["offlineEffect"] in effects)
        return frozenset().union(*(parse_cpus(one["filter"]["cpus"]) for one in chosen))

    def take_offline(self, cpu, effect, slot=0):
        self._world.supply_has_changed = True
        chosen = {"driver": CPU, "cpus": str(cpu)}
        self._apply(f"offline-{slot}", filter=chosen, attributes=offline(f"r{slot}"), offlineEffect=effect)

    def prefer(self, l3):
        chosen = {"driver": CPU, "selectors": [selector(f"{_UNDER_L3}{l3}")]}
        self._apply(f"priority-{l3}", filter=chosen, attributes={PRIORITY: {"int": 5}})

    def cap_memory(self):
        chosen = {"driver": "dra.memory", "device": "memory-numa000"}
        self._apply("capacity", filter=chosen, capacity={"dra.memory/size": {"value": "1Gi"}})

    def spoil(self, *, with_selector):
        chosen = {"selectors": [selector("(")]} if with_selector else {"cpus": "seven"}
        self._apply("bad", filter={"driver": CPU, **chosen}, attributes=offline("bad"))

    def _apply(self, name, **devices):
        generation = next(self._world.serials)
        # So that an edit takes it from one of the agent's watches to another.
        devices["filter"] |= ({}, {"nodeName": NODE}, {"pool": NODE})[generation % 3]
        patch = patch_object(name, **devices)
        patch["metadata"] |= {
            "generation": generation,
            "creationTimestamp": "2026-01-01T00:00:00Z",
        }
        self._world.story.note(
            "admin", f"applies {name}: {devices['filter']} {devices.get('offlineEffect', '')}"
        )
        self._world.api.put(PATCHES, patch)
