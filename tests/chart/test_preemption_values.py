"""What the chart gives the controller for preemption."""

import json

import pytest
from cel_expr_python import cel

from pinfold.preemption.rules.holds import new_hold
from pinfold.preemption.rules.pods import CLAIMANT, ORDINARY, REQUIRED
from testing.contention import CPU, ZONE, Scene, ask, attracted, repelling, term
from testing.deciding import decision, preemptor_in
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
    assert not [kind for kind, name in objects(**{section: {"enabled": False}}) if name == "pinfold-claimant"]


def test_its_rights_only_read_and_are_the_controllers_alone():
    rendered = objects()
    rules = rendered["ClusterRole", "pinfold-preemption"]["rules"]
    assert {verb for rule in rules for verb in rule["verbs"]} == {"get", "list", "watch"}
    subjects = rendered["ClusterRoleBinding", "pinfold-preemption"]["subjects"]
    assert [one["name"] for one in subjects] == ["pinfold-controller"]


def hold_true(tests, **values):
    """Of a policy's conditions or validations."""
    config = cel.NewEnvConfigFromYaml(json.dumps({"extensions": [{"name": "optional"}]}))
    environment = cel.NewEnv(config=config, variables=dict.fromkeys(values, cel.Type.DYN))
    results = [environment.compile(one["expression"]).eval(data=values) for one in tests]
    assert results
    assert all(one.type() == cel.Type.BOOL for one in results), [one.value() for one in results]
    return all(one.value() for one in results)


def test_only_the_controller_can_label_a_waiting_pod_so_that_it_passes_a_hold():
    policy = objects()["ValidatingAdmissionPolicy", "pinfold-claimant"]["spec"]

    def may(before, after, user="tenant", **spec):
        old, new = (
            {"metadata": {"labels": {CLAIMANT: one}} if one else {}, "spec": spec} for one in (before, after)
        )
        values = {"oldObject": old, "object": new, "request": {"userInfo": {"username": user}}}
        return not hold_true(policy["matchConditions"], **values) or hold_true(
            policy["validations"], **values
        )

    assert may("true", "true")
    assert may("paused-until-1", ORDINARY)
    assert may("true", None, nodeName="a")
    assert may("true", "ticket", "system:serviceaccount:kube-system:pinfold-controller")
    assert not any(may(*pair) for pair in (("true", None), ("true", "ticket"), (None, "ticket")))


def test_only_a_hold_has_an_affinity_and_it_repels_from_one_node():
    rendered, scene = objects(), Scene()
    policy = rendered["ValidatingAdmissionPolicy", "pinfold-placeholder"]["spec"]
    tests = [one for one in policy["validations"] if "no affinity" in one["message"]]
    scene.node("a")
    scene.running("low", "a", 0, {"cpu0": 8})
    scene.waiting("high", 100, ask(CPU, 4))
    template, cluster = rendered["PodTemplate", "pinfold-placeholder"], scene.cluster()
    template["metadata"]["uid"] = "template"
    hold = new_hold(template, preemptor_in(cluster, "high"), decision(scene).plan, cluster)

    def may(role="hold", **fields):
        spec = {name: value for name, value in (hold["spec"] | fields).items() if value is not None}
        pod = {"metadata": {"labels": {"pinfold.dev/placeholder": role}}, "spec": spec}
        return hold_true(tests, variables={"after": pod})

    assert may()
    assert may("cpu", affinity=None)
    assert not may("cpu")
    assert not may(activeDeadlineSeconds=None)
    preferred = {"podAntiAffinity": {REQUIRED.replace("required", "preferred"): []}}
    for affinity in (repelling(term(), term(ZONE)), attracted(term()), preferred):
        assert not may(affinity=affinity)
