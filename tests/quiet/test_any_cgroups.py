"""What must hold on both versions of cgroups, and with either driver."""

import pytest

from lab import chart
from pinfold.model.cpuset import CpuSet
from testing.workloads import container
from tests.quiet.rig import claim, quiet_pod, ready_data

pytestmark = [
    pytest.mark.emulated,
    pytest.mark.lengthy,
    pytest.mark.parametrize("lab", ["v2-cgroupfs", "v1-systemd", "v2-systemd"], indirect=True),
]


def test_the_host_leaves_and_comes_back_though_the_agent_is_killed(lab, guest, workloads):
    node, exempt = lab.node, []
    if node.cgroup_driver == "systemd":
        exempt = [f"process {guest.start_service('pinned', 'sleep 3000')} sleep"]
    shared = workloads.pod("shared").running()
    before = guest.settings()

    claim(workloads, "db")
    setup = container("setup", claims=["db"], script="true")
    db = workloads.pod("db", container(claims=["db"]), initContainers=[setup]).running()
    cpus = CpuSet.parse(ready_data(workloads, "db")["cpuset"])
    assert db.first_cpus("setup") == db.first_cpus() == db.cpus() == cpus
    guest.wait_until_off(cpus, but=exempt)
    assert guest.on(cpus) == exempt
    assert shared.cpus() == CpuSet.parse("1-5") - cpus

    late = node.spawn("late", ["sleep", "3000"])
    node.run(["kill", "-KILL", str(chart.agent_pod(lab).pid())])
    other = quiet_pod(workloads, "other").running().cpus()
    db.delete()
    guest.wait_until("the host to return", lambda: not cpus <= guest.settings()["workqueues"])
    guest.wait_until_off(other, but=exempt)

    workloads.delete_pods()
    guest.wait_until_as(before | {f"process {late.pid} sleep": CpuSet.parse("0-5")})
    assert node.run(["find", "/sys/fs/cgroup", "-maxdepth", "2", "-name", "pinfold-host"]) == ""
    late.kill()


def test_after_a_kill_at_any_write_every_setting_is_what_it_was(lab, guest):
    found = guest.run("crashes")
    print(found)
    assert found.pop("writes") > 30
    assert found == {"status": 0, "changed": {}, "left": []}
