"""Notices the CPUs that have been unplugged, and gives those that are back to the pods."""

import asyncio
from dataclasses import replace

import structlog

from pinfold.config.programs import AgentConfig
from pinfold.core.state import NodeState
from pinfold.daemon.store import Store
from pinfold.environment import Environment
from pinfold.host.cgroupfs import CGROUP_DIRECTORY
from pinfold.host.cpufiles import CPU_DIR
from pinfold.host.pod_cpuset import Kubepods
from pinfold.host.sysfs import Sysfs
from pinfold.model.cpuset import NO_CPUS, CpuSet
from pinfold.model.errors import InputError
from pinfold.model.layout import CDI_DIRECTORY, LEDGER_FOLDER
from pinfold.model.notice import Notice
from pinfold.resources.cpu.readmission import Readmission
from pinfold.resources.cpu.rules.state import CpuState
from pinfold.resources.cpu.shape import cpu_sources

log = structlog.get_logger()

_LOOK_SECONDS = 1.0


class Unplugging:
    """It looks once when it is made, so that a restart publishes no CPU that is gone."""

    def __init__(self, config: AgentConfig, env: Environment, store: Store[NodeState]) -> None:
        self._watches = env.watches
        self._reshaped = store.changes(lambda node: (node.machine,))
        self._kubepods = Kubepods(config.host_path(CGROUP_DIRECTORY))
        self._store = store
        self._sysfs = Sysfs(config.host_root, config.sysfs_overlay)
        self._readmission, back = None, NO_CPUS
        if not CpuState.of(store.state).survives_unplugging:
            ledger = config.host_path(CDI_DIRECTORY) / LEDGER_FOLDER
            self._readmission = Readmission(self._kubepods, config.host_root, ledger, env.boot_id, env.files)
            try:
                back = self._readmission.look()
            except (OSError, ValueError) as error:
                self._cannot_readmit(error)
        self._note_absent(back)

    async def run(self) -> None:
        with self._watches.watch("unplugging", wakes=True) as watch:
            self._reshaped.connect(watch.stirred)
            while True:
                await watch.pause(_LOOK_SECONDS)
                await watch.renew(cpu_sources(self._sysfs, self._kubepods))
                if not await self._look():
                    watch.stirred.set()

    async def _look(self) -> bool:
        """False if another look is due, whatever happens."""
        back, is_done = NO_CPUS, True
        try:
            if self._readmission:  # Until then, no container could be created on CPUs that were away.
                back = await asyncio.to_thread(self._readmission.look)
                is_done = self._readmission.is_done and not back
        except (OSError, ValueError) as error:
            self._cannot_readmit(error)
            is_done = False
        return self._note_absent(back) and is_done

    def _note_absent(self, back: CpuSet) -> bool:
        """An absence that fell between two looks has emptied the same cpusets, so it counts too.

        False if it has found news, or could not look.
        """
        node = self._store.state
        state = CpuState.of(node)
        try:
            absent = node.machine.online - (self._sysfs.cpu_list(f"{CPU_DIR}/online") or node.machine.online)
        except InputError as error:
            log.debug("cannot read which CPUs are online", error=str(error))
            absent = None
        if (now := (state.absent if absent is None else absent) | back) != state.absent:
            self._store.commit(node.having(replace(state, absent=now)))
        return absent == now == state.absent

    def _cannot_readmit(self, error: OSError | ValueError) -> None:
        message = f"cannot give CPUs back to the pods' cgroups: {error}; the agent keeps trying"
        self._store.notify(Notice("CgroupWriteFailed", message))
