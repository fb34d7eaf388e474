"""`pinfold selftest`, with every component real."""

import contextlib
import json
import re
import signal
import subprocess
import sys

import pytest

from lab.waiting import wait_for
from pinfold.model.quantity import parse_quantity
from testing.workloads import DRA, container

pytestmark = pytest.mark.needs(gate="DRAConsumableCapacity")

KINDS = ("/apis/batch/v1/jobs", "/api/v1/pods", f"{DRA}/resourceclaims")
PRIORITY_CLASSES = "/apis/scheduling.k8s.io/v1/priorityclasses"
# Behind the agent's back, and again after each repair: while a probe runs, a cgroup gets every CPU.
WIDEN = """
import contextlib, pathlib, re, sys, time
cpus, victim = sys.argv[1:]
end = time.monotonic() + 60
while time.monotonic() < end:
    for process in pathlib.Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if (process / "cmdline").read_bytes().startswith(b"python3\\0-m\\0pinfold.selftest.probe"):
                own = "/sys/fs/cgroup" + "/cpuset" * pathlib.Path("/sys/fs/cgroup/cpuset").exists()
                own += (process / "cpuset").read_text().strip()
                while process.exists() and time.monotonic() < end:
                    pathlib.Path(victim or own, "cpuset.cpus").write_text(cpus)
                    time.sleep(0.002)
    time.sleep(0.05)
"""


class Selftest:
    def __init__(self, cluster, node, stack):
        self._cluster, self._node, self._stack = cluster, node, stack

    def start(self, *flags):
        command = [sys.executable, "-m", "pinfold", "selftest", self._node.name, *flags]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        process = self._stack.enter_context(subprocess.Popen(command, env=self._cluster.kubectl_env, **pipes))
        self._stack.callback(process.kill)
        return process

    def run(self, *flags, status):
        """Each check's result and message."""
        process, found = self.start(*flags), {}
        for line in process.stdout:
            print(line, end="", flush=True)
            if match := re.match(r"(passed|failed|skipped|not measured) +(\S+) +(.*)", line):
                found[match[2]] = match[1], match[3]
        assert (process.stderr.read(), process.wait()) == ("", status)
        assert self.objects() == []
        return found

    def objects(self):
        lists = (self._cluster.api.get(f"{kind}?labelSelector=pinfold.dev/selftest") for kind in KINDS)
        return [item for one in lists for item in one["items"]]

    def wait_for_grant(self):
        wait_for("a grant", lambda: any(one["status"].get("devices") for one in self.objects()), timeout=120)


@pytest.fixture
def selftest(cluster, node):
    with contextlib.ExitStack() as stack:
        yield Selftest(cluster, node, stack)


def test_what_the_node_offers_is_measured_and_nothing_is_left(agent, selftest):
    agent.ensure()
    process = selftest.start("-o", "json")
    out, err = process.communicate(timeout=280)
    print(out, err)
    report = json.loads(out)
    results = {one["check"]: one["result"] for one in report["items"] if one["offered"]}
    assert results == dict.fromkeys({"cpus", "memory", "cleanup", *results}, "passed")
    assert (process.returncode, report["passed"], err) == (0, True, "")
    assert (selftest.objects(), agent.booked()) == ([], [])


@pytest.mark.lengthy
@pytest.mark.needs(node="native")
@pytest.mark.parametrize("whose", ["the probe's", "a neighbour's"])
def test_a_widened_cpuset_fails(node, agent, workloads, online, selftest, whose):
    agent.ensure()
    victim = "" if whose == "the probe's" else workloads.pod("noisy").running().cgroup("cpuset")
    widener = node.spawn("widen", [sys.executable, "-c", WIDEN, str(online), victim])
    try:
        result, message = selftest.run("--only=cpus", status=2)["cpus"]
    finally:
        widener.stop()
    assert result == "failed"
    assert (f"pod {workloads.namespace}/noisy" if victim else "but could also run on") in message


@pytest.mark.lengthy
def test_on_a_full_node_nobody_is_preempted(cluster, node, agent, workloads, selftest):
    agent.ensure()
    allocatable = cluster.api.get(f"/api/v1/nodes/{node.name}")["status"]["allocatable"]["cpu"]
    hog = container()
    hog["resources"]["requests"] = {"cpu": f"{int(parse_quantity(allocatable) * 1000) - 900}m"}
    # Even below the selftest's own class.
    cluster.api.create(PRIORITY_CLASSES, {"metadata": {"name": workloads.namespace}, "value": -2_000_000_000})
    try:
        pod = workloads.pod("hog", hog, priorityClassName=workloads.namespace).running()
    finally:
        cluster.api.delete(f"{PRIORITY_CLASSES}/{workloads.namespace}")
    result, message = selftest.run("--only=cpus", status=3)["cpus"]
    assert (result, "Insufficient cpu" in message) == ("skipped", True)
    assert "deletionTimestamp" not in pod.get()["metadata"]
    assert "running" in pod.status()["state"]


