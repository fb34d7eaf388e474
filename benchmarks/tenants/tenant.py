"""Pods that touch memory when they are told to. Under Pinfold, a tenant is the same pod with a claim."""

import itertools
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import NamedTuple

from lab.api import Object
from lab.cluster import Cluster
from lab.errors import CommandError
from lab.waiting import HopelessError, wait_for
from pinfold.model.cpuset import CpuSet
from testing.workloads import Pod, Workloads, container, request

HUGEPAGES = "hugepages-2Mi"
URGENT = "urgent"
_CLASSES = {"memory": "dra.memory", HUGEPAGES: "dra.hugepages-2m"}
# `kubectl exec` takes seconds under emulation, so the shell takes its jobs from a pipe.
_OBEY = """trap 'exit 0' TERM; mkfifo /jobs; exec 3<>/jobs; : >/listening
while read -r job <&3; do eval "$job" & done"""
_JOBS = itertools.count()  # For all shells, since a job's output stays in its container.
_TIMEOUT_SECONDS = 150
_SETTLE_SECONDS = 8  # In which the scheduler would have preempted, or tried again.


class Fate(NamedTuple):
    kind: str  # "runs", "waits" or "fails".
    cause: str = ""

    def __str__(self) -> str:
        return f"it {self.kind} ({self.cause})" if self.cause else f"it {self.kind}"


class Shell:
    """One run of a pod's container."""

    def __init__(self, workloads: Workloads, pod: Pod) -> None:
        self._node = workloads.node

        def listening() -> int:
            if (status := pod.get()["status"])["phase"] == "Failed":
                raise HopelessError(f"{pod.name} has failed: {status.get('message')}")
            self._node.read(f"/proc/{(pid := pod.pid())}/root/listening")
            return pid

        self.pid = wait_for(f"{pod.name} to listen", listening, _TIMEOUT_SECONDS, interval=0.5)

    def is_alive(self) -> bool:
        try:
            self._node.read(f"/proc/{self.pid}/root/listening")
        except CommandError:
            return False
        return True

    def run(self, script: str) -> str:
        """What it prints, or "killed" if the container has ended meanwhile."""
        root, output = f"/proc/{self.pid}/root", f"/job-{next(_JOBS)}"

        def answer() -> list[str]:
            return [self._node.read(root + output).strip() if self.is_alive() else "killed"]

        if self.is_alive():
            self._node.write(f"{root}/jobs", f"({script}) >{output}.new 2>&1; mv {output}.new {output}\n")
        return wait_for(f"`{script}` to end", answer, _TIMEOUT_SECONDS, interval=0.5)[0]

    @contextmanager
    def holding(self, mebibytes: int, cpu: int) -> Iterator[bool]:
        """Touches anonymous memory from that CPU, and gives whether it could."""
        fill = f"taskset -c {cpu} dd if=/dev/zero bs={mebibytes}M count=1 iflag=fullblock 2>/dev/null"
        # dd writes its first byte once its buffer is full, and keeps that until the pipe closes.
        said = self.run(f"mkfifo /full /free; {fill} | (head -c 1 >/full; cat /free) & wc -c </full")
        try:
            yield said == "1"
        finally:
            self.run("echo >/free")

    @contextmanager
    def holding_hugepages(self, mebibytes: int, cpu: int) -> Iterator[str]:
        """Gives the error, if there is one."""
        try:
            yield self.run(f"taskset -c {cpu} fallocate -l {mebibytes}M /hugepages/ring").rpartition(": ")[2]
        finally:
            self.run("rm -f /hugepages/ring")


