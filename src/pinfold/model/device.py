"""What a node offers to the scheduler."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from pinfold.model.cpuset import NO_CPUS, CpuSet

CPU_DRIVER = "dra.cpu"
CPU_CAPACITY = "dra.cpu/cpu"
MEMORY_DRIVER = "dra.memory"
CACHE_DRIVER = "dra.cache"
# Pinfold's own drivers, each with the capacity that a claim takes of its devices.
CAPACITIES = {CPU_DRIVER: CPU_CAPACITY, MEMORY_DRIVER: "size", CACHE_DRIVER: "ways"}
OWN_DRIVERS = tuple(CAPACITIES)

# On the first slice of a pool: what the patches did there.
REPORT_ANNOTATION = "pinfold.dev/patches"


@dataclass(frozen=True, slots=True)
class Version:
    text: str


AttributeValue = bool | int | str | Version | tuple[str, ...] | tuple[int, ...]
# Where CPUs span several of these. Under the usual names, a match would promise more than placement keeps.
NUMA_LIST, L3_LIST = "dra.cpu/numaNodeIDs", "dra.cpu/cacheL3IDs"
# On memory this names the nearest NUMA node with CPUs, so it pairs those with memory that has none.
CPU_NODE = "dra.cpu/numaNodeID"
MEMORY_KIND = "dra.memory/kind"
MAIN_MEMORY = 'device.attributes["dra.memory"].?kind.orValue("dram") == "dram"'
# Pairs CPUs with memory, on a machine where some CPUs have none beside them.
MEMORY_HOME = "dra.cpu/memoryHomeID"


@dataclass(frozen=True, slots=True, order=True)
class Taint:
    key: str
    value: str = ""
    effect: str = "NoSchedule"


ISOLATED_TAINT = Taint("dra.cpu/isolated")
OFFLINE = "kubernetes.io/offline"  # An attribute, and the key of its taints.


@dataclass(frozen=True, slots=True)
class Policy:
    """The amounts in which a capacity is shared."""

    step: int = 1
    least: int | None = None  # None: one step.
    default: int | None = None  # For a request that names no amount. None: all.
    fixed: bool = False  # Every share takes the default.
    in_bytes: bool = False

    @property
    def minimum(self) -> int:
        return self.step if self.least is None else self.least


@dataclass(frozen=True, slots=True)
class Mapped:
    """The node's resource that a claim on a device counts against."""

    resource: str
    capacity: str  # What a share takes of this capacity is its amount.
    whole: int  # The amount of a claim that takes the whole device.


@dataclass(frozen=True, slots=True)
class Binding:
    """A pod is bound once its claim has the first condition. With the second, it is scheduled anew."""

    ready: str
    failed: str


@dataclass(frozen=True, slots=True, order=True)
class Counter:
    """A stock that overlapping devices draw on. The scheduler skips a device that would overdraw it."""

    name: str
    total: int


@dataclass(frozen=True, slots=True)
class Device:
    name: str
    cpus: CpuSet = NO_CPUS  # The CPUs that a claim on this device may be granted.
    attributes: Mapping[str, AttributeValue] = field(default_factory=dict)
    capacity: Mapping[str, int] = field(default_factory=dict)
    shareable: bool = False
    node_allocatable: Mapped | None = None
    consumes: Mapping[Counter, int] = field(default_factory=dict)
    taints: tuple[Taint, ...] = ()
    cores: tuple[CpuSet, ...] = ()  # Where shares come in whole cores: those cores, all of one size.
    policies: Mapping[str, Policy] = field(default_factory=dict)  # By capacity.
    binding: Binding | None = None

    def policy(self, capacity: str) -> Policy:
        return self.policies.get(capacity) or Policy(self.step)

    @property
    def step(self) -> int:
        """Every share is a multiple of this many CPUs."""
        return len(self.cores[0]) if self.cores else 1


@dataclass(frozen=True, slots=True)
class Carving:
    """The CPUs that patches set apart."""

    singles: CpuSet = NO_CPUS  # Each leaves its grouped device, for one of its own.
    groups: tuple[CpuSet, ...] = ()  # Each leaves its grouped device, for a smaller grouped one.
    vacated: CpuSet = NO_CPUS  # They leave the shared pool.

    @property
    def cpus(self) -> CpuSet:
        return self.singles | CpuSet.union(self.groups)


@dataclass(frozen=True, slots=True)
class HeldCpus:
    """What one request of a claim has of one device. A patch on some CPUs evicts only their holders."""

    claim_uid: str
    request: str
    device: str
    cpus: CpuSet


@dataclass(frozen=True, slots=True)
class DeviceNames:
    """The CPUs behind every name that the node has published."""

    devices: Mapping[str, CpuSet] = field(default_factory=dict)  # Individual and partitioned ones.
    groups: Mapping[str, CpuSet] = field(default_factory=dict)  # What grouped devices are named after.


NO_NAMES = DeviceNames()


@dataclass(frozen=True, slots=True)
class CpuOffer:
    """The usable CPUs, split three ways: in devices, reserved for the host, or always shared."""

    devices: tuple[Device, ...]
    reserved: CpuSet
    shared: CpuSet
    external_allocator: bool = False  # Each claim must name its CPUs.
    whole_cores_only: bool = False  # No claim gets part of a core.
    isolated: CpuSet = NO_CPUS  # Kept from the shared pool.
    carving: Carving = Carving()  # Already applied to the devices.
    names: DeviceNames = NO_NAMES
    barred: CpuSet = NO_CPUS  # Pods may not use them, so the pool cannot fall back on reserved ones.

    @property
    def offered(self) -> CpuSet:
        return CpuSet.union(device.cpus for device in self.devices)


@dataclass(frozen=True, slots=True)
class DeviceHealth:
    pool: str
    device: str
    healthy: bool = True
    message: str = ""
