"""News of a change, for any number of listeners."""

import asyncio


class Signal:
    def __init__(self) -> None:
        self._listeners: list[asyncio.Event] = []

    def connect(self, listener: asyncio.Event | None = None) -> asyncio.Event:
        """An event that each later change sets, for the life of the process. Its one reader clears it."""
        self._listeners.append(listener or asyncio.Event())
        return self._listeners[-1]

    def send(self) -> None:
        for listener in self._listeners:
            listener.set()
