"""The cpusets and CPU quotas of containers and pods, on cgroup v1 and v2."""

import contextlib
from fractions import Fraction
from functools import lru_cache
from pathlib import Path

from pinfold.host import nested_cpusets
from pinfold.host.cgroupfs import cpuset_root, is_unified, read, under
from pinfold.host.files import Files
from pinfold.host.originals import CgroupOriginals
from pinfold.model.cgroup import ContainerReading, PodQuota
from pinfold.model.cpuset import CpuSet

_QUOTA_NOTE = "quota"
_parse_cpus = lru_cache(maxsize=256)(CpuSet.parse)


class Cgroups:
    """Reads give None for a cgroup that is not there. Writes raise OSError."""

    def __init__(self, root: Path, files: Files) -> None:
        self._files = files
        self._quotas = CgroupOriginals[int | None](files, int, ours=(None,))
        self._unified = is_unified(root)
        self._cpuset_root = cpuset_root(root)
        self._cpu_root = str(root if self._unified else root / "cpu")

    def read_container(self, name: str, *, with_quota: bool) -> ContainerReading | None:
        try:
            directory = under(self._cpuset_root, name)
            cpus = _parse_cpus(read(f"{directory}/cpuset.cpus"))
        except (OSError, ValueError):
            return None
        has_quota = is_behind = False
        with contextlib.suppress(OSError, ValueError):
            has_quota = with_quota and self._quota(name)[0] is not None
        with contextlib.suppress(OSError):
            is_behind = not self._unified and nested_cpusets.is_behind(directory, cpus, self._files)
        return ContainerReading(cpus, has_quota, is_behind)

    def effective_cpus(self, name: str) -> CpuSet | None:
        """Where its tasks can really run, which the cgroups above it and others' partitions decide too."""
        file = "cpus.effective" if self._unified else "effective_cpus"
        try:
            return _parse_cpus(read(f"{under(self._cpuset_root, name)}/cpuset.{file}"))
        except (OSError, ValueError):
            return None

    def read_pod(self, name: str) -> PodQuota | None:
        """None too for a pod that never had a quota."""
        try:
            quota, period = self._quota(name)
            original = self._quotas.original(under(self._cpu_root, name), _QUOTA_NOTE, quota)
        except (OSError, ValueError):
            return None
        return None if original is None else PodQuota(Fraction(original, period), lifted=quota is None)

    def write_cpuset(self, name: str, cpus: CpuSet) -> None:
        directory = under(self._cpuset_root, name)
        if self._unified:
            self._files.write_value(f"{directory}/cpuset.cpus", str(cpus))
        else:
            nested_cpusets.move_tree(directory, cpus, self._files)

    def lift_quota(self, name: str) -> None:
        self._set_quota(name, None)

    def lift_pod_quota(self, name: str) -> None:
        quota, _ = self._quota(name)
        if quota is not None:
            with self._quotas.changing(under(self._cpu_root, name), _QUOTA_NOTE, quota, None):
                self._set_quota(name, None)

    def restore_pod_quota(self, name: str) -> None:
        quota, _ = self._quota(name)
        if (original := self._quotas.original(under(self._cpu_root, name), _QUOTA_NOTE, quota)) != quota:
            self._set_quota(name, original)

    def _quota(self, name: str) -> tuple[int | None, int]:
        directory = under(self._cpu_root, name)
        if self._unified:
            quota, period = read(f"{directory}/cpu.max").split()
        else:
            quota, period = read(f"{directory}/cpu.cfs_quota_us"), read(f"{directory}/cpu.cfs_period_us")
        return (None if quota in ("max", "-1") else int(quota)), int(period)

    def _set_quota(self, name: str, quota: int | None) -> None:
        directory = under(self._cpu_root, name)
        if self._unified:
            self._files.write_value(f"{directory}/cpu.max", f"{quota or 'max'} {self._quota(name)[1]}")
        else:
            self._files.write_value(f"{directory}/cpu.cfs_quota_us", str(quota or -1))
