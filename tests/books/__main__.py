"""`python -m tests.books`. Its exit status is 1 if a promise is broken."""

import argparse
import sys
from collections import Counter

from tests.books.oracle import BrokenError
from tests.books.run import EVENTS, Run


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.books", description="Nothing is sold twice.")
    which = parser.add_mutually_exclusive_group()
    which.add_argument("--seeds", type=int, default=1000, help="how many seeds to run")
    which.add_argument("--seed", type=int, help="run this one, and tell its events")
    parser.add_argument("--first", type=int, default=0, help="the first of the seeds")
    parser.add_argument("--events", type=int, default=EVENTS, help="for each seed")
    args = parser.parse_args()

    seeds = range(args.first, args.first + args.seeds) if args.seed is None else [args.seed]
    seen, broken = Counter(), 0
    for seed in seeds:
        run, verdict = Run(seed), []
        try:
            run.play(args.events)
        except BrokenError as error:
            broken, verdict = broken + 1, [f"Seed {seed}: {error}"]
        seen += run.seen
        for line in run.story * (args.seed is not None) + verdict:
            print(line, flush=True)
    print(*(f"{count:8} {what}" for what, count in sorted(seen.items())), sep="\n")
    print(f"{broken} of {len(seeds)} seeds broke a promise")
    return int(broken > 0)


if __name__ == "__main__":
    sys.exit(main())
