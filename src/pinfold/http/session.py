"""Requests to one server, over connections that are used again."""

import asyncio
import ssl
from collections.abc import Mapping
from functools import partial
from urllib.parse import quote, urlencode

from yarl import URL

from pinfold.http.dial import SOCKS, basic, dial
from pinfold.http.exchange import Connection, Response, UnansweredError, request_head

CONNECT_TIMEOUT = 5.0
MAX_CONNECTIONS = 100  # In use at once. Further requests wait.
# Short, since nothing tells of a server that has vanished, and a request to it would wait for its timeout.
IDLE_SECONDS = 15.0
_REPEATABLE = ("GET", "PUT", "DELETE")
_AS_THEY_ARE = "/%:@!$&'()*+,;="


class Session:
    """Failures are OSError. It follows no redirect, and leaves the time for an answer to the caller."""

    def __init__(self, server: str, proxy: URL | None = None) -> None:
        url = self._server = URL(server)
        self._proxy = proxy
        self._prefix = url.raw_path.rstrip("/")
        host = url.host_port_subcomponent or ""
        self._headers = {"Host": host, "User-Agent": "pinfold", **basic("Authorization", url)}
        if proxy and proxy.scheme not in SOCKS and url.scheme == "http":
            self._prefix = f"http://{host}{self._prefix}"
            self._headers |= basic("Proxy-Authorization", proxy)
        self._slots = asyncio.Semaphore(MAX_CONNECTIONS)
        self._open: set[Connection] = set()
        self._idle: dict[Connection, asyncio.TimerHandle] = {}  # The one that was used last comes last.
        self._tls: ssl.SSLContext | None = None  # That of the idle ones.

    async def request(
        self,
        method: str,
        path: str,
        *,
        params: Mapping[str, str] | None = None,
        data: bytes | None = None,
        headers: Mapping[str, str],
        tls: ssl.SSLContext | None,
    ) -> Response:
        """Returns once the head of the answer has come."""
        target = self._prefix + quote(path, _AS_THEY_ARE, errors="replace")
        if params:
            target += "?" + urlencode(params, errors="replace")
        length = {} if data is None else {"Content-Length": str(len(data))}
        request = request_head(method, target, {**self._headers, **headers, **length}) + (data or b"")
        try:
            return await self._exchange(request, tls)
        except UnansweredError:
            if method not in _REPEATABLE:
                raise
        self._drop_idle()  # What has ended one has most likely ended all.
        return await self._exchange(request, tls)

    def close(self) -> None:
        for connection in list(self._open):
            self._drop(connection)

    async def _exchange(self, request: bytes, tls: ssl.SSLContext | None) -> Response:
        await self._slots.acquire()
        try:
            connection = self._take_idle(tls) or await self._dial(tls)
        except BaseException:
            self._slots.release()
            raise
        response = connection.send(request, partial(self._release, connection, tls))
        try:
            await response.head()
        except BaseException:
            response.close()
            raise
        return response

    def _take_idle(self, tls: ssl.SSLContext | None) -> Connection | None:
        if tls is not self._tls:  # A certificate has been rotated.
            self._drop_idle()
            self._tls = tls
        while self._idle:
            connection, expiry = self._idle.popitem()
            expiry.cancel()
            if connection.is_open:
                return connection
            self._drop(connection)
        return None

    async def _dial(self, tls: ssl.SSLContext | None) -> Connection:
        if tls is None and self._server.scheme == "https":
            tls = ssl.create_default_context()
        async with asyncio.timeout(CONNECT_TIMEOUT):
            self._open.add(connection := await dial(self._server, self._proxy, tls))
        return connection

    def _release(self, connection: Connection, tls: ssl.SSLContext | None, is_reusable: bool) -> None:
        self._slots.release()
        if is_reusable and connection.is_open and tls is self._tls:
            loop = asyncio.get_running_loop()
            self._idle[connection] = loop.call_later(IDLE_SECONDS, self._drop, connection)
        else:
            self._drop(connection)

    def _drop_idle(self) -> None:
        for connection in list(self._idle):
            self._drop(connection)

    def _drop(self, connection: Connection) -> None:
        if expiry := self._idle.pop(connection, None):
            expiry.cancel()
        self._open.discard(connection)
        connection.close()
