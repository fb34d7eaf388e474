"""Clusters as admission sees them, from the slices that an agent would publish."""

import functools
import json

from pinfold.admission.rules.catalog import catalog_of, read_offer
from pinfold.cli.local.samples import SAMPLES
from pinfold.config.memory import MemoryConfig
from pinfold.config.programs import CpuConfig, DeviceMode
from pinfold.resources.cpu.rules.offer import offer
from pinfold.resources.memory.rules.offer import supplies
from pinfold.resources.memory.rules.wide import published_memory
from pinfold.slices.features import ServerFeatures
from pinfold.slices.layout import slice_specs
from testing.memory import NODES

INDIVIDUAL, PARTITIONED = {"mode": DeviceMode.INDIVIDUAL}, {"mode": DeviceMode.PARTITIONED}


@functools.cache
def node(machine="intel-2s", version=(1, 36), **config):
    """intel-2s offers 30 and 32 CPUs, with two threads to a core. A NUMA node has 7Gi, and 1Gi of pages."""
    sample, features = SAMPLES[machine](), ServerFeatures(version)
    memory = MemoryConfig(**{key: config.get(key, False) for key in ("node_allocatable", "single_numa_node")})
    specs = slice_specs("dra.cpu", "n", offer(sample, CpuConfig(**config)).devices, features)
    devices = published_memory(sample, supplies(NODES, memory), memory)
    return json.loads(json.dumps(specs + slice_specs("dra.memory", "n", devices, features)))


def catalog(*nodes, classes=None):
    specs = (spec | {"pool": {"name": f"n{index}"}} for index, one in enumerate(nodes) for spec in one)
    return catalog_of(filter(None, map(read_offer, specs)), classes or {})


def ask(class_name="dra.cpu", amount=None, capacity="dra.cpu/cpu", **fields):
    named = {} if amount is None else {"capacity": {"requests": {capacity: str(amount)}}}
    return {"deviceClassName": class_name, **named, **fields}


def claim(*asks):
    """A list stands for a prioritized one."""
    requests = [
        {"name": f"r{index}", "firstAvailable" if isinstance(one, list) else "exactly": one}
        for index, one in enumerate(asks)
    ]
    return {"devices": {"requests": requests}}


def box(name, cpu, memory="1Gi", **fields):
    return {"name": name, "resources": {"limits": {"cpu": str(cpu), "memory": memory}}, **fields}


def pod(*containers, cpus=None, memory=None, **spec):
    given = {"pinfold.dev/cpus": cpus, "pinfold.dev/memory": memory}
    annotations = {key: value for key, value in given.items() if value is not None}
    return {"metadata": {"annotations": annotations}, "spec": {"containers": list(containers), **spec}}
