"""A resource: a part of the machine that a claim can hold. Its rules, and its ways to the host."""

from abc import abstractmethod
from collections.abc import Callable, Collection, Coroutine, Iterable, Mapping, Sequence
from typing import Any, ClassVar, Protocol, TypeVar

from pinfold.core.rules import ObservedT, Rules, WriteT
from pinfold.core.state import Grant, GrantT, NodeState, Tracked
from pinfold.model.claim import Claim, ClaimRef
from pinfold.model.container import Container
from pinfold.model.cpuset import CpuSet
from pinfold.model.device import Carving, Device, HeldCpus
from pinfold.model.sources import Source
from pinfold.slices.features import ServerFeatures

Loop = Callable[[], Coroutine[None, None, None]]
Check = Callable[[], str | None]  # Gives the problem, if there is one.

_Stored = TypeVar("_Stored", bound=Grant, contravariant=True)
_Result = TypeVar("_Result")


class Records(Protocol[_Stored]):
    """Where grants outlive the agent. Both calls block, and raise OSError."""

    def store(self, grant: _Stored) -> None: ...

    def erase(self, claim: ClaimRef) -> None:
        """Also succeeds for a claim that is not stored."""


class Carver(Protocol):
    """For a resource whose devices patches can cut into pieces."""

    @property
    def saved(self) -> Carving:
        """The last carving that the patches were known to ask for."""

    async def carve(self, carving: Carving, *, is_complete: bool) -> None:
        """Until the patches are known, a carving is not complete, and only adds to the saved one."""

    def pieces(self, node: NodeState) -> Sequence[Device]:
        """The resource's devices, as they are cut."""

    def deliverable(
        self, node: NodeState, features: ServerFeatures, usable: Collection[str]
    ) -> Sequence[Device]:
        """Of the pieces with these names, which are all that the scheduler can see."""

    def held(self, node: NodeState) -> Sequence[HeldCpus]: ...

    def leaving(self, node: NodeState, cpus: CpuSet) -> Collection[str]:
        """The UIDs of the claims that a drain of these CPUs moves, and so need not evict."""


class Services(Protocol):
    """What the agent runs for one resource. None of it can be used until that has been made."""

    @property
    def features(self) -> ServerFeatures | None:
        """None until the API server has been asked."""

    @property
    def is_published(self) -> bool:
        """Whether the API server is known to show what is offered now."""

    @property
    def is_reconciled(self) -> bool:
        """Whether a round has ended, with no change since its start."""

    def reconcile_soon(self) -> None: ...

    def reconcile_shortly(self) -> None:
        """After a moment, so that a burst of hooks costs one round and waits behind none."""

    async def reconcile(self) -> None:
        """Returns after a round that starts after this call."""

    async def in_thread(self, call: Callable[[], _Result]) -> _Result:
        """On the thread of `observe` and `apply`."""

    async def book(self, claim: Claim, *, only_if: Callable[[], Coroutine[None, None, bool]]) -> bool:
        """As a prepare call would, and never beside one for the same claim. Raises ClaimError."""

    async def amend(self, uid: str, change: Callable[[Any], Any], *, gives_up: bool = False) -> None:
        """Change a grant that is held, and its files. Raises ClaimError.

        As ever, what it gains is booked before it is stored, and what it `gives_up` is free only afterwards.
        """

    async def release_idle(self, uid: str, *, only_if: Callable[[], bool]) -> bool:
        """End a grant that no container runs on. Raises ClaimError."""


class Resource(Rules[GrantT, ObservedT, WriteT]):
    """It puts its state, with the grants that it recovers, into the store when it is made."""

    records: Records[GrantT]
    carver: Carver | None = None

    is_vital: ClassVar[bool] = False  # The agent ends if it cannot serve this driver to the kubelet.
    # Whether a new grant stays booked when its files can be neither written nor erased.
    is_held_by_leftovers: ClassVar[bool] = False
    # The seconds between rounds after a change. The last one repeats.
    pauses: ClassVar[tuple[float, ...]] = (0.2, 0.5, 1.0, 2.0, 5.0, 10.0)

    @abstractmethod
    def observe(self, node: NodeState, starting: Tracked | None) -> ObservedT:
        """Reads the host, on the resource's thread. With `starting`, only what matters to that container."""

    @abstractmethod
    def apply(self, observed: ObservedT, writes: Sequence[WriteT]) -> ObservedT:
        """Makes the writes in order and reads back, on the same thread. There is at least one."""

    def sources(self, node: NodeState) -> Iterable[Source] | None:
        """All that `observe` reads, if each change of it raises an event. Idle rounds are then left out."""
        return None

    def loops(self) -> Mapping[str, Loop]:
        """Its further work, by name. A loop that fails is run again."""
        return {}

    def checks(self) -> Sequence[tuple[str, Check]]:
        """For /readyz. Checks of one name give the first of their problems."""
        return ()

    def measure(self, container: Container) -> Container:
        """Adds what the runtime does not tell. It runs in hooks, so it may only read a file or two."""
        return container

    async def before_start(self, container: Container) -> None:
        """The container's program waits for this. It takes a second at most."""

    async def complete(self, claim: Claim) -> Claim:
        """Before `allocate`: finds out, or brings about, what else that needs. Raises ClaimError."""
        return claim

    async def deliver(self, grant: GrantT, *, is_new: bool) -> None:
        """Between booking and storing: puts the grant in force. A ClaimError unbooks a new one."""

    async def confirm(self, grant: GrantT, *, is_new: bool) -> None:
        """After storing: the kubelet gets its answer when this returns."""

    def count_call(self, call: str, result: str, seconds: float) -> None:
        """For metrics of its own: the kubelet's `prepare` or `unprepare` ended in `success` or `error`."""
