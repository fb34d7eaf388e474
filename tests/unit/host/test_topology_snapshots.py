"""Real machines. The snapshots belong to other projects, so they live beside the repository."""

from collections.abc import Callable
from functools import cache

import pytest

from pinfold.config.programs import CpuConfig, GroupBy
from pinfold.model.cpuset import CpuSet
from pinfold.model.machine import CoreType, Machine
from pinfold.resources.cpu.rules.offer import offer
from pinfold.resources.cpu.rules.placement.place import place
from testing.snapshots import SNAPSHOTS, read_snapshot

# Sockets, NUMA nodes with CPUs, L3s, cores, CPUs.
COUNTS = {
    "32intel64-2p8co2t+8ve": (2, 2, 2, 16, 32),
    "memorysidecaches": (2, 4, 2, 40, 80),
    "20em64t-hybrid-1p6c2t+2ca4co1t": (1, 1, 1, 14, 20),
    "48amd64-4pa2n6c-sparse": (4, 8, 8, 48, 48),
    "128arm-2pa2n8cluster4co": (2, 4, 4, 128, 128),
    "16em64t-4s2c2t-offlines": (4, 1, 4, 7, 12),
    "offline-cpu0-node0": (2, 1, 2, 17, 17),
    "nvidiagpunumanodes": (2, 2, 4, 8, 32),
    "20s390-2g6s4c": (8, 1, 0, 20, 20),
    "8em64t-2s2ca2c-buggynuma": (2, 1, 0, 8, 8),
}

Snapshot = Callable[[str], Machine]

pytestmark = pytest.mark.skipif(not SNAPSHOTS.is_dir(), reason="no snapshots in ../shared/machines")


@pytest.fixture(scope="module")
def snapshot(tmp_path_factory: pytest.TempPathFactory) -> Snapshot:
    @cache
    def load(name: str) -> Machine:
        return read_snapshot(SNAPSHOTS / f"{name}.tar.bz2", tmp_path_factory.mktemp("snapshot"))

    return load


@pytest.mark.parametrize("name", COUNTS)
def test_counts(snapshot: Snapshot, name: str) -> None:
    m = snapshot(name)
    assert (len(m.sockets), len(m.numa_nodes), len(m.l3s), len(m.cores), len(m.cpus)) == COUNTS[name]
    assert ({cpu.type for cpu in m.cpus} == {CoreType.STANDARD}) == ("hybrid" not in name)


@pytest.mark.parametrize("name", COUNTS)
def test_no_cpu_is_offered_twice(snapshot: Snapshot, name: str) -> None:
    machine = snapshot(name)
    for group_by in GroupBy:
        result = offer(machine, CpuConfig(group_by=group_by))
        assert sum(len(device.cpus) for device in result.devices) == len(machine.online - result.shared)


def test_hybrid_without_the_kernels_names(snapshot: Snapshot) -> None:
    types = [cpu.type for cpu in snapshot("20em64t-hybrid-1p6c2t+2ca4co1t").cpus]
    assert types == [CoreType.PERFORMANCE] * 12 + [CoreType.EFFICIENCY] * 8


@pytest.mark.parametrize(
    ("name", "free", "count", "expected"),
    [
        pytest.param("20em64t-hybrid-1p6c2t+2ca4co1t", "2-19", 1, "2", id="a p-core first"),
        pytest.param("20em64t-hybrid-1p6c2t+2ca4co1t", "13-19", 4, "16-19", id="e-cores of one L2"),
        pytest.param("8em64t-2s2ca2c-buggynuma", "0-7", 2, "0,2", id="one L2, without an L3"),
        pytest.param("128arm-2pa2n8cluster4co", "1-127", 4, "4-7", id="one cluster"),
        pytest.param(
            "128arm-2pa2n8cluster4co", "0-7,32-39,64-71,96-103", 24, "0-7,32-39,64-71", id="25 apart"
        ),
        pytest.param("48amd64-4pa2n6c-sparse", "0-5,18-29", 12, "0-5,24-29", id="16 apart, not 22"),
    ],
)
def test_placement(snapshot: Snapshot, name: str, free: str, count: int, expected: str) -> None:
    assert str(place(snapshot(name), CpuSet.parse(free), count)) == expected


def test_kernel_ids_are_kept(snapshot: Snapshot) -> None:
    assert list(snapshot("48amd64-4pa2n6c-sparse").numa_nodes) == [0, 1, 2, 33, 34, 45, 72, 73]
    arm = snapshot("128arm-2pa2n8cluster4co")
    assert (list(arm.sockets), list(arm.l3s)) == ([36, 8442], [0, 32, 64, 96])


def test_nodes_without_cpus_and_cpus_without_nodes(snapshot: Snapshot) -> None:
    assert snapshot("nvidiagpunumanodes").cpuless_numa_nodes == (250, 251, 252, 253, 254, 255)
    assert snapshot("8em64t-2s2ca2c-buggynuma").cpuless_numa_nodes == ()
    edited = snapshot("offline-cpu0-node0")
    assert (edited.nodeless, edited.offline) == (CpuSet.of(range(4, 21, 2)), CpuSet.parse("0-3,21-23"))
