"""Prepares while the agent is upgraded: by a client that never lets up, and by the real kubelet."""

import json
import sys
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from benchmarks.figures import Figure, WrongAnswerError, percentile
from benchmarks.handover.kubelet_counts import failures
from lab import chart
from lab.cluster import Cluster
from lab.isolation.workspace import CHECKOUT
from testing.workloads import Workloads

UPGRADES = 5
_MOST_PODS = 200
_LONGEST_SECONDS = 1.0
_MEMORY = {
    "name": "memory",
    "exactly": {"deviceClassName": "dra.memory", "capacity": {"requests": {"size": "16Mi"}}},
}


def measure(cluster: Cluster) -> list[Figure]:
    node, workloads = cluster.node, Workloads(cluster, cluster.node)
    metrics = f"/api/v1/nodes/{node.name}/proxy/metrics"
    workloads.pinned("held").running()
    uid = cluster.api.get(f"{workloads.claims}/held")["metadata"]["uid"]
    before, over = cluster.api.text(metrics), threading.Event()
    command = [
        sys.executable,
        str(CHECKOUT / "benchmarks/handover/caller.py"),
        workloads.namespace,
        uid,
        "held",
    ]
    caller = node.spawn("caller", command, {"PYTHONPATH": str(CHECKOUT)})
    with ThreadPoolExecutor(1) as thread:
        try:
            caller.wait_ready(caller.log)
            starting = thread.submit(_start_pods, workloads, over)
            for number in range(1, UPGRADES + 1):
                print(f"Upgrade {number} of {UPGRADES}", file=sys.stderr)
                chart.install(cluster, {"podAnnotations": {"example.com/release": str(number)}})
            if not caller.running:
                raise WrongAnswerError(f"the client ended before the upgrades: {caller.log()[-500:]}")
        finally:
            over.set()
            caller.stop()
    calls = [json.loads(line) for line in caller.log().split("\n")[:-1] if line.startswith("{")]
    seconds, errors = (
        [one["seconds"] for one in calls],
        Counter(one["error"] for one in calls if one["error"]),
    )
    for error, count in errors.items():
        print(f"  {count} times: {error}", file=sys.stderr)
    return [
        Figure(f"Prepare calls during {UPGRADES} upgrades", len(calls), ""),
        Figure("Prepare during upgrades, p50", percentile(seconds, 50) * 1000, "ms"),
        Figure("Prepare during upgrades, longest", max(seconds), "s", _LONGEST_SECONDS),
        Figure("Prepare during upgrades, errors", errors.total(), "", 0),
        Figure("Pods with a claim started meanwhile", starting.result(), ""),
        Figure("Errors in the kubelet's DRA metrics", failures(before, cluster.api.text(metrics)), "", 0),
    ]


def _start_pods(workloads: Workloads, over: threading.Event) -> int:
    """They claim memory, since the smallest lab has one CPU to give. All have gone when it returns."""
    count = 0
    while count < _MOST_PODS and not over.is_set():
        workloads.pinned(f"pod-{count}", _MEMORY).running().delete()
        count += 1
    return count
