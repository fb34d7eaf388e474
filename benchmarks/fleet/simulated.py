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
from lab.cluster import Cluster
from lab.control_plane import SERVER
from lab.helm import NAMESPACE, RELEASE, plain_manifests
from lab.isolation.workspace import CHECKOUT
from lab.service import Service, tail
from lab.waiting import wait_for
from pinfold.patches.rules.patch import PATCHES
from testing.agent_rig import write_host
from testing.machines import regular_machine
from testing.memory import NODES, memory_files
from testing.stub_api import write_kubeconfig

DRA = "/apis/resource.k8s.io/v1"
SLICES = f"{DRA}/resourceslices"
CLAIMS = f"{DRA}/namespaces/default/resourceclaims"
DEVICES_ON_EACH = 4  # CPUs and memory, on two NUMA nodes.
_MACHINE = regular_machine(sockets=2, cores=4)
_PORTS = (7001, 7002)  # One for each process of agents.
_LABEL = "simulated"
_AUTHORITY = "ca.pem"


@dataclass(frozen=True)
class Fleet:
    cluster: Cluster
    names: list[str]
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
        for service in (self.controller, *self.agents.values()):
            if not service.running:
                raise WrongAnswerError(f"{service.name} has ended:\n{tail(service.log())}")

    def cpu_seconds(self) -> Counter[str]:
        plane = self.cluster.control_plane
        services = [
            *((name, plane.daemons[name]) for name in ("etcd", "kube-apiserver", "kube-scheduler")),
            ("controller", self.controller),
            *(("agents", service) for service in self.agents.values()),
        ]
        lines = plane.enclosure.run(["busybox", "cat", *(f"/proc/{one.pid}/stat" for _, one in services)])
        seconds: Counter[str] = Counter()
        for (name, _), line in zip(services, lines.splitlines(), strict=True):
            user, system = line.rpartition(")")[2].split()[11:13]
            seconds[name] += (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")
        return seconds

    def add_claims(self) -> None:
        """One for each node. No agent has any business with them."""
        devices = {"requests": [{"name": "cpus", "exactly": {"deviceClassName": "dra.cpu"}}]}
        claims = ({"metadata": {"name": name}, "spec": {"devices": devices}} for name in self.names)
        with ThreadPoolExecutor(4) as threads:
            list(threads.map(lambda claim: self.cluster.api.create(CLAIMS, claim), claims))


def prepare(cluster: Cluster) -> None:
    """Install all of the chart but its pods."""
    for name in ("kubelet", "containerd"):
        cluster.node.stop(name)
    cluster.stop("kube-controller-manager")  # It would find every node dead, since none has a kubelet.
    objects = YAML(typ="safe").load_all(plain_manifests())
    items = [one for one in objects if one and one["kind"] not in ("DaemonSet", "Deployment")]
    cluster.kubectl(
        "create", "-f", "-", stdin=json.dumps({"apiVersion": "v1", "kind": "List", "items": items})
    )
    wait_for("the patches' API", lambda: cluster.api.find(PATCHES))


def clear(cluster: Cluster) -> None:
    for collection in (SLICES, CLAIMS, f"/api/v1/nodes?labelSelector={_LABEL}"):
        cluster.api.delete(collection)


@contextlib.contextmanager
def start_fleet(cluster: Cluster, size: int) -> Iterator[Fleet]:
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
        flags = f"--kubeconfig={kubeconfig}", f"--namespace={NAMESPACE}", "--bind-address=127.0.0.1:8081"
        controller = spawn("controller", "pinfold", "controller", *flags)
        agents = {
            port: spawn(
                f"agents-{n}", "benchmarks.fleet.agents", directory, str(port), *names[n :: len(_PORTS)]
            )
            for n, port in enumerate(_PORTS)
        }
        yield Fleet(cluster, names, controller, agents)


def _write_sysfs(folder: Path) -> None:
    write_host(folder, _MACHINE)
    for path, text in memory_files([replace(node, hugepages={}) for node in NODES]).items():
        (folder / path).write_text(text)


def _add_node(cluster: Cluster, folder: Path, name: str) -> None:
    node = cluster.api.create("/api/v1/nodes", {"metadata": {"name": name, "labels": {_LABEL: "true"}}})
    # Like the token of an agent's pod, it names the node, which the admission policy insists on.
    bound = {"apiVersion": "v1", "kind": "Node", "name": name, "uid": node["metadata"]["uid"]}
    _write_identity(cluster, folder, name, RELEASE, boundObjectRef=bound)


def _write_identity(cluster: Cluster, folder: Path, name: str, account: str, **spec: object) -> Path:
    """Gives a kubeconfig. The token and the authority are files beside it, as they are in a pod."""
    path = f"/api/v1/namespaces/{NAMESPACE}/serviceaccounts/{account}/token"
    (folder / f"{name}.token").write_text(cluster.api.create(path, {"spec": spec})["status"]["token"])
    server = {"server": SERVER, "certificate-authority": _AUTHORITY}
    return write_kubeconfig(folder / f"{name}.kubeconfig", server, {"tokenFile": f"{name}.token"})
