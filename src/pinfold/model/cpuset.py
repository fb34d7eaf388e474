"""Sets of CPU ids, in the kernel's list format."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache

from pinfold.model.errors import InputError

# Far above any kernel's limit, yet low enough that "0-99999999999" costs nothing.
MAX_CPU_ID = 65535
MAX_LIST_LENGTH = 1 << 16  # Linux's 8,192 CPUs, named one by one, take 40,000.
_RANGE = re.compile(r"([0-9]{1,12})(?:-([0-9]{1,12}))?")


@dataclass(frozen=True, slots=True, repr=False)
class CpuSet:
    """An immutable set of CPU ids. Bit n of `mask` stands for CPU n; iteration ascends."""

    mask: int = 0

    @classmethod
    def of(cls, ids: Iterable[int]) -> CpuSet:
        mask = 0
        for cpu in ids:
            mask |= 1 << cpu
        return cls(mask)

    @classmethod
    def union(cls, sets: Iterable[CpuSet]) -> CpuSet:
        mask = 0
        for cpus in sets:
            mask |= cpus.mask
        return cls(mask)

    @classmethod
    def parse(cls, text: str) -> CpuSet:
        """Read a list such as `0-3,8`. Blank text is the empty set."""
        if len(text) > MAX_LIST_LENGTH:
            raise InputError(
                f"the CPU list has {len(text)} characters, and the limit is {MAX_LIST_LENGTH}; "
                "write ranges, such as 0-3,8"
            )
        mask = 0
        for part in text.split(",") if text.strip() else ():
            match = _RANGE.fullmatch(part.strip())
            if match is None:
                raise InputError(f"{text[:80]!r} is not a CPU list; write ids and ranges, such as 0-3,8")
            first, last = int(match[1]), int(match[2] or match[1])
            if first > last:
                raise InputError(f"the CPU range {first}-{last} runs backwards; write {last}-{first}")
            if last > MAX_CPU_ID:
                raise InputError(f"there is no CPU {last}; ids end at {MAX_CPU_ID}")
            mask |= (1 << last + 1) - (1 << first)
        return cls(mask)

    @property
    def lowest(self) -> int:
        if not self.mask:
            raise ValueError("the empty set has no lowest CPU")
        return (self.mask & -self.mask).bit_length() - 1

    def __str__(self) -> str:
        return _spell(self.mask)

    def __repr__(self) -> str:
        return f"CpuSet({str(self)!r})"

    def __iter__(self) -> Iterator[int]:
        rest = self.mask
        while rest:
            low_bit = rest & -rest
            yield low_bit.bit_length() - 1
            rest ^= low_bit

    def __len__(self) -> int:
        return self.mask.bit_count()

    def __bool__(self) -> bool:
        return self.mask != 0

    def __contains__(self, cpu: int) -> bool:
        return cpu >= 0 and bool(self.mask >> cpu & 1)

    def __or__(self, other: CpuSet) -> CpuSet:
        return CpuSet(self.mask | other.mask)

    def __and__(self, other: CpuSet) -> CpuSet:
        return CpuSet(self.mask & other.mask)

    def __sub__(self, other: CpuSet) -> CpuSet:
        return CpuSet(self.mask & ~other.mask)

    def __le__(self, other: CpuSet) -> bool:
        return not self.mask & ~other.mask


@lru_cache(maxsize=64)  # A change of the pool writes one set for hundreds of containers.
def _spell(mask: int) -> str:
    parts = []
    rest = mask
    while rest:
        low_bit = rest & -rest
        carried = rest + low_bit  # The carry ends just above the lowest run of ones.
        first, last = low_bit.bit_length() - 1, (carried & -carried).bit_length() - 2
        parts.append(str(first) if first == last else f"{first}-{last}")
        rest &= carried
    return ",".join(parts)


NO_CPUS = CpuSet()
