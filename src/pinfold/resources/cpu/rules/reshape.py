"""The node's CPUs, or the way in which patches cut them, change under its claims. Grants stay as they are."""

from collections.abc import Callable
from dataclasses import replace

from pinfold.core.state import NodeState, Outcome
from pinfold.model.cpuset import CpuSet
from pinfold.model.device import Carving, CpuOffer
from pinfold.model.machine import Cpu, Machine
from pinfold.model.notice import Notice
from pinfold.patches.rules.carve import carve
from pinfold.resources.cpu.rules.deliverable import stand_in
from pinfold.resources.cpu.rules.state import Confinement, CpuState


def joined(known: Machine, found: Machine) -> Machine:
    """`found`, with the CPUs of `known` that are offline now in their old places."""
    absent = known.online - found.online
    if not absent:
        return found
    # Without some CPUs the reading may number its groups otherwise, so the known numbers stand.
    both = [(found.by_id[cpu], known.by_id[cpu]) for cpu in found.online & known.online]

    def known_as(level: Callable[[Cpu], int]) -> dict[int, int]:
        return {level(now): level(before) for now, before in both}

    cores, sockets = known_as(lambda cpu: cpu.core), known_as(lambda cpu: cpu.socket)
    l3s, ranks = {now.l3: before.l3 for now, before in both}, known_as(lambda cpu: cpu.rank)
    added = (
        replace(
            cpu,
            core=cores.get(cpu.core, cpu.core),
            l3=l3s.get(cpu.l3, cpu.l3),
            socket=sockets.get(cpu.socket, cpu.socket),
            rank=ranks.get(cpu.rank, cpu.rank),
        )
        for cpu in found.cpus
        if cpu.id not in known.online
    )
    fuller = known if found.online <= known.online else found
    return replace(
        found,
        cpus=tuple(sorted((*known.cpus, *added), key=lambda cpu: cpu.id)),
        smt_enabled=known.smt_enabled or found.smt_enabled,
        offline=found.offline - absent,
        isolated=found.isolated | known.isolated & absent,
        nohz_full=found.nohz_full | known.nohz_full & absent,
        barred=found.barred | known.barred & absent,
        pcie_roots=fuller.pcie_roots,
        caches=fuller.caches,
        distances={**found.distances, **fuller.distances},
        memory_homes=fuller.memory_homes,
    )


def carved(node: NodeState, carving: Carving) -> NodeState:
    """It replaces the earlier carving."""
    state = CpuState.of(node)
    carving = replace(carving, vacated=carving.vacated | node.unplugged)
    if carving == state.offer.carving:
        return node
    whole = state.whole_offer
    return node.having(replace(state, offer=carve(node.machine, whole, carving), uncarved=whole))


def reshaped(node: NodeState, machine: Machine, offer: CpuOffer) -> Outcome:
    """CPUs have come online, pods may use others, or the kubelet reserves others."""
    state = CpuState.of(node)
    # A patch may take new CPUs offline, so they stay out of grouped devices until the next carving.
    carving = state.offer.carving
    carving = replace(carving, singles=carving.singles | offer.offered - state.whole_offer.offered)
    state = replace(state, offer=carve(machine, offer, carving), uncarved=offer)
    after = replace(node, machine=machine).having(state)
    notices = []
    if added := machine.usable - node.machine.usable:
        notices.append(Notice("CPUsAdded", f"pods can now use CPUs {added}; {_split(after)}"))
    if barred := machine.barred - node.machine.barred:
        notices += _barred(after, barred)
    notices += _held_reserved(after, offer.reserved - CpuState.of(node).offer.reserved)
    return Outcome(after, notices)


def found_at_start(node: NodeState) -> list[Notice]:
    """What may have changed while no agent ran."""
    state = CpuState.of(node)
    # To keep pods off the reserved CPUs is no surprise to anyone.
    notices = _barred(node, node.machine.barred - (state.offer.reserved - state.claimed))
    return notices + _held_reserved(node, state.offer.reserved)


def _held_reserved(node: NodeState, reserved: CpuSet) -> list[Notice]:
    state, notices = CpuState.of(node), []
    kept = stand_in(state.offer, state.claimed)
    for grant in state.grants.values():
        if held := grant.cpus & reserved:
            message = f"CPUs {held} are reserved, but the claim held them before and keeps them"
            if kept:
                message += f", so CPU {kept} is kept for containers without a claim"
            notices.append(
                Notice("ClaimOnReservedCPUs", f"{message}; recreate its pod to move it", grant.claim)
            )
    return notices


def _barred(node: NodeState, cpus: CpuSet) -> list[Notice]:
    cause = "are outside the cpuset of the kubelet's pod cgroup"
    message = (
        f"CPUs {cpus} {cause}, so {_split(node)}; to use them, widen that cpuset, or restart the kubelet if "
        "they came online after it"
    )
    notices = [Notice("CPUsBarred", message)] if cpus else []
    for grant in CpuState.of(node).grants.values():
        if lost := grant.cpus & cpus:
            message = f"the claim's CPUs {lost} {cause}; widen that cpuset, or recreate the pod"
            notices.append(Notice("CPUsBarred", message, grant.claim))
    return notices


def _split(node: NodeState) -> str:
    offered, pool = CpuState.of(node).offer.offered, Confinement(node).pool
    return f"the node offers {offered or 'none'}, and its shared pool is {pool}"
