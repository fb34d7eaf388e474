"""What the kubelet reserves: the amounts from its Node, and the CPUs and NUMA nodes from its /configz."""

import contextlib
import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import msgspec

from pinfold.model.books import CPU, KubeletBooks
from pinfold.model.cpuset import NO_CPUS, CpuSet
from pinfold.model.errors import InputError
from pinfold.model.memory import ORDINARY, Pool
from pinfold.model.quantity import parse_quantity

_MEMORY, _HUGEPAGES = "memory", "hugepages-"


class _Reservation(msgspec.Struct, rename="camel"):
    numa_node: int = 0
    limits: dict[str, str] | None = None


class _Config(msgspec.Struct, rename={"cpus": "reservedSystemCPUs", "memory": "reservedMemory"}):
    cpus: str = ""
    memory: list[_Reservation] | None = None


class _Configz(msgspec.Struct):
    kubeletconfig: _Config


def kubelet_status(node: Mapping[str, Any]) -> dict[str, Any]:
    """The part of a Node that matters here. A heartbeat leaves it as it is."""
    status = node.get("status") or {}
    endpoint = (status.get("daemonEndpoints") or {}).get("kubeletEndpoint") or {}
    amounts = {key: _amounts(status.get(key) or {}) for key in ("capacity", "allocatable")}
    is_extended = any("/" in name for name in status.get("capacity") or ())
    return {**amounts, "port": endpoint.get("Port", 0), "is_extended": is_extended}


def _amounts(quantities: Mapping[str, str]) -> dict[str, int]:
    amounts = {}
    for name, text in quantities.items():
        if name in (CPU, _MEMORY) or name.startswith(_HUGEPAGES):
            with contextlib.suppress(InputError):
                amounts[name] = math.ceil(parse_quantity(text) * (1000 if name == CPU else 1))
    return amounts


def reservations(books: KubeletBooks) -> dict[str, int]:
    """The amounts that a list in the kubelet's config could be behind."""
    kept = {name: books.reserved(name) for name in books.capacity}
    if kept.get(CPU, 0) % 1000:
        del kept[CPU]
    if _MEMORY in kept:  # Hugepages come out of it too, and their pools can grow.
        kept[_MEMORY] -= sum(size for name, size in books.capacity.items() if name.startswith(_HUGEPAGES))
    return {name: amount for name, amount in kept.items() if amount > 0}


def with_amounts(known: KubeletBooks | None, status: Mapping[str, Any]) -> KubeletBooks:
    """The lists that are known stand as long as the amounts that go with them do."""
    books = KubeletBooks(
        status["capacity"], status["allocatable"], has_extended_resources=status["is_extended"]
    )
    if known is None:
        return books
    if not (books.capacity and books.allocatable):  # A Node that is being registered anew.
        return known
    before, now = reservations(known), reservations(books)
    same_cpus = before.pop(CPU, 0) == now.pop(CPU, 0)
    return replace(
        books,
        reserved_cpus=known.reserved_cpus if same_cpus else NO_CPUS,
        reserved_memory=known.reserved_memory if before == now else {},
    )


def with_config(books: KubeletBooks, configz: bytes) -> KubeletBooks:
    """Raises InputError."""
    try:
        config = msgspec.json.decode(configz, type=_Configz).kubeletconfig
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"its answer is not a kubelet's config: {error}") from None
    memory = {
        Pool(one.numa_node, _page_size(name)): size
        for one in config.memory or ()
        for name, size in _amounts(one.limits or {}).items()
        if name != CPU
    }
    return replace(books, reserved_cpus=CpuSet.parse(config.cpus), reserved_memory=memory)


def _page_size(name: str) -> int:
    return ORDINARY if name == _MEMORY else int(parse_quantity(name.removeprefix(_HUGEPAGES)))
