"""The chart's hooks: `helm upgrade` and `helm uninstall` need no other command."""

import copy
import json

import pytest

from lab import chart
from lab.errors import CommandError
from lab.helm import NAMESPACE, RELEASE, helm
from pinfold.cli.main import run
from testing.stub_api import PATCHES_CRD

pytestmark = pytest.mark.deployment

PATCHES = "/apis/pinfold.dev/v1alpha1/resourceslicepatches"
AGENTS = f"{chart.DAEMON_SETS}/{RELEASE}"


def hook_objects(cluster, kinds="serviceaccounts,roles,rolebindings,clusterroles,clusterrolebindings"):
    selector = "--selector=app.kubernetes.io/component=hook"
    return cluster.kubectl("get", kinds, selector, f"--namespace={NAMESPACE}", "--output=name").split()


def managers(item):
    return {entry["manager"] for entry in item["metadata"]["managedFields"]}


def test_an_upgrade_brings_the_crd_up_to_date_in_place_and_only_if_it_differs(cluster, agent):
    def last_upgrade_had_a_job():
        return "upgrade-crd" in helm("get", "hooks", RELEASE, kubeconfig=cluster.kubeconfig)

    agent.ensure()
    current = cluster.api.get(PATCHES_CRD)
    devices = {"filter": {"nodeName": "none"}, "attributes": {"example.com/tier": {"string": "gold"}}}
    patch = {"apiVersion": "pinfold.dev/v1alpha1", "kind": "ResourceSlicePatch", "spec": {"devices": devices}}
    uid = cluster.api.create(PATCHES, patch | {"metadata": {"name": "kept"}})["metadata"]["uid"]
    try:
        older = copy.deepcopy(current["spec"]["versions"])
        del older[0]["schema"]["openAPIV3Schema"]["properties"]["spec"]["properties"]["dryRun"]
        cluster.api.patch(PATCHES_CRD, {"spec": {"versions": older}})

        chart.run_with(cluster)
        upgraded = cluster.api.get(PATCHES_CRD)
        assert (upgraded["metadata"]["uid"], upgraded["spec"]) == (
            current["metadata"]["uid"],
            current["spec"],
        )
        assert cluster.api.get(f"{PATCHES}/kept")["metadata"]["uid"] == uid
        assert last_upgrade_had_a_job()
        assert hook_objects(cluster) == []

        chart.run_with(cluster)
        assert not last_upgrade_had_a_job()
    finally:
        cluster.api.delete(f"{PATCHES}/kept")


def test_a_retirement_that_runs_out_of_time_is_called_off(cluster, agent, capsys):
    agent.ensure()
    before = cluster.api.get(AGENTS)

    assert run(["retire", RELEASE, "--timeout=0.001", f"--kubeconfig={cluster.kubeconfig}"]) == 1

    assert "the agent has not retired" in capsys.readouterr().err
    after = cluster.api.get(AGENTS)
    assert after["metadata"]["generation"] > before["metadata"]["generation"]
    assert (after["spec"], managers(after)) == (before["spec"], managers(before))
    chart.wait_ready(cluster)
    agent.wait_until_serving()


def test_an_uninstall_is_refused_under_a_claim_and_later_leaves_a_clean_node(
    cluster, node, agent, workloads, online
):
    def helm_here(*args):
        return helm(*args, kubeconfig=cluster.kubeconfig)

    agent.ensure()
    web, db = workloads.pod("web"), workloads.pinned("db")
    own = db.running().cpus()
    web.running().wait_for_cpus(online - own)
    generation = cluster.api.get(AGENTS)["metadata"]["generation"]

    with pytest.raises(CommandError, match=f"1 pod.* still hold claims: {workloads.namespace}/db"):
        helm_here("uninstall", RELEASE, "--timeout=2m")

    assert cluster.api.get(AGENTS)["metadata"]["generation"] == generation
    assert (db.cpus(), web.cpus()) == (own, online - own)
    assert hook_objects(cluster) == []

    # As the refusal says. The upgrade gives the uninstall something to undo.
    db.delete()
    helm_here("rollback", RELEASE, str(json.loads(helm_here("history", RELEASE, "-o=json"))[-1]["revision"]))
    agent.ensure("--reserved-cpus=0")
    assert 0 not in web.cpus()

    try:
        helm_here("uninstall", RELEASE, "--timeout=4m")
        chart.wait_gone(cluster)
    finally:
        agent.stop()

    assert web.cpus() == online
    container_id = web.status()["containerID"].partition("://")[2]
    spec = json.loads(node.run(["ctr", "--namespace=k8s.io", "containers", "info", "--spec", container_id]))
    assert spec["linux"]["resources"]["cpu"]["cpus"] == str(online)
    assert hook_objects(cluster) == hook_objects(cluster, "jobs") == []
    folders = [
        "/var/run/cdi/",
        *(f"/var/lib/kubelet/plugins/dra.{one}" for one in ("cpu", "memory", "cache")),
    ]
    left = node.run(["find", *folders, "-type", "f"]).split()
    # These say nothing of claims or settings, and end with the boot.
    notes = ("agent.lock", "kubelet", "machine", "pod-cpus")
    assert set(left) <= {f"/var/run/cdi/.pinfold/{name}" for name in notes}
