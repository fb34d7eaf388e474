"""Reads and writes the NUMA nodes, memory and hugepage limits of containers, pods and the cgroups above."""

import contextlib
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from pinfold.host.cgroupfs import GONE
from pinfold.model.container import Container
from pinfold.resources.memory.cgroups import MemoryCgroups
from pinfold.resources.memory.hugetlb import Hugetlb, ancestors
from pinfold.resources.memory.rules.delivery import PROOF_PREFIX
from pinfold.resources.memory.rules.limits import (
    UNLIMITED,
    Claimant,
    Desired,
    Failure,
    LimitWrite,
    MemoryReading,
    Observed,
    PodHugepages,
    RaiseHugepageLimit,
    SetHugepageLimit,
    SetMemoryLimit,
    SetMems,
    Setting,
    Target,
    hugepage_limit,
    is_lower,
    limit_due,
    plan_limits,
)


class MemoryLimits:
    """Runtimes leave pods' limits alone, and most containers' too. `observe` and `apply` share one thread."""

    def __init__(self, cgroups: MemoryCgroups, hugetlb: Hugetlb, page_sizes: Collection[int]) -> None:
        self._cgroups = cgroups
        self._hugetlb = hugetlb
        self._page_sizes = page_sizes
        self._raised: set[Target] = set()  # Each stays until it is read back as native, or is gone.
        self._has_searched = False  # For those of an earlier agent.
        self._latest = Desired()

    def with_native_pages(self, container: Container, page_sizes: Iterable[int]) -> Container:
        """For hooks, as it only reads. Most runtimes drop a container's hugepage limits; its pod's stay."""
        pages = {}
        for size in page_sizes:
            with contextlib.suppress(OSError):
                if (
                    0
                    < (limit := self._hugetlb.native_limit(container.sandbox.cgroup_parent, size))
                    < UNLIMITED
                ):
                    pages[size] = limit
        return replace(container, native_pages=pages) if pages else container

    def measured(self, container: Container) -> Container:
        """For hooks too: the runtime does not tell whose limit a claimant has."""
        if container.memory.limit and any(name.startswith(PROOF_PREFIX) for name in container.env):
            with contextlib.suppress(OSError):
                if self._has_pods_limit(container):
                    memory = replace(
                        container.memory, inherited=True, used=self._used(container.cgroups_path)
                    )
                    return replace(container, memory=memory)
        return container

    @property
    def has_raised(self) -> bool:
        return bool(self._raised)

    def observe(self, desired: Desired) -> Observed:
        """Each call must bring a state that is no older than the last one's."""
        self._latest = desired
        if desired.pod_cgroups and not self._has_searched:
            self._raised |= self._find_raised(desired.pod_cgroups)
            self._has_searched = True
        return self._read(desired)

    def apply(self, desired: Desired, writes: Sequence[LimitWrite]) -> Observed:
        """Writes in order, past any that fail, and reads back."""
        if desired != self._latest:
            # An old plan could lower a limit that a later round found right for a container about to start.
            writes = plan_limits(self._latest, self._read(self._latest))
        failures: dict[Target, Failure] = {}
        for write in writes:
            with _trying(write.target, failures):
                self._write(write)
        observed = self._read(desired)
        return replace(observed, failures=observed.failures | failures)

    def _write(self, write: LimitWrite) -> None:
        _, name, size = write.target
        match write:
            case SetMems(_, mems, has_strayed):
                self._cgroups.keep_mems(name, mems, has_strayed=has_strayed)
            case SetMemoryLimit(_, limit, was):
                is_current = self._cgroups.limit(name) == was
                if is_current and not (is_lower(limit, was) and self._used(name) > limit):
                    self._cgroups.set_limit(name, limit)
            case SetHugepageLimit(_, limit):
                self._hugetlb.set_limit(name, size, limit)
            case RaiseHugepageLimit(_, limit):
                self._hugetlb.raise_limit(name, size, limit)

    def _read(self, desired: Desired) -> Observed:
        observed = Observed()
        for claimant in desired.claimants:
            self._read_claimant(claimant, observed)
        for container, mems in desired.steered:
            name = container.cgroups_path
            with _trying(Target(Setting.MEMS, name), observed.failures):
                observed.has_mems[name] = self._cgroups.has_mems(name, mems, has_strayed=False)
        for pod in desired.pods:
            self._read_pod(pod, observed)
            for name in ancestors(pod.sandbox.cgroup_parent):
                observed.above.setdefault(hugepage_limit(name, pod.page_size), []).append(pod)
        needed = {*observed.above, *(pod.target for pod in desired.pods)}
        left_over = sorted(self._raised - needed)
        observed.above.update((target, []) for target in left_over)
        for target in observed.above:
            self._read_raisable(target, observed)
        # A limit cannot fall below the pages in use, so it may take many rounds.
        self._raised = needed | {target for target in left_over if _may_be_raised(target, observed)}
        return observed

    def _read_claimant(self, claimant: Claimant, observed: Observed) -> None:
        container, cgroups = claimant.container, self._cgroups
        name = container.cgroups_path
        with _trying(Target(Setting.MEMS, name), observed.failures):
            observed.has_mems[name] = cgroups.has_mems(name, claimant.mems, has_strayed=claimant.has_strayed)
            observed.effective_mems[name] = cgroups.effective_mems(name)
        if claimant.claimed or container.memory.limit:
            with _trying(Target(Setting.MEMORY, name), observed.failures):
                now = MemoryReading(cgroups.limit(name))
                if claimant.may_fall_to_claim:
                    now = replace(
                        now, is_the_pods=container.memory.inherited or self._has_pods_limit(container)
                    )
                if (limit := limit_due(claimant, now)) and is_lower(limit, now.limit):
                    now = replace(now, used=self._used(name))
                observed.memory[name] = now

    def _read_pod(self, pod: PodHugepages, observed: Observed) -> None:
        self._read_raisable(pod.target, observed)
        for member in pod.members if pod.target in observed.native else ():
            target = hugepage_limit(member.container.cgroups_path, pod.page_size)
            with _trying(target, observed.failures):
                observed.hugetlb[target] = self._hugetlb.limits(target.cgroup, target.page_size)

    def _read_raisable(self, target: Target, observed: Observed) -> None:
        with _trying(target, observed.failures):
            observed.hugetlb[target] = self._hugetlb.limits(target.cgroup, target.page_size)
            observed.native[target] = self._hugetlb.native_limit(target.cgroup, target.page_size)

    def _has_pods_limit(self, container: Container) -> bool:
        pod = container.sandbox
        pod_limit = self._cgroups.limit(pod.cgroup_parent)
        return pod_limit is not None and container.memory.limit + pod.memory_overhead >= pod_limit

    def _used(self, name: str) -> int:
        try:
            return self._cgroups.unreclaimable(name)
        except FileNotFoundError:  # It has yet to start.
            return 0

    def _find_raised(self, pods: frozenset[str]) -> set[Target]:
        return {
            hugepage_limit(name, size)
            for name in pods.union(*map(ancestors, pods))
            for size in self._page_sizes
            if self._hugetlb.is_raised(name, size)
        }


def _may_be_raised(target: Target, observed: Observed) -> bool:
    if target in observed.native:
        return observed.hugetlb[target].on_touch != observed.native[target]
    return target in observed.failures and not observed.failures[target].missing_file


@contextlib.contextmanager
def _trying(target: Target, failures: dict[Target, Failure]) -> Iterator[None]:
    """A cgroup that is gone is no failure."""
    try:
        yield
    except OSError as error:
        if error.errno not in GONE:
            failures[target] = Failure(str(error.strerror))
        elif isinstance(error, FileNotFoundError) and error.filename and Path(error.filename).parent.is_dir():
            failures[target] = Failure(str(error.strerror), Path(error.filename).name)
