"""Reads and commands on resctrl, under its lock, with failures put in words."""

import errno
import mmap
import re
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from typing import TypeVar

from pinfold.resources.rdt.resctrl.files import Identity, ResctrlFiles
from pinfold.resources.rdt.rules.resctrl import ResctrlError

_T = TypeVar("_T")
_LOCK_POLL_SECONDS = 0.01
# ENODEV: the group was removed while its file was open.
ABSENT = frozenset({errno.ENOENT, errno.ENOTDIR, errno.ENODEV})
# Other failures come before resctrl sees the command, and leave an earlier command's status.
_WITH_STATUS = frozenset({errno.EINVAL, errno.ENOSPC, errno.EBUSY, errno.ESRCH, errno.EPERM, errno.ERANGE})
# It follows the cause of a failed write to `tasks`, and adds nothing to it.
_TRAILER = "Error while processing task"
_PRIVILEGE = "run as root in a privileged container, with resctrl mounted writable"
_REMEDIES: dict[int | None, str] = {
    **dict.fromkeys(ABSENT, "check that resctrl is mounted, and that no other program removes the group"),
    **dict.fromkeys((errno.EACCES, errno.EPERM, errno.EROFS), _PRIVILEGE),
    errno.EINVAL: "correct the value; the limits are in resctrl's info directory",
    errno.ERANGE: "name only CPUs that this machine has",
    errno.ENOSPC: "remove a group that is not needed; those in the mon_groups directories use up RMIDs too",
    errno.EBUSY: "try again in a few seconds",
    errno.ESRCH: "if the thread is alive, run the agent with hostPID",
}


class ResctrlAccess:
    def __init__(self, files: ResctrlFiles, lock_timeout: float) -> None:
        self.files = files
        self._lock_timeout = lock_timeout
        self._holding = False

    @contextmanager
    def locked(self) -> Iterator[None]:
        if self._holding:
            yield
            return
        self._acquire()
        self._holding = True
        try:
            yield
        finally:
            self._holding = False
            self.files.unlock()

    def optional(self, path: str, parse: Callable[[str], _T]) -> _T | None:
        try:
            return self.required(path, parse)
        except ResctrlError as error:
            if error.errno in ABSENT:
                return None
            raise

    def required(self, path: str, parse: Callable[[str], _T]) -> _T:
        try:
            return parse(self.files.read(path).strip())
        except OSError as error:
            raise self._failure(f"read {path}", error) from error
        except ValueError as error:
            raise ResctrlError(
                f"cannot understand {self.files.location}/{path} ({str(error)[:200]}); "
                "it must be the kernel's resctrl or an intact copy"
            ) from error

    def directories(self, path: str) -> list[str]:
        return self._unless_absent(f"list {path or 'the groups'}", lambda: self.files.directories(path)) or []

    def numbered(self, path: str, prefix: str) -> dict[int, str]:
        """Each directory `<prefix><n>` by its n, which may be padded."""
        matches = (re.fullmatch(rf"{prefix}([0-9]{{1,10}})", name) for name in self.directories(path))
        return dict(sorted((int(match[1]), match[0]) for match in matches if match))

    def identity(self, path: str) -> Identity | None:
        return self._unless_absent(f"look up {path or 'the mount point'}", lambda: self.files.identity(path))

    def write(self, path: str, text: str) -> None:
        if len(text) > mmap.PAGESIZE:
            raise ResctrlError(
                f"cannot write {len(text)} bytes to {path} in {self.files.location}: one command holds at "
                f"most {mmap.PAGESIZE}; write only the values that change, or a few domains at a time",
                errno.E2BIG,
            )
        self.command(f"write {text.strip()[:120]!r} to {path}", lambda: self.files.write(path, text))

    def command(self, action: str, run: Callable[[], None], told: Collection[int] = _WITH_STATUS) -> None:
        """`told` are the failures for which the kernel leaves a status of this command's own."""
        # Even a lone write takes the lock, since the next command by anyone replaces the status.
        with self.locked():
            try:
                run()
            except OSError as error:
                status = self._status() if error.errno in told else None
                raise self._failure(action, error, status) from error

    def _unless_absent(self, action: str, run: Callable[[], _T]) -> _T | None:
        try:
            return run()
        except OSError as error:
            if error.errno in ABSENT:
                return None
            raise self._failure(action, error) from error

    def _acquire(self) -> None:
        deadline = time.monotonic() + self._lock_timeout
        try:
            while not self.files.try_lock():
                if time.monotonic() >= deadline:
                    raise ResctrlError(
                        f"another program has held the lock on {self.files.location} for "
                        f"{self._lock_timeout:g} s; if that lasts, find it with lslocks",
                        errno.ETIMEDOUT,
                    )
                time.sleep(_LOCK_POLL_SECONDS)
        except OSError as error:
            raise self._failure("take the lock", error) from error

    def _status(self) -> str | None:
        """Only the last line: mkdir and a write of CPUs add theirs to those of earlier failures."""
        try:
            lines = self.files.read("info/last_cmd_status").strip().splitlines()
        except OSError:
            return None
        status = next((line for line in reversed(lines) if not line.startswith(_TRAILER)), "ok")
        return None if status == "ok" else status

    def _failure(self, action: str, error: OSError, status: str | None = None) -> ResctrlError:
        cause = f"{error.strerror} (the kernel says: {status})" if status else error.strerror
        remedy = _REMEDIES.get(error.errno, "see the node's kernel log")
        return ResctrlError(
            f"cannot {action} in {self.files.location}: {cause}; {remedy}", error.errno, status
        )
