"""Counts each agent's traffic below its client, so that retries count too."""

import re
from collections import Counter
from collections.abc import AsyncGenerator
from contextlib import aclosing
from contextvars import ContextVar
from functools import partial
from typing import Any

import aiohttp
import msgspec

from pinfold.kube.client import Client, Object
from pinfold.kube.credentials import Credentials

REQUESTS, THROTTLED, ANSWER_BYTES, WATCH_BYTES = "requests", "throttled", "answer bytes", "watch bytes"
# Those that open no watch. A watch is renewed every five to ten minutes, whatever happens.
CALLS = "calls"
# A part of the watch bytes. Each watch gets one a minute, whatever happens.
BOOKMARK_BYTES = "bookmark bytes"

# Before a method and a collection, it counts those calls.
CALLS_OF = "calls of "
_COLLECTION = re.compile(r"/(?:api|apis/[^/]+)/v[^/]+/(?:namespaces/[^/]+/)?([^/]+)")


class Meter:
    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self.watches: list[aiohttp.StreamReader] = []

    def reading(self) -> dict[str, int]:
        """Bytes are those of bodies, without HTTP's and TLS's framing."""
        return {**self.counts, WATCH_BYTES: sum(watch.total_bytes for watch in self.watches)}


# An agent's tasks inherit it.
METER: ContextVar[Meter] = ContextVar("meter")


class MeteredResponse(aiohttp.ClientResponse):
    async def start(self, connection: aiohttp.connector.Connection) -> aiohttp.ClientResponse:
        meter = METER.get()
        meter.counts[REQUESTS] += 1
        is_watch = "watch" in self.url.query
        if not is_watch:
            found = _COLLECTION.match(self.url.path)
            meter.counts.update([CALLS, f"{CALLS_OF}{self.method} {found[1] if found else 'discovery'}"])
        await super().start(connection)
        if self.status == 429:
            meter.counts[THROTTLED] += 1
        elif is_watch:
            meter.watches.append(self.content)
        return self

    async def read(self) -> bytes:
        body = await super().read()
        METER.get().counts[ANSWER_BYTES] += len(body)
        return body


class MeteredClient(Client):
    def __init__(self, credentials: Credentials) -> None:
        super().__init__(
            credentials, transport=partial(aiohttp.ClientSession, response_class=MeteredResponse)
        )

    async def stream(self, *arguments: Any, **options: Any) -> AsyncGenerator[Object, None]:
        async with aclosing(super().stream(*arguments, **options)) as events:
            async for event in events:
                if event["type"] == "BOOKMARK":
                    METER.get().counts[BOOKMARK_BYTES] += len(msgspec.json.encode(event) + b"\n")
                yield event
