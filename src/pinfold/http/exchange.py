"""One request and its response, on a connection that carries one at a time."""

import asyncio
import gzip
import zlib
from collections.abc import Callable, Mapping
from typing import Self, cast

import httptools

_MOST_UNREAD = 128 << 10  # Beyond it the server has to wait for the reader.
_LONGEST_HEAD = 64 << 10


class HttpError(OSError):
    """The other end broke off, or does not speak HTTP."""


class UnansweredError(HttpError):
    """The connection ended before the first byte of an answer."""


def request_head(method: str, target: str, headers: Mapping[str, str]) -> bytes:
    lines = [f"{method} {target} HTTP/1.1", *(f"{name}: {value}" for name, value in headers.items())]
    if not all(map(str.isprintable, lines)):
        raise HttpError("a header of the request is not one line of text")
    return "\r\n".join([*lines, "", ""]).encode()


class Response:
    """Use it with `async with`, which frees the connection. Failures are OSError."""

    def __init__(self, transport: asyncio.Transport, release: Callable[[bool], None]) -> None:
        """`release` is told whether the connection can carry another request."""
        self.status = 0  # Until the head is whole.
        self.reason = ""
        self.headers: dict[str, str] = {}  # By name in lower case.
        self._transport = transport
        self._release: Callable[[bool], None] | None = release
        self._parser = httptools.HttpResponseParser(self)
        self._chunks: list[bytes] = []
        self._received = self._unread = 0
        self._is_whole = self._is_reusable = False
        self._failure: OSError | None = None
        self._news = asyncio.Event()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if release := self._release:
            self._release = None
            self._resume()
            del self._parser  # It refers to us, and the cycle would outlast the request.
            release(self._is_reusable and not self._failure)

    async def head(self) -> None:
        while not self.status:
            await self._wait()

    async def chunk(self) -> bytes:
        """What has come of the body since the last call. Empty at its end."""
        while not (self._chunks or self._is_whole):
            await self._wait()
        chunk, self._chunks = b"".join(self._chunks), []
        self._resume()
        return chunk

    async def read(self) -> bytes:
        chunks = []
        while chunk := await self.chunk():
            chunks.append(chunk)
        body = b"".join(chunks)
        try:
            return gzip.decompress(body) if self.headers.get("content-encoding") == "gzip" else body
        except (EOFError, zlib.error) as error:
            raise HttpError(f"its answer is not gzip: {error}") from error

    async def _wait(self) -> None:
        if self._failure:
            raise self._failure
        self._news.clear()
        await self._news.wait()

    def _resume(self) -> None:
        if self._unread > _MOST_UNREAD and not self._failure:
            self._transport.resume_reading()
        self._unread = 0

    # From the connection

    def feed(self, data: bytes) -> None:
        self._received += len(data)
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade) as error:
            self._failure = HttpError(f"its answer is not HTTP: {error.__context__ or error}")
        if not self.status and self._received > _LONGEST_HEAD:
            self._failure = HttpError(f"its answer's head is longer than {_LONGEST_HEAD} bytes")
        if self._failure or self._unread > _MOST_UNREAD:
            self._transport.pause_reading()
        self._news.set()

    def end(self, error: Exception | None) -> None:
        has_length = "content-length" in self.headers or "transfer-encoding" in self.headers
        if self.status and not (has_length or error or self._failure):
            self._is_whole = True
        elif not self._failure:
            cause = getattr(error, "strerror", None) or str(error or "") or "the connection was closed"
            self._failure = (HttpError if self._received else UnansweredError)(cause)
        self._is_reusable = False
        self._news.set()

    # From the parser

    def on_message_begin(self) -> None:
        if self._is_whole:  # It would be taken for the answer to the next request.
            raise ValueError("it has come twice")
        self.reason, self.headers = "", {}

    def on_status(self, reason: bytes) -> None:
        self.reason += reason.decode("latin-1")

    def on_header(self, name: bytes, value: bytes) -> None:
        self.headers[name.decode("latin-1").lower()] = value.decode("latin-1").rstrip()

    def on_headers_complete(self) -> None:
        if (status := self._parser.get_status_code()) >= 200:  # Others only come before the answer.
            self.status = status

    def on_body(self, body: bytes) -> None:
        self._chunks.append(body)
        self._unread += len(body)

    def on_message_complete(self) -> None:
        if self.status:
            self._is_whole = True
            self._is_reusable = self._parser.should_keep_alive()


class Connection(asyncio.Protocol):
    transport: asyncio.Transport

    def __init__(self) -> None:
        self.is_open = True
        self._response: Response | None = None

    def send(self, request: bytes, release: Callable[[bool], None]) -> Response:
        def detach(is_reusable: bool) -> None:
            self._response = None
            release(is_reusable)

        response = self._response = Response(self.transport, detach)
        if self.is_open:
            self.transport.write(request)
        else:
            response.end(None)
        return response

    def close(self) -> None:
        """At once. TLS's goodbye would wait for a server that may be gone."""
        if self.is_open:
            self.connection_lost(None)
            self.transport.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        if self._response is None:  # Such as the 408 with which a proxy ends an idle connection.
            self.close()
        else:
            self._response.feed(data)

    def eof_received(self) -> None:
        self.close()

    def connection_lost(self, exc: Exception | None) -> None:
        self.is_open = False
        if response := self._response:
            self._response = None
            response.end(exc)
