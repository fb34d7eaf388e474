"""The chart's policy on a real API server with no controller, held to the webhook's rule."""

import pytest

from lab.api import ApiError
from lab.helm import CHART, RELEASE, helm
from lab.waiting import wait_for
from pinfold.admission.rules.holdings import holdings
from pinfold.admission.rules.raising import RAISED, raise_requests
from pinfold.model.device import OFFLINE
from testing.catalogs import INDIVIDUAL, ask, catalog, claim, node
from tests.scheduler.bench import DRA

pytestmark = pytest.mark.deployment

MARK = "pinfold.dev/raises"
CLUSTER = catalog(node(), node(**INDIVIDUAL))
TEMPLATES = {
    "one": claim(ask(amount=1)),
    "three": claim(ask(amount=2), ask("dra.cpu-single", count=1)),
    "both": claim(ask(amount=2, count=2), ask("dra.memory", "100M", "size")),
    "pages": claim(ask(amount=1), ask("dra.hugepages-2m", "4Mi", "size")),
    "either": claim([ask(amount=4, name="a"), ask(amount=2, name="b")]),
    "drained": claim(ask(amount=1, tolerations=[{"key": OFFLINE, "value": "firmware"}])),
    "gpu": claim(ask("gpu.example.com")),
}


def box(name, *uses, requests=None, limits=None, **fields):
    claims = [dict(zip(("name", "request"), use.split("/"), strict=False)) for use in uses]
    resources = {"claims": claims, "requests": requests, "limits": limits}
    return {"name": name, "image": "localhost/never-run", "resources": resources, **fields}


def pod(templates, *containers, **spec):
    """Its claims are a, b, and so on."""
    entries = [
        {"name": name, "resourceClaimTemplateName": one}
        for name, one in zip("abc", templates.split(), strict=False)
    ]
    spec |= {"containers": containers, "resourceClaims": entries, "automountServiceAccountToken": False}
    return {"metadata": {"name": "trial"}, "spec": spec}


def cpu(amount, **more):
    return {"cpu": str(amount), **more}


PROXY = box("proxy", requests=cpu("100m"))
PLAIN = {
    "no requests": pod("both", box("app", "a")),
    "beside a proxy": pod("three", PROXY, box("app", "a", requests=cpu("500m"))),
    "below its limit": pod("three", box("app", "a", requests=cpu(1), limits=cpu(3))),
    "several templates": pod("one three both", box("app", "a", "b", "c")),
    "one template twice": pod("three three", box("app", "a", "b", requests=cpu(4))),
    "beside a GPU": pod("gpu one three", box("app", "a", "b", "c")),
    "a missing template": pod("one missing", box("app", "a", "b")),
    "a small init container": pod("three", box("app", "a"), initContainers=[PROXY]),
    "covered": pod("one three", box("app", "a", "b", requests=cpu(4))),
    "covered by an init container": pod(
        "one", box("app", "a"), initContainers=[box("init", requests=cpu(2))]
    ),
    "a drained CPU": pod("drained three", box("app", "a", "b")),
    "only a GPU": pod("gpu gpu", box("app", "a", "b")),
    "no claims": pod("", box("app")),
}
FOR_THE_WEBHOOK = {
    "above its limit": pod("both", box("app", "a", limits=cpu(1, memory="64Mi"))),
    "hugepages": pod("pages", box("app", "a")),
    "a prioritized list": pod("either one", box("app", "a", "b")),
    "two containers": pod("three", box("x", "a/r0"), box("y", "a/r1")),
    "an init container's": pod("three", PROXY, initContainers=[box("init", "a")]),
    "no container's": pod("three", PROXY),
    "the pod's own resources": pod(
        "pages both", box("app", "a", "b"), PROXY, resources={"limits": cpu(1, memory="64Mi")}
    ),
}


class Chart:
    """Only its policies do anything: no node gets an agent, or could run a hook."""

    def __init__(self, cluster):
        self.cluster = cluster

    def install(self):
        values = {
            "controller": {"enabled": False},
            "deviceClass": {"create": False},
            "nodeSelector": {"example.com/none": "true"},
        }
        flags = ("--install", "--skip-crds", "--no-hooks", "--disable-openapi-validation")
        helm("upgrade", RELEASE, CHART, *flags, values=values, kubeconfig=self.cluster.kubeconfig)
        wait_for("the policy to be in force", self.mark)

    def uninstall(self):
        helm("uninstall", RELEASE, "--ignore-not-found", "--no-hooks", kubeconfig=self.cluster.kubeconfig)
        wait_for("the policy to be out of force", lambda: not self.mark())

    def mark(self, **metadata):
        template = {"metadata": {"name": "trial", **metadata}, "spec": {"spec": TEMPLATES["one"]}}
        path = f"{DRA}/namespaces/default/resourceclaimtemplates?dryRun=All"
        return self.cluster.api.create(path, template)["metadata"].get("labels", {}).get(MARK)


