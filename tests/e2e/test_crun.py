"""Under systemd, crun runs a container in a child of its scope, and sets its limits on both."""

import pytest

from lab.waiting import wait_for
from pinfold.model.cpuset import CpuSet
from testing.workloads import container, request
from tests.e2e.memory import MIB, allowed_mems, is_ready, memory, on_node

pytestmark = [
    pytest.mark.emulated,
    pytest.mark.lengthy,
    pytest.mark.needs(node="vm", cpus=8, oci_runtime="crun", gate="DRAConsumableCapacity"),
]


def test_scope_and_child_both_follow_the_grants(node, agent, workloads, online):
    if node.cgroup_driver != "systemd":
        pytest.skip("needs the cgroup driver systemd")
    agent.ensure()
    workloads.claim("db", request(2), memory("64Mi", where=on_node(1)))
    db = workloads.pod("db", container(claims=["db"], limit="2")).running()
    own, child = db.cpus(), db.cgroup("cpu")
    assert child.endswith(".scope/container")
    # The runtime gives this one the small pool, and no hook will come to widen that.
    web = workloads.pod("web").running()
    assert (len(own), db.first_cpus(), web.first_cpus()) == (2, own, online - own)

    def held():
        files = ("cpuset.cpus", "cpuset.mems", "memory.max", "cpu.max")
        levels = (child, child.removesuffix("/container"))
        return {tuple(node.read(f"{level}/{file}").split()[0] for file in files) for level in levels}

    granted = (str(own), "1", str(64 * MIB), "max")
    assert held() == {granted}
    for level in (child, child.removesuffix("/container")):
        node.write(f"{level}/cpuset.cpus", str(own.lowest))
        node.write(f"{level}/cpuset.mems", "0")
        node.write(f"{level}/cpu.max", "200000 100000")
        node.write(f"{child}/memory.max", "max")
        wait_for(f"the repair of {level}", lambda: held() == {granted}, timeout=40)
        assert (db.cpus(), allowed_mems(node, db.pid())) == (own, "1")
    wait_for("the claim to be Ready", lambda: is_ready(workloads, "db"), timeout=40)

    pauses = node.run(["sh", "-c", f"cat {web.pod_cgroup('cpuset')}/*/container/cpuset.cpus.effective"])
    assert [CpuSet.parse(line) & own for line in pauses.split()] == [CpuSet()] * 2

    db.delete()
    web.wait_for_cpus(online)
    assert allowed_mems(node, web.pid()) == "0-1"

    # systemd writes the scope as the runtime last had it, and leaves the child alone.
    node.run(["systemctl", "daemon-reload"])
    web.wait_for_cpus(online, timeout=40)
