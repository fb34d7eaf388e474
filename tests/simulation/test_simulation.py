"""The simulation fixes the hash seed and the log of its process, so each test runs it in one of its own."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.simulation.planted import BUGS
from tests.simulation.preemption import planted as preemption
from tests.simulation.preemption.run import CHANGES, FAULTS
from tests.simulation.storm import AMBIENT, STRIKES
from tests.simulation.story import PROMISES

SEEDS = 49


def simulate(*arguments, status=0, **env):
    done = subprocess.run(
        [sys.executable, "-m", "tests.simulation", *arguments],
        cwd=Path(__file__).parents[2],
        env=os.environ | env,
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stderr) == (status, ""), done.stdout[-4000:] + done.stderr
    return done.stdout


def fired(output):
    return set(re.findall(r"^ *[1-9][0-9]*  (.*)$", output, re.MULTILINE))


def digests(output):
    return dict(re.findall(r"^digest ([a-z]+ [0-9]+): (.*)$", output, re.MULTILINE))


def never_fired(part, faults, output):
    assert f"{part}: {SEEDS} seeds, 0 failed" in output
    missing = faults - fired(output)
    # Any change to the product deals the chances anew, so a rare fault may need more seeds.
    for first in range(SEEDS, 10 * SEEDS, SEEDS):
        if missing:
            missing -= fired(simulate(f"--only={part}", f"--first={first}", f"--seeds={SEEDS}"))
    return missing


@pytest.fixture(scope="module")
def quick():
    return simulate(f"--seeds={SEEDS}", "--digests", PYTHONHASHSEED="1")


def test_the_promises_hold_while_every_kind_of_fault_fires(quick):
    effects = {"crash before", "crash after", "CPU plugged in", "container created in a gap"}
    effects |= {"claim moved", "CPUs borrowed"}
    assert never_fired("agent", {*AMBIENT, *STRIKES, *effects} - {"crash"}, quick) == set()


def test_preemption_keeps_its_promises_while_every_kind_of_fault_fires(quick):
    effects = {"pod evicted", "room taken by its pod", "room taken over", "pod paused"}
    assert never_fired("preemption", {*FAULTS, *CHANGES, *effects}, quick) == set()


def test_a_seed_gives_the_same_trace_in_another_process_and_order(quick):
    again = digests(simulate("--first=20", "--seeds=7", "--jobs=2", "--digests", PYTHONHASHSEED="2"))
    assert len(set(again.values())) == 2 * 7
    assert again.items() <= digests(quick).items()


def test_a_crash_at_any_write_of_a_claims_life_loses_nothing():
    output = simulate("--sweep=quick")
    kinds = ("open", "file write", "rename", "unlink", "mkdir", "kernel write", "resctrl write", "API write")
    assert {f"crash at {kind}" for kind in kinds} | {"crash torn"} <= fired(output)
    assert output.endswith(", 0 failed\n")


def test_each_planted_bug_is_caught_and_its_seed_replays_it():
    output = simulate("--plant=each")
    caught = {
        line[0]: line[1:] for line in re.findall(r"^(\S+): seed ([0-9]+) breaks (.*)$", output, re.MULTILINE)
    }
    assert caught.keys() == BUGS.keys() | preemption.BUGS.keys()
    assert {int(verdict.split()[1]) for _, verdict in caught.values()} == PROMISES.keys()
    seed, verdict = caught["pool-not-in-reply"]
    assert f"BROKEN   {verdict}" in simulate("--plant=pool-not-in-reply", f"--seed={seed}", status=1)
