"""A guest without Kubernetes, for questions to its kernel."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from lab.host import check_virtual_host
from lab.isolation.enclosure import open_enclosure
from lab.isolation.workspace import open_workspace
from lab.options import Options
from lab.programs.catalog import packaged_programs
from lab.vm.fleet import start_guests
from lab.vm.machine import Machine
from lab.vm.node import VirtualNode
from lab.vm.system import guest_system


@contextlib.contextmanager
def start_bare_guest(machine: Machine, logs: Path | None = None) -> Iterator[VirtualNode]:
    """It counts as the machine's one lab."""
    check_virtual_host()
    programs, systems = packaged_programs(), [guest_system(machine.cgroup_version)]
    options = Options(machines=(machine,))
    with open_workspace() as workspace:
        logs = (logs or workspace.folder / "logs").resolve()
        logs.mkdir(parents=True, exist_ok=True)
        with (
            open_enclosure("guest", workspace, programs, logs) as enclosure,
            start_guests(workspace.folder, enclosure, systems, programs, options, logs) as [guest],
        ):
            guest.wait_booted()
            yield guest
