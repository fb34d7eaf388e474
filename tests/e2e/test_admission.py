"""Pinning, covering and quotas, through the chart's webhooks and two replicas of the controller."""

import asyncio
import base64
import contextlib
import json
import re
import ssl
import uuid
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection

import pytest

from lab import chart
from lab.api import ApiError
from lab.errors import CommandError
from lab.images import BUSYBOX
from lab.waiting import wait_for
from pinfold.admission.templates import Templating
from pinfold.controller.metrics import ControllerMetrics
from pinfold.kube.client import Client
from pinfold.kube.credentials import load_credentials
from testing.workloads import DRA, Pod, allowed_cpus, container, request
from tests.e2e.examples import load

pytestmark = [pytest.mark.deployment, pytest.mark.needs(node="native", gate="DRAConsumableCapacity")]

SYSTEM = "/api/v1/namespaces/kube-system"
CONFIGURATION = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations/pinfold-admission"
AUTO, ENFORCED = {"pinfold.dev/cpus": "auto"}, {"pinfold.dev/quota": "enforced"}
WHOLE = {"limits": {"cpu": "1", "memory": "32Mi"}}


def install(agent, **more):
    [values] = load("admission/values")
    agent.ensure(admission=values["admission"], **more)


@pytest.fixture(scope="module")
def installed(agent):
    install(agent)


@pytest.fixture
def tenant(installed, workloads):
    yield workloads
    workloads.cluster.kubectl("delete", "deployments,statefulsets,jobs", "--all", "-n", workloads.namespace)


def label(tenant, labels):
    tenant.cluster.api.patch(tenant.core, {"metadata": {"labels": labels}})


def for_the_lab(item):
    if spec := item["spec"].get("template", {}).get("spec"):
        for one in spec["containers"]:
            one["image"] = BUSYBOX
    return item


def example(name, *swaps):
    [item] = load(f"admission/{name}", *swaps)
    return for_the_lab(item)


def apply(tenant, item, *flags):
    return tenant.cluster.kubectl("apply", "-n", tenant.namespace, "-f-", *flags, stdin=json.dumps(item))


def only_pod(tenant):
    [pod] = wait_for("a pod", lambda: tenant.cluster.api.get(f"{tenant.core}/pods")["items"])
    return Pod(tenant, pod["metadata"]["name"])


def plain_pod(tenant, name, resources, **metadata):
    spec = {"containers": [container() | {"resources": resources}]}
    pod = {"metadata": {"name": name, **metadata}, "spec": spec | {"terminationGracePeriodSeconds": 1}}
    tenant.cluster.api.create(f"{tenant.core}/pods", pod)
    return Pod(tenant, name)


def quota(tenant, *swaps):
    """Gives a function that reads its status."""
    label(tenant, ENFORCED)
    apply(tenant, example("quota", *swaps))
    path = f"/apis/pinfold.dev/v1alpha1/namespaces/{tenant.namespace}/claimquotas/team"
    return lambda: tenant.cluster.api.get(path).get("status", {})


def templates(tenant):
    return tenant.cluster.api.get(f"{DRA}/namespaces/{tenant.namespace}/resourceclaimtemplates")["items"]


def test_an_unchanged_guaranteed_deployment_is_pinned_and_its_sidecar_is_not(tenant, online):
    label(tenant, AUTO)
    status = quota(tenant)
    apply(tenant, example("guaranteed"))
    pod = only_pod(tenant).running("app").running("proxy")
    exclusive = pod.first_cpus("app")
    assert len(exclusive) == 1
    assert pod.first_cpus("proxy") == online - exclusive
    assert pod.get()["status"]["qosClass"] == "Guaranteed"
    wait_for("the quota to show the CPU", lambda: status().get("used", {}).get("cpu") == "1")
    tenant.cluster.kubectl("delete", "deployment/guaranteed", "-n", tenant.namespace)
    wait_for("the claim to go with its pod", lambda: not tenant.cluster.api.get(tenant.claims)["items"])


