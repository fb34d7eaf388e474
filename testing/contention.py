"""Nodes whose devices are taken, and pods that wait for them, as objects that an API server accepts."""

import copy
from datetime import UTC, datetime

from pinfold.diagnose.rules.cluster_devices import ClusterDevices
from pinfold.diagnose.rules.matching import name_of
from pinfold.preemption.rules.cluster import Cluster, read_node, read_volume_limits
from pinfold.preemption.rules.pods import REQUIRED, read_pod

CPU, MEMORY, GPU = "dra.cpu", "dra.memory", "gpu.example.com"
CAPACITY = {CPU: "dra.cpu/cpu", MEMORY: "size"}
NUMA, HOSTNAME, ZONE = (
    "resource.kubernetes.io/numaNode",
    "kubernetes.io/hostname",
    "topology.kubernetes.io/zone",
)
OWN_NAMESPACE = "kube-system"
EPOCH = 1_700_000_000
UNSCHEDULABLE = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}
KINDS = (
    *("nodes", "pods", "resourceslices", "resourceclaims", "deviceclasses", "poddisruptionbudgets"),
    *("namespaces", "csinodes"),
)


def stamp(seconds):
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def share(name, driver, size, numa=0, **attributes):
    """A device that is handed out in amounts. Those of memory are in Gi."""
    unit = "Gi" * (driver == MEMORY)
    policy = {"default": f"{size}{unit}", "validRange": {"min": f"1{unit}", "step": f"1{unit}"}}
    plain = {"resource.kubernetes.io/hugeTLB": False} if driver == MEMORY else {}
    return single(name, numa, **plain, **attributes) | {
        "allowMultipleAllocations": True,
        "capacity": {CAPACITY[driver]: {"value": f"{size}{unit}", "requestPolicy": policy}},
    }


def single(name, numa=0, **attributes):
    values = {NUMA: numa} | attributes
    kinds = {bool: "bool", int: "int", str: "string"}
    return {"name": name, "attributes": {key: {kinds[type(one)]: one} for key, one in values.items()}}


def ask(driver, size=None, count=1, name=None, **exactly):
    if size:
        exactly["capacity"] = {"requests": {CAPACITY[driver]: f"{size}{'Gi' * (driver == MEMORY)}"}}
    name = name or driver.removeprefix("dra.").partition(".")[0]
    return {"name": name, "exactly": {"deviceClassName": driver, "count": count, **exactly}}


def term(key=HOSTNAME, **labels):
    return {"topologyKey": key, "labelSelector": {"matchLabels": labels}}


def repelling(*terms):
    return {"podAntiAffinity": {REQUIRED: list(terms)}}


def attracted(*terms):
    return {"podAffinity": {REQUIRED: list(terms)}}


