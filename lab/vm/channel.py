"""The host's end of the way into a virtual node. The other end is guest.py."""

import contextlib
import json
import queue
import signal
import socket
import threading
from collections.abc import Callable
from pathlib import Path
from weakref import WeakSet

from lab.errors import LabError
from lab.service import Service
from lab.vm.guest import Message, encode

_PATIENCE = 60


class RefusedError(OSError):
    """A system call failed in the guest."""


class Channel:
    """Keeps its connections open from one call to the next. Threads may share it."""

    def __init__(self, dial: Callable[[], socket.socket]) -> None:
        self._dial = dial
        self._idle: queue.SimpleQueue[socket.socket] = queue.SimpleQueue()
        self._services: list[_GuestService] = []
        self._streams: WeakSet[socket.socket] = WeakSet()

    def call(self, verb: str, patience: float = _PATIENCE, **arguments: object) -> Message:
        connection, answer = self._ask(verb, patience, arguments)
        self._idle.put(connection)
        return answer

    def connect(self, port: int, address: str) -> socket.socket:
        connection = self._ask("connect", _PATIENCE, {"address": address, "port": port})[0]
        self._streams.add(connection)
        return connection

    def spawn(self, name: str, log_file: Path, **arguments: object) -> Service:
        connection, answer = self._ask("spawn", _PATIENCE, arguments)
        self._services.append(_GuestService(name, answer["pid"], log_file, connection, self))
        return self._services[-1]

    def hang_up(self) -> None:
        """Forget a guest that is gone. Its programs count as killed."""
        while not self._idle.empty():
            self._idle.get().close()
        while self._services:
            self._services.pop().abandon()
        # Or the API server would lose its next webhook call on a connection that it has kept.
        for stream in self._streams.copy():
            with contextlib.suppress(OSError):
                stream.shutdown(socket.SHUT_RDWR)

    def _ask(self, verb: str, patience: float, arguments: Message) -> tuple[socket.socket, Message]:
        try:
            connection = self._idle.get_nowait()
        except queue.Empty:
            connection = self._dial()
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        try:
            connection.settimeout(patience)
            connection.sendall(encode({"verb": verb, **arguments}))
            answer: Message = json.loads(_read_line(connection))
        except BaseException as error:
            connection.close()
            if isinstance(error, OSError):
                raise LabError(f"The virtual node does not answer a {verb} request: {error}") from error
            raise
        if "error" in answer:
            self._idle.put(connection)
            raise RefusedError(answer["errno"], answer["error"])
        return connection, answer


def _read_line(connection: socket.socket) -> bytes:
    """Take no byte beyond the line: what follows may belong to a stream."""
    line = bytearray()
    while not line.endswith(b"\n"):
        if not (waiting := connection.recv(1 << 16, socket.MSG_PEEK)):
            raise ConnectionResetError("the connection was closed")
        line += connection.recv(waiting.find(b"\n") + 1 or len(waiting))
    return bytes(line)


class _GuestService(Service):
    """Its output goes to a log on the host, which outlives a reboot or a crash of the guest."""

    def __init__(
        self, name: str, pid: int, log_file: Path, connection: socket.socket, channel: Channel
    ) -> None:
        log_file.touch()
        super().__init__(name, pid, log_file, log_file.stat().st_size)
        self._connection = connection
        self._channel = channel
        self._code: int | None = None
        connection.settimeout(None)
        self._follower = threading.Thread(target=self._follow, daemon=True)
        self._follower.start()

    def signal(self, sig: int) -> None:
        if self.running:
            self._channel.call("signal", pid=self.pid, number=int(sig))

    def poll(self) -> int | None:
        return self._code

    def abandon(self) -> None:
        with contextlib.suppress(OSError):
            self._connection.shutdown(socket.SHUT_RDWR)
        self._follower.join()

    def _follow(self) -> None:
        with (
            contextlib.suppress(OSError, ValueError),  # a reset can cut a line short
            self._connection,
            self._connection.makefile("rb") as lines,
            self.log_file.open("ab", buffering=0) as log,
        ):
            for message in map(json.loads, lines):
                if "code" in message:
                    self._code = message["code"]
                else:
                    log.write(message["output"].encode("latin-1"))
        if self._code is None:
            self._code = -signal.SIGKILL
