"""What an agent tells of its node. It travels in clear text, so it has ids and no names."""

from dataclasses import dataclass, field

from pinfold.model.cpuset import MAX_CPU_ID
from pinfold.model.machine import Cpu
from pinfold.model.tuning import Disturbance

REPORT_PATH = "/node"
SYSFS_PATH = "/node/sysfs"
TOKEN_HEADER = "X-Pinfold-Token"  # The API server's proxy drops Authorization.
ID_LENGTH = 13


def audience_of(node: str) -> str:
    """A token for this audience opens one node's pages, and neither another's nor the API server."""
    return f"pinfold.dev/node/{node}"


@dataclass(frozen=True, slots=True)
class ContainerReport:
    id: str  # The first characters only.
    pod_uid: str
    claim_uids: tuple[str, ...]
    wanted: str
    real: str | None  # None: its cgroup is not visible.


@dataclass(frozen=True, slots=True)
class QuietReport:
    refusal: tuple[str, ...] = ()  # Why none are offered, and the remedy.
    problem: str = ""  # The first setting of the host that could not be read or written.
    shortfalls: dict[str, str] = field(default_factory=dict)  # By the UID of each claim with a tuning.
    disturbances: dict[str, tuple[Disturbance, ...]] = field(default_factory=dict)  # The same.


@dataclass(frozen=True, slots=True)
class NodeReport:
    """Sets of CPUs are in the kernel's list format."""

    cpus: tuple[Cpu, ...]
    reserved: str = ""
    shared: str = ""
    isolated: str = ""
    offline: str = ""
    devices: dict[str, str] = field(default_factory=dict)  # The CPUs of each.
    grants: dict[str, str] = field(default_factory=dict)  # By claim UID.
    containers: tuple[ContainerReport, ...] = ()
    problems: dict[str, str] = field(default_factory=dict)  # The causes, by check behind /readyz.
    rdt_only: bool = False
    cdi_writable: bool = True
    wants_resctrl: bool = False
    has_resctrl: bool = False
    ways: int = 0  # Of an L3.
    remedies: dict[str, str] = field(default_factory=dict)  # For those problems that have one.
    quiet: QuietReport | None = None  # None: it is off, and has nothing to tell.
    lent: str = ""

    def __post_init__(self) -> None:
        if (
            not self.cpus
            or not all(0 <= cpu.id <= MAX_CPU_ID for cpu in self.cpus)
            or not 0 <= self.ways <= 64
        ):
            raise ValueError("no machine has such CPUs or ways")
