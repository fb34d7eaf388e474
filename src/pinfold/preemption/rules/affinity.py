"""The scheduler's filters that look at other pods: affinity, anti-affinity and topology spread."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

from pinfold.diagnose.rules.matching import Object, dig, leaves_out, matches, untolerated
from pinfold.preemption.rules.cluster import Cluster
from pinfold.preemption.rules.pods import REQUIRED, Pod
from pinfold.preemption.rules.victims import Effort, Lack, RuledOutError

_Domain = tuple[str, str]  # A topology key, and a node's value for it.


@dataclass(frozen=True, slots=True)
class _Spread:
    key: str
    counts: Mapping[str, int]  # By domain.
    members: Mapping[str, int]  # 1 for the UID of each pod that counts.
    skew: int  # By how many the chosen domain may lead, without the pod itself.
    lowest: Sequence[tuple[int, str]]  # The two emptiest domains, or a made-up one below `minDomains`.


class Affinities:
    """Of one waiting pod."""

    def __init__(
        self, pod: Pod, spec: Object, cluster: Cluster, coming: Mapping[str, Sequence[Pod]], effort: Effort
    ) -> None:
        self._effort = effort
        self._pod, self._spec, self._cluster, self._coming = pod, spec, cluster, coming
        self._terms = dig(spec, "affinity", "podAffinity", REQUIRED) or ()
        self._rivals: dict[_Domain, list[tuple[str, Pod]]] = {}
        self._friendly: set[_Domain] = set()
        self._has_friends = False
        self.friends: set[str] = set()  # UIDs. They are never victims, or the pod might lose its place.
        for node, other in self._placed():
            if not other.hold and (pod.repels or other.repels):
                self._note_rival(node, other)
            if self._terms and other.node and all(self._covers(term, pod, other) for term in self._terms):
                self._note_friend(node, other)
        self._keys = {key for key, _ in self._rivals}
        wished = spec.get("topologySpreadConstraints") or ()
        strict = [one for one in wished if one["whenUnsatisfiable"] == "DoNotSchedule"]
        self._spreads = [self._spread(one, {each["topologyKey"] for each in strict}) for one in strict]

    def lacks(self, name: str, leaving: Collection[str]) -> Iterator[tuple[str, Lack]]:
        """Each with the words for when it cannot be made up. Raises RuledOutError."""
        labels = self._labels(name)
        domains = [(term["topologyKey"], labels.get(term["topologyKey"])) for term in self._terms]
        is_first = not self._has_friends and all(self._covers(t, self._pod, self._pod) for t in self._terms)
        if any(value is None or not (is_first or (key, value) in self._friendly) for key, value in domains):
            raise RuledOutError("the pod's affinity to other pods leaves it out")
        for key in self._keys & labels.keys():
            for node, rival in self._rivals.get((key, labels[key]), ()):
                if node != name or rival.uid not in leaving:
                    yield "anti-affinity to a pod that stays leaves it out", Lack(1, {rival.uid: 1})
        for spread in self._spreads:
            if (value := labels.get(spread.key)) is None:
                raise RuledOutError(f"it lacks the label {spread.key} of the pod's topology spread")
            others = [count for count, domain in spread.lowest if domain != value]
            if others and (excess := spread.counts.get(value, 0) - others[0] - spread.skew) > 0:
                here = {pod.uid: spread.members.get(pod.uid, 0) for pod in self._cluster.bound.get(name, ())}
                yield "the pod's topology spread leaves it out", Lack(excess, here)

    def clashes_with(self, other: Pod) -> bool:
        """Whether anti-affinity would keep the two from sharing a node."""
        pairs = ((self._pod, other), (other, self._pod))
        return any(self._covers(term, owner, target) for owner, target in pairs for term in owner.repels)

    def _placed(self) -> Iterator[tuple[str, Pod]]:
        for pods_by_node in (self._cluster.bound, self._coming):
            for node, pods in pods_by_node.items():
                self._effort.check()
                if node in self._cluster.nodes:
                    yield from ((node, pod) for pod in pods)

    def _labels(self, node: str) -> Mapping[str, str]:
        labels: Mapping[str, str] = self._cluster.nodes[node]["metadata"]["labels"]
        return labels

    def _covers(self, term: Object, owner: Pod, other: Pod) -> bool:
        named, selector = term.get("namespaces") or (), term.get("namespaceSelector")
        if named or selector is not None:
            labels = self._cluster.namespaces.get(other.namespace, {})
            is_in_scope = other.namespace in named or matches(selector, labels)
        else:
            is_in_scope = other.namespace == owner.namespace
        return is_in_scope and matches(term.get("labelSelector"), other.labels)

    def _note_rival(self, node: str, other: Pod) -> None:
        for owner, target in ((self._pod, other), (other, self._pod)):
            for term in owner.repels:
                key = term["topologyKey"]
                if self._covers(term, owner, target) and key in (labels := self._labels(node)):
                    self._rivals.setdefault((key, labels[key]), []).append((node, other))

    def _note_friend(self, node: str, other: Pod) -> None:
        labels = self._labels(node)
        domains = {(key, labels[key]) for term in self._terms if (key := term["topologyKey"]) in labels}
        self._has_friends |= bool(domains)
        if other.deadline is None:
            self.friends.add(other.uid)
            self._friendly |= domains

    def _spread(self, constraint: Object, all_keys: set[str]) -> _Spread:
        pod, key, selector = self._pod, constraint["topologyKey"], constraint.get("labelSelector")
        if selector is not None:
            own = {
                one: pod.labels[one] for one in constraint.get("matchLabelKeys") or () if one in pod.labels
            }
            selector = selector | {"matchLabels": (selector.get("matchLabels") or {}) | own}
        is_empty = not any((selector or {}).values())  # For the scheduler it then counts no pod.
        counts: Counter[str] = Counter()
        members: dict[str, int] = {}
        arriving: Counter[str] = Counter()
        for name, node in self._cluster.nodes.items():
            self._effort.check()
            labels = node["metadata"]["labels"]
            if all_keys <= labels.keys() and self._is_eligible(constraint, node):
                pods = () if is_empty else (*self._cluster.bound.get(name, ()), *self._coming.get(name, ()))
                alive = (one for one in pods if one.namespace == pod.namespace and one.deadline is None)
                found = [one for one in alive if matches(selector, one.labels)]
                members |= {one.uid: 1 for one in found}
                counts[labels[key]] += len(found)
                arriving[labels[key]] += sum(not one.node for one in found)
        # A pod that is still to come may never do so, and then its domain stays the emptiest.
        lowest = sorted((count - arriving[domain], domain) for domain, count in counts.items())[:2]
        if len(counts) < constraint.get("minDomains", 1):
            lowest = [(0, "\0")]
        return _Spread(key, counts, members, constraint["maxSkew"] - matches(selector, pod.labels), lowest)

    def _is_eligible(self, constraint: Object, node: Object) -> bool:
        if constraint.get("nodeAffinityPolicy") != "Ignore" and leaves_out({"spec": self._spec}, node):
            return False
        taints, tolerations = node["spec"]["taints"] or (), self._spec.get("tolerations") or ()
        return constraint.get("nodeTaintsPolicy") != "Honor" or not untolerated(taints, tolerations)
