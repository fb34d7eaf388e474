"""Runs the simulation. docs/development/testing.md#the-simulation says what it does."""

import argparse
import contextlib
import gc
import multiprocessing
import os
import signal
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

if os.environ.get("PYTHONHASHSEED") != "0":  # The agent walks sets of strings.
    os.execve(sys.executable, sys.orig_argv, os.environ | {"PYTHONHASHSEED": "0"})

from tests.simulation import planted
from tests.simulation.preemption import planted as planted_in_preemption
from tests.simulation.preemption.run import run_seed as run_seed_of_preemption
from tests.simulation.process import MOMENTS, Crash
from tests.simulation.run import run_script, run_seed

_MEMORY = "/dev/shm"
_PROGRESS_EVERY = 500
_PARTS = {
    "agent": (run_seed, planted.BUGS),
    "preemption": (run_seed_of_preemption, planted_in_preemption.BUGS),
}
_BUGS = {name: bug for _, bugs in _PARTS.values() for name, bug in bugs.items()}
_interruptions = []  # They end the soak after the seed at hand, with its summary.


def main():
    options = (parser := _parser()).parse_args()
    parts = [
        part
        for part, (_, bugs) in _PARTS.items()
        if options.only in (None, part) and options.plant in (None, "each", *bugs)
    ]
    if not parts or ((options.crash or options.sweep) and "agent" not in parts):
        parser.error("those options are for different parts; leave one of them out")
    gc.freeze()
    gc.set_threshold(20_000)
    parent = _MEMORY if os.access(_MEMORY, os.W_OK) else None
    with tempfile.TemporaryDirectory(prefix="pinfold-", dir=parent) as directory:
        workspace = Path(directory).resolve()
        seeds = range(options.first, options.first + options.seeds)
        if options.plant == "each":
            return sum(_hunt(part, seeds, workspace) for part in parts) > 0
        bug = _BUGS.get(options.plant)
        only_faults = bug.shown_by if bug else ()
        with bug.planted() if bug else contextlib.nullcontext():
            if options.seed is not None:
                outcomes = [_PARTS[part][0](options.seed, workspace, print, only_faults) for part in parts]
                return any(outcome.violation for outcome in outcomes)
            if options.crash:
                return bool(run_script(options.crash, workspace, print).violation)
            if options.sweep:
                return _sweep(workspace, is_quick=options.sweep == "quick")
            for number in (signal.SIGINT, signal.SIGTERM):
                signal.signal(number, lambda number, _: _interruptions.append(number))
            run = partial(_run_in_own_folder, workspace, only_faults)
            return (
                sum(_soak(part, seeds, partial(run, part), options) for part in parts if not _interruptions)
                > 0
            )


def _parser():
    parser = argparse.ArgumentParser(prog="python -m tests.simulation", description=__doc__)
    add = parser.add_argument
    add("--only", choices=_PARTS, help="simulate this part alone")
    add("--seeds", type=_positive, default=100, metavar="N", help="how many seeds to run")
    add("--first", type=int, default=0, metavar="SEED", help="the first of them")
    add("--jobs", type=_positive, default=1, metavar="N", help="how many processes run them")
    add("--digests", action="store_true", help="print a digest of each seed's trace")
    add("--seed", type=int, help="replay this seed alone, with its trace and log")
    add("--sweep", choices=["quick", "full"], help="crash at each write of a script: once, or at each moment")
    add("--crash", type=_crash, metavar="WRITE:MOMENT", help="replay one run of the sweep, such as 12:torn")
    add(
        "--plant", choices=[*_BUGS, "each"], help="plant this bug; with `each`, find the seed that shows each"
    )
    return parser


def _positive(text):
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a number from 1 up")
    return int(text)


def _crash(text):
    write, _, moment = text.partition(":")
    if not write.isdecimal() or moment not in MOMENTS:
        raise argparse.ArgumentTypeError(f"write a number, a colon and one of {', '.join(MOMENTS)}")
    return Crash(int(write), moment)


def _run_in_own_folder(workspace, only_faults, part, seed):
    try:
        return _PARTS[part][0](seed, workspace / f"{os.getpid():07}", None, only_faults)
    except Exception as error:
        error.add_note(f"The simulation itself failed on --only={part} --seed={seed}.")
        raise


def _soak(part, seeds, run, options):
    began, fired, failed, steps, seconds, settling = time.perf_counter(), Counter(), 0, 0, 0.0, 0.0
    with contextlib.ExitStack() as stack:
        each = map
        if options.jobs > 1:
            pool = ProcessPoolExecutor(options.jobs, multiprocessing.get_context("fork"))
            stack.callback(pool.shutdown, cancel_futures=True)
            each = pool.map
        for done, outcome in enumerate(each(run, seeds), 1):
            fired += outcome.fired
            steps, seconds = steps + outcome.steps, seconds + outcome.seconds
            settling = max(settling, outcome.longest_settling)
            if options.digests:
                print(f"digest {part} {outcome.seed}: {outcome.digest}")
            if outcome.violation:
                failed += 1
                print(f"--only={part} --seed={outcome.seed} breaks {outcome.violation}", flush=True)
            if done % _PROGRESS_EVERY == 0:
                print(f"{part}: {done} seeds, {failed} failed", file=sys.stderr, flush=True)
            if _interruptions:
                break
    _print_faults(fired)
    print(
        f"{part}: {done} seeds, {failed} failed: {steps} steps in {seconds / 3600:.1f} virtual hours, "
        f"{time.perf_counter() - began:.0f} real seconds; settled within {settling:.0f} s"
    )
    return bool(failed or _interruptions)


def _sweep(workspace, *, is_quick):
    plain = run_script(None, workspace)
    if plain.violation:
        print(f"without a crash, the script breaks {plain.violation}")
        return True
    crashes = [
        Crash(write, moment)
        for write, can_tear in enumerate(plain.writes)
        for moment in (("torn" if can_tear else "after",) if is_quick else MOMENTS)
        if can_tear or moment != "torn"
    ]
    fired, failed = Counter(), 0
    for crash in crashes:
        outcome = run_script(crash, workspace)
        fired += outcome.fired
        if outcome.violation or not outcome.fired[f"crash {crash.moment}"]:
            failed += 1
            print(
                f"--crash {crash.write}:{crash.moment} breaks {outcome.violation or 'nothing: it never came'}"
            )
    _print_faults(fired)
    print(f"{len(crashes)} crashes at {len(plain.writes)} writes, {failed} failed")
    return bool(failed)


def _hunt(part, seeds, workspace):
    missed, (run, bugs) = False, _PARTS[part]
    for name, bug in bugs.items():
        with bug.planted():
            outcomes = (run(seed, workspace, None, bug.shown_by) for seed in seeds)
            caught = next((outcome for outcome in outcomes if outcome.violation), None)
        print(f"{name}: seed {caught.seed} breaks {caught.violation}" if caught else f"{name}: NOT CAUGHT")
        missed |= caught is None
    return missed


def _print_faults(fired):
    for fault, count in sorted(fired.items()):
        print(f"{count:9}  {fault}")


sys.exit(int(main()))
