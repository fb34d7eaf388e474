"""A node's accounts, as its agent publishes them: in an annotation of one of its `dra.cpu` slices."""

import contextlib
from collections.abc import Iterable

import msgspec

from pinfold.model.books import Account

ACCOUNTS = "pinfold.dev/accounts"


class _Entry(msgspec.Struct):
    resource: str
    pool: int
    requested: int
    withheld: int


def encode_accounts(accounts: Iterable[Account]) -> str:
    """Empty while all is in order. Pods come and go, so their requests show only in a shortfall."""
    told = [
        _Entry(one.resource, *((one.pool, one.requested) if one.shortfall else (0, 0)), one.withheld)
        for one in accounts
        if one.withheld or one.shortfall
    ]
    return msgspec.json.encode(told).decode() if told else ""


def decode_accounts(text: str) -> list[Account]:
    """Nothing for what no agent would write."""
    with contextlib.suppress(msgspec.DecodeError, RecursionError):
        entries = msgspec.json.decode(text, type=list[_Entry])
        return [Account(*msgspec.structs.astuple(entry)) for entry in entries]
    return []
