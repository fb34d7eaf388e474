"""Reads the machine's shape from sysfs.

Groups are told apart by their CPU sets, since the kernel's ids repeat or are missing. Where two sets of
one level overlap, the first keeps the CPU, so each CPU is in one group whatever the firmware says.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache, partial
from itertools import count
from pathlib import Path
from typing import NamedTuple

from pinfold.host import cpufiles, numa
from pinfold.host.cgroupfs import CGROUP_DIRECTORY
from pinfold.host.coretypes import core_designs
from pinfold.host.cpufiles import CPU_DIR, NODE_DIR
from pinfold.host.pod_cpuset import Kubepods
from pinfold.host.sysfs import NO_OVERLAY, Sysfs
from pinfold.model.cpuset import NO_CPUS, CpuSet
from pinfold.model.errors import InputError
from pinfold.model.machine import INNER_CACHES, OUTER_CACHES, Cpu, Machine


class NoSysfsError(InputError):
    """The host root holds no CPU topology at all."""


class _Group(NamedTuple):
    kernel_id: int | None
    cpus: CpuSet


def read_machine(host_root: Path, overlay: Mapping[str, str] = NO_OVERLAY) -> Machine:
    sysfs = Sysfs(host_root, overlay)
    listed = CpuSet.of(sysfs.numbered(CPU_DIR, "cpu"))
    online = _online(sysfs, listed)
    if not online:
        raise NoSysfsError(
            f"found no online CPU in {sysfs.locate(CPU_DIR)}; "
            "set --host-root to the directory that holds a Linux machine's sys directory"
        )

    cores = _cores(sysfs, online)
    sockets = _sockets(sysfs, online)
    l3s = _l3s(sysfs, online)
    nodes, cpuless = _numa_nodes(sysfs, online)
    nodeless = online - CpuSet.union(nodes.values())
    if not nodes:  # A kernel without NUMA, or firmware that puts no CPU in any node.
        nodes, cpuless, nodeless = {min(cpuless, default=0): online}, cpuless[1:], NO_CPUS

    core_of, l3_of, socket_of = _by_cpu(cores), _by_cpu(l3s), _by_cpu(sockets)
    numa_of = _by_cpu(nodes)
    for cpu in nodeless:
        numa_of[cpu] = _nearest_node(cpu, nodes, [*l3s.values(), *sockets.values()])
    designs = core_designs(sysfs, list(cores.values()), with_l3=CpuSet.union(l3s.values()))
    raw_core_ids = {core: cpufiles.core_id(sysfs, core) or 0 for core in cores}
    return Machine(
        cpus=tuple(
            Cpu(
                id=cpu,
                core=core_of[cpu],
                l3=l3_of.get(cpu),
                numa=numa_of[cpu],
                socket=socket_of[cpu],
                type=designs[cores[core_of[cpu]]].type,
                raw_core_id=raw_core_ids[core_of[cpu]],
                rank=designs[cores[core_of[cpu]]].rank,
            )
            for cpu in online
        ),
        # "on" also holds while every second thread happens to be offline.
        smt_enabled=len(cores) < len(online) or sysfs.text(f"{CPU_DIR}/smt/control") == "on",
        offline=(sysfs.cpu_list(f"{CPU_DIR}/present") or listed) - online,
        isolated=(sysfs.cpu_list(f"{CPU_DIR}/isolated") or NO_CPUS) & online,
        nohz_full=(sysfs.cpu_list(f"{CPU_DIR}/nohz_full") or NO_CPUS) & online,
        cpuless_numa_nodes=tuple(cpuless),
        nodeless=nodeless,
        pcie_roots=pcie_roots(sysfs),
        barred=_barred(Sysfs(host_root), online),
        caches=_caches(sysfs, cores, known=(l3s, nodes, sockets)),
        distances=_distances(sysfs, nodes),
        memory_homes=numa.memory_homes(sysfs, nodes),
    )


def _barred(host: Sysfs, online: CpuSet) -> CpuSet:
    """Of the host's own CPUs: its cgroups know nothing of those that an overlay makes up."""
    pods = Kubepods(host.locate(CGROUP_DIRECTORY)).cpuset()
    if pods is None or not pods.cpus & online:
        return NO_CPUS
    return online & (host.cpu_list(f"{CPU_DIR}/online") or online) - pods.cpus


