"""A duty that fails ends neither the others nor the controller, whose process also serves the webhook."""

import asyncio
from collections import Counter

from pinfold.config.programs import ControllerConfig
from pinfold.controller import main
from pinfold.controller.lease import Lease
from pinfold.controller.metrics import ControllerMetrics
from pinfold.daemon.endpoints import HealthServer
from pinfold.kube.paths import CLAIMS
from pinfold.kube.queue import WorkQueue
from pinfold.patches.evicting import Evicting
from pinfold.resources.memory.pointing import Pointing
from testing.stub_api import StubApi, write_kubeconfig
from testing.waiting import running, until


async def test_a_failed_duty_is_run_again_and_the_replica_stays_ready(tmp_path, monkeypatch):
    seen, servers = Counter(), []

    def evict(*_):
        seen["evictions"] += 1
        if seen["evictions"] == 1:
            raise KeyError("planted")

    async def label(*_):
        seen["pointing"] += 1

    async def take(_):
        return True

    async def serve_health(server, *_):
        servers.append(server)

    async def run_late(duty, run=Evicting.run):
        await until(lambda: seen["pointing"])  # So that the claim is known when it starts listening.
        await run(duty)

    monkeypatch.setattr(Evicting, "run", run_late)
    monkeypatch.setattr(Evicting, "_claim_changed", evict)
    monkeypatch.setattr(Pointing, "_label", label)
    monkeypatch.setattr(Lease, "_take", take)
    monkeypatch.setattr(HealthServer, "run", serve_health)
    async with StubApi() as api:
        api.put(f"{CLAIMS}/a", {})
        config = ControllerConfig("pinfold", write_kubeconfig(tmp_path / "kubeconfig", {"server": api.url}))
        async with running(main.serve(config)) as serving:
            await until(lambda: seen["evictions"] == 2)
            api.put(f"{CLAIMS}/b", {})
            await until(lambda: seen == {"evictions": 3, "pointing": 2})
            assert not serving.done()
            (health,) = servers
            assert (await health._answer("/readyz", {})).status == 200
            metrics = await health._answer("/metrics", {})
            assert b'pinfold_loop_failures_total{loop="evictions"} 1.0' in metrics.body


async def test_a_queue_that_is_run_again_finishes_the_key_that_it_was_at():
    attempts = []

    async def reconcile(key):
        attempts.append(key)
        await asyncio.Event().wait()

    queue = WorkQueue("duty", reconcile, ControllerMetrics().reconciles)
    queue.add("a")
    async with running(queue.run()):
        await until(lambda: attempts)
        queue.add("a")
    async with running(queue.run()):
        await until(lambda: attempts == ["a", "a"], timeout=3)
