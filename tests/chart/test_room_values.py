"""What the chart gives the controller for making room."""

import pytest

from pinfold.lifecycle.rules.daemon_set import restored, retired
from tests.chart.test_admission_values import webhooks
from tests.chart.test_chart import objects

MARK = "ConfigMap", "pinfold-no-controller"


def test_the_webhook_sees_the_pods_that_roll_and_no_others():
    rendered = objects()
    hook = webhooks(rendered)["room.pinfold.dev"]
    assert hook["namespaceSelector"] == {"matchLabels": {"kubernetes.io/metadata.name": "kube-system"}}
    [components] = hook["objectSelector"]["matchExpressions"]
    templates = {key: one.get("spec", one).get("template") for key, one in rendered.items()}
    seen = {
        key
        for key, template in templates.items()
        if template
        and hook["objectSelector"]["matchLabels"].items() <= template["metadata"]["labels"].items()
        and template["metadata"]["labels"][components["key"]] in components["values"]
    }
    assert seen == {key for key in rendered if key[0] in ("DaemonSet", "Deployment")}


def test_an_outgoing_controller_can_read_that_none_will_follow():
    rendered = objects()
    assert MARK not in rendered
    assert MARK in objects(controller={"enabled": False})
    rules = rendered["Role", "pinfold-controller"]["rules"]
    assert [one["resourceNames"] for one in rules if one["resources"] == ["configmaps"]] == [[MARK[1]]]


def test_the_controller_needs_no_agent_to_start_and_lift_an_agents_gate():
    pod = objects()["Deployment", "pinfold-controller"]["spec"]["template"]
    assert pod["metadata"]["annotations"] == {"pinfold.dev/tolerate-missing-plugins": "true"}


@pytest.mark.parametrize("values", [{"controller": {"enabled": False}}, {"retire": True}])
def test_no_pod_waits_for_a_controller_that_may_not_come(values):
    specs = [
        one["spec"]["template"]["spec"] for key, one in objects(**values).items() if key[0] == "DaemonSet"
    ]
    assert specs
    assert not any("topologySpreadConstraints" in spec for spec in specs)


def test_an_uninstall_waits_for_no_controller_and_calling_it_off_gives_the_hold_back():
    agents = objects()["DaemonSet", "pinfold"]
    assert "topologySpreadConstraints" in agents["spec"]["template"]["spec"]
    assert "topologySpreadConstraints" not in retired(agents)["spec"]["template"]["spec"]
    assert restored(retired(agents))["spec"] == agents["spec"]
