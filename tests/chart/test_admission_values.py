"""What each part of admission adds to an install."""

import pytest

from lab.errors import CommandError
from tests.chart.test_chart import objects


def webhooks(rendered):
    return {hook["name"]: hook for one in rendered.values() for hook in one.get("webhooks", ())}


@pytest.mark.parametrize(
    ("admission", "policies"),
    [
        ({}, {}),
        ({"pinPods": True}, {"annotated.pin": "Fail", "guaranteed.pin": "Fail"}),
        ({"uncoveredClaims": "deny"}, {"cover": "Ignore"}),
        (
            {"claimQuotas": True},
            {"claims.quota": "Fail", "other-claims.quota": "Ignore", "pods.quota": "Ignore"},
        ),
    ],
)
def test_each_part_is_opt_in_and_spares_the_exempt_namespaces(admission, policies):
    rendered = objects(admission=admission | {"exemptNamespaces": ["infra"]})
    hooks = webhooks(rendered)
    assert {
        name.removesuffix(".pinfold.dev"): one["failurePolicy"] for name, one in hooks.items()
    } == policies
    for hook in hooks.values():
        [rule] = hook["namespaceSelector"]["matchExpressions"]
        assert (rule["operator"], rule["values"]) == ("NotIn", ["kube-system", "infra"])
    assert rendered["Deployment", "pinfold-controller"]["spec"]["replicas"] == (2 if admission else 1)
    assert (("CustomResourceDefinition", "claimquotas.pinfold.dev") in rendered) == (
        "claimQuotas" in admission
    )


@pytest.mark.parametrize(
    ("values", "complaint"),
    [
        ({"admission": {"pinPods": True}, "controller": {"enabled": False}}, "served by the controller"),
        ({"admission": {"pinPods": True, "port": 8081}}, "are the same"),
        ({"admission": {"uncoveredClaims": "block"}}, "uncoveredClaims"),
    ],
)
def test_bad_values_are_refused_by_name(values, complaint):
    with pytest.raises(CommandError, match=complaint):
        objects(**values)
