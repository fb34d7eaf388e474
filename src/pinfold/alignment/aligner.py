"""Aims new claims at their pods' plugin devices, and judges those that are granted.

A prepare call waits for the kubelet's answer only if that can change its outcome. All else comes afterwards.
"""

import asyncio
import math
from typing import Any, NamedTuple

import structlog

from pinfold.alignment.lookup import Lookup
from pinfold.alignment.rules.aim import Part, aimed, awaiting_rest, part_of
from pinfold.alignment.rules.devices import Devices
from pinfold.alignment.rules.verdict import Verdict, judge, notices, require_aligned
from pinfold.config.programs import AgentConfig
from pinfold.core.rules import Rules
from pinfold.core.state import Grant, NodeState
from pinfold.daemon.backoff import Backoff
from pinfold.daemon.signal import Signal, wait_or_timeout
from pinfold.daemon.store import Store
from pinfold.environment import Environment
from pinfold.kube.claims import fetch_claim
from pinfold.kube.client import ApiError
from pinfold.kubelet.pod_resources import UnknownPodError
from pinfold.model.claim import Claim
from pinfold.model.errors import PinfoldError, TransientError
from pinfold.model.notice import Notice

log = structlog.get_logger()

_GATHER_SECONDS = 0.3  # After the prepare calls, and in time for the first write of the claim's status.
_PACE_SECONDS = 0.02  # Leaves most of the kubelet's rate limit to its other callers.
_FIRST_RETRY_SECONDS, _LONGEST_RETRY_SECONDS = 1.0, 60.0
_WARN_AFTER_SECONDS = 30.0  # A kubelet that is just starting does not know its pods yet.


class Aim(NamedTuple):
    claim: Claim  # With where its requests are to lie.
    part: Part | None = None
    devices: Devices = ()

    def require_met(self, node: NodeState, grant: Grant) -> None:
        """Raises ClaimError."""
        if self.part and self.part.insists:
            require_aligned(node, self.part, self.claim, grant, self.devices)


class Aligner:
    """For the claims of one resource."""

    def __init__(
        self, rules: Rules[Any, Any, Any], config: AgentConfig, env: Environment, store: Store[NodeState]
    ) -> None:
        self.judged = Signal()
        self._rules, self._client, self._clock, self._store = rules, env.client, env.clock, store
        self._is_single = config.cpu.single_numa_node
        self._lookup = Lookup(env, config.host_path(config.kubelet_root))
        self._claims: dict[str, Claim] = {}  # Those that are still to be judged.
        # By claim UID: the pods that it was judged for, and how.
        self._verdicts: dict[str, tuple[tuple[str, ...], Verdict | None]] = {}

    def verdict(self, uid: str) -> Verdict | None:
        """None also for a claim without plugin devices."""
        return self._verdicts.get(uid, ((), None))[1]

    async def aim(self, claim: Claim) -> Aim:
        """Raises ClaimError."""
        node = self._store.state
        may_have_devices = node.kubelet is None or node.kubelet.has_extended_resources
        if len(node.machine.numa_nodes) < 2 or not (may_have_devices or claim.configs or self._is_single):
            return Aim(claim)
        self._verdicts.pop(claim.ref.uid, None)
        if _has_plugins(node):
            self._claims[claim.ref.uid] = claim
        else:  # `run` is asleep.
            self._forget_ended()
        part = part_of(node, self._rules, claim, is_single=self._is_single)
        devices: Devices = ()
        if part.insists:
            devices = await self._surely(claim, may_have_devices=may_have_devices)
        elif part.has_choice and may_have_devices:
            devices = await self._lookup.briefly(claim)
        if not part.requests:
            return Aim(claim)
        return Aim(aimed(self._store.state, part, devices, is_single=self._is_single), part, devices)

    def accept(self, aim: Aim, grant: Grant) -> None:
        """Of a new grant, just before it is booked. Raises ClaimError."""
        aim.require_met(self._store.state, grant)
        if self._is_single and aim.part:
            self._store.commit(awaiting_rest(self._store.state, aim.part, grant), quietly=True)

    async def _surely(self, claim: Claim, *, may_have_devices: bool) -> Devices:
        if not may_have_devices:  # Unless the watch of the Node is behind.
            return await self._lookup.briefly(claim)
        try:
            return await self._lookup.patiently(claim)
        except PinfoldError as error:
            # A hand-back would take the device from other claims, and nothing is wrong with it.
            raise TransientError(
                f"the claim requires alignment, and its pod's devices are unknown: {error}; "
                "the kubelet will try again"
            ) from error

    async def run(self, changed: Signal) -> None:
        """`changed` is sent when the resource's grants may have changed."""
        wake, backoff = changed.connect(), Backoff(_FIRST_RETRY_SECONDS, _LONGEST_RETRY_SECONDS)
        failing_since = math.inf
        while True:
            await self._store.until(_has_plugins)
            await asyncio.sleep(_GATHER_SECONDS)
            wake.clear()
            self._forget_ended()
            if not (failure := await self._judge_new()):
                backoff.reset()
                failing_since = math.inf
                await wake.wait()
                continue
            failing_since = min(failing_since, now := self._clock.monotonic())
            if now - failing_since > _WARN_AFTER_SECONDS:
                message = f"the agent cannot tell whether claims lie beside their pods' devices: {failure}"
                self._store.notify(Notice("AlignmentUnknown", message))
            await wait_or_timeout(wake, backoff.next())

    def _forget_ended(self) -> None:
        grants = self._rules.grants(self._store.state)
        self._verdicts = {uid: one for uid, one in self._verdicts.items() if uid in grants}
        self._claims = {uid: one for uid, one in self._claims.items() if uid in grants}
        self._lookup.keep_only(grants)

    async def _judge_new(self) -> str:
        """Gives the reason why some claim is still to be judged."""
        failure = ""
        for uid, grant in self._rules.grants(self._store.state).items():
            is_judged = uid in self._verdicts and self._verdicts[uid][0] == tuple(grant.pod_uids)
            if is_judged or not grant.claim.name:
                continue
            try:
                await self._judge(grant)
            except (ApiError, PinfoldError) as error:
                log.debug("cannot judge a claim's alignment", claim=str(grant.claim), error=str(error))
                failure = str(error)
                if isinstance(error, UnknownPodError):  # The claim may have passed to another.
                    self._claims.pop(uid, None)
            await asyncio.sleep(_PACE_SECONDS)
        return failure

    async def _judge(self, grant: Grant) -> None:
        uid, driver = grant.claim.uid, self._rules.driver or ""
        claim = self._claims.get(uid) or await fetch_claim(self._client, grant.claim, driver)
        verdict = None
        if claim and claim.results:
            self._claims[uid] = claim  # Or each new try would ask the API server again.
            part = part_of(self._store.state, self._rules, claim, is_single=self._is_single)
            devices = await self._lookup.once(claim) if part.requests else ()
            if self._rules.grants(self._store.state).get(uid) is not grant:  # The next round has the new one.
                return
            verdict = judge(self._store.state, part, grant, devices)
        self._claims.pop(uid, None)
        self._verdicts[uid] = tuple(grant.pod_uids), verdict
        if claim and verdict:
            for notice in notices(claim, verdict):
                self._store.notify(notice)
            self.judged.send()


def _has_plugins(node: NodeState) -> bool:
    """Each device plugin shows in the Node before the scheduler sends a pod for it."""
    return bool(node.kubelet and node.kubelet.has_extended_resources) and len(node.machine.numa_nodes) > 1
