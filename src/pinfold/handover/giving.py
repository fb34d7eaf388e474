"""The part of the agent that has the node."""

import asyncio
import contextlib
import itertools
from collections.abc import Iterator
from pathlib import Path

import structlog

from pinfold.handover.line import Line, Word, listen
from pinfold.handover.threads import Threads
from pinfold.kubelet.listeners import Listeners

log = structlog.get_logger()

_ASK_SECONDS = 2.0
_NOW_SECONDS = 150.0  # Longer than a successor waits for the runtime.
MOST_DELAYS = 80  # Two minutes' worth. Then a write hangs, and the DaemonSet had better stop this agent.


async def await_successor(path: Path, generation: int | None, threads: Threads) -> Line:
    """Returns when one wants the node this instant. An agent without a generation gives way to none."""
    try:
        listener = listen(path)
    except OSError as error:
        log.warning("cannot listen for a successor, so an upgrade stops this agent first", cause=str(error))
        await asyncio.Event().wait()
    delays = itertools.count()
    with listener:
        while True:
            line = Line((await asyncio.get_running_loop().sock_accept(listener))[0])
            with contextlib.ExitStack() as closing, contextlib.suppress(OSError):
                closing.callback(line.close)
                if await _is_successor(line, generation, threads, delays):
                    closing.pop_all()
                    return line


async def _is_successor(line: Line, generation: int | None, threads: Threads, delays: Iterator[int]) -> bool:
    async with asyncio.timeout(_ASK_SECONDS):
        asking, _ = await line.receive(Word.ASK)
    # The container of a pod that is being replaced can restart, and must not take the node back.
    if generation is None or asking.generation < generation:
        line.send(Word.REFUSE)
        return False
    if not await threads.are_free():
        line.send(Word.LATER if next(delays) < MOST_DELAYS else Word.REFUSE)
        return False
    line.send(Word.AGREE)
    async with asyncio.timeout(_NOW_SECONDS):
        await line.receive(Word.NOW)
    return True


async def give(successor: Line, listeners: Listeners) -> bool:
    """Once this agent has stopped and unlocked the ledger. Gives whether the successor became ready."""
    try:
        successor.send(Word.YOURS, sockets=listeners.owned())
        await successor.receive(Word.DONE)
    except OSError:
        return False
    return True
