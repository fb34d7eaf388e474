"""The pods of examples/ and of `pinfold claim` cover their claims with no help from admission."""

import json

import pytest
from ruamel.yaml import YAML

from lab.isolation.workspace import CHECKOUT
from pinfold.admission.rules.holdings import holdings
from pinfold.admission.rules.pinning import pin
from pinfold.admission.rules.pods import pod_of, pod_request
from pinfold.admission.rules.raising import lack
from pinfold.cli.cluster.claim import covering
from pinfold.cli.main import run
from pinfold.diagnose.rules.compose import Order, Shape
from pinfold.model.claim import SHARING_ANNOTATION
from pinfold.model.cpuset import CpuSet
from testing.catalogs import INDIVIDUAL, PARTITIONED, catalog, node
from tests.unit.admission.test_raising import MIB, PAGES, growing, with_pages

EXAMPLES = CHECKOUT / "examples"
WITH_PODS = sorted(
    str(path.relative_to(EXAMPLES).with_suffix(""))
    for path in EXAMPLES.rglob("*.yaml")
    if "containers:" in path.read_text()
)
# What each says that it needs, where that is not the default.
NODES = {
    "individual": lambda: node(**INDIVIDUAL),
    "admin/fw-upgrade": lambda: node(**INDIVIDUAL),
    "features/extended-resource": lambda: node(**INDIVIDUAL),
    "partitioned": lambda: node(**PARTITIONED),
    "features/node-allocatable": lambda: node(node_allocatable=True),
    "memory/on-demand": growing,
    "quiet/pod": lambda: node(quiet=True, reserved=CpuSet.of([0])),
}
SURE_OF_NOTHING = {
    "admin/fw-upgrade",
    "rdt/pod",
    "features/admin-access",
    "features/node-allocatable",
    "features/prioritized-pages",
}


def read(name):
    return list(YAML(typ="safe").load_all((EXAMPLES / f"{name}.yaml").read_text()))


def pods_and_holdings(objects, slices):
    def specs(kind):
        return {one["metadata"]["name"]: one["spec"] for one in objects if one["kind"] == kind}

    classes = specs("DeviceClass") | {"dra.cpu-single": {"extendedResourceName": "pinfold.dev/cpu"}}
    known = catalog(slices, classes=classes)
    for item in (one for one in objects if one["kind"] in ("Pod", "Job", "Deployment")):
        item, templates = (
            pod_of(item),
            {key: one["spec"] for key, one in specs("ResourceClaimTemplate").items()},
        )
        if "resourceClaims" not in item["spec"]:
            pinned = pin(item, {"pinfold.dev/cpus": "auto"}, {}, known)
            item, templates = pinned.pod, pinned.templates
        claims = {
            one["name"]: templates.get(one.get("resourceClaimTemplateName"))
            or specs("ResourceClaim")[one["resourceClaimName"]]
            for one in item["spec"].get("resourceClaims", ())
        }
        yield item["spec"], holdings(item["spec"], claims, known)


@pytest.mark.parametrize("name", WITH_PODS)
def test_an_example_requests_what_it_claims(name):
    objects = read(name) + (read("tutorial/claim") if name.startswith("tutorial/") else [])
    found = list(pods_and_holdings(objects, NODES.get(name, node)()))
    assert any(held for _, held in found) != (name in SURE_OF_NOTHING)
    if any(one["kind"] == "PodGroup" or SHARING_ANNOTATION in str(one["metadata"]) for one in objects):
        [shared] = {one for _, held in found for one in held}
        assert sum(pod_request(spec, shared.resource) for spec, _ in found) == shared.amount
    else:
        assert [one for spec, held in found for one in held if lack(spec, held, one.resource)] == []


@pytest.mark.parametrize(
    ("flags", "requests", "limits"),
    [
        ("--cpus=3 --memory=100M", {"cpu": "3", "memory": "96Mi"}, None),
        ("--cpus=1 --hugepages=3Mi", {"cpu": "1", PAGES: "4Mi"}, {PAGES: "4Mi"}),
        ("--hugepages=2Mi", {"memory": "0", PAGES: "2Mi"}, {PAGES: "2Mi"}),
    ],
)
def test_the_command_writes_a_pod_that_requests_what_it_claims(capsys, flags, requests, limits):
    assert run(["claim", "--offline", "--image=app", "-o", "json", *flags.split()]) == 0
    [(spec, held)] = pods_and_holdings(json.loads(capsys.readouterr().out)["items"], node())
    resources = spec["containers"][0]["resources"]
    assert (resources["requests"], resources.get("limits")) == (requests, limits)
    assert {lack(spec, held, one.resource) for one in held} == {0}


def test_the_command_goes_by_the_clusters_devices():
    def amounts(slices, shape=Shape()):  # noqa: B008
        return covering(Order(cpus=3, memory=MIB, hugepages=4 * MIB), shape, slices)

    assert amounts(node(whole_cores_only=True)) == {"cpu": 4, "memory": MIB, PAGES: 4 * MIB}
    assert amounts(node(**PARTITIONED), Shape(cpu_class="dra.cpu-core", unit=2))["cpu"] == 4
    assert amounts(growing()) == {"cpu": 3, "memory": 5 * MIB}
    assert amounts(with_pages("dra.memory/allocatable", value=False)) == {"cpu": 3, "memory": MIB}
    assert amounts(node(node_allocatable=True)) == {}
