"""What docs/reference/security.md says of each role, tried with that role's own credentials."""

import re
import uuid
from contextlib import closing
from http.client import HTTPConnection

import msgspec
import pytest

from lab.agent import AGENT_PORT
from lab.api import ApiError
from lab.waiting import wait_for
from pinfold.kube.client import Client
from pinfold.kube.credentials import load_credentials
from pinfold.resources.cpu.rules.delivery import CDI_KIND
from pinfold.slices.plan import slice_name
from testing.workloads import DRA, SHOW_CPUS, STAY, Workloads, allowed_cpus, container, request
from tests.e2e.identities import a_slice, agent_client, client, kubelet_client, may, owner_client

pytestmark = [pytest.mark.deployment, pytest.mark.needs(node="native")]

TRY_SLICE = f"{DRA}/resourceslices?dryRun=All"
CLAIMS = "resourceclaims.resource.k8s.io"
WRITES = ("create", "update", "patch", "delete")
ADMIN_ACCESS = "resource.kubernetes.io/admin-access"


@pytest.fixture(scope="module")
def tenant(cluster, node, agent):
    agent.ensure()
    tenant = Workloads(cluster, node)
    cluster.api.patch(tenant.core, {"metadata": {"labels": {ADMIN_ACCESS: None}}})
    yield tenant
    tenant.clear()


@pytest.fixture(scope="module")
def owner(cluster, tenant):
    with owner_client(cluster, tenant.namespace) as api:
        wait_for("the role to hold", lambda: may(api, "create", "pods", tenant.namespace))
        yield api


@pytest.fixture(scope="module")
def as_agent(cluster, tenant):
    with agent_client(cluster) as api:
        yield api


@pytest.fixture(scope="module")
def as_kubelet(cluster, tenant):
    with kubelet_client(cluster) as api:
        wait_for(
            "the policy to hold", lambda: refusal(api.create, TRY_SLICE, a_slice(cluster.node.name, "b"))
        )
        yield api


@pytest.fixture(scope="module")
def holder(tenant, owner):
    """A pod with a whole device, whose author had only the namespace's rights."""
    owner.create(tenant.claims, a_claim("whole", request(None)))
    return tenant.pod("holder", container(claims=["whole"])).running()


def a_claim(name, *requests):
    return {"metadata": {"name": name}, "spec": {"devices": {"requests": list(requests)}}}


def refusal(call, *arguments):
    """The server's reason, or nothing if it agreed."""
    try:
        call(*arguments)
    except ApiError as error:
        return error.message
    return ""


def test_a_pod_that_takes_a_whole_device_is_made_to_request_it(agent, holder):
    cpus = agent.devices()[0]["attributes"]["dra.cpu/numCPUs"]["int"]
    assert holder.get()["spec"]["containers"][0]["resources"]["requests"] == {"cpu": str(cpus)}
    assert len(holder.cpus()) == cpus


def test_neither_affinity_nor_a_cdi_annotation_reaches_claimed_cpus(cluster, tenant, owner, holder, online):
    uid = cluster.api.get(f"{tenant.claims}/whole")["metadata"]["uid"]
    script = f"taskset {online.mask:x} {SHOW_CPUS}; echo grants=$(env | grep -c {uid}); {STAY}"
    metadata = {"name": "neighbour", "annotations": {"cdi.k8s.io/cpus": f"{CDI_KIND}=claim-{uid}-0"}}
    spec = {"containers": [container(script=script)], "terminationGracePeriodSeconds": 1}
    owner.create(f"{tenant.core}/pods", {"metadata": metadata, "spec": spec})
    path = f"{tenant.core}/pods/neighbour"
    wait_for("it to run", lambda: owner.get(path)["status"]["phase"] == "Running")
    log = wait_for("its log", lambda: "grants=" in (text := owner.text(f"{path}/log")) and text)
    assert allowed_cpus(log) == [online - holder.cpus()] * 2
    assert "grants=0" in log


def test_a_pod_on_the_nodes_network_reads_the_metrics_and_not_the_nodes_pages(cluster, tenant, holder):
    pages = " ".join(f"http://127.0.0.1:{AGENT_PORT}/{page}" for page in ("node", "node/sysfs", "metrics"))
    script = f"for page in {pages}; do wget -qO- $page; done; echo fetched; {STAY}"
    reader = tenant.pod("reader", container(script=script), hostNetwork=True).running()
    log = wait_for("the pages", lambda: "fetched" in (text := reader.log()) and text)
    uid = cluster.api.get(f"{tenant.claims}/whole")["metadata"]["uid"]
    assert log.count("401 Unauthorized") == 2
    assert "pinfold_shared_pool_cpus" in log
    environment = cluster.node.read(f"/proc/{holder.pid()}/environ")
    token = environment.partition(f"PINFOLD_GRANT_{uid}_0=")[2].partition("/")[0]
    assert len(token) == 32
    assert [secret for secret in (token, uid, tenant.namespace, holder.name) if secret in log] == []


