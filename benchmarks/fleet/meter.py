"""Counts each agent's traffic below its client, so that retries count too."""

import re
from collections import Counter
from collections.abc import AsyncGenerator
from contextlib import aclosing
from contextvars import ContextVar
from typing import Any

import msgspec

from pinfold.http.exchange import Response
from pinfold.http.session import Session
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

    def reading(self) -> dict[str, int]:
        """Bytes are those of bodies, without HTTP's and TLS's framing."""
        return {WATCH_BYTES: 0, **self.counts}


# An agent's tasks inherit it.
METER: ContextVar[Meter] = ContextVar("meter")


class MeteredSession(Session):
    async def request(self, method: str, path: str, **options: Any) -> Response:
        counts = METER.get().counts
        counts[REQUESTS] += 1
        if not (is_watch := "watch" in (options.get("params") or ())):
            found = _COLLECTION.match(path)
            counts.update([CALLS, f"{CALLS_OF}{method} {found[1] if found else 'discovery'}"])
        response = await super().request(method, path, **options)
        counts[THROTTLED] += response.status == 429
        kind, name = (WATCH_BYTES, "chunk") if is_watch else (ANSWER_BYTES, "read")
        take = getattr(response, name)

        async def counted() -> bytes:
            body = await take()
            counts[kind] += len(body)
            return body

        setattr(response, name, counted)
        return response


class MeteredClient(Client):
    def __init__(self, credentials: Credentials) -> None:
        super().__init__(credentials, transport=MeteredSession)

    async def stream(self, *arguments: Any, **options: Any) -> AsyncGenerator[Object, None]:
        async with aclosing(super().stream(*arguments, **options)) as events:
            async for event in events:
                if event["type"] == "BOOKMARK":
                    METER.get().counts[BOOKMARK_BYTES] += len(msgspec.json.encode(event) + b"\n")
                yield event
