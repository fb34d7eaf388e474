"""A Kubernetes node as tests see it. A kind of node supplies only the ways to reach in."""

import socket
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePath
from typing import ClassVar, Literal

from lab import node_config
from lab.control_plane import API_HOST, API_PORT, SERVER
from lab.credentials import Credentials
from lab.daemons import Daemon, Daemons
from lab.options import Options
from lab.programs.catalog import architecture
from lab.service import Service
from lab.vm.machine import CgroupDriver
from lab.web import http_get

_TASKS = "/run/containerd/io.containerd.runtime.v2.task/k8s.io"
_DEVICE_PLUGIN_SOCKET = "/var/lib/kubelet/device-plugins/kubelet.sock"


class Node(ABC):
    kubeconfig = "/etc/kubernetes/admin.conf"
    kind: ClassVar[Literal["native", "vm"]]
    # Where the node and its pods find the API server. Its certificate is valid for this host.
    api_address = (API_HOST, API_PORT)

    def __init__(
        self,
        name: str,
        address: str,
        pinfold: Sequence[str],
        cni_folder: PurePath,
        cgroup_driver: CgroupDriver = "cgroupfs",
        kubelet_flags: Sequence[str] = (),
    ) -> None:
        self.name = name
        self.address = address
        self.pinfold = list(pinfold)
        self.architecture = architecture()
        self.cgroup_driver = cgroup_driver
        self.oci_runtime = Options.oci_runtime
        self._cni_folder = cni_folder
        kubelet = [
            "kubelet",
            f"--config={node_config.KUBELET_CONFIG}",
            f"--kubeconfig={node_config.KUBELET_KUBECONFIG}",
            f"--hostname-override={name}",
            f"--node-ip={address}",
            "--v=2",
            *kubelet_flags,
        ]
        containerd = ["containerd", f"--config={node_config.CONTAINERD_CONFIG}"]
        self.daemons = Daemons(
            self._spawn_daemon,
            {
                "containerd": Daemon(containerd, self._containerd_ready),
                "kubelet": Daemon(kubelet, self._kubelet_ready),
            },
        )

    @abstractmethod
    def run(
        self, argv: Sequence[str], check: bool = True, stdin: str | None = None, timeout: float = 120
    ) -> str:
        """Run a command on the node and return its stdout. With `check`, failure raises CommandError."""

    @abstractmethod
    def spawn(self, name: str, argv: Sequence[str], env: Mapping[str, str] | None = None) -> Service:
        """Start a long-running program on the node. `env` adds to the node's environment."""

    @abstractmethod
    def connect(self, port: int, host: str = "127.0.0.1") -> socket.socket:
        """Open a TCP connection from the node, to itself or to one of its pods."""

    @abstractmethod
    def import_image(self, archive: Path) -> None:
        """Load the images of a tar file on the host, in OCI's format or that of `docker save`."""

    def boot(self, credentials: Credentials, options: Options, images: Path, number: int = 0) -> None:
        """Join the cluster as its node of that number, with the images of an archive on the host."""
        self.write(node_config.CA_FILE, credentials.ca_pem)
        self.write(self.kubeconfig, credentials.admin_kubeconfig(SERVER))
        self.write(node_config.KUBELET_KUBECONFIG, credentials.kubelet_kubeconfig(SERVER, self.name))
        self.write(node_config.KUBELET_CONFIG, node_config.kubelet(options, self.cgroup_driver))
        self.write(node_config.CNI_CONFIG, node_config.cni(number))
        self.oci_runtime = options.oci_runtime
        self.configure_containerd()
        self.start("containerd")
        self.import_image(images)
        self.start("kubelet")

    def read(self, path: str | PurePath) -> str:
        return self.run(["cat", str(path)])

    def write(self, path: str | PurePath, text: str) -> None:
        """Write a file, making its folder if need be."""
        script = 'mkdir -p "$1" && cat > "$2"'
        self.run(["sh", "-c", script, "write", str(PurePath(path).parent), str(path)], stdin=text)

    def http_get(self, port: int, path: str, host: str = "127.0.0.1") -> tuple[int, str]:
        """The status and body as the node gets them. Status 0 means no answer."""
        return http_get(lambda: self.connect(port, host), path)

    def stop(self, name: str) -> None:
        """Stop "kubelet" or "containerd". Containers go on running."""
        self.daemons[name].stop()

    def start(self, name: str) -> None:
        self.daemons.start(name)

    def restart(self, name: str) -> None:
        self.stop(name)
        self.start(name)

    def configure_containerd(self, nri: bool = True, cdi: bool = True, hugetlb: bool = False) -> None:
        """Rewrite containerd's configuration, for its next start. `hugetlb` has it limit each container."""
        text = node_config.containerd(
            self._cni_folder,
            self.cgroup_driver,
            self.oci_runtime,
            nri=nri,
            cdi=cdi,
            hugetlb=hugetlb,
            slow=self.kind == "vm",
        )
        self.write(node_config.CONTAINERD_CONFIG, text)

    def container_pid(self, container_id: str) -> int:
        """The node's pid of a running container's first process. The id may begin with containerd://."""
        return int(self.read(f"{_TASKS}/{container_id.removeprefix('containerd://')}/init.pid"))

    def _spawn_daemon(self, name: str, argv: Sequence[str]) -> Service:
        return self.spawn(name, argv)

    def _import_from(self, path: str) -> None:
        # Without --local, containerd 2 would pass the archive through one more stream.
        self.run(["ctr", "--namespace=k8s.io", "images", "import", "--local", path], timeout=600)

    def _containerd_ready(self) -> bool:
        # The socket answers before CRI has reloaded its containers; the stream server starts after that.
        if self.http_get(node_config.CONTAINERD_STREAM_PORT, "/")[0] == 0:
            return False
        return "Server:" in self.run(["ctr", "version"])

    def _kubelet_ready(self) -> bool:
        if self.http_get(node_config.KUBELET_HEALTH_PORT, "/healthz")[0] != 200:
            return False
        # It is healthy before cAdvisor and the container manager have started. The latter opens this socket.
        return _DEVICE_PLUGIN_SOCKET in self.read("/proc/net/unix")
