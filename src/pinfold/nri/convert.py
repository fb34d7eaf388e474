"""Between NRI's messages and the model's values."""

from collections.abc import Iterable
from functools import lru_cache

import structlog
from google.protobuf.internal.containers import RepeatedCompositeFieldContainer

from pinfold.model.container import DEFAULT_PERIOD, Adjustment, Container, CpuResources, Sandbox, Update
from pinfold.model.cpuset import NO_CPUS, CpuSet
from pinfold.model.errors import InputError
from pinfold.nri import api_pb2 as api

_NO_LIMIT = -1

log = structlog.get_logger()

# Most containers of a node share one set.
_parse_cpus = lru_cache(maxsize=64)(CpuSet.parse)
_format_cpus = lru_cache(maxsize=64)(CpuSet.__str__)


def read_sandbox(pod: api.PodSandbox) -> Sandbox:
    return Sandbox(pod.id, pod.uid, pod.namespace, pod.name, pod.linux.cgroup_parent)


def read_container(
    container: api.Container, pod: Sandbox | None, env_prefixes: tuple[bytes, ...]
) -> Container:
    variables = (entry.partition(b"=") for entry in container.env if entry.startswith(env_prefixes))
    return Container(
        id=container.id,
        name=container.name,
        sandbox=pod or _sandbox_from_labels(container),
        cgroups_path=container.linux.cgroups_path,
        resources=read_resources(container.linux.resources, container.id),
        env={name.decode(errors="replace"): value.decode(errors="replace") for name, _, value in variables},
    )


def read_resources(resources: api.LinuxResources, container_id: str) -> CpuResources:
    cpu = resources.cpu
    try:
        cpus = _parse_cpus(cpu.cpus)
    except InputError as error:
        log.warning("treating an unreadable cpuset as not set", container=container_id, reason=str(error))
        cpus = NO_CPUS
    return CpuResources(cpus, cpu.quota.value, cpu.period.value or DEFAULT_PERIOD)


def _sandbox_from_labels(container: api.Container) -> Sandbox:
    """A container whose pod the runtime left out still runs, so it must still be confined."""
    uid, namespace, name = (
        container.labels.get(f"io.kubernetes.pod.{key}", "") for key in ("uid", "namespace", "name")
    )
    return Sandbox(container.pod_sandbox_id, uid, namespace, name)


def write_adjustment(target: api.ContainerAdjustment, adjustment: Adjustment) -> None:
    _write_cpu(target.linux.resources.cpu, adjustment)
    for name, value in adjustment.env.items():
        target.env.add(key=name, value=value)


def merge_updates(updates: Iterable[Update]) -> dict[str, Update]:
    """One update per container, since setting a field twice fails the whole request."""
    merged: dict[str, Update] = {}
    for update in updates:
        key = update.container_id
        if earlier := merged.get(key):
            merged[key] = Update(key, update.cpus or earlier.cpus, update.lift_quota or earlier.lift_quota)
        elif update.cpus or update.lift_quota:
            merged[key] = update
    return merged


def write_updates(
    target: "RepeatedCompositeFieldContainer[api.ContainerUpdate]",
    updates: Iterable[Update],
    *,
    ignore_failure: bool = True,  # Or CRI-O fails the request at hand over another container's trouble.
) -> None:
    for update in updates:
        message = target.add(container_id=update.container_id, ignore_failure=ignore_failure)
        _write_cpu(message.linux.resources.cpu, update)


def _write_cpu(target: api.LinuxCpu, change: Adjustment | Update) -> None:
    if change.cpus:
        target.cpus = _format_cpus(change.cpus)
    if change.lift_quota:
        target.quota.value = _NO_LIMIT
