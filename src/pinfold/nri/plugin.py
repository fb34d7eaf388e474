"""An NRI plugin: connect, register, and serve the runtime's hooks."""

import asyncio
from collections.abc import Callable, Sequence
from pathlib import Path

from google.protobuf.message import DecodeError

from pinfold.model.container import Update
from pinfold.model.errors import Problem, problem_of
from pinfold.nri import api_pb2 as api
from pinfold.nri import convert
from pinfold.nri.connection import Connect, Connection, connect
from pinfold.nri.errors import LIGHTEN, HangUpError, NriError
from pinfold.nri.service import Hooks, PluginService

AGENT_NAME = "dra.cpu"  # Runtimes' configurations require the plugin by this name.
AGENT_INDEX = "00"
# The runtime admits one plugin at a time, and only between container creations.
REGISTER_TIMEOUT = 60.0
SYNCHRONIZE_TIMEOUT = 60.0


class Plugin:
    def __init__(
        self,
        socket_path: Path,
        hooks: Hooks,
        *,
        name: str,
        index: str,
        env_prefixes: tuple[str, ...],
        observe: Callable[[str, float], None] | None = None,
        connect: Connect = connect,
    ) -> None:
        self._connect = connect
        self._socket_path = socket_path
        self._hooks = hooks
        self._registration = api.RegisterPluginRequest(plugin_name=name, plugin_idx=index)
        self._env_prefixes = env_prefixes
        self._observe = observe
        self._current: tuple[Connection, PluginService] | None = None

    async def serve(self) -> None:
        """Serve one connection. Unless cancelled, this ends by raising NriError."""
        service = PluginService(self._hooks, self._env_prefixes, self._observe)
        connection = await self._connect(self._socket_path, service.handle)
        self._current = connection, service
        try:
            async with asyncio.TaskGroup() as tasks:
                # Configure can come before the reply to RegisterPlugin, so serve from the start.
                tasks.create_task(connection.serve(tasks))
                tasks.create_task(self._await_admission(connection, service))
        except ExceptionGroup as group:
            cause = group.exceptions[0]
            message = problem_of(cause) if isinstance(cause, NriError) else f"serving NRI failed: {cause!r}"
            if isinstance(cause, HangUpError) and service.is_configured and not service.synchronized.is_set():
                message = Problem(
                    "the runtime closed the connection instead of listing the node's pods and containers, "
                    "as it does when they are too large to send",
                    f"if that goes on, {LIGHTEN}",
                )
            raise NriError(service.synchronize_failure or message) from cause
        finally:
            self._current = None
            connection.close()

    async def update_containers(self, updates: Sequence[Update]) -> None:
        """Change containers outside a hook. Ask `unsolicited_updates_are_safe` first.

        The runtime applies them under the lock that hooks hold. So never await this in a hook,
        and expect that they can land after the updates of a hook that was answered meanwhile.
        """
        if self._current is None or not self._current[1].synchronized.is_set():
            raise NriError("cannot update containers: not connected to the runtime")
        request = api.Updates()
        convert.write_updates(request.update, convert.merge_updates(updates).values())
        if not request.update:
            return
        # No deadline: a call that we gave up on could still be applied.
        reply = await self._current[0].call("UpdateContainers", request.SerializeToString(), None)
        try:
            failed = [update.container_id for update in api.Updates.FromString(reply).update]
        except DecodeError as error:
            raise NriError("the runtime's answer to UpdateContainers is unreadable") from error
        if failed:
            raise NriError(f"the runtime failed to update {len(failed)} container(s), first {failed[0]}")

    async def _await_admission(self, connection: Connection, service: PluginService) -> None:
        await connection.call("RegisterPlugin", self._registration.SerializeToString(), REGISTER_TIMEOUT)
        try:
            async with asyncio.timeout(SYNCHRONIZE_TIMEOUT):
                await service.synchronized.wait()
        except TimeoutError:
            cause = f"the runtime did not synchronize the NRI plugin within {SYNCHRONIZE_TIMEOUT:g} s"
            raise NriError(Problem(cause, "its log should say why")) from None
