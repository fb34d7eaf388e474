"""The CPUs that pods may use change: by the admin's cpuset, by hotplug, and by the agent's flags."""

import json
import subprocess
import sys

import pytest

from lab.waiting import wait_for
from pinfold.model.cpuset import CpuSet
from testing.events import event_saying
from testing.workloads import request

cpus = CpuSet.parse
pytestmark = pytest.mark.deployment


def node_event(cluster, node, text):
    return event_saying(cluster.api, "/api/v1", node.name, text, timeout=60)


def offered_ids(agent):
    return {one["name"]: one["attributes"]["dra.cpu/cpuID"]["int"] for one in agent.devices()}


def topology(node):
    return json.loads(node.run([*node.pinfold, "topology", "--host-root", "/", "-o", "json"]))


@pytest.mark.needs(node="native", cpus=2)
@pytest.mark.lengthy
def test_pods_start_within_a_narrowed_cgroup_and_get_more_once_it_is_widened(
    cluster, node, agent, workloads, online
):
    is_v1 = "cpuset" in node.run(["ls", "/sys/fs/cgroup"]).split()
    kubepods = "/sys/fs/cgroup" + "/cpuset" * is_v1 + "/kubepods"

    def set_all(allowed, *order):
        """Version 1 keeps each cpuset within its parent's."""
        for directory in node.run(["find", kubepods, *order, "-type", "d"]).split() if is_v1 else [kubepods]:
            node.run(["sh", "-c", f"echo {allowed} > {directory}/cpuset.cpus"], check=False)

    last = CpuSet.of([max(online)])
    agent.stop()
    set_all(last, "-depth")
    try:
        agent.ensure()
        assert agent.devices() == []
        web = workloads.pod("web").running()
        assert web.first_cpus() == last
        assert (topology(node)["shared"], topology(node)["barred"]) == (str(last), str(online - last))
        node_event(cluster, node, f"CPUs {online - last} are outside")

        node.write(f"{kubepods}/cpuset.cpus", str(online))
        db = workloads.pinned("db").running()
        assert len(db.first_cpus()) == 1
        web.wait_for_cpus(online - db.cpus())
    finally:
        set_all(online)


@pytest.mark.needs(node="native", cpus=2)
def test_a_held_cpu_that_becomes_reserved_stays_exclusive_and_is_reported(cluster, agent, workloads, online):
    agent.ensure()
    db, web = workloads.pinned("db"), workloads.pod("web")
    held = db.running().cpus()
    agent.ensure(f"--reserved-cpus={held}")
    told = event_saying(cluster.api, workloads.core, "db", f"CPUs {held} are reserved", timeout=30)
    assert f"CPU {online.lowest} is kept for containers without a claim" in told
    doctor = [sys.executable, "-m", "pinfold", "doctor"]
    done = subprocess.run(doctor, env=cluster.kubectl_env, capture_output=True, text=True, timeout=60)
    assert f"CPUs {held} are reserved" in done.stdout
    assert (db.cpus(), web.running().cpus()) == (held, online - held)

    later = workloads.unraised("later", request(len(online) - 1))
    db.delete()
    assert later.running().first_cpus() == online - held


@pytest.mark.emulated
@pytest.mark.lengthy
@pytest.mark.needs(node="vm", cpus=8)
def test_the_offer_follows_the_pods_cgroup_and_anothers_partition(node, agent, workloads):
    is_systemd, other = node.cgroup_driver == "systemd", "/sys/fs/cgroup/other"
    kubepods = "/sys/fs/cgroup/kubepods" + ".slice" * is_systemd

    def allow(allowed):
        if is_systemd:  # It would put its own value back.
            node.run(["systemctl", "set-property", "--runtime", "kubepods.slice", f"AllowedCPUs={allowed}"])
        node.write(f"{kubepods}/cpuset.cpus", allowed)

    allow("0-3")
    try:
        agent.ensure()
        assert node.read(f"{kubepods}/cpuset.cpus.effective").strip() == "0-3"
        wait_for("two CPUs on offer", lambda: agent.offered_count() == 2, timeout=20)
        db, web = workloads.pinned("db", request(2)), workloads.pod("web")
        assert (db.running().first_cpus(), topology(node)["offered"]) == (cpus("2-3"), "2-3")
        web.running().wait_for_cpus(cpus("0-1"))

        # One level down, since a partition must not overlap what its siblings list.
        node.write(f"{other}/cpuset.cpus.exclusive", "6-7")
        node.write(f"{other}/cgroup.subtree_control", "+cpuset")
        for file, value in (("cpus", "6-7"), ("cpus.exclusive", "6-7"), ("cpus.partition", "isolated")):
            node.write(f"{other}/part/cpuset.{file}", value)
        allow("0-7")
        assert node.read(f"{other}/part/cpuset.cpus.partition").strip() == "isolated"
        wait_for("four CPUs on offer", lambda: agent.offered_count() == 4)
        web.wait_for_cpus(cpus("0-1,4-5"))
    finally:
        node.run(["rmdir", f"{other}/part", other], check=False)
        allow("0-7")


@pytest.mark.emulated
@pytest.mark.lengthy
@pytest.mark.needs(node="vm", cpus=8)
def test_cpus_that_come_online_are_used_and_rename_no_device(cluster, node, agent, workloads, online):
    agent.stop()
    try:
        for cpu in (4, 5):
            node.set_cpu_online(cpu, False)
        agent.ensure("--cpu-device-mode=individual")
        wait_for("four devices", lambda: len(agent.devices()) == 4)
        first = offered_ids(agent)
        web = workloads.pod("web").running()
    finally:
        for cpu in (4, 5):
            node.set_cpu_online(cpu, True)
    wait_for("six devices", lambda: len(agent.devices()) == 6, timeout=20)
    assert first.items() < offered_ids(agent).items()
    web.wait_for_cpus(online)
    node_event(cluster, node, "pods can now use CPUs")
    fifth = {"cel": {"expression": 'device.attributes["dra.cpu"].cpuID == 5'}}
    assert workloads.pinned("db", request(None, selectors=[fifth])).running().first_cpus() == cpus("5")
