"""On a whole lab: a latency-sensitive pod alone, and beside CPU hogs with and without a claim."""

import json
import statistics
import sys
import time
from collections import defaultdict
from pathlib import Path

from benchmarks import responder
from benchmarks.drivers import PINFOLD
from benchmarks.figures import Figure, WrongAnswerError, percentile
from benchmarks.node_lab import prepared_cluster, serving
from lab.waiting import wait_for
from tests.e2e.workloads import Workloads, container

ROUNDS, REQUESTS = 3, 5000
HOGS_PER_CPU = 2
_RATIO = 1.2
_SPIN = "trap 'exit 0' TERM; timeout 120 sh -c 'while :; do :; done' & wait"
# The lab's image has no Python, so the pod borrows the host's.
_BORROWED = sorted({"/usr", "/lib", "/lib64", sys.base_prefix, str(Path(responder.__file__).parent)})
_CASES = {"alone": (True, False), "pinned": (True, True), "unpinned": (False, True)}


def measure() -> list[Figure]:
    p99: dict[str, list[float]] = defaultdict(list)
    with prepared_cluster() as cluster, serving(cluster.node, PINFOLD):
        for number in range(ROUNDS):
            print(f"Running beside hogs, round {number + 1} of {ROUNDS}", file=sys.stderr)
            for case, (pinned, crowded) in _CASES.items():
                workloads = Workloads(cluster, cluster.node)
                p99[case].append(percentile(_latencies(workloads, pinned=pinned, crowded=crowded), 99))
                workloads.clear()
    alone, pinned, unpinned = (statistics.median(p99[case]) * 1000 for case in _CASES)
    return [
        Figure("Latency-sensitive pod alone, p99", alone, "ms"),
        Figure("Beside CPU hogs, pinned, p99", pinned, "ms", alone * _RATIO),
        Figure("Beside CPU hogs, unpinned, p99", unpinned, "ms"),
    ]


def _latencies(workloads: Workloads, *, pinned: bool, crowded: bool) -> list[float]:
    api, node = workloads.cluster.api, workloads.node
    cpus = int(api.get(f"/api/v1/nodes/{node.name}")["status"]["capacity"]["cpu"])
    hogs = [workloads.pod(f"hog-{n}", container(script=_SPIN)) for n in range(cpus * HOGS_PER_CPU * crowded)]
    for hog in hogs:
        hog.running()
    if pinned:
        workloads.claim("own")
    folders = {f"host-{n}": path for n, path in enumerate(_BORROWED) if Path(path).exists()}
    main = container(
        claims=["own"] if pinned else [],
        command=[str(Path(sys.executable).resolve()), "-I", responder.__file__, str(REQUESTS)],
        volumeMounts=[{"name": name, "mountPath": path, "readOnly": True} for name, path in folders.items()],
    )
    volumes = [{"name": name, "hostPath": {"path": path}} for name, path in folders.items()]
    pod = workloads.pod("responder", main, volumes=volumes, restartPolicy="Never").running()
    if pinned and any(pod.cpus() & hog.cpus() for hog in hogs):
        raise WrongAnswerError("a hog may run on the claimed CPU")
    time.sleep(3 + REQUESTS * responder.PERIOD_SECONDS)
    wait_for("the responder to end", lambda: "terminated" in pod.status()["state"], interval=1)
    if not all("running" in hog.status()["state"] and not hog.status()["restartCount"] for hog in hogs):
        raise WrongAnswerError("a hog ended early")
    return json.loads(pod.log())
