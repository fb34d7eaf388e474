"""A whole cluster: a control plane, its nodes, and the ways to talk to it from the host."""

import contextlib
import os
import re
import subprocess
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from lab.api import Api
from lab.control_plane import API_HOST, API_PORT, ControlPlane
from lab.errors import CommandError, LabError
from lab.host import check_virtual_host
from lab.isolation.enclosure import open_enclosure
from lab.isolation.workspace import check_host, open_workspace
from lab.native import start_native_node
from lab.node import Node
from lab.options import Options
from lab.programs.catalog import Programs, packaged_programs
from lab.progress import say
from lab.relay import open_relay
from lab.router import route_services
from lab.service import excerpt
from lab.vm.fleet import start_virtual_nodes
from lab.vm.system import guest_system
from lab.waiting import WaitTimeoutError, wait_for

__all__ = ["Cluster", "Options", "start_cluster"]


class Cluster:
    def __init__(
        self, control_plane: ControlPlane, programs: Programs, api: Api, kubeconfig: Path, logs: Path
    ) -> None:
        self.control_plane = control_plane
        self.programs = programs
        self.api = api
        self.kubeconfig = kubeconfig
        self.logs = logs
        self.nodes: list[Node] = []
        self.version = tuple(map(int, re.findall(r"\d+", api.get("/version")["gitVersion"])[:3]))

    @property
    def node(self) -> Node:
        return self.nodes[0]

    @property
    def kubectl_env(self) -> dict[str, str]:
        """Points kubectl at this cluster, and keeps it out of the user's home."""
        return {"KUBECONFIG": str(self.kubeconfig), "KUBECACHEDIR": str(self.kubeconfig.parent / "cache")}

    def kubectl(self, *args: str | Path, stdin: str | None = None, timeout: float = 120) -> str:
        """Return kubectl's stdout. Failure raises CommandError."""
        done = subprocess.run(
            [self.programs["kubectl"], *args],
            env=self.kubectl_env,
            input=stdin or "",
            capture_output=True,
            errors="replace",
            timeout=timeout,
        )
        if done.returncode != 0:
            raise CommandError(["kubectl", *map(str, args)], done.returncode, done.stdout + done.stderr)
        return done.stdout

    def stop(self, name: str) -> None:
        """Stop "etcd", "kube-apiserver", "kube-scheduler" or "kube-controller-manager"."""
        self.control_plane.daemons[name].stop()

    def start(self, name: str) -> None:
        """Start a program of the control plane unless it runs, and wait until it is ready."""
        self.control_plane.daemons.start(name)

    def restart(self, name: str) -> None:
        self.stop(name)
        self.start(name)

    def log_tails(self, lines: int = 30) -> dict[str, str]:
        """The end of every program's log, and the start of a Go crash in it, by name."""
        return {
            log.stem: excerpt(log.read_text(errors="replace"), lines)
            for log in sorted(self.logs.glob("*.log"))
        }

    def wait_usable(self) -> None:
        """Wait until a pod in the default namespace can run on any node."""
        for node in self.nodes:
            try:
                self._wait_starting(
                    f"node {node.name} to be Ready and untainted", partial(self._schedulable, node.name), 120
                )
            except WaitTimeoutError as error:
                log = excerpt(node.daemons["kubelet"].log())
                raise LabError(f"{error}. From the kubelet's log:\n{log}") from None
        for path in ("serviceaccounts/default", "configmaps/kube-root-ca.crt"):
            self._wait_starting(path, partial(self.api.find, f"/api/v1/namespaces/default/{path}"), 60)

    def _wait_starting(self, description: str, condition: Callable[[], object], timeout: float) -> None:
        def probe() -> object:
            self.control_plane.daemons.restart_crashed()
            for node in self.nodes:
                node.daemons.restart_crashed()
            return condition()

        wait_for(description, probe, timeout)

    def _schedulable(self, name: str) -> bool:
        node = self.api.get(f"/api/v1/nodes/{name}")
        ready = any(c["type"] == "Ready" and c["status"] == "True" for c in node["status"]["conditions"])
        return ready and not node["spec"].get("taints")


@contextlib.contextmanager
def start_cluster(options: Options | None = None) -> Iterator[Cluster]:
    """Run a cluster for the length of a `with` block."""
    options = options or Options()
    if options.machines:
        check_virtual_host(options.guest_programs.architecture if options.guest_programs else "amd64")
    else:
        check_host()
    programs = options.programs or packaged_programs()
    guests = options.guest_programs or programs
    systems = [guest_system(machine.cgroup_version, guests.architecture) for machine in options.machines]
    with contextlib.ExitStack() as stack:
        workspace = stack.enter_context(open_workspace())
        logs = (options.logs or workspace.folder / "logs").resolve()
        logs.mkdir(parents=True, exist_ok=True)

        say("Starting the control plane")
        enclosure = stack.enter_context(open_enclosure("control-plane", workspace, programs, logs))
        control_plane = ControlPlane(enclosure, options)
        control_plane.boot()
        credentials = control_plane.credentials
        port = stack.enter_context(open_relay(lambda: enclosure.connect(API_PORT, host=API_HOST)))
        api = Api(port, credentials.client_tls(), credentials.admin_token)
        stack.callback(api.close)
        kubeconfig = _write_kubeconfig(
            workspace.folder, credentials.admin_kubeconfig(f"https://127.0.0.1:{port}")
        )
        cluster = Cluster(control_plane, programs, api, kubeconfig, logs)
        stack.enter_context(route_services(api, enclosure, cluster.nodes))

        if systems:
            fleet = start_virtual_nodes(workspace.folder, control_plane, systems, guests, options, logs)
            cluster.nodes.extend(stack.enter_context(fleet))
        else:
            say("Starting the node")
            native = start_native_node(workspace, control_plane, programs, options, logs)
            cluster.nodes.append(stack.enter_context(native))
        cluster.wait_usable()
        say(f"Kubernetes {'.'.join(map(str, cluster.version))} is ready")
        yield cluster


def _write_kubeconfig(folder: Path, text: str) -> Path:
    """An admin of the lab is root on the host, so only we and whoever ran sudo may read this."""
    private = folder / "kube"
    private.mkdir(mode=0o700)
    kubeconfig = private / "config"
    kubeconfig.write_text(text)
    if user := os.environ.get("SUDO_UID"):
        for path in (kubeconfig, private):
            os.chown(path, int(user), -1)
    return kubeconfig
