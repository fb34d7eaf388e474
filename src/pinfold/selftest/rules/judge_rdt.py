"""Whether a reading shows that cache ways and a ceiling hold. What resctrl was told proves nothing."""

from dataclasses import dataclass

from pinfold.diagnose.rules.amounts import rough
from pinfold.model.device import CACHE_DRIVER
from pinfold.selftest.rules.judge import NO_GRANT
from pinfold.selftest.rules.reading import CacheReading, Reading
from pinfold.selftest.rules.results import FAILED, NOT_MEASURED, PASSED, Verdict
from pinfold.selftest.rules.trials import Trial

_TOLERANCE = 1.25  # The counters are sampled, and the limits are kept on average.
_LEAST_FILLED = 0.25
_LEAST_PERCENT = 10
_MOST_LEFT_BY_PERCENT = 0.8  # A percentage sets a delay, and no share of any figure.
_AMD_STEP = 125_000_000
# Under mba_MBps the kernel throttles by one step a second, and has up to nine to go.
_CONTROLLER_SECONDS = 12


@dataclass(frozen=True, slots=True)
class Ceiling:
    amount: int
    percent: bool

    @property
    def parameter(self) -> str:
        return f"{self.amount}%" if self.percent else str(self.amount)

    @property
    def settling_seconds(self) -> float:
        return 0 if self.percent else _CONTROLLER_SECONDS

    def __str__(self) -> str:
        return self.parameter if self.percent else _rate(self.amount)


def _rate(bytes_per_second: int) -> str:
    return f"{bytes_per_second / 1e9:.3g}G/s"


def judge_cache(trial: Trial, reading: Reading) -> Verdict:
    if (seen := reading.cache) is None:
        return NO_GRANT
    if broken := _wrong_ways(trial, seen):
        return Verdict(FAILED, broken)
    l3 = reading.granted[CACHE_DRIVER].get("l3Caches")
    ways = f"resctrl gives the ways {seen.masks[0]:x} of L3 {l3} to the claim alone"
    if not seen.occupancy:
        return Verdict(NOT_MEASURED, f"{ways}, but has no counter of occupancy")
    if len(set(seen.occupancy)) == 1:
        return Verdict(NOT_MEASURED, f"{ways}, but its counter of occupancy never moved")
    if not trial.size:
        return Verdict(NOT_MEASURED, f"{ways}, but does not tell their size")
    before, most, bound = seen.occupancy[0], max(seen.occupancy[1:]), trial.size * _TOLERANCE
    figures = {"claimedBytes": trial.size, "occupiedBytes": most}
    filled = f"reading {rough(trial.task.size)} filled {rough(most)} of the L3"
    filled += f", and the ways hold {rough(trial.size)}"
    if most > before + bound:
        return Verdict(FAILED, filled, figures)
    if most > bound:
        # Lines stay where they are until they are evicted, and count for the group that filled them.
        return Verdict(NOT_MEASURED, f"{filled}, but the group had {rough(before)} already", figures)
    if most < trial.size * _LEAST_FILLED:
        return Verdict(NOT_MEASURED, f"{filled}, which is too little to trust the counter", figures)
    return Verdict(PASSED, filled, figures)


def _wrong_ways(trial: Trial, seen: CacheReading) -> str:
    if not seen.group:
        return "the container runs in resctrl's root group, and so has no ways of its own"
    if not seen.masks or any(mask.bit_count() != trial.ways for mask in seen.masks):
        masks = ", ".join(f"{mask:x}" for mask in seen.masks) or "none"
        return f"the claim asked for {trial.ways} ways, but its group {seen.group} has the mask {masks}"
    if seen.sharers:
        return f"the claim's ways {seen.masks[0]:x} are also those of the groups {', '.join(seen.sharers)}"
    return ""


def ceiling_for(trial: Trial, free: CacheReading) -> Ceiling:
    """Well below what the same claim reached without one."""
    if trial.bandwidth_unit == "percent":
        return Ceiling(max(free.least_throttle, _LEAST_PERCENT), percent=True)
    return Ceiling(max((free.traffic or free.speed) // 2 // _AMD_STEP, 1) * _AMD_STEP, percent=False)


def judge_bandwidth(ceiling: Ceiling, free: CacheReading, reading: Reading) -> Verdict:
    if (seen := reading.cache) is None:
        return NO_GRANT
    if not seen.group:
        return Verdict(FAILED, "the container runs in resctrl's root group, and so has no ceiling of its own")
    if seen.throttle is None or seen.throttle >= (free.throttle or 0):
        return Verdict(FAILED, f"resctrl has no ceiling for the group {seen.group}; the claim set {ceiling}")
    told = f"resctrl has the ceiling of {ceiling}"
    if free.traffic is None or seen.traffic is None:
        return Verdict(NOT_MEASURED, f"{told}, but no counter of memory traffic")
    if not (free.traffic and seen.traffic):
        return Verdict(NOT_MEASURED, f"{told}, but its counter of memory traffic never moved")
    figures = {"freeBytesPerSecond": free.traffic, "limitedBytesPerSecond": seen.traffic}
    rates = (
        f"memory traffic was {_rate(free.traffic)}, and {_rate(seen.traffic)} under a ceiling of {ceiling}"
    )
    bound = free.traffic * _MOST_LEFT_BY_PERCENT if ceiling.percent else ceiling.amount * _TOLERANCE
    if seen.traffic > bound:
        return Verdict(FAILED, rates, figures)
    if bound > free.traffic * _MOST_LEFT_BY_PERCENT:
        return Verdict(NOT_MEASURED, f"{rates}, which the probe is too slow to press against", figures)
    return Verdict(PASSED, rates, figures)
