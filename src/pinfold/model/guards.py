"""Attributes by which a CPU device turns away a claim that it cannot deliver, and the selectors for them.

The scheduler reads no parameters, so admission adds these selectors to the claims that have some.
"""

import hashlib
import json
import re
from collections.abc import Mapping
from typing import Any

from pinfold.model.tuning import QUIET_ATTRIBUTE

# The most CPUs that a share can have now in each way. Absent while all free CPUs would do.
WHOLE_CORES = "dra.cpu/maxWholeCoreCPUs"
SPREAD_CORES = "dra.cpu/maxSpreadCoreCPUs"
SPREAD_L3 = "dra.cpu/maxSpreadL3CPUs"
SPREAD_NUMA = "dra.cpu/maxSpreadNUMACPUs"
LIMITS = (WHOLE_CORES, SPREAD_CORES, SPREAD_L3, SPREAD_NUMA)
# Followed by the tag of a request that the device has lately refused.
REFUSED = "dra.cpu/refused_"
_TAG_LENGTH = 12


def at_least(limit: str, amount: int) -> str:
    return f"{_read(limit, amount)} >= {amount}"


def unlimited(limit: str) -> str:
    """For a request without an amount, which takes all of a device."""
    return f"{_read(limit, -1)} == -1"


def is_quiet() -> str:
    return f"{_read(QUIET_ATTRIBUTE, 'false')} == true"


def not_refused(tag: str) -> str:
    return f"{_read(REFUSED + tag, 'false')} == false"


def asks_of(request: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """A request's `exactly`, or its alternatives, by the name that an allocation would give each."""
    name = request.get("name", "")
    if request.get("exactly"):
        return {name: request["exactly"]}
    return {f"{name}/{one.get('name', '')}": one for one in request.get("firstAvailable") or ()}


def tag_of(namespace: str, devices: Mapping[str, Any], ask: Mapping[str, Any]) -> str:
    """The same for all claims from one template. `devices` is that field of the claim's spec.

    The agent works it out anew, so that no tenant can have another's claims turned away.
    """
    essence = [namespace, devices.get("config"), ask.get("capacity"), ask.get("count")]
    return hashlib.sha256(json.dumps(essence, sort_keys=True).encode()).hexdigest()[:_TAG_LENGTH]


def is_guard(expression: str) -> bool:
    """Whether it is one of the selectors above."""
    untagged = re.sub("refused_[0-9a-f]+", "refused_", expression)
    return re.sub(r"\b[0-9]+\b", "1", untagged) in _SHAPES


def _read(attribute: str, default: object) -> str:
    """A selector that reads a missing attribute without a fallback fails the pod."""
    return f'device.attributes["dra.cpu"].?{attribute.partition("/")[2]}.orValue({default})'


_SHAPES = {not_refused(""), is_quiet(), *map(unlimited, LIMITS), *(at_least(limit, 1) for limit in LIMITS)}
