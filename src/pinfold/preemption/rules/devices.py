"""One node's devices: who holds them, and whether a pod's claims would fit once some pods have gone."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from pinfold.admission.rules.amounts import CPU, MEMORY
from pinfold.admission.rules.footprint import Amounts
from pinfold.diagnose.rules.amounts import Amount, amount, charge
from pinfold.diagnose.rules.cluster_devices import Booking, Part, released
from pinfold.diagnose.rules.matching import Object, dig, untolerated
from pinfold.diagnose.rules.search import AbortedError, fits
from pinfold.diagnose.rules.wants import Answers, Ask, Request, expressions_of
from pinfold.model.device import CAPACITIES, CPU_DRIVER, MEMORY_DRIVER, OWN_DRIVERS
from pinfold.patches.rules.eviction import pods_of
from pinfold.preemption.rules.bounds import need_of
from pinfold.preemption.rules.cluster import Cluster
from pinfold.preemption.rules.guards import is_likely, is_sure, read_guard
from pinfold.preemption.rules.pods import Pod
from pinfold.preemption.rules.victims import Effort, Need, RuledOutError

_MOST_STEPS = 20_000  # Of one search for devices.
_MAPPINGS = ("nodeAllocatableResourceMappings", "nodeAllocatableResources")


class NodeDevices:
    def __init__(
        self,
        cluster: Cluster,
        node: Object,
        requests: Sequence[Request],
        answers: Answers,
        kept: Collection[str],
        leaving: Collection[str],
        effort: Effort,
    ) -> None:
        """`kept` are the waiting pods' own claims, and `leaving` are UIDs. Raises RuledOutError."""
        self._claims, self._requests, self._answers, self._effort = cluster.claims, requests, answers, effort
        self._guards = {one: guard for one in expressions_of(requests) if (guard := read_guard(one))}
        parts = cluster.devices.on(node)
        self._selected = {ask: self._select(ask, parts) for request in requests for ask in request}
        # The search needs no others, unless to learn of a flaw in a pool.
        wanted = {part for found in self._selected.values() for part in found}
        self._parts = [part for part in parts if part in wanted or part.pool.flaw]
        self._check(wanted)
        holders = {name for part in parts if part.place.get("nodeName") for name in part.holders}
        self._bookings = {name: cluster.devices.bookings[name] for name in sorted(holders)}
        self._going: list[Booking] = []
        self._users: dict[str, frozenset[str]] = {}  # By claim: the pods whose end would free it.
        for name in (name for name in self._bookings if name not in kept):
            self._note_users(name, cluster, leaving)
        with_ours = {uid for name, users in self._users.items() if self._is_ours(name) for uid in users}
        # Nobody is evicted for another driver's devices alone.
        self._users = {name: users for name, users in self._users.items() if users <= with_ours}
        self.holders = with_ours

    def _select(self, ask: Ask, parts: Iterable[Part]) -> list[Part]:
        found = list(parts)
        for expression in (*(ask.class_selectors or ()), *ask.selectors):
            if expression not in self._guards:
                answers = self._answers[expression]
                found = [part for part in found if answers[part] is not False]
        return found

    def _check(self, wanted: Collection[Part]) -> None:
        if not any(part.pool.driver in OWN_DRIVERS for part in wanted):
            raise RuledOutError("it has none of Pinfold's devices that the pod asks for")
        for part in wanted:
            if any(map(part.spec.get, _MAPPINGS)):
                raise RuledOutError(
                    "its devices count as allocatable resources, which Pinfold cannot foresee"
                )
            if "dra.cpu/cpuIDs" in (part.spec.get("attributes") or ()):
                raise RuledOutError("claims name their own CPUs there, which Pinfold cannot foresee")

    def _is_ours(self, claim: str) -> bool:
        return any(one.part.pool.driver in OWN_DRIVERS for one in self._bookings[claim])

    def _note_users(self, name: str, cluster: Cluster, leaving: Collection[str]) -> None:
        claim = cluster.claims[name]
        uids, reserved = [uid for _, uid in pods_of(claim)], dig(claim, "status", "reservedFor") or ()
        # A PodGroup keeps its claim when its pods go, and Kubernetes frees none that nobody has reserved.
        if len(uids) < len(reserved) or not (uids or "deletionTimestamp" in claim["metadata"]):
            return
        if users := frozenset(uid for uid in uids if uid in cluster.by_uid and uid not in leaving):
            self._users[name] = users
        else:
            self._going += self._bookings[name]

    def claimed(self) -> dict[str, Amounts]:
        """By UID, what the claims that each pod has to itself take of the node's CPUs and memory."""
        found: dict[str, Amounts] = {}
        for name, part, result in (one for own in self._bookings.values() for one in own):
            if len(users := pods_of(self._claims[name])) == 1 and (resource := _resource_of(part)):
                share = dig(result, "consumedCapacity", CAPACITIES[part.pool.driver])
                size = _in_units(resource, amount(share) if share else _size_of(part, None))
                found.setdefault(users[0][1], Amounts())[resource] += size
        return found

    def least_claimed(self, requests: Sequence[Request]) -> Amounts:
        """The node hands a pod back whose claims take what others have requested, raised or not."""
        total = Amounts()
        for request in requests:
            sizes = {
                (resource, _in_units(resource, (ask.count or 1) * _size_of(part, ask)))
                for ask in request
                for part in self._selected[ask]
                if not ask.admin and (resource := _resource_of(part))
            }
            if len({resource for resource, _ in sizes}) == 1:
                resource, size = min(sizes)
                total[resource] += size
        return total

    def needs(self) -> Iterator[Need]:
        """They are necessary, and spare most calls of `fits`."""
        gains = [(users, one) for name, users in self._users.items() for one in self._bookings[name]]
        with released(self._going):
            found = [need_of([(ask, self._usable(ask)) for ask in one], gains) for one in self._requests]
        return iter(found)

    def _usable(self, ask: Ask) -> list[Part]:
        parts = self._selected[ask]
        return [part for part in parts if not (part.taints and untolerated(part.taints, ask.tolerations))]

    def fits(self, victims: Iterable[Pod]) -> bool:
        """Those that are leaving count as gone."""
        return self._fits(self._freed(victims))

    def fits_now(self) -> bool:
        return self._fits([])

    def lacks_only_others(self) -> bool:
        """Whether freeing other drivers' devices would do."""
        held = (one for name in self._users for one in self._bookings[name])
        foreign = [one for one in held if one.part.pool.driver not in OWN_DRIVERS]
        return bool(foreign) and not self.fits(()) and self._fits([*self._going, *foreign])

    def can_deliver(self, victims: Iterable[Pod]) -> bool:
        """Whether the guards are sure to pass."""
        return not self._guards or self._fits(self._freed(victims), is_sure_only=True)

    def _freed(self, victims: Iterable[Pod]) -> list[Booking]:
        gone = {pod.uid for pod in victims}
        names = (name for name, users in self._users.items() if users <= gone)
        return [*self._going, *(one for name in names for one in self._bookings[name])]

    def _fits(self, freed: Sequence[Booking], *, is_sure_only: bool = False) -> bool:
        answers = {**self._answers, **self._foresee(freed, is_sure_only)} if self._guards else self._answers
        with released(freed):
            try:
                outcome = fits(self._requests, self._parts, answers, _MOST_STEPS)
            except AbortedError:
                outcome = False
        usual = 20 + len(freed) + 3 * len(self._parts) * len(self._selected)
        self._effort.spent += _MOST_STEPS if outcome is None else usual
        return bool(outcome)

    def _foresee(self, freed: Sequence[Booking], is_sure_only: bool) -> Mapping[str, Mapping[Part, bool]]:
        answers: dict[str, dict[Part, bool]] = {expression: {} for expression in self._guards}
        for part in self._parts:
            own = [one for one in freed if one.part is part]
            held = (one for name in set(part.holders) for one in self._bookings.get(name, ()))
            staying = [one for one in held if one.part is part and one not in own] if is_sure_only else []
            for expression, guard in self._guards.items():
                answers[expression][part] = (
                    is_sure(guard, part, own, staying, self._claims)
                    if is_sure_only
                    else is_likely(guard, part, own)
                )
        return answers


def _resource_of(part: Part) -> str:
    """Empty for hugepages too: whether the kubelet counts them depends on how they came about."""
    if part.pool.driver == CPU_DRIVER:
        return CPU
    is_plain = part.pool.driver == MEMORY_DRIVER and part.scalar("resource.kubernetes.io/hugeTLB") is False
    return MEMORY if is_plain else ""


def _size_of(part: Part, ask: Ask | None) -> Amount:
    if (capacity := part.capacity.get(name := CAPACITIES[part.pool.driver])) is None:
        return 1  # A single CPU.
    return (
        charge(capacity, ask.amounts.get(name)) or 0 if ask and part.shareable else amount(capacity["value"])
    )


def _in_units(resource: str, size: Amount) -> int:
    return int(size * 1000 if resource == CPU else size)
