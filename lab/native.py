"""A node on this machine's own kernel and CPUs."""

import contextlib
import socket
import sysconfig
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from lab import images
from lab.control_plane import ControlPlane
from lab.isolation.enclosure import Enclosure, open_enclosure
from lab.isolation.workspace import Workspace
from lab.node import Node
from lab.options import Options
from lab.programs.catalog import Programs
from lab.programs.crun import with_crun
from lab.service import Service

_NAME = "lab-node"
# The kubelet refuses a loopback address. This one is reserved for documentation.
_ADDRESS = "192.0.2.10"


class NativeNode(Node):
    kind = "native"

    def __init__(self, enclosure: Enclosure, programs: Programs) -> None:
        self._enclosure = enclosure
        pinfold = Path(sysconfig.get_path("scripts"), "pinfold")
        super().__init__(_NAME, _ADDRESS, [str(pinfold)], programs["loopback"].parent)

    def run(
        self, argv: Sequence[str], check: bool = True, stdin: str | None = None, timeout: float = 120
    ) -> str:
        return self._enclosure.run(argv, check, stdin, timeout)

    def spawn(self, name: str, argv: Sequence[str], env: Mapping[str, str] | None = None) -> Service:
        return self._enclosure.spawn(name, argv, env)

    def connect(self, port: int, host: str = "127.0.0.1") -> socket.socket:
        return self._enclosure.connect(port, host=host)

    def import_image(self, archive: Path) -> None:
        self._import_from(str(archive.resolve()))


@contextlib.contextmanager
def start_native_node(
    workspace: Workspace, control_plane: ControlPlane, programs: Programs, options: Options, logs: Path
) -> Iterator[Node]:
    archive = workspace.folder / "images.tar"
    images.write_archive(programs["busybox"], archive)
    if options.oci_runtime == "crun":
        programs = with_crun(programs)
        # crun runs on v1 or v2, but not on a hybrid that has a controller on v2. So the node gets only v1.
        workspace = replace(workspace, cgroup=workspace.cgroup.without_hybrid())
    with open_enclosure(_NAME, workspace, programs, logs, network_of=control_plane.enclosure) as enclosure:
        node = NativeNode(enclosure, programs)
        node.run(["busybox", "ip", "address", "add", f"{_ADDRESS}/32", "dev", "lo"])
        node.boot(control_plane.credentials, options, archive)
        yield node
