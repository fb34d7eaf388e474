"""The NUMA nodes of containers that cannot have their usual ones, and what that leaves to offer."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from pinfold.core.state import NodeState, Tracked
from pinfold.model.container import Sandbox
from pinfold.model.cpuset import NO_CPUS, CpuSet
from pinfold.model.memory import ORDINARY
from pinfold.resources.memory.rules.account import native_surplus, page_books
from pinfold.resources.memory.rules.reach import Reach
from pinfold.resources.memory.rules.requests import pods_of, requests_of
from pinfold.resources.memory.rules.state import MemoryState, memory_hold
from pinfold.resources.memory.rules.steer_memory import (
    Neighbour,
    Room,
    is_cramped,
    must_spill,
    steer_neighbours,
)
from pinfold.resources.memory.rules.steer_pages import Native, endangered, steer_natives

_STEPS = 32  # The offer of a NUMA node moves in so many steps, so that its slice is seldom written.
_HOSTS_SHARE = 0.25  # Once all pods have left a NUMA node, it need not be watched as if one could fill it.


class NumaReading(NamedTuple):
    total: int
    available: int  # Free, or page cache.


@dataclass(frozen=True, slots=True)
class Usage:
    """In bytes. It has no NUMA nodes where the kernel does not tell."""

    nodes: Mapping[int, NumaReading] = field(default_factory=dict)
    hugepages: Mapping[int, int] = field(default_factory=dict)  # By NUMA node.
    # By container id and NUMA node: what the kernel cannot reclaim.
    containers: Mapping[str, Mapping[int, int]] = field(default_factory=dict)
    # The same for whole pods with claims. Shared memory outlives the container that touched it.
    pods: Mapping[Sandbox, Mapping[int, int]] = field(default_factory=dict)


def rooms_of(node: NodeState, usage: Usage) -> dict[int, Room]:
    state = MemoryState.of(node)
    claimed, touched = _claimed(state), _touched(node, usage)
    movable = {supply.node.id for supply in state.supplies.values() if supply.node.movable_only}
    # A claimant of hugepages alone takes its ordinary memory from their NUMA nodes too.
    homes = {share.pool.node for grant in state.grants.values() for share in grant.shares}
    return {
        number: Room(total, available - claimed[number] + touched[number], number in homes, number in movable)
        for number, (total, available) in usage.nodes.items()
    }


def steered(node: NodeState, usage: Usage) -> MemoryState:
    """The next state. A container that is let go stays in it, as the runtime must hear of that too."""
    if not (usage.nodes or any(t.container.native_pages or memory_hold(t) for t in node.containers.values())):
        node = replace(node, containers={})  # None can matter, and calls wait while all are gone through.
    state, rooms = MemoryState.of(node), rooms_of(node, usage)
    everywhere, pods = state.everywhere, pods_of(node)
    books = page_books(state)
    natives = steer_natives(books, _natives(node, rooms), everywhere)
    neighbours = _neighbours(node, usage, {pod: pods[pod] for pod in pods if rooms and pod not in natives})
    mems = steer_neighbours(rooms, neighbours, everywhere)
    for pod, native in natives.items():
        mems |= {tracked.container.id: native.mems for tracked in pods[pod] if not memory_hold(tracked)}
    steering = {
        id_: own
        for id_, own in mems.items()
        if own != everywhere or id_ in state.steered or _is_held(node.containers[id_], everywhere)
    }
    short = set(endangered(books, natives.values()))
    for id_, tracked in node.containers.items():
        if (hold := memory_hold(tracked)) is None or everywhere <= hold.mems:
            continue
        surplus = natives.get(tracked.container.sandbox)
        if (
            any(share.pool in short for uid in hold.claim_uids for share in state.grants[uid].shares)
            or (surplus and surplus.mems == everywhere)
            or must_spill(rooms, hold.mems, has_spilled=state.steered.get(id_, hold.mems) != hold.mems)
        ):
            steering[id_] = everywhere
        elif id_ in state.steered and hold.sizes.keys() - {ORDINARY}:
            steering[id_] = hold.mems  # It stays on record, as its hugepages may not follow it back.
    reach = Reach(node, steering)
    steering |= reach.widened
    drawn = {pool: reach.drawn(pool) for pool in books.pools}
    needed = _needed(node, usage, rooms, neighbours)
    return replace(state, steered=steering, needed=needed, drawn=drawn, is_measured=True)


def headroom(node: NodeState, usage: Usage) -> float | None:
    """The least share of a NUMA node that can be touched before the agent must act. None: no limit."""
    if not ((state := MemoryState.of(node)).grants or state.steered):
        return None
    rooms = rooms_of(node, usage)
    places = {
        state.steered.get(id_, state.everywhere)
        for id_, tracked in node.containers.items()
        if not memory_hold(tracked) and tracked.container.sandbox.namespace != node.namespace
    }
    shares = []
    for number, room in rooms.items():
        if room.is_claimed:
            share = (room.slack - room.alarm) / room.total
            shares.append(share if any(number in mems for mems in places) else max(share, _HOSTS_SHARE))
    for mems in places - {state.everywhere}:
        if own := [rooms[number] for number in mems if number in rooms]:
            spare = sum(room.slack for room in own) - max(room.margin for room in own)
            shares.append(spare / sum(room.total for room in own))
    return min(shares, default=None)


def is_tight(node: NodeState, usage: Usage) -> bool:
    """Whether containers may have to be moved, for which their pages must be known."""
    return any(room.is_claimed and room.slack < room.margin for room in rooms_of(node, usage).values())


def first_mems(node: NodeState, new: Tracked) -> CpuSet:
    """For a new container without a claim, whose first hugepage cannot wait for a round. Empty: any."""
    state, pod = MemoryState.of(node), new.container.sandbox
    if not new.container.native_pages or len(state.everywhere) < 2:
        return NO_CPUS
    id_ = new.container.id
    node = replace(node, containers={**node.containers, id_: new})
    native = steer_natives(page_books(state), _natives(node, {}), state.everywhere).get(pod)
    if native is None or native.mems == state.everywhere:
        return NO_CPUS
    return NO_CPUS if id_ in Reach(node, {**state.steered, id_: native.mems}).widened else native.mems


def _natives(node: NodeState, rooms: Mapping[int, Room]) -> dict[Sandbox, Native]:
    state, found = MemoryState.of(node), {}
    for pod, members in pods_of(node).items():
        if not (sizes := native_surplus(node, members)):
            continue
        home = CpuSet.union(hold.mems for hold in map(memory_hold, members) if hold)
        own = (state.steered.get(one.container.id) or one.container.memory.mems for one in members)
        mems = CpuSet.union(own) & state.everywhere or home or state.everywhere
        is_held = bool(rooms) and not home and mems != state.everywhere
        # One that has been let go for lack of ordinary memory is not taken back to the same lack.
        was_let_go = not home and any(state.steered.get(t.container.id) == state.everywhere for t in members)
        is_tight = is_held and is_cramped(rooms, mems)
        is_tight |= was_let_go and any(room.slack < room.margin + room.alarm for room in rooms.values())
        if home:  # Its containers without a claim spill when those with one do.
            has_spilled = any(state.steered.get(t.container.id) == state.everywhere for t in members)
            is_tight = must_spill(rooms, home, has_spilled=has_spilled)
        found[pod] = Native(sizes, mems, home, is_tight)
    return found


def _is_held(tracked: Tracked, everywhere: CpuSet) -> bool:
    """By the reply to its creation."""
    container = tracked.container
    return bool(container.native_pages) and container.memory.mems not in (NO_CPUS, everywhere)


def _neighbours(node: NodeState, usage: Usage, pods: Mapping[Sandbox, list[Tracked]]) -> dict[str, Neighbour]:
    state, found = MemoryState.of(node), {}
    capacity = sum(reading.total for reading in usage.nodes.values())
    for pod, members in pods.items():
        if pod.namespace == node.namespace:  # The agent must not be able to starve itself.
            continue
        for tracked, request in zip(members, requests_of(members, capacity), strict=True):
            if memory_hold(tracked) is None:
                id_ = tracked.container.id
                used = usage.containers.get(id_, {})
                growth = max(request.least - sum(used.values()), 0)
                found[id_] = Neighbour(state.steered.get(id_, state.everywhere), used, growth)
    return found


def _claimed(state: MemoryState) -> Counter[int]:
    claimed: Counter[int] = Counter()
    for share in (share for grant in state.grants.values() for share in grant.shares):
        if share.pool.page_size == ORDINARY:
            claimed[share.pool.node] += share.size
    return +claimed


def _touched(node: NodeState, usage: Usage) -> Counter[int]:
    """What claimants have in use of their claims, by NUMA node."""
    grants = MemoryState.of(node).grants
    left: Counter[tuple[str, int]] = Counter()
    for uid, grant in grants.items():
        for share in grant.shares:
            left[uid, share.pool.node] += share.size if share.pool.page_size == ORDINARY else 0
    touched: Counter[int] = Counter()
    for uids, uses in _claimants_uses(node, usage):
        for number, used in uses.items():
            for uid in sorted(uids):
                part = min(used, left[uid, number])
                left[uid, number] -= part
                touched[number] += part
                used -= part
    return touched


def _claimants_uses(node: NodeState, usage: Usage) -> Iterator[tuple[Iterable[str], Mapping[int, int]]]:
    """Claim UIDs, and the bytes on each NUMA node that count against them."""
    left_behind = {pod: Counter(uses) for pod, uses in usage.pods.items()}
    for id_, tracked in node.containers.items():
        uses = usage.containers.get(id_, {})
        if (pod := tracked.container.sandbox) in left_behind:
            left_behind[pod] -= Counter(uses)
        if hold := memory_hold(tracked):
            yield hold.claim_uids, {number: uses.get(number, 0) for number in hold.mems}
    for pod, uses in left_behind.items():
        yield [uid for uid, user in node.users.items() if user == pod], uses


def _needed(
    node: NodeState, usage: Usage, rooms: Mapping[int, Room], neighbours: Mapping[str, Neighbour]
) -> dict[int, int]:
    """What the host and the containers without a claim use of each NUMA node, or have been promised."""
    state, needed = MemoryState.of(node), {}
    claimed, growth = _claimed(state), sum(one.growth for one in neighbours.values())
    # The scheduler fills from the lowest, so what is yet to be touched is booked from the other end.
    for number in sorted(rooms, key=lambda number: (rooms[number].is_claimed, -number)):
        room = rooms[number]
        spare = room.slack - 2 * room.guard
        booked = min(growth, max(spare, 0))
        growth -= booked
        exact = room.total - usage.hugepages.get(number, 0) - claimed[number] - spare + booked
        step, before = max(room.total // _STEPS >> 20 << 20, room.guard), state.needed.get(number, 0)
        needed[number] = before if before - 2 * step < exact <= before else -(-exact // step) * step
    return needed
