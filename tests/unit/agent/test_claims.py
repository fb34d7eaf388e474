"""What the kubelet's calls have in common for every driver."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from pinfold.agent.claims import ClaimService
from pinfold.agent.metrics import Metrics
from pinfold.daemon.signal import Signal
from pinfold.daemon.store import Store
from pinfold.environment import Environment
from pinfold.handover.threads import Threads
from pinfold.model.claim import ClaimRef
from pinfold.resources.cpu.rules.answers import CpuRules
from testing.values import node_state
from testing.waiting import until


class SlowToErase(CpuRules):
    driver = "dra.cpu"

    def __init__(self):
        self.records = SimpleNamespace(erase=self._erase)
        self.began, self.may_end, self.released = threading.Event(), threading.Event(), []

    def _erase(self, claim):
        self.began.set()
        assert self.may_end.wait(10)
        self.released.append(claim)

    def count_call(self, call, result, seconds):
        pass


@pytest.mark.parametrize("cancellations", [1, 2, 3])
async def test_a_release_ends_however_often_its_call_is_cancelled(cancellations):
    resource, claim = SlowToErase(), ClaimRef("default", "a", "claim-a")
    env, metadata = Environment(client=None, boot_id="boot"), SimpleNamespace(remove=lambda claim: None)
    service = ClaimService(
        resource, env, Store(node_state(), print), Signal(), metadata, Metrics(), None, None
    )
    call = asyncio.create_task(service.unprepare(claim))
    await until(resource.began.is_set)
    for _ in range(cancellations):
        call.cancel()
        assert not (await asyncio.wait([call], timeout=0.01))[0]
    resource.may_end.set()
    await asyncio.wait([call])
    assert (call.cancelled(), resource.released) == (True, [claim])


async def test_a_release_that_a_handover_interrupts_ends_without_an_error():
    resource, claim = SlowToErase(), ClaimRef("default", "a", "claim-a")
    began, threads = threading.Event(), Threads(lambda _: ThreadPoolExecutor(1))

    def remove(_):
        began.set()
        assert resource.may_end.wait(10)

    env = Environment(client=None, boot_id="boot", thread=threads.make)
    store, metadata = Store(node_state(), print), SimpleNamespace(remove=remove)
    service = ClaimService(resource, env, store, Signal(), metadata, Metrics(), None, None)
    call = asyncio.create_task(service.unprepare(claim))
    await until(began.is_set)
    call.cancel()
    finishing = asyncio.create_task(threads.finish())
    await asyncio.sleep(0)  # Now the thread takes no more jobs.
    resource.may_end.set()
    await asyncio.wait([call, finishing])
    assert (call.cancelled(), resource.released) == (True, [claim])
