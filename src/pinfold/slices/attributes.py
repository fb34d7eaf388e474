"""What a device says of its CPUs, under dra-driver-cpu's names where it has one."""

from collections.abc import Callable, Mapping

from pinfold.model.cpuset import CpuSet
from pinfold.model.device import L3_LIST, MEMORY_HOME, NUMA_LIST, AttributeValue
from pinfold.model.machine import Cpu, Machine

L3_ATTRIBUTE = "dra.cpu/cacheL3ID"
_ATTRIBUTES: Mapping[str, Callable[[Cpu], AttributeValue | None]] = {
    "dra.cpu/cpuID": lambda cpu: cpu.id,
    "dra.cpu/coreType": lambda cpu: cpu.type.value,
    L3_ATTRIBUTE: lambda cpu: cpu.l3,
    "dra.cpu/numaNodeID": lambda cpu: cpu.numa,
    "dra.cpu/socketID": lambda cpu: cpu.socket,
    "dra.net/numaNode": lambda cpu: cpu.numa,
    "resource.kubernetes.io/numaNode": lambda cpu: cpu.numa,
}


def attributes_of(machine: Machine, cpus: CpuSet) -> dict[str, AttributeValue]:
    """Every attribute on which these CPUs agree, and lists of what they span."""
    members = [machine.by_id[cpu] for cpu in cpus]
    attributes: dict[str, AttributeValue] = {"dra.cpu/smtEnabled": machine.smt_enabled}
    for name, value_of in _ATTRIBUTES.items():
        value = value_of(members[0])
        if value is not None and all(value_of(cpu) == value for cpu in members):
            attributes[name] = value
    for name, values in ((NUMA_LIST, {c.numa for c in members}), (L3_LIST, {c.l3 for c in members})):
        if len(known := sorted(value for value in values if value is not None)) > 1:
            attributes[name] = tuple(known)
    if (
        machine.memory_homes
        and len(homes := {machine.memory_homes.get(c.numa, c.numa) for c in members}) == 1
    ):
        attributes[MEMORY_HOME] = homes.pop()
    # Different cores can have equal raw ids, so agreeing on one is not enough.
    if cpus <= machine.cores[members[0].core]:
        attributes["dra.cpu/coreID"] = members[0].raw_core_id
    for name, tuned in (("dra.cpu/isolated", machine.isolated), ("dra.cpu/nohzFull", machine.nohz_full)):
        if tuned and (cpus <= tuned or not cpus & tuned):
            attributes[name] = cpus <= tuned
    return attributes
