"""Keeps each claim's device metadata and status equal to its grants. No pod waits for this."""

import asyncio
from collections.abc import Sequence
from typing import Any

import structlog

from pinfold.agent.claims import ClaimService
from pinfold.alignment.rules.verdict import ALIGNED, NOT_ALIGNED, Verdict
from pinfold.core.state import NodeState
from pinfold.daemon.backoff import Backoff
from pinfold.daemon.signal import wait_or_timeout
from pinfold.daemon.store import Store
from pinfold.kube.claim_status import Condition, DeviceStatus, report_status
from pinfold.kube.claims import claim_path, read_claim
from pinfold.kube.client import ApiError, Client, Object
from pinfold.model.claim import AllocationResult, ClaimRef
from pinfold.model.granted import Granted
from pinfold.model.notice import Notice

log = structlog.get_logger()

# Lets a claim's other drivers finish, so that one write serves all, and its containers start first.
_GATHER_SECONDS = 0.5
# For each driver: the grant, where the kernel disagrees with it, and how it lies to plugin devices.
_Report = list[tuple[Granted, str, Verdict | None]]
_FIRST_RETRY_SECONDS, _LONGEST_RETRY_SECONDS = 1.0, 300.0


class Reporter:
    def __init__(
        self, services: Sequence[ClaimService[Any]], client: Client, store: Store[NodeState]
    ) -> None:
        self._judged = store.changes(lambda node: (node.shortfalls,))
        self._notify = store.notify
        self._services = services
        self._client = client
        self._said: set[str] = set()

    async def keep_metadata(self) -> None:
        changed = self._listen()
        for claims in self._services:
            await claims.remove_stray_metadata()
        while True:
            changed.clear()
            problems = [problem for claims in self._services for problem in await claims.refresh_metadata()]
            for claim, problem in problems:
                self._notify(Notice("MetadataStale", problem, claim))
            await wait_or_timeout(changed, _LONGEST_RETRY_SECONDS if problems else None)
            await asyncio.sleep(_GATHER_SECONDS)

    async def keep_status(self) -> None:
        changed = self._judged.connect(self._listen())
        reported: dict[ClaimRef, _Report] = {}
        backoff = Backoff(_FIRST_RETRY_SECONDS, _LONGEST_RETRY_SECONDS)
        while True:
            await asyncio.sleep(_GATHER_SECONDS)
            changed.clear()
            wanted: dict[ClaimRef, _Report] = {}
            for claims in self._services:
                for uid, granted in claims.described.items():
                    if (shortfall := claims.shortfall(uid)) is not None:
                        report = granted, shortfall, claims.aligner.verdict(uid)
                        wanted.setdefault(granted.claim, []).append(report)
            reported = {
                claim: grants
                for claim, grants in wanted.items()
                if reported.get(claim) == grants or await self._report(claim, grants)
            }
            if is_done := len(reported) == len(wanted):
                backoff.reset()
            await wait_or_timeout(changed, None if is_done else backoff.next())

    def _listen(self) -> asyncio.Event:
        changed = asyncio.Event()
        for claims in self._services:
            for signal in (claims.changed, claims.described_anew, claims.aligner.judged):
                signal.connect(changed)
        return changed

    async def _report(self, ref: ClaimRef, grants: _Report) -> bool:
        """False if it is to be tried again."""
        try:
            claim = await self._client.get(claim_path(ref.namespace, ref.name))
            statuses = [status for granted in grants for status in _statuses(claim, *granted)]
            if statuses and not await report_status(self._client, claim, statuses):
                self._off("the API server drops it; turn on the DRAResourceClaimDeviceStatus gate")
        except ApiError as error:
            if error.status == 403:
                self._off("this account may not patch resourceclaims/status; grant the chart's rights")
            log.debug("cannot write a claim's status", claim=str(ref), error=str(error))
            # Without the rights, trying again would be a write for each claim in every round.
            return error.status in (403, 404)
        except (KeyError, TypeError):  # The node must go on pinning, whatever is in a claim.
            log.exception("cannot read a claim's status", claim=str(ref))
        return True

    def _off(self, why: str) -> None:
        if why not in self._said:
            self._said.add(why)
            log.warning(f"claims do not show what they were granted: {why}")


def _statuses(claim: Object, granted: Granted, shortfall: str, verdict: Verdict | None) -> list[DeviceStatus]:
    """Nothing for a claim that was replaced, or allocated anew elsewhere."""
    current = read_claim(claim, granted.driver)
    if current.ref.uid != granted.claim.uid or [_place(result) for result in current.results] != [
        _place(device.result) for device in granted.devices
    ]:
        return []
    statuses = []
    # A device that a claim both watches and uses has one entry, and the use comes last.
    pairs = sorted(zip(current.results, granted.devices, strict=True), key=lambda p: not p[0].admin_access)
    for result, device in pairs:
        condition = _condition(device.fault, "" if result.admin_access else shortfall)
        statuses.append(DeviceStatus(granted.driver, result, condition, device.facts))
        if verdict and result.request in verdict.requests:
            reason = ALIGNED if verdict.is_aligned else NOT_ALIGNED
            aligned = Condition(ALIGNED, verdict.is_aligned, reason, verdict.message)
            statuses.append(DeviceStatus(granted.driver, result, aligned))
    return statuses


def _condition(fault: str, shortfall: str) -> Condition:
    if fault:
        return Condition("Ready", False, "Unhealthy", fault)
    return Condition("Ready", not shortfall, "NotEnforced" if shortfall else "Granted", shortfall)


def _place(result: AllocationResult) -> tuple[str, str, str]:
    return result.request, result.pool, result.device
