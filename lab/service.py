"""Long-running programs."""

import re
import signal
from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path

from lab.errors import LabError
from lab.waiting import HopelessError, WaitTimeoutError, wait_for

_GO_CRASH = re.compile(r"^(fatal error: |panic: |SIG[A-Z]+: )", re.MULTILINE)
_LINE_WIDTH = 500


class Service(ABC):
    """One run of a program. Runs of the same name append to one log file."""

    def __init__(self, name: str, pid: int, log_file: Path, log_start: int) -> None:
        self.name = name
        self.pid = pid  # as the program's neighbours see it
        self.log_file = log_file
        self._log_start = log_start

    @abstractmethod
    def signal(self, sig: int) -> None:
        """Send a signal, unless the program has ended."""

    @abstractmethod
    def poll(self) -> int | None:
        """The exit code, negative after death by a signal, or None while the program runs."""

    def latest(self) -> "Service":
        """This run, or a later one that an init system has started without the lab."""
        return self

    @property
    def running(self) -> bool:
        return self.poll() is None

    def wait(self, timeout: float = 30) -> int:
        wait_for(f"{self.name} to end", lambda: not self.running, timeout, interval=0.01)
        code = self.poll()
        assert code is not None
        return code

    def stop(self, timeout: float = 30) -> int:
        """End it with SIGTERM. If that fails, kill it and raise."""
        self.signal(signal.SIGTERM)
        self.signal(signal.SIGCONT)
        try:
            return self.wait(timeout)
        except WaitTimeoutError:
            self.kill()
            raise LabError(f"{self.name} outlived SIGTERM by {timeout:g} s:\n{excerpt(self.log())}") from None

    def kill(self) -> int:
        self.signal(signal.SIGKILL)
        return self.wait()

    def log(self) -> str:
        """What was written to stdout and stderr since this run began."""
        with self.log_file.open("rb") as file:
            file.seek(self._log_start)
            return file.read().decode(errors="replace")

    def wait_ready(self, ready: Callable[[], object], timeout: float = 120) -> None:
        """Wait for `ready`, giving up at once if the program ends. A failure quotes the log."""

        def probe() -> object:
            if not self.running:
                raise HopelessError(f"{self.name} ended with status {self.poll()} before it was ready")
            return ready()

        try:
            wait_for(f"{self.name} to be ready", probe, timeout)
        except LabError as error:
            raise LabError(f"{error}. From its log:\n{excerpt(self.log())}") from None


def tail(text: str, lines: int = 30) -> str:
    return "\n".join(line[:_LINE_WIDTH] for line in text.splitlines()[-lines:])


def go_crash(log: str, lines: int = 30) -> str:
    """The first lines of a Go program's crash, which give the cause. Empty if the log has none."""
    found = _GO_CRASH.search(log)
    if not found:
        return ""
    return "\n".join(line[:_LINE_WIDTH] for line in log[found.start() :].splitlines()[:lines])


def excerpt(log: str, lines: int = 30) -> str:
    """A log's tail, after the start of any Go crash that a dump of goroutines has pushed out of it."""
    crash, end = go_crash(log), tail(log, lines)
    return end if crash in end else f"{crash}\n[...]\n{end}"