def test_an_annotated_job_gets_a_cpu_and_local_memory(tenant):
    apply(tenant, example("annotated"))
    pod = only_pod(tenant)
    wait_for("the job to end", lambda: pod.get()["status"]["phase"] == "Succeeded")
    assert [len(cpus) for cpus in allowed_cpus(pod.log())] == [1]
    [template] = templates(tenant)
    devices = template["spec"]["spec"]["devices"]
    assert devices["requests"][1]["exactly"]["capacity"]["requests"] == {"size": "64Mi"}
    assert devices["constraints"][0]["requests"] == ["cpu-0", "memory-0"]


def test_a_stateful_set_is_pinned_and_its_init_container_borrows_the_cpu(tenant):
    label(tenant, AUTO)
    stateful = example("guaranteed", ("kind: Deployment", "kind: StatefulSet"))
    prepare = container("prepare", script="true") | {"resources": WHOLE}
    stateful["spec"]["template"]["spec"]["initContainers"] = [prepare]
    apply(tenant, stateful)
    pod = only_pod(tenant).running("app")
    assert len(pod.first_cpus("app")) == 1
    assert pod.first_cpus("prepare") == pod.first_cpus("app")


def test_of_fifty_claims_at_once_ten_are_admitted_and_a_deleted_one_makes_room(tenant):
    status = quota(tenant)

    def create(number):
        try:
            return tenant.claim(f"claim-{number}")["metadata"]["name"]
        except ApiError as error:
            return error

    with ThreadPoolExecutor(50) as pool:
        outcomes = list(pool.map(create, range(50)))
    admitted = [one for one in outcomes if isinstance(one, str)]
    assert len(admitted) == len(tenant.cluster.api.get(tenant.claims)["items"]) == 10
    for refusal in (one for one in outcomes if one not in admitted):
        assert "cpu: requested 1, used 10, limited to 10" in refusal.message
    first, second = chart.controller_pods(tenant.cluster)
    for replica in (first, second):
        metrics = chart.controller_get(tenant.cluster, "/metrics", replica)[1]
        assert re.search(r'reviews_total\{result="\w+",webhook="quota"\} [1-9]', metrics)
    wait_for("the count", lambda: status()["used"]["cpu"] == "10" and not status()["reserved"])
    assert status()["state"] == "Enforced"
    tenant.cluster.api.delete(f"{tenant.claims}/{admitted[0]}")
    assert create(50) == "claim-50"
    assert create(51).status == 403
    tenant.cluster.api.delete(tenant.claims)
    wait_for("the quota to be free", lambda: status()["used"]["cpu"] == "0" and not status()["reserved"])


def made_up_call(tenant, replica, path, item):
    """Straight to the controller's port, as any pod could."""
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    [bundle] = bundles(tenant.cluster.api)
    tls.load_verify_locations(cadata=base64.b64decode(bundle).decode())
    review = {"uid": "u", "namespace": tenant.namespace, "operation": "CREATE", "object": item}
    with contextlib.closing(HTTPConnection("pinfold-admission.kube-system.svc")) as connection:
        plain = tenant.node.connect(9443, replica["status"]["podIP"])
        connection.sock = tls.wrap_socket(plain, server_hostname=connection.host)
        connection.request("POST", path, json.dumps({"request": review}))
        return json.load(connection.getresponse())["response"]


def test_a_call_that_the_api_server_did_not_make_creates_nothing_and_holds_no_quota(tenant):
    status = quota(tenant)
    before = wait_for("the count", status)
    assert (before["used"]["cpu"], before["reserved"]) == ("0", [])
    pod = {"kind": "Pod", "metadata": {"name": "never-made", "annotations": AUTO}}
    pod["spec"] = {"containers": [container() | {"resources": WHOLE}]}
    for replica in chart.controller_pods(tenant.cluster):
        assert made_up_call(tenant, replica, "/pin", pod)["patch"]
        claim = {"kind": "ResourceClaim", "metadata": {"name": "never-made", "uid": str(uuid.uuid4())}}
        claim["spec"] = {"devices": {"requests": [request(10)]}}
        assert made_up_call(tenant, replica, "/quota", claim)["allowed"]
        assert status() == before
    tenant.claim("real", request(10))
    wait_for("the real claim to count", lambda: status()["used"]["cpu"] == "10")
    assert templates(tenant) == []


