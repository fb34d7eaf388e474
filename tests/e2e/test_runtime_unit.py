"""setup-runtime with a containerd that systemd runs."""

import pytest

from lab.errors import CommandError
from lab.node_config import CONTAINERD_CONFIG
from testing.workloads import Workloads

pytestmark = [pytest.mark.emulated, pytest.mark.lengthy, pytest.mark.needs(node="vm")]

DROP_IN = "/run/systemd/system/containerd.service.d/test.conf"
ATTEMPT = "/var/lib/pinfold/runtime/attempt.json"


def shown(node, unit, name):
    return node.run(["systemctl", "show", f"--property={name}", "--value", unit]).strip()


def set_unit(node, *lines):
    node.write(DROP_IN, "\n".join([*lines, ""]))
    node.run(["systemctl", "daemon-reload"])


@pytest.fixture(scope="module")
def bystander(cluster, node, agent):
    """A pod that runs before Pinfold comes, on a containerd with NRI and CDI off."""
    if node.cgroup_driver != "systemd":
        pytest.skip("needs a node with systemd")
    agent.stop()
    node.configure_containerd(nri=False, cdi=False)
    node.restart("containerd")
    pods = Workloads(cluster, node)
    yield pods.pod("web").running()
    if "disable = true" in node.read(CONTAINERD_CONFIG):
        node.configure_containerd()
        node.restart("containerd")
    pods.clear()


@pytest.fixture
def unharmed(node, bystander):
    """Checks that a failed run has left the file, the pod and a working containerd."""
    before = node.read(CONTAINERD_CONFIG), bystander.pid()
    yield
    set_unit(node)
    node.run(["rm", "-f", ATTEMPT])
    assert (node.read(CONTAINERD_CONFIG), bystander.pid()) == before
    assert shown(node, "containerd", "ActiveState") == "active"
    assert bystander.cpus()


@pytest.mark.usefixtures("unharmed")
def test_a_unit_whose_restart_would_kill_the_shims_is_left_alone(node):
    running = node.daemons["containerd"]
    set_unit(node, "[Service]", "KillMode=mixed")
    with pytest.raises(CommandError, match=r"containerd\.service has\s+KillMode=mixed"):
        node.run([*node.pinfold, "setup-runtime"])
    assert running.running


@pytest.mark.usefixtures("unharmed")
def test_a_change_that_containerd_does_not_survive_is_rolled_back_past_the_start_limit(node):
    running = node.daemons["containerd"]
    set_unit(
        node,
        *("[Unit]", "StartLimitIntervalSec=600", "StartLimitBurst=1"),
        *("[Service]", "Restart=always", f"ExecStartPre=grep -q 'disable = true' {CONTAINERD_CONFIG}"),
    )
    with pytest.raises(CommandError, match=r"change\s+is\s+rolled\s+back"):
        node.run([*node.pinfold, "setup-runtime"], timeout=300)
    assert not running.running


def test_the_charts_defaults_restart_the_unit_and_pods_outlive_that(
    node, agent, bystander, workloads, online
):
    without_nri, kubelet, pid = node.daemons["containerd"], node.daemons["kubelet"], bystander.pid()

    agent.ensure()

    assert "Restarting containerd: systemctl restart containerd.service" in agent.pod.log("setup-runtime")
    assert agent.pod.status("setup-runtime")["restartCount"] == 0
    with_nri = node.daemons["containerd"]
    assert (without_nri.running, with_nri.running, kubelet.running) == (False, True, True)
    assert shown(node, "containerd", "MainPID") == str(with_nri.pid)
    db = workloads.pinned("db").running()
    assert len(db.first_cpus()) == 1
    bystander.wait_for_cpus(online - db.cpus())
    assert (bystander.pid(), bystander.status()["restartCount"]) == (pid, 0)
