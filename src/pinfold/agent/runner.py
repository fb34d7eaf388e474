"""All that the agent runs for one resource: its reconciler and, if it has a driver, its claims and slices."""

from collections.abc import Callable, Coroutine, Iterator
from functools import partial
from typing import Any, TypeVar

from pinfold.agent.claims import ClaimService
from pinfold.agent.metrics import Metrics
from pinfold.agent.publisher import Publisher
from pinfold.agent.reconciler import Reconciler
from pinfold.alignment.aligner import Aligner
from pinfold.config.programs import AgentConfig
from pinfold.core.resource import Check
from pinfold.core.state import NodeState
from pinfold.daemon.store import Store
from pinfold.daemon.supervisor import Supervisor
from pinfold.environment import Environment
from pinfold.handback.refusals import Refusals
from pinfold.host.metadata import MetadataFiles
from pinfold.kubelet.plugin import KubeletPlugin
from pinfold.model.claim import Claim
from pinfold.model.errors import TransientError
from pinfold.model.layout import CDI_DIRECTORY
from pinfold.patches.patched import Patched
from pinfold.resources.builtin import Maker
from pinfold.slices.features import ServerFeatures

_Result = TypeVar("_Result")


class ServedDriver:
    """A resource as Kubernetes sees it."""

    def __init__(
        self,
        claims: ClaimService[Any],
        patched: Patched,
        config: AgentConfig,
        env: Environment,
        store: Store[NodeState],
    ) -> None:
        self.claims = claims
        self.patched = patched
        self.publisher = Publisher(patched, env, config.node_name, store.notify)
        root = config.kubelet_root
        self.plugin = KubeletPlugin(
            claims.driver,
            claims,
            kubelet_root=root,
            local_kubelet_root=config.host_path(root),
            grpc_server=env.sockets.grpc_server,
            clock=env.clock,
            watches=env.watches,
        )

    async def publish(self) -> None:
        """A pod that got a device of a driver which the kubelet cannot call would be stuck."""
        await self.plugin.has_listened.wait()
        await self.publisher.run()


class ResourceRunner:
    """It makes the resource, and is its `Services`."""

    def __init__(
        self, make: Maker, config: AgentConfig, env: Environment, store: Store[NodeState], metrics: Metrics
    ) -> None:
        resource = self.resource = make(config, env, store, self)
        changed = store.changes(resource.inputs)
        count_repairs = metrics.repairs.labels("audit").inc
        self.reconciler = Reconciler(resource, env, store, changed, count_repairs, lambda: self.features)
        self.driver: ServedDriver | None = None
        if resource.driver:
            cdi, root = config.host_path(CDI_DIRECTORY), config.kubelet_root
            metadata = MetadataFiles(resource.driver, cdi, root, config.host_path(root), env.files)
            refusals = Refusals(resource, env.client, store, lambda: self.is_published)
            aligner = Aligner(resource, config, env, store)
            claims = ClaimService(resource, env, store, changed, metadata, metrics, refusals, aligner)
            patched = Patched(resource, store, changed, refusals)
            self.driver = ServedDriver(claims, patched, config, env, store)

    def start(self, supervisor: Supervisor) -> None:
        name = self.resource.name
        loops = {"reconciler": self.reconciler.run, **self.resource.loops()}
        if driver := self.driver:
            supervisor.start(f"{name}/kubelet", driver.plugin.run, is_vital=self.resource.is_vital)
            loops |= {"patches": driver.patched.run, "slices": driver.publish}
            loops["abandoned"] = driver.claims.keep_tidy
            loops["alignment"] = partial(driver.claims.aligner.run, driver.claims.changed)
        for own, loop in loops.items():
            supervisor.start(f"{name}/{own}", loop)

    def checks(self) -> Iterator[tuple[str, Check]]:
        if driver := self.driver:
            yield "registration", lambda: driver.plugin.problem
            yield "slices", lambda: driver.publisher.problem
        yield from self.resource.checks()

    @property
    def features(self) -> ServerFeatures | None:
        return self.driver.publisher.features if self.driver else None

    @property
    def is_published(self) -> bool:
        return self.driver is not None and self.driver.publisher.is_current

    @property
    def is_reconciled(self) -> bool:
        return self.reconciler.is_reconciled

    def reconcile_soon(self) -> None:
        self.reconciler.soon()

    def reconcile_shortly(self) -> None:
        self.reconciler.shortly()

    async def reconcile(self) -> None:
        try:
            await self.reconciler.reconcile()
        except Exception as error:  # The reconciler's own next round reports it.
            raise TransientError(
                f"the agent cannot manage this node's {self.resource.noun}: {error!r:.200}; see its log"
            ) from error

    async def in_thread(self, call: Callable[[], _Result]) -> _Result:
        return await self.reconciler.in_thread(call)

    async def book(self, claim: Claim, *, only_if: Callable[[], Coroutine[None, None, bool]]) -> bool:
        return self.driver is not None and await self.driver.claims.book(claim, only_if=only_if)

    async def amend(self, uid: str, change: Callable[[Any], Any], *, gives_up: bool = False) -> None:
        if self.driver:
            await self.driver.claims.amend(uid, change, gives_up=gives_up)

    async def release_idle(self, uid: str, *, only_if: Callable[[], bool]) -> bool:
        return self.driver is not None and await self.driver.claims.release_idle(uid, only_if=only_if)
