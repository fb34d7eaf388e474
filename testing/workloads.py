"""Pods and claims for end-to-end tests, and what the kernel shows of them."""

import re
import uuid

from lab.images import BUSYBOX
from lab.waiting import wait_for
from pinfold.model.cpuset import CpuSet
from testing.events import event_saying

DRA = "/apis/resource.k8s.io/v1"
SHOW_CPUS = "grep Cpus_allowed_list /proc/self/status"
STAY = "trap 'exit 0' TERM; sleep 3000 & wait"


def request(cpus=1, name="cpu", **exactly):
    """A request for an amount of one grouped device; with `cpus=None`, for whole devices."""
    amount = {} if cpus is None else {"capacity": {"requests": {"dra.cpu/cpu": str(cpus)}}}
    return {"name": name, "exactly": {"deviceClassName": "dra.cpu", **amount, **exactly}}


def container(name="main", *, claims=(), script=STAY, limit=None, **fields):
    """Logs the CPUs of its first instruction. A claim is `name` or `name/request`."""
    resources = {
        "claims": [dict(zip(("name", "request"), claim.split("/"), strict=False)) for claim in claims]
    }
    if limit:
        resources |= {"limits": {"cpu": limit}, "requests": {"cpu": "10m"}}
    return {
        "name": name,
        "image": BUSYBOX,
        "imagePullPolicy": "Never",
        "command": ["sh", "-c", f"{SHOW_CPUS}; {script}"],
        "resources": resources,
        **fields,
    }


def allowed_cpus(status):
    return [CpuSet.parse(text) for text in re.findall(r"Cpus_allowed_list:\s*(\S+)", status)]


class Pod:
    def __init__(self, workloads, name):
        self._cluster, self._node = workloads.cluster, workloads.node
        self._core = workloads.core
        self.name = name
        self.path = f"{self._core}/pods/{name}"

    def get(self):
        return self._cluster.api.get(self.path)

    def status(self, name="main"):
        status = self.get()["status"]
        statuses = status.get("containerStatuses", []) + status.get("initContainerStatuses", [])
        return next((one for one in statuses if one["name"] == name), {"state": {}, "restartCount": 0})

    def running(self, name="main", restarts=0):
        def is_running():
            status = self.status(name)
            return "running" in status["state"] and status["restartCount"] >= restarts

        wait_for(f"{self.name}/{name} to run", is_running, timeout=150)
        return self

    def pid(self, name="main"):
        return self._node.container_pid(self.status(name)["containerID"].partition("://")[2])

    def cpus(self, name="main"):
        return allowed_cpus(self._node.read(f"/proc/{self.pid(name)}/status"))[0]

    def wait_for_cpus(self, cpus, name="main", timeout=30):
        wait_for(
            f"{self.name}/{name} to run on CPUs {cpus}", lambda: self.cpus(name) == cpus, timeout=timeout
        )

    def cgroup(self, controller, name="main"):
        lines = [
            line.split(":", 2) for line in self._node.read(f"/proc/{self.pid(name)}/cgroup").splitlines()
        ]
        version_1 = [f"/{controller}{path}" for _, names, path in lines if controller in names.split(",")]
        return "/sys/fs/cgroup" + (version_1[0] if version_1 else lines[-1][2])

    def pod_cgroup(self, controller, name="main"):
        """Under systemd, crun puts a container one level lower."""
        return self.cgroup(controller, name).removesuffix("/container").rpartition("/")[0]

    def log(self, name="main"):
        return self._cluster.api.text(f"{self.path}/log?container={name}")

    def first_cpus(self, name="main"):
        return wait_for(
            f"{self.name}/{name} to log its CPUs", lambda: allowed_cpus(self.log(name)), timeout=60
        )[0]

    def event(self, text):
        return event_saying(self._cluster.api, self._core, self.name, text, timeout=90)

    def ungate(self):
        self._cluster.api.patch(self.path, {"spec": {"schedulingGates": None}})
        return self

    def delete(self):
        self._cluster.api.delete(self.path)
        wait_for(f"{self.name} to go", lambda: self._cluster.api.find(self.path) is None, timeout=120)


class Workloads:
    """One test's namespace."""

    def __init__(self, cluster, node):
        self.cluster, self.node = cluster, node
        self.namespace = f"test-{uuid.uuid4().hex[:8]}"
        self.core = f"/api/v1/namespaces/{self.namespace}"
        self.claims = f"{DRA}/namespaces/{self.namespace}/resourceclaims"
        labels = {"resource.kubernetes.io/admin-access": "true"}
        cluster.api.create("/api/v1/namespaces", {"metadata": {"name": self.namespace, "labels": labels}})
        wait_for(
            "the service account",
            lambda: cluster.api.find(f"{self.core}/serviceaccounts/default"),
            timeout=90,
        )

    def claim(self, name, *requests, parameters=None):
        devices = {"requests": list(requests or [request()])}
        if parameters is not None:
            devices["config"] = [{"opaque": {"driver": "dra.cpu", "parameters": parameters}}]
        return self.cluster.api.create(
            self.claims, {"metadata": {"name": name}, "spec": {"devices": devices}}
        )

    def pod(self, name, *containers, **spec):
        containers = list(containers or [container()])
        everyone = containers + spec.get("initContainers", [])
        claims = sorted({claim["name"] for one in everyone for claim in one["resources"]["claims"]})
        spec = {
            "containers": containers,
            "resourceClaims": [{"name": claim, "resourceClaimName": claim} for claim in claims],
            "nodeSelector": {"kubernetes.io/hostname": self.node.name},
            "hostNetwork": True,
            "automountServiceAccountToken": False,
            "terminationGracePeriodSeconds": 2,
        } | spec
        self.cluster.api.create(f"{self.core}/pods", {"metadata": {"name": name}, "spec": spec})
        return Pod(self, name)

    def pinned(self, name, *requests, **fields):
        """A pod with one container, which uses a new claim of the same name."""
        self.claim(name, *requests)
        return self.pod(name, container(claims=[name], **fields))

    def unraised(self, name, *requests, **fields):
        """As `pinned`, but the pod comes before its claim, so admission raises nothing."""
        pod = self.pod(name, container(claims=[name], **fields))
        self.claim(name, *requests)
        return pod

    def gated(self, name, *containers, **spec):
        """A pod that waits for `ungate`. Made before its claim, it can later join it with no request."""
        return self.pod(name, *containers, schedulingGates=[{"name": "example.com/wait"}], **spec)

    def delete_pods(self):
        api = self.cluster.api
        api.delete(f"{self.core}/pods")
        wait_for("the test's pods to go", lambda: not api.get(f"{self.core}/pods")["items"], timeout=240)

    def clear(self):
        api = self.cluster.api
        self.delete_pods()
        api.delete(self.claims)
        wait_for("the test's claims to go", lambda: not api.get(self.claims)["items"], timeout=90)
        api.delete(self.core)
