"""gRPC's calls on HTTP/2's streams: one request, and one reply or many."""

import struct
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping
from contextlib import aclosing
from typing import Any, NamedTuple
from urllib.parse import quote

import structlog
from google.protobuf.message import DecodeError, Message

from pinfold.kubelet.http2 import Fields, Stream

log = structlog.get_logger()

_PREFIX = struct.Struct(">?I")  # Whether a message is compressed, and its length.
_HEADERS: Fields = ((":status", "200"), ("content-type", "application/grpc"))
_OK, _UNKNOWN, _INVALID_ARGUMENT, _UNIMPLEMENTED = "0", "2", "3", "12"


class Unary(NamedTuple):
    answer: Callable[[Any], Awaitable[Message]]
    request: type[Message]


class Streaming(NamedTuple):
    answer: Callable[[Any], AsyncGenerator[Message, None]]
    request: type[Message]


Methods = Mapping[str, Unary | Streaming]  # By full name: `/package.Service/Method`.


async def answer_call(methods: Methods, stream: Stream) -> None:
    """The deadline is the client's to keep: it resets the stream, which cancels the call."""
    if (method := methods.get(stream.path)) is None:
        stream.end(_HEADERS + _status(_UNIMPLEMENTED, "there is no such method"))
        return
    try:
        request = method.request.FromString(_message(await stream.read()))
    except DecodeError as error:
        stream.end(_HEADERS + _status(_INVALID_ARGUMENT, f"cannot read the request: {error}"))
        return
    headers = _HEADERS  # Until they are sent. Before that, gRPC can still repeat the call elsewhere.

    async def send(reply: Message) -> None:
        nonlocal headers
        content = reply.SerializeToString()
        if headers:
            stream.begin(headers)
            headers = ()
        await stream.write(_PREFIX.pack(False, len(content)) + content)

    try:
        if isinstance(method, Unary):
            await send(await method.answer(request))
        else:
            async with aclosing(method.answer(request)) as replies:
                async for reply in replies:
                    await send(reply)
                    stream.flush()
    except Exception:
        log.exception("unexpected failure", method=stream.path)
        stream.end(headers + _status(_UNKNOWN, "Pinfold failed; its agent's log has the details"))
    else:
        stream.end((*headers, ("grpc-status", _OK)))


def _message(body: bytes) -> bytes:
    if body[: _PREFIX.size] != _PREFIX.pack(False, max(len(body) - _PREFIX.size, 0)):
        raise DecodeError("it must be one message, and not compressed")
    return body[_PREFIX.size :]


def _status(code: str, message: str) -> Fields:
    return ("grpc-status", code), ("grpc-message", quote(message[:200], safe=" ,:;'"))
