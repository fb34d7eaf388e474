"""What to watch for a change in the pods' cgroups. Each directory is given before it is looked into.

A write raises an event on the file that was written, and a new effective cpuset raises none. That comes of
a write to a cgroup above, of hotplug, or of a partition.
"""

import contextlib
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from pinfold.host.cgroupfs import GONE, cgroup_directory, read
from pinfold.host.mounts import has_cpuset_v2_mode
from pinfold.host.pod_cpuset import Kubepods, qos_classes
from pinfold.model.sources import HOTPLUG, Source, UnwatchableError

_CPUSET = ("cpuset.", "cgroup.subtree_control")
_QUOTA = ("cpu.max", "cpu.cfs_")
_WEIGHT = ("cpu.weight", "cpu.shares")
_WITHOUT_PARTITION = {"cpuset.cpus.partition": "member", "cpuset.cpus.exclusive": ""}


def pod_cpuset_sources(kubepods: Kubepods) -> Iterator[Source]:
    """Of the CPUs and NUMA nodes that pods may use."""
    root, top = kubepods.root, _require(kubepods.directory())
    # Version 1 refuses to narrow a cpuset below its children's, unless it is mounted to act like version 2.
    if has_cpuset_v2_mode() if kubepods.is_v1 else (root / "cgroup.type").exists():
        raise UnwatchableError("a cgroup that is out of sight can narrow the pods' cpuset")
    yield HOTPLUG
    yield from (Source(path, _CPUSET) for path in _down_to(str(root), str(top))[:-1])
    # Pods come and go in it. That is no news, but a QoS class that is still to come would be.
    yield Source(str(top), _CPUSET, entries=kubepods.is_v1 and len(qos_classes(top)) < 2)
    if kubepods.is_v1:
        yield from (Source(str(path), _CPUSET, entries=False) for path in qos_classes(top))
        return
    # However deep a partition lies, the topmost cgroup above it must be one too, or have exclusive CPUs.
    for directory in _children(str(root)):
        yield Source(directory, tuple(_WITHOUT_PARTITION), entries=False)
        for name, usual in _WITHOUT_PARTITION.items():
            with _unless_gone():
                if read(f"{directory}/{name}") != usual:
                    raise UnwatchableError(f"a cpuset partition in {directory} can take the pods' CPUs")


def container_sources(
    kubepods: Kubepods, others: Iterable[str] = (), with_quota: Iterable[str] = ()
) -> Iterator[Source]:
    """Of all cpusets in `kubepods` and in the cgroups named `others`, and of the quotas of those named."""
    yield from pod_cpuset_sources(kubepods)
    root, top = str(kubepods.root), str(_require(kubepods.directory()))
    files = _CPUSET if kubepods.is_v1 else _CPUSET + _QUOTA
    outside = (path for path in _directories(root, others) if not path.startswith(f"{top}/"))
    for directory in (top, *outside):
        yield from (Source(path, _CPUSET) for path in _down_to(root, directory)[:-1])
        yield from _tree(directory, files)
    for directory in _directories(str(kubepods.root.with_name("cpu")), with_quota if kubepods.is_v1 else ()):
        yield from _tree(directory, _QUOTA)


def pod_weight_sources(kubepods: Kubepods) -> Iterator[Source]:
    """Not the weights of the QoS classes, which the kubelet writes every minute."""
    top = _require(kubepods.cpu_directory())
    yield Source(str(top.parent))
    yield Source(str(top))
    classes = [str(path) for path in qos_classes(top)]
    yield from map(Source, classes)
    for parent in (str(top), *classes):
        yield from (Source(pod, _WEIGHT, entries=False) for pod in _children(parent) if pod not in classes)


def _require(kubepods: Path | None) -> Path:
    if kubepods is None:
        raise UnwatchableError("the kubelet's cgroup for pods is not in sight")
    return kubepods


def _directories(root: str, names: Iterable[str]) -> list[str]:
    return [f"{root}/{path}" for path in map(cgroup_directory, names) if path]


def _down_to(root: str, directory: str) -> list[str]:
    parts = directory.removeprefix(root).split("/")
    return [root + "/".join(parts[: depth + 1]) for depth in range(len(parts))]


def _tree(top: str, files: tuple[str, ...]) -> Iterator[Source]:
    directories = [top]
    for directory in directories:
        yield Source(directory, files)
        directories += _children(directory)


def _children(directory: str) -> list[str]:
    with _unless_gone():
        if os.stat(directory).st_nlink != 2:  # noqa: PTH116 - far cheaper than a listing.
            with os.scandir(directory) as entries:
                return [entry.path for entry in entries if entry.is_dir(follow_symlinks=False)]
    return []


@contextlib.contextmanager
def _unless_gone() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in GONE:
            raise
