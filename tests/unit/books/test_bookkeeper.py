"""When the bookkeeper speaks, by a clock that the test moves."""

from dataclasses import replace
from types import SimpleNamespace

import pytest

from pinfold.books.bookkeeper import Bookkeeper
from pinfold.core.state import NodeState
from pinfold.daemon.store import Store
from pinfold.model.books import Account, KubeletBooks
from pinfold.slices.accounts import decode_accounts, encode_accounts
from pinfold.slices.features import ServerFeatures
from testing.values import EIGHT_CPUS

FINE, LINGERING = Account("cpu", 4000, 0, 0), Account("cpu", 4000, 5000, 0)


class Office:
    features = ServerFeatures()

    def __init__(self, published=(), is_ready=True):
        self.accounts, self.notices = encode_accounts(published), []
        rules = SimpleNamespace(accounts=lambda _: [self._account], is_ready=lambda _: is_ready)
        node = NodeState("n", EIGHT_CPUS, (rules,), kubelet=KubeletBooks(), runtime_problem=None)
        self.store = Store(node, self.notices.append)
        self._keeper = Bookkeeper(
            self.store, SimpleNamespace(monotonic=lambda: self._now), self, lambda *_: None
        )

    def publish_accounts(self, accounts):
        self.accounts = accounts

    async def at(self, second, account):
        self._now, self._account = second, account
        await self._keeper.draw_up()
        return decode_accounts(self.accounts)


async def test_a_pod_that_takes_its_grace_period_to_end_raises_no_alarm():
    office = Office()
    for second, account in ((0, LINGERING), (31, LINGERING), (32, FINE), (33, LINGERING), (72, LINGERING)):
        assert await office.at(second, account) == []
    assert office.notices == []
    assert await office.at(73, LINGERING) == [LINGERING]
    assert [notice.reason for notice in office.notices] == ["PoolShortfall"]


async def test_a_shortfall_that_the_last_agent_published_stands():
    assert await Office([LINGERING]).at(0, LINGERING) == [LINGERING]


@pytest.mark.parametrize("doubt", [{"runtime_problem": "away"}, {"kubelet": None}])
async def test_the_accounts_stand_while_the_agent_cannot_tell(doubt):
    office = Office([withheld := Account("cpu", 0, 0, 2000)])
    office.store.commit(replace(office.store.state, **doubt))
    assert await office.at(0, FINE) == [withheld]


async def test_the_account_of_a_resource_that_is_not_ready_stands():
    withheld = Account("cpu", 0, 0, 2000)
    assert await Office([withheld], is_ready=False).at(0, FINE) == [withheld]
    assert await Office([withheld]).at(0, FINE) == []
