"""What a node offers to the scheduler."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from pinfold.model.cpuset import NO_CPUS, CpuSet

CPU_DRIVER = "dra.cpu"
CPU_CAPACITY = "dra.cpu/cpu"
ISOLATED_TAINT = "dra.cpu/isolated"

AttributeValue = bool | int | str | tuple[str, ...]


@dataclass(frozen=True, slots=True, order=True)
class Counter:
    """A stock that overlapping devices draw on. The scheduler skips a device that would overdraw it."""

    name: str
    total: int


@dataclass(frozen=True, slots=True)
class Device:
    name: str
    cpus: CpuSet  # The CPUs that a claim on this device may be granted.
    attributes: Mapping[str, AttributeValue] = field(default_factory=dict)
    capacity: Mapping[str, int] = field(default_factory=dict)
    shareable: bool = False
    node_allocatable: bool = False  # Whether what a claim takes counts against the node's `cpu`.
    consumes: Mapping[Counter, int] = field(default_factory=dict)
    taints: tuple[str, ...] = ()  # Keys that a request must tolerate to be allocated this device.
    cores: tuple[CpuSet, ...] = ()  # Where shares come in whole cores: those cores, all of one size.

    @property
    def step(self) -> int:
        """Every share is a multiple of this many CPUs."""
        return len(self.cores[0]) if self.cores else 1


@dataclass(frozen=True, slots=True)
class CpuOffer:
    """The online CPUs, split three ways: in devices, reserved for the host, or always shared."""

    devices: tuple[Device, ...]
    reserved: CpuSet
    shared: CpuSet
    external_allocator: bool = False  # Each claim must name its CPUs.
    whole_cores_only: bool = False  # No claim gets part of a core.
    isolated: CpuSet = NO_CPUS  # Kept from ordinary claims and from the shared pool.

    @property
    def offered(self) -> CpuSet:
        return CpuSet.union(device.cpus for device in self.devices)


@dataclass(frozen=True, slots=True)
class DeviceHealth:
    pool: str
    device: str
    healthy: bool = True
    message: str = ""
