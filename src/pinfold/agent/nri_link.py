"""A connection to the runtime that is kept up, and the updates that are sent over it outside a hook."""

import asyncio
from collections.abc import Sequence
from dataclasses import replace
from operator import is_not
from pathlib import Path

import structlog

from pinfold.agent.hooks import RuntimeHooks
from pinfold.agent.metrics import Metrics
from pinfold.core.containers import catch_up, untold
from pinfold.core.state import NodeState
from pinfold.daemon.backoff import Backoff
from pinfold.daemon.store import Store
from pinfold.environment import Environment
from pinfold.model.container import Update
from pinfold.model.errors import problem_of
from pinfold.nri.errors import NriError
from pinfold.nri.plugin import AGENT_INDEX, AGENT_NAME, Plugin

log = structlog.get_logger()

_FIRST_RETRY_SECONDS, _LONGEST_RETRY_SECONDS = 0.05, 1.0
# Each admission holds up container creation, so only a connection that lasted earns a quick retry.
_LASTING_SECONDS = 5.0


class NriLink:
    def __init__(
        self, env: Environment, store: Store[NodeState], hooks: RuntimeHooks, socket: Path, metrics: Metrics
    ) -> None:
        self._clock = env.clock
        self._store = store
        self._hooks = hooks
        self._plugin = Plugin(
            socket,
            hooks,
            name=AGENT_NAME,
            index=AGENT_INDEX,
            env_prefixes=tuple(prefix for rules in store.state.rules for prefix in rules.env_prefixes),
            observe=metrics.observe_hook,
            connect=env.sockets.connect_nri,
        )
        self._deadline: asyncio.Timeout | None = None

    async def stay_connected(self) -> None:
        backoff = Backoff(_FIRST_RETRY_SECONDS, _LONGEST_RETRY_SECONDS)
        while True:
            began = self._clock.monotonic()
            try:
                await self._serve()
            except NriError as error:
                # Before Python 3.13 a task group that fails just as it is cancelled drops the cancellation.
                if (task := asyncio.current_task()) and task.cancelling():
                    raise asyncio.CancelledError from error
                if self._clock.monotonic() - began > _LASTING_SECONDS:
                    backoff.reset()
                if (problem := problem_of(error)) != self._store.state.runtime_problem:
                    log.error("no NRI connection: containers with a claim cannot start", cause=problem)
                    self._store.commit(replace(self._store.state, runtime_problem=problem))
            await asyncio.sleep(backoff.next())

    def reconnect(self) -> None:
        if self._deadline is not None and not self._deadline.expired():
            self._deadline.reschedule(0)

    async def push_updates(self) -> None:
        """After each round, tell the runtime what is due, where that cannot deadlock it."""
        ended = asyncio.Event()
        for reconciler in self._hooks.followers:
            # Ahead of its own round, an update would make a resource take each change for a repair.
            if reconciler.resource.pushes_updates:
                reconciler.round_ended.connect(ended)
        while True:
            await ended.wait()
            ended.clear()
            self._hooks.forget_ended_pods()
            if self._hooks.takes_unsolicited and self._store.state.in_sync:
                reply = catch_up(self._store.state, running_only=True)
                if reply.updates:
                    self._store.commit(replace(reply.node, unanswered=reply.updates))
                    await self._push(reply.updates)

    async def _serve(self) -> None:
        try:
            async with asyncio.timeout(None) as self._deadline:
                # As a task, since its group would leave its own cancellations counted on this one.
                await asyncio.create_task(self._plugin.serve())
        except TimeoutError:
            raise NriError("reconnecting, to bring the runtime up to date") from None
        finally:
            self._deadline = None

    async def _push(self, updates: Sequence[Update]) -> None:
        before, is_taken = self._inputs(), False
        try:
            await self._plugin.update_containers(updates)
            # A reply with newer settings may have overtaken this call.
            if not (is_taken := not any(map(is_not, self._inputs(), before))):
                self._hooks.reconcile_soon()
        except NriError as error:
            log.warning("the runtime did not take an update; it is sent again", error=str(error))
        finally:
            node = replace(self._store.state, unanswered=())
            self._store.commit(node if is_taken else untold(node, (one.container_id for one in updates)))

    def _inputs(self) -> list[object]:
        node = self._store.state
        return [part for reconciler in self._hooks.followers for part in reconciler.resource.inputs(node)]
