"""What the operator, an `rc.conf` and a claim may ask of resctrl."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from pinfold.model.claim import AllocationResult, ClaimRef
from pinfold.model.schemata import Schemata

CACHE_DRIVER = "dra.cache"
CLAIM_GROUP_PREFIX = "pinfold-claim-"
POD_LABEL = "rcgroup"
RESCTRL_DIRECTORY = Path("/sys/fs/resctrl")


@dataclass(frozen=True, slots=True)
class Ceiling:
    """On memory bandwidth, as it was asked for. Each machine has its own unit."""

    amount: int
    percent: bool  # Otherwise bytes per second.

    def __str__(self) -> str:
        return f"{self.amount}%" if self.percent else f"{self.amount} bytes per second"


@dataclass(frozen=True, slots=True)
class Budget:
    """What is set aside for cache claims."""

    ways: int = 0  # Of each L3.
    groups: int = 0  # Of the machine. Each serves one claim on every L3.


@dataclass(frozen=True, slots=True)
class RdtConfig:
    managed: bool = False  # Otherwise resctrl and the node's labels are left alone.
    only: bool = False  # CPUs and memory are left to the kubelet.
    budget: Budget = field(default_factory=Budget)
    shared_bandwidth: Ceiling | None = None
    mount: bool = False
    mount_options: str = ""
    hwdrc: bool = False
    group_fallback: bool = True
    # Who may use each group, or under `*` each other one. A group without an entry is open to all.
    namespaces: Mapping[str, frozenset[str]] = field(default_factory=dict)
    directory: Path | None = None  # As this process finds it. None: under the host root.


@dataclass(frozen=True, slots=True)
class Place:
    key: str  # Of the ConfigMap's data.
    line: int | None = None

    def __str__(self) -> str:
        return self.key if self.line is None else f"{self.key}:{self.line}"


@dataclass(frozen=True, slots=True)
class Remark:
    place: Place
    cause: str

    def __str__(self) -> str:
        return f"{self.place}: {self.cause}"


@dataclass(frozen=True, slots=True)
class RcGroup:
    place: Place
    lines: tuple[tuple[Place, Schemata], ...] = ()  # Without any, the group is kept but not created.

    @property
    def schemata(self) -> Schemata:
        return Schemata(tuple(sorted({entry for _, line in self.lines for entry in line})))


@dataclass(frozen=True, slots=True)
class Drc:
    place: Place
    enable: bool
    low: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class RcConf:
    groups: Mapping[str, RcGroup] = field(default_factory=dict)
    drc: Drc | None = None  # None: HWDRC stays on or off.
    source: str = ""  # The ConfigMap, for messages.


@dataclass(frozen=True, slots=True)
class Hold:
    """A claim's part of one L3. Which ways these are may change."""

    l3: int
    slot: int  # The number of its group.
    ways: int
    cpu_claims: tuple[str, ...]  # UIDs of the claims whose CPUs under this L3 use it.
    ceiling: Ceiling | None = None


@dataclass(frozen=True, slots=True)
class CacheGrant:
    claim: ClaimRef
    results: tuple[AllocationResult, ...]
    holds: tuple[Hold, ...]
    pod_claim_name: str | None = None
    # By L3, as last read from resctrl. A mask moves when others are repacked, so no record has it.
    masks: Mapping[int, int] = field(default_factory=dict, compare=False)


class Usage(NamedTuple):
    """One reading of resctrl's monitoring."""

    owner: tuple[str, ...]  # A group's name, or a claim's namespace and name.
    l3: int
    event: str
    amount: int


def slot_name(slot: int) -> str:
    return f"{CLAIM_GROUP_PREFIX}{slot}"


def slot_of(group: str) -> int | None:
    number = group.removeprefix(CLAIM_GROUP_PREFIX)
    return int(number) if number.isdecimal() and slot_name(int(number)) == group else None
