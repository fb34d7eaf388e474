"""What the standby takes from a node, and how soon it is back after a restart of the runtime."""

import os
import re
import statistics
import time
from datetime import datetime

from benchmarks.figures import Figure
from benchmarks.pod_memory import mebibytes, whole_pod
from lab import chart
from lab.cluster import Cluster
from lab.node import Node
from lab.waiting import wait_for

IDLE_SECONDS, RESTARTS = 20, 5
_MOST_MEBIBYTES = 20
# The last pod's end still reaches the standby. And it dials at once only after a connection that lasted.
_SETTLE_SECONDS = 2
_CONNECTED = re.compile(r'time="(\S+)".*99-pinfold-standby\\?" connected')


def measure(cluster: Cluster) -> list[Figure]:
    node = cluster.node
    pid = chart.agent_pod(cluster, component="standby").pid()
    pod = whole_pod(node, pid)
    time.sleep(_SETTLE_SECONDS)
    before = _activity(node, pid)
    time.sleep(IDLE_SECONDS)
    milliseconds, wakeups = (now - then for now, then in zip(_activity(node, pid), before, strict=True))
    figures = [
        Figure("The standby's RSS", mebibytes(node, [pid], "Rss"), "MiB", _MOST_MEBIBYTES),
        Figure("With pause container and shim, PSS", mebibytes(node, pod, "Pss"), "MiB", _MOST_MEBIBYTES),
        Figure("The same, private", mebibytes(node, pod, "Private_Clean", "Private_Dirty"), "MiB"),
        Figure(f"The standby's CPU time in {IDLE_SECONDS} idle seconds", milliseconds, "ms", 0),
        Figure("Its wake-ups in that time", wakeups, "", 0),
    ]
    delays = [_reconnection(node) * 1000 for _ in range(RESTARTS)]
    return [
        *figures,
        Figure("From a new NRI socket to the standby's connection, median", statistics.median(delays), "ms"),
        Figure("The same, longest", max(delays), "ms"),
    ]


def _activity(node: Node, pid: int) -> tuple[int, int]:
    """The milliseconds that its threads have run, and how often they have left a CPU."""
    text = node.run(["sh", "-c", f"cat /proc/{pid}/task/*/status"])
    switches = sum(map(int, re.findall(r"ctxt_switches:\s*(\d+)", text)))
    ticks = sum(map(int, node.read(f"/proc/{pid}/stat").rpartition(")")[2].split()[11:13]))
    return ticks * 1000 // os.sysconf("SC_CLK_TCK"), switches


def _reconnection(node: Node) -> float:
    """By the socket's time stamp and the runtime's log, so that no polling competes with them."""
    time.sleep(_SETTLE_SECONDS)
    node.restart("containerd")
    found = wait_for("the standby to connect", lambda: _CONNECTED.search(node.daemons["containerd"].log()))
    made = float(node.run(["stat", "--format=%.9Y", "/var/run/nri/nri.sock"]))
    return datetime.fromisoformat(found[1]).timestamp() - made
