"""Device plugins with made-up devices, run on a node: `device_plugin.py example.com/nic=0,1 ...`.

Each number is a device on that NUMA node. A container finds the ids of its own in LAB_DEVICES.
"""

import asyncio
import sys
from pathlib import Path

from google.protobuf.empty_pb2 import Empty
from google.protobuf.unknown_fields import UnknownFieldSet
from grpclib.client import Channel, UnaryUnaryMethod
from grpclib.const import Cardinality, Handler
from grpclib.encoding.base import CodecBase
from grpclib.exceptions import GRPCError, StreamTerminatedError
from grpclib.server import Server, Stream

FOLDER = Path("/var/lib/kubelet/device-plugins")


class Bytes(CodecBase):
    __content_subtype__ = "proto"

    def encode(self, message: bytes, message_type: object) -> bytes:
        return message

    def decode(self, data: bytes, message_type: object) -> bytes:
        return data


def varint(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + varint(value >> 7)


def field(number: int, value: bytes | str | int) -> bytes:
    if isinstance(value, int):
        return varint(number << 3) + varint(value)
    data = value.encode() if isinstance(value, str) else value
    return varint(number << 3 | 2) + varint(len(data)) + data


def entries(message: bytes) -> list[bytes]:
    """Of a message whose only field is a repeated one."""
    fields = UnknownFieldSet(Empty.FromString(message))
    return [fields[index].data for index in range(len(fields))]


class Plugin:
    def __init__(self, resource: str, numa_nodes: list[int]) -> None:
        self._resource, self._numa_nodes = resource, numa_nodes
        self._socket = FOLDER / f"{resource.rpartition('/')[2]}.sock"

    def __mapping__(self) -> dict[str, Handler]:
        methods = {
            "GetDevicePluginOptions": (self._options, Cardinality.UNARY_UNARY),
            "ListAndWatch": (self._list, Cardinality.UNARY_STREAM),
            "Allocate": (self._allocate, Cardinality.UNARY_UNARY),
        }
        return {f"/v1beta1.DevicePlugin/{name}": Handler(*one, bytes, bytes) for name, one in methods.items()}

    async def run(self) -> None:
        """A kubelet that starts deletes the plugins' sockets, and so has them register again."""
        while True:
            self._socket.unlink(missing_ok=True)
            server = Server([self], codec=Bytes())
            await server.start(path=str(self._socket))
            is_registered = False
            while self._socket.exists():
                is_registered = is_registered or await self._register()
                await asyncio.sleep(1)
            server.close()
            await asyncio.sleep(1)

    async def _register(self) -> bool:
        try:
            async with Channel(path=str(FOLDER / "kubelet.sock"), codec=Bytes()) as channel:
                register = UnaryUnaryMethod(channel, "/v1beta1.Registration/Register", bytes, bytes)
                await register(field(1, "v1beta1") + field(2, self._socket.name) + field(3, self._resource))
        except (OSError, GRPCError, StreamTerminatedError) as error:
            print(f"cannot register {self._resource}: {error}", flush=True)
            return False
        print(f"registered {self._resource}", flush=True)
        return True

    async def _options(self, stream: Stream[bytes, bytes]) -> None:
        await stream.recv_message()
        await stream.send_message(b"")

    async def _list(self, stream: Stream[bytes, bytes]) -> None:
        await stream.recv_message()
        devices = (
            field(1, f"device{index}-numa{number}")
            + field(2, "Healthy")
            + field(3, field(1, field(1, number)))
            for index, number in enumerate(self._numa_nodes)
        )
        await stream.send_message(b"".join(field(1, device) for device in devices))
        await asyncio.Event().wait()

    async def _allocate(self, stream: Stream[bytes, bytes]) -> None:
        ids = (b",".join(entries(container)) for container in entries(await stream.recv_message() or b""))
        variables = (field(1, field(1, "LAB_DEVICES") + field(2, own)) for own in ids)
        await stream.send_message(b"".join(field(1, one) for one in variables))


async def main() -> None:
    wanted = (argument.split("=") for argument in sys.argv[1:])
    await asyncio.gather(*(Plugin(name, [*map(int, nodes.split(","))]).run() for name, nodes in wanted))


if __name__ == "__main__":
    asyncio.run(main())
