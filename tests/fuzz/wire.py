"""Targets: NRI's multiplexer, and the ttrpc calls inside it."""

import asyncio
import struct
from types import SimpleNamespace

import structlog
from hypothesis import strategies as st

from pinfold.nri import ttrpc_pb2
from pinfold.nri.connection import Connection
from pinfold.nri.errors import NriError
from pinfold.nri.framing import MAX_SENT_BODY, PLUGIN_SERVICE, Channel, Decoder, Kind, encode
from tests.fuzz.target import Target

_REQUESTS = st.builds(
    lambda service, method, payload: ttrpc_pb2.Request(
        service=service, method=method, payload=payload
    ).SerializeToString(),
    st.sampled_from([PLUGIN_SERVICE, PLUGIN_SERVICE, "other"]),
    st.text(max_size=8),
    st.binary(max_size=40),
)


def frame(channel, data):
    return struct.pack(">II", channel, len(data)) + data


def header(length, stream_id=1, kind=Kind.REQUEST):
    return struct.pack(">IIBB", length, stream_id, kind, 0)


@st.composite
def _streams(draw):
    """Each channel's messages, cut into frames anywhere, with the channels interleaved."""
    unsent, frames = dict.fromkeys((1, 2, 9), b""), []
    for stream_id, body in enumerate(draw(st.lists(_REQUESTS, min_size=1, max_size=4))):
        channel = draw(st.sampled_from((1, 1, 2, 9)))
        length = draw(st.sampled_from([len(body)] * 6 + [0, 16 << 20, (16 << 20) + 1, (1 << 32) - 1]))
        data = unsent[channel] + header(length, stream_id, draw(st.sampled_from((1, 1, 2, 3)))) + body
        cut = draw(st.integers(0, len(data)))
        frames.append(frame(channel, data[:cut]))
        unsent[channel] = data[cut:]
    return b"".join([*frames, *(frame(*rest) for rest in unsent.items() if rest[1])])


def _verify_frames(found):
    data, messages = found
    for step in (1 + len(data) // 200, 7 + len(data) // 50):
        decoder = Decoder()
        pieces = (data[at : at + step] for at in range(0, len(data), step))
        assert [message for piece in pieces for message in decoder.feed(piece)] == messages
    whole = [one for one in messages if one.body is not None and len(one.body) <= MAX_SENT_BODY]
    again = b"".join(encode(one.channel, one.stream_id, one.kind, one.body) for one in whole)
    assert Decoder().feed(again) == whole


async def serve(data, handler, unsent=0):
    """What a connection writes for these bytes, and the error that ends it."""
    reader, written = asyncio.StreamReader(), bytearray()
    reader.feed_data(data)
    reader.feed_eof()
    transport = SimpleNamespace(get_write_buffer_size=lambda: unsent)
    writer = SimpleNamespace(write=written.extend, is_closing=lambda: False, transport=transport)
    with structlog.testing.capture_logs():
        async with asyncio.TaskGroup() as tasks:
            try:
                await Connection(reader, writer, handler).serve(tasks)
            except NriError as error:
                end = error
    return Decoder().feed(written), end


async def echo(_method, payload):
    return payload


def _converse(data):
    replies, end = asyncio.run(serve(data, echo))
    if "closed" not in str(end):
        raise end
    return data, replies


def _verify_replies(found):
    """Each request gets one reply: its payload, or an error."""
    data, replies = found
    requests = [
        one for one in Decoder().feed(data) if (one.channel, one.kind) == (Channel.PLUGIN, Kind.REQUEST)
    ]
    for request, reply in zip(requests, replies, strict=True):
        assert (reply.channel, reply.stream_id, reply.kind) == (
            Channel.PLUGIN,
            request.stream_id,
            Kind.RESPONSE,
        )
        response = ttrpc_pb2.Response.FromString(reply.body)
        assert response.status.code or response.payload == ttrpc_pb2.Request.FromString(request.body).payload


TARGETS = [
    Target("nri-mux", _streams(), lambda data: (data, Decoder().feed(data)), NriError, _verify_frames, 10),
    Target("ttrpc", _streams(), _converse, NriError, _verify_replies, 10),
]
