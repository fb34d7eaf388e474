"""Asks the kubelet for the claims and the plugin devices of its node's pods."""

import asyncio
from collections.abc import Iterator
from pathlib import Path

from google.protobuf.message import DecodeError
from grpclib.client import Channel, UnaryUnaryMethod
from grpclib.const import Status
from grpclib.exceptions import GRPCError, ProtocolError, StreamTerminatedError

from pinfold.kubelet import api_pb2 as api
from pinfold.model.alignment import ListedContainer, PluginDevice
from pinfold.model.cpuset import MAX_CPU_ID, CpuSet
from pinfold.model.errors import PinfoldError

_TIMEOUT_SECONDS = 5


class UnknownPodError(PinfoldError):
    """The pod has ended, or a kubelet that has just started does not know it yet."""


class BusyError(PinfoldError):
    """The kubelet's rate limit has turned the call away."""


async def listed_claims(kubelet_root: Path) -> set[tuple[str, str]]:
    """Namespace and name of each. It leaves out those of init containers, and any just after a start."""
    try:
        async with asyncio.timeout(_TIMEOUT_SECONDS):
            containers = await list_containers(kubelet_root)
    except TimeoutError:
        raise PinfoldError(f"the kubelet does not answer at {_socket(kubelet_root)}: timed out") from None
    return {(one.namespace, name) for one in containers for name in one.claim_names}


async def list_containers(kubelet_root: Path, pod: tuple[str, str] | None = None) -> list[ListedContainer]:
    """Of all pods, or of the one with that namespace and name. Of init containers, only sidecars."""
    path = _socket(kubelet_root)
    method = "/v1.PodResourcesLister/" + ("Get" if pod else "List")
    request = api.PodName(namespace=pod[0], name=pod[1]) if pod else api.PodName()
    try:
        async with Channel(path=str(path)) as channel:
            reply = await UnaryUnaryMethod(channel, method, api.PodName, api.PodList)(request)
    except GRPCError as error:
        kinds = {Status.RESOURCE_EXHAUSTED: BusyError, Status.UNKNOWN: UnknownPodError}
        kind = kinds.get(error.status, PinfoldError)
        raise kind(f"the kubelet refuses at {path}: {error.message or error.status.name}") from error
    except (OSError, ProtocolError, StreamTerminatedError, DecodeError) as error:
        raise PinfoldError(f"the kubelet does not answer at {path}: {error}") from error
    return [
        ListedContainer(listed.namespace, frozenset(claim.name for claim in one.claims), tuple(_devices(one)))
        for listed in reply.pods
        for one in listed.containers
    ]


def _socket(kubelet_root: Path) -> Path:
    return kubelet_root / "pod-resources/kubelet.sock"


def _devices(container: api.ListedContainer) -> Iterator[PluginDevice]:
    """The kubelet lists a device once for each of its NUMA nodes. Plugins pass on sysfs's -1 for none."""
    found: dict[tuple[str, str], set[int]] = {}
    for entry in container.devices:
        if numbers := {node.id for node in entry.topology.nodes if 0 <= node.id <= MAX_CPU_ID}:
            for id_ in entry.ids:
                found.setdefault((entry.resource, id_), set()).update(numbers)
    return (PluginDevice(*name, CpuSet.of(numbers)) for name, numbers in found.items())
