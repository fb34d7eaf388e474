"""What Pinfold keeps from pods, the scheduler does not sell."""

import copy
import json
import subprocess
import sys
from dataclasses import replace

import pytest

from lab import chart
from lab.api import ApiError
from lab.helm import NAMESPACE
from lab.waiting import wait_for
from pinfold.books.rules.placeholders import Plan, new_pod, plan
from pinfold.model.container import PLACEHOLDER_LABEL
from pinfold.model.placeholder import amount_in, read_placeholder
from pinfold.patches.rules.patch import PATCHES
from pinfold.slices.pool_accounts import pool_accounts, slice_accounts
from testing.events import event_saying
from testing.workloads import container, request
from tests.e2e.identities import client, may

CORE = f"/api/v1/namespaces/{NAMESPACE}"


class Books:
    def __init__(self, cluster, node, workloads):
        self.cluster, self.node, self.api, self._workloads = cluster, node, cluster.api, workloads
        self.timeout = 30 if node.kind == "native" else 180

    def pinfold(self, command, *flags, status=0):
        words = [sys.executable, "-m", "pinfold", command, self.node.name, *flags]
        done = subprocess.run(
            words, env=self.cluster.kubectl_env, capture_output=True, text=True, timeout=240
        )
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout

    def findings(self, status=0):
        found = json.loads(self.pinfold("doctor", "-o", "json", status=status))["items"]
        return {one["check"]: (one["level"], one["message"]) for one in found}

    def placeholders(self):
        return self.api.get(f"{chart.PODS}?labelSelector={PLACEHOLDER_LABEL}")["items"]

    def holding(self, cpus, *, is_deferred=False):
        """Waits until the one placeholder requests so many, and the kubelet has given its answer."""

        def found():
            (pod,) = self.placeholders()
            (status,) = pod["status"]["containerStatuses"]
            reasons = [one.get("reason") for one in pod["status"]["conditions"]]
            answered = "Deferred" in reasons if is_deferred else status["allocatedResources"]["cpu"] == cpus
            asked = pod["spec"]["containers"][0]["resources"]["requests"]["cpu"]
            return asked == cpus and answered and "running" in status["state"] and pod

        return wait_for(f"a placeholder of {cpus} CPUs", found, timeout=self.timeout)

    def wait_until_none(self):
        wait_for("the placeholders to go", lambda: not self.placeholders(), timeout=self.timeout)

    def unsold(self):
        """The millicores that the scheduler takes for free."""
        pods = self.api.get(f"/api/v1/pods?fieldSelector=spec.nodeName={self.node.name}")["items"]
        asked = [one["resources"].get("requests") for pod in pods for one in pod["spec"]["containers"]]
        allocatable = self.api.get(f"/api/v1/nodes/{self.node.name}")["status"]["allocatable"]
        return amount_in(allocatable, "cpu") - sum(amount_in(one, "cpu") for one in asked)

    def requesting(self, name, millicores):
        resources = {"claims": [], "requests": {"cpu": f"{millicores}m"}}
        return self._workloads.pod(name, container(resources=resources))

    def refused(self, name, millicores):
        pod = self.requesting(name, millicores)
        pod.event("Insufficient cpu")
        assert "nodeName" not in pod.get()["spec"]
        return pod


@pytest.fixture
def books(cluster, node, agent, workloads):
    agent.ensure()
    books = Books(cluster, node, workloads)
    books.wait_until_none()
    yield books
    cluster.api.delete(PATCHES)
    workloads.delete_pods()
    agent.ensure()
    books.wait_until_none()


@pytest.fixture
def last(online):
    return f"--cpus={max(online)}"


