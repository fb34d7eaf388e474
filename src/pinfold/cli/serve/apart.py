"""Runs a step in a child process, so that the libraries it loads do not stay with the agent for months."""

import os
import pickle
import signal
from collections.abc import Callable
from typing import TypeVar

_Result = TypeVar("_Result")


def in_child(step: Callable[[], _Result | int]) -> _Result | int:
    """A number is an exit status. With one, as with an exception, the child goes on to end as we would."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # If it came to us ignored, the status would be lost.
    reading, writing = os.pipe()
    if (child := os.fork()) == 0:
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent gets it too, and ends us.
        os.close(reading)
        if isinstance(result := step(), int):
            return result
        sent = pickle.dumps(result)
        try:
            with os.fdopen(writing, "wb") as pipe:
                pipe.write(sent)
        finally:
            os._exit(0)
    os.close(writing)
    try:
        with os.fdopen(reading, "rb") as answer:
            received = answer.read()
    except BaseException:
        os.kill(child, signal.SIGKILL)
        raise
    finally:
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    if status or not received:
        return status if status >= 0 else 128 - status  # As a shell reports a signal.
    taken: _Result = pickle.loads(received)
    return taken
