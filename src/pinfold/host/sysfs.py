"""The one way to read sysfs. Paths are the host's own, such as `/sys/devices/system/cpu/online`."""

import errno
import os
import re
from collections.abc import Mapping
from pathlib import Path
from types import MappingProxyType

from pinfold.model.cpuset import NO_CPUS, CpuSet
from pinfold.model.errors import InputError

# The kernel also answers with these for an attribute that has no value on this machine.
_ABSENT = {errno.ENOENT, errno.ENOTDIR, errno.EINVAL, errno.ENODEV, errno.EBUSY, errno.EOPNOTSUPP}
_MASK = re.compile(r"[0-9a-fA-F]{1,8}(?:,[0-9a-fA-F]{1,8})*|[0-9a-fA-F]+")
_INTEGER = re.compile(r"-?[0-9]{1,20}")
_MAX_BYTES = 1 << 20
_PADDING = "\0 \t\r\n"

NO_OVERLAY: Mapping[str, str] = MappingProxyType({})


# Plain descriptors: some files are read every few seconds, and paths and file objects triple the cost.
def _read(path: str) -> bytes:
    descriptor, content = os.open(path, os.O_RDONLY), b""
    try:
        while part := os.read(descriptor, min(_MAX_BYTES - len(content), 1 << 15)):
            content += part
    finally:
        os.close(descriptor)
    return content


class Sysfs:
    """Only `text` and `names` touch files. What is absent is None or empty; what is broken is an error."""

    def __init__(self, host_root: Path, overlay: Mapping[str, str] = NO_OVERLAY) -> None:
        """`overlay` replaces or adds files, and with them the directories that lead there."""
        self._root = host_root
        self._overlay = overlay
        self.overlay_file_names = {path.rpartition("/")[2] for path in overlay}
        self._overlay_names: dict[str, set[str]] = {}
        for path in overlay:
            while path:
                path, _, name = path.rpartition("/")
                self._overlay_names.setdefault(path, set()).add(name)

    def locate(self, path: str) -> Path:
        return self._root / path.lstrip("/")

    def overlaid_names(self, directory: str) -> set[str]:
        return self._overlay_names.get(directory, set())

    def text(self, path: str) -> str | None:
        if path in self._overlay:
            return self._overlay[path].strip(_PADDING)
        try:
            return _read(f"{self._root}/{path.lstrip('/')}").decode(errors="replace").strip(_PADDING)
        except OSError as error:
            if error.errno in _ABSENT:
                return None
            raise self._unreadable(path, error.strerror) from error

    def names(self, directory: str) -> list[str]:
        added = self.overlaid_names(directory)
        try:
            return sorted(added.union(entry.name for entry in self.locate(directory).iterdir()))
        except OSError as error:
            if error.errno in _ABSENT:
                return sorted(added)
            raise self._unreadable(directory, error.strerror) from error

    def numbered(self, directory: str, prefix: str) -> list[int]:
        """The n of each entry `<prefix><n>`, ascending."""
        pattern = re.compile(rf"{prefix}([0-9]{{1,5}})")
        return sorted(int(match[1]) for name in self.names(directory) if (match := pattern.fullmatch(name)))

    def natural(self, path: str) -> int | None:
        """A number, or None where the kernel has none to give, which it often writes as -1."""
        text = self.text(path)
        if not text:
            return None
        if not _INTEGER.fullmatch(text):
            raise self._unreadable(path, f"{text[:40]!r} is not a number")
        return None if text.startswith("-") else int(text)

    def hint(self, path: str) -> int | None:
        """Like `natural`, for a number that we can do without and that firmware may fail to give."""
        try:
            return self.natural(path)
        except InputError:
            if path in self._overlay:
                raise
            return None

    def cpu_list(self, path: str) -> CpuSet | None:
        text = self.text(path)
        if text is None:
            return None
        try:
            return NO_CPUS if text == "(null)" else CpuSet.parse(text)
        except InputError as error:
            raise self._unreadable(path, f"{text[:40]!r} is not a CPU list") from error

    def cpu_mask(self, path: str) -> CpuSet | None:
        """A mask of 32-bit hexadecimal words, highest first: all that old kernels give."""
        text = self.text(path)
        if not text:
            return None
        if not _MASK.fullmatch(text):
            raise self._unreadable(path, f"{text[:40]!r} is not a CPU mask")
        return CpuSet(int("".join(word.zfill(8) for word in text.split(",")), 16))

    def overlaid_cpus(self, directory: str, *spellings: tuple[str, str]) -> CpuSet | None:
        """Like `cpus`, from the overlay alone."""
        for list_name, mask_name in spellings:
            for name, read in ((list_name, self.cpu_list), (mask_name, self.cpu_mask)):
                if f"{directory}/{name}" in self._overlay:
                    return read(f"{directory}/{name}")
        return None

    def cpus(self, directory: str, *spellings: tuple[str, str]) -> CpuSet | None:
        """A set that kernels spell in several ways, each as the names of a list file and a mask file."""
        if (cpus := self.overlaid_cpus(directory, *spellings)) is not None:
            return cpus
        for list_name, mask_name in spellings:
            cpus = self.cpu_mask(f"{directory}/{mask_name}")
            if cpus is None:
                cpus = self.cpu_list(f"{directory}/{list_name}")
            if cpus is not None:
                return cpus
        return None

    def _unreadable(self, path: str, cause: str | None) -> InputError:
        if path in self._overlay:
            return InputError(f"the sysfs overlay's {path}: {cause}; write it as the kernel does")
        return InputError(
            f"cannot read {self.locate(path)}: {cause}; --host-root must hold an intact, readable sysfs"
        )
