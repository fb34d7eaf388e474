"""Finding the claims behind grants that were recovered from CDI specs alone."""

import asyncio

from pinfold.agent.cpu_desk import CpuDesk
from pinfold.agent.keeper import Keeper
from pinfold.kube.claims import fetch_named_claim
from pinfold.kube.client import ApiError, Client
from pinfold.kube.pods import claim_names_on
from pinfold.model.device import CPU_DRIVER
from pinfold.model.errors import PinfoldError
from pinfold.node.effects import Notice

_LONGEST_RETRY_SECONDS = 30.0


class Takeover:
    def __init__(self, keeper: Keeper, client: Client, claims: CpuDesk) -> None:
        self._keeper = keeper
        self._client = client
        self._claims = claims
        # Slices published before this would count the adopted CPUs twice, and shrink for a moment.
        self.tried = asyncio.Event()

    async def run(self) -> None:
        pause = 0.5
        await self._keeper.in_sync.wait()
        while self._anonymous():
            try:
                await self._identify()
            except PinfoldError as error:
                forbidden = isinstance(error, ApiError) and error.status == 403
                remedy = "let the agent's account list pods" if forbidden else "trying again"
                message = f"cannot match adopted claims to pods, so they cannot restart: {error}; {remedy}"
                self._keeper.notify(Notice("TakeoverIncomplete", message))
            self.tried.set()
            await asyncio.sleep(pause)
            pause = min(pause * 2, _LONGEST_RETRY_SECONDS)
        self.tried.set()

    def _anonymous(self) -> set[str]:
        return {uid for uid, grant in self._keeper.state.ledger.grants.items() if grant.anonymous}

    async def _identify(self) -> None:
        node_name = self._keeper.state.name
        unknown = self._anonymous()
        found = []
        failure = None
        for namespace, name in await claim_names_on(self._client, node_name):
            try:
                claim = await fetch_named_claim(self._client, namespace, name, CPU_DRIVER)
            except ApiError as error:
                failure = error
                continue
            if (
                claim
                and claim.ref.uid in unknown
                and any(result.pool == node_name for result in claim.results)
            ):
                found.append(claim)
        # Stale specs go first: their CPUs may be in a live grant too.
        for uid in () if failure else unknown - {claim.ref.uid for claim in found}:
            await self._claims.release_unowned(uid)
        for claim in found:
            try:
                await self._claims.adopt(claim)
            except PinfoldError as error:
                self._keeper.notify(
                    Notice("TakeoverIncomplete", f"cannot adopt the claim: {error}", claim.ref)
                )
        if failure and self._anonymous():
            raise failure
