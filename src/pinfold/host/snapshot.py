"""Copies the files that tell a machine's shape, and no others: sysfs has serial numbers too."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from pinfold.host.pod_cpuset import Kubepods

_CPU = "sys/devices/system/cpu"
_NODE = "sys/devices/system/node"
_CGROUPS = "sys/fs/cgroup"
# Each directory, as a pattern, with the files to take from it.
_WANTED = {
    _CPU: "online present isolated nohz_full smt/control",
    f"{_CPU}/cpu[0-9]*": "online cpu_capacity cpufreq/base_frequency cpufreq/cpuinfo_max_freq cpufreq/boost "
    "acpi_cppc/highest_perf",
    f"{_CPU}/cpu[0-9]*/topology": "physical_package_id cluster_id core_id thread_siblings* core_cpus* "
    "core_siblings* package_cpus* cluster_cpus*",
    f"{_CPU}/cpu[0-9]*/cache/index[0-9]*": "level type id shared_cpu_list shared_cpu_map",
    "sys/devices": "cpu_core/cpus cpu_atom/cpus cpu_lowpower/cpus pci*/pci_bus/*/cpulistaffinity",
    _NODE: "has_*",
    f"{_NODE}/node[0-9]*": "cpulist cpumap meminfo distance hugepages/*/*_hugepages "
    "access0/initiators/read_bandwidth",
    "sys/kernel/mm/hugepages": "*/*_hugepages",
    "proc": "meminfo driver/nvidia/gpus/*/numa_status",
}
# Links whose name alone says something. They are saved as empty files.
_LINKS = (f"{_NODE}/node[0-9]*/cpu[0-9]*", f"{_NODE}/node[0-9]*/access0/initiators/node[0-9]*")
_MOST_BYTES = 1 << 16


def snapshot(root: Path) -> dict[str, str]:
    """From each path below `root` to its content."""
    files = {str(path.relative_to(root)): "" for pattern in _LINKS for path in root.glob(pattern)}
    for path in _paths(root):
        with contextlib.suppress(OSError), path.open("rb") as file:
            lines = file.read(_MOST_BYTES).decode(errors="replace").splitlines(keepends=True)
            # The other lines would tell what the node is doing.
            kept = (line for line in lines if path.name != "meminfo" or "MemTotal:" in line)
            files[str(path.relative_to(root))] = "".join(kept)
    return files | _pod_cpuset(root)


def _pod_cpuset(root: Path) -> dict[str, str]:
    """In one layout, whatever the host's version, driver and root."""
    if (pods := Kubepods(root / _CGROUPS).cpuset()) is None:
        return {}
    return {
        f"{_CGROUPS}/cgroup.controllers": "cpuset\n",
        f"{_CGROUPS}/kubepods/cpuset.cpus.effective": f"{pods.cpus}\n",
        f"{_CGROUPS}/kubepods/cpuset.mems.effective": f"{pods.mems}\n",
    }


def _paths(root: Path) -> Iterator[Path]:
    for pattern, names in _WANTED.items():
        for directory in root.glob(pattern):
            for name in names.split():
                yield from directory.glob(name) if "*" in name else [directory / name]


def resctrl_ways(directory: Path) -> int | None:
    """The ways of an L3: 0 if it cannot be divided, None if resctrl is not mounted."""
    for name in ("L3", "L3DATA"):
        with contextlib.suppress(OSError, ValueError):
            return int((directory / "info" / name / "cbm_mask").read_text(), 16).bit_count()
    with contextlib.suppress(OSError):
        if (directory / "info").is_dir():
            return 0
    return None
