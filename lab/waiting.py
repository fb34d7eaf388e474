"""Polling with a deadline."""

import time
from collections.abc import Callable
from typing import TypeVar

from lab.errors import LabError

T = TypeVar("T")
_REST_FACTOR = 8
_LONGEST_REST = 0.5


class WaitTimeoutError(LabError, TimeoutError):
    """The condition did not come true in time."""


class HopelessError(LabError):
    """Raised by a condition that can no longer come true, to end the wait at once."""


def wait_for(description: str, fn: Callable[[], T | None], timeout: float = 60, interval: float = 0.05) -> T:
    """Return the first truthy value of `fn`. An exception from it counts as "not yet"."""
    deadline = time.monotonic() + timeout
    while True:
        cause, began = None, time.monotonic()
        try:
            if value := fn():
                return value
            last = f"last value: {value!r}"
        except HopelessError:
            raise
        except Exception as error:
            cause, last = error, f"last error: {type(error).__name__}: {error}"
        if time.monotonic() >= deadline:
            raise WaitTimeoutError(f"Waited {timeout:g} s for {description}; {last}") from cause
        # A slow probe is one that an emulated node answers, at the expense of what we wait for.
        time.sleep(max(interval, min(_REST_FACTOR * (time.monotonic() - began), _LONGEST_REST)))
