"""The CPUs' part of the node's state, and where that puts each container. Other resources may read it."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import ClassVar, cast

from pinfold.core.state import NodeState, ResourceState, Tracked
from pinfold.model.container import Container
from pinfold.model.cpuset import NO_CPUS, CpuSet
from pinfold.model.device import CpuOffer
from pinfold.model.tuning import Tuned
from pinfold.resources.cpu.rules.confine import limit_covers, shared_pool
from pinfold.resources.cpu.rules.grant import CpuGrant


@dataclass(frozen=True, slots=True)
class Transit:
    """What a round has found on the CPUs that a moving claim holds beside its own."""

    cpus: CpuSet
    own: str  # Why one of the claim's containers may run there.
    others: str


@dataclass(frozen=True, slots=True)
class Lending:
    borrowers: frozenset[str] = frozenset()  # The UIDs of the pods that are known to have idle priority.
    refusal: str = ""
    is_undone: bool = False  # No pod has its priority from us.


@dataclass(frozen=True, kw_only=True)
class CpuState(ResourceState[CpuGrant]):
    NAME: ClassVar[str] = "cpu"

    offer: CpuOffer
    uncarved: CpuOffer | None = None  # What `offer` was before any carving.
    is_takeover_tried: bool = False
    absent: CpuSet = NO_CPUS  # Unplugged at the last look, or since the one before.
    # cgroup v1 strikes the CPU from every cpuset for good, and moves tasks out of an empty one.
    survives_unplugging: bool = True
    blind_rounds: int = 0  # Those in a row that found no running container's cgroup.
    unread: Collection[str] = frozenset()  # The claims with a container whose CPUs the last round missed.
    tuned: Mapping[str, Tuned] = field(default_factory=dict)  # By claim UID. Quiet CPUs keep it current.
    transits: Mapping[str, Transit] = field(default_factory=dict)  # By claim UID.
    resting: frozenset[str] = frozenset()  # The claims that have lately been moved.
    stuck: frozenset[str] = frozenset()  # Those whose moves keep failing.
    lending: Lending = Lending()

    @property
    def whole_offer(self) -> CpuOffer:
        return self.uncarved or self.offer

    @cached_property
    def has_adopted(self) -> bool:
        return any(grant.adopted for grant in self.grants.values())

    @cached_property
    def claimed(self) -> CpuSet:
        return CpuSet.union(grant.held for grant in self.grants.values())

    @cached_property
    def granted(self) -> CpuSet:
        """Without what claims hold only for a move, which is too brief to show in the offer or in a plan."""
        return CpuSet.union(one.held if uid in self.stuck else one.cpus for uid, one in self.grants.items())

    @cached_property
    def relocatable(self) -> frozenset[str]:
        return frozenset(uid for uid, one in self.grants.items() if any(s.relocation for s in one.shares))

    @cached_property
    def lending_cpus(self) -> CpuSet:
        return CpuSet.union(s.cpus for grant in self.grants.values() for s in grant.shares if s.lends_idle)

    def anonymous_uids(self) -> set[str]:
        return {uid for uid, grant in self.grants.items() if grant.anonymous}


@dataclass(frozen=True, slots=True)
class CpuHold:
    held: Mapping[str, CpuSet] = field(default_factory=dict)  # Proven CPUs, by claim UID.
    pooled: frozenset[str] = frozenset()  # The claims that give it the shared pool too.
    # Left where dra-driver-cpu put it, until the API server has said whose claim that is.
    provisional: bool = False

    @property
    def claim_uids(self) -> Collection[str]:
        return self.held

    @property
    def own(self) -> CpuSet:
        return CpuSet.union(self.held.values()) if self.held else NO_CPUS

    @property
    def in_pool(self) -> bool:
        return not self.held or bool(self.pooled)

    @property
    def confined_to(self) -> CpuSet:
        """Its own CPUs, if they are all it has. In the pool, only a quota limits what it uses."""
        return NO_CPUS if self.in_pool else self.own

    def sheds_quota(self, container: Container) -> bool:
        return (
            bool(self.held)
            and not self.provisional
            and container.resources.quota > 0
            and limit_covers(container.resources, self.confined_to)
        )


_NO_HOLD = CpuHold()


def cpu_hold(tracked: Tracked) -> CpuHold:
    return cast(CpuHold, tracked.holds.get(CpuState.NAME, _NO_HOLD))


def sheds_quota(tracked: Tracked) -> bool:
    return bool(tracked.holds) and cpu_hold(tracked).sheds_quota(tracked.container)


def lendable(node: NodeState) -> CpuSet:
    """The kernel would not spread a borrower's threads to isolated CPUs, nor take them back from there."""
    state, machine = CpuState.of(node), node.machine
    if not state.lending_cpus or state.lending.refusal or not node.sees_cgroups:
        return NO_CPUS
    return (
        (state.lending_cpus & machine.usable)
        - machine.isolated
        - node.unplugged
        - state.offer.carving.vacated
    )


class Confinement:
    """Where containers should run, in one state of the node."""

    def __init__(self, node: NodeState) -> None:
        state = CpuState.of(node)
        self.pool = shared_pool(node.machine, state.offer, state.claimed, node.unplugged)
        self._node = node
        self._lent = lendable(node)
        self._borrowers = state.lending.borrowers if self._lent else frozenset()
        # Under nsdelegate only the runtime can move the agent itself, so it keeps out of the way of moves.
        unoffered = (state.offer.shared | state.offer.reserved) & node.machine.usable
        sound = unoffered - state.claimed - node.unplugged - state.offer.carving.vacated
        self._for_agent = sound - state.offer.isolated if state.relocatable else NO_CPUS
        self.is_uniform = not (self._for_agent or self._borrowers)  # All without a hold get just the pool.

    def borrowed(self, tracked: Tracked) -> CpuSet:
        is_borrower = tracked.container.sandbox.uid in self._borrowers and not cpu_hold(tracked).held
        return self._lent if is_borrower else NO_CPUS

    def wanted(self, tracked: Tracked) -> CpuSet:
        if self.is_uniform and not tracked.holds:
            return self.pool
        if not (hold := cpu_hold(tracked)).held:
            if self._for_agent and tracked.container.is_agent(self._node.namespace):
                return self._for_agent
            return self.pool | self.borrowed(tracked) if self._borrowers else self.pool
        own = hold.own - self._node.unplugged - self._node.machine.barred
        return own | self.pool if hold.in_pool else own or self.pool
