"""The CPUs of the kernel's workqueues, watchdog and interrupts."""

import contextlib
import errno
import os
from collections.abc import Iterator
from pathlib import Path

from pinfold.host.cgroupfs import read
from pinfold.host.files import Files
from pinfold.model.cpuset import CpuSet
from pinfold.resources.quiet.rules.settings import FixedIrq, Kind, Setting, cpus_of

_PATHS = {
    Kind.WORKQUEUES: "sys/devices/virtual/workqueue/cpumask",
    Kind.WATCHDOG: "proc/sys/kernel/watchdog_cpumask",
    Kind.IRQ_DEFAULT: "proc/irq/default_smp_affinity",
    Kind.IRQ: "proc/irq/{}/smp_affinity_list",
}
_HEXADECIMAL = (Kind.WORKQUEUES, Kind.IRQ_DEFAULT)
# What a managed interrupt answers. Older kernels give the first, and do not show it in the file's mode.
_IMMOVABLE = (errno.EIO, errno.EPERM)


def parse_mask(text: str) -> CpuSet:
    return CpuSet(int(text.replace(",", "") or "0", 16))


def format_mask(cpus: CpuSet) -> str:
    """In words of 32 bits, and no longer than need be: the kernel refuses more words than it has CPUs for."""
    shifts = range((cpus.mask.bit_length() - 1) // 32 * 32, -1, -32)
    return ",".join(f"{cpus.mask >> shift & 0xFFFFFFFF:08x}" for shift in shifts).lstrip("0") or "0"


class KernelMasks:
    def __init__(self, root: Path, files: Files) -> None:
        self._root = root
        self._files = files
        self._is_fixed: dict[str, bool] = {}  # By interrupt.
        self._inodes: dict[str, int] = {}

    def settings(self) -> list[Setting]:
        """A kernel may lack any of the single ones, and reading then says so."""
        with os.scandir(self._root / "proc/irq") as entries:
            inodes = {entry.name: entry.inode() for entry in entries if entry.name.isdecimal()}
        # A number that is freed can come back for another device.
        self._is_fixed = {
            irq: self._is_fixed[irq] if self._inodes.get(irq) == inode else self._is_read_only(irq)
            for irq, inode in inodes.items()
        }
        self._inodes = inodes
        movable = (Setting(Kind.IRQ, irq) for irq, is_fixed in self._is_fixed.items() if not is_fixed)
        return [Setting(Kind.WORKQUEUES), Setting(Kind.WATCHDOG), Setting(Kind.IRQ_DEFAULT), *movable]

    def read(self, setting: Setting) -> str:
        text = read(self._path(setting))
        return str(parse_mask(text)) if setting.kind in _HEXADECIMAL else text

    def write(self, setting: Setting, value: str) -> None:
        text = format_mask(cpus_of(value)) if setting.kind in _HEXADECIMAL else value
        try:
            self._files.write_value(self._path(setting), f"{text}\n")
        except OSError as error:
            if setting.kind is not Kind.IRQ or not self._is_immovable(setting, error):
                raise
            self._is_fixed[setting.name] = True
            raise FileNotFoundError(errno.ENOENT, "it is no setting") from None

    def fixed_irqs(self) -> Iterator[FixedIrq]:
        for irq in sorted(int(irq) for irq, is_fixed in self._is_fixed.items() if is_fixed):
            folder = f"{self._root}/proc/irq/{irq}"
            with contextlib.suppress(OSError):
                masks = (read(f"{folder}/{name}_affinity_list") for name in ("smp", "effective"))
                yield FixedIrq(irq, *map(cpus_of, masks))

    def _is_immovable(self, setting: Setting, refusal: OSError) -> bool:
        """A chip that has no affinity, as behind Intel's VMD, refuses even the present one as invalid."""
        if refusal.errno in (errno.EINVAL, errno.ENOSYS):
            try:
                self._files.write_value(self._path(setting), f"{self.read(setting)}\n")
            except OSError as error:
                return error.errno == refusal.errno
        return refusal.errno in _IMMOVABLE

    def _is_read_only(self, irq: str) -> bool:
        with contextlib.suppress(OSError):
            return not Path(self._path(Setting(Kind.IRQ, irq))).stat().st_mode & 0o200
        return False

    def _path(self, setting: Setting) -> str:
        return f"{self._root}/{_PATHS[setting.kind].format(setting.name)}"
