"""A gRPC server on a unix socket."""

import asyncio
import socket
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

import structlog

from pinfold.kubelet.calls import Methods, answer_call
from pinfold.kubelet.http2 import Connection
from pinfold.kubelet.listeners import Listeners

log = structlog.get_logger()

_BACKLOG = 100
_PAUSE_SECONDS = 1.0


class SocketServer:
    """Owns one socket file. It can make the file anew without disturbing the clients that it has."""

    def __init__(self, path: Path, methods: Methods, listeners: Listeners | None = None) -> None:
        self.path = path
        self._answer = partial(answer_call, dict(methods))
        self._listener: socket.socket | None = None
        self._listeners = listeners or Listeners()
        self._listeners.wanted.add(path)
        self._clients: set[Connection] = set()
        self.on_last_leave: Callable[[], None] = lambda: None  # Called as `has_client` becomes false.

    @property
    def has_client(self) -> bool:
        return any(client.has_spoken for client in self._clients)

    def owns_file(self) -> bool:
        return self._listeners.owns(self.path)

    def has_rival(self) -> bool:
        """Whether another process listens at our path."""
        return not self.owns_file() and is_served(self.path)

    async def listen(self) -> None:
        """Put a new socket in the place of whatever is at the path."""
        self._stop_listening()
        self._listeners.bind(self.path)
        self._start_listening()

    async def resume(self) -> bool:
        """Go on with the socket of an earlier server, if there is one. Its callers have waited."""
        if is_kept := self._listeners.owns(self.path):
            self._start_listening()
        return is_kept

    def close(self) -> None:
        """Stop listening and hang up, which cancels the calls in progress."""
        self._stop_listening()
        for client in list(self._clients):
            client.hang_up()

    def _start_listening(self) -> None:
        listener = self._listener = socket.socket(fileno=self._listeners.duplicate(self.path))
        try:
            listener.setblocking(False)
            listener.listen(_BACKLOG)
            self._watch(listener)
        except OSError:
            self._stop_listening()
            raise

    def _watch(self, listener: socket.socket) -> None:
        if listener is self._listener:
            asyncio.get_running_loop().add_reader(listener, self._accept, listener)

    def _accept(self, listener: socket.socket) -> None:
        try:
            accepted, _ = listener.accept()
        except BlockingIOError:
            return
        except OSError as error:  # As when descriptors run out. The client waits meanwhile.
            log.warning("cannot accept a connection", path=str(self.path), cause=str(error))
            asyncio.get_running_loop().remove_reader(listener)
            asyncio.get_running_loop().call_later(_PAUSE_SECONDS, self._watch, listener)
            return
        self._clients.add(client := Connection(accepted, self._answer, self._forget))
        client.start()

    def _forget(self, client: Connection) -> None:
        self._clients.discard(client)
        if client.has_spoken and not self.has_client:
            self.on_last_leave()

    def _stop_listening(self) -> None:
        self._listeners.release(self.path)
        if self._listener is not None:
            asyncio.get_running_loop().remove_reader(self._listener)
            self._listener.close()
            self._listener = None


def is_served(path: Path) -> bool:
    with socket.socket(socket.AF_UNIX) as probe, suppress(OSError):
        probe.setblocking(False)
        return probe.connect_ex(str(path)) == 0
    return False
