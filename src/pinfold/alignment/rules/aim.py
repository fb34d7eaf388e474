"""Before a claim is granted: the NUMA nodes that each of its requests is to lie on."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from pinfold.alignment.rules.devices import Devices, all_nodes, common_nodes, spell_devices
from pinfold.core.rules import Rules
from pinfold.core.state import NodeState
from pinfold.model.alignment import Alignment, Near
from pinfold.model.claim import Claim
from pinfold.model.cpuset import CpuSet
from pinfold.model.errors import ClaimError

_MOST_AWAITED = 32  # Each costs a placement, on the loop that answers the runtime's hooks.


@dataclass(frozen=True, slots=True)
class Part:
    """What a claim asks of one resource."""

    rules: Rules[Any, Any, Any]
    claim: Claim
    requests: Mapping[str, bool]  # Those that are to be aligned, and whether each insists.
    has_choice: bool
    homes: Mapping[int, int]

    @property
    def insists(self) -> bool:
        return any(self.requests.values())

    def beside(self, numa_nodes: CpuSet) -> CpuSet:
        """Where the resource is local to these."""
        return CpuSet.of(self.homes.get(number, number) for number in numa_nodes)

    def aimed_at(self, numa_nodes: CpuSet, *, firmly: bool = False) -> Claim:
        there = self.beside(numa_nodes)
        near = {name: Near(there, insists or firmly) for name, insists in self.requests.items()}
        return replace(self.claim, near=near)

    def places(self, node: NodeState, grant: object) -> dict[str, CpuSet]:
        found = self.rules.numa_nodes(node, grant)
        return {name: found[name] for name in self.requests if found.get(name)}


def part_of(node: NodeState, rules: Rules[Any, Any, Any], claim: Claim, *, is_single: bool) -> Part:
    """`is_single` is the node's setting `singleNUMANode`."""
    default = Alignment.REQUIRED if is_single else Alignment.PREFERRED
    try:
        found = rules.numa_requests(node, claim)
    except ClaimError:  # Its allocation refuses it, and says more.
        found = {}
    wishes = {name: one.alignment or default for name, one in found.items()}
    requests = {name: wish is Alignment.REQUIRED for name, wish in wishes.items() if wish != Alignment.NONE}
    return Part(
        rules, claim, requests, any(found[name].has_choice for name in requests), rules.numa_homes(node)
    )


def aimed(node: NodeState, part: Part, devices: Devices, *, is_single: bool) -> Claim:
    """Raises ClaimError."""
    common = common_nodes(devices)
    if devices and not common:
        if is_single and part.insists:
            raise ClaimError(
                f"the claim must lie on one NUMA node with its containers' devices, and none is near all of "
                f"them: {spell_devices(devices)}; set the kubelet's topologyManagerPolicy to "
                "single-numa-node, or the claim's alignment to preferred"
            )
        return part.aimed_at(all_nodes(devices))
    if is_single:
        return part.aimed_at(_one_of(node, part, common or CpuSet.of(node.machine.numa_nodes)))
    return part.aimed_at(common) if common else part.claim


def _one_of(node: NodeState, part: Part, candidates: CpuSet) -> CpuSet:
    """The kubelet calls a claim's drivers in any order. The first chooses for all, and the others follow.

    It takes the emptiest, so that each NUMA node keeps room for pods whose device leaves them no choice.
    """
    waiting = [part]
    for other in _other_parts(node, part):
        if (grant := other.rules.grants(node).get(part.claim.ref.uid)) is None:
            waiting.append(other)
        else:
            taken = CpuSet.union(other.places(node, grant).values())
            candidates = CpuSet.of(n for n in candidates if other.homes.get(n, n) in taken) or candidates
    if len(candidates) == 1:
        return candidates

    def room(state: NodeState, number: int) -> float:
        there = CpuSet.of([number])
        return min(one.rules.numa_room(state, one.aimed_at(there, firmly=True), number) for one in waiting)

    rooms = {}
    if (later := _once_completed(node, part.claim.ref.uid)) is not node:
        rooms = {number: left for number in candidates if (left := room(later, number)) >= 0}
    # What is awaited may never come, so it turns nobody away.
    rooms = rooms or {number: room(node, number) for number in candidates}
    return CpuSet.of([max(rooms, key=rooms.__getitem__)])


def awaiting_rest(node: NodeState, part: Part, grant: object) -> NodeState:
    """Notes what the claim's other drivers will need beside a grant that is about to be booked.

    Other claims come between the kubelet's calls for one claim, and always if a pod has several.
    """
    uid, there = part.claim.ref.uid, CpuSet.union(part.places(node, grant).values())
    awaited = {key: claim for key, claim in node.awaited.items() if _is_awaited(node, key[0], besides=uid)}
    for other in _other_parts(node, part):
        if uid not in other.rules.grants(node):
            awaited[uid, other.rules.name] = other.aimed_at(there, firmly=True)
    return replace(node, awaited=dict(list(awaited.items())[-_MOST_AWAITED:]))


def _is_awaited(node: NodeState, uid: str, *, besides: str) -> bool:
    return uid != besides and any(node.grants_of(uid))


def _once_completed(node: NodeState, besides: str) -> NodeState:
    """The node as it will be when the other claims have what is awaited."""
    by_name = {rules.name: rules for rules in node.rules}
    for (uid, name), claim in node.awaited.items():
        state = node.states[name]
        is_due = uid not in state.grants and _is_awaited(node, uid, besides=besides)
        if is_due and (grant := by_name[name].numa_trial(node, claim)):
            node = node.having(replace(state, grants={**state.grants, uid: grant}))
    return node


def _other_parts(node: NodeState, part: Part) -> Iterator[Part]:
    for rules in node.rules:
        if (claim := part.claim.of_other_drivers.get(rules.driver or "")) and (
            other := part_of(node, rules, claim, is_single=True)
        ).requests:
            yield other
