"""Pinfold takes a node over from dra-driver-cpu, with pods running."""

import json
import sys
from contextlib import contextmanager

import pytest

from lab import chart
from lab.agent import AGENT_PORT
from lab.isolation.workspace import CHECKOUT
from lab.waiting import wait_for
from pinfold.model.cpuset import CpuSet

# The stand-in for the old driver runs from the checkout.
pytestmark = [pytest.mark.deployment, pytest.mark.needs(node="native", gate="DRAConsumableCapacity")]

RBAC = "rbac.authorization.k8s.io"
THEIR_RIGHTS = [
    ("", ["nodes"], ["get"]),
    ("", ["pods"], ["get", "list", "watch"]),
    ("resource.k8s.io", ["resourceslices"], ["list", "watch", "create", "update", "delete"]),
    ("resource.k8s.io", ["resourceclaims", "deviceclasses"], ["get"]),
]
THEIR_PORT = 8080  # The default of their flag, and so of ours.
THEIR_MOUNTS = [
    "/var/lib/kubelet/plugins",
    "/var/lib/kubelet/plugins_registry",
    "/var/run/nri",
    "/var/run/cdi",
]


def their_manifests(image, node):
    """Their rights, mounts and arguments, with another image."""
    named = {"metadata": {"name": "dracpu", "namespace": "kube-system"}}
    container = {
        "name": "dracpu",
        "image": image,
        "args": ["/dracpu", "--v=4", "-expose-pcie-roots=false", "--hostname-override", node.name],
        "volumeMounts": [{"name": f"v{n}", "mountPath": path} for n, path in enumerate(THEIR_MOUNTS)],
    }
    pod = {
        "hostNetwork": True,
        "serviceAccountName": "dracpu",
        "containers": [container],
        "volumes": [{"name": f"v{n}", "hostPath": {"path": path}} for n, path in enumerate(THEIR_MOUNTS)],
    }
    labels = {"app": "dracpu"}
    rules = [
        {"apiGroups": [group], "resources": kinds, "verbs": verbs} for group, kinds, verbs in THEIR_RIGHTS
    ]
    binding = {
        "roleRef": {"apiGroup": RBAC, "kind": "ClusterRole", "name": "dracpu"},
        "subjects": [{"kind": "ServiceAccount", **named["metadata"]}],
    }
    spec = {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}}
    items = [
        {"apiVersion": "v1", "kind": "ServiceAccount", **named},
        {"apiVersion": f"{RBAC}/v1", "kind": "ClusterRole", **named, "rules": rules},
        {"apiVersion": f"{RBAC}/v1", "kind": "ClusterRoleBinding", **named, **binding},
        {"apiVersion": "apps/v1", "kind": "DaemonSet", **named, "spec": spec},
    ]
    return json.dumps({"apiVersion": "v1", "kind": "List", "items": items})


@contextmanager
def by_chart(cluster, node, agent, old):
    """Installed beside the old driver, the agent waits for it to go."""
    chart.run_with(cluster, wait=False)
    wait_for("the agent to wait", lambda: "dra-driver-cpu serves this node" in agent.pod.log(), timeout=90)
    old.kill()
    yield AGENT_PORT


@contextmanager
def by_image(cluster, node, agent, old):
    old.kill()
    manifests = their_manifests(chart.import_image(cluster), node)
    cluster.kubectl("apply", "--filename=-", stdin=manifests)
    try:
        yield THEIR_PORT
        log = cluster.kubectl("logs", "--namespace=kube-system", "daemonset/dracpu")
        assert log.count("cgroup checks and pod quota lifting are off") == 1
    finally:
        cluster.kubectl("delete", "--filename=-", "--cascade=foreground", stdin=manifests)


@pytest.mark.parametrize(
    ("layout", "on_cpu_0", "swap"),
    [
        pytest.param("0.1", False, by_chart, marks=pytest.mark.lengthy),
        ("0.2", True, by_chart),
        ("metadata", False, by_image),
    ],
)
def test_running_pods_keep_their_cpus(cluster, node, agent, workloads, online, layout, on_cpu_0, swap):
    agent.ensure()
    slices = {one["metadata"]["uid"] for one in agent.slices()}
    agent.stop()
    own = CpuSet.of([0 if on_cpu_0 else max(online)])
    argv = [sys.executable, "-m", "testing.old_driver", layout, node.name, str(own)]
    old = node.spawn("old-driver", argv, {"PYTHONPATH": str(CHECKOUT)})
    try:
        old.wait_ready(lambda: "connected" in old.log() and "registered" in old.log())
        web, db = workloads.pod("web"), workloads.pinned("db")
        before = [(pod.running().pid(), pod.cpus()) for pod in (web, db)]
        assert [cpus for _, cpus in before] == [online - own, own]

        with swap(cluster, node, agent, old) as port:
            wait_for("the agent to be ready", lambda: node.http_get(port, "/readyz")[0] == 200, timeout=120)
            assert [(pod.pid(), pod.cpus()) for pod in (web, db)] == before
            assert {one["metadata"]["uid"] for one in agent.slices()} == slices

            node.run(["kill", "-9", str(db.pid())])
            assert db.running(restarts=1).first_cpus() == own
            db.delete()
            assert agent.booked() == []
            assert len(workloads.pinned("next").running().cpus()) == 1
            workloads.delete_pods()
    finally:
        if old.running:
            old.kill()
        agent.ensure()
