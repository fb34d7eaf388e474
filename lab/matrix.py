"""Runs the native end-to-end tests on each combination of releases: `python -m lab.matrix`."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from xml.etree import ElementTree

from lab.errors import LabError
from lab.isolation.workspace import CHECKOUT, check_host
from lab.versions import LOGS, Versions

ROWS = {
    "1.34": Versions("1.34", "1.7"),
    "1.36": Versions("1.36", "2"),
    "1.37": Versions("1.37", "2"),
    "1.34-default": Versions("1.34", "1.7", "default"),
    "1.36-default": Versions("1.36", "2", "default"),
    "1.36-crun": Versions("1.36", "2", oci_runtime="crun"),
}


@dataclass(frozen=True)
class Result:
    # Tests by outcome: "passed", "failed" or "not run".
    counts: Counter[str]
    seconds: float
    # Why the row failed. Empty if it did not.
    problem: str = ""


def judge(status: int, report: Path, seconds: float) -> Result:
    """The result of a pytest run, from its exit status and JUnit report."""
    counts: Counter[str] = Counter()
    try:
        cases = list(ElementTree.parse(report).iter("testcase"))
    except (OSError, ElementTree.ParseError):
        cases = []
    for case in cases:
        tags = {child.tag for child in case}
        counts["failed" if tags & {"failure", "error"} else "not run" if "skipped" in tags else "passed"] += 1
    if status != 0:
        return Result(counts, seconds, f"pytest ended with status {status}")
    return Result(counts, seconds, "" if counts["passed"] else "no test ran")


def summary(results: Mapping[str, Result]) -> str:
    table = [("ROW", "KUBERNETES", "CONTAINERD", "GATES", "PASSED", "FAILED", "NOT RUN", "SECONDS", "RESULT")]
    for name, result in results.items():
        row, counts = ROWS[name], result.counts
        table.append(
            (
                *(name, row.kubernetes, row.containerd, row.gates),
                *(str(counts["passed"]), str(counts["failed"]), str(counts["not run"])),
                f"{result.seconds:.0f}",
                f"FAILED: {result.problem}" if result.problem else "ok",
            )
        )
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in table)


def _run(name: str, versions: Versions, pytest_args: Sequence[str]) -> Result:
    print(f"\nRow {name}", flush=True)
    try:
        check_host()
        # Here, so that a failed build is told once and not by every test.
        versions.programs()
    except LabError as error:
        print(error, file=sys.stderr)
        return Result(Counter(), 0, str(error).splitlines()[0])
    env = {**os.environ, **versions.environment(), "PINFOLD_LAB_NODE": "native"}
    if logs := env.get(LOGS):
        env[LOGS] = str(Path(logs, name).resolve())
    folders = ["tests/scheduler", "tests/e2e"]
    start = time.monotonic()
    with tempfile.TemporaryDirectory() as scratch:
        report = Path(scratch, "report.xml")
        command = [sys.executable, "-m", "pytest", *folders, f"--junitxml={report}", *pytest_args]
        status = subprocess.run(command, cwd=CHECKOUT, env=env).returncode
        return judge(status, report, time.monotonic() - start)


def main(argv: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(prog="python -m lab.matrix", description=__doc__)
    parser.add_argument("--row", action="append", choices=ROWS, help="a row to run; default: all")
    parser.add_argument("--build", action="store_true", help="only build the rows' programs; needs no lab")
    parser.add_argument("pytest_args", nargs="*", help="after --, arguments for pytest")
    arguments = parser.parse_args(argv)
    try:
        ready = Versions.from_environment().ready
        rows = {name: replace(ROWS[name], ready=ready) for name in arguments.row or ROWS}
        if arguments.build:
            for versions in rows.values():
                versions.programs()
            return 0
    except LabError as error:
        print(error, file=sys.stderr)
        return 1
    results = {name: _run(name, versions, arguments.pytest_args) for name, versions in rows.items()}
    print(f"\n{summary(results)}")
    return int(any(result.problem for result in results.values()))


if __name__ == "__main__":
    try:
        sys.exit(main(sys.argv[1:]))
    except KeyboardInterrupt:
        sys.exit(130)
