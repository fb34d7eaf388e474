"""The lab's command line."""

import argparse
import sys

from lab.demo import run_demo
from lab.errors import LabError
from lab.playground import run_playground


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m lab", description="A real Kubernetes on this machine.")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("demo", help="show a pod getting CPUs of its own, then clean up")
    up = commands.add_parser("up", help="run a cluster with the agent until Ctrl-C")
    up.add_argument("flags", nargs="*", metavar="-- FLAG", help="passed on to pinfold agent")
    args = parser.parse_args()
    try:
        if args.command == "demo":
            run_demo()
        else:
            run_playground(args.flags)
    except LabError as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()
