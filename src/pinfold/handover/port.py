"""What the kubelet's probes see of an agent.

Two pods of a rollout have the same HTTP port, and cannot tell who answers there. So the new pod counts as
started only by a file, and gets the port last.
"""

import asyncio

from pinfold.config.programs import AgentConfig
from pinfold.daemon.endpoints import HealthServer
from pinfold.environment import Environment


class Port:
    def __init__(self, config: AgentConfig, env: Environment, tasks: asyncio.TaskGroup) -> None:
        self.health: HealthServer | None = None  # The one that answers, or waits for the port.
        self._config = config
        self._env = env
        self._tasks = tasks
        self._serving: asyncio.Task[None] | None = None

    async def open(self, health: HealthServer) -> None:
        if health is not self.health:
            await self.close()
            serving = self._env.sockets.serve_http(health, self._config.bind_host, self._config.bind_port)
            self.health, self._serving = health, self._tasks.create_task(serving)

    async def close(self) -> None:
        if self._serving:
            self._serving.cancel()
            await asyncio.wait([self._serving])
        self.health = self._serving = None

    def say_started(self) -> None:
        if self._config.started_file:
            self._config.started_file.touch()
