"""Lays a machine out on a grid of characters: a block for each L3, a column for each core."""

import re
import string
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import NamedTuple

from pinfold.model.cpuset import NO_CPUS, CpuSet
from pinfold.model.machine import CoreType, Cpu, Machine

# A CPU shows the first of these that it is in.
STATES = {"offline": "!", "reserved": "#", "shared": "~", "isolated": "^", "unavailable": "-", "free": "."}
_LETTERS = string.ascii_uppercase + string.ascii_lowercase + string.digits
_GAP, _GROUP, _CORES_IN_ROW, _MARGIN = 2, 8, 32, 2


class Span(NamedTuple):
    text: str
    style: str = ""  # `heading`, `label`, a state, or for a holder its number.
    tip: str = ""  # Set on the cells.


Line = list[Span]


@dataclass(frozen=True, slots=True)
class Holder:
    claim: str
    cpus: CpuSet = NO_CPUS
    masks: Mapping[int, int] = field(default_factory=dict)  # By L3.
    pods: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    lent: CpuSet = NO_CPUS


@dataclass(frozen=True, slots=True)
class Occupancy:
    title: str
    machine: Machine
    states: Mapping[str, CpuSet]
    holders: Sequence[Holder] = ()
    ways: int = 0  # Of each L3. 0: not drawn.


def states_of(machine: Machine, offered: CpuSet, claimed: CpuSet, **named: CpuSet) -> dict[str, CpuSet]:
    """Disjoint sets. A claimed CPU is in none, unless it is offline too."""
    states = {"offline": named["offline"]}
    rest = machine.online - claimed - named["offline"]
    for name in ("reserved", "shared", "isolated"):
        states[name] = rest & named[name]
        rest -= named[name]
    return states | {"unavailable": rest - offered, "free": rest & offered}


def symbol(number: int) -> str:
    return _LETTERS[number] if number < len(_LETTERS) else "*"


def summary(machine: Machine) -> str:
    counts = {
        "socket": machine.sockets,
        "NUMA node": machine.numa_nodes,
        "L3 cache": machine.l3s,
        "core": machine.cores,
        "CPU": machine.cpus,
    }
    return ", ".join(f"{len(all_)} {noun}{'s' * (len(all_) != 1)}" for noun, all_ in counts.items())


def draw(occupancy: Occupancy, width: int) -> list[Line]:
    cells = {
        cpu: Span(STATES[s], s, f"CPU {cpu}: {s}") for s, cpus in occupancy.states.items() for cpu in cpus
    }
    for number, holder in enumerate(occupancy.holders):
        held = holder.cpus - occupancy.states["offline"]
        cells |= {cpu: Span(symbol(number), str(number), f"CPU {cpu}: {holder.claim}") for cpu in held}
    regions: dict[tuple[int, int], dict[tuple[int | None, CoreType], list[Cpu]]] = {}
    for cpu in occupancy.machine.cpus:
        regions.setdefault((cpu.socket, cpu.numa), {}).setdefault((cpu.l3, cpu.type), []).append(cpu)
    digits = max(len(str(occupancy.machine.cpus[-1].id)), len("ways") if occupancy.ways else 0)
    in_row = max(min((width - _MARGIN - digits) // (_GROUP + 1) * _GROUP, _CORES_IN_ROW), _GROUP)
    blocks = {
        region: [list(_block(occupancy, cpus, cells, digits, in_row)) for cpus in groups.values()]
        for region, groups in sorted(regions.items())
    }
    pitch = max(length(line) for found in blocks.values() for block in found for line in block) + _GAP
    across = max((width - _MARGIN + _GAP) // pitch, 1)
    across = across // 4 * 4 or across  # L3s come in fours, so rows come out full.
    lines: list[Line] = []
    for (socket, numa), found in blocks.items():
        lines.append([Span(f"Socket {socket}, NUMA node {numa}", "heading")])
        for start in range(0, len(found), across):
            for pieces in zip_longest(*found[start : start + across], fillvalue=[]):
                line = [Span(" " * _MARGIN)]
                for piece in pieces:
                    line += [*piece, Span(" " * (pitch - length(piece)))]
                lines.append(line[:-1])
        lines.append([])
    return lines + list(_legend(occupancy, width))


def length(line: Line) -> int:
    return sum(len(span.text) for span in line)


def _block(
    occupancy: Occupancy, cpus: Sequence[Cpu], cells: Mapping[int, Span], digits: int, in_row: int
) -> Iterator[Line]:
    l3, kind = cpus[0].l3, cpus[0].type
    title = ("No L3" if l3 is None else f"L3 {l3}") + ("" if kind is CoreType.STANDARD else f" {kind}s")
    yield [Span(" " * (digits + 1) + title, "label")]
    by_core: dict[int, list[int]] = {}
    for cpu in cpus:
        by_core.setdefault(cpu.core, []).append(cpu.id)
    cores = list(by_core.values())
    for start in range(0, len(cores), in_row):
        for thread in zip_longest(*cores[start : start + in_row]):
            first = next(cpu for cpu in thread if cpu is not None)
            yield _row(str(first), digits, [Span(" ") if cpu is None else cells[cpu] for cpu in thread])
    if occupancy.ways and l3 is not None:
        yield _row("ways", digits, [_way(occupancy, l3, way) for way in range(occupancy.ways)])


def _way(occupancy: Occupancy, l3: int, way: int) -> Span:
    for number, holder in enumerate(occupancy.holders):
        if holder.masks.get(l3, 0) >> way & 1:
            return Span(symbol(number), str(number), f"Way {way} of L3 {l3}: {holder.claim}")
    return Span(STATES["free"], "free", f"Way {way} of L3 {l3}: unclaimed")


def _row(label: str, digits: int, cells: Sequence[Span]) -> Line:
    line = [Span(label.rjust(digits), "label")]
    for index, cell in enumerate(cells):
        line += [cell] if index % _GROUP else [Span(" "), cell]
    return line


def _wrapped(text: str, width: int) -> list[str]:
    """A list of CPUs breaks after a comma, never inside a range."""
    lines = textwrap.wrap(re.sub(",(?=[0-9])", ", ", text), width, break_on_hyphens=False)
    return [re.sub("(?<=[0-9]), (?=[0-9])", ",", line) for line in lines]


def _legend(occupancy: Occupancy, width: int) -> Iterator[Line]:
    entries = []
    for number, holder in enumerate(occupancy.holders):
        facts = [f"CPUs {holder.cpus}"] if holder.cpus else []
        facts += [f"lends {holder.lent}"] if holder.lent else []
        facts += [f"ways {CpuSet(mask)} of L3 {l3}" for l3, mask in sorted(holder.masks.items())]
        facts += [*holder.notes, *([f"pod {', '.join(holder.pods)}"] if holder.pods else [])]
        entries.append(
            (Span(symbol(number), str(number), holder.claim), f"{holder.claim}: {'; '.join(facts)}")
        )
    entries += [(Span(STATES[s], s, s), f"{s}: {cpus}") for s, cpus in occupancy.states.items() if cpus]
    for mark, text in entries:
        for index, piece in enumerate(_wrapped(text, width - 2)):
            yield [Span(" ") if index else mark, Span(f" {piece}")]
    key = "A column is a core, and a row a thread. A row starts with its first CPU's id."
    for piece in textwrap.wrap(key + " Ways run from bit 0." * bool(occupancy.ways), width):
        yield [Span(piece, "label")]
