"""Tells performance cores from efficiency cores."""

from collections.abc import Mapping, Sequence
from itertools import pairwise

from pinfold.host import cpufiles
from pinfold.host.cpufiles import CPU_DIR
from pinfold.host.sysfs import Sysfs
from pinfold.model.cpuset import NO_CPUS, CpuSet

# Cores of one design differ by a few percent, through binning and favoured cores.
_CLASS_RATIO = 1.15


def efficiency_cpus(sysfs: Sysfs, cores: Sequence[CpuSet]) -> CpuSet | None:
    """The CPUs of efficiency cores, or None on a machine with one kind of core."""
    named = _named_by_intel(sysfs)
    if named is not None:
        return named
    return _low_in_capacity(sysfs, cores) or _slow_and_clustered(sysfs, cores) or None


def _named_by_intel(sysfs: Sysfs) -> CpuSet | None:
    performance, atom, low_power = (
        sysfs.cpu_list(f"/sys/devices/{unit}/cpus") or NO_CPUS
        for unit in ("cpu_core", "cpu_atom", "cpu_lowpower")
    )
    return atom | low_power if performance or atom or low_power else None


def _low_in_capacity(sysfs: Sysfs, cores: Sequence[CpuSet]) -> CpuSet:
    """Arm has any number of capacities. The widest step between two of them divides the classes."""
    capacity = _per_core(sysfs, cores, "cpu_capacity")
    steps = [(high / low, low) for low, high in pairwise(sorted(set(capacity.values())))]
    ratio, limit = max(steps, default=(1.0, 0))
    return _up_to(capacity, limit) if ratio >= _CLASS_RATIO else NO_CPUS


def _slow_and_clustered(sysfs: Sysfs, cores: Sequence[CpuSet]) -> CpuSet:
    """Intel hybrids whose kernel does not name the kinds: efficiency cores are slower and share an L2.

    Frequency alone would misjudge servers that give some of their equal cores a higher base frequency.
    """
    frequency = _per_core(sysfs, cores, "cpufreq/base_frequency")
    if len(set(frequency.values())) < 2:
        return NO_CPUS
    clustered = [
        value
        for core, value in frequency.items()
        if (l2 := cpufiles.cache(sysfs, core.lowest, level=2)) and not l2[1] <= core
    ]
    if not clustered or max(clustered) == max(frequency.values()):
        return NO_CPUS
    return _up_to(frequency, max(clustered))


def _per_core(sysfs: Sysfs, cores: Sequence[CpuSet], name: str) -> dict[CpuSet, int]:
    """Empty unless every core has a value: a part of them proves nothing."""
    values = {}
    for core in cores:
        value = sysfs.natural(f"{CPU_DIR}/cpu{core.lowest}/{name}")
        if not value:
            return {}
        values[core] = value
    return values


def _up_to(values: Mapping[CpuSet, int], limit: int) -> CpuSet:
    return CpuSet.union(core for core, value in values.items() if value <= limit)
