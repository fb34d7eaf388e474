"""The looking commands, with every component real."""

import json
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

from lab.images import BUSYBOX
from lab.waiting import wait_for
from pinfold.model.cpuset import CpuSet
from testing.workloads import container
from tests.e2e.needs import gate_is_on


def test_one_command_each_shows_who_has_what_and_why_a_pod_waits(cluster, node, agent, workloads, tmp_path):
    def pinfold(*words, status=0):
        command = [sys.executable, "-m", "pinfold", *map(str, words)]
        done = subprocess.run(command, env=cluster.kubectl_env, capture_output=True, text=True, timeout=60)
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout

    def document(*words):
        return json.loads(pinfold(*words, "-o", "json"))

    agent.ensure()
    here = ("-n", workloads.namespace)
    offered = agent.offered_count()
    written = pinfold("claim", "--cpus", offered, "--name", "all", *here)
    cluster.kubectl("apply", "--filename=-", stdin=written)
    whole = pinfold("claim", "--cpus", 1, "--memory", "64Mi", "--image", BUSYBOX, "--offline", *here)
    cluster.kubectl("apply", "--dry-run=server", "--filename=-", stdin=whole)
    uses = [{"name": "all", "resourceClaimTemplateName": "all"}]
    holder = workloads.pod("holder", container(claims=["all"]), resourceClaims=uses).running()
    claim = holder.get()["status"]["resourceClaimStatuses"][0]["resourceClaimName"]
    workloads.unraised("late").event("cannot allocate all claims")

    figures = document("top")["cluster"]["cpu"]
    assert (figures["total"], figures["allocated"], figures["largest"]) == (offered, offered, 0)
    late = pinfold("explain", "late", *here)
    cause = "capacity" if gate_is_on(cluster, "DRAConsumableCapacity") else "gate"
    assert f"[{cause}] claim late, request cpu" in late
    assert f"held by {workloads.namespace}/{claim}" in late
    wait_for(
        "the grant to be reported",
        lambda: cluster.api.get(f"{workloads.claims}/{claim}")["status"].get("devices"),
    )
    shares = document("explain", "holder", *here)["items"][0]["shares"]
    assert CpuSet.union(CpuSet.parse(share["granted"]["cpuset"]) for share in shares) == holder.cpus()

    picture = pinfold("map", node.name)
    assert f"A {workloads.namespace}/{claim}: CPUs {holder.cpus()}" in picture

    levels = {one["check"]: one["level"] for one in document("doctor", "--bundle", tmp_path / "b")["items"]}
    checked = ("classes", "rbac", "kubelet", "nri", "cdi", "resctrl", "cpusets")
    assert {check: levels[check] for check in checked} == dict.fromkeys(checked, "ok")
    assert levels["gates"] != "unknown"
    on_node = json.loads(node.run([*node.pinfold, "topology", "-o", "json"]))
    assert document("topology", "--host-root", tmp_path / "b") == on_node
    print(written, late, picture, pinfold("doctor", "--host-root", tmp_path / "b"), sep="\n")


def test_kubectl_runs_and_completes_the_plugin(cluster):
    env = cluster.kubectl_env | {"PATH": str(Path(sys.executable).parent)}

    def kubectl(*words):
        command = [cluster.programs["kubectl"], *words]
        return subprocess.check_output(command, env=env, text=True, timeout=60).split()

    assert kubectl("pinfold", "--version") == [version("pinfold")]
    assert kubectl("__complete", "pinfold", "map", "-o", "s") == ["svg", ":4"]
