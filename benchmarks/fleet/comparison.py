"""A large fleet beside a small one."""

import asyncio
from dataclasses import replace

from benchmarks.figures import Figure
from benchmarks.fleet.meter import ANSWER_BYTES, BOOKMARK_BYTES, CALLS, REQUESTS, WATCH_BYTES
from benchmarks.fleet.script import DRAIN, PREEMPT, QUIET, Outcome, play
from benchmarks.fleet.simulated import clear, prepare, start_fleet
from lab.cluster import Cluster, start_cluster
from lab.progress import say
from lab.versions import options_from_environment

FEW, MANY = 10, 1000
GROWTH_LIMIT = 1.1  # What "as with 10 nodes" allows.
PATCH_LIMIT_SECONDS = 30
# The control plane shares its CPUs with all agents, so it collects its garbage less often.
_GO = {"GOGC": "400", "GOMEMLIMIT": "4GiB"}


def measure(nodes: int = MANY) -> list[Figure]:
    with start_cluster(replace(options_from_environment(), control_plane_env=_GO)) as cluster:
        arguments = prepare(cluster)
        few = _play_with(cluster, FEW, arguments)
        clear(cluster)
        many = _play_with(cluster, nodes, arguments)
    figures = []
    for title, unit, cost in (
        ("Bytes per agent while every node is drained in turn", "bytes", lambda one: _bytes(one, DRAIN)),
        (
            "Bytes per agent in those drains, bookmarks aside",
            "bytes",
            lambda one: _bytes(one, DRAIN) - one.mean(BOOKMARK_BYTES, DRAIN),
        ),
        ("Bytes per agent in all", "bytes", _bytes),
        ("Requests per agent in all", "requests", lambda one: one.mean(REQUESTS)),
        (
            "Watch bytes per agent, bookmarks aside",
            "bytes",
            lambda one: one.mean(WATCH_BYTES) - one.mean(BOOKMARK_BYTES),
        ),
        ("Answer bytes per agent", "bytes", lambda one: one.mean(ANSWER_BYTES)),
    ):
        small, large = cost(few), cost(many)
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


def _bytes(outcome: Outcome, *steps: str) -> float:
    return outcome.mean(WATCH_BYTES, *steps) + outcome.mean(ANSWER_BYTES, *steps)
