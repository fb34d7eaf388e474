"""News of a change, for any number of listeners."""

import asyncio
import contextlib
from collections.abc import AsyncIterator


class Signal:
    def __init__(self) -> None:
        self._listeners: list[asyncio.Event] = []

    def connect(self, listener: asyncio.Event | None = None) -> asyncio.Event:
        """An event that each later change sets, for the life of the process. Its one reader clears it."""
        self._listeners.append(listener or asyncio.Event())
        return self._listeners[-1]

    async def follow(self, *others: "Signal") -> AsyncIterator[None]:
        """Yields at once, and then after each change, of the others too."""
        listener = asyncio.Event()
        for signal in (self, *others):
            signal.connect(listener)
        try:
            while True:
                yield
                await listener.wait()
                listener.clear()
        finally:
            for signal in (self, *others):
                signal._listeners.remove(listener)

    def send(self) -> None:
        for listener in self._listeners:
            listener.set()


async def wait_or_timeout(event: asyncio.Event, seconds: float | None) -> None:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
