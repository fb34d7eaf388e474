"""Why claims do not fit on one node, and what would."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from pinfold.diagnose.rules.amounts import Amount, exact, largest_share, step_of
from pinfold.diagnose.rules.cluster_devices import Part
from pinfold.diagnose.rules.matching import taint_text, untolerated
from pinfold.diagnose.rules.search import UNKNOWN, AbortedError, fits, has_room
from pinfold.diagnose.rules.wants import Answers, Ask, Request, Rule
from pinfold.model.guards import is_guard


@dataclass(frozen=True, slots=True)
class Reason:
    cause: str
    message: str
    claim: str = ""
    request: str = ""
    holders: tuple[str, ...] = ()  # The claims that have what it wants.


@dataclass(frozen=True, slots=True)
class Smaller:
    """The claims would fit if this request asked for no more than this."""

    claim: str
    request: str
    field: str  # A capacity's name, or `count`.
    amount: str


@dataclass(frozen=True, slots=True)
class NodeVerdict:
    node: str
    fits: bool | None  # None: cannot tell.
    reasons: tuple[Reason, ...] = ()
    largest: tuple[Smaller, ...] = ()
    aborts: bool = False  # The scheduler then places the pod nowhere.


def judge(node: str, requests: Sequence[Request], parts: Sequence[Part], answers: Answers) -> NodeVerdict:
    try:
        outcome = fits(requests, parts, answers)
    except AbortedError as error:
        reason = Reason(error.cause, str(error), error.ask.claim, error.ask.name)
        if error.cause == UNKNOWN:
            return NodeVerdict(node, None, (reason,))
        return NodeVerdict(node, False, (reason,), aborts=True)
    if outcome:
        return NodeVerdict(node, True)
    if outcome is None:
        message = "there are too many ways to try, so the scheduler may time out too; ask for fewer devices"
        return NodeVerdict(node, None, (Reason(UNKNOWN, message),))
    case = _Case(requests, parts, answers)
    reasons = tuple(case.alone()) or (case.together(),)
    if case.hangs_on_distinctness():
        message = "some schedulers repeat a distinctAttribute within a request of three or more devices"
        return NodeVerdict(node, None, (*reasons, Reason(UNKNOWN, message)))
    return NodeVerdict(node, False, reasons, tuple(case.largest()))


def _holders(parts: Iterable[Part]) -> tuple[str, ...]:
    return tuple(sorted({holder for part in parts for holder in part.holders}))


def _overlapping(parts: Sequence[Part]) -> list[Part]:
    drawn = {(part.pool, key) for part in parts for key in part.draws}
    pools = {pool for pool, _ in drawn}
    return [one for pool in pools for one in pool.parts if any((pool, key) in drawn for key in one.draws)]


def _only(found: Sequence[Part], needed: int) -> str:
    return f"only {len(found)} of the {needed} devices that it needs" if found else "no device"


class _Case:
    def __init__(self, requests: Sequence[Request], parts: Sequence[Part], answers: Answers) -> None:
        self._requests, self._parts, self._answers = requests, parts, answers
        self._asks = [ask for request in requests for ask in request]
        self._rules = list(dict.fromkeys(rule for ask in self._asks for rule in ask.rules))

    def _fits(self, change: Callable[[Ask], Ask]) -> bool:
        try:
            return bool(fits([tuple(map(change, one)) for one in self._requests], self._parts, self._answers))
        except AbortedError:
            return False

    def _fits_without(self, rules: Sequence[Rule]) -> bool:
        return self._fits(lambda ask: replace(ask, rules=tuple(r for r in ask.rules if r not in rules)))

    def _selected(self, ask: Ask) -> list[Part]:
        return [part for part in self._parts if ask.selects(part, self._answers) is True]

    def hangs_on_distinctness(self) -> bool:
        rules = [rule for ask in self._asks if (ask.count or 0) > 2 for rule in ask.rules if rule.distinct]
        return bool(rules) and self._fits_without(rules)

    def alone(self) -> Iterator[Reason]:
        """The requests that fail even without the others."""
        for request in self._requests:
            found = [(ask, reason) for ask in request if (reason := self._obstacle(ask))]
            if len(found) == len(request):
                yield from (replace(reason, claim=ask.claim, request=ask.name) for ask, reason in found)

    def _obstacle(self, ask: Ask) -> Reason | None:
        classed = [part for part in self._parts if ask.in_class(part, self._answers) is True]
        if not classed:
            message = f"no driver here publishes devices of class {ask.device_class}; run `pinfold doctor`"
            return Reason("driver", message)
        if all(part.pool.flaw for part in classed):
            pool = classed[0].pool
            return Reason("driver", f"the pool of {pool.driver} {pool.flaw}; see that driver's log")
        selected = [part for part in self._selected(ask) if not part.pool.flaw]
        needed = ask.count or max(sum(has_room(ask, part) for part in selected), 1)
        if len(selected) < needed:
            if len(classed) < needed:
                message = (
                    f"count: {needed} needs that many different devices, and the class has {len(classed)}"
                )
                return Reason("capacity", f"{message}; `pinfold claim` splits an amount")
            own = replace(ask, selectors=tuple(one for one in ask.selectors if not is_guard(one)))
            if len(able := [part for part in self._selected(own) if not part.pool.flaw]) >= needed:
                message = (
                    "the free CPUs do not meet its parameters (whole cores, a spread or a cpuset), "
                    "or the node has lately refused such a claim"
                )
                return Reason("placement", message, holders=_holders(able))
            return Reason("selector", f"its selectors match {_only(selected, needed)}, of {len(classed)}")
        if not any(part.can_follow(needed - 1) for part in selected):
            message = f"the scheduler of Kubernetes 1.34 cannot give one request {needed} of these devices"
            return Reason("capacity", f"{message}; use a request for each, or upgrade to 1.35")
        roomy = [part for part in selected if has_room(ask, part) and (ask.admin or not part.taken)]
        if len(roomy) < needed:
            return _no_room(ask, selected, roomy, needed)
        clean = [part for part in roomy if not untolerated(part.taints, ask.tolerations)]
        if len(clean) < needed:
            taints = sorted({taint_text(t) for p in roomy for t in untolerated(p.taints, ask.tolerations)})
            message = f"devices with room have the taint {', '.join(taints)}; tolerate it, or have it removed"
            return Reason("taint", message, holders=_holders(selected))
        if len(left := [part for part in clean if not part.counters_spent]) < needed:
            message = f"claimed devices overlap the free ones, which leaves {_only(left, needed)}"
            return Reason("counters", message, holders=_holders(_overlapping(clean)))
        for rule in ask.rules:
            if not any(part.values(rule.attribute) for part in selected):
                message = f"its devices lack the attribute of {rule}; match on another, or regroup the CPUs"
                return Reason("constraint", message)
        return None

    def together(self) -> Reason:
        """Each request fits alone."""
        blamed = next(([rule] for rule in self._rules if self._fits_without([rule])), None)
        if blamed is None and self._rules and self._fits_without(self._rules):
            blamed = self._rules
        asks = [ask for ask in self._asks if blamed is None or any(rule in blamed for rule in ask.rules)]
        wanted = [part for ask in asks for part in self._selected(ask)]
        if blamed:
            cause, message = "constraint", f"there is room, but not under {' and '.join(map(str, blamed))}"
        elif any(part.draws for part in wanted):
            cause, message = "counters", "the free devices overlap, or are too few for all requests at once"
        else:
            cause, message = "capacity", "each request fits alone, but not all of them at once"
        claims = ", ".join(dict.fromkeys(ask.claim for ask in asks))
        names = ", ".join(ask.name for ask in asks)
        return Reason(cause, message, claims, names, _holders([*wanted, *_overlapping(wanted)]))

    def largest(self) -> Iterator[Smaller]:
        for ask in self._asks:
            selected = self._selected(ask)
            for name, asked in ask.amounts.items():
                if having := [part for part in selected if name in part.capacity]:
                    step = min(step_of(part.capacity[name]) for part in having)
                    most = min(asked, max(part.free(name) for part in having))
                    if steps := self._most(ask, name, step, int(most // step)):
                        yield Smaller(ask.claim, ask.name, name, exact(steps * step))
            if ask.count and (count := self._most(ask, None, 1, min(ask.count - 1, len(selected)))):
                yield Smaller(ask.claim, ask.name, "count", str(count))

    def _most(self, ask: Ask, capacity: str | None, step: Amount, high: int) -> int:
        """The most steps, up to `high`, at which everything fits."""

        def works(steps: int) -> bool:
            if capacity is None:
                smaller = replace(ask, count=steps)
            else:
                smaller = replace(ask, amounts={**ask.amounts, capacity: steps * step})
            return self._fits(lambda one: smaller if one is ask else one)

        if high < 1 or works(high):
            return max(high, 0)
        if not works(1):
            return 0
        low = 1
        while high - low > 1:
            middle = (low + high) // 2
            low, high = (middle, high) if works(middle) else (low, middle)
        return low


def _no_room(ask: Ask, selected: Sequence[Part], roomy: Sequence[Part], needed: int) -> Reason:
    holders = _holders(part for part in selected if part not in roomy)
    for name in ask.amounts:
        if not any(name in part.capacity for part in selected):
            known = ", ".join(sorted({one for part in selected for one in part.capacity})) or "none"
            return Reason("capacity", f"no device has the capacity {name}; they have: {known}")
    if any(p.taken and p.name.startswith("cpudev") and p.capacity and not p.shareable for p in selected):
        message = "each claim takes a whole device, as DRAConsumableCapacity is off; turn that gate on"
        return Reason("gate", message, holders=holders)
    for name, asked in ask.amounts.items():
        most = max(largest_share(p.capacity[name], p.free(name)) for p in selected if name in p.capacity)
        if most < asked:
            free = f"more than {exact(most)}" if most else "any"
            message = f"it asks for {exact(asked)} of {name}, and no device has {free} free"
            return Reason("capacity", message, holders=holders)
    spent = sorted({name for p in selected if p.shareable for name in p.capacity if p.free(name) <= 0})
    detail = f"; some have run out of {', '.join(spent)}" if spent else ""
    if not ask.amounts and any(part.used for part in selected):
        detail += "; a request without an amount takes the default, as a rule all of a device"
    return Reason("capacity", f"there is room on {_only(roomy, needed)}{detail}", holders=holders)
