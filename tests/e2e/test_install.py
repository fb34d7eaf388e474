"""The chart and the plain manifests, on a real node, under the agent's real rights."""

import re
import uuid

import pytest

from lab import chart
from lab.api import ApiError
from lab.helm import MANIFESTS, NAMESPACE
from lab.node_config import CONTAINERD_CONFIG
from lab.restarter import containerd_restarter
from lab.waiting import wait_for
from testing.workloads import DRA, Workloads
from tests.e2e.identities import a_slice, agent_client, client

SLICES = f"{DRA}/resourceslices"
EVENTS = "/api/v1/namespaces/default/events"
STARTUP = {"key": "pinfold.dev/not-ready", "effect": "NoSchedule"}
OTHER = {"key": "example.com/other", "effect": "PreferNoSchedule"}
pytestmark = [pytest.mark.deployment, pytest.mark.needs(node="native")]


@pytest.fixture(scope="module", autouse=True)
def _node_without_pinfold(agent):
    agent.stop()
    yield
    agent.stop()


@pytest.fixture
def pods(cluster, node):
    """Unlike `workloads`, it leaves the pods' end to the DaemonSet's agent."""
    workloads = Workloads(cluster, node)
    yield workloads
    workloads.clear()


def assert_pins(pods, online):
    bystander = pods.pod("web").running()
    pinned = pods.pinned("db").running()
    assert len(pinned.first_cpus()) == 1
    bystander.wait_for_cpus(online - pinned.cpus())
    return pinned, bystander


def test_the_plain_manifests_pin_a_pod(cluster, node, online):
    chart.uninstall(cluster)
    image = chart.import_image(cluster)
    text = re.sub(r"localhost/pinfold:[\w.]+", image, MANIFESTS.read_text())
    assert set(re.findall(r'image: "?([^"\s]+)', text)) == {image}
    cluster.kubectl("apply", "--filename=-", stdin=text)
    pods = Workloads(cluster, node)
    try:
        chart.wait_ready(cluster)
        assert_pins(pods, online)
    finally:
        pods.clear()
        cluster.kubectl("delete", "--filename=-", stdin=text)
        chart.wait_gone(cluster)


@pytest.fixture
def restart_command(cluster, node):
    """Of a containerd that runs with NRI and CDI off."""
    chart.uninstall(cluster)
    node.configure_containerd(nri=False, cdi=False)
    node.restart("containerd")
    with containerd_restarter(node) as command:
        yield command
    node.configure_containerd()
    node.restart("containerd")


def test_helm_turns_nri_on_and_a_second_rollout_restarts_nothing(
    cluster, node, restart_command, pods, online
):
    without_nri = node.daemons["containerd"]
    values = {"setupRuntime": {"restartCommand": restart_command}}
    chart.install(cluster, values)
    with_nri, first = node.daemons["containerd"], chart.agent_pod(cluster)
    assert not without_nri.running
    assert first.status("setup-runtime")["restartCount"] == 0
    running = assert_pins(pods, online)
    before = [(pod.pid(), pod.cpus()) for pod in running]
    config = node.read(CONTAINERD_CONFIG)

    chart.install(cluster, {**values, "logLevel": 4})

    assert chart.agent_pod(cluster).name != first.name
    assert with_nri.running
    assert node.read(CONTAINERD_CONFIG) == config
    assert [(pod.pid(), pod.cpus()) for pod in running] == before


def test_the_agent_lifts_a_quota_with_no_capability_and_sees_no_secrets(cluster, node, pods):
    chart.run_with(cluster)
    agent = chart.agent_pod(cluster)
    assert re.search(r"CapEff:\s+0+\n", node.read(f"/proc/{agent.pid()}/status"))
    visible = node.run(["ls", f"/proc/{agent.pid()}/root/var/lib/kubelet"]).split()
    assert visible == [
        "cpu_manager_state",
        "dra_manager_state",
        "memory_manager_state",
        "plugins",
        "plugins_registry",
        "pod-resources",
    ]
    node.run(["mkdir", "-p", "/var/lib/kubelet/plugins/kubernetes.io/csi"])
    plugins = node.run(["ls", f"/proc/{agent.pid()}/root/var/lib/kubelet/plugins"]).split()
    assert plugins == ["dra.cache", "dra.cpu", "dra.memory"]
    # The pod's own quota is beyond NRI's reach: only a write to the host's cgroup lifts it.
    parent = pods.pinned("db", limit="1").running().pod_cgroup("cpu")
    quota = ["cat", f"{parent}/cpu.max", f"{parent}/cpu.cfs_quota_us"]
    wait_for("the pod's quota to go", lambda: node.run(quota, check=False).split()[0] in ("max", "-1"))


