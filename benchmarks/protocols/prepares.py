"""How long the kubelet waits for claims."""

import asyncio
import statistics
import time
from functools import partial

from benchmarks.drivers import PINFOLD, Driver
from benchmarks.figures import Figure, percentile
from benchmarks.protocols import claims
from benchmarks.protocols.node import Node, full_node
from benchmarks.protocols.rig import Site, new_host, running

CALLS, ROUNDS = 100, 3
AT_ONCE, BURSTS = 100, 3
# dra-driver-cpu lets itself five API requests a second, ten in a burst. The pace stays below that.
_PACE_SECONDS, _REFILL_SECONDS = 0.22, 2.5
# Pinfold's client closes a connection that has been unused for 15 s. The peer's watches keep its own open.
RESTED_CALLS, _REST_SECONDS = 3, 17


async def one_at_a_time(site: Site) -> list[Figure]:
    figures = []
    for title, pace, turns in (("back to back", 0, 1), ("paced", _PACE_SECONDS, ROUNDS)):
        # In turns, so that a change in the machine's speed falls on both.
        rounds = [await site.on_each(partial(_one_by_one, pace)) for _ in range(turns)]
        ours, peer = ([ms for pair in rounds for ms in pair[side] or ()] for side in (0, 1))
        for percent in (50, 99):
            theirs = percentile(peer, percent) if peer else None
            measure = f"Prepare, one at a time, {title}, p{percent}"
            figures.append(Figure(measure, percentile(ours, percent), "ms", limit=theirs, peer=theirs))
    # Pinfold then adds up what all other pods request. The peer does not look.
    slipped = await _one_by_one(_PACE_SECONDS, site, PINFOLD, is_raised=False)
    return [
        *figures,
        Figure("Prepare for a pod that admission missed, paced, p50", percentile(slipped, 50), "ms"),
    ]


async def after_a_rest(site: Site) -> list[Figure]:
    """On most nodes claims are minutes apart."""
    rested = partial(_one_by_one, _PACE_SECONDS, calls=RESTED_CALLS, rest=_REST_SECONDS)
    ours, peer = await site.on_each(rested)
    measure = f"Prepare after {_REST_SECONDS} s of rest, p50"
    return [Figure(measure, percentile(ours, 50), "ms", peer=peer and percentile(peer, 50))]


async def all_at_once(site: Site) -> list[Figure]:
    ours, peer = await site.on_each(_bursts)
    return [Figure(f"{AT_ONCE} claims at once", ours, "ms", limit=peer and peer / 5, peer=peer)]


async def _one_by_one(
    pace: float, site: Site, driver: Driver, *, is_raised: bool = True, calls: int = CALLS, rest: float = 0
) -> list[float]:
    times = []
    async with full_node(site, driver) as node:
        await asyncio.sleep(_REFILL_SECONDS)
        for _ in range(calls):
            await asyncio.sleep(rest)
            claim = await node.new_claim(is_raised=is_raised)
            await asyncio.sleep(pace / 2)
            held, seconds = await claims.prepare(node.rig, claim)
            times.append(seconds * 1000)
            claims.disjoint_union([held, *node.grants])
            await asyncio.sleep(pace / 2)
            await claims.release(node.rig, held)
    return times


async def _bursts(site: Site, driver: Driver) -> float:
    times = []
    new_host()
    async with running(site, driver) as rig:
        node = Node(rig)
        await node.connect()
        for _ in range(BURSTS):
            wanted = [await claims.allocate(rig, node.devices[n % 2], 1) for n in range(AT_ONCE)]
            await asyncio.sleep(_REFILL_SECONDS)
            began = time.perf_counter()
            answers = await asyncio.gather(*(claims.ask(rig, claim) for claim in wanted))
            times.append((time.perf_counter() - began) * 1000)
            grants = [claims.accept(rig, *pair) for pair in zip(wanted, answers, strict=True)]
            claims.disjoint_union(grants)
            for held in grants:
                await claims.release(rig, held)
    return statistics.median(times)
