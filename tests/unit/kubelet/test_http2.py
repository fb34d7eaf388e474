"""The agent's own HTTP/2 and gRPC, against grpcio, h2 and frames made by hand."""

import asyncio
import gc
import random
import socket
import tempfile
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import grpc
import pytest
from google.protobuf.wrappers_pb2 import BytesValue
from h2 import events
from h2.connection import H2Connection
from h2.errors import ErrorCodes
from h2.settings import SettingCodes
from hpack import Encoder
from hyperframe import frame as frames
from structlog.testing import capture_logs

from pinfold.kubelet import http2
from pinfold.kubelet.calls import Streaming, Unary
from pinfold.kubelet.server import SocketServer
from testing.waiting import until

PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + frames.SettingsFrame(0).serialize()


@pytest.fixture
def waiting():
    """A future for each call of Wait."""
    return []


@pytest.fixture
async def server(waiting):
    async def echo(request):
        return request

    async def wait(_):
        waiting.append(reply := asyncio.get_running_loop().create_future())
        return await reply

    async def fail(_):
        raise KeyError("bug")

    async def thrice(request):
        for _ in range(3):
            yield request

    methods = {f"/t/{one.__name__}": Unary(one, BytesValue) for one in (echo, wait, fail)}
    with tempfile.TemporaryDirectory() as directory:
        server = SocketServer(
            Path(directory, "t.sock"), methods | {"/t/thrice": Streaming(thrice, BytesValue)}
        )
        await server.listen()
        yield server
        server.close()


@pytest.fixture
async def channel(server):
    options = [("grpc.use_local_subchannel_pool", 1), ("grpc.enable_http_proxy", 0)]
    async with grpc.aio.insecure_channel(f"unix:{server.path}", options) as channel:
        yield channel


def value(size):
    return BytesValue(value=random.Random(size).randbytes(size)).SerializeToString()


def message(size):
    return b"\0" + len(value(size)).to_bytes(4) + value(size)


def fields(method):
    return [(":method", "POST"), (":scheme", "http"), (":authority", "a"), (":path", f"/t/{method}")]


class Client:
    """h2 raises for whatever the server may not send, as for a byte beyond a window."""

    def __init__(self, reader, writer):
        self.h2, self.seen, self._reader, self._writer = H2Connection(), [], reader, writer
        self.h2.initiate_connection()

    def call(self, method, body):
        number = self.h2.get_next_available_stream_id()
        self.h2.send_headers(number, fields(method))
        self.h2.send_data(number, body, end_stream=True)
        return number

    async def until(self, kind, count=1):
        while len(self.of(kind)) < count:
            self._writer.write(self.h2.data_to_send())
            data = await self._reader.read(1 << 16)
            assert data
            self.seen += self.h2.receive_data(data)
        return self.of(kind)

    async def settle(self):
        """Until the server has had two turns."""
        for _ in range(2):
            self.h2.ping(b"12345678")
            await self.until(events.PingAckReceived, len(self.of(events.PingAckReceived)) + 1)

    def of(self, kind):
        return [event for event in self.seen if isinstance(event, kind)]

    @property
    def data(self):
        return b"".join(event.data for event in self.of(events.DataReceived))


@asynccontextmanager
async def connected(server):
    reader, writer = await asyncio.open_unix_connection(server.path)
    try:
        yield reader, writer
    finally:
        writer.close()


@pytest.fixture
async def client(server):
    async with connected(server) as ends:
        yield Client(*ends)


async def next_frame(reader, kind):
    while True:
        frame, length = frames.Frame.parse_frame_header(memoryview(await reader.readexactly(9)))
        frame.parse_body(memoryview(await reader.readexactly(length)))
        if isinstance(frame, kind):
            return frame


@pytest.mark.parametrize("size", [0, 1, 16_375, 16_376, 16_377, 70_000, 3 << 20])
async def test_a_message_of_any_size_arrives_whole(channel, size):
    assert await channel.unary_unary("/t/echo")(value(size)) == value(size)
    assert [one async for one in channel.unary_stream("/t/thrice")(value(size))] == [value(size)] * 3


