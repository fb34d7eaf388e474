"""The three reasons for which a claim moves: to make room, to mend its spread, and to leave a drained CPU."""

import contextlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from itertools import islice

from pinfold.core.state import NodeState
from pinfold.model.claim import Claim
from pinfold.model.cpuset import NO_CPUS, CpuSet
from pinfold.model.errors import ClaimError
from pinfold.resources.cpu.rules.allocate import claim_requests
from pinfold.resources.cpu.rules.deliverable import stand_in
from pinfold.resources.cpu.rules.grant import Relocation
from pinfold.resources.cpu.rules.moving.plan import Movable, MovePlan
from pinfold.resources.cpu.rules.moving.room import with_fewer_l3s, with_whole_cores
from pinfold.resources.cpu.rules.placement.place import Placement
from pinfold.resources.cpu.rules.requests import CpuRequest, concessions, place_request
from pinfold.resources.cpu.rules.state import CpuState


class Reason(StrEnum):
    ROOM = "room"
    SPREAD = "spread"
    DRAIN = "drain"


@dataclass(frozen=True, slots=True)
class Move:
    claim_uid: str
    cpus: Mapping[int, CpuSet]  # By the index of each share that moves.
    reason: Reason


def empty_plan(node: NodeState, *, with_resting: bool = False) -> MovePlan:
    """A move that is under way counts as undone until its containers switch, and as done from then on."""
    state = CpuState.of(node)
    unsound = node.unplugged | state.offer.carving.vacated | CpuSet.union(one.cpus for one in node.faults)
    spare = state.offer.offered - state.granted - stand_in(state.offer, state.granted) - unsound
    shares = (one for one in _movable(node, unsound) if with_resting or one.claim_uid not in state.resting)
    return MovePlan(node.machine, tuple(shares), spare)


def _movable(node: NodeState, unsound: CpuSet) -> Iterator[Movable]:
    state = CpuState.of(node)
    # Only the cgroups can tell when a container has left, and adopted grants are not all known yet.
    if not (state.relocatable and node.sees_cgroups) or state.anonymous_uids():
        return
    devices = {device.name: device.cpus - unsound for device in state.offer.devices if device.shareable}
    for uid in sorted(state.relocatable - state.stuck - {*state.unread}):
        grant = state.grants[uid]
        by_request: dict[tuple[str, str, Relocation], list[int]] = {}
        for index, share in enumerate(grant.shares):
            if share.relocation and share.device in devices:
                by_request.setdefault((share.request, share.device, share.relocation), []).append(index)
        for (_, device, relocation), indices in by_request.items():
            cpus = CpuSet.union(grant.shares[index].cpus for index in indices)
            # On cgroup v1 the kernel has thrown out the tasks of a cpuset that was left empty.
            is_stranded = cpus <= node.unplugged and not state.survives_unplugging
            if cpus <= node.machine.online and not is_stranded:
                siblings = (grant.cpus - cpus) & node.machine.online
                yield Movable(uid, tuple(indices), cpus, devices[device], relocation, siblings)


def room_for(node: NodeState, claim: Claim) -> list[Move]:
    """None for a claim that would be refused all the same."""
    plan = empty_plan(node)
    with contextlib.suppress(ClaimError):
        for requests in concessions(claim_requests(node.machine, CpuState.of(node).offer, node.name, claim)):
            with contextlib.suppress(ClaimError):
                if roomy := _with_room_for(plan, requests):
                    return _moves(node, roomy, Reason.ROOM)
    return []


def _with_room_for(plan: MovePlan, requests: Sequence[CpuRequest]) -> MovePlan | None:
    """Raises ClaimError."""
    for request in requests:
        within, count, whole_cores = request.near, request.count, request.parameters.whole_cores
        if len(plan.free & within) < count:
            return None
        if whole_cores:
            plan = with_whole_cores(plan, within, count)
        if request.parameters.placement is Placement.PACKED:
            plan = with_fewer_l3s(plan, within, count, whole_cores=whole_cores)
        plan = plan.promising(place_request(plan.machine, plan.free & within, request, NO_CPUS))
    return plan


def mending(node: NodeState) -> list[Move]:
    return _moves(node, first_mending(empty_plan(node)), Reason.SPREAD)


def first_mending(plan: MovePlan) -> MovePlan:
    return next(filter(None, map(plan.mending, plan.shares)), plan)


def escapes(node: NodeState, cpus: CpuSet = NO_CPUS) -> list[Move]:
    """Of the claims that can wholly leave the drained CPUs, and `cpus`. The others are evicted."""
    state = CpuState.of(node)
    off = cpus | state.offer.carving.vacated
    if not any(state.grants[uid].cpus & off for uid in state.relocatable):
        return []
    plan = empty_plan(node, with_resting=True).promising(off)
    for uid in dict.fromkeys(share.claim_uid for share in plan.shares if share.cpus & off):
        trial, left = plan, state.grants[uid].cpus & off
        for share in plan.shares:
            if share.claim_uid == uid and share.cpus & off and (moved := trial.moving(share, off, must=True)):
                trial, left = moved, left - share.cpus
        plan = plan if left else trial
    return _moves(node, plan, Reason.DRAIN)


def leaving(node: NodeState, cpus: CpuSet) -> Collection[str]:
    """The claims that a drain of `cpus` moves, or has all but moved."""
    state = CpuState.of(node)
    switched = (uid for uid in state.relocatable - state.stuck if not state.grants[uid].cpus & cpus)
    return {*switched, *(move.claim_uid for move in escapes(node, cpus))}


def _moves(node: NodeState, plan: MovePlan, reason: Reason) -> list[Move]:
    by_claim: dict[str, dict[int, CpuSet]] = {}
    for movable, cpus in plan.moves.items():
        shares, new = CpuState.of(node).grants[movable.claim_uid].shares, iter(cpus - movable.cpus)
        for index in movable.indices:
            kept = shares[index].cpus & cpus
            if lack := len(shares[index].cpus) - len(kept):
                by_claim.setdefault(movable.claim_uid, {})[index] = kept | CpuSet.of(islice(new, lack))
    return [Move(uid, cpus, reason) for uid, cpus in by_claim.items()]
