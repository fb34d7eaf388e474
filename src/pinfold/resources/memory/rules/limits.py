"""The NUMA nodes, memory and hugepage limits that containers, pods and the cgroups above them must have."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from pinfold.model.container import Container, Sandbox
from pinfold.model.cpuset import NO_CPUS, CpuSet
from pinfold.model.notice import Notice
from pinfold.model.quantity import format_bytes
from pinfold.resources.memory.rules.confine import container_hugetlb, pod_hugetlb

# The kubelet writes this for no hugepage limit, and the kernel shows a little more, or "max".
UNLIMITED = 1 << 62


class Setting(StrEnum):
    MEMS = "the NUMA nodes"
    MEMORY = "the memory limit"
    HUGEPAGES = "the hugepage limit"


class Target(NamedTuple):
    """One setting of one cgroup."""

    setting: Setting
    cgroup: str
    page_size: int = 0


def hugepage_limit(cgroup: str, page_size: int) -> Target:
    return Target(Setting.HUGEPAGES, cgroup, page_size)


@dataclass(frozen=True, slots=True)
class Claimant:
    container: Container
    is_running: bool
    mems: CpuSet
    claimed: int  # The memory limit that its claims amount to. Zero: it claims only hugepages.
    may_lower: bool
    home: CpuSet = NO_CPUS  # The NUMA nodes that it claims, if it has spilled beyond them.

    @property
    def has_strayed(self) -> bool:
        """Whether it once had other NUMA nodes."""
        return not self.home and self.container.memory.mems != self.mems

    @property
    def may_fall_to_claim(self) -> bool:
        """It does if its limit is only the pod's."""
        return self.may_lower and 0 < self.claimed < self.container.memory.limit


@dataclass(frozen=True, slots=True)
class PodMember:
    container: Container
    is_running: bool
    held: int  # Bytes of the page size in question.


@dataclass(frozen=True, slots=True)
class PodHugepages:
    sandbox: Sandbox
    page_size: int
    claimed: int
    additive: bool
    members: tuple[PodMember, ...]

    @property
    def target(self) -> Target:
        return hugepage_limit(self.sandbox.cgroup_parent, self.page_size)


@dataclass(frozen=True, slots=True)
class Desired:
    claimants: tuple[Claimant, ...] = ()
    pods: tuple[PodHugepages, ...] = ()
    pod_cgroups: frozenset[str] = frozenset()  # Of all pods: an earlier agent may have raised their limits.
    steered: tuple[tuple[Container, CpuSet], ...] = ()  # Containers without a claim, and their NUMA nodes.


@dataclass(frozen=True, slots=True)
class MemoryReading:
    limit: int | None
    is_the_pods: bool = False  # The limit in the container's spec. Read only if it may fall to the claim.
    used: int = 0  # What the kernel cannot reclaim. Read only if the limit is to fall.


@dataclass(frozen=True, slots=True)
class HugetlbReading:
    on_touch: int
    on_reserve: int  # Before Linux 5.7 there is none, and this repeats the other.


@dataclass(frozen=True, slots=True)
class Failure:
    reason: str
    missing_file: str = ""  # Set if the cgroup is there, and lacks this.


@dataclass(slots=True)
class Observed:
    """What is gone or cannot be read has no entry. Names are those of cgroups."""

    has_mems: dict[str, bool] = field(default_factory=dict)  # With its pages there, or on their way.
    effective_mems: dict[str, CpuSet] = field(default_factory=dict)
    memory: dict[str, MemoryReading] = field(default_factory=dict)
    hugetlb: dict[Target, HugetlbReading] = field(default_factory=dict)
    native: dict[Target, int] = field(default_factory=dict)  # Without us. For pods and the cgroups above.
    # Each limit above a pod with hugepages, with those pods. One that is still raised for no pod has none.
    above: dict[Target, list[PodHugepages]] = field(default_factory=dict)
    failures: dict[Target, Failure] = field(default_factory=dict)  # Of reads and writes.


