"""The pure half of a resource: what the core asks it. `docs/development/architecture.md` has an example."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import ClassVar, Generic, TypeVar

from pinfold.core.state import GrantT, Hold, NodeState, Outcome, Tracked
from pinfold.model.alignment import NumaRequest
from pinfold.model.books import Account
from pinfold.model.claim import Claim, PreparedDevice
from pinfold.model.container import Adjustment, Container, CpuResources, Sandbox, Update
from pinfold.model.cpuset import NO_CPUS, CpuSet
from pinfold.model.device import Device, DeviceHealth
from pinfold.model.granted import Granted
from pinfold.model.health import Fault
from pinfold.model.notice import Notice
from pinfold.slices.features import ServerFeatures

ObservedT = TypeVar("ObservedT")
WriteT = TypeVar("WriteT")


@dataclass(frozen=True, slots=True)
class Rights:
    """What a container may have of one resource."""

    hold: Hold | None = None
    uses: Collection[str] = ()  # The claims that its pod becomes the user of.
    notices: Sequence[Notice] = ()
    conflict: str | None = None  # Why it cannot have what it claims.
    is_behind: bool = False  # It exists, and the runtime must be told of its hold.


NO_RIGHTS = Rights()


@dataclass(frozen=True, slots=True)
class Plan(Generic[WriteT]):
    writes: Sequence[WriteT] = ()
    # Container ids. The runtime would undo a direct write with its next update, unless it is told too.
    untold: Collection[str] = ()
    repairs: int = 0  # The containers that are not as the runtime was told.


@dataclass(frozen=True, slots=True)
class Review:
    """What one round of reconciling has shown."""

    node: NodeState  # With what the resource has learned.
    shortfalls: Mapping[str, str] = field(default_factory=dict)  # By claim UID: where the kernel disagrees.
    notices: Sequence[Notice] = ()  # Sent now.
    standing: Sequence[Notice] = ()  # All that hold now. Each is sent when it arises, and now and then.
    is_final: bool = True  # Otherwise the next round comes soon.


class Rules(ABC, Generic[GrantT, ObservedT, WriteT]):
    """Its types are its ledger record, a reading of the host, and a write to the host.

    Only the abstract methods are needed. The defaults suit a resource that has no use for the rest.
    """

    name: ClassVar[str]  # The `NAME` of its state.
    noun: ClassVar[str]  # As in "the claim's memory".
    driver: str | None = None  # None: nothing is published, and no claim is prepared.
    # Of the variables by which containers prove its grants.
    env_prefixes: ClassVar[tuple[str, ...]] = ()
    # For one that gives `outdated`: after its rounds the runtime is sent what is due, outside any hook.
    pushes_updates: ClassVar[bool] = False

    @property
    def follows_containers(self) -> bool:
        """Whether containers hold it. Then hooks wake its reconciler, and Ready needs runtime and cgroups."""
        return bool(self.env_prefixes)

    def grants(self, node: NodeState) -> Mapping[str, GrantT]:
        return node.states[self.name].grants

    def inputs(self, node: NodeState) -> tuple[object, ...]:
        """When one of them is replaced, its devices, its statuses and the host are brought up to date."""
        return node.states[self.name], node.machine, node.faults, node.sees_cgroups

    # Offering

    @abstractmethod
    def devices(self, node: NodeState) -> Sequence[Device]:
        """All that it might publish, before any patch."""

    def deliverable(self, node: NodeState, features: ServerFeatures) -> Sequence[Device]:
        """What of that can be delivered now."""
        return self.devices(node)

    def is_ready(self, node: NodeState) -> bool:
        """Whether its devices are known. Nothing is published before."""
        return True

    def health(self, node: NodeState) -> Sequence[DeviceHealth]:
        return [DeviceHealth(node.name, device.name) for device in self.devices(node)]

    def faults(self, node: NodeState) -> Sequence[Fault]:
        """Those that it sees now. The health monitor decides which count."""
        return ()

    def stranded(self, node: NodeState) -> CpuSet:
        """The faulty CPUs whose holders cannot go on, and are evicted whatever the health policy says."""
        return NO_CPUS

    def accounts(self, node: NodeState) -> Sequence[Account]:
        """For what pods can also request without a claim."""
        return ()

    # Claims

    @abstractmethod
    def allocate(self, node: NodeState, claim: Claim, secret: str) -> GrantT:
        """A new grant. `secret` is fresh randomness, for tokens. Raises ClaimError."""

    @abstractmethod
    def renew(self, node: NodeState, held: GrantT, claim: Claim, secret: str) -> GrantT | None:
        """The grant of a claim that is prepared again, or None if it has been allocated anew."""

    @abstractmethod
    def prepared(self, grant: GrantT) -> Sequence[PreparedDevice]:
        """The answer to the kubelet."""

    @abstractmethod
    def status(self, node: NodeState, grant: GrantT) -> Granted:
        """For the claim's status, and the device metadata in its containers."""

    def summary(self, node: NodeState, grant: GrantT) -> Mapping[str, object]:
        """For the log."""
        return {}

    def booked(self, before: NodeState, after: NodeState, grant: GrantT) -> Outcome:
        """What else follows from a grant."""
        return Outcome(after)

    def presented_as(self, grant: GrantT) -> Collection[str]:
        """The claims whose tokens a container presents to use this grant."""
        return (grant.claim.uid,)

    # Alignment with plugin devices. A resource that takes part heeds `Claim.near` in `allocate`.

    def numa_requests(self, node: NodeState, claim: Claim) -> Mapping[str, NumaRequest]:
        """By name. Raises ClaimError."""
        return {}

    def numa_nodes(self, node: NodeState, grant: GrantT) -> Mapping[str, CpuSet]:
        """By request, where the grant lies."""
        return {}

    def numa_homes(self, node: NodeState) -> Mapping[int, int]:
        """For each NUMA node that has none of the resource, the one that serves it."""
        return {}

    def numa_trial(self, node: NodeState, claim: Claim) -> GrantT | None:
        """What it would be granted, if anything. It is never delivered."""
        return None

    def numa_room(self, node: NodeState, claim: Claim, number: int) -> float:
        """The part of a NUMA node that a claim aimed there leaves free. Negative: it does not fit."""
        return 1.0

    # Containers

    def resume(self, node: NodeState, running: Sequence[Container]) -> tuple[NodeState, dict[str, Sandbox]]:
        """On connecting to the runtime. Also gives, by claim UID, the pods that evidently use a grant."""
        return node, {}

    def admit(
        self, node: NodeState, container: Container, users: Mapping[str, Sandbox], *, is_new: bool
    ) -> Rights:
        """A conflict refuses a new container. One that exists runs on without the claim."""
        return NO_RIGHTS

    def adjust(self, node: NodeState, tracked: Tracked) -> Adjustment | None:
        """What the reply to a container's creation sets."""
        return None

    def resized(self, node: NodeState, tracked: Tracked, container: Container, cpu: CpuResources) -> Tracked:
        return tracked

    def outdated(self, node: NodeState, among: Collection[Tracked]) -> Collection[str]:
        """The ids of those containers that the runtime was told something else of than is wanted now."""
        return ()

    def updates(self, node: NodeState, due: Sequence[Tracked]) -> Iterable[Update]:
        """What to tell the runtime of containers that exist."""
        return ()

    # The host

    def checks_start(self, node: NodeState, starting: Tracked) -> bool:
        """Whether the container's first instruction waits for a round that is about it."""
        return False

    @abstractmethod
    def plan(self, node: NodeState, observed: ObservedT) -> Plan[WriteT]:
        """The writes that bring the host to the wanted state."""

    @abstractmethod
    def review(self, node: NodeState, began: NodeState, observed: ObservedT) -> Review:
        """`observed` is the host after the writes of a round, and `began` the state at the round's start."""

    def failures(self, observed: ObservedT) -> Sequence[Notice]:
        """The writes that failed. They are sent after every round, also one that is about a start."""
        return ()
