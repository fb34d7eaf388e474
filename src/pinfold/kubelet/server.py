"""A gRPC server on a unix socket."""

import socket
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping
from contextlib import aclosing, suppress
from pathlib import Path
from typing import Any, TypeVar

from google.protobuf.message import Message
from grpclib.const import Cardinality, Handler, Status
from grpclib.exceptions import GRPCError
from grpclib.server import Server, Stream
from h2.connection import H2Connection

from pinfold.kubelet.listeners import Listeners

Request = TypeVar("Request", bound=Message)
Reply = TypeVar("Reply", bound=Message)
Methods = Mapping[str, Handler]  # By full name: `/package.Service/Method`.

# The kubelet's connection lasts for months, and h2 would remember 65,536 of its calls, in some 10 MiB.
H2Connection.MAX_CLOSED_STREAMS = 1024
# HTTP/2's GOAWAY, with no call counted as begun. gRPC then repeats the open ones on a new connection, where
# the kubelet would wait a minute after an error. A repeated call does no harm.
_GO_AWAY = bytes.fromhex("000008 07 00 00000000 00000000 00000000")


def unary(
    answer: Callable[[Request], Awaitable[Reply]], request: type[Request], reply: type[Reply]
) -> Handler:
    async def handle(stream: Stream[Request, Reply]) -> None:
        await stream.send_message(await answer(await _receive(stream)))

    return Handler(handle, Cardinality.UNARY_UNARY, request, reply)


def streaming(
    answer: Callable[[Request], AsyncGenerator[Reply, None]], request: type[Request], reply: type[Reply]
) -> Handler:
    async def handle(stream: Stream[Request, Reply]) -> None:
        async with aclosing(answer(await _receive(stream))) as replies:
            async for message in replies:
                await stream.send_message(message)

    return Handler(handle, Cardinality.UNARY_STREAM, request, reply)


async def _receive(stream: Stream[Request, Any]) -> Request:
    request = await stream.recv_message()
    if request is None:
        raise GRPCError(Status.INVALID_ARGUMENT, "the call has no request")
    return request


class SocketServer:
    """Owns one socket file. It can make the file anew without disturbing the clients that it has."""

    def __init__(self, path: Path, methods: Methods, listeners: Listeners | None = None) -> None:
        self.path = path
        self._methods = dict(methods)
        self._listener: _Listener | None = None
        self._listeners = listeners or Listeners()
        self._listeners.wanted.add(path)
        self._clients: set[_Connection] = set()
        self.on_last_leave: Callable[[], None] = lambda: None  # Called as `has_client` becomes false.

    def __mapping__(self) -> dict[str, Handler]:
        return self._methods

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
        await self._accept()

    async def resume(self) -> bool:
        """Go on with the socket of an earlier server, if there is one. Its callers have waited."""
        if is_kept := self._listeners.owns(self.path):
            await self._accept()
        return is_kept

    def close(self) -> None:
        """Stop listening and hang up, which cancels the calls in progress."""
        self._stop_listening()
        for client in list(self._clients):
            client.hang_up()

    async def _accept(self) -> None:
        listener = _Listener(
            Server([self]), self._clients, self._forget, self._listeners.duplicate(self.path)
        )
        try:
            await listener.grpc.start(sock=listener)
            self._listener = listener
        except BaseException:
            self._stop_listening()
            listener.close()
            raise

    def _forget(self, client: "_Connection") -> None:
        self._clients.discard(client)
        if client.has_spoken and not self.has_client:
            self.on_last_leave()

    def _stop_listening(self) -> None:
        self._listeners.release(self.path)
        if self._listener is not None:
            self._listener.retire()
            self._listener = None


class _Listener(socket.socket):
    """grpclib does not show connections come and go, and cannot close them. So our sockets do."""

    def __init__(
        self,
        grpc: Server,
        clients: set["_Connection"],
        forget: Callable[["_Connection"], None],
        descriptor: int,
    ) -> None:
        super().__init__(fileno=descriptor)
        self.grpc = grpc
        self._clients = clients
        self._forget = forget
        self._retired = False

    def accept(self) -> tuple[socket.socket, Any]:
        accepted, address = super().accept()
        connection = _Connection(accepted, self)
        self._clients.add(connection)
        return connection, address

    def retire(self) -> None:
        """Close once its clients have gone, since closing cancels their calls."""
        self._retired = True
        if not any(client.listener is self for client in self._clients):
            self.grpc.close()

    def forget(self, connection: "_Connection") -> None:
        self._forget(connection)
        if self._retired:
            self.retire()


class _Connection(socket.socket):
    def __init__(self, accepted: socket.socket, listener: _Listener) -> None:
        super().__init__(accepted.family, accepted.type, fileno=accepted.detach())
        self.listener = listener
        self.has_spoken = False
        self._hung_up = False
        self._gathering = False

    def hang_up(self) -> None:
        """It stays open until the client closes. One whose write failed might never read the GOAWAY."""
        self._hung_up = True
        with suppress(OSError):
            super().send(_GO_AWAY)
        with suppress(OSError):
            self.shutdown(socket.SHUT_WR)
        self.listener.forget(self)

    def close(self) -> None:
        super().close()
        self.listener.forget(self)

    def recv(self, *arguments: Any) -> bytes:
        data = super().recv(*arguments)
        self.has_spoken |= bool(data)
        if data and self._hung_up:
            raise BlockingIOError
        return data

    def send(self, data: Any, *arguments: Any) -> int:
        """A reply has three writes, and each would wake the kubelet. Put off, asyncio sends them as one."""
        if self._hung_up:
            return len(data)
        if not self._gathering:
            self._gathering = True
            raise BlockingIOError
        self._gathering = False
        return super().send(data, *arguments)

    def sendmsg(self, buffers: Any, *arguments: Any) -> int:
        """How asyncio sends what it has put off, from Python 3.12."""
        self._gathering = False
        return sum(map(len, buffers)) if self._hung_up else super().sendmsg(buffers, *arguments)


def is_served(path: Path) -> bool:
    with socket.socket(socket.AF_UNIX) as probe, suppress(OSError):
        probe.setblocking(False)
        return probe.connect_ex(str(path)) == 0
    return False
