"""The cpusets of the host's cgroups and of pause containers. No container's is ever among them."""

import contextlib
import errno
import os
from collections.abc import Collection, Iterator
from pathlib import Path

from pinfold.host import nested_cpusets
from pinfold.host.cgroupfs import read
from pinfold.host.files import Files
from pinfold.host.layers import container_layers
from pinfold.host.pod_cpuset import Kubepods
from pinfold.resources.quiet.rules.settings import OFF, ON, Kind, Setting, cpus_of
from pinfold.resources.quiet.tasks import SHELTER


class Cpusets:
    """Cgroups are named by their path below the root."""

    def __init__(self, cgroup_root: Path, cpu_folder: Path, exempt: Collection[str], files: Files) -> None:
        self._kubepods = Kubepods(cgroup_root)
        self._root = self._kubepods.root
        self._possible = f"{cpu_folder}/possible"
        self._exempt = exempt
        self._files = files

    def of_host(self) -> list[Setting]:
        if (pods := self._kubepods.directory()) is None:
            raise OSError(errno.ENOTDIR, "the kubelet's cgroup for pods is not in sight")
        return list(self._beside({str(pods.relative_to(self._root)), SHELTER, *self._exempt}, ""))

    def of_pods(self) -> Iterator[str]:
        """The cgroups of all containers, pause containers included."""
        for pod in self._kubepods.pods():
            yield from self._children(pod)

    def is_idle(self, name: str) -> bool:
        """Whether it has one thread. Version 1 shows none of another pid namespace."""
        with contextlib.suppress(OSError):
            file = "tasks" if self._kubepods.is_v1 else "cgroup.threads"
            layers = container_layers(str(self._root), name, file)
            return sum(len(read(f"{one}/{file}").split()) for one in layers.all) == 1
        return False

    def read(self, setting: Setting) -> str:
        folder = f"{self._root}/{setting.name}"
        if setting.kind is Kind.CONTROLLER:
            return ON if "cpuset" in read(f"{folder}/cgroup.subtree_control").split() else OFF
        try:
            cpus = read(f"{folder}/cpuset.cpus")
        except FileNotFoundError:
            if setting.kind is Kind.PAUSE or not Path(folder).exists():
                raise
            return ""  # It gets the file with its parent's controller.
        if self._kubepods.is_v1 and not cpus:
            raise FileNotFoundError(errno.ENOENT, "on version 1, nothing can run in it")
        return cpus

    def write(self, setting: Setting, value: str) -> None:
        folder = self._root / setting.name
        if setting.kind is Kind.CONTROLLER:
            if value == ON or not self._is_controller_needed(setting.name):
                word = "+cpuset" if value == ON else "-cpuset"
                self._files.write_value(f"{folder}/cgroup.subtree_control", word)
        elif self._kubepods.is_v1:  # It refuses a CPU that its parent lacks, as after an unplugging.
            bounds = cpus_of(read(f"{folder.parent}/cpuset.cpus"))
            nested_cpusets.move_tree(str(folder), cpus_of(value) & bounds or bounds, self._files)
        else:
            try:
                self._files.write_value(f"{folder}/cpuset.cpus", f"{value}\n")
            except OSError as error:
                if value or error.errno != errno.ENOSPC:
                    raise
                # Some kernels refuse to empty the list of a cgroup that has processes. This means the same.
                self._files.write_value(f"{folder}/cpuset.cpus", read(self._possible))

    def _beside(self, spared: Collection[str], parent: str) -> Iterator[Setting]:
        """The highest cgroups that have none of the spared ones in them."""
        if not self._kubepods.is_v1:
            yield Setting(Kind.CONTROLLER, parent)
        for child in self._children(parent):
            if child in spared:
                continue
            if any(path.startswith(f"{child}/") for path in spared):
                yield from self._beside(spared, child)
            else:
                yield Setting(Kind.CPUSET, child)

    def _is_controller_needed(self, parent: str) -> bool:
        """Whether somebody else has come to use it since we turned it on."""
        unset = ("", read(self._possible))
        for child in self._children(parent):
            with contextlib.suppress(FileNotFoundError):
                values = (read(f"{self._root}/{child}/cpuset.{name}") for name in ("cpus", "mems"))
                if (
                    any(one not in unset for one in values)
                    or self.read(Setting(Kind.CONTROLLER, child)) == ON
                ):
                    return True
        return False

    def _children(self, parent: str) -> list[str]:
        with contextlib.suppress(FileNotFoundError), os.scandir(f"{self._root}/{parent}") as entries:
            return sorted(f"{parent}/{one.name}".lstrip("/") for one in entries if one.is_dir())
        return []
