"""Runs a target in a child process, which the kernel ends if one input takes too long or too much."""

import hashlib
import itertools
import mmap
import os
import resource
import signal
import struct
import sys
import tempfile
import time
import traceback
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from random import Random
from typing import NoReturn

from hypothesis import HealthCheck, Phase, given, seed, settings
from hypothesis import strategies as st

from tests.fuzz.mutation import mutated
from tests.fuzz.target import Target

MEMORY = 256 << 20  # Of address space, beyond what the child starts with.
_MUTANTS = 15  # Of each generated input. One costs far less than generating does.
_BATCH = 100
_WALL_FACTOR = 40  # For an input that blocks, and so uses no CPU.
_COUNTS = struct.Struct("QQd")
_NO_MEMORY = 3
_VERDICTS = {0: "ok", _NO_MEMORY: "memory", -signal.SIGPROF: "hang", -signal.SIGALRM: "hang"}


@dataclass(frozen=True)
class Plan:
    seed: int
    failures: Path
    growth: int  # The most bytes that a mutation adds.
    seconds: float = 0  # Of CPU time. With none, `examples` inputs are generated.
    examples: int = _BATCH


@dataclass(frozen=True)
class Outcome:
    target: str
    verdict: str  # ok, crash, hang or memory.
    accepted: int
    refused: int
    slowest: float
    saved: Path | None

    def __str__(self) -> str:
        counts = f"{self.accepted:>8} accepted {self.refused:>8} refused  slowest {self.slowest:5.2f} s"
        return f"{self.target:<16}{self.verdict:<7}{counts}  {self.saved or ''}".rstrip()


def fuzz(target: Target, plan: Plan) -> Outcome:
    with tempfile.TemporaryDirectory() as scratch, mmap.mmap(-1, _COUNTS.size) as counts:
        current = Path(scratch, "input")
        current.touch()
        sys.stdout.flush()
        _warm_up()
        if not (child := os.fork()):
            tempfile.tempdir = scratch
            _Child(target, plan, current, counts).run()
        try:
            status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        except BaseException:
            os.kill(child, signal.SIGKILL)
            raise
        verdict, saved = _VERDICTS.get(status, "crash"), None
        if verdict != "ok":
            data = current.read_bytes()
            plan.failures.mkdir(parents=True, exist_ok=True)
            saved = plan.failures / f"{target.name}.{verdict}.{hashlib.sha256(data).hexdigest()[:12]}"
            saved.write_bytes(data)
        return Outcome(target.name, verdict, *_COUNTS.unpack(counts), saved)


@cache
@settings(
    max_examples=2, database=None, deadline=None, suppress_health_check=list(HealthCheck), derandomize=True
)
@given(st.text())
def _warm_up(_: str) -> None:
    """Hypothesis reads every module's source once. Children inherit the result."""


class _Child:
    def __init__(self, target: Target, plan: Plan, current: Path, counts: mmap.mmap) -> None:
        self._target, self._plan, self._counts = target, plan, counts
        self._current = os.open(current, os.O_WRONLY)

    def run(self) -> NoReturn:
        try:
            # Left to the kernel, since no Python handler runs during a long multiplication.
            for number in (signal.SIGPROF, signal.SIGALRM):
                signal.signal(number, signal.SIG_DFL)
            mapped = int(Path("/proc/self/statm").read_text().split()[0]) * mmap.PAGESIZE
            resource.setrlimit(resource.RLIMIT_AS, (mapped + MEMORY, mapped + MEMORY))
            for batch in itertools.count():
                self._generate(f"{self._plan.seed}/{self._target.name}/{batch}")
                if not self._plan.seconds:
                    break
        except BaseException as error:
            _fail(error)
        os._exit(0)

    def _generate(self, name: str) -> None:
        plan, random = self._plan, Random(name)

        @seed(name)
        @settings(
            max_examples=plan.examples,
            phases=[Phase.generate],
            deadline=None,
            database=None,
            suppress_health_check=list(HealthCheck),
        )
        # The number keeps a target with few inputs from ending its batch early.
        @given(self._target.inputs, st.integers())
        def each(data: bytes, _: int) -> None:
            self._try(data)
            for _ in range(_MUTANTS):
                self._try(mutated(data, random, plan.growth))
            if plan.seconds and time.process_time() > plan.seconds:
                os._exit(0)

        each()

    def _try(self, data: bytes) -> None:
        os.pwrite(self._current, data, 0)
        os.ftruncate(self._current, len(data))
        started = time.thread_time()
        _set_timers(self._target.seconds)
        try:
            is_accepted = self._target.accepts(data)
        except Exception as error:
            _fail(error)
        _set_timers(0)
        accepted, refused, slowest = _COUNTS.unpack(self._counts)
        slowest = max(slowest, time.thread_time() - started)
        _COUNTS.pack_into(self._counts, 0, accepted + is_accepted, refused + (not is_accepted), slowest)


def _set_timers(seconds: float) -> None:
    signal.setitimer(signal.ITIMER_PROF, seconds)
    signal.setitimer(signal.ITIMER_REAL, seconds * _WALL_FACTOR)


def _fail(error: BaseException) -> NoReturn:
    _set_timers(0)
    try:
        print("".join(traceback.format_exception(error, limit=-6))[-3000:], file=sys.stderr, flush=True)
    finally:
        os._exit(_NO_MEMORY if isinstance(error, MemoryError) else 1)
