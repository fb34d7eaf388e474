"""One socket to the runtime, with calls going both ways."""

import asyncio
import itertools
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import NoReturn

import structlog
from google.protobuf.message import DecodeError

from pinfold.model.errors import Problem
from pinfold.nri import framing, ttrpc_pb2
from pinfold.nri.errors import LIGHTEN, Code, HangUpError, NriError, StatusError
from pinfold.nri.framing import PLUGIN_SERVICE, RUNTIME_SERVICE, Channel, Kind, Message

CONNECT_TIMEOUT = 5.0
_READ_SIZE = 256 << 10
MAX_UNSENT = 4 * framing.MAX_SENT_BODY

# From a method's name and its request to the reply. It may raise StatusError.
Handler = Callable[[str, bytes], Awaitable[bytes]]

log = structlog.get_logger()


class Connection:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, handler: Handler) -> None:
        self._reader = reader
        self._writer = writer
        self._handler = handler
        self._stream_ids = itertools.count(1, 2)
        self._calls: dict[int, asyncio.Future[bytes | None]] = {}

    async def serve(self, tasks: asyncio.TaskGroup) -> NoReturn:
        """Read until the connection ends. Requests start in `tasks`, in the order they came."""
        decoder, clock = framing.Decoder(), asyncio.get_running_loop().time
        began = None  # When the first bytes of the next message came.
        try:
            while data := await self._reader.read(_READ_SIZE):
                began = clock() if began is None else began
                if self._writer.transport.get_write_buffer_size() > MAX_UNSENT:
                    raise NriError(
                        f"the runtime goes on asking with over {MAX_UNSENT} bytes of replies unread"
                    )
                for message in (messages := decoder.feed(data)):
                    self._take(message, tasks, began)
                began = None if messages else began
        except OSError as error:
            raise NriError(f"the NRI connection to the runtime broke: {error}") from error
        raise HangUpError("the runtime closed the NRI connection")

    def close(self) -> None:
        # A graceful close would wait for a runtime that has stopped reading.
        self._writer.transport.abort()
        for stream_id in self._calls:
            self._settle(stream_id, None)

    async def call(self, method: str, payload: bytes, timeout: float | None) -> bytes:
        if self._writer.is_closing():
            raise NriError(f"cannot call {method}: the NRI connection has ended")
        request = ttrpc_pb2.Request(
            service=RUNTIME_SERVICE, method=method, payload=payload, timeout_nano=int((timeout or 0) * 1e9)
        )
        stream_id = next(self._stream_ids)
        self._send(Channel.RUNTIME, stream_id, Kind.REQUEST, request.SerializeToString())
        answer = self._calls[stream_id] = asyncio.get_running_loop().create_future()
        try:
            async with asyncio.timeout(timeout):
                body = await answer
            if body is None:
                raise NriError(f"the NRI connection gave no answer to {method}")
            response = ttrpc_pb2.Response.FromString(body)
        except TimeoutError:
            raise NriError(f"the runtime did not answer {method} within {timeout:g} s") from None
        except DecodeError as error:
            raise NriError(f"the runtime's answer to {method} is unreadable") from error
        finally:
            del self._calls[stream_id]
        if response.status.code:
            raise NriError(f"the runtime refused {method}: {response.status.message}")
        return response.payload

    def _take(self, message: Message, tasks: asyncio.TaskGroup, began: float) -> None:
        if (message.channel, message.kind) == (Channel.RUNTIME, Kind.RESPONSE):
            self._settle(message.stream_id, message.body)
        elif (message.channel, message.kind) == (Channel.PLUGIN, Kind.REQUEST):
            tasks.create_task(self._answer(message, began))
            if message.body is None:  # The rest will never come, and the runtime will not hang up.
                cause = (
                    "the node's pods and containers come to more than the "
                    f"{framing.MAX_RECEIVED_BODY >> 20} MiB that this runtime can report"
                )
                raise NriError(Problem(cause, LIGHTEN))

    def _settle(self, stream_id: int, body: bytes | None) -> None:
        answer = self._calls.get(stream_id)
        if answer is not None and not answer.done():  # Otherwise the caller has given up.
            answer.set_result(body)

    async def _answer(self, message: Message, began: float) -> None:
        try:
            response = ttrpc_pb2.Response(payload=await self._handle(message.body, began))
            if response.ByteSize() > framing.MAX_SENT_BODY:
                raise StatusError(Code.RESOURCE_EXHAUSTED, "the reply is above NRI's size limit")
        except StatusError as error:
            if error.code is not Code.UNKNOWN:  # Whoever runs the hooks reports their errors.
                log.warning("cannot serve an NRI request", reason=str(error))
            text = str(error)[:4096].encode(errors="replace").decode()
            response = ttrpc_pb2.Response(status=ttrpc_pb2.Status(code=error.code, message=text))
        self._send(Channel.PLUGIN, message.stream_id, Kind.RESPONSE, response.SerializeToString())

    async def _handle(self, body: bytes | None, began: float) -> bytes:
        if body is None:
            raise StatusError(
                Code.RESOURCE_EXHAUSTED,
                f"the request is above NRI's size limit of {framing.MAX_RECEIVED_BODY} bytes",
            )
        try:
            request = ttrpc_pb2.Request.FromString(body)
            if request.service != PLUGIN_SERVICE:
                raise StatusError(Code.UNIMPLEMENTED, f"unknown service {request.service}")
            reply = await self._handler(request.method, request.payload)
        except DecodeError as error:
            raise StatusError(Code.INVALID_ARGUMENT, f"the request is unreadable: {error}") from error
        # After a late Synchronize an old runtime calls no hook, but keeps the connection as if it would.
        seconds = asyncio.get_running_loop().time() - began
        if request.method == "Synchronize" and 0 < request.timeout_nano <= seconds * 1e9:
            cause = "reading the node's pods and containers took longer than the runtime allows"
            raise NriError(Problem(cause, LIGHTEN))
        return reply

    def _send(self, channel: Channel, stream_id: int, kind: Kind, body: bytes) -> None:
        # One write keeps a message's frames together. It needs no drain: each side awaits its answers.
        if not self._writer.is_closing():
            self._writer.write(framing.encode(channel, stream_id, kind, body))


Connect = Callable[[Path, Handler], Awaitable[Connection]]


async def connect(socket_path: Path, handler: Handler) -> Connection:
    return Connection(*await open_socket(socket_path), handler)


async def open_socket(socket_path: Path) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
    try:
        async with asyncio.timeout(CONNECT_TIMEOUT):
            return await asyncio.open_unix_connection(socket_path)
    except (FileNotFoundError, ConnectionRefusedError):  # A runtime can leave its socket behind.
        remedy = (
            "start the runtime with NRI on "
            '(containerd: disable = false under [plugins."io.containerd.nri.v1.nri"]; '
            "CRI-O: enable_nri = true under [crio.nri]) and mount the socket's directory"
        )
        raise NriError(Problem(f"no runtime serves an NRI socket at {socket_path}", remedy)) from None
    except OSError as error:
        cause = f"cannot connect to the NRI socket {socket_path}: {str(error) or 'timed out'}"
        remedy = "check that the container runtime is running and that the agent runs as root"
        raise NriError(Problem(cause, remedy)) from error
