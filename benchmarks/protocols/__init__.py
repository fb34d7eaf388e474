"""One driver at a time between the real API server and our own ends of the kubelet's and NRI's protocols.

`__main__` does the work inside a lab node, where a driver finds the usual paths and leaves the host's alone.
"""

import json
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.figures import Figure, WrongAnswerError
from benchmarks.node_lab import prepared_cluster
from lab.isolation.workspace import CHECKOUT
from lab.programs.cache import cache_root
from lab.programs.libfuse import libfuse
from lab.service import Service


def measure(parts: list[str], peer: Path | None) -> Iterator[Figure]:
    libfuse()  # The lab has no way out, so the resctrl double cannot fetch it there.
    with prepared_cluster() as cluster:
        node = cluster.node
        # Their parts are played here, and they would undo the claims of pods that do not exist.
        for name in ("kubelet", "containerd"):
            node.stop(name)
        for name in ("kube-scheduler", "kube-controller-manager"):
            cluster.stop(name)
        words = [sys.executable, "-m", __name__, node.name, node.kubeconfig, *parts]
        harness = node.spawn(
            "harness",
            [*words, *([f"--peer={peer}"] if peer else [])],
            {"PYTHONPATH": str(CHECKOUT), "PINFOLD_LAB_CACHE": str(cache_root())},
        )
        yield from _follow(harness)


def _follow(harness: Service) -> Iterator[Figure]:
    """Figures come as lines of JSON, and all else is progress."""
    seen = 0
    while True:
        status = harness.poll()
        *lines, _ = harness.log().split("\n")
        for line in lines[seen:]:
            if line.startswith('{"measure"'):
                yield Figure(**json.loads(line))
            else:
                print(line, file=sys.stderr)
        seen = len(lines)
        if status:
            raise WrongAnswerError(f"the harness ended with status {status}; the cause is above")
        if status == 0:
            return
        time.sleep(1)
