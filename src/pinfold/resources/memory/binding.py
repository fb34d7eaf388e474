"""Answers the claims whose pods wait for hugepages. The controller's label says which those are."""

import asyncio
import contextlib
from collections.abc import Sequence
from dataclasses import replace

import structlog

from pinfold.core.resource import Services
from pinfold.core.state import NodeState
from pinfold.daemon.signal import wait_or_timeout
from pinfold.daemon.store import Store
from pinfold.kube.claim_status import Condition, DeviceStatus, condition_holds, report_status
from pinfold.kube.claims import read_claim
from pinfold.kube.client import ApiError, Client, Object
from pinfold.kube.informer import Informer
from pinfold.kube.paths import CLAIMS
from pinfold.model.claim import AllocationResult, Claim
from pinfold.model.device import MEMORY_DRIVER
from pinfold.model.errors import ClaimError
from pinfold.model.notice import Notice
from pinfold.resources.memory.growth import Growth, Pages
from pinfold.resources.memory.rules.allocate import pages_to_grow, read_shares
from pinfold.resources.memory.rules.free_pages import Promise
from pinfold.resources.memory.rules.offer import GROWTH, is_on_demand, is_wide
from pinfold.resources.memory.rules.state import MemoryState, promises
from pinfold.resources.memory.rules.waiting import NODE_LABEL, node_label
from pinfold.resources.memory.supply import MemorySupply

log = structlog.get_logger()

_RETRY_SECONDS = 1.0
_ROUND_SECONDS = 30.0  # Someone may shrink a pool, and nothing announces that.


