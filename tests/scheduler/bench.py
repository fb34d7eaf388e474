"""Nodes that exist only in the API server, and what the scheduler makes of pods on them."""

import itertools
import uuid
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from lab.waiting import wait_for
from tests.scheduler.devices import CACHE, CPU, CPUS, MEMORY, ask, device, one_slice

DRA = "/apis/resource.k8s.io/v1"
SLICES = f"{DRA}/resourceslices"
EXTENDED = "example.com/cpu"  # Not one that the classes of the chart have.
_MARKER = "dra.marker"


def install_classes(api):
    for driver in (CPU, MEMORY, CACHE, _MARKER):
        spec = {"selectors": [{"cel": {"expression": f'device.driver == "{driver}"'}}]}
        if driver == CPU:
            spec["extendedResourceName"] = EXTENDED
        api.create(f"{DRA}/deviceclasses", {"metadata": {"name": driver}, "spec": spec})


@dataclass
class Outcome:
    pod: str
    results: list
    # The scheduler's message, if it did not place the pod.
    refusal: str = ""

    @property
    def devices(self):
        return [result["device"] for result in self.results]

    @property
    def charged(self):
        return [result.get("consumedCapacity") for result in self.results]

    @property
    def cpus(self):
        return [amounts[CPUS] for amounts in self.charged]

    @property
    def no_fit(self):
        """The search ended and found nothing, which neither an error nor a timeout shows."""
        return "cannot allocate all claims" in self.refusal and "timed out" not in self.refusal


class Bench:
    """One test's namespace, nodes and slices."""

    def __init__(self, api):
        self.api = api
        self.name = f"case-{uuid.uuid4().hex[:8]}"
        self.pods = f"/api/v1/namespaces/{self.name}/pods"
        self.claims = f"{DRA}/namespaces/{self.name}/resourceclaims"
        self._labels = {"case": self.name}
        self._numbers = itertools.count()
        api.create("/api/v1/namespaces", {"metadata": {"name": self.name}})
        wait_for(
            "the service account", lambda: api.find(f"/api/v1/namespaces/{self.name}/serviceaccounts/default")
        )

    def node(self, *pools):
        """Add a node. A pool is the specs of one driver's slices."""
        name = self._fresh(self.name)
        self._add_node(name, pools, self._labels)
        self._catch_up(name)
        return name

    def islands(self, islands):
        """Add groups of nodes, each for the pods of one case. A node is a list of pools."""
        nodes = [
            (f"{self.name}-{island}-{index}", pools, self._labels | {"island": island})
            for island, members in islands.items()
            for index, pools in enumerate(members)
        ]
        with ThreadPoolExecutor(4) as threads:
            list(threads.map(lambda node: self._add_node(*node), nodes))
        self.node()

    def submit_to_islands(self, claims, suffix, **spec):
        """Create a pod and a claim on each island, from its requests and constraints."""

        def submit(island):
            name, (requests, constraints) = island + suffix, claims[island]
            devices = {"requests": requests, "constraints": constraints}
            self.api.create(self.claims, {"metadata": {"name": name}, "spec": {"devices": devices}})
            return name

        def use(island):
            name, place = island + suffix, {"nodeSelector": self._labels | {"island": island}}
            uses = [{"name": "it", "resourceClaimName": name}]
            self._pod(name, {"claims": [{"name": "it"}]}, uses, **place, **spec)

        with ThreadPoolExecutor(4) as threads:
            names = list(threads.map(submit, claims))
            # A pod that the scheduler sees before its claim would be refused for that.
            self.node()
            list(threads.map(use, claims))
        return names

    def _add_node(self, name, pools, labels):
        room = {"cpu": "256", "memory": "1Ti", "pods": "250"}
        status = {"capacity": room, "allocatable": room, "conditions": [{"type": "Ready", "status": "True"}]}
        self.api.create("/api/v1/nodes", {"metadata": {"name": name, "labels": labels}, "status": status})
        for specs in pools:
            self._publish(name, name, specs)

    def republish(self, node, specs):
        for index, spec in enumerate(specs):
            path = f"{SLICES}/{index:05x}-{spec['driver']}-{node}"
            self.api.patch(path, {"spec": {"devices": spec["devices"]}})
        self._catch_up(node)

    def submit(self, *requests, constraints=()):
        """Create a pod with a claim of the same name."""
        name = self._fresh("pod")
        devices = {"requests": list(requests), "constraints": list(constraints)}
        self.api.create(self.claims, {"metadata": {"name": name}, "spec": {"devices": devices}})
        self._pod(name, {"claims": [{"name": "it"}]}, [{"name": "it", "resourceClaimName": name}])
        return name

    def schedule(self, *requests, constraints=()):
        return self._verdict(self.submit(*requests, constraints=constraints))

    def schedule_extended(self, amount):
        name = self._fresh("pod")
        self._pod(name, {"limits": {EXTENDED: str(amount)}}, [])
        return self._verdict(name)

    def bound(self, name):
        pod = wait_for(f"{name} to be bound", lambda: (pod := self.pod(name))["spec"].get("nodeName") and pod)
        claim = pod["status"].get("extendedResourceClaimStatus", {}).get("resourceClaimName", name)
        return Outcome(name, self.allocated(claim))

    def refusal(self, name):
        """The scheduler's message so far, if any."""
        conditions = self.pod(name)["status"].get("conditions", ())
        return next(
            (c["message"] for c in conditions if (c["type"], c["status"]) == ("PodScheduled", "False")), ""
        )

    def allocated(self, claim):
        def results():
            return self.api.get(f"{self.claims}/{claim}")["status"]["allocation"]["devices"]["results"]

        return wait_for(f"claim {claim} to be allocated", results, timeout=30)

    def pod(self, name):
        return self.api.get(f"{self.pods}/{name}")

    def clear(self):
        self.api.delete(f"{self.pods}?gracePeriodSeconds=0")
        for collection in (SLICES, "/api/v1/nodes"):
            self.api.delete(f"{collection}?labelSelector=case={self.name}")

    def _verdict(self, name):
        wait_for(f"a verdict on {name}", lambda: self.pod(name)["spec"].get("nodeName") or self.refusal(name))
        if refusal := self.refusal(name):
            # Left in place it would be tried again, and take what the next pod is meant to find.
            self.api.delete(f"{self.pods}/{name}")
            return Outcome(name, [], refusal)
        return self.bound(name)

    def _catch_up(self, node):
        """A watch is ordered: once the scheduler has used one more slice, it knows all before it."""
        self._publish(node, self._fresh(node), one_slice(_MARKER, device("marker")))
        self.bound(self.submit(ask(_MARKER)))

    def _publish(self, node, pool, specs):
        for index, spec in enumerate(specs):
            metadata = {"name": f"{index:05x}-{spec['driver']}-{pool}", "labels": self._labels}
            place = {
                "nodeName": node,
                "pool": {"name": pool, "generation": 1, "resourceSliceCount": len(specs)},
            }
            self.api.create(SLICES, {"metadata": metadata, "spec": spec | place})

    def _pod(self, name, resources, claims, **more):
        spec = {
            "containers": [{"name": "main", "image": "localhost/never-run", "resources": resources}],
            "resourceClaims": claims,
            "nodeSelector": self._labels,
            # No kubelet vouches for these nodes, so they get tainted.
            "tolerations": [{"operator": "Exists"}],
            "automountServiceAccountToken": False,
            **more,
        }
        self.api.create(self.pods, {"metadata": {"name": name}, "spec": spec})

    def _fresh(self, prefix):
        return f"{prefix}-{next(self._numbers)}"
