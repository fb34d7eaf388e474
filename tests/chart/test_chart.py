"""What the chart renders, and what it refuses."""

import tomllib

import pytest
from ruamel.yaml import YAML

from lab.errors import CommandError
from lab.helm import CHART, MANIFESTS, helm, plain_manifests, render
from lab.isolation.workspace import CHECKOUT
from pinfold.config.programs import DeviceMode, GroupBy

load = YAML(typ="safe").load
POOLS = {
    "config": {"reservedCPUs": "0-1", "publishNodeAllocatableResourceMapping": True},
    "extraArgs": ["--v=3"],
    "nodePools": {
        "label": "example.com/pool",
        "pools": {
            "db": {
                "labelValues": ["big", "huge"],
                "config": {"groupBy": "socket", "publishNodeAllocatableResourceMapping": False},
            },
            "edge": {
                "labelValues": ["small"],
                "config": {"reservedCPUs": ""},
                "extraArgs": [],
                "setupRuntime": {"enabled": False},
            },
        },
    },
}


def objects(**values):
    found = [one for one in YAML(typ="safe").load_all(render(values)) if one]
    by_name = {(one["kind"], one["metadata"]["name"]): one for one in found}
    assert len(by_name) == len(found)
    return by_name


def template(rendered, name="pinfold"):
    return rendered["DaemonSet", name]["spec"]["template"]


def pod(**values):
    return template(objects(**values))["spec"]


def config(rendered, name="pinfold"):
    return load(rendered["ConfigMap", name]["data"]["config.yaml"])


def rights(**values):
    rules = objects(**values)["ClusterRole", "pinfold"]["rules"]
    return {resource: set(rule["verbs"]) for rule in rules for resource in rule["resources"]}


def test_the_plain_manifests_are_current():
    assert MANIFESTS.read_text() == plain_manifests(), "run `make manifests`"


def test_the_chart_has_the_version_of_the_package():
    version = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]["version"]
    described = load(CHART / "Chart.yaml")
    assert (described["version"], described["appVersion"]) == (version, version)


def test_helm_finds_no_fault():
    values = {**POOLS, "podMonitor": {"create": True}, "startupTaint": "example.com/new"}
    assert "0 chart(s) failed" in helm("lint", "--strict", "--kube-version=1.34.2", CHART, values=values)


def test_the_schema_offers_every_mode_and_grouping():
    keys = load(CHART / "values.schema.json")["definitions"]["config"]["properties"]
    assert set(keys["cpuDeviceMode"]["enum"]) == set(DeviceMode)
    assert set(keys["groupBy"]["enum"]) == set(GroupBy)


def test_rights_follow_the_features():
    least = {
        "nodes": {"get", "list", "watch"},
        "nodes/configz": {"get"},
        "resourceslices": {"list", "watch", "create", "update", "delete"},
        "resourceclaims": {"get"},
        "resourceclaims/status": {"patch", "update"},
        "resourceclaims/driver": {"associated-node:patch", "associated-node:update"},
        "events": {"create"},
        "tokenreviews": {"create"},
        "subjectaccessreviews": {"create"},
    }
    assert rights() == rights(takeover=True) == least
    assert rights(startupTaint="new") == {**least, "nodes": {"get", "list", "watch", "patch"}}


def test_only_a_takeover_mounts_the_kubelets_dra_checkpoint():
    def paths(**values):
        return {volume["hostPath"]["path"] for volume in pod(**values)["volumes"]}

    assert paths() - paths(takeover=False) == {"/var/lib/kubelet/dra_manager_state"}
    assert "/var/lib/kubelet/pod-resources" in paths(takeover=False)


def test_only_the_init_container_is_privileged_or_sees_the_host():
    assert pod()["initContainers"][0]["securityContext"]["privileged"]
    spec = pod(setupRuntime={"enabled": False})
    assert not {"hostPID", "initContainers"} & spec.keys()
    assert "/" not in [volume["hostPath"]["path"] for volume in spec["volumes"]]
    assert spec["containers"] == pod()["containers"]
    context = spec["containers"][0]["securityContext"]
    assert context["capabilities"] == {"drop": ["ALL"]}
    assert context["readOnlyRootFilesystem"]
    assert "privileged" not in context


def test_host_paths_keep_their_names_under_another_kubelet_root():
    spec = pod(kubeletRootDir="/data/k 8s/")
    paths = {volume["name"]: volume["hostPath"]["path"] for volume in spec["volumes"]}
    (agent,) = spec["containers"]
    assert all(paths[mount["name"]] == mount["mountPath"] for mount in agent["volumeMounts"])
    assert paths["dra-cpu"] == "/data/k 8s/plugins/dra.cpu"
    assert "--kubelet-root-dir=/data/k 8s" in agent["args"]


def test_a_changed_config_rolls_the_pods():
    one, other = objects(config={"reservedCPUs": 0}), objects(config={"reservedCPUs": "1"})
    assert config(one) == {"reservedCPUs": "0"}
    assert template(one)["metadata"]["annotations"] != template(other)["metadata"]["annotations"]


@pytest.mark.parametrize("name", ["pinfold", "pinfold-standby"])
@pytest.mark.parametrize("nodes", [1, 7, "70%"])
def test_a_new_pod_fits_beside_the_old_one_which_stays_until_then(name, nodes):
    spec = objects(maxUnavailable=nodes)["DaemonSet", name]["spec"]
    assert spec["updateStrategy"]["rollingUpdate"] == {"maxSurge": nodes, "maxUnavailable": 0}
    [container] = spec["template"]["spec"]["containers"]
    assert "ports" not in container
    started = container["startupProbe"]["exec"]["command"][-1].split()[-1]
    assert f"--started-file={started}" in container.get("args", container.get("command"))


