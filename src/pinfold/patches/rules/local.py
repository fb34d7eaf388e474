"""Rules that a node makes for itself, such as for faults. They are merged like patches, and before them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from pinfold.model.alignment import ANY_NUMA_NODE, NUMA_ATTRIBUTE
from pinfold.model.cpuset import CpuSet
from pinfold.model.device import CACHE_DRIVER, CPU_DRIVER, MEMORY_DRIVER, OFFLINE, Device, Taint
from pinfold.model.health import Fault, FaultKind, HealthPolicy
from pinfold.patches.rules.match import Match
from pinfold.patches.rules.patch import NO_EXECUTE, Filter, Patch


@dataclass(frozen=True, slots=True)
class LocalRule:
    """Takes the driver's devices offline, or those of them that `cpus` and `numa_node` name."""

    driver: str
    effect: Literal["NoSchedule", "NoExecute"]
    message: str
    cpus: CpuSet | None = None
    numa_node: int | None = None
    reason: str = "unhealthy"


def fault_rules(faults: Sequence[Fault], policy: HealthPolicy, stranded: CpuSet) -> list[LocalRule]:
    """Whatever the policy, the holders of `stranded` CPUs are evicted."""
    drivers = {FaultKind.MEMORY_ERRORS: MEMORY_DRIVER, FaultKind.RESCTRL: CACHE_DRIVER}
    return [
        LocalRule(
            drivers.get(fault.kind, CPU_DRIVER),
            "NoExecute" if policy[fault.kind] == NO_EXECUTE or fault.cpus & stranded else "NoSchedule",
            fault.message,
            fault.cpus or None,
            fault.numa_node,
        )
        for fault in faults
        if fault.kind in policy
    ]


def local_matches(rules: Sequence[LocalRule], driver: str, devices: Sequence[Device]) -> list[Match]:
    matches = []
    for rule in rules:
        if rule.driver != driver:
            continue
        names = [
            one.name
            for one in devices
            if rule.numa_node is None or one.attributes.get(NUMA_ATTRIBUTE) in (rule.numa_node, ANY_NUMA_NODE)
        ]
        patch = Patch(
            rule.reason,
            Filter(driver=driver, cpus=rule.cpus if driver == CPU_DRIVER else None),
            taints=(Taint(OFFLINE, rule.reason, rule.effect),),
            message=rule.message,
        )
        matches.append(Match(patch, frozenset(names)))
    return matches
