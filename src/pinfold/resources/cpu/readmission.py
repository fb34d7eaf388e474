"""On cgroup v1 the kernel strikes an offline CPU from every cpuset for good. This gives it back to the pods.

A CPU that is missing from `kubepods` may also be one that an admin took out. Two traces tell the cases apart,
however short the absence and whether or not an agent ran:

- The kernel makes a CPU's `topology` directory anew each time it comes online, with another inode number.
- A shell's `>` sets the time of `cpuset.cpus`, and the kernel's own change does not.
"""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import msgspec

from pinfold.host.cgroupfs import is_writable, read
from pinfold.host.cpufiles import CPU_DIR
from pinfold.host.files import Files, read_record
from pinfold.host.pod_cpuset import Kubepods, kubelet_children
from pinfold.host.records import VERSION, Header, Small, decode_current
from pinfold.model.cpuset import NO_CPUS, CpuSet
from pinfold.model.errors import InputError

_NAME = "pod-cpus"
_SEEN_AT = (0, 0)  # The file's times while nobody has written it since the last look.


class _Record(Header, rename="camel"):
    inodes: dict[Small, int]  # Of the CPUs that the pods have, or had when these went offline.
    withheld: list[Small]  # By the admin.


class Readmission:
    def __init__(
        self, kubepods: Kubepods, host_root: Path, ledger_directory: Path, boot_id: str, files: Files
    ) -> None:
        self._files = files
        self._kubepods = kubepods
        self._cpu_directory = host_root / CPU_DIR.lstrip("/")
        self._path, self._boot_id = ledger_directory / _NAME, boot_id
        self._record: _Record | None = None
        with contextlib.suppress(OSError, InputError):
            self._record = decode_current(read_record(self._path), boot_id, _Record)
        self._settled: tuple[CpuSet, CpuSet] | None = None
        self._last_due = NO_CPUS

    @property
    def is_done(self) -> bool:
        """Whether the last look has left nothing to the next."""
        return not self._last_due

    def look(self) -> CpuSet:
        """Gives the pods' CPUs that were away since the last look. Raises OSError."""
        top = self._kubepods.directory()
        if top is None or not is_writable(str(top)):
            return NO_CPUS
        # A pod's cgroup that was being made during the last look has copied its parent's old list.
        _pass_down(top, self._last_due, self._files)
        self._last_due = NO_CPUS
        is_rewritten = (top / "cpuset.cpus").stat().st_mtime_ns != _SEEN_AT[1]
        # In this order, since the kernel takes a CPU from the root first.
        own, online = _cpus(top, "effective_cpus"), _cpus(self._kubepods.root, "effective_cpus")
        if not own or ((own, online) == self._settled and not is_rewritten):
            return NO_CPUS
        inodes = dict(self._inodes(online))
        # With no record, what the pods have now is what the admin wants.
        record = self._record or self._recorded({}, inodes, own, online)
        had, withheld = CpuSet.of(record.inodes), CpuSet.of(record.withheld)
        back = CpuSet.of(cpu for cpu in had & online if inodes.get(cpu) != record.inodes[cpu])
        is_admins = is_rewritten or bool(had & online - own - back)
        # A CPU that is new goes to pods that have all the others.
        owed = NO_CPUS if is_admins else (back if withheld else online) - own
        try:
            for directory in reversed((top, *top.parents)):
                if owed and self._kubepods.root in directory.parents:
                    _add(directory, owed, self._files)
        finally:
            if owed or is_rewritten:
                self._files.set_times(top / "cpuset.cpus", _SEEN_AT)
        own |= owed
        due = own & (back | own - had)
        _pass_down(top, due, self._files)
        self._record = self._recorded({} if is_admins else record.inodes, inodes, own, online)
        self._settled, self._last_due = (own, online), due
        with contextlib.suppress(OSError):  # A ledger that cannot be written fails each claim by name.
            self._files.replace(self._path, msgspec.json.encode(self._record))
        return back & own

    def _recorded(
        self, older: dict[int, int], inodes: dict[int, int], own: CpuSet, online: CpuSet
    ) -> _Record:
        kept = {cpu: inode for cpu, inode in older.items() if cpu not in online}
        withheld = (CpuSet.of(self._record.withheld if self._record else ()) | online) - own
        now = {cpu: inode for cpu, inode in inodes.items() if cpu in own}
        return _Record(VERSION, self._boot_id, kept | now, list(withheld))

    def _inodes(self, cpus: CpuSet) -> Iterator[tuple[int, int]]:
        for cpu in cpus:
            with contextlib.suppress(FileNotFoundError):
                yield cpu, (self._cpu_directory / f"cpu{cpu}/topology").stat().st_ino


def _pass_down(directory: Path, cpus: CpuSet, files: Files) -> None:
    """To the cgroups of QoS classes and pods, but not to one that somebody has narrowed further."""
    for child in kubelet_children(directory) if cpus else ():
        with contextlib.suppress(FileNotFoundError):  # Its pod has ended.
            above = _cpus(directory, "effective_cpus")
            if (own := _cpus(child, "effective_cpus")) and own - cpus == above - cpus:
                _add(child, cpus & above, files)
            _pass_down(child, cpus, files)


def _add(directory: Path, cpus: CpuSet, files: Files) -> None:
    if not cpus <= (own := _cpus(directory, "cpus")):
        files.write_value(f"{directory}/cpuset.cpus", str(own | cpus))


def _cpus(directory: Path, name: str) -> CpuSet:
    return CpuSet.parse(read(f"{directory}/cpuset.{name}"))
