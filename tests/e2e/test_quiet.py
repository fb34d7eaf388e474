"""Quiet CPUs as far as any node can show them. `tests/quiet/` has the rest, on nodes of its own."""

from pathlib import Path

import pytest

from lab.waiting import wait_for
from pinfold.model.cpuset import CpuSet
from testing.workloads import allowed_cpus, container
from tests.e2e.examples import apply
from tests.quiet.rig import ready_data

PAUSES = "for p in $(grep -l '214748364[7]' /proc/[0-9]*/cmdline); do cat ${p%cmdline}status; done; true"


def pause_cpus(node):
    return CpuSet.union(allowed_cpus(node.run(["sh", "-c", PAUSES])))


def test_by_default_pause_containers_leave_claimed_cpus_and_return(agent, node, workloads, online):
    agent.ensure()
    db = workloads.pinned("db").running()
    workloads.pod("late").running()
    wait_for("them to leave", lambda: (cpus := pause_cpus(node)) and not cpus & db.cpus())
    db.delete()
    wait_for("them to return", lambda: set(allowed_cpus(node.run(["sh", "-c", PAUSES]))) == {online})


def test_a_quiet_claim_waits_for_a_node_that_offers_it(agent, workloads):
    agent.ensure()
    workloads.claim("db", parameters={"apiVersion": "v1alpha1", "cpuConfig": {"quiet": True}})
    assert workloads.pod("db", container(claims=["db"])).event("cannot allocate all claims")


@pytest.mark.deployment
@pytest.mark.needs(node="native", gate="DRAConsumableCapacity")
def test_on_a_native_node_the_labs_daemons_leave_and_the_machine_is_untouched(agent, node, workloads, online):
    def machine():
        paths = ("/sys/devices/virtual/workqueue/cpumask", "/proc/irq/default_smp_affinity", "/proc/2/status")
        return [allowed_cpus(text) or text for text in (Path(path).read_text() for path in paths)]

    def daemons():
        return allowed_cpus(node.read("/proc/1/status"))[0]

    agent.ensure(config={"quietCPUs": True, "reservedCPUs": str(online.lowest)})
    siblings = node.read(f"/sys/devices/system/cpu/cpu{max(online)}/topology/thread_siblings_list")
    before = machine()
    pod = apply(workloads, "quiet/pod", ('"2"', f'"{len(CpuSet.parse(siblings))}"')).running()
    assert daemons() == online - pod.first_cpus()
    assert ready_data(workloads, "quiet-cpus")["quiet"] == "true"
    assert machine() == before
    pod.delete()
    wait_for("the daemons to return", lambda: daemons() == online)
