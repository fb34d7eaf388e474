"""Exclusive CPUs as a resource: cpusets and CPU quotas, kept by reading and writing the cgroups."""

import asyncio
import contextlib
import errno
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import structlog

from pinfold.config.programs import AgentConfig
from pinfold.core.claims import recovered
from pinfold.core.resource import Check, Loop, Resource, Services
from pinfold.core.state import NodeState, Tracked
from pinfold.daemon.store import Store
from pinfold.environment import Environment
from pinfold.host.cgroup_sources import container_sources
from pinfold.host.cgroupfs import CGROUP_DIRECTORY, GONE, can_write_cpusets, is_unified
from pinfold.host.pod_cpuset import Kubepods
from pinfold.kube.client import ApiError
from pinfold.kube.pci import pci_addresses
from pinfold.model.books import Account
from pinfold.model.claim import Claim
from pinfold.model.device import CPU_DRIVER
from pinfold.model.errors import ClaimError, StopError, TransientError
from pinfold.model.layout import CDI_DIRECTORY
from pinfold.model.notice import Notice
from pinfold.model.sources import Source
from pinfold.resources.cpu.carving import CpuCarver
from pinfold.resources.cpu.cgroups import Cgroups
from pinfold.resources.cpu.dra_checkpoint import Checkpoint
from pinfold.resources.cpu.idle_pods import IdlePods
from pinfold.resources.cpu.metrics import CpuMetrics
from pinfold.resources.cpu.mover import Mover
from pinfold.resources.cpu.pod_requests import PodRequests
from pinfold.resources.cpu.pool_record import PoolRecord
from pinfold.resources.cpu.records import CpuRecords
from pinfold.resources.cpu.rules import booking
from pinfold.resources.cpu.rules.account import cpu_accounts
from pinfold.resources.cpu.rules.answers import CpuRules
from pinfold.resources.cpu.rules.grant import CpuGrant
from pinfold.resources.cpu.rules.lending import SetIdle, needs_look
from pinfold.resources.cpu.rules.repair import CgroupWrite, LiftQuota, Observed, SetPodQuota, WriteCpuset
from pinfold.resources.cpu.rules.state import CpuState, cpu_hold, sheds_quota
from pinfold.resources.cpu.rules.status import unused_claims
from pinfold.resources.cpu.rules.tuning import keeps_interrupts, require_allowed, verdict_on
from pinfold.resources.cpu.shape import Shape
from pinfold.resources.cpu.shape_records import remember
from pinfold.resources.cpu.takeover import Takeover
from pinfold.resources.cpu.unplugging import Unplugging
from pinfold.resources.cpu.written import WrittenCpusets
from pinfold.slices.features import ServerFeatures

log = structlog.get_logger()

_SLOW_CHECK_SECONDS = 30.0
_BOOKS_SECONDS = 3.0
# For the host's first answer to a tuning, and then for a failure to pass.
_TUNING_SECONDS, _SETTLING_SECONDS = 15.0, 2.0


