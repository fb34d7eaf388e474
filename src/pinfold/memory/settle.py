"""Which changes of a machine's memory are worth publishing."""

from collections.abc import Sequence
from dataclasses import replace

from pinfold.model.memory import MemoryNode

# Below the smallest block that can be plugged in, and above what balloons and reboots shift.
WOBBLE = 64 << 20


def settle(
    believed: Sequence[MemoryNode], before: Sequence[MemoryNode], now: Sequence[MemoryNode]
) -> tuple[MemoryNode, ...]:
    """What to believe next. A node's change counts once it is large and has held for two readings."""
    old, last, new = ({node.id: node for node in nodes} for nodes in (believed, before, now))
    settled = []
    for number in sorted(old.keys() | new.keys()):
        reading = new.get(number)
        has_changed = _alike(last.get(number), reading) and not _alike(old.get(number), reading)
        if node := reading if has_changed else old.get(number):
            settled.append(node)
    return tuple(settled)


def _alike(one: MemoryNode | None, other: MemoryNode | None) -> bool:
    if one is None or other is None:
        return one is other
    return abs(one.total - other.total) < WOBBLE and replace(one, total=other.total) == other
