"""What a pod takes of its node's allocatable resources, as the scheduler counts it."""

import math
from collections import Counter
from collections.abc import Collection, Mapping

from pinfold.admission.rules.amounts import CPU, MEMORY, Object
from pinfold.admission.rules.pods import containers, pod_request, stated
from pinfold.model.quantity import parse_quantity

PODS = "pods"
_USUAL = (CPU, MEMORY)

# Millicores, bytes and pods. A difference drops what is not positive, so it is a shortfall.
Amounts = Counter[str]


def amounts(quantities: Mapping[str, str], names: Collection[str] = (*_USUAL, PODS)) -> Amounts:
    given = quantities.keys() & names
    return +Amounts({name: math.ceil(parse_quantity(str(quantities[name])) * _unit(name)) for name in given})


def spelled(size: Amounts, names: Collection[str] = _USUAL) -> dict[str, str]:
    return {name: f"{size[name]}m" if name == CPU else str(size[name]) for name in names}


def counted(pod: Object, names: Collection[str] = _USUAL) -> Amounts:
    """During a resize, that is the larger of the two sizes."""
    status = pod.get("status") or {}
    reports = [*(status.get("initContainerStatuses") or ()), *(status.get("containerStatuses") or ())]
    held = {
        one["name"]: amounts(stated(one, "requests"), names)
        | amounts(one.get("allocatedResources") or {}, names)
        for one in reports
    }
    sizes = {
        one["name"]: amounts(stated(one, "requests"), names) | held.get(one["name"], Amounts())
        for one in containers(pod["spec"])
    }
    claims = status.get("nodeAllocatableResourceClaimStatuses") or ()
    return sum(
        (amounts(one.get("resources") or {}, names) for one in claims), total(pod["spec"], sizes, names)
    )


def total(spec: Object, sizes: Mapping[str, Amounts], names: Collection[str] = _USUAL) -> Amounts:
    """What the pod requests, if the named containers have these sizes."""

    def sized(one: Object) -> Object:
        size = sizes.get(one["name"])
        return one if size is None else one | {"resources": {"requests": spelled(size, names)}}

    spec = spec | {kind: list(map(sized, spec.get(kind) or ())) for kind in ("initContainers", "containers")}
    own = Amounts({name: math.ceil(pod_request(spec, name) * _unit(name)) for name in names})
    return own + amounts(spec.get("overhead") or {}, names) + Amounts({PODS: 1})


def _unit(name: str) -> int:
    return 1000 if name == CPU else 1
