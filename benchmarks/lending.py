"""On a whole lab: what BestEffort hogs gain of a claim's idle time, and what that costs its owner."""

import statistics
from dataclasses import replace

from benchmarks.figures import Figure
from benchmarks.neighbours import take_turns
from benchmarks.neighbours.columns import PINNED, columns
from benchmarks.neighbours.judge import PROGRAMS, with_interval

UNUSED_TARGET, LATENCY_TARGET = 30, 1.5


def measure() -> list[Figure]:
    pinned = next(column for column in columns(None) if column.name == PINNED)
    keeping = replace(pinned, name="Kept", has_best_effort_hogs=True)
    kept, lent = take_turns([keeping, replace(keeping, name="Lent", lends=True)]).values()
    rounds = list(zip(kept, lent, strict=True))
    # The hogs fill the other CPUs either way, so what they run longer, they run on the claim's.
    unused = [100 * (1 - (one.hog_seconds - base.hog_seconds) / base.idle_seconds) for base, one in rounds]
    print(f"\nIdle time that the hogs did not get, %: {with_interval(statistics.median, unused)}")
    figures = [
        Figure("Lending: idle time that batch does not get", statistics.median(unused), "%", UNUSED_TARGET)
    ]
    for program in PROGRAMS:
        ratios = [one.p99(program) / base.p99(program) for base, one in rounds]
        series = [[turn.p99(program) for turn in turns] for turns in (kept, lent)]
        told = (with_interval(statistics.median, values) for values in (*series, ratios))
        print("{}: p99 {} ms kept, {} lent; {} times".format(program, *told))
        title = f"Lending: {program}'s p99, against a claim that does not lend"
        figures.append(Figure(title, statistics.median(ratios), "times", LATENCY_TARGET))
    return figures
