"""Topologies, and which node a host gets."""

import pytest

from lab import host
from lab.errors import LabError, UnfitHostError
from lab.vm import qemu
from lab.vm.machine import CPULESS_NODE, TWO_SOCKETS, Machine, Topology


def test_numa_nodes_divide_the_cpus():
    assert TWO_SOCKETS.numa_nodes == [range(4), range(4, 8)]
    assert CPULESS_NODE.numa_nodes == [range(4), range(0)]
    assert Topology(1, 4, 1, nodes_per_socket=2).numa_nodes == [range(2), range(2, 4)]
    with pytest.raises(ValueError, match="evenly"):
        Topology(1, 3, 2, nodes_per_socket=2)


@pytest.fixture
def without_root(monkeypatch):
    monkeypatch.setattr("os.geteuid", lambda: 1000)
    monkeypatch.setattr("platform.machine", lambda: "x86_64")
    for variable in (host.NODE, host.CGROUP_DRIVER):
        monkeypatch.delenv(variable, raising=False)


def test_without_root_only_the_demo_falls_back_to_a_virtual_node(without_root, monkeypatch):
    monkeypatch.setattr(host, "check_virtual_host", lambda: None)
    assert host.choose_machines(fall_back=True) == (Machine(TWO_SOCKETS, "systemd"),)
    with pytest.raises(UnfitHostError, match="needs root"):
        host.choose_machines()
    monkeypatch.setenv(host.NODE, "native")
    with pytest.raises(UnfitHostError, match="needs root"):
        host.choose_machines(fall_back=True)


def test_without_root_and_qemu_one_message_has_both_remedies(without_root, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(qemu, "find_mke2fs", lambda: None)
    with pytest.raises(UnfitHostError, match=r"(?s)sudo.*packages: qemu-system-x86 e2fsprogs$"):
        host.choose_machines(fall_back=True)


def test_the_variables_choose_and_are_checked(monkeypatch):
    monkeypatch.setattr(host, "check_virtual_host", lambda: None)
    monkeypatch.setenv(host.NODE, "vm")
    monkeypatch.setenv(host.CGROUP_DRIVER, "cgroupfs")
    assert host.choose_machines() == (Machine(TWO_SOCKETS, "cgroupfs"),)
    for variable in (host.CGROUP_DRIVER, host.NODE):
        monkeypatch.setenv(variable, "other")
        with pytest.raises(LabError, match=f"{variable} is 'other'"):
            host.choose_machines()
