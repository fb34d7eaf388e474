"""Writes made-up sysfs trees."""

from collections.abc import Mapping
from pathlib import Path

from pinfold.model.machine import Machine

CPU = "sys/devices/system/cpu"
NODE = "sys/devices/system/node"


def sysfs_files(machine: Machine) -> dict[str, str]:
    """What a current kernel shows for this machine, by path under the host root. Core types are left out."""
    files = {
        f"{CPU}/online": str(machine.online),
        f"{CPU}/present": str(machine.online | machine.offline),
        f"{CPU}/isolated": str(machine.isolated),
    }
    for cpu in machine.cpus:
        directory = f"{CPU}/cpu{cpu.id}"
        files[f"{directory}/topology/core_id"] = str(cpu.raw_core_id)
        files[f"{directory}/topology/core_cpus_list"] = str(machine.cores[cpu.core])
        files[f"{directory}/topology/physical_package_id"] = str(cpu.socket)
        files[f"{directory}/topology/package_cpus_list"] = str(machine.sockets[cpu.socket])
        if cpu.l3 is not None:
            files[f"{directory}/cache/index3/level"] = "3"
            files[f"{directory}/cache/index3/id"] = str(cpu.l3)
            files[f"{directory}/cache/index3/shared_cpu_list"] = str(machine.l3s[cpu.l3])
    for level, groups in machine.caches.items():
        for cpu, cpus in ((one, group) for group in groups for one in group):
            if level == "cluster":
                files[f"{CPU}/cpu{cpu}/topology/cluster_cpus_list"] = str(cpus)
            else:
                files[f"{CPU}/cpu{cpu}/cache/index{level[1]}/level"] = level[1]
                files[f"{CPU}/cpu{cpu}/cache/index{level[1]}/shared_cpu_list"] = str(cpus)
    for node, cpus in machine.numa_nodes.items():
        files[f"{NODE}/node{node}/cpulist"] = str(cpus)
    for node, row in machine.distances.items():
        files[f"{NODE}/node{node}/distance"] = " ".join(str(row[other]) for other in sorted(row))
    return files


def write_files(root: Path, files: Mapping[str, str]) -> Path:
    for name, text in files.items():
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{text}\n")
    return root
