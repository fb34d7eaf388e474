"""Speeds, distances and caches, from sysfs to the devices, the grants and the moves."""

from dataclasses import replace

import pytest

from pinfold.cli.local.samples import SAMPLES
from pinfold.config.programs import CpuConfig, DeviceMode, GroupBy
from pinfold.host.files import Files
from pinfold.host.topology import read_machine
from pinfold.model.claim import ClaimRef
from pinfold.model.cpuset import CpuSet
from pinfold.model.device import CPU_CAPACITY, Carving
from pinfold.model.machine import CoreType, Cpu, Machine
from pinfold.resources.cpu.rules.deliverable import deliverable
from pinfold.resources.cpu.rules.grant import CpuGrant, Relocation, Share
from pinfold.resources.cpu.rules.moving import reasons
from pinfold.resources.cpu.rules.offer import offer
from pinfold.resources.cpu.rules.placement.place import Placement, place, place_within
from pinfold.resources.cpu.rules.reshape import carved
from pinfold.resources.cpu.shape_records import remember, remembered
from testing.machines import regular_machine
from testing.sysfs import sysfs_files, write_files
from testing.values import CPU_RULES, claim, cpus, node_state, share

P, E = CoreType.PERFORMANCE, CoreType.EFFICIENCY
# Six p-cores, two clusters of e-cores, and two low-power cores outside the L3.
LAPTOP = Machine(
    (
        *(Cpu(n, n - n % 2, 0, 0, 0, P) for n in range(12)),
        *(Cpu(n, n, 0, 0, 0, E, rank=1) for n in range(12, 20)),
        *(Cpu(n, n, None, 0, 0, E, rank=2) for n in (20, 21)),
    ),
    caches={
        "L2": (*(CpuSet.of([n, n + 1]) for n in range(0, 12, 2)), *map(cpus, ("12-15", "16-19", "20-21")))
    },
)
# Little cores first, then big ones, then one prime core.
PHONE = Machine(
    tuple(
        Cpu(n, n, 0, 0, 0, E if rank == 2 else P, rank=rank) for n, rank in enumerate((2, 2, 2, 1, 1, 1, 0))
    )
)
# Each core has eight threads, and an L3 for its even ones and for its odd ones.
POWER = Machine(tuple(Cpu(n, n - n % 8, n - n % 8 + n % 2, 0, 0) for n in range(32)), smt_enabled=True)
# Sockets 0 and 1 lie across from each other, and so do 2 and 3.
RING = replace(
    regular_machine(sockets=4, cores=4, threads=1),
    distances={a: {b: 10 if a == b else 31 if a ^ b == 1 else 21 for b in range(4)} for a in range(4)},
)


@pytest.mark.parametrize(
    ("machine", "free", "count", "expected"),
    [
        (LAPTOP, "2-21", 1, "2"),
        (LAPTOP, "2-21", 2, "2-3"),
        (LAPTOP, "2-21", 12, "2-13"),
        (LAPTOP, "11,19-21", 2, "11,19"),
        (LAPTOP, "11,19-21", 3, "11,19-20"),
        (LAPTOP, "13-21", 4, "16-19"),
        (SAMPLES["hybrid-laptop"](), "2-15", 1, "2"),
        (SAMPLES["hybrid-laptop"](), "0-11", 2, "0-1"),
        (PHONE, "0-6", 1, "6"),
        (PHONE, "0-6", 3, "3-4,6"),
        (PHONE, "0-6", 5, "0,3-6"),
        (POWER, "0-31", 4, "0,2,4,6"),
        (POWER, "1-31", 8, "8-15"),
        (POWER, "0-23,25,27,29,31", 4, "25,27,29,31"),
        (RING, "0-15", 8, "0-3,8-11"),
        (RING, "0-7,12-15", 8, "0-3,12-15"),
    ],
)
def test_packed(machine, free, count, expected):
    assert str(place(machine, cpus(free), count)) == expected


