"""How long the runtime waits for NRI replies."""

import math
import statistics
from collections.abc import Iterator, Mapping
from functools import partial
from typing import NamedTuple

from benchmarks.drivers import Driver
from benchmarks.figures import Figure, percentile
from benchmarks.protocols.node import CLAIMANTS, CONTAINERS, Node, full_node
from benchmarks.protocols.rig import Site, new_host, running

ROUNDS = 200
SIZES, SYNCHRONIZATIONS = (250, 1250, 2500), 5
_OTHER_HOOKS_MS, _SYNCHRONIZE_MS = 20, 400
_LINEAR = 1.25  # Twice the containers may cost this much more for each.


class _Limit(NamedTuple):
    most: float
    times_the_peer: float = math.inf

    def beside(self, peer: float | None) -> float:
        return min(self.most, peer * self.times_the_peer) if peer else self.most


_LIMITS = {  # In milliseconds.
    "CreateContainer, shared": _Limit(5, 1.25),
    "CreateContainer, claimant": _Limit(20, 1),
    "StartContainer, claimant": _Limit(20),
}
_RSS = _Limit(64, 1.1)  # In MiB.


class Churn(NamedTuple):
    seconds: Mapping[str, list[float]]  # By hook.
    peak_mib: float


async def on_a_full_node(site: Site) -> list[Figure]:
    ours, theirs = await site.on_each(_churn)
    return list(judge(ours, theirs))


def judge(ours: Churn, theirs: Churn | None) -> Iterator[Figure]:
    def of_both(hook: str, percent: int) -> list[float | None]:
        times = (side.seconds.get(hook) if side else None for side in (ours, theirs))
        return [percentile(one, percent) * 1000 if one else None for one in times]

    def slowest_other(side: Churn) -> float:
        return max(percentile(one, 99) for hook, one in side.seconds.items() if hook not in _LIMITS) * 1000

    for hook, limit in _LIMITS.items():
        own, peer = of_both(hook, 50)
        yield Figure(f"{hook}, p50", own, "ms", peer=peer)
        own, peer = of_both(hook, 99)
        yield Figure(f"{hook}, p99", own, "ms", limit.beside(peer), peer)
    peer = theirs and slowest_other(theirs)
    yield Figure("Any other hook, p99", slowest_other(ours), "ms", _OTHER_HOOKS_MS, peer)
    peer = theirs and theirs.peak_mib
    yield Figure(f"Peak RSS, {CONTAINERS} containers", ours.peak_mib, "MiB", _RSS.beside(peer), peer)


async def synchronize(site: Site) -> list[Figure]:
    times = {size: await site.on_each(partial(_first_connection, size)) for size in SIZES}
    half, whole = SIZES[-2:]
    growth = [b and b / a * half / whole for a, b in zip(times[half], times[whole], strict=True)]
    return [
        *(
            Figure(f"Synchronize, {size:,} containers", ours, "ms", _SYNCHRONIZE_MS, peer)
            for size, (ours, peer) in times.items()
        ),
        Figure(
            f"Synchronize, time for each, {whole:,} over {half:,}", growth[0], "times", _LINEAR, growth[1]
        ),
    ]


async def churn(node: Node, rounds: int) -> None:
    for _ in range(rounds):
        await node.end(node.any_running(claimant=True))
        await node.start(await node.new_grant())
        node.check()
        await node.end(node.any_running(claimant=False))
        await node.start()
        await node.resize(node.any_running(claimant=False))
        node.check()


async def _churn(site: Site, driver: Driver) -> Churn:
    async with full_node(site, driver) as node:
        await churn(node, ROUNDS)
        return Churn(node.seconds, node.rig.memory_mib("VmHWM"))


async def _first_connection(containers: int, site: Site, driver: Driver) -> float:
    """The worst case: a new process, and every container in need of an update."""
    new_host()
    async with running(site, driver) as rig:
        node = Node(rig)
        await node.connect()
        for _ in range(CLAIMANTS):
            node.add(await node.new_grant())
        for _ in range(containers - CLAIMANTS):
            node.add()
    times = []
    for _ in range(SYNCHRONIZATIONS):
        for workload in node.workloads.values():
            workload.told = rig.machine.online
        async with running(site, driver) as node.rig:
            times.append(await node.connect() * 1000)
    return statistics.median(times)
