"""Containers that have lost all their CPUs."""

from pinfold.model.cpuset import CpuSet
from pinfold.node.state import NodeState


def stranded_cpus(state: NodeState) -> CpuSet:
    """Those of the containers that are confined to unplugged CPUs."""
    owned = (tracked.confined_to for tracked in state.containers.values())
    return CpuSet.union(own for own in owned if own <= state.unplugged)
