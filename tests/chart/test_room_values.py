"""What the chart gives the controller for making room."""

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