def test_the_pages_take_only_a_viewers_token_for_that_node(cluster, node, tenant, owner):
    def status(namespace, account, *audience):
        token = cluster.kubectl("create", "token", account, "-n", namespace, *audience).strip()
        with closing(HTTPConnection("127.0.0.1")) as connection:
            connection.sock = node.connect(AGENT_PORT)
            connection.request("GET", "/node", headers={"X-Pinfold-Token": token})
            return connection.getresponse().status

    viewer, here = ("kube-system", "pinfold-viewer"), f"--audience=pinfold.dev/node/{node.name}"
    assert (status(*viewer, here), status(*viewer, f"{here}-2"), status(*viewer)) == (200, 401, 401)
    assert status(tenant.namespace, "default", here) == 403
    assert not may(owner, "create", "serviceaccounts/token", "kube-system")


def test_admin_access_needs_a_label_that_the_owner_cannot_set(cluster, tenant, owner):
    trial = f"{tenant.claims}?dryRun=All", a_claim("watcher", request(None, adminAccess=True))
    assert ADMIN_ACCESS in refusal(owner.create, *trial)
    label = tenant.core, {"metadata": {"labels": {ADMIN_ACCESS: "true"}}}
    assert "cannot patch" in refusal(owner.patch, *label)
    cluster.api.patch(*label)
    assert owner.create(*trial)["spec"]["devices"]["requests"][0]["exactly"]["adminAccess"]


def test_an_owner_writes_claims_and_nothing_that_governs_them(tenant, owner):
    own = tenant.namespace
    assert all(may(owner, verb, CLAIMS, own) for verb in WRITES)
    closed = [
        (CLAIMS, "default"),
        (f"{CLAIMS}/status", own),
        ("claimquotas.pinfold.dev", own),
        ("claimquotas.pinfold.dev/status", own),
        ("namespaces", own),
        ("configmaps", "rc-config"),
        ("resourceslicepatches.pinfold.dev", ""),
        *(
            (f"{kind}.resource.k8s.io", "")
            for kind in ("resourceslices", "deviceclasses", "devicetaintrules")
        ),
    ]
    assert [(verb, *one) for one in closed for verb in WRITES if may(owner, verb, *one)] == []
    assert not may(owner, "get", CLAIMS, "default")
    assert not may(owner, "get", "pods/proxy", "kube-system")


@pytest.mark.parametrize(
    "value", [b"[" * 4000 + b"]" * 4000, rb'"\ud800"', b'"\xff"'], ids=["deep", "surrogate", "not-utf-8"]
)
async def test_odd_parameters_that_the_server_stores_hide_no_claim(cluster, tenant, holder, value):
    odd = a_claim("odd", request(None))
    opaque = {"driver": "gpu.example.com", "parameters": {"a": msgspec.Raw(value)}}
    odd["spec"]["devices"]["config"] = [{"opaque": opaque}]
    async with Client(load_credentials(cluster.kubeconfig)) as admin:
        await admin.create(tenant.claims, odd)
        try:
            listed = await admin.list_all(f"{DRA}/resourceclaims")
        finally:
            await admin.delete(f"{tenant.claims}/odd")
    assert {"odd", "whole"} <= {one["metadata"]["name"] for one in listed}


def test_an_agents_token_reads_claims_nodes_and_slices_everywhere_and_no_pod(tenant, holder, as_agent):
    assert "cannot list" in refusal(as_agent.get, "/api/v1/pods")
    assert "cannot get" in refusal(as_agent.get, f"{tenant.core}/pods/{holder.name}")
    assert as_agent.get(f"{tenant.claims}/whole")["status"]["allocation"]
    listed = ("resourceslices.resource.k8s.io", "deviceclasses.resource.k8s.io")
    assert all(may(as_agent, "list", one) for one in ("nodes", "resourceslicepatches.pinfold.dev", *listed))


def test_an_agents_token_reads_no_secret_and_changes_no_pod_or_rule(tenant, as_agent):
    hidden = ("secrets", "configmaps", "pods/log", "pods/exec", "nodes/proxy")
    fixed = ("pods", "pods/status", "pods/eviction", "serviceaccounts/token", "nodes", "nodes/status", CLAIMS)
    fixed += ("resourceslicepatches.pinfold.dev", "resourceslicepatches.pinfold.dev/status")
    fixed += ("devicetaintrules.resource.k8s.io", "deviceclasses.resource.k8s.io")
    asked = [(verb, one) for one in hidden for verb in ("get", "list")]
    asked += [(verb, one) for one in fixed for verb in WRITES]
    assert [one for one in asked if may(as_agent, *one, tenant.namespace)] == []


def test_an_agents_token_reads_kubelets_configuration_and_nothing_else_of_them(as_agent):
    parts = ("configz", "proxy", "pods", "log", "stats", "metrics", "checkpoint")
    assert [one for one in parts if may(as_agent, "get", f"nodes/{one}")] == ["configz"]


