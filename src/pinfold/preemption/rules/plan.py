"""The node and the victims for one waiting pod, or why there are none."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from pinfold.admission.rules.footprint import PODS
from pinfold.diagnose.rules.matching import Object, dig, keeps_off, selects
from pinfold.diagnose.rules.wants import Answers
from pinfold.preemption.rules.budgets import Budgets
from pinfold.preemption.rules.cluster import HOSTNAME, Cluster
from pinfold.preemption.rules.devices import NodeDevices
from pinfold.preemption.rules.fitting import Fitting, first_unmet
from pinfold.preemption.rules.pods import LONGEST_GRACE_SECONDS, Pod
from pinfold.preemption.rules.preemptor import Preemptor
from pinfold.preemption.rules.victims import Cost, Effort, RuledOutError, Search, cost_of
from pinfold.preemption.rules.volumes import Volume, check_node, check_volumes

# The search ends after the first many steps if it has an answer, and after the second if it has none.
_ENOUGH_STEPS, _MOST_STEPS = 60_000, 1_000_000
_NOT_FREED = "pods of lower priority hold too few of the devices that it needs"
_TOO_LONG = "there are too many ways to try"
_SLOW = f"the pods that could go have grace periods above {LONGEST_GRACE_SECONDS} s"


@dataclass(frozen=True, slots=True)
class Plan:
    node: str
    victims: Sequence[Pod]  # The most important first. None if those that are leaving make the room.
    leaving: Sequence[Pod]  # Only those whose room it needs.
    displaced: Sequence[Pod]  # Preemptors of lower priority, whose holds on the node must go.


@dataclass(frozen=True, slots=True)
class Decision:
    plan: Plan | None = None
    cause: str = ""  # Why there is none.
    nodes: Mapping[str, str] = field(default_factory=dict)  # Why each is of no use.
    is_next: bool = False  # It needs no victim, only the end of another pod's hold.


class _LeftToSchedulerError(Exception):
    """It has a node whose devices are free. Should the pod still not go there, we have misjudged it."""


class _NextError(RuledOutError):
    """It fits beside the pods for which a node is held."""


class _Holds(NamedTuple):
    """The pods for which one node is held."""

    alike: Sequence[Pod]
    lower: Sequence[Pod]
    ahead: Sequence[Pod]  # Unlike it, and of at least its priority.
    is_own: bool


@dataclass(frozen=True, slots=True)
class _Site:
    node: str
    floor: Cost
    search: Search
    devices: NodeDevices
    candidates: Sequence[Pod]
    leaving: Sequence[Pod]
    holds: _Holds


def decide(
    preemptor: Preemptor,
    cluster: Cluster,
    answers: Answers,
    volumes: Sequence[Volume],
    *,
    only: str = "",
    spared: Collection[str] = (),
    avoided: Collection[str] = (),
    is_late: Callable[[], bool] = lambda: False,
) -> Decision:
    """`only` is the node that is held for it. `spared` are UIDs of pods whose eviction has been refused, and
    `avoided` are nodes that take no hold. Raises TooSlowError once it `is_late`.
    """
    try:
        if cause := preemptor.obstacle(cluster.now) or _shares_a_claim(preemptor, cluster):
            return Decision(cause=cause)
        if not only and not _outranks_a_claimant(preemptor.pod, cluster):
            return Decision(cause="no pod with a claim has a lower priority")
        check_volumes(preemptor.pod, volumes, cluster)
        names = cluster.nodes.keys() & [only] if only else cluster.nodes
        planner = _Planner(preemptor, cluster, answers, volumes, spared, Effort(is_late=is_late))
        return planner.decide(name for name in names if name not in avoided)
    except (RuledOutError, _LeftToSchedulerError) as error:
        return Decision(cause=str(error))


def _outranks_a_claimant(pod: Pod, cluster: Cluster) -> bool:
    return any(one.has_claims and one.priority < pod.priority for one in cluster.by_uid.values())


def _shares_a_claim(preemptor: Preemptor, cluster: Cluster) -> str:
    for _, other in (pair for own in cluster.holds.values() for pair in own):
        entries = dig(other.whole, "spec", "resourceClaims") or ()
        named = {f"{other.namespace}/{one.get('resourceClaimName')}" for one in entries}
        if other.uid != preemptor.pod.uid and not named.isdisjoint(preemptor.claims):
            return f"it shares a claim with {other.key}, for which room is being made"
    return ""


class _Planner:
    def __init__(
        self,
        preemptor: Preemptor,
        cluster: Cluster,
        answers: Answers,
        volumes: Sequence[Volume],
        spared: Collection[str],
        effort: Effort,
    ) -> None:
        self._preemptor, self._pod, self._cluster = preemptor, preemptor.pod, cluster
        self._volumes, self._effort = volumes, effort
        self._fitting = Fitting(preemptor, cluster, answers, effort)
        self._spared = {*spared, *self._fitting.affinities.friends}
        self._budgets = Budgets(cluster.budgets)

    def decide(self, names: Iterable[str]) -> Decision:
        sites, why_not, is_next = [], {}, ""
        for name in names:
            self._effort.check()
            try:
                sites.append(self._site(name, self._cluster.nodes[name]))
            except _NextError as error:
                is_next = str(error)
            except RuledOutError as error:
                why_not[name] = str(error)
        if is_next:  # Only room that costs nobody anything is better than waiting.
            sites = [site for site in sites if not (site.holds.lower or site.floor.size)]
        best = self._best(sites, why_not)
        if is_next and (not best or best[1]):
            return Decision(cause=is_next, is_next=True)
        if not best:
            return Decision(cause="no eviction would let it run", nodes=why_not)
        site, victims = best
        holds = site.holds
        awaited = self._fitting.awaited(site.node, victims, site.leaving, holds.alike, not holds.is_own)
        return Decision(Plan(site.node, victims, awaited, holds.lower))

    def _best(self, sites: Sequence[_Site], why_not: dict[str, str]) -> tuple[_Site, list[Pod]] | None:
        best: tuple[_Site, list[Pod]] | None = None
        began = self._effort.spent
        for site in sorted(sites, key=lambda site: (site.floor, site.node)):
            bar, spent = cost_of(best[1]) if best else None, self._effort.spent - began
            if bar and (site.floor >= bar or spent > _ENOUGH_STEPS):
                break
            try:
                if spent > _MOST_STEPS:
                    raise RuledOutError(_TOO_LONG)
                best = site, self._victims(site, bar)
            except RuledOutError as error:
                why_not[site.node] = str(error)
        return best

    def _victims(self, site: _Site, bar: Cost | None) -> list[Pod]:
        if (victims := site.search.best(bar, _ENOUGH_STEPS)) is None:
            if site.search.was_cut_short:
                raise RuledOutError(_TOO_LONG)
            is_budget = not bar and site.devices.fits(site.candidates)
            raise RuledOutError("disruption budgets allow too few evictions" if is_budget else _NOT_FREED)
        if site.devices.lacks_only_others():
            raise RuledOutError("it lacks only other drivers' devices")
        # More may have to follow the victims, so only pods that no budget can keep are counted on.
        limited = self._budgets.allowances(site.candidates)
        if not site.devices.can_deliver(
            [*victims, *(one for one in site.candidates if one.uid not in limited)]
        ):
            raise RuledOutError(
                "the CPUs that could be freed may not be the whole cores or the spread asked for"
            )
        return victims

    def _site(self, name: str, node: Object) -> _Site:
        cluster, fitting = self._cluster, self._fitting
        bound = cluster.bound.get(name, ())
        self._check_fixed(node, [*bound, *fitting.coming.get(name, ())])
        leaving = [one for one in bound if one.deadline and one.is_leaving(cluster.now)]
        self._check_holds(name, holds := self._read_holds(name), leaving)
        devices, lacks = fitting.shortage(name, leaving, holds.alike, not holds.is_own)
        lower = [one for one in bound if one.priority < self._pod.priority]
        if why := first_unmet(lacks, lower):
            raise RuledOutError(why)
        needs = list(devices.needs())
        if name not in cluster.holds and not any(map(all, needs)) and devices.fits_now():
            # Its own search begins by removing all lower pods.
            if lacks and not fitting.affinities.friends.isdisjoint(one.uid for one in lower):
                raise RuledOutError(lacks[0][0])
            raise _LeftToSchedulerError(f"its claims fit on {name} as it is, so it is up to the scheduler")
        if not holds.is_own and len(bound) >= node["allocatable"][PODS]:
            raise RuledOutError("it has no room for the pod that would hold the devices")

        useful = devices.holders.union(*(lack.gains for _, lack in lacks))
        evictable = [
            one
            for one in lower
            if one.uid in useful
            and one.deadline is None
            and not (one.is_protected or one.uid in self._spared)
        ]
        candidates = [one for one in evictable if one.grace <= LONGEST_GRACE_SECONDS]
        allowances = self._budgets.allowances(candidates)
        free = [one for one in candidates if one.uid not in allowances or allowances[one.uid].disruptions > 0]
        needs += [[[lack]] for _, lack in lacks]
        search = Search(free, needs, allowances, devices.fits, self._effort)
        if (floor := search.floor()) is None:
            for fewer, more, why in (
                (free, candidates, "disruption budgets allow too few evictions"),
                (candidates, evictable, _SLOW),
            ):
                if len(fewer) < len(more) and Search(more, needs, {}, devices.fits, self._effort).floor():
                    raise RuledOutError(why)
            raise RuledOutError(first_unmet(lacks, candidates) or _NOT_FREED)
        return _Site(name, floor, search, devices, free, leaving, holds)

    def _check_fixed(self, node: Object, pods: Sequence[Pod]) -> None:
        """What no eviction changes."""
        preemptor = self._preemptor
        if why := keeps_off(preemptor.whole, node):
            raise RuledOutError(why)
        for claim in preemptor.case.claims:
            if (selector := dig(claim, "status", "allocation", "nodeSelector")) and not selects(
                selector, node
            ):
                raise RuledOutError("one of the pod's claims is allocated on another node")
        if missing := preemptor.features.difference(node["features"]):
            raise RuledOutError(f"it does not declare the feature {min(missing)}")
        if HOSTNAME not in node["metadata"]["labels"]:
            raise RuledOutError(f"it lacks the label {HOSTNAME}, by which room is held")
        check_node(self._volumes, node, pods, self._cluster.volume_limits.get(node["metadata"]["name"], {}))

    def _read_holds(self, node: str) -> _Holds:
        alike, lower, ahead, is_own = [], [], [], False
        for hold, other in self._cluster.holds.get(node, ()):
            if other.uid == self._pod.uid:
                is_own = True
            elif other.priority < self._pod.priority:
                lower.append(other)
            elif hold.ticket == self._preemptor.ticket(node):
                alike.append(other)
            else:
                ahead.append(other)
        return _Holds(alike, lower, ahead, is_own)

    def _check_holds(self, node: str, holds: _Holds, leaving: Sequence[Pod]) -> None:
        """The scheduler would place unlike pods in either order, and might give one the other's room."""
        if not (unlike := [*holds.ahead, *holds.lower]):
            return
        if not holds.is_own and self._fitting.fits_beside(node, leaving, [*unlike, *holds.alike]):
            raise _NextError(f"it will fit on {node} beside {unlike[0].key}, for which room is being made")
        if holds.ahead:
            raise RuledOutError(f"room is being made there for {holds.ahead[0].key}")
