"""Runs a program's loops, so that a fault in one stops no other."""

import asyncio
import contextlib
from collections.abc import Callable, Coroutine, Iterator

import structlog

from pinfold.daemon.backoff import Backoff
from pinfold.model.errors import PinfoldError, Problem, StopError

log = structlog.get_logger()

Loop = Callable[[], Coroutine[None, None, None]]

_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.5, 30.0
_MENDED_SECONDS = 30.0  # Without a failure. By then most loops have been through all their work.


class Supervisor:
    def __init__(self, tasks: asyncio.TaskGroup, count_failure: Callable[[str], None]) -> None:
        self.problems: dict[str, Problem] = {}  # By name: the loops that have failed lately.
        self._tasks = tasks
        self._count_failure = count_failure
        self._mending: dict[str, asyncio.TimerHandle] = {}

    def start(self, name: str, loop: Loop, *, is_vital: bool = False) -> None:
        """The failure of a vital loop ends the program, as a StopError of any loop does."""
        self._tasks.create_task(loop() if is_vital else self._keep_running(name, loop), name=name)

    @contextlib.contextmanager
    def guard(self, name: str) -> Iterator[None]:
        """For a loop's work that is done in another's call: its failure is the loop's, not the caller's."""
        try:
            yield
        except Exception as error:
            self._note_failure(name, error, 0)

    async def _keep_running(self, name: str, loop: Loop) -> None:
        backoff = Backoff(_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS)
        while True:
            try:
                # As a task, since a task group in it would leave its own cancellations counted on this one.
                await asyncio.create_task(loop())
            except (Exception, asyncio.CancelledError) as error:  # The latter, too, if it is not ours.
                # Before Python 3.13 a task group that fails just as it is cancelled drops the cancellation.
                if (task := asyncio.current_task()) and task.cancelling():
                    raise asyncio.CancelledError from error
                if any(isinstance(cause, StopError) for cause in causes(error)):
                    raise
                if name not in self.problems:
                    backoff.reset()
                self._note_failure(name, error, pause := backoff.next())
            else:
                return
            await asyncio.sleep(pause)

    def _note_failure(self, name: str, error: BaseException, pause: float) -> None:
        cause = next(causes(error))
        if isinstance(cause, PinfoldError):
            problem = Problem(str(cause), "it is tried again")
        else:
            problem = Problem(
                f"it failed with {cause!r:.200}", "it is tried again, and the log has the details"
            )
        if problem != self.problems.get(name):
            log.error("a loop failed", loop=name, exc_info=error)
        self.problems[name] = problem
        self._count_failure(name)
        if timer := self._mending.get(name):
            timer.cancel()
        self._mending[name] = asyncio.get_running_loop().call_later(
            pause + _MENDED_SECONDS, self.problems.pop, name
        )


def causes(error: BaseException) -> Iterator[BaseException]:
    if isinstance(error, BaseExceptionGroup):
        for inner in error.exceptions:
            yield from causes(inner)
    else:
        yield error
