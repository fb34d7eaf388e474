"""The runtime's hooks. They answer from memory: one reply later than 2 s would unpin the node."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from itertools import filterfalse
from typing import Any, TypeVar

import structlog

from pinfold.agent.metrics import Metrics
from pinfold.agent.pod_ends import PodEnds
from pinfold.agent.reconciler import Reconciler
from pinfold.core import containers
from pinfold.core.sandboxed import refuse_sandboxed
from pinfold.core.state import NodeState
from pinfold.daemon.store import Store
from pinfold.daemon.supervisor import Supervisor
from pinfold.model.container import Adjustment, Container, CpuResources, Runtime, Sandbox, Update
from pinfold.nri.versions import unsolicited_updates_are_safe

log = structlog.get_logger()

_START_CHECK_SECONDS = 0.5  # A quarter of the runtime's deadline.

_Starting = TypeVar("_Starting")


class RuntimeHooks:
    def __init__(
        self,
        store: Store[NodeState],
        reconcilers: Sequence[Reconciler[Any]],
        supervisor: Supervisor,
        ends: PodEnds,
        metrics: Metrics,
        recalled: Mapping[str, Sandbox],
    ) -> None:
        self.takes_unsolicited = False
        # Those of the resources that containers prove, and the runtime is told of.
        self.followers = [one for one in reconcilers if one.resource.follows_containers]
        self._store = store
        self._reconcilers = reconcilers
        self._supervisor = supervisor
        self._ends = ends
        self._metrics = metrics
        self._recalled = recalled  # The claims' users by the last agent's record, until we first connect.

    def configure(self, runtime: Runtime) -> None:
        self.takes_unsolicited = unsolicited_updates_are_safe(runtime)
        log.info("runtime found", name=runtime.name, version=runtime.version, pushes=self.takes_unsolicited)

    def synchronize(self, running: Sequence[Container], /) -> Sequence[Update]:
        running = list(map(self._measured, running))
        present = {container.sandbox for container in running}
        users = {*self._store.state.users.values(), *self._recalled.values()}
        lasting = users & present | set(filter(self._ends.is_lasting, users - present))
        recalled = {uid: pod for uid, pod in self._recalled.items() if pod in lasting}
        updates = self._answer(containers.synchronize(self._store.state, running, lasting, recalled))
        self._recalled = {}
        self.reconcile_soon()
        found = {container.id: container.resources.cpus for container in running}
        misplaced = sum(update.cpus != found[update.container_id] for update in updates)
        self._metrics.repairs.labels("synchronize").inc(misplaced)
        log.info("in step with the runtime", containers=len(running), corrected=misplaced)
        return updates

    def create_container(self, container: Container) -> tuple[Adjustment, Sequence[Update]]:
        if container.env:
            self.forget_ended_pods()
        reply = containers.create(self._store.state, self._measured(container))
        updates = self._answer(reply)
        if reply.node.containers[container.id].holds:
            self.reconcile_soon()  # The pod's quota would throttle the runtime's work of starting it, too.
            pod = container.sandbox
            log.info(
                "pinned",
                pod=f"{pod.namespace}/{pod.name}",
                container=container.name,
                cpus=str(reply.adjustment.cpus),
                mems=str(reply.adjustment.memory.mems),
            )
        elif container.is_sandboxed:
            self.reconcile_soon()  # Its sandbox is running already.
        return reply.adjustment, updates

    def container_created(self, container: Container) -> None:
        self._store.commit(*containers.seen(self._store.state, container))

    async def start_container(self, container: Container) -> None:
        self._store.commit(*containers.seen(self._store.state, container))
        if (tracked := self._store.state.containers.get(container.id)) is None:
            return
        due = [one for one in self._reconcilers if one.resource.checks_start(self._store.state, tracked)]
        try:
            async with asyncio.timeout(_START_CHECK_SECONDS):
                # Side by side, so that a slow one does not use up another's time.
                await asyncio.gather(*(self._guarded(one, one.before_start, tracked) for one in due))
        except TimeoutError:
            self.reconcile_soon()
        for reconciler in self._reconcilers:
            await self._guarded(reconciler, reconciler.resource.before_start, container)
        # Last, since CRI-O starts it all the same.
        refuse_sandboxed(self._store.state, tracked)

    def container_started(self, container: Container) -> None:
        self._store.commit(*containers.started(self._store.state, container))
        node = self._store.state
        tracked = node.containers.get(container.id)
        if tracked and (container.is_sandboxed or containers.due(node, [tracked])):
            self.reconcile_soon()
        elif tracked and tracked.holds:  # Its start was checked, so only the verdict is left.
            self._reconcile_shortly()

    def update_container(self, container: Container, requested: CpuResources) -> Sequence[Update]:
        self._reconcile_shortly()  # A resize also sets the pod's limits anew.
        return self._answer(containers.resize(self._store.state, self._measured(container), requested))

    def stop_container(self, container_id: str) -> Sequence[Update]:
        return self._answer(containers.stop(self._store.state, container_id))

    def remove_container(self, container_id: str) -> None:
        self._store.commit(containers.remove(self._store.state, container_id))

    def run_sandbox(self, sandbox: Sandbox) -> None:
        self._store.commit(containers.sandbox_started(self._store.state, sandbox))

    def stop_sandbox(self, sandbox: Sandbox) -> None:
        node = self._store.state
        user = next((pod for pod in node.users.values() if pod.id == sandbox.id), None)
        if user and any(tracked.is_denied for tracked in node.containers.values()):
            self.reconcile_soon()  # Its claim may pass to one of them.
        pod_lasts = user is not None and self._ends.is_lasting(user)
        self._store.commit(*containers.sandbox_stopped(node, sandbox, pod_lasts=pod_lasts))

    def forget_ended_pods(self) -> None:
        node = self._store.state
        # containerd tells nothing of the end of a sandbox that is older than its own process.
        unheard = filter(self._ends.has_lost_cgroup, node.empty_sandboxes())
        for pod in (*unheard, *filterfalse(self._ends.is_lasting, node.absent_users())):
            self.stop_sandbox(pod)

    def reconcile_soon(self) -> None:
        for reconciler in self.followers:
            reconciler.soon()

    def _reconcile_shortly(self) -> None:
        for reconciler in self.followers:
            reconciler.shortly()

    async def _guarded(
        self, reconciler: Reconciler[Any], step: Callable[[_Starting], Awaitable[None]], starting: _Starting
    ) -> None:
        """A fault in one resource must not keep the container from starting."""
        with self._supervisor.guard(f"{reconciler.resource.name}/reconciler"):
            await step(starting)

    def _measured(self, container: Container) -> Container:
        for reconciler in self.followers:
            container = reconciler.resource.measure(container)
        return container

    def _answer(self, reply: containers.Reply) -> Sequence[Update]:
        self._store.commit(reply.node, reply.notices)
        return reply.updates
