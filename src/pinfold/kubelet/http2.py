"""The server's end of one HTTP/2 connection (RFC 9113), as far as gRPC uses it.

With grpclib and h2 in its place, a call takes three times the CPU time, and the agent nearly 2 MiB more.
"""

import asyncio
import contextlib
import socket
import struct
from collections.abc import Callable, Coroutine
from functools import lru_cache

import hpack
import structlog

log = structlog.get_logger()

Fields = tuple[tuple[str, str], ...]

MAX_STREAMS = 256
MAX_REQUEST = 4 << 20  # As in any gRPC server.
MAX_FIELDS = 1 << 16  # Bytes, before and after decoding.
MAX_UNREAD = 16 << 20
# The protocol's defaults. Either end must take frames of this size.
_MAX_FRAME, _FIRST_WINDOW = 1 << 14, (1 << 16) - 1

_PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
_HEAD = struct.Struct(">IBI")  # Length and type, flags, stream.
_SETTING, _NUMBER = struct.Struct(">HI"), struct.Struct(">I")
_31_BITS = (1 << 31) - 1
_DATA, _HEADERS, _RESET, _SETTINGS, _PING, _GO_AWAY, _WINDOW_UPDATE, _CONTINUATION = 0, 1, 3, 4, 6, 7, 8, 9
_ACK, _END_STREAM, _END_HEADERS, _PADDED, _HAS_PRIORITY = 0x1, 0x1, 0x4, 0x8, 0x20
_MAX_STREAMS_SETTING, _WINDOW_SETTING = 3, 4
_NO_ERROR, _PROTOCOL_ERROR, _INTERNAL_ERROR, _REFUSED, _TOO_MUCH = 0, 1, 2, 7, 11


class _ProtocolError(Exception):
    """The connection cannot go on."""


class Stream:
    """One call. Its task is cancelled when the client gives up, and when the connection ends."""

    task: asyncio.Task[None]

    def __init__(self, connection: "Connection", number: int, path: str) -> None:
        self.number, self.path = number, path
        self.request = bytearray()
        self.is_received = asyncio.Event()
        self.window = 0  # Beyond that with which every stream begins.
        self._connection = connection

    async def read(self) -> bytes:
        await self.is_received.wait()
        return bytes(self.request)

    def begin(self, headers: Fields) -> None:
        self._connection.put(_HEADERS, _END_HEADERS, self.number, _encoded(headers))

    async def write(self, content: bytes) -> None:
        """It waits only if the client is behind. Nothing is sent before `flush` or `end`."""
        while content:
            size = await self._connection.take_room(self, len(content))
            self._connection.put(_DATA, 0, self.number, content[:size])
            content = content[size:]

    def flush(self) -> None:
        self._connection.flush()

    def end(self, trailers: Fields) -> None:
        self._connection.put(_HEADERS, _END_HEADERS | _END_STREAM, self.number, _encoded(trailers))
        self._connection.forget(self, None if self.is_received.is_set() else _NO_ERROR)
        self.flush()


