"""How far the agents of one DaemonSet have come. Its own status would also wait for nodes that are down."""

from collections import defaultdict
from collections.abc import Iterable, Set
from dataclasses import dataclass
from typing import Any

from pinfold.lifecycle.rules.daemon_set import is_retiring, requires_plugin

Object = dict[str, Any]


def ready_nodes(nodes: Iterable[Object]) -> frozenset[str]:
    return frozenset(node["metadata"]["name"] for node in nodes if _is_ready(node))


@dataclass(frozen=True)
class Rollout:
    daemon_set: Object
    pods: dict[str, list[Object]]  # By node.
    down: frozenset[str]

    @classmethod
    def of(cls, daemon_set: Object, pods: Iterable[Object], ready: Set[str]) -> "Rollout":
        by_node = defaultdict(list)
        for pod in pods:
            if pod.get("status", {}).get("phase") not in ("Failed", "Succeeded"):
                by_node[_node_of(pod)].append(pod)
        return cls(daemon_set, dict(by_node), frozenset(by_node.keys() - ready))

    @property
    def name(self) -> str:
        return str(self.daemon_set["metadata"]["name"])

    def stranded(self) -> list[str]:
        """The nodes that are down, and whose runtime would start no container when they are back."""
        return [node for node in self.down if any(requires_plugin(pod["spec"]) for pod in self.pods[node])]

    def unretired(self) -> list[str]:
        """What is still waited for. A retiring agent is ready once it has given everything back."""
        late = [
            node
            for node, pods in self.pods.items()
            if node not in self.down
            # An earlier agent that still runs would take the node back.
            and not (all(is_retiring(pod["spec"]) for pod in pods) and any(map(_is_serving, pods)))
        ]
        status = self.daemon_set.get("status", {})
        is_seen = status.get("observedGeneration") == self.daemon_set["metadata"]["generation"]
        is_whole = is_seen and len(self.pods) >= status.get("desiredNumberScheduled", 0)
        return sorted(late) or ([] if is_whole else [f"some node of the DaemonSet {self.name}"])

    def is_recalled(self) -> bool:
        """Whether each node that is up has been given a pod that does not retire."""
        return all(
            any(not is_retiring(pod["spec"]) and not _is_leaving(pod) for pod in pods)
            for node, pods in self.pods.items()
            if node not in self.down
        )


def _node_of(pod: Object) -> str:
    """Until it is bound, a DaemonSet's pod names its node only in its affinity."""
    if name := pod["spec"].get("nodeName"):
        return str(name)
    required = pod["spec"]["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]
    return str(required["nodeSelectorTerms"][0]["matchFields"][0]["values"][0])


def _is_ready(item: Object) -> bool:
    conditions = item.get("status", {}).get("conditions", [])
    return any((one["type"], one["status"]) == ("Ready", "True") for one in conditions)


def _is_leaving(pod: Object) -> bool:
    return "deletionTimestamp" in pod["metadata"]


def _is_serving(pod: Object) -> bool:
    return _is_ready(pod) and not _is_leaving(pod)
