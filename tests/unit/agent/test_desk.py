"""What all three drivers' desks share."""

import asyncio
from types import SimpleNamespace

import pytest

from pinfold.agent.desk import Desk
from pinfold.model.claim import ClaimRef


class SlowDesk(Desk):
    def __init__(self):
        super().__init__(None, None, None, SimpleNamespace(remove=lambda claim: None))
        self.began, self.may_end, self.released = asyncio.Event(), asyncio.Event(), []

    async def _release(self, claim):
        self.began.set()
        await self.may_end.wait()
        self.released.append(claim)


SlowDesk.__abstractmethods__ = frozenset()


@pytest.mark.parametrize("cancellations", [1, 2, 3])
async def test_a_release_ends_however_often_its_call_is_cancelled(cancellations):
    desk, claim = SlowDesk(), ClaimRef("default", "a", "claim-a")
    call = asyncio.create_task(desk.unprepare(claim))
    await desk.began.wait()
    for _ in range(cancellations):
        call.cancel()
        assert not (await asyncio.wait([call], timeout=0.01))[0]
    desk.may_end.set()
    await asyncio.wait([call])
    assert (call.cancelled(), desk.released) == (True, [claim])
