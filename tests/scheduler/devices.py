"""Slices and requests: the product's own for CPUs, written out here for what it does not publish."""

import functools
import json
import subprocess
import sys

CPU, MEMORY, CACHE = "dra.cpu", "dra.memory", "dra.cache"
CPUS = "dra.cpu/cpu"
NUMA, L3 = "resource.kubernetes.io/numaNode", "dra.cpu/cacheL3ID"
CELLS = "--group-by=uncorecache"
INDIVIDUAL = "--cpu-device-mode=individual"


@functools.cache
def _printed(*flags):
    command = [sys.executable, "-m", "pinfold", "slices", "--output=json", *flags]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def published(machine, *flags, driver=CPU):
    """The specs of `pinfold slices`. The lowest core is not offered, so the first device is two short.

    intel-2s: 2 NUMA nodes of 32 CPUs, an L3 each. intel-snc: 4 of 24, two to an L3.
    amd-2s: 2 of 128, with 8 L3s each.
    """
    items = json.loads(_printed(f"--machine={machine}", *flags))["items"]
    return [item["spec"] for item in items if item["spec"]["driver"] == driver]


def one_slice(driver, *devices):
    return [{"driver": driver, "devices": list(devices)}]


def device(name, attributes=None, **fields):
    numbers = {key: {"int": value} for key, value in (attributes or {}).items()}
    return {"name": name, "attributes": numbers, **fields}


def shareable(name, capacity, attributes=None, **fields):
    """A capacity is a value, or a value and its policy."""
    pairs = {key: one if isinstance(one, tuple) else (one, None) for key, one in capacity.items()}
    spelled = {key: {"value": str(value), "requestPolicy": policy} for key, (value, policy) in pairs.items()}
    return device(name, attributes, allowMultipleAllocations=True, capacity=spelled, **fields)


def memory(*sizes):
    return one_slice(
        MEMORY, *(shareable(f"mem{n}", {"size": size}, {NUMA: n}) for n, size in enumerate(sizes))
    )


def caches(count, numa_of=lambda l3: None, **capacity):
    def attributes(l3):
        return {L3: l3} | ({} if numa_of(l3) is None else {NUMA: numa_of(l3)})

    return one_slice(
        CACHE, *(shareable(f"l3-{n}", {"ways": 12, **capacity}, attributes(n)) for n in range(count))
    )


def ask(driver, amounts=None, name=None, where=None, **exactly):
    if amounts:
        exactly["capacity"] = {"requests": {key: str(value) for key, value in amounts.items()}}
    if where:
        exactly["selectors"] = [{"cel": {"expression": where}}]
    return {"name": name or driver.removeprefix("dra."), "exactly": {"deviceClassName": driver, **exactly}}


def cpus(amount=None, **fields):
    return ask(CPU, None if amount is None else {CPUS: amount}, **fields)


def first_available(*shapes):
    """A shape is (count, CPUs of each)."""
    choices = [{"name": f"by-{count}", **cpus(each, count=count)["exactly"]} for count, each in shapes]
    return {"name": "cpu", "firstAvailable": choices}


def same(attribute, *requests):
    return {"matchAttribute": attribute, "requests": list(requests)}
