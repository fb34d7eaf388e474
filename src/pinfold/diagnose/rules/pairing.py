"""Which attribute pairs a claim's CPUs with its memory, where the two do not lie one to one."""

from collections.abc import Collection, Sequence

from pinfold.diagnose.rules.cluster_devices import Part
from pinfold.diagnose.rules.matching import untolerated
from pinfold.diagnose.rules.usage import NUMA, size_of
from pinfold.model.device import CPU_NODE, MEMORY_DRIVER, MEMORY_HOME, MEMORY_KIND
from pinfold.model.memory import MemoryKind
from pinfold.model.quantity import format_bytes

SOCKET = "dra.cpu/socketID"


def is_main(part: Part) -> bool:
    return part.scalar(MEMORY_KIND) in (None, MemoryKind.DRAM)


def pairings(nodes: Collection[Sequence[Part]]) -> list[str]:
    """The attributes to try. The first holds on every node, and leaves the least of them out of reach."""
    homed = [any(part.scalar(MEMORY_HOME) is not None for part in parts) for parts in nodes]
    if homed and all(homed):
        return [MEMORY_HOME, SOCKET]
    memory = (part for parts in nodes for part in parts if part.pool.driver == MEMORY_DRIVER)
    is_apart = any(
        is_main(part) and part.scalar(CPU_NODE) not in (None, part.scalar(NUMA)) for part in memory
    )
    return [CPU_NODE if is_apart else NUMA, *([MEMORY_HOME] if any(homed) else []), SOCKET]


def banks_of(parts: Sequence[Part], attribute: str, page_size: int) -> list[tuple[tuple[int, ...], ...]]:
    """For each value of the attribute, the sizes of its main memory and of its hugepages, largest first."""
    places: dict[object, dict[object, list[int]]] = {}
    for part in parts if attribute not in (NUMA, SOCKET) else ():
        if part.pool.driver == MEMORY_DRIVER and is_main(part) and not untolerated(part.taints, ()):
            pages = part.scalar("resource.kubernetes.io/pageSize")
            places.setdefault(part.scalar(attribute), {}).setdefault(pages, []).append(size_of(part))
    found = {
        tuple(tuple(sorted(place.get(pages, ()), reverse=True)) for pages in (None, format_bytes(page_size)))
        for place in places.values()
    }
    return sorted(found, reverse=True) or [((), ())]


def cut(amount: int, banks: Sequence[int], step: int) -> list[int]:
    """Into the fewest pieces that the banks hold, as even as they allow. Uncut if they cannot hold it."""
    sizes = [bank // step for bank in banks]
    left = amount // step
    number = next((number for number in range(len(sizes) + 1) if sum(sizes[:number]) >= left), None)
    if number is None:
        return [amount]
    pieces = []
    for waiting in range(number, 0, -1):
        pieces.append(min(sizes[waiting - 1], left // waiting))
        left -= pieces[-1]
    return [piece * step for piece in reversed(pieces)]
