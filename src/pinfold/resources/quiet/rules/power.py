"""From a claim's wishes for power to the kernel's values, or to the reason why this machine cannot."""

from collections.abc import Iterator, Mapping

from pinfold.model.cpuset import CpuSet
from pinfold.model.errors import ClaimError
from pinfold.model.tuning import Tuning, spell_frequency
from pinfold.resources.quiet.rules.desired import TunedCpus
from pinfold.resources.quiet.rules.settings import Kind, Observed, Policy, Setting

_NO_DELAY = "n/a"  # To the kernel, 0 means no limit.


def power_values(own: TunedCpus, observed: Observed, online: CpuSet) -> dict[Setting, str]:
    """All or nothing. Raises ClaimError."""
    values = {}
    if (latency := own.tuning.max_wake_latency) is not None:
        for cpu in own.cpus & online:
            setting = Setting(Kind.WAKE_LATENCY, str(cpu))
            if setting not in observed.values and setting not in observed.failures:
                raise ClaimError(f"this kernel cannot limit the wake-up of CPU {cpu}; drop maxWakeLatency")
            values[setting] = str(latency or _NO_DELAY)
    if own.tuning.sets_policy:
        for policy in _policies(own.cpus, observed.policies, online):
            name = str(policy.cpus.lowest)
            is_noted = Setting(Kind.MAX_FREQUENCY, name) in observed.notes
            if own.tuning.max_frequency and policy.is_capped and not is_noted:
                raise ClaimError(
                    f"heat or the firmware slows CPUs {policy.cpus} now, and hides the limit that we would "
                    "have to restore; try later, or drop maxFrequency"
                )
            values |= {Setting(kind, name): value for kind, value in _policy_values(own.tuning, policy)}
    return values


def _policies(cpus: CpuSet, by_cpu: Mapping[int, Policy], online: CpuSet) -> list[Policy]:
    if lacking := CpuSet.of(cpu for cpu in cpus & online if cpu not in by_cpu):
        raise ClaimError(
            f"CPUs {lacking} have no cpufreq driver, as on most virtual machines; "
            "drop governor, minFrequency and maxFrequency"
        )
    policies = list(dict.fromkeys(by_cpu[cpu] for cpu in cpus & online))
    for policy in policies:
        if others := policy.cpus & online - cpus:
            raise ClaimError(
                f"CPUs {policy.cpus & cpus} share their frequency with CPUs {others}; claim all of "
                f"{policy.cpus} with the same settings, or drop governor, minFrequency and maxFrequency"
            )
    return policies


def _policy_values(tuning: Tuning, policy: Policy) -> Iterator[tuple[Kind, str]]:
    if tuning.governor:
        if tuning.governor not in policy.governors:
            raise ClaimError(
                f"CPUs {policy.cpus} have no governor {tuning.governor}; "
                f"choose from {', '.join(policy.governors)}"
            )
        yield Kind.GOVERNOR, tuning.governor
    lowest = max(tuning.min_frequency or 0, policy.lowest)
    highest = min(tuning.max_frequency or policy.highest, policy.highest)
    # The kernel shows a limit rounded to its table, and what we read back must be what we wrote.
    steps = [step for step in policy.steps or (lowest, highest) if lowest <= step <= highest]
    if not steps:
        choices = ", ".join(map(spell_frequency, sorted(policy.steps)))
        span = f"{spell_frequency(policy.lowest)} to {spell_frequency(policy.highest)}"
        raise ClaimError(
            f"CPUs {policy.cpus} have no frequency within minFrequency and maxFrequency; "
            f"they run at {choices or span}"
        )
    if tuning.max_frequency:
        yield Kind.MAX_FREQUENCY, str(max(steps))
    if tuning.min_frequency:
        yield Kind.MIN_FREQUENCY, str(min(steps))