def test_a_drained_cpu_is_not_sold_until_it_is_back(books, last):
    unsold = books.unsold()
    books.pinfold("drain", last)
    (status,) = books.holding("1")["status"]["containerStatuses"]
    assert books.unsold() == unsold - 1000
    large = books.refused("large", unsold - 999)
    assert books.findings()["withheld"] == ("ok", "1 of cpu, held by a placeholder")

    process = f"/proc/{books.node.container_pid(status['containerID'].partition('://')[2])}"
    fields = dict(line.split(":", 1) for line in books.node.read(f"{process}/status").splitlines())
    assert (fields["State"].split()[0], int(fields["CapEff"], 16), status["restartCount"]) == ("S", 0, 0)
    assert int(fields["RssAnon"].split()[0]) < 1024

    books.pinfold("uncordon", last)
    large.running()
    assert books.placeholders() == []
    wait_for("its process to end", lambda: not books.node.run(["ls", "-d", process], check=False))


def test_on_a_full_node_it_evicts_nobody_and_takes_the_room_as_pods_leave(books, last, online, agent):
    full = books.requesting("full", books.unsold() - 100).running()
    books.pinfold("drain", last)
    held = books.holding("1", is_deferred=True)
    small = books.refused("small", 100)

    wait_for(
        "the agent to tell of the shortfall",
        lambda: pool_accounts(map(slice_accounts, agent.slices()))["cpu"].shortfall,
    )
    (account,) = json.loads(books.pinfold("top", "-o", "json"))["accounts"]
    assert (account["withheld"], account["pool"]) == (1000, (len(online) - 1) * 1000)
    assert account["shortfall"] == pytest.approx(900, abs=10)  # The runtime is told weights, which round.
    found = books.findings(status=1)
    assert (found["pool"], found["withheld"][0]) == (("error", account["cause"]), "ok")
    assert ("running" in full.status()["state"], full.status()["restartCount"]) == (True, 0)

    full.delete()
    assert books.holding("1")["metadata"]["uid"] == held["metadata"]["uid"]
    small.running()


@pytest.mark.emulated
def test_a_claim_without_a_request_is_not_sold_again(books, workloads, agent):
    unsold, cpus = books.unsold(), min(agent.offered_count(), 2)
    workloads.pinned("db", request(cpus)).running()
    books.refused("batch", unsold - cpus * 1000 + 1)
    assert (books.placeholders(), books.findings()["requests"][0]) == ([], "ok")


@pytest.mark.needs(gate="DRAConsumableCapacity")
def test_an_uncovered_claim_is_held_while_its_pod_waits_for_an_image(books, workloads, agent):
    def held():
        return [one["spec"]["containers"][0]["resources"]["requests"] for one in books.placeholders()]

    memory = {"deviceClassName": "dra.memory", "capacity": {"requests": {"size": "512Mi"}}}
    pod = workloads.unraised("db", {"name": "memory", "exactly": memory}, image="localhost/absent:1")
    wait_for("a placeholder", lambda: held() == [{"cpu": "0", "memory": "512Mi"}], timeout=books.timeout)
    wait_for("the kubelet to miss the image", lambda: "waiting" in pod.status()["state"])
    assert "memory" not in pool_accounts(map(slice_accounts, agent.slices()))  # It cannot tell yet.


@pytest.mark.deployment
def test_a_claim_that_came_while_the_controller_was_away_is_held_once_it_is_back(books, workloads):
    unsold = books.unsold()
    with chart.controller_stopped(books.cluster):
        workloads.pinned("db").running()
        wait_for("the doctor to notice", lambda: books.findings()["withheld"][0] == "warning")
        assert books.findings()["requests"][1].endswith("no replica of the controller is ready")
    books.holding("1")
    books.refused("batch", unsold - 999)


def test_kubectl_drain_takes_it_without_force_and_the_uncordon_brings_it_back(books, last):
    books.pinfold("drain", last)
    books.holding("1")
    try:
        books.cluster.kubectl(
            "drain", books.node.name, f"--pod-selector={PLACEHOLDER_LABEL}", "--timeout=20s"
        )
        gauge = f'pinfold_controller_unheld{{node_name="{books.node.name}",resource="cpu"}} 1.0'
        wait_for("the gauge to rise", lambda: gauge in chart.controller_get(books.cluster, "/metrics")[1])
        assert (books.findings()["withheld"][0], books.placeholders()) == ("warning", [])
    finally:
        books.cluster.kubectl("uncordon", books.node.name)
    books.holding("1")