def test_a_claim_beyond_the_quota_is_not_allocated_and_its_pod_says_why(tenant):
    tenant.claim("early")
    quota(tenant, ("cpu: 10", "cpu: 0"))
    covered = container(claims=["early"])
    covered["resources"]["requests"] = {"cpu": "1"}
    pod = tenant.pod("waits", covered)
    pod.event("exceeds ClaimQuota team (cpu: requested 1, used 0, limited to 0)")
    assert "allocation" not in tenant.cluster.api.get(f"{tenant.claims}/early")["status"]
    quota(tenant, ("cpu: 10", "cpu: 1"))
    assert len(pod.running().cpus()) == 1


def test_a_template_that_is_refused_is_explained_on_its_pod(tenant):
    hard = {"count/resourceclaimtemplates.resource.k8s.io": "0"}
    tenant.cluster.api.create(
        f"{tenant.core}/resourcequotas", {"metadata": {"name": "q"}, "spec": {"hard": hard}}
    )
    wait_for("it to hold", lambda: tenant.cluster.api.get(f"{tenant.core}/resourcequotas/q")["status"])
    assert "exceeded quota: q" in str(plain_pod(tenant, "p", WHOLE, annotations=AUTO).event("it was refused"))


def test_amounts_over_quota_are_refused_at_apply(tenant):
    with pytest.raises(CommandError, match=f"kubectl label namespace {tenant.namespace} pinfold.dev/quota"):
        apply(tenant, example("quota"))
    quota(tenant, ("cpu: 10", "cpu: 0"), ("32Gi", "1Mi"))
    with pytest.raises(CommandError, match="memory: requested 64Mi, used 0, limited to 1Mi"):
        apply(tenant, example("annotated"))
    with pytest.raises(ApiError, match="cpu: requested 1, used 0, limited to 0"):
        plain_pod(tenant, "pinned", WHOLE, annotations=AUTO)
    with pytest.raises(ApiError, match=r"cpu: requested [1-9]\d*, used 0, limited to 0"):
        tenant.claim("whole-device", request(None))
    for swap, complaint in (
        (("cpu:", "cpus:"), "unknown resource"),
        (("cpu: 10", "cpu: -1"), "spec.hard.cpu"),
    ):
        with pytest.raises(CommandError, match=complaint):
            apply(tenant, example("quota", swap))


def test_malformed_annotations_and_labels_are_refused_at_apply(tenant):
    for swap, complaint in (
        (("main=1", "main=1.5"), "has 'main=1.5'; write auto, none, or"),
        (("main=1", "mian=1"), "names mian, but the containers are main"),
        (("main=1", "main=1,main=2"), "twice"),
        (("memory: local", "memory: near"), "is 'near'; write local or any"),
        (("pinfold.dev/cpus: main=1", ""), "needs pinned CPUs"),
    ):
        with pytest.raises(CommandError, match=re.escape(complaint)):
            apply(tenant, example("annotated", swap))
    with pytest.raises(ApiError, match="has '0'"):
        plain_pod(tenant, "bare", WHOLE, annotations={"pinfold.dev/cpus": "0"})
    with pytest.raises(ApiError, match="write auto or none"):
        label(tenant, {"pinfold.dev/cpus": "yes"})


def test_a_pod_must_request_what_it_claims(tenant):
    tenant.claim("cpus", request(2))
    with pytest.raises(ApiError, match=r"requests 10m; set resources\.requests\.cpu of container main to 2"):
        tenant.pod("short", container(claims=["cpus"], limit="2"))
    covered = container(claims=["cpus"])
    covered["resources"]["requests"] = {"cpu": "2"}
    assert tenant.pod("covered", covered, schedulerName="none").get()["spec"]["resourceClaims"]
    with pytest.raises(
        CommandError, match="Warning: the pod's claims take up to 1 cpu, but it requests 250m"
    ):
        apply(tenant, example("annotated", ('cpu: "1"', "cpu: 250m")), "--warnings-as-errors")


@pytest.mark.needs(kubernetes=(1, 37))
def test_a_resize_must_not_uncover_a_claim(tenant):
    tenant.claim("cpus", request(2))
    covered = container(claims=["cpus"])
    covered["resources"]["requests"] = {"cpu": "2"}
    tenant.pod("covered", covered, schedulerName="none")
    resize = {"spec": {"containers": [{"name": "main", "resources": {"requests": {"cpu": "1"}}}]}}
    with pytest.raises(ApiError, match="requests 1; set"):
        tenant.cluster.api.patch(f"{tenant.core}/pods/covered/resize", resize, "strategic")


