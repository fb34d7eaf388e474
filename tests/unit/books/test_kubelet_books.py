"""Reading what the kubelet reserves, and the offer that follows from it."""

import json

import pytest

from pinfold.books.kubelet_record import KubeletRecord
from pinfold.books.rules.kubelet import kubelet_status, reservations, with_amounts, with_config
from pinfold.config.programs import CpuConfig, DeviceMode
from pinfold.host.files import Files
from pinfold.model.books import KubeletBooks
from pinfold.model.errors import InputError
from pinfold.model.memory import Pool
from pinfold.resources.cpu.rules.offer import offer
from testing.machines import regular_machine
from testing.values import EIGHT_CPUS, cpus

GIB = 1 << 30
CONFIG = {
    "reservedSystemCPUs": "2-3",
    "reservedMemory": [{"numaNode": 1, "limits": {"memory": "1Gi", "hugepages-1Gi": "2Gi"}}],
}


def status(cpu="6", memory="7Gi", huge="0"):
    capacity = {"cpu": "8", "memory": "8Gi", "hugepages-2Mi": huge, "pods": "110"}
    allocatable = capacity | {"cpu": cpu, "memory": memory}
    return kubelet_status({"status": {"capacity": capacity, "allocatable": allocatable}})


KNOWN = with_config(with_amounts(None, status()), json.dumps({"kubeletconfig": CONFIG}).encode())


def test_the_books_have_the_nodes_amounts_and_the_configs_lists():
    assert KNOWN.allocatable == {"cpu": 6000, "memory": 7 * GIB, "hugepages-2Mi": 0}
    assert KNOWN.reserved_cpus == cpus("2-3")
    assert KNOWN.reserved_memory == {Pool(1, 0): GIB, Pool(1, GIB): 2 * GIB}


def test_a_list_stands_as_long_as_its_amount_does():
    grown = with_amounts(KNOWN, status(memory="6Gi", huge="1Gi"))
    assert (grown.reserved_cpus, grown.reserved_memory) == (KNOWN.reserved_cpus, KNOWN.reserved_memory)
    changed = with_amounts(KNOWN, status(cpu="7"))
    assert (changed.reserved_cpus, changed.reserved_memory) == (cpus(""), KNOWN.reserved_memory)
    assert with_amounts(KNOWN, status(memory="6Gi")).reserved_memory == {}
    assert with_amounts(KNOWN, kubelet_status({})) == KNOWN


def test_no_list_can_be_behind_a_part_of_a_cpu():
    assert reservations(with_amounts(None, status(cpu="7900m", memory="8Gi"))) == {}


@pytest.mark.parametrize("answer", [b"<html>", b"{}", b'{"kubeletconfig": {"reservedSystemCPUs": "x"}}'])
def test_an_answer_that_is_no_config_is_an_error(answer):
    with pytest.raises(InputError):
        with_config(KNOWN, answer)


def test_the_record_holds_for_one_boot(tmp_path):
    (record := KubeletRecord(tmp_path, "boot", Files())).write(KNOWN)
    assert record.read() == KNOWN
    assert KubeletRecord(tmp_path, "next", Files()).read() is None
    (tmp_path / "kubelet").write_text("{")
    assert record.read() is None


def amount(millicores):
    return KubeletBooks({"cpu": 8000}, {"cpu": 8000 - millicores})


@pytest.mark.parametrize(
    ("books", "config", "reserved", "shared"),
    [
        (KNOWN, {}, "2-3", ""),
        (KNOWN, {"reserved": cpus("0,2")}, "0,2", "3"),
        (KNOWN, {"shared": cpus("3-4")}, "2", "3-4"),
        (amount(100), {}, "", "0-1"),
        (amount(2100), {}, "", "0-3"),
        (amount(7000), {}, "", "0-6"),
        (amount(3000), {"shared": cpus("7")}, "", "7"),
        (amount(3000), {"reserved": cpus("7")}, "7", ""),
    ],
)
def test_no_claim_gets_what_the_kubelet_reserves(books, config, reserved, shared):
    made = offer(EIGHT_CPUS, CpuConfig(**config), kubelet=books)
    assert (made.reserved, made.shared) == (cpus(reserved), cpus(shared))
    assert made.offered == EIGHT_CPUS.online - made.reserved - made.shared


def test_the_kubelets_reservation_renumbers_no_individual_device():
    def names(books):
        made = offer(regular_machine(cores=6, threads=1), CpuConfig(DeviceMode.INDIVIDUAL), kubelet=books)
        return {device.name: device.cpus.lowest for device in made.devices}

    assert names(KNOWN) == {"cpudev000": 0, "cpudev001": 1, "cpudev004": 4, "cpudev005": 5}
    assert names(None)["cpudev004"] == 4
