from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given, settings

from pinfold.host.topology import read_machine
from pinfold.model.cpuset import CpuSet
from pinfold.model.errors import InputError
from pinfold.model.machine import CoreType, Machine
from testing.machines import machines, regular_machine
from testing.sysfs import CPU, NODE, sysfs_files, write_files

FOUR_CORES = regular_machine(cores=4, threads=1)
TWO_SOCKETS = regular_machine(sockets=2, cores=2, threads=1)


def read(root: Path, base: Machine, changes: Mapping[str, str], without: str = "\0") -> Machine:
    files = {name: text for name, text in sysfs_files(base).items() if without not in name}
    return read_machine(write_files(root, {**files, **changes}))


def per_cpu(name: str, *values: object) -> dict[str, str]:
    return {f"{CPU}/cpu{cpu}/{name}": str(value) for cpu, value in enumerate(values)}


def listed(groups: Mapping[int, CpuSet]) -> dict[int, str]:
    return {group: str(cpus) for group, cpus in groups.items()}


def types(machine: Machine) -> str:
    return "".join(cpu.type.value[0] for cpu in machine.cpus)


@settings(derandomize=True, deadline=None, max_examples=25)
@given(machine=machines())
def test_reads_back_any_machine(tmp_path_factory: pytest.TempPathFactory, machine: Machine) -> None:
    expected = replace(machine, cpus=tuple(replace(cpu, type=CoreType.STANDARD) for cpu in machine.cpus))
    assert read(tmp_path_factory.mktemp("root"), machine, {}) == expected


def test_old_kernel_with_masks_and_switches(tmp_path: Path) -> None:
    files = {f"{CPU}/cpu1/online": "0", f"{NODE}/node0/cpumap": "00000001,00000003"}
    for cpu in (0, 32):
        files[f"{CPU}/cpu{cpu}/topology/thread_siblings"] = "1,00000001"
    machine = read_machine(write_files(tmp_path, files))
    assert (listed(machine.cores), listed(machine.sockets)) == ({0: "0,32"}, {0: "0,32"})
    assert (str(machine.offline), machine.smt_enabled) == ("1", True)


def test_sandbox_that_shows_only_the_online_list(tmp_path: Path) -> None:
    machine = read_machine(write_files(tmp_path, {f"{CPU}/online": "0-2"}))
    assert (len(machine.cores), list(machine.sockets), list(machine.numa_nodes)) == (3, [0], [0])
    assert not machine.l3s
    assert not machine.nodeless


@pytest.mark.parametrize(
    ("ids", "expected"), [((-1, -1, -1, -1), [0, 1]), ((7, 7, 7, 7), [0, 1]), ((-1, -1, 0, 0), [1, 0])]
)
def test_socket_ids_are_made_unique(tmp_path: Path, ids: tuple[int, ...], expected: list[int]) -> None:
    machine = read(tmp_path, TWO_SOCKETS, per_cpu("topology/physical_package_id", *ids))
    assert [cpu.socket for cpu in machine.cpus[::2]] == expected


def test_sockets_by_id_alone(tmp_path: Path) -> None:
    assert read(tmp_path, TWO_SOCKETS, {}, without="package_cpus").sockets == TWO_SOCKETS.sockets


def test_l3s_with_equal_ids_are_named_after_their_lowest_cpu(tmp_path: Path) -> None:
    machine = read(tmp_path, TWO_SOCKETS, per_cpu("cache/index3/id", 0, 0, 0, 0))
    assert listed(machine.l3s) == {0: "0-1", 2: "2-3"}


def test_l3_is_found_by_level(tmp_path: Path) -> None:
    changes = per_cpu("cache/index3/level", 4, 4, 4, 4) | per_cpu("cache/index2/level", 3, 3, 3, 3)
    changes |= per_cpu("cache/index2/shared_cpu_list", "0-1", "0-1", "2-3", "2-3")
    assert listed(read(tmp_path, FOUR_CORES, changes).l3s) == {0: "0-1", 2: "2-3"}


def test_threads_of_a_core_share_their_l3(tmp_path: Path) -> None:
    machine = read(tmp_path, regular_machine(cores=1), per_cpu("cache/index3/shared_cpu_list", 0, 1))
    assert listed(machine.l3s) == {0: "0-1"}


