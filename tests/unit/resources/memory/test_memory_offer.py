"""Which memory is offered."""

import re
from dataclasses import replace

import pytest

from pinfold.config.memory import Amount, parse_amounts, parse_growth
from pinfold.model.errors import InputError
from pinfold.model.memory import MemoryKind, MemoryNode, Pool
from pinfold.resources.memory.reader import MemoryReader
from pinfold.resources.memory.rules.offer import check_config, memory_devices, settle, supplies
from pinfold.resources.memory.rules.state import MemoryState
from testing.memory import GIB, HUGE, MIB, NODES, config, memory_files, memory_node, offer_of, pool_directory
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
