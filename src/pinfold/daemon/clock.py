"""The time, as something that a program is given."""

import time


class Clock:
    """The machine's. `monotonic` keeps step with the event loop's timers."""

    _started = 0.0

    def monotonic(self) -> float:
        return time.monotonic()

    def time(self) -> float:
        return time.time()

    def time_ns(self) -> int:
        return time.time_ns()

    def timestamp(self) -> str:
        """As API objects have it."""
        return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(self.time()))

    def until_beat(self, period: float) -> float:
        """Counted from the program's start, so that each run has its first polls at the same times."""
        return seconds_to_beat(self.monotonic() - self._started, period)


class _SystemClock(Clock):
    _started = time.monotonic()


SYSTEM_CLOCK: Clock = _SystemClock()


def seconds_to_beat(now: float, period: float) -> float:
    """Polls share a beat, as an idle process pays more for waking up than for what it then does.

    It is the next multiple of `period`, but not one that is all but here: timers can fire early.
    """
    margin = period / 100
    return period + margin - (now + margin) % period
