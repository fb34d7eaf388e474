"""A set of namespaces and a cgroup, in which programs run as on a machine of their own."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO

from lab.errors import CommandError, LabError
from lab.isolation import syscalls
from lab.isolation.cgroups import Cgroup
from lab.isolation.workspace import CHECKOUT, Workspace, helper
from lab.programs.cache import cache_root
from lab.programs.catalog import Programs
from lab.service import Service

_SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


class _Process:
    """A program under its launcher."""

    def __init__(
        self,
        argv: Sequence[str],
        env: Mapping[str, str],
        cgroup: Cgroup,
        enter: Mapping[str, str],
        *,
        rootless: bool = False,
        stdin: int = subprocess.PIPE,
        stdout: int | IO[bytes] = subprocess.PIPE,
        stderr: int = subprocess.PIPE,
    ) -> None:
        read_end, write_end = os.pipe()
        plan = {
            "cgroups": [str(path) for path in cgroup.entrances],
            "enter": enter,
            "create": [kind for kind in syscalls.NAMESPACES if kind != "pid" and kind not in enter],
            "rootless": rootless,
            "report": write_end,
        }
        with os.fdopen(read_end, "rb", buffering=0) as report:
            try:
                # In a session of its own, so that Ctrl-C reaches only the lab's owner.
                self.launcher = subprocess.Popen(
                    [*helper("launcher"), json.dumps(plan), *argv],
                    cwd=CHECKOUT,
                    env=env,
                    stdin=stdin,
                    stdout=stdout,
                    stderr=stderr,
                    pass_fds=[write_end],
                    start_new_session=True,
                    errors="replace",
                )
            finally:
                os.close(write_end)
            pids = report.read(64).split()
        if not pids:
            raise LabError(f"Cannot launch {argv[0]}: {self.launcher.communicate()[1] or 'the lab is gone'}")
        self.host_pid, self.inner_pid = map(int, pids)

    def signal(self, number: int) -> None:
        if self.launcher.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.host_pid, number)


class _EnclosedService(Service):
    def __init__(self, name: str, log_file: Path, log_start: int, process: _Process) -> None:
        super().__init__(name, process.inner_pid, log_file, log_start)
        self._process = process

    def signal(self, sig: int) -> None:
        self._process.signal(sig)

    def poll(self) -> int | None:
        return self._process.launcher.poll()


class Enclosure:
    def __init__(
        self,
        init: _Process,
        line: socket.socket,
        rootless: bool,
        cgroup: Cgroup,
        env: Mapping[str, str],
        logs: Path,
    ) -> None:
        self._init = init
        self._line = line
        self._line_lock = threading.Lock()
        self._kinds = [*syscalls.NAMESPACES, *(["user"] if rootless else [])]
        self._cgroup = cgroup
        self._env = env
        self._logs = logs
        self._services: list[Service] = []

    def namespace(self, kind: str) -> str:
        if self._init.launcher.poll() is not None:
            raise LabError("The lab is no longer running.")
        return f"/proc/{self._init.host_pid}/ns/{kind}"

    def _namespaces(self) -> dict[str, str]:
        return {kind: self.namespace(kind) for kind in self._kinds}

    def run(
        self, argv: Sequence[str], check: bool = True, stdin: str | None = None, timeout: float = 120
    ) -> str:
        process = _Process(argv, self._env, self._cgroup, self._namespaces())
        with process.launcher as launcher:
            try:
                out, err = launcher.communicate(stdin, timeout)
            except subprocess.TimeoutExpired:
                raise LabError(f"{' '.join(argv)} did not end within {timeout:g} s") from None
            finally:
                process.signal(signal.SIGKILL)
        if check and launcher.returncode != 0:
            raise CommandError(argv, launcher.returncode, out + err)
        return out

    def spawn(self, name: str, argv: Sequence[str], env: Mapping[str, str] | None = None) -> Service:
        log_file = self._logs / f"{name}.log"
        with log_file.open("ab") as log:
            start = log.tell()
            process = _Process(
                argv,
                {**self._env, **(env or {})},
                self._cgroup,
                self._namespaces(),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=subprocess.STDOUT,
            )
        self._services.append(_EnclosedService(name, log_file, start, process))
        return self._services[-1]

    def new_socket(self) -> socket.socket:
        """A TCP socket of the enclosure's network."""
        fds: list[int] = []
        with self._line_lock, contextlib.suppress(OSError):
            self._line.sendall(b".")
            fds = socket.recv_fds(self._line, 1, 1)[1]
        if not fds:
            raise LabError("The lab is no longer running.")
        made = socket.socket(fileno=fds[0])
        made.set_inheritable(False)
        return made

    def connect(self, port: int, timeout: float = 10, host: str = "127.0.0.1") -> socket.socket:
        """A TCP connection inside the enclosure's network."""
        connection = self.new_socket()
        try:
            connection.settimeout(timeout)
            connection.connect((host, port))
        except OSError:
            connection.close()
            raise
        return connection

    def close(self) -> None:
        self._init.signal(signal.SIGKILL)
        self._line.close()
        # What will not die is left to the janitor, which can thaw it.
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._init.launcher.communicate(timeout=10)
            for service in self._services:
                service.wait(10)


@contextlib.contextmanager
def open_enclosure(
    name: str, workspace: Workspace, programs: Programs, logs: Path, network_of: Enclosure | None = None
) -> Iterator[Enclosure]:
    """Make an enclosure. Its network has no way out, and is new unless it shares `network_of`'s."""
    top = workspace.cgroup.child(name)
    top.create()
    env = {"PATH": ":".join([*map(str, programs.folders), _SYSTEM_PATH]), "LANG": "C.UTF-8"}
    if libraries := os.environ.get("LD_LIBRARY_PATH"):  # some builds of Python need it to start
        env["LD_LIBRARY_PATH"] = libraries
    # A conda prefix keeps its libraries beside its programs' folder.
    visible = [Path(sys.prefix), Path(sys.base_prefix), *(folder.parent for folder in programs.folders)]
    plan = {
        "hostname": name,
        "writable": _resolved([CHECKOUT, workspace.folder, "/tmp", tempfile.gettempdir()]),
        "visible": _resolved([*visible, cache_root()]),
        "rootless": workspace.rootless,
        "cgroups": {str(branch.mount): str(branch.path) for branch in top.branches},
    }
    enter = {"net": network_of.namespace("net")} if network_of else {}
    line, far_end = socket.socketpair()
    with far_end:
        argv = [*helper("init"), json.dumps(plan)]
        init = _Process(argv, env, top, enter, rootless=workspace.rootless, stdin=far_end.fileno())
    system = top.child("system")
    with contextlib.closing(Enclosure(init, line, workspace.rootless, system, env, logs)) as enclosure:
        assert init.launcher.stdout is not None
        if init.launcher.stdout.readline() != "ready\n":
            raise LabError(f"Cannot set up {name}:\n{init.launcher.communicate()[1]}")
        # The enclosure's root cgroup must be empty before v2 lets the kubelet use controllers below it.
        system.create()
        system.add(init.host_pid)
        top.delegate()
        if network_of is None:
            enclosure.run(["busybox", "ip", "link", "set", "lo", "up"])
        yield enclosure


def _resolved(paths: Sequence[str | Path]) -> list[str]:
    return [str(Path(path).resolve()) for path in paths]
