"""What the plugin needs of `host/watches.py`, which lies beside this package and so cannot be imported."""

import asyncio
from collections.abc import Iterable
from contextlib import AbstractContextManager
from typing import Protocol

from pinfold.daemon.clock import Clock, seconds_to_beat
from pinfold.model.sources import Source


class Watch(Protocol):
    stirred: asyncio.Event

    @property
    def is_calm(self) -> bool: ...

    async def renew(self, sources: Iterable[Source]) -> None: ...

    async def pause(self, pace: float, longest: float) -> None: ...


class Watches(Protocol):
    def watch(self, name: str, *, wakes: bool) -> AbstractContextManager[Watch]: ...


class Polling:
    """The watch of a plugin that is given no events."""

    is_calm = False

    def __init__(self, clock: Clock) -> None:
        self.stirred = asyncio.Event()
        self._clock = clock

    async def renew(self, sources: Iterable[Source]) -> None:
        pass

    async def pause(self, pace: float, longest: float) -> None:
        await asyncio.sleep(seconds_to_beat(self._clock.monotonic(), pace))
