"""Memory and hugepages as a resource: NUMA nodes and limits in the cgroups, and the kernel's pools."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import structlog

from pinfold.config.programs import AgentConfig
from pinfold.core.claims import recovered
from pinfold.core.resource import Check, Loop, Resource, Services
from pinfold.core.rules import Review
from pinfold.core.state import NodeState, Tracked
from pinfold.daemon.store import Store
from pinfold.environment import Environment
from pinfold.host.cgroupfs import CGROUP_DIRECTORY, can_write_cpusets
from pinfold.host.grant_files import GrantFiles
from pinfold.kubelet.plugin import is_driver_running
from pinfold.model.claim import Claim
from pinfold.model.container import Container
from pinfold.model.device import MEMORY_DRIVER
from pinfold.model.layout import CDI_DIRECTORY, LEDGER_FOLDER
from pinfold.model.notice import Notice
from pinfold.model.sources import Source
from pinfold.resources.memory.binding import Binder
from pinfold.resources.memory.cgroups import MemoryCgroups
from pinfold.resources.memory.growth import Growth
from pinfold.resources.memory.hugepages import HugepagePools
from pinfold.resources.memory.hugetlb import Hugetlb
from pinfold.resources.memory.limits import MemoryLimits
from pinfold.resources.memory.metrics import MemoryMetrics
from pinfold.resources.memory.reader import MemoryReader
from pinfold.resources.memory.records import MemoryFormat
from pinfold.resources.memory.rules.account import native_page_sizes
from pinfold.resources.memory.rules.allocate import pages_of, pages_to_grow
from pinfold.resources.memory.rules.answers import MemoryRules, Reading
from pinfold.resources.memory.rules.desired import desired_limits
from pinfold.resources.memory.rules.free_pages import Promise
from pinfold.resources.memory.rules.grant import MemoryGrant
from pinfold.resources.memory.rules.limits import LimitWrite
from pinfold.resources.memory.rules.state import MemoryState, promises
from pinfold.resources.memory.steering import STEERING_FILE, Steering
from pinfold.resources.memory.supply import MemorySupply
from pinfold.resources.memory.uncovered import UncoveredRecord

log = structlog.get_logger()

_STATIC_POLICY = (
    "the kubelet runs the static memory policy, which books the same memory, so Pinfold offers none; drain "
    "the node, set memoryManagerPolicy: None, delete the kubelet's memory_manager_state and restart the "
    "kubelet and the agent"
)


class MemoryResource(MemoryRules, Resource[MemoryGrant, Reading | None, LimitWrite]):
    """Without a driver it still keeps, and in the end gives back, the limits that an earlier agent set."""

    def __init__(
        self,
        config: AgentConfig,
        env: Environment,
        store: Store[NodeState],
        services: Services,
        *,
        metrics: MemoryMetrics,
    ) -> None:
        self._store = store
        self._services = services
        cgroup_root, cdi_directory = config.host_path(CGROUP_DIRECTORY), config.host_path(CDI_DIRECTORY)
        self._is_enabled = can_write_cpusets(cgroup_root)
        hugetlb = Hugetlb(cgroup_root, env.files)
        reader = MemoryReader(config.host_root, store.state.machine, config.sysfs_overlay)
        numa_nodes = reader.nodes()
        page_sizes = {size for numa_node in numa_nodes for size in numa_node.hugepages}
        cgroups = MemoryCgroups(cgroup_root, env.files)
        self._limits = MemoryLimits(cgroups, hugetlb, page_sizes)

        records = self.records = GrantFiles(cdi_directory, env.boot_id, MemoryFormat(), env.files)
        pools = HugepagePools(config.host_root, reader, cdi_directory / LEDGER_FOLDER, env.boot_id, env.files)
        grants, problems = records.recover()
        kubelet_root = config.host_path(config.kubelet_root)
        is_barred = config.memory.offered and _has_static_policy(kubelet_root)
        is_wanted = config.memory.offered and not is_barred
        memory = replace(config.memory, offered=is_wanted and not config.retire)
        state = MemoryState(config=memory, hugetlb_is_memory=env.hugetlb_is_memory)
        store.commit(*recovered(store.state, state, grants, filter(None, (*problems, pools.recover()))))

        self._loops: dict[str, Loop] = {}
        self._checks: list[tuple[str, Check]] = []
        has_grown = bool(pools.grown())
        has_steered = not is_barred and (cdi_directory / LEDGER_FOLDER / STEERING_FILE).exists()
        if is_barred:
            store.notify(Notice("FeatureOff", _STATIC_POLICY))
        # Switched off, it still serves what it has granted: those pods could not end otherwise.
        if not (grants or has_grown or has_steered or (is_wanted and numa_nodes)):
            log.info("memory and hugepages are not offered: they are off, or sysfs shows no memory")
            self._offer_nothing()
            return
        if is_driver_running(MEMORY_DRIVER, kubelet_root, env.sockets.is_served):
            message = (
                "another dra.memory driver serves this node, so Pinfold offers no memory; remove one of them"
            )
            store.notify(Notice("FeatureOff", message))
            self._offer_nothing()
            return
        self.driver = MEMORY_DRIVER
        self._supply = MemorySupply(env, store, pools, hugetlb)
        self._growth = Growth(self._supply, metrics)
        self._loops["supply"] = self._supply.run
        uncovered = UncoveredRecord(store, cdi_directory / LEDGER_FOLDER, env.boot_id, env.files)
        uncovered.recover()
        self._loops["uncovered"] = uncovered.run
        if not is_barred:
            self._loops["steering"] = Steering(env, store, reader, cgroups, cdi_directory / LEDGER_FOLDER).run
            if config.retire:
                self._checks.append(("retirement", self._left_to_release))
        if memory.on_demand or has_grown:
            binder = Binder(
                store, env.client, self._supply, self._growth, services, watches=bool(memory.on_demand)
            )
            self._loops["hugepages"] = binder.run
            self._checks.append(("hugepages", lambda: binder.problem))

    def _offer_nothing(self) -> None:
        node = self._store.state
        state = MemoryState.of(node)
        self._store.commit(node.having(replace(state, config=replace(state.config, offered=False))))

    def _left_to_release(self) -> str | None:
        state = MemoryState.of(self._store.state)
        is_held = any(mems != state.everywhere for mems in state.steered.values())
        if is_held or (state.steered and not self._services.is_reconciled):
            return "some containers are still kept from a NUMA node"
        return None

    def loops(self) -> Mapping[str, Loop]:
        return self._loops

    def checks(self) -> Sequence[tuple[str, Check]]:
        return self._checks

    def measure(self, container: Container) -> Container:
        if sizes := native_page_sizes(self._store.state):
            container = self._limits.with_native_pages(container, sizes)
        return self._limits.measured(container) if container.env else container

    def review(self, node: NodeState, began: NodeState, observed: Reading | None) -> Review:
        state, features = MemoryState.of(node), self._services.features
        is_kept = not features or features.node_allocatable_mappings or features.node_allocatable_resources
        is_mapped = state.config.node_allocatable and is_kept
        return super().review(node.having(replace(state, is_mapped=is_mapped)), began, observed)

    def observe(self, node: NodeState, starting: Tracked | None) -> Reading | None:
        if not (self._is_enabled and node.in_sync):
            return None
        desired = desired_limits(node)
        return Reading(desired, self._limits.observe(desired))

    def sources(self, node: NodeState) -> Iterable[Source] | None:
        """What can be set depends on how much memory is in use, which has no event."""
        state = MemoryState.of(node)
        return None if state.grants or state.steered or self._limits.has_raised else ()

    def apply(self, observed: Reading | None, writes: Sequence[LimitWrite]) -> Reading | None:
        assert observed
        return Reading(observed.desired, self._limits.apply(observed.desired, writes))

    async def complete(self, claim: Claim) -> Claim:
        node, features = self._store.state, self._services.features
        state = MemoryState.of(node)
        is_additive = bool(state.config.node_allocatable and features and features.maps_without_limits)
        self._store.commit(node.having(replace(state, is_additive=is_additive)))
        return claim

    async def deliver(self, grant: MemoryGrant, *, is_new: bool) -> None:
        if not is_new:
            return
        # Only those booked earlier count, or two claims that come together would refuse each other.
        earlier = self.grants(self._store.state).keys() - {grant.claim.uid}
        # As a rule the pages are there. A reboot empties the pools of pods that are bound already.
        if to_grow := pages_to_grow(grant.shares):
            await self._growth.provide(grant.claim.uid, to_grow, insist=True)
        others = [promise for promise in promises(self._store.state) if promise.claim.uid in earlier]
        await self._supply.require_free(
            Promise(grant.claim, pages_of(grant.shares), on_demand=to_grow), others
        )


def _has_static_policy(kubelet_root: Path) -> bool:
    try:
        state = json.loads((kubelet_root / "memory_manager_state").read_bytes())
    except (OSError, ValueError):
        return False  # Not mounted, or the kubelet has yet to write it.
    return isinstance(state, dict) and state.get("policyName") == "Static"
