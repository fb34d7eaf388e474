"""The claims that were just admitted and may be stored any moment. The replicas share them in a ConfigMap.

Anyone can have an entry made, so one may delay another claim and never refuses it.
"""

import asyncio
import random
import time
from dataclasses import dataclass

import msgspec

from pinfold.admission.batches import Batches
from pinfold.admission.rules.amounts import Amounts
from pinfold.admission.rules.cost import Cost
from pinfold.admission.rules.quota import Usage
from pinfold.kube.client import ApiError, Client

# A claim that is not stored this long after its review is taken for made up, or refused by another check.
VOID_SECONDS = 3.0
_KEY = "arrivals"
_MOST_ENTRIES = 512
_UID_LENGTH = 12  # The end of a UID tells claims apart, and a made-up one cannot swell the ConfigMap.
# Until it is compacted, etcd keeps every version of the ConfigMap.
_BYTES_A_SECOND, _EMPTY_BYTES = 128 << 10, 1 << 10
_LONGEST_PAUSE_SECONDS = 0.05


class _Entry(msgspec.Struct, array_like=True, frozen=True):
    namespace: str
    uid: str
    amounts: Amounts
    time: float


@dataclass(frozen=True, slots=True)
class Arrival:
    namespace: str
    uid: str
    amounts: Amounts
    usage: Usage
    read_at: float  # When the reading of `usage` began, in Unix time.


class Arrivals:
    def __init__(self, client: Client, namespace: str, name: str, tasks: asyncio.TaskGroup) -> None:
        self._client = client
        self._path = f"/api/v1/namespaces/{namespace}/configmaps/{name}"
        self._batches = Batches(tasks, self._enter_all, at_once=1)
        self._next_write = 0.0

    async def enter(self, arrival: Arrival) -> bool:
        """False if it does not fit beside the others, whose fate it must then wait for."""
        return await self._batches.ask(self._path, arrival)

    async def _enter_all(self, path: str, arrivals: list[Arrival]) -> list[bool]:
        while True:
            await asyncio.sleep(self._next_write - time.monotonic())
            stored = await self._client.get(path)
            now = time.time()
            # Kept for longer than they count, since an arrival's reading is a little older than this.
            entries = [one for one in _read(stored.get("data")) if abs(now - one.time) < 2 * VOID_SECONDS]
            entered = _enter(entries, arrivals, now)
            if not any(entered):
                return entered
            text = msgspec.json.encode(entries[-_MOST_ENTRIES:]).decode()
            self._next_write = time.monotonic() + (_EMPTY_BYTES + len(text)) / _BYTES_A_SECOND
            try:
                await self._client.update(path, stored | {"data": {_KEY: text}})
            except ApiError as error:
                if error.status != 409:
                    raise
                self._next_write = time.monotonic() + random.uniform(0, _LONGEST_PAUSE_SECONDS)
            else:
                return entered


def _read(data: dict[str, str] | None) -> list[_Entry]:
    try:
        return msgspec.json.decode((data or {}).get(_KEY, "[]"), type=list[_Entry])
    except msgspec.DecodeError:
        return []


def _enter(entries: list[_Entry], arrivals: list[Arrival], now: float) -> list[bool]:
    """Appends those that fit."""
    stored: dict[int, set[str]] = {}  # For each reading, which many arrivals share.
    entered = []
    for arrival in arrivals:
        usage, uid = arrival.usage, arrival.uid[-_UID_LENGTH:]
        if id(usage) not in stored:
            stored[id(usage)] = {one[-_UID_LENGTH:] for one in usage.charges}
        on_their_way = (
            one.amounts
            for one in entries
            if one.namespace == arrival.namespace
            and one.uid != uid
            and one.uid not in stored[id(usage)]
            and one.time + VOID_SECONDS > arrival.read_at
        )
        entered.append(usage.refusal(Cost(arrival.amounts), on_their_way) is None)
        if entered[-1]:
            entries.append(_Entry(arrival.namespace, uid, arrival.amounts, round(now, 2)))
    return entered
