"""What to do next, so that a node's placeholders request what is withheld of one resource."""

import copy
import hashlib
import itertools
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pinfold.model.books import spell
from pinfold.model.container import PLACEHOLDER_LABEL
from pinfold.model.placeholder import RESIZABLE, Placeholder, amount_in
from pinfold.model.quantity import parse_quantity

Object = dict[str, Any]

MOST_PODS = 4  # For one size of hugepages, and one more while they are exchanged.
_LEAST_MEMORY_LIMIT = 32 << 20  # The runtime needs far more to start a container than ours then uses.
_NO_ROOM = re.compile(r"resource: hugepages-\w+, requested: \d+, used: (\d{1,19}), capacity: (\d{1,19})")


@dataclass(frozen=True, slots=True)
class Plan:
    """In this order."""

    delete: tuple[Placeholder, ...] = ()
    create: int | None = None  # What the new pod requests.
    resize: Placeholder | None = None


def holdable(resource: str, withheld: int, allocatable: Mapping[str, str]) -> int:
    """The scheduler ignores a request that the node could never meet, and hugepages come whole."""
    step = 1 if resource in RESIZABLE else int(parse_quantity(resource.removeprefix("hugepages-")))
    return max(min(-(-withheld // step), amount_in(allocatable, resource) // step), 0) * step


def plan(resource: str, wanted: int, pods: Sequence[Placeholder], *, may_create: bool) -> Plan:
    """A pod that has ended stays until its successor is made: it tells the cause."""
    if not wanted:
        return Plan(delete=tuple(pods))
    live, ended = [pod for pod in pods if not pod.has_ended], tuple(pod for pod in pods if pod.has_ended)
    if not all(pod.is_admitted for pod in live):
        return Plan()  # The kubelet would judge it by its new size, and fail it on a full node.
    if resource not in RESIZABLE:
        return _plan_hugepages(wanted, live, ended, may_create)
    if not live:
        return Plan(ended, create=0) if may_create else Plan()
    return Plan((*ended, *live[1:]), resize=live[0] if live[0].requested != wanted else None)


def _plan_hugepages(
    wanted: int, live: Sequence[Placeholder], ended: tuple[Placeholder, ...], may_create: bool
) -> Plan:
    """They cannot be resized, so a pod is added for what is missing, before any surplus goes."""
    kept: list[Placeholder] = []
    missing = wanted
    for pod in sorted(live, key=lambda pod: (-pod.requested, pod.name)):
        if 0 < pod.requested <= missing and (len(kept) < MOST_PODS - 1 or pod.requested == missing):
            kept.append(pod)
            missing -= pod.requested
    surplus = tuple(pod for pod in live if pod not in kept)
    if not missing:
        return Plan((*ended, *surplus))
    if not may_create:
        return Plan()
    if rooms := [int(found[2]) - int(found[1]) for pod in ended if (found := _NO_ROOM.search(pod.trouble))]:
        # The last pod did not fit. Its successor takes over from the surplus, and takes what is free.
        if (room := max(min(rooms), 0) + sum(pod.requested for pod in surplus)) >= missing:
            return Plan((*ended, *surplus), create=missing)
        if min(rooms) > 0:
            return Plan((*ended, *surplus), create=room)
    return Plan((*ended, *(surplus if len(live) > MOST_PODS else ())), create=missing)


def pod_name(template: Object, node: str, resource: str, others: Sequence[Placeholder]) -> str:
    """The same for the same `others`, so a watch that is behind cannot lead to a second pod."""
    digest = hashlib.sha256(node.encode()).hexdigest()[:12]
    names = (f"{template['metadata']['name']}-{resource.lower()}-{digest}-{n}" for n in itertools.count())
    return next(name for name in names if all(name != other.name for other in others))


def new_pod(template: Object, name: str, node: str, resource: str, amount: int) -> Object:
    """It requests none of the rest, so it fits a full node."""
    pod: Object = copy.deepcopy(template["template"])
    owner = {"apiVersion": "v1", "kind": "PodTemplate", "controller": True}
    owner |= {key: template["metadata"][key] for key in ("name", "uid")}
    labels = pod["metadata"].get("labels", {}) | {PLACEHOLDER_LABEL: resource}
    pod["metadata"] |= {"name": name, "labels": labels, "ownerReferences": [owner]}
    pod["spec"]["nodeName"] = node
    # A limit makes it Burstable, as it must be to get a request later. One of memory above the request
    # would let it swap, and the kubelet does not resize such a container's memory.
    limits = {"cpu": "1"} if resource == "memory" else {"memory": spell("memory", _LEAST_MEMORY_LIMIT)}
    pages = {} if resource in RESIZABLE else {resource: spell(resource, amount)}
    pod["spec"]["containers"][0]["resources"] = {
        "requests": {"cpu": "0", "memory": "0"} | pages,
        "limits": limits | pages,
    }
    return {"apiVersion": "v1", "kind": "Pod"} | pod


def resized(pod: Object, resource: str, amount: int) -> Object:
    pod = copy.deepcopy(pod)
    resources = pod["spec"]["containers"][0]["resources"]
    resources["requests"][resource] = spell(resource, amount)
    if resource == "memory":
        resources["limits"][resource] = spell(resource, max(amount, _LEAST_MEMORY_LIMIT))
    elif resource in resources["limits"]:  # A LimitRange gave it one.
        resources["limits"][resource] = spell(resource, amount)
    return pod


def is_outdated(pod: Placeholder, template: Object) -> bool:
    """Admission may have added the image's digest."""
    return not f"{pod.image}@".startswith(f"{_image_of(template)}@")


def upgraded(pod: Object, template: Object) -> Object:
    """The kubelet changes the image in place, so the pod holds throughout."""
    pod = copy.deepcopy(pod)
    pod["spec"]["containers"][0]["image"] = _image_of(template)
    return pod


def _image_of(template: Object) -> str:
    return str(template["template"]["spec"]["containers"][0]["image"])
