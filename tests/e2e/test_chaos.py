"""The chaos run's parts on a real node: its auditor sees what is planted, and no harm from a kill."""

import threading
from random import Random

import pytest

from lab.waiting import wait_for
from testing.workloads import STAY, container
from tests.chaos import judge
from tests.chaos.audit import auditing, first_stock, settled_stock, take_stock
from tests.chaos.census import counting
from tests.chaos.killer import Killer
from tests.chaos.lives import SLIPPING, WITNESS, Lives
from tests.chaos.record import CPU, MEMORY, Facts, Life, Patience, cpu_set
from tests.chaos.sales import gaps, oversales
from tests.chaos.windows import CONNECTED, ON_A_CLAIM, windows
from tests.e2e.memory import MIB, memory, memory_limit

pytestmark = [pytest.mark.deployment, pytest.mark.needs(node="native", gate="DRAConsumableCapacity")]

# Speed is for `make chaos` to judge.
PATIENCE = Patience(handshake=0, repair=120, blindness=120, holding=120)


def test_the_auditor_reports_a_planted_violation_and_only_that(cluster, node, agent, workloads, online):
    agent.stop()  # A new pod's first restart has no back-off.
    agent.ensure()
    web = workloads.pod("web").running()
    web.wait_for_cpus(online)
    cpuset = f"{web.cgroup('cpuset')}/cpuset.cpus"

    with auditing(node) as audit, counting(cluster, node) as census:
        killer, before = Killer(cluster, audit), first_stock(workloads, audit)
        lives = [Lives(workloads, census, threading.Event(), hold=0).live("life", SLIPPING, Random(0))]
        wait_for("its claim to go", lambda: not cluster.api.get(workloads.claims)["items"])
        wait_for("its placeholders to go", lambda: take_stock(workloads, audit) == before)
        db = workloads.pinned("db", script=f"{WITNESS}; {STAY}").running()
        lives.append(Life("db", "CPU", claim_uid=_uid(workloads, "db"), cpus=1))
        pool = set(online - db.cpus())

        def seen_on(pod):
            return next(cpu_set(one.cpus) for one in audit.latest().containers.values() if one.pod == pod)

        def plant():  # Again and again, since the agent may repair it between two scans.
            node.write(cpuset, str(online))
            return seen_on("web") != pool

        wait_for("the auditor to see the claim", lambda: seen_on("db") and seen_on("web") == pool)
        wait_for("the auditor to see the violation", plant)
        wait_for("the repair", lambda: seen_on("web") == pool)
        links = audit.latest()
        killer.kill("agent")
        wait_for("another agent", lambda: audit.latest().agents.keys() - links.agents.keys())
        assert [*links.agents.values()] == [agent.pod.name]
        assert audit.latest().standbys == links.standbys
        db.delete()
        cluster.api.delete(workloads.claims)
        after = settled_stock(workloads, audit, before, 60)
        facts = Facts(PATIENCE, lives, killer.kills, stock_before=before, stock_after=after)
        facts.note(census)
        samples = audit.samples()

    assert {name for name, problems in judge.judge(facts, samples).items() if problems} == {judge.MISPLACED}
    found = {(one.pod, one.fault, one.cause) for one in windows(samples, lives, PATIENCE.handshake)}
    assert found == {("web", ON_A_CLAIM, CONNECTED)}  # The standby confined the new agent's container.
    held = {
        name
        for one in facts.listings
        for pod in one.pods.values()
        if pod.is_placeholder
        for name in pod.requests
    }
    assert held == {gap.resource for gap in gaps(facts, samples[-1].time)} == {CPU, MEMORY}
    assert oversales(facts, samples) == []


def test_the_auditor_reports_a_pool_that_is_below_its_requests(cluster, node, agent, workloads, online):
    agent.ensure()
    with auditing(node) as audit, counting(cluster, node) as census:
        left = census.allocatable[CPU] - sum(
            pod.requests.get(CPU, 0) for pod in census.listings[0].pods.values()
        )
        full = workloads.pod(
            "full", container(resources={"claims": [], "requests": {CPU: f"{left}m"}})
        ).running()
        cpuset = f"{full.cgroup('cpuset')}/cpuset.cpus"

        def found():
            node.write(cpuset, str(online.lowest))  # Again and again, since the agent repairs it.
            (facts := Facts(PATIENCE)).note(census)
            return [(one.resource, one.most) for one in oversales(facts, audit.samples())]

        assert set(wait_for("the auditor to see it", found)) == {(CPU, left - 1000)}


def test_a_memory_limit_that_the_cgroup_lacks_is_put_back(node, agent, workloads):
    agent.ensure()
    db = workloads.pinned("db", memory("64Mi")).running()
    # On version 1 the limit with swap, if there is one, must go first.
    lift = "echo -1 > memory.memsw.limit_in_bytes; echo -1 > memory.limit_in_bytes || echo max > memory.max"
    node.run(["sh", "-c", f"cd {db.cgroup('memory')} && {{ {lift}; }}"])
    wait_for("the limit to return", lambda: memory_limit(node, db) == 64 * MIB)


def _uid(workloads, claim):
    return workloads.cluster.api.get(f"{workloads.claims}/{claim}")["metadata"]["uid"]