def test_the_standby_runs_where_an_agent_can_and_has_no_token():
    chosen = {"nodeSelector": {"a": "b"}, "tolerations": [], "startupTaint": "example.com/new"}
    rendered = objects(**chosen)
    agent, standby = (
        rendered["DaemonSet", name]["spec"]["template"]["spec"] for name in ("pinfold", "pinfold-standby")
    )
    for key in ("nodeSelector", "tolerations", "priorityClassName"):
        assert standby[key] == agent[key]
    assert standby["tolerations"] == [{"key": "example.com/new", "operator": "Exists"}]
    assert standby["automountServiceAccountToken"] is False


def test_no_standby_runs_where_cpus_are_left_to_the_kubelet():
    assert ("DaemonSet", "pinfold-standby") not in objects(config={"rdtOnly": True})


def test_a_pool_may_have_the_name_standby():
    rendered = objects(nodePools={"label": "a", "pools": {"standby": {"labelValues": ["b"]}}})
    names = sorted(name for kind, name in rendered if kind == "DaemonSet")
    assert names == ["pinfold", "pinfold-standby", "pinfold-standby-plugin"]


def test_retiring_stops_requiring_the_plugin_and_its_pod_can_still_start():
    required = {"setupRuntime": {"requirePlugin": True}}
    assert "--require-plugin" in pod(**required)["initContainers"][0]["args"]
    retiring = template(objects(**required, retire=True))
    assert "--require-plugin" not in retiring["spec"]["initContainers"][0]["args"]
    assert "--retire" in retiring["spec"]["containers"][0]["args"]
    for one in (retiring, template(objects())):
        assert one["metadata"]["annotations"]["pinfold.dev/tolerate-missing-plugins"] == "true"


def test_the_agent_tolerates_its_startup_taint():
    assert pod(startupTaint="a.b/new", tolerations=[])["tolerations"] == [
        {"key": "a.b/new", "operator": "Exists"}
    ]


def test_each_node_is_in_exactly_one_pool():
    rendered = objects(**POOLS)

    def pools_of(value):
        for name in ("pinfold", "pinfold-db", "pinfold-edge"):
            affinity = template(rendered, name)["spec"]["affinity"]["nodeAffinity"]
            (term,) = affinity["requiredDuringSchedulingIgnoredDuringExecution"]["nodeSelectorTerms"]
            (rule,) = term["matchExpressions"]
            if (value in rule["values"]) == {"In": True, "NotIn": False}[rule["operator"]]:
                yield name

    assert [list(pools_of(value)) for value in ("big", "huge", "small", "other", None)] == [
        *(["pinfold-db"], ["pinfold-db"], ["pinfold-edge"], ["pinfold"], ["pinfold"])
    ]


def test_a_pool_inherits_what_it_does_not_set_and_may_set_empty_values():
    rendered = objects(**POOLS)
    assert config(rendered) == POOLS["config"]
    assert config(rendered, "pinfold-db") == {
        "reservedCPUs": "0-1",
        **POOLS["nodePools"]["pools"]["db"]["config"],
    }
    assert config(rendered, "pinfold-edge") == {**POOLS["config"], "reservedCPUs": ""}
    db, edge = (template(rendered, name)["spec"] for name in ("pinfold-db", "pinfold-edge"))
    assert ["--v=3" in spec["containers"][0]["args"] for spec in (db, edge)] == [True, False]
    assert ["initContainers" in spec for spec in (db, edge)] == [True, False]


def test_optional_objects():
    off = {"create": False}
    least = objects(deviceClass=off, admissionPolicy=off, flowSchema=off, controller={"enabled": False})
    kinds = {kind for kind, _ in least.keys() - {("ConfigMap", "pinfold-no-controller")}}
    assert kinds == {"ServiceAccount", "ClusterRole", "ClusterRoleBinding", "Role", "DaemonSet"}
    rendered = objects(podMonitor={"create": True}, podLabels={"app.kubernetes.io/name": "mine", "a": "b"})
    selected = rendered["PodMonitor", "pinfold"]["spec"]["selector"]["matchLabels"]
    assert {**selected, "a": "b"}.items() <= template(rendered)["metadata"]["labels"].items()


@pytest.mark.parametrize(
    ("values", "complaint"),
    [
        ({"reservedCPUs": "0"}, "reservedCPUs"),
        ({"config": {"reservedCpus": "0"}}, "reservedCpus"),
        ({"config": {"reservedCPUs": "0..3"}}, "reservedCPUs"),
        ({"config": {"groupBy": "numa"}}, "groupBy"),
        ({"kubeletRootDir": "kubelet"}, "kubeletRootDir"),
        ({"startupTaint": "new=true:NoSchedule"}, "startupTaint"),
        ({"maxUnavailable": 0}, "maxUnavailable"),
        ({"setupRuntime": {"enabled": False, "requirePlugin": True}}, "needs setupRuntime.enabled"),
        ({"nodePools": {"pools": {"a": {"labelValues": ["x"]}}}}, "needs nodePools.label"),
        ({"nodePools": {"label": "l", "pools": {"a": {}}}}, "labelValues"),
        ({"nodePools": {"label": "l", "pools": {"default": {"labelValues": ["x"]}}}}, "another name"),
        (
            {
                "nodePools": {
                    "label": "l",
                    "pools": {"a": {"labelValues": ["x"]}, "b": {"labelValues": ["x"]}},
                }
            },
            "l=x is in both a and b",
        ),
    ],
)
def test_bad_values_are_refused_by_name(values, complaint):
    with pytest.raises(CommandError, match=complaint):
        render(values)
