"""A large fleet beside a small one."""

import asyncio

from benchmarks.figures import Figure
from benchmarks.fleet.meter import ANSWER_BYTES, CALLS, REQUESTS, WATCH_BYTES
from benchmarks.fleet.script import CLAIM, DRAIN, PREEMPT, QUIET, Outcome, play
from benchmarks.fleet.simulated import clear, prepare, start_fleet
from lab.cluster import Cluster, start_cluster
from lab.progress import say
from lab.versions import options_from_environment

FEW, MANY = 10, 1000
GROWTH_LIMIT = 1.1  # What "as with 10 nodes" allows.
PATCH_LIMIT_SECONDS = 30
_BYTES = [WATCH_BYTES, ANSWER_BYTES]


def measure(nodes: int = MANY) -> list[Figure]:
    with start_cluster(options_from_environment()) as cluster:
        arguments = prepare(cluster)
        few = _play_with(cluster, FEW, arguments)
        clear(cluster)
        many = _play_with(cluster, nodes, arguments)
    figures = []
    for title, unit, counts, steps in (
        ("Bytes per agent while every node is drained in turn", "bytes", _BYTES, [DRAIN]),
        ("Bytes per agent while every node gets a pod with a claim", "bytes", _BYTES, [CLAIM]),
        ("Requests per agent in all", "requests", [REQUESTS], []),
        ("Watch bytes per agent in all", "bytes", [WATCH_BYTES], []),
        ("Answer bytes per agent in all", "bytes", [ANSWER_BYTES], []),
    ):
        small, large = (sum(one.mean(what, *steps) for what in counts) for one in (few, many))
        figures += [
            Figure(f"{title}, {FEW} nodes", small, unit),
            Figure(f"{title}, {nodes:,} nodes", large, unit, GROWTH_LIMIT * small),
        ]
    return [
        *figures,
        Figure("Requests per idle agent, watches aside", many.mean(CALLS, QUIET), "requests", 0),
        Figure("Requests per agent for another node's preemption", many.mean(CALLS, PREEMPT), "requests", 0),
        Figure(
            f"One patch in the slices of {nodes:,} nodes", many.seconds_to_slices, "s", PATCH_LIMIT_SECONDS
        ),
        Figure(f"Its status counts {nodes:,} nodes", many.seconds_to_status, "s"),
    ]


def _play_with(cluster: Cluster, size: int, controller_arguments: list[str]) -> Outcome:
    say(f"{size:,} simulated nodes")
    with start_fleet(cluster, size, controller_arguments) as fleet:
        return asyncio.run(play(fleet))