@dataclass(frozen=True, slots=True)
class SetMems:
    target: Target
    mems: CpuSet
    has_strayed: bool


@dataclass(frozen=True, slots=True)
class SetMemoryLimit:
    """Void if the limit has changed since, or if it would now kill the container."""

    target: Target
    limit: int
    was: int | None


@dataclass(frozen=True, slots=True)
class SetHugepageLimit:
    target: Target
    limit: int


@dataclass(frozen=True, slots=True)
class RaiseHugepageLimit:
    """Keeps the native limit on record. It also brings a limit back to that."""

    target: Target
    limit: int


LimitWrite = SetMems | SetMemoryLimit | SetHugepageLimit | RaiseHugepageLimit


def plan_limits(desired: Desired, observed: Observed) -> Sequence[LimitWrite]:
    """In the order in which to write. Empty if nothing is to be done."""
    writes = [write for claimant in desired.claimants for write in _claimant_writes(claimant, observed)]
    raised: dict[Target, int] = {}
    # Containers first, so that none gains by its pod's higher limit.
    for pod in desired.pods:
        if (native := observed.native.get(pod.target)) is not None:
            raised[pod.target], of_members = _pod_limits(pod, native)
            writes += [
                SetHugepageLimit(target, limit)
                for target, limit in of_members.items()
                if target in observed.hugetlb and not _is_at(observed.hugetlb[target], limit)
            ]
    # The kubelet limits all pods together to the hugepages that it saw when it started.
    for target, pods in observed.above.items():
        if target in observed.native:
            raised[target] = min(observed.native[target] + sum(pod.claimed for pod in pods), UNLIMITED)
    for target, limit in raised.items():
        now = observed.hugetlb[target]
        # Where the native limit stands, that on reservations is not ours to set.
        if not (_is_at(now, limit) or now.on_touch == observed.native[target] == limit):
            writes.append(RaiseHugepageLimit(target, limit))
    # Last, and the widest first: a write that moves pages lasts until they have moved.
    return writes + [
        SetMems(Target(Setting.MEMS, container.cgroups_path), mems, has_strayed=False)
        for container, mems in sorted(desired.steered, key=lambda pair: -len(pair[1]))
        if not observed.has_mems.get(container.cgroups_path, True)
    ]


def limit_due(claimant: Claimant, now: MemoryReading) -> int | None:
    """The memory limit that it should be given, if any."""
    own, claimed = claimant.container.memory.limit, claimant.claimed
    wanted = claimed if claimant.may_fall_to_claim and now.is_the_pods else own or claimed
    # A limit of its own is the kubelet's to change. But the runtime's update misses the cgroup of a
    # container that was in mid-start as we connected.
    if now.limit == wanted or (now.limit is not None and wanted != claimed):
        return None
    return wanted


def is_lower(limit: int, than: int | None) -> bool:
    """A first limit does not count."""
    return than is not None and limit < than


def _would_kill(limit: int, now: MemoryReading) -> bool:
    return is_lower(limit, now.limit) and now.used > limit


def _claimant_writes(claimant: Claimant, observed: Observed) -> Iterator[LimitWrite]:
    name = claimant.container.cgroups_path
    if not observed.has_mems.get(name, True):
        yield SetMems(Target(Setting.MEMS, name), claimant.mems, claimant.has_strayed)
    now = observed.memory.get(name)
    if now and (limit := limit_due(claimant, now)) and not _would_kill(limit, now):
        yield SetMemoryLimit(Target(Setting.MEMORY, name), limit, now.limit)


