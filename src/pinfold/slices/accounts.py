"""A node's accounts, as its agent publishes them: in an annotation of one of its `dra.cpu` slices."""

import contextlib
from collections.abc import Iterable
from dataclasses import replace

import msgspec

from pinfold.model.books import Account

ACCOUNTS = "pinfold.dev/accounts"


def encode_accounts(accounts: Iterable[Account]) -> str:
    """Empty while all is in order. Pods come and go, so their requests show only in a shortfall."""
    told = [one if one.shortfall else replace(one, pool=0, requested=0) for one in accounts]
    told = [one for one in told if one.withheld or one.shortfall]
    return msgspec.json.encode(told).decode() if told else ""


def decode_accounts(text: str) -> list[Account]:
    """Nothing for what no agent would write."""
    with contextlib.suppress(msgspec.DecodeError):
        return msgspec.json.decode(text, type=list[Account])
    return []