def test_a_quota_that_refuses_it_is_named_and_a_limit_ranges_defaults_do_no_harm(books, last):
    defaults = {"type": "Container", "default": {"cpu": "200m", "memory": "64Mi"}}
    specs = {"limitranges": {"limits": [defaults]}, "resourcequotas": {"hard": {"requests.cpu": "500m"}}}
    try:
        for kind, spec in specs.items():
            books.api.create(f"{CORE}/{kind}", {"metadata": {"name": "tight"}, "spec": spec})
        wait_for(
            "the quota to count", lambda: books.api.get(f"{CORE}/resourcequotas/tight")["status"]["used"]
        )
        books.pinfold("drain", last)
        told = event_saying(books.api, "/api/v1/namespaces/default", books.node.name, "exceeded quota")
        assert "the scheduler can sell 1 of cpu" in told
        books.api.delete(f"{CORE}/resourcequotas/tight")
        books.holding("1")
    finally:
        for kind in specs:
            books.api.delete(f"{CORE}/{kind}/tight")


def test_the_kubelets_refusal_of_hugepages_is_understood(books, workloads):
    """With no room for both, a larger pod must go before its successor comes."""
    template, pages, amount = (
        books.api.get(f"{CORE}/podtemplates/pinfold-placeholder"),
        "hugepages-2Mi",
        1 << 40,
    )
    pod = new_pod(template, "pages", books.node.name, pages, amount)
    owners = {"ownerReferences": pod["metadata"].pop("ownerReferences")}  # Of no use in another namespace.
    books.api.create(f"{workloads.core}/pods", pod)

    def refused():
        pod = books.api.get(f"{workloads.core}/pods/pages")
        found = read_placeholder(pod | {"metadata": pod["metadata"] | owners})
        return found.has_ended and found

    failed = wait_for("the kubelet to refuse it", refused)
    old = replace(failed, name="old", requested=amount * 2, has_ended=False, is_admitted=True, trouble="")
    assert plan(pages, amount, [old, failed], may_create=True) == Plan((failed, old), create=amount)


def test_the_controller_may_write_no_pod_but_a_placeholder(books, last, workloads, agent):
    books.pinfold("drain", last)
    held = books.holding("1")
    kept = {key: held["metadata"][key] for key in ("labels", "ownerReferences")}
    plain = {"metadata": kept | {"name": "pinfold-placeholder-trial"}, "spec": held["spec"]}
    context = held["spec"]["containers"][0]["securityContext"]
    changes = [
        ({"volumes": [{"name": "host", "hostPath": {"path": "/"}}]}, {}),
        ({"automountServiceAccountToken": True}, {}),
        ({"serviceAccountName": "pinfold", "serviceAccount": "pinfold"}, {}),
        ({"hostPID": True}, {}),
        ({"securityContext": {"supplementalGroups": [0]}}, {}),
        ({"initContainers": [{"name": "first", "image": "other"}]}, {}),
        ({"priorityClassName": "system-node-critical", "priority": None, "preemptionPolicy": None}, {}),
        ({}, {"image": "other"}),
        ({}, {"command": ["true"]}),
        ({}, {"livenessProbe": {"exec": {"command": ["true"]}}}),
        ({}, {"env": [{"name": "KUBERNETES_A", "valueFrom": {"secretKeyRef": {"name": "a", "key": "b"}}}]}),
        ({}, {"securityContext": context | {"runAsUser": 0, "runAsNonRoot": False}}),
        ({}, {"securityContext": context | {"capabilities": {"drop": ["ALL"], "add": ["NET_RAW"]}}}),
    ]
    token = books.cluster.kubectl("create", "token", "pinfold-controller", "-n", NAMESPACE).strip()
    trial, agents = f"{chart.PODS}?dryRun=All", f"{chart.PODS}/{agent.pod.name}?dryRun=All"
    with client(books.cluster, token) as api:
        api.create(trial, plain)
        for of_pod, of_container in changes:
            pod = copy.deepcopy(plain)
            pod["spec"] |= of_pod
            pod["spec"]["containers"][0] |= of_container
            with pytest.raises(ApiError, match="denied request: a placeholder"):
                api.create(trial, pod)
        with pytest.raises(ApiError, match="no pods here but its placeholders"):
            api.delete(agents)
        with pytest.raises(ApiError, match="no pods here but its placeholders"):
            api.replace(agents, agent.pod.get())
        assert not may(api, "create", "pods", workloads.namespace)