def _pod_limits(pod: PodHugepages, native: int) -> tuple[int, Mapping[Target, int]]:
    """The pod's, and its containers'."""
    size = pod.page_size
    # A kubelet that knew no such page size, or set no limit, leaves the pod nothing of its own.
    own = 0 if native >= UNLIMITED else native
    apart = sum(member.container.memory.hugepages.get(size, 0) for member in pod.members if not member.held)
    limit = pod_hugetlb(own, pod.claimed, apart=apart, additive=pod.additive)
    return limit, {
        hugepage_limit(member.container.cgroups_path, size): container_hugetlb(
            member.container.memory.hugepages.get(size),
            member.held,
            native=own,
            claimed=pod.claimed,
            limit=limit,
        )
        for member in pod.members
    }


def _is_at(now: HugetlbReading, limit: int) -> bool:
    return now.on_touch == now.on_reserve == min(limit, UNLIMITED)


def limit_problems(desired: Desired, observed: Observed) -> list[Notice]:
    """All that is still wrong once the plan has been applied."""
    notices = [notice for claimant in desired.claimants for notice in _claimant_problems(claimant, observed)]
    for pod in desired.pods:
        for member in pod.members:
            target = hugepage_limit(member.container.cgroups_path, pod.page_size)
            notices += _failed_on(member, target, observed)
        notices += _failed("the pod's hugepage limit", observed.failures.get(pod.target), [pod.sandbox])
    for target, pods in observed.above.items():
        what = f"{target.setting} of cgroup {target.cgroup}"
        notices += _failed(what, observed.failures.get(target), [pod.sandbox for pod in pods])
    for container, _ in desired.steered:
        failure = observed.failures.get(Target(Setting.MEMS, container.cgroups_path))
        notices += _failed(f"{Setting.MEMS} of container {container.name}", failure, [container.sandbox])
    return notices


def _claimant_problems(claimant: Claimant, observed: Observed) -> Iterator[Notice]:
    container = claimant.container
    name = container.cgroups_path
    if (target := Target(Setting.MEMS, name)) in observed.failures:
        yield from _failed_on(claimant, target, observed)
    elif claimant.home:
        message = (
            f"container {container.name} may take memory from NUMA nodes {claimant.mems}, and claims "
            f"{claimant.home}: others leave too little there, or could take its hugepages. It returns when "
            "they have left; recreate the pod to have it placed again"
        )
        yield Notice("MemorySpilled", message, container.sandbox)
    elif (effective := observed.effective_mems.get(name, claimant.mems)) != claimant.mems:
        message = (
            f"container {container.name} gets its memory from NUMA nodes {effective}, and claims "
            f"{claimant.mems}: a cgroup above it lacks those; add them to its cpuset.mems, or recreate "
            "the pod"
        )
        yield Notice("MemoryNotAsClaimed", message, container.sandbox)
    now = observed.memory.get(name)
    if (target := Target(Setting.MEMORY, name)) in observed.failures:
        yield from _failed_on(claimant, target, observed)
    elif now and (limit := limit_due(claimant, now)) and _would_kill(limit, now):
        message = (
            f"container {container.name} uses more than the {format_bytes(claimant.claimed)} of memory that "
            "it claims, and that limit would kill it; recreate the pod with a larger claim"
        )
        yield Notice("MemoryNotAsClaimed", message, container.sandbox)


def _failed_on(owner: Claimant | PodMember, target: Target, observed: Observed) -> list[Notice]:
    container, failure = owner.container, observed.failures.get(target)
    what = f"{target.setting} of container {container.name}"
    # A cgroup that is being made gets its controllers a moment later.
    if failure and failure.missing_file and owner.is_running:
        message = (
            f"cannot set {what}: its cgroup has no {failure.missing_file}; enable that controller in the "
            "cgroups above it"
        )
        return [Notice("CgroupWriteFailed", message, container.sandbox)]
    return _failed(what, failure, [container.sandbox])


def _failed(what: str, failure: Failure | None, pods: Sequence[Sandbox | None]) -> list[Notice]:
    """A failure concerns these pods, or else the node."""
    if failure is None or failure.missing_file:
        return []
    message = f"cannot set {what}: {failure.reason}; the agent keeps trying"
    return [Notice("CgroupWriteFailed", message, pod) for pod in pods or [None]]
