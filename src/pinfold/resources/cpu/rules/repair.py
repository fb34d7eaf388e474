"""Closing the gap between what the cgroups hold and what they should: runtimes drop updates silently."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from pinfold.core.containers import untold
from pinfold.core.rules import Plan, Review
from pinfold.core.state import NodeState, Outcome, Phase, Tracked
from pinfold.model.cgroup import ContainerReading, PodQuota
from pinfold.model.container import Container, Sandbox
from pinfold.model.cpuset import CpuSet
from pinfold.model.notice import Notice
from pinfold.resources.cpu.rules.confine import pod_quota_only_throttles
from pinfold.resources.cpu.rules.lending import Priorities, SetIdle, lending_after, plan_priorities
from pinfold.resources.cpu.rules.moving.steps import transits
from pinfold.resources.cpu.rules.state import Confinement, CpuState, cpu_hold, sheds_quota
from pinfold.resources.cpu.rules.status import cpu_shortfalls, unread_claimants

_BLIND_ROUNDS = 3  # One round can find that the only container has just ended.


@dataclass(frozen=True, slots=True)
class Observed:
    """What the cgroups really hold. Those that cannot be read are left out."""

    containers: Mapping[str, ContainerReading] = field(default_factory=dict)  # By id.
    pods: Mapping[Sandbox, PodQuota] = field(default_factory=dict)
    # The CPUs that each container can really run on. Read only for a verdict on claims.
    effective: Mapping[str, CpuSet] = field(default_factory=dict)
    failures: Mapping[str, Notice] = field(default_factory=dict)  # By container, sandbox or pod UID.
    priorities: Priorities | None = None  # Read only in a whole round, and only for lending.
    lost: Mapping[str, CpuSet] = field(default_factory=dict)  # By id: our own write, which has not lasted.


@dataclass(frozen=True, slots=True)
class WriteCpuset:
    container: Container
    cpus: CpuSet


@dataclass(frozen=True, slots=True)
class LiftQuota:
    container: Container


@dataclass(frozen=True, slots=True)
class SetPodQuota:
    sandbox: Sandbox
    lifted: bool


CgroupWrite = WriteCpuset | LiftQuota | SetPodQuota | SetIdle


def plan_repairs(node: NodeState, observed: Observed) -> Plan[CgroupWrite]:
    confinement = Confinement(node)
    writes: list[CgroupWrite] = [*plan_priorities(node, observed.priorities or Priorities())]
    wrong, drifted = [], 0
    # By name within the pod, so that a container and its successor count once.
    members: dict[str, dict[str, Tracked]] = {sandbox.uid: {} for sandbox in observed.pods}
    sandboxed: dict[str, list[Tracked]] = {}  # By sandbox id.
    # The check of one container's start is about its own pod.
    known = node.containers
    read = {*members, *(known[id_].container.sandbox.uid for id_ in observed.containers if id_ in known)}
    for tracked in [one for one in known.values() if one.container.sandbox.uid in read]:
        container = tracked.container
        if container.sandbox.uid in members:
            members[container.sandbox.uid][container.name] = tracked
        if container.is_sandboxed:
            sandboxed.setdefault(container.sandbox.id, []).append(tracked)
            continue
        if (reading := observed.containers.get(container.id)) is None:
            continue
        if reading.cpus != (wanted := confinement.wanted(tracked)):
            wrong.append(container.id)
        if reading.cpus != wanted or reading.nested_behind:
            writes.append(WriteCpuset(container, wanted))
            # The other writes only carry a change of the pool, ahead of the runtime.
            drifted += wanted in (tracked.told, observed.lost.get(container.id))
        if (reading.has_quota or reading.scope_has_quota) and sheds_quota(tracked):
            writes.append(LiftQuota(container))
            # crun takes no quota from a scope, and each update has systemd write the old one again.
            if reading.has_quota:
                wrong.append(container.id)

    for together in sandboxed.values():  # No runtime writes a pod's cpuset, so none need be told.
        writes += _confine_sandbox(together, confinement, observed)

    for sandbox, quota in observed.pods.items():
        containers = [(t.container.resources, cpu_hold(t).confined_to) for t in members[sandbox.uid].values()]
        # A sandbox has no quota but its pod's.
        is_sandboxed = any(t.container.is_sandboxed for t in members[sandbox.uid].values())
        if (lift := not is_sandboxed and pod_quota_only_throttles(quota.limit, containers)) != quota.lifted:
            writes.append(SetPodQuota(sandbox, lift))
    return Plan(writes, wrong, drifted)


def _confine_sandbox(
    together: list[Tracked], confinement: Confinement, observed: Observed
) -> list[WriteCpuset]:
    # Its containers differ only if one with a claim was running before it could be refused.
    wanted = CpuSet.union(map(confinement.wanted, together))
    for container in (tracked.container for tracked in together):
        reading = observed.containers.get(container.id)
        if reading and (reading.cpus != wanted or reading.nested_behind):
            return [WriteCpuset(container, wanted)]
    return []


def review_round(node: NodeState, began: NodeState, observed: Observed) -> Review:
    node, notices = _with_sight(node, began, observed)
    state = CpuState.of(node)
    unread = unread_claimants(began, observed.effective)
    # Twice running, since a container's cgroup goes a moment before we hear of its end.
    lasting = {uid: cause for uid, cause in unread.items() if uid in state.unread}
    failures = {id_: notice.message for id_, notice in observed.failures.items()}
    lending = lending_after(node, observed.priorities, failures) if observed.priorities else state.lending
    moving = transits(began, observed.effective)
    return Review(
        node.having(replace(state, unread=frozenset(unread), transits=moving, lending=lending)),
        lasting | cpu_shortfalls(began, observed.effective, failures),
        notices,
        is_final=lasting == unread and lending == state.lending,
    )


def _with_sight(node: NodeState, began: NodeState, observed: Observed) -> Outcome:
    state = CpuState.of(node)
    if observed.containers and state.blind_rounds:
        return Outcome(replace(node, sees_cgroups=True).having(replace(state, blind_rounds=0)))
    is_blind = not observed.containers and any(t.phase is Phase.RUNNING for t in began.containers.values())
    if not (is_blind and node.sees_cgroups):
        return Outcome(node)
    node = node.having(replace(state, blind_rounds=state.blind_rounds + 1))
    if state.blind_rounds + 1 < _BLIND_ROUNDS:
        return Outcome(node)
    message = (
        "no container's cgroup is visible, so cpusets change only through the runtime and pod "
        "quotas stay; mount the host's /sys/fs/cgroup into the agent"
    )
    node = untold(replace(node, sees_cgroups=False), node.containers)
    return Outcome(node, [Notice("CgroupsNotVisible", message)])
