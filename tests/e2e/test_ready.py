"""A claim is Ready only while the kernel agrees with its grant."""

import pytest

from lab.waiting import wait_for
from testing.events import event_saying
from testing.workloads import STAY, container

# As a nested Docker, systemd or libvirt does it, and only ever in its own cgroup.
NEST = (
    "cd /sys/fs/cgroup/cpuset && grep -qx 1 cgroup.procs || exit 1; for child in inner inner/most; do "
    "mkdir $child; cat cpuset.cpus > $child/cpuset.cpus; cat cpuset.mems > $child/cpuset.mems; done; "
    "echo made"
)


def wait_until_ready_is(workloads, name, status):
    def condition():
        entries = workloads.cluster.api.get(f"{workloads.claims}/{name}")["status"].get("devices", ())
        return next(
            (one for entry in entries for one in entry["conditions"] if one["status"] == status), None
        )

    return wait_for(f"Ready to be {status} on claim {name}", condition, timeout=40)


@pytest.mark.needs(node="native")
def test_a_neighbour_with_cpusets_of_its_own_leaves_or_the_claim_is_not_ready(
    cluster, node, agent, workloads, online
):
    if node.run(["stat", "-fc", "%T", "/sys/fs/cgroup"]).strip() == "cgroup2fs":
        pytest.skip("needs cgroup v1: version 2 bounds a child cpuset itself")
    agent.ensure()
    builder = workloads.pod(
        "builder", container(script=f"{NEST}; {STAY}", securityContext={"privileged": True})
    )
    wait_for("its child cpusets", lambda: "made" in builder.running().log())
    innermost = f"{builder.cgroup('cpuset')}/inner/most/cpuset.cpus"

    db = workloads.pinned("db").running()
    assert builder.cpus() == online - db.cpus()
    assert node.read(innermost).strip() == str(builder.cpus())
    wait_until_ready_is(workloads, "db", "True")
    db.delete()
    wait_for("the children to have all CPUs again", lambda: node.read(innermost).strip() == str(online))

    node.run(["chmod", "444", innermost])  # The agent has no capability to override that.
    stuck = workloads.pinned("stuck").running()
    condition = wait_until_ready_is(workloads, "stuck", "False")
    assert (builder.cpus(), condition["reason"]) == (online, "NotEnforced")
    assert f"of pod builder can run on the claim's CPUs {stuck.cpus()}" in condition["message"]
    assert "Permission denied" in event_saying(cluster.api, workloads.core, "stuck", "is not in force")

    node.run(["chmod", "644", innermost])
    wait_until_ready_is(workloads, "stuck", "True")
    assert builder.cpus() == online - stuck.cpus()


@pytest.mark.emulated
@pytest.mark.needs(node="vm")
def test_a_claimant_that_a_cgroup_above_keeps_from_its_cpus_is_not_ready(node, agent, workloads, online):
    agent.ensure()
    db = workloads.pinned("db").running()
    own, of_pod = db.cpus(), f"{db.pod_cgroup('cpuset')}/cpuset.cpus"
    wait_until_ready_is(workloads, "db", "True")

    node.run(["sh", "-c", f"echo {online - own} > {of_pod}"])
    assert (node.read(f"{db.cgroup('cpuset')}/cpuset.cpus").strip(), db.cpus()) == (str(own), online - own)
    assert (
        f"runs on CPUs {online - own}, not {own}" in wait_until_ready_is(workloads, "db", "False")["message"]
    )

    node.run(["sh", "-c", f"echo {online} > {of_pod}"])
    wait_until_ready_is(workloads, "db", "True")
    assert db.cpus() == own
