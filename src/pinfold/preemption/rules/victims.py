"""The best victims on one node, by branch and bound.

The scheduler spares pods one at a time, the most important first. That is this search's first answer, and it
then looks for a better one.
"""

from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from pinfold.diagnose.rules.amounts import Amount
from pinfold.model.errors import PinfoldError
from pinfold.preemption.rules.pods import Pod

_OFFSET = 1 << 31  # As the scheduler adds it, so that a further victim never lowers the sum.
_NEVER = 1 << 30


class RuledOutError(Exception):
    """Why no eviction would help."""


class TooSlowError(PinfoldError):
    def __init__(self) -> None:
        super().__init__("choosing victims takes too long; simplify the pod's selectors and affinities")


class Lack(NamedTuple):
    """The victims must free this much of something between them."""

    amount: Amount
    gains: Mapping[str, Amount]  # By UID.


# Ways to meet one requirement. In one of them, every lack must be made up.
Need = Sequence[Sequence[Lack]]


class Allowance(NamedTuple):
    budget: str
    disruptions: int


class Cost(NamedTuple):
    """The scheduler's order of preference. The smallest wins."""

    highest: int
    total: int
    size: int
    importances: tuple[tuple[int, float, str], ...]  # The highest first.


def cost_of(victims: Iterable[Pod]) -> Cost:
    ranks = sorted((pod.importance for pod in victims), reverse=True)
    highest = ranks[0][0] if ranks else -_OFFSET - 1
    return Cost(highest, sum(rank[0] + _OFFSET for rank in ranks), len(ranks), tuple(ranks))


@dataclass
class Effort:
    """Steps, of some microseconds each. Counting them bounds a decision without a clock."""

    spent: int = 0
    is_late: Callable[[], bool] = lambda: (
        False
    )  # Steps do not cover the selectors that a pod's author writes.

    def check(self) -> None:
        if self.is_late():
            raise TooSlowError


class _Row(NamedTuple):
    amount: Amount
    gains: dict[int, Amount]  # By position, the largest first.


class Search:
    def __init__(
        self,
        candidates: Iterable[Pod],
        needs: Sequence[Need],
        allowances: Mapping[str, Allowance],
        fits: Callable[[Sequence[Pod]], bool],
        effort: Effort,
    ) -> None:
        """`needs` must be met. `fits` judges all else, and must stay true if more pods go."""
        self._pods = sorted(candidates, key=lambda pod: pod.importance)
        places = {pod.uid: place for place, pod in enumerate(self._pods)}
        self._needs = [[[_row(lack, places) for lack in way] for way in need] for need in needs if all(need)]
        self._allowances, self._fits, self._effort = allowances, fits, effort
        self._best: list[Pod] | None = None
        self._bar: Cost | None = None
        self._limit = 0
        self.was_cut_short = False

    def floor(self) -> Cost | None:
        """No answer is cheaper. None if there is none."""
        pods = self._pods
        reach = bisect_left(range(len(pods) + 1), True, key=lambda end: self._fewest((), end) < _NEVER)
        if reach > len(pods):
            return None
        if not reach:
            return cost_of(())
        top = pods[reach - 1]
        fewest = self._fewest((), sum(pod.priority <= top.priority for pod in pods))
        return cost_of([top, *pods[: fewest - 1]])

    def best(self, bar: Cost | None, steps: int) -> list[Pod] | None:
        """Victims that cost less than `bar`, the most important first. After `steps`, the best so far."""
        self._bar, self._limit = bar, self._effort.spent + steps
        if not self._fewest((), 0) and self._fits(()):
            return []
        self._extend((), len(self._pods))
        return self._best

    def _extend(self, chosen: tuple[int, ...], end: int) -> None:
        """Each further victim matters less than those before, so no set is tried twice."""
        pods, has_hope = self._pods, False
        self._effort.check()
        for place in range(end):
            if self._effort.spent > self._limit:
                self.was_cut_short = True
                return
            picked = (*chosen, place)
            if (more := self._fewest(picked, place)) >= _NEVER:
                continue
            victims = [pods[one] for one in picked]
            if self._bar and cost_of([*victims, *pods[:more]]) >= self._bar:
                if not more or cost_of(victims) >= self._bar:
                    return
                continue
            if not is_allowed(victims, self._allowances):
                continue
            if not more and self._fits(victims):
                self._best, self._bar = victims, cost_of(victims)
                return
            if has_hope := has_hope or self._fits([*victims, *pods[:place]]):
                self._extend(picked, place)

    def _fewest(self, chosen: Sequence[int], end: int) -> int:
        """How many more of the first `end` pods it takes at least."""
        most = 0
        for need in self._needs:
            self._effort.spent += len(need)
            ways = (max(_fewest_for(row, chosen, end) for row in way) for way in need)
            if (most := max(most, min(ways, default=_NEVER))) >= _NEVER:
                break
        return most


def is_allowed(victims: Iterable[Pod], allowances: Mapping[str, Allowance]) -> bool:
    drawn = Counter(allowances[pod.uid] for pod in victims if pod.uid in allowances)
    return all(count <= allowance.disruptions for allowance, count in drawn.items())


def _row(lack: Lack, places: Mapping[str, int]) -> _Row:
    gains = sorted(((gain, places[uid]) for uid, gain in lack.gains.items() if gain and uid in places))
    return _Row(lack.amount, {place: gain for gain, place in reversed(gains)})


def _fewest_for(row: _Row, chosen: Sequence[int], end: int) -> int:
    short, count = row.amount, 0
    for place in chosen:
        short -= row.gains.get(place, 0)
    for place, gain in row.gains.items():
        if short <= 0:
            break
        if place < end:
            short, count = short - gain, count + 1
    return count if short <= 0 else _NEVER
