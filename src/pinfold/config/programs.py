"""What the operator chose."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path

from pinfold.config.memory import MemoryConfig
from pinfold.config.quiet import QuietConfig
from pinfold.config.rdt import RdtConfig
from pinfold.model.cpuset import NO_CPUS, CpuSet
from pinfold.model.health import DEFAULT_POLICY, HealthPolicy


class DeviceMode(StrEnum):
    GROUPED = "grouped"
    INDIVIDUAL = "individual"
    PARTITIONED = "partitioned"


class GroupBy(StrEnum):
    NUMA_NODE = "numanode"
    SOCKET = "socket"
    UNCORE_CACHE = "uncorecache"
    MACHINE = "machine"


class Allocator(StrEnum):
    """Who chooses a claim's CPUs inside a grouped device: the agent, or the claim's author."""

    CPU_MANAGER = "cpumanager"
    EXTERNAL = "external"


@dataclass(frozen=True, slots=True)
class CpuConfig:
    mode: DeviceMode = DeviceMode.GROUPED
    group_by: GroupBy = GroupBy.NUMA_NODE
    reserved: CpuSet = NO_CPUS
    shared: CpuSet | None = None  # None: the default, which depends on `reserved`.
    allocator: Allocator = Allocator.CPU_MANAGER
    expose_pcie_roots: bool = False
    node_allocatable: bool = False  # Whether claimed CPUs count against the node's `cpu`.
    whole_cores_only: bool = False
    separate_core_types: bool = False
    separate_isolated: bool = False
    quiet: bool = False
    single_numa_node: bool = False


@dataclass(frozen=True, slots=True)
class Choices:
    """An agent's settings as the operator gave them, by file or by flag."""

    settings: Mapping[str, str | bool] = field(default_factory=dict)  # By the keys of the config file.
    expose_pcie_roots: bool = False
    overlay: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class AgentConfig:
    node_name: str
    cpu: CpuConfig = field(default_factory=CpuConfig)
    host_root: Path = Path("/")
    kubelet_root: Path = Path("/var/lib/kubelet")  # As the host names it.
    kubeconfig: Path | None = None  # None: the pod's service account.
    bind_host: str = ""  # Empty: every address.
    bind_port: int = 8080
    verbosity: int = 2
    sysfs_overlay: Mapping[str, str] = field(default_factory=dict)  # From a `/sys/...` path to its content.
    claim_metrics: bool = False  # Whether the metrics, which anyone may read, say what each claim holds.
    startup_taint: str | None = None  # The key of a taint to remove from the node once ready.
    retire: bool = False  # Offer nothing and give all CPUs back.
    sysfs_only: bool = False  # `host_root` holds only the host's /sys, as dra-driver-cpu's HOST_ROOT does.
    memory: MemoryConfig = field(default_factory=MemoryConfig)
    health_policy: HealthPolicy = field(default_factory=lambda: DEFAULT_POLICY)
    rdt: RdtConfig = field(default_factory=RdtConfig)
    quiet: QuietConfig = field(default_factory=QuietConfig)
    choices: Choices = field(default_factory=Choices, compare=False)  # What the settings above were made of.
    # Of the DaemonSet's template. None: it is part of no rollout, and neither takes over nor hands over.
    generation: int | None = None
    started_file: Path | None = None  # To be made for the pod's startup probe.
    refusal: str | None = None  # Why the settings that it was given are not the ones in force.

    def host_path(self, path: str | Path) -> Path:
        """Where this process finds what the host calls `path`."""
        if self.sysfs_only and not Path(path).is_relative_to("/sys"):
            return Path(path)
        return self.host_root / Path(path).relative_to("/")


class Cover(StrEnum):
    """What becomes of a pod whose requests do not cover its claims."""

    RAISE = "raise"
    OFF = "ignore"
    WARN = "warn"
    DENY = "deny"


@dataclass(frozen=True, slots=True)
class Caller:
    """The client certificate that the API servers present."""

    authority: str  # In PEM.
    name: str  # Its common name. The same authority often signs those of kubelets.


@dataclass(frozen=True, slots=True)
class AdmissionConfig:
    name: str  # Of the webhook's Service, Secret and configurations.
    port: int = 9443
    pin: bool = False
    cover: Cover = Cover.OFF
    quotas: bool = False
    caller: Caller | None = None  # None: anyone is answered.
    foreign_drivers: str = ""  # The ConfigMap that lists the other drivers whose slices are patched.


@dataclass(frozen=True, slots=True)
class ControllerConfig:
    namespace: str  # Of its lease.
    kubeconfig: Path | None = None  # None: the pod's service account.
    bind_host: str = ""
    bind_port: int = 8081
    verbosity: int = 2
    admission: AdmissionConfig | None = None  # None: serve no webhook.
    preemption: bool = False
