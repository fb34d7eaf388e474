"""Machines with resctrl: some made up, and the snapshots, which live beside the repository."""

import re
import tarfile
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

from pinfold.config.rdt import MountOptions
from pinfold.model.cpuset import CpuSet
from pinfold.model.machine import Cpu, Machine

SNAPSHOTS = Path(__file__).resolve().parents[2] / "shared/machines/resctrl"
MADE_UP = ("amd-2s", "intel-2s-mbps", "arm-2s")
RECORDED = ("intel-1s-l2cdp", "intel-2s-l2-l3-mb", "intel-4s-groups", "intel-4s-l3cdp")
MACHINES = MADE_UP + RECORDED
# Like the lab's guests of those kinds. Only the tests of what sets them apart use these.
SPECIAL = ("intel-snc", "monitoring")
EVENTS = ("llc_occupancy", "mbm_total_bytes", "mbm_local_bytes")
_MIB = 1 << 20


@dataclass(frozen=True)
class Cache:
    name: str
    domains: dict[int, CpuSet]
    closids: int
    maximum: int
    size: int
    min_bits: int = 1
    shareable: int = 0
    sparse: bool = False
    says_sparse: bool = True  # Older kernels have no such file.


@dataclass(frozen=True)
class Bandwidth:
    name: str
    domains: dict[int, CpuSet]
    closids: int
    maximum: int = 100
    minimum: int = 10
    step: int = 10
    linear: bool = True
    throttle_mode: str | None = None


@dataclass(frozen=True)
class Hardware:
    machine: Machine
    resources: tuple[Cache | Bandwidth, ...]  # Before any mount option changes them.
    rmids: int = 0
    events: tuple[str, ...] = EVENTS
    options: MountOptions = field(default_factory=MountOptions)
    mpam: bool = False  # RMIDs belong to a CLOSID, and CLOSIDs are not given lowest first.
    bmec: bool = False  # AMD's files that configure an event.
    io_alloc: bool = False  # AMD's L3 can give devices a CLOSID of their own.
    recorded: dict[str, str] = field(default_factory=dict)  # A snapshot's files, by path under the mount.

    def sub_nodes(self, l3):
        """The NUMA nodes of an L3 under Sub-NUMA Clustering, else none."""
        nodes = sorted({self.machine.by_id[cpu].numa for cpu in self.machine.l3s[l3]})
        return nodes if len(nodes) > 1 else []


@cache
def hardware(name):
    """Skips the calling test if it is a snapshot that is not there."""
    if name in MADE_UP + SPECIAL:
        made_up = {"amd-2s": _amd, "intel-2s-mbps": _intel_mbps, "arm-2s": _arm}
        return (made_up | {"intel-snc": _intel_snc, "monitoring": _monitoring})[name]()
    return _from_snapshot(snapshot_files(name))


def snapshot_files(name):
    path = SNAPSHOTS / f"{name}.tar.gz"
    if name not in RECORDED:
        raise ValueError(f"no machine {name}; there are {', '.join(MACHINES)}")
    if not path.is_file():
        import pytest  # Slow to load, and the FUSE server has no other use for it.

        pytest.skip(f"{path} is absent")
    with tarfile.open(path) as archive:
        return {
            member.name.partition("/sys/fs/resctrl/")[2]: archive.extractfile(member).read().decode()
            for member in archive
            if member.isfile()
        }


def recorded_values(text):
    """The words of a `schemata` or `size` file, by resource and domain."""
    return {
        name: {int(domain): value for domain, value in re.findall(r"(\d+)= *(\w+)", line)}
        for name, line in re.findall(r"(\w+):(.*)", text)
    }


