"""The patch, claims and pods of a fleet."""

from benchmarks.fleet.witness import ATTRIBUTE, VALUE
from pinfold.kube.client import Object
from testing.patches import patch_object, selector
from testing.workloads import request

CPUS = "5"  # Two such claims do not fit into one NUMA node.
_SECOND_NUMA_NODE = selector('device.attributes["resource.kubernetes.io"].?numaNode.orValue(-1) == 1')
_GOLD = selector('device.attributes["example.com"].?tier.orValue("") == "gold"')

TIER = patch_object("tier", filter={"selectors": [_SECOND_NUMA_NODE]}, attributes={ATTRIBUTE: VALUE})


def claim(name: str) -> Object:
    """It can be allocated only once the patch applies."""
    return {"metadata": {"name": name}, "spec": {"devices": {"requests": [request(CPUS, selectors=[_GOLD])]}}}


def pod(name: str, node: str, **spec: str) -> Object:
    """With the claim of the same name, and a request that admission must raise."""
    term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
    resources = {"claims": [{"name": "cpus"}], "requests": {"cpu": "100m"}}
    return {
        "metadata": {"name": name},
        "spec": {
            "containers": [{"name": "main", "image": "localhost/never-run", "resources": resources}],
            "resourceClaims": [{"name": "cpus", "resourceClaimName": name}],
            "affinity": {
                "nodeAffinity": {
                    "requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}
                }
            },
            # A new node has this taint, and no controller is there to lift it.
            "tolerations": [{"key": "node.kubernetes.io/not-ready", "operator": "Exists"}],
            "automountServiceAccountToken": False,
            **spec,
        },
    }
