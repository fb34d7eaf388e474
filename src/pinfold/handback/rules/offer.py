"""Keeps a refused claim's successor from the same spot, and turns away as few other claims as it can."""

import contextlib
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from pinfold.model import guards
from pinfold.model.allocation import consumed
from pinfold.model.claim import Claim
from pinfold.model.device import CACHE_DRIVER, CAPACITIES, CPU_DRIVER, MEMORY_DRIVER, Device
from pinfold.model.errors import ClaimError
from pinfold.model.granted import Granted

_AMOUNT_FACTS = {CPU_DRIVER: "allocatedNumCPUs", MEMORY_DRIVER: "bytes", CACHE_DRIVER: "ways"}
_MOST_TAGS = 8  # On one device. Each is an attribute.


@dataclass(frozen=True, slots=True)
class Bar:
    """What one device does not offer for now."""

    device: str
    claim_uid: str
    holders: frozenset[str]  # The release of any of these claims may make room.
    tag: str = ""  # It turns away only the requests with this tag.
    ceiling: int = 0  # Without a tag: its capacity stays below this.

    @property
    def spot(self) -> tuple[str, str | int]:
        """The device, and whom it turns away. A bar takes the place of the last one on its spot."""
        return self.device, self.tag or self.ceiling

    def stands(self, granted_uids: Collection[str]) -> bool:
        return self.claim_uid not in granted_uids and all(uid in granted_uids for uid in self.holders)


def bars_for(
    driver: str,
    claim: Claim,
    spec: Mapping[str, Any],
    others: Iterable[Granted],
    *,
    in_the_way: Collection[str],
    leaving: Collection[str],
) -> list[Bar]:
    """For a claim that was refused. The scheduler charges no device for the `leaving` ones of the others."""
    capacity, tags = CAPACITIES.get(driver, ""), _tags(claim.ref.namespace, spec.get("devices") or {})
    charged: Counter[str] = Counter()
    holders: dict[str, set[str]] = {}
    for granted in others:
        for share in granted.devices:
            holders.setdefault(share.result.device, set()).add(granted.claim.uid)
            if granted.claim.uid not in leaving:
                charged[share.result.device] += int(share.facts.get(_AMOUNT_FACTS.get(driver, ""), 0))
    results = [result for result in claim.results if not result.admin_access]
    for result in results:
        with contextlib.suppress(ClaimError):
            charged[result.device] += consumed(result, capacity, 0, advice="")
    # One tagged request is enough to keep the whole claim from this choice of devices.
    tagged = [(result.device, tags[result.request]) for result in results if result.request in tags]
    return [
        Bar(name, claim.ref.uid, frozenset((*holders.get(name, ()), *in_the_way)), tag, charged[name])
        for name, tag in dict.fromkeys(tagged or [(result.device, "") for result in results])
    ]


def _tags(namespace: str, devices: Mapping[str, Any]) -> dict[str, str]:
    """By request, for those whose selectors heed their tag."""
    tags = {}
    for request in devices.get("requests") or ():
        for name, ask in guards.asks_of(request).items():
            tag = guards.tag_of(namespace, devices, ask)
            if {"cel": {"expression": guards.not_refused(tag)}} in (ask.get("selectors") or ()):
                tags[name] = tag
    return tags


def barred(
    driver: str, devices: Iterable[Device], bars: Sequence[Bar], *, shareable: bool
) -> Iterator[Device]:
    """`bars` has the newest last. `shareable` says whether the API server keeps consumable capacity."""
    capacity = CAPACITIES.get(driver, "")
    for device in devices:
        own = [bar for bar in bars if bar.device == device.name]
        if tags := [guards.REFUSED + bar.tag for bar in own if bar.tag][-_MOST_TAGS:]:
            device = replace(device, attributes={**device.attributes, **dict.fromkeys(tags, True)})
        ceilings = [bar.ceiling for bar in own if not bar.tag]
        if not ceilings or device.binding:  # Pages on demand have a ceiling of their own.
            yield device
        elif shareable and device.shareable and capacity in device.capacity:
            most = min(device.capacity[capacity], min(ceilings) - device.policy(capacity).step)
            if most > 0:
                yield replace(device, capacity={**device.capacity, capacity: most})
