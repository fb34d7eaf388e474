"""The settings for memory. Amounts for each NUMA node are spelt as in the kubelet's --reserved-memory."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from pinfold.model.errors import InputError
from pinfold.model.memory import ORDINARY, MemoryKind, MemoryNode, Pool, resource_name
from pinfold.model.quantity import format_bytes, parse_quantity

_FORM = "write such as 0:memory=1Gi,hugepages-2Mi=64Mi;1:memory=2Gi, or leave out `0:` for every NUMA node"
_GROUP = re.compile(r"(?:([0-9]{1,4}):)?([^:]+)")
_HUGEPAGES = "hugepages-"
_SMALLEST_PAGE = 1 << 12


@dataclass(frozen=True, slots=True)
class Amount:
    node: int | None  # None: each NUMA node that has main memory.
    page_size: int
    size: int


@dataclass(frozen=True, slots=True)
class MemoryConfig:
    offered: bool = True
    reserved: tuple[Amount, ...] = ()
    on_demand: tuple[Amount, ...] = ()  # How far each pool may grow.
    node_allocatable: bool = False
    single_numa_node: bool = False


def parse_amounts(text: str) -> tuple[Amount, ...]:
    """A bare quantity is memory."""
    amounts: dict[tuple[int | None, int], Amount] = {}
    for group in filter(None, (part.strip() for part in text.split(";"))):
        if (match := _GROUP.fullmatch(re.sub(r"\s*([:=,])\s*", r"\1", group))) is None:
            raise InputError(f"cannot read {group[:80]!r}; {_FORM}")
        for item in match[2].split(","):
            amount = _amount(int(match[1]) if match[1] else None, item)
            if amounts.setdefault((amount.node, amount.page_size), amount) is not amount:
                raise InputError(f"{resource_name(amount.page_size)} is given twice for one node; keep one")
    return tuple(amounts.values())


def parse_growth(text: str) -> tuple[Amount, ...]:
    amounts = parse_amounts(text)
    if any(amount.page_size == ORDINARY for amount in amounts):
        raise InputError("only hugepages can grow; write such as hugepages-2Mi=4Gi")
    return amounts


def _amount(node: int | None, item: str) -> Amount:
    resource, equals, quantity = item.rpartition("=")
    if not equals or resource == "memory":
        page_size = ORDINARY
    elif resource.startswith(_HUGEPAGES):
        page_size = _bytes(resource.removeprefix(_HUGEPAGES))
        if page_size <= _SMALLEST_PAGE or page_size.bit_count() != 1:
            raise InputError(f"{resource[:80]} names no page size; write hugepages-2Mi or hugepages-1Gi")
    else:
        raise InputError(f"{resource[:80]!r} is neither memory nor hugepages-SIZE; {_FORM}")
    size = _bytes(quantity)
    if page_size and size % page_size:
        raise InputError(f"{item[:80]} is not whole pages; write a multiple of {format_bytes(page_size)}")
    return Amount(node, page_size, size)


def _bytes(text: str) -> int:
    value = parse_quantity(text)
    if value < 0 or text.endswith("m"):
        raise InputError(f"{text[:80]!r} is not a number of bytes; write such as 512Mi or 1Gi")
    return int(value)


def amount_for(amounts: Iterable[Amount], node: MemoryNode, page_size: int) -> int:
    """What names the node comes before what is for all."""
    sizes = {amount.node: amount.size for amount in amounts if amount.page_size == page_size}
    return sizes.get(node.id, sizes.get(None, 0) if node.kind is MemoryKind.DRAM else 0)


def check_amounts(flag: str, amounts: Sequence[Amount], nodes: Sequence[MemoryNode]) -> None:
    for amount in amounts:
        named = [node for node in nodes if amount.node in (node.id, None)]
        if not named:
            raise InputError(
                f"{flag} names NUMA node {amount.node}, which has no memory to offer; "
                f"choose from {', '.join(str(node.id) for node in nodes) or 'none'}"
            )
        if amount.page_size and not any(amount.page_size in node.hugepages for node in named):
            sizes = ", ".join(map(resource_name, sorted(named[0].hugepages))) or "none"
            raise InputError(
                f"{flag} names {resource_name(amount.page_size)}, which the kernel lacks; it has {sizes}"
            )
        if amount.node is None:
            # Memory without CPUs can come in scraps. One that is too small is used up, and stops nothing.
            beside_cpus = [node for node in named if node.nearest == node.id]
            main = [node for node in named if node.kind is MemoryKind.DRAM]
            named = beside_cpus or sorted(main, key=lambda node: node.total)[-1:]
        for node in named:
            if (size := amount_for(amounts, node, amount.page_size)) > node.total:
                raise InputError(
                    f"{flag} names {format_bytes(size)} of {Pool(node.id, amount.page_size)}, which has "
                    f"{node.total >> 20}Mi in all; write less"
                )
