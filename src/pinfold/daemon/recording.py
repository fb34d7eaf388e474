"""Writes a part of a program's state to disk whenever it changes."""

import asyncio
from collections.abc import Callable
from typing import TypeVar

import structlog

from pinfold.daemon.signal import Signal

log = structlog.get_logger()

# Until then the container that caused the change is starting, and would show its pod to the next agent.
_DELAY_SECONDS = 0.1
_RETRY_SECONDS = 5.0

_Part = TypeVar("_Part")


async def keep_on_record(
    what: str, changed: Signal, read: Callable[[], _Part], write: Callable[[_Part], None]
) -> None:
    """`write` blocks, and raises OSError."""
    saved: _Part | None = None
    problem = None
    async for _ in changed.follow():
        await asyncio.sleep(_DELAY_SECONDS)
        while (part := read()) != saved:
            try:
                await asyncio.to_thread(write, part)
            except OSError as error:
                if str(error) != problem:
                    log.warning(f"cannot record {what}; trying again", error=str(error))
                problem = str(error)
                await asyncio.sleep(_RETRY_SECONDS)
            else:
                saved, problem = part, None
                break
