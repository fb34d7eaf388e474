"""The child's limits, and what the caller sees when the child fails."""

import asyncio
import os
import subprocess
import sys

import pytest

from pinfold.cel import evaluate as parent
from pinfold.cel import limits
from pinfold.cel.evaluate import CelUnavailableError, evaluate
from pinfold.model.selection import Subject, Verdict

DEVICES = [Subject("d", {})]
YES, NO = Verdict(matches=(True,)), Verdict(matches=(False,))

# The real worker, except that an expression that starts with `!!` is Python to run in place of the library.
FAULTY_WORKER = """
import os, signal, time
from pinfold.cel import checker, limits, worker
real_check, seen = checker.Checker.check, []
def check(self, expression):
    if expression.startswith("!!"):
        exec(expression[2:])
        expression = "true"
    seen.append(expression)
    return real_check(self, expression)
checker.Checker.check = check
limits.cpu_allowance = lambda: 0.3
signal.signal(signal.SIGPROF, signal.SIG_IGN)
worker.main()
"""


@pytest.fixture
def faulty(monkeypatch):
    monkeypatch.setattr(parent, "_WORKER", (sys.executable, "-c", FAULTY_WORKER))


@pytest.mark.usefixtures("faulty")
@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("sum(range(10**10))", "ran out of CPU time"),
        ("bytearray(100 << 20)", "ran out of memory;"),
        ("os.kill(os.getpid(), signal.SIGSEGV)", "crashed the evaluator"),
        ("1 / 0", "ZeroDivisionError"),
    ],
)
async def test_an_expression_that_ends_the_child_harms_only_itself(fault, cause):
    before, culprit, after = await evaluate(["true", f"!!{fault}", "false"], DEVICES)
    assert (before, after) == (YES, NO)
    assert cause in culprit.refusal


async def test_an_expression_that_explodes_in_the_type_checker_harms_only_itself():
    # Each binding doubles the size of the type.
    bomb = "cel.bind(a, 1, " + "cel.bind(a, {{a: a}: {a: a}}, " * 14 + "a == a" + ")" * 15
    culprit, after = await evaluate([bomb, "true"], DEVICES)
    assert "too costly" in culprit.refusal
    assert after == YES


@pytest.mark.usefixtures("faulty")
async def test_a_crash_that_an_earlier_expression_prepared_is_not_blamed_on_a_later_one():
    assert await evaluate(["false", "!!if 'false' in seen: os.abort()"], DEVICES) == [NO, YES]


@pytest.mark.usefixtures("faulty")
async def test_time_without_the_cpu_does_not_count():
    assert await evaluate(["!!time.sleep(0.6)"], DEVICES) == [YES]


def test_a_machine_that_starts_twenty_times_slower_gets_twenty_times_the_cpu(monkeypatch):
    def allowance(start):
        monkeypatch.setattr(limits.time, "process_time", lambda: start)
        return limits.cpu_allowance()

    assert allowance(4.0) == pytest.approx(20 * allowance(0.2))


@pytest.mark.usefixtures("faulty")
async def test_a_kill_from_outside_is_no_verdict():
    with pytest.raises(CelUnavailableError, match="signal 9"):
        await evaluate(["true", "!!os.kill(os.getpid(), signal.SIGKILL)"], DEVICES)


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        (("/nonexistent/python",), "could not start"),
        ((sys.executable, "-c", "import no_such_library"), "status 1: ModuleNotFoundError"),
        ((sys.executable, "-c", "raise SystemExit(3)"), "status 3"),
        ((sys.executable, "-c", "print('ready'); print('noise')"), "answered b'noise"),
    ],
)
async def test_a_child_that_cannot_work_is_no_verdict(monkeypatch, command, cause):
    monkeypatch.setattr(parent, "_WORKER", command)
    with pytest.raises(CelUnavailableError, match=cause):
        await evaluate(["true"], DEVICES * 5000)


async def test_a_silent_child_is_given_up(monkeypatch):
    monkeypatch.setattr(parent, "_WORKER", (sys.executable, "-c", "import time; time.sleep(600)"))
    monkeypatch.setattr(parent, "_SILENCE_SECONDS", 0.1)
    with pytest.raises(CelUnavailableError, match="no answer"):
        await evaluate(["true"], DEVICES * 5000)


async def test_no_expressions_need_no_process(monkeypatch):
    monkeypatch.setattr(parent, "_WORKER", ("/nonexistent/python",))
    assert await evaluate([], DEVICES) == []


@pytest.mark.usefixtures("faulty")
async def test_cancelling_ends_the_child(tmp_path):
    mark = tmp_path / "pid"
    stall = f"!!os.symlink(str(os.getpid()), {str(mark)!r}); time.sleep(600)"
    task = asyncio.create_task(evaluate([stall], DEVICES))
    while not (mark.is_symlink() or task.done()):
        await asyncio.wait([task], timeout=0.02)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    with pytest.raises(ProcessLookupError):
        os.kill(int(str(mark.readlink())), 0)


def test_the_caller_never_loads_the_library_and_the_child_ignores_the_working_directory(tmp_path):
    (tmp_path / "json.py").write_text("raise SystemExit('imported from the working directory')")
    script = """
import asyncio, sys
from pinfold.cel.evaluate import evaluate
print(asyncio.run(evaluate(["true"], []))[0].refusal, "cel_expr_python" in sys.modules)
"""
    done = subprocess.run([sys.executable, "-P", "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout == "None False\n", done.stderr
