"""A local copy of a collection, kept current by list and watch."""

import asyncio
import random
import time
from collections.abc import Mapping
from contextlib import aclosing

import structlog

from pinfold.kube.client import ApiError, Client, Object

# A live server sends a bookmark about once a minute.
IDLE_TIMEOUT = 150.0
FIRST_PAUSE = 0.2
LONGEST_PAUSE = 10.0
_WATCH_SECONDS = (300, 600)
_STEADY_AFTER = 30.0  # An attempt that lasted this long clears the back-off.

log = structlog.get_logger()


class Mirror:
    def __init__(self, client: Client, path: str, params: Mapping[str, str] | None = None) -> None:
        self.objects: dict[str, Object] = {}  # By name, or by namespace/name.
        self.synced = asyncio.Event()  # Set after the first list.
        self.changed = asyncio.Event()  # Set on each change or list. The consumer clears it.
        self.lists = 0  # Grows when a watch had to start over, as after a restart of the server.
        self.problem: str | None = f"{path} has not been listed yet"
        self._client = client
        self._path = path
        self._params = dict(params or {})
        self._version: str | None = None  # None: list first.

    async def run(self) -> None:
        """Follow the server until cancelled. While it is away, `objects` keeps the last known state."""
        pause = FIRST_PAUSE
        while True:
            started = time.monotonic()
            try:
                if self._version is None:
                    await self._list()
                await self._watch()
            except Exception as error:
                self._note_failure(error)
            if time.monotonic() - started >= _STEADY_AFTER:
                pause = FIRST_PAUSE
            await asyncio.sleep(pause * random.uniform(0.5, 1))
            pause = min(pause * 2, LONGEST_PAUSE)

    def _note_failure(self, error: Exception) -> None:
        # The server may come back with another history, in which our version means nothing.
        self._version = None
        if not isinstance(error, ApiError):
            self.problem = f"watching {self._path} failed: {error!r}"
            log.error("a watch failed", path=self._path, exc_info=error)
        elif error.status != 410:  # An expired version is routine.
            if self.problem != str(error):
                log.warning("a watch failed", path=self._path, reason=str(error))
            self.problem = str(error)

    async def _list(self) -> None:
        listing = await self._client.get(self._path, self._params)
        objects = {_key(item): item for item in listing.get("items") or ()}
        self._version = listing["metadata"]["resourceVersion"]
        self.objects.clear()
        self.objects.update(objects)
        self.lists += 1
        self.problem = None
        self.synced.set()
        self.changed.set()

    async def _watch(self) -> None:
        params = self._params | {
            "watch": "true",
            "allowWatchBookmarks": "true",
            "resourceVersion": self._version or "",
            "timeoutSeconds": str(random.randint(*_WATCH_SECONDS)),
        }
        async with aclosing(self._client.stream(self._path, params, idle_timeout=IDLE_TIMEOUT)) as events:
            async for event in events:
                self._apply(event["type"], event["object"])

    def _apply(self, kind: str, item: Object) -> None:
        if kind == "ERROR":
            raise ApiError(item.get("code", 0), f"watching {self._path}: {item.get('message', item)}")
        if kind in ("ADDED", "MODIFIED"):
            self.objects[_key(item)] = item
            self.changed.set()
        elif kind == "DELETED":
            self.objects.pop(_key(item), None)
            self.changed.set()
        self._version = item["metadata"]["resourceVersion"]


def _key(item: Object) -> str:
    metadata = item["metadata"]
    name: str = metadata["name"]
    return f"{metadata['namespace']}/{name}" if metadata.get("namespace") else name
