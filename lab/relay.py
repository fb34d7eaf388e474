"""Ports that lead elsewhere, such as the one on the host's loopback address that leads into the lab."""

import contextlib
import socket
import threading
from collections.abc import Callable, Iterator

from lab.errors import LabError


@contextlib.contextmanager
def open_relay(connect: Callable[[], socket.socket]) -> Iterator[int]:
    """Yield a free port, and join each connection to it with one from `connect`."""
    with socket.create_server(("127.0.0.1", 0)) as listener, relaying(listener, connect):
        yield listener.getsockname()[1]


@contextlib.contextmanager
def relaying(listener: socket.socket, connect: Callable[[], socket.socket]) -> Iterator[None]:
    acceptor = threading.Thread(target=relay_forever, args=(listener, connect), daemon=True)
    acceptor.start()
    try:
        yield
    finally:
        listener.shutdown(socket.SHUT_RDWR)  # closing alone would not wake accept()
        acceptor.join()


def relay_forever(listener: socket.socket, connect: Callable[[], socket.socket]) -> None:
    with contextlib.suppress(OSError):
        while True:
            threading.Thread(target=_join, args=(listener.accept()[0], connect), daemon=True).start()


def _join(client: socket.socket, connect: Callable[[], socket.socket]) -> None:
    # While the server is down, the client sees its connection closed.
    with client, contextlib.suppress(OSError, LabError), connect() as server:
        for end in (client, server):
            end.settimeout(None)
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        upstream = threading.Thread(target=_copy, args=(client, server), daemon=True)
        upstream.start()
        _copy(server, client)
        upstream.join()


def _copy(source: socket.socket, sink: socket.socket) -> None:
    with contextlib.suppress(OSError):
        while data := source.recv(1 << 16):
            sink.sendall(data)
    with contextlib.suppress(OSError):
        sink.shutdown(socket.SHUT_WR)
