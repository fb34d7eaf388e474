"""What the chart gives the controller for other drivers' slices."""

import pytest
from ruamel.yaml import YAML

from lab.errors import CommandError
from lab.helm import CHART, RELEASE, helm
from tests.chart.test_chart import objects

NAME = "pinfold-foreign-drivers"
LISTED = {"foreignDrivers": ["gpu.example.com", "nic.example.com"]}


def everything(**values):
    return helm("template", RELEASE, CHART, "--kube-version=1.34.2", values=values)


# `helm upgrade --reuse-values` from a release without the key brings none.
@pytest.mark.parametrize("values", [{}, {"patches": None}])
def test_by_default_the_controller_has_no_right_and_no_webhook_for_slices(values):
    text = everything(**values)
    assert not [word for word in ("foreign", "slices.pinfold.dev", "restore-slices") if f" {word}" in text]
    assert NAME not in text
    rendered = [one for one in YAML(typ="safe").load_all(text) if one and one["kind"] == "ClusterRole"]
    writers = {
        one["metadata"]["name"]
        for one in rendered
        for rule in one["rules"]
        if "resourceslices" in rule.get("resources", ()) and set(rule["verbs"]) - {"get", "list", "watch"}
    }
    assert writers == {"pinfold"}


def test_a_list_brings_a_webhook_that_may_fail_even_if_no_other_is_on():
    rendered = objects(patches=LISTED, admission={"uncoveredClaims": "ignore"})
    hooks = {
        one["name"]: one for one in rendered["MutatingWebhookConfiguration", "pinfold-admission"]["webhooks"]
    }
    assert hooks["slices.pinfold.dev"]["failurePolicy"] == "Ignore"
    assert rendered["ConfigMap", NAME]["data"] == {"drivers": "gpu.example.com nic.example.com"}
    [container] = rendered["Deployment", "pinfold-controller"]["spec"]["template"]["spec"]["containers"]
    assert f"--foreign-drivers-from={NAME}" in container["args"]


def test_retiring_empties_the_list_and_an_uninstall_restores_after_the_agents_have_retired():
    found = [one for one in YAML(typ="safe").load_all(everything(patches=LISTED, retire=True)) if one]
    named = {(one["kind"], one["metadata"]["name"]): one for one in found}
    assert named["ConfigMap", NAME]["data"] == {"drivers": ""}
    retire, restore = (
        named["Job", f"pinfold-{one}"]["metadata"]["annotations"] for one in ("retire", "restore")
    )
    assert restore["helm.sh/hook"] == "pre-delete"
    assert int(retire["helm.sh/hook-weight"]) < int(restore["helm.sh/hook-weight"])


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"patches": {"foreignDrivers": ["dra.cpu"]}}, "patches anyway"),
        ({"patches": {"foreignDrivers": ["a.com, b.com"]}}, "foreignDrivers"),
        ({"patches": {"foreignDrivers": "gpu.example.com"}}, "foreignDrivers"),
        ({"patches": LISTED, "controller": {"enabled": False}}, "needs the controller"),
    ],
)
def test_a_list_that_cannot_work_is_refused(values, cause):
    with pytest.raises(CommandError, match=cause):
        objects(**values)
