"""The CPUs and memory nodes that pods may use: the effective cpuset of the kubelet's `kubepods` cgroup."""

import contextlib
import os
import re
from dataclasses import dataclass
from pathlib import Path

from pinfold.host.cgroupfs import is_unified, read
from pinfold.model.cpuset import CpuSet

# The systemd driver repeats the path in each name, as in `kubelet-kubepods-burstable.slice`.
_KUBEPODS = re.compile(r"kubepods|(.+-)?kubepods\.slice")
_QOS_CLASS = re.compile(r"burstable|besteffort|.*kubepods-(burstable|besteffort)\.slice")
_BEST_EFFORT = re.compile(r"besteffort|.*kubepods-besteffort\.slice")
_POD = re.compile(r"pod.+|.*kubepods-(\w+-)?pod.+\.slice")
_DEEPEST = 5  # Below the root, for a kubelet with a --cgroup-root.


@dataclass(frozen=True, slots=True)
class PodCpuset:
    cpus: CpuSet
    mems: CpuSet  # NUMA node ids.


class Kubepods:
    """Keep one for repeated reads: it searches only until it has found the cgroup."""

    def __init__(self, cgroup_root: Path) -> None:
        self.is_v1 = not is_unified(cgroup_root)
        self.root = cgroup_root / "cpuset" if self.is_v1 else cgroup_root
        self._directory: Path | None = None

    def directory(self) -> Path | None:
        if self._directory is None or not self._directory.exists():
            self._directory = _search(self.root)
        return self._directory

    def pods(self) -> list[str]:
        """Below the root. As paths they would cost far more, and churn Python's table of interned names."""
        top = self.directory()
        classes = (top, *_children(top, _QOS_CLASS)) if top else ()
        names = {str(parent.relative_to(self.root)): _names(parent, _POD) for parent in classes}
        return [f"{parent}/{pod}" for parent, pods in names.items() for pod in pods]

    def cpu_directory(self) -> Path | None:
        """The same cgroup, where the `cpu` controller has it."""
        if (top := self.directory()) is None or not self.is_v1:
            return top
        return self.root.with_name("cpu") / top.relative_to(self.root)

    def best_effort(self) -> dict[str, Path]:
        """The cgroups of that class's pods under the `cpu` controller, by UID."""
        classes = _children(top, _BEST_EFFORT) if (top := self.cpu_directory()) else ()
        return {_uid_of(pod.name): pod for parent in classes for pod in _children(parent, _POD)}

    def cpuset(self) -> PodCpuset | None:
        """None where the cgroup is not in sight, and so no limit is known."""
        if (top := self.directory()) is None:
            return None
        if not self.is_v1:
            # Without the controller a cgroup has no such files, and the cpuset of the one above.
            chain = (path for path in (top, *top.parents) if path.is_relative_to(self.root))
            return next(filter(None, (_effective(path, "cpuset.{}.effective") for path in chain)), None)
        # Version 1 refuses to create a container with more than its QoS class has.
        found = _effective(top, "cpuset.effective_{}")
        for path in _children(top, _QOS_CLASS):
            if found and (below := _effective(path, "cpuset.effective_{}")):
                found = PodCpuset(
                    found.cpus & below.cpus or found.cpus, found.mems & below.mems or found.mems
                )
        return found


def qos_classes(kubepods: Path) -> list[Path]:
    return _children(kubepods, _QOS_CLASS)


def kubelet_children(directory: Path) -> list[Path]:
    """The cgroups of QoS classes and of pods in this one. Those of containers are the runtime's."""
    return [*_children(directory, _QOS_CLASS), *_children(directory, _POD)]


def _uid_of(name: str) -> str:
    if not name.endswith(".slice"):
        return name.removeprefix("pod")
    return name.removesuffix(".slice").rpartition("-pod")[2].replace("_", "-")


def _search(root: Path) -> Path | None:
    """The highest with a pod in it: a change of driver or of root leaves an empty one behind."""
    level, empty = [root], None
    for _ in range(_DEEPEST):
        level = [child for path in level for child in _children(path)]
        for path in (path for path in level if _KUBEPODS.fullmatch(path.name)):
            if any(_children(one, _POD) for one in (path, *_children(path, _QOS_CLASS))):
                return path
            empty = empty or path
    return empty


def _children(directory: Path, name: re.Pattern[str] | None = None) -> list[Path]:
    return [directory / one for one in _names(directory, name)]


def _names(directory: Path, name: re.Pattern[str] | None) -> list[str]:
    try:
        with os.scandir(directory) as entries:
            names = [entry.name for entry in entries if entry.is_dir(follow_symlinks=False)]
    except OSError:
        return []
    return [one for one in sorted(names) if name is None or name.fullmatch(one)]


def _effective(directory: Path, spelling: str) -> PodCpuset | None:
    with contextlib.suppress(OSError, ValueError):
        cpus, mems = (CpuSet.parse(read(f"{directory}/{spelling.format(one)}")) for one in ("cpus", "mems"))
        if cpus and mems:  # A new cgroup of version 1 is empty until its maker fills it.
            return PodCpuset(cpus, mems)
    return None
