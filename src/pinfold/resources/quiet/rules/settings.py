"""The host's settings that this resource changes, a reading of them, and the writes to them."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from functools import lru_cache
from typing import NamedTuple

from pinfold.model.cpuset import NO_CPUS, CpuSet
from pinfold.model.originals import Note


class Kind(StrEnum):
    """In the order of writing: the kernel's work goes first, or it would flee to the CPUs that others leave.

    The values are stored in the journal.
    """

    WORKQUEUES = "workqueues"
    WATCHDOG = "watchdog"
    IRQ_DEFAULT = "irq-default"
    BANNED_CPUS = "irqbalance-cpus"  # By the name of irqbalance's socket, as is the next.
    BANNED_IRQS = "irqbalance-irqs"  # Numbers, with spaces between.
    IRQ = "irq"
    THREAD = "kernel-thread"  # By its id and its start time.
    CONTROLLER = "cpuset-controller"  # Whether a cgroup's children have cpusets: ON or OFF.
    CPUSET = "cpuset"  # By the cgroup's path. On version 2, empty means all of its parent's.
    PAUSE = "pause"
    SHELTER = "shelter"  # A cpuset of ours for the processes of the root cgroup, which cannot be narrowed.
    GOVERNOR = "governor"  # By the policy's first CPU, as are the next two.
    MAX_FREQUENCY = "max-frequency"
    MIN_FREQUENCY = "min-frequency"
    WAKE_LATENCY = "wake-latency"  # By CPU.


POWER = frozenset({Kind.GOVERNOR, Kind.MAX_FREQUENCY, Kind.MIN_FREQUENCY, Kind.WAKE_LATENCY})
# irqbalance shows a change only after its next scan, up to 10 s later.
BANS = frozenset({Kind.BANNED_CPUS, Kind.BANNED_IRQS})
# Their values are lists of CPUs.
MASKS = frozenset(Kind) - POWER - {Kind.BANNED_IRQS, Kind.CONTROLLER, Kind.SHELTER}

ON, OFF = "on", "off"
NO_SHELTER = "none"
PART_SHELTERED = "some processes outside"


class Setting(NamedTuple):
    kind: Kind
    name: str = ""

    def __str__(self) -> str:
        return f"{self.kind} {self.name}".strip()


IRQ_DEFAULT = Setting(Kind.IRQ_DEFAULT)
_KTHREADD = "2@"  # How its name begins.
Notes = Mapping[Setting, Note[str]]

cpus_of = lru_cache(maxsize=512)(CpuSet.parse)  # Thousands of interrupts have a few masks between them.


@dataclass(frozen=True, slots=True)
class Policy:
    """A cpufreq policy. Frequencies are in kHz."""

    cpus: CpuSet
    governors: tuple[str, ...]
    lowest: int
    highest: int
    steps: tuple[int, ...] = ()  # Empty where the driver has no table.
    is_capped: bool = False  # By the firmware or for heat. The kernel then hides the admin's own maximum.


@dataclass(frozen=True, slots=True)
class FixedIrq:
    """An interrupt that only the kernel can move."""

    number: int
    allowed: CpuSet
    effective: CpuSet


@dataclass(frozen=True, slots=True)
class Leftovers:
    """What tells of the work that stays on quiet CPUs."""

    command_line: str = ""
    fixed_irqs: tuple[FixedIrq, ...] = ()
    rps_cpus: CpuSet = NO_CPUS


@dataclass(frozen=True, slots=True)
class Observed:
    values: Mapping[Setting, str] = field(default_factory=dict)
    stale: Collection[Setting] = ()  # Read only because they have a note. No claim needs them any more.
    idle_pauses: Collection[Setting] = ()  # Those with a single thread.
    notes: Notes = field(default_factory=dict)  # As they are stored.
    # Why a setting could not be read or written. Without a name: why those of its kind could not be found.
    failures: Mapping[Setting, str] = field(default_factory=dict)
    device_irqs: Mapping[str, Collection[int]] = field(default_factory=dict)  # By PCI address.
    policies: Mapping[int, Policy] = field(default_factory=dict)  # By CPU.
    leftovers: Leftovers = Leftovers()


@dataclass(frozen=True, slots=True)
class Remember:
    """The way back from the changes that follow. They wait if it cannot be stored."""

    notes: Notes


@dataclass(frozen=True, slots=True)
class Change:
    setting: Setting
    value: str
    note: Note[str] | None  # For when it has been made.
    is_undoing: bool = False


Write = Remember | Change


def ancestors(notes: Notes) -> dict[Kind, Note[str]]:
    """The notes of the settings from which new interrupts and new kernel threads get their CPUs."""
    return {
        Kind.IRQ if setting == IRQ_DEFAULT else Kind.THREAD: note
        for setting, note in notes.items()
        if is_ancestor(setting)
    }


def is_ancestor(setting: Setting) -> bool:
    return setting == IRQ_DEFAULT or (setting.kind is Kind.THREAD and setting.name.startswith(_KTHREADD))


def agree(kind: Kind, one: str, other: str, online: CpuSet) -> bool:
    """The kernel drops an unplugged CPU from some masks, and that is nobody's change."""
    return one == other or (kind in MASKS and cpus_of(one) & online == cpus_of(other) & online)


def is_among(cgroup: str, containers: Collection[str | None]) -> bool:
    """Whether it is a container's cgroup, or lies in one."""
    return cgroup in containers or cgroup.rpartition("/")[0] in containers
