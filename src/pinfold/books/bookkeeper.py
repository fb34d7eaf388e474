"""Draws up the node's accounts after each change, for its slice, its events and its metrics."""

import asyncio
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Protocol

from pinfold.books.rules.warnings import patience, shortfall_notice, uncovered_notice
from pinfold.core.state import NodeState
from pinfold.daemon.clock import Clock
from pinfold.daemon.signal import wait_or_timeout
from pinfold.daemon.standing import Standing
from pinfold.daemon.store import Store
from pinfold.daemon.watches import Watch, Watches
from pinfold.model.books import Account
from pinfold.model.sources import Source
from pinfold.slices.accounts import decode_accounts, encode_accounts
from pinfold.slices.features import ServerFeatures

_GATHER_SECONDS = 0.5  # Keeps the work out of the way of a pod's start.
_REVIEW_SECONDS = 30.0  # No hook tells when the kubelet has resized a pod's cgroup.
_SETTLED_SECONDS = 10.0  # After a change. Watching is worth its cost only from then on.


class Board(Protocol):
    """Where the accounts are published."""

    @property
    def features(self) -> ServerFeatures | None: ...

    @property
    def accounts(self) -> str:
        """The last that were published, by this agent or the one before."""

    def publish_accounts(self, accounts: str) -> None: ...


class Bookkeeper:
    """While it cannot tell, as without the runtime, what was last said stands."""

    def __init__(
        self, store: Store[NodeState], clock: Clock, board: Board, show: Callable[[Account, int], None]
    ) -> None:
        """`show` gets each account, and the shortfall that has lasted."""
        self._store, self._clock, self._board, self._show = store, clock, board, show
        self._changed = store.changes(_inputs).connect()
        self._turn = asyncio.Lock()
        self._standing = Standing(store.notify, clock)
        self._short_since: dict[str, float] = {}  # By resource.
        self._warned: set[tuple[str, str]] = set()  # Resource and pod UID.

    async def run(self, watches: Watches, sources: Callable[[], Iterable[Source]]) -> None:
        """`sources` gives all that the accounts read of the host."""
        with watches.watch("accounts") as watch:
            while True:
                await asyncio.sleep(_GATHER_SECONDS)
                if self._changed.is_set():
                    self._changed.clear()
                    await wait_or_timeout(self._changed, min(await self._draw_up(), _SETTLED_SECONDS))
                else:
                    await watch.renew(sources())
                    await self._review(watch)

    async def _review(self, watch: Watch) -> None:
        """Returns when the next one is due, and could come out otherwise."""
        node, features = self._store.state, self._board.features

        def may_rest() -> bool:
            is_unchanged = self._store.state is node and self._board.features == features
            return is_unchanged and not (self._short_since or self._changed.is_set()) and watch.is_calm

        pause = await self._draw_up()
        if not may_rest():
            await wait_or_timeout(self._changed, pause)
            return
        while may_rest():
            await wait_or_timeout(self._changed, self._clock.until_beat(_REVIEW_SECONDS))

    async def draw_up(self) -> None:
        """At once, for the first slices."""
        await self._store.until(_is_complete, _GATHER_SECONDS)
        self._changed.set()
        await self._draw_up()

    async def _draw_up(self) -> float:
        """Gives the seconds after which to look again."""
        async with self._turn:
            node = self._store.state
            # The features tell whether the scheduler counts claims by itself.
            if not (node.in_sync and node.kubelet and self._board.features):
                return _REVIEW_SECONDS
            accounts = await asyncio.to_thread(_accounts, node)
            self._warn_pods(accounts)
            return self._tell(accounts, is_complete=_is_complete(node))

    def _tell(self, accounts: Sequence[Account], *, is_complete: bool) -> float:
        now, since = self._clock.monotonic(), self._short_since
        published = decode_accounts(self._board.accounts)
        since |= {one.resource: -math.inf for one in published if one.shortfall}
        since = self._short_since = {a.resource: since.get(a.resource, now) for a in accounts if a.shortfall}
        told, pause = [], _REVIEW_SECONDS
        for account in accounts:
            if account.shortfall and (left := since[account.resource] + patience(account) - now) > 0:
                told.append(replace(account, requested=account.pool))
                pause = min(pause, left)
            else:
                told.append(account)
            self._show(account, told[-1].shortfall)
        if not is_complete:
            told += [old for old in published if all(new.resource != old.resource for new in accounts)]
        self._board.publish_accounts(encode_accounts(told))
        self._standing.update(shortfall_notice(account) for account in told if account.shortfall)
        return pause

    def _warn_pods(self, accounts: Sequence[Account]) -> None:
        uncovered = {
            (account.resource, one.pod.uid): one for account in accounts for one in account.uncovered
        }
        for key, one in uncovered.items():
            if key not in self._warned:
                self._store.notify(uncovered_notice(key[0], one))
        self._warned = set(uncovered)


def _inputs(node: NodeState) -> tuple[object, ...]:
    supply = node.states, node.machine, node.unplugged, node.kubelet
    return *supply, node.containers, node.sandboxes, node.runtime_problem


def _is_complete(node: NodeState) -> bool:
    return all(rules.is_ready(node) for rules in node.rules)


def _accounts(node: NodeState) -> list[Account]:
    return [account for rules in node.rules if rules.is_ready(node) for account in rules.accounts(node)]
