"""The settings of quiet CPUs, and the limits within which claims may set power."""

import re
from dataclasses import dataclass
from pathlib import Path

from pinfold.model.errors import InputError
from pinfold.model.tuning import Tuning, parse_frequency, parse_governor, spell_frequency

_CGROUP_NAME = re.compile(r"[\w@:\\][\w@:\\.-]{0,254}", re.ASCII)
_MOST_ENTRIES = 64


@dataclass(frozen=True, slots=True)
class QuietConfig:
    enabled: bool = False
    exempt: tuple[str, ...] = ()  # Cgroups, by their path below the root.
    # Claims may set only what has a limit here.
    governors: tuple[str, ...] = ()
    frequencies: tuple[int, int] | None = None  # In kHz.
    min_wake_latency: int | None = None  # In microseconds.
    root: Path | None = None  # Of the host's kernel settings and /run. None: the host root.

    @property
    def allows_power(self) -> bool:
        return bool(self.governors or self.frequencies) or self.min_wake_latency is not None

    def refusal(self, tuning: Tuning) -> str | None:
        """Why the admin's limits rule it out, if they do."""
        if tuning.governor and tuning.governor not in self.governors:
            return _outside(f"governor {tuning.governor}", "allowedGovernors", ", ".join(self.governors))
        lowest, highest = self.frequencies or (1, 0)
        for kilohertz in filter(None, (tuning.min_frequency, tuning.max_frequency)):
            if not lowest <= kilohertz <= highest:
                allowed = "-".join(map(spell_frequency, self.frequencies or ()))
                return _outside(f"a frequency of {spell_frequency(kilohertz)}", "allowedFrequencies", allowed)
        latency, least = tuning.max_wake_latency, self.min_wake_latency
        if latency is not None and (least is None or latency < least):
            allowed = "" if least is None else f"{least}us or more"
            return _outside(f"maxWakeLatency {latency}us", "minWakeLatency", allowed)
        return None


def _outside(wish: str, key: str, allowed: str) -> str:
    choice = f"ask for {allowed}" if allowed else "drop it"
    return f"this node does not allow {wish}; {choice}, or have an admin set {key}"


def parse_exempt(text: str) -> tuple[str, ...]:
    """A bare service is one of `system.slice`."""
    paths = []
    for entry in _entries(text):
        path = entry.removeprefix("/sys/fs/cgroup/").strip("/")
        if not all(map(_CGROUP_NAME.fullmatch, path.split("/"))):
            raise InputError(
                f"{entry[:80]!r} names no cgroup; write a service or a path below the root, such as "
                "ovs-vswitchd.service or machine.slice"
            )
        paths.append(f"system.slice/{path}" if "/" not in path and path.endswith(".service") else path)
    return tuple(paths)


def parse_governors(text: str) -> tuple[str, ...]:
    return tuple(map(parse_governor, _entries(text)))


def parse_frequencies(text: str) -> tuple[int, int] | None:
    if not text.strip():
        return None
    first, dash, last = text.partition("-")
    if not dash:
        raise InputError(f"{text[:80]!r} is not a range; write one such as 1.2GHz-3.5GHz")
    lowest, highest = parse_frequency(first), parse_frequency(last)
    if lowest > highest:
        raise InputError(f"the range {text.strip()[:80]} runs backwards; write the lower frequency first")
    return lowest, highest


def _entries(text: str) -> list[str]:
    entries = list(filter(None, map(str.strip, text.split(",", _MOST_ENTRIES))))
    if text.count(",") >= _MOST_ENTRIES:
        raise InputError(f"it has more than {_MOST_ENTRIES} entries; list fewer")
    return entries
