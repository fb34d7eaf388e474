"""How long the runtime waits for NRI replies."""

import statistics
from functools import partial

from benchmarks.drivers import Driver
from benchmarks.figures import Figure, percentile
from benchmarks.protocols.node import CLAIMANTS, CONTAINERS, Node, full_node
from benchmarks.protocols.rig import Site, new_host, running

ROUNDS = 200
SIZES, SYNCHRONIZATIONS = (250, 1250, 2500), 5
_LIMITS_MS = {"CreateContainer, shared": 5, "CreateContainer, claimant": 20, "StartContainer, claimant": 20}
_OTHER_HOOKS_MS, _SYNCHRONIZE_MS, _RSS_MIB = 20, 400, 64
_LINEAR = 1.25  # Twice the containers may cost this much more for each.


async def on_a_full_node(site: Site) -> list[Figure]:
    (ours, peak), theirs = await site.on_each(_churn)
    peer, peer_peak = theirs or ({}, None)
    figures = [
        Figure(f"{hook}, p99", ours.pop(hook), "ms", limit, peer.pop(hook, None))
        for hook, limit in _LIMITS_MS.items()
    ]
    worst = max(ours.values()), max(peer.values(), default=None)
    return [
        *figures,
        Figure("Any other hook, p99", worst[0], "ms", _OTHER_HOOKS_MS, worst[1]),
        Figure(f"Peak RSS, {CONTAINERS} containers", peak, "MiB", _RSS_MIB, peer_peak),
    ]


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


async def _churn(site: Site, driver: Driver) -> tuple[dict[str, float], float]:
    async with full_node(site, driver) as node:
        await churn(node, ROUNDS)
        p99 = {hook: percentile(seconds, 99) * 1000 for hook, seconds in node.seconds.items()}
        return p99, node.rig.memory_mib("VmHWM")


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
