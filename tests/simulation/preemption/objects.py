"""How the doubles and the oracle read pods and claims. A pod's claim has the pod's name."""

import json

from tests.simulation.preemption.api import CLAIMS, PODS

CLAIMANT = "pinfold.dev/claimant"
CAPACITY = "dra.cpu/cpu"


def name_of(item):
    return item["metadata"]["name"]


def node_of(pod):
    return pod["spec"].get("nodeName")


def priority_of(pod):
    return pod["spec"]["priority"]


def is_leaving(pod):
    return "deletionTimestamp" in pod["metadata"]


def may_preempt(pod):
    return pod["spec"].get("preemptionPolicy") != "Never"


def note_of(pod):
    """What a hold says of itself. None for any other pod."""
    text = pod["metadata"].get("annotations", {}).get("pinfold.dev/hold")
    return text and json.loads(text)


def holds(api, node=None):
    found = (one for one in api.objects[PODS].values() if "affinity" in one["spec"])
    return [one for one in found if node in (None, node_of(one))]


def waiting(api):
    return [one for one in api.objects[PODS].values() if not node_of(one)]


def size_of(api, name):
    request = api.objects[CLAIMS][name]["spec"]["devices"]["requests"][0]
    return int(request["exactly"]["capacity"]["requests"][CAPACITY])


def shares(api, node):
    """By claim: its device there, and its CPUs."""
    allocated = ((name, one.get("status", {}).get("allocation")) for name, one in api.objects[CLAIMS].items())
    results = ((name, one["devices"]["results"][0]) for name, one in allocated if one)
    return {
        name: (one["device"], int(one["consumedCapacity"][CAPACITY]))
        for name, one in results
        if one["pool"] == node
    }


def free_cpus(world, node, gone=()):
    """By device."""
    free = dict(world.nodes[node])
    for name, (device, size) in shares(world.api, node).items():
        free[device] -= size * (name not in gone)
    return free