class Tenants:
    """The database, the packet processor and batch, and the pods that visit them."""

    def __init__(self, cluster: Cluster, *, has_claims: bool) -> None:
        self.cluster, self.node, self.has_claims = cluster, cluster.node, has_claims
        self.workloads = Workloads(cluster, cluster.node)
        classes = "/apis/scheduling.k8s.io/v1/priorityclasses"
        if not cluster.api.find(f"{classes}/{URGENT}"):
            cluster.api.create(classes, {"metadata": {"name": URGENT}, "value": 1000})

    def start(self) -> None:
        """Batch is there first. The packet processor gets NUMA node 0, which leaves the database node 1."""
        self.batch = self.pod("batch", {"requests": {"cpu": "100m", "memory": "128Mi"}})
        first = f"grep Cpus_allowed_list /host/{self.shell(self.batch).pid}/status"
        limits = {"cpu": "2", "memory": "128Mi", HUGEPAGES: "32Mi"}
        self.packets = self.pinned("packets", limits, first=first, priorityClassName=URGENT)
        wait_for("the packet processor to be scheduled", lambda: self.packets.get()["spec"].get("nodeName"))
        self.database = self.pinned("database", {"cpu": "2", "memory": "700Mi"}, first=first)
        self.both = (self.database, self.packets)
        for pod in self.both:
            self.shell(pod)

    def shell(self, pod: Pod) -> Shell:
        return Shell(self.workloads, pod)

    def pinned(self, name: str, limits: dict[str, str], **fields: str) -> Pod:
        """A Guaranteed pod that wants all of it on one NUMA node."""
        if not self.has_claims:
            return self.pod(name, {"limits": limits}, **fields)
        requests = [request(int(limits["cpu"]))] + [
            {
                "name": resource.lower(),
                "exactly": {"deviceClassName": _CLASSES[resource], "capacity": {"requests": {"size": size}}},
            }
            for resource, size in limits.items()
            if resource in _CLASSES
        ]
        devices = {
            "requests": requests,
            "constraints": [{"matchAttribute": "resource.kubernetes.io/numaNode"}],
        }
        self.cluster.api.create(
            self.workloads.claims, {"metadata": {"name": name}, "spec": {"devices": devices}}
        )
        return self.pod(name, {"limits": limits, "claims": [{"name": name}]}, **fields)

    def pod(self, name: str, resources: Object, first: str = "", **spec: str) -> Pod:
        """`first` runs as the container starts, and finds the node's processes in /host."""
        volumes = {"host": {"hostPath": {"path": "/proc"}}} if first else {}
        if HUGEPAGES in resources.get("limits", {}):
            volumes["hugepages"] = {"emptyDir": {"medium": "HugePages"}}
        main = container(
            script=f"{first}\n{_OBEY}",
            resources={"claims": []} | resources,
            volumeMounts=[
                {"name": one, "mountPath": f"/{one}", "readOnly": one == "host"} for one in volumes
            ],
        )
        listed = [{"name": one, **source} for one, source in volumes.items()]
        return self.workloads.pod(name, main, volumes=listed, **spec)

    @cached_property
    def numa_nodes(self) -> dict[int, CpuSet]:
        folder = "/sys/devices/system/node"
        numbers = CpuSet.parse(self.node.read(f"{folder}/online").strip())
        return {n: CpuSet.parse(self.node.read(f"{folder}/node{n}/cpulist").strip()) for n in numbers}

    def home(self, pod: Pod) -> CpuSet:
        """The NUMA nodes of its CPUs."""
        own = pod.cpus()
        return CpuSet.of(number for number, cpus in self.numa_nodes.items() if cpus & own)

    def cpu_beside(self, neighbour: Pod, tenant: Pod) -> int:
        """One that the neighbour may use on the tenant's NUMA node."""
        return (neighbour.cpus() & self.numa_nodes[self.home(tenant).lowest]).lowest


def fate(pod: Pod) -> Fate:
    waiting_since = None

    def decided() -> Fate | None:
        nonlocal waiting_since
        status = pod.get()["status"]
        if status["phase"] == "Failed":
            return Fate("fails", status.get("reason", ""))
        if status["phase"] == "Running":
            return Fate("runs")
        refusals = [one for one in status.get("conditions", []) if one.get("reason") == "Unschedulable"]
        if not refusals or status.get("nominatedNodeName"):
            waiting_since = None
            return None
        waiting_since = waiting_since or time.monotonic()
        if time.monotonic() - waiting_since < _SETTLE_SECONDS:
            return None
        cause = re.search(r"available: 1 ([^.]*)", message := refusals[0]["message"])
        return Fate("waits", cause[1] if cause else message)

    return wait_for(f"the fate of {pod.name}", decided, _TIMEOUT_SECONDS, interval=0.5)
