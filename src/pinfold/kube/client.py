"""Requests to the API server. Objects are plain dicts, so no field is ever dropped."""

import asyncio
import asyncio.sslproto
import os
import ssl
from collections.abc import AsyncGenerator, Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from random import random as system_random
from typing import Any, Self

import msgspec

from pinfold.daemon.clock import SYSTEM_CLOCK, Clock
from pinfold.http.exchange import Response
from pinfold.http.session import Session
from pinfold.kube.answers import LineSplitter, decode_answer
from pinfold.kube.credentials import Credentials, Identity
from pinfold.model.errors import InputError, PinfoldError

Object = dict[str, Any]

_PROTOBUF = "application/vnd.kubernetes.protobuf"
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

    def __init__(
        self,
        credentials: Credentials,
        *,
        transport: Callable[..., Session] = Session,
        clock: Clock = SYSTEM_CLOCK,
        random: Callable[[], float] = system_random,
    ) -> None:
        """`clock` and `random` are for those who use it: to date objects, and to spread their retries."""
        self.clock, self.random = clock, random
        self._credentials = credentials
        self._session = transport(credentials.server, credentials.proxy)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self._session.close()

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
        with self._as_api_error("GET", path):
            return (await self._open("GET", path, None, None, {"Accept": _PROTOBUF}))[1]

    async def stream(
        self,
        path: str,
        params: Mapping[str, str],
        *,
        idle_timeout: float,
        opened: Callable[[], None] = lambda: None,
    ) -> AsyncGenerator[Object, None]:
        """The objects of a response that has one per line, until the server ends it or falls silent."""
        lines = LineSplitter()
        with self._as_api_error("GET", path):
            response, _ = await self._open("GET", path, params, None, None, is_stream=True)
            async with response:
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
        data = None if body is None else msgspec.json.encode(body)
        with self._as_api_error(method, path):
            return decode_answer((await self._open(method, path, params, data, headers, patient=patient))[1])

    async def _open(
        self,
        method: str,
        path: str,
        params: Mapping[str, str] | None,
        data: bytes | None,
        headers: Mapping[str, str] | None,
        *,
        patient: bool = True,
        is_stream: bool = False,
    ) -> tuple[Response, bytes]:
        """A successful response and its body. That of a stream is left to be read and closed.

        A 401 or 429 means that nothing was done, so any method may repeat.
        """
        credentials = self._credentials
        renewed, throttled, waited = False, 0, 0
        wishes = {"Accept": "application/json", "Accept-Encoding": "identity" if is_stream else "gzip"}
        while True:
            identity = await credentials.identity()
            try:
                async with asyncio.timeout(REQUEST_TIMEOUT):  # Even a watch is answered at once.
                    response = await self._session.request(
                        method,
                        path,
                        params=params,
                        data=data,
                        headers={**wishes, **(headers or {}), **_headers(method, identity)},
                        tls=identity.tls,
                    )
                    if is_stream and response.status < 300:
                        return response, b""
                    async with response:
                        body = await response.read()
            except ssl.SSLCertVerificationError:
                credentials.reject(identity)  # The authority may have been rotated.
                raise
            if response.status < 300:
                return response, body
            status, delay = response.status, _retry_after(response)
            may_repeat = patient and (status == 429 or method == "GET") and throttled < _THROTTLE_RETRIES
            if status == 401 and not renewed and credentials.reject(identity):
                renewed = True
            elif may_repeat and delay is not None and waited + delay <= _THROTTLE_SECONDS:
                throttled, waited = throttled + 1, waited + delay
                await asyncio.sleep(delay)
            else:
                message = _server_message(body) or response.reason
                raise ApiError(status, f"{method} {path}: {message} (HTTP {status})", delay or 0)

    @contextmanager
    def _as_api_error(self, method: str, path: str) -> Iterator[None]:
        try:
            yield
        except TimeoutError as error:
            raise ApiError(0, f"{method} {path}: {self._server()} did not answer in time") from error
        except OSError as error:
            raise ApiError(0, f"{method} {path}: cannot reach {self._server()}: {_cause(error)}") from error
        except InputError as error:
            raise ApiError(0, f"{method} {path}: {error}") from error
        except (msgspec.DecodeError, ValueError, RecursionError) as error:
            raise UnreadableError(
                0, f"{method} {path}: the answer of {self._server()} is unreadable: {error}"
            ) from error

    def _server(self) -> str:
        proxy = self._credentials.proxy
        way = f" through the proxy {proxy.origin()}" if proxy else ""
        return f"the API server at {self._credentials.server}{way}"


async def _next_chunk(response: Response, seconds: float) -> bytes:
    """Empty at the end, and after so long a silence."""
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            return await response.chunk()
    return b""


def _cause(error: OSError) -> str:
    """On one line. asyncio words a refused connection by its address alone."""
    if isinstance(error, ConnectionError) and error.errno:
        return os.strerror(error.errno)
    return " ".join((error.strerror or str(error)).split()) or "the connection was closed"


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


def _retry_after(response: Response) -> int | None:
    seconds = response.headers.get("retry-after", "")
    if (response.status == 429 or response.status >= 500) and seconds.isdecimal():
        return int(seconds)
    return 1 if response.status == 429 else None