async def test_a_template_stays_while_a_pod_waits_for_it_and_then_goes(tenant):
    pod = {"metadata": {"name": "waits", "annotations": AUTO}, "kind": "Pod", "apiVersion": "v1"}
    pod["spec"] = {"containers": [container() | {"resources": WHOLE}], "schedulerName": "none"}
    apply(tenant, pod, "--dry-run=server")
    assert templates(tenant) == []
    apply(tenant, pod)
    wait_for("its claim", lambda: tenant.cluster.api.get(tenant.claims)["items"])
    # The controller's own sweep waits for over a minute.
    async with Client(load_credentials(tenant.cluster.kubeconfig)) as client:
        sweeping = asyncio.create_task(Templating(client, ControllerMetrics().reconciles, grace=0.2).run())
        await asyncio.sleep(1)
        assert len(templates(tenant)) == 1
        tenant.delete_pods()
        await asyncio.to_thread(wait_for, "the template to go", lambda: not templates(tenant))
        sweeping.cancel()


def bundles(api):
    return {hook["clientConfig"].get("caBundle") for hook in api.get(CONFIGURATION)["webhooks"]}


@pytest.mark.parametrize("mode", ["individual", "partitioned"])
def test_an_upgrade_to_another_mode_keeps_the_certificate_and_pins_there(tenant, agent, online, mode):
    before = bundles(tenant.cluster.api)
    install(agent, config={"cpuDeviceMode": mode})
    assert bundles(tenant.cluster.api) == before
    label(tenant, AUTO)
    apply(tenant, example("guaranteed"))
    pod = only_pod(tenant).running("app").running("proxy")
    assert pod.first_cpus("proxy") == online - pod.first_cpus("app")


def test_a_lost_certificate_is_replaced(tenant):
    api = tenant.cluster.api

    def is_served():
        with contextlib.suppress(ApiError):
            return plain_pod(tenant, "after", WHOLE, annotations=AUTO)

    before = bundles(api)
    api.patch(f"{SYSTEM}/secrets/pinfold-admission", {"data": None})
    wait_for("another certificate", lambda: not bundles(api) & before)
    assert wait_for("the webhook to answer", is_served).get()["spec"]["resourceClaims"]


@pytest.fixture
def abandoned(tenant):
    """A namespace with pinning, a quota and a claim, while no controller runs."""
    label(tenant, AUTO)
    quota(tenant)
    tenant.claim("early")
    with chart.controller_stopped(tenant.cluster):
        yield tenant


def test_with_the_controller_stopped_other_pods_start_as_usual(abandoned):
    tenant, api = abandoned, abandoned.cluster.api
    others = [
        plain_pod(tenant, "burstable", {"requests": {"cpu": "10m"}}),
        plain_pod(tenant, "fractional", {"limits": {"cpu": "100m", "memory": "32Mi"}}),
        plain_pod(tenant, "opted-out", WHOLE, annotations={"pinfold.dev/cpus": "none"}),
    ]
    assert not any("resourceClaims" in pod.running().get()["spec"] for pod in others)
    system = {"metadata": {"name": "system", "annotations": AUTO}}
    system["spec"] = {"containers": [container() | {"resources": WHOLE}]}
    assert "resourceClaims" not in api.create(f"{SYSTEM}/pods?dryRun=All", system)["spec"]
    assert tenant.claim("gpu", request(None, deviceClassName="gpu.example.com"))
    for create in (lambda: plain_pod(tenant, "guaranteed", WHOLE), lambda: tenant.claim("cpus")):
        with pytest.raises(ApiError, match=r"failed calling webhook .*pinfold\.dev"):
            create()
    tenant.pod("claimant", container(claims=["early"])).event('failed calling webhook "allocations.quota')


def test_a_pinned_pod_is_raised_before_its_template_exists(agent, workloads):
    agent.ensure(admission={"pinPods": True, "replicas": 1})
    small = {"requests": {"cpu": "100m"}}
    pod = plain_pod(workloads, "small", small, annotations={"pinfold.dev/cpus": "main=1"}).running()
    assert pod.get()["spec"]["containers"][0]["resources"]["requests"] == {"cpu": "1"}
    assert len(pod.cpus()) == 1
