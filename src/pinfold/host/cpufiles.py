"""Where sysfs keeps each fact about one CPU, across kernel versions."""

import re
from collections.abc import Iterator

from pinfold.host.sysfs import Sysfs
from pinfold.model.cpuset import NO_CPUS, CpuSet

CPU_DIR = "/sys/devices/system/cpu"
NODE_DIR = "/sys/devices/system/node"
_CORE_ID_FILES = ("physical_package_id", "cluster_id", "core_id")
_CORE_FILES = ("thread_siblings_list", "thread_siblings"), ("core_cpus_list", "core_cpus")
_SHARING = ("shared_cpu_list", "shared_cpu_map")
_NODE = re.compile(r"node([0-9]{1,5})")


def cores_go_by_ids(sysfs: Sysfs) -> bool:
    """Overlays written for dra-driver-cpu give ids only, which the host's sibling lists would overrule."""
    return not sysfs.overlay_file_names.isdisjoint(_CORE_ID_FILES)


def core_ids(sysfs: Sysfs, cpu: int) -> tuple[int | None, ...]:
    return tuple(sysfs.natural(f"{CPU_DIR}/cpu{cpu}/topology/{name}") for name in _CORE_ID_FILES)


def core_siblings(sysfs: Sysfs, cpu: int) -> CpuSet | None:
    """The threads of this CPU's core."""
    read = sysfs.overlaid_cpus if cores_go_by_ids(sysfs) else sysfs.cpus
    return read(f"{CPU_DIR}/cpu{cpu}/topology", *_CORE_FILES)


def package_siblings(sysfs: Sysfs, cpu: int) -> CpuSet | None:
    """The CPUs of this CPU's package, which older kernels call its core siblings."""
    read = sysfs.overlaid_cpus if "physical_package_id" in sysfs.overlay_file_names else sysfs.cpus
    return read(
        f"{CPU_DIR}/cpu{cpu}/topology",
        ("core_siblings_list", "core_siblings"),
        ("package_cpus_list", "package_cpus"),
    )


def package_id(sysfs: Sysfs, cpu: int) -> int | None:
    return sysfs.natural(f"{CPU_DIR}/cpu{cpu}/topology/physical_package_id")


def core_id(sysfs: Sysfs, cpu: int) -> int | None:
    return sysfs.natural(f"{CPU_DIR}/cpu{cpu}/topology/core_id")


def overlaid_node(sysfs: Sysfs, cpu: int) -> int | None:
    """The NUMA node to which the overlay moves this CPU, with an entry such as `cpu3/node1`."""
    names = sysfs.overlaid_names(f"{CPU_DIR}/cpu{cpu}")
    return min((int(match[1]) for name in names if (match := _NODE.fullmatch(name))), default=None)


def cache(sysfs: Sysfs, cpu: int, level: int) -> tuple[int | None, CpuSet] | None:
    """The id of this CPU's cache of one level and the CPUs that share it, or None without such a cache."""
    for found, directory in _caches(sysfs, cpu):
        if found == level:
            return sysfs.natural(f"{directory}/id"), sysfs.cpus(directory, _SHARING) or NO_CPUS
    return None


def sharing_by_level(sysfs: Sysfs, cpu: int) -> dict[str, CpuSet]:
    """Who shares this CPU's cluster, and each of its caches but the L3."""
    # Where an overlay makes up the cores, the host's caches would pull them apart.
    is_made_up = cores_go_by_ids(sysfs) or any(sysfs.overlay_file_names & {*names} for names in _CORE_FILES)
    read = sysfs.overlaid_cpus if is_made_up else sysfs.cpus
    found = {"cluster": read(f"{CPU_DIR}/cpu{cpu}/topology", ("cluster_cpus_list", "cluster_cpus"))}
    for level, directory in _caches(sysfs, cpu):
        if level != 3:
            found.setdefault(f"L{level}", read(directory, _SHARING))
    return {level: cpus for level, cpus in found.items() if cpus}


def _caches(sysfs: Sysfs, cpu: int) -> Iterator[tuple[int, str]]:
    """The level and directory of each that holds data."""
    caches = f"{CPU_DIR}/cpu{cpu}/cache"
    for index in reversed(sysfs.numbered(caches, "index")):
        directory = f"{caches}/index{index}"
        if sysfs.text(f"{directory}/type") != "Instruction" and (
            level := sysfs.natural(f"{directory}/level")
        ):
            yield level, directory
