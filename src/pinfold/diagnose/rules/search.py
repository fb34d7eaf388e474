"""Whether claims fit on one node, by the rules of the scheduler of Kubernetes 1.36."""

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field

from pinfold.diagnose.rules.amounts import Amount, amount, charge
from pinfold.diagnose.rules.cluster_devices import CounterKey, Part, Pool, Values
from pinfold.diagnose.rules.matching import untolerated
from pinfold.diagnose.rules.wants import MOST_DEVICES, Answers, Ask, Request, Rule, Unanswered

_MOST_STEPS = 300_000  # About a second.
UNKNOWN = "unknown"


class AbortedError(Exception):
    """The scheduler gives up on the pod, whatever other nodes have. With UNKNOWN, only we give up."""

    def __init__(self, ask: Ask, cause: str, message: str) -> None:
        super().__init__(message)
        self.ask, self.cause = ask, cause


class _TooLongError(Exception):
    pass


@dataclass(frozen=True, slots=True)
class _Basket:
    """What the search has picked so far."""

    picks: Mapping[Part, tuple[Ask, ...]] = field(default_factory=dict)
    drawn: Mapping[tuple[Pool, CounterKey], Amount] = field(default_factory=dict)
    seen: Mapping[Rule, Values] = field(default_factory=dict)
    sizes: Mapping[str, int] = field(default_factory=dict)  # Devices, by claim.


def has_room(ask: Ask, part: Part, beside: Sequence[Ask] = ()) -> bool:
    """A request is charged for every capacity, named or not. On a whole device amounts only filter."""
    if not ask.amounts.keys() <= part.capacity.keys():
        return False
    for name, capacity in part.capacity.items():
        if (own := charge(capacity, ask.amounts.get(name))) is None:
            return False
        others = sum(charge(capacity, other.amounts.get(name)) or 0 for other in beside if part.shareable)
        if own + others + part.used.get(name, 0) > amount(capacity["value"]):
            return False
    return True


def fits(
    requests: Sequence[Request], parts: Sequence[Part], answers: Answers, most_steps: int = _MOST_STEPS
) -> bool | None:
    """None if the search is too long. Raises AbortedError."""
    try:
        return _Search(requests, parts, answers, most_steps).serve(0, _Basket())
    except (_TooLongError, RecursionError):
        return None


