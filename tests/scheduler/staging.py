"""Puts a made-up scene into the real API server, and plays its kubelets and its workloads' controllers."""

import contextlib
import copy
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from lab.api import ApiError
from lab.waiting import wait_for
from testing.contention import stamp
from testing.scene_api import collection_of, path_of

PRIORITY_CLASSES = "/apis/scheduling.k8s.io/v1/priorityclasses"
_LEASES = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases"


def class_of(priority, policy="PreemptLowerPriority"):
    return f"rank{priority}-{policy.lower()}"


def _each(work, items):
    with ThreadPoolExecutor(4) as threads:
        return list(threads.map(work, items))


@contextlib.contextmanager
def admitting(api, holds):
    """Plays the kubelets for the holds, which the controller waits for before it evicts."""
    over = threading.Event()

    def admit():
        while not over.wait(0.1):
            for hold in api.get(holds)["items"]:
                if "startTime" not in hold["status"]:
                    with contextlib.suppress(ApiError):  # It has gone.
                        status = {"startTime": stamp(time.time())}
                        api.patch(f"{path_of('pods', hold)}/status", {"status": status})

    with ThreadPoolExecutor(1) as thread:
        working = thread.submit(admit)
        try:
            yield
        finally:
            over.set()
    working.result()


class Stage:
    def __init__(self, bench, scene):
        self._bench, self._api, self._scene = bench, bench.api, scene
        self.evicted = set()  # The names of all pods that were seen being deleted.
        owner = self._api.create(
            f"/api/v1/namespaces/{bench.name}/configmaps", {"metadata": {"name": "owner"}}
        )
        self._owner = {"apiVersion": "v1", "kind": "ConfigMap", "name": "owner", "controller": True}
        self._owner["uid"] = owner["metadata"]["uid"]
        self._uids = {}

    def fill(self):
        """All but the pods that wait. Returns when the scheduler and the other controllers have seen it."""
        api, items = self._api, self._scene.items
        for kind in (
            "nodes",
            "resourceslices",
            "persistentvolumes",
            "persistentvolumeclaims",
            "resourceclaims",
        ):
            _each(lambda item, kind=kind: self._create(kind, item), items.get(kind, ()))
        _each(self._run, [pod for pod in items["pods"] if "nodeName" in pod["spec"]])
        _each(self._allocate, [claim for claim in items["resourceclaims"] if "status" in claim])
        _each(lambda item: self._create("poddisruptionbudgets", item), items["poddisruptionbudgets"])
        for kind in ("poddisruptionbudgets", "persistentvolumeclaims"):
            for item in items.get(kind, ()):
                path, wanted = path_of(kind, item), item["status"].items()
                wait_for(
                    f"the status of {path}", lambda p=path, w=wanted: w <= api.get(p)["status"].items(), 90
                )
        self._bench.node()

    def submit(self):
        _each(self._create_pod, [pod for pod in self._scene.items["pods"] if "nodeName" not in pod["spec"]])

    def add(self, name, priority, *asks, like):
        """One more pod that waits, for the same nodes as another."""
        place = {key: self._scene.get("pods", like)["spec"][key] for key in ("nodeSelector", "tolerations")}
        pod = self._scene.waiting(name, priority, *asks, **place)
        self._create("resourceclaims", self._scene.get("resourceclaims", name))
        self._create_pod(pod)

    def _create(self, kind, item):
        item = copy.deepcopy(item)
        metadata = item["metadata"]
        del metadata["uid"]
        metadata["labels"] = metadata.get("labels", {}) | {"case": self._bench.name}
        if kind == "resourceclaims" and "status" in item:
            metadata["finalizers"] = ["resource.kubernetes.io/delete-protection"]
        return self._api.create(collection_of(kind, item), item)

    def _create_pod(self, pod, policy="PreemptLowerPriority"):
        pod = copy.deepcopy(pod)
        pod["spec"] |= {"priorityClassName": class_of(pod["spec"].pop("priority"), policy)}
        pod["spec"]["automountServiceAccountToken"] = False
        pod["metadata"]["ownerReferences"] = [self._owner]
        self._uids[pod["metadata"]["name"]] = self._create("pods", pod)["metadata"]["uid"]

    def _run(self, pod):
        self._create_pod(pod)
        self._api.patch(f"{path_of('pods', pod)}/status", {"status": pod["status"]})

    def _allocate(self, claim):
        users = [one | {"uid": self._uids[one["name"]]} for one in claim["status"]["reservedFor"]]
        status = claim["status"] | {"reservedFor": users}
        self._api.patch(f"{path_of('resourceclaims', claim)}/status", {"status": status})

    @contextlib.contextmanager
    def alive(self):
        """Keeps the nodes' leases, or their pods would soon count as not ready."""
        over = threading.Event()

        def renew():
            while not over.wait(15):
                spec = {"renewTime": stamp(time.time()).replace("Z", ".000000Z")}
                for name in (node["metadata"]["name"] for node in self._scene.items["nodes"]):
                    try:
                        self._api.patch(f"{_LEASES}/{name}", {"spec": spec})
                    except ApiError:
                        self._api.create(_LEASES, {"metadata": {"name": name}, "spec": spec})

        with ThreadPoolExecutor(1) as thread:
            renewing = thread.submit(renew)
            try:
                yield
            finally:
                over.set()
        renewing.result()

    def step(self):
        """Replaces the newly deleted pods, and ends one of the others on each node. Gives all, by name."""
        pods = {one["metadata"]["name"]: one for one in self._api.get(self._bench.pods)["items"]}
        deleted = {name for name, pod in pods.items() if "deletionTimestamp" in pod["metadata"]}
        ending = {pods[name]["spec"]["nodeName"]: name for name in deleted & self.evicted}
        _each(self._replace, deleted - self.evicted)
        _each(
            lambda name: self._api.delete(f"{self._bench.pods}/{name}?gracePeriodSeconds=0"), ending.values()
        )
        self.evicted |= deleted
        return pods

    def _replace(self, name):
        if name.endswith("-again"):  # The test fails for that, by `evicted`.
            return
        pod, again = copy.deepcopy(self._scene.get("pods", name)), {"name": f"{name}-again"}
        pod["metadata"] |= again
        del pod["spec"]["nodeName"]
        for use in pod["spec"].get("resourceClaims", ()):
            claim = self._scene.get("resourceclaims", use["resourceClaimName"])
            self._create("resourceclaims", {"metadata": claim["metadata"] | again, "spec": claim["spec"]})
            use["resourceClaimName"] = again["name"]
        self._create_pod(pod, "Never")  # Or it would have victims of its own.