def _online(sysfs: Sysfs, listed: CpuSet) -> CpuSet:
    online = sysfs.cpu_list(f"{CPU_DIR}/online")
    if online:
        return online & listed if listed else online
    # Old kernels have only a switch per CPU, none for a CPU that cannot go offline, and drop the
    # topology of those that are.
    switched_on = CpuSet.of(cpu for cpu in listed if sysfs.text(f"{CPU_DIR}/cpu{cpu}/online") != "0")
    described = CpuSet.of(cpu for cpu in switched_on if sysfs.names(f"{CPU_DIR}/cpu{cpu}/topology"))
    return described or switched_on


def _partition(online: CpuSet, group_of: Callable[[int], _Group | None]) -> list[_Group]:
    """Asks only the first CPU of each group, which keeps the reads few on large machines."""
    groups = []
    left = online
    # A set that overlaps an earlier one is wrong, so it waits: a sound one may yet name its CPU.
    for accept_overlap in (False, True):
        for cpu in left:
            if cpu not in left or (group := group_of(cpu)) is None:
                continue
            members = (group.cpus | CpuSet.of([cpu])) & online
            if accept_overlap or members <= left:
                groups.append(_Group(group.kernel_id, members & left))
                left -= members
    return groups


def _cores(sysfs: Sysfs, online: CpuSet) -> dict[int, CpuSet]:
    by_ids: dict[tuple[int | None, ...], list[int]] = {}
    for cpu in online if cpufiles.cores_go_by_ids(sysfs) else ():
        if (ids := cpufiles.core_ids(sysfs, cpu))[-1] is not None:
            by_ids.setdefault(ids, []).append(cpu)
    same_ids = {cpu: CpuSet.of(cpus) for cpus in by_ids.values() for cpu in cpus}
    groups = _partition(
        online, lambda cpu: _Group(None, cpufiles.core_siblings(sysfs, cpu) or same_ids.get(cpu, NO_CPUS))
    )
    return {group.cpus.lowest: group.cpus for group in groups}


def _sockets(sysfs: Sysfs, online: CpuSet) -> dict[int, CpuSet]:
    def package(cpu: int) -> _Group | None:
        siblings = cpufiles.package_siblings(sysfs, cpu)
        return _Group(cpufiles.package_id(sysfs, cpu), siblings) if siblings else None

    groups = _partition(online, package)
    # CPUs without a sibling list have only the id to go by.
    by_id: dict[int | None, list[int]] = {}
    for cpu in online - CpuSet.union(group.cpus for group in groups):
        by_id.setdefault(cpufiles.package_id(sysfs, cpu), []).append(cpu)
    groups += [_Group(kernel_id, CpuSet.of(cpus)) for kernel_id, cpus in by_id.items()]
    return _with_unique_ids(groups, first_choice=lambda _: 0)


def _l3s(sysfs: Sysfs, online: CpuSet) -> dict[int, CpuSet]:
    def l3(cpu: int) -> _Group | None:
        found = cpufiles.cache(sysfs, cpu, level=3)
        if found is None:
            return None
        kernel_id, sharing = found
        return _Group(kernel_id, _sharers(sharing, cpufiles.core_siblings(sysfs, cpu) or NO_CPUS))

    # dra-driver-cpu, too, names an L3 without an id after its lowest CPU.
    return _with_unique_ids(_partition(online, l3), first_choice=lambda cpus: cpus.lowest)


def _sharers(listed: CpuSet, core: CpuSet) -> CpuSet:
    """A cache can serve a part of a core, as on POWER. But old kernels and VMs show one for each thread."""
    return listed if len(listed) > 1 else core


