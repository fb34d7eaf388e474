"""Measures Pinfold against its targets, and beside another driver. Exits with 1 if a target is missed."""

import argparse
import os
import platform
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from benchmarks import (
    commands,
    fleet,
    handover,
    lending,
    neighbours,
    patch_statuses,
    placement_quality,
    placement_time,
    pod_start,
    preemption,
    protocols,
    tenants,
)
from benchmarks.figures import Figure, WrongAnswerError, stolen_seconds
from benchmarks.report import plot, row, table
from lab.errors import LabError
from testing.snapshots import SNAPSHOTS

# These share one lab.
_PROTOCOLS = ("prepare", "rested", "burst", "hooks", "synchronize", "ready", "idle", "features", "endurance")
_OTHERS: dict[str, Callable[[argparse.Namespace], list[Figure]]] = {
    "pod-start": lambda options: pod_start.measure(options.peer),
    "neighbours": lambda options: neighbours.measure(options.peer),
    "lending": lambda _: lending.measure(),
    "handover": lambda _: handover.measure(),
    "fleet": lambda _: fleet.measure(),
    "patch-statuses": lambda _: patch_statuses.measure(),
    "preemption": lambda _: preemption.on_a_node(),
    "preemption-scale": lambda _: preemption.at_scale(),
    "placement-time": lambda _: placement_time.measure(),
    "placement-quality": lambda options: placement_quality.measure(options.snapshots),
    "commands": lambda _: commands.measure(),
    "tenants": lambda _: tenants.measure(),
}
_NAMES = (*_PROTOCOLS, *_OTHERS)
_ON_REQUEST = "tenants"  # It needs a virtual node.


def measure(options: argparse.Namespace) -> Iterator[Figure]:
    names = options.names or [name for name in _NAMES if name != _ON_REQUEST]
    if parts := [name for name in _PROTOCOLS if name in names]:
        yield from protocols.measure(parts, options.peer)
    for name, benchmark in _OTHERS.items():
        if name in names:
            yield from benchmark(options)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument(
        "names", nargs="*", metavar="NAME", help=f"of {', '.join(_NAMES)}; default: all but {_ON_REQUEST}"
    )
    parser.add_argument(
        "--peer",
        type=lambda name: Path(name).resolve(),
        help="a driver binary with the flags of dra-driver-cpu",
    )
    parser.add_argument("--plot", type=Path, metavar="FILE.svg", help="where to draw the figures")
    parser.add_argument("--snapshots", type=Path, default=SNAPSHOTS, help="sysfs archives, for placement")
    options = parser.parse_args()
    if unknown := [name for name in options.names if name not in _NAMES]:
        parser.error(f"there is no benchmark {unknown[0]}; choose from {', '.join(_NAMES)}")
    if options.peer and not (options.peer.is_file() and os.access(options.peer, os.X_OK)):
        parser.error(f"--peer {options.peer} is no executable file; name the driver's binary")
    if options.plot and not options.plot.parent.is_dir():
        parser.error(f"--plot: there is no directory {options.plot.parent}; make it first")
    return options


def main() -> int:
    options = parse_arguments()
    print(f"Python {platform.python_version()}, {os.cpu_count()} CPUs, load {os.getloadavg()[0]:.1f}")
    figures: list[Figure] = []
    stolen, began = stolen_seconds(), time.monotonic()
    try:
        for figure in measure(options):
            figures.append(figure)
            print(row(figure), file=sys.stderr)
    except (WrongAnswerError, LabError) as error:
        print(f"The run ended early: {error}", file=sys.stderr)
        return 2
    finally:
        print(f"\n{table(figures)}")
        share = (stolen_seconds() - stolen) / (time.monotonic() - began) / (os.cpu_count() or 1)
        print(f"\nA hypervisor kept the CPUs waiting for {share:.1%} of the time.", file=sys.stderr)
    if options.plot:
        options.plot.write_text(plot(figures))
    return int(any(figure.is_missed for figure in figures))


if __name__ == "__main__":
    sys.exit(main())
