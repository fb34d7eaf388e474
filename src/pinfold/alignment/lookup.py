"""Asks the kubelet for a claim's plugin devices, with as much patience as the claim deserves."""

import asyncio
from collections.abc import Container
from pathlib import Path

from pinfold.alignment.rules.devices import Devices, devices_for
from pinfold.daemon.backoff import Backoff
from pinfold.environment import Environment
from pinfold.kubelet.pod_resources import BusyError
from pinfold.model.claim import Claim
from pinfold.model.errors import PinfoldError

_BRIEF_SECONDS, _PATIENT_SECONDS = 0.5, 5.0
# The kubelet answers 100 calls a second, of all its callers together.
_FIRST_RETRY_SECONDS, _LONGEST_RETRY_SECONDS = 0.02, 0.5


class Lookup:
    def __init__(self, env: Environment, kubelet_root: Path) -> None:
        self._list = env.sockets.list_containers
        self._kubelet_root = kubelet_root
        # By claim UID: its pods, and their devices, which they keep for life.
        self._known: dict[str, tuple[tuple[str, ...], Devices]] = {}
        self._is_silent = False  # It has let a call time out, and has answered none since.

    async def briefly(self, claim: Claim) -> Devices:
        """For a claim that does not insist. A kubelet that cannot say has given it none."""
        if self._is_silent:
            return self._remembered(claim) or ()
        try:
            return await self._ask(claim, _BRIEF_SECONDS, BusyError)
        except PinfoldError:
            return ()

    async def patiently(self, claim: Claim) -> Devices:
        """Raises PinfoldError."""
        return await self._ask(claim, _PATIENT_SECONDS, PinfoldError)

    async def once(self, claim: Claim) -> Devices:
        """Raises PinfoldError."""
        return await self._ask(claim, _PATIENT_SECONDS, BusyError)

    def keep_only(self, uids: Container[str]) -> None:
        self._known = {uid: known for uid, known in self._known.items() if uid in uids}

    def _remembered(self, claim: Claim) -> Devices | None:
        pod_uids, devices = self._known.get(claim.ref.uid, ((), None))
        return devices if pod_uids == claim.pod_uids else None

    async def _ask(self, claim: Claim, seconds: float, passing: type[PinfoldError]) -> Devices:
        if (devices := self._remembered(claim)) is not None:
            return devices
        # A PodGroup's claim names no pod.
        pod = (claim.ref.namespace, claim.pod_names[0]) if len(claim.pod_names) == 1 else None
        backoff, failure = Backoff(_FIRST_RETRY_SECONDS, _LONGEST_RETRY_SECONDS), None
        try:
            async with asyncio.timeout(seconds):
                while True:
                    try:
                        containers = await self._list(self._kubelet_root, pod)
                        break
                    except passing as error:
                        failure = error
                    await asyncio.sleep(backoff.next())
        except TimeoutError:
            self._is_silent |= failure is None
            raise failure or PinfoldError(f"the kubelet's PodResources took over {seconds:g} s") from None
        self._is_silent = False
        devices = devices_for(claim.ref, containers, is_one_pod=pod is not None)
        if claim.pod_uids:
            self._known[claim.ref.uid] = claim.pod_uids, devices
        return devices
