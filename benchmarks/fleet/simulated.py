"""Simulated nodes on the lab's control plane, under the chart's rights, with the real controller."""

import contextlib
import json
import os
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

from ruamel.yaml import YAML

from benchmarks.figures import WrongAnswerError
from benchmarks.fleet.kubelets import ADMIN
from lab.cluster import Cluster
from lab.control_plane import SERVER
from lab.helm import NAMESPACE, RELEASE, plain_manifests
from lab.isolation.workspace import CHECKOUT
from lab.service import Service, tail
from lab.versions import options_from_environment
from lab.waiting import wait_for
from pinfold.patches.rules.patch import PATCHES
from testing.agent_rig import write_host
from testing.machines import regular_machine
from testing.memory import NODES, memory_files
from testing.stub_api import write_kubeconfig

DRA = "/apis/resource.k8s.io/v1"
SLICES = f"{DRA}/resourceslices"
CLAIMS = f"{DRA}/namespaces/default/resourceclaims"
PODS = "/api/v1/namespaces/default/pods"
URGENT = "urgent"  # A PriorityClass.
DEVICES_ON_EACH = 4  # CPUs and memory, on two NUMA nodes.
_MACHINE = regular_machine(sockets=2, cores=4)
CPUS_OFFERED = len(_MACHINE.cpus) - 2  # One core stays shared.
_PORTS = (7001, 7002)  # One for each process of agents.
_LABEL = "simulated"
_AUTHORITY = "ca.pem"
_ROOM = {"cpu": str(len(_MACHINE.cpus)), "memory": "16Gi", "pods": "110"}
# The others would find every node dead, since none has a heartbeat.
_MANAGERS = "resourceclaim-controller", "device-taint-eviction-controller"


