"""The scheduler of Kubernetes 1.36, for pods that lack nothing but CPUs of a device."""

from collections import Counter

from testing.contention import CPU, REQUIRED, UNSCHEDULABLE
from tests.simulation.preemption.api import CLAIMS, PODS
from tests.simulation.preemption.objects import (
    CAPACITY,
    free_cpus,
    holds,
    may_preempt,
    name_of,
    node_of,
    priority_of,
    size_of,
)

_LONGEST_BACKOFF, _FLUSH_SECONDS = 10, 300
_REPELLED = "node(s) didn't satisfy existing pods anti-affinity rules"


class Scheduler:
    def __init__(self, world):
        self._world, self._api, self._story = world, world.api, world.story
        self._failures = Counter()
        self._parked = {}  # By pod that waits for an event: when its back-off ends.

    def pod_changed(self, old, new):
        if new and not node_of(new):
            if not old:
                self._world.soon(self._try, name_of(new))
            elif old["metadata"]["labels"] != new["metadata"]["labels"]:
                self.wake([name_of(new)])
        elif old and "affinity" in old["spec"] and _is_there(old) and not _is_there(new):
            pods = filter(None, map(self._api.objects[PODS].get, self._parked))
            self.wake([name_of(pod) for pod in pods if all(_repulsions(old, pod))])

    def wake(self, names=None):
        for name in list(self._parked) if names is None else names:
            if (due := self._parked.pop(name, None)) is not None:
                self._world.soon(self._try, name, after=max(due - self._story.now, 0))

    def _flush(self, name, failures):
        if self._failures[name] == failures:
            self.wake([name])

    def _try(self, name):
        api = self._api
        if not (pod := api.objects[PODS].get(name)):
            return
        size, nominated = size_of(api, name), pod["status"].get("nominatedNodeName")
        nodes = [node for node, one in api.objects["nodes"].items() if not one["spec"].get("unschedulable")]
        self._story.random.shuffle(nodes)
        closed = {node_of(one) for one in holds(api) if _is_there(one) and any(_repulsions(one, pod))}
        for node in sorted(nodes, key=lambda node: node != nominated):
            for device, free in free_cpus(self._world, node).items():
                if free >= size and node not in closed:
                    self._allocate(pod, node, device, size)
                    return
        # Its own preemption finds no node, and drops the nomination. For want of devices it always tries.
        awaits_victims = nominated in closed and any(
            node_of(one) == nominated and priority_of(one) < priority_of(pod) and _is_preempted(one)
            for one in api.objects[PODS].values()
        )
        message = _REPELLED if closed.intersection(nodes) else "cannot allocate all claims"
        status = {"conditions": [UNSCHEDULABLE | {"message": message}]}
        if may_preempt(pod) and not awaits_victims:
            status["nominatedNodeName"] = None
        self._story.note("sched", f"{name}: {message}")
        api.change(PODS, name, status=status)
        self._parked[name] = self._story.now + min(2 ** self._failures[name], _LONGEST_BACKOFF)
        self._failures[name] += 1
        self._world.soon(self._flush, name, self._failures[name], after=_FLUSH_SECONDS)

    def _allocate(self, pod, node, device, size):
        api, name = self._api, name_of(pod)
        self._story.note("sched", f"{name} gets {size} of {node}/{device}")
        result = {"request": "cpu", "driver": CPU, "pool": node, "device": device}
        result |= {"shareID": f"{api.version:032x}", "consumedCapacity": {CAPACITY: str(size)}}
        terms = [{"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}]
        allocation = {"devices": {"results": [result]}, "nodeSelector": {"nodeSelectorTerms": terms}}
        reserved = [{"resource": "pods", "name": name, "uid": name}]
        api.change(PODS, name, status={"nominatedNodeName": node})  # It tells of a binding that takes time.
        api.change(CLAIMS, name, status={"allocation": allocation, "reservedFor": reserved})
        self._world.oracle.allocated(pod, node)
        self._world.soon(self._bind, name, node)

    def _bind(self, name, node):
        status = {"nominatedNodeName": None, "conditions": [{"type": "PodScheduled", "status": "True"}]}
        self._api.change(PODS, name, spec={"nodeName": node}, status=status)


def _is_there(pod):
    return pod and pod["status"]["phase"] != "Failed"


def _is_preempted(pod):
    return any(one.get("reason") == "PreemptionByScheduler" for one in pod["status"].get("conditions", ()))


def _repulsions(hold, pod):
    """For each term of the hold, whether it selects the pod."""
    labels, own = pod["metadata"]["labels"], [hold["metadata"]["namespace"]]
    tests = {
        "Exists": lambda one: one["key"] in labels,
        "NotIn": lambda one: labels.get(one["key"]) not in one["values"],
    }
    for term in hold["spec"]["affinity"]["podAntiAffinity"][REQUIRED]:
        selector = term["labelSelector"]
        yield (
            (
                term.get("namespaceSelector") == {}
                or pod["metadata"]["namespace"] in term.get("namespaces", own)
            )
            and selector.get("matchLabels", {}).items() <= labels.items()
            and all(tests[one["operator"]](one) for one in selector.get("matchExpressions", ()))
        )
