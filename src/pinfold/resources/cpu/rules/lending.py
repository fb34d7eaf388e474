"""Which pods may borrow the idle time of claimed CPUs. A pod is made idle first, and let in afterwards.

The kernel's idle priority is set for each pod, and not for all BestEffort pods at once: an idle cgroup
refuses a weight, and a kubelet that cannot give its class one does not start.
"""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field

from pinfold.core.state import NodeState
from pinfold.resources.cpu.rules.grant import Share
from pinfold.resources.cpu.rules.state import CpuState, Lending, cpu_hold, lendable

NO_IDLE_PRIORITY = "the kernel has no cpu.idle, which came with Linux 5.15"
_UNSEEN = "the agent cannot write the pods' cgroups"
_REFUSED = "the kernel refuses to set cpu.idle"
_NONE_FIT = "its CPUs are isolated or offline"


@dataclass(frozen=True, slots=True)
class PodPriority:
    is_idle: bool
    is_changed: bool  # By us.


@dataclass(frozen=True, slots=True)
class Priorities:
    pods: Mapping[str, PodPriority] = field(default_factory=dict)  # The BestEffort ones, by UID.
    refusal: str = ""


@dataclass(frozen=True, slots=True)
class SetIdle:
    pod_uid: str
    is_idle: bool  # Otherwise it is restored.


def needs_look(state: CpuState) -> bool:
    return bool(state.lending_cpus) or not state.lending.is_undone


def plan_priorities(node: NodeState, observed: Priorities) -> Iterator[SetIdle]:
    may_borrow = _may_borrow(node, observed)
    for uid, pod in observed.pods.items():
        if uid in may_borrow and not pod.is_idle:
            yield SetIdle(uid, is_idle=True)
        elif uid not in may_borrow and pod.is_changed:
            yield SetIdle(uid, is_idle=False)


def lending_after(node: NodeState, observed: Priorities, failed: Collection[str]) -> Lending:
    """`observed` is as a round has left it, and `failed` has the pods for which a write failed."""
    may_borrow = _may_borrow(node, observed)
    borrowers = frozenset(uid for uid in may_borrow if observed.pods[uid].is_idle)
    is_refused = not borrowers and not may_borrow.isdisjoint(failed)
    is_undone = not any(pod.is_changed for pod in observed.pods.values())
    return Lending(borrowers, _REFUSED if is_refused else observed.refusal, is_undone)


def lending_facts(node: NodeState, share: Share) -> dict[str, str]:
    if not share.lends_idle:
        return {}
    refusal = CpuState.of(node).lending.refusal if node.sees_cgroups else _UNSEEN
    if not refusal and (cpus := lendable(node) & share.cpus):
        return {"lent": str(cpus)}
    return {"notLent": refusal or _NONE_FIT}


def _may_borrow(node: NodeState, observed: Priorities) -> set[str]:
    """A pod can be BestEffort and have CPUs of its own, where they need no request."""
    state = CpuState.of(node)
    if not (state.lending_cpus and node.sees_cgroups):
        return set()
    owners = {uid for grant in state.grants.values() if grant.cpus for uid in grant.pod_uids}
    owners.update(one.container.sandbox.uid for one in node.containers.values() if cpu_hold(one).held)
    return observed.pods.keys() - owners
