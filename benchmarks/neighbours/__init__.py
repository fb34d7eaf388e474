"""On a whole lab: the tail latency of three programs beside CPU hogs, under each way to pin them."""

import random
import sys
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from benchmarks.figures import Figure
from benchmarks.neighbours import image
from benchmarks.neighbours.columns import Column, columns
from benchmarks.neighbours.judge import Turns, figures, table
from benchmarks.neighbours.turn import hold_control_plane, take_turn
from benchmarks.node_lab import prepared_cluster

ROUNDS = 10


def measure(peer: Path | None) -> list[Figure]:
    turns = take_turns(columns(peer))
    print(f"\n{table(turns)}")
    return figures(turns)


def take_turns(everyone: Sequence[Column]) -> Turns:
    turns = defaultdict(list)
    archive = image.archive()
    with prepared_cluster() as cluster:
        cluster.node.import_image(archive)
        hold_control_plane(cluster)
        for number in range(ROUNDS):  # In turns, so that a change in the machine's speed falls on all.
            print(f"Round {number + 1} of {ROUNDS}", file=sys.stderr)
            for column in random.Random(number).sample(everyone, len(everyone)):
                turns[column.name].append(take_turn(cluster, column))
    return {column.name: turns[column.name] for column in everyone}
