"""The hook of an uninstall. That of the CRD is rendered only against a cluster."""

from ruamel.yaml import YAML

from lab.helm import CHART, RELEASE, helm, plain_manifests


def hooks(**values):
    text = helm("template", RELEASE, CHART, "--kube-version=1.34.2", values=values)
    found = (one for one in YAML(typ="safe").load_all(text) if one)
    return {one["kind"]: one for one in found if "helm.sh/hook" in one["metadata"].get("annotations", {})}


def test_it_may_change_only_the_agents_daemon_sets_and_only_while_it_runs():
    rendered = hooks(nodePools={"label": "l", "pools": {"metal": {"labelValues": ["a"]}}})
    names = ["pinfold", "pinfold-metal"]
    assert rendered["Job"]["spec"]["template"]["spec"]["containers"][0]["args"][-2:] == names
    rules = rendered["Role"]["rules"] + rendered["ClusterRole"]["rules"]
    assert [rule for rule in rules if rule["verbs"] != ["list"]] == [
        {
            "apiGroups": ["apps"],
            "resources": ["daemonsets"],
            "resourceNames": names,
            "verbs": ["get", "update"],
        }
    ]
    for one in rendered.values():
        annotations = one["metadata"]["annotations"]
        assert annotations["helm.sh/hook"] == "pre-delete"
        assert "hook-succeeded" in annotations["helm.sh/hook-delete-policy"]


def test_it_runs_where_the_controller_does_or_else_with_the_agents():
    def placement(is_enabled):
        controller = {"enabled": is_enabled, "nodeSelector": {"for": "controller"}}
        job = hooks(controller=controller, nodeSelector={"for": "agents"})["Job"]
        spec = job["spec"]["template"]["spec"]
        return spec["nodeSelector"]["for"], spec["hostNetwork"]

    assert [placement(True), placement(False)] == [("controller", False), ("agents", True)]


def test_it_preempts_no_workload_and_does_not_wait_for_ever():
    job = hooks(controller={"resources": {"limits": {"memory": "1Gi"}}})["Job"]["spec"]
    [container] = job["template"]["spec"]["containers"]
    assert container["resources"] == {"requests": {"cpu": "0", "memory": "0"}, "limits": {"memory": "1Gi"}}
    assert job["activeDeadlineSeconds"] == 600


def test_the_plain_manifests_have_none():
    assert "helm.sh/hook" not in plain_manifests()
