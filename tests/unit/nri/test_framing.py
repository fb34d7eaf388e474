import struct

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pinfold.nri import framing
from pinfold.nri.errors import NriError
from pinfold.nri.framing import Channel, Decoder, Kind, Message, encode


def frame(channel, data):
    return struct.pack(">II", channel, len(data)) + data


def header(length, stream_id=1):
    return struct.pack(">IIBB", length, stream_id, Kind.REQUEST, 0)


def test_a_small_message_is_one_frame():
    expected = bytes.fromhex("00000002 0000000c 00000002 00000007 01 00") + b"hi"
    assert encode(Channel.RUNTIME, 7, Kind.REQUEST, b"hi") == expected


@pytest.mark.parametrize(
    ("size", "frames"), [(0, [10]), (4086, [4096]), (4087, [4096, 1]), (4 << 20, [4096, (4 << 20) - 4086])]
)
def test_the_first_frame_fits_the_runtimes_buffer_and_the_rest_is_one_frame(size, frames):
    data, lengths = encode(Channel.PLUGIN, 1, Kind.RESPONSE, bytes(size)), []
    while data:
        lengths.append(int.from_bytes(data[4:8]))
        data = data[8 + lengths[-1] :]
    assert lengths == frames


def test_a_message_above_the_limit_is_not_sent():
    with pytest.raises(NriError, match="limit"):
        encode(Channel.PLUGIN, 1, Kind.RESPONSE, bytes((4 << 20) + 1))


@settings(max_examples=40, derandomize=True, deadline=None)
@given(
    st.lists(
        st.tuples(st.sampled_from(Channel), st.sampled_from([0, 1, 4085, 4086, 4087, 9000])), max_size=4
    ),
    st.sampled_from([1, 7, 8, 9, 4096, 100_000]),
)
def test_messages_survive_any_cutting(shapes, step):
    messages = [
        Message(channel, n, Kind.REQUEST, bytes([n]) * size) for n, (channel, size) in enumerate(shapes)
    ]
    data = b"".join(encode(m.channel, m.stream_id, Kind.REQUEST, m.body) for m in messages)
    decoder = Decoder()
    assert [m for at in range(0, len(data), step) for m in decoder.feed(data[at : at + step])] == messages


def test_channels_interleave_and_unknown_ones_are_dropped():
    data = frame(1, header(4) + b"ab") + frame(9, b"noise") + frame(2, header(1) + b"x") + frame(1, b"cd")
    assert [(m.channel, m.body) for m in Decoder().feed(data)] == [(2, b"x"), (1, b"abcd")]


def test_an_oversized_message_is_skipped_and_the_next_is_read(monkeypatch):
    monkeypatch.setattr(framing, "MAX_RECEIVED_BODY", 20)
    data = frame(1, header(30) + bytes(5)) + frame(1, bytes(25) + header(2, stream_id=3) + b"ok")
    assert [(m.stream_id, m.body) for m in Decoder().feed(data)] == [(1, None), (3, b"ok")]


def test_another_protocol_is_an_error():
    with pytest.raises(NriError, match="not NRI"):
        Decoder().feed(b"HTTP/1.1 400 Bad Request\r\n")
