"""What stays on quiet CPUs, and the boot argument that would end it."""

import contextlib
from collections.abc import Iterator

from pinfold.model.cpuset import NO_CPUS, CpuSet
from pinfold.model.errors import InputError
from pinfold.model.machine import Machine
from pinfold.model.tuning import Disturbance
from pinfold.resources.quiet.rules.settings import Leftovers

_IRQS_NAMED = 8


def disturbances(
    cpus: CpuSet, offered: CpuSet, machine: Machine, leftovers: Leftovers
) -> Iterator[Disturbance]:
    """The advice is for all offered CPUs, since the claim may get others after the reboot."""
    offered |= cpus

    def at_boot(name: str, cause: str, argument: str) -> Disturbance:
        return Disturbance(name, cause, f"boot with {argument}{offered}", f"{argument}{offered}")

    if ticking := cpus - machine.nohz_full:
        yield at_boot("tick", f"the scheduler's tick interrupts CPUs {ticking}", "nohz_full=")
    if calling := cpus - machine.nohz_full - _without_callbacks(leftovers.command_line, machine):
        yield at_boot("rcu", f"RCU callbacks run on CPUs {calling}", "rcu_nocbs=")
    # One that has only the claim's CPUs answers only the claim's own I/O.
    managed = [irq.number for irq in leftovers.fixed_irqs if irq.effective & cpus and irq.allowed - cpus]
    if managed:
        numbers = ", ".join(map(str, managed[:_IRQS_NAMED])) + (", ..." if managed[_IRQS_NAMED:] else "")
        cause = f"the managed interrupts {numbers} fire on its CPUs for other CPUs' I/O"
        yield at_boot("managed-interrupts", cause, "isolcpus=managed_irq,")
    if steered := cpus & leftovers.rps_cpus:
        remedy = f"take CPUs {offered} out of /sys/class/net/*/queues/rx-*/rps_cpus"
        yield Disturbance("rps", f"RPS steers packets to CPUs {steered}", remedy)


def _without_callbacks(command_line: str, machine: Machine) -> CpuSet:
    """By the last `rcu_nocbs`. To the kernel, `N` is its highest CPU, and what follows `--` is for init."""
    words = (word.partition("=") for word in command_line.partition(" -- ")[0].split())
    lists = [value for name, _, value in words if name.replace("-", "_") == "rcu_nocbs"]
    highest = max(machine.online | machine.offline)
    with contextlib.suppress(InputError, IndexError):
        return CpuSet.parse(lists[-1].replace("all", "0-N").replace("N", str(highest)))
    return NO_CPUS
