"""The life of an agent's process: it waits for the node, serves a term, and hands the node on.

`docs/reference/handover.md` has the steps in order.
"""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Coroutine
from dataclasses import replace
from functools import partial
from pathlib import Path

import structlog

from pinfold.config.keys import with_choices
from pinfold.config.programs import AgentConfig, Choices
from pinfold.daemon.endpoints import HealthServer
from pinfold.daemon.supervisor import causes
from pinfold.environment import Environment
from pinfold.handover.giving import await_successor, give
from pinfold.handover.last_good import LastGood
from pinfold.handover.line import SOCKET_FILE, Line
from pinfold.handover.port import Port
from pinfold.handover.taking import Takeover
from pinfold.handover.threads import Threads
from pinfold.host.ledger import Ledger
from pinfold.kube.client import ApiError
from pinfold.kube.events import node_reference, post_event
from pinfold.kubelet.listeners import Listeners
from pinfold.kubelet.server import SocketServer
from pinfold.model.errors import InputError, StopError
from pinfold.model.layout import CDI_DIRECTORY

log = structlog.get_logger()

# It is given the agent's health, and returns once the ledger is locked.
TakeTurn = Callable[[HealthServer], Awaitable[None]]
Serve = Callable[[AgentConfig, Environment, TakeTurn], Coroutine[None, None, None]]

_LOOK_SECONDS = 0.05  # A lock does not announce that it is free.
_HEAD_START_SECONDS = 1.0  # Of the predecessor, to which a node goes back.
_RETURN_SECONDS = 30.0
_READY_LOOK_SECONDS = 1.0
# An agent serves well with these checks failing. A retiring one is unready until the last claim has gone.
_NO_FAULTS = ("retirement", "settings")


