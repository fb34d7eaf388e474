"""Finds a node's accounts among its slices. Whoever has the node can write anything there."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from pinfold.model.books import Account
from pinfold.model.device import CPU_DRIVER
from pinfold.model.placeholder import RESOURCES
from pinfold.slices.accounts import ACCOUNTS, decode_accounts

_LONGEST = 2048  # Ample for every resource.
_LARGEST = 1 << 62


@dataclass(frozen=True, slots=True)
class SliceAccounts:
    node: str
    generation: int
    slice_count: int
    text: str


def slice_accounts(item: Mapping[str, Any]) -> SliceAccounts | None:
    """None for a slice that does not speak for its node's accounts."""
    spec, pool = item["spec"], item["spec"]["pool"]
    if spec["driver"] != CPU_DRIVER or pool["name"] != spec.get("nodeName"):
        return None
    text = (item["metadata"].get("annotations") or {}).get(ACCOUNTS, "")[:_LONGEST]
    return SliceAccounts(pool["name"], pool.get("generation", 0), pool.get("resourceSliceCount", 1), text)


def pool_accounts(slices: Iterable[SliceAccounts]) -> dict[str, Account] | None:
    """By resource. None while the pool is absent or incomplete: a missing slice may be the one with them."""
    slices = list(slices)
    generation = max((one.generation for one in slices), default=0)
    current = [one for one in slices if one.generation == generation]
    if not current or len(current) < current[0].slice_count:
        return None
    return {
        account.resource: account
        for account in decode_accounts(max(one.text for one in current))
        if account.resource in RESOURCES
        and all(0 <= amount < _LARGEST for amount in (account.pool, account.requested, account.withheld))
    }
