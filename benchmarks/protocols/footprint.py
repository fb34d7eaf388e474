"""What a driver takes of its node: memory, and CPU time and API writes while nothing happens."""

import asyncio
import sys
import time

from prometheus_client.parser import text_string_to_metric_families

from benchmarks.drivers import PINFOLD, Driver
from benchmarks.figures import Figure, WrongAnswerError
from benchmarks.protocols import claims
from benchmarks.protocols.hooks import churn
from benchmarks.protocols.node import Node, full_node
from benchmarks.protocols.rig import HOST_ROOT, Site, new_host, running
from pinfold.kube.client import Client
from pinfold.patches.rules.patch import PATCHES
from testing.patches import patch_object, selector
from testing.resctrl_machines import hardware
from testing.resctrl_mount import mounted_double

IDLE_SECONDS = 60
CLAIMS, BATCH = 10_000, 50
_SETTLE_SECONDS = 20  # The pauses between audits have grown to their full length by then.
_WRITES = ("POST", "PUT", "PATCH", "APPLY", "DELETE")
_RDT_MACHINE = "amd-2s"
_EVERY_FEATURE = (
    "--group-by=uncorecache",
    "--expose-pcie-roots",
    "--publish-node-allocatable-resource-mapping",
    "--hugepages-on-demand=hugepages-2Mi=4Gi",
    "--manage-rdt",
    "--cache-claim-ways=4",
    "--cache-claim-groups=2",
    "--shared-bandwidth=20G",
    "--startup-taint=pinfold.dev/starting",
)


async def idle(site: Site) -> list[Figure]:
    ours, theirs = await site.on_each(_idle)
    peer = theirs or (None, None)
    return [
        Figure("Idle, share of a CPU", ours[0], "%", 0.03, peer[0]),
        Figure(f"Idle, API writes in {IDLE_SECONDS} s", ours[1], "", 0, peer[1]),
    ]


async def with_every_feature(site: Site) -> list[Figure]:
    machine = hardware(_RDT_MACHINE).machine
    new_host(machine)
    gold = {"selectors": [selector('device.attributes["dra.cpu"].numaNodeID == 0')], "driver": "dra.cpu"}
    await site.api.create(PATCHES, patch_object(filter=gold, attributes={"a.example/tier": {"int": 1}}))
    with mounted_double(HOST_ROOT / "sys/fs/resctrl", _RDT_MACHINE):
        async with running(site, PINFOLD, *_EVERY_FEATURE, machine=machine) as rig:
            node = Node(rig)
            await node.connect()
            await node.fill()
            await churn(node, 50)
            await asyncio.sleep(_SETTLE_SECONDS)
            published = str(await rig.slices())
            if absent := [word for word in ("dra.cache", "dra.memory", "a.example") if word not in published]:
                raise WrongAnswerError(f"the slices show nothing of {absent}")
            peak = rig.memory_mib("VmHWM")
    await site.api.delete(PATCHES)
    return [Figure("Peak RSS, with every feature on", peak, "MiB", 80)]


async def endurance(site: Site) -> list[Figure]:
    """Not the peer, whose limit on requests would make it half an hour."""
    sizes = []
    async with full_node(site, PINFOLD) as node:
        for done in range(BATCH, CLAIMS + 1, BATCH):
            await _batch(node)
            if done % 1000 == 0:
                sizes.append(node.rig.memory_mib())
                print(f"{done} claims: {sizes[-1]:.1f} MiB", file=sys.stderr)
    return [Figure(f"RSS growth from claim 1,000 to {CLAIMS:,}", sizes[-1] - sizes[0], "MiB", 1)]


async def _batch(node: Node) -> None:
    rig = node.rig
    wanted = await asyncio.gather(*(claims.allocate(rig, node.devices[n % 2], 1) for n in range(BATCH)))
    grants = [(await claims.prepare(rig, claim))[0] for claim in wanted]
    started = [await node.start(held) for held in grants]
    node.check()
    for workload in started:
        await node.end(workload, release=False)
    for held in grants:
        await claims.release(rig, held)
    node.seconds.clear()


async def _idle(site: Site, driver: Driver) -> tuple[float, float]:
    at_first = await _api_writes(site.api)
    async with full_node(site, driver) as node:
        await asyncio.sleep(_SETTLE_SECONDS)
        if (writes := await _api_writes(site.api)) == at_first:
            raise WrongAnswerError("the API server's metrics do not show the writes that were made")
        began, used = time.monotonic(), node.rig.cpu_seconds()
        await asyncio.sleep(IDLE_SECONDS)
        share = (node.rig.cpu_seconds() - used) / (time.monotonic() - began)
        return share * 100, await _api_writes(site.api) - writes


async def _api_writes(api: Client) -> float:
    """By the server's own count. Nothing else is running, but for its renewal of its own lease."""
    lines = (await api.get_protobuf("/metrics")).decode().splitlines(keepends=True)
    text = "".join(line for line in lines if line.startswith("apiserver_request_total"))
    return sum(
        sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
        if sample.labels["verb"] in _WRITES and sample.labels["resource"] != "leases"
    )