@pytest.fixture(scope="module")
def chart(control_plane):
    chart = Chart(control_plane)
    chart.install()
    yield chart
    chart.uninstall()


def essence(stored):
    told = stored["metadata"].get("annotations", {})
    return stored["spec"], {key: set(text.split(",")) for key, text in told.items()}


def admitted(bench, item):
    return bench.api.create(f"{bench.pods}?dryRun=All", item)


def untouched(bench, item):
    """Defaulted and validated by the server, in a namespace that admission spares."""
    wait_for("its account", lambda: bench.api.find("/api/v1/namespaces/kube-system/serviceaccounts/default"))
    metadata = {"name": "trial", "annotations": item["metadata"].get("annotations")}
    path = "/api/v1/namespaces/kube-system/pods?dryRun=All"
    return bench.api.create(path, {"metadata": metadata, "spec": item["spec"]})


def by_the_webhook(bench, stored):
    entries = stored["spec"].get("resourceClaims", ())
    claims = {
        one["name"]: TEMPLATES[name]
        for one in entries
        if (name := one["resourceClaimTemplateName"]) in TEMPLATES
    }
    return untouched(bench, raise_requests(stored, claims, holdings(stored["spec"], claims, CLUSTER)).pod)


def provide(bench, templates):
    for name, spec in templates.items():
        template = {"metadata": {"name": name}, "spec": {"spec": spec}}
        bench.api.create(f"{DRA}/namespaces/{bench.name}/resourceclaimtemplates", template)


def wait_until_seen(bench):
    """A watch is ordered, so the server's cache then has all templates before this one."""
    provide(bench, {"last": TEMPLATES["one"]})
    wait_for(
        "a pod to be raised",
        lambda: RAISED in admitted(bench, pod("last", box("app", "a")))["metadata"].get("annotations", {}),
    )


def test_without_templates_no_pod_is_changed(chart, bench):
    for item in (PLAIN | FOR_THE_WEBHOOK).values():
        assert essence(admitted(bench, item)) == essence(untouched(bench, item))


def test_the_policy_does_what_the_webhook_would_or_leaves_the_rest_to_it(chart, bench):
    provide(bench, TEMPLATES)
    wait_until_seen(bench)
    for name, item in (PLAIN | FOR_THE_WEBHOOK).items():
        wanted, got = essence(by_the_webhook(bench, untouched(bench, item))), admitted(bench, item)
        assert (essence(got) == wanted) == (name in PLAIN), (name, essence(got), wanted)
        assert essence(by_the_webhook(bench, got)) == wanted, name


def test_the_policy_gets_no_pod_refused_by_a_limit_range(chart, bench):
    provide(bench, TEMPLATES)
    wait_until_seen(bench)
    limits = {"metadata": {"name": "small"}, "spec": {"limits": [{"type": "Pod", "max": cpu(2)}]}}
    bench.api.create(f"/api/v1/namespaces/{bench.name}/limitranges", limits)

    def is_in_force():
        try:
            admitted(bench, pod("", box("app", limits=cpu(3))))
        except ApiError as error:
            return "maximum cpu usage" in error.message

    wait_for("the LimitRange to be in force", is_in_force)
    for containers in ([box("app", "a", limits=cpu(1))], [box("app", "a"), box("proxy", limits=cpu(1))]):
        item = pod("three", *containers)
        assert essence(admitted(bench, item)) == essence(untouched(bench, item))


def test_templates_that_programs_make_are_no_parameters(chart):
    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": "job", "uid": "1"}
    assert chart.mark(ownerReferences=[owner]) is None
    assert chart.mark(generateName="job-") is None
    assert chart.mark(labels={"pinfold.dev/pinned": "true"}) is None
    assert chart.mark(labels={MARK: "false"}) == "false"


def test_a_second_install_never_goes_by_a_template_that_has_changed_since(chart, bench):
    """It leaves the server's cache of templates frozen, so it comes last."""
    provide(bench, {"size": TEMPLATES["three"]})
    wait_until_seen(bench)
    first = chart.mark()
    chart.install()
    assert chart.mark() == first
    chart.uninstall()
    bench.api.delete(f"{DRA}/namespaces/{bench.name}/resourceclaimtemplates/size")
    chart.install()
    provide(bench, {"size": TEMPLATES["one"]})
    [app] = admitted(bench, pod("size", box("app", "a")))["spec"]["containers"]
    assert app["resources"].get("requests") in (None, cpu(1))
