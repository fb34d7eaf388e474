"""The tasks of the root cgroup, which no cpuset binds: the kernel's threads, and the processes to shelter."""

import contextlib
import errno
import os
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from pinfold.host.cgroupfs import cpuset_root, is_unified, read
from pinfold.host.files import Files
from pinfold.host.mounts import has_nsdelegate
from pinfold.model.cpuset import CpuSet
from pinfold.resources.quiet.rules.settings import NO_SHELTER, PART_SHELTERED, Kind, Setting, cpus_of

SHELTER = "pinfold-host"
_KTHREAD, _NO_SETAFFINITY = 0x00200000, 0x04000000
_PASSES = 10  # A process can fork while its folder is being emptied.


class _Task(NamedTuple):
    name: str
    flags: int
    started: str


class RootTasks:
    """Processes get a cpuset and not an affinity, which their children would keep after the release.

    The exception is one that nsdelegate keeps us from moving, as a rule a helper that the kernel has started.
    """

    def __init__(self, cgroup_root: Path, proc: Path, exempt: Collection[str], files: Files) -> None:
        self._is_v1 = not is_unified(cgroup_root)
        self._root = Path(cpuset_root(cgroup_root))
        self._shelter = self._root / SHELTER
        # On version 1, systemd's services share the root cpuset, and are told apart in a tree of its own.
        self._exempt = [cgroup_root / "systemd" / path for path in exempt if self._is_v1]
        self._proc = proc
        self._files = files
        self._known: dict[int, _Task] = {}

    def settings(self) -> list[Setting]:
        found = [
            Setting(Kind.THREAD, f"{pid}@{task.started}")
            for pid, task in self._in_root().items()
            # An interrupt's thread follows its interrupt.
            if task.flags & (_KTHREAD | _NO_SETAFFINITY) == _KTHREAD and not task.name.startswith("irq/")
        ]
        for pid in filter(self._is_fenced, self._processes()):
            with contextlib.suppress(FileNotFoundError, ProcessLookupError):
                tids = [int(path.name) for path in (self._proc / f"{pid}/task").iterdir()]
                found += [Setting(Kind.THREAD, f"{tid}@{self._task(tid).started}") for tid in tids]
        return [*found, Setting(Kind.SHELTER)] if self._shelter.exists() or self._misplaced() else found

    def read(self, setting: Setting) -> str:
        if setting.kind is Kind.THREAD:
            return str(CpuSet.of(os.sched_getaffinity(self._pid(setting))))
        if not self._shelter.exists():
            return NO_SHELTER
        return PART_SHELTERED if self._misplaced() else read(f"{self._shelter}/cpuset.cpus")

    def write(self, setting: Setting, value: str) -> None:
        if setting.kind is Kind.THREAD:
            self._files.set_affinity(self._pid(setting), cpus_of(value))
        elif value == NO_SHELTER:
            self._dissolve()
        else:
            self._gather(value)

    def _gather(self, cpus: str) -> None:
        self._files.make_directory(self._shelter)
        if self._is_v1:
            self._files.write_value(f"{self._shelter}/cpuset.mems", read(f"{self._root}/cpuset.mems"))
        self._files.write_value(f"{self._shelter}/cpuset.cpus", cpus)
        for _ in range(_PASSES):
            for pid, place in self._misplaced().items():
                self._move(pid, place)

    def _dissolve(self) -> None:
        for _ in range(_PASSES):
            for pid in _pids(self._shelter):
                self._move(pid, self._root)
        self._files.remove_directory(self._shelter)

    def _move(self, pid: int, place: Path) -> None:
        # It has ended, or is outside our cgroup namespace. Reading back tells which.
        with contextlib.suppress(ProcessLookupError, FileNotFoundError):
            self._files.write_value(f"{place}/cgroup.procs", str(pid))

    def _misplaced(self) -> dict[int, Path]:
        """Each with the cgroup where it belongs."""
        folders = (Path(folder) for top in self._exempt for folder, _, _ in os.walk(top))
        exempt = {pid for folder in folders for pid in _pids(folder)}
        strays = {pid for pid in self._processes() if not self._is_fenced(pid)}
        back = exempt.intersection(_pids(self._shelter)) if exempt else ()
        return dict.fromkeys(strays - exempt, self._shelter) | dict.fromkeys(back, self._root)

    def _processes(self) -> list[int]:
        return [pid for pid, task in self._in_root().items() if not task.flags & _KTHREAD]

    def _is_fenced(self, pid: int) -> bool:
        if self._is_v1:
            return False
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            return b"0::/.." in (self._proc / f"{pid}/cgroup").read_bytes() and has_nsdelegate()
        return False

    def _in_root(self) -> dict[int, _Task]:
        tasks = {}
        for pid in _pids(self._root):
            with contextlib.suppress(FileNotFoundError, ProcessLookupError):
                tasks[pid] = self._known.get(pid) or self._task(pid)
        self._known = tasks
        return tasks

    def _task(self, pid: int) -> _Task:
        # A name can hold any bytes, and brackets too.
        head, _, tail = (self._proc / str(pid) / "stat").read_text(errors="replace").rpartition(")")
        fields = tail.split()
        return _Task(head.partition("(")[2], int(fields[6]), fields[19])

    def _pid(self, setting: Setting) -> int:
        pid, _, started = setting.name.partition("@")
        if self._task(int(pid)).started != started:
            raise ProcessLookupError(errno.ESRCH, "another task has its id")
        return int(pid)


def _pids(cgroup: Path) -> list[int]:
    """Those of another pid namespace show as 0, which to a write would mean ourselves."""
    with contextlib.suppress(FileNotFoundError):
        return [pid for pid in map(int, (cgroup / "cgroup.procs").read_text().split()) if pid]
    return []
