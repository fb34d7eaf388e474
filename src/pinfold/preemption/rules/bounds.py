"""What victims must free at least for one request. Simple sums, which rule out most sets without a search."""

from collections.abc import Collection, Hashable, Iterator, Sequence

from pinfold.diagnose.rules.amounts import Amount, amount, charge
from pinfold.diagnose.rules.cluster_devices import Booking, Part
from pinfold.diagnose.rules.wants import Ask
from pinfold.preemption.rules.victims import Lack, Need

# A booking, and the pods that must all go to free it. Each is credited with all of it.
Gains = Sequence[tuple[Collection[str], Booking]]


def need_of(alternatives: Sequence[tuple[Ask, Sequence[Part]]], gains: Gains) -> Need:
    """Each alternative comes with the devices that it could take if they were free."""
    ways: list[list[Lack]] = []
    for ask, parts in alternatives:
        if ask.admin or ask.count is None:
            return [[]]
        for group in _groups(ask, parts):
            if len(group) >= ask.count:
                lacks = (*_of_devices(ask, ask.count, group, gains), *_of_counters(ask.count, group, gains))
                ways.append([lack for lack in lacks if lack.amount > 0])
    return ways


def _groups(ask: Ask, parts: Sequence[Part]) -> Collection[Sequence[Part]]:
    """All of the request's devices come from one of these."""
    if ask.count == 1 and all(part.shareable for part in parts):
        return [[part] for part in parts]
    if (rule := next((rule for rule in ask.rules if not rule.distinct), None)) is None:
        return [parts]
    groups: dict[Hashable, list[Part]] = {}
    for part in parts:
        for value in part.values(rule.attribute):
            groups.setdefault(value, []).append(part)
    return groups.values()


def _of_devices(ask: Ask, count: int, group: Sequence[Part], gains: Gains) -> Iterator[Lack]:
    members = set(group)
    own = [(users, one) for users, one in gains if one.part in members]
    if not any(part.shareable for part in group):
        yield _lack(count - sum(not part.taken for part in group), [(users, 1) for users, _ in own])
    elif all(part.shareable and not part.taken for part in group):
        for name in group[0].capacity:
            if all(name in part.capacity for part in group):
                least = min(charge(part.capacity[name], ask.amounts.get(name)) or 0 for part in group)
                shares = ((users, one.result.get("consumedCapacity") or {}) for users, one in own)
                freed = [(users, amount(share.get(name, "0"))) for users, share in shares]
                yield _lack(count * least - sum(max(part.free(name), 0) for part in group), freed)


def _of_counters(count: int, group: Sequence[Part], gains: Gains) -> Iterator[Lack]:
    if any(part.shareable or not part.draws for part in group):
        return
    keys = {(part.pool, key) for part in group for key in part.draws}
    least = min(sum(part.draws.values()) for part in group)
    freed = [
        (users, sum(drawn for key, drawn in one.part.draws.items() if (one.part.pool, key) in keys))
        for users, one in gains
    ]
    yield _lack(count * least - sum(max(pool.left.get(key, 0), 0) for pool, key in keys), freed)


def _lack(short: Amount, freed: Sequence[tuple[Collection[str], Amount]]) -> Lack:
    gains: dict[str, Amount] = {}
    for users, size in freed:
        for uid in users:
            gains[uid] = gains.get(uid, 0) + size
    return Lack(short, gains)
