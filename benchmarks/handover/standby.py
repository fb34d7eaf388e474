"""What the standby takes from a node, and how soon it is back after a restart of the runtime."""

import os
import re
import statistics
import time
from datetime import datetime

from benchmarks.figures import Figure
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
    shim = _field(node.read(f"/proc/{pid}/status"), "PPid")
    # The shim's children are the standby and its pause container.
    pod = [shim, *map(int, node.run(["pgrep", "-P", str(shim)]).split())]
    time.sleep(_SETTLE_SECONDS)
    before = _activity(node, pid)
    time.sleep(IDLE_SECONDS)
    milliseconds, wakeups = (now - then for now, then in zip(_activity(node, pid), before, strict=True))
    figures = [
        Figure("The standby's RSS", _mebibytes(node, [pid], "Rss"), "MiB", _MOST_MEBIBYTES),
        Figure("With pause container and shim, PSS", _mebibytes(node, pod, "Pss"), "MiB", _MOST_MEBIBYTES),
        Figure("The same, private", _mebibytes(node, pod, "Private_Clean", "Private_Dirty"), "MiB"),
        Figure(f"The standby's CPU time in {IDLE_SECONDS} idle seconds", milliseconds, "ms", 0),
        Figure("Its wake-ups in that time", wakeups, "", 0),
    ]
    delays = [_reconnection(node) * 1000 for _ in range(RESTARTS)]
    return [
        *figures,
        Figure("From a new NRI socket to the standby's connection, median", statistics.median(delays), "ms"),
        Figure("The same, longest", max(delays), "ms"),
    ]


def _field(text: str, name: str) -> int:
    return int(re.search(rf"^{name}:\s*(\d+)", text, re.MULTILINE)[1])


def _mebibytes(node: Node, pids: list[int], *fields: str) -> float:
    rollups = [node.read(f"/proc/{pid}/smaps_rollup") for pid in pids]
    return sum(_field(rollup, name) for rollup in rollups for name in fields) / 1024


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
