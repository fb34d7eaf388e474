"""The cpusets that we have written ourselves, to tell when another program has changed one."""

from collections.abc import Collection, Mapping

from pinfold.model.cgroup import ContainerReading
from pinfold.model.cpuset import CpuSet


class WrittenCpusets:
    """Only for the count of repairs, and only on the resource's thread.

    What the runtime was told does not do: containerd 1.7 can be told nothing until its next hook.
    """

    def __init__(self) -> None:
        self._cpus: dict[str, CpuSet] = {}  # By container id, until a reading differs.

    def note(self, container_id: str, cpus: CpuSet) -> None:
        self._cpus[container_id] = cpus

    def take_lost(
        self, readings: Mapping[str, ContainerReading], known: Collection[str]
    ) -> dict[str, CpuSet]:
        """Those that the cgroup no longer holds. They are forgotten, as are those of unknown containers."""
        lost = {
            id_: cpus for id_, cpus in self._cpus.items() if id_ in readings and readings[id_].cpus != cpus
        }
        self._cpus = {id_: cpus for id_, cpus in self._cpus.items() if id_ in known and id_ not in lost}
        return lost
