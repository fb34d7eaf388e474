"""Fuzz Pinfold's own parsers. An input that fails is saved."""

import argparse
import secrets
import sys
from pathlib import Path

from tests.fuzz.runner import Plan, fuzz
from tests.fuzz.targets import TARGETS


def main() -> int:
    parser = argparse.ArgumentParser("python -m tests.fuzz", description=__doc__)
    parser.add_argument("targets", nargs="*", metavar="TARGET", help=f"default: {', '.join(TARGETS)}")
    parser.add_argument("--seconds", type=float, default=300, help="CPU time, for all targets together")
    parser.add_argument("--quick", action="store_true", help="a fixed number of small inputs instead")
    parser.add_argument("--growth", type=int, default=2 << 20, help="the most bytes that a mutation adds")
    parser.add_argument("--seed", type=int, default=secrets.randbelow(1 << 32))
    parser.add_argument("--failures", type=Path, default=Path("fuzz-failures"), metavar="DIR")
    parser.add_argument("--replay", type=Path, metavar="FILE", help="run a saved input, without limits")
    options = parser.parse_args()
    names = [options.replay.name.partition(".")[0]] if options.replay else options.targets or list(TARGETS)
    if unknown := [name for name in names if name not in TARGETS]:
        parser.error(f"there is no target {unknown[0]}; choose from {', '.join(TARGETS)}")
    if not (options.seconds > 0 and options.growth > 0):
        parser.error("--seconds and --growth must be above 0")
    if options.replay:
        print("accepted" if TARGETS[names[0]].accepts(options.replay.read_bytes()) else "refused")
        return 0
    plan = Plan(options.seed, options.failures, options.growth, options.seconds / len(names))
    if options.quick:
        plan = Plan(options.seed, options.failures, examples=15, growth=500)
    print(f"seed {plan.seed}")
    outcomes = []
    for name in names:
        outcomes.append(fuzz(TARGETS[name], plan))
        print(outcomes[-1], flush=True)
    failed = sum(one.verdict != "ok" for one in outcomes)
    tried = sum(one.accepted + one.refused for one in outcomes)
    print(f"{tried} inputs; {failed} of {len(names)} targets failed")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
