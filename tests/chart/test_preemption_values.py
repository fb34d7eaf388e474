"""What the chart gives the controller for preemption."""

import pytest

from tests.chart.test_chart import objects


def parts(**values):
    rendered = objects(**values)
    deployment = rendered.get(("Deployment", "pinfold-controller"))
    args = deployment["spec"]["template"]["spec"]["containers"][0]["args"] if deployment else ()
    return {kind for kind, name in rendered if name == "pinfold-preemption"}, "--preemption" in args


# `helm upgrade --reuse-values` from a release without the key brings none.
@pytest.mark.parametrize("values", [{}, {"preemption": None}])
def test_it_is_on_by_default(values):
    policy = "ValidatingAdmissionPolicy"
    assert parts(**values) == ({"ClusterRole", "ClusterRoleBinding", policy, f"{policy}Binding"}, True)


@pytest.mark.parametrize("section", ["preemption", "controller"])
def test_nothing_is_left_of_it_when_it_is_off(section):
    assert parts(**{section: {"enabled": False}}) == (set(), False)


def test_its_rights_only_read_and_are_the_controllers_alone():
    rendered = objects()
    rules = rendered["ClusterRole", "pinfold-preemption"]["rules"]
    assert {verb for rule in rules for verb in rule["verbs"]} == {"get", "list", "watch"}
    subjects = rendered["ClusterRoleBinding", "pinfold-preemption"]["subjects"]
    assert [one["name"] for one in subjects] == ["pinfold-controller"]
