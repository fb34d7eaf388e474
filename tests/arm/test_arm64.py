"""The chart's defaults on an emulated arm64 node."""

import json
import os
from dataclasses import replace
from pathlib import Path

import pytest

from lab import chart, host
from lab.cluster import start_cluster
from lab.helm import NAMESPACE
from lab.programs import arm64
from lab.versions import LOGS, Versions
from lab.vm.machine import Machine, Topology
from pinfold.model.cpuset import CpuSet
from testing.workloads import Workloads, request
from tests.e2e.memory import (
    MIB,
    aligned_claim,
    allowed_mems,
    late_toucher,
    memory,
    memory_limit,
    on_node,
    pages_by_node,
    touch,
)

KUBERNETES = "1.36"  # The packaged release has no module from which to build a kubelet.
TWO_SOCKETS = Machine(Topology(sockets=2, cores=2, threads=1))
SELECT = """
import asyncio, platform
from pinfold.cel.evaluate import evaluate
from pinfold.model.selection import Subject
devices = [Subject("dra.cpu", {"attributes": {"socketID": {"int": number}}}) for number in (0, 1)]
[verdict] = asyncio.run(evaluate(['device.attributes["dra.cpu"].socketID == 0'], devices))
print(platform.machine(), verdict.refusal or verdict.matches)
"""


@pytest.fixture(scope="module")
def lab():
    if os.environ.get(host.NODE) != "vm":
        pytest.skip(f"{host.NODE}=vm runs this")
    host.check_virtual_host("arm64")
    logs = os.environ.get(LOGS)
    options = Versions(KUBERNETES).options(Path(logs) if logs else None)
    options = replace(options, machines=(TWO_SOCKETS,), guest_programs=arm64.node_programs(KUBERNETES))
    with start_cluster(options) as cluster:
        chart.install(cluster)
        yield cluster


@pytest.fixture(autouse=True)
def _diagnosis(lab):
    yield
    print(chart.diagnosis(lab))  # pytest shows it only after a failure.


def test_a_pinned_pod_has_its_cpu_and_its_memory_on_one_numa_node(lab):
    node, workloads = lab.node, Workloads(lab, lab.node)
    assert lab.api.get(f"/api/v1/nodes/{node.name}")["status"]["nodeInfo"]["architecture"] == "arm64"
    web = workloads.pod("web")
    aligned_claim(workloads, "db", request(1), memory("128Mi", where=on_node(1)))
    db = workloads.pod("db", late_toucher(lab, 64, claims=["db"])).running()

    own = db.cpus()
    assert len(own) == 1
    assert own <= CpuSet.parse(node.read("/sys/devices/system/node/node1/cpulist"))
    web.running().wait_for_cpus(CpuSet.parse("0-3") - own)
    assert (allowed_mems(node, db.pid()), memory_limit(node, db)) == ("1", 128 * MIB)
    touch(node, db)
    pages = pages_by_node(node, db.pid())["anonymous"]
    assert pages.keys() == {1}
    assert pages[1] >= 64 * MIB // 4096

    db.delete()
    web.wait_for_cpus(CpuSet.parse("0-3"))
    assert chart.agent_pod(lab).status()["restartCount"] == 0


def test_the_image_evaluates_selectors(lab):
    """No pod's start needs the CEL library, the largest of the compiled dependencies."""
    agent = chart.agent_pod(lab).name
    said = lab.kubectl("exec", f"--namespace={NAMESPACE}", agent, "--", "python", "-c", SELECT, timeout=240)
    assert said == "aarch64 (True, False)\n"


def test_the_node_has_a_pinfold_of_its_own_that_reads_the_topology(lab):
    shown = json.loads(lab.node.run([*lab.node.pinfold, "topology", "-o", "json"]))
    places = [(cpu["core"], cpu["numa"], cpu["socket"]) for cpu in shown["cpus"]]
    assert (places, shown["smtEnabled"]) == ([(0, 0, 0), (1, 0, 0), (2, 1, 1), (3, 1, 1)], False)
