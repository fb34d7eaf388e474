"""The cgroups that confine a container, where that takes more than one.

Under systemd, crun runs a container in a child of its scope, and gives its settings to both. A sandboxed
runtime runs it in no cgroup of its own, but somewhere in its pod's.
"""

import contextlib
import os
from collections.abc import Callable
from typing import NamedTuple

from pinfold.host.cgroupfs import GONE, read, under
from pinfold.model.cpuset import CpuSet

_CRUN_CHILD = "container"


class Layers(NamedTuple):
    """Directories. The outer one is always written too, since a container can make such a child itself."""

    own: str  # Its values count as the container's.
    outer: str
    inner: tuple[str, ...] = ()

    @property
    def all(self) -> tuple[str, ...]:
        return self.outer, *self.inner

    def differ_from(self, wanted: CpuSet, file: str) -> bool:
        """Whether one beside `own` has another list of CPUs or NUMA nodes. An empty one bounds nothing."""
        others = (read(f"{one}/{file}") for one in self.all if one != self.own)
        return any(text and CpuSet.parse(text) != wanted for text in others)

    def write_cpus(self, cpus: CpuSet, write: Callable[[str, CpuSet], None], *, unified: bool) -> None:
        """Version 1 keeps each cpuset within its parent's at every step. Raises OSError."""
        widens = bool(self.inner) and not unified
        write(self.outer, cpus | CpuSet.parse(read(f"{self.outer}/cpuset.cpus")) if widens else cpus)
        for directory in self.inner:
            try:
                write(directory, cpus)
            except OSError as error:
                if error.errno not in GONE:
                    raise
        if widens:
            write(self.outer, cpus)


def container_layers(root: str, name: str, file: str) -> Layers:
    """A child counts only if it has that file: without the controller, its parent's value holds."""
    directory = under(root, name)
    child = f"{directory}/{_CRUN_CHILD}"
    if directory.endswith(".scope") and os.access(f"{child}/{file}", os.F_OK):
        return Layers(child, directory, (child,))
    return Layers(directory, directory)


def cpuset_layers(root: str, name: str, *, whole_pod: bool) -> Layers:
    """With `whole_pod`, `name` is that of a sandboxed pod's cgroup."""
    if not whole_pod:
        return container_layers(root, name, "cpuset.cpus")
    directory, children = under(root, name), list[str]()
    with contextlib.suppress(FileNotFoundError), os.scandir(directory) as entries:
        children += (entry.path for entry in entries if os.access(f"{entry.path}/cpuset.cpus", os.F_OK))
    return Layers(directory, directory, tuple(children))