async def test_more_calls_than_streams_each_get_their_own_answer(channel):
    sent = [value(size) for size in range(2 * http2.MAX_STREAMS)]
    assert await asyncio.gather(*map(channel.unary_unary("/t/echo"), sent)) == sent


async def test_a_long_connection_forgets_its_old_calls(channel):
    for _ in range(100):  # Together they fill the connection's window three times.
        await channel.unary_unary("/t/echo")(value(2000), timeout=45)
    gc.collect()
    assert not [one for one in gc.get_objects() if type(one) is http2.Stream and one.request == message(2000)]


@pytest.mark.parametrize(
    ("method", "request_", "options", "code"),
    [
        ("other", b"", {}, "UNIMPLEMENTED"),
        ("echo", b"\xff", {}, "INVALID_ARGUMENT"),
        ("echo", b"\x0a\x64" + bytes(100), {"compression": grpc.Compression.Gzip}, "INVALID_ARGUMENT"),
        ("echo", bytes(http2.MAX_REQUEST), {}, "RESOURCE_EXHAUSTED"),
        ("fail", b"", {}, "UNKNOWN"),
    ],
    ids=["no such method", "no message", "compressed", "too large", "a bug"],
)
async def test_a_bad_call_harms_only_itself(channel, waiting, method, request_, options, code):
    other = channel.unary_unary("/t/wait")(b"")
    await until(lambda: waiting)
    with capture_logs(), pytest.raises(grpc.aio.AioRpcError) as caught:
        await channel.unary_unary(f"/t/{method}")(request_, **options)
    assert caught.value.code().name == code
    waiting[0].set_result(BytesValue())
    assert await other == b""


async def test_a_call_that_ends_without_an_answer_leaves_no_client_waiting(channel, waiting):
    call = channel.unary_unary("/t/wait")(b"")
    await until(lambda: waiting)
    waiting[0].cancel()
    assert (await call.code()).name == "INTERNAL"


async def test_a_reply_waits_for_the_window_of_its_stream(client):
    client.h2.update_settings({SettingCodes.INITIAL_WINDOW_SIZE: 10, SettingCodes.HEADER_TABLE_SIZE: 0})
    await client.until(events.SettingsAcknowledged, 2)
    number = client.call("echo", message(100))
    await client.settle()
    assert client.data == message(100)[:10]
    client.h2.increment_flow_control_window(20, number)
    await client.settle()
    assert client.data == message(100)[:30]
    client.h2.update_settings({SettingCodes.INITIAL_WINDOW_SIZE: 1000})
    (trailers,) = await client.until(events.TrailersReceived)
    assert (client.data, trailers.headers) == (message(100), [(b"grpc-status", b"0")])


async def test_replies_wait_for_the_window_of_their_connection(client):
    for _ in range(2):
        client.call("thrice", message(12_000))
    await client.settle()
    assert len(client.data) == 65_535
    client.h2.increment_flow_control_window(65_535)
    await client.until(events.StreamEnded, 2)
    assert len(client.data) == 6 * len(message(12_000))


async def test_a_stream_beyond_the_limit_is_refused(client, waiting):
    numbers = [client.call("wait", message(0)) for _ in range(http2.MAX_STREAMS + 1)]
    (reset,) = await client.until(events.StreamReset)
    assert (reset.stream_id, reset.error_code) == (numbers[-1], ErrorCodes.REFUSED_STREAM)
    await until(lambda: len(waiting) == http2.MAX_STREAMS)


async def test_a_client_that_goes_cancels_its_calls(server, waiting):
    left = []
    server.on_last_leave = lambda: left.append(server.has_client)
    async with connected(server) as ends:
        (client := Client(*ends)).call("wait", message(0))
        await client.settle()
    await until(waiting[0].cancelled)
    assert left == [False]


async def test_at_a_handover_no_call_counts_as_begun(server, client):
    client.call("wait", message(0))
    await client.settle()
    server.close()
    (goodbye,) = await client.until(events.ConnectionTerminated)
    assert (goodbye.last_stream_id, goodbye.error_code) == (0, ErrorCodes.NO_ERROR)
    assert not client.of(events.ResponseReceived) + client.of(events.StreamReset)


