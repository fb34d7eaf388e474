"""ResourceSlicePatches for tests."""

from pinfold.model.device import CPU_DRIVER, OFFLINE
from pinfold.patches.rules.carve import carve
from pinfold.patches.rules.match import match
from pinfold.patches.rules.merge import merge
from pinfold.patches.rules.parse import parse_patch
from pinfold.patches.rules.patch import API_VERSION, KIND, PATCHES


def patch_object(name="p", **devices):
    return {"apiVersion": API_VERSION, "kind": KIND, "metadata": {"name": name}, "spec": {"devices": devices}}


def put_patch(api, name, **devices):
    """Gives its UID."""
    item = patch_object(name, **devices)
    item["metadata"] |= {"generation": 1, "creationTimestamp": "2026-01-01T00:00:00Z"}
    return api.put(f"{PATCHES}/{name}", item | {"status": {}})["metadata"]["uid"]


def make_patch(name="p", created="2026-01-01T00:00:00Z", **devices):
    metadata = {"name": name, "uid": f"uid-{name}", "generation": 1, "creationTimestamp": created}
    return parse_patch(patch_object(**devices) | {"metadata": metadata})


def selector(expression):
    return {"cel": {"expression": expression}}


def offline(reason):
    return {OFFLINE: {"string": reason}}


def matches_of(devices, patches):
    """For filters without selectors."""
    names = list(enumerate(device.name for device in devices))
    return [match(patch, names, []) for patch in patches]


def merged_devices(machine, offer, *patches, max_taints=16):
    merged = merge(
        machine, CPU_DRIVER, offer.devices, matches_of(offer.devices, patches), max_taints=max_taints
    )
    return merged, merged.apply(carve(machine, offer, merged.carving).devices)
