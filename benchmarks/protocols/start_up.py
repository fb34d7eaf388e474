"""How soon a driver is ready when the kubelet and the runtime keep it waiting for nothing."""

import asyncio
import socket
import statistics
import time

from benchmarks.drivers import Driver
from benchmarks.figures import Figure
from benchmarks.protocols.rig import Site, new_host, running
from lab.agent import AGENT_PORT
from lab.waiting import wait_for
from lab.web import http_get

STARTS = 7


async def until_ready(site: Site) -> list[Figure]:
    ours, peer = await site.on_each(_median_seconds)
    return [Figure("Start to ready, with a prompt kubelet", ours, "s", 1, peer)]


async def _median_seconds(site: Site, driver: Driver) -> float:
    def is_ready() -> bool:
        status, _ = http_get(lambda: socket.create_connection(("127.0.0.1", AGENT_PORT)), driver.ready_path)
        return status == 200

    new_host()
    times = []
    for _ in range(STARTS):
        async with running(site, driver) as rig:
            await rig.runtime.admit()
            await asyncio.to_thread(wait_for, f"{driver.name} to be ready", is_ready, interval=0.01)
            times.append(time.perf_counter() - rig.started)
    return statistics.median(times)
