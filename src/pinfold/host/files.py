"""The agent's writes to the host, which all pass through `Files`, and reads that end.

A prepare call names its files by strings, since building a `Path` costs more than a write to a tmpfs.
"""

import contextlib
import fcntl
import os
import stat
from collections.abc import Iterable, Iterator
from pathlib import Path

from pinfold.model.errors import InputError

TEMPORARY_SUFFIX = ".pinfold-tmp"
MAX_RECORD_BYTES = 1 << 20
# Kernels before 5.7 take only the second.
_NOTE_PREFIXES = ("user.pinfold.", "trusted.pinfold.")


def exists(path: Path | str) -> bool:
    """With a slash at its end, as a directory. The cheapest way to ask: it makes no exception."""
    return os.access(path, os.F_OK)


def read_record(path: Path | str) -> bytes:
    """Raises InputError, without opening it, for what could block or fill the memory; else OSError."""
    found = os.lstat(path)
    if not stat.S_ISREG(found.st_mode):
        raise InputError("it is not a plain file")
    if found.st_size > MAX_RECORD_BYTES:
        raise InputError(f"it has {found.st_size} bytes, and the limit is {MAX_RECORD_BYTES}")
    with open(path, "rb", buffering=0) as file:  # noqa: PTH123
        return file.readall()


class Files:
    """For any thread. Failures are OSError."""

    # The system calls that the methods are made of. A subclass can fail or stop at each.
    _open = staticmethod(os.open)
    _write = staticmethod(os.write)
    _pwrite = staticmethod(os.pwrite)
    _ftruncate = staticmethod(os.ftruncate)
    _fchmod = staticmethod(os.fchmod)
    _rename = staticmethod(os.replace)
    _unlink = staticmethod(os.unlink)
    _mkdir = staticmethod(os.mkdir)
    _rmdir = staticmethod(os.rmdir)
    _utime = staticmethod(os.utime)
    _setxattr = staticmethod(os.setxattr)
    _getxattr = staticmethod(os.getxattr)
    _flock = staticmethod(fcntl.flock)
    _setaffinity = staticmethod(os.sched_setaffinity)

    def __init__(self) -> None:
        self._locks: dict[Path, int] = {}

    def replace(self, path: Path | str, content: bytes) -> None:
        """Write by rename, within one directory: runtimes do not notice a CDI spec moved in from another."""
        if exists(path):
            with contextlib.suppress(OSError, InputError):
                if read_record(path) == content:  # Each change of a CDI spec has the runtime read them all.
                    return
        directory, slash, name = str(path).rpartition("/")
        temporary = f"{directory}{slash}.{name}{TEMPORARY_SUFFIX}"
        try:
            with self._opened(temporary, os.O_WRONLY | os.O_CREAT | os.O_TRUNC) as descriptor:
                self._write_all(descriptor, content)
            self._rename(temporary, path)
        except OSError:
            self.remove(temporary)
            raise

    def overwrite(self, path: Path | str, content: bytes, mode: int) -> None:
        """Write in place, for readers that hold on to the inode."""
        with self._opened(path, os.O_WRONLY | os.O_CREAT, mode) as descriptor:
            self._fchmod(descriptor, mode)
            # Padded, so that no reader finds the new text followed by the end of the old.
            self._write_all(descriptor, content.ljust(os.fstat(descriptor).st_size))
            self._ftruncate(descriptor, len(content))

    def sync(self, path: Path) -> None:
        """Make a file and its name outlast a crash of the machine."""
        for each in (path, path.parent):
            with self._opened(each, os.O_RDONLY) as descriptor:
                os.fsync(descriptor)

    def remove(self, path: Path | str) -> None:
        # A read-only file system refuses to unlink even what is not there.
        if os.path.lexists(path):
            with contextlib.suppress(FileNotFoundError):
                self._unlink(path)

    def remove_temporaries(self, directory: Path) -> None:
        for path in directory.glob(f".*{TEMPORARY_SUFFIX}"):
            self.remove(path)

    def make_directory(self, path: Path | str, mode: int = 0o777) -> None:
        """With those above it, unless it is there."""
        if exists(f"{path}/"):
            return
        if (parent := str(path).rpartition("/")[0]) and not os.path.lexists(parent):
            self.make_directory(parent)
        try:
            self._mkdir(path, mode)
        except FileExistsError:
            if not exists(f"{path}/"):
                raise

    def remove_directory(self, path: Path) -> None:
        """Only an empty one."""
        self._rmdir(path)

    def remove_tree(self, path: Path) -> None:
        """It follows no link."""
        if not stat.S_ISDIR(path.lstat().st_mode):
            self._unlink(path)
            return
        for child in sorted(path.iterdir()):
            self.remove_tree(child)
        self._rmdir(path)

    def try_lock(self, path: Path) -> bool:
        """The lock lasts until `unlock`, or the end of this process."""
        descriptor = self._open(path, os.O_RDWR | os.O_CREAT, 0o600)
        try:
            self._flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(descriptor)
            return False
        self.unlock(path)  # That of a file which has been removed since.
        self._locks[path] = descriptor
        return True

    def unlock(self, path: Path) -> None:
        if (descriptor := self._locks.pop(path, None)) is not None:
            os.close(descriptor)

    def write_value(self, path: str, text: str) -> None:
        """To a file of cgroupfs or sysfs, which takes one write call as one value."""
        descriptor = self._open(path, os.O_WRONLY | os.O_TRUNC)
        try:
            self._write(descriptor, text.encode())
        finally:
            os.close(descriptor)

    def write_at(self, device: Path, offset: int, content: bytes) -> int:
        """Gives how many bytes it took."""
        with self._opened(device, os.O_RDWR) as descriptor:
            return self._pwrite(descriptor, content, offset)

    def set_affinity(self, thread: int, cpus: Iterable[int]) -> None:
        self._setaffinity(thread, set(cpus))

    def set_times(self, path: Path, nanoseconds: tuple[int, int]) -> None:
        self._utime(path, ns=nanoseconds)

    def write_note(self, cgroup_directory: str, name: str, text: str) -> None:
        """A note on the cgroup itself survives us, and ends with the cgroup."""
        preferred, fallback = _NOTE_PREFIXES
        try:
            self._setxattr(cgroup_directory, preferred + name, text.encode())
        except OSError:
            self._setxattr(cgroup_directory, fallback + name, text.encode())

    def read_note(self, cgroup_directory: str, name: str) -> str | None:
        for prefix in _NOTE_PREFIXES:
            with contextlib.suppress(OSError):
                return self._getxattr(cgroup_directory, prefix + name).decode(errors="replace")
        return None

    @contextlib.contextmanager
    def _opened(self, path: Path | str, flags: int, mode: int = 0o600) -> Iterator[int]:
        descriptor = self._open(path, flags, mode)
        try:
            yield descriptor
        finally:
            os.close(descriptor)

    def _write_all(self, descriptor: int, content: bytes) -> None:
        while content:
            content = content[self._write(descriptor, content) :]
