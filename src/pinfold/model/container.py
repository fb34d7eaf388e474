"""Pods and containers as the runtime reports them, and the changes that we ask of it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from pinfold.model.cpuset import NO_CPUS, CpuSet
from pinfold.model.sandboxed import is_sandboxed

DEFAULT_PERIOD = 100_000
POD_LABEL = "rcgroup"  # Names the resctrl group of a pod.
PLACEHOLDER_LABEL = "pinfold.dev/placeholder"  # On a pod that only keeps the scheduler from selling.


@dataclass(frozen=True, slots=True)
class Sandbox:
    """One sandbox of a pod. A pod whose sandbox dies gets another, under the same `uid`."""

    id: str
    uid: str
    namespace: str
    name: str
    cgroup_parent: str = ""
    rc_group: str = field(default="", compare=False)  # The label as it was when the sandbox was made.
    memory_overhead: int = field(default=0, compare=False)  # Its RuntimeClass's, in bytes.
    memory_limit: int = field(default=0, compare=False)  # Of the whole pod, when it was made.
    cpu_request: int = field(default=0, compare=False)  # In millicores, with its overhead, when it was made.
    # It has a placeholder's label. So may any pod: see `is_placeholder`.
    is_labelled: bool = field(default=False, compare=False)
    app: str = field(default="", compare=False)  # Its label app.kubernetes.io/name.
    handler: str = field(default="", compare=False)  # Its RuntimeClass's. Empty: the default runtime.
    pid: int = field(default=0, compare=False)  # Of its pause container, on the host. Zero: it has none.

    def is_placeholder(self, own_namespace: str) -> bool:
        return self.is_labelled and self.namespace == own_namespace


@dataclass(frozen=True, slots=True)
class CpuResources:
    cpus: CpuSet = NO_CPUS  # Empty: not set.
    quota: int = 0  # Microseconds per period. Zero: not set. Negative: no limit.
    period: int = DEFAULT_PERIOD
    request: int = field(default=0, compare=False)  # In millicores.


@dataclass(frozen=True, slots=True)
class MemoryResources:
    mems: CpuSet = NO_CPUS  # NUMA nodes. Empty: not set.
    limit: int = 0  # In bytes. Zero: not set.
    # Limits in bytes, by page size. Empty: not set, as where the runtime leaves the hugetlb controller alone.
    hugepages: Mapping[int, int] = field(default_factory=dict)
    # The limit is the pod's, which the kubelet hands down to a container that has none of its own.
    inherited: bool = False
    raised: bool = False  # By a resize, from a limit within its claim.
    used: int = 0  # What the kernel cannot reclaim, in bytes. Measured only under an inherited limit.


NO_MEMORY = MemoryResources()


@dataclass(frozen=True, slots=True)
class Container:
    id: str
    name: str
    sandbox: Sandbox
    cgroups_path: str = ""
    resources: CpuResources = field(default_factory=CpuResources)
    # Only the variables that concern claims: the rest may be large, or secret.
    env: Mapping[str, str] = field(default_factory=dict)
    memory: MemoryResources = NO_MEMORY
    pid: int = field(default=0, compare=False)  # Of its first process, on the host. Zero: none yet.
    oom_score_adj: int = field(default=0, compare=False)  # The kubelet makes it of the memory request.
    # The hugepages that its whole pod requests: bytes, by page size.
    native_pages: Mapping[int, int] = field(default_factory=dict, compare=False)
    # The resources whose seal keeps it from starting.
    seals: frozenset[str] = field(default=frozenset(), compare=False)
    is_unstarted: bool = field(default=False, compare=False)  # By the runtime's list at Synchronize.

    @property
    def is_sandboxed(self) -> bool:
        return is_sandboxed(self.sandbox.handler, self.sandbox.pid, self.pid)

    @property
    def cpuset_cgroup(self) -> str:
        """The cgroup whose cpuset decides where it runs."""
        return self.sandbox.cgroup_parent if self.is_sandboxed else self.cgroups_path

    def is_agent(self, own_namespace: str) -> bool:
        return (self.name, self.sandbox.app, self.sandbox.namespace) == ("agent", "pinfold", own_namespace)

    def adjusted(self, adjustment: "Adjustment") -> "Container":
        """With the memory settings that its spec has after the adjustment."""
        if (limits := adjustment.memory) is NO_MEMORY:
            return self
        hugepages = {**self.memory.hugepages, **limits.hugepages}
        memory = replace(limits, limit=limits.limit or self.memory.limit, hugepages=hugepages)
        return replace(self, memory=memory)


@dataclass(frozen=True, slots=True)
class Adjustment:
    """Changes to the container that is being created."""

    cpus: CpuSet
    lift_quota: bool = False
    env: Mapping[str, str] = field(default_factory=dict)
    memory: MemoryResources = NO_MEMORY
    opens: frozenset[str] = frozenset()  # Of its seals.

    def __or__(self, other: "Adjustment") -> "Adjustment":
        """Where both set a field, `other` wins."""
        memory = self.memory if other.memory is NO_MEMORY else other.memory
        env, opens = {**self.env, **other.env}, self.opens | other.opens
        return Adjustment(other.cpus or self.cpus, self.lift_quota or other.lift_quota, env, memory, opens)


NO_ADJUSTMENT = Adjustment(NO_CPUS)


@dataclass(frozen=True, slots=True)
class Update:
    """Changes to a container that exists."""

    container_id: str
    cpus: CpuSet
    lift_quota: bool = False
    memory: MemoryResources = NO_MEMORY

    def __or__(self, other: "Update") -> "Update":
        """Where both set a field, `other` wins."""
        memory = self.memory if other.memory is NO_MEMORY else other.memory
        return Update(self.container_id, other.cpus or self.cpus, self.lift_quota or other.lift_quota, memory)


@dataclass(frozen=True, slots=True)
class Runtime:
    name: str
    version: str
    nri_version: str = ""