def test_a_node_pool_has_its_own_settings(cluster, node):
    pool = {"labelValues": [node.name], "config": {"cpuDeviceMode": "individual"}}
    chart.install(cluster, {"nodePools": {"label": "kubernetes.io/hostname", "pools": {"a": pool}}})
    assert chart.agent_pod(cluster).get()["metadata"]["labels"]["pinfold.dev/pool"] == "a"
    slices = cluster.api.get(f"{SLICES}?fieldSelector=spec.driver=dra.cpu,spec.nodeName={node.name}")["items"]
    devices = [device for one in slices for device in one["spec"]["devices"]]
    assert devices
    assert all(re.fullmatch(r"cpudev\d{3}", device["name"]) for device in devices)


@pytest.fixture
def node_path(cluster, node):
    path = f"/api/v1/nodes/{node.name}"
    yield path
    cluster.api.patch(path, {"spec": {"taints": None}})


def test_the_startup_taint_goes_and_others_stay(cluster, node_path):
    chart.stop_agents(cluster)
    cluster.api.patch(node_path, {"spec": {"taints": [OTHER, STARTUP]}})
    chart.install(cluster, {"startupTaint": STARTUP["key"]})
    wait_for("the taint to go", lambda: cluster.api.get(node_path)["spec"]["taints"] == [OTHER])


def refused(why):
    return pytest.raises(ApiError, match=f"403 .*pinfold-own-node.*{why}")


@pytest.fixture(scope="class")
def as_agent(cluster, node):
    chart.install(cluster, {"startupTaint": STARTUP["key"]})
    with agent_client(cluster) as api:
        yield api


class TestAdmissionPolicy:
    def test_slices_of_its_own_node_and_driver_only(self, node, as_agent):
        assert as_agent.create(f"{SLICES}?dryRun=All", a_slice(node.name))["spec"]["nodeName"] == node.name
        everywhere = a_slice(node.name)
        everywhere["spec"] |= {"nodeName": None, "allNodes": True}
        for foreign in (
            a_slice("elsewhere"),
            a_slice(node.name, pool="elsewhere"),
            a_slice(node.name, driver="gpu.example.com"),
            everywhere,
        ):
            with refused("only Pinfold's ResourceSlices"):
                as_agent.create(SLICES, foreign)

    def test_another_nodes_slice_can_be_neither_changed_nor_deleted(self, cluster, as_agent):
        theirs = cluster.api.create(SLICES, a_slice("elsewhere"))
        try:
            theirs["spec"]["pool"]["generation"] = 2
            with refused("only Pinfold's ResourceSlices"):
                as_agent.replace(f"{SLICES}/trial", theirs)
            with refused("only Pinfold's ResourceSlices"):
                as_agent.delete(f"{SLICES}/trial")
        finally:
            cluster.api.delete(f"{SLICES}/trial")

    def test_nothing_on_its_node_but_the_startup_taint(self, cluster, as_agent, node_path):
        cluster.api.patch(node_path, {"spec": {"taints": [OTHER, STARTUP]}})
        removal = {"taints": [OTHER]}
        for patch in (
            {"spec": {"taints": [STARTUP]}},
            {"spec": {"taints": None}},
            {"spec": {"taints": [OTHER, {**STARTUP, "effect": "NoExecute"}]}},
            {"spec": {**removal, "unschedulable": True}},
            {"spec": removal, "metadata": {"labels": {"example.com/trusted": "yes"}}},
            {"spec": removal, "metadata": {"finalizers": ["example.com/stay"]}},
            {"spec": removal, "metadata": {"annotations": None}},
        ):
            with refused("only remove the start-up taint"):
                as_agent.patch(node_path, patch)
        assert as_agent.patch(node_path, {"spec": removal})["spec"]["taints"] == [OTHER]

    def test_not_the_startup_taint_of_another_node(self, cluster, as_agent):
        path = "/api/v1/nodes/elsewhere"
        cluster.api.create(
            "/api/v1/nodes", {"metadata": {"name": "elsewhere"}, "spec": {"taints": [STARTUP]}}
        )
        try:
            with refused("only remove the start-up taint"):
                as_agent.patch(path, [{"op": "remove", "path": "/spec/taints/0"}])
        finally:
            cluster.api.delete(path)

    def test_events_from_its_own_node_only(self, node, as_agent):
        def event(host):
            return {
                "metadata": {"name": uuid.uuid4().hex},
                "involvedObject": {"kind": "Node", "name": node.name},
                "source": {"component": "pinfold", "host": host},
                "reportingComponent": "pinfold",
                "reportingInstance": host,
            }

        assert as_agent.create(EVENTS, event(node.name))["source"]["host"] == node.name
        with refused("may report events only"):
            as_agent.create(EVENTS, event("elsewhere"))

    @pytest.mark.usefixtures("as_agent")
    def test_a_token_without_a_node_writes_nothing(self, cluster, node):
        token = cluster.kubectl("create", "token", "pinfold", f"--namespace={NAMESPACE}").strip()
        with client(cluster, token) as api, refused("names no node"):
            api.create(SLICES, a_slice(node.name))
