"""What the kernel counts of the hardware's faults."""

from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path

from pinfold.host.cpufiles import CPU_DIR
from pinfold.host.memory import NODE_DIR
from pinfold.host.sysfs import Sysfs
from pinfold.model.cpuset import CpuSet
from pinfold.model.health import Counters, Throttling
from pinfold.model.machine import Machine

_EDAC = "/sys/devices/system/edac/mc"


class Sensors:
    """Raises InputError for a file that cannot be read."""

    def __init__(self, host_root: Path, overlay: Mapping[str, str], machine: Machine) -> None:
        self._sysfs = Sysfs(host_root, overlay)
        self._machine = machine

    def online(self) -> CpuSet:
        return self._sysfs.cpu_list(f"{CPU_DIR}/online") or self._machine.online

    def counters(self, now: float) -> Counters:
        return Counters(now, dict(self._throttling()), self._memory_errors())

    def _throttling(self) -> Iterator[tuple[str, Throttling]]:
        online = self.online() & self._machine.online
        # Only Intel's have these, and then every CPU has.
        if not online or not self._sysfs.names(f"{CPU_DIR}/cpu{online.lowest}/thermal_throttle"):
            return
        for level, groups in (("core", self._machine.cores), ("package", self._machine.sockets)):
            for cpus in (cpus for cpus in groups.values() if cpus & online):
                prefix = f"{CPU_DIR}/cpu{(cpus & online).lowest}/thermal_throttle/{level}_throttle"
                events, time = (
                    self._sysfs.natural(f"{prefix}_{name}") for name in ("count", "total_time_ms")
                )
                if events is not None:
                    yield f"the {level} of CPUs {cpus}", Throttling(cpus, events, time)

    def _memory_errors(self) -> dict[int | None, int]:
        sysfs = self._sysfs
        by_controllers: Counter[int | None] = Counter()
        for number in sysfs.numbered(_EDAC, "mc"):
            node = sysfs.natural(f"{_EDAC}/mc{number}/device/numa_node")
            by_controllers[node] += sysfs.natural(f"{_EDAC}/mc{number}/ue_count") or 0
        # From Linux 6.3, the pages that were lost to them. Both may count one error.
        by_pages: Counter[int | None] = Counter()
        for number in sysfs.numbered(NODE_DIR, "node"):
            by_pages[number] = sysfs.natural(f"{NODE_DIR}/node{number}/memory_failure/total") or 0
        if by_pages.total() >= by_controllers.total():
            del by_controllers[None]
        return dict(by_controllers | by_pages)