@dataclass(frozen=True)
class Fleet:
    cluster: Cluster
    names: list[str]
    manager: Service
    controller: Service
    agents: dict[int, Service]  # By port.

    def meters(self) -> dict[str, Counter[str]]:
        """What each agent has sent and received so far."""
        readings = {}
        for port in self.agents:
            with self.cluster.control_plane.enclosure.connect(port, timeout=60) as connection:
                readings |= json.load(connection.makefile())
        return {name: Counter(reading) for name, reading in readings.items()}

    def agents_log(self) -> str:
        return "".join(service.log() for service in self.agents.values())

    def check_running(self) -> None:
        for service in (self.manager, self.controller, *self.agents.values()):
            if not service.running:
                raise WrongAnswerError(f"{service.name} has ended:\n{tail(service.log())}")

    def cpu_seconds(self) -> Counter[str]:
        plane = self.cluster.control_plane
        services = [
            *((name, plane.daemons[name]) for name in ("etcd", "kube-apiserver", "kube-scheduler")),
            ("kube-controller-manager", self.manager),
            ("controller", self.controller),
            *(("agents", service) for service in self.agents.values()),
        ]
        lines = plane.enclosure.run(["busybox", "cat", *(f"/proc/{one.pid}/stat" for _, one in services)])
        seconds: Counter[str] = Counter()
        for (name, _), line in zip(services, lines.splitlines(), strict=True):
            user, system = line.rpartition(")")[2].split()[11:13]
            seconds[name] += (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")
        return seconds


def prepare(cluster: Cluster) -> list[str]:
    """Install all of the chart but its pods. Gives the controller's arguments."""
    for name in ("kubelet", "containerd"):
        cluster.node.stop(name)
    cluster.stop("kube-controller-manager")
    objects = [one for one in YAML(typ="safe").load_all(plain_manifests()) if one]
    [service] = (one for one in objects if one["kind"] == "Service")
    service["spec"] = {
        "type": "ExternalName",
        "externalName": "127.0.0.1",
    }  # The webhooks, in the lab's network.
    items = [one for one in objects if one["kind"] not in ("DaemonSet", "Deployment")]
    cluster.kubectl(
        "create", "-f", "-", stdin=json.dumps({"apiVersion": "v1", "kind": "List", "items": items})
    )
    cluster.api.create(
        "/apis/scheduling.k8s.io/v1/priorityclasses", {"metadata": {"name": URGENT}, "value": 100}
    )
    wait_for("the patches' API", lambda: cluster.api.find(PATCHES))
    [deployment] = (one for one in objects if one["kind"] == "Deployment")
    arguments = deployment["spec"]["template"]["spec"]["containers"][0]["args"]
    kept = (one for one in arguments if not one.startswith(("--bind-address=", "--webhook-port=")))
    return [*kept, "--bind-address=127.0.0.1:8081", "--webhook-port=443"]


def clear(cluster: Cluster) -> None:
    for namespace in ("default", NAMESPACE):
        cluster.api.delete(f"/api/v1/namespaces/{namespace}/pods?gracePeriodSeconds=0")
    for collection in (SLICES, CLAIMS, f"/api/v1/nodes?labelSelector={_LABEL}"):
        cluster.api.delete(collection)


@contextlib.contextmanager
def start_fleet(cluster: Cluster, size: int, controller_arguments: list[str]) -> Iterator[Fleet]:
    names = [f"node-{size:05}-{number:05}" for number in range(size)]
    with tempfile.TemporaryDirectory(prefix="pinfold-fleet-") as directory, contextlib.ExitStack() as stack:
        folder = Path(directory)

        def spawn(name: str, *arguments: str) -> Service:
            argv = [sys.executable, "-m", *arguments]
            service = cluster.control_plane.enclosure.spawn(name, argv, {"PYTHONPATH": str(CHECKOUT)})
            stack.callback(service.stop if name == "controller" else service.kill)  # It hands its lease on.
            return service

        _write_sysfs(folder)
        (folder / _AUTHORITY).write_text(cluster.control_plane.credentials.ca_pem)
        with ThreadPoolExecutor(4) as threads:
            list(threads.map(lambda name: _add_node(cluster, folder, name), names))
        kubeconfig = _write_identity(cluster, folder, "controller", f"{RELEASE}-controller")
        controller = spawn("controller", "pinfold", *controller_arguments, f"--kubeconfig={kubeconfig}")
        (folder / ADMIN).write_text(cluster.control_plane.credentials.admin_kubeconfig(SERVER))
        stack.callback((manager := _start_manager(cluster, folder / ADMIN)).kill)
        agents = {
            port: spawn(
                f"agents-{n}", "benchmarks.fleet.agents", directory, str(port), *names[n :: len(_PORTS)]
            )
            for n, port in enumerate(_PORTS)
        }
        yield Fleet(cluster, names, manager, controller, agents)


def _start_manager(cluster: Cluster, kubeconfig: Path) -> Service:
    """It evicts from tainted devices, and frees the claims of pods that have gone."""
    flags = "--leader-elect=false", "--secure-port=0", "--kube-api-qps=500", "--kube-api-burst=1000"
    gates = ",".join(
        f"{name}={str(on).lower()}" for name, on in options_from_environment().feature_gates.items()
    )
    argv = ["kube-controller-manager", f"--kubeconfig={kubeconfig}", f"--controllers={','.join(_MANAGERS)}"]
    return cluster.control_plane.enclosure.spawn("manager", [*argv, *flags, f"--feature-gates={gates}"])


def _write_sysfs(folder: Path) -> None:
    write_host(folder, _MACHINE)
    for path, text in memory_files([replace(node, hugepages={}) for node in NODES]).items():
        (folder / path).write_text(text)


def _add_node(cluster: Cluster, folder: Path, name: str) -> None:
    metadata = {"name": name, "labels": {_LABEL: "true", "kubernetes.io/hostname": name}}
    status = {"capacity": _ROOM, "allocatable": _ROOM, "conditions": [{"type": "Ready", "status": "True"}]}
    node = cluster.api.create("/api/v1/nodes", {"metadata": metadata, "status": status})
    # Like the token of an agent's pod, it names the node, which the admission policy insists on.
    bound = {"apiVersion": "v1", "kind": "Node", "name": name, "uid": node["metadata"]["uid"]}
    _write_identity(cluster, folder, name, RELEASE, boundObjectRef=bound)


def _write_identity(cluster: Cluster, folder: Path, name: str, account: str, **spec: object) -> Path:
    """Gives a kubeconfig. The token and the authority are files beside it, as they are in a pod."""
    path = f"/api/v1/namespaces/{NAMESPACE}/serviceaccounts/{account}/token"
    (folder / f"{name}.token").write_text(cluster.api.create(path, {"spec": spec})["status"]["token"])
    server = {"server": SERVER, "certificate-authority": _AUTHORITY}
    return write_kubeconfig(folder / f"{name}.kubeconfig", server, {"tokenFile": f"{name}.token"})
