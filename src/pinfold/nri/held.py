"""A connection on which the runtime is kept waiting for the reply to Synchronize.

A runtime calls no hook meanwhile. So one plugin can leave and this one begin, and each container gets
exactly one of them.
"""

import asyncio
from pathlib import Path
from typing import NoReturn, Self

from pinfold.nri import api_pb2 as api
from pinfold.nri.connection import Connection, Handler, open_socket
from pinfold.nri.errors import NriError
from pinfold.nri.plugin import REGISTER_TIMEOUT, SYNCHRONIZE_TIMEOUT
from pinfold.nri.service import CONFIGURED


class HeldConnection(Connection):
    """After `release` it serves a `Plugin` as a new connection would."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        super().__init__(reader, writer, self._hold)
        self._configuration = b""
        self._is_held, self._is_released = asyncio.Event(), asyncio.Event()
        self._serving = asyncio.create_task(self._serve_to_the_end())

    @classmethod
    async def open(cls, socket_path: Path, name: str, index: str) -> Self:
        """Returns once the runtime waits, which it does for 2 s. Raises NriError."""
        connection = cls(*await open_socket(socket_path))
        try:
            await connection._await_hold(api.RegisterPluginRequest(plugin_name=name, plugin_idx=index))
        except BaseException:
            connection.close()
            raise
        return connection

    def release(self, handler: Handler) -> Self:
        self._handler = handler
        self._is_released.set()
        return self

    async def serve(self, tasks: asyncio.TaskGroup) -> NoReturn:
        raise await self._serving

    async def call(self, method: str, payload: bytes, timeout: float | None) -> bytes:
        return b"" if method == "RegisterPlugin" else await super().call(method, payload, timeout)

    def close(self) -> None:
        super().close()
        self._serving.cancel()

    async def _await_hold(self, registration: api.RegisterPluginRequest) -> None:
        self._serving.add_done_callback(lambda _: self._is_held.set())
        await super().call("RegisterPlugin", registration.SerializeToString(), REGISTER_TIMEOUT)
        try:
            async with asyncio.timeout(SYNCHRONIZE_TIMEOUT):
                await self._is_held.wait()
        except TimeoutError:
            raise NriError("the runtime did not synchronize the NRI plugin") from None
        if self._serving.done():
            raise self._serving.result()

    async def _serve_to_the_end(self) -> Exception:
        try:
            async with asyncio.TaskGroup() as tasks:
                await super().serve(tasks)
        except ExceptionGroup as group:
            super().close()
            return group.exceptions[0]

    async def _hold(self, method: str, payload: bytes) -> bytes:
        if method == "Configure":
            self._configuration = payload
            return CONFIGURED
        self._is_held.set()
        await self._is_released.wait()
        await self._handler("Configure", self._configuration)
        return await self._handler(method, payload)
