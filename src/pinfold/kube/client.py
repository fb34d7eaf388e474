"""Requests to the API server. Objects are plain dicts, so no field is ever dropped."""

import asyncio
import asyncio.sslproto
import os
import ssl
from collections.abc import AsyncGenerator, Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from random import random as system_random
from typing import Any, Self

import aiohttp
import msgspec

from pinfold.daemon.clock import SYSTEM_CLOCK, Clock
from pinfold.kube.answers import LineSplitter, decode_answer
from pinfold.kube.credentials import Credentials, Identity
from pinfold.kube.proxy import SOCKS
from pinfold.model.errors import InputError, PinfoldError

Object = dict[str, Any]

_PROTOBUF = "application/vnd.kubernetes.protobuf"
CONNECT_TIMEOUT = 5.0
REQUEST_TIMEOUT = 15.0
# The kubelet gives a prepare 45 s. A longer wait is left to the caller, in ApiError.retry_after.
_THROTTLE_SECONDS = 40
_THROTTLE_RETRIES = 10
PAGE_SIZE = 500

# asyncio would keep 256 KiB for each TLS connection, and allocate as much for every read. A record has 16.
asyncio.sslproto.SSLProtocol.max_size = 32 << 10


class ApiError(PinfoldError):
    """`status` is the HTTP status, or 0 when no usable answer came."""

    def __init__(self, status: int, message: str, retry_after: float = 0) -> None:
        super().__init__(message)
        self.status = status
        self.retry_after = retry_after  # The seconds for which the server asks to be left alone.


class UnreadableError(ApiError):
    """An answer began well, and what followed is of no use."""


class Client:
    """Use it with `async with`. Every failure is an ApiError."""

    _session: aiohttp.ClientSession

    def __init__(
        self,
        credentials: Credentials,
        *,
        transport: Callable[..., aiohttp.ClientSession] = aiohttp.ClientSession,
        clock: Clock = SYSTEM_CLOCK,
        random: Callable[[], float] = system_random,
    ) -> None:
        """`clock` and `random` are for those who use it: to date objects, and to spread their retries."""
        self.clock, self.random = clock, random
        self._transport = transport
        self._credentials = credentials
        proxy = credentials.proxy
        self._socks = proxy if proxy and proxy.scheme in SOCKS else None
        self._network_errors: tuple[type[Exception], ...] = (aiohttp.ClientError, OSError)

    async def __aenter__(self) -> Self:
        connector = None
        if socks := self._socks:
            import aiohttp_socks as library  # Few need it, and every agent would pay for it.

            connector = library.ProxyConnector(
                socks.raw_host or "", socks.port or 0, username=socks.user, password=socks.password, rdns=True
            )
            failures = library.ProxyError, library.ProxyConnectionError, library.ProxyTimeoutError
            self._network_errors += (*failures, asyncio.IncompleteReadError)
        # The session repeats an idempotent request once when a pooled connection turns out dead.
        self._session = self._transport(
            connector=connector,
            proxy=None if socks else self._credentials.proxy,
            headers={"User-Agent": "pinfold"},
            cookie_jar=aiohttp.DummyCookieJar(),
        )
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._session.close()

    async def get(
        self, path: str, params: Mapping[str, str] | None = None, *, headers: Mapping[str, str] | None = None
    ) -> Object:
        return await self._request("GET", path, params, headers=headers)

    async def list_all(self, path: str, params: Mapping[str, str] | None = None) -> list[Object]:
        """A collection's items, fetched in pages."""
        items: list[Object] = []
        query = {**(params or {}), "limit": str(PAGE_SIZE)}
        while True:
            listing = await self.get(path, query)
            items += listing.get("items") or ()
            if not (rest := (listing.get("metadata") or {}).get("continue")):
                return items
            query["continue"] = rest

    async def create(
        self, path: str, body: Mapping[str, Any], *, dry_run: bool = False, patient: bool = True
    ) -> Object:
        """Unless `patient`, a 429 is raised at once: to an eviction it is an answer."""
        return await self._request(
            "POST", path, {"dryRun": "All"} if dry_run else None, body, patient=patient
        )

    async def update(self, path: str, body: Mapping[str, Any]) -> Object:
        return await self._request("PUT", path, None, body)

    async def patch(self, path: str, body: Mapping[str, Any]) -> Object:
        """Apply a JSON merge patch."""
        return await self._request("PATCH", path, None, body)

    async def delete(
        self,
        path: str,
        *,
        uid: str | None = None,
        resource_version: str | None = None,
        with_dependents: bool = False,
    ) -> Object:
        """A Job leaves its pods behind, unless `with_dependents`."""
        given = {"uid": uid, "resourceVersion": resource_version}
        preconditions = {key: value for key, value in given.items() if value is not None}
        options = {"apiVersion": "v1", "kind": "DeleteOptions", "preconditions": preconditions}
        if with_dependents:
            options["propagationPolicy"] = "Background"
        return await self._request("DELETE", path, None, options)

    async def get_protobuf(self, path: str) -> bytes:
        timeout = aiohttp.ClientTimeout(total=REQUEST_TIMEOUT, sock_connect=CONNECT_TIMEOUT)
        with self._as_api_error("GET", path):
            async with await self._open("GET", path, None, None, timeout, _PROTOBUF) as response:
                return await response.read()

    async def stream(
        self,
        path: str,
        params: Mapping[str, str],
        *,
        idle_timeout: float,
        opened: Callable[[], None] = lambda: None,
    ) -> AsyncGenerator[Object, None]:
        """The objects of a response that has one per line, until the server ends it or falls silent."""
        timeout = aiohttp.ClientTimeout(sock_connect=CONNECT_TIMEOUT)
        lines = LineSplitter()
        with self._as_api_error("GET", path):
            async with await self._open("GET", path, params, None, timeout) as response:
                opened()
                while chunk := await _next_chunk(response, idle_timeout):
                    for line in lines.feed(chunk):
                        yield decode_answer(line)

    async def _request(
        self,
        method: str,
        path: str,
        params: Mapping[str, str] | None,
        body: Mapping[str, Any] | None = None,
        *,
        patient: bool = True,
        headers: Mapping[str, str] | None = None,
    ) -> Object:
        timeout = aiohttp.ClientTimeout(total=REQUEST_TIMEOUT, sock_connect=CONNECT_TIMEOUT)
        data = None if body is None else msgspec.json.encode(body)
        with self._as_api_error(method, path):
            async with await self._open(
                method, path, params, data, timeout, patient=patient, headers=headers
            ) as response:
                return decode_answer(await response.read())

    async def _open(
        self,
        method: str,
        path: str,
        params: Mapping[str, str] | None,
        data: bytes | None,
        timeout: aiohttp.ClientTimeout,
        accept: str = "application/json",
        *,
        patient: bool = True,
        headers: Mapping[str, str] | None = None,
    ) -> aiohttp.ClientResponse:
        """A successful response. A 401 or 429 means that nothing was done, so any method may repeat."""
        credentials = self._credentials
        renewed, throttled, waited = False, 0, 0
        while True:
            identity = await credentials.identity()
            try:
                async with asyncio.timeout(REQUEST_TIMEOUT):  # Even a watch is answered at once.
                    response = await self._session.request(
                        method,
                        credentials.server + path,
                        params=params,
                        data=data,
                        headers={"Accept": accept, **(headers or {}), **_headers(method, identity)},
                        ssl=identity.tls or True,
                        allow_redirects=False,
                        timeout=timeout,
                    )
                    if 200 <= response.status < 300:
                        return response
                    async with response:
                        message = _server_message(await response.read()) or response.reason
            except ssl.SSLCertVerificationError:
                credentials.reject(identity)  # The authority may have been rotated.
                raise
            status, delay = response.status, _retry_after(response)
            may_repeat = patient and (status == 429 or method == "GET") and throttled < _THROTTLE_RETRIES
            if status == 401 and not renewed and credentials.reject(identity):
                renewed = True
            elif may_repeat and delay is not None and waited + delay <= _THROTTLE_SECONDS:
                throttled, waited = throttled + 1, waited + delay
                await asyncio.sleep(delay)
            else:
                raise ApiError(status, f"{method} {path}: {message} (HTTP {status})", delay or 0)

    @contextmanager
    def _as_api_error(self, method: str, path: str) -> Iterator[None]:
        server = f"the API server at {self._credentials.server}"
        if proxy := self._credentials.proxy:
            server += f" through the proxy {proxy.origin()}"
        try:
            yield
        except TimeoutError as error:
            raise ApiError(0, f"{method} {path}: {server} did not answer in time") from error
        except self._network_errors as error:
            raise ApiError(0, f"{method} {path}: cannot reach {server}: {_cause(error)}") from error
        except InputError as error:
            raise ApiError(0, f"{method} {path}: {error}") from error
        except (msgspec.DecodeError, ValueError, RecursionError) as error:
            raise UnreadableError(
                0, f"{method} {path}: the answer of {server} is unreadable: {error}"
            ) from error