class Scene:
    """`items` has the objects by their kinds' plurals. A pod's UID is its name."""

    def __init__(self, namespace="default"):
        self.namespace = namespace
        self.items = {kind: [] for kind in KINDS}
        self._drivers = {}  # By node and device.
        for driver in (CPU, MEMORY, GPU):
            selectors = [{"cel": {"expression": f'device.driver == "{driver}"'}}]
            self.add("deviceclasses", driver, is_namespaced=False, spec={"selectors": selectors})

    def add(self, kind, name, metadata=None, *, is_namespaced=True, **body):
        named = {"name": name, "uid": name} | ({"namespace": self.namespace} if is_namespaced else {})
        self.items.setdefault(kind, []).append(item := {"metadata": named | (metadata or {}), **body})
        return item

    def get(self, kind, name):
        return next(one for one in self.items[kind] if one["metadata"]["name"] == name)

    def node(self, name, pools=None, labels=None, taints=(), **allocatable):
        """`pools` has the devices by driver. By default there are 8 CPUs, in one."""
        room = {"cpu": "64", "memory": "256Gi", "pods": "110"} | allocatable
        status = {"capacity": room, "allocatable": room, "conditions": [{"type": "Ready", "status": "True"}]}
        metadata = {"labels": {HOSTNAME: name} | (labels or {})}
        node = self.add(
            "nodes", name, metadata, is_namespaced=False, spec={"taints": [*taints]}, status=status
        )
        for driver, devices in (pools or {CPU: [share("cpu0", CPU, 8)]}).items():
            # The scheduler of 1.34 is right about shareable devices only if each has its own slice.
            is_shared = any(one.get("allowMultipleAllocations") for one in devices)
            groups = [[one] for one in devices] if is_shared else [devices]
            for index, group in enumerate(groups):
                pool = {"name": name, "generation": 1, "resourceSliceCount": len(groups)}
                spec = {"driver": driver, "nodeName": name, "pool": pool, "devices": group}
                self.add("resourceslices", f"{index}-{driver}-{name}", is_namespaced=False, spec=spec)
            self._drivers |= {(name, one["name"]): driver for one in devices}
        return node

    def pod(self, name, priority, claims, labels=None, requests=None, port=None, **spec):
        main = {"name": "main", "image": "localhost/never-run", "resources": {"requests": requests or {}}}
        if port:
            main["ports"] = [{"containerPort": port, "hostPort": port}]
        uses = [{"name": f"c{index}", "resourceClaimName": one} for index, one in enumerate(claims)]
        spec = (
            {"containers": [main], "priority": priority} | ({"resourceClaims": uses} if uses else {}) | spec
        )
        metadata = {"labels": labels or {}, "creationTimestamp": stamp(EPOCH + len(self.items["pods"]))}
        return self.add("pods", name, metadata, spec=spec, status={"phase": "Pending"})

    def running(self, name, node, priority=0, holds=None, *, joins=None, **fields):
        """`holds` has an amount for each device, or None for all of it. Later pods start later."""
        claims = [name] if holds else [joins] if joins else []
        pod = self.pod(name, priority, claims, nodeName=node, **fields)
        ready = [{"type": "Ready", "status": "True"}]
        pod["status"] = {
            "phase": "Running",
            "startTime": pod["metadata"]["creationTimestamp"],
            "conditions": ready,
        }
        if claims:
            claim = self._allocated(name, node, holds) if holds else self.get("resourceclaims", joins)
            claim["status"]["reservedFor"].append({"resource": "pods", "name": name, "uid": name})
        return pod

    def _allocated(self, name, node, holds):
        requests, results = [], []
        for index, (device, size) in enumerate(holds.items()):
            driver = self._drivers[node, device]
            requests.append(request := ask(driver, size, name=f"r{index}"))
            results.append(
                result := {"request": f"r{index}", "driver": driver, "pool": node, "device": device}
            )
            if size:
                result["shareID"] = f"00000000-0000-4000-8000-{len(self.items['resourceclaims']):012x}"
                result["consumedCapacity"] = request["exactly"]["capacity"]["requests"]
        terms = [{"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}]
        allocation = {"devices": {"results": results}, "nodeSelector": {"nodeSelectorTerms": terms}}
        status = {"allocation": allocation, "reservedFor": []}
        return self.add("resourceclaims", name, spec={"devices": {"requests": requests}}, status=status)

    def waiting(self, name, priority, *asks, is_aligned=False, **fields):
        constraints = {"constraints": [{"matchAttribute": NUMA}]} if is_aligned else {}
        self.add("resourceclaims", name, spec={"devices": {"requests": list(asks), **constraints}})
        pod = self.pod(name, priority, [name], **fields)
        pod["status"]["conditions"] = [dict(UNSCHEDULABLE)]
        return pod

    def budget(self, name, allowed, healthy=None, **labels):
        healthy = allowed + 1 if healthy is None else healthy
        spec = {"selector": {"matchLabels": labels}, "minAvailable": healthy - allowed}
        status = {
            "disruptionsAllowed": allowed,
            "currentHealthy": healthy,
            "desiredHealthy": healthy - allowed,
        }
        return self.add("poddisruptionbudgets", name, spec=spec, status=status)

    def cluster(self, now=EPOCH + 10_000):
        items = copy.deepcopy(self.items)
        by_name = {kind: {name_of(one): one for one in found} for kind, found in items.items()}
        return Cluster(
            now=now,
            nodes={name: read_node(one) for name, one in by_name["nodes"].items()},
            pods=[read_pod(one, OWN_NAMESPACE) for one in items["pods"]],
            devices=ClusterDevices(items["resourceslices"], items["resourceclaims"], []),
            claims=by_name["resourceclaims"],
            classes=by_name["deviceclasses"],
            budgets=items["poddisruptionbudgets"],
            namespaces={name: one["metadata"]["labels"] for name, one in by_name["namespaces"].items()},
            volume_limits={name: read_volume_limits(one) for name, one in by_name["csinodes"].items()},
        )
