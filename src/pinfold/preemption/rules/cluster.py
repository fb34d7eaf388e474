"""The cluster at one moment, as a decision sees it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from pinfold.admission.rules.footprint import Amounts
from pinfold.diagnose.rules.amounts import amount
from pinfold.diagnose.rules.cluster_devices import ClusterDevices
from pinfold.diagnose.rules.matching import Object, dig
from pinfold.preemption.rules.pods import Hold, Pod
from pinfold.preemption.rules.preemptor import Preemptor, preemptor_of

HOSTNAME = "kubernetes.io/hostname"


@dataclass(frozen=True)
class Cluster:
    now: float
    nodes: Mapping[str, Object]  # As `read_node` gives them.
    pods: Sequence[Pod]
    devices: ClusterDevices
    claims: Mapping[str, Object]  # By `namespace/name`.
    classes: Mapping[str, Object]
    budgets: Sequence[Object]
    namespaces: Mapping[str, Mapping[str, str]]  # Their labels.
    volume_limits: Mapping[str, Mapping[str, int | None]]  # By node and CSI driver.

    @cached_property
    def by_uid(self) -> dict[str, Pod]:
        """Those that have not ended."""
        return {pod.uid: pod for pod in self.pods if not pod.has_ended}

    @cached_property
    def bound(self) -> dict[str, list[Pod]]:
        """By node."""
        return _grouped((pod.node, pod) for pod in self.by_uid.values() if pod.node)

    @cached_property
    def holds(self) -> dict[str, list[tuple[Hold, Pod]]]:
        """By node, each with its preemptor, if that still waits."""
        found: dict[str, dict[str, tuple[Hold, Pod]]] = {}
        for pod in self.by_uid.values():
            waiting = self.by_uid.get(pod.hold.uid) if pod.hold and pod.deadline is None else None
            if pod.hold and waiting and waiting.whole:
                found.setdefault(pod.node, {})[waiting.uid] = pod.hold, waiting
        return {node: list(own.values()) for node, own in found.items()}

    @cached_property
    def holders(self) -> dict[str, Preemptor]:
        """By UID, the pods with holds whose devices are yet to be allocated."""
        pods = (pod for own in self.holds.values() for _, pod in own)
        return {pod.uid: one for pod in pods if (one := preemptor_of(pod, self.claims, self.classes))}

    def coming(self, pod: Pod) -> dict[str, list[Pod]]:
        """By node, the other pods for which it keeps room that `pod` must leave alone."""
        nodes = {one.uid: one.nominated for one in self.by_uid.values() if one.nominated and not one.node}
        nodes |= {waiting.uid: node for node, own in self.holds.items() for _, waiting in own}
        others = ((node, self.by_uid[uid]) for uid, node in nodes.items() if uid != pod.uid)
        return _grouped((node, one) for node, one in others if one.priority >= pod.priority)


def read_node(node: Object) -> Object:
    """Without what changes at every heartbeat."""
    allocatable = dig(node, "status", "allocatable") or {}
    sizes = {name: int(amount(text) * (1000 if name == "cpu" else 1)) for name, text in allocatable.items()}
    return {
        "metadata": {"name": node["metadata"]["name"], "labels": node["metadata"].get("labels") or {}},
        "spec": {name: dig(node, "spec", name) for name in ("taints", "unschedulable")},
        "allocatable": Amounts(sizes),
        "features": tuple(dig(node, "status", "declaredFeatures") or ()),
    }


def read_volume_limits(csi_node: Object) -> dict[str, int | None]:
    return {one["name"]: dig(one, "allocatable", "count") for one in dig(csi_node, "spec", "drivers") or ()}


def _grouped(pairs: Iterable[tuple[str, Pod]]) -> dict[str, list[Pod]]:
    groups: dict[str, list[Pod]] = {}
    for key, pod in pairs:
        groups.setdefault(key, []).append(pod)
    return groups
