"""What the operator chose."""

from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path

from pinfold.model.cpuset import NO_CPUS, CpuSet


class DeviceMode(StrEnum):
    GROUPED = "grouped"
    INDIVIDUAL = "individual"


class GroupBy(StrEnum):
    NUMA_NODE = "numanode"
    SOCKET = "socket"
    UNCORE_CACHE = "uncorecache"
    MACHINE = "machine"


@dataclass(frozen=True, slots=True)
class CpuConfig:
    mode: DeviceMode = DeviceMode.GROUPED
    group_by: GroupBy = GroupBy.NUMA_NODE
    reserved: CpuSet = NO_CPUS
    shared: CpuSet | None = None  # None: the default, which depends on `reserved`.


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

    def host_path(self, path: str | Path) -> Path:
        """Where this process finds what the host calls `path`."""
        return self.host_root / Path(path).relative_to("/")
