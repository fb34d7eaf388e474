"""The node and the victims for one waiting pod, or why there are none."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from pinfold.admission.rules.footprint import PODS, Amounts
from pinfold.diagnose.rules.matching import Object, dig, keeps_off, selects
from pinfold.diagnose.rules.wants import Answers
from pinfold.preemption.rules.affinity import Affinities
from pinfold.preemption.rules.budgets import Budgets
from pinfold.preemption.rules.cluster import HOSTNAME, Cluster
from pinfold.preemption.rules.devices import NodeDevices
from pinfold.preemption.rules.pods import Pod
from pinfold.preemption.rules.preemptor import Preemptor
from pinfold.preemption.rules.resources import port_lacks, resource_lacks
from pinfold.preemption.rules.victims import Cost, Effort, Lack, RuledOutError, Search, cost_of
from pinfold.preemption.rules.volumes import Volume, check_node, check_volumes

# The search ends after the first many steps if it has an answer, and after the second if it has none.
_ENOUGH_STEPS, _MOST_STEPS = 60_000, 1_000_000
_NOT_FREED = "pods of lower priority hold too few of the devices that it needs"
_TOO_LONG = "there are too many ways to try"
_IMPLICIT = "deviceclass.resource.kubernetes.io/"


@dataclass(frozen=True, slots=True)
class Plan:
    node: str
    victims: Sequence[Pod]  # The most important first. None if those that are leaving make the room.
    leaving: Sequence[Pod]
    displaced: Sequence[Pod]  # Preemptors of lower priority, whose holds on the node must go.


@dataclass(frozen=True, slots=True)
class Decision:
    plan: Plan | None = None
    cause: str = ""  # Why there is none.
    nodes: Mapping[str, str] = field(default_factory=dict)  # Why each is of no use.


class _LeftToSchedulerError(Exception):
    """It has a node whose devices are free. Should the pod still not go there, we have misjudged it."""


@dataclass(frozen=True, slots=True)
class _Site:
    node: str
    floor: Cost
    search: Search
    devices: NodeDevices
    candidates: Sequence[Pod]
    leaving: Sequence[Pod]
    displaced: Sequence[Pod]


def decide(
    preemptor: Preemptor,
    cluster: Cluster,
    answers: Answers,
    volumes: Sequence[Volume],
    *,
    only: str = "",
    spared: Collection[str] = (),
) -> Decision:
    """`only` is the node that is held for it. `spared` are UIDs of pods whose eviction has been refused."""
    try:
        if cause := preemptor.obstacle(cluster.now) or _shares_a_claim(preemptor, cluster):
            return Decision(cause=cause)
        if not only and not _outranks_a_claimant(preemptor.pod, cluster):
            return Decision(cause="no pod with a claim has a lower priority")
        check_volumes(preemptor.pod, volumes, cluster)
        names = cluster.nodes.keys() & [only] if only else cluster.nodes
        return _Planner(preemptor, cluster, answers, volumes, spared).decide(names)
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
    ) -> None:
        self._preemptor, self._pod, self._cluster = preemptor, preemptor.pod, cluster
        self._answers, self._volumes = answers, volumes
        self._coming = cluster.coming(self._pod)
        self._affinities = Affinities(self._pod, preemptor.spec, cluster, self._coming)
        self._spared = {*spared, *self._affinities.friends}
        self._budgets = Budgets(cluster.budgets)
        self._effort = Effort()
        self._by_class = {dig(one, "spec", "extendedResourceName") for one in cluster.classes.values()}

    def decide(self, names: Iterable[str]) -> Decision:
        sites, why_not = [], {}
        for name in names:
            try:
                sites.append(self._site(name, self._cluster.nodes[name]))
            except RuledOutError as error:
                why_not[name] = str(error)
        best: Plan | None = None
        began = self._effort.spent
        for site in sorted(sites, key=lambda site: (site.floor, site.node)):
            bar, spent = cost_of(best.victims) if best else None, self._effort.spent - began
            if bar and (site.floor >= bar or spent > _ENOUGH_STEPS):
                break
            try:
                if spent > _MOST_STEPS:
                    raise RuledOutError(_TOO_LONG)
                best = Plan(site.node, self._victims(site, bar), site.leaving, site.displaced)
            except RuledOutError as error:
                why_not[site.node] = str(error)
        return Decision(best) if best else Decision(cause="no eviction would let it run", nodes=why_not)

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
        pod, cluster, own = self._pod, self._cluster, self._preemptor.case.requests
        bound, coming = cluster.bound.get(name, ()), self._coming.get(name, ())
        self._check_fixed(node, [*bound, *coming])
        alike, displaced, is_held = self._read_holds(name)
        copies = (self._preemptor.requests_of_another(number, cluster.classes) for number in range(alike))
        requests = [*own, *(request for copy in copies for request in copy)]
        devices = NodeDevices(cluster, node, requests, self._answers, self._preemptor.claims, self._effort)
        leaving = [one for one in bound if one.deadline and one.is_leaving(cluster.now)]
        staying = [*(one for one in bound if not (one.deadline and one.is_leaving(cluster.now))), *coming]
        lower = [one for one in bound if one.priority < pod.priority]
        wanted = self._requests_on(node) | devices.least_claimed(own)
        wanted[PODS] += not is_held  # The hold is a pod too.
        claimed = devices.claimed() if any(one.withholds for one in staying) else {}
        others = [
            *resource_lacks(wanted, node["allocatable"], staying, leaving, claimed),
            *port_lacks(pod, staying),
            *self._affinities.lacks(name),
        ]
        lacks = [(why, lack) for why, lack in others if lack.amount > 0]
        if why := _first_unmet(lacks, lower):
            raise RuledOutError(why)
        needs = list(devices.needs())
        if name not in cluster.holds and not any(map(all, needs)) and devices.fits_now():
            # Its own search begins by removing all lower pods.
            if lacks and not self._affinities.friends.isdisjoint(one.uid for one in lower):
                raise RuledOutError(lacks[0][0])
            raise _LeftToSchedulerError(f"its claims fit on {name} as it is, so it is up to the scheduler")
        if not is_held and len(bound) >= node["allocatable"][PODS]:
            raise RuledOutError("it has no room for the pod that would hold the devices")

        useful = devices.holders.union(*(lack.gains for _, lack in lacks))
        candidates = [
            one
            for one in lower
            if one.uid in useful
            and one.deadline is None
            and not (one.is_protected or one.uid in self._spared)
        ]
        allowances = self._budgets.allowances(candidates)
        free = [one for one in candidates if one.uid not in allowances or allowances[one.uid].disruptions > 0]
        needs += [[[lack]] for _, lack in lacks]
        search = Search(free, needs, allowances, devices.fits, self._effort)
        if (floor := search.floor()) is None:
            if (
                len(free) < len(candidates)
                and Search(candidates, needs, {}, devices.fits, self._effort).floor()
            ):
                raise RuledOutError("disruption budgets allow too few evictions")
            raise RuledOutError(_first_unmet(lacks, candidates) or _NOT_FREED)
        return _Site(name, floor, search, devices, free, leaving, displaced)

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

    def _read_holds(self, node: str) -> tuple[int, list[Pod], bool]:
        """How many pods like this one it is held for, which lower ones, and whether for this one."""
        alike, displaced, is_held = 0, [], False
        for hold, other in self._cluster.holds.get(node, ()):
            if other.uid == self._pod.uid:
                is_held = True
            elif other.priority < self._pod.priority:
                displaced.append(other)
            elif hold.ticket == self._preemptor.ticket(node):
                alike += 1
            else:  # The scheduler would place the two in either order, and might give one the other's room.
                raise RuledOutError(f"room is being made there for {other.key}")
        return alike, displaced, is_held

    def _requests_on(self, node: Object) -> Amounts:
        """An extended resource that the node does not list is served by a claim."""
        return Amounts(
            {
                name: size
                for name, size in self._pod.requests.items()
                if node["allocatable"][name] or not (name in self._by_class or name.startswith(_IMPLICIT))
            }
        )


def _first_unmet(lacks: Iterable[tuple[str, Lack]], gone: Sequence[Pod]) -> str:
    unmet = (why for why, lack in lacks if sum(lack.gains.get(pod.uid, 0) for pod in gone) < lack.amount)
    return next(unmet, "")
