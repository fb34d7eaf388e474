"""Another driver's devices, spelt as the API server stores them."""

from pinfold.patches.rules.originals import RECORD_DOMAIN

GPU = "gpu.example.com"
TIER = "admin.example.com/tier"
GOLD = {TIER: {"string": "gold"}}


def gpu(index, model="a100", memory="80Gi", **fields):
    attributes = {"index": {"int": index}, "model": {"string": model}, "firmware": {"version": "1.2.3"}}
    capacity = {"memory": {"value": memory}}
    return {"name": f"gpu-{index}", "attributes": attributes, "capacity": capacity, **fields}


def gpu_spec(*devices, node="n", driver=GPU, generation=1, count=1):
    pool = {"name": node, "generation": generation, "resourceSliceCount": count}
    return {"driver": driver, "nodeName": node, "pool": pool, "devices": list(devices)}


def changed(device, attributes):
    """None removes one."""
    merged = device["attributes"] | attributes
    return device | {"attributes": {name: value for name, value in merged.items() if value is not None}}


def visible(devices):
    """Without the records."""
    return [
        changed(one, {name: None for name in one["attributes"] if name.startswith(RECORD_DOMAIN)})
        for one in devices
    ]