def test_the_controllers_token_creates_no_tenants_pod_and_fails_none_that_runs(cluster, tenant, holder):
    token = cluster.kubectl("create", "token", "pinfold-controller", "-n", "kube-system").strip()
    with client(cluster, token) as controller:
        asked = [(verb, one) for one in ("pods", "pods/resize", "configmaps") for verb in WRITES]
        asked += [("get", one) for one in ("secrets", "configmaps", "pods/log", "pods/exec")]
        assert [one for one in asked if may(controller, *one, tenant.namespace)] == []
        failed = f"{holder.path}/status?dryRun=All", {"status": {"phase": "Failed"}}
        assert "may only fail a pod that has claims and no running" in refusal(controller.patch, *failed)
        own = {"metadata": {"name": "mine"}, "spec": {"containers": [container()]}}
        trial = "/api/v1/namespaces/kube-system/pods?dryRun=All"
        assert "no pods here but its placeholders" in refusal(controller.create, trial, own)


def test_an_agents_token_changes_only_its_own_devices_in_a_claims_status(cluster, node, tenant, as_agent):
    tenant.claim("remote", request(None))
    path = f"{tenant.claims}/remote"
    device = {"driver": "dra.cpu", "pool": "elsewhere", "device": "cpudevnuma000"}
    here = device | {"pool": node.name}
    term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node.name]}]}
    allocation = {
        "devices": {"results": [one | {"request": "cpu"} for one in (device, here)]},
        "nodeSelector": {"nodeSelectorTerms": [term]},
    }
    cluster.api.patch(f"{path}/status", {"status": {"allocation": allocation}})
    trial = f"{path}/status?dryRun=All"
    try:
        for status in (
            {"devices": [device]},
            {"allocation": None},
            {"reservedFor": [{"resource": "pods", "name": "mine", "uid": str(uuid.uuid4())}]},
        ):
            # From 1.36, Kubernetes itself refuses the last two.
            assert re.search(
                "may report only on|resourceclaims/binding",
                refusal(as_agent.patch, trial, {"status": status}),
            )
        labelled = {"metadata": {"labels": {"a": "b"}}, "status": {"devices": [here]}}
        kept = as_agent.patch(trial, labelled)
        assert ([one["pool"] for one in kept["status"]["devices"]], kept["metadata"].get("labels")) == (
            [node.name],
            None,
        )
    finally:
        cluster.api.patch(f"{path}/status", {"status": {"allocation": None}})


def test_an_agents_token_posts_events_about_any_pod(node, tenant, as_agent):
    event = {
        "metadata": {"name": "trial"},
        "involvedObject": {"kind": "Pod", "namespace": tenant.namespace, "name": "on-another-node"},
        "source": {"component": "pinfold", "host": node.name},
        "reportingComponent": "pinfold",
        "reportingInstance": node.name,
    }
    assert refusal(as_agent.create, f"{tenant.core}/events?dryRun=All", event) == ""


def test_a_node_cannot_take_the_name_of_another_nodes_slice(node, as_agent, as_kubelet):
    for api, driver in ((as_agent, "dra.cpu"), (as_kubelet, "dra.cpu"), (as_kubelet, "gpu.example.com")):
        for other in ("elsewhere", f"{node.name}-2", "long" * 63):
            theirs = a_slice(node.name, driver=driver, name=slice_name(0, "dra.cpu", other))
            assert "belongs to another node" in refusal(api.create, TRY_SLICE, theirs)
    disguised = a_slice(node.name, driver="dra.cpu-gpu", name=slice_name(0, "dra.cpu", f"gpu-{node.name}"))
    assert "belongs to another node" in refusal(as_kubelet.create, TRY_SLICE, disguised)
    own = a_slice(node.name, name=slice_name(99, "dra.cpu", node.name))
    assert refusal(as_agent.create, TRY_SLICE, own) == ""


def test_a_kubelet_cannot_write_into_another_nodes_pool(node, as_kubelet):
    assert "named after it" in refusal(as_kubelet.create, TRY_SLICE, a_slice(node.name, pool="elsewhere"))
    assert refusal(as_kubelet.create, TRY_SLICE, a_slice(node.name)) == ""


def test_a_kubelet_can_write_into_any_pool_of_another_driver(node, as_kubelet):
    theirs = a_slice(node.name, pool="elsewhere", driver="gpu.example.com")
    assert refusal(as_kubelet.create, TRY_SLICE, theirs) == ""


def test_a_node_can_offer_what_it_lacks_and_choose_its_labels(node, as_agent, as_kubelet):
    boast = a_slice(node.name)
    boast["spec"]["devices"] = [{"name": "huge", "capacity": {"dra.cpu/cpu": {"value": "1e200"}}}]
    assert refusal(as_agent.create, TRY_SLICE, boast) == ""
    labels = {"metadata": {"labels": {"ngroup": "other", "example.com/rack": "other"}}}
    assert refusal(as_kubelet.patch, f"/api/v1/nodes/{node.name}?dryRun=All", labels) == ""