class Binder:
    def __init__(
        self,
        store: Store[NodeState],
        client: Client,
        supply: MemorySupply,
        growth: Growth,
        services: Services,
        *,
        watches: bool,
    ) -> None:
        """Without `watches` it only gives back the pages of an earlier agent, as their claims end."""
        self._store = store
        self._client = client
        self._supply = supply
        self._growth = growth
        self._services = services
        self._granted = store.changes(lambda node: (MemoryState.of(node).grants,))
        self._watches = watches
        selector = f"{NODE_LABEL}={node_label(store.state.name)}"
        self._informer = Informer(client, CLAIMS, {"labelSelector": selector})
        # By claim UID: the allocation that was refused, and why. Until the claim's status says so.
        self._refused: dict[str, tuple[Sequence[AllocationResult], str]] = {}

    @property
    def problem(self) -> str | None:
        return self._informer.problem if self._watches else None

    async def run(self) -> None:
        changed = self._granted.connect(self._informer.changed)
        async with asyncio.TaskGroup() as tasks:
            if self._watches:
                tasks.create_task(self._informer.run())
                await self._informer.synced.wait()
            while True:
                changed.clear()
                await wait_or_timeout(changed, _ROUND_SECONDS if await self._round() else _RETRY_SECONDS)

    async def _round(self) -> bool:
        """False if something is left to do."""
        claims = self._claims()
        self._refused = {c.ref.uid: self._refused[c.ref.uid] for c, _ in claims if self._refusal(c)}
        needs = self._needs()
        # A pod deleted by force loses its allocation before the kubelet lets go of its pages.
        stranded = needs.keys() - {claim.ref.uid for claim, _ in claims}
        self._supply.withhold(sum((needs[uid] for uid in stranded), Pages()))
        # What was promised comes first, and may be gone after a reboot.
        promised = {claim.ref.uid for claim, raw in claims if self._holds(claim, raw, GROWTH.ready)}
        done = await self._trim()
        for uid in needs.keys() & promised.union(self._supply.state.grants):
            with contextlib.suppress(ClaimError):  # A prepare call tries again, and tells the pod.
                await self._growth.provide(uid, needs[uid])
        for claim, raw in claims:
            if claim.ref.uid not in promised:
                # Until the runtime names their pods, pages that claims have touched would count twice.
                done &= self._store.state.in_sync and await self._answer(claim, raw)
        return await self._trim() and done

    async def _trim(self) -> bool:
        try:
            await self._growth.trim(self._needs)
        except ClaimError as error:
            self._store.notify(Notice("HugepagesFailed", f"cannot give hugepages back: {error}"))
            return False
        return True

    async def _answer(self, claim: Claim, raw: Object) -> bool:
        try:
            condition = await self._decide(claim)
            # The scheduler must see the smaller capacity first, or it chooses this device again.
            if condition.type == GROWTH.failed and not self._services.is_published:
                return False
            statuses = [DeviceStatus(MEMORY_DRIVER, result, condition) for result in self._waiting(claim)]
            await report_status(self._client, raw, statuses)
        except ApiError as error:
            if error.status not in (404, 409):
                message = f"cannot report on the claim's hugepages, so its pod waits: {error}"
                self._store.notify(Notice("HugepagesFailed", message, claim.ref))
            return False
        return True

    async def _decide(self, claim: Claim) -> Condition:
        supplies = self._supply.state.supplies
        cause = self._refusal(claim)
        here = {r.device for r in claim.results if r.pool == self._store.state.name and not is_wide(r.device)}
        if not cause and (gone := here - supplies.keys()):
            cause = f"this node no longer offers {', '.join(sorted(gone))}"
        if not cause:
            try:
                needs = self._to_grow(claim)
            except ClaimError as error:
                # Every node would say the same, so a failure would send the pod round in a loop.
                self._store.notify(Notice("HugepagesFailed", str(error), claim.ref))
                return Condition(GROWTH.ready, False, "InvalidClaim", str(error))
            try:
                await self._growth.provide(claim.ref.uid, needs)
                await self._require_free(claim, needs)
                return Condition(GROWTH.ready, True, "Grown")
            except ClaimError as error:
                cause = str(error)
        self._refused[claim.ref.uid] = claim.results, cause
        message = f"node {self._store.state.name}: {cause}"
        self._store.notify(Notice("HugepagesFailed", message, claim.ref))
        return Condition(GROWTH.failed, True, "NotSupplied", message)

    async def _require_free(self, claim: Claim, needs: Pages) -> None:
        """A pool can grow and have no page more to give: the kernel first counts in its surplus pages."""
        node = self._store.state
        if claim.ref.uid in self._supply.state.grants:
            return
        waiting = [
            _grown_for(other, self._growth.supplied(other.ref.uid))
            for other, _ in self._claims()
            if other.ref != claim.ref and other.ref.uid not in self._supply.state.grants
        ]
        try:
            await self._supply.require_free(_grown_for(claim, needs), [*promises(node), *waiting])
        except ClaimError:
            self._growth.withdraw(claim.ref.uid)
            raise

    def _refusal(self, claim: Claim) -> str:
        """Empty if the claim's present allocation has not been refused."""
        results, cause = self._refused.get(claim.ref.uid, ((), ""))
        return cause if results == claim.results else ""

    def _claims(self) -> list[tuple[Claim, Object]]:
        """Anyone may set the label, so only the allocation counts."""
        claims = ((read_claim(raw, MEMORY_DRIVER), raw) for raw in self._informer.objects.values())
        return [(c, raw) for c, raw in claims if self._waiting(c) and not self._holds(c, raw, GROWTH.failed)]

    def _waiting(self, claim: Claim) -> list[AllocationResult]:
        return [r for r in claim.results if r.pool == self._store.state.name and is_on_demand(r.device)]

    def _holds(self, claim: Claim, raw: Object, condition: str) -> bool:
        return all(condition_holds(raw, MEMORY_DRIVER, result, condition) for result in self._waiting(claim))

    def _to_grow(self, claim: Claim) -> Pages:
        """Raises ClaimError. A device that spans the machine has no pages on demand."""
        placed = replace(claim, results=tuple(r for r in claim.results if not is_wide(r.device)))
        return pages_to_grow(read_shares(self._supply.state.supplies, self._store.state.name, placed))

    def _needs(self) -> dict[str, Pages]:
        needs = {uid: pages_to_grow(grant.shares) for uid, grant in self._supply.state.grants.items()}
        for claim, _ in self._claims():
            with contextlib.suppress(ClaimError):
                if not self._refusal(claim):
                    needs[claim.ref.uid] = needs.get(claim.ref.uid, Pages()) | self._to_grow(claim)
        return {uid: pages for uid, pages in needs.items() if pages}


def _grown_for(claim: Claim, pages: Pages) -> Promise:
    return Promise(claim.ref, pages, on_demand=pages)
