"""The agent's passes over the kernel's own resctrl. It runs inside a guest, whose kind is in $PROFILE."""

import errno
import os
import re
import time
from pathlib import Path

import pytest

from pinfold.config.rdt import MountOptions
from pinfold.host.files import Files
from pinfold.host.topology import read_machine
from pinfold.model.device import Device
from pinfold.model.errors import ClaimError
from pinfold.resources.rdt.resctrl.client import Resctrl
from pinfold.resources.rdt.resctrl.record import GroupRecord
from pinfold.resources.rdt.rules.offer import cache_devices
from pinfold.resources.rdt.rules.resctrl import FeatureState
from testing.rdt_node import RdtNode

PROFILE = os.environ["PROFILE"]
POINT = Path("/sys/fs/resctrl")
SLOT = "pinfold-claim-0"
L3_BYTES = 16 << 20  # As QEMU tells it.
IS_AMD = PROFILE == "amd"
FULL = 0xFFFF if IS_AMD else 0x7FFF
allocating = pytest.mark.skipif(PROFILE == "monitoring", reason="this machine can only monitor")


class GuestNode(RdtNode):
    def _boot(self, machine, directory):
        return read_machine(Path("/"))

    def _new_client(self):
        return Resctrl.under(Path("/"), GroupRecord(self._directory, "boot", Files()))

    def value(self, group, resource="L3", domain=0):
        text = (POINT / group / "schemata").read_text()
        word = re.search(rf"\b{resource}:(?:.*;)?{domain}= *(\w+)", text)[1]
        return int(word, 10 if resource == "MB" else 16)


def unmount():
    assert os.system(f"umount {POINT}") == 0


@pytest.fixture
def node(tmp_path):
    """Makes one that mounts resctrl itself, with a budget of 4 ways and 2 groups."""

    def make(options=""):
        return GuestNode(None, tmp_path, 4, 2, mount=MountOptions.parse(options))

    if (POINT / "info").exists():
        unmount()
    return make


def test_the_label_and_the_limits(node):
    report = node().settle()
    info = Resctrl.under(Path("/")).info()
    found = ([one.name for one in info.resources], info.group_limit, info.monitoring.rmids)
    assert (report.rdt, *found) == {
        "intel": (FeatureState.ENABLED, ["L3", "MB"], 14, 128),
        "intel-l2": (FeatureState.ENABLED, ["L3", "L2", "MB"], 7, 128),
        "intel-snc": (FeatureState.ENABLED, ["L3", "MB"], 14, 64),
        "monitoring": (FeatureState.DISABLED, [], 0, 128),
        "amd": (FeatureState.ENABLED, ["L3", "MB", "SMBA"], 15, 256),
    }[PROFILE]
    assert (info.monitoring.domains, report.notices) == ((0, 1), ())
    assert info.monitoring.features == ("llc_occupancy", "mbm_total_bytes", "mbm_local_bytes")


@allocating
@pytest.mark.parametrize("options", ["", "cdp"])
def test_a_claim_has_its_ways_alone_and_they_go_back(node, options):
    node, halves = node(options), ["L3CODE", "L3DATA"] if options else ["L3"]
    node.settle()
    (POINT / "theirs").mkdir()
    assert node.configure(f'rdt: {{gold: {{l: "{halves[0]}:0=f0", m: "MB:1=20"}}}}') == ""
    claim = node.book({0: 3}, "2G" if IS_AMD else "35%")

    def check():
        [mask] = node.settle().masks.values()
        assert mask == (0xE000 if IS_AMD else 0x7)
        for half in halves:
            assert (node.value(SLOT, half), node.value("", half, 1)) == (mask, FULL)
            assert [name for name in ("", *node.report.groups) if node.value(name, half) & mask] == []
        assert (node.value(SLOT, "MB"), node.value("gold", "MB", 1)) == (16 if IS_AMD else 30, 20)
        assert (POINT / SLOT / "cpus_list").read_text() == f"{node.cpus[claim]}\n"
        assert node.value("gold", halves[0]) == 0xF0

    check()
    assert node.report.groups == {"gold", "theirs"}
    node.settle()  # This one notes that the loans were written.
    node.restart()
    node.settle()
    check()
    assert node.writes == ()
    unmount()
    check()
    node.release(claim)
    node.settle()
    assert (node.value("", halves[0]), (POINT / SLOT / "cpus_list").read_text()) == (FULL, "\n")


@allocating
def test_a_ceiling_in_bytes_is_advised_only_where_the_kernel_mounts_for_it(node):
    plain = node()
    plain.settle()
    if IS_AMD:
        advice = ""
    else:
        with pytest.raises(ClaimError, match="write 30% or so") as caught:
            plain.book({0: 1}, "500Mi")
        advice = str(caught.value)
    unmount()
    steered = node("mba_MBps")
    is_taken = steered.settle().rdt is FeatureState.ENABLED
    assert is_taken == ("mba_MBps" in advice) == (PROFILE in ("intel", "intel-l2"))
    if is_taken:
        steered.book({0: 1}, "500Mi")
        steered.settle()
        assert steered.value(SLOT, "MB") == 500
    else:
        assert "leave out the options" in steered.report.absence


@allocating
def test_a_way_is_offered_as_what_one_numa_node_can_fill(node):
    node = node()
    cpus = [Device(str(l3), cpus=cpus) for l3, cpus in node.machine.l3s.items()]
    devices = cache_devices(node.machine, cpus, node.settle().capacity)
    way = L3_BYTES // FULL.bit_count() // (2 if PROFILE == "intel-snc" else 1)
    assert [device.attributes["dra.cache/bytesPerWay"] for device in devices] == [way, way]


@allocating
def test_running_out_of_rmids_is_told_once(node):
    node = node()
    assert os.system(f"mount -t resctrl resctrl {POINT}") == 0
    monitors = []
    for _ in range(600):
        try:
            (monitor := POINT / f"mon_groups/{len(monitors)}").mkdir()
        except OSError as error:
            if error.errno == errno.ENOSPC:
                break
            time.sleep(0.1)  # Those of earlier tests are still in limbo.
        else:
            monitors.append(monitor)
    # Enough passes to fill the kernel's buffer of messages.
    told = {notice.message for _ in range(25) for notice in node.settle().notices if "RMID" in notice.message}
    assert len(told) == 2, told
    assert all("says: Out of RMIDs)" in message and "mon_groups" in message for message in told)

    for monitor in monitors:
        monitor.rmdir()
    deadline = time.monotonic() + 30
    while node.settle().notices and time.monotonic() < deadline:
        time.sleep(0.2)
    assert (node.report.notices, node.report.capacity.slots) == ((), (0, 1))
