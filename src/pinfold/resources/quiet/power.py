"""The files of cpufreq, and each CPU's limit on its wake-up time."""

import contextlib
import os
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
_CPU_COOLERS = ("Processor", "cpufreq-cpu")  # The types of ACPI's and of the device tree's.
_LOOKS = 200


class Power:
    def __init__(self, cpu_folder: Path, thermal_folder: Path, files: Files) -> None:
        self._folder = cpu_folder
        self._thermal = thermal_folder
        self._files = files

    def policies(self, tuned: Iterable[TunedCpus]) -> dict[int, Policy]:
        """By CPU, for those that are to be set and have one."""
        found = {}
        cpus = CpuSet.union(one.cpus for one in tuned if one.tuning.sets_policy)
        is_hot = bool(cpus) and self._is_cooling()
        for cpu in cpus:
            with contextlib.suppress(OSError, ValueError):
                found[cpu] = self._policy(f"{self._folder}/cpu{cpu}/cpufreq", is_hot)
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
        for _ in range(_LOOKS):  # A kernel worker puts a frequency limit in force.
            if self.read(setting) == value:
                break
            os.sched_yield()

    def _is_cooling(self) -> bool:
        for device in self._thermal.glob("cooling_device*"):
            with contextlib.suppress(OSError):
                if read(f"{device}/type").startswith(_CPU_COOLERS) and read(f"{device}/cur_state") != "0":
                    return True
        return False

    def _path(self, setting: Setting) -> str:
        return f"{self._folder}/cpu{setting.name}/{_FILES[setting.kind]}"

    @staticmethod
    def _policy(folder: str, is_hot: bool) -> Policy:
        steps: list[str] = []
        highest = by_firmware = int(read(f"{folder}/cpuinfo_max_freq"))
        with contextlib.suppress(FileNotFoundError):
            by_firmware = int(read(f"{folder}/bios_limit"))
        with contextlib.suppress(FileNotFoundError):
            steps = read(f"{folder}/scaling_available_frequencies").split()
        return Policy(
            CpuSet.of(map(int, read(f"{folder}/related_cpus").split())),
            tuple(read(f"{folder}/scaling_available_governors").split()),
            int(read(f"{folder}/cpuinfo_min_freq")),
            highest,
            tuple(map(int, steps)),
            # The hardware's maximum can be a boost, which lies above the firmware's table.
            is_capped=is_hot or by_firmware < max(map(int, steps), default=highest),
        )
