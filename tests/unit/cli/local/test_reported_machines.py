"""Machines from public bug reports, from their sysfs to what the commands print."""

from dataclasses import replace

import pytest

from pinfold.model.cpuset import CpuSet
from pinfold.model.machine import Cpu, Machine
from testing.machines import regular_machine
from testing.sysfs import CPU, sysfs_files, write_files


def placed(pinfold, root, flags):
    return pinfold(f"place --host-root={root} {flags} -o json")["cpus"]


@pytest.mark.parametrize(
    "units",
    [
        pytest.param({"cpu_core": "0-11", "cpu_atom": "12-21"}, id="Meteor Lake"),
        pytest.param({"cpu_core": "0-11", "cpu_atom": "12-19", "cpu_lowpower": "20-21"}, id="Arrow Lake"),
    ],
)
def test_low_power_cores_without_an_l3_go_last(pinfold, tmp_path, units):
    machine = Machine(tuple(Cpu(n, n - n % 2 * (n < 12), 0 if n < 20 else None, 0, 0) for n in range(22)))
    named = {f"sys/devices/{unit}/cpus": cpus for unit, cpus in units.items()}
    root = write_files(tmp_path, sysfs_files(machine) | named)
    assert [placed(pinfold, root, f"--cpus {count}") for count in (1, 2, 18)] == ["2", "2-3", "2-19"]
    assert placed(pinfold, root, "--cpus 2 --taken 2-11") == "12-13"
    assert placed(pinfold, root, "--cpus 2 --taken 2-18") == "19-20"
    assert "0-11; 12-19; 20-21" in pinfold(f"topology --host-root={root}")


def test_compact_amd_cores_are_efficiency_cores(pinfold, tmp_path):
    files = sysfs_files(Machine(tuple(Cpu(n, n % 12, int(n % 12 >= 4), 0, 0) for n in range(24))))
    for cpu in range(24):
        kilohertz, performance = (5_100_000, 208) if cpu % 12 < 4 else (3_300_000, 125)
        files |= {
            f"{CPU}/cpu{cpu}/cpu_capacity": "1024",
            f"{CPU}/cpu{cpu}/cpufreq/cpuinfo_max_freq": str(kilohertz),
            f"{CPU}/cpu{cpu}/acpi_cppc/highest_perf": str(performance),
        }
    root = write_files(tmp_path, files)
    shown = pinfold(f"topology --host-root={root} -o json")
    assert [cpu["type"] for cpu in shown["cpus"]] == (["p-core"] * 4 + ["e-core"] * 8) * 2
    assert shown["fastestFirst"] == ["0-3,12-15", "4-11,16-23"]
    # The slow L3 would be the tighter fit.
    assert placed(pinfold, root, "--cpus 2 --taken 4-10,16-22") == "1,13"


def test_two_sockets_of_a_ring_are_neighbours(pinfold, tmp_path):
    distances = {a: {b: (10, 21, 31, 21)[(a - b) % 4] for b in range(4)} for a in range(4)}
    machine = replace(regular_machine(sockets=4, cores=4, threads=1), distances=distances)
    root = write_files(tmp_path, sysfs_files(machine))
    # Sockets 1 and 3 have the most room, and lie across from each other.
    granted = CpuSet.parse(placed(pinfold, root, "--cpus 7 --taken 8-9"))
    one, other = {machine.by_id[cpu].numa for cpu in granted}
    assert distances[one][other] == 21
    assert pinfold(f"topology --host-root={root} -o json")["numaDistances"]["1"]["3"] == 31
