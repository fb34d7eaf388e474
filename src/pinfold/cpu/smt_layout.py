"""The value of `dra.cpu/smtLayout`, from which an external allocator works out each CPU's sibling."""

from pinfold.model.cpuset import NO_CPUS, CpuSet
from pinfold.model.errors import InputError
from pinfold.model.machine import Machine


def smt_layout(machine: Machine) -> str:
    """`0-7>4;8-11`: among CPUs 0-7 siblings are 4 apart, and 8-11 have none."""
    by_stride: dict[int, CpuSet] = {}
    for core in machine.cores.values():
        if len(core) > 2:
            raise InputError(
                f"CPUs {core} are one core, and the external allocator's smtLayout describes at most two "
                "threads to a core; set allocator to cpumanager"
            )
        stride = max(core) - core.lowest
        by_stride[stride] = by_stride.get(stride, NO_CPUS) | core
    single = by_stride.pop(0, NO_CPUS)
    entries = [f"{cpus}>{stride}" for stride, cpus in sorted(by_stride.items())]
    return ";".join([*entries, str(single)] if single else entries)
