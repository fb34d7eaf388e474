"""Transitions for the runtime's hooks. Each resource says what a container gets; this keeps the books."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from pinfold.core.sandboxed import refuse_sandboxed
from pinfold.core.state import NodeState, Outcome, Phase, Tracked
from pinfold.model.container import NO_ADJUSTMENT, Adjustment, Container, CpuResources, Sandbox, Update
from pinfold.model.cpuset import NO_CPUS
from pinfold.model.errors import ContainerRefusedError
from pinfold.model.notice import Notice


class Reply(NamedTuple):
    """A transition that has something to tell the runtime."""

    node: NodeState
    notices: Sequence[Notice]
    updates: Sequence[Update]
    adjustment: Adjustment = NO_ADJUSTMENT


def synchronize(
    node: NodeState,
    running: Sequence[Container],
    lasting: Collection[Sandbox] = (),
    recalled: Mapping[str, Sandbox] | None = None,
) -> Reply:
    """Replace what we believed by what runs. The grants stay: a claim outlives its containers.

    `lasting` are the users of claims that have not ended, with or without a container. `recalled` are
    those that an earlier agent recorded, by claim UID; that record can lag behind the containers.
    """
    # A kubelet that dies between creation and start makes another container, and leaves the first for good.
    filled = {_slot(one) for one in running if not one.is_unstarted}
    running = [one for one in running if not (one.is_unstarted and _slot(one) in filled)]
    users = {uid: pod for uid, pod in node.users.items() if pod in lasting}
    # Of two pods with one claim, the one that has it already keeps it.
    for rules in node.rules:
        node, evident = rules.resume(node, running)
        users = evident | users
    users = {uid: pod for uid, pod in (recalled or {}).items() if any(node.grants_of(uid))} | users
    tracked: dict[str, Tracked] = {}
    notices: list[Notice] = []
    for container in sorted(running, key=lambda container: not container.memory.mems):
        tracked[container.id], own = found(node, container, Phase.RUNNING, users)
        notices += own
    sandboxes = frozenset(container.sandbox for container in running)
    node = replace(node, runtime_problem=None, containers=tracked, stopped=frozenset(), sandboxes=sandboxes)
    node = _used(node, users)
    # The runtime reports specs, which can differ from the cgroups. With no check to follow, trust none.
    return catch_up(untold(node, _with_other_mems(node) if node.sees_cgroups else tracked), notices)


def _with_other_mems(node: NodeState) -> list[str]:
    """Those whose NUMA nodes changed unheard. The runtime's next write would bring the old ones back."""
    known = node.containers
    placed = [tracked for tracked in known.values() if tracked.container.memory.mems]
    return [
        update.container_id
        for rules in (node.rules if placed else ())
        for update in rules.updates(node, placed)
        if update.memory.mems not in (NO_CPUS, known[update.container_id].container.memory.mems)
    ]


def create(node: NodeState, container: Container) -> Reply:
    """Raises ContainerRefusedError."""
    holds, notices = {}, list[Notice]()
    used: list[str] = []
    for rules in node.rules:
        rights = rules.admit(node, container, node.users, is_new=True)
        if rights.conflict:
            raise ContainerRefusedError(rights.conflict)
        if rights.hold:
            holds[rules.name] = rights.hold
        elif rules.name in container.seals:
            raise ContainerRefusedError(
                f"this node has no record of the {rules.noun} that container {container.name} claims; "
                "recreate the pod"
            )
        used += rights.uses
        notices += rights.notices
    tracked = Tracked(container, Phase.STARTING, holds)
    refuse_sandboxed(node, tracked)
    adjustment = Adjustment(NO_CPUS, opens=container.seals.intersection(holds)) if holds else NO_ADJUSTMENT
    for rules in node.rules:
        if own := rules.adjust(node, tracked):
            adjustment |= own
    superseded = [
        other.container.id
        for other in _in_sandbox(node, container.sandbox)
        if other.has_yet_to_start and other.container.name == container.name
    ]
    created = Tracked(container.adjusted(adjustment), Phase.STARTING, holds, adjustment.cpus)
    containers = {**_without(node, superseded), container.id: created}
    node = sandbox_started(node, container.sandbox)
    users = {**node.users, **dict.fromkeys(used, container.sandbox)} if used else node.users
    reply = catch_up(_used(replace(node, containers=containers), users), notices)
    return reply._replace(adjustment=adjustment)


def seen(node: NodeState, container: Container) -> Outcome:
    """Take in a container that was being created while we connected, and so missed list and hook."""
    known = node.containers.get(container.id)
    if known and container.is_sandboxed and not known.container.is_sandboxed:  # It had no pid then.
        revealed = replace(known.container, pid=container.pid, sandbox=container.sandbox)
        return Outcome(_with(node, replace(known, container=revealed)))
    if known or container.id in node.stopped:
        return Outcome(node)
    node, users = sandbox_started(node, container.sandbox), dict(node.users)
    tracked, notices = found(node, container, Phase.STARTING, users)
    return Outcome(_with(_used(node, users), tracked.telling(NO_CPUS)), notices)


def started(node: NodeState, container: Container) -> Outcome:
    node, notices = seen(node, container)
    if (tracked := node.containers.get(container.id)) is None:
        return Outcome(node, notices)
    if tracked.phase is Phase.STARTING:
        return Outcome(_with(node, replace(tracked, phase=Phase.RUNNING)), notices)
    # Listed at Synchronize in mid-start, when an update reaches its spec but not its cgroup.
    tracked = replace(tracked, container=replace(tracked.container, is_unstarted=False))
    return Outcome(_with(node, tracked.telling(NO_CPUS)), notices)