def test_one_cpu_with_wrong_siblings_is_outvoted(tmp_path: Path) -> None:
    machine = read(tmp_path, TWO_SOCKETS, {f"{CPU}/cpu2/topology/package_cpus_list": "0-2"})
    assert machine.sockets == TWO_SOCKETS.sockets


def test_overlapping_nodes_never_share_a_cpu(tmp_path: Path) -> None:
    changes = {f"{NODE}/node1/cpulist": "1-9", f"{NODE}/node2/cpulist": "0-3", f"{NODE}/node3/cpulist": ""}
    machine = read(tmp_path, TWO_SOCKETS, changes)
    assert (listed(machine.numa_nodes), machine.cpuless_numa_nodes) == ({0: "0-1", 1: "2-3"}, (3,))


def test_a_cpu_in_no_node_joins_its_neighbours(tmp_path: Path) -> None:
    machine = read(tmp_path, TWO_SOCKETS, {f"{NODE}/node1/cpulist": "2"})
    assert (machine.by_id[3].numa, str(machine.nodeless)) == (1, "3")


@pytest.mark.parametrize(("text", "expected"), [("2-9", "2-3"), ("", ""), ("(null)", "")])
def test_isolated(tmp_path: Path, text: str, expected: str) -> None:
    assert str(read(tmp_path, FOUR_CORES, {f"{CPU}/isolated": text}).isolated) == expected


@pytest.mark.parametrize(("control", "enabled"), [("on", True), ("off", False), ("notimplemented", False)])
def test_smt_control(tmp_path: Path, control: str, enabled: bool) -> None:
    assert read(tmp_path, FOUR_CORES, {f"{CPU}/smt/control": control}).smt_enabled == enabled


def test_intel_hybrid(tmp_path: Path) -> None:
    units = {"cpu_core": "0-1", "cpu_atom": "2", "cpu_lowpower": "3"}
    changes = {f"sys/devices/{unit}/cpus": cpus for unit, cpus in units.items()}
    assert types(read(tmp_path, FOUR_CORES, changes)) == "ppee"


@pytest.mark.parametrize(
    ("capacities", "expected"),
    [
        ((1024, 1024, 1024, 1024), "ssss"),
        ((1024, 1009, 997, 1024), "ssss"),
        ((718, 731, 997, 1024), "eepp"),
        ((380, 870, 870, 1024), "eppp"),
        ((380, 1024), "ssss"),
    ],
)
def test_arm_capacity(tmp_path: Path, capacities: tuple[int, ...], expected: str) -> None:
    assert types(read(tmp_path, FOUR_CORES, per_cpu("cpu_capacity", *capacities))) == expected


@pytest.mark.parametrize(("l2s", "expected"), [((0, 1, "2-3", "2-3"), "ppee"), ((0, 1, 2, 3), "ssss")])
def test_slow_cores_are_efficiency_cores_only_in_clusters(
    tmp_path: Path, l2s: tuple[object, ...], expected: str
) -> None:
    changes = per_cpu("cpufreq/base_frequency", 2700000, 2700000, 2100000, 2100000)
    changes |= per_cpu("cache/index2/level", 2, 2, 2, 2) | per_cpu("cache/index2/shared_cpu_list", *l2s)
    assert types(read(tmp_path, FOUR_CORES, changes)) == expected


FREQUENCY, CPPC = "cpufreq/cpuinfo_max_freq", "acpi_cppc/highest_perf"


def ranks(machine: Machine) -> str:
    return "".join(str(cpu.rank) for cpu in machine.cpus)


