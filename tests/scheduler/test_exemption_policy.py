"""Who may give a pod the annotation that exempts it from required NRI plugins. No controller runs."""

import json
import subprocess
import uuid

import pytest
from ruamel.yaml import YAML

from lab.api import ApiError
from lab.helm import CHART, RELEASE
from lab.programs import packaging
from lab.waiting import wait_for
from pinfold.runtime_setup.rules.validator import ANNOTATION
from tests.e2e.identities import kubelet_client

RELEASES = ("1.34", "1.36")
pytestmark = pytest.mark.deployment

OWN = "pinfold-system"
EXEMPT = {ANNOTATION: "true"}
RESERVED = f"the annotation {ANNOTATION} is reserved"


def pods(namespace):
    return f"/api/v1/namespaces/{namespace}/pods"


def pod(annotations, **spec):
    spec |= {"containers": [{"name": "app", "image": "localhost/never-run"}], "schedulerName": "none"}
    return {"metadata": {"name": "trial", "annotations": annotations}, "spec": spec}


def refusal(call, path, body):
    try:
        call(f"{path}?dryRun=All", body)
    except ApiError as error:
        return error.message
    return ""


def new_namespace(api, name=None):
    name = name or f"exempt-{uuid.uuid4().hex[:8]}"
    api.create("/api/v1/namespaces", {"metadata": {"name": name}})
    wait_for("its account", lambda: api.find(f"/api/v1/namespaces/{name}/serviceaccounts/default"))
    return name


@pytest.fixture(scope="module")
def tenant(api):
    """A namespace with the pod `older`, which had the annotation before the policy came."""
    name = new_namespace(api)
    api.create(pods(name), pod(EXEMPT) | {"metadata": {"name": "older", "annotations": EXEMPT}})
    api.create(pods(name), pod({}) | {"metadata": {"name": "plain"}})
    yield name
    api.delete(pods(name))


@pytest.fixture(scope="module", autouse=True)
def _policy(control_plane, api, tenant):
    only = "--show-only=templates/exemption-policy.yaml"
    command = [
        packaging.helm(),
        "template",
        RELEASE,
        CHART,
        "--kube-version=1.34.2",
        f"--namespace={OWN}",
        only,
    ]
    text = subprocess.check_output(command, env=control_plane.kubectl_env, text=True)
    items = json.dumps({"apiVersion": "v1", "kind": "List", "items": list(YAML(typ="safe").load_all(text))})
    control_plane.kubectl("create", "--filename=-", stdin=items)
    wait_for("the policy to hold", lambda: RESERVED in refusal(api.create, pods(tenant), pod(EXEMPT)))
    yield
    control_plane.kubectl("delete", "--filename=-", stdin=items)


def test_other_annotations_pass(api, tenant):
    for annotations in (None, {"a": "b"}, {f"{ANNOTATION}-not": "true"}):
        assert refusal(api.create, pods(tenant), pod(annotations)) == ""


@pytest.mark.parametrize("value", ["true", "1", "T"])
def test_no_pod_gets_it_at_creation_or_later(api, tenant, value):
    assert RESERVED in refusal(api.create, pods(tenant), pod({ANNOTATION: value}))
    patch = {"metadata": {"annotations": {ANNOTATION: value}}}
    assert RESERVED in refusal(api.patch, f"{pods(tenant)}/plain", patch)


@pytest.mark.parametrize("scope", ["/pod", "/container.app"])
def test_the_server_itself_refuses_the_scoped_spellings(api, scope):
    """A key has one slash at most. Should that change, the policy's own clause for them needs a test."""
    assert "Invalid value" in refusal(api.create, pods("kube-system"), pod({ANNOTATION + scope: "true"}))


def test_a_pod_that_has_it_can_be_updated_and_lose_it_but_not_change_it(api, tenant):
    def patch(annotations):
        return refusal(api.patch, f"{pods(tenant)}/older", {"metadata": {"annotations": annotations}})

    assert patch({"a": "b"}) == patch({ANNOTATION: None}) == ""
    assert RESERVED in patch({ANNOTATION: "1"})


def test_pods_of_the_system_and_of_pinfold_pass(api):
    for namespace in ("kube-system", new_namespace(api, OWN)):
        assert refusal(api.create, pods(namespace), pod(EXEMPT)) == ""


def test_a_static_pods_mirror_passes_only_from_its_kubelet(control_plane, api, tenant):
    node = api.get(f"/api/v1/nodes/{control_plane.node.name}")["metadata"]
    mirror = pod(EXEMPT | {"kubernetes.io/config.mirror": "hash"}, nodeName=node["name"])
    owner = {"apiVersion": "v1", "kind": "Node", "name": node["name"], "uid": node["uid"], "controller": True}
    mirror["metadata"]["ownerReferences"] = [owner]
    with kubelet_client(control_plane) as kubelet:
        assert refusal(kubelet.create, pods(tenant), mirror) == ""
    assert RESERVED in refusal(api.create, pods(tenant), mirror)


def test_the_command_in_the_refusal_admits_that_account_alone(control_plane, api):
    namespace = new_namespace(api)
    api.create(f"/api/v1/namespaces/{namespace}/serviceaccounts", {"metadata": {"name": "cni"}})
    cni = pod(EXEMPT, serviceAccountName="cni")
    control_plane.kubectl(*refusal(api.create, pods(namespace), cni).partition("run: kubectl")[2].split())
    wait_for("the role to hold", lambda: refusal(api.create, pods(namespace), cni) == "")
    assert RESERVED in refusal(api.create, pods(namespace), pod(EXEMPT))
