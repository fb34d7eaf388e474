"""The system programs of one machine, stopped and started by name."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from lab.errors import LabError
from lab.service import Service


@dataclass(frozen=True)
class Daemon:
    argv: Sequence[str]
    ready: Callable[[], object]


class Daemons:
    def __init__(self, spawn: Callable[[str, Sequence[str]], Service], known: Mapping[str, Daemon]) -> None:
        self._spawn = spawn
        self._known = known
        self._runs: dict[str, Service] = {}

    def __getitem__(self, name: str) -> Service:
        """The latest run of a daemon."""
        self._check(name)
        return self._runs[name]

    def start(self, *names: str) -> None:
        """Start those that are not running, and wait until all are ready."""
        for name in names:
            self._check(name)
            if name not in self._runs or not self._runs[name].running:
                self._runs[name] = self._spawn(name, self._known[name].argv)
        for name in names:
            self._runs[name].wait_ready(self._known[name].ready)

    def _check(self, name: str) -> None:
        if name not in self._known:
            raise LabError(f"No program {name} here. There are: {', '.join(self._known)}")
