"""Cache ways and bandwidth as a resource, with the duties of k8s-rdt-controller."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields, replace
from functools import partial

import structlog

from pinfold.config.programs import AgentConfig
from pinfold.config.rdt import RESCTRL_DIRECTORY, Budget, MountOptions
from pinfold.core.claims import idle_uids, recovered
from pinfold.core.resource import Check, Loop, Resource, Services
from pinfold.core.state import NodeState, Tracked
from pinfold.daemon.store import Store
from pinfold.environment import Environment
from pinfold.host.cgroupfs import CGROUP_DIRECTORY
from pinfold.host.grant_files import GrantFiles
from pinfold.kube.claims import claim_path, read_claim
from pinfold.kube.client import ApiError, Object
from pinfold.model.claim import Claim, ClaimRef
from pinfold.model.container import Container
from pinfold.model.device import CACHE_DRIVER, CPU_DRIVER
from pinfold.model.errors import ClaimError, TransientError
from pinfold.model.layout import CDI_DIRECTORY, LEDGER_FOLDER
from pinfold.model.notice import Notice
from pinfold.resources.cpu.rules.state import CpuState
from pinfold.resources.rdt.host import RdtHost
from pinfold.resources.rdt.hwdrc.firmware import Hwdrc
from pinfold.resources.rdt.hwdrc.msr import MsrDevices
from pinfold.resources.rdt.hwdrc.switch import HwdrcSwitch
from pinfold.resources.rdt.labels import RdtLabels
from pinfold.resources.rdt.loans import LoanFile
from pinfold.resources.rdt.metrics import RdtMetrics
from pinfold.resources.rdt.mover import Mover, Threads
from pinfold.resources.rdt.pod_claims import claims_beside
from pinfold.resources.rdt.rc_config import RcConfigWatch
from pinfold.resources.rdt.rc_follower import RcFollower
from pinfold.resources.rdt.rc_groups import RcGroups
from pinfold.resources.rdt.records import CacheFormat
from pinfold.resources.rdt.resctrl.client import Resctrl
from pinfold.resources.rdt.resctrl.files import ResctrlDirectory
from pinfold.resources.rdt.resctrl.record import GroupRecord
from pinfold.resources.rdt.rules.allocate import HWDRC_REFUSAL, CpuPart, cpu_part
from pinfold.resources.rdt.rules.answers import CacheClaim, RdtRules, Unreadable
from pinfold.resources.rdt.rules.grant import CacheGrant
from pinfold.resources.rdt.rules.offer import misfit
from pinfold.resources.rdt.rules.rc_conf import Drc, Place, RcConf
from pinfold.resources.rdt.rules.reading import Reading
from pinfold.resources.rdt.rules.report import Report
from pinfold.resources.rdt.rules.resctrl import FeatureState
from pinfold.resources.rdt.rules.state import RdtState, desired
from pinfold.resources.rdt.rules.writes import Write
from pinfold.resources.rdt.usage import report_usage

log = structlog.get_logger()


class RdtResource(RdtRules, Resource[CacheGrant, Reading | Unreadable, Write]):
    pauses = (5.0,)  # Nothing announces a mount, or another program's write.

    def __init__(
        self,
        config: AgentConfig,
        env: Environment,
        store: Store[NodeState],
        services: Services,
        *,
        metrics: RdtMetrics,
    ) -> None:
        self._client = env.client
        self._store = store
        self._services = services
        self._is_retiring = config.retire
        cdi_directory = config.host_path(CDI_DIRECTORY)
        records = self.records = GrantFiles(cdi_directory, env.boot_id, CacheFormat(), env.files)
        loans = LoanFile(cdi_directory / LEDGER_FOLDER, env.boot_id, env.files)
        grants, problems = records.recover()
        state = RdtState(config=config.rdt, was_mounted=bool(grants))
        if config.retire or not config.rdt.managed:
            leaving = replace(config.rdt, budget=Budget(), shared_bandwidth=None, mount=False)
            state = replace(state, config=leaving, conf=RcConf(drc=Drc(Place(""), enable=False)))
        store.commit(*recovered(store.state, state, grants, filter(None, (*problems, loans.recover()))))
        if grants or config.rdt.budget.ways:
            self.driver = CACHE_DRIVER
        node, rdt = store.state, state.config
        if rdt.budget.ways and (cause := misfit(node.machine, CpuState.of(node).offer.devices)):
            store.notify(Notice("CacheNotOffered", cause))

        firmware = Hwdrc(config.host_root, MsrDevices(config.host_root, env.files))
        clock = env.clock.monotonic
        self._hwdrc = HwdrcSwitch(firmware, lambda: store.state.machine, allowed=rdt.hwdrc, clock=clock)
        mount = MountOptions.parse(rdt.mount_options) if rdt.mount else None
        self._host = RdtHost(_resctrl(config, env), loans, self._hwdrc, mount, clock)
        reported = store.changes(lambda node: (RdtState.of(node).report,))
        counters = partial(services.in_thread, self._host.counters)
        self._loops: dict[str, Loop] = {"usage": partial(report_usage, store, reported, counters, metrics)}
        self._watch = self._labels = self._groups = None
        if rdt.managed:
            watch = self._watch = RcConfigWatch(env.client, config.node_name)
            self._labels = RdtLabels(env, store, watch, reported, remove=config.retire)
            self._loops |= {"config-maps": watch.run, "labels": self._labels.run}
            if not config.retire:
                mover = Mover(_resctrl(config, env), Threads(config.host_path(CGROUP_DIRECTORY)))
                self._groups = RcGroups(env, store, services, reported, mover)
                follower = RcFollower(env, store, watch, reported)
                self._loops |= {"rc-conf": follower.run, "groups": self._groups.run}

    def loops(self) -> Mapping[str, Loop]:
        return self._loops

    def checks(self) -> Sequence[tuple[str, Check]]:
        return [("rdt", self._problem), *([("retirement", self._left_to_undo)] if self._is_retiring else ())]

    def observe(self, node: NodeState, starting: Tracked | None) -> Reading | Unreadable:
        return self._contained(lambda: self._host.observe(desired(node), RdtState.of(node).conf))

    def apply(self, observed: Reading | Unreadable, writes: Sequence[Write]) -> Reading | Unreadable:
        return self._contained(lambda: self._host.apply(writes))

    async def before_start(self, container: Container) -> None:
        if self._groups:
            await self._groups.before_start(container)

    async def complete(self, claim: Claim) -> Claim:
        parts = await self._cpu_parts(claim.ref)
        await self._settled()
        return CacheClaim(**{field.name: getattr(claim, field.name) for field in fields(Claim)}, parts=parts)

    async def deliver(self, grant: CacheGrant, *, is_new: bool) -> None:
        node = self._store.state
        if not is_new and not (node.in_sync and grant.claim.uid in idle_uids(node, self)):
            return  # A running pod gains nothing by a refusal.
        report = await self._settled()
        for hold in grant.holds:
            if hold in report.unserved:
                raise ClaimError(f"cannot give the claim its part of L3 {hold.l3}: {report.unserved[hold]}")
            if hold.ceiling and report.hwdrc is FeatureState.ENABLED:
                raise ClaimError(HWDRC_REFUSAL)

    async def _settled(self) -> Report:
        await self._services.reconcile()
        report = RdtState.of(self._store.state).report
        if cause := report.absence or report.failure:
            raise ClaimError(f"this node cannot divide its cache: {cause}")
        return report

    async def _cpu_parts(self, ref: ClaimRef) -> list[CpuPart]:
        """From the allocation, since the kubelet may prepare cache before CPUs."""

        def part(claim: Object) -> CpuPart:
            node, views = self._store.state, (read_claim(claim, CPU_DRIVER), read_claim(claim, CACHE_DRIVER))
            return cpu_part(node.machine, CpuState.of(node).offer.devices, *views)

        try:
            own = await self._client.get(claim_path(ref.namespace, ref.name))
            if own["metadata"]["uid"] != ref.uid:
                raise TransientError(f"claim {ref} was deleted or replaced; recreate the pod")
            claims = [own] if part(own).l3s else await claims_beside(self._client, own)
        except ApiError as error:
            raise TransientError(
                f"cannot find the CPUs of claim {ref}: {error}; the kubelet will try again"
            ) from error
        return [part(claim) for claim in claims]

    def _contained(self, step: Callable[[], Reading]) -> Reading | Unreadable:
        """Others can put anything in resctrl. What we cannot read, we stop offering."""
        try:
            return step()
        except Exception as error:
            cause = f"a pass over resctrl failed: {error!r}; the agent's log has the details"
            if cause != RdtState.of(self._store.state).report.failure:
                log.exception("a pass over resctrl failed")
            return Unreadable(cause)

    def _problem(self) -> str | None:
        if not (state := RdtState.of(self._store.state)).is_read:
            return state.report.absence
        return next(filter(None, (part.problem for part in (self._watch, self._groups) if part)), None)

    def _left_to_undo(self) -> str | None:
        report = RdtState.of(self._store.state).report
        if report.hwdrc is FeatureState.ENABLED:
            return self._hwdrc.problem or "HWDRC is still on"
        has_labels = self._labels and self._labels.changes
        return report.failure or ("the node's RDT labels are still there" if has_labels else None)


def _resctrl(config: AgentConfig, env: Environment) -> Resctrl:
    """Each thread needs its own."""
    directory = (env.resctrl or ResctrlDirectory)(config.rdt.directory or config.host_path(RESCTRL_DIRECTORY))
    record = GroupRecord(config.host_path(CDI_DIRECTORY) / LEDGER_FOLDER, env.boot_id, env.files)
    return Resctrl(directory, record)
