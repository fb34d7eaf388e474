"""What one waiting pod lacks on a node, once some pods have left and others have come."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from pinfold.admission.rules.footprint import PODS, Amounts
from pinfold.diagnose.rules.matching import Object, dig
from pinfold.diagnose.rules.wants import Answers
from pinfold.preemption.rules.affinity import Affinities
from pinfold.preemption.rules.cluster import Cluster
from pinfold.preemption.rules.devices import NodeDevices
from pinfold.preemption.rules.pods import Pod
from pinfold.preemption.rules.preemptor import Preemptor
from pinfold.preemption.rules.resources import port_lacks, resource_lacks
from pinfold.preemption.rules.victims import Effort, Lack

_IMPLICIT = "deviceclass.resource.kubernetes.io/"


class Shortage(NamedTuple):
    devices: NodeDevices
    lacks: Sequence[tuple[str, Lack]]  # All else, each with the words for when it cannot be made up.

    def is_met_by(self, victims: Sequence[Pod]) -> bool:
        return not first_unmet(self.lacks, victims) and self.devices.fits(victims)


class Fitting:
    def __init__(self, preemptor: Preemptor, cluster: Cluster, answers: Answers, effort: Effort) -> None:
        self._preemptor, self._pod, self._cluster = preemptor, preemptor.pod, cluster
        self._answers, self._effort = answers, effort
        self.coming = cluster.coming(self._pod)
        self.affinities = Affinities(self._pod, preemptor.spec, cluster, self.coming, effort)
        self._by_class = {dig(one, "spec", "extendedResourceName") for one in cluster.classes.values()}

    def shortage(self, name: str, leaving: Sequence[Pod], beside: Sequence[Pod], new_holds: int) -> Shortage:
        """`beside` are pods for which the node is held, and that must fit too. Raises RuledOutError."""
        self._effort.check()
        cluster, own, gone = self._cluster, self._preemptor.case.requests, {one.uid for one in leaving}
        node, requests, kept = cluster.nodes[name], list(own), set(self._preemptor.claims)
        for number, other in enumerate(beside):
            if holder := cluster.holders.get(other.uid):
                requests += holder.renamed_requests(number, cluster.classes)
                kept |= holder.claims
        devices = NodeDevices(cluster, node, requests, self._answers, kept, gone, self._effort)
        coming = {one.uid: one for one in (*self.coming.get(name, ()), *beside)}
        staying = [*(one for one in cluster.bound.get(name, ()) if one.uid not in gone), *coming.values()]
        wanted = self._requests_on(node) | devices.least_claimed(own)
        wanted[PODS] += new_holds  # A hold is a pod too.
        claimed = devices.claimed() if any(one.withholds for one in staying) else {}
        others = [
            *resource_lacks(wanted, node["allocatable"], staying, leaving, claimed),
            *port_lacks(self._pod, staying),
            *self.affinities.lacks(name, gone),
        ]
        return Shortage(devices, [(why, lack) for why, lack in others if lack.amount > 0])

    def fits_beside(self, name: str, leaving: Sequence[Pod], holders: Sequence[Pod]) -> bool:
        """Whether it fits with no further victim, once those for which the node is held have come."""
        if any(map(self.affinities.clashes_with, holders)):
            return False
        shortage = self.shortage(name, leaving, holders, 0)
        return shortage.is_met_by(()) and shortage.devices.can_deliver(())

    def awaited(
        self, name: str, victims: Sequence[Pod], leaving: Sequence[Pod], beside: Sequence[Pod], new_holds: int
    ) -> list[Pod]:
        """Of those that are leaving, the earliest that it cannot do without."""
        needed = list(leaving)
        for pod in sorted(leaving, key=lambda pod: (pod.deadline, pod.key), reverse=True):
            rest = [one for one in needed if one is not pod]
            if self.shortage(name, rest, beside, new_holds).is_met_by(victims):
                needed = rest
        return needed

    def _requests_on(self, node: Object) -> Amounts:
        """An extended resource that the node does not list is served by a claim."""
        return Amounts(
            {
                name: size
                for name, size in self._pod.requests.items()
                if node["allocatable"][name] or not (name in self._by_class or name.startswith(_IMPLICIT))
            }
        )


def first_unmet(lacks: Iterable[tuple[str, Lack]], gone: Sequence[Pod]) -> str:
    unmet = (why for why, lack in lacks if sum(lack.gains.get(pod.uid, 0) for pod in gone) < lack.amount)
    return next(unmet, "")
