"""What a machine's resctrl offers, and what its groups hold."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum

from pinfold.config.rdt import NO_OPTIONS, Ceiling, MountOptions
from pinfold.model.cpuset import NO_CPUS, CpuSet
from pinfold.model.errors import InputError, PinfoldError
from pinfold.resources.rdt.rules.schemata import Schemata

ROOT_GROUP = ""
NOT_GROUPS = frozenset({"info", "mon_data", "mon_groups"})
_GROUP_FILES = frozenset(
    {"tasks", "cpus", "cpus_list", "schemata", "size", "mode"}
    | {"closid", "ctrl_hw_id", "mon_hw_id", "mba_MBps_event", "mbm_L3_assignments"}  # On some kernels.
)
_MAX_NAME_BYTES = 255


class ResctrlError(PinfoldError):
    """Decide on `errno`. `status` is the kernel's `last_cmd_status`, whose wording varies."""

    def __init__(self, message: str, errno: int | None = None, status: str | None = None) -> None:
        super().__init__(message)
        self.errno = errno
        self.status = status


class ForeignGroupError(ResctrlError):
    """The group exists, and Pinfold did not make it."""


class FeatureState(StrEnum):
    """The values of the node labels `RDT` and `HWDRC`."""

    NO = "no"
    DISABLED = "disabled"
    ENABLED = "enabled"


class GroupMode(StrEnum):
    SHAREABLE = "shareable"
    EXCLUSIVE = "exclusive"
    PSEUDO_LOCKSETUP = "pseudo-locksetup"
    PSEUDO_LOCKED = "pseudo-locked"

    @property
    def pseudo_locking(self) -> bool:
        return self in (GroupMode.PSEUDO_LOCKSETUP, GroupMode.PSEUDO_LOCKED)


class BandwidthUnit(StrEnum):
    PERCENT = "percent"  # Intel, of each core's traffic; Arm, of the domain's.
    EIGHTH_GB_PER_SECOND = "1/8 GB/s"  # AMD, for each L3.
    MIB_PER_SECOND = "MiB/s"  # Mounted with mba_MBps.

    @property
    def bytes_per_second(self) -> int | None:
        return {self.EIGHTH_GB_PER_SECOND: 125_000_000, self.MIB_PER_SECOND: 1 << 20}.get(self)


class NoReading(StrEnum):
    """What a counter says in place of a number."""

    UNAVAILABLE = "Unavailable"
    UNASSIGNED = "Unassigned"
    ERROR = "Error"


Counters = Mapping[int, Mapping[str, int | NoReading]]  # By L3 id, then by event.


@dataclass(frozen=True, slots=True)
class CacheResource:
    name: str  # As in schemata: L3 or L2, or with CDP their halves, such as L3CODE.
    domains: tuple[int, ...]  # Cache ids, ascending, with gaps.
    closids: int
    full_mask: int
    min_bits: int
    shareable_bits: int  # Ways that devices fill too, so never private.
    sparse: bool
    io_alloc: bool = False  # Devices have a CLOSID of their own, whose ways are among the shareable ones.

    @property
    def level(self) -> int:
        return int(self.name[1])

    @property
    def ways(self) -> int:
        return self.full_mask.bit_count()

    @property
    def maximum(self) -> int:
        return self.full_mask

    def problem(self, mask: int) -> str | None:
        """Why the kernel would refuse this mask, overlaps aside."""
        if mask & ~self.full_mask:
            return f"the mask {mask:x} has ways that this cache lacks; stay within {self.full_mask:x}"
        lowest_run = mask & ~(mask + (mask & -mask))
        if lowest_run != mask and not self.sparse:
            return f"the mask {mask:x} has a gap; on this machine its ways must be adjacent"
        if lowest_run.bit_count() < self.min_bits:
            return f"the mask {mask:x} is too narrow; give it at least {self.min_bits} adjacent way(s)"
        return None