class _Search:
    def __init__(
        self, requests: Sequence[Request], parts: Sequence[Part], answers: Answers, steps: int
    ) -> None:
        self._requests = requests
        self._steps_left = steps
        self._errors: dict[tuple[Ask, Part], str] = {}
        self._candidates = {ask: self._gather(ask, parts, answers) for one in requests for ask in one}
        self._members = [set(found) for found in self._candidates.values()]
        self._attributes = sorted({rule.attribute for ask in self._candidates for rule in ask.rules})
        self._overdrawn = {p for p in {part.pool for part in parts} if min(p.left.values(), default=0) < 0}
        # Whether the scheduler meets an error depends on its path, so then no short cut may be taken.
        self._may_prune = not self._errors and not any(a.count is None and a.rules for a in self._candidates)
        least: Counter[str] = Counter()
        for request in requests:
            least[request[0].claim] += min(map(self._needed, request))
            if (total := least[request[0].claim]) > MOST_DEVICES:
                message = f"the claim needs {total} devices, and may have {MOST_DEVICES}; ask for larger ones"
                raise AbortedError(request[0], "limit", message)

    def _gather(self, ask: Ask, parts: Sequence[Part], answers: Answers) -> list[Part]:
        found = []
        for part in parts:
            if part.pool.flaw:
                if ask.count is None:
                    message = f"it asks for all devices, but pool {part.pool.name} {part.pool.flaw}"
                    raise AbortedError(ask, "driver", f"{message}; check the driver {part.pool.driver}")
            elif isinstance(answer := ask.selects(part, answers), str):
                self._errors[ask, part] = answer
                if ask.count is None:
                    raise self._failure(ask, part)
                found.append(part)
            elif answer and has_room(ask, part):
                found.append(part)
        return found

    def _failure(self, ask: Ask, part: Part) -> AbortedError:
        if isinstance(error := self._errors[ask, part], Unanswered):
            return AbortedError(ask, UNKNOWN, f"Pinfold cannot evaluate a selector: {error}")
        message = (
            f"a selector fails on {part.name}: {error}. That stops the pod on every node; "
            "guard the attribute, as in .?name.orValue(-1)"
        )
        return AbortedError(ask, "selector", message)

    def _needed(self, ask: Ask) -> int:
        return max(len(self._candidates[ask]), 1) if ask.count is None else ask.count

    def serve(self, index: int, basket: _Basket) -> bool:
        if index == len(self._requests):
            return True
        return any(
            basket.sizes.get(ask.claim, 0) + self._needed(ask) <= MOST_DEVICES
            and self._pick(index, ask, self._candidates[ask], self._needed(ask), basket)
            for ask in self._requests[index]
        )

    def _pick(self, index: int, ask: Ask, parts: Sequence[Part], needed: int, basket: _Basket) -> bool:
        """One request takes different devices, in their order."""
        if not needed:
            return self.serve(index + 1, basket)
        if self._may_prune:
            parts = [part for part in parts if self._admits(ask, part, basket)]
            if len(parts) < needed or not all(self._has_hope(r, basket) for r in self._requests[index + 1 :]):
                return False
        failed: set[Hashable] = set()
        for position, part in enumerate(parts[:1] if ask.count is None else parts):
            if not part.can_follow(self._needed(ask) - needed):
                continue
            if self._may_prune:
                if (likeness := self._likeness(part, basket)) in failed:
                    continue
                failed.add(likeness)
            elif not self._admits(ask, part, basket):
                continue
            if self._pick(index, ask, parts[position + 1 :], needed - 1, _with(basket, ask, part)):
                return True
        return False

    def _has_hope(self, request: Request, basket: _Basket) -> bool:
        return any(
            sum(self._admits(ask, part, basket) for part in self._candidates[ask]) >= self._needed(ask)
            for ask in request
        )

    def _likeness(self, part: Part, basket: _Basket) -> Hashable:
        """Devices that agree in this are interchangeable: if one leads nowhere, so do the others."""
        return (
            part.pool,
            part.taken,
            part.stop,
            repr((part.shareable, part.capacity, part.used, part.draws, part.taints)),
            basket.picks.get(part),
            tuple(part.values(attribute) for attribute in self._attributes),
            tuple(part in members for members in self._members),
        )

    def _admits(self, ask: Ask, part: Part, basket: _Basket) -> bool:
        self._steps_left -= 1
        if self._steps_left < 0:
            raise _TooLongError
        beside = basket.picks.get(part, ())
        if part.taken and not ask.admin:
            return False
        if not part.shareable and any(
            one.claim == ask.claim or not (ask.admin or one.admin) for one in beside
        ):
            return False
        if (ask, part) in self._errors:
            raise self._failure(ask, part)
        if (beside and not has_room(ask, part, beside)) or untolerated(part.taints, ask.tolerations):
            return False
        if _draws(part, basket) and (
            part.pool in self._overdrawn
            or any(
                drawn + basket.drawn.get((part.pool, key), 0) > part.pool.left[key]
                for key, drawn in part.draws.items()
            )
        ):
            return False
        for rule in ask.rules:
            values, seen = part.values(rule.attribute), basket.seen.get(rule)
            if not values or (seen is not None and values.isdisjoint(seen) != rule.distinct):
                if ask.count is None:
                    message = f"it asks for all devices, but {part.name} breaks {rule}; add a selector"
                    raise AbortedError(ask, "constraint", message)
                return False
        return True


def _draws(part: Part, basket: _Basket) -> bool:
    return bool(part.draws) and not (part.shareable and (part.holders or part in basket.picks))


def _with(basket: _Basket, ask: Ask, part: Part) -> _Basket:
    drawn, seen = dict(basket.drawn), dict(basket.seen)
    if _draws(part, basket):
        for key, value in part.draws.items():
            drawn[part.pool, key] = drawn.get((part.pool, key), 0) + value
    for rule in ask.rules:
        values = part.values(rule.attribute)
        before = seen.get(rule, values)
        seen[rule] = before | values if rule.distinct else before & values
    picks = {**basket.picks, part: (*basket.picks.get(part, ()), ask)}
    return _Basket(picks, drawn, seen, {**basket.sizes, ask.claim: basket.sizes.get(ask.claim, 0) + 1})