@pytest.mark.lengthy
def test_in_a_restricted_namespace_only_memory_is_tested(cluster, agent, workloads, selftest):
    agent.ensure()
    labels = {"pod-security.kubernetes.io/enforce": "restricted"}
    cluster.api.patch(workloads.core, {"metadata": {"labels": labels}})
    found = selftest.run("--only=cpus", "--only=memory", "-n", workloads.namespace, status=3)
    assert (found["cpus"][0], "hostPID" in found["cpus"][1], found["memory"][0]) == (
        "skipped",
        True,
        "passed",
    )


@pytest.mark.lengthy
def test_the_documented_rights_are_needed_and_enough(cluster, agent, workloads, selftest, tmp_path):
    agent.ensure()
    name, kubeconfig = workloads.namespace, tmp_path / "kubeconfig"
    server = re.search(r"https://127\.0\.0\.1:\d+", cluster.kubeconfig.read_text())[0]
    kubeconfig.write_text(cluster.control_plane.credentials.certificate_kubeconfig(server, name, "staff"))
    flags = ("--only=memory", "-n", name, f"--kubeconfig={kubeconfig}")

    def allow(kind, verbs, resources):
        role = f"{name}-{verbs.replace(',', '-')}"
        cluster.kubectl("create", kind, role, "-n", name, f"--verb={verbs}", f"--resource={resources}")
        cluster.kubectl("create", f"{kind}binding", role, "-n", name, f"--{kind}={role}", f"--user={name}")

    cluster.kubectl("create", "rolebinding", name, "-nkube-system", "--role=pinfold-viewer", f"--user={name}")
    allow("clusterrole", "get", "nodes,priorityclasses")
    allow("clusterrole", "list", "pods,resourceslices,resourceclaims")
    allow("role", "create", "jobs,resourceclaims")
    allow("role", "list", "events")
    refusal = f"you may not delete jobs, delete resourceclaims in the namespace {name}"
    wait_for("the refusal", lambda: refusal in selftest.start(*flags).communicate()[1])
    assert selftest.objects() == []
    allow("role", "delete", "jobs,resourceclaims")
    out, err = selftest.start(*flags, "-o", "json").communicate()
    assert json.loads(out or "{}").get("passed"), out + err


@pytest.mark.lengthy
def test_a_timeout_cleans_up(agent, selftest):
    agent.ensure()
    result, message = selftest.run("--only=cpus", "--timeout=2", status=3)["cpus"]
    assert (result, "raise --timeout" in message, agent.booked()) == ("not measured", True, [])


@pytest.mark.lengthy
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interruption_cleans_up(agent, selftest, number):
    agent.ensure()
    process = selftest.start()
    selftest.wait_for_grant()
    process.send_signal(number)
    assert "cleaning up" in process.stderr.readline()
    process.send_signal(signal.SIGTERM)
    assert "nothing of the selftest is left" in process.stderr.read()
    assert (process.wait(), selftest.objects(), agent.booked()) == (1, [], [])


@pytest.mark.lengthy
def test_after_a_kill_the_cluster_cleans_up(agent, selftest):
    agent.ensure()
    process = selftest.start()
    selftest.wait_for_grant()
    process.kill()
    wait_for("the Job to take all with it", lambda: not selftest.objects(), timeout=200)
    assert agent.booked() == []


@pytest.mark.emulated
@pytest.mark.lengthy
@pytest.mark.needs(node="vm")
def test_numa_hugepages_and_quiet_cpus(node, agent, selftest):
    node.set_hugepages(1, 8)
    loud = None
    try:
        agent.ensure(config={"quietCPUs": True, "reservedCPUs": "0", "quietExempt": "loud"})
        found = selftest.run("--only=quiet", "--only=memory", "--only=hugepages-2Mi", status=0)
        assert "from another NUMA node" in found["memory"][1]
        assert "from another NUMA node, lay on NUMA node 1" in found["hugepages-2Mi"][1]

        # The agent leaves an exempt service alone, also where its admin has not kept it off the claims.
        script = "mkdir -p /sys/fs/cgroup/loud; echo $$ >/sys/fs/cgroup/loud/cgroup.procs; exec sleep 600"
        loud = node.spawn("loud", ["sh", "-c", script])
        result, message = selftest.run("--only=quiet", status=2)["quiet"]
        assert (result, f"sleep (pid {loud.pid})" in message) == ("failed", True)
    finally:
        if loud:
            loud.stop()
        node.run(["rmdir", "/sys/fs/cgroup/loud"], check=False)
        node.set_hugepages(1, 0)
