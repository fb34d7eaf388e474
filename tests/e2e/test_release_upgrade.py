"""The released chart and agent give way to the checkout's, under live claims."""

import contextlib
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from ruamel.yaml import YAML

from lab import chart
from lab.errors import LabError
from lab.helm import CHART, CHART_FOLDER
from lab.release import RELEASED, source_of
from lab.waiting import wait_for
from testing.stub_api import PATCHES_CRD
from testing.workloads import container, request
from tests.e2e.memory import MIB, allowed_mems, memory, memory_limit, on_node

pytestmark = [
    pytest.mark.deployment,
    # Only a virtual node has a second NUMA node, to tell confined memory from free.
    pytest.mark.emulated,
    pytest.mark.lengthy,
    pytest.mark.needs(gate="DRAConsumableCapacity"),
]


@pytest.fixture
def released():
    try:
        return source_of(RELEASED)
    except LabError as error:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(str(error))


def versions_in(folder):
    return YAML(typ="safe").load(folder / "crds/resourceslicepatches.yaml")["spec"]["versions"]


def running_image(agent):
    return agent.pod.get()["spec"]["containers"][0]["image"]


@contextlib.contextmanager
def sampling(node, pods):
    """Gives each sample of the pods' CPUs, memory nodes and memory limits, as the kernel shows them."""
    files = [f"/proc/{pod.pid()}/status" for pod in pods]
    for cgroup in (pod.cgroup("memory") for pod in pods):
        files.append(f"{cgroup}/memory.{'limit_in_bytes' if '/cgroup/memory/' in cgroup else 'max'}")
    samples, over = [], threading.Event()

    def sample():
        samples.append(node.run(["grep", "-E", "_allowed_list|^[0-9]+$|^max$", *files]))

    def keep_sampling():
        while not over.wait(0.05):
            sample()

    sample()
    with ThreadPoolExecutor(1) as thread:
        watching = thread.submit(keep_sampling)
        try:
            yield samples
        finally:
            over.set()
    watching.result()
    sample()


def files_naming(node, uids):
    folders = "/var/run/cdi/", "/var/lib/kubelet/plugins/"
    grep = ["grep", "-l", *(word for uid in uids for word in ("-e", uid))]
    return node.run(["find", *folders, "-type", "f", "-exec", *grep, "{}", "+"], check=False).split()


def is_ready(cluster, claim):
    devices = cluster.api.get(claim)["status"].get("devices", [])
    return {c["status"] for one in devices for c in one["conditions"] if c["type"] == "Ready"} == {"True"}


def test_an_upgrade_from_the_release_keeps_every_grant_and_releases_it_later(
    cluster, node, agent, workloads, online, released
):
    agent.stop()
    chart.uninstall(cluster)
    node.run(["rm", "-rf", "/var/run/cdi/.pinfold", "/var/lib/kubelet/plugins/dra.cpu"])  # Of later code.
    chart.install(cluster, source=released)
    old_image, old_crd = running_image(agent), cluster.api.get(PATCHES_CRD)
    assert old_crd["spec"]["versions"] == versions_in(released / CHART_FOLDER) != versions_in(CHART)

    numa_node = max(device["attributes"]["dra.cpu/numaNodeID"]["int"] for device in agent.devices())
    there = [{"cel": {"expression": on_node(numa_node)}}]
    claims = [
        workloads.claim("db", request(1, selectors=there)),
        workloads.claim("cache", memory("64Mi", where=on_node(numa_node))),
    ]
    uids = [claim["metadata"]["uid"] for claim in claims]
    db, cache = (workloads.pod(name, container(claims=[name])) for name in ("db", "cache"))
    web = workloads.pod("web")
    pods = [db.running(), cache.running(), web.running()]
    own = db.cpus()
    for pod in (cache, web):
        pod.wait_for_cpus(online - own)

    def assert_granted():
        assert len(own) == 1
        assert [pod.cpus() for pod in pods] == [own, online - own, online - own]
        assert (allowed_mems(node, cache.pid()), memory_limit(node, cache)) == (str(numa_node), 64 * MIB)

    assert_granted()
    assert all(files_naming(node, [uid]) for uid in uids)
    pids = [pod.pid() for pod in pods]

    with sampling(node, pods) as samples:
        agent.ensure()
        # The new agent has then been through its hooks, and has read the cgroups back.
        late = workloads.pod("late").running()
        for name in ("db", "cache"):
            wait_for(f"{name} to be Ready", lambda n=name: is_ready(cluster, f"{workloads.claims}/{n}"), 60)

    assert old_image != running_image(agent) == chart.import_image(cluster)
    crd = cluster.api.get(PATCHES_CRD)
    assert (crd["metadata"]["uid"], crd["spec"]["versions"]) == (
        old_crd["metadata"]["uid"],
        versions_in(CHART),
    )
    assert len(samples) > 10
    assert set(samples) == {samples[0]}
    assert [(pod.pid(), pod.status()["restartCount"]) for pod in pods] == [(pid, 0) for pid in pids]
    assert late.first_cpus() == online - own

    # The kubelet does not prepare again: these containers present the release's tokens.
    node.run(["kill", "-KILL", *map(str, pids[:2])])
    assert [pod.running(restarts=1).first_cpus() for pod in (db, cache)] == [own, online - own]
    assert_granted()

    db.delete()
    cache.delete()
    wait_for("the old grants' files to go", lambda: not files_naming(node, uids))
    assert agent.booked() == []
    web.wait_for_cpus(online)

    named = {"apiVersion": "v1alpha1", "cpuConfig": {"cpuset": str(own)}}
    workloads.claim("next", request(1, selectors=there), parameters=named)
    assert workloads.pod("next", container(claims=["next"])).running().first_cpus() == own
