"""Keeps each container in the resctrl group that its pod's label names."""

import asyncio
from collections.abc import Callable
from functools import partial
from itertools import starmap

from pinfold.core.resource import Services
from pinfold.core.state import NodeState
from pinfold.daemon.signal import Signal, wait_or_timeout
from pinfold.daemon.standing import Standing
from pinfold.daemon.store import Store
from pinfold.environment import Environment
from pinfold.kube.client import Client
from pinfold.kube.informer import Informer
from pinfold.model.container import POD_LABEL, Container, Sandbox
from pinfold.model.errors import ClaimError
from pinfold.model.notice import Notice
from pinfold.resources.cpu.rules.state import cpu_hold
from pinfold.resources.rdt.mover import Mover, Placement
from pinfold.resources.rdt.rules.members import Membership, membership
from pinfold.resources.rdt.rules.resctrl import ROOT_GROUP, ResctrlError
from pinfold.resources.rdt.rules.state import RdtState

# A static pod has this as its UID on the node, and another in the API.
_MIRROR = "kubernetes.io/config.mirror"


class PodLabels:
    def __init__(self, client: Client, node_name: str, label: str, changed: Callable[[], None]) -> None:
        self.values: dict[str, str] = {}  # By the UID that the runtime knows. Empty: the pod lacks the label.
        self._label = label
        self._changed = changed
        self._uids: dict[str, str] = {}
        self._informer = Informer(client, "/api/v1/pods", {"fieldSelector": f"spec.nodeName={node_name}"})
        self._informer.listen(self._note)
        self.synced = self._informer.synced

    @property
    def problem(self) -> str | None:
        return self._informer.problem

    async def run(self) -> None:
        await self._informer.run()

    def _note(self, key: str) -> None:
        before = self.values.pop(self._uids.pop(key, ""), None)
        if (pod := self._informer.objects.get(key)) is None:
            return
        metadata = pod["metadata"]
        uid = self._uids[key] = (metadata.get("annotations") or {}).get(_MIRROR) or metadata["uid"]
        self.values[uid] = (metadata.get("labels") or {}).get(self._label, "")
        self._informer.objects[key] = {}  # Whole pods would take megabytes.
        if self.values[uid] != before:
            self._changed()


# With the check of the cpuset before it, this stays well inside the runtime's 2 s.
_START_SECONDS = 0.8
# No hook announces the process of an exec.
_SWEEP_SECONDS = 5.0


class RcGroups:
    def __init__(
        self, env: Environment, store: Store[NodeState], services: Services, reported: Signal, mover: Mover
    ) -> None:
        self._store = store
        self._services = services
        self._mover = mover
        self._wake = reported.connect(store.changes(lambda node: (node.in_sync,)).connect())
        self._labels = PodLabels(env.client, store.state.name, POD_LABEL, self._wake.set)
        # The containers that we have put in a group, which may be another program's.
        self._placed: set[str] = set()
        # Not the reconciler's, so that no container's start queues behind a pass.
        self._thread = env.thread("rcgroup")
        self._standing = Standing(store.notify, env.clock)
        self._is_watching = False

    @property
    def problem(self) -> str | None:
        return self._labels.problem if self._is_watching else None

    @property
    def _state(self) -> RdtState:
        return RdtState.of(self._store.state)

    async def before_start(self, container: Container) -> None:
        pod, has_cache = container.sandbox, self._has_cache(container)
        if not has_cache and not self._label(pod):
            return
        try:
            async with asyncio.timeout(_START_SECONDS):
                # A claim's CPUs may have been prepared a moment ago, or a group defined.
                if not self._services.is_reconciled or self._state.report.failure:
                    await asyncio.shield(self._services.reconcile())
                if (group := self._membership(pod, has_cache).group) != ROOT_GROUP:
                    self._placed.add(container.id)
                    await asyncio.get_running_loop().run_in_executor(
                        self._thread, self._mover.before_start, container, group
                    )
        except (TimeoutError, ResctrlError, ClaimError) as error:
            cause = str(error) or "resctrl did not answer in time"
            message = (
                f"container {container.name} starts outside its resctrl group, and is moved later: {cause}"
            )
            self._store.notify(Notice("RcGroupNotApplied", message, pod))
        self._wake.set()

    async def run(self) -> None:
        self._is_watching = False
        async with asyncio.TaskGroup() as tasks:
            while True:
                self._wake.clear()
                # A node without resctrl watches no pods.
                if not self._is_watching and self._state.report.absence is None:
                    self._is_watching = True
                    tasks.create_task(self._labels.run())
                # A sandbox's label may be out of date, so nothing is moved on its word alone.
                if self._state.is_read and (self._labels.synced.is_set() or not self._is_watching):
                    await self._sweep()
                await wait_or_timeout(self._wake, _SWEEP_SECONDS)

    async def _sweep(self) -> None:
        report = self._state.report
        placements, notices, claimants = [], [], []
        containers = [tracked.container for tracked in self._store.state.containers.values()]
        pods = dict.fromkeys(container.sandbox for container in containers)
        members: list[Container | Sandbox] = [*containers, *pods]
        for member in members:
            pod = member if isinstance(member, Sandbox) else member.sandbox
            has_cache = isinstance(member, Container) and self._has_cache(member)
            if has_cache and isinstance(member, Container):
                claimants.append(member)
            found = self._membership(pod, has_cache)
            insist = has_cache or bool(pod.rc_group) or member.id in self._placed
            placements.append(Placement(member, found.group, insist))
            if found.refusal:
                notices.append(Notice("RcGroupNotApplied", found.refusal, pod))
        self._placed &= {placement.member.id for placement in placements}
        self._placed |= {placement.member.id for placement in placements if placement.group != ROOT_GROUP}
        in_thread = partial(asyncio.get_running_loop().run_in_executor, self._thread)
        try:
            if report.groups:
                problems = await in_thread(self._mover.sweep, placements, report.groups, report.managed)
                notices += (
                    Notice("RcGroupNotApplied", f"cannot move the pod's threads: {cause}", pod)
                    for pod, cause in problems.items()
                )
            if claimants and not report.absence:
                notices += starmap(_unmonitored, await in_thread(self._mover.unmonitor, claimants))
        except ResctrlError:
            # A group or the mount has gone. The next pass mends or reports that.
            self._services.reconcile_soon()
            return
        self._standing.update(notices)

    def _label(self, pod: Sandbox) -> str:
        """The runtime may tell of a pod before the API server does."""
        return self._labels.values.get(pod.uid, pod.rc_group)

    def _has_cache(self, container: Container) -> bool:
        tracked = self._store.state.containers.get(container.id)
        if tracked is None or not (held := cpu_hold(tracked).held):
            return False
        l3s = self._store.state.machine.l3s
        return any(
            uid in held and held[uid] & l3s[hold.l3]
            for grant in self._state.grants.values()
            for hold in grant.holds
            if hold.l3 in l3s
            for uid in hold.cpu_claims
        )

    def _membership(self, pod: Sandbox, has_cache: bool) -> Membership:
        report, label = self._state.report, self._label(pod)
        if label and report.absence:
            return Membership(refusal=f"{POD_LABEL}={label} is not applied: {report.absence}")
        return membership(pod, label, report.groups, self._state.config.namespaces, has_cache=has_cache)


def _unmonitored(container: Container, monitor: str) -> Notice:
    return Notice(
        "MonitoringGroupLeft",
        f"container {container.name} is taken out of another program's monitoring group {monitor!a:.80}, "
        "which would hide it from its cache claim's metrics and ceiling; have that program leave it out",
        container.sandbox,
    )
