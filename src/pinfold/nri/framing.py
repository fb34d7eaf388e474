"""ttrpc messages inside NRI's multiplexer frames. Bytes in, bytes out: no I/O."""

import struct
from dataclasses import dataclass
from enum import IntEnum

from pinfold.model.errors import Problem
from pinfold.nri.errors import NriError

PLUGIN_SERVICE = "nri.pkg.api.v1alpha1.Plugin"
RUNTIME_SERVICE = "nri.pkg.api.v1alpha1.Runtime"

_FRAME_HEADER = struct.Struct(">II")  # Channel, length.
_MESSAGE_HEADER = struct.Struct(">IIBB")  # Body length, stream id, kind, flags.

# The runtime reads the start of each message into a buffer of this size, and hangs up on a frame
# that does not fit. It also hangs up on a long queue of frames, so the rest goes in one.
FIRST_FRAME_SIZE = 4096
MAX_SENT_BODY = 4 << 20
# Runtimes that cannot split Synchronize send up to this. Of a longer message they send only the start.
MAX_RECEIVED_BODY = 16 << 20
_MAX_FRAME = MAX_RECEIVED_BODY + _MESSAGE_HEADER.size


class Channel(IntEnum):
    PLUGIN = 1  # The runtime calls us.
    RUNTIME = 2  # We call the runtime.


class Kind(IntEnum):
    REQUEST = 1
    RESPONSE = 2


@dataclass(frozen=True, slots=True)
class Message:
    channel: Channel
    stream_id: int
    kind: int
    body: bytes | None  # None: too large, and skipped.


def encode(channel: Channel, stream_id: int, kind: Kind, body: bytes) -> bytes:
    if len(body) > MAX_SENT_BODY:
        raise NriError(f"a message of {len(body)} bytes is above NRI's limit of {MAX_SENT_BODY}")
    message = _MESSAGE_HEADER.pack(len(body), stream_id, kind, 0) + body
    frames = (message[:FIRST_FRAME_SIZE], message[FIRST_FRAME_SIZE:])
    return b"".join(_FRAME_HEADER.pack(channel, len(frame)) + frame for frame in frames if frame)


class Decoder:
    """Turns the socket's bytes, cut anywhere, into messages."""

    def __init__(self) -> None:
        self._buffer = bytearray()
        self._channels: dict[int, _ChannelDecoder] = {each: _ChannelDecoder(each) for each in Channel}
        self._frame_channel = 0
        self._frame_left = 0

    def feed(self, data: bytes) -> list[Message]:
        buffer = self._buffer
        buffer += data
        messages = []
        while buffer:
            if self._frame_left:
                piece = buffer[: self._frame_left]
                del buffer[: len(piece)]
                self._frame_left -= len(piece)
                if channel := self._channels.get(self._frame_channel):
                    messages += channel.feed(piece)
            elif len(buffer) >= _FRAME_HEADER.size:
                self._frame_channel, self._frame_left = _FRAME_HEADER.unpack_from(buffer)
                del buffer[: _FRAME_HEADER.size]
                if self._frame_left > _MAX_FRAME:
                    cause = (
                        f"the peer announced a frame of {self._frame_left} bytes, which is not NRI: "
                        f"the limit is {_MAX_FRAME}"
                    )
                    raise NriError(Problem(cause, "check that the socket is the runtime's"))
            else:
                break
        return messages


class _ChannelDecoder:
    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._buffer = bytearray()
        self._to_skip = 0

    def feed(self, data: bytearray) -> list[Message]:
        buffer = self._buffer
        buffer += data
        messages: list[Message] = []
        while True:
            skipped = min(self._to_skip, len(buffer))
            del buffer[:skipped]
            self._to_skip -= skipped
            if len(buffer) < _MESSAGE_HEADER.size:
                return messages
            length, stream_id, kind, _ = _MESSAGE_HEADER.unpack_from(buffer)
            end = _MESSAGE_HEADER.size + length
            if length > MAX_RECEIVED_BODY:
                body = None
            elif len(buffer) >= end:
                body = bytes(memoryview(buffer)[_MESSAGE_HEADER.size : end])
            else:
                return messages
            messages.append(Message(self._channel, stream_id, kind, body))
            self._to_skip = end
