"""Where dra-driver-cpu's files and its running containers disagree."""

from collections.abc import Sequence
from dataclasses import replace

from pinfold.cpu.delivery import announced_cpus
from pinfold.model.container import Container
from pinfold.model.cpuset import CpuSet
from pinfold.model.grant import Share
from pinfold.node.state import Ledger


def is_pinned_as_announced(container: Container) -> bool:
    cpus = container.resources.cpus
    return bool(cpus) and cpus == CpuSet.union(announced_cpus(container.env).values())


def follow_containers(ledger: Ledger, containers: Sequence[Container]) -> Ledger:
    """Move an adopted grant to where its container runs: version 0.1 chose anew at a repeated prepare."""
    if not ledger.has_adopted:
        return ledger
    running_on: dict[str, set[CpuSet]] = {}
    for container in filter(is_pinned_as_announced, containers):
        for uid, cpus in announced_cpus(container.env).items():
            running_on.setdefault(uid, set()).add(cpus)
    for uid, places in running_on.items():
        grant = ledger.grants.get(uid)
        if grant is None or not grant.tokenless or len(places) != 1:
            continue
        (cpus,) = places
        # Its other files may be just as wrong, so only our own grants stand in the way.
        settled = CpuSet.union(other.cpus for other in ledger.grants.values() if not other.tokenless)
        if len(cpus) == len(grant.cpus) and not cpus & settled:
            ledger = ledger.with_grant(replace(grant, shares=(Share(cpus, token=""),)))
    return ledger
