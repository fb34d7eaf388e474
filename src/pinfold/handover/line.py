"""The line between the agent that has a node and the one that wants it.

Agents of different releases speak over it, so a message keeps its meaning, and unknown keys are ignored.
"""

import asyncio
import socket
from collections.abc import Mapping
from enum import StrEnum
from pathlib import Path
from typing import Self

import msgspec

SOCKET_FILE = "handover.sock"  # In the ledger's folder.
_MOST_BYTES, _MOST_SOCKETS = 16 << 10, 64


class Word(StrEnum):
    ASK = "ask"  # From the successor, with its generation. The answer is one of the next three.
    AGREE = "agree"
    LATER = "later"  # A long write is under way, and stopping would wait for it.
    REFUSE = "refuse"
    NOW = "now"  # From the successor: the runtime is waiting.
    YOURS = "yours"  # The ledger is unlocked. The kubelet's sockets come with this.
    DONE = "done"  # From the successor: it is ready. If the line ends before, the node goes back.


class Message(msgspec.Struct, omit_defaults=True):
    word: Word
    generation: int = 0
    paths: list[str] = []  # Of the sockets that come with it.


class Line:
    """Its methods raise OSError."""

    def __init__(self, connection: socket.socket) -> None:
        connection.setblocking(False)
        self._socket = connection

    @classmethod
    def dial(cls, path: Path) -> Self:
        line = cls(_new_socket())
        try:
            line._socket.connect(str(path))
        except OSError:
            line.close()
            raise
        return line

    def send(self, word: Word, *, generation: int = 0, sockets: Mapping[Path, socket.socket] = {}) -> None:
        content = msgspec.json.encode(Message(word, generation, [str(path) for path in sockets]))
        socket.send_fds(self._socket, [content], [one.fileno() for one in sockets.values()])

    async def receive(self, *expected: Word) -> tuple[Message, dict[Path, socket.socket]]:
        await self._readable()
        content, descriptors, _, _ = socket.recv_fds(self._socket, _MOST_BYTES, _MOST_SOCKETS)
        sockets = [socket.socket(fileno=descriptor) for descriptor in descriptors]
        try:
            if (message := msgspec.json.decode(content, type=Message)).word in expected:
                return message, dict(zip(map(Path, message.paths), sockets, strict=True))
        except ValueError:
            pass
        for one in sockets:
            one.close()
        raise ConnectionError("the other agent is not understood" if content else "the other agent has left")

    async def ended(self) -> None:
        """For when the other side has nothing more to say."""
        await self._readable()

    def close(self) -> None:
        self._socket.close()

    async def _readable(self) -> None:
        loop, is_readable = asyncio.get_running_loop(), asyncio.Event()
        loop.add_reader(descriptor := self._socket.fileno(), is_readable.set)
        try:
            await is_readable.wait()
        finally:
            loop.remove_reader(descriptor)


def listen(path: Path) -> socket.socket:
    """Only for the agent that has locked the ledger. Raises OSError."""
    path.unlink(missing_ok=True)
    listener = _new_socket()
    try:
        listener.bind(str(path))
        listener.listen()
    except OSError:
        listener.close()
        raise
    listener.setblocking(False)
    return listener


def _new_socket() -> socket.socket:
    return socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
