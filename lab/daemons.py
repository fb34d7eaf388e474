"""The third-party daemons of one machine, stopped and started by name."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from lab.errors import LabError
from lab.service import Service, go_crash
from lab.waiting import HopelessError

_MAX_RESTARTS = 3
_GO_CRASH_STATUS = 2


class DaemonCrashWarning(UserWarning):
    """A warning, as pytest shows those even of a test that passes."""


@dataclass(frozen=True)
class Daemon:
    argv: Sequence[str]
    ready: Callable[[], object]


class Daemons:
    """Restarts a daemon that crashes as it starts. So never list a Pinfold program: its crash must fail."""

    def __init__(self, spawn: Callable[[str, Sequence[str]], Service], known: Mapping[str, Daemon]) -> None:
        self._spawn = spawn
        self._known = known
        self._runs: dict[str, Service] = {}
        self._restarts: dict[str, int] = {}

    def __getitem__(self, name: str) -> Service:
        """The latest run of a daemon."""
        self._check(name)
        self._runs[name] = self._runs[name].latest()
        return self._runs[name]

    def start(self, *names: str) -> None:
        """Start those that are not running, and wait until all are ready."""
        for name in names:
            self._check(name)
            if name not in self._runs or not self._runs[name].running:
                self._restarts[name] = 0
                self._runs[name] = self._spawn(name, self._known[name].argv)
        for name in names:
            self._wait_ready(name)

    def restart_crashed(self) -> None:
        """For a wait that is still part of start-up. A daemon that stays down ends that wait."""
        for name in self._runs:
            if not self._runs[name].running:
                try:
                    self._wait_ready(name)
                except LabError as error:
                    raise HopelessError(str(error)) from None

    def _wait_ready(self, name: str) -> None:
        daemon = self._known[name]
        while True:
            run = self._runs[name]
            try:
                run.wait_ready(daemon.ready)
                return
            except LabError as error:
                # The status alone is not enough: Go also gives it for a bad flag.
                if run.poll() != _GO_CRASH_STATUS or not (crash := go_crash(run.log())):
                    raise
                if self._restarts[name] == _MAX_RESTARTS:
                    raise LabError(f"After {_MAX_RESTARTS} restarts, {error}") from None
            self._restarts[name] += 1
            warnings.warn(
                f"{name} crashed as it started. Restart {self._restarts[name]} of {_MAX_RESTARTS}:\n{crash}",
                DaemonCrashWarning,
                stacklevel=1,
            )
            self._runs[name] = self._spawn(name, daemon.argv)

    def _check(self, name: str) -> None:
        if name not in self._known:
            raise LabError(f"No program {name} here. There are: {', '.join(self._known)}")
