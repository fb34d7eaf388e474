"""Pods under gVisor, whose containers' own cgroups hold no process."""

import pytest

from lab.gvisor import gvisor_handlers
from lab.waiting import wait_for
from testing.workloads import allowed_cpus, container, request
from tests.e2e.memory import is_ready, memory
from tests.e2e.needs import unmet

NEEDS = {"node": "native", "gate": "DRAConsumableCapacity"}
pytestmark = [pytest.mark.deployment, pytest.mark.lengthy, pytest.mark.needs(**NEEDS)]

CLASSES = "/apis/node.k8s.io/v1/runtimeclasses"
HANDLERS = ("gvisor", "locked")  # Only the first name gives it away.


@pytest.fixture(scope="module", autouse=True)
def handlers(cluster, node):
    if lack := unmet(cluster, **NEEDS):
        pytest.skip(f"needs {lack}")
    with gvisor_handlers(node, *HANDLERS):
        for name in HANDLERS:
            cluster.api.create(CLASSES, {"metadata": {"name": name}, "handler": name})
        yield
        for name in HANDLERS:
            cluster.api.delete(f"{CLASSES}/{name}")


def cpus_of_threads(node, pod):
    """Of the process that runs the whole pod."""
    assert "runsc-sandbox" in node.read(f"/proc/{pod.pid()}/cmdline")
    return set(allowed_cpus(node.run(["sh", "-c", f"cat /proc/{pod.pid()}/task/*/status"], check=False)))


def test_a_sandbox_follows_the_shared_pool(node, agent, workloads, online):
    agent.ensure()
    early = workloads.pod("early", runtimeClassName="locked").running()
    db = workloads.pinned("db").running()
    pool = online - db.cpus()
    assert cpus_of_threads(node, early) == {pool}
    late = workloads.pod("late", runtimeClassName="gvisor").running()
    assert cpus_of_threads(node, late) == {pool}
    wait_for("the claim to be Ready", lambda: is_ready(workloads, "db"))

    agent.kill_alone()
    unseen = workloads.pod("unseen", runtimeClassName="locked").running()
    assert cpus_of_threads(node, unseen) == {pool}

    agent.ensure()
    db.delete()
    for pod in (early, late, unseen):
        wait_for(f"{pod.name} to have all CPUs", lambda pod=pod: cpus_of_threads(node, pod) == {online})


@pytest.mark.parametrize(
    ("handler", "wish", "state"),
    [("gvisor", request(1), "waiting"), ("locked", memory("64Mi"), "terminated")],
    ids=HANDLERS,
)
def test_a_claim_is_refused_by_name(agent, workloads, handler, wish, state):
    agent.ensure()
    workloads.claim("db", wish)
    pod = workloads.pod("db", container(claims=["db"]), runtimeClassName=handler, restartPolicy="Never")
    message = wait_for("the refusal", lambda: pod.status()["state"].get(state, {}).get("message"), timeout=60)
    assert f"claim {workloads.namespace}/db cannot be enforced: the runtime handler {handler} runs" in message
