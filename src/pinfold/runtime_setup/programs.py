"""Runs the host's own programs, as `nsenter --target 1` would."""

import ctypes
import os
import signal
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from pinfold.host.memfd import memory_file
from pinfold.model.errors import PinfoldError
from pinfold.runtime_setup.hostroot import HostRoot

_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin:/run/current-system/sw/bin"
# All of them, since a daemon that the program starts would keep the container's.
_NAMESPACES = ("cgroup", "ipc", "uts", "net", "mnt")


@dataclass(frozen=True)
class Outcome:
    status: int | None  # None if it ran out of time.
    output: str
    errors: str

    @property
    def complaint(self) -> str:
        ending = "it did not finish in time" if self.status is None else f"exit status {self.status}"
        lines = (self.errors or self.output).strip().splitlines()
        return f"{lines[-1][:500]} ({ending})" if lines else ending


def find_program(host: HostRoot, name: str) -> str | None:
    paths = (f"{folder}/{name}" for folder in _PATH.split(":"))
    return next((host.for_programs(path) for path in paths if host.path(path).is_file()), None)


def run(host: HostRoot, binary: str, argv: Sequence[str], timeout: float, outlive: bool = False) -> Outcome:
    """With `outlive`, the program is not killed with this container."""
    # Files rather than pipes, which a daemon started by the program would hold open.
    with memory_file("out") as out, memory_file("err") as err:
        try:
            child = subprocess.Popen(
                argv,
                executable=binary,
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=err,
                cwd=host.root,
                env={"PATH": _PATH, "LC_ALL": "C"} if host.live else None,
                start_new_session=True,
                preexec_fn=partial(_enter, ctypes.CDLL(None, use_errno=True), outlive) if host.live else None,
            )
        except OSError as error:
            raise PinfoldError(f"cannot run the host's {binary}: {error.strerror}; reinstall it") from None
        except subprocess.SubprocessError:
            raise PinfoldError("cannot enter the host's namespaces; make this container privileged") from None
        status: int | None
        try:
            status = child.wait(timeout)
        except subprocess.TimeoutExpired:
            os.killpg(child.pid, signal.SIGKILL)
            child.wait()
            status = None
        out.seek(0)
        err.seek(0)
        return Outcome(status, out.read().decode(errors="replace"), err.read().decode(errors="replace"))


def _enter(libc: ctypes.CDLL, outlive: bool) -> None:
    """Runs in the child, before exec."""
    root = os.open("/proc/1/root", os.O_RDONLY)
    foreign = [
        os.open(theirs, os.O_RDONLY)
        for name in _NAMESPACES
        if (theirs := Path("/proc/1/ns", name)).exists() and not theirs.samefile(f"/proc/self/ns/{name}")
    ]
    for namespace in foreign:
        if libc.setns(namespace, 0):
            raise OSError(ctypes.get_errno(), "setns")
    os.fchdir(root)
    os.chroot(".")
    if outlive:
        _join_cgroups_of_init()


def _join_cgroups_of_init() -> None:
    """A container is killed by cgroup, and a restart cut off between stop and start leaves no runtime."""
    for line in Path("/proc/1/cgroup").read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        for mount in [controllers.removeprefix("name=")] if controllers else ["", "unified"]:
            with suppress(OSError):
                procs = os.open(f"/sys/fs/cgroup/{mount}{path}/cgroup.procs", os.O_WRONLY)
                os.write(procs, b"0")
