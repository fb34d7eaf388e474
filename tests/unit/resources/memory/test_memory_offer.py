"""Which memory is offered."""

import re
from dataclasses import replace

import pytest

from pinfold.config.memory import Amount, parse_amounts, parse_growth
from pinfold.config.programs import CpuConfig
from pinfold.host.topology import read_machine
from pinfold.model.device import MEMORY_HOME
from pinfold.model.errors import InputError
from pinfold.model.memory import MemoryKind, MemoryNode, Pool
from pinfold.resources.cpu.rules.offer import offer
from pinfold.resources.memory.reader import MemoryReader
from pinfold.resources.memory.rules.offer import check_config, memory_devices, settle, supplies
from pinfold.resources.memory.rules.state import MemoryState
from testing.memory import GIB, HUGE, MIB, NODES, config, memory_files, memory_node, offer_of, pool_directory
from testing.numa import APART, HALF_BARE, REPEATED, write_nodes
from testing.snapshots import SNAPSHOTS, read_snapshot
from testing.sysfs import NODE, sysfs_files, write_files
from testing.values import EIGHT_CPUS


def sizes(nodes=NODES, **flags):
    chosen = config(**flags)
    devices = memory_devices(EIGHT_CPUS, supplies(nodes, chosen), chosen)
    return {device.name: device.capacity["size"] for device in devices}


def test_hugepages_reserves_and_room_to_grow_are_each_counted_once():
    assert sizes(reserved="512Mi;1:memory=1Gi,hugepages-2Mi=64Mi", on_demand="0:hugepages-1Gi=2Gi") == {
        "memory-numa000": 4 * GIB + 512 * MIB,
        "memory-numa001": 6 * GIB,
        "hugepages-2m-numa000": GIB,
        "hugepages-2m-numa001": GIB - 64 * MIB,
        "hugepages-1g-numa000-ondemand": 2 * GIB,
    }


def test_a_failed_growth_caps_only_the_device_that_grows():
    node = replace(memory_node(chosen=config(on_demand="hugepages-2Mi=2Gi")), kubelet=None)
    ceilings = {Pool(0, HUGE): 10 * MIB, Pool(1, HUGE): 0}
    found = offer_of(node.having(replace(MemoryState.of(node), ceilings=ceilings)))
    assert (found["hugepages-2m-numa000-ondemand"], found["hugepages-2m-numa000"]) == (10 * MIB, GIB)
    assert "hugepages-2m-numa001-ondemand" not in found


def test_the_kubelets_spelling():
    assert parse_amounts(" 0: memory=1Gi, hugepages-2Mi=4Mi; ") == (
        Amount(0, 0, GIB),
        Amount(0, HUGE, 4 * MIB),
    )


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("500m", "not a number of bytes"),
        ("-1Gi", "not a number of bytes"),
        ("cpu=1", "neither memory nor hugepages"),
        ("hugepages-3Mi=6Mi", "names no page size"),
        ("hugepages-2Mi=3Mi", "not whole pages"),
        ("0:1Gi;0:2Gi", "twice"),
        ("a:b:1Gi", "cannot read"),
        ("2:1Gi", "choose from 0, 1"),
        ("hugepages-32Mi=32Mi", "it has hugepages-2Mi, hugepages-1Gi"),
        ("9Gi", "8192Mi in all"),
    ],
)
def test_bad_amounts(text, cause):
    with pytest.raises(InputError, match=cause):
        check_config(NODES, config(reserved=text))


def test_ordinary_memory_cannot_grow():
    with pytest.raises(InputError, match="only hugepages"):
        parse_growth("1Gi")


def test_a_change_counts_once_it_is_large_and_has_held():
    def with_first(**fields):
        return replace(NODES[0], **fields), NODES[1]

    wobbled, plugged = with_first(total=8 * GIB - 20 * MIB), with_first(total=9 * GIB)
    assert settle(NODES, wobbled, wobbled) == NODES
    assert settle(NODES, NODES, plugged) == NODES
    for changed in (plugged, with_first(hugepages={HUGE: 513}), NODES[1:]):
        assert settle(NODES, changed, changed) == changed


def read(root, files):
    write_files(root, sysfs_files(EIGHT_CPUS) | memory_files((*NODES, MemoryNode(2, GIB))) | files)
    return {node.id: node for node in MemoryReader(root, EIGHT_CPUS).nodes()}


def test_surplus_pages_are_not_offered(tmp_path):
    assert read(tmp_path, {f"{pool_directory(0)}/surplus_hugepages": "12"})[0].hugepages[HUGE] == 500


def test_fast_memory_beside_the_second_socket(tmp_path):
    bandwidth = NODE + "/node{}/access0/initiators/read_bandwidth"
    files = {f"{NODE}/node2/distance": "23 13 10", bandwidth.format(1): "100", bandwidth.format(2): "400"}
    node = read(tmp_path, files)[2]
    assert (node.kind, node.nearest) == (MemoryKind.HBM, 1)