def _caches(
    sysfs: Sysfs, cores: Mapping[int, CpuSet], known: Iterable[Mapping[int, CpuSet]]
) -> dict[str, tuple[CpuSet, ...]]:
    """The levels that group the CPUs in a way of their own. A core without such a cache is a group too."""
    core_of = {cpu: core for core in cores.values() for cpu in core}
    online = CpuSet.of(core_of)
    sharing = cache(partial(cpufiles.sharing_by_level, sysfs))

    def group(level: str, cpu: int) -> _Group:
        return _Group(None, _sharers(sharing(cpu).get(level, NO_CPUS), core_of[cpu]))

    seen = [{online}, *(set(level.values()) for level in (cores, *known))]
    caches = {}
    # In reverse, so that a cluster which is an L2 goes by that name.
    for level in reversed((*OUTER_CACHES, *INNER_CACHES)):
        groups = {one.cpus for one in _partition(online, partial(group, level))}
        if groups not in seen:
            seen.append(groups)
            caches[level] = tuple(sorted(groups, key=lambda cpus: cpus.lowest))
    return caches


def _distances(sysfs: Sysfs, nodes: Mapping[int, CpuSet]) -> dict[int, dict[int, int]]:
    numbers = sysfs.numbered(NODE_DIR, "node")
    rows = {node: numa.distances_from(sysfs, node, numbers) for node in nodes if len(nodes) > 1}
    return {node: {n: row[n] for n in nodes if n in row} for node, row in rows.items() if row}


def _with_unique_ids(groups: Sequence[_Group], first_choice: Callable[[CpuSet], int]) -> dict[int, CpuSet]:
    """Keeps each kernel id that names one group. Others get the first unused id from `first_choice` up."""
    uses = Counter(group.kernel_id for group in groups)
    named = {
        group.kernel_id: group.cpus
        for group in groups
        if group.kernel_id is not None and uses[group.kernel_id] == 1
    }
    for group in groups:
        if group.kernel_id is None or uses[group.kernel_id] > 1:
            named[next(n for n in count(first_choice(group.cpus)) if n not in named)] = group.cpus
    return named


def _numa_nodes(sysfs: Sysfs, online: CpuSet) -> tuple[dict[int, CpuSet], list[int]]:
    """The nodes with online CPUs, and the ids of those without. One that repeats others is neither."""
    spelling = ("cpulist", "cpumap")
    numbers = sysfs.numbered(NODE_DIR, "node")
    # What the overlay says of a CPU comes before what the host says.
    moved = {cpu: node for cpu in online if (node := cpufiles.overlaid_node(sysfs, cpu)) is not None}
    for node in numbers:
        for cpu in (sysfs.overlaid_cpus(f"{NODE_DIR}/node{node}", spelling) or NO_CPUS) & online:
            moved.setdefault(cpu, node)
    nodes, cpuless = {}, []
    left = online
    unmoved = online - CpuSet.of(moved)
    for node in sorted({*numbers, *moved.values()}):
        cpus = (sysfs.cpus(f"{NODE_DIR}/node{node}", spelling) or NO_CPUS) & unmoved
        cpus |= CpuSet.of(cpu for cpu, target in moved.items() if target == node)
        if not cpus:
            cpuless.append(node)
        elif cpus & left:
            nodes[node] = cpus & left
            left -= cpus
    return nodes, cpuless


def _nearest_node(cpu: int, nodes: Mapping[int, CpuSet], neighbourhoods: Iterable[CpuSet]) -> int:
    """The node of the first neighbourhood of this CPU that touches one, else the lowest node."""
    near = (
        node
        for neighbours in neighbourhoods
        if cpu in neighbours
        for node, cpus in nodes.items()
        if cpus & neighbours
    )
    return next(near, min(nodes))


def _by_cpu(groups: Mapping[int, CpuSet]) -> dict[int, int]:
    return {cpu: group for group, cpus in groups.items() for cpu in cpus}


_DEVICES = "/sys/devices"
_ROOT = re.compile(r"pci([0-9a-f]{4}:[0-9a-f]{2})")


def pcie_roots(sysfs: Sysfs) -> dict[str, CpuSet]:
    roots = {}
    for name in sysfs.names(_DEVICES):
        if not (match := _ROOT.fullmatch(name)):
            continue
        try:
            near = sysfs.cpu_list(f"{_DEVICES}/{name}/pci_bus/{match[1]}/cpulistaffinity")
        except InputError:
            continue  # Few nodes publish their roots, so an unreadable one must not stop the agent.
        if near:
            roots[name] = near
    return roots
