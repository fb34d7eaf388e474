"""On a whole lab: how soon a driver is ready, what it adds to the start of a pod, and its pods' memory."""

import contextlib
import itertools
import random
import statistics
import sys
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import datetime
from pathlib import Path

from benchmarks.drivers import PINFOLD, Driver, drivers
from benchmarks.figures import Figure, WrongAnswerError
from benchmarks.node_lab import prepared_cluster, serving
from benchmarks.pod_memory import mebibytes, whole_pod
from benchmarks.start_steps import STEPS, Steps, steps
from lab import chart
from lab.cluster import Cluster
from lab.waiting import wait_for
from testing.workloads import Workloads, allowed_cpus, container

ROUNDS, PLAIN_PODS, CLAIMANTS = 8, 6, 6
STARTS = 11
_RATIO, _READY_SECONDS = 1.05, 1.0
# Asking after a pod while it starts would take a CPU from it.
_QUIET_SECONDS = 0.5
_STALLED_SECONDS = 5  # Something failed, and was tried again.

Starts = dict[tuple[str, Driver | None], list[Steps]]  # By the kind of pod, and the driver.

_numbers = itertools.count()


def measure(peer: Path | None) -> list[Figure]:
    everyone = drivers(peer)
    ready: dict[Driver, list[float]] = defaultdict(list)
    starts: Starts = defaultdict(list)
    moved: dict[Driver | None, int] = {}
    with prepared_cluster() as cluster:
        workloads = Workloads(cluster, cluster.node)
        chart.import_image(cluster)
        with serving(cluster.node, everyone[0]):  # The first pod and driver of a node take longer.
            _start(workloads, pinned=False)
        for number, driver in itertools.product(range(STARTS), everyone):
            time.sleep(random.Random(number).random())  # The kubelet looks for new drivers once a second.
            with serving(cluster.node, driver) as seconds:
                ready[driver].append(seconds)
        for number in range(ROUNDS):  # In turns, so that a change in the machine's speed falls on all.
            print(f"Starting pods, round {number + 1} of {ROUNDS}", file=sys.stderr)
            for driver in random.Random(number).sample([None, *everyone], len(everyone) + 1):
                workloads.delete_pods()
                with _installed(cluster, driver):
                    for kind, new in _turn(workloads, driver).items():
                        starts[kind, driver] += new
                    moved[driver] = _containers(cluster)
                    if driver == PINFOLD:
                        memory = _memory(cluster)
    ours, theirs = _pair(statistics.median(ready[driver]) for driver in everyone)
    readiness = Figure("Start to ready, with the real kubelet", ours, "s", _READY_SECONDS, theirs)
    ours, theirs = _pair(moved[driver] for driver in everyone)
    others = Figure("Containers that the runtime moves in that creation", ours, "", peer=theirs)
    return [*judge(starts, everyone), others, readiness, *memory]


def judge(starts: Starts, everyone: list[Driver]) -> Iterator[Figure]:
    def totals(kind: str, driver: Driver | None) -> list[float]:
        return [sum(start.values()) for start in starts[kind, driver]]

    bare = statistics.median(totals("plain", None))
    plain, pinned = (
        _pair(statistics.median(totals(kind, driver)) / bare for driver in everyone)
        for kind in ("plain", "pinned")
    )
    yield Figure("Pod start with no driver", bare * 1000, "ms")
    yield Figure("Pod start, against no driver", plain[0], "times", _RATIO, plain[1])
    error = _error(totals("plain", PINFOLD), totals("plain", None))
    yield Figure("That ratio's standard error", error, "times")
    if pinned[1] is None:
        yield Figure("Pod start with a claim, against no driver", pinned[0], "times", _RATIO)
    else:
        yield Figure("Pod start with a claim, against no driver", pinned[0], "times", peer=pinned[1])
        yield Figure("Pod start with a claim, against the peer", pinned[0] / pinned[1], "times", 1)
        error = _error(*(totals("pinned", driver) for driver in everyone))
        yield Figure("That ratio's standard error", error, "times")
    ours, theirs = _pair(max(totals("pinned", driver)) for driver in everyone)
    yield Figure("The slowest start with a claim", ours, "s", peer=theirs)
    for step in STEPS:
        ours, theirs = _pair(
            statistics.median(start[step] for start in starts["pinned", driver]) * 1000 for driver in everyone
        )
        yield Figure(f"Of a start with a claim: {step}", ours, "ms", peer=theirs)


