"""Which CPUs may share a device. What the scheduler must count apart needs a device of its own."""

from collections.abc import Iterator

from pinfold.model.config import CpuConfig
from pinfold.model.cpuset import CpuSet
from pinfold.model.machine import CoreType, Machine


def kinds(machine: Machine, config: CpuConfig, cpus: CpuSet) -> Iterator[tuple[str, CpuSet]]:
    """Divides `cpus` as the flags ask. Each part comes with the suffix for its devices' names."""
    isolated = cpus & machine.isolated if config.separate_isolated else CpuSet()
    by_type = {"": cpus}
    if config.separate_core_types:
        by_type = {
            "" if kind is CoreType.STANDARD else f"-{kind}": CpuSet.of(
                cpu.id for cpu in machine.cpus if cpu.type is kind
            )
            for kind in CoreType
        }
    for last, part in (("", cpus - isolated), ("-isolated", isolated)):
        for first, of_type in by_type.items():
            if part & of_type:
                yield first + last, part & of_type


def by_threads(machine: Machine, cpus: CpuSet) -> Iterator[tuple[str, tuple[CpuSet, ...]]]:
    """The whole cores among `cpus`, widest first and with a suffix for narrower ones.

    A request policy has one step, and with unlike cores some multiples of it could not be delivered.
    """
    widest = max(map(len, machine.cores.values()))
    cores = [core for core in machine.cores.values() if core <= cpus]
    for threads in sorted({len(core) for core in cores}, reverse=True):
        yield "" if threads == widest else f"-{threads}t", tuple(c for c in cores if len(c) == threads)
