"""Quiet CPUs beside the real systemd and irqbalance, under the chart."""

import json
import re
import subprocess
import sys

import pytest

from lab import chart
from lab.agent import AGENT_PORT
from lab.helm import RELEASE, helm
from lab.vm.system import PYTHON
from lab.waiting import wait_for
from pinfold.model.cpuset import CpuSet
from testing.events import event_saying
from testing.workloads import DRA, request
from tests.quiet.rig import quiet_pod, ready_data

pytestmark = [pytest.mark.emulated, pytest.mark.lengthy]

WORKQUEUES = "/sys/devices/virtual/workqueue/cpumask"
TELL_IRQBALANCE = """import socket, sys
line = socket.socket(socket.AF_UNIX)
line.connect(f"/run/irqbalance/irqbalance{sys.argv[1]}.sock")
line.sendall(sys.argv[2].encode())
print(line.makefile().read())"""


def disturbance(guest, pod, shared):
    found = guest.run("trace", pod.cgroup("cpuset"), ",".join(map(str, pod.cpus())), shared.cgroup("cpuset"))
    print(pod.name, json.dumps(found))
    return found


def counters(node, name):
    pattern = rf'^pinfold_claim_(\w+)_total{{claim="{name}".*}} (\S+)$'
    text = node.http_get(AGENT_PORT, "/metrics")[1]
    return {measure: float(value) for measure, value in re.findall(pattern, text, re.MULTILINE)}


def test_under_a_host_load_nothing_movable_runs_on_quiet_cpus(lab, guest, workloads):
    shared, irqs = workloads.pod("shared").running(), guest.nic()[1]
    for irq in irqs:  # Where the first claim comes.
        lab.node.write(f"/proc/irq/{irq}/smp_affinity_list", "2")
    before = guest.settings()
    plain = workloads.pinned("plain", request(2)).running()
    guest.wait_until("pause containers to leave", lambda: [n for n in guest.on(plain.cpus()) if "pause" in n])
    pinned = disturbance(guest, plain, shared)
    assert pinned["host processes"]
    assert max(pinned["interrupts"].get(irq, 0) for irq in irqs) > 1
    assert any(name.startswith("kernel thread") for name in guest.on(plain.cpus()))
    plain.delete()

    db = quiet_pod(workloads, "db", maxWakeLatency="0us").running()
    cpus, data = db.cpus(), ready_data(workloads, "db")
    assert 2 in cpus
    guest.wait_until_off(cpus)
    quiet = disturbance(guest, db, shared)
    assert (quiet.get("host processes"), quiet.get("unbound kernel threads")) == (None, None)
    assert all(count <= 1 for irq, count in quiet["interrupts"].items() if f"irq {irq}" in before)
    assert quiet["switches"] * 5 <= pinned["switches"]

    assert (data["quiet"], data["disturbedBy"].split(",")[:2]) == ("true", ["tick", "rcu"])
    assert data["bootArguments"].startswith("nohz_full=1-5 rcu_nocbs=1-5")
    doctor = [sys.executable, "-m", "pinfold", "doctor"]
    said = subprocess.run(doctor, env=lab.kubectl_env, capture_output=True, text=True, timeout=120).stdout
    assert f"the scheduler's tick interrupts CPUs {cpus}" in " ".join(said.split())
    found = wait_for("the claim's metrics", lambda: counters(lab.node, "db"), timeout=30)
    assert found.keys() == {"run_queue_wait_seconds", "involuntary_switches", "device_interrupts"}
    assert found["run_queue_wait_seconds"] > 0
    assert not counters(lab.node, "plain")
    latency = f"/sys/devices/system/cpu/cpu{cpus.lowest}/power/pm_qos_resume_latency_us"
    assert lab.node.read(latency) == "n/a\n"

    db.delete()
    guest.wait_until_as(before)
    assert lab.node.read(latency) == "0\n"


