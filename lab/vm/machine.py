"""The shape of a virtual node."""

from dataclasses import dataclass
from typing import Literal

from lab.vm.rdt import Rdt

CgroupDriver = Literal["cgroupfs", "systemd"]


@dataclass(frozen=True)
class Topology:
    """CPUs are numbered thread by thread, then core by core. Each socket has one L3."""

    sockets: int
    cores: int  # of each socket
    threads: int  # of each core
    nodes_per_socket: int = 1
    cpuless_nodes: int = 0  # numbered after the others
    node_mebibytes: int = 2048

    def __post_init__(self) -> None:
        if min(self.sockets, self.cores, self.threads, self.nodes_per_socket, self.node_mebibytes) < 1:
            raise ValueError(f"{self} needs at least one of everything")
        if self.cpuless_nodes < 0:
            raise ValueError(f"{self} has a negative number of NUMA nodes")
        if self.cores % self.nodes_per_socket:
            raise ValueError(f"{self} cannot divide a socket's cores evenly among its NUMA nodes")

    @property
    def cpus(self) -> int:
        return self.sockets * self.cores * self.threads

    @property
    def numa_nodes(self) -> list[range]:
        """The CPUs of each NUMA node."""
        size = self.cores // self.nodes_per_socket * self.threads
        with_cpus = [range(first, first + size) for first in range(0, self.cpus, size)]
        return with_cpus + [range(0)] * self.cpuless_nodes


TWO_SOCKETS = Topology(sockets=2, cores=2, threads=2)
CPULESS_NODE = Topology(sockets=1, cores=2, threads=2, cpuless_nodes=1, node_mebibytes=1024)


@dataclass(frozen=True)
class Machine:
    topology: Topology = TWO_SOCKETS
    # With "systemd", that is also process 1.
    cgroup_driver: CgroupDriver = "systemd"
    cgroup_version: Literal[1, 2] = 2
    rdt: Rdt | None = None  # such a machine is emulated even where KVM works

    def __post_init__(self) -> None:
        if (self.cgroup_version, self.cgroup_driver) == (1, "cgroupfs"):
            raise ValueError(f"{self} needs systemd, which mounts the hierarchies of cgroup v1")