def test_speed_counts_for_more_than_a_common_l3():
    # Each of two L3s has two fast cores and two slow ones.
    machine = Machine(tuple(Cpu(n, n, n // 4, 0, 0, P if n % 4 > 1 else E) for n in range(8)))
    assert place(machine, machine.online, 4) == cpus("2-3,6-7")


def test_a_gap_in_a_cluster_is_no_reason_to_enter_a_freer_l3():
    clusters = tuple(CpuSet.of(range(first, first + 4)) for first in range(0, 16, 4))
    machine = replace(regular_machine(l3s=2, cores=8, threads=1), caches={"cluster": clusters})
    assert place(machine, cpus("3-7,12-14"), 1) == cpus("12")


def test_a_spread_over_l3s_leaves_out_cpus_that_have_none():
    granted = place_within(LAPTOP, LAPTOP.online, LAPTOP.online, 4, Placement.SPREAD_L3, whole_cores=False)
    assert granted == cpus("0-3")


def test_a_spread_too_small_for_all_nodes_takes_near_ones():
    assert place(RING, RING.online, 2, Placement.SPREAD_NUMA) == cpus("0,8")


@pytest.mark.parametrize("machine", [POWER, RING])
def test_sysfs_shows_it(tmp_path, machine):
    assert read_machine(write_files(tmp_path, sysfs_files(machine))) == machine


@pytest.mark.parametrize("rule", [Placement.PACKED, Placement.SPREAD_L3])
def test_a_core_with_two_l3s_can_be_had_whole(rule):
    assert place(POWER, cpus("1-23"), 16, rule, whole_cores=True) == cpus("8-23")


def listed(machine, **config):
    return {one.name: str(one.cpus) for one in offer(machine, CpuConfig(**config)).devices}


@pytest.mark.parametrize(
    "config",
    [{"group_by": GroupBy.UNCORE_CACHE, "whole_cores_only": True}, {"mode": DeviceMode.PARTITIONED}],
)
def test_no_cache_cuts_a_core_into_two_devices(config):
    undivided = replace(POWER, cpus=tuple(replace(cpu, l3=cpu.core) for cpu in POWER.cpus))
    assert listed(POWER, **config) == listed(undivided, **config) != {}


def test_the_scheduler_meets_near_nodes_and_fast_cores_first():
    assert list(listed(RING)) == ["cpudevnuma000", "cpudevnuma002", "cpudevnuma001", "cpudevnuma003"]
    assert "".join(listed(PHONE, mode=DeviceMode.INDIVIDUAL).values()) == "634512"
    assert list(listed(LAPTOP, mode=DeviceMode.INDIVIDUAL).values())[-2:] == ["20", "21"]


def test_the_scheduler_meets_the_cpus_of_one_cache_together():
    machine = replace(
        regular_machine(cores=6, threads=1), caches={"L2": tuple(map(cpus, ("0,3", "1,4", "2,5")))}
    )
    assert "".join(listed(machine, mode=DeviceMode.INDIVIDUAL).values()) == "31425"
    assert " ".join(listed(POWER, mode=DeviceMode.INDIVIDUAL).values()).startswith("8 10 12 14 9 11 13 15 16")


def holding(machine, held):
    own = Share(cpus(held), "token", "cpu", device="cpudevnuma000", relocation=Relocation())
    return node_state([CpuGrant(ClaimRef("default", "a", "a"), (own,))], machine)


@pytest.mark.parametrize(
    ("machine", "held", "off", "expected"),
    [
        pytest.param(LAPTOP, "19", "12-19", None, id="never to a low-power core"),
        pytest.param(PHONE, "6", "6", None, id="never to a slower p-core"),
        pytest.param(LAPTOP, "16-17", "17", "16,18", id="within its L2"),
        pytest.param(LAPTOP, "16-19", "17", "12-15", id="all of it, to stay in one L2"),
    ],
)
def test_a_move_costs_no_speed_and_no_cache(machine, held, off, expected):
    node = carved(holding(machine, held), Carving(singles=cpus(off), vacated=cpus(off)))
    assert [str(move.cpus[0]) for move in reasons.escapes(node)] == ([expected] if expected else [])


def test_a_grant_from_before_the_types_were_known_is_not_offered_again():
    grant = CpuGrant(ClaimRef("default", "a", "a"), (Share(cpus("2-3"), "token", device="cpudevnuma000"),))
    devices = deliverable(offer(PHONE, CpuConfig(separate_core_types=True)), [grant], shareable=True)
    assert {one.name: one.capacity[CPU_CAPACITY] for one in devices} == {
        "cpudevnuma000-p-core": 3,
        "cpudevnuma000-e-core": 1,
    }
    node = node_state([grant], PHONE, separate_core_types=True)
    assert CPU_RULES.allocate(node, claim("b", share(3, "cpudevnuma000-p-core")), "s").cpus == cpus("4-6")


def test_an_unplugged_cpu_keeps_its_rank(tmp_path):
    remember(tmp_path, "boot", PHONE, Files())
    (tmp_path / "dra.cpu_a.json").touch()
    assert remembered(tmp_path, "boot", Machine(PHONE.cpus[1:], offline=cpus("0"))) == PHONE
