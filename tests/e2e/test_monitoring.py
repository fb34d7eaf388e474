"""Every query of the dashboard, and the alerts, in a real Prometheus that scrapes the lab."""

import contextlib
import json
from pathlib import Path

import pytest
from pytest import approx  # noqa: PT013

from lab import chart
from lab.api import ApiError
from lab.waiting import wait_for
from pinfold.model.placeholder import amount_in
from pinfold.patches.rules.patch import PATCHES
from testing import dashboard
from testing.deployments import outrank
from testing.prometheus import scraping
from testing.workloads import STAY, container, request
from tests.chart.test_chart import objects
from tests.e2e.memory import MIB, memory
from tests.e2e.needs import unmet
from tests.e2e.resctrl import PARENT, POINT, Double
from tests.e2e.test_books import requesting, slipped
from tests.e2e.test_placeholders import CORE, Books
from tests.e2e.test_rdt import CACHE_SLICES, SLOT

pytestmark = pytest.mark.lengthy
SHOWN = {"dashboard": {"create": True}}
PATIENCE = 45


class Between:
    def __init__(self, low, high):
        self._range = low, high

    def __eq__(self, value):
        return self._range[0] <= value <= self._range[1]

    def __repr__(self):
        return f"between {self._range}"


# A rate is stretched to its window, by up to one scrape at each end.
ONCE = approx(1, abs=0.1)


def becomes(what, read, expected):
    def check():
        assert read() == expected
        return True

    wait_for(what, check, PATIENCE, interval=0.3)


class Board:
    """The dashboard of the installed ConfigMap, as someone sees it who keeps reloading it."""

    def __init__(self, prometheus, model):
        self.prometheus, self._model = prometheus, model
        self._rows = dashboard.rows(model)
        self._panels = {title: panel for row in self._rows.values() for title, panel in row.items()}
        self._checked = set()

    def read(self, title, **chosen):
        panel, found = self._panels[title], {}
        for target in panel["targets"]:
            expression = dashboard.expand(self._model, target["expr"], **chosen)
            for labels, value in self.prometheus.query(expression):
                name = dashboard.caption(panel, target, labels)
                assert name not in found
                found[name] = value
        return found

    def shows(self, title, expected, **chosen):
        becomes(title, lambda: self.read(title, **chosen), expected)
        if expected:
            self._checked.add(title)

    def includes(self, title, expected, **chosen):
        becomes(title, lambda: {name: self.read(title, **chosen).get(name) for name in expected}, expected)
        self._checked.add(title)

    def choices(self, variable):
        query = dashboard.expand(self._model, dashboard.variables(self._model)[variable]["query"])
        selector, label = dashboard.label_values(query)
        return self.prometheus.get(f"label/{label}/values", **{"match[]": selector})

    @contextlib.contextmanager
    def checking(self, row):
        """The block must see something in every panel of that row."""
        self._checked.clear()
        yield
        assert self._rows[row].keys() <= self._checked

    def alerts(self, name):
        """Those that are pending or firing: promtool's tests have the minutes in between."""
        found = self.prometheus.get("alerts")["alerts"]
        return [one["annotations"]["summary"] for one in found if one["labels"]["alertname"] == name]

    def raises(self, name, text):
        becomes(name, lambda: [text in summary for summary in self.alerts(name)], [True])

    def clears(self, *names):
        becomes(f"{names} to clear", lambda: [name for name in names if self.alerts(name)], [])


@pytest.fixture(scope="module")
def board(cluster, node, agent, tmp_path_factory):
    if lack := unmet(cluster, node="native", gate="DRAConsumableCapacity"):
        pytest.skip(f"needs {lack}")
    # The lab has no operator, and so no PodMonitor's CRD.
    monitor = objects(podMonitor={"create": True, "interval": "1s"})["PodMonitor", "pinfold"]
    agent.stop()  # The next counts from zero.
    with scraping(node, monitor, tmp_path_factory.mktemp("prometheus")) as prometheus:
        agent.ensure(**SHOWN)
        [found] = cluster.api.get("/api/v1/configmaps?labelSelector=grafana_dashboard=1")["items"]
        board = Board(prometheus, json.loads(found["data"]["pinfold.json"]))
        everyone = ["agent"] + ["controller"] * len(chart.controller_pods(cluster))
        answering = "min_over_time(up[3s]) == 1"
        becomes(
            "targets", lambda: sorted(one["container"] for one, _ in prometheus.query(answering)), everyone
        )
        yield board
        assert {rule["health"] for rule in prometheus.rules()} == {"ok"}
        agent.stop()


def test_a_healthy_cluster_raises_no_alert(board, node):
    board.shows("Alerts", {})
    board.shows("Agents down", {"": 0})
    board.shows("Claims not enforced", {"": 0})
    assert board.choices("node") == [node.name]