def test_drift_is_repaired_and_an_admins_change_outlasts_the_claim(lab, guest, workloads):
    node, before = lab.node, guest.settings()
    db = quiet_pod(workloads, "db").running()
    cpus = db.cpus()
    guest.start_service("new", "sleep 3000", "Slice=new.slice")
    node.run(["systemctl", "daemon-reload"])
    node.run(["systemctl", "set-property", "--runtime", "lab.service", "AllowedCPUs=0-5"])
    node.write(WORKQUEUES, "3d")
    node.write("/sys/class/net/eth0/threaded", "1")  # Starts kernel threads.
    helper = node.spawn("helper", ["sleep", "3000"])
    node.write("/sys/fs/cgroup/cgroup.procs", str(helper.pid))
    guest.wait_until_off(cpus)
    assert db.cpus() == cpus
    new = [name for name in guest.settings() if re.search(rf" napi/|^process {helper.pid} ", name)]
    assert len(new) > 1
    db.delete()
    everywhere = dict.fromkeys(new, CpuSet.parse("0-5"))
    guest.wait_until_as(before | everywhere | {"workqueues": CpuSet.parse("0,2-5")})
    helper.kill()
    node.write("/sys/class/net/eth0/threaded", "0")
    node.write(WORKQUEUES, "3f")


def test_a_wish_that_the_node_cannot_meet_fails_that_claim_and_leaves_nothing(lab, guest, workloads):
    before = guest.settings()
    assert "drop governor" in quiet_pod(workloads, "db", governor="performance").event("no cpufreq driver")
    guest.wait_until_as(before)


def test_irqbalance_keeps_the_admins_ban_and_ours_and_a_claim_keeps_its_nic(lab, guest, workloads):
    node = lab.node
    address, irqs = guest.nic()
    nic = {"name": "eth0", "attributes": {"resource.kubernetes.io/pciBusID": {"string": address}}}
    pool = {"name": node.name, "generation": 1, "resourceSliceCount": 1}
    spec = {"driver": "nic.example.com", "nodeName": node.name, "pool": pool, "devices": [nic]}
    driver = node.spawn("nic-driver", guest.command("nic_driver"))
    selector = {"cel": {"expression": 'device.driver == "nic.example.com"'}}
    lab.api.create(f"{DRA}/deviceclasses", {"metadata": {"name": "nic"}, "spec": {"selectors": [selector]}})
    lines = ("RuntimeDirectory=irqbalance", "Environment=IRQBALANCE_BANNED_CPULIST=1")
    pid = guest.start_service("balance", "/usr/sbin/irqbalance --foreground --interval=2", *lines)

    def tell(command):
        return node.run([PYTHON, "-c", TELL_IRQBALANCE, str(pid), command])

    def wait_for_ban(cpus, irqs=()):
        def is_banned():
            setup = tell("setup")
            assert CpuSet(int(setup.split()[-1].replace(",", ""), 16)) == cpus, setup
            assert sorted(re.findall(r"IRQ (\d+)", setup), key=int) == list(irqs), setup
            return True

        wait_for("irqbalance's ban", is_banned, timeout=60, interval=1)

    by_admin = CpuSet.parse("1")
    wait_for_ban(by_admin)
    wait_for("the driver to register", lambda: "registered" in driver.log(), timeout=60)
    lab.api.create(f"{DRA}/resourceslices", {"metadata": {"name": "nic"}, "spec": spec})
    db = quiet_pod(
        workloads, "db", request(None, "nic", deviceClassName="nic"), keepInterrupts=True
    ).running()
    cpus, kept = db.cpus(), [f"irq {irq}" for irq in irqs]
    wait_for_ban(by_admin | cpus, irqs)
    tell("settings cpus 1")
    tell("settings ban irqs NONE")
    guest.wait_until_off(cpus, but=kept)
    assert guest.pid_of("balance") == pid

    node.run(["systemctl", "restart", "balance"])
    pid = guest.pid_of("balance")
    wait_for_ban(by_admin | cpus, irqs)
    guest.wait_until("the NIC's interrupts to stay", lambda: [n for n in kept if guest.settings()[n] != cpus])
    guest.wait_until_off(cpus, but=kept)

    db.delete()
    wait_for_ban(by_admin)
    node.run(["systemctl", "stop", "balance"])
    driver.stop()


def test_it_cannot_be_turned_off_under_a_claim_and_an_uninstall_leaves_nothing(lab, guest, workloads):
    before = guest.settings()
    cpus = quiet_pod(workloads, "db").running().cpus()
    chart.install(lab, {"config": {"reservedCPUs": "0"}}, wait=False)
    event_saying(lab.api, "/api/v1/namespaces/default", lab.node.name, "quietCPUs is off", timeout=240)
    guest.wait_until_off(cpus)

    workloads.clear()
    helm("uninstall", RELEASE, kubeconfig=lab.kubeconfig)
    guest.wait_until_as(before)
    assert lab.node.run(["find", "/run/cdi/", "-name", "host-originals"]) == ""
