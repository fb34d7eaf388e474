"""Serves pages to probes and scrapers: one GET or HEAD for each connection."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from http import HTTPStatus
from typing import NamedTuple
from urllib.parse import unquote

import httptools
import structlog

log = structlog.get_logger()

MAX_REQUEST_BYTES = 32 << 10
MAX_CALLERS = 256  # One more ends the oldest, so that idle ones cannot keep a probe out.
CALLER_SECONDS = 60.0
_PARTING_SECONDS = 0.1


class Reply(NamedTuple):
    status: int
    body: bytes = b""
    content_type: str = "text/plain; charset=utf-8"


# For a path, and the headers by name in lower case.
Answer = Callable[[str, Mapping[str, str]], Awaitable[Reply]]


@contextlib.asynccontextmanager
async def serving(answer: Answer, host: str, port: int) -> AsyncIterator[None]:
    """With no host, on all addresses. Raises OSError if it cannot listen."""
    callers: dict[asyncio.Task[None], None] = {}  # Oldest first.

    def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        if len(callers) >= MAX_CALLERS:
            del callers[oldest := next(iter(callers))]
            oldest.cancel()
        callers[task := asyncio.create_task(_attend(answer, reader, writer))] = None
        task.add_done_callback(lambda _: callers.pop(task, None))
        task.add_done_callback(lambda _: _hang_up(writer.transport))  # Even if it never began.

    server = await asyncio.start_server(accept, host or None, port)
    try:
        yield
    finally:
        server.close()
        try:
            if callers:
                await asyncio.wait(callers, timeout=_PARTING_SECONDS)
        finally:
            for task in callers:
                task.cancel()


def _hang_up(transport: asyncio.WriteTransport) -> None:
    # Closing would wait for a caller that does not read, and asyncio cannot abort what it has closed.
    if transport.get_write_buffer_size():
        transport.abort()
    else:
        transport.close()


async def _attend(answer: Answer, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with contextlib.suppress(OSError):
        async with asyncio.timeout(CALLER_SECONDS):
            request = _Request()
            reply = await request.read(reader) or await _guarded(answer, request)
            head = (
                f"HTTP/1.1 {reply.status} {HTTPStatus(reply.status).phrase}\r\n"
                f"Content-Type: {reply.content_type}\r\nContent-Length: {len(reply.body)}\r\n"
                "Allow: GET, HEAD\r\nConnection: close\r\n\r\n"
            )
            writer.write(head.encode() + (b"" if request.method == b"HEAD" else reply.body))
            writer.close()
            await writer.wait_closed()


async def _guarded(answer: Answer, request: "_Request") -> Reply:
    try:
        return await answer(request.path, request.headers)
    except Exception:
        log.exception("cannot serve a page", path=request.path)
        return Reply(500, b"the log has the cause\n")


class _Request:
    def __init__(self) -> None:
        self.method = b""
        self.path = ""
        self.headers: dict[str, str] = {}
        self._target = b""
        self._is_whole = False

    async def read(self, reader: asyncio.StreamReader) -> Reply | None:
        """The refusal, if it is none that we serve."""
        parser = self._parser = httptools.HttpRequestParser(self)
        room = MAX_REQUEST_BYTES
        try:
            while not self._is_whole:
                if not room:
                    return Reply(431)
                if not (data := await reader.read(room)):
                    return Reply(400)
                room -= len(data)
                with contextlib.suppress(httptools.HttpParserUpgrade):  # A server may ignore the wish.
                    parser.feed_data(data)
            self.path = unquote(httptools.parse_url(self._target).path or b"/")
        except httptools.HttpParserError:
            return Reply(400)
        finally:
            del self._parser  # It refers to us, and the cycle would outlast the request.
        return None if self.method in (b"GET", b"HEAD") else Reply(405)

    def on_url(self, part: bytes) -> None:
        if not self._is_whole:
            self._target += part

    def on_header(self, name: bytes, value: bytes) -> None:
        if not self._is_whole:
            self.headers[name.decode("latin-1").lower()] = value.decode("latin-1").rstrip()

    def on_message_complete(self) -> None:
        self.method = self.method or self._parser.get_method()
        self._is_whole = True
