"""From samples and listings to the times in which something was sold twice, and what explains each."""

import bisect
import itertools
from dataclasses import dataclass

from tests.chaos.record import CPU, HUGEPAGES, RESOURCES, cpu_set
from tests.chaos.windows import holds

NOT_HELD = "without a placeholder"
SLIPPED, RELEASING, UNEXPLAINED = "sold before a placeholder", "sold before its release", "sold twice"


@dataclass
class Spell:
    resource: str
    cause: str
    opened: float
    length: float = 0.0
    most: int = 0  # In millicores or bytes.


def unheld(listing, resource):
    """What claims take beyond their pods' requests, and no placeholder holds."""
    pods = listing.pods.values()
    held = sum(pod.requests.get(resource, 0) for pod in pods if pod.is_placeholder)
    return max(sum(pod.lack(resource) for pod in pods) - held, 0)


def gaps(facts, end):
    """From the binding of a pod that slipped past admission, until it is held, handed back or gone."""
    steps = [(one.time, {(r, NOT_HELD): unheld(one, r) for r in RESOURCES}) for one in facts.listings]
    return _spells([*steps, (end, {})])


def oversales(facts, samples):
    """The times in which running containers were promised more than there is."""
    if not facts.listings:
        return []
    books = _Books(facts, samples)
    return _spells([(sample.time, books.excesses(sample)) for sample in samples])


def calm_seconds(spell, facts):
    """Those of a spell in which nothing was recovering from a kill. A new controller waits for the lease."""
    patience, calm, since = facts.patience, 0.0, spell.opened
    end = spell.opened + spell.length
    for kill in sorted(facts.kills, key=lambda kill: kill.time):
        recovery = patience.lease if kill.victim in ("controller", "kube-apiserver") else patience.repair
        calm += max(min(kill.time, end) - since, 0)
        since = max(since, kill.time + kill.length + recovery)
    return calm + max(end - since, 0)


def _spells(steps):
    found, current = [], {}
    for time, amounts in steps:
        for spell in current.values():
            spell.length = time - spell.opened
        before, current = current, {}
        for key, amount in amounts.items():
            if amount > 0:
                if (spell := before.get(key)) is None:
                    found.append(spell := Spell(*key, time))
                current[key], spell.most = spell, max(spell.most, amount)
    return found


class _Books:
    def __init__(self, facts, samples):
        self._facts, self._holds = facts, holds(samples, facts.lives).values()
        self._times = [listing.time for listing in facts.listings]
        self._forced_at = {life.pod: life.forced_at for life in facts.lives if life.forced_at is not None}
        self._bookings, self._bound_at, self._started_at = {}, {}, {}
        self._sold_in_gap = set()  # Pods and resources. A pod was bound between two listings.
        for before, listing in itertools.pairwise([facts.listings[0], *facts.listings]):
            for name in listing.pods.keys() - self._bookings.keys():
                self._bookings[name], self._bound_at[name] = listing.pods[name], before.time
                self._sold_in_gap |= {(name, r) for r in RESOURCES if unheld(before, r) or unheld(listing, r)}
        for sample in samples:
            for container in sample.containers.values():
                self._started_at.setdefault(container.pod, sample.time)

    def excesses(self, sample):
        """By resource and cause. A pod that was deleted by force is promised nothing."""
        running = {one.pod: one for one in sample.containers.values() if self._counts(one.pod, sample.time)}
        listing = self._facts.listings[max(bisect.bisect_right(self._times, sample.time) - 1, 0)]
        booked = {name for name in listing.pods if self._counts(name, sample.time)} | running.keys()
        found = {}
        for resource in RESOURCES:
            if resource == CPU:
                excess, releasing = self._of_pool(running, booked, sample.time)
            else:
                excess, releasing = self._of_pages(running, resource), 0
            for cause, most in ((SLIPPED, self._slipped(booked, resource)), (RELEASING, releasing)):
                found[resource, cause] = part = min(max(excess, 0), most)
                excess -= part
            found[resource, UNEXPLAINED] = excess
        return found

    def _counts(self, pod, time):
        booking = self._bookings.get(pod)
        return booking and not booking.is_placeholder and time < self._forced_at.get(pod, float("inf"))

    def _cpu_request(self, pod, time):
        """An upgrade shrinks Pinfold's old pods in place, at some moment between two listings."""
        after = bisect.bisect_right(self._times, time)
        around = self._facts.listings[max(after - 1, 0) : after + 1]
        bookings = [listing.pods[pod] for listing in around if pod in listing.pods]
        return min(one.requests.get(CPU, 0) for one in bookings or [self._bookings[pod]])

    def _of_pool(self, running, booked, time):
        """The excess, and the CPUs that are in neither the pool nor the claim of a booked pod."""
        taken = {cpu for hold in self._holds if hold.first <= time <= hold.last for cpu in hold.cpus_at(time)}
        asked = [
            (cpus, self._cpu_request(name, time))
            for name, one in running.items()
            if not self._bookings[name].claimed.get(CPU) and (cpus := cpu_set(one.cpus) - taken)
        ]
        # Each cpuset must carry all that cannot leave it.
        loads = (
            (sum(n for own, n in asked if own <= pool) - 1000 * len(pool), len(pool)) for pool, _ in asked
        )
        excess, size = max(loads, default=(0, 0))
        claimed = sum(self._bookings[name].claimed.get(CPU, 0) for name in booked)
        return excess, max(self._facts.capacity[CPU] - 1000 * size - claimed, 0)

    def _of_pages(self, running, resource):
        def promised(name):
            booking, limit = self._bookings[name], running[name].hugepages * (resource == HUGEPAGES)
            return max(booking.requests.get(resource, 0), booking.claimed.get(resource, 0), limit)

        return sum(map(promised, running)) - self._facts.allocatable.get(resource, 0)

    def _slipped(self, booked, resource):
        """No more than slipped pods lack, and than was sold while that was not held.

        The agent must turn a slipped claim away for a pod that ran before, so such a pod is no excuse.
        """
        lacks = {name: lack for name in booked if (lack := self._bookings[name].lack(resource))}
        since = min((self._bound_at[name] for name in lacks), default=0)
        late = (name for name in booked if (name, resource) in self._sold_in_gap)
        sold = sum(
            self._bookings[name].requests.get(resource, 0)
            for name in late
            if self._started_at.get(name, since) >= since
        )
        return min(sum(lacks.values()), sold)
