"""Which new pod must wait for room, and the next step that reserves or makes it."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto

from pinfold.admission.rules.footprint import Amounts
from pinfold.room.rules.pods import COMPONENTS, CONTROLLER, Pod

PATIENCE_SECONDS = 30.0  # For each of: the scheduler or a resize, another component's rollout, a pod's end.
STUCK_SECONDS = 120.0
OVERSOLD_SECONDS = 240.0  # For each pod. Meanwhile the old one serves.
SETTLE_SECONDS = 1.0  # For a pod that the scheduler placed just before a nomination to show as bound.
HELD_SECONDS, MOST_RETRIES = 3.0, 40


@dataclass(frozen=True, slots=True)
class Node:
    allocatable: Amounts
    used: Amounts  # By all pods that are bound to it.
    ours: Sequence[Pod]  # Bound to it, or on their way.

    def lacks(self, wanted: Amounts) -> Amounts:
        """The pods that the scheduler is about to bind count too."""
        arriving = _sum(one.requested for one in self.ours if not one.is_bound and not one.is_gated)
        short = self.used + arriving + wanted - self.allocatable
        return Amounts({name: amount for name, amount in short.items() if wanted[name]})

    def is_oversold(self, wanted: Amounts) -> bool:
        """As when a placeholder has grown on a full node. No pod lands there until others have left."""
        return any(wanted[name] for name in self.used - self.allocatable)

    def bound(self, component: str) -> list[Pod]:
        """The oldest first."""
        pods = (one for one in self.ours if one.is_bound and one.component == component)
        return sorted(pods, key=lambda one: (one.created, not one.is_ready))


class Verb(Enum):
    LIFT = auto()
    NOMINATE = auto()
    WITHDRAW = auto()  # A nomination.
    SHRINK = auto()
    RESTORE = auto()
    EVICT = auto()
    RETRY = auto()  # Evict a held pod, so that its DaemonSet sends another through the webhook.


@dataclass(frozen=True, slots=True)
class Step:
    verb: Verb
    pod: str
    by: Amounts = field(default_factory=Amounts)


def contested_node(new: Pod, ours: Iterable[Pod]) -> str:
    """The node on which it replaces a pod. Empty if there is none, and then it never waits."""
    others = [one for one in ours if one.component == new.component and one.name != new.name]
    if new.component != CONTROLLER:
        return new.node if any(one.is_bound and one.node == new.node for one in others) else ""
    # Several replicas are spread, and one that is leaving could not lift the gate.
    match [one for one in others if not one.is_leaving]:
        case [old] if old.is_bound and old.revision != new.revision:
            return old.node
    return ""


def retry_held(node: Node, waited: Mapping[str, float], retries: Mapping[str, int]) -> Step | None:
    """`retries` are by revision. If the API server never reaches the webhook, the old pod must go first."""
    for new in node.ours:
        older = [one for one in node.bound(new.component) if not one.is_leaving]
        if older and new.is_held and not new.is_leaving and waited[new.name] >= HELD_SECONDS:
            is_hopeless = retries.get(new.revision, 0) >= MOST_RETRIES
            return Step(Verb.EVICT, older[0].name) if is_hopeless else Step(Verb.RETRY, new.name)
    return None


def next_step(node: Node, waited: Mapping[str, float], unresizable: Collection[str] = ()) -> Step | None:
    """`waited` has the seconds since each pod was made, nominated or bound. None: look again later."""
    gated = [one for one in node.ours if one.is_gated and not one.is_leaving]
    if not gated:
        return _give_back(node, waited)
    # One at a time: a second nomination, as by another replica, would take the first one's room.
    new, *later = sorted(
        gated, key=lambda one: (not one.is_nominated, COMPONENTS.index(one.component), one.name)
    )
    if later and later[0].is_nominated:
        return Step(Verb.WITHDRAW, later[0].name)
    return _make_room(node, new, waited[new.name], unresizable)


def _make_room(node: Node, new: Pod, waited: float, unresizable: Collection[str]) -> Step | None:
    older = node.bound(new.component)
    if new.component == CONTROLLER and all(one.is_leaving for one in older):
        return Step(Verb.LIFT, new.name)  # Once they have gone, there may be nobody to do it.
    is_patient = waited < PATIENCE_SECONDS
    if is_patient and any(not one.is_bound and not one.is_gated for one in node.ours):
        return None
    # The scheduler keeps a nominated pod's room from pods of lower priority, even while it is gated.
    nominate = None if new.is_nominated else Step(Verb.NOMINATE, new.name)
    if not (short := node.lacks(new.requested)):
        # Room that is free but not reserved may be going to a workload at this moment.
        return nominate or (Step(Verb.LIFT, new.name) if waited >= SETTLE_SECONDS else None)
    short -= _sum(one.counted for one in older if one.is_leaving)
    old = next((one for one in older if not one.is_leaving), None)
    if short and node.is_oversold(new.requested) and waited < (OVERSOLD_SECONDS if old else PATIENCE_SECONDS):
        return None  # The old pod's room would not be enough, so the scheduler would preempt.
    if not short or not old:
        return Step(Verb.LIFT, new.name) if short or waited >= 3 * PATIENCE_SECONDS else nominate
    may_shrink = old.name not in unresizable and (is_patient or not new.is_nominated)
    if may_shrink and (rest := short - _shrinking([old])) <= old.spare:
        return nominate or (Step(Verb.SHRINK, old.name, rest) if rest else None)
    if waited < 2 * PATIENCE_SECONDS and any(
        _is_rolling(node.bound(other)) for other in COMPONENTS if other != new.component
    ):
        return None  # Its end may free enough, and the agent and the standby should not be away together.
    if new.component == CONTROLLER or not short <= old.counted:
        return Step(Verb.LIFT, new.name)
    return nominate or Step(Verb.EVICT, old.name)


def _give_back(node: Node, waited: Mapping[str, float]) -> Step | None:
    for component in COMPONENTS:
        pods = [one for one in node.bound(component) if not one.is_leaving]
        if not pods or not (old := pods[0]).lent:
            continue
        successors = [one for one in node.ours if one.component == component and one is not old]
        if any(one.is_ready or waited[one.name] < STUCK_SECONDS for one in successors):
            continue
        # The kubelet evicts workloads to let a critical pod grow, so the room must be there. It takes
        # a shrink first, and waiting for its report would leave the room to a pending pod.
        if not (short := node.lacks(old.lent) - _shrinking(pods[1:])):
            return Step(Verb.RESTORE, old.name)
        for stuck in pods[1:]:
            if old.is_ready and short <= stuck.spare:
                return Step(Verb.SHRINK, stuck.name, short)
    return None


def _is_rolling(pods: Sequence[Pod]) -> bool:
    return len(pods) > 1 or any(one.is_leaving or not one.is_ready for one in pods)


def _shrinking(pods: Iterable[Pod]) -> Amounts:
    return _sum(one.counted - one.requested for one in pods)


def _sum(parts: Iterable[Amounts]) -> Amounts:
    return sum(parts, Amounts())
