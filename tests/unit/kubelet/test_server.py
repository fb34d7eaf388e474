"""What the server does with its connections, which grpclib does not show."""

import asyncio
import os
import socket
import tempfile
from contextlib import suppress
from pathlib import Path

import pytest
from grpclib.client import Channel, UnaryUnaryMethod
from grpclib.exceptions import StreamTerminatedError

from pinfold.kubelet.api_pb2 import Empty
from pinfold.kubelet.server import SocketServer, unary
from testing.waiting import until


@pytest.fixture
def calls():
    """A future for each call, which its handler waits for."""
    return asyncio.Queue()


@pytest.fixture
async def server(calls):
    async def answer(_):
        calls.put_nowait(reply := asyncio.get_running_loop().create_future())
        return await reply

    with tempfile.TemporaryDirectory() as directory:
        server = SocketServer(Path(directory, "test.sock"), {"/test/Call": unary(answer, Empty, Empty)})
        await server.listen()
        yield server
        server.close()


def call(channel):
    return asyncio.ensure_future(UnaryUnaryMethod(channel, "/test/Call", Empty, Empty)(Empty()))


def descriptors():
    """The open sockets, by inode. A count would also move as those of earlier tests close."""
    found = set()
    for path in Path("/proc/self/fd").iterdir():
        with suppress(OSError):
            found.add(str(path.readlink()))
    return {name for name in found if name.startswith("socket:")}


async def test_a_new_file_leaves_calls_running_and_the_old_socket_goes_with_its_clients(server, calls):
    before = descriptors() - {f"socket:[{os.fstat(server._listener.fileno()).st_ino}]"}
    async with Channel(path=str(server.path)) as channel:
        pending = call(channel)
        reply = await calls.get()
        for _ in range(3):
            await server.listen()
        reply.set_result(Empty())
        assert await pending == Empty()
        assert server.has_client
    await until(lambda: len(descriptors() - before) == 1)  # The new listener.
    assert not server.has_client


async def test_closing_hangs_up_and_cancels_calls(server, calls):
    async with Channel(path=str(server.path)) as channel:
        pending = call(channel)
        reply = await calls.get()
        await server.listen()
        server.close()
        assert not server.has_client
        with pytest.raises(StreamTerminatedError):
            await pending
        await until(reply.cancelled)


async def test_a_client_can_write_until_it_has_read_that_it_must_go_away(server):
    """gRPC fails a call whose write fails, where it would repeat one that meets a GOAWAY."""
    loop, before = asyncio.get_running_loop(), descriptors()
    with socket.socket(socket.AF_UNIX) as client:
        client.setblocking(False)
        await loop.sock_connect(client, str(server.path))
        assert await loop.sock_recv(client, 1000)
        server.close()
        for _ in range(5):
            await loop.sock_sendall(client, b"a call")
            await asyncio.sleep(0.01)
        received = b""
        while data := await loop.sock_recv(client, 1000):
            received += data
        assert received[-17:-13] == bytes([0, 0, 8, 7])
        assert len(descriptors() - before) == 2
    await until(lambda: descriptors() <= before)


async def test_a_probe_that_says_nothing_is_no_client(server):
    reader, writer = await asyncio.open_unix_connection(server.path)
    assert await reader.read(1)
    assert not server.has_client
    writer.write(b"PRI")
    await until(lambda: server.has_client)
    writer.close()


async def test_a_reply_takes_one_write(server, calls, monkeypatch):
    writers = []

    def counted(name):
        def write(self, *arguments):
            writers.append(self.getsockname())
            return getattr(socket.SocketType, name)(self, *arguments)

        return write

    async with Channel(path=str(server.path)) as channel:
        for _ in range(2):  # The first call's writes are mixed with the handshake's.
            pending = call(channel)
            reply = await calls.get()
            writers.clear()
            for name in ("send", "sendmsg"):
                monkeypatch.setattr(socket.socket, name, counted(name))
            reply.set_result(Empty())
            await pending
    assert writers.count(str(server.path)) == 1
