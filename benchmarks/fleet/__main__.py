"""`python -m benchmarks.fleet [--nodes N]`. It needs root, as the lab does."""

import argparse
import sys

from benchmarks.figures import WrongAnswerError
from benchmarks.fleet.comparison import FEW, MANY, measure
from lab.errors import LabError


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.fleet", description=__doc__)
    parser.add_argument("--nodes", type=int, default=MANY, help=f"compared with {FEW} (default: {MANY})")
    nodes = parser.parse_args().nodes
    if nodes < FEW:
        parser.error(f"--nodes {nodes} is too few; write {FEW} or more")
    try:
        figures = measure(nodes)
    except (LabError, WrongAnswerError) as error:
        print(error, file=sys.stderr)
        return 1
    for figure in figures:
        target = "" if figure.limit is None else f"at most {figure.limit:,.1f}"
        line = f"{figure.measure:<76}{figure.value:>10,.1f} {figure.unit:<9}{target}"
        print(line.rstrip() + "  MISSED" * figure.is_missed)
    return int(any(figure.is_missed for figure in figures))


if __name__ == "__main__":
    sys.exit(main())
