"""On a whole lab: how long a driver takes to get ready, and what it adds to the start of a pod."""

import contextlib
import itertools
import random
import statistics
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path

from benchmarks.drivers import PINFOLD, Driver, drivers
from benchmarks.figures import Figure, WrongAnswerError
from benchmarks.node_lab import prepared_cluster, serving
from lab import chart
from lab.cluster import Cluster
from lab.waiting import wait_for
from testing.workloads import Workloads, allowed_cpus, container

ROUNDS, PLAIN_PODS, CLAIMANTS = 8, 6, 2
STARTS = 11
_RATIO, _READY_SECONDS = 1.05, 1.0
# Asking after a pod while it starts would take a CPU from it.
_QUIET_SECONDS = 0.5

_numbers = itertools.count()


def measure(peer: Path | None) -> list[Figure]:
    everyone = drivers(peer)
    samples: dict[tuple[str, Driver | None], list[float]] = defaultdict(list)
    with prepared_cluster() as cluster:
        workloads = Workloads(cluster, cluster.node)
        chart.import_image(cluster)
        with serving(cluster.node, everyone[0]):  # An image has its bytecode compiled, too.
            _start(workloads, pinned=False)
        for number, driver in itertools.product(range(STARTS), everyone):
            time.sleep(random.Random(number).random())  # The kubelet looks for new drivers once a second.
            with serving(cluster.node, driver) as seconds:
                samples["ready", driver].append(seconds)
        for number in range(ROUNDS):  # In turns, so that a change in the machine's speed falls on all.
            print(f"Starting pods, round {number + 1} of {ROUNDS}", file=sys.stderr)
            for driver in random.Random(number).sample([None, *everyone], len(everyone) + 1):
                for kind, seconds in _turn(workloads, driver).items():
                    samples[kind, driver] += seconds
                    spelt = " ".join(f"{one * 1000:.0f}" for one in seconds)
                    print(f"  {driver.name if driver else 'no driver'}, {kind}: {spelt} ms", file=sys.stderr)

    def medians(kind: str, scale: float = 1) -> list[float | None]:
        return [*(statistics.median(samples[kind, driver]) / scale for driver in everyone), None][:2]

    bare = statistics.median(samples["plain", None])
    plain, pinned, ready = medians("plain", bare), medians("pinned", bare), medians("ready")
    return [
        Figure("Pod start with no driver", bare * 1000, "ms"),
        Figure("Pod start, against no driver", plain[0], "times", _RATIO, plain[1]),
        Figure(
            "That ratio's standard error",
            _error(samples["plain", everyone[0]], samples["plain", None]),
            "times",
        ),
        Figure("Pod start with a claim, against no driver", pinned[0], "times", _RATIO, pinned[1]),
        Figure("Start to ready, with the real kubelet", ready[0], "s", _READY_SECONDS, ready[1]),
    ]


def _error(ours: list[float], bare: list[float]) -> float:
    """Of the ratio of their medians, by resampling."""
    draw = random.Random(0)

    def median(times: list[float]) -> float:
        return statistics.median(draw.choices(times, k=len(times)))

    return statistics.stdev(median(ours) / median(bare) for _ in range(1000))


@contextlib.contextmanager
def _installed(cluster: Cluster, driver: Driver | None) -> Iterator[None]:
    """Pinfold comes by its chart, so that its controller, webhooks and policies count in its turns alone."""
    with contextlib.ExitStack() as stack:
        if driver == PINFOLD:
            stack.callback(chart.uninstall, cluster)
            chart.install(cluster, {"deviceClass": {"create": False}})  # The cluster has the same already.
        elif driver:
            stack.enter_context(serving(cluster.node, driver))
        yield


def _turn(workloads: Workloads, driver: Driver | None) -> dict[str, list[float]]:
    workloads.delete_pods()
    with _installed(workloads.cluster, driver):
        time.sleep(2)
        plain = [_start(workloads, pinned=False) for _ in range(PLAIN_PODS)]
        if driver is None:
            return {"plain": plain}
        pinned = []
        for _ in range(CLAIMANTS):  # One by one, as the smallest lab has one CPU to give.
            _clear(workloads)
            pinned.append(_start(workloads, pinned=True))
        _clear(workloads)
        return {"plain": plain, "pinned": pinned}


def _clear(workloads: Workloads) -> None:
    api = workloads.cluster.api
    workloads.delete_pods()
    api.delete(workloads.claims)
    wait_for("the claims to go", lambda: not api.get(workloads.claims)["items"])


def _start(workloads: Workloads, *, pinned: bool) -> float:
    """From the request that creates the pod, to the runtime's time stamp on its first output."""
    name = f"pod-{next(_numbers)}"
    if pinned:
        workloads.claim(name)
    time.sleep(_QUIET_SECONDS / 2)
    began = time.time()
    pod = workloads.pod(name, container(claims=[name] if pinned else []))
    time.sleep(_QUIET_SECONDS)
    pod.running()
    stamp, _, line = wait_for(
        "its first output", lambda: workloads.cluster.api.text(f"{pod.path}/log?timestamps=true")
    ).partition(" ")
    if pinned and len(allowed_cpus(line)[0]) != 1:
        raise WrongAnswerError(f"a pod with a claim for one CPU started with {line}")
    return datetime.fromisoformat(stamp).timestamp() - began
