"""Seeded clusters and claims. None is large enough to stall the scheduler."""

import copy
import random

from tests.scheduler.devices import (
    CACHE,
    CELLS,
    CPU,
    CPUS,
    INDIVIDUAL,
    L3,
    MEMORY,
    NUMA,
    ask,
    caches,
    cpus,
    first_available,
    memory,
    published,
    same,
)

PARTITIONED = "--cpu-device-mode=partitioned"
_GROUPED = [
    ("intel-2s",),
    ("intel-2s", "--full-physical-cpus-only"),
    ("intel-snc", CELLS),
    ("intel-snc", "--group-by=socket"),
    ("realtime", "--separate-isolated-cpus"),
]
_SLOTS = (2, {"default": "1", "validValues": ["1"]})
_ATTRIBUTE = 'device.attributes["dra.cpu"]'


def generate(seed):
    """The pools of each node, the requests of claims that come first, and the claim in question."""
    dice = random.Random(seed)
    mode = dice.choice(["grouped"] * 4 + ["individual", "partitioned"])
    nodes = [_pools(dice, mode) for _ in range(dice.choice([1, 1, 2]))]
    earlier = [[_cpu_request(dice, mode, "cpu"), *_others(dice)] for _ in range(dice.choice([0, 1, 1, 2]))]
    requests = [_fancy(dice, mode, _cpu_request(dice, mode, "cpu"))]
    if dice.random() < 0.3:
        requests.append(_cpu_request(dice, mode, "more"))
    requests += _others(dice)
    names = [request["name"] for request in requests]
    constraints = []
    if dice.random() < 0.6:
        constraints.append(same(NUMA, *(name for name in names if name != "cache")))
    if "cache" in names and dice.random() < 0.7:
        constraints.append(same(L3, "cpu", "cache"))
    if "more" in names and not constraints and mode == "grouped":
        requests[:2] = [cpus(dice.randint(1, 20), name=name) for name in names[:2]]
        constraints.append({"distinctAttribute": NUMA, "requests": ["cpu", "more"]})
    return nodes, earlier, requests, constraints


def _pools(dice, mode):
    flags = {"individual": ("realtime", INDIVIDUAL), "partitioned": ("realtime", PARTITIONED)}
    specs = published(*flags.get(mode) or dice.choice(_GROUPED))
    pools = [
        copy.deepcopy([spec for spec in specs if spec["driver"] == CPU]),
        memory(*(f"{dice.choice([4, 8, 16])}Gi" for _ in range(dice.choice([2, 4])))),
    ]
    if dice.random() < 0.9:
        pools.append(caches(2, slots=_SLOTS))
    for device in (device for specs in pools for spec in specs for device in spec.get("devices", ())):
        if dice.random() < 0.1:
            effect = dice.choice(["NoSchedule", "NoSchedule", "None"])
            device["taints"] = [{"key": "example.com/worn", "value": dice.choice("ab"), "effect": effect}]
    return pools


def _cpu_request(dice, mode, name):
    if mode == "individual":
        return ask(CPU, name=name, count=dice.randint(1, 7))
    if mode == "partitioned":
        level = dice.choice(["core", "core", "core", "l3", "socket"])
        count = dice.randint(1, 4) if level == "core" else 1
        return ask(CPU, name=name, where=f'{_ATTRIBUTE}.level == "{level}"', count=count)
    return cpus(dice.choice([None, "1500m", 3, 6, 8, 12, 15, 22, 24, 31, 33]), name=name)


def _others(dice):
    asked = [(MEMORY, {"size": f"{dice.choice([1, 2, 4, 7, 9])}Gi"}), (CACHE, {"ways": dice.randint(1, 9)})]
    return [ask(driver, amounts) for driver, amounts in asked if dice.random() < 0.45]


def _fancy(dice, mode, request):
    exactly, roll = request["exactly"], dice.random()
    selectors = exactly.setdefault("selectors", [])
    if roll < 0.12:
        selectors.append(
            {"cel": {"expression": f"{_ATTRIBUTE}.?numaNodeID.orValue(-1) == {dice.randint(0, 2)}"}}
        )
    elif roll < 0.2:  # Some devices lack the attribute.
        selectors.append(
            {"cel": {"expression": f"{_ATTRIBUTE}.{dice.choice(['numaNodeID', 'coreID'])} >= 0"}}
        )
    elif roll < 0.32:
        exactly["tolerations"] = [
            dice.choice([{"operator": "Exists"}, {"key": "example.com/worn", "value": "a"}])
        ]
    elif roll < 0.35:
        exactly["deviceClassName"] = "dra.missing"
    elif roll < 0.38:
        exactly["capacity"] = {"requests": {CPUS.partition("/")[2]: "1"}}
    elif roll < 0.46 and mode != "partitioned":
        exactly.pop("count", None)
        exactly["allocationMode"] = "All"
    elif roll < 0.56 and mode == "grouped":
        exactly["count"] = dice.randint(2, 3)
    elif roll < 0.68 and mode == "grouped":
        return first_available((1, 48), (2, 24), (3, 16))
    return request
