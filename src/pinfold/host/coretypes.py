"""Tells performance cores from efficiency cores, and ranks them."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

from pinfold.host import cpufiles
from pinfold.host.cpufiles import CPU_DIR
from pinfold.host.sysfs import Sysfs
from pinfold.model.cpuset import NO_CPUS, CpuSet
from pinfold.model.machine import CoreType

# Cores of one design differ by a few percent, through binning and favoured cores.
_TYPE_RATIO, _RANK_RATIO = 1.15, 1.10
# Firmware also uses CPPC's scale merely to order favoured cores, whose top frequencies are then equal.
_UNCONFIRMED_RATIO = 1.3
_MOST_HYBRID_CORES = 32

_Measure = Mapping[CpuSet, int]  # By core. Higher is faster.


class Design(NamedTuple):
    type: CoreType = CoreType.STANDARD
    rank: int = 0


def core_designs(sysfs: Sysfs, cores: Sequence[CpuSet], with_l3: CpuSet) -> dict[CpuSet, Design]:
    capacity = _per_core(sysfs, cores, "cpu_capacity")
    frequency = _top_frequency(sysfs, cores)
    # Reading CPPC can interrupt each core or wait for the firmware, which a server is spared if it can be.
    is_spared = frequency and len(cores) > _MOST_HYBRID_CORES
    cppc = {} if is_spared else _per_core(sysfs, cores, "acpi_cppc/highest_perf")
    performance, atom, low_power = (
        sysfs.cpu_list(f"/sys/devices/{unit}/cpus") or NO_CPUS
        for unit in ("cpu_core", "cpu_atom", "cpu_lowpower")
    )
    efficient = atom | low_power
    if not (performance or efficient):
        efficient = (
            _slow(capacity, with_l3, _TYPE_RATIO)
            or _slow_and_clustered(sysfs, cores)
            or _slow(frequency, with_l3, _TYPE_RATIO)
            or _slow(cppc, with_l3, _UNCONFIRMED_RATIO if frequency else _TYPE_RATIO)
        )
        if not efficient:
            return dict.fromkeys(cores, Design())

    designs: dict[CpuSet, Design] = {}
    rank = 0
    for kind, cpus in (
        (CoreType.PERFORMANCE, CpuSet.union(cores) - efficient),
        (CoreType.EFFICIENCY, efficient - low_power),
        (CoreType.EFFICIENCY, low_power),
    ):
        for alike in _by_speed([core for core in cores if core.lowest in cpus], (capacity, frequency, cppc)):
            designs |= dict.fromkeys(alike, Design(kind, rank))
            rank += 1
    return designs


def _by_speed(cores: Sequence[CpuSet], measures: Iterable[_Measure]) -> list[Sequence[CpuSet]]:
    """Fastest first, by the first measure that tells any cores of the machine apart."""
    measure = next((one for one in measures if len(set(one.values())) > 1), None)
    if measure is None or not cores:
        return [cores] if cores else []
    ordered = sorted(cores, key=measure.__getitem__, reverse=True)
    ranks = [ordered[:1]]
    for faster, core in pairwise(ordered):
        if measure[faster] / measure[core] >= _RANK_RATIO:
            ranks.append([])
        ranks[-1].append(core)
    return [*ranks]


def _slow(measure: _Measure, with_l3: CpuSet, least_ratio: float) -> CpuSet:
    """There can be any number of values. The widest step between two of them divides the types.

    Low-power cores outside the L3 lie further below the efficiency cores than those below the others.
    """
    for values in ({value for core, value in measure.items() if core & with_l3}, set(measure.values())):
        ratio, limit = max(((high / low, low) for low, high in pairwise(sorted(values))), default=(1.0, 0))
        if ratio >= least_ratio:
            return _up_to(measure, limit)
    return NO_CPUS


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


def _top_frequency(sysfs: Sysfs, cores: Sequence[CpuSet]) -> _Measure:
    """It leaves out the boost where that is switched off, so it must be on for all cores or for none."""
    frequency = _per_core(sysfs, cores, "cpufreq/cpuinfo_max_freq")
    if len(set(frequency.values())) < 2:
        return frequency
    boosts = {sysfs.hint(f"{CPU_DIR}/cpu{core.lowest}/cpufreq/boost") for core in cores}
    return {} if {0, 1} <= boosts else frequency


def _per_core(sysfs: Sysfs, cores: Sequence[CpuSet], name: str) -> _Measure:
    """Empty unless every core has a value: a part of them proves nothing."""
    values = {}
    for core in cores:
        value = sysfs.hint(f"{CPU_DIR}/cpu{core.lowest}/{name}")
        if not value:
            return {}
        values[core] = value
    return values


def _up_to(values: _Measure, limit: int) -> CpuSet:
    return CpuSet.union(core for core, value in values.items() if value <= limit)
