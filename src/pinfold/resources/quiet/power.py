"""The files of cpufreq, and each CPU's limit on its wake-up time."""

import contextlib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from pinfold.host.cgroupfs import read
from pinfold.host.files import Files
from pinfold.model.cpuset import CpuSet
from pinfold.resources.quiet.rules.desired import TunedCpus
from pinfold.resources.quiet.rules.settings import Kind, Policy, Setting

_FILES = {
    Kind.GOVERNOR: "cpufreq/scaling_governor",
    Kind.MAX_FREQUENCY: "cpufreq/scaling_max_freq",
    Kind.MIN_FREQUENCY: "cpufreq/scaling_min_freq",
    Kind.WAKE_LATENCY: "power/pm_qos_resume_latency_us",
}


class Power:
    def __init__(self, cpu_folder: Path, files: Files) -> None:
        self._folder = cpu_folder
        self._files = files

    def policies(self, tuned: Iterable[TunedCpus]) -> dict[int, Policy]:
        """By CPU, for those that are to be set and have one."""
        found = {}
        for cpu in CpuSet.union(one.cpus for one in tuned if one.tuning.sets_policy):
            with contextlib.suppress(OSError, ValueError):
                found[cpu] = self._policy(f"{self._folder}/cpu{cpu}/cpufreq")
        return found

    def settings(self, tuned: Iterable[TunedCpus], policies: Mapping[int, Policy]) -> Iterator[Setting]:
        for one in tuned:
            if one.tuning.max_wake_latency is not None:
                yield from (Setting(Kind.WAKE_LATENCY, str(cpu)) for cpu in one.cpus)
        for policy in dict.fromkeys(policies.values()):
            yield from (
                Setting(kind, str(policy.cpus.lowest)) for kind in _FILES if kind != Kind.WAKE_LATENCY
            )

    def read(self, setting: Setting) -> str:
        text = read(self._path(setting))
        return text if setting.kind in (Kind.GOVERNOR, Kind.WAKE_LATENCY) else str(int(text))

    def write(self, setting: Setting, value: str) -> None:
        self._files.write_value(self._path(setting), f"{value}\n")

    def _path(self, setting: Setting) -> str:
        return f"{self._folder}/cpu{setting.name}/{_FILES[setting.kind]}"

    @staticmethod
    def _policy(folder: str) -> Policy:
        steps: list[str] = []
        with contextlib.suppress(FileNotFoundError):
            steps = read(f"{folder}/scaling_available_frequencies").split()
        return Policy(
            CpuSet.of(map(int, read(f"{folder}/related_cpus").split())),
            tuple(read(f"{folder}/scaling_available_governors").split()),
            int(read(f"{folder}/cpuinfo_min_freq")),
            int(read(f"{folder}/cpuinfo_max_freq")),
            tuple(map(int, steps)),
        )
