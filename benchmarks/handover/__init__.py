"""On a whole lab: what an upgrade costs a claim, and what the standby costs a node."""

from benchmarks.figures import Figure
from benchmarks.handover import standby, upgrades
from lab import chart
from lab.cluster import start_cluster
from lab.versions import options_from_environment


def measure() -> list[Figure]:
    with start_cluster(options_from_environment()) as cluster:
        chart.install(cluster)
        return [*upgrades.measure(cluster), *standby.measure(cluster)]
