"""The node's accounts: what the kubelet sells to pods, and what Pinfold leaves them of that."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from pinfold.model.container import Sandbox
from pinfold.model.cpuset import NO_CPUS, CpuSet
from pinfold.model.memory import Pool
from pinfold.model.quantity import format_bytes

CPU = "cpu"


def spell(resource: str, amount: int) -> str:
    """As a pod would request it."""
    if resource != CPU:
        return format_bytes(amount)
    return f"{amount}m" if amount % 1000 else str(amount // 1000)


@dataclass(frozen=True, slots=True)
class KubeletBooks:
    """Amounts are by the names that pods use: `cpu` in millicores, memory and hugepages in bytes."""

    capacity: Mapping[str, int] = field(default_factory=dict)
    allocatable: Mapping[str, int] = field(default_factory=dict)
    reserved_cpus: CpuSet = NO_CPUS  # Its reservedSystemCPUs.
    reserved_memory: Mapping[Pool, int] = field(default_factory=dict)  # Its reservedMemory.
    has_extended_resources: bool = False  # As each device plugin adds.

    def reserved(self, resource: str) -> int:
        """What the scheduler does not sell of it. Of memory, that includes the hugepages."""
        capacity = self.capacity.get(resource, 0)
        return max(capacity - self.allocatable.get(resource, capacity), 0)


@dataclass(frozen=True, slots=True)
class Uncovered:
    """A pod whose requests do not cover its claims."""

    pod: Sandbox
    claimed: int
    lacking: int


@dataclass(frozen=True, slots=True)
class Account:
    """Of one resource that pods request, in the same names and units."""

    resource: str
    pool: int  # What is left for containers without a claim.
    requested: int  # What those request.
    withheld: int  # What the scheduler takes for free, though no pod can have it.
    uncovered: tuple[Uncovered, ...] = field(default=(), compare=False)  # Part of that. Not published.

    @property
    def shortfall(self) -> int:
        return max(self.requested - self.pool, 0)