class Succession:
    def __init__(self, config: AgentConfig, env: Environment, serve: Serve) -> None:
        self._config = config
        self._env = env
        self._serve = serve
        kubelet_root = config.host_path(config.kubelet_root)
        self._ledger = Ledger(config.host_path(CDI_DIRECTORY), kubelet_root, env.boot_id, env.files)
        self._socket_path = self._ledger.directory / SOCKET_FILE
        self._listeners = Listeners()
        self._takeover = Takeover(config, env, self._socket_path, self._listeners)
        self._last_good = LastGood(config, env.files)
        self._may_ask = config.generation is not None
        self._has_served = False

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            self._port = Port(self._config, self._env, tasks)
            if self._config.refusal:
                await self._fall_back(self._config.refusal)
            while True:
                try:
                    successor = await self._term()
                except ExceptionGroup as group:
                    error = next(causes(group))
                    # Some settings fail only once the node is ours. Later errors are all StopErrors.
                    is_at_start = not (self._has_served and isinstance(error, StopError))
                    may_fall_back = self._config.generation is not None and not self._config.refusal
                    if not (may_fall_back and is_at_start and isinstance(error, InputError)):
                        raise
                    await self._fall_back(str(error))
                else:
                    await self._hand_over(successor)

    async def _term(self) -> Line:
        """Serves until a successor wants the node. It ends with nothing running, and the ledger unlocked."""
        threads, turn = Threads(self._env.thread), asyncio.Future[HealthServer]()
        self._listeners.wanted.clear()

        async def take_turn(health: HealthServer) -> None:
            await self._take_turn(health)
            turn.set_result(health)

        try:
            async with asyncio.TaskGroup() as tasks:
                serving = tasks.create_task(self._serve(self._config, self._for_term(threads), take_turn))
                await self._settle_in(health := await turn)
                noting = tasks.create_task(self._note_start(health))
                successor = await await_successor(self._socket_path, self._config.generation, threads)
                log.info("handing the node over")
                # A DaemonSet deletes an old pod that is not ready, and the node may have to come back.
                health.checks, health.pages = {"handover": lambda: None}, {}
                self._listeners.are_shared = True
                for task in (serving, noting):
                    task.cancel()
            return successor
        finally:
            await threads.finish()
            self._ledger.unlock()

    def _for_term(self, threads: Threads) -> Environment:
        def is_served(path: Path) -> bool:
            return not self._listeners.owns(path) and self._env.sockets.is_served(path)

        async def leave_http(*_: object) -> None:
            """To `Port`, since it outlasts the term."""

        sockets = replace(
            self._env.sockets,
            grpc_server=partial(SocketServer, listeners=self._listeners),
            is_served=is_served,
            connect_nri=self._takeover.connect_nri,
            serve_http=leave_http,
        )
        return replace(self._env, sockets=sockets, thread=threads.make)

    async def _take_turn(self, health: HealthServer) -> None:
        if self._config.generation is None:  # No probe needs telling apart.
            await self._port.open(health)
        if self._ledger.take():
            return
        log.warning(f"another agent serves this node; {'asking' if self._may_ask else 'waiting'} for it")
        self._takeover.give_up()
        checks = health.checks
        if self._has_served:
            await self._port.close()
        while True:
            if self._may_ask:
                await self._takeover.ask()
            if self._ledger.take():
                break
            self._takeover.give_up()
            if self._may_ask and self._takeover.is_unanswered:
                # As ready as it can be: now the DaemonSet stops the other.
                health.checks = {"handover": lambda: None}
                await self._port.open(health)
                self._port.say_started()
            await asyncio.sleep(_LOOK_SECONDS)
        health.checks = checks

    async def _settle_in(self, health: HealthServer) -> None:
        await self._takeover.prove(partial(health.first_problem, _NO_FAULTS))
        self._has_served = True
        self._listeners.take_sole_charge()

    async def _note_start(self, health: HealthServer) -> None:
        """Beside the wait for a successor: one that gets no answer reports ready untried."""
        if self._port.health not in (None, health):  # The node has come back, and the pod must stay ready.
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_RETURN_SECONDS):
                    while health.first_problem(_NO_FAULTS):  # noqa: ASYNC110 - checks announce nothing.
                        await asyncio.sleep(_LOOK_SECONDS)
        await asyncio.shield(self._port.open(health))  # A handover must not leave it closed.
        await health.is_listening.wait()
        self._port.say_started()
        if self._config.retire:
            await asyncio.to_thread(self._last_good.remove)
        elif self._config.generation is not None and not self._config.refusal:
            while not health.is_ready():  # noqa: ASYNC110
                await asyncio.sleep(_READY_LOOK_SECONDS)
            await asyncio.to_thread(self._last_good.note)

    async def _hand_over(self, successor: Line) -> None:
        """Either way the next term follows once the lock is free, unless this process is stopped before."""
        self._may_ask = False
        with contextlib.closing(successor):
            if await give(successor, self._listeners):
                await self._port.close()
                self._listeners.abandon()
                log.info("handed the node over")
            else:
                log.warning("the next agent has failed; taking the node back")

    async def _fall_back(self, cause: str) -> None:
        """The agent that has the node keeps it. If that ends, we serve with the last good settings."""
        self._takeover.give_up()
        if self._config.retire:
            self._retire_despite(cause)
            return
        self._may_ask = False
        await self._port.close()
        problem = f"the new agent cannot serve this node: {cause}"
        with contextlib.suppress(ApiError):
            if not self._env.credentials_error:
                node = self._config.node_name
                await post_event(
                    self._env.client,
                    node_name=node,
                    about=node_reference(node),
                    reason="RolloutFailed",
                    message=problem,
                )
        last_good = self._last_good.config()
        if last_good is None or (not self._config.refusal and last_good.choices == self._config.choices):
            raise InputError(cause)
        log.error(f"{problem}. The last good settings stay in force", reason="RolloutFailed")
        self._config = replace(last_good, refusal=cause)
        await asyncio.sleep(_HEAD_START_SECONDS)

    def _retire_despite(self, cause: str) -> None:
        """An uninstall must work after a failed rollout. The last good settings do, or the defaults."""
        good = self._last_good.config() or with_choices(self._config, Choices())
        if not self._config.refusal and good.choices == self._config.choices:
            raise InputError(cause)
        log.warning("retiring without the settings that were given", cause=cause)
        self._config = replace(good, retire=True, refusal=None)
