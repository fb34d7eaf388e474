"""The part of the agent that wants the node."""

import asyncio
import contextlib
from collections.abc import Callable
from pathlib import Path

import structlog

from pinfold.config.programs import AgentConfig
from pinfold.environment import Environment
from pinfold.handover.line import Line, Word
from pinfold.kube.client import ApiError
from pinfold.kubelet.listeners import Listeners
from pinfold.model.errors import InputError
from pinfold.model.layout import NRI_SOCKET
from pinfold.nri.connection import Connection, Handler
from pinfold.nri.errors import NriError
from pinfold.nri.held import HeldConnection
from pinfold.nri.plugin import AGENT_INDEX, AGENT_NAME

log = structlog.get_logger()

_ANSWER_SECONDS = 5.0
_RETRY_SECONDS = 1.0
_TRIAL_SECONDS = 60.0
_LOOK_SECONDS = 0.05


class Takeover:
    def __init__(self, config: AgentConfig, env: Environment, path: Path, listeners: Listeners) -> None:
        self.predecessor: Line | None = None  # It has stopped, and waits to hear whether we can serve.
        self._config = config
        self._env = env
        self._path = path
        self._listeners = listeners
        self._held: HeldConnection | None = None
        self._answered_at = env.clock.monotonic()
        self._obstacle = ""

    @property
    def is_unanswered(self) -> bool:
        """The agent that has the node is hung, knows no handover, or refuses. Only its end frees the node."""
        return self._env.clock.monotonic() - self._answered_at > _ANSWER_SECONDS

    async def ask(self) -> None:
        """One try. With luck the ledger is unlocked afterwards."""
        self.give_up()
        with contextlib.ExitStack() as closing, contextlib.suppress(OSError):
            closing.callback((line := Line.dial(self._path)).close)
            line.send(Word.ASK, generation=self._config.generation or 0)
            async with asyncio.timeout(_ANSWER_SECONDS):
                answer, _ = await line.receive(Word.AGREE, Word.LATER, Word.REFUSE)
            if answer.word is Word.REFUSE:  # Generations can mislead. The DaemonSet knows which pod is to go.
                return
            try:
                if answer.word is Word.LATER:
                    await asyncio.sleep(_RETRY_SECONDS)
                elif await self._take(line):
                    self.predecessor = line
                    closing.pop_all()
            finally:
                self._answered_at = self._env.clock.monotonic()

    async def connect_nri(self, socket_path: Path, handler: Handler) -> Connection:
        held, self._held = self._held, None
        return held.release(handler) if held else await self._env.sockets.connect_nri(socket_path, handler)

    async def prove(self, problem: Callable[[], str | None]) -> None:
        """Let the predecessor go once we are ready. Raises InputError if we do not get so far."""
        if self.predecessor is None:
            return
        gone = asyncio.create_task(self.predecessor.ended())
        deadline = self._env.clock.monotonic() + _TRIAL_SECONDS
        try:
            while not gone.done() and (found := problem()):
                if self._env.clock.monotonic() > deadline:
                    raise InputError(f"it was not ready within {_TRIAL_SECONDS:g} s ({found})")
                await asyncio.wait([gone], timeout=_LOOK_SECONDS)
            with contextlib.suppress(OSError):
                self.predecessor.send(Word.DONE)
            await asyncio.wait([gone], timeout=_ANSWER_SECONDS)  # It frees the HTTP port first.
        finally:
            gone.cancel()
            await asyncio.wait([gone])
        self.predecessor.close()
        self.predecessor = None
        log.info("took the node over")

    def give_up(self) -> None:
        """Leave the runtime, the kubelet's sockets and the node to the predecessor."""
        if self._held:
            self._held.close()
        if self.predecessor:
            self.predecessor.close()
        self._held = self.predecessor = None
        self._listeners.abandon()

    async def _take(self, line: Line) -> bool:
        try:
            # This also opens the connection that the first claim needs.
            await self._env.client.get(f"/api/v1/nodes/{self._config.node_name}")
            self._held = await HeldConnection.open(
                self._config.host_path(NRI_SOCKET), AGENT_NAME, AGENT_INDEX
            )
        except (ApiError, NriError) as error:
            if str(error) != self._obstacle:
                log.warning("not taking the node over yet", cause=str(error))
            self._obstacle = str(error)
            await asyncio.sleep(_RETRY_SECONDS)
            return False
        line.send(Word.NOW)
        _, sockets = await line.receive(Word.YOURS)
        self._listeners.are_shared = True
        for path, listener in sockets.items():
            self._listeners.keep(path, listener)
        return True
