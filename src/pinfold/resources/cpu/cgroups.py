"""The cpusets and CPU quotas of containers and pods, on cgroup v1 and v2."""

import contextlib
from fractions import Fraction
from functools import lru_cache
from pathlib import Path

from pinfold.host import nested_cpusets
from pinfold.host.cgroupfs import cpuset_root, is_unified, read, under
from pinfold.host.files import Files
from pinfold.host.layers import container_layers, cpuset_layers
from pinfold.host.originals import CgroupOriginals
from pinfold.model.cgroup import ContainerReading, PodQuota
from pinfold.model.cpuset import CpuSet

_QUOTA_NOTE = "quota"
_parse_cpus = lru_cache(maxsize=256)(CpuSet.parse)


class Cgroups:
    """Reads give None for a cgroup that is not there. Writes raise OSError.

    With `whole_pod`, the name is that of a sandboxed pod's cgroup, which stands for its containers'.
    """

    def __init__(self, root: Path, files: Files) -> None:
        self._files = files
        self._quotas = CgroupOriginals[int | None](files, int, ours=(None,))
        self._unified = is_unified(root)
        self._cpuset_root = cpuset_root(root)
        self._cpu_root = str(root if self._unified else root / "cpu")
        self._quota_file = "cpu.max" if self._unified else "cpu.cfs_quota_us"

    def read_container(
        self, name: str, *, with_quota: bool, whole_pod: bool = False
    ) -> ContainerReading | None:
        try:
            layers = cpuset_layers(self._cpuset_root, name, whole_pod=whole_pod)
            cpus = _parse_cpus(read(f"{layers.own}/cpuset.cpus"))
        except (OSError, ValueError):
            return None
        if self._unified and not (with_quota or layers.inner):  # Nearly all, and a start waits for hundreds.
            return ContainerReading(cpus)
        has_quota = scope_has_quota = is_behind = False
        with contextlib.suppress(OSError, ValueError):
            if with_quota:
                own, outer, inner = container_layers(self._cpu_root, name, self._quota_file)
                has_quota = self._quota(own)[0] is not None
                scope_has_quota = bool(inner) and self._quota(outer)[0] is not None
        with contextlib.suppress(OSError, ValueError):
            is_behind = bool(layers.inner) and layers.differ_from(cpus, "cpuset.cpus")
            if not (is_behind or self._unified):
                is_behind = nested_cpusets.is_behind(layers.own, cpus, self._files)
        return ContainerReading(cpus, has_quota, is_behind, scope_has_quota)

    def effective_cpus(self, name: str, *, whole_pod: bool = False) -> CpuSet | None:
        """Where its tasks can really run, which the cgroups above it and others' partitions decide too."""
        file = "cpus.effective" if self._unified else "effective_cpus"
        try:
            directory = cpuset_layers(self._cpuset_root, name, whole_pod=whole_pod).own
            return _parse_cpus(read(f"{directory}/cpuset.{file}"))
        except (OSError, ValueError):
            return None

    def read_pod(self, name: str) -> PodQuota | None:
        """None too for a pod that never had a quota."""
        try:
            quota, period = self._quota(directory := under(self._cpu_root, name))
            original = self._quotas.original(directory, _QUOTA_NOTE, quota)
        except (OSError, ValueError):
            return None
        return None if original is None else PodQuota(Fraction(original, period), lifted=quota is None)

    def write_cpuset(self, name: str, cpus: CpuSet, *, whole_pod: bool = False) -> None:
        layers = cpuset_layers(self._cpuset_root, name, whole_pod=whole_pod)
        layers.write_cpus(cpus, self._set_cpus, unified=self._unified)

    def lift_quota(self, name: str) -> None:
        for directory in container_layers(self._cpu_root, name, self._quota_file).all:
            self._set_quota(directory, None)

    def lift_pod_quota(self, name: str) -> None:
        quota, _ = self._quota(directory := under(self._cpu_root, name))
        if quota is not None:
            with self._quotas.changing(directory, _QUOTA_NOTE, quota, None):
                self._set_quota(directory, None)

    def restore_pod_quota(self, name: str) -> None:
        quota, _ = self._quota(directory := under(self._cpu_root, name))
        if (original := self._quotas.original(directory, _QUOTA_NOTE, quota)) != quota:
            self._set_quota(directory, original)

    def _set_cpus(self, directory: str, cpus: CpuSet) -> None:
        if self._unified:
            self._files.write_value(f"{directory}/cpuset.cpus", str(cpus))
        else:
            nested_cpusets.move_tree(directory, cpus, self._files)

    def _quota(self, directory: str) -> tuple[int | None, int]:
        if self._unified:
            quota, period = read(f"{directory}/cpu.max").split()
        else:
            quota, period = read(f"{directory}/cpu.cfs_quota_us"), read(f"{directory}/cpu.cfs_period_us")
        return (None if quota in ("max", "-1") else int(quota)), int(period)

    def _set_quota(self, directory: str, quota: int | None) -> None:
        if self._unified:
            self._files.write_value(f"{directory}/cpu.max", f"{quota or 'max'} {self._quota(directory)[1]}")
        else:
            self._files.write_value(f"{directory}/cpu.cfs_quota_us", str(quota or -1))
