"""How claims lie to the devices that the kubelet gives their pods through device plugins."""

from dataclasses import dataclass
from enum import StrEnum

from pinfold.model.cpuset import CpuSet
from pinfold.model.device import CPU_NODE, MEMORY_HOME
from pinfold.model.machine import Machine

NUMA_ATTRIBUTE = "resource.kubernetes.io/numaNode"
# Its value on a device whose NUMA node the agent chooses. CPUs and memory match in it, and nothing else does.
ANY_NUMA_NODE = -1


def anywhere(machine: Machine) -> dict[str, int]:
    """What such a device has of the attributes by which claims pair CPUs with memory."""
    names = NUMA_ATTRIBUTE, CPU_NODE, *([MEMORY_HOME] if machine.memory_homes else ())
    return dict.fromkeys(names, ANY_NUMA_NODE)


class Alignment(StrEnum):
    NONE = "none"
    PREFERRED = "preferred"
    REQUIRED = "required"


@dataclass(frozen=True, slots=True)
class PluginDevice:
    resource: str
    id: str
    numa_nodes: CpuSet  # It is as near to each. Never empty.


@dataclass(frozen=True, slots=True)
class ListedContainer:
    """As the kubelet's PodResources has it."""

    namespace: str
    claim_names: frozenset[str] = frozenset()
    devices: tuple[PluginDevice, ...] = ()


@dataclass(frozen=True, slots=True)
class NumaRequest:
    """What a resource says of one request of a claim."""

    alignment: Alignment | None  # None: the node's default.
    has_choice: bool  # Whether the scheduler has left its NUMA node to the agent.


@dataclass(frozen=True, slots=True)
class Near:
    """Where a request is to lie."""

    numa_nodes: CpuSet
    is_required: bool = False
