"""Where sysfs keeps each fact about one CPU, across kernel versions."""

from pinfold.host.sysfs import Sysfs
from pinfold.model.cpuset import NO_CPUS, CpuSet

CPU_DIR = "/sys/devices/system/cpu"


def core_siblings(sysfs: Sysfs, cpu: int) -> CpuSet | None:
    """The threads of this CPU's core."""
    return sysfs.cpus(
        f"{CPU_DIR}/cpu{cpu}/topology",
        ("thread_siblings_list", "thread_siblings"),
        ("core_cpus_list", "core_cpus"),
    )


def package_siblings(sysfs: Sysfs, cpu: int) -> CpuSet | None:
    """The CPUs of this CPU's package, which older kernels call its core siblings."""
    return sysfs.cpus(
        f"{CPU_DIR}/cpu{cpu}/topology",
        ("core_siblings_list", "core_siblings"),
        ("package_cpus_list", "package_cpus"),
    )


def package_id(sysfs: Sysfs, cpu: int) -> int | None:
    return sysfs.natural(f"{CPU_DIR}/cpu{cpu}/topology/physical_package_id")


def core_id(sysfs: Sysfs, cpu: int) -> int | None:
    return sysfs.natural(f"{CPU_DIR}/cpu{cpu}/topology/core_id")


def cache(sysfs: Sysfs, cpu: int, level: int) -> tuple[int | None, CpuSet] | None:
    """The id of this CPU's cache of one level and the CPUs that share it, or None without such a cache."""
    caches = f"{CPU_DIR}/cpu{cpu}/cache"
    for index in reversed(sysfs.numbered(caches, "index")):
        directory = f"{caches}/index{index}"
        if sysfs.natural(f"{directory}/level") == level and sysfs.text(f"{directory}/type") != "Instruction":
            sharing = sysfs.cpus(directory, ("shared_cpu_list", "shared_cpu_map"))
            return sysfs.natural(f"{directory}/id"), sharing or NO_CPUS
    return None
