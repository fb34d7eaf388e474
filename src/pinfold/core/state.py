"""All that the agent knows of its node."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import TYPE_CHECKING, Any, ClassVar, Generic, NamedTuple, Protocol, Self, TypeVar, cast

from pinfold.model.books import KubeletBooks
from pinfold.model.claim import Claim, ClaimRef
from pinfold.model.container import Container, Sandbox, Update
from pinfold.model.cpuset import NO_CPUS, CpuSet
from pinfold.model.health import Fault
from pinfold.model.machine import Machine
from pinfold.model.notice import Notice

if TYPE_CHECKING:
    from pinfold.core.rules import Rules


class Grant(Protocol):
    """What a prepared claim holds of one resource, from prepare to unprepare."""

    @property
    def claim(self) -> ClaimRef: ...

    @property
    def pod_uids(self) -> Sequence[str]:
        """The pods that it was prepared for."""


class Hold(Protocol):
    """What one container has proved of one resource's grants."""

    @property
    def claim_uids(self) -> Collection[str]: ...


GrantT = TypeVar("GrantT", bound=Grant)


@dataclass(frozen=True, kw_only=True)
class ResourceState(Generic[GrantT]):
    """A resource's part of the node's state. Its subclass adds what else its rules need to know."""

    NAME: ClassVar[str]

    grants: Mapping[str, GrantT] = field(default_factory=dict)  # By claim UID.

    @classmethod
    def of(cls, node: "NodeState") -> Self:
        return cast(Self, node.states[cls.NAME])


class Phase(Enum):
    STARTING = auto()
    RUNNING = auto()


@dataclass(frozen=True, slots=True)
class Tracked:
    container: Container
    phase: Phase
    holds: Mapping[str, Hold] = field(default_factory=dict)  # By resource.
    # The cpuset that the runtime surely has on record and will write again. Empty: its record is in doubt.
    told: CpuSet = NO_CPUS
    is_denied: bool = False  # It runs without a claim of its own, as when another pod has that.

    def telling(self, told: CpuSet) -> "Tracked":
        # Several times faster than `replace`, and done for every container in one reply.
        return Tracked(self.container, self.phase, self.holds, told, self.is_denied)

    @property
    def has_yet_to_start(self) -> bool:
        return self.phase is Phase.STARTING or self.container.is_unstarted

    @property
    def claim_uids(self) -> set[str]:
        return {uid for hold in self.holds.values() for uid in hold.claim_uids}


@dataclass(frozen=True)
class NodeState:
    name: str
    machine: Machine
    rules: tuple["Rules[Any, Any, Any]", ...] = ()  # Those of each resource that the agent serves.
    states: Mapping[str, ResourceState[Any]] = field(default_factory=dict)  # By resource.
    # By resource and UID, for each claim that has been checked: where the kernel disagrees, if anywhere.
    shortfalls: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    faults: tuple[Fault, ...] = ()
    unplugged: CpuSet = NO_CPUS  # They keep their place in `machine` and in grants, but nothing runs on them.
    sees_cgroups: bool = True
    namespace: str = ""  # Pinfold's own.
    kubelet: KubeletBooks | None = None  # None until they have been read.

    runtime_problem: str | None = "not connected to the container runtime yet"
    unanswered: Sequence[Update] = ()  # What the runtime has been sent outside a hook.
    containers: Mapping[str, Tracked] = field(default_factory=dict)  # By container id.
    # The pod that uses each claim, by claim UID. It keeps the claim between its containers.
    users: Mapping[str, Sandbox] = field(default_factory=dict)
    # Those that are known to run. The runtime lists stopped ones too, so at first only containers tell.
    sandboxes: frozenset[Sandbox] = frozenset()
    # Container ids, remembered until removal so that a late event cannot bring one back.
    stopped: frozenset[str] = frozenset()
    # Claims that this process granted and that no container has presented.
    never_used: frozenset[str] = frozenset()
    # By claim UID and resource: what the kubelet has yet to ask for, of claims that have their NUMA node.
    awaited: Mapping[tuple[str, str], Claim] = field(default_factory=dict)

    @property
    def in_sync(self) -> bool:
        """Whether the runtime is connected, and so `containers` is complete."""
        return self.runtime_problem is None

    def having(self, state: ResourceState[Any]) -> "NodeState":
        """The node with another state of one resource. If that is no news, the same node."""
        if self.states.get(state.NAME) == state:
            return self
        return replace(self, states={**self.states, state.NAME: state})

    def grants_of(self, uid: str) -> Iterator[Grant]:
        """What a claim holds, of each resource."""
        return (state.grants[uid] for state in self.states.values() if uid in state.grants)

    def absent_users(self) -> frozenset[Sandbox]:
        """Those whose end no hook may tell: their sandbox has stopped, or we connected without it."""
        return frozenset(self.users.values()) - self.sandboxes

    def empty_sandboxes(self) -> list[Sandbox]:
        filled = {tracked.container.sandbox.id for tracked in self.containers.values()}
        return sorted((pod for pod in self.sandboxes if pod.id not in filled), key=lambda pod: pod.id)


class Outcome(NamedTuple):
    """What a transition gives."""

    node: NodeState
    notices: Sequence[Notice] = ()
