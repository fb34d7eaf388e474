"""The cpusets and CPU quotas of containers and pods, on cgroup v1 and v2."""

import contextlib
import os
from fractions import Fraction
from functools import lru_cache
from pathlib import Path

from pinfold.model.cgroup import ContainerReading, PodQuota
from pinfold.model.cpuset import CpuSet

CGROUP_DIRECTORY = "/sys/fs/cgroup"
# A lifted quota is noted on the pod's cgroup itself: the note survives us, and ends with the pod.
# Kernels before 5.7 take only the second name.
_LIFTED_QUOTA_ATTRIBUTES = ("user.pinfold.quota", "trusted.pinfold.quota")

_parse_cpus = lru_cache(maxsize=256)(CpuSet.parse)


@lru_cache(maxsize=1024)
def cgroup_directory(name: str) -> str | None:
    """Where a runtime's cgroup name lies below the hierarchy's root, for either cgroup driver."""
    if name.count(":") == 2:
        parent, prefix, unit = name.split(":")
        path = f"{_slice_directory(parent)}/{prefix}-{unit}.scope"
    else:
        path = _slice_directory(name)
    parts = [part for part in path.split("/") if part]
    return "/".join(parts) if parts and ".." not in parts else None


def _slice_directory(name: str) -> str:
    if "/" in name or not name.endswith(".slice"):
        return name
    words = name.removesuffix(".slice").split("-")
    return "/".join("-".join(words[:depth]) + ".slice" for depth in range(1, len(words) + 1))


class Cgroups:
    """Reads give None for a cgroup that is not there. Writes raise OSError."""

    def __init__(self, root: Path) -> None:
        self._unified = (root / "cgroup.controllers").exists()
        self._cpuset_root = str(root if self._unified else root / "cpuset")
        self._cpu_root = str(root if self._unified else root / "cpu")

    @property
    def writable(self) -> bool:
        # By the mount: the root's own mode is 0555, which binds a process without capabilities.
        try:
            return not os.statvfs(self._cpuset_root).f_flag & os.ST_RDONLY
        except OSError:
            return False

    def read_container(self, name: str, *, with_quota: bool) -> ContainerReading | None:
        try:
            cpus = _parse_cpus(_read(f"{self._under(self._cpuset_root, name)}/cpuset.cpus"))
        except (OSError, ValueError):
            return None
        with contextlib.suppress(OSError, ValueError):
            return ContainerReading(cpus, with_quota and self._quota(name)[0] is not None)
        return ContainerReading(cpus)

    def read_pod(self, name: str) -> PodQuota | None:
        """None too for a pod that never had a quota."""
        try:
            quota, period = self._quota(name)
            if quota is not None:
                return PodQuota(Fraction(quota, period))
            noted = self._noted_quota(name)
        except (OSError, ValueError):
            return None
        return None if noted is None else PodQuota(Fraction(noted, period), lifted=True)

    def write_cpuset(self, name: str, cpus: CpuSet) -> None:
        _write(f"{self._under(self._cpuset_root, name)}/cpuset.cpus", str(cpus))

    def lift_quota(self, name: str) -> None:
        self._set_quota(name, None)

    def lift_pod_quota(self, name: str) -> None:
        quota, _ = self._quota(name)
        if quota is None:
            return
        directory = self._under(self._cpu_root, name)
        preferred, fallback = _LIFTED_QUOTA_ATTRIBUTES
        try:
            os.setxattr(directory, preferred, str(quota).encode())
        except OSError:
            os.setxattr(directory, fallback, str(quota).encode())
        self._set_quota(name, None)

    def restore_pod_quota(self, name: str) -> None:
        if (quota := self._noted_quota(name)) is not None:
            self._set_quota(name, quota)

    def _noted_quota(self, name: str) -> int | None:
        for attribute in _LIFTED_QUOTA_ATTRIBUTES:
            with contextlib.suppress(OSError):
                return int(os.getxattr(self._under(self._cpu_root, name), attribute))
        return None

    def _quota(self, name: str) -> tuple[int | None, int]:
        directory = self._under(self._cpu_root, name)
        if self._unified:
            quota, period = _read(f"{directory}/cpu.max").split()
        else:
            quota, period = _read(f"{directory}/cpu.cfs_quota_us"), _read(f"{directory}/cpu.cfs_period_us")
        return (None if quota in ("max", "-1") else int(quota)), int(period)

    def _set_quota(self, name: str, quota: int | None) -> None:
        directory = self._under(self._cpu_root, name)
        if self._unified:
            _write(f"{directory}/cpu.max", f"{quota or 'max'} {self._quota(name)[1]}")
        else:
            _write(f"{directory}/cpu.cfs_quota_us", str(quota or -1))

    @staticmethod
    def _under(root: str, name: str) -> str:
        if (directory := cgroup_directory(name)) is None:
            raise FileNotFoundError(f"{name!r} names no cgroup")
        return f"{root}/{directory}"


# Plain descriptors: an audit reads one file for each container, and file objects triple its cost.
def _read(path: str) -> str:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        return os.read(descriptor, 32768).decode().strip()
    finally:
        os.close(descriptor)


def _write(path: str, text: str) -> None:
    descriptor = os.open(path, os.O_WRONLY | os.O_TRUNC)
    try:
        os.write(descriptor, text.encode())
    finally:
        os.close(descriptor)
