"""An idle agent sleeps, and still repairs drift in time."""

import os
import time
from pathlib import Path

import pytest

from lab import host
from lab.vm.bare import start_bare_guest
from lab.vm.machine import Machine, Topology
from lab.waiting import wait_for
from testing.guest_pytest import run_in_guest

pytestmark = pytest.mark.lengthy


@pytest.mark.emulated
@pytest.mark.skipif(os.environ.get(host.NODE) != "vm", reason="make test-vm runs this")
@pytest.mark.parametrize("cgroups", [("cgroupfs", 2), ("systemd", 1)], ids=["v2", "v1"])
def test_the_kernel_reports_each_change_that_the_agent_sleeps_on(cgroups):
    with start_bare_guest(Machine(Topology(1, 4, 1, node_mebibytes=512), *cgroups)) as guest:
        print(run_in_guest(guest, [Path(__file__).with_name("guest") / "kernel_events.py"]))


def test_drift_is_repaired_by_an_agent_that_has_stopped_reading(node, agent, workloads, online):
    if node.run(["find", "/sys/fs/cgroup", "-maxdepth", "1", "-name", "cgroup.type"]).strip():
        pytest.skip("the agent polls where the root of cgroup v2 is out of sight")
    agent.ensure()
    db, web = workloads.pinned("db"), workloads.pod("web")
    own, pid = db.running().cpus(), agent.pod.pid()
    web.running().wait_for_cpus(online - own)
    files = sorted(agent.booked())

    inode = int(node.run(["stat", "-c", "%i", web.cgroup("cpuset")]))

    def is_watched():
        return f" ino:{inode:x} " in node.run(["sh", "-c", f"cat /proc/{pid}/fdinfo/*"], check=False)

    def cpu_seconds():
        lines = node.run(["sh", "-c", f"cat /proc/{pid}/task/*/schedstat"]).splitlines()
        return sum(int(line.split()[0]) for line in lines) / 1e9

    wait_for("the agent to watch the cgroup", is_watched, timeout=60)
    time.sleep(12)  # Its last rounds.
    used = cpu_seconds()
    time.sleep(20)
    print(f"With the kubelet's probes, the agent takes {(cpu_seconds() - used) / 20:.3%} of a CPU")
    node.write(f"{web.cgroup('cpuset')}/cpuset.cpus", str(online))
    node.run(["sh", "-c", "rm /var/run/cdi/*.json"])
    began = time.monotonic()
    web.wait_for_cpus(online - own)
    wait_for("the files to be back", lambda: sorted(agent.booked()) == files)
    print(f"Repaired after {time.monotonic() - began:.1f} s")
    assert "polling" not in agent.pod.log()
