"""How a pinned container's CPUs are paired with its memory, where the two do not lie one to one."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from pinfold.admission.rules.catalog import NUMA, Catalog, Shape
from pinfold.model.device import CPU_NODE, MEMORY_DRIVER, MEMORY_HOME

ATTRIBUTES = {"": NUMA, "near": CPU_NODE, "home": MEMORY_HOME}  # By their word in a template's name.


@dataclass(frozen=True, slots=True)
class Pairing:
    word: str = ""
    pieces: int = 1  # The requests for each kind of memory, beside one request for CPUs.

    @property
    def suffix(self) -> str:
        return f"-{self.word}{self.pieces}" if self.word else ""


def pairing_word(catalog: Catalog) -> str:
    """Of the attribute that every node has, and that leaves the least of them out of reach."""
    kinds = catalog.kinds(MEMORY_DRIVER)
    if kinds and all(kind.has_home for kind in kinds):
        return "home"
    return "near" if any(kind.is_main and kind.cpu_node not in (None, kind.numa) for kind in kinds) else ""


def holds(shape: Shape, pieces: Mapping[str, Sequence[int]], parts: int) -> bool:
    """Whether a node has so many parts' worth of `pieces`, which are by resource, each part in one place."""
    room: dict[int | None, Counter[str]] = {}
    for kind, number in shape:
        if kind.is_main and kind.resource in pieces:
            fitting = kind.size // max(pieces[kind.resource])
            room.setdefault(kind.cpu_node, Counter())[kind.resource] += fitting * number
    return (
        sum(min(place[name] // len(own) for name, own in pieces.items()) for place in room.values()) >= parts
    )
