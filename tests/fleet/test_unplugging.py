"""On cgroup v1 the kernel moves a container out of a cpuset that has lost its last CPU."""

import pytest

from lab.waiting import wait_for
from pinfold.model.cpuset import CpuSet
from testing.workloads import Workloads

pytestmark = [pytest.mark.emulated, pytest.mark.lengthy]


def test_a_pod_without_cpus_is_evicted_and_the_cpu_can_be_claimed_once_it_is_back(lab, installed):
    node = lab.nodes[1]
    workloads = Workloads(lab, node)
    db = workloads.pinned("db").running()
    assert db.cpus() == CpuSet.parse("1")
    node.set_cpu_online(1, False)
    try:
        assert "CPU 1 was unplugged" in db.event("evicted, since")
        wait_for("the pod to go", lambda: lab.api.find(db.path) is None, timeout=90)
    finally:
        node.set_cpu_online(1, True)
    assert workloads.pinned("next").running().first_cpus() == CpuSet.parse("1")
    workloads.clear()
