"""`python -m tests.chaos`. Its exit status is 1 if a verdict fails."""

import argparse
import math
import secrets
import signal
import sys
import tempfile
from pathlib import Path

from lab.errors import LabError
from lab.progress import say
from lab.versions import CONTAINERD, Versions
from tests.chaos.judge import judge
from tests.chaos.record import FACTS, load
from tests.chaos.report import report
from tests.chaos.run import run

_LIVES_PER_UPGRADE = 50


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.chaos", description="Chaos on the lab.")
    parser.add_argument("--lives", type=int, default=100, help="how many pods to run")
    parser.add_argument(
        "--upgrades", type=int, help=f"how many rolling upgrades; default: one for {_LIVES_PER_UPGRADE} pods"
    )
    parser.add_argument(
        "--seed", type=int, default=secrets.randbelow(10**6), help="fixes the dice, not the timing"
    )
    parser.add_argument(
        "--require-plugin", action="store_true", help="install with setupRuntime.requirePlugin"
    )
    where = parser.add_mutually_exclusive_group()
    where.add_argument("--out", type=Path, metavar="DIR", help="a new folder for the samples and logs")
    where.add_argument("--judge", type=Path, metavar="DIR", help="run nothing; judge an earlier run's folder")
    args = parser.parse_args()
    if args.lives < 1:
        parser.error("--lives must be 1 or more")
    if args.upgrades is None:
        args.upgrades = math.ceil(args.lives / _LIVES_PER_UPGRADE)
    if args.upgrades < 0:
        parser.error("--upgrades must be 0 or more")
    if args.out and args.out.exists():
        parser.error(f"{args.out} exists; give --out a new folder")
    if args.judge and not (args.judge / FACTS).exists():
        parser.error(f"{args.judge} has no {FACTS}; give --judge the folder of a run")

    folder = args.judge or args.out or Path(tempfile.mkdtemp(prefix="pinfold-chaos-"))
    if not args.judge:
        if args.require_plugin and Versions.from_environment().containerd != "2":
            parser.error(f"--require-plugin needs containerd 2; set {CONTAINERD}=2")
        say(f"Seed {args.seed}; samples and logs go to {folder}")
        run(folder, args.lives, args.upgrades, args.seed, args.require_plugin)
    facts, samples = load(folder)
    verdicts = judge(facts, samples)
    print(report(facts, samples, verdicts))
    return int(any(verdicts.values()))


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        sys.exit(main())
    except LabError as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit(130)
