"""What the kernel shows of a container or a pod."""

from dataclasses import dataclass
from fractions import Fraction

from pinfold.model.cpuset import CpuSet

_UNITS = {"KB": 1 << 10, "MB": 1 << 20, "GB": 1 << 30}


@dataclass(frozen=True, slots=True)
class ContainerReading:
    cpus: CpuSet
    has_quota: bool = False
    nested_behind: bool = False  # A cpuset below it, or the scope around it, has yet to follow it.
    scope_has_quota: bool = False  # The scope around it, as under crun.


@dataclass(frozen=True, slots=True)
class PodQuota:
    """The CPU limit that the kubelet gave a pod's cgroup."""

    limit: Fraction  # In CPUs.
    lifted: bool = False


def page_size_name(size: int) -> str:
    """As the hugetlb controller and the runtimes spell it, such as `2MB`."""
    unit = next(unit for unit in reversed(_UNITS) if size >= _UNITS[unit])
    return f"{size // _UNITS[unit]}{unit}"


def parse_page_size(name: str) -> int | None:
    number, unit = name[:-2], name[-2:].upper()
    return int(number) * _UNITS[unit] if unit in _UNITS and number.isdecimal() and int(number) else None