@pytest.mark.parametrize(
    ("files", "expected", "ranked"),
    [
        pytest.param({FREQUENCY: (51, 51, 33, 33), CPPC: (208, 196, 125, 125)}, "ppee", "0011", id="Zen 5c"),
        pytest.param({FREQUENCY: (33, 51, 33, 51)}, "epep", "1010", id="no CPPC"),
        pytest.param({CPPC: (150, 150, 125, 125)}, "ppee", "0011", id="no cpufreq"),
        pytest.param({FREQUENCY: (20,) * 4, CPPC: (208, 196, 125, 125)}, "ppee", "0011", id="no boost"),
        pytest.param(
            {FREQUENCY: (53, 57, 61, 66), CPPC: (166, 181, 196, 211)}, "ssss", "0000", id="favoured"
        ),
        pytest.param({FREQUENCY: (50,) * 4, CPPC: (166, 166, 196, 201)}, "ssss", "0000", id="only an order"),
        pytest.param(
            {FREQUENCY: (51, 51, 33, 33), "cpufreq/boost": (1, 1, 0, 0)}, "ssss", "0000", id="boost"
        ),
        pytest.param({"cpu_capacity": (380, 870, 870, 1024)}, "eppp", "2110", id="three designs"),
        pytest.param({"cpu_capacity": (718, 731, 997, 1024)}, "eepp", "1100", id="two, in bins"),
        pytest.param({FREQUENCY: (51, 51, "<unknown>", 33)}, "ssss", "0000", id="no answer"),
    ],
)
def test_types_and_ranks(tmp_path: Path, files: Mapping[str, tuple], expected: str, ranked: str) -> None:
    changes = per_cpu("cpu_capacity", *[1024] * 4)
    for name, values in files.items():
        changes |= per_cpu(name, *values)
    machine = read(tmp_path, FOUR_CORES, changes)
    assert (types(machine), ranks(machine)) == (expected, ranked)


@pytest.mark.parametrize("units", [{}, {"cpu_core": "0-1", "cpu_atom": "2-3"}])
def test_low_power_cores_rank_below_the_efficiency_cores(tmp_path: Path, units: dict[str, str]) -> None:
    base = replace(FOUR_CORES, cpus=(*FOUR_CORES.cpus[:3], replace(FOUR_CORES.cpus[3], l3=None)))
    changes = per_cpu(FREQUENCY, 48, 45, 38, 25) | {
        f"sys/devices/{u}/cpus": cpus for u, cpus in units.items()
    }
    machine = read(tmp_path, base, changes)
    assert (types(machine), ranks(machine)) == ("ppee", "0012")


def test_an_overlays_junk_is_no_mere_hint(tmp_path: Path) -> None:
    write_files(tmp_path, sysfs_files(FOUR_CORES))
    with pytest.raises(InputError, match=r"overlay's .*cpuinfo_max_freq: '5GHz' is not a number"):
        read_machine(tmp_path, {f"/{CPU}/cpu0/{FREQUENCY}": "5GHz"})


def test_only_caches_that_group_cpus_in_a_new_way_are_kept(tmp_path: Path) -> None:
    def groups(*lists: str) -> tuple[CpuSet, ...]:
        return tuple(map(CpuSet.parse, lists))

    base = regular_machine(l3s=4, cores=2)
    pairs, halves = groups("0,4,8,12", "1,5,9,13", "2,6,10,14", "3,7,11,15"), groups("0-3,8-11", "4-7,12-15")
    threads = groups(*map(str, base.online))
    base = replace(base, caches={"L1": threads, "L2": pairs, "cluster": pairs, "L4": halves})
    assert read(tmp_path, base, {}).caches == {"L2": pairs, "L4": halves}
    made_up = {f"/{CPU}/cpu{cpu}/topology/core_id": str(cpu // 2) for cpu in base.online}
    assert read_machine(tmp_path, made_up).caches == {}


def test_missing_sysfs_names_the_flag(tmp_path: Path) -> None:
    with pytest.raises(InputError, match=r"no online CPU in .*/sys/devices/system/cpu; set --host-root"):
        read_machine(tmp_path)


@pytest.mark.parametrize("name", ["online", "cpu0/topology/thread_siblings", "cpu0/topology/core_id"])
def test_a_corrupt_file_is_named(tmp_path: Path, name: str) -> None:
    with pytest.raises(InputError, match=f"{name}: 'junk' is not a .*--host-root"):
        read(tmp_path, FOUR_CORES, {f"{CPU}/{name}": "junk"})


def test_an_unreadable_file_is_not_taken_for_a_missing_one(tmp_path: Path) -> None:
    (tmp_path / CPU / "online").mkdir(parents=True)
    with pytest.raises(InputError, match="online: Is a directory"):
        read_machine(tmp_path)
