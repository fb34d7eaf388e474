"""Memory's answers to the core's questions."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from pinfold.core.rules import Plan, Review, Rights, Rules
from pinfold.core.state import NodeState, Tracked
from pinfold.model.alignment import NumaRequest
from pinfold.model.books import Account
from pinfold.model.claim import Claim, PreparedDevice
from pinfold.model.container import Adjustment, Container, CpuResources, MemoryResources, Sandbox, Update
from pinfold.model.cpuset import NO_CPUS, CpuSet
from pinfold.model.device import Device, DeviceHealth
from pinfold.model.granted import Granted
from pinfold.model.health import device_health
from pinfold.model.notice import Notice
from pinfold.model.quantity import format_bytes
from pinfold.resources.memory.rules import near
from pinfold.resources.memory.rules.account import (
    memory_accounts,
    oversold_pages,
    require_room,
    with_uncovered,
)
from pinfold.resources.memory.rules.allocate import is_current
from pinfold.resources.memory.rules.confine import adjusted
from pinfold.resources.memory.rules.deliverable import deliverable_supplies
from pinfold.resources.memory.rules.delivery import PROOF_PREFIX, granted_memory, prepared_memory
from pinfold.resources.memory.rules.entitlement import memory_resized, memory_rights, memory_update
from pinfold.resources.memory.rules.grant import MemoryGrant
from pinfold.resources.memory.rules.limits import (
    Desired,
    LimitWrite,
    Observed,
    SetMems,
    limit_problems,
    plan_limits,
)
from pinfold.resources.memory.rules.state import MemoryState, memory_hold
from pinfold.resources.memory.rules.steering import first_mems
from pinfold.resources.memory.rules.wide import published_memory, wide_devices
from pinfold.slices.features import ServerFeatures


class Reading(NamedTuple):
    """The limits that were wanted when the cgroups were read, and what those hold."""

    desired: Desired
    observed: Observed


class MemoryRules(Rules[MemoryGrant, Reading | None, LimitWrite]):
    name = MemoryState.NAME
    noun = "memory"
    env_prefixes = (PROOF_PREFIX,)

    def inputs(self, node: NodeState) -> tuple[object, ...]:
        return *super().inputs(node), node.kubelet

    def devices(self, node: NodeState) -> Sequence[Device]:
        state = MemoryState.of(node)
        return published_memory(node.machine, state.supplies, state.config) if state.config.offered else ()

    def deliverable(self, node: NodeState, features: ServerFeatures) -> Sequence[Device]:
        state = MemoryState.of(node)
        if not state.config.offered:
            return ()
        return published_memory(node.machine, deliverable_supplies(node), state.config, state.grants.values())

    def is_ready(self, node: NodeState) -> bool:
        state = MemoryState.of(node)
        return not state.config.offered or (node.kubelet is not None and state.is_measured)

    def accounts(self, node: NodeState) -> Sequence[Account]:
        return list(memory_accounts(node)) if self.grants(node) or MemoryState.of(node).config.offered else ()

    def health(self, node: NodeState) -> Sequence[DeviceHealth]:
        state = MemoryState.of(node)
        places = {name: {supply.pool.node} for name, supply in state.supplies.items()}
        for name, members in wide_devices(node.machine, state.supplies, state.config).items():
            places[name] = {supply.pool.node for supply in members}
        return [
            device_health(node.name, name, [f for f in node.faults if any(map(f.concerns_memory, numbers))])
            for name, numbers in places.items()
        ]

    def allocate(self, node: NodeState, claim: Claim, secret: str) -> MemoryGrant:
        grant = near.placed_grant(node, claim, secret)
        require_room(node, grant)
        return grant

    def renew(self, node: NodeState, held: MemoryGrant, claim: Claim, secret: str) -> MemoryGrant | None:
        return held if is_current(held, claim) else None

    def prepared(self, grant: MemoryGrant) -> Sequence[PreparedDevice]:
        return prepared_memory(grant)

    def status(self, node: NodeState, grant: MemoryGrant) -> Granted:
        return granted_memory({device.name: device for device in self.devices(node)}, grant, node.faults)

    def summary(self, node: NodeState, grant: MemoryGrant) -> Mapping[str, object]:
        return {"shares": [f"{format_bytes(share.size)} of {share.pool}" for share in grant.shares]}

    def numa_requests(self, node: NodeState, claim: Claim) -> Mapping[str, NumaRequest]:
        return near.numa_requests(claim)

    def numa_nodes(self, node: NodeState, grant: MemoryGrant) -> Mapping[str, CpuSet]:
        return near.numa_nodes(node, grant)

    def numa_homes(self, node: NodeState) -> Mapping[int, int]:
        return node.machine.memory_homes

    def numa_trial(self, node: NodeState, claim: Claim) -> MemoryGrant | None:
        return near.numa_trial(node, claim)

    def numa_room(self, node: NodeState, claim: Claim, number: int) -> float:
        return near.numa_room(node, claim, number)

    def admit(
        self, node: NodeState, container: Container, users: Mapping[str, Sandbox], *, is_new: bool
    ) -> Rights:
        rights = memory_rights(MemoryState.of(node), container, users)
        if is_new and not rights.conflict and (conflict := oversold_pages(node, container, rights.hold)):
            return replace(rights, conflict=conflict)
        return rights

    def adjust(self, node: NodeState, tracked: Tracked) -> Adjustment | None:
        if (hold := memory_hold(tracked)) is None:
            mems = first_mems(node, tracked)
            return Adjustment(NO_CPUS, memory=MemoryResources(mems)) if mems else None
        own, charged = tracked.container.memory, MemoryState.of(node).hugetlb_is_memory
        return Adjustment(NO_CPUS, memory=adjusted(own, hold, hugetlb_is_memory=charged))

    def resized(self, node: NodeState, tracked: Tracked, container: Container, cpu: CpuResources) -> Tracked:
        return memory_resized(MemoryState.of(node), tracked, container.memory)

    def updates(self, node: NodeState, due: Sequence[Tracked]) -> Iterable[Update]:
        state = MemoryState.of(node)
        for tracked in due:
            id_ = tracked.container.id
            if tracked.holds and (hold := memory_hold(tracked)):
                yield Update(id_, NO_CPUS, memory=memory_update(state, tracked.container, hold))
            elif mems := state.steered.get(id_):
                yield Update(id_, NO_CPUS, memory=MemoryResources(mems))

    def checks_start(self, node: NodeState, starting: Tracked) -> bool:
        if starting.container.id in MemoryState.of(node).steered:
            return True
        return any(node.users.get(uid) == starting.container.sandbox for uid in self.grants(node))

    def plan(self, node: NodeState, observed: Reading | None) -> Plan[LimitWrite]:
        writes = plan_limits(*observed) if observed else ()
        moved = {write.target.cgroup for write in writes if isinstance(write, SetMems)}
        known = node.containers.items() if moved else ()
        return Plan(writes, [id_ for id_, tracked in known if tracked.container.cgroups_path in moved])

    def failures(self, observed: Reading | None) -> Sequence[Notice]:
        return limit_problems(*observed) if observed else ()

    def review(self, node: NodeState, began: NodeState, observed: Reading | None) -> Review:
        node = node.having(with_uncovered(node))
        by_pod: dict[str, str] = {}
        for notice in self.failures(observed):
            if isinstance(notice.about, Sandbox):
                by_pod.setdefault(notice.about.id, notice.message)
        if not by_pod:
            return Review(node)
        users = [(uid, pod) for uid, pod in began.users.items() if uid in self.grants(began)]
        for tracked in began.containers.values():
            if hold := memory_hold(tracked):
                users += ((uid, tracked.container.sandbox) for uid in hold.claim_uids)
        return Review(node, {uid: by_pod[pod.id] for uid, pod in users if pod.id in by_pod})