def conversation():
    """One call, with each option that a frame has."""
    block, body = Encoder().encode(fields("echo")), message(20)
    parts = [
        frames.PriorityFrame(1),
        frames.HeadersFrame(1, block[:3], flags=["PADDED", "PRIORITY"], pad_length=4),
        frames.ContinuationFrame(1, block[3:], flags=["END_HEADERS"]),
        frames.DataFrame(1, body[:3], flags=["PADDED"], pad_length=9),
        frames.PingFrame(0),
        frames.WindowUpdateFrame(1, 5),
        frames.RstStreamFrame(7),
        frames.DataFrame(1, body[3:]),
        frames.DataFrame(1, flags=["END_STREAM"]),
    ]
    return PREFACE + bytes.fromhex("000001 63 00 00000000 00") + b"".join(one.serialize() for one in parts)


async def test_frames_may_be_padded_continued_unknown_and_cut_anywhere(server):
    async with connected(server) as (reader, writer):
        for byte in conversation():
            writer.write(bytes([byte]))
            for _ in range(2):
                await asyncio.sleep(0)
        assert (await next_frame(reader, frames.DataFrame)).data == message(20)


@pytest.mark.parametrize(
    "sent",
    [
        b"GET / HTTP/1.1\r\n\r\n",
        PREFACE + bytes.fromhex("004001 00 00 00000001"),
        PREFACE + bytes.fromhex("000001 04 00 00000000 00"),
        PREFACE + bytes.fromhex("000001 01 0c 00000001 05"),
        PREFACE + frames.HeadersFrame(1, b"\xff\x7f", flags=["END_HEADERS"]).serialize(),
        PREFACE + frames.ContinuationFrame(1).serialize(),
        PREFACE + frames.HeadersFrame(1).serialize() + frames.DataFrame(1).serialize(),
        PREFACE
        + frames.HeadersFrame(1).serialize()
        + frames.ContinuationFrame(1, bytes(16_000)).serialize() * 5,
    ],
    ids=["HTTP/1", "long frame", "settings", "padding", "index", "stray", "interrupted", "long headers"],
)
async def test_a_client_that_breaks_the_protocol_loses_only_its_connection(server, channel, sent):
    with capture_logs() as logs:
        async with connected(server) as (reader, writer):
            writer.write(sent)
            assert (await next_frame(reader, frames.GoAwayFrame)).error_code == ErrorCodes.PROTOCOL_ERROR
    assert [entry["log_level"] for entry in logs] == ["warning"]
    assert await channel.unary_unary("/t/echo")(value(1)) == value(1)


async def test_damaged_frames_raise_nothing(server):
    raised, chance = [], random.Random(0)
    asyncio.get_running_loop().set_exception_handler(lambda _, context: raised.append(context))
    with capture_logs() as logs:
        for _ in range(400):
            sent = bytearray(conversation())
            for _ in range(chance.randint(1, 3)):
                sent[chance.randrange(24, len(sent))] = chance.choice([0, 1, 4, 8, 9, chance.randrange(256)])
            async with connected(server) as (reader, writer):
                writer.write(sent)
                writer.write_eof()
                with suppress(ConnectionError):
                    await reader.read()
    assert (raised, {entry["log_level"] for entry in logs}) == ([], {"warning"})


async def test_a_client_that_never_reads_is_dropped(server, monkeypatch):
    monkeypatch.setattr(http2, "MAX_UNREAD", 1000)
    loop = asyncio.get_running_loop()
    with socket.socket(socket.AF_UNIX) as deaf:
        deaf.connect(str(server.path))
        deaf.setblocking(False)
        await loop.sock_sendall(deaf, PREFACE + frames.PingFrame(0).serialize())
        await until(lambda: server.has_client)
        for _ in range(200):  # Their answers are more than a socket holds.
            if server.has_client:
                await loop.sock_sendall(deaf, frames.PingFrame(0).serialize() * 5000)
        assert not server.has_client