def test_who_is_preempted(board, workloads):
    low = workloads.pinned("low", request(None)).running()
    with board.checking("Preemption"):
        outrank(workloads, "high", request(None)).running()
        # Its room is free once it has ended, a moment before the kubelet removes it.
        wait_for("the victim to go", lambda: workloads.cluster.api.find(low.path) is None)
        board.shows("Preemptions", {"placed": ONCE, "abandoned": 0, "failed": 0})
        board.shows("Victims", {"pods": ONCE})
        board.shows("Time to choose victims", {"p99": Between(0.001, 10)})


def test_the_pool_against_its_requests(board, cluster, node, workloads, online):
    books, size, cpu = Books(cluster, node, workloads), len(online), f"{node.name} cpu"
    board.includes("CPUs of the pool", {"size": size, "withheld": 0})
    status = cluster.api.get(f"/api/v1/nodes/{node.name}")["status"]
    capacity, allocatable = (amount_in(status[kind], "memory") for kind in ("capacity", "allocatable"))
    board.includes("Memory of the pool", {"size": allocatable})
    # The agent knows each container's request to a thousandth of the node.
    more_memory = approx(board.read("Memory of the pool")["requested"] + 512 * MIB, abs=capacity / 500)
    filler = requesting(books.unsold() - 100)
    filler["resources"]["requests"]["memory"] = "512Mi"
    workloads.pod("full", filler).running()
    # The runtime is told weights, which round.
    requested = approx(size - 0.1, abs=0.01)
    template = cluster.api.get(f"{CORE}/podtemplates/pinfold-placeholder")
    with board.checking("The shared pool"):
        board.shows("CPUs of the pool", {"size": size, "requested": requested, "withheld": 0})
        board.shows("Memory of the pool", {"size": allocatable, "requested": more_memory, "withheld": 0})
        cluster.api.delete(f"{CORE}/podtemplates/pinfold-placeholder")
        try:
            books.pinfold("drain", f"--cpus={max(online)}")
            board.shows("CPUs of the pool", {"size": size - 1, "requested": requested, "withheld": 1})
            board.includes("Fullest pools", {cpu: approx((size - 0.1) / (size - 1), abs=0.01)})
            board.shows("Shortfalls", {cpu: approx(0.9, abs=0.01)})
            board.shows("Withheld and not held", {cpu: 1})
            board.raises("PinfoldPoolBelowRequests", "have less cpu")
            board.raises("PinfoldWithheldNotHeld", f"cpu on {node.name}")
        finally:
            cluster.api.delete(PATCHES)
            del template["metadata"]["resourceVersion"]
            cluster.api.create(f"{CORE}/podtemplates", template)
    board.clears("PinfoldPoolBelowRequests", "PinfoldWithheldNotHeld")
    board.shows("Shortfalls", {})
    board.shows("Withheld and not held", {})


def test_another_program_writes_cpusets(board, cluster, node, workloads, online):
    names = [f"c{number}" for number in range(12)]
    # containerd 2 is told of a repair at once, and its own writes could undo a second change unseen.
    changes = 2 if unmet(cluster, containerd=(2, 0)) else 1
    shared = workloads.pod("shared", *map(container, names))
    pool = online - workloads.pinned("db").running().cpus()
    files = [f"{shared.running(name).cgroup('cpuset', name)}/cpuset.cpus" for name in names]
    with board.checking("Agents"):
        board.shows("Time to prepare", {"p99": Between(0.001, 10)})
        board.includes("Time to answer the runtime", {"CreateContainer": Between(0.0001, 0.5)})
        board.clears("PinfoldCpusetsOverwritten", "PinfoldSlowHooks", "PinfoldLoopFailing")
        for _ in range(changes):
            node.run(["tee", *files], stdin=str(online))
            becomes("the repair", lambda: set(node.run(["cat", *files]).split()), {str(pool)})
        board.shows("Repairs", {"audit": approx(changes * len(names), abs=1), "synchronize": 0})
    board.raises("PinfoldCpusetsOverwritten", node.address)


def test_who_is_refused(board, workloads, node):
    def config(**cpu_config):
        return {"apiVersion": "v1alpha1", "cpuConfig": cpu_config}

    with board.checking("Refusals"):
        with pytest.raises(ApiError, match="did you mean placement"):
            workloads.claim("misspelt", parameters=config(placment="packed"))
        early = slipped(workloads, "early", 333)
        early.event("uncovered")
        early.delete()
        workloads.claim("unoffered", parameters=config(cpuset="0"))
        workloads.pod("bad", container(claims=["unoffered"])).event("was handed back")

        board.includes("Refused at admission", {"parameters": ONCE, "guards": 0})
        board.shows(
            "Refused on a node", {f"{node.name} dra.cpu": Between(0.9, 3.3)}
        )  # The kubelet may retry.
        board.shows("Handed back", {"pods": ONCE})
        board.includes("Warnings", {f"ClaimNotCovered {node.name}": 1})
    becomes("it to age", lambda: f"ClaimNotCovered {node.name}" in board.read("Warnings", seconds=3), False)
    board.raises("PinfoldPrepareFailing", node.address)
    board.shows("Refused on a node", {}, node="elsewhere")


