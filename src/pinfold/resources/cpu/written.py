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
        """Those that the cgroup no longer holds. They are forgotten, and in time so are ended containers."""
        differing = (id_ for id_, one in readings.items() if self._cpus.get(id_, one.cpus) != one.cpus)
        lost = {id_: self._cpus.pop(id_) for id_ in differing}
        # Seldom, since a container's start waits for this.
        if len(self._cpus) > 2 * len(known):
            self._cpus = {id_: cpus for id_, cpus in self._cpus.items() if id_ in known}
        return lost