class Connection:
    """It works on the bare socket, so that it can say goodbye at any moment, and at once."""

    def __init__(
        self,
        accepted: socket.socket,
        answer: Callable[[Stream], Coroutine[None, None, None]],
        on_end: Callable[["Connection"], None],
    ) -> None:
        self.has_spoken = False
        self._socket, self._answer, self._on_end = accepted, answer, on_end
        self._loop = asyncio.get_running_loop()
        self._received, self._unsent = b"", bytearray()
        self._is_greeted = self._is_blocked = self._has_ended = False
        self._decoder = hpack.Decoder(MAX_FIELDS)
        self._unfinished: tuple[int, int, bytearray] | None = None  # Of headers: stream, flags and content.
        self._streams: dict[int, Stream] = {}
        self._last_stream = 0
        self._window = self._stream_window = _FIRST_WINDOW
        self._window_grown = asyncio.Event()
        self._owed = 0  # What the client has used of its own window.

    def start(self) -> None:
        self._socket.setblocking(False)
        self._loop.add_reader(self._socket, self._read)
        # No request can fill a stream's window, so only the connection's needs tending.
        settings = (_MAX_STREAMS_SETTING, MAX_STREAMS), (_WINDOW_SETTING, 2 * MAX_REQUEST)
        self.put(_SETTINGS, 0, 0, b"".join(_SETTING.pack(*setting) for setting in settings))
        self.flush()

    def hang_up(self) -> None:
        """No call counts as begun, so gRPC repeats the open ones on a new connection.

        After an error the kubelet would wait a minute. A repeated call does no harm.
        """
        self._go_away(0, _NO_ERROR)

    # Sending

    def put(self, kind: int, flags: int, stream: int, content: bytes = b"") -> None:
        if not self._has_ended:
            self._unsent += _HEAD.pack(len(content) << 8 | kind, flags, stream) + content

    def flush(self) -> None:
        """A whole reply takes one write, since each wakes the client."""
        if not self._unsent:
            return
        try:
            del self._unsent[: self._socket.send(self._unsent)]
        except BlockingIOError:
            pass
        except OSError:
            self._end()
            return
        if len(self._unsent) > MAX_UNREAD:
            self._end()
        elif bool(self._unsent) != self._is_blocked:
            self._is_blocked = not self._is_blocked
            if self._is_blocked:
                self._loop.add_writer(self._socket, self.flush)
            else:
                self._loop.remove_writer(self._socket)

    async def take_room(self, stream: Stream, wanted: int) -> int:
        """How many bytes the stream's next frame may have."""
        while (size := min(wanted, _MAX_FRAME, self._window, self._stream_window + stream.window)) <= 0:
            self.flush()
            self._window_grown.clear()
            await self._window_grown.wait()
        self._window -= size
        stream.window -= size
        return size

    def forget(self, stream: Stream, reset: int | None) -> None:
        """With a `reset` code, the client is told."""
        if self._streams.pop(stream.number, None) and reset is not None:
            self.put(_RESET, 0, stream.number, _NUMBER.pack(reset))

    def _cancel(self, stream: Stream, reset: int | None = None) -> None:
        self.forget(stream, reset)
        stream.task.cancel()

    def _go_away(self, last_stream: int, code: int) -> None:
        self.put(_GO_AWAY, 0, 0, _NUMBER.pack(last_stream) + _NUMBER.pack(code))
        self.flush()
        self._end()

    def _end(self) -> None:
        """The socket stays open until the client closes. One whose write failed might never read a GOAWAY."""
        if self._has_ended:
            return
        self._has_ended = True
        self._unsent.clear()
        self._loop.remove_writer(self._socket)
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_WR)
        for stream in list(self._streams.values()):
            self._cancel(stream)
        self._on_end(self)

    # Receiving

    def _read(self) -> None:
        try:
            data = self._socket.recv(_FIRST_WINDOW)
        except BlockingIOError:
            return
        except OSError:
            data = b""
        if not data:
            self._end()
            self._loop.remove_reader(self._socket)
            self._socket.close()
        if self._has_ended:
            return
        self.has_spoken = True
        try:
            self._received = self._take_frames(self._received + data)
        except (_ProtocolError, struct.error, hpack.HPACKError) as error:
            log.warning("hanging up on a gRPC client that breaks HTTP/2", cause=str(error)[:200])
            self._go_away(self._last_stream, _PROTOCOL_ERROR)
        self.flush()

    def _take_frames(self, data: bytes) -> bytes:
        """Gives what is no whole frame yet."""
        at = 0
        if not self._is_greeted:
            if not _PREFACE.startswith(data[: len(_PREFACE)]):
                raise _ProtocolError("its first bytes are not the protocol's")
            if len(data) < len(_PREFACE):
                return data
            self._is_greeted, at = True, len(_PREFACE)
        while (start := at + _HEAD.size) <= len(data):
            length_and_kind, flags, number = _HEAD.unpack_from(data, at)
            if (length := length_and_kind >> 8) > _MAX_FRAME:
                raise _ProtocolError(f"a frame has {length} bytes, and the limit is {_MAX_FRAME}")
            if start + length > len(data):
                break
            at = start + length
            self._take(length_and_kind & 0xFF, flags, number & _31_BITS, data[start:at])
        return data[at:]

    def _take(self, kind: int, flags: int, number: int, content: bytes) -> None:
        """Other kinds of frame need no answer. A client that says GOAWAY goes on to close."""
        if self._unfinished or kind == _CONTINUATION:
            if not (self._unfinished and kind == _CONTINUATION and number == self._unfinished[0]):
                raise _ProtocolError("a stream's headers are out of order")
            self._take_headers(flags, content)
        elif kind == _HEADERS:
            self._unfinished = number, flags, bytearray()
            self._take_headers(flags, _unpadded(flags, content)[5 if flags & _HAS_PRIORITY else 0 :])
        elif kind == _DATA:
            self._take_data(flags, number, content)
        elif kind == _WINDOW_UPDATE:
            self._widen(number, _NUMBER.unpack(content)[0] & _31_BITS)
        elif kind == _PING and not flags & _ACK:
            self.put(_PING, _ACK, 0, content)
        elif kind == _SETTINGS and not flags & _ACK:
            # The others limit what we never do.
            settings = dict(_SETTING.iter_unpack(content))
            self._stream_window = settings.get(_WINDOW_SETTING, self._stream_window)
            self._window_grown.set()
            self.put(_SETTINGS, _ACK, 0)
        elif kind == _RESET and number in self._streams:
            self._cancel(self._streams[number])

    def _take_headers(self, flags: int, content: bytes) -> None:
        assert self._unfinished
        number, first_flags, block = self._unfinished
        block += content
        if len(block) > MAX_FIELDS:
            raise _ProtocolError(f"a stream's headers have over {MAX_FIELDS} bytes")
        if not flags & _END_HEADERS:
            return
        self._unfinished = None
        # Also of a stream that is refused or gone: later headers refer to these.
        fields = self._decoder.decode(bytes(block), raw=True)
        if number > self._last_stream:
            self._last_stream = number
            path = next((value for name, value in fields if name == b":path"), b"")
            self._open(Stream(self, number, path.decode(errors="replace")))
        if first_flags & _END_STREAM and number in self._streams:
            self._streams[number].is_received.set()

    def _open(self, stream: Stream) -> None:
        if len(self._streams) >= MAX_STREAMS:
            self.put(_RESET, 0, stream.number, _NUMBER.pack(_REFUSED))
            return
        self._streams[stream.number] = stream
        stream.task = self._loop.create_task(self._serve(stream))

    async def _serve(self, stream: Stream) -> None:
        try:
            await self._answer(stream)
        finally:  # Unless it has ended, its client would wait on.
            self.forget(stream, _INTERNAL_ERROR)
            self.flush()

    def _take_data(self, flags: int, number: int, content: bytes) -> None:
        self._owed += len(content)
        if self._owed > _FIRST_WINDOW // 2:
            self.put(_WINDOW_UPDATE, 0, 0, _NUMBER.pack(self._owed))
            self._owed = 0
        if (stream := self._streams.get(number)) is None:
            return
        stream.request += _unpadded(flags, content)
        if len(stream.request) > MAX_REQUEST:
            self._cancel(stream, _TOO_MUCH)
        elif flags & _END_STREAM:
            stream.is_received.set()

    def _widen(self, number: int, size: int) -> None:
        if number == 0:
            self._window += size
        elif number in self._streams:
            self._streams[number].window += size
        self._window_grown.set()


def _unpadded(flags: int, content: bytes) -> bytes:
    if not flags & _PADDED:
        return content
    if not content or content[0] >= len(content):
        raise _ProtocolError("a frame is shorter than its padding")
    return content[1 : len(content) - content[0]]


@lru_cache(maxsize=16)
def _encoded(fields: Fields) -> bytes:
    """With no table, so that the same bytes serve on any connection at any time."""
    encoder = hpack.Encoder()
    encoder.header_table_size = 0
    return encoder.encode([hpack.NeverIndexedHeaderTuple(*field) for field in fields], huffman=False)