def resize(node: NodeState, container: Container, requested: CpuResources) -> Reply:
    node, notices = seen(node, container)
    if (tracked := node.containers.get(container.id)) is None:
        return Reply(node, notices, ())
    for rules in node.rules:
        tracked = rules.resized(node, tracked, container, requested)
    return catch_up(_with(node, tracked), notices)


def stop(node: NodeState, container_id: str) -> Reply:
    containers = _without(node, [container_id])
    return catch_up(replace(node, containers=containers, stopped=node.stopped | {container_id}))


def remove(node: NodeState, container_id: str) -> NodeState:
    return replace(node, containers=_without(node, [container_id]), stopped=node.stopped - {container_id})


def sandbox_started(node: NodeState, sandbox: Sandbox) -> NodeState:
    return node if sandbox in node.sandboxes else replace(node, sandboxes=node.sandboxes | {sandbox})


def sandbox_stopped(node: NodeState, sandbox: Sandbox, *, pod_lasts: bool = False) -> Outcome:
    """Once the pod has ended, its claims pass to containers that had to start without them.

    A pod that lasts may get another sandbox. This is to be repeated when it has ended.
    """
    if ended := [pod for pod in node.sandboxes if pod.id == sandbox.id]:
        node = replace(node, sandboxes=node.sandboxes.difference(ended))
    if left := [tracked.container.id for tracked in _in_sandbox(node, sandbox)]:
        node = replace(node, containers=_without(node, left))
    users = {uid: user for uid, user in node.users.items() if user.id != sandbox.id}
    if pod_lasts or len(users) == len(node.users):
        return Outcome(node)
    notices: list[Notice] = []
    for old in [tracked for tracked in node.containers.values() if tracked.is_denied]:
        new, own = found(node, old.container, old.phase, users)
        if new.holds != old.holds:
            node = _with(node, new.telling(NO_CPUS))
            notices += own
    return Outcome(replace(node, users=users), notices)


def catch_up(node: NodeState, notices: Sequence[Notice] = (), *, running_only: bool = False) -> Reply:
    """An update for each container that the runtime may have wrong, and for no other."""
    behind = due(node, node.containers.values())
    if running_only:
        behind = [tracked for tracked in behind if tracked.phase is Phase.RUNNING]
    updates: dict[str, Update] = {}
    for rules in node.rules if behind else ():
        for update in rules.updates(node, behind):
            earlier = updates.get(update.container_id)
            updates[update.container_id] = earlier | update if earlier else update
    if not updates:
        return Reply(node, notices, ())
    containers = dict(node.containers)
    for container_id, update in updates.items():
        tracked = containers[container_id]
        # Until a container runs, the runtime may drop an update and report success.
        containers[container_id] = tracked.telling(update.cpus if tracked.phase is Phase.RUNNING else NO_CPUS)
    return Reply(replace(node, containers=containers), notices, list(updates.values()))


def due(node: NodeState, among: Collection[Tracked]) -> list[Tracked]:
    """Those that the runtime may have wrong."""
    outdated = {container_id for rules in node.rules for container_id in rules.outdated(node, among)}
    return [tracked for tracked in among if not tracked.told.mask or tracked.container.id in outdated]


def untold(node: NodeState, container_ids: Iterable[str]) -> NodeState:
    """Have the next reply repeat what these containers should have."""
    known = node.containers
    doubted = {id_: known[id_].telling(NO_CPUS) for id_ in container_ids if id_ in known}
    return replace(node, containers={**known, **doubted}) if doubted else node


def found(
    node: NodeState, container: Container, phase: Phase, users: dict[str, Sandbox]
) -> tuple[Tracked, list[Notice]]:
    """Track a container that exists already, and so cannot be refused. Adds its pod to `users`."""
    holds, notices = {}, list[Notice]()
    is_denied = is_behind = False
    for rules in node.rules:
        rights = rules.admit(node, container, users, is_new=False)
        notices += rights.notices
        if rights.conflict:
            is_denied = True
            message = f"container {container.name} runs without its claim's {rules.noun}: {rights.conflict}"
            notices.append(Notice("ClaimInUse", message, container.sandbox))
        if rights.hold:
            holds[rules.name] = rights.hold
            users.update(dict.fromkeys(rights.uses, container.sandbox))
            is_behind |= rights.is_behind
    return Tracked(
        container, phase, holds, NO_CPUS if is_behind else container.resources.cpus, is_denied
    ), notices


def _used(node: NodeState, users: Mapping[str, Sandbox]) -> NodeState:
    if users is node.users:
        return node
    return replace(node, users=users, never_used=node.never_used.difference(users))


def _with(node: NodeState, tracked: Tracked) -> NodeState:
    return replace(node, containers={**node.containers, tracked.container.id: tracked})


def _without(node: NodeState, container_ids: Collection[str]) -> Mapping[str, Tracked]:
    """The same mapping if it has none of them: a new one would wake every loop that follows it."""
    if node.containers.keys().isdisjoint(container_ids):
        return node.containers
    containers = dict(node.containers)
    for container_id in container_ids:
        containers.pop(container_id, None)
    return containers


def _in_sandbox(node: NodeState, sandbox: Sandbox) -> list[Tracked]:
    return [tracked for tracked in node.containers.values() if tracked.container.sandbox.id == sandbox.id]


def _slot(container: Container) -> tuple[str, str]:
    return container.sandbox.id, container.name