@pytest.mark.parametrize(
    ("parent", "kind"),
    [("platform/ACPI0017:00/root0/region0", MemoryKind.CXL), ("ACPI0012:00/ndbus0", MemoryKind.PERSISTENT)],
)
def test_memory_behind_a_dax_device(tmp_path, parent, kind):
    (bus := tmp_path / "sys/bus/dax/devices").mkdir(parents=True)
    (bus / "dax0.0").symlink_to(f"../../../devices/{parent}/dax0.0")
    files = {f"sys/devices/{parent}/dax0.0/target_node": "2", f"{NODE}/has_normal_memory": "0-1"}
    node = read(tmp_path, files)[2]
    assert (node.kind, node.movable_only) == (kind, True)


def test_an_accelerators_memory_is_left_to_its_driver(tmp_path):
    assert list(read(tmp_path, {f"{NODE}/has_generic_initiator": "2"})) == [0, 1]


@pytest.mark.skipif(not SNAPSHOTS.is_dir(), reason="no snapshots in ../shared/machines")
@pytest.mark.parametrize(
    ("name", "numbers"),
    [
        ("nvidiagpunumanodes", [0, 8]),
        ("memorysidecaches", [0, 1, 2, 3]),
        ("48amd64-4pa2n6c-sparse", [0, 1, 2, 33, 34, 45, 72, 73]),
    ],
)
def test_real_machines(tmp_path, name, numbers):
    nodes = MemoryReader(tmp_path, read_snapshot(SNAPSHOTS / f"{name}.tar.bz2", tmp_path)).nodes()
    assert [node.id for node in nodes] == numbers
    offered = supplies(nodes, config()).values()
    for number in numbers:
        total = re.search(r"MemTotal: *(\d+)", (tmp_path / NODE / f"node{number}/meminfo").read_text())[1]
        assert 0 <= int(total) * 1024 - sum(s.size for s in offered if s.pool.node == number) < MIB


def test_an_amount_for_all_nodes_need_not_fit_a_node_that_has_its_own():
    nodes = (NODES[0], MemoryNode(1, 2 * GIB, nearest=1))
    check_config(nodes, config(reserved="4Gi;1:1Gi"))
    with pytest.raises(InputError, match="2048Mi in all"):
        check_config(nodes, config(reserved="4Gi"))


def read_nodes(root, nodes):
    machine = read_machine(write_nodes(root, nodes))
    return machine, MemoryReader(root, machine).nodes()


@pytest.mark.parametrize("shape", [APART, REPEATED])
def test_main_memory_without_cpus_is_dram_and_bare_amounts_apply_to_it(tmp_path, shape):
    _, nodes = read_nodes(tmp_path, shape)
    offered = supplies(nodes, config(reserved="256Mi", on_demand="hugepages-2Mi=256Mi"))
    assert len(nodes) > 1
    for node in nodes:
        assert node.kind is MemoryKind.DRAM
        assert offered[f"memory-numa{node.id:03d}"].size == node.total - 512 * MIB
        assert offered[f"hugepages-2m-numa{node.id:03d}-ondemand"].size == 256 * MIB


def test_a_bare_amount_need_not_fit_every_scrap_of_memory(tmp_path):
    _, nodes = read_nodes(tmp_path, APART)
    check_config(nodes, config(reserved="4Gi"))
    with pytest.raises(InputError, match="8192Mi in all"):
        check_config(nodes, config(reserved="9Gi"))


@pytest.mark.parametrize(
    ("shape", "nearest"),
    [
        pytest.param([("0", 1, ""), ("1", 1, ""), *[("", 1, "20 20")] * 4], [0, 1, 0, 1, 0, 1], id="in turn"),
        pytest.param(
            [("0", 1, ""), ("1", 1, ""), ("", 1, "20 20"), ("", 1, "20 30")], [0, 1, 1, 0], id="evened"
        ),
        pytest.param([("0", 1, ""), ("1", 0, ""), ("", 1, "20 20")], [0, 1], id="to CPUs that have none"),
        pytest.param([(cpus, 1, "10 10 10 10") for cpus in "0110"], [0, 1, 1, 0], id="to the CPUs it lists"),
    ],
)
def test_a_tie_in_distance(tmp_path, shape, nearest):
    assert [node.nearest for node in read_nodes(tmp_path, shape)[1]] == nearest


def test_cpus_without_memory_share_out_the_nearest_and_come_last(tmp_path):
    machine, _ = read_nodes(tmp_path, HALF_BARE)
    homes = [(one.name, one.attributes[MEMORY_HOME]) for one in offer(machine, CpuConfig()).devices]
    assert homes == [("cpudevnuma001", 1), ("cpudevnuma002", 2), ("cpudevnuma000", 1), ("cpudevnuma003", 2)]
    nearer = [("0-3", 0, "10 20 12 20"), *HALF_BARE[1:]]
    assert read_nodes(tmp_path, nearer)[0].memory_homes == {0: 2, 3: 1}
