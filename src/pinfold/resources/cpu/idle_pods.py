"""The idle priority of BestEffort pods' cgroups, on cgroup v1 and v2."""

import contextlib
from pathlib import Path

from pinfold.host.cgroupfs import read
from pinfold.host.files import Files
from pinfold.host.originals import CgroupOriginals
from pinfold.host.pod_cpuset import Kubepods
from pinfold.resources.cpu.rules.lending import NO_IDLE_PRIORITY, PodPriority, Priorities, SetIdle

_NOTE = "weight"


class IdlePods:
    def __init__(self, cgroup_root: Path, files: Files) -> None:
        self._files = files
        self._kubepods = Kubepods(cgroup_root)
        self._weight, usual = ("cpu.shares", 1024) if self._kubepods.is_v1 else ("cpu.weight", 100)
        # None is idle. The kernel gives a cgroup that stops being idle the usual weight, and not its own.
        self._weights = CgroupOriginals[int | None](files, int, ours=(None, usual))
        self._directories: dict[str, Path] = {}  # By pod UID, as of the last reading.

    def read(self) -> Priorities:
        self._directories = self._kubepods.best_effort()
        if (top := self._kubepods.cpu_directory()) and not (top / "cpu.idle").exists():
            return Priorities(refusal=NO_IDLE_PRIORITY)
        pods = {}
        for uid, directory in self._directories.items():
            with contextlib.suppress(OSError, ValueError):  # It has just ended.
                present = self._present(directory)
                original = self._weights.original(str(directory), _NOTE, present)
                pods[uid] = PodPriority(present is None, original != present)
        return Priorities(pods)

    def write(self, write: SetIdle) -> None:
        """Raises OSError."""
        if (directory := self._directories.get(write.pod_uid)) is None:
            return
        present = self._present(directory)
        if write.is_idle:
            with self._weights.changing(str(directory), _NOTE, present, None):
                self._files.write_value(f"{directory}/cpu.idle", "1")
        elif (original := self._weights.original(str(directory), _NOTE, present)) != present:
            self._files.write_value(f"{directory}/cpu.idle", "0")
            self._files.write_value(f"{directory}/{self._weight}", str(original))

    def _present(self, directory: Path) -> int | None:
        return None if read(f"{directory}/cpu.idle") == "1" else int(read(f"{directory}/{self._weight}"))