async def _next_chunk(response: aiohttp.ClientResponse, seconds: float) -> bytes:
    """Empty at the end, and after so long a silence."""
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            return await response.content.readany()
    return b""


def _cause(error: BaseException) -> str:
    """On one line. aiohttp's own words quote its objects, and a proxy's password."""
    if isinstance(error, aiohttp.ClientConnectorError):
        error = error.__cause__ or error.os_error
    if isinstance(error, aiohttp.ClientHttpProxyError):
        text = f"the proxy answers {error.status} {error.message}"
    elif isinstance(error, aiohttp.ClientResponseError):
        text = f"its answer is not HTTP: {error.message}"
    elif isinstance(error, ConnectionError) and error.errno:
        text = os.strerror(error.errno)
    else:
        text = getattr(error, "strerror", None) or str(error) or "the connection was closed"
    return " ".join(text.split())


def _headers(method: str, identity: Identity) -> dict[str, str]:
    headers = {}
    if method != "GET":
        headers["Content-Type"] = "application/merge-patch+json" if method == "PATCH" else "application/json"
    if identity.token:
        headers["Authorization"] = f"Bearer {identity.token}"
    return headers


def _server_message(body: bytes) -> str:
    try:
        return str(msgspec.json.decode(body, type=Object)["message"])
    except (msgspec.DecodeError, ValueError, KeyError):
        return " ".join(body[:200].decode(errors="replace").split())


def _retry_after(response: aiohttp.ClientResponse) -> int | None:
    seconds = response.headers.get("Retry-After", "")
    if (response.status == 429 or response.status >= 500) and seconds.isdecimal():
        return int(seconds)
    return 1 if response.status == 429 else None