def _pair(values: Iterable[float]) -> tuple[float, float | None]:
    """Pinfold's, and the peer's if there is one."""
    ours, *others = values
    return ours, next(iter(others), None)


def _error(ours: list[float], others: list[float]) -> float:
    """Of the ratio of their medians, by resampling."""
    draw = random.Random(0)

    def median(times: list[float]) -> float:
        return statistics.median(draw.choices(times, k=len(times)))

    return statistics.stdev(median(ours) / median(others) for _ in range(1000))


def _containers(cluster: Cluster) -> int:
    """After a driver's turn these are its own. The runtime updates each before it creates a claimant."""
    pods = cluster.api.get("/api/v1/pods?fieldSelector=status.phase=Running")["items"]
    return sum(len(pod["spec"]["containers"]) for pod in pods)


def _memory(cluster: Cluster) -> list[Figure]:
    node = cluster.node
    agent, standby = (chart.agent_pod(cluster, component=one).pid() for one in ("agent", "standby"))
    pod = whole_pod(node, agent)
    return [
        Figure("The agent in its pod, peak RSS", mebibytes(node, [agent], "VmHWM", file="status"), "MiB"),
        Figure("With pause container and shim", mebibytes(node, pod, "VmHWM", file="status"), "MiB"),
        Figure("The agent's whole pod, PSS", mebibytes(node, pod, "Pss"), "MiB"),
        Figure("With the standby's pod", mebibytes(node, pod + whole_pod(node, standby), "Pss"), "MiB"),
    ]


@contextlib.contextmanager
def _installed(cluster: Cluster, driver: Driver | None) -> Iterator[None]:
    """Pinfold comes by its chart, so that its controller, webhooks and policies count in its turns alone."""
    with contextlib.ExitStack() as stack:
        if driver == PINFOLD:
            stack.callback(chart.uninstall, cluster)
            chart.install(cluster, {"deviceClass": {"create": False}})  # The cluster has the same already.
        elif driver:
            stack.enter_context(serving(cluster.node, driver))
            # Its chart would run it in a container, which the runtime moves for each claim like any other.
            own = Workloads(cluster, cluster.node)
            stack.callback(own.clear)
            own.pod("for-the-peers-own").running()
        yield


def _turn(workloads: Workloads, driver: Driver | None) -> dict[str, list[Steps]]:
    time.sleep(2)
    starts = {"plain": [_start(workloads, pinned=False) for _ in range(PLAIN_PODS)]}
    if driver:
        for _ in range(CLAIMANTS):  # One by one, as the smallest lab has one CPU to give.
            _clear(workloads)
            starts.setdefault("pinned", []).append(_start(workloads, pinned=True))
        _clear(workloads)
    for kind, own in starts.items():
        spelt = " ".join(f"{sum(start.values()) * 1000:.0f}" for start in own)
        print(f"  {driver.name if driver else 'no driver'}, {kind}: {spelt} ms", file=sys.stderr)
    return starts


def _clear(workloads: Workloads) -> None:
    api = workloads.cluster.api
    workloads.delete_pods()
    api.delete(workloads.claims)
    wait_for("the claims to go", lambda: not api.get(workloads.claims)["items"])


def _start(workloads: Workloads, *, pinned: bool) -> Steps:
    """From the request that creates the pod, to the runtime's time stamp on its first output."""
    name = f"pod-{next(_numbers)}"
    if pinned:
        workloads.claim(name)
    time.sleep(_QUIET_SECONDS / 2)
    began = time.time()
    pod = workloads.pod(name, container(claims=[name] if pinned else []))
    admitted = time.time()
    time.sleep(_QUIET_SECONDS)
    pod.running()
    stamp, _, line = wait_for(
        "its first output", lambda: workloads.cluster.api.text(f"{pod.path}/log?timestamps=true")
    ).partition(" ")
    if pinned and len(allowed_cpus(line)[0]) != 1:
        raise WrongAnswerError(f"a pod with a claim for one CPU started with {line}")
    output = datetime.fromisoformat(stamp).timestamp()
    if output - began > _STALLED_SECONDS:  # The median would hide it.
        events = workloads.cluster.kubectl(
            "events", f"--namespace={workloads.namespace}", f"--for=pod/{name}"
        )
        print(f"  {name} took {output - began:.0f} s:\n{events}", file=sys.stderr)
    return steps(workloads.node.daemons["containerd"].log(), began, admitted, output)
