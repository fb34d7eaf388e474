"""What a claim asks of the host for its CPUs, beyond having them, and how the host has answered."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from fractions import Fraction

from pinfold.model.cpuset import CpuSet
from pinfold.model.errors import InputError

QUIET_ATTRIBUTE = "dra.cpu/quiet"
QUIET_CLASS = "dra.cpu-quiet"

_AMOUNT = re.compile(r"([0-9]{1,10}(?:\.[0-9]{1,6})?) ?(\w{1,3})")
_KILOHERTZ = {"kHz": 1, "MHz": 10**3, "GHz": 10**6}
_MICROSECONDS = {"us": 1, "\N{MICRO SIGN}s": 1, "\N{GREEK SMALL LETTER MU}s": 1, "ms": 10**3}
_MOST = (1 << 31) - 2  # The kernel keeps both in an int, whose last value means no limit.
_GOVERNOR = re.compile(r"[a-z][a-z0-9_-]{0,14}")


@dataclass(frozen=True, slots=True)
class Tuning:
    """None leaves a setting as the host has it."""

    quiet: bool = False
    keep_interrupts: bool = False
    max_wake_latency: int | None = None  # In microseconds.
    governor: str | None = None
    min_frequency: int | None = None  # In kHz, as is the next.
    max_frequency: int | None = None
    pci_addresses: tuple[str, ...] = ()  # Of the devices whose interrupts it keeps.

    @property
    def sets_policy(self) -> bool:
        """Whether it changes a cpufreq policy."""
        return bool(self.governor or self.min_frequency or self.max_frequency)

    def with_devices(self, pci_addresses: tuple[str, ...]) -> "Tuning":
        return replace(self, pci_addresses=pci_addresses) if self.keep_interrupts else self


NO_TUNING = Tuning()


@dataclass(frozen=True, slots=True)
class Disturbance:
    """Something that still runs on quiet CPUs, and that nothing can move at run time."""

    name: str
    cause: str
    remedy: str
    boot_argument: str = ""


@dataclass(frozen=True, slots=True)
class Tuned:
    """What the host shows of one claim's tuning."""

    cpus: CpuSet  # Those of the grant that was looked at.
    shortfall: str = ""
    disturbances: tuple[Disturbance, ...] = ()


def parse_frequency(text: str) -> int:
    """In kHz."""
    if not (kilohertz := _amount(text, _KILOHERTZ)):
        raise InputError(f"{text[:80]!r} is not a frequency; write one such as 2.4GHz or 800MHz")
    return kilohertz


def parse_latency(text: str) -> int:
    """In microseconds."""
    if (microseconds := 0 if text.strip() == "0" else _amount(text, _MICROSECONDS)) is None:
        raise InputError(f"{text[:80]!r} is not a latency; write whole microseconds, such as 10us, 1ms or 0")
    return microseconds


def parse_governor(text: str) -> str:
    if not _GOVERNOR.fullmatch(text.strip()):
        raise InputError(f"{text[:80]!r} is not a governor's name; write one such as performance")
    return text.strip()


def spell_frequency(kilohertz: int) -> str:
    return f"{kilohertz / 1000:.10g}MHz"


def _amount(text: str, units: Mapping[str, int]) -> int | None:
    match = _AMOUNT.fullmatch(text.strip())
    if match is None or match[2] not in units:
        return None
    amount = Fraction(match[1]) * units[match[2]]
    return int(amount) if amount.denominator == 1 and amount <= _MOST else None
