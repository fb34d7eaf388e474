"""How many L3s packed claims span as they arrive and leave, beside the kubelet's rule and a lower bound.

A claim's lower bound is the fewest L3s of its device that would hold it on an
idle machine, so it is the same for every rule. Excess is L3s spanned above that bound. The avoidable
part is what lies above the fewest L3s possible with the CPUs that were free at that moment.
"""

import itertools
import random
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from benchmarks.figures import Figure, WrongAnswerError
from benchmarks.kubelet_rule import kubelet_rule
from pinfold.cli.local.samples import SAMPLES
from pinfold.config.programs import CpuConfig, GroupBy
from pinfold.model.cpuset import CpuSet
from pinfold.model.machine import Machine
from pinfold.resources.cpu.mover import MENDING_SECONDS, REST_SECONDS
from pinfold.resources.cpu.rules.grant import Relocation
from pinfold.resources.cpu.rules.moving.plan import Movable, MovePlan
from pinfold.resources.cpu.rules.moving.reasons import first_mending
from pinfold.resources.cpu.rules.moving.room import with_fewer_l3s
from pinfold.resources.cpu.rules.offer import offer
from pinfold.resources.cpu.rules.placement.layout import L3, NUMA, largest_first, layout_of
from pinfold.resources.cpu.rules.placement.narrowest import fewest
from pinfold.resources.cpu.rules.placement.place import place
from testing.machines import regular_machine
from testing.snapshots import read_snapshot

EXCESS_TARGET, MOVING_TARGET = 0.5, 0.25
_REST = round(REST_SECONDS / MENDING_SECONDS)  # In arrivals: one comes between any two mendings.
LOADS = (70, 90)
SEEDS = (0, 1)
GROUPINGS = (GroupBy.NUMA_NODE, GroupBy.MACHINE)
ARRIVALS = 400
# CPUs in a claim, and how often. Sizes above half of the largest device are left out.
SIZES = {1: 10, 2: 20, 3: 5, 4: 20, 6: 10, 8: 15, 12: 6, 16: 7, 24: 3, 32: 3, 48: 0.5, 64: 0.5}
MADE_UP = {
    "2 x 16 cores, 8 L3s": regular_machine(sockets=2, l3s=4, cores=4),
    "2 x 128 cores, 32 L3s": regular_machine(sockets=2, l3s=16, cores=8),
    "2 x 96 cores, 8 nodes, 24 L3s": regular_machine(sockets=2, nodes=4, l3s=3, cores=8),
    "2 x 24 cores, sub-NUMA": SAMPLES["intel-snc"](),
}

Rule = Callable[[CpuSet, int], CpuSet]
Result = tuple[tuple[str, ...], Counter[str], Counter[str]]  # Labels, ours, and the baseline's.


@dataclass(frozen=True)
class Arrival:
    leaving: tuple[int, ...]  # Earlier arrivals, by number, that end first.
    device: CpuSet
    count: int