class CpuResource(CpuRules, Resource[CpuGrant, Observed, CgroupWrite]):
    driver = CPU_DRIVER
    is_vital = True
    is_held_by_leftovers = True  # A CDI spec alone is adopted at the next start.

    def __init__(
        self,
        config: AgentConfig,
        env: Environment,
        store: Store[NodeState],
        services: Services,
        *,
        metrics: CpuMetrics,
        checkpoint: Checkpoint,
    ) -> None:
        self._store = store
        self._services = services
        self._client = env.client
        self._clock = env.clock
        self._quiet = config.quiet
        self._is_retiring = config.retire
        self._wants_mapping = config.cpu.node_allocatable
        self._metrics = metrics
        self._kubelet_root = config.host_path(config.kubelet_root)
        cgroup_root = config.host_path(CGROUP_DIRECTORY)
        self._cgroups = Cgroups(cgroup_root, env.files)
        self._kubepods = Kubepods(cgroup_root)
        self._requests = PodRequests(cgroup_root)
        self._idle_pods = IdlePods(cgroup_root, env.files)
        self._written = WrittenCpusets()
        self._is_enabled = can_write_cpusets(cgroup_root)
        if not self._is_enabled:
            log.warning(
                "cgroup checks and pod quota lifting are off: the host's /sys/fs/cgroup is not mounted "
                "writable; cpusets change only through the runtime"
            )
        records = self.records = CpuRecords(config.host_path(CDI_DIRECTORY), env.boot_id, env.files)
        with contextlib.suppress(OSError):  # A ledger that cannot be written fails each claim by name.
            remember(records.directory, env.boot_id, store.state.machine, env.files)
        node = replace(store.state, sees_cgroups=self._is_enabled)
        state = replace(CpuState.of(node), survives_unplugging=is_unified(cgroup_root))
        store.commit(*recovered(node, state, *records.recover()))
        offered, claims = str(state.offer.offered), len(self.grants(store.state))
        log.info("serving", node=config.node_name, offered=offered, claims=claims)
        self.carver = CpuCarver(config, store, env.files)
        # In this order: CPUs that are given back to the pods are part of the shape.
        self._unplugging = Unplugging(config, env, store)
        self._shape = Shape(config, env, store)
        self._pool = PoolRecord(records.directory, env, store, is_retiring=config.retire)
        self._takeover = Takeover(store, env.client, services, self._kubelet_root, checkpoint)
        self._mover = Mover(store, services, env.clock, metrics.count_move)

    def loops(self) -> Mapping[str, Loop]:
        return {
            "shape": self._shape.run,
            "unplugging": self._unplugging.run,
            "pool": self._pool.keep,
            "takeover": self._takeover.run,
            "mover": self._mover.run,
            "kubelet-policy": self._watch_kubelet_policy,
            "unused": self._report_unused,
        }

    def checks(self) -> Sequence[tuple[str, Check]]:
        def left_to_undo() -> str | None:
            is_undone = CpuState.of(self._store.state).lending.is_undone or not self._is_enabled
            return None if is_undone else "pods that have borrowed CPUs still have idle priority"

        return [("retirement", left_to_undo)] if self._is_retiring else []

    def is_ready(self, node: NodeState) -> bool:
        return self._shape.books is not None and super().is_ready(node)

    async def complete(self, claim: Claim) -> Claim:
        # After a reboot the kubelet asks at once, and the claim could get the CPUs that it reserves.
        await self._store.until(lambda _: self._shape.books is not None, _BOOKS_SECONDS)
        if keeps_interrupts(claim):
            claim = await self._with_pci_addresses(claim)
        await self._mover.make_room(claim)
        return claim

    async def _with_pci_addresses(self, claim: Claim) -> Claim:
        try:
            found = await pci_addresses(self._client, self._store.state.name, claim.ref)
        except ApiError as error:
            raise TransientError(
                f"cannot find the devices of claim {claim.ref}: {error}; the kubelet will try again"
            ) from error
        return replace(claim, pci_addresses=found)

    def allocate(self, node: NodeState, claim: Claim, secret: str) -> CpuGrant:
        grant = booking.allocate(node, claim, secret, self._requests.reader(), is_mapped=self._is_mapped())
        require_allowed(grant, CpuState.of(node).offer, self._quiet)
        return grant

    async def deliver(self, grant: CpuGrant, *, is_new: bool) -> None:
        """A claim gets all of its tuning or none: a refused one is unbooked, and so the host is restored."""
        if not (is_new and grant.is_tuned):
            return

        def shortfall(node: NodeState) -> str | None:
            verdict = verdict_on(grant, CpuState.of(node).tuned)
            return verdict.shortfall if verdict else None

        await self._store.until(lambda node: shortfall(node) is not None, _TUNING_SECONDS)
        if not await self._store.until(lambda node: shortfall(node) == "", _SETTLING_SECONDS):
            raise ClaimError(shortfall(self._store.state) or "the host has not left the CPUs in time")

    def accounts(self, node: NodeState) -> Sequence[Account]:
        """It reads a file for each pod, on the caller's thread."""
        return cpu_accounts(node, self._requests.reader(), is_mapped=self._is_mapped())

    def _is_mapped(self) -> bool:
        features = self._services.features or ServerFeatures()
        return self._wants_mapping and (
            features.node_allocatable_mappings or features.node_allocatable_resources
        )

    async def confirm(self, grant: CpuGrant, *, is_new: bool) -> None:
        if is_new:
            self._metrics.claim_cpus.observe(len(grant.cpus))
        # An update that hands out these CPUs could land after, and undo, the reply to a later hook.
        await self._store.until(lambda node: not any(update.cpus & grant.cpus for update in node.unanswered))

    def count_call(self, call: str, result: str, seconds: float) -> None:
        self._metrics.calls[call].labels(result).inc()
        if call == "prepare":
            self._metrics.prepare_seconds.observe(seconds)

    def observe(self, node: NodeState, starting: Tracked | None) -> Observed:
        if not self._is_enabled:
            return Observed()
        priorities = self._idle_pods.read() if starting is None and needs_look(CpuState.of(node)) else None
        members = list(node.containers.values())
        if starting is None:
            # A claim has one user on record, and may have more.
            pods = {*node.users.values(), *(t.container.sandbox for t in members if t.holds)}
        else:
            pods = {starting.container.sandbox}
            if not cpu_hold(starting).held:  # A claimant's CPUs must be clear of all the others.
                members = [starting]
        readings, effective = {}, {}
        is_judged = starting is None and bool(self.grants(node))
        for tracked in members:
            container = tracked.container
            name, whole_pod = container.cpuset_cgroup, container.is_sandboxed
            with_quota = sheds_quota(tracked) and not whole_pod
            if reading := self._cgroups.read_container(name, with_quota=with_quota, whole_pod=whole_pod):
                readings[container.id] = reading
            if is_judged and (cpus := self._cgroups.effective_cpus(name, whole_pod=whole_pod)) is not None:
                effective[container.id] = cpus
        quotas = {pod: quota for pod in pods if (quota := self._cgroups.read_pod(pod.cgroup_parent))}
        lost = self._written.take_lost(readings, node.containers)
        return Observed(readings, quotas, effective, priorities=priorities, lost=lost)

    def sources(self, node: NodeState) -> Iterable[Source] | None:
        if not self._is_enabled or needs_look(CpuState.of(node)):
            return None
        members = node.containers.values()
        holders = [tracked.container for tracked in members if tracked.holds]
        pods = {pod.cgroup_parent for pod in (*node.users.values(), *(one.sandbox for one in holders))}
        cpusets = {*pods, *(tracked.container.cpuset_cgroup for tracked in members)}
        return container_sources(self._kubepods, cpusets, {*pods, *(one.cgroups_path for one in holders)})

    def apply(self, observed: Observed, writes: Sequence[CgroupWrite]) -> Observed:
        failures: dict[str, Notice] = {}
        for write in writes:
            try:
                self._write(write)
            except OSError as error:
                # Under nsdelegate the kernel keeps us from our own container's cpuset. The runtime sets it.
                is_own = error.errno == errno.EPERM and isinstance(write, WriteCpuset)
                if error.errno in GONE or is_own:
                    continue
                if isinstance(write, SetIdle):  # It then borrows nothing, which harms no claim.
                    failures[write.pod_uid] = _priority_failure(write, error)
                else:
                    owner = write.sandbox if isinstance(write, SetPodQuota) else write.container
                    failures.setdefault(owner.id, _failure(write, error))
        log.debug("wrote cgroups", writes=len(writes), failed=len(failures))
        effective = dict(observed.effective)
        for moved in (write.container for write in writes if isinstance(write, WriteCpuset)):
            if effective.pop(moved.id, None) is not None and (
                (cpus := self._cgroups.effective_cpus(moved.cpuset_cgroup, whole_pod=moved.is_sandboxed))
                is not None
            ):
                effective[moved.id] = cpus
        if any(isinstance(write, SetIdle) for write in writes):
            observed = replace(observed, priorities=self._idle_pods.read())
        return replace(observed, effective=effective, failures=failures)

    def _write(self, write: CgroupWrite) -> None:
        match write:
            case WriteCpuset(container, cpus):
                self._cgroups.write_cpuset(container.cpuset_cgroup, cpus, whole_pod=container.is_sandboxed)
                self._written.note(container.id, cpus)
            case LiftQuota(container):
                self._cgroups.lift_quota(container.cgroups_path)
            case SetPodQuota(sandbox, lifted=True):
                self._cgroups.lift_pod_quota(sandbox.cgroup_parent)
            case SetPodQuota(sandbox):
                self._cgroups.restore_pod_quota(sandbox.cgroup_parent)
            case SetIdle():
                self._idle_pods.write(write)

    async def _watch_kubelet_policy(self) -> None:
        while True:
            await self._store.until(lambda node: node.in_sync)
            await asyncio.to_thread(require_no_static_policy, self._kubelet_root)
            await asyncio.sleep(self._clock.until_beat(_SLOW_CHECK_SECONDS))

    async def _report_unused(self) -> None:
        before: set[str] = set()
        reported: set[str] = set()
        while True:
            await self._store.until(lambda node: node.in_sync)
            # Two rounds running, so that a pod that is just starting is not reported; and only once.
            unused = unused_claims(self._store.state)
            due = unused.keys() & before
            for uid in due - reported:
                self._store.notify(unused[uid])
            before, reported = set(unused), due
            to_beat = self._clock.until_beat(_SLOW_CHECK_SECONDS)
            await asyncio.sleep(_SLOW_CHECK_SECONDS if unused else to_beat)