def _machine(sockets, l3_ids, cores, threads):
    """A NUMA node for each socket. Second threads follow all first ones."""
    per_socket, per_l3 = cores // sockets, cores // len(l3_ids)
    cpus = (
        Cpu(
            id=thread * cores + core,
            core=core,
            l3=l3_ids[core // per_l3],
            numa=core // per_socket,
            socket=core // per_socket,
            raw_core_id=core % per_socket,
        )
        for thread in range(threads)
        for core in range(cores)
    )
    return Machine(tuple(cpus), smt_enabled=threads > 1)


def _amd():
    machine = _machine(2, (0, 4, 2, 6, 8, 12, 10, 14), cores=32, threads=2)
    l3 = Cache("L3", machine.l3s, 16, 0xFFFF, 16 * _MIB, min_bits=0, sparse=True)
    mb = Bandwidth("MB", machine.l3s, 16, maximum=2048, minimum=0, step=1, linear=False)
    return Hardware(machine, (replace(mb, name="SMBA"), mb, l3), rmids=256, bmec=True, io_alloc=True)


def _intel_mbps():
    machine = _machine(2, (0, 1), cores=24, threads=2)
    l2s = dict(zip([*range(12), *range(64, 76)], machine.cores.values(), strict=True))
    resources = (
        Bandwidth("MB", machine.l3s, 15, throttle_mode="per-thread"),
        Cache("L2", l2s, 8, 0xFFFF, 2 * _MIB),
        Cache("L3", machine.l3s, 15, 0x7FFF, 30 * _MIB, shareable=0x6000),
    )
    return Hardware(machine, resources, rmids=128, options=MountOptions(mba_mbps=True))


def _intel_snc():
    plain = _machine(2, (0, 1), cores=8, threads=2)
    machine = replace(plain, cpus=tuple(replace(cpu, numa=cpu.core // 2) for cpu in plain.cpus))
    resources = (
        Bandwidth("MB", machine.l3s, 15, throttle_mode="max"),
        Cache("L3", machine.l3s, 15, 0x7FFF, 30 * _MIB, shareable=0x6000),
    )
    return Hardware(machine, resources, rmids=64)


def _monitoring():
    return Hardware(_machine(2, (0, 1), cores=4, threads=2), (), rmids=128)


def _arm():
    machine = _machine(2, (1, 2, 3, 4), cores=32, threads=1)
    resources = (
        Bandwidth("MB", machine.l3s, 32, minimum=1, step=1),
        Cache("L3", machine.l3s, 32, 0xFFFF, 32 * _MIB, sparse=True),
    )
    return Hardware(machine, resources, rmids=64, events=EVENTS[:2], mpam=True)


def _from_snapshot(files):
    lines = recorded_values(files["schemata"])
    sizes = recorded_values(files.get("size", ""))
    l3_ids = tuple(next(line for name, line in lines.items() if name.startswith("L3")))
    l2_ids = tuple(next((line for name, line in lines.items() if name.startswith("L2")), ()))
    cores = len(l2_ids) or len(CpuSet.parse(files["cpus_list"])) // 2
    machine = _machine(len(l3_ids), l3_ids, cores, threads=2)

    def number(name, file, base=10):
        return int(files.get(f"info/{name}/{file}", "0"), base)

    def resource(name):
        closids = number(name, "num_closids")
        if name == "MB":
            limits = number(name, "min_bandwidth"), number(name, "bandwidth_gran")
            mode = files.get("info/MB/thread_throttle_mode", "").strip() or None
            return Bandwidth(name, machine.l3s, closids, 100, *limits, throttle_mode=mode)
        full = number(name, "cbm_mask", 16)
        size = _MIB * full.bit_count()
        if name in sizes:
            size = int(sizes[name][0]) // int(lines[name][0], 16).bit_count() * full.bit_count()
        return Cache(
            name=name[:2],
            domains=machine.l3s if name[1] == "3" else dict(zip(l2_ids, machine.cores.values(), strict=True)),
            closids=closids * (2 if name.endswith("CODE") else 1),
            maximum=full,
            size=size,
            min_bits=number(name, "min_cbm_bits"),
            shareable=number(name, "shareable_bits", 16),
            sparse=bool(number(name, "sparse_masks")),
            says_sparse=f"info/{name}/sparse_masks" in files,
        )

    return Hardware(
        machine,
        tuple(resource(name) for name in lines if not name.endswith("DATA")),
        rmids=number("L3_MON", "num_rmids"),
        events=tuple(files.get("info/L3_MON/mon_features", "").split()),
        options=MountOptions(cdp="L3CODE" in lines, cdpl2="L2CODE" in lines),
        recorded=files,
    )
