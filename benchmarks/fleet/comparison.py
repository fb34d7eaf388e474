"""A large fleet beside a small one."""

import asyncio

from benchmarks.figures import Figure
from benchmarks.fleet.meter import ANSWER_BYTES, CALLS, REQUESTS, WATCH_BYTES
from benchmarks.fleet.script import CORDON, QUIET, Outcome, play
from benchmarks.fleet.simulated import clear, prepare, start_fleet
from lab.cluster import Cluster, start_cluster
from lab.progress import say
from lab.versions import options_from_environment

FEW, MANY = 10, 1000
GROWTH_LIMIT = 1.1  # What "as with 10 nodes" allows.
PATCH_LIMIT_SECONDS = 30


def measure(nodes: int = MANY) -> list[Figure]:
    with start_cluster(options_from_environment()) as cluster:
        prepare(cluster)
        few = _play_with(cluster, FEW)
        clear(cluster)
        many = _play_with(cluster, nodes)
    figures = []
    for what, unit in ((REQUESTS, "requests"), (WATCH_BYTES, "bytes"), (ANSWER_BYTES, "bytes")):
        title = f"{what.capitalize()} per agent"
        figures += [
            Figure(f"{title}, {FEW} nodes", few.mean(what), unit),
            Figure(f"{title}, {nodes:,} nodes", many.mean(what), unit, GROWTH_LIMIT * few.mean(what)),
        ]
    return [
        *figures,
        Figure("Requests per idle agent, watches aside", many.mean(CALLS, QUIET), "requests", 0),
        Figure("Watch bytes per agent for another node's cordon", many.mean(WATCH_BYTES, CORDON), "bytes"),
        Figure(
            f"One patch in the slices of {nodes:,} nodes", many.seconds_to_slices, "s", PATCH_LIMIT_SECONDS
        ),
        Figure(f"Its status counts {nodes:,} nodes", many.seconds_to_status, "s"),
    ]


def _play_with(cluster: Cluster, size: int) -> Outcome:
    say(f"{size:,} simulated nodes")
    with start_fleet(cluster, size) as fleet:
        return asyncio.run(play(fleet))
