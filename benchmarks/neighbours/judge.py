"""From the turns to figures. Intervals are of 95%, by resampling whole rounds."""

import random
import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from benchmarks.figures import Figure, percentile
from benchmarks.neighbours.columns import ALONE, QUIET, STATIC

PROGRAMS = ("Poller", "Redis", "PostgreSQL")
LATE_SECONDS = 0.002  # The next request is due by then.
_TARGETS = {ALONE: 1.2, STATIC: 0.5}
_DRAWS = 2000


@dataclass(frozen=True)
class Turn:
    latencies: Mapping[str, Sequence[float]]  # In seconds, by program.
    waits: Sequence[float]  # For each of the poller's requests: its time in the run queue.
    steal: float  # The share of the time that a hypervisor took.
    hog_seconds: float  # Of CPU time.
    idle_seconds: float  # Of the pod's first CPU.

    def p99(self, program: str) -> float:
        return percentile(self.latencies[program], 99) * 1000

    def late(self, program: str) -> float:
        return 100 * statistics.mean(one > LATE_SECONDS for one in self.latencies[program])


Turns = Mapping[str, Sequence[Turn]]  # By column, in the order of the rounds.


def figures(turns: Turns) -> list[Figure]:
    return [
        Figure(f"{program}'s p99, quiet against {other.lower()}", ratio, "times", limit)
        for program in PROGRAMS
        for other, limit in _TARGETS.items()
        for ratio in [statistics.median(_ratios(turns, program, other))]
    ]


def table(turns: Turns) -> str:
    rows = [["", *turns], ["---"] * (len(turns) + 1)]
    for program in PROGRAMS:
        tails = (
            with_interval(statistics.median, [turn.p99(program) for turn in own]) for own in turns.values()
        )
        rows.append([f"{program}: p99, ms", *tails])
    for program in PROGRAMS:
        shares = (
            with_interval(statistics.mean, [turn.late(program) for turn in own]) for own in turns.values()
        )
        rows.append([f"{program}: late, %", *shares])
    rows.append(["Late polls that waited for a CPU, %", *map(_waiting_share, turns.values())])
    rows.append(
        ["Steal, %", *(f"{100 * statistics.mean(t.steal for t in own):.1f}" for own in turns.values())]
    )
    lines = [f"| {' | '.join(row)} |" for row in rows]
    ratios = (
        f"{program}, quiet against {other.lower()}: "
        + with_interval(statistics.median, _ratios(turns, program, other))
        for program in PROGRAMS
        for other in _TARGETS
    )
    return "\n".join([*lines, "", *ratios])


def _ratios(turns: Turns, program: str, other: str) -> list[float]:
    pairs = zip(turns[QUIET], turns[other], strict=True)
    return [quiet.p99(program) / theirs.p99(program) for quiet, theirs in pairs]


def _waiting_share(turns: Sequence[Turn]) -> str:
    """Those that spent at least half of their delay in the run queue. The rest went to quota or steal."""
    pairs = (pair for turn in turns for pair in zip(turn.latencies["Poller"], turn.waits, strict=True))
    late = [wait >= latency / 2 for latency, wait in pairs if latency > LATE_SECONDS]
    return f"{100 * statistics.mean(late):.0f}" if late else "None late"


def with_interval(average: Callable[[Sequence[float]], float], values: Sequence[float]) -> str:
    draw = random.Random(0)
    drawn = sorted(average(draw.choices(values, k=len(values))) for _ in range(_DRAWS))
    return f"{average(values):.2f} ({drawn[_DRAWS // 40]:.2f} to {drawn[-_DRAWS // 40]:.2f})"
