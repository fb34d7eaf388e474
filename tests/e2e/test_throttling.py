"""A pinned container whose limit covers its CPUs is never throttled, and no sidecar gains by it."""

import json
import re

import pytest

from lab.waiting import wait_for
from testing.workloads import STAY, container
from tests.e2e.examples import apply

BURN = f"for n in 1 2; do timeout 4 sh -c 'while :; do :; done' & done; wait; echo burnt; {STAY}"


def throttled(node, cgroup):
    return int(re.search(r"nr_throttled (\d+)", node.read(f"{cgroup}/cpu.stat"))[1])


def quota(node, cgroup):
    text = node.run(
        ["sh", "-c", f"cat {cgroup}/cpu.max 2>/dev/null || cat {cgroup}/cpu.cfs_quota_us"]
    ).split()[0]
    return None if text in ("max", "-1") else int(text)


@pytest.mark.emulated
@pytest.mark.lengthy
def test_only_the_sidecar_is_throttled(agent, workloads, node):
    agent.ensure()
    workloads.claim("cpu")
    pod = workloads.pod(
        "app",
        container(claims=["cpu"], limit="1", script=BURN),
        container("sidecar", limit="100m", script=BURN),
        initContainers=[container("gate", limit="500m")],
    )
    whole_pod = pod.running("gate").pod_cgroup("cpu", "gate")
    # Under emulation, starting the pause container can use up the pod's quota, before any hook is called.
    before = throttled(node, whole_pod) if node.kind == "vm" else 0
    node.run(["kill", "-TERM", str(pod.pid("gate"))])
    for name in ("main", "sidecar"):
        pod.running(name)
        wait_for(f"{name} to finish its load", lambda name=name: "burnt" in pod.log(name), timeout=90)

    main, sidecar = pod.cgroup("cpu"), pod.cgroup("cpu", "sidecar")
    assert (throttled(node, main), throttled(node, whole_pod)) == (0, before)
    assert (quota(node, main), quota(node, whole_pod), quota(node, sidecar)) == (None, None, 10_000)
    assert throttled(node, sidecar) > 0

    # A debug container has no limit but the pod's, which a restarted agent must still know.
    agent.kill()
    agent.ensure()
    debug = container("debug")
    del debug["resources"]
    workloads.cluster.api.patch(f"{pod.path}/ephemeralcontainers", {"spec": {"ephemeralContainers": [debug]}})
    pod.first_cpus("debug")
    assert quota(node, whole_pod) == 110_000


def test_a_limit_below_the_cpus_stays(agent, workloads, node):
    agent.ensure()
    pod = workloads.unraised("app", limit="500m").running()
    assert (quota(node, pod.cgroup("cpu")), quota(node, pod.pod_cgroup("cpu"))) == (50_000, 50_000)


# Earlier API servers refuse to resize a container that has a claim.
@pytest.mark.needs(kubernetes=(1, 37))
@pytest.mark.deployment
def test_a_resize_keeps_the_pin(cluster, agent, workloads, node):
    agent.ensure(admission={"uncoveredClaims": "ignore"})  # By default no limit may lie below the claim.
    swaps = ('requests: {cpu: "1"}', "requests: {cpu: 10m}"), ('limits: {cpu: "2"}', "limits: {cpu: 500m}")
    pod = apply(workloads, "features/resize", *swaps).running()
    own, main = pod.cpus(), pod.cgroup("cpu")
    for limit, expected in (("1", None), ("300m", 30_000)):
        patch = json.dumps(
            {"spec": {"containers": [{"name": "main", "resources": {"limits": {"cpu": limit}}}]}}
        )
        cluster.kubectl(
            "-n", workloads.namespace, "patch", "pod", pod.name, "--subresource=resize", "-p", patch
        )
        wait_for(f"quota {expected}", lambda expected=expected: quota(node, main) == expected, timeout=90)
        assert (pod.cpus(), pod.status()["restartCount"]) == (own, 0)


def test_resizing_a_neighbour_keeps_it_off_the_claim(cluster, agent, workloads, node, online):
    agent.ensure()
    web = workloads.pod("web", container(limit="200m")).running()
    own = workloads.pinned("db").running().cpus()
    patch = json.dumps({"spec": {"containers": [{"name": "main", "resources": {"limits": {"cpu": "300m"}}}]}})
    cluster.kubectl("-n", workloads.namespace, "patch", "pod", "web", "--subresource=resize", "-p", patch)
    wait_for("the new quota", lambda: quota(node, web.cgroup("cpu")) == 30_000, timeout=90)
    assert (web.cpus(), web.status()["restartCount"]) == (online - own, 0)
