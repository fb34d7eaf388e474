"""The machines, the agent's settings for each, and the kernel's side of CPUs, hugepages and resctrl."""

import shutil
from dataclasses import dataclass, field
from functools import cache, partial

from pinfold.config.programs import CpuConfig, DeviceMode, GroupBy
from pinfold.model.cpuset import CpuSet
from pinfold.model.machine import Machine
from pinfold.model.memory import MemoryNode
from testing.machines import regular_machine
from testing.memory import GIB, HUGE, memory_files, pool_directory
from testing.resctrl_kernel import Kernel
from testing.resctrl_machines import Cache, Hardware
from testing.resctrl_memory import MemoryFiles
from testing.sysfs import CPU, sysfs_files, write_files
from tests.simulation.process import CURRENT

PAGES = 8  # In each NUMA node's pool at boot.
CGROUPS = "sys/fs/cgroup"


@dataclass(frozen=True)
class Setup:
    name: str
    machine: Machine
    cpu: CpuConfig = field(default_factory=CpuConfig)
    has_cache: bool = False
    kubelet_reserves: frozenset = frozenset()  # Its reservedSystemCPUs.

    @property
    def reserved(self):
        return frozenset(self.cpu.reserved) or self.kubelet_reserves

    @property
    def in_whole_cores(self):
        return self.cpu.whole_cores_only or self.cpu.mode is DeviceMode.PARTITIONED

    @property
    def never_offered(self):
        return self.reserved or frozenset(self.machine.cores[0])


_TWO_SOCKETS = regular_machine(sockets=2, cores=3)
_TWO_L3S = regular_machine(l3s=2, cores=3)
_NO_SMT = regular_machine(nodes=2, cores=4, threads=1)
SETUPS = (
    Setup("by NUMA node", _TWO_SOCKETS),
    Setup("by NUMA node, CPU 0 reserved", _NO_SMT, CpuConfig(reserved=CpuSet.of([0]))),
    Setup("whole cores by socket", _TWO_SOCKETS, CpuConfig(group_by=GroupBy.SOCKET, whole_cores_only=True)),
    Setup("by machine", _TWO_L3S, CpuConfig(group_by=GroupBy.MACHINE)),
    Setup("individual", _NO_SMT, CpuConfig(DeviceMode.INDIVIDUAL), kubelet_reserves=frozenset([1])),
    Setup("partitioned", _TWO_L3S, CpuConfig(DeviceMode.PARTITIONED)),
    Setup("by L3, with cache", _TWO_L3S, CpuConfig(group_by=GroupBy.UNCORE_CACHE), has_cache=True),
)


@cache
def parse_cpus(text):
    """Not the agent's parser, which is under test."""
    spans = (span.partition("-") for span in text.split(",") if span)
    return frozenset(cpu for low, _, high in spans for cpu in range(int(low), int(high or low) + 1))


def spell_cpus(cpus):
    return ",".join(map(str, sorted(cpus)))


def fresh_root(workspace, setup):
    """The sysfs of a machine is written once, and all that a run changes is made anew."""
    root = workspace / f"host{SETUPS.index(setup)}"
    if not root.exists():
        nodes = [MemoryNode(number, 4 * GIB, {HUGE: PAGES}) for number in setup.machine.numa_nodes]
        write_files(root, sysfs_files(setup.machine) | memory_files(nodes))
    for used in ("var", CGROUPS):
        shutil.rmtree(root / used, ignore_errors=True)
    for directory in ("var/run/cdi", "var/lib/kubelet/plugins"):
        (root / directory).mkdir(parents=True)
    cgroups = {"cgroup.controllers": "cpuset cpu hugetlb", "kubepods/hugetlb.2MB.max": "0"}
    write_files(root / CGROUPS, cgroups | {"kubepods/cpu.idle": "0", "kubepods/besteffort/cpu.idle": "0"})
    return root


class PagePool:
    def __init__(self, world, node):
        self.set_aside = self.pages = PAGES  # By the admin, and with those that the agent has added.
        self.users = {}  # The pages that each process has touched.
        self.changed_at = 0.0
        self._world = world
        self._directory = f"{world.disk.root}/{pool_directory(node)}"
        world.disk.kernel_files[f"{self._directory}/nr_hugepages"] = self._asked
        self._show()

    @property
    def free(self):
        return max(self.pages - sum(self.users.values()), 0)

    def touch(self, user, pages):
        self.users[user] = min(pages, self.free)
        self._show()

    def give_back(self, user):
        if self.users.pop(user, None):
            self._show()

    def resize(self, by):
        by = max(by, -self.free, -self.set_aside)
        self.set_aside += by
        self.pages += by
        self._show()

    def _asked(self, text):
        pages = int(text)
        if pages > self.pages and self._world.story.strikes("fragmented memory", 0.3):
            pages -= 1
            self._world.supply_has_changed = True
        self.pages = pages
        self._show()

    def _show(self):
        self.changed_at = self._world.story.now
        # A pool that shrinks below the pages in use keeps those as surplus.
        surplus = max(sum(self.users.values()) - self.pages, 0)
        self._world.disk.put(f"{self._directory}/nr_hugepages", self.pages + surplus)
        self._world.disk.put(f"{self._directory}/surplus_hugepages", surplus)
        self._world.disk.put(f"{self._directory}/free_hugepages", self.free)


class Cpus:
    def __init__(self, disk, machine):
        self.all = frozenset(machine.online)
        self.unplugged = frozenset()
        self.ever_unplugged = frozenset()
        self.unseen = frozenset()  # Unplugged while some agent started, which may then never offer them.
        self._show = partial(disk.put, f"{disk.root}/{CPU}/online")
        self.unplug(frozenset())

    def unplug(self, cpus):
        """Exactly these, from now on."""
        self.unplugged = cpus
        self.ever_unplugged |= cpus
        self._show(spell_cpus(self.all - cpus))


def resctrl_kernel(machine):
    return Kernel(Hardware(machine, (Cache("L3", machine.l3s, 8, 0xFFF, 12 << 20),)))


class GatedResctrl(MemoryFiles):
    """The resctrl double, whose commands are writes to crash at."""

    def __init__(self, _):
        process = CURRENT.get()
        super().__init__(process.world.resctrl)
        process.at_death.append(super().unlock)
        self._command = partial(process.write, "resctrl write")

    def write(self, path, text):
        self._command(f"{path} = {text.strip()}", partial(super().write, path, text))

    def make_directory(self, path, permissions=0o755):
        self._command(f"mkdir {path}", partial(super().make_directory, path, permissions))

    def remove_directory(self, path):
        self._command(f"rmdir {path}", partial(super().remove_directory, path))
