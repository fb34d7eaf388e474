"""Quiet CPUs as a resource. It follows the CPU grants, and has no driver of its own."""

import asyncio
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Never

from pinfold.config.programs import AgentConfig
from pinfold.core.claims import recovered
from pinfold.core.resource import Check, Loop, Resource, Services
from pinfold.core.rules import Plan
from pinfold.core.state import NodeState, Tracked
from pinfold.daemon.store import Store
from pinfold.environment import Environment
from pinfold.host.cgroup_sources import container_sources
from pinfold.host.cgroupfs import CGROUP_DIRECTORY, cgroup_directory
from pinfold.host.pod_cpuset import Kubepods
from pinfold.model.cpuset import NO_CPUS
from pinfold.model.errors import InputError
from pinfold.model.layout import CDI_DIRECTORY, LEDGER_FOLDER
from pinfold.model.sources import Source
from pinfold.resources.cpu.rules.state import CpuState
from pinfold.resources.quiet.host import QuietHost
from pinfold.resources.quiet.journal import Journal
from pinfold.resources.quiet.metrics import QuietMetrics
from pinfold.resources.quiet.noise import NoiseMeter
from pinfold.resources.quiet.rules.answers import QuietRules
from pinfold.resources.quiet.rules.desired import Desired
from pinfold.resources.quiet.rules.settings import POWER, Kind, Observed, Write, is_among
from pinfold.resources.quiet.rules.state import QuietState

# Nothing announces a new interrupt, kernel thread or service, or another program's write.
_SWEEP_SECONDS = 2.0
_COUNT_SECONDS = 15.0


class QuietResource(QuietRules, Resource[Never, Observed, Write]):
    pauses = (0.5, 1.0, 2.0, 30.0)

    def __init__(
        self,
        config: AgentConfig,
        env: Environment,
        store: Store[NodeState],
        services: Services,
        *,
        metrics: QuietMetrics,
    ) -> None:
        self._config = config
        self._env = env
        self._store = store
        self._services = services
        self._metrics = metrics
        self._online = NO_CPUS  # At the last reading.
        self._kubepods = Kubepods(config.host_path(CGROUP_DIRECTORY))
        journal = self._journal = Journal(_ledger(config), env.boot_id, env.files)
        problem = journal.recover()
        self._host = QuietHost(config, env.files, journal)
        state = QuietState(is_enabled=config.quiet.enabled)
        store.commit(*recovered(store.state, state, (), [problem] if problem else []))
        # A pod's start costs no round while nothing is claimed.
        self._pods_changed = store.changes(
            lambda node: (node.sandboxes if CpuState.of(node).grants else None,)
        )

    def loops(self) -> Mapping[str, Loop]:
        loops: dict[str, Loop] = {"sweep": self._sweep, "pods": self._follow_pods}
        return loops | ({"noise": self._count} if self._config.quiet.enabled else {})

    def checks(self) -> Sequence[tuple[str, Check]]:
        return [("retirement", self._left_to_undo)] if self._config.retire else []

    def observe(self, node: NodeState, starting: Tracked | None) -> Observed:
        desired = Desired(node)
        self._online = desired.online
        return self._host.observe(desired, _containers(node))

    def sources(self, node: NodeState) -> Iterable[Source] | None:
        """Of all that it sets, only the cpusets of pause containers have events."""
        desired, notes = Desired(node), self._journal.notes
        if desired.tuned or any(setting.kind is not Kind.PAUSE for setting in notes):
            return None
        return container_sources(self._kubepods) if desired.for_pauses or notes else ()

    def plan(self, node: NodeState, observed: Observed) -> Plan[Write]:
        # A container that was created during the reading has been taken for a pause container.
        new = [one for one in observed.values if one.kind is Kind.PAUSE and one not in observed.notes]
        containers = _containers(node) if new else None
        doubtful = {one for one in new if containers is None or is_among(one.name, containers)}
        values = {setting: value for setting, value in observed.values.items() if setting not in doubtful}
        return super().plan(node, replace(observed, values=values))

    def apply(self, observed: Observed, writes: Sequence[Write]) -> Observed:
        return self._host.apply(observed, writes, self._online)

    async def _follow_pods(self) -> None:
        """A pause container only sleeps, so its move can wait a moment. Another runtime's sandbox may not."""
        async for _ in self._pods_changed.follow():
            if any(pod.handler for pod in self._store.state.sandboxes):
                self._services.reconcile_soon()
            else:
                self._services.reconcile_shortly()

    async def _sweep(self) -> None:
        while True:
            await self._store.until(lambda node: bool(CpuState.of(node).tuned))
            await asyncio.sleep(_SWEEP_SECONDS)
            await self._services.reconcile()

    async def _count(self) -> None:
        # On a thread of its own, since a claim can have thousands to read.
        meter, thread = NoiseMeter(self._config), self._env.thread("noise")
        loop = asyncio.get_running_loop()
        while True:
            self._metrics.add(await loop.run_in_executor(thread, partial(meter.growth, self._store.state)))
            await asyncio.sleep(_COUNT_SECONDS)

    def _left_to_undo(self) -> str | None:
        state = QuietState.of(self._store.state)
        return None if state.is_undone else state.problem or "the host's settings are not all restored yet"


def require_rights_to_undo(config: AgentConfig, env: Environment) -> None:
    """The chart gives the mounts with the settings, so without them we could not restore the host."""
    if config.generation is None or config.retire:
        return
    journal = Journal(_ledger(config), env.boot_id, env.files)
    journal.recover()
    kinds = {setting.kind for setting in journal.notes} - {Kind.PAUSE}
    if kinds and not config.quiet.enabled:
        lacking = "quietCPUs is off"
    elif kinds & POWER and not config.quiet.allows_power:
        lacking = "no power setting is allowed"
    else:
        return
    raise InputError(
        f"{lacking}, but claims on this node still use that; delete their pods, and restart the rollout"
    )


def _containers(node: NodeState) -> set[str | None] | None:
    """Their cgroups, if we know all. Whatever else runs in a pod is then a pause container, or the like.

    For a sandboxed container it is its pod's cgroup, all of which follows the shared pool.
    """
    if not (node.in_sync and node.sees_cgroups):
        return None
    return {cgroup_directory(one.container.cpuset_cgroup) for one in node.containers.values()}


def _ledger(config: AgentConfig) -> Path:
    return config.host_path(CDI_DIRECTORY) / LEDGER_FOLDER
