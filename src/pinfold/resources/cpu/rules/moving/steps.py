"""The steps of a move. The claim holds both places throughout, so no CPU is ever in two claims.

After each step the ledger says where the containers belong. Whoever finds a move unfinished puts them there,
and gives up the other place.
"""

from collections.abc import Mapping
from dataclasses import replace

from pinfold.core.state import NodeState, Phase
from pinfold.model.cpuset import NO_CPUS, CpuSet
from pinfold.resources.cpu.rules.grant import CpuGrant
from pinfold.resources.cpu.rules.state import CpuState, Transit, cpu_hold
from pinfold.resources.cpu.rules.tuning import verdict_on


def reserved(cpus: Mapping[int, CpuSet], grant: CpuGrant) -> CpuGrant:
    shares = (replace(share, transit=cpus.get(index, NO_CPUS)) for index, share in enumerate(grant.shares))
    return replace(grant, shares=tuple(shares))


def switched(grant: CpuGrant) -> CpuGrant:
    """Done twice, it is undone."""
    shares = (replace(s, cpus=s.transit, transit=s.cpus) if s.transit else s for s in grant.shares)
    return replace(grant, shares=tuple(shares))


def finished(grant: CpuGrant) -> CpuGrant:
    return reserved({}, grant)


def transits(node: NodeState, effective: Mapping[str, CpuSet]) -> dict[str, Transit]:
    """`effective` has the CPUs that each container can really run on, by its id."""
    found = {}
    for uid, grant in CpuState.of(node).grants.items():
        if not (other := grant.held - grant.cpus):
            continue
        own = others = ""
        for id_, tracked in node.containers.items():
            is_running, cpus = tracked.phase is Phase.RUNNING, effective.get(id_)
            if uid in cpu_hold(tracked).held:
                # One that has yet to start is put right before its first instruction, as any other is.
                if cpus & other if cpus is not None else is_running:
                    own = f"container {tracked.container.name} may still run on CPUs {other}"
            elif is_running and cpus and cpus & other:
                others = f"another container cannot be moved off CPUs {other}"
        found[uid] = Transit(other, own, others)
    return found


def obstacle(node: NodeState, uid: str, *, to_enter: bool) -> str:
    """What keeps a moving claim from entering its other place, or from giving it up."""
    state = CpuState.of(node)
    if (grant := state.grants.get(uid)) is None or not (other := grant.held - grant.cpus):
        return ""
    if not (node.in_sync and (seen := state.transits.get(uid)) and seen.cpus == other):
        return "the agent cannot check where its containers run"
    if any(update.cpus & other for update in node.unanswered):
        return f"the runtime has yet to answer an update that names CPUs {other}"
    if not to_enter:
        return seen.own
    if seen.others or not grant.is_tuned:
        return seen.others
    verdict = verdict_on(grant, state.tuned)
    return verdict.shortfall if verdict else f"the host has not left CPUs {other} in time"