def require_no_static_policy(kubelet_root: Path) -> None:
    state_file = kubelet_root / "cpu_manager_state"
    try:
        state = json.loads(state_file.read_bytes())
    except (OSError, ValueError):
        return  # Not mounted, or the kubelet has yet to write it.
    if isinstance(state, dict) and state.get("policyName") == "static":
        raise StopError(
            "the kubelet runs the static CPU policy, which would overwrite every cpuset; drain the node, "
            f"set cpuManagerPolicy: none, delete {state_file} and restart the kubelet"
        )


def _priority_failure(write: SetIdle, error: OSError) -> Notice:
    message = (
        f"cannot set cpu.idle of the pod with UID {write.pod_uid}: {error.strerror}; the agent keeps trying, "
        "and lends that pod no CPUs meanwhile"
    )
    return Notice("CgroupWriteFailed", message)


def _failure(write: WriteCpuset | LiftQuota | SetPodQuota, error: OSError) -> Notice:
    if isinstance(write, SetPodQuota):
        what, pod = "the pod's CPU quota", write.sandbox
    else:
        setting = "cpuset" if isinstance(write, WriteCpuset) else "CPU quota"
        what, pod = f"the {setting} of container {write.container.name}", write.container.sandbox
    message = f"cannot set {what}: {error.strerror}; the agent keeps trying. Recreate the pod if this lasts"
    return Notice("CgroupWriteFailed", message, pod)
