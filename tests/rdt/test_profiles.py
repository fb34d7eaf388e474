"""The kernel's resctrl under each kind of RDT, in guests without Kubernetes."""

import os
from pathlib import Path

import pytest

from lab import host
from lab.vm.bare import start_bare_guest
from lab.vm.machine import Machine, Topology
from lab.vm.rdt import PROFILES
from testing.guest_pytest import CONTRACT, run_in_guest

pytestmark = [
    pytest.mark.emulated,
    pytest.mark.lengthy,
    pytest.mark.skipif(os.environ.get(host.NODE) != "vm", reason="make test-vm runs this"),
]

PASSES = Path(__file__).with_name("guest") / "passes.py"


@pytest.mark.parametrize(
    ("profile", "linux", "options"),
    [
        ("intel", "6.12", "cdp,mba_MBps"),
        ("intel-l2", "6.12", "cdpl2,debug"),
        ("intel-snc", "6.12", "debug"),
        ("monitoring", "6.12", "rw"),
        ("amd", "6.12", "debug"),
        ("intel-l2", "6.1", "rw"),
    ],
)
def test_the_contract_and_the_passes_hold(profile, linux, options):
    """The options are for the contract. The passes mount with their own."""
    topology = Topology(2, 2, 2, nodes_per_socket=2 if profile == "intel-snc" else 1, node_mebibytes=384)
    cgroups = ("systemd", 1) if linux == "6.1" else ("cgroupfs", 2)
    with start_bare_guest(Machine(topology, *cgroups, rdt=PROFILES[profile])) as guest:
        assert guest.read("/proc/sys/kernel/osrelease").startswith(f"{linux}.")
        guest.run(["mount", "-t", "resctrl", "-o", options, "resctrl", "/sys/fs/resctrl"])
        report = run_in_guest(
            guest, [CONTRACT, PASSES], "-k", "real or passes", PINFOLD_REAL_RESCTRL=1, PROFILE=profile
        )
        print(report)
        assert ("skipped" in report) == (profile == "monitoring"), report
        assert guest.read("/proc/sys/kernel/tainted") == "0\n"
