"""Between NRI's messages and the model's values."""

from collections.abc import Iterable
from dataclasses import replace
from functools import lru_cache

import structlog
from google.protobuf.internal.containers import RepeatedCompositeFieldContainer

from pinfold.model.cgroup import page_size_name, parse_page_size
from pinfold.model.container import (
    DEFAULT_PERIOD,
    NO_MEMORY,
    PLACEHOLDER_LABEL,
    POD_LABEL,
    Adjustment,
    Container,
    CpuResources,
    MemoryResources,
    Sandbox,
    Update,
)
from pinfold.model.cpuset import NO_CPUS, CpuSet
from pinfold.model.errors import InputError
from pinfold.nri import api_pb2 as api
from pinfold.nri.seals import open_seals, read_seals

_NO_LIMIT = -1
_FEWEST_SHARES = 2

log = structlog.get_logger()

# Most containers of a node share one set.
_parse_cpus = lru_cache(maxsize=64)(CpuSet.parse)
_parse_page_size = lru_cache(maxsize=16)(parse_page_size)


def read_sandbox(pod: api.PodSandbox) -> Sandbox:
    rc_group = pod.labels.get(POD_LABEL, "")
    overhead = pod.linux.pod_overhead.memory.limit.value
    request = sum(_millicores(part.cpu) for part in (pod.linux.pod_resources, pod.linux.pod_overhead))
    limit = pod.linux.pod_resources.memory.limit.value
    names = pod.id, pod.uid, pod.namespace, pod.name, pod.linux.cgroup_parent
    app = pod.labels.get("app.kubernetes.io/name", "")
    is_labelled = PLACEHOLDER_LABEL in pod.labels
    return Sandbox(*names, rc_group, overhead, limit, request, is_labelled, app, pod.runtime_handler, pod.pid)


def _millicores(cpu: api.LinuxCpu) -> int:
    """The kubelet gives 1,024 shares for each CPU requested, rounded down, and at least 2."""
    shares = cpu.shares.value
    return -(-shares * 1000 // 1024) if shares > _FEWEST_SHARES else 0


def read_container(
    container: api.Container, pod: Sandbox | None, env_prefixes: tuple[bytes, ...]
) -> Container:
    resources = container.linux.resources
    variables = (entry.partition(b"=") for entry in container.env if entry.startswith(env_prefixes))
    env = {name.decode(errors="replace"): value.decode(errors="replace") for name, _, value in variables}
    return Container(
        id=container.id,
        name=container.name,
        sandbox=pod or _sandbox_from_labels(container),
        cgroups_path=container.linux.cgroups_path,
        resources=read_resources(resources, container.id),
        env=env,
        memory=_read_memory(resources, container.id),
        pid=container.pid,
        oom_score_adj=container.linux.oom_score_adj.value,
        seals=read_seals(container) if env else frozenset(),
    )


def read_resources(resources: api.LinuxResources, container_id: str) -> CpuResources:
    cpu = resources.cpu
    return CpuResources(
        _read_set(cpu.cpus, container_id),
        cpu.quota.value,
        cpu.period.value or DEFAULT_PERIOD,
        _millicores(cpu),
    )


def with_requested_limit(container: Container, requested: api.LinuxResources) -> Container:
    """With the memory limit that a resize is about to set. One that names none leaves it as it is."""
    if (limit := requested.memory.limit.value) <= 0:
        return container
    return replace(container, memory=replace(container.memory, limit=limit))


def _read_memory(resources: api.LinuxResources, container_id: str) -> MemoryResources:
    mems, limit, hugepages = resources.cpu.mems, resources.memory.limit.value, resources.hugepage_limits
    if not (mems or limit or hugepages):
        return NO_MEMORY
    by_size = {size: each.limit for each in hugepages if (size := _parse_page_size(each.page_size))}
    return MemoryResources(_read_set(mems, container_id), max(limit, 0), by_size)


def _read_set(text: str, container_id: str) -> CpuSet:
    try:
        return _parse_cpus(text)
    except InputError as error:
        log.warning("treating an unreadable cpuset as not set", container=container_id, reason=str(error))
        return NO_CPUS


def _sandbox_from_labels(container: api.Container) -> Sandbox:
    """A container whose pod the runtime left out still runs, so it must still be confined."""
    uid, namespace, name = (
        container.labels.get(f"io.kubernetes.pod.{key}", "") for key in ("uid", "namespace", "name")
    )
    return Sandbox(container.pod_sandbox_id, uid, namespace, name)


def write_adjustment(target: api.ContainerAdjustment, adjustment: Adjustment) -> None:
    _write_resources(target.linux.resources, adjustment)
    open_seals(target, adjustment.opens)
    for name, value in adjustment.env.items():
        target.env.add(key=name, value=value)


def merge_updates(updates: Iterable[Update]) -> dict[str, Update]:
    """One update per container, since setting a field twice fails the whole request."""
    merged: dict[str, Update] = {}
    for update in updates:
        key = update.container_id
        if earlier := merged.get(key):
            merged[key] = earlier | update
        elif update.cpus.mask or update.lift_quota:
            merged[key] = update
    return merged


def write_updates(
    target: "RepeatedCompositeFieldContainer[api.ContainerUpdate]",
    updates: Iterable[Update],
    *,
    ignore_failure: bool = True,  # Or CRI-O fails the request at hand over another container's trouble.
) -> None:
    last, linux = None, api.LinuxContainerUpdate()
    for update in updates:
        # A change of the pool says the same to hundreds, and a copy costs a third of setting the fields.
        if (change := (update.cpus.mask, update.lift_quota, update.memory)) != last:
            last, linux = change, api.LinuxContainerUpdate()
            _write_resources(linux.resources, update)
        target.add(container_id=update.container_id, linux=linux, ignore_failure=ignore_failure)


def _write_resources(target: api.LinuxResources, change: Adjustment | Update) -> None:
    if change.cpus:
        target.cpu.cpus = str(change.cpus)
    if change.lift_quota:
        target.cpu.quota.value = _NO_LIMIT
    if (memory := change.memory) is not NO_MEMORY:
        target.cpu.mems = str(memory.mems)
        if memory.limit:
            target.memory.limit.value = memory.limit
        for size, limit in memory.hugepages.items():
            target.hugepage_limits.add(page_size=page_size_name(size), limit=limit)