@dataclass(frozen=True, slots=True)
class BandwidthResource:
    name: str  # MB or SMBA.
    domains: tuple[int, ...]
    closids: int
    unit: BandwidthUnit
    minimum: int
    maximum: int  # Means no limit.
    step: int
    thread_throttle_mode: str | None = None
    steerable: bool = False  # It is in percent, and a mount with mba_MBps would make that MiB/s.

    def problem(self, value: int) -> str | None:
        if self.minimum <= value <= self.maximum:
            return None
        return f"{value} is out of range; use {self.minimum} to {self.maximum} (the unit is {self.unit})"

    def rounded(self, value: int) -> int:
        """What reads back after `value` is written. Compare with this, or 15% is rewritten for ever."""
        return min(-(-value // self.step) * self.step, self.maximum)


@dataclass(frozen=True, slots=True)
class Monitoring:
    rmids: int
    features: tuple[str, ...]
    domains: tuple[int, ...]


@dataclass(frozen=True, slots=True)
class ResctrlInfo:
    """True until the next mount, or until a domain comes or goes with its CPUs."""

    caches: tuple[CacheResource, ...] = ()
    bandwidths: tuple[BandwidthResource, ...] = ()
    monitoring: Monitoring | None = None
    options: MountOptions = NO_OPTIONS
    # Of all resources in `info/`, even those that this release does not know.
    closids: int = 0

    @property
    def group_limit(self) -> int:
        """How many control groups the whole machine can have beside the root, whoever makes them."""
        return max(self.closids - 1 - any(cache.io_alloc for cache in self.caches), 0)

    @property
    def resources(self) -> tuple[CacheResource | BandwidthResource, ...]:
        return *self.caches, *self.bandwidths

    @property
    def l3(self) -> tuple[CacheResource, ...]:
        """One resource, both halves under CDP, or none."""
        return tuple(cache for cache in self.caches if cache.level == 3)

    @property
    def mb(self) -> BandwidthResource | None:
        return next((bandwidth for bandwidth in self.bandwidths if bandwidth.name == "MB"), None)

    @property
    def unrestricted(self) -> Schemata:
        return Schemata.of({r.name: dict.fromkeys(r.domains, r.maximum) for r in self.resources})

    def problems(self, schemata: Schemata) -> list[str]:
        """Why the kernel would refuse these values, overlaps with exclusive groups aside."""
        by_name = {resource.name: resource for resource in self.resources}
        found = []
        for name in schemata.resources:
            if (resource := by_name.get(name)) is None:
                offered = ", ".join(by_name) or "none"
                found.append(f"this machine has no resource {name}; use what it has: {offered}")
                continue
            for domain, value in schemata.line(name).items():
                if domain not in resource.domains:
                    ids = ",".join(map(str, resource.domains))
                    found.append(f"{name} has no domain {domain}; its ids are {ids}")
                elif problem := resource.problem(value):
                    found.append(f"{name} domain {domain}: {problem}")
        return found


@dataclass(frozen=True, slots=True)
class Group:
    name: str
    schemata: Schemata
    mode: GroupMode = GroupMode.SHAREABLE
    cpus: CpuSet = NO_CPUS
    ours: bool = False


def ceiling_form(bandwidth: BandwidthResource | None) -> str:
    """How a ceiling must be written for this machine."""
    if bandwidth is None:
        return "none"
    return "bytes" if bandwidth.unit.bytes_per_second else "percent"


def in_machine_units(ceiling: Ceiling, bandwidth: BandwidthResource | None) -> int:
    """Rounded down, since the kernel would round up and pass the ceiling. Raises InputError."""
    if bandwidth is None:
        raise InputError("this machine cannot limit memory bandwidth; leave the ceiling out")
    unit = bandwidth.unit.bytes_per_second
    # Nothing tells a machine's peak bandwidth, so neither form can be made into the other.
    if unit and ceiling.percent:
        raise InputError(
            f"this machine limits bandwidth in bytes per second, not as {ceiling}; write 2G or so"
        )
    if not unit and not ceiling.percent:
        other = ", or mount resctrl with mba_MBps" if bandwidth.steerable else ""
        raise InputError(
            f"this machine limits bandwidth in percent, not as {ceiling}; write 30% or so{other}"
        )
    step = bandwidth.step
    value = ceiling.amount // (unit or 1) // step * step
    least = -(-max(bandwidth.minimum, 1) // step) * step
    if value < least:
        lowest = Ceiling(least * (unit or 1), ceiling.percent)
        raise InputError(f"{ceiling} is below this machine's lowest ceiling; write at least {lowest}")
    return min(value, bandwidth.maximum)


def check_group_name(name: str) -> None:
    """Raises InputError unless `name` is one directory that can be a group."""
    try:
        length = len(name.encode(errors="surrogateescape"))
    except UnicodeEncodeError:
        raise InputError(f"the group name {name[:80]!r} is not valid text; rename it") from None
    if name in ("", ".", "..") or any(character in name for character in "/\n\0"):
        raise InputError(
            f"{name[:80]!r} cannot name a group; use one directory name, with no slash or line break"
        )
    if name in NOT_GROUPS or name in _GROUP_FILES:
        raise InputError(f"resctrl itself uses the name {name!r}; give the group another")
    if length > _MAX_NAME_BYTES:
        raise InputError(f"the group name {name[:40]!r}... has {length} bytes; use at most {_MAX_NAME_BYTES}")
