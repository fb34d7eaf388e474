"""A small Kubernetes client: a request takes milliseconds, where starting kubectl takes a hundred."""

import contextlib
import http.client
import json
import queue
import select
import ssl
from collections.abc import Iterator
from typing import Any

from lab.errors import LabError

Object = dict[str, Any]

_PATCH_TYPES = {
    "merge": "application/merge-patch+json",
    "strategic": "application/strategic-merge-patch+json",
    "json": "application/json-patch+json",
}


class ApiError(LabError):
    def __init__(self, method: str, path: str, status: int, body: str) -> None:
        with contextlib.suppress(ValueError, KeyError, TypeError):
            body = json.loads(body)["message"]
        super().__init__(f"{method} {path}: {status} {body}")
        self.status = status
        self.message = body


class Api:
    """Paths are the server's own, with any query. Threads may share one client."""

    def __init__(self, port: int, tls: ssl.SSLContext, token: str) -> None:
        self._port = port
        self._tls = tls
        self._token = token
        self._idle: queue.SimpleQueue[http.client.HTTPSConnection] = queue.SimpleQueue()

    def get(self, path: str) -> Object:
        return self._json("GET", path)

    def find(self, path: str) -> Object | None:
        """Like get, but None if there is no such object."""
        return self._unless_missing("GET", path)

    def text(self, path: str) -> str:
        return self._request("GET", path)

    def create(self, path: str, obj: Object) -> Object:
        return self._json("POST", path, obj)

    def replace(self, path: str, obj: Object) -> Object:
        return self._json("PUT", path, obj)

    def patch(self, path: str, patch: Object | list[Object], kind: str | None = None) -> Object:
        """A dict is a merge patch unless `kind` is "strategic"; a list is a JSON patch."""
        kind = kind or ("json" if isinstance(patch, list) else "merge")
        return self._json("PATCH", path, patch, _PATCH_TYPES[kind])

    def delete(self, path: str) -> Object | None:
        """Delete an object or a collection, without waiting. None if it was gone already."""
        return self._unless_missing("DELETE", path)

    def watch(self, path: str) -> Iterator[Object]:
        """A collection's events, from an ADDED for each object that exists, until the server hangs up."""
        connection = http.client.HTTPSConnection("127.0.0.1", self._port, context=self._tls)
        with contextlib.closing(connection):
            connection.request(
                "GET", f"{path}?watch=true", headers={"Authorization": f"Bearer {self._token}"}
            )
            with connection.getresponse() as response:
                if response.status != 200:
                    raise ApiError("GET", path, response.status, response.read().decode(errors="replace"))
                yield from map(json.loads, response)

    def close(self) -> None:
        while not self._idle.empty():
            self._idle.get().close()

    def _unless_missing(self, method: str, path: str) -> Object | None:
        try:
            return self._json(method, path)
        except ApiError as error:
            if error.status == 404:
                return None
            raise

    def _json(self, method: str, path: str, body: object = None, media: str = "application/json") -> Object:
        answer: Object = json.loads(self._request(method, path, body, media))
        return answer

    def _request(self, method: str, path: str, body: object = None, media: str = "application/json") -> str:
        connection = self._connection()
        headers = {"Authorization": f"Bearer {self._token}", "Content-Type": media}
        try:
            connection.request(method, path, None if body is None else json.dumps(body), headers)
            response = connection.getresponse()
            text = response.read().decode(errors="replace")
        except BaseException:
            connection.close()
            raise
        self._idle.put(connection)
        if response.status >= 300:
            raise ApiError(method, path, response.status, text)
        return text

    def _connection(self) -> http.client.HTTPSConnection:
        try:
            connection = self._idle.get_nowait()
        except queue.Empty:
            return http.client.HTTPSConnection("127.0.0.1", self._port, timeout=60, context=self._tls)
        if connection.sock is not None:
            # An idle connection is readable only if the server hung up. Once closed, it reopens on use.
            poller = select.poll()
            poller.register(connection.sock, select.POLLIN)
            if poller.poll(0):
                connection.close()
        return connection
