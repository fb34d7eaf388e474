"""Looks for faults of the hardware, and has the node act on those that count."""

import asyncio
from collections.abc import Sequence
from dataclasses import replace

import structlog

from pinfold.config.programs import AgentConfig
from pinfold.core.state import NodeState
from pinfold.daemon.signal import wait_or_timeout
from pinfold.daemon.store import Store
from pinfold.environment import Environment
from pinfold.health.rules.faults import Courses, counting, damp, from_counters
from pinfold.health.sensors import Sensors
from pinfold.model.cpuset import NO_CPUS, CpuSet
from pinfold.model.errors import InputError
from pinfold.model.health import Counters, Fault, unplugged_cpus
from pinfold.model.notice import Notice
from pinfold.patches.patcher import Patcher
from pinfold.patches.rules.local import fault_rules

log = structlog.get_logger()

_JUDGE_SECONDS = 1.0  # While a fault is being timed.
_COUNTER_SECONDS = 20.0  # They are two files for each core.


class HealthMonitor:
    """It looks once when it is made, so that a restart publishes no faulty device."""

    def __init__(
        self, config: AgentConfig, env: Environment, store: Store[NodeState], patcher: Patcher
    ) -> None:
        self._config = config
        self._clock = env.clock
        self._store = store
        self._patcher = patcher
        self._wake = store.changes(lambda node: (node.states,)).connect()
        self._courses: Courses = {}
        self._counters = Counters()
        self._counted: Sequence[Fault] = ()
        # What the patcher has been told of.
        self._faults: Sequence[Fault] = ()
        self._stranded = NO_CPUS
        self._count()
        self._judge()

    async def run(self) -> None:
        while True:
            self._wake.clear()
            self._judge()
            pause = self._clock.until_beat(_JUDGE_SECONDS) if self._courses else None
            await wait_or_timeout(self._wake, pause)

    async def keep_counting(self) -> None:
        while True:
            before = self._counted
            await asyncio.sleep(self._clock.until_beat(_COUNTER_SECONDS))
            await asyncio.to_thread(self._count)
            if self._counted != before:
                self._wake.set()

    def _count(self) -> None:
        sensors = Sensors(self._config.host_root, self._config.sysfs_overlay, self._store.state.machine)
        try:
            before, self._counters = self._counters, sensors.counters(self._clock.monotonic())
        except InputError as error:
            log.debug("cannot read the hardware's counters", error=str(error))
        else:
            self._counted = tuple(from_counters(before, self._counters))

    def _judge(self) -> None:
        node = self._store.state
        present = [*(fault for rules in node.rules for fault in rules.faults(node)), *self._counted]
        self._courses = damp(self._courses, present, self._clock.monotonic())
        faults, before = counting(self._courses), node.faults
        if not (faults or before or self._faults):
            return
        if faults != before:
            node = replace(node, faults=faults, unplugged=unplugged_cpus(faults))
            self._store.commit(node)
            self._tell(before, faults)
        stranded = CpuSet.union(rules.stranded(node) for rules in node.rules)
        stranded = (stranded | self._stranded) & node.unplugged
        if (faults, stranded) != (self._faults, self._stranded):
            self._patcher.set_local("health", fault_rules(faults, self._config.health_policy, stranded))
            self._faults, self._stranded = faults, stranded

    def _tell(self, before: Sequence[Fault], faults: Sequence[Fault]) -> None:
        for fault in (fault for fault in faults if fault not in before):
            self._store.notify(Notice("HardwareFault", fault.message))
        for kind, part in {(f.kind, f.part) for f in before} - {(f.kind, f.part) for f in faults}:
            log.info("a fault has ended", kind=kind.value, part=part)
