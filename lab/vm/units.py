"""containerd and the kubelet as services of a guest's systemd."""

import os
import shlex
import signal
from collections.abc import Sequence

from lab.errors import CommandError
from lab.node import Node
from lab.service import Service
from lab.vm.channel import Channel
from lab.vm.guest import ENV
from lab.vm.payload import BIN
from lab.waiting import wait_for

# As in containerd's own unit: it says when it serves, and its shims outlive it.
_SETTINGS = {"containerd": ("Type=notify", "Delegate=yes", "KillMode=process")}
_START_SECONDS = 120


class Units:
    def __init__(self, node: Node, channel: Channel) -> None:
        self._node = node
        self._channel = channel
        self._readers: dict[str, Service] = {}

    def start(self, name: str, argv: Sequence[str]) -> Service:
        reader = self._readers.get(name)
        if reader is None or not reader.running:  # The first start since a boot.
            self._node.write(f"/etc/systemd/system/{name}.service", _unit(name, argv))
            # The guest has no journal. Opened for writing too, the pipe does not end with a run.
            script = 'mkfifo "$0" && : > "$0.made" && exec cat <> "$0"'
            reader = self._readers[name] = self._node.spawn(name, ["sh", "-c", script, _pipe(name)])
            reader.wait_ready(lambda: self._node.read(f"{_pipe(name)}.made") == "")
        log_start = reader.log_file.stat().st_size
        # A daemon that fails to start gives a run that has ended, with its status and its log.
        self._node.spawn(name, ["systemctl", "start", name]).wait(_START_SECONDS + 30)
        pid = int(_show(self._node, name)["ExecMainPID"])
        return _Run(self._node, self._channel, name, pid, reader, log_start)


class _Run(Service):
    """One main process of a unit."""

    def __init__(
        self, node: Node, channel: Channel, name: str, pid: int, reader: Service, log_start: int
    ) -> None:
        super().__init__(name, pid, reader.log_file, log_start)
        self._node = node
        self._channel = channel
        self._reader = reader
        self._code: int | None = None

    def signal(self, sig: int) -> None:
        if self.running:
            # To start `kill` can take a busy guest seconds, and the chaos run notes the time of each blow.
            self._channel.call("kill", pid=self.pid, number=int(sig))

    def poll(self) -> int | None:
        if self._code is None:
            if not self._reader.running:  # The guest is gone.
                self._code = -signal.SIGKILL
            elif not self._exists():
                self._code = self._exit_code()
                self._flush_log()
        return self._code

    def latest(self) -> Service:
        if self.running or not self._reader.running:
            return self
        pid = int(_show(self._node, self.name)["MainPID"])
        # Nobody saw it begin, so its log has ours before it.
        return _Run(self._node, self._channel, self.name, pid, self._reader, self._log_start) if pid else self

    def _exists(self) -> bool:
        try:
            return bool(self._node.read(f"/proc/{self.pid}/comm"))
        except CommandError:
            return False

    def _exit_code(self) -> int:
        unit = _show(self._node, self.name)
        # systemd forgets a clean end at once, and any other at the next start.
        if int(unit["ExecMainPID"]) != self.pid:
            return 0
        status = int(unit["ExecMainStatus"])
        return status if unit["ExecMainCode"] == str(os.CLD_EXITED) else -status

    def _flush_log(self) -> None:
        """Once this line has come through the pipe, so has all that the program wrote."""
        line = f"lab: process {self.pid} of {self.name}.service has ended\n"
        self._node.write(_pipe(self.name), line)
        wait_for(f"the end of {self.name}'s log", lambda: line in self.log())


def _pipe(name: str) -> str:
    return f"/run/{name}.output"


def _show(node: Node, name: str) -> dict[str, str]:
    shown = node.run(
        ["systemctl", "show", "--property=MainPID,ExecMainPID,ExecMainCode,ExecMainStatus", name]
    )
    return dict(line.split("=", 1) for line in shown.splitlines())


def _unit(name: str, argv: Sequence[str]) -> str:
    """It has no Restart=: a test decides when a daemon that it killed comes back, and how often."""
    lines = (
        *("[Unit]", "DefaultDependencies=no", "StartLimitIntervalSec=0"),
        "[Service]",
        f"ExecStart={shlex.join([str(BIN / argv[0]), *argv[1:]])}",
        *(f"Environment={variable}={value}" for variable, value in ENV.items()),
        f"StandardOutput=file:{_pipe(name)}",
        *(f"TimeoutStartSec={_START_SECONDS}", "TasksMax=infinity", "LimitNOFILE=65536"),
        *_SETTINGS.get(name, ()),
    )
    return "\n".join([*lines, ""])
