"""What a probe is told, and what it tells. Sets of CPUs and NUMA nodes are in the kernel's list format."""

from dataclasses import dataclass, field
from typing import Literal

from pinfold.model.alignment import ANY_NUMA_NODE
from pinfold.model.cpuset import CpuSet

RESCTRL_MOUNT = "/resctrl"  # In the pod.
# The kubelet keeps 4 KiB of a termination message, so a reading names only so many of anything.
MOST_NAMED = 5


@dataclass(frozen=True, slots=True)
class Task:
    kind: Literal["cpus", "memory", "cache"]
    size: int = 0  # Bytes to touch, or to read over and over.
    page_size: int = 0  # 0: ordinary memory.
    settling_seconds: float = 0


@dataclass(frozen=True, slots=True)
class Intruder:
    name: str
    pid: int
    pod_uid: str = ""  # Empty: it is the host's.


@dataclass(frozen=True, slots=True)
class Intruders:
    """Processes with a thread that could run on the claim's CPUs at every look."""

    count: int = 0
    named: tuple[Intruder, ...] = ()


@dataclass(frozen=True, slots=True)
class CpuReading:
    widest: str  # All that the probe could ever run on, though it asked for every CPU.
    narrowest: str  # What it could always run on.
    pods_seen: int
    containers: Intruders = Intruders()
    host: Intruders = Intruders()  # Without the kernel's bound threads.
    sees_kernel: bool = True  # False where the node is itself a container.
    workqueues: str | None = None  # None: not readable.
    interrupts: int | None = None  # Of devices, on the claim's CPUs. None: not readable.
    movable_interrupts: tuple[int, ...] = ()  # Those among them that are still aimed there.
    marks_managed: bool = False  # Whether the kernel shows which interrupts nobody can move.
    longest_pause_microseconds: int = 0


@dataclass(frozen=True, slots=True)
class MemoryReading:
    allowed: str
    placed: dict[int, int] | None  # Bytes, by NUMA node. None: the kernel does not say.
    from_afar: bool = False  # Whether a CPU of another NUMA node touched them.
    limit: int | None = None  # None: not readable. 0: there is none.
    refusal: str = ""  # Why the claimed hugepages could not be had.
    got_more: bool = False  # A hugepage beyond the claim.


def claimed_node(numa: int, allowed: str) -> int:
    """Where the agent chooses it, any one will do. `allowed` are those that the container may use."""
    return CpuSet.parse(allowed or "0").lowest if numa == ANY_NUMA_NODE else numa


@dataclass(frozen=True, slots=True)
class CacheReading:
    """Of the resctrl group that the probe runs in, under the claim's L3."""

    group: str  # Empty: the root.
    masks: tuple[int, ...]  # Two, where code and data have one each.
    sharers: tuple[str, ...] = ()  # Other groups with any of those ways.
    throttle: int | None = None  # The value of its line MB.
    least_throttle: int = 0
    occupancy: tuple[int, ...] = ()  # Bytes, before the work and then during it. Empty: no counter.
    traffic: int | None = None  # Bytes a second by the counter, once settled. None: no counter.
    speed: int = 0  # The same by the probe's own clock.


@dataclass(frozen=True, slots=True)
class Reading:
    granted: dict[str, dict[str, str]] = field(default_factory=dict)  # By driver, from the metadata files.
    cpus: CpuReading | None = None
    memory: MemoryReading | None = None
    cache: CacheReading | None = None