@pytest.mark.deployment
def test_it_outlasts_a_kubelets_restart_and_an_upgrade_and_goes_at_an_uninstall(books, last, agent):
    books.pinfold("drain", last)
    uid = books.holding("1")["metadata"]["uid"]
    before = {one["metadata"]["uid"] for one in agent.slices()}
    books.node.restart("kubelet")
    wait_for("new slices", lambda: {one["metadata"]["uid"] for one in agent.slices()} - before)
    assert books.holding("1")["metadata"]["uid"] == uid

    repository, _, tag = (old := chart.import_image(books.cluster)).partition(":")
    books.node.run(["ctr", "--namespace=k8s.io", "images", "tag", "--force", old, f"{old}-next"])
    agent.ensure(image={"repository": repository, "tag": f"{tag}-next", "pullPolicy": "Never"})
    wait_for("the new image", lambda: books.holding("1")["status"]["containerStatuses"][0]["restartCount"])
    held = books.holding("1")
    assert (held["metadata"]["uid"], held["spec"]["containers"][0]["image"]) == (uid, f"{old}-next")

    agent.stop()
    chart.uninstall(books.cluster)
    books.wait_until_none()


@pytest.mark.deployment
def test_pods_are_raised_all_through_a_rollout_of_the_controller(books, workloads):
    workloads.claim("db")
    spec = {"containers": [container(claims=["db"])]}
    spec["resourceClaims"] = [{"name": "db", "resourceClaimName": "db"}]
    (old,) = (pod["metadata"]["name"] for pod in chart.controller_pods(books.cluster))
    requests = []

    def is_over():
        has_gone = books.api.find(f"{chart.PODS}/{old}") is None
        pod = books.api.create(
            f"{workloads.core}/pods?dryRun=All", {"metadata": {"name": "db"}, "spec": spec}
        )
        requests.append(pod["spec"]["containers"][0]["resources"].get("requests", {}).get("cpu"))
        return has_gone

    books.cluster.kubectl("rollout", "restart", "deployment/pinfold-controller", "-n", NAMESPACE)
    wait_for("the old controller to go", is_over, timeout=books.timeout * 2)
    assert set(requests) == {"1"}


@pytest.mark.emulated
@pytest.mark.needs(cpus=8)
@pytest.mark.lengthy
def test_reserved_and_drained_cpus_are_not_sold(books, workloads, agent, last, online):
    agent.ensure(config={"reservedCPUs": "0-1"})
    books.holding("2")
    books.pinfold("drain", last)
    books.holding("3")
    pinned = workloads.pinned("db", request(2))
    pinned.running()
    batch = books.requesting("batch", books.unsold()).running()
    books.refused("more", 1)

    pool = batch.cpus()
    assert len(pool) == len(online) - 5
    assert amount_in(batch.get()["spec"]["containers"][0]["resources"]["requests"], "cpu") <= len(pool) * 1000
    assert len(pool & pinned.cpus()) == 0
    found = books.findings()
    assert (found["pool"][0], found["withheld"]) == ("ok", ("ok", "3 of cpu, held by a placeholder"))
