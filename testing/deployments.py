"""Deployments with claims on the lab, and a pod that outranks them."""

from lab.waiting import wait_for
from pinfold.model.quantity import parse_quantity
from testing.workloads import DRA, container

HIGH = "high"
DEPLOYMENTS = ("cpus", "memory")
_FIRST = 'device.attributes["resource.kubernetes.io"].numaNode == 0'
_PRIORITY_CLASSES = "/apis/scheduling.k8s.io/v1/priorityclasses"


def deploy(workloads, name, *requests, grace):
    """One replica, which uses all of its grace period. Gives the Deployment's path."""
    api, scope, labels = workloads.cluster.api, f"namespaces/{workloads.namespace}", {"app": name}
    template = {"metadata": {"name": name}, "spec": {"spec": {"devices": {"requests": list(requests)}}}}
    api.create(f"{DRA}/{scope}/resourceclaimtemplates", template)
    pod = {
        "containers": [container(claims=[name], script="sleep 3000 & wait")],
        "resourceClaims": [{"name": name, "resourceClaimTemplateName": name}],
        "hostNetwork": True,
        "automountServiceAccountToken": False,
        "terminationGracePeriodSeconds": grace,
    }
    spec = {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}}
    api.create(f"/apis/apps/v1/{scope}/deployments", {"metadata": {"name": name}, "spec": spec})
    return f"/apis/apps/v1/{scope}/deployments/{name}"


def replicas(workloads, name):
    return workloads.cluster.api.get(f"{workloads.core}/pods?labelSelector=app={name}")["items"]


def running_replica(workloads, name):
    def find():
        pods = (one for one in replicas(workloads, name) if "deletionTimestamp" not in one["metadata"])
        return next((one for one in pods if one["status"]["phase"] == "Running"), None)

    return wait_for(f"a replica of {name} to run", find, 120)


def outrank(workloads, name, *requests):
    api = workloads.cluster.api
    if not api.find(f"{_PRIORITY_CLASSES}/{HIGH}"):
        api.create(_PRIORITY_CLASSES, {"metadata": {"name": HIGH}, "value": 1_000_000})
    workloads.claim(name, *requests)
    return workloads.pod(name, container(claims=[name]), priorityClassName=HIGH)


def _on_first_numa_node(name, device_class, capacity=None):
    exactly = {"deviceClassName": device_class, "selectors": [{"cel": {"expression": _FIRST}}]}
    return {"name": name, "exactly": exactly | ({"capacity": {"requests": capacity}} if capacity else {})}


def contest(workloads, grace):
    """Starts the Deployments `cpus` and `memory`. Gives their paths, and requests that need both to go.

    The one of CPUs ends first, so for a while there is room for its replacement.
    """
    slices = (one["spec"] for one in workloads.cluster.api.get(f"{DRA}/resourceslices")["items"])
    device = next(one for spec in slices for one in spec["devices"] if one["name"] == "memory-numa000")
    mebibytes = parse_quantity(device["capacity"]["size"]["value"]) * 11 // 20 >> 20
    cpus = _on_first_numa_node("cpu", "dra.cpu")
    memory = _on_first_numa_node("memory", "dra.memory", {"size": f"{mebibytes}Mi"})
    paths = [deploy(workloads, "cpus", cpus, grace=1), deploy(workloads, "memory", memory, grace=grace)]
    return paths, (cpus, memory)
