"""What each part of admission adds to an install."""

import pytest

from lab.errors import CommandError
from lab.helm import CHART, RELEASE, helm
from tests.chart.test_chart import POOLS, objects

RAISING = {"raise": "Ignore", "resize": "Ignore"}
CLAIM_CHECKS = {"parameters": "Ignore", "guards": "Ignore"}


def webhooks(rendered):
    return {hook["name"]: hook for one in rendered.values() for hook in one.get("webhooks", ())}


@pytest.mark.parametrize(
    ("admission", "policies"),
    [
        ({}, RAISING),
        ({"pinPods": True}, {"annotated.pin": "Fail", "guaranteed.pin": "Fail"} | RAISING),
        ({"uncoveredClaims": "deny"}, {"cover": "Ignore"}),
        (
            {"claimQuotas": True},
            {
                "claims.quota": "Fail",
                "other-claims.quota": "Ignore",
                "pods.quota": "Ignore",
                "allocations.quota": "Fail",
            }
            | RAISING,
        ),
    ],
)
def test_each_part_has_its_webhooks_and_spares_the_exempt_namespaces(admission, policies):
    rendered = objects(admission=admission | {"exemptNamespaces": ["infra"]})
    hooks = webhooks(rendered)
    assert hooks.pop("room.pinfold.dev")["failurePolicy"] == "Ignore"
    assert {
        name.removesuffix(".pinfold.dev"): one["failurePolicy"] for name, one in hooks.items()
    } == policies | CLAIM_CHECKS
    for hook in hooks.values():
        [rule] = hook["namespaceSelector"]["matchExpressions"]
        assert (rule["operator"], rule["values"]) == ("NotIn", ["kube-system", "infra"])
    assert rendered["Deployment", "pinfold-controller"]["spec"]["replicas"] == (2 if admission else 1)
    assert (("CustomResourceDefinition", "claimquotas.pinfold.dev") in rendered) == (
        "claimQuotas" in admission
    )


@pytest.mark.parametrize(
    ("values", "has_api", "policies"),
    [
        ({}, True, 3),
        ({}, False, 0),
        ({"controller": {"enabled": False}}, True, 3),
        ({"admission": {"uncoveredClaims": "warn"}}, True, 0),
        ({"extraArgs": ["--publish-node-allocatable-resource-mapping"]}, True, 0),
        (POOLS, True, 0),
    ],
)
def test_the_server_raises_where_it_can_unless_a_pool_may_have_the_mapping(values, has_api, policies):
    flags = ["--api-versions=admissionregistration.k8s.io/v1/MutatingAdmissionPolicy"] if has_api else []
    text = helm("template", RELEASE, CHART, "--kube-version=1.36.2", *flags, values=values)
    assert text.count("kind: MutatingAdmissionPolicy\nmetadata:\n  name: pinfold-raise") == policies


def test_a_network_policy_opens_the_webhooks_to_the_callers_only():
    key = "NetworkPolicy", "pinfold-admission"
    assert key not in objects(admission={"pinPods": True})
    rendered = objects(admission={"pinPods": True, "callerCIDRs": ["192.0.2.0/28"]})
    policy, controller = rendered[key]["spec"], rendered["Deployment", "pinfold-controller"]["spec"]
    assert policy["podSelector"] == controller["selector"]
    assert policy["ingress"] == [
        {"ports": [{"port": 10473}]},
        {"ports": [{"port": 9443}], "from": [{"ipBlock": {"cidr": "192.0.2.0/28"}}]},
    ]


def test_the_controller_may_evict_any_pod_and_rewrite_its_webhooks_and_reads_no_other_secret():
    rendered = objects(admission={"pinPods": True, "claimQuotas": True})
    rights = {
        (resource, verb, *rule.get("resourceNames", ()))
        for one in rendered.values()
        if any(subject["name"] == "pinfold-controller" for subject in one.get("subjects", ()))
        for rule in rendered[one["roleRef"]["kind"], one["roleRef"]["name"]]["rules"]
        for resource in rule["resources"]
        for verb in rule["verbs"]
    }
    assert {
        ("pods/eviction", "create"),
        ("devicetaintrules", "create"),
        ("resourceclaims", "update"),
        ("mutatingwebhookconfigurations", "update", "pinfold-admission"),
    } <= rights
    assert {one[2:] for one in rights if one[0] == "secrets"} == {("pinfold-admission",)}


@pytest.mark.parametrize(
    ("values", "complaint"),
    [
        ({"admission": {"pinPods": True}, "controller": {"enabled": False}}, "served by the controller"),
        ({"admission": {"pinPods": True, "port": 10473}}, "are the same"),
        ({"admission": {"uncoveredClaims": "block"}}, "uncoveredClaims"),
        ({"admission": {"pinPods": True, "clientName": "api"}}, "go together"),
        ({"admission": {"pinPods": True, "clientName": "api", "clientCA": "ca.pem"}}, "clientCA"),
        ({"admission": {"pinPods": True, "callerCIDRs": ["192.0.2.1"]}}, "callerCIDRs"),
        (
            {"admission": {"pinPods": True, "callerCIDRs": ["::1/128"]}, "controller": {"hostNetwork": True}},
            "no NetworkPolicy holds",
        ),
    ],
)
def test_bad_values_are_refused_by_name(values, complaint):
    with pytest.raises(CommandError, match=complaint):
        objects(**values)
