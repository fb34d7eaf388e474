"""The agent's part: it stops offering what it could not deliver, and then marks the claim."""

import asyncio
import contextlib
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

import structlog

from pinfold.core.resource import Resource
from pinfold.core.state import NodeState
from pinfold.daemon.backoff import Backoff
from pinfold.daemon.signal import Signal
from pinfold.daemon.store import Store
from pinfold.handback.rules.offer import Bar, barred, bars_for
from pinfold.kube.claim_status import Condition, DeviceStatus, report_status
from pinfold.kube.claims import claim_path, read_claim
from pinfold.kube.client import ApiError, Client, Object
from pinfold.model.claim import Claim, ClaimRef
from pinfold.model.device import Device
from pinfold.model.errors import UndeliverableError
from pinfold.model.handback import REFUSED_PODS, UNDELIVERABLE, marks_of
from pinfold.slices.features import ServerFeatures

log = structlog.get_logger()

_FIRST_PAUSE_SECONDS = 30.0  # Outlasts the controller's longest wait.
# A lower capacity also keeps other tenants' claims away. A tag does not.
_LONGEST_PAUSE_SECONDS, _LONGEST_TAGGED_SECONDS = 60.0, 300.0
_FORGET_SECONDS = 300.0  # After a pause has ended.
_PUBLISH_SECONDS, _LOOK_SECONDS = 3.0, 0.05
_TRIES = 4  # The scheduler and the claim's other drivers write its status too.


@dataclass(slots=True)
class _Spot:
    """A device, for the requests of one tag or for those that reach one ceiling."""

    pauses: Backoff
    bar: Bar | None = None
    timer: asyncio.TimerHandle | None = None


class Refusals:
    def __init__(
        self,
        resource: Resource[Any, Any, Any],
        client: Client,
        store: Store[NodeState],
        is_published: Callable[[], bool],
    ) -> None:
        assert resource.driver
        self.changed = Signal()
        self._driver = resource.driver
        self._resource = resource
        self._client = client
        self._store = store
        self._is_published = is_published
        self._spots: dict[tuple[str, str | int], _Spot] = {}  # The last refusal last.

    def narrowed(self, devices: Sequence[Device], features: ServerFeatures) -> Sequence[Device]:
        granted = self._resource.grants(self._store.state)
        if not (bars := [one.bar for one in self._spots.values() if one.bar and one.bar.stands(granted)]):
            return devices
        return list(barred(self._driver, devices, bars, shareable=features.consumable_capacity))

    async def mark(self, ref: ClaimRef, refusal: UndeliverableError, leaving: Collection[str]) -> bool:
        """Whether the claim now asks for its pods to be handed back."""
        bars: list[Bar] = []
        for _ in range(_TRIES):
            try:
                raw = await self._client.get(claim_path(ref.namespace, ref.name))
                claim, node = read_claim(raw, self._driver), self._store.state
                # A PodGroup keeps its claim's allocation, so a successor would come to the same spot.
                if claim.ref != ref or not claim.pod_uids or {r.pool for r in claim.results} != {node.name}:
                    break
                # Where no controller acts, the kubelet's tries must not keep the device from others.
                marked = {mark.pod_uids for mark in marks_of(raw) if mark.driver == self._driver}
                if not bars and claim.pod_uids not in marked:
                    bars = await self._bar(claim, raw, refusal, leaving)
                condition = Condition("Ready", False, UNDELIVERABLE, str(refusal))
                data = {REFUSED_PODS: list(claim.pod_uids)}
                statuses = [DeviceStatus(self._driver, one, condition, data) for one in claim.results]
                if await report_status(self._client, raw, statuses):
                    return True
                break
            except ApiError as error:
                if error.status != 409:
                    log.warning("cannot mark a claim as undeliverable", claim=str(ref), error=str(error))
                    break
        for bar in bars:
            self._lift(bar)
        return False

    async def _bar(
        self, claim: Claim, raw: Object, refusal: UndeliverableError, leaving: Collection[str]
    ) -> list[Bar]:
        """The scheduler must see this before the successor, or it chooses the same device."""
        node = self._store.state
        others = [self._resource.status(node, grant) for grant in self._resource.grants(node).values()]
        spec = raw.get("spec") or {}
        bars = bars_for(self._driver, claim, spec, others, in_the_way=refusal.holder_uids, leaving=leaving)
        for bar in bars:
            longest = _LONGEST_TAGGED_SECONDS if bar.tag else _LONGEST_PAUSE_SECONDS
            spot = self._spots.pop(bar.spot, _Spot(Backoff(_FIRST_PAUSE_SECONDS, longest)))
            self._spots[bar.spot], spot.bar = spot, bar
            _set_timer(spot, spot.pauses.next(), self._lift, bar)
        self.changed.send()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_PUBLISH_SECONDS):
                while not self._is_published():  # noqa: ASYNC110 - the publisher announces nothing.
                    await asyncio.sleep(_LOOK_SECONDS)
        return bars

    def _lift(self, bar: Bar) -> None:
        if (spot := self._spots.get(bar.spot)) and spot.bar is bar:
            spot.bar = None
            _set_timer(spot, _FORGET_SECONDS, self._spots.pop, bar.spot)
            self.changed.send()


def _set_timer(spot: _Spot, seconds: float, call: Callable[[Any], object], argument: object) -> None:
    if spot.timer:
        spot.timer.cancel()
    spot.timer = asyncio.get_running_loop().call_later(seconds, call, argument)
