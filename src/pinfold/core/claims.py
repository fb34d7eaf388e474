"""A grant's life in the node's state. It is booked before it is stored, and erased after its files."""

from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import Any

from pinfold.core.rules import Rules
from pinfold.core.state import GrantT, NodeState, Outcome, ResourceState
from pinfold.model.claim import Claim
from pinfold.model.container import Sandbox
from pinfold.model.notice import Notice


def recovered(
    node: NodeState, state: ResourceState[GrantT], grants: Iterable[GrantT], problems: Iterable[str] = ()
) -> Outcome:
    """A resource joins the node, with what its records held and what was wrong with them."""
    node = node.having(replace(state, grants={grant.claim.uid: grant for grant in grants}))
    return Outcome(node, [Notice("LedgerDamaged", problem) for problem in problems])


def book(node: NodeState, rules: Rules[GrantT, Any, Any], grant: GrantT) -> Outcome:
    uid, state = grant.claim.uid, node.states[rules.name]
    after = node.having(replace(state, grants={**state.grants, uid: grant}))
    if uid not in state.grants and uid not in node.users:
        after = replace(after, never_used=node.never_used | {uid})
    return rules.booked(node, after, grant)


def erase(node: NodeState, rules: Rules[Any, Any, Any], uid: str) -> NodeState:
    name, state = rules.name, node.states[rules.name]
    if uid not in state.grants:
        return node
    node = node.having(replace(state, grants={k: grant for k, grant in state.grants.items() if k != uid}))
    if not any(uid in other.grants(node) for other in node.rules if other.follows_containers):
        users = {other: user for other, user in node.users.items() if other != uid}
        node = replace(node, users=users, never_used=node.never_used - {uid})
    containers = dict(node.containers)
    for id_, tracked in node.containers.items():
        if name in tracked.holds and uid in tracked.holds[name].claim_uids:
            holds = {other: hold for other, hold in tracked.holds.items() if other != name}
            if hold := rules.admit(node, tracked.container, node.users, is_new=False).hold:
                holds[name] = hold
            containers[id_] = replace(tracked, holds=holds)
    return replace(node, containers=containers)


def idle_uids(node: NodeState, rules: Rules[Any, Any, Any]) -> list[str]:
    """The claims that hold some of the resource, and that no container runs on."""
    busy = {
        uid
        for tracked in node.containers.values()
        for name, hold in tracked.holds.items()
        # A resource that no container proves goes with the holds of the others.
        if name == rules.name or not rules.follows_containers
        for uid in hold.claim_uids
    }
    return [uid for uid, grant in rules.grants(node).items() if busy.isdisjoint(rules.presented_as(grant))]


def is_allocated_here(node: NodeState, claim: Claim | None) -> bool:
    return claim is not None and any(result.pool == node.name for result in claim.results)


def live_pods(node: NodeState, uids: Collection[str]) -> dict[Sandbox, bool]:
    """The pods that use these claims and have not stopped, and whether each runs a container now."""
    # A pod has its claims from their preparation on, long before a container presents them.
    owners = {pod_uid for uid in uids for grant in node.grants_of(uid) for pod_uid in grant.pod_uids}
    owners.update(node.users[uid].uid for uid in uids if uid in node.users)
    found = {pod: False for pod in node.sandboxes if pod.uid in owners}
    for tracked in node.containers.values():
        pod = tracked.container.sandbox
        if pod.uid in owners or not tracked.claim_uids.isdisjoint(uids):
            # One whose start a dying runtime cut short is never stopped, and is removed after the claim.
            found[pod] = found.get(pod, False) or not tracked.has_yet_to_start
    return found


def remaining_user(claim: Claim, live: dict[Sandbox, bool]) -> Sandbox | None:
    """The pod that would lose a claim which the kubelet unprepares for another (kubernetes#140212)."""
    is_of_group = claim.shared and not claim.pod_uids
    for pod, has_container in live.items():
        # A pod without a container is the one that ends, unless there is another to blame.
        if (is_of_group or pod.uid in claim.pod_uids) and (has_container or len(claim.pod_uids) > 1):
            return pod
    return None