def test_the_agent_loses_the_kubelet_the_runtime_and_its_voice(board, node, agent):
    for daemon, alert in (("kubelet", "PinfoldNotServingClaims"), ("containerd", "PinfoldNotEnforcing")):
        board.clears(alert)
        node.stop(daemon)
        try:
            board.raises(alert, node.address)
        finally:
            node.start(daemon)
        board.clears(alert)
    agent.wait_until_serving()
    pid = str(agent.pod.pid())
    node.run(["kill", "-STOP", pid])
    try:
        board.raises("PinfoldAgentDown", node.name)
        board.raises("PinfoldNoAgents", "No agent")
        board.shows("Agents down", {"": 1})
    finally:
        node.run(["kill", "-CONT", pid])
    board.clears("PinfoldAgentDown", "PinfoldNoAgents")


def test_refused_settings(board, node, agent, online):
    board.clears("PinfoldSettingsRefused")
    good = agent.pod
    agent.begin_rollout(config={"reservedCPUs": f"0-{max(online) + 1}"}, **SHOWN)
    wait_for("the next pod", lambda: (pod := agent.pod).name != good.name and pod.pid())
    good.delete()
    board.raises("PinfoldSettingsRefused", node.address)


@pytest.fixture
def resctrl(board, cluster, node, agent):
    """The double, under an agent that counts noise and offers cache. Of two CPUs, none can be reserved."""
    config = {"quietCPUs": True, "cacheClaimWays": 4, "cacheClaimGroups": 1}
    double = Double(cluster, node)
    node.run(["mkdir", "-p", PARENT])
    with contextlib.ExitStack() as mount:
        mount.enter_context(double.mounted())
        agent.ensure(config=config, resctrlDir=POINT, **SHOWN)
        yield mount
        agent.stop()
    double.label_node(RDT=None, HWDRC=None)
    cluster.api.delete(CACHE_SLICES)
    node.run(["sh", "-c", "rm -f /var/run/cdi/.pinfold/resctrl-*.json"])


def test_who_holds_what_and_how_it_is_disturbed(board, resctrl, workloads, node, agent):
    def count(event, amount):
        node.write(f"{POINT}/.double", json.dumps(["counter", SLOT, 0, event, amount]))

    def interrupts():
        counts = (path.read_text().split(",") for path in Path("/sys/kernel/irq").glob("*/per_cpu_count"))
        return sum(int(one[cpu]) for one in counts)

    cache = {"deviceClassName": "dra.cache", "capacity": {"requests": {"ways": "2"}}}
    devices = {
        "requests": [request(), memory("64Mi"), {"name": "cache", "exactly": cache}],
        "constraints": [{"matchAttribute": "dra.cpu/cacheL3ID", "requests": ["cpu", "cache"]}],
    }
    workloads.cluster.api.create(workloads.claims, {"metadata": {"name": "db"}, "spec": {"devices": devices}})
    # On one CPU, one of two busy threads is always waiting.
    spin = "timeout 100 sh -c 'while :; do :; done' &"
    pod = workloads.pod("db", container(claims=["db"], script=f"{spin} {spin} {STAY}")).running()
    [cpu], ours = pod.cpus(), workloads.namespace
    at_first, held, db = interrupts(), f"{ours} db {node.name}", f"{ours}/db"
    with board.checking("Who holds what"):
        board.shows("CPUs by claim", {held: 1})
        board.shows("Memory by claim", {f"{held} 0 memory": 64 * MIB})
        board.shows("Cache ways by claim", {f"{held} 0": 2}, node=node.name, namespace=ours)
        board.shows("CPUs by namespace", {ours: 1})
        board.shows("CPUs by node", {node.name: 1})
    assert ours in board.choices("namespace")
    board.shows("CPUs by claim", {}, namespace="other")
    with board.checking("Noise"):
        board.shows("Memory bandwidth", {db: 0})
        count("llc_occupancy", 4096)
        count("mbm_total_bytes", 60_000_000)
        board.shows("Cache in use", {db: 4096})
        board.shows("Memory bandwidth", {db: approx(1_000_000, rel=0.1)})
        # The window holds one reading, of 15 s. The host's own processes can add as much again.
        board.shows("Waiting for a CPU", {db: Between(0.9, 2.2)}, seconds=15)
        board.shows("Involuntary switches", {db: Between(10, 100_000)}, seconds=15)
        board.shows("Device interrupts", {db: Between(0, interrupts() - at_first)}, seconds=15)
    with board.checking("Overview"):
        board.shows("Free CPUs", {"": agent.offered_count() - 1})
        board.shows("Agents down", {"": 0})
        board.clears("PinfoldClaimNotEnforced")
        resctrl.close()
        board.shows("Claims not enforced", {"": 1})
        board.raises("PinfoldClaimNotEnforced", node.address)
        board.includes("Alerts", {f"PinfoldClaimNotEnforced pending {node.name}": 1})
    pod.delete()
    for title in ("CPUs by claim", "Memory by claim", "Cache ways by claim"):
        board.shows(title, {})