def trace(machine: Machine, group_by: GroupBy, load: int, seed: int) -> list[Arrival]:
    """Random claims leave until the next fits under the load. First fit picks its device."""
    draw = random.Random(f"{load}/{seed}")
    devices = [device.cpus for device in offer(machine, CpuConfig(group_by=group_by)).devices]
    room = {device: len(device) for device in devices}
    most = sum(room.values()) * load // 100
    sizes = [size for size in SIZES if size <= max(1, max(room.values()) // 2)]
    arrivals: list[Arrival] = []
    running: list[int] = []
    for count in draw.choices(sizes, [SIZES[size] for size in sizes], k=ARRIVALS):
        leaving = []
        while sum(arrivals[n].count for n in running) + count > most or max(room.values()) < count:
            leaving.append(running.pop(draw.randrange(len(running))))
            room[arrivals[leaving[-1]].device] += arrivals[leaving[-1]].count
        device = next(device for device in devices if room[device] >= count)
        room[device] -= count
        running.append(len(arrivals))
        arrivals.append(Arrival(tuple(leaving), device, count))
    return arrivals


class Node:
    """The claims that run, each placed by a rule and never moved."""

    def __init__(self, machine: Machine, rule: Rule) -> None:
        self.machine, self.rule = machine, rule
        self.held: dict[int, CpuSet] = {}  # By the number of the arrival.
        self.tally: Counter[str] = Counter()

    @property
    def free(self) -> CpuSet:
        return self.machine.online - CpuSet.union(self.held.values())

    def replay(self, arrivals: Sequence[Arrival]) -> Counter[str]:
        for number, arrival in enumerate(arrivals):
            for leaver in arrival.leaving:
                del self.held[leaver]
            self.prepare(arrivals, number)
            pool = self.free & arrival.device
            cpus = self.held[number] = self.rule(pool, arrival.count)
            if len(cpus) != arrival.count or not cpus <= pool:
                raise WrongAnswerError(f"asked for {arrival.count} of {pool}, a rule gave {cpus}")
            self.count(arrival, pool, cpus)
        return self.tally

    def prepare(self, arrivals: Sequence[Arrival], number: int) -> None:
        """Before that arrival is placed."""

    def count(self, arrival: Arrival, pool: CpuSet, cpus: CpuSet) -> None:
        machine, layout = self.machine, layout_of(self.machine)
        spans = layout.spans(cpus.mask)
        bound = fewest(largest_first(layout.levels[L3], arrival.device.mask), arrival.count)
        possible = fewest(largest_first(layout.levels[L3], pool.mask), arrival.count)
        cores = {machine.by_id[cpu].core for cpu in cpus}
        self.tally.update(
            claims=1,
            bound=bound,
            excess=spans[L3] - bound,
            avoidable=spans[L3] - possible,
            nodes=spans[NUMA],
            split=sum(not machine.cores[core] <= cpus for core in cores),
        )


class MovingNode(Node):
    """All claims are relocatable, and move by the agent's rules and within its rate limits."""

    def __init__(self, machine: Machine) -> None:
        super().__init__(machine, partial(place, machine))
        self._moved_at: dict[int, int] = {}

    def prepare(self, arrivals: Sequence[Arrival], number: int) -> None:
        def no_moves() -> MovePlan:
            rested = (n for n in self.held if number - self._moved_at.get(n, -_REST) >= _REST)
            shares = (Movable(str(n), (0,), self.held[n], arrivals[n].device, Relocation()) for n in rested)
            return MovePlan(self.machine, tuple(shares), self.free)

        self._move(first_mending(no_moves()), number, "mends")
        new = arrivals[number]
        self._move(with_fewer_l3s(no_moves(), new.device, new.count, whole_cores=False), number, "moves")

    def _move(self, plan: MovePlan, number: int, kind: str) -> None:
        layout = layout_of(self.machine)
        for share, cpus in plan.moves.items():
            before, after = (
                Counter(self.machine.by_id[cpu].numa for cpu in one) for one in (share.cpus, cpus)
            )
            # So a claim's excess at its arrival is the most that it ever has.
            is_wider = layout.spans(cpus.mask)[L3] > layout.spans(share.cpus.mask)[L3]
            if before != after or is_wider or not cpus <= (self.free | share.cpus) & share.within:
                raise WrongAnswerError(f"a claim was moved from {share.cpus} to {cpus}")
            self.held[int(share.claim_uid)], self._moved_at[int(share.claim_uid)] = cpus, number
            self.tally.update({kind: 1})


def machines(snapshots: Path) -> Iterator[tuple[str, Machine]]:
    yield from MADE_UP.items()
    for archive in sorted(snapshots.glob("*.tar.bz2")):
        with tempfile.TemporaryDirectory() as root:
            machine = read_snapshot(archive, Path(root))
        yield archive.name.removesuffix(".tar.bz2"), machine


def row(name: str, ours: Counter[str], theirs: Counter[str]) -> str:
    pairs = (f"{ours[key]} / {theirs[key]}" for key in ("excess", "avoidable", "nodes", "split"))
    return f"{name:32}{ours['bound']:>8}" + "".join(f"{pair:>16}" for pair in pairs)


def measure(snapshots: Path) -> list[Figure]:
    if not snapshots.is_dir():
        print(f"No snapshots in {snapshots}: made-up machines only.")
    fixed: list[Result] = []
    moving: list[Result] = []
    for name, machine in machines(snapshots):
        for group_by, load, seed in itertools.product(GROUPINGS, LOADS, SEEDS):
            arrivals = trace(machine, group_by, load, seed)
            labels = name, f"by {group_by}", f"{load}% load", f"seed {seed}"
            baseline = Node(machine, partial(kubelet_rule, machine)).replay(arrivals)
            fixed.append((labels, Node(machine, partial(place, machine)).replay(arrivals), baseline))
            moving.append((labels, MovingNode(machine).replay(arrivals), baseline))
    figures = compare("Placement", fixed, EXCESS_TARGET) + compare("Relocatable", moving, MOVING_TARGET)
    tally = totals(moving)[0]
    for kind, why in (("moves", "to make room"), ("mends", "to mend a spread")):
        figures.append(Figure(f"Relocatable: moves for each claim, {why}", tally[kind] / tally["claims"], ""))
    return figures


def compare(title: str, results: list[Result], target: float) -> list[Figure]:
    print(f"\n{title}: sums over all claims, Pinfold / kubelet.")
    titles = ("L3 excess", "avoidable", "NUMA nodes", "shared cores")
    print(f"{'':32}{'L3 bound':>8}" + "".join(f"{title:>16}" for title in titles))
    for label in dict.fromkeys(labels[part] for part in range(3) for labels, *_ in results):
        print(row(label, *totals([result for result in results if label in result[0]])))
    ours, theirs = totals(results)
    print(row("All", ours, theirs))

    worse = [result for result in results if result[1]["excess"] > result[2]["excess"]]
    print("\nTraces with more L3s than the baseline:")
    for labels, one, other in worse:
        print(f"  {', '.join(labels)}: excess {one['excess']} against {other['excess']}")
    ratio = ours["excess"] / max(1, theirs["excess"])
    return [
        Figure(f"{title}: excess L3s, against the kubelet's rule", ratio, "times", target),
        Figure(f"{title}: traces of {len(results)} worse than that rule", len(worse), "", 0),
    ]


def totals(results: list[Result]) -> tuple[Counter[str], Counter[str]]:
    return sum((ours for _, ours, _ in results), Counter()), sum(
        (theirs for *_, theirs in results), Counter()
    )
