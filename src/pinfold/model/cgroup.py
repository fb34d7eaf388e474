"""What the kernel shows of a container or a pod."""

from dataclasses import dataclass
from fractions import Fraction

from pinfold.model.cpuset import CpuSet


@dataclass(frozen=True, slots=True)
class ContainerReading:
    cpus: CpuSet
    has_quota: bool = False


@dataclass(frozen=True, slots=True)
class PodQuota:
    """The CPU limit that the kubelet gave a pod's cgroup."""

    limit: Fraction  # In CPUs.
    lifted: bool = False
